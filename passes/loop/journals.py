"""Saves the elements that a call overwrites in place, so that a session can undo a failed step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.interfaces.calls import Inlining
from ...lang.loop_builder import LoopBuilder
from ...lang.scalar import as_scalar
from ...runtime.state import JOURNAL_ENTRY, JOURNAL_HEADER
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis
from ...support.sizes.layouts import linearize
from .copies import Box

_LENGTH, _WORDS, _ELEMENTS = map(sizes.symbol, ("length", "words", "elements"))


def _vector(dtype: DType, length: Size) -> loop.BufferType:
    return loop.BufferType(loop.Buffer.dense(dtype[length]))


def _saver(name: str, dtype: DType) -> loop.FuncOp:
    """A function that adds one run to a journal, given the number of its state and its offset."""
    length, words, elements = map(sizes.variable, symbols := (_LENGTH, _WORDS, _ELEMENTS))
    vectors = _vector(dtype, length), _vector(DType.i64, words), _vector(dtype, elements)
    block = Block(arg_types=[i64, i64, *vectors])
    function = loop.FuncOp.of(name, symbols, block, inline=loop.InliningAttr(Inlining.NEVER))
    number, offset, run, entries, saved = block.args
    builder = LoopBuilder(function)
    count, used = builder.load(entries, 0), builder.load(entries, 1)
    first, start = builder.size(JOURNAL_HEADER + JOURNAL_ENTRY * count), builder.size(used)
    place = (builder.scalar(x, DType.i64) for x in (number, offset))
    for position, word in enumerate((*place, length)):
        builder.store(word, entries, first + position)
    with builder.loop(length) as n:
        builder.store(builder.load(run, n), saved, n + start)
    builder.store(count + 1, entries, 0)
    builder.store(used + as_scalar(length), entries, 1)
    block.add_ops(builder.take())
    return function


@dataclass
class _Journal:
    """The journal for one dtype."""

    saver: loop.FuncOp
    entries: Size = 0
    elements: Size = 0
    calls: list[loop.CallOp] = field(default_factory=list)


class Journals:
    """The journals of an entry, in the format that `runtime.state.State` describes."""

    def __init__(self, names: Iterator[str]) -> None:
        """`names` are free for new functions."""
        self._names = names
        self._journals: dict[DType, _Journal] = {}

    @property
    def functions(self) -> list[loop.FuncOp]:
        return [each.saver for each in self._journals.values()]

    def save(self, number: int, box: Box, depth: int, most: Shape, times: Size = 1) -> Operation:
        """The loops that save a box of a state, in which the axes from `depth` on are one run.

        One call runs them at most this many `times`, on a box of at most the shape `most`.
        """
        dtype, strides = spec_of(box.buffer).dtype, loop.buffer_of(box.buffer).strides
        if dtype not in self._journals:
            self._journals[dtype] = _Journal(_saver(next(self._names), dtype))
        journal = self._journals[dtype]
        journal.entries += times * math.prod(most[:depth])
        journal.elements += times * math.prod(most)
        axes = [Axis(sizes.index(f"run{n}"), extent) for n, extent in enumerate(box.shape[:depth])]
        offset = box.offset + linearize((x.index for x in axes), strides[:depth])
        length = math.prod(box.shape[depth:])
        words = [loop.IndexOp.of(number, i64), loop.IndexOp.of(offset, i64)]
        run = loop.ViewOp.of(box.buffer, offset, _vector(dtype, length))
        operands = [each.results[0] for each in (*words, run)]
        journal.calls.append(
            call := loop.CallOp.of(journal.saver.function_name, [length], operands)
        )
        nest = loop.ForOp.of(axes or [Axis(sizes.index("run"), 1)])
        nest.body.block.add_ops([*words, run, call])
        return nest

    def finish(self, block: Block) -> list[DType]:
        """Adds two arguments to the entry's block for each journal, and returns their dtypes."""
        for dtype, journal in self._journals.items():
            lengths = JOURNAL_HEADER + JOURNAL_ENTRY * journal.entries, journal.elements
            types = map(_vector, (DType.i64, dtype), lengths)
            buffers = [block.insert_arg(type, len(block.args)) for type in types]
            for call in journal.calls:
                call.operands = [*call.operands, *buffers]
                call.redirect(call.callee_name, [*call.size_arguments, *lengths])
        return list(self._journals)
