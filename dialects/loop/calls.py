"""Functions of buffers and scalars, and calls to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, UnitAttr
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Block, Operation, Region, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, NoTerminator, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Size, Variable
from ...support.sizes.layouts import row_major
from ..attributes import NamesAttr, RequirementsAttr, spec_of
from ..directives import DIRECTIVES
from ..functions import Call, Entry, Function, Names, fits, names_in
from ..interfaces.calls import Bindings, FunctionLike, Inlining, Specializable
from ..interfaces.control import Jump, around_branches, is_serial_loop
from ..interfaces.effects import EXTERNAL, DeclaresCallEffects, anything, reads, writes
from ..provenance import ProvenanceAttr
from ..scalars import is_scalar
from ..shortcuts import walk
from ..writes import written_arguments
from .control import verify_no_arguments
from .memory import ViewOp
from .structured import GroupOp
from .types import Buffer, BufferType, buffer_of


@irdl_attr_definition
class InliningAttr(EnumAttribute[Inlining], SpacedOpaqueSyntaxAttribute):
    """Whether a `loop.func` is inlined: `always`, `never` or `by_cost`."""

    name = "loop.inlining"


class _Subroutine(Function):
    """A function of buffers and scalars. `-> (i64, f32)` lists the scalars that it returns."""

    returns = opt_prop_def(ArrayAttr)
    provenance = opt_prop_def(ProvenanceAttr)

    ARGUMENT: ClassVar[type[Attribute]] = BufferType
    traits = traits_def(NoTerminator())

    @property
    def return_types(self) -> Sequence[Attribute]:
        return self.returns.data if self.returns else ()

    def verify_(self) -> None:
        super().verify_()
        if not all(map(is_scalar, self.return_types)):
            raise VerifyException("it returns only scalars")

    @classmethod
    def parse_extras(cls, parser: Parser) -> dict[str, Attribute]:
        if not parser.parse_optional_punctuation("->"):
            return {}
        types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        return {"returns": ArrayAttr(types)}

    def print_extras(self, printer: Printer) -> None:
        if self.return_types:
            printer.print_string(f" -> ({', '.join(map(str, self.return_types))})")


@irdl_op_definition
class FuncOp(_Subroutine, Entry, Specializable):
    """Defines a function that takes buffers and scalars, and may return scalars.

    `loop.func @f[N](%x: !loop.buffer<f32[N]>, %a: f32) -> (f32) requires [N >= 1] { ... }`

    The symbols in brackets are the sizes that the body may use. `inline` is "always" or "never";
    without it, the cost decides. `kernel` marks a function that holds one outlined group, and
    `copy` a kernel that only moves data.

    The entry takes only buffers: those named in `inputs`, and then those in `outputs`. If it has
    `written`, that lists the inputs that it may change, and the verifier refuses a write to
    another. `scalars` lists the inputs and outputs of rank 0 that callers see as numbers.
    """

    name = "loop.func"

    written = opt_prop_def(Names)
    scalars = opt_prop_def(Names)
    inline = opt_prop_def(InliningAttr)
    kernel = opt_prop_def(UnitAttr)
    copy = opt_prop_def(UnitAttr)

    IN_DICTIONARY: ClassVar = (
        *("inputs", "outputs", "shapes", "seed", "state", "written", "scalars"),
        *("inline", "kernel", "copy", "provenance"),
    )

    @classmethod
    def create(cls, **fields: Any) -> Self:
        """Also accepts `inline` as a string, which is how the custom syntax spells it."""
        function = super().create(**fields)
        choice = function.properties.get("inline")
        if isinstance(choice, StringAttr):
            if choice.data not in list(Inlining):
                raise VerifyException('\'inline\' is "always" or "never"')
            function.inline = InliningAttr(Inlining(choice.data))
        return function

    def dictionary(self) -> dict[str, Attribute]:
        spelled = {"inline": StringAttr(self.inline.data.value)} if self.inline else {}
        return super().dictionary() | spelled

    @property
    def _has_groups(self) -> bool:
        return any(isinstance(op, GroupOp) for op in walk(self))

    @property
    def _choice(self) -> Inlining:
        return self.inline.data if self.inline else Inlining.BY_COST

    @property
    def inlining(self) -> Inlining:
        """Never if it holds groups, since inlining could make their sizes depend on an index."""
        return Inlining.NEVER if self.kernel or self._has_groups else self._choice

    def take_body(self) -> tuple[list[Operation], Sequence[SSAValue]]:
        """Also wraps the body in a `loop.scope` if it may return early, or end with no return."""
        block = self.block
        returns = [op for op in walk(self) if isinstance(op, ReturnOp) and op.left is self]
        if returns == [block.last_op]:
            results = tuple(returns[0].operands)
            block.erase_op(returns[0])
            return super().take_body()[0], results
        ops, _ = super().take_body()
        if not returns and not self.return_types:
            return ops, ()
        scope = ScopeOp.create(result_types=self.return_types, regions=[Region(Block(ops))])
        return [scope], scope.results

    def worth_fixing(self, calls: Sequence[Bindings]) -> Sequence[Bindings]:
        """Fixes row-major and unit strides, and in a function of groups, sizes that are numbers.

        Vector code needs a unit stride, and tiles are chosen from fixed sizes. A function that is
        never to be inlined gets one copy, with the values on which all its calls agree.
        """
        if self.kernel:
            return [{}] * len(calls)
        has_groups = self._has_groups
        found = [self._known(each, with_sizes=has_groups) for each in calls]
        if self._choice is not Inlining.NEVER:
            return found
        common = {k: v for k, v in found[0].items() if all(x.get(k) == v for x in found)}
        return [common] * len(calls)

    def _known(self, given: Bindings, *, with_sizes: bool) -> Bindings:
        """The strides that are row-major or 1, and perhaps the sizes that are numbers."""
        known: dict[Variable, Size] = {
            symbol: size for symbol, size in given.items() if with_sizes and isinstance(size, int)
        }
        for symbol, (argument, axis) in stride_symbols(self).items():
            dense = row_major(spec_of(self.block.args[argument]).shape)[axis]
            if given[symbol] == sizes.substitute(dense, given):
                known[symbol] = sizes.substitute(dense, known)
            elif given[symbol] == 1:
                known[symbol] = 1
        return known

    def remove_size_parameters(self, symbols: Iterable[Variable]) -> None:
        gone, rules = set(symbols), self.requirements.data
        self.symbols = NamesAttr(tuple(each for each in self.symbols.data if each not in gone))
        self.requirements = RequirementsAttr(tuple(x for x in rules if x.condition.variables))

    @property
    def written_inputs(self) -> tuple[str, ...]:
        """The inputs that it may change: those that it writes, and any more in `written`."""
        found, listed = (
            written_arguments(self, assumed=self.written is None),
            names_in(self.written),
        )
        pairs = zip(self.input_names, self.block.args, strict=False)
        return tuple(name for name, argument in pairs if argument in found or name in listed)

    @property
    def read_only_arguments(self) -> Mapping[SSAValue, str]:
        listed = self.input_names if self.written is None else names_in(self.written)
        return {
            argument: f"the input {name!r}, which 'written' leaves out"
            for name, argument in zip(self.input_names, self.block.args, strict=False)
            if name not in listed
        }

    def verify_(self) -> None:
        super().verify_()
        names = (*self.input_names, *self.output_names)
        if (self.inputs, self.outputs) != (None, None) and len(names) != len(self.block.args):
            raise VerifyException("'inputs' and 'outputs' together name each argument")
        if not {*names_in(self.written), *names_in(self.scalars)} <= set(names):
            raise VerifyException("'written' and 'scalars' name its inputs and outputs")
        if self.copy and not self.kernel:
            raise VerifyException("a 'copy' is a 'kernel' too")


def is_kernel(op: Operation | None) -> bool:
    """Whether it is a function that holds one outlined group."""
    return isinstance(op, FuncOp) and op.kernel is not None


@irdl_op_definition
class ExternOp(_Subroutine, DeclaresCallEffects):
    """Declares a C function, which `loop.call` can call.

    `loop.extern @f(%x: !loop.buffer<f32[4]>) -> (f32) attributes {symbol = "f", reads = [0]} {}`

    It has no body, and at most one result. `symbol` is its name in C, and `library` the shared
    library that has it. It gets each buffer as a pointer, and does not get the sizes. It may write
    every buffer but those whose positions are in `reads`. With no such list, passes assume that it
    writes them all, but the verifier still lets a caller pass it a read-only buffer.
    """

    name = "loop.extern"

    symbol_attr = opt_prop_def(StringAttr, prop_name="symbol")
    library_attr = opt_prop_def(StringAttr, prop_name="library")
    only_read = opt_prop_def(ArrayAttr[IntegerAttr], prop_name="reads")

    IN_DICTIONARY: ClassVar = ("symbol", "library", "reads", "provenance")

    @property
    def symbol(self) -> str:
        return (self.symbol_attr and self.symbol_attr.data) or self.function_name

    @property
    def library(self) -> str | None:
        return self.library_attr and self.library_attr.data

    @property
    def _read_positions(self) -> set[int]:
        return {each.value.data for each in self.only_read or ()}

    def call_effects(self, arguments: Sequence[SSAValue]) -> Sequence[EffectInstance]:
        if self.only_read is None:
            return *anything(arguments), EXTERNAL
        buffers = {n: x for n, x in enumerate(arguments) if not is_scalar(x.type)}
        written = (x for n, x in buffers.items() if n not in self._read_positions)
        return *map(reads, buffers.values()), *map(writes, written), EXTERNAL

    def verify_(self) -> None:
        super().verify_()
        if not self.block.is_empty or len(self.return_types) > 1:
            raise VerifyException("it has no body, and at most one result")
        buffers = {x.index for x in self.block.args if isinstance(x.type, BufferType)}
        if not self._read_positions <= buffers:
            raise VerifyException("'reads' lists positions of its buffers, counted from 0")


@irdl_op_definition
class CallOp(Call):
    """Calls a `loop.func`, a `loop.extern` or a `graph.func` on buffers and scalars.

    `%r = loop.call @f[sizes](%x, %y) : f32`

    The sizes are the values of the callee's symbols. A `graph.func` is passed a buffer for each of
    its inputs, and then one for each of its results.
    """

    name = "loop.call"

    def verify_against(self, callee: FunctionLike) -> None:
        if not callee.ON_TENSORS:
            return super().verify_against(callee)
        buffers = (*callee.parameter_types, *callee.return_types)
        return self.verify_signature(callee, len(callee.size_parameters), buffers, ())

    def stands_for(self, actual: Attribute, expected: Attribute) -> bool:
        if isinstance(expected, BufferType) or is_scalar(expected):
            return actual == expected
        return fits(actual, expected)


@irdl_op_definition
class ScopeOp(IRDLOperation):
    """Runs its body once, as a region that `loop.return` can leave.

    `%r = loop.scope : i64 { ... }`

    Its results are the operands of that return, or zeros if the body runs to its end. The inliner
    makes one of a function that returns early.
    """

    name = "loop.scope"

    body = region_def("single_block")
    outputs = var_result_def()
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    assembly_format = "(`:` type($outputs)^)? attr-dict-with-keyword custom<Body>($body)"
    custom_directives = DIRECTIVES

    def verify_(self) -> None:
        verify_no_arguments(self.body)


@irdl_op_definition
class ReturnOp(IRDLOperation, Jump):
    """Leaves the nearest `loop.scope`, or else the function, and gives it these results.

    `loop.return(%v)`

    Only branches and serial loops may lie between the two. A scope or a function that reaches its
    end without a return gives zeros.
    """

    name = "loop.return"

    values = var_operand_def()

    assembly_format = "`(` custom<Known>($values, type($values)) `)` attr-dict"
    custom_directives = DIRECTIVES

    @property
    def left(self) -> Operation | None:
        parent = around_branches(self)
        while parent and is_serial_loop(parent):
            parent = around_branches(parent)
        return parent

    def verify_(self) -> None:
        left = self.left
        if not isinstance(left, FuncOp | ScopeOp):
            raise VerifyException("only branches and serial loops may be around it")
        types = left.result_types if isinstance(left, ScopeOp) else left.return_types
        if tuple(self.operand_types) != tuple(types):
            raise VerifyException(f"it must return ({', '.join(map(str, types))})")


def strided(spec: TensorSpec, name: str) -> Buffer:
    """The type of a parameter that takes any view: each stride is a symbol."""
    strides = (sizes.symbol(f"{name}${n}", signed=True) for n in range(len(spec.shape)))
    return Buffer(spec, tuple(map(sizes.variable, strides)))


def stride_symbols(function: FunctionLike) -> dict[Variable, tuple[int, int]]:
    """Each symbol that stands for a stride, with the positions of its argument and its axis."""
    shapes = (x.spec.shape for x in function.parameter_types if isinstance(x, BufferType))
    extents = sizes.variables(*(size for shape in shapes for size in shape))
    return {
        name: (argument.index, axis)
        for argument in function.block.args
        if isinstance(argument.type, BufferType)
        for axis, stride in enumerate(argument.type.data.strides)
        if (name := sizes.as_variable(stride)) and name.is_signed and name not in extents
    }


def fit_arguments(
    parameters: Sequence[Attribute], bindings: Bindings, arguments: Sequence[SSAValue]
) -> tuple[Bindings, list[Operation], list[SSAValue]]:
    """Prepares a call. Returns every symbol's value, some new views, and the operands to pass.

    The views give the operands exactly the callee's types. The caller must have checked the shapes.
    A stride that `bindings` leaves out is taken from its argument.
    """
    values = dict(bindings)
    for argument, parameter in zip(arguments, parameters, strict=True):
        if isinstance(parameter, BufferType):
            pairs = zip(parameter.data.strides, buffer_of(argument).strides, strict=True)
            for wanted, stride in pairs:
                if symbol := sizes.as_variable(wanted):
                    values.setdefault(symbol, stride)
    views, operands = list[Operation](), list(arguments)
    for n, parameter in enumerate(parameters):
        if isinstance(parameter, BufferType):
            if (type := parameter.substitute(values)) != operands[n].type:
                views.append(ViewOp.of(operands[n], 0, type))
                operands[n] = views[-1].results[0]
    return values, views, operands


def call_ops(
    name: str,
    symbols: Sequence[Variable],
    parameters: Sequence[Attribute],
    results: Sequence[Attribute],
    bindings: Bindings,
    arguments: Sequence[SSAValue],
) -> list[Operation]:
    """The views from `fit_arguments`, and then a call."""
    values, views, operands = fit_arguments(parameters, bindings, arguments)
    return [*views, CallOp.of(name, (values[each] for each in symbols), operands, results)]
