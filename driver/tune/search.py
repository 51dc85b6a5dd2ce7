"""The search for one kernel: mostly small changes to the best choices so far, and some leaps."""

from __future__ import annotations

import random
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects import device, loop
from ...dialects.modules import module_text
from ...passes.rewriting import function_of
from ...passes.schedule.dispatch import default_schedule
from ...passes.schedule.keys import tuning_key
from ...passes.schedule.planning.knobs import Knobs
from ...support.errors import ScheduleError
from ...support.targets import Target
from .trials import Batch

_CHOICES: Mapping[str, Sequence[Any]] = {
    "rows": (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14),
    "vectors": (1, 2, 3, 4, 6, 8),
    "block": (32, 64, 128, 256, 512, 1024),
    "by_rows": (False, True),
    "depth": (128, 256, 512, 1024, 4096),
    "unroll": (1, 2, 4),
    "prefetch": (0, 8, 16, 32, 64),
}
_PLAINEST = replace(Knobs(), **{name: values[0] for name, values in _CHOICES.items()})
_NAIVE = "[]"
_BATCH, _ATTEMPTS, _LEAPS = 6, 200, 0.25


@dataclass(frozen=True)
class BestSchedule:
    schedule: loop.ScheduleAttr
    ratio: float
    """Its time over that of the kernel's present schedule."""


class Search:
    def __init__(
        self,
        group: loop.GroupOp,
        present: loop.ScheduleAttr,
        target: Target,
        sizes: Mapping[str, int],
        *,
        naive: bool,
    ) -> None:
        self.group, self.target, self.sizes = group, target, sizes
        kernel = function_of(group)
        self.name, self.digest = kernel.sym_name.data, tuning_key(group, target)
        device.set_target(module := ModuleOp([kernel.clone()]), target)
        self._module, self._reference = module_text(module), self._running(present)
        self._random = random.Random(self.digest)
        self._start = _PLAINEST if naive else Knobs()
        self._proposed: dict[str, tuple[Knobs, loop.ScheduleAttr]] = {}
        """By the text of the variant that runs at these sizes."""
        self._ratios = defaultdict[str, list[float]](list)
        self._waiting = [_NAIVE] * naive
        self._proposed[_NAIVE if naive else self._reference] = (
            self._start,
            loop.ScheduleAttr((loop.Variant(()),)) if naive else present,
        )
        if not naive:
            self._ratios[self._reference].append(1)
        self.seconds = 0.0
        """Spent on it."""

    @property
    def tried(self) -> int:
        return len(self._ratios)

    def _running(self, schedule: loop.ScheduleAttr) -> str:
        variant = next(x for x in schedule.data if all(c.holds(self.sizes) for c in x.conditions))
        return loop.ScheduleAttr((loop.Variant(variant.steps),)).text()

    def _ratio(self, text: str) -> float:
        return statistics.median(self._ratios[text])

    def _leader(self) -> str | None:
        return min(self._ratios, key=self._ratio, default=None)

    @property
    def best(self) -> BestSchedule | None:
        text = self._leader()
        return None if text is None else BestSchedule(self._proposed[text][1], self._ratio(text))

    def next_batch(self, seconds: float) -> Batch | None:
        """None once nothing is left to try. The leader is timed again, in case it was lucky."""
        leader = self._leader()
        start = self._start if leader is None else self._proposed[leader][0]
        texts, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
        for _ in range(_ATTEMPTS):
            if len(texts) < _BATCH and (text := self._propose(self._changed(start))):
                texts.append(text)
        if leader not in (None, self._reference) and len(self._ratios[leader]) < 3:
            texts.insert(0, leader)
        return (
            Batch(self._module, self.sizes, self.target.cpu, self._reference, texts, seconds)
            if texts
            else None
        )

    def learn(self, batch: Batch, ratios: Sequence[float]) -> None:
        for text, ratio in zip(batch.candidates, ratios, strict=False):
            self._ratios[text].append(ratio)
        self._waiting += batch.candidates[len(ratios) :]

    def _changed(self, knobs: Knobs) -> Knobs:
        count = len(_CHOICES) if self._random.random() < _LEAPS else self._random.choice((1, 1, 2))
        names = self._random.sample(list(_CHOICES), count)
        return replace(knobs, **{name: self._random.choice(_CHOICES[name]) for name in names})

    def _propose(self, knobs: Knobs) -> str | None:
        if ((knobs.rows or 1) + 1) * (knobs.vectors or 1) >= self.target.registers:
            return None
        try:
            schedule = default_schedule(self.group, self.target, knobs)
        except ScheduleError:
            return None
        if (text := self._running(schedule)) in self._proposed:
            return None
        self._proposed[text] = knobs, schedule
        return text
