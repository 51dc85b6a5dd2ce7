"""Brings an operand near: a copy in the loops' own order, a packed constant, or a prefetch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Block

from ....dialects import loop
from ....dialects.compute.expressions import Load
from ....dialects.compute.stage import Stage
from ....dialects.loop import Mode
from ....support import sizes
from ....support.sizes import Variable
from ....support.sizes.facts import less
from ...access import offset_of
from ..planning.plan import Loop, Prefetch
from ..planning.steps import split_names
from .loops import Scope, run_loops

_STEPS_AT_ONCE = 8


def _moving(load: Load, loops: Sequence[Loop]) -> list[Loop]:
    return [each for each in loops if each.variable in load.variables]


def _at(load: Load, values: dict[Variable, sizes.Size]) -> Load:
    image = load.with_sizes(lambda size: sizes.substitute(size, values))
    assert isinstance(image, Load)
    return image


def copy_operand(scope: Scope, load: Load, inner: Sequence[Loop]) -> Load:
    """Copies what the inner loops will read, and returns the load that takes its place."""
    loops = _moving(load, inner)
    target = copy = scope.allocate(load.dtype, loops)
    if not scope.on_gpu and (found := _blocked_order(load, loops)):
        loops, cut, (blocks, within) = found
        values = {cut.variable: blocks.index * within.extent + within.index}
        limits = (x.substitute(values) for x in (*scope.limits, less(cut.index, cut.extent)))
        scope = replace(
            scope, limits=tuple(limits), own=scope.own | {blocks.variable, within.variable}
        )
        load, target = _at(load, values), _at(copy, values)
    run_loops(scope, loops, lambda scope: scope.store(target, scope.reading(load)), in_full=True)
    return copy


def _blocked_order(
    load: Load, loops: Sequence[Loop]
) -> tuple[list[Loop], Loop, tuple[Loop, Loop]] | None:
    """For a copy that transposes: its loops, the one that is cut into blocks, and its parts."""
    steps = {each: sizes.slope(offset_of(load), each.variable) for each in loops}
    plain = [each for each in loops if each.reduces and not each.is_spread]
    if not plain or not (last := loops[-1]).is_spread:
        return None
    cut = next((each for each in plain if steps[each] == 1), plain[-1])
    others, (outer, inner) = (
        [x for x in loops[:-1] if x != cut],
        split_names(cut.variable.suffixed("t")),
    )

    def parts(length: sizes.Size, mode: Mode) -> tuple[Loop, Loop]:
        return Loop(outer, sizes.ceildiv(cut.extent, length), True), Loop(inner, length, True, mode)

    if last.mode is Mode.VECTORIZE and steps[last] != 1 and steps[cut] == 1:
        squares = parts(last.extent, Mode.UNROLL)  # which the lowering to LLVM does by shuffles
        return [*others, *squares, last], cut, squares
    if last.mode is Mode.UNROLL and steps[last] == 1:
        # A tile's rows are neighbours, and move as one vector. A few steps fill whole cache lines.
        blocks, within = parts(_STEPS_AT_ONCE, Mode.SERIAL)
        return [blocks, *others, within, replace(last, mode=Mode.VECTORIZE)], cut, (blocks, within)
    return None


def pack_operand(scope: Scope, load: Load, loops: Sequence[Loop], packs: Block) -> Load:
    axes = tuple(each.axis for each in _moving(load, loops))
    limits = replace(scope, opened=frozenset()).limits_on({axis.variable for axis in axes})
    fixed = [limit for limit in limits if all(x.is_index for x in limit.variables)]
    stage = Stage(load.dtype, axes, load.guarded((*load.guard, *fixed)))
    op = loop.PackOp.of(stage, loop.BufferType(loop.Buffer.dense(stage.spec, constant=True)))
    packs.add_op(op)
    return Load(load.dtype, op.result, tuple(axis.index for axis in axes))


def prefetch_operand(scope: Scope, load: Load, request: Prefetch, inner: Sequence[Loop]) -> None:
    """Asks for one address in each vector of the later iteration's first step."""
    unrolled = [each for each in _moving(load, inner) if each.mode is Mode.UNROLL]
    known = scope.opened | {each.variable for each in unrolled}
    first = {name: 0 for name in load.variables - known if name in scope.own}
    later = _at(load, {**first, request.loop: sizes.variable(request.loop) + request.distance})

    def ask(scope: Scope) -> None:
        scope.add(loop.PrefetchOp.of(later.source, later.direct_indices))

    run_loops(replace(scope, limits=(), masks=()), unrolled, ask)
