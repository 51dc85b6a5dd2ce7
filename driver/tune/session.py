"""Spends a budget on a program's costliest kernels, and records what is faster in the program."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xdsl.ir import Operation

from ...dialects import device, loop
from ...dialects.functions import Call, Function
from ...passes.calls.call_graph import CallGraph
from ...passes.extensions import Extension, installed_extensions
from ...passes.loop.outline import OutlinePass
from ...passes.pipeline import Pipeline, known_passes
from ...passes.rewriting import ops_in
from ...passes.running import lower_through, pipeline_of
from ...passes.schedule.passes import SchedulePass, kernel_groups
from ...runtime.program import signature_of
from ...runtime.samples import random_inputs
from ...support import sizes as size_rules
from ...support.errors import CompileError
from .. import records as record_files
from ..cache import records_path
from ..compile import prepare
from ..nodes import entry_work
from ..options import CompileOptions, Progress
from ..profile import Profiler
from ..records import Record
from ..schedules import set_tuned
from ..toolchain import Toolchain
from .search import Search
from .trials import Batch, run_batch

_MIN_GAIN = 1.03
_MIN_SHARE = 0.01
"""Of the program's time, for a kernel to be worth a search."""
_ROUND_SECONDS = 20
"""The most work that an interrupt loses, unless the program takes long to compile."""
_TURNS = 9


@dataclass(frozen=True)
class Outcome:
    kernel: str
    share: float
    """Of the program's time, before tuning."""
    tried: int
    speedup: float
    """Of the best candidate, timed alone."""
    recorded: float | None
    """The speed-up inside the program, if a candidate was recorded."""


def tune(
    source: Any,
    *,
    seconds: float = 120,
    sizes: Mapping[str, int] | None = None,
    threads: int | None = None,
    records: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    jobs: int = 1,
    naive: bool = False,
    extensions: Iterable[Extension] = (),
    pipeline: Pipeline | str | None = None,
    precision: str | None = None,
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
) -> list[Outcome]:
    """Searches for faster schedules for a program's costliest kernels, and records them.

    It runs for about `seconds`, and times the kernels at these `sizes`. A size that is not given is
    1, and all stay symbolic. It returns an outcome for each kernel that it searched.

    By default the records go in the cache folder, where every later compile finds them. If
    `records` names a file, they go there, and a compile needs that file as its `schedule`.
    `threads`, `extensions`, `pipeline`, `precision`, `weights` and `state` should be those of the
    later compiles.

    `executor` is sent up to `jobs` batches of candidates at a time, and each needs a machine to
    itself. `naive` starts from plain loops, and not from the default schedules.
    """
    toolchain = Toolchain((), extensions, pipeline)
    session = TuningSession(
        source,
        CompileOptions(
            threads=threads, toolchain=toolchain, precision=precision, weights=weights, state=state
        ),
        sizes or {},
        None if records is None else Path(records),
        naive=naive,
    )
    return session.run(seconds, executor, jobs)


