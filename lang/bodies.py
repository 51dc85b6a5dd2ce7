"""Traces the body of a branch or a loop, as a function of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import graph
from ..dialects.attributes import NamesAttr, RequirementsAttr
from ..dialects.interfaces.sizes import free_variables, substituted
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Shape, Size, Variable
from ..support.sizes.facts import Facts, Requirement
from .builder import GraphBuilder, type_of
from .tensor import Tensor
from .tracer import Value

_MAX_DEPTH = 128


@dataclass(frozen=True)
class Closure:
    """A body's function, and the caller's value for each of its parameters."""

    function: graph.FuncOp
    operands: Sequence[Value]


def _known_in(builder: GraphBuilder) -> list[Requirement]:
    """A builder's requirements, and for a body those from outside that its own do not imply."""
    if not isinstance(builder, Body):
        return list(builder.requirements)
    facts = Facts.of(each.condition for each in builder.requirements)
    older = (each for each in builder.inherited if not facts.proves(each.condition))
    return [*older, *builder.requirements]


class Body(GraphBuilder):
    """Traces a function that may use its caller's tensors and sizes."""

    def __init__(self, outer: GraphBuilder) -> None:
        super().__init__(outer.unit, outer.locate)
        self.outer, self.depth = outer, getattr(outer, "depth", 0) + 1
        if self.depth > _MAX_DEPTH:
            raise CompileError(f"control flow is nested more than {_MAX_DEPTH} deep")
        self.root, self.names_sizes, self._facts = outer.root, outer.names_sizes, outer.facts
        self.inherited: list[Requirement] = _known_in(outer)
        self.operands: list[Value] = []
        """The caller's value for each parameter."""
        self._images: dict[Value, Value] = {}

    def parameter(self, operand: Value, shape: Shape | None = None) -> Tensor:
        """A new parameter. It has the operand's shape, unless a loop varies that."""
        self.operands.append(operand)
        is_same = shape in (None, operand.spec.shape)
        type = type_of(operand) if is_same else graph.TensorType.of(operand.spec.dtype[shape])
        return Tensor(self.wrap(self.block.insert_arg(type, len(self.block.args))))

    def unshift(self, operands: Sequence[Value]) -> None:
        """Adds parameters at the front, which the body does not read."""
        self.operands[:0] = operands
        for n, operand in enumerate(operands):
            self.block.insert_arg(graph.TensorType.of(operand.spec), n)

    def capture(self, value: Value) -> Value:
        """The body's value for a tensor from outside: a new parameter, or a copy of a constant.

        A constant stays a constant, so that it can be folded and packed inside the body too.
        """
        if value not in self._images:
            theirs = value if value.tracer is self.outer else self.outer.capture(value)
            self._images[value] = (
                self.parameter(theirs)._value
                if theirs.contents is None
                else self.constant(theirs.contents, theirs.spec.dtype)
            )
        return self._images[value]

    def is_own(self, *values: Size) -> bool:
        """Whether these use a size that exists only inside the body."""
        return not sizes.variables(*values).isdisjoint(self.other_symbols)

    def named(self, size: Size) -> Size:
        """Names a long size outside the body if it can, so that the body's results may have it."""
        return super().named(size) if self.is_own(size) else self.outer.named(size)

    def close(self, results: Sequence[Value], fixed: int = 0) -> Closure:
        """Makes a function of the ops and the parameters that these results need.

        The first `fixed` parameters stay, needed or not. One trace may give several functions.
        """
        returned = [*map(self.result_of, results)]
        needed: set[SSAValue] = {*returned, *self.block.args[:fixed]}
        kept: list[Operation] = []
        for op in reversed(self.block.ops):
            if self._finds_sizes(op) or not needed.isdisjoint(op.results):
                kept.append(op)
                needed.update(operand for inner in op.walk() for operand in inner.operands)
        parameters = [argument for argument in self.block.args if argument in needed]
        block = Block(arg_types=[argument.type for argument in parameters])
        images = dict[SSAValue, SSAValue](zip(parameters, block.args, strict=True))
        block.add_ops(op.clone(images) for op in reversed(kept))
        block.add_op(graph.ReturnOp.create(operands=[images[value] for value in returned]))
        return Closure(self._function(block), [self.operands[x.index] for x in parameters])

    def _finds_sizes(self, op: Operation) -> bool:
        """Whether it gives a symbol its value, or calls a graph that does."""
        if not isinstance(op, graph.CallOp):
            return graph.finds_sizes(op)
        callees = (x for x in self.unit.functions if x.function_name == op.callee_name)
        return any(map(graph.measured_names, callees))

    def _function(self, block: Block) -> graph.FuncOp:
        """Wraps a block as a function, with the inputs' symbols and any others that it uses."""
        name = self.unit.fresh_name("body")
        function = graph.FuncOp.of(name, (), block, self.requirements, private=UnitAttr())
        used = (*self.root.input_symbols, *self.symbols, *free_variables(function))
        symbols = dict.fromkeys(used)
        inherited = (x for x in self.inherited if x.condition.variables <= symbols.keys())
        function.symbols = NamesAttr(tuple(symbols))
        function.requirements = RequirementsAttr((*inherited, *self.requirements))
        self.unit.functions.append(function)
        return function

    def call(
        self, closure: Closure, given: Sequence[Value], bound: Mapping[Variable, Size]
    ) -> Block:
        """A region's block, which takes the `given` values and calls the function."""
        is_direct, taken = given == closure.operands, closure.function.block.arg_types
        block = Block(
            arg_types=[substituted(x, bound) for x in taken] if is_direct else map(type_of, given)
        )
        shared = [block.args[given.index(x)] for x in closure.operands]
        passed = block.args if is_direct else shared  # a value may be given twice
        measured = dict.fromkeys(self.other_symbols, 0)  # the function finds these itself
        values = {**measured, **bound}
        call = graph.CallOp.of(
            closure.function.sym_name.data,
            (values.get(name, sizes.variable(name)) for name in closure.function.symbols.data),
            passed,
            [substituted(each.type, bound) for each in graph.returned(closure.function.block)],
        )
        self.insert(call, block)
        block.add_op(graph.ReturnOp.create(operands=call.results))
        return block
