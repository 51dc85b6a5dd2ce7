"""Points a call at another function."""

from __future__ import annotations

from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.interfaces.calls import Bindings, CallLike, FunctionLike


def retarget(call: CallLike, callee: FunctionLike, bindings: Bindings) -> None:
    """Points a call at another callee, in place. Views give its arguments the callee's types."""
    values, views, call.operands = loop.fit_arguments(
        callee.parameter_types, bindings, call.operands
    )
    Rewriter.insert_op(views, InsertPoint.before(call))
    call.redirect(callee.function_name, [values[each] for each in callee.size_parameters])
