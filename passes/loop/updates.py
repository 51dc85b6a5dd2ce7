"""The part of `loop-bufferize` that updates a function's state in place.

Such a state lives in the buffer of the result that replaces it. The caller passes that buffer with
the old value in it, and the argument for the old value goes unused.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.scoping import captured_values
from ...lang.loop_builder import LoopBuilder
from ...lang.unit import unused_name, unused_variable
from ...runtime.state import State
from ...support import sizes
from ...support.sizes import Shape, Size, Variable
from ...support.sizes.facts import at_most, less
from ...support.sizes.layouts import delinearize, linearize, row_major
from ..state import changing_axes
from .copies import Box, allocate, copy
from .journals import Journals


@dataclass(frozen=True)
class _Chain:
    """A state, and the updates that lead from it to the result that replaces it."""

    position: int
    """That of the result."""
    tensors: Sequence[SSAValue]
    """The state, and then the result of each update."""
    axis: int | None
    """The axis along which their extents differ."""

    def extent(self, tensor: SSAValue) -> Size:
        assert self.axis is not None
        return spec_of(tensor).shape[self.axis]


def _replaced(shape: Shape, axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _is_used_from(tensor: SSAValue, op: graph.Update) -> bool:
    """Whether anything reads a tensor after an update begins, but for the update's own `old`."""
    assert op.parent is not None
    uses = (x for x in tensor.uses if (x.operation, x.index) != (op, 0))
    users = (op.parent.find_ancestor_op_in_block(use.operation) for use in uses)
    return any(x is op or (x is not None and op.is_before_in_block(x)) for x in users)


