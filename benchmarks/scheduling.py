"""What schedules by hand, and the tuner's, reach beside the default ones."""

import runpy
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from inference import sizes_of
from models import Model
from products import M, floats, matmul
from turns import THREADS, contest, steady_seconds

import lamina as lm
from lamina import f32, ops

_SECONDS = 120


def _tutorial() -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "schedule_matmul.py"))


def _lesson(number: int | None) -> Callable[..., Any]:
    example = _tutorial()
    schedule = None if number is None else next(islice(example["lessons"](), number, None))[1]
    return lm.compile(example["matmul"], schedule=schedule, threads=THREADS)


def by_hand(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The tutorial's steps on a product of 512 by 512 matrices."""
    yield "After adding", "Milliseconds", "Of the default's speed"
    names = [name for name, _ in _tutorial()["lessons"]()]
    setups = {name: partial(_lesson, number) for number, name in enumerate(names)}
    case = partial(floats, **dict.fromkeys("abc", (512, 512)))
    for timings in contest(setups | {"default": partial(_lesson, None)}, [case]):
        for name, timing in timings.items():
            yield name, str(timing), f"{timings['default'].median / timing.median:.0%}"


def convolution(x: f32[M, 64, 56, 56]) -> Any:
    """With a stride, so that it is one kernel, and not Winograd's three."""
    weight = np.random.default_rng(0).standard_normal((128, 64, 3, 3), np.float32)
    return ops.conv(x, weight, stride=2, padding=1)


def _compiled(source: Any, schedule: Any) -> Callable[..., Any]:
    source = source if isinstance(source, Path) else lm.graph(source)
    return lm.compile(source, schedule=schedule, threads=THREADS)


def _tuned_row(
    name: str, source: Any, case: Any, sizes: dict[str, int], *, naive: bool
) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder, "records.json")
        outcomes = lm.tune(
            source if isinstance(source, Path) else lm.graph(source),
            seconds=_SECONDS,
            sizes=sizes,
            threads=THREADS,
            records=records,
            naive=naive,
        )
        default, tuned = steady_seconds(
            case, *(partial(_compiled, source, x) for x in (None, records))
        )
    tried, recorded = sum(x.tried for x in outcomes), sum(bool(x.recorded) for x in outcomes)
    best = f"{outcomes[0].speedup:.2f}"
    return name, str(tried), best, str(recorded), f"{default / tuned:.2f}"


def tuning(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Two minutes each. The speeds are over the default's; the last is measured afresh."""
    yield "Start", "Candidates", "Costliest kernel's best", "Kernels recorded", "With the records"
    case, sizes = partial(floats, a=(512, 512), b=(512, 512)), dict.fromkeys("MKN", 512)
    yield _tuned_row("matmul, naive", matmul, case, sizes, naive=True)
    case = partial(floats, x=(1, 64, 56, 56))
    yield _tuned_row("convolution, naive", convolution, case, {"M": 1}, naive=True)
    for model in models:
        case = partial(model.inputs, 1, 128)
        yield _tuned_row(model.name, model.path(), case, sizes_of(model, case()), naive=False)
