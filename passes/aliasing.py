"""Whether two of a function's buffers may be one, as in the function for `a[:] += 1`."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ..dialects.functions import Function
from ..dialects.interfaces.views import origin
from .calls.call_graph import CallGraph


def may_be_the_same(first: SSAValue, second: SSAValue) -> bool:
    """Whether two buffers may start at the same address.

    A call may pass the buffer that it writes as an input too, but only element for element. So two
    buffers either start at the same address, or do not overlap.
    """
    (first, start), (second, other_start) = origin(first), origin(second)
    if first is second or start != other_start:
        return start == other_start
    if not (isinstance(first, BlockArgument) and isinstance(second, BlockArgument)):
        return False
    function = first.block.parent_op()
    assert isinstance(function, Function)
    if not isinstance(module := function.parent_op(), ModuleOp):
        return False
    calls = CallGraph(module)
    if function in calls.recursive():  # only a kernel is, whose arguments never overlap
        return False
    pairs = ((x.operands[first.index], x.operands[second.index]) for x in calls.sites[function])
    return any(may_be_the_same(*pair) for pair in pairs)
