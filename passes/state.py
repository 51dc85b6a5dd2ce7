"""Which of a function's arguments are state: those of a session, or what a loop carries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from ..dialects import graph
from ..dialects.interfaces.calls import CallLike
from ..support import sizes
from ..support.sizes import Shape
from ..support.sizes.facts import Facts, at_most, equal
from .calls.call_graph import CallGraph


def state_of(function: graph.FuncOp, calls: CallGraph) -> Mapping[int, SSAValue]:
    """For the position of each result that replaces an argument, that argument.

    Nothing needs the argument's value once the function has returned.
    """
    arguments = function.block.args
    if sites := calls.sites[function]:
        shared = set.intersection(*map(_carried_by, sites))
        return {result: arguments[argument] for result, argument in sorted(shared)}
    inputs, outputs = function.input_names, function.output_names
    pairs = function.state.data.pairs if function.state else ()
    return {outputs.index(x.output): arguments[inputs.index(x.input)] for x in pairs}


def _carried_by(call: CallLike) -> set[tuple[int, int]]:
    """If a call is a loop's body: the position of each state among its results and operands."""
    loop, passed = call.parent_op(), list(call.operands)
    if not isinstance(loop, graph.LoopOp) or call.parent_region() is not loop.body:
        return set()
    carried = loop.body.block.args[: loop.carried.value.data]
    return {(n, passed.index(x)) for n, x in enumerate(carried) if passed.count(x) == 1}


def changing_axes(shapes: Sequence[Shape], facts: Facts) -> list[int] | None:
    """The axis, if any, along which a state's shapes differ. None if one buffer cannot hold them.

    That buffer has room for the longer of the first and the last, along one axis.
    """
    first, last = shapes[0], shapes[-1]
    pairs = (enumerate(zip(first, shape, strict=True)) for shape in shapes[1:])
    axes = {n for each in pairs for n, pair in each if not facts.proves(equal(*pair))}
    fits = (at_most(x[n], sizes.maximum(first[n], last[n])) for x in shapes[1:-1] for n in axes)
    return list(axes) if len(axes) <= 1 and all(map(facts.proves, fits)) else None
