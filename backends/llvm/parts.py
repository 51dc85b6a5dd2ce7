"""Gives a large module's tasks to LLVM in parts, which other processes compile.

A task is called through a pointer, so it optimizes as well alone. It can go as soon as it has been
lowered, and LLVM then works on it while Python lowers the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import llvmx
from ...dialects.shortcuts import walk
from ...support.llvm.helpers import SharedJobs
from ...support.targets import usable_cores
from .printer import print_part
from .settings import job_for, must_run_apart

_OPS_PER_HELPER = 1500
"""For fewer, starting a process takes longer than LLVM does."""
_MAX_HELPERS = 7
_MIN_PART_OPS, _PART_SHARE = 400, 1 / 16
"""Small parts let the processes end together. They grow, so that a program has few objects."""


class Parts(SharedJobs):
    """The parts of one module that have gone to LLVM."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__()
        self.sent: set[llvm.FuncOp] = set()
        self._module, self._most_helpers = module, min(usable_cores() - 1, _MAX_HELPERS)
        self._held: dict[llvm.FuncOp, int] = {}
        """The tasks that are waiting to fill a part, with the number of each one's ops."""
        self._total = 0

    def add(self, task: llvm.FuncOp, declarations: Callable[[], Iterable[Operation]]) -> None:
        """Takes a task that calls none of the module's functions, and that no pass will change.

        `declarations` gives the globals and the C functions that the tasks so far may use.
        """
        if not self._most_helpers or must_run_apart(self._module):
            return
        self._held[task] = len(walk(task))
        self._total += self._held[task]
        if self.helpers < min(self._total // _OPS_PER_HELPER, self._most_helpers):
            self.add_helper()
        part, size = list[llvm.FuncOp](), 0
        for each, count in list(self._held.items()) if self.helpers else ():
            part.append(each)
            if (size := size + count) >= max(_MIN_PART_OPS, self._total * _PART_SHARE):
                self._send(part, declarations())
                part, size = [], 0

    def _send(self, tasks: list[llvm.FuncOp], declarations: Iterable[Operation]) -> None:
        text = print_part([*declarations, *tasks], llvmx.options_of(self._module))
        self.submit(job_for(self._module, [text], ("object",)))
        self.sent.update(tasks)
        for task in tasks:
            del self._held[task]
