"""Removes the functions that the entry cannot reach."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ...dialects.functions import find_entry
from ...dialects.interfaces.calls import FunctionLike
from ..rewriting import erase
from .call_graph import CallGraph, scheduled_callees


def remove_unused_functions(module: ModuleOp) -> None:
    """Removes the functions that the entry cannot reach. A module with no entry keeps them all."""
    if entry := find_entry(module):
        calls = CallGraph[FunctionLike](module)
        live = calls.reached([entry, *scheduled_callees(module)])
        for function in set(calls.calls).difference(live):
            erase(function)
