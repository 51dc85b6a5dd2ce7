"""`loop-bufferize`: gives each tensor a buffer. Results are written straight into the caller's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, Region, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Apply, Expr, Index, Literal
from ...dialects.diagnostics import NotLoweredError, blaming_op
from ...dialects.functions import Function, StateAttr, names_attr
from ...dialects.interfaces.effects import footprint
from ...dialects.interfaces.lowering import Bufferizable
from ...dialects.interfaces.sizes import variables_in
from ...dialects.locations import fused, place_of
from ...dialects.loop.bodies import is_scalar_op
from ...dialects.primitives import XORI
from ...dialects.scoping import verify_in_scope
from ...dialects.shortcuts import walk
from ...dialects.writes import declared_writes
from ...lang.loop_builder import LoopBuilder
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition, Facts, unequal
from ...support.sizes.magnitudes import Magnitudes
from ..calls.call_graph import CallGraph
from ..calls.retargeting import retarget
from ..rewriting import fresh_names, ops_in
from ..state import state_of
from .carried import Fixed, VaryingExtents
from .copies import Box, allocate, buffer_for, copy, load
from .updates import Updates


def _row(stack: SSAValue, axis: Axis, block: Block) -> SSAValue:
    step = loop.buffer_of(stack).strides[0]
    return Box(stack, spec_of(stack).shape[1:], step * axis.index).view(block)


def _size_test(truth: SSAValue) -> Condition | None:
    """The condition on sizes that a tensor of one bool holds, if it is such a comparison."""

    def size(node: Expr) -> Size | None:
        if isinstance(node, Literal) and node.dtype is DType.i64:
            return node.value
        return node.size if isinstance(node, Index) else None

    def condition(node: Expr) -> Condition | None:
        if not isinstance(node, Apply) or len(node.arguments) != 2:
            return None
        if node.primitive is XORI and node.arguments[1] is Literal.of(True, DType.bool):
            inner = condition(node.arguments[0])
            return inner and (unequal(inner.size, 0) if inner.exact else inner.negated[0])
        left, right = map(size, node.arguments)
        relation = node.primitive.relation
        if left is None or right is None or relation is None:
            return None
        return relation(left, right) if all(map(Magnitudes(Facts()).fits, (left, right))) else None

    maker = truth.owner
    computes = maker.computes if isinstance(maker, graph.GroupOp) else [maker]
    if len(computes) == 1 and isinstance(computes[0], graph.ComputeOp):
        return condition(computes[0].stage.body)
    return None


def _check_own_loops(
    block: Block,
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    symbols: Iterable[Variable],
) -> None:
    """Checks what an op has built at once, while an error can still name that op."""
    try:
        verify_in_scope(block, symbols, (*inputs, *outputs))
        for op in walk(block):
            op.verify_()
    except VerifyException as error:
        raise CompileError(f"it has built wrong loops: {error}") from None
    if not declared_writes(block).isdisjoint(map(loop.underlying, inputs)):
        raise CompileError("its loops write an input, which is a tensor")
    if not footprint(block).written.issuperset(map(loop.underlying, outputs)):
        raise CompileError("its loops must write each of its outputs")


@dataclass(frozen=True)
class _Converted:
    function: loop.FuncOp
    in_place: Mapping[int, int | None]
    """The results whose buffers must come with the state's old value in them, by position.

    Each has the axis along which its extent changes, if there is one.
    """
    helpers: Sequence[loop.FuncOp]
    """New functions that it calls."""


class _Bufferizer:
    """Converts one function. If it is called, it takes any strides, and otherwise dense buffers."""

    def __init__(
        self,
        function: graph.FuncOp,
        calls: CallGraph,
        converted: Mapping[Function, _Converted],
        names: Iterator[str],
    ) -> None:
        self.converted, self.facts = converted, graph.entry_facts(function)
        self.measured = frozenset(graph.measured_names(function))
        self.unmeasured = set(self.measured)
        self.function, self.calls, self.is_called = function, calls, bool(calls.sites[function])
        self.results = graph.returned(function.block)
        conditions = (rule.condition for rule in function.requirements.data)
        self.checked = {each for each in conditions if each.variables.isdisjoint(self.unmeasured)}
        """The requirements that hold at the op being converted."""
        self.size_tests = {op: _size_test(op.condition) for op in ops_in(function, graph.IfOp)}
        inputs = function.block.args
        self.updates = Updates(function, state_of(function, calls), names)
        types = [
            loop.strided(spec_of(x), f"_{n}")
            if self.is_called
            else self.updates.with_room(n - len(inputs), buffer_for(x))
            for n, x in enumerate((*inputs, *self.results))
        ]
        self.block = Block(arg_types=map(loop.BufferType, types))
        outputs = self.block.args[len(inputs) :]
        self.buffers: dict[SSAValue, SSAValue] = dict(zip(inputs, self.block.args, strict=False))
        self.outputs = [
            each
            for n, each in enumerate(zip(self.results, outputs, strict=True))
            if n not in self.updates.chains
        ]
        """Each result with its buffer, but for the states that are updated in place."""
        self.homes = dict(reversed(self.outputs))
        for tensor in inputs:
            self.buffers[tensor].name_hint = tensor.name_hint
        self.updates.begin(self.block, outputs, self.buffers)

    def run(self) -> _Converted:
        function, measured = self.function, self.measured
        for op in function.block.ops:
            before = self.block.last_op
            self._convert(op)
            self._locate(before, op)
        # A result shares memory with nothing else: not an input, a constant or another result.
        for result, output in self.outputs:
            if self.buffers[result] is not output:
                self.block.add_op(copy(self.buffers[result], output))
        inputs = function.input_names or (f"input{n}" for n in range(len(function.block.args)))
        outputs = list(function.output_names) or [f"output{n}" for n in range(len(self.results))]
        state = function.state and StateAttr(self.updates.finish(outputs))
        strides = variables_in(self.block.arg_types)
        symbols = dict.fromkeys((*function.symbols.data, *strides, *self.updates.capacities))
        symbols, name = [x for x in symbols if x not in measured], function.sym_name.data
        rules = function.requirements.data
        requirements = [x for x in rules if x.condition.variables.isdisjoint(measured)]
        new = loop.FuncOp.of(name, symbols, self.block, requirements)
        if not self.is_called:
            new.inputs, new.outputs = names_attr(inputs), names_attr(outputs)
            new.shapes, new.seed, new.state = function.shapes, function.seed, state
        new.location = function.location
        in_place = {position: chain.axis for position, chain in self.updates.chains.items()}
        return _Converted(new, in_place, self.updates.journals.functions)

    def _locate(self, before: Operation | None, source: Operation) -> None:
        """Gives the source's location to the ops after `before` that have none."""
        op = before.next_op if before else self.block.first_op
        while op is not None:
            if isinstance(op.location, UnknownLoc):
                op.location = source.location
            op = op.next_op

    def _convert(self, op: Operation) -> None:
        if isinstance(op, graph.ConstantOp):
            constant = loop.ConstantOp.of(op.value.data)
            self.block.add_op(constant)
            self.buffers[op.result] = constant.result
        elif isinstance(op, graph.GroupOp):
            self._add_group(op, op.computes, graph.returned(op.body.block))
        elif isinstance(op, graph.ComputeOp):
            self._add_group(op, [op], op.results)
        elif isinstance(op, graph.CallOp) and not isinstance(self.calls.callee(op), graph.FuncOp):
            self._add_call(op, self.calls.callee(op))
        elif isinstance(op, graph.MeasureOp):
            self._add_sizes(op)
        elif isinstance(op, graph.IfOp):
            self._add_branch(op)
        elif isinstance(op, graph.LoopOp):
            self._add_loop(op)
        elif isinstance(op, graph.Update):
            self._add_update(op)
        elif isinstance(op, Bufferizable):
            self._add_own_loops(op)
        elif not isinstance(op, graph.ReturnOp) and not is_scalar_op(op):
            raise NotLoweredError(op, "has no buffer form")

    def _add_update(self, op: graph.Update) -> None:
        if self.updates.is_in_place(op):
            self.updates.add_in_place(op)
        else:
            self.updates.add_on_a_copy(op, self._home(op.result))

    def _add_own_loops(self, op: Bufferizable) -> None:
        self.buffers |= {result: self._home(result) for result in op.results}
        inputs, outputs = ([self.buffers[x] for x in each] for each in (op.operands, op.results))
        with blaming_op(op):
            op.bufferize(builder := LoopBuilder(op, self.block), inputs, outputs)
            _check_own_loops(builder.block, inputs, outputs, self.function.symbols.data)
        self.block.add_ops(builder.take())

    def _add_group(
        self, op: Operation, computes: list[graph.ComputeOp], escaping: Sequence[SSAValue]
    ) -> None:
        if view := self._as_view(op, computes):
            self.block.add_op(view)
            self.buffers[op.results[0]] = view.result
            return
        for result, inner in zip(op.results, escaping, strict=True):
            self.buffers[result] = self.buffers[inner] = self._home(result)
        body = Block()
        for compute in computes:
            compute.close_body()
            if compute.result not in self.buffers:
                self.buffers[compute.result] = allocate(compute.result, body)
            converted = loop.ComputeOp.create(
                operands=[self.buffers[compute.result]],
                properties=compute.properties,
                regions=[compute.detach_region(compute.body)],
                location=compute.location,
            )
            for read in ops_in(converted, loop.LoadOp):
                read.operands[0] = self.buffers[read.accessed]
            body.add_op(converted)
        group = loop.GroupOp.of(body)
        group.location = fused(compute.location for compute in computes)
        self.block.add_op(group)

    def _add_call(self, op: graph.CallOp, callee: Function) -> None:
        arguments, types = [self.buffers[x] for x in op.operands], callee.parameter_types
        for n, result in enumerate(op.results, len(types) - len(op.results)):
            if n == len(arguments):
                arguments.append(self._home(result))
            elif self._continued_by(op.operands[n]) is not result:
                self.block.add_op(copy(arguments[n], home := self._home(result)))
                arguments[n] = home
            self.buffers[result] = arguments[n]
        for n, type in enumerate(types):
            if not isinstance(type, loop.BufferType):
                arguments[n] = load(arguments[n], self.block)
            elif type.data.is_dense and not loop.buffer_of(arguments[n]).is_dense:
                self.block.add_op(copy(arguments[n], dense := allocate(op.operands[n], self.block)))
                arguments[n] = dense
        self.block.add_op(call := loop.CallOp.of(op.callee_name, (), arguments))
        call.location = op.location
        retarget(call, callee, op.bindings(callee))

    def _add_sizes(self, op: graph.MeasureOp) -> None:
        self._bind(op.names, self.buffers[op.values], self.block)
        self._check_requirements_on(op.names)

    @staticmethod
    def _bind(names: Sequence[Variable], values: SSAValue, block: Block) -> None:
        for position, name in enumerate(names):
            block.add_op(loop.LetOp.of(name, load(values, block, position)))

    def _check_requirements_on(self, found: Sequence[Variable]) -> None:
        self.unmeasured.difference_update(found)
        for rule in self.function.requirements.data:
            names = rule.condition.variables
            if names.isdisjoint(self.unmeasured) and not names.isdisjoint(found):
                self.block.add_op(loop.RequireOp.of([rule.condition], rule.reason))
                self.checked.add(rule.condition)

    def _add_branch(self, op: graph.IfOp) -> None:
        self.buffers |= {result: self._home(result) for result in op.results}
        inputs, outputs = ([self.buffers[x] for x in each] for each in (op.arguments, op.results))
        arms = [self._run_body(region, Block(), inputs, outputs, {}) for region in op.regions]
        if condition := self.size_tests.get(op):  # which lets memory be planned for one arm
            branch = loop.IfOp.of([condition], *arms)
        else:
            branch = loop.BranchOp.of(load(self.buffers[op.condition], self.block), *arms)
        self.block.add_op(branch)
        branch.location = op.location

    def _add_loop(self, op: graph.LoopOp) -> None:
        """Builds a `graph.loop`. A state whose shape is fixed lives in its result's buffer.

        A step updates a state in place, or else writes a spare one, which is then copied back.
        """
        count, (axis,), body = op.carried.value.data, op.axes.data, Block()
        inputs, in_place = [self.buffers[x] for x in op.arguments], self._body_of(op.body).in_place
        extents = VaryingExtents(op, self.facts, self.measured, self.block)
        states = [
            extents.carry(spec_of(x), in_place.get(n), in_place=n in in_place)
            if extents.varies(spec_of(x))
            else Fixed(home := self._home(x), home if n in in_place else allocate(x, self.block))
            for n, x in enumerate(op.results[:count])
        ]
        self.buffers |= {result: self._home(result) for result in op.results[count:]}
        for state, first in zip(states, inputs, strict=False):
            self.block.add_op(copy(first, state.first(self.block)))

        extents.bind(body)
        if op.conditional:
            leave = Block([loop.BreakOp.create()])
            body.add_op(loop.BranchOp.of(load(states[0].present(body), body), Block(), leave))
        if op.finder:
            found = allocate(graph.returned(op.finder.block)[0], body)
            present = [*(state.present(body) for state in states), *inputs[count:]]
            self._run_body(op.finder, body, present, [found], extents.bounded)
            self._bind(op.found_names, found, body)
        pairs = [state.before_step(body) for state in states]
        rows = [_row(self.buffers[stack], axis, body) for stack in op.results[count:]]
        given = [*(old for old, _ in pairs), *inputs[count:]]
        self._run_body(op.body, body, given, [*(new for _, new in pairs), *rows], extents.bounded)
        for state, (_, new) in zip(states, pairs, strict=True):
            state.after_step(new, body)
        extents.advance(body)
        self.block.add_op(nest := loop.ForOp.of([axis], loop.Mode.SERIAL, Region(body)))
        nest.location = op.location

        extents.bind(self.block)
        self._check_requirements_on(op.names)
        self.buffers |= zip(op.results, (x.present(self.block) for x in states), strict=False)

    def _body_of(self, region: Region) -> _Converted:
        call = graph.body_call(region)
        if (callee := self.converted.get(self.calls.callee(call))) is None:
            raise CompileError("a body must call a graph.func", place_of(call))
        return callee

    def _run_body(
        self,
        region: Region,
        block: Block,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        bounded: Mapping[Variable, Size],
    ) -> Block:
        """Appends the call of a branch's or a loop's body, after checks of the body's requirements.

        Those need to hold only if the body runs, so the entry cannot check them. The body gets
        each of the `bounded` symbols in that form.
        """
        call = graph.body_call(region)
        callee, bindings = self._body_of(region).function, call.bindings(self.calls.callee(call))
        given = dict[SSAValue, SSAValue](zip(region.block.args, inputs, strict=True))
        for rule in callee.requirements.data:
            if (condition := rule.condition.substitute(bindings)) not in self.checked:
                block.add_op(loop.RequireOp.of([condition], rule.reason))
        arguments = [*map(given.__getitem__, call.operands), *outputs]
        block.add_op(new := loop.CallOp.of(call.callee_name, (), arguments))
        new.location = call.location
        retarget(new, callee, {k: sizes.substitute(x, bounded) for k, x in bindings.items()})
        return block

    def _as_view(self, op: Operation, computes: list[graph.ComputeOp]) -> loop.ViewOp | None:
        """A view to replace a stage that only kernels read, if strides can express it."""

        def takes_views(use: Use) -> bool:
            call = use.operation
            if not isinstance(call, graph.CallOp) or self._result_for(use):
                return False
            return any(
                n == use.index for n, _ in loop.stride_symbols(self.calls.callee(call)).values()
            )

        if len(computes) != 1 or not all(map(takes_views, op.results[0].uses)):
            return None
        stage = computes[0].stage
        source = self.buffers[stage.sources[0]] if stage.is_view else None
        if source is None or (window := stage.window(loop.buffer_of(source).strides)) is None:
            return None
        return loop.ViewOp.of(
            source, window[0], loop.BufferType(loop.Buffer(stage.spec, window[1]))
        )

    def _result_for(self, use: Use) -> SSAValue | None:
        """The result of a kernel that starts as a copy of this operand."""
        call = use.operation
        if not isinstance(call, graph.CallOp):
            return None
        position = use.index - len(self.calls.callee(call).parameter_types) + len(call.results)
        return call.results[position] if position >= 0 else None

    def _continued_by(self, tensor: SSAValue) -> SSAValue | None:
        """The kernel's result that can reuse a tensor's memory, if nothing else reads it."""
        use, made = tensor.get_unique_use(), graph.GroupOp | graph.ComputeOp | graph.CallOp
        return self._result_for(use) if use and isinstance(tensor.owner, made) else None

    def _home(self, tensor: SSAValue) -> SSAValue:
        """The buffer for a tensor: the caller's if it ends up as a result, or else a new one."""
        if room := self.updates.home_for(tensor):
            return room
        final = tensor
        while later := self._continued_by(final):
            final = later
        # A kernel may need a dense buffer, and the outputs of a called function may not be.
        usable = not self.is_called or (
            final is tensor and not isinstance(tensor.owner, graph.CallOp)
        )
        return (usable and self.homes.get(final)) or allocate(tensor, self.block)


@dataclass(frozen=True)
class BufferizePass(ModulePass):
    """Turns each function of tensors into a function of buffers.

    Each tensor gets a `loop.alloc`, except a result, which is written straight into a buffer that
    the caller passes. Stages become `loop.compute` in a `loop.group`, branches and loops take their
    `loop` forms, and each `Bufferizable` op builds its own loops.

    Where `graph.splice` and `graph.scatter` lead from a state to the result that replaces it, they
    write in that result's buffer, which the caller passes with the old value in it. In the entry,
    they first save what they overwrite in a journal.
    """

    name = "loop-bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        calls, converted = CallGraph(op), dict[Function, _Converted]()
        names = fresh_names(op, "save")
        for function in calls.reached(calls.functions.values()):
            if isinstance(function, graph.FuncOp):
                converted[function] = _Bufferizer(function, calls, converted, names).run()
                new = converted[function].function
                for call in calls.sites[function]:
                    if isinstance(call, loop.CallOp):
                        retarget(call, new, call.bindings(function))
                Rewriter.replace_op(function, [*converted[function].helpers, new])