class TuningSession:
    def __init__(
        self,
        source: Any,
        options: CompileOptions,
        sizes: Mapping[str, int],
        path: Path | None,
        *,
        naive: bool,
    ) -> None:
        self.started, self.path = time.monotonic(), path or records_path()
        record_files.add(self.path, {})  # a file that cannot be written should not wait to the end
        self.module = prepare(source, replace(options, schedule=self.path))
        self.options = replace(options, schedule=self.path, sizes=None, outputs=())
        self.trial_pipeline = _known_elsewhere(pipeline_of(options.toolchain.context))
        self.profiler = self._with({})
        self.build_seconds = time.monotonic() - self.started
        signature = signature_of(self.profiler.program)
        self.inputs = random_inputs(signature, sizes)
        self.sizes = dict.fromkeys(signature.symbols, 1) | dict(sizes)
        self.steps = defaultdict[Search, set[int]](set)
        """The entry's steps in which each kernel runs."""
        self.shares = self._find_searches(naive=naive)
        self.recorded: dict[Search, float] = {}
        self.judged: set[tuple[Search, loop.ScheduleAttr]] = set()

    def _find_searches(self, *, naive: bool) -> dict[Search, float]:
        module, context = self.module.clone(), self.options.toolchain.context
        lower_through(context, module, OutlinePass)
        groups = {name: x for name, x in kernel_groups(module).items() if x.schedule is None}
        SchedulePass().apply(context, module)
        calls, target = CallGraph(module), device.target_of(module)
        times = [each.seconds for each in self.profiler.measure(self.inputs, 0.3)]
        searches, shares = dict[str, Search](), defaultdict[Search, float](float)
        for step, work in enumerate(entry_work(module)):
            found = [x for x in _kernel_calls(work.op, self.sizes, calls, set()) if x[0] in groups]
            for name, values in found:
                if name not in searches and (present := groups[name].schedule):
                    searches[name] = Search(groups[name], present, target, values, naive=naive)
                shares[searches[name]] += times[step] / (sum(times) or 1) / len(found)
                self.steps[searches[name]].add(step)
        return {search: share for search, share in shares.items() if share >= _MIN_SHARE}

    def run(
        self,
        seconds: float,
        executor: Executor | None,
        jobs: int,
        progress: Progress = lambda step, done: None,
    ) -> list[Outcome]:
        if not 0 <= seconds < math.inf or jobs < 1:
            raise CompileError("tuning needs a number of seconds, and at least one job")
        end, open = self.started + seconds - self.build_seconds - 1, list(self.shares)

        def report(search: Search) -> None:
            progress(search.name, (time.monotonic() - self.started) / seconds)

        with ExitStack() as stack:
            if executor is None:  # its one thread only waits for a process
                executor = ThreadPoolExecutor(1)
                stack.callback(executor.shutdown, wait=False, cancel_futures=True)
            while open and (now := time.monotonic()) + 1 < end:
                length = max(_ROUND_SECONDS, 5 * self.build_seconds)
                self._search(open, min(now + length, end), executor, jobs, report)
                self._confirm()
        return [
            Outcome(x.name, share, x.tried, 1 / x.best.ratio if x.best else 0, self.recorded.get(x))
            for x, share in sorted(self.shares.items(), key=lambda pair: -pair[1])
        ]

    def _search(
        self,
        open: list[Search],
        end: float,
        executor: Executor,
        jobs: int,
        report: Callable[[Search], None],
    ) -> None:
        """Each kernel gets time in proportion to its share.

        One with nothing to try leaves `open`.
        """
        running: dict[Future[list[float]], tuple[Search, Batch, float]] = {}
        while True:
            while open and len(running) < jobs and (now := time.monotonic()) + 1 < end:
                search = min(open, key=lambda x: (x.seconds + 3) / self.shares[x])
                report(search)
                if batch := search.next_batch(end - now - 1):
                    running[
                        executor.submit(run_batch, replace(batch, pipeline=self.trial_pipeline))
                    ] = search, batch, now
                    search.seconds += 1
                else:
                    open.remove(search)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                search, batch, start = running.pop(future)
                search.learn(batch, future.result())
                search.seconds += time.monotonic() - start

    def _confirm(self) -> None:
        """Alone, a kernel finds its data in cache. So a winner must also win in the program."""
        bests = ((search, search.best) for search in self.shares)
        winners = {
            search: best.schedule
            for search, best in bests
            if best and best.ratio * _MIN_GAIN < 1 and (search, best.schedule) not in self.judged
        }
        if not winners:
            return
        self.judged.update(winners.items())
        challenger = self._with(winners)
        turns = [
            [
                [x.seconds for x in each.measure(self.inputs, 0.02, calls=2)]
                for each in (self.profiler, challenger)
            ]
            for _ in range(_TURNS)
        ]

        def gain(steps: Collection[int]) -> float:
            """Most turns must show it."""
            ratios = (
                sum(old[n] for n in steps) / max(sum(new[n] for n in steps), 1e-9)
                for old, new in turns
            )
            return statistics.quantiles(ratios, n=4)[0]

        everything = range(len(turns[0][0]))
        gains = {search: gain(self.steps[search]) for search in winners}
        kept = {x: winners[x] for x in winners if gains[x] >= _MIN_GAIN}
        if kept and (len(kept) < len(winners) or gain(everything) * _MIN_GAIN >= 1):
            self.recorded |= {x: self.recorded.get(x, 1) * gains[x] for x in kept}
            self._record(kept)
            self.profiler = challenger if kept == winners else self._with({})

    def _with(self, schedules: Mapping[Search, loop.ScheduleAttr]) -> Profiler:
        """The program with the file's records, and these in their place."""
        module = prepare(self.module, self.options)
        set_tuned(module, {search.digest: schedule for search, schedule in schedules.items()})
        return Profiler(module, self.options.toolchain)

    def _record(self, schedules: Mapping[Search, loop.ScheduleAttr]) -> None:
        new = {
            x.digest: Record(
                schedule.text(), x.target.cpu, x.target.threads, x.sizes, round(self.recorded[x], 3)
            )
            for x, schedule in schedules.items()
        }
        record_files.add(self.path, new)


def _known_elsewhere(pipeline: Pipeline) -> str:
    """The passes that another process can run. A winner is timed again with all of them."""
    known = known_passes(installed_extensions())
    kept = (x for x in pipeline.entries if x.action.name in known)
    return str(Pipeline(tuple(x for x in kept if type(x.action) is known[x.action.name]())))


def _kernel_calls(
    op: Operation, values: Mapping[str, int], calls: CallGraph, callers: set[Function]
) -> Iterator[tuple[str, dict[str, int]]]:
    """Each function that an op calls, however deeply, at sizes that depend on no loop."""
    for call in ops_in(op, Call):
        callee = calls.callee(call)
        point = size_rules.by_variable(call.sizes.variables, values)
        given = {str(k): size_rules.substitute(v, point) for k, v in call.bindings(callee).items()}
        known = {name: value for name, value in given.items() if isinstance(value, int)}
        if known == given and callee not in callers:
            yield call.callee_name, known
            yield from _kernel_calls(callee, known, calls, callers | {callee})
