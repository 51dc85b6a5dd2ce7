"""`loop-pack-nibbles`: stores large 4-bit constants eight to a word."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import (
    Apply,
    Expr,
    Index,
    Literal,
    Load,
    apply,
    replace_node,
    rewrite,
)
from ...dialects.compute.stage import Stage
from ...dialects.functions import facts_at
from ...dialects.primitives import ADDF, ANDI, BITCAST, ORI, SHLI, SHRUI, SITOFP, SUBF, TRUNCI, XORI
from ...dialects.primitives.dot import WORD
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Facts, less
from ..rewriting import apply_patterns, erase_unused, functions_in
from .buffers import Buffers, constant_in
from .factors import Factor
from .words import bits_of, fill_bits, joined, repeated

_BITS, _COUNT = 4, 8
_MIN_ELEMENTS = 1024
_F32 = DType.f32
_EXPONENT_OF_UNITS = 127 + 23
"""The stored exponent of the float32 numbers whose last bit counts 1."""


def _dimension(load: Load, stage: Stage) -> int | None:
    """The dimension to pack: the longest that the stage sums, or else the last that it walks."""
    constant = constant_in(load.source)
    if not (load.dtype.is_nibble and constant and constant.count >= _MIN_ELEMENTS):
        return None
    summed, shape = set(stage.bound_names[len(stage.axes) :]), spec_of(load.source).shape

    def rank(n: int) -> tuple[int, int]:
        is_summed = bool(sizes.variables(load.direct_indices[n]) & summed)
        return is_summed * sizes.estimate(shape[n]), n

    walked = (n for n, index in enumerate(load.direct_indices) if sizes.variables(index))
    return max((n for n in walked if sizes.estimate(shape[n]) >= _COUNT), key=rank, default=None)


def _words(load: Load, dimension: int) -> Stage:
    shape = list(spec_of(load.source).shape)
    length, shape[dimension] = shape[dimension], sizes.ceildiv(shape[dimension], _COUNT)
    axes = tuple(Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(shape))

    def part(number: int) -> Expr:
        at = [axis.index for axis in axes]
        at[dimension] = _COUNT * at[dimension] + number
        element = Load(load.dtype, load.source, tuple(at))
        return bits_of(element.guarded([less(at[dimension], length)]), _BITS)

    return Stage(WORD, axes, joined({_BITS * n: part(n) for n in range(_COUNT)}))


def _integer(size: Size) -> Expr:
    return Apply(WORD, TRUNCI, (Index(size),))


def _as_float(word: Load, number: Size, dtype: DType, zero: int) -> Expr:
    """Element `number` of a word, less `zero`, as an exact float32.

    The element is left where it lies in its half of the word, and gets the exponent that makes its
    lowest bit count 1. That takes fewer instructions than shifting and converting each.
    """
    start = _BITS * (number % (_COUNT // 2))
    half = apply(SHRUI, word, _integer(_BITS * number - start))
    exponent = _integer((_EXPONENT_OF_UNITS - start) * (1 << 23))
    offset = -dtype.limits[0]  # which flipping the sign bit adds

    def placed(value: int) -> Expr:
        return apply(SHLI, Literal.of(value, WORD), _integer(start))

    bits = apply(XORI, apply(ANDI, half, placed(15)), apply(ORI, exponent, placed(offset)))
    origin = apply(ADDF, Apply(_F32, BITCAST, (exponent,)), Literal.of(offset + zero, _F32))
    return apply(SUBF, Apply(_F32, BITCAST, (bits,)), origin)


@dataclass
class ReadNibblesFromWords(RewritePattern):
    """Replaces each load of a large 4-bit constant by a part of a word."""

    buffers: Buffers

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        for compute in () if op.schedule else op.computes:
            stage = compute.stage
            if places := {x: n for x in stage.loads if (n := _dimension(x, stage)) is not None}:
                body = stage.body
                for load, dimension in places.items():
                    body = self._read(body, load, dimension, facts_at(op))
                new = loop.ComputeOp.of(replace(stage, body=body), compute.target)
                rewriter.insert(self.buffers.take(), InsertPoint.before(op))
                rewriter.replace(compute, new)
                new.location = compute.location

    def _read(self, body: Expr, load: Load, dimension: int, facts: Facts) -> Expr:
        words = self.buffers.holding(_words(load, dimension).simplified(facts))
        place, indices = load.direct_indices[dimension], list(load.indices)
        indices[dimension], number = place // _COUNT, place % _COUNT
        fill = load.fill and repeated(fill_bits(load), _BITS)
        word = Load(WORD, words, tuple(indices), load.guard, fill)

        def converted(node: Expr) -> Expr:
            if not (isinstance(node, Apply) and node.primitive is SITOFP and node.dtype is _F32):
                return node
            if (factor := Factor.match(node.arguments[0])) is None or factor.load is not load:
                return node
            match factor.zero or Literal.of(0, WORD):
                case Literal(value=int(zero)) if zero in range(-16, 16):
                    return _as_float(word, number, factor.dtype, zero)
                case zero if (narrow := Factor.match(zero)) and narrow.zero is None:
                    element = _as_float(word, number, factor.dtype, 0)
                    return apply(SUBF, element, Apply(_F32, SITOFP, (zero,)))
                case _:
                    return node

        part = Apply(load.dtype, TRUNCI, (apply(SHRUI, word, _integer(_BITS * number)),))
        return replace_node(rewrite(body, converted), load, part)


@dataclass(frozen=True)
class PackNibblesPass(ModulePass):
    """Stores each large 4-bit constant that a stage reads in half a byte for each element.

    Eight neighbours along the axis that the stage sums share a word. A vector of words then has one
    output in each lane, and a shift brings each step's elements to their places.
    """

    name = "loop-pack-nibbles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if apply_patterns(op, ReadNibblesFromWords(Buffers()), repeat=False):
            for function in functions_in(op, loop.FuncOp):
                erase_unused(function.block)