class Updates:
    """Converts the `graph.Update` ops of one function."""

    def __init__(
        self, function: graph.FuncOp, states: Mapping[int, SSAValue], names: Iterator[str]
    ) -> None:
        """`states` are as `state_of` gives them, and `names` are free for new functions."""
        self._function, self._facts = function, graph.entry_facts(function)
        self._measured = set(graph.measured_names(function))
        self.journals = Journals(names)
        self.chains = {n: x for n in states if (x := self._chain(n, states[n]))}
        """For the position of each result that is updated in place."""
        self._owners = {x: chain for chain in self.chains.values() for x in chain.tensors[1:]}
        self._capacities: dict[tuple[Size, Size], Variable] = {}
        self._rooms: dict[int, SSAValue] = {}
        self._written: set[graph.SpliceOp] = set()
        """The splices whose parts were made in their places."""
        self._block = Block()
        self._buffers: dict[SSAValue, SSAValue] = {}

    def _chain(self, position: int, state: SSAValue) -> _Chain | None:
        tensors = [graph.returned(self._function.block)[position]]
        while isinstance(op := tensors[0].owner, graph.Update):
            tensors.insert(0, op.old)
        if tensors[0] is not state or not (tensors[1:] or self._function.state):
            return None
        axes = changing_axes([spec_of(x).shape for x in tensors], self._facts)
        return None if axes is None else _Chain(position, tensors, next(iter(axes), None))

    def with_room(self, position: int, buffer: loop.Buffer) -> loop.Buffer:
        """The buffer for one of the entry's results. That of a state that grows has spare room."""
        if (chain := self.chains.get(position)) is None or chain.axis is None:
            return buffer
        if (key := self._growth(chain)) not in self._capacities:
            taken = {*self._function.symbols.data, *self._capacities.values()}
            self._capacities[key] = unused_variable(sizes.symbol("capacity"), taken)
        shape = _replaced(buffer.spec.shape, chain.axis, sizes.variable(self._capacities[key]))
        return replace(buffer, strides=row_major(shape))

    @property
    def capacities(self) -> Iterable[Variable]:
        return self._capacities.values()

    @staticmethod
    def _growth(chain: _Chain) -> tuple[Size, Size]:
        """States that agree on this share a capacity."""
        return chain.extent(chain.tensors[0]), chain.extent(chain.tensors[-1])

    def begin(
        self, block: Block, outputs: Sequence[SSAValue], buffers: dict[SSAValue, SSAValue]
    ) -> None:
        """Starts a function's new block. `buffers` has the buffer of each tensor, and is shared."""
        self._block, self._buffers = block, buffers
        for position, chain in self.chains.items():
            self._rooms[position] = outputs[position]
            buffers[chain.tensors[0]] = self._in_room(chain, chain.tensors[0])

    def _in_room(self, chain: _Chain, tensor: SSAValue) -> SSAValue:
        return Box(self._rooms[chain.position], spec_of(tensor).shape).view(self._block)

    def home_for(self, tensor: SSAValue) -> SSAValue | None:
        """The spare room in which a stage can put a tensor that is only appended to a state."""
        use, maker = tensor.get_unique_use(), tensor.owner
        if not use or not isinstance(op := use.operation, graph.SpliceOp) or tensor is not op.part:
            return None
        if not isinstance(maker, graph.GroupOp | graph.ComputeOp) or op.old not in self._buffers:
            return None
        if (chain := self._owners.get(op.result)) is None or not self._only_appends(op, chain):
            return None
        room = self._rooms[chain.position]
        read = (self._buffers[x] for x in captured_values(maker) if x in self._buffers)
        is_apart = all(loop.underlying(each) is not room for each in read)
        is_known = self._measured.isdisjoint(sizes.variables(op.start.data))
        if not (is_apart and is_known):
            return None
        self._written.add(op)
        return self._slab(op, room).view(self._block)

    def _only_appends(self, op: graph.Update, chain: _Chain) -> bool:
        if not isinstance(op, graph.SpliceOp) or op.axis.value.data != chain.axis:
            return False
        earlier = chain.tensors[: chain.tensors.index(op.result)]
        return all(self._facts.proves(at_most(chain.extent(x), op.start.data)) for x in earlier)

    @staticmethod
    def _slab(op: graph.SpliceOp, whole: SSAValue) -> Box:
        step = loop.buffer_of(whole).strides[op.axis.value.data]
        return Box(whole, spec_of(op.part).shape, op.start.data * step)

    def is_in_place(self, op: graph.Update) -> bool:
        return op.result in self._owners

    def add_in_place(self, op: graph.Update) -> None:
        chain = self._owners[op.result]
        room = self._rooms[chain.position]
        if overwrites := not self._only_appends(op, chain):
            self._keep_what_is_read_later(op, room)
        self._write(op, room, chain if overwrites and self._function.state else None)
        self._buffers[op.result] = self._in_room(chain, op.result)

    def add_on_a_copy(self, op: graph.Update, home: SSAValue) -> None:
        shapes = (spec_of(each).shape for each in (op.old, op.result))
        shared = Box(home, tuple(map(sizes.minimum, *shapes))).view(self._block)
        self._block.add_op(copy(self._buffers[op.old], shared))
        self._write(op, home, None)
        self._buffers[op.result] = home

    def _keep_what_is_read_later(self, op: graph.Update, room: SSAValue) -> None:
        for tensor, buffer in list(self._buffers.items()):
            if loop.underlying(buffer) is room and _is_used_from(tensor, op):
                self._buffers[tensor] = allocate(tensor, self._block)
                self._block.add_op(copy(buffer, self._buffers[tensor]))

    def _write(self, op: graph.Update, target: SSAValue, journaled: _Chain | None) -> None:
        if isinstance(op, graph.ScatterOp):
            self._block.add_ops(self._scatter(op, target, journaled))
            return
        assert isinstance(op, graph.SpliceOp)
        slab, part = self._slab(op, target), self._buffers[op.part]
        if journaled:
            self._save_slab(op, slab, journaled)
        if op not in self._written:
            self._block.add_op(copy(part, slab.view(self._block)))

    def _save_slab(self, op: graph.SpliceOp, slab: Box, chain: _Chain) -> None:
        """Saves the part of a slab that lies within the state as the call found it."""
        axis, found = op.axis.value.data, spec_of(chain.tensors[0]).shape
        length = self._facts.simplify(sizes.minimum(slab.shape[axis], found[axis] - op.start.data))
        if self._facts.proves(at_most(length, 0)):
            return
        is_known = self._measured.isdisjoint(sizes.variables(slab.shape[axis]))
        most = _replaced(found, axis, slab.shape[axis]) if is_known else found
        box = replace(slab, shape=_replaced(found, axis, length))
        nest = self.journals.save(self._number(chain), box, max(axis, chain.axis or 0), most)
        self._block.add_op(loop.IfOp.of([less(0, length)], Block([nest]), Block()))

    def _scatter(
        self, op: graph.ScatterOp, target: SSAValue, journaled: _Chain | None
    ) -> list[Operation]:
        (rows, columns), whole, count = op.axes, spec_of(op.result).shape, spec_of(op.rows).count
        heights, widths = (tuple(whole[axis] for axis in each) for each in (rows, columns))
        builder, strides = LoopBuilder(op, Block()), loop.buffer_of(target).strides
        with builder.loop(count) as n, ExitStack() as nests:
            row = builder.load(self._buffers[op.rows], n)
            nests.enter_context(builder.when((row >= 0) & (row < math.prod(heights))))
            offset = linearize(delinearize(builder.size(row), heights), (strides[x] for x in rows))
            box = Box(
                target, tuple(1 if x in rows else size for x, size in enumerate(whole)), offset
            )
            if journaled:
                run = max((journaled.axis or 0, *(axis + 1 for axis in rows)))
                builder.add(self.journals.save(self._number(journaled), box, run, box.shape, count))
            view = box.view(builder.block)
            at = {
                x: builder.size(nests.enter_context(builder.loop(whole[x])))
                for x in sorted(columns)
            }
            column = linearize((at[axis] for axis in columns), row_major(widths))
            element = builder.load(self._buffers[op.updates], n, column)
            builder.store(element, view, *(at.get(axis, 0) for axis in range(len(whole))))
        return builder.take()

    def _number(self, chain: _Chain) -> int:
        assert self._function.state is not None
        outputs = [pair.output for pair in self._function.state.data.pairs]
        return outputs.index(self._function.output_names[chain.position])

    def finish(self, outputs: list[str]) -> State:
        """Adds the journals to the entry's block and to `outputs`, and describes its state."""
        assert self._function.state is not None
        pairs, journals = list(self._function.state.data.pairs), list[str]()
        for chain in self.chains.values():
            name = None if chain.axis is None else str(self._capacities[self._growth(chain)])
            pair = pairs[number := self._number(chain)]
            pairs[number] = replace(pair, in_place=True, axis=chain.axis, capacity=name)
        for dtype in self.journals.finish(self._block):
            for stem in (f"journal_{dtype.name}", f"saved_{dtype.name}"):
                outputs.append(unused_name(stem, {*self._function.input_names, *outputs}))
            journals.append(outputs[-2])
        return State(tuple(pairs), tuple(journals))
