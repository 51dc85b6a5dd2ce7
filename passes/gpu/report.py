"""Where each node and each hand-written loop runs, and why it stayed on the host."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects import loop
from ...dialects.functions import Call, find_entry
from ...dialects.interfaces.control import LoopLike
from ...dialects.interfaces.effects import footprint
from ...dialects.locations import describe, parts, place_of
from ...runtime.regions import Placement
from ..rewriting import function_of, ops_in
from .choose import Obstacles, direct_effects, grids_in


def _work(block: Block, obstacles: Obstacles) -> Iterator[tuple[Operation, str, str | None]]:
    """Each op that does work, with its function's name and what keeps it on the host."""
    for op in block.ops:
        callee = obstacles.calls.callee(op) if isinstance(op, loop.CallOp) else None
        if callee and loop.is_kernel(callee):
            reason = obstacles.around(op) or obstacles.arguments(op) or "its schedule binds no loop"
            yield op, callee.function_name, None if grids_in(callee) else reason
        elif isinstance(callee, loop.ExternOp):
            yield op, callee.symbol, "it is a C function"
        elif isinstance(op, loop.ForOp) and op.mode is loop.Mode.BLOCK:
            yield op, function_of(op).function_name, None
        elif isinstance(op, LoopLike) and _computes_on_host(op):
            reason = obstacles.to(op) if isinstance(op, loop.ForOp) else None
            yield op, function_of(op).function_name, reason or "its loops are serial"
        else:
            for region in op.regions:
                yield from _work(region.block, obstacles)


def _computes_on_host(nest: Operation) -> bool:
    """Whether a loop does work on the host, and does not just read to decide on its launches."""
    touched = footprint(nest, direct_effects)
    searches = touched.read and not ops_in(nest, Call)
    return bool(searches or touched.written) and not grids_in(nest)


def placements(module: ModuleOp, obstacles: Obstacles) -> Iterator[Placement]:
    entry, api = find_entry(module), obstacles.gpu.api
    for function in obstacles.calls.reached([entry] if entry else ()):
        if not loop.is_kernel(function):
            for op, name, reason in _work(function.block, obstacles):
                nodes = [*filter(None, map(describe, parts(op.location)))]
                for node in nodes or [place_of(op) or name]:
                    yield Placement(node, name, None if reason else api, reason or "")
