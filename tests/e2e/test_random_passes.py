"""xDSL's stock passes, put between any two of the pipeline's, change no result.

Each seed draws a graph, a kernel or a schedule from the other fuzzers. `make fuzz` runs many more.
"""

import os
import random
import shutil
from contextlib import contextmanager, suppress
from dataclasses import replace

import gpus
import pytest
from extreme_graphs import generator_for
from graph_trials import build, require_no_failure
from graphs import VECTOR_UNITS
from kernel_trials import compile_some, require_what_python_does
from random_schedules import PROGRAMS, check, random_gpu_step, random_schedule, source_and_plan
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import lamina as lm
from lamina.dialects.loop import Step
from lamina.driver import cache
from lamina.passes import running

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "12")))
STOCK = (CanonicalizePass(), CommonSubexpressionElimination(), DeadCodeElimination())


@contextmanager
def stock_passes(seed):
    """A fifth of the seeds fill every gap. The same passes are drawn for each compile."""
    plain_steps = running.remaining_steps

    def steps(*positional, **named):
        draw, mixed = random.Random(f"gaps {seed}"), []
        share = 1 if seed % 5 == 0 else draw.choice([0.1, 0.3])

        def fill_gap(neighbour):
            if draw.random() < share:
                chosen = draw.sample(STOCK, draw.randint(1, len(STOCK)))
                mixed.extend(replace(neighbour, action=each) for each in chosen)

        for step in plain_steps(*positional, **named):
            if not mixed:
                fill_gap(step)
            mixed.append(step)
            fill_gap(step)
        print(",".join(step.action.name for step in mixed))
        return mixed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "remaining_steps", steps)
        patch.setattr(cache.Entries, "fetch", lambda *_: None)
        patch.setattr(cache.Entries, "store", lambda *_: None)
        yield


def draw_options(draw):
    """Mostly none. A machine that lacks the tool gets none too."""
    choice = draw.random()
    if choice < 0.12:
        with suppress(pytest.skip.Exception):
            gpus.driver_for("opencl")
            return {"target": "opencl"}
    return {"backends": ["c"]} if choice > 0.88 and shutil.which("cc") else {}


def try_a_graph(seed, draw, folder):
    unit = draw_options(draw) or draw.choice(list(VECTOR_UNITS))
    graph, mixed_build = generator_for(seed), stock_passes(seed)(build)
    require_no_failure(graph, unit, (), build=mixed_build, other_build=build)


def try_a_kernel(seed, draw, folder):
    options = draw_options(draw)
    generator, plain = compile_some(seed, folder, **options)
    with stock_passes(seed):
        _, program = compile_some(seed, folder, **options)
    require_what_python_does(generator, program, other=plain)


def try_a_schedule(seed, draw, folder):
    source, plan = source_and_plan(name := draw.choice(list(PROGRAMS)))
    on_gpu = "target" in draw_options(draw)
    options = {"target": "opencl"} if on_gpu else {"threads": 2}
    for _ in range(20):
        text = random_schedule(draw, plan, *[random_gpu_step, [Step("offload", ())]] * on_gpu)
        with suppress(lm.ScheduleError):  # its buffers may not fit in a GPU's block
            plain = lm.compile(source, schedule=lm.Schedule.parse(text), **options)
            break
    else:
        pytest.fail("every schedule was refused")
    with stock_passes(seed):
        check(name, source, text, other=plain, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_stock_passes_change_no_result(seed, tmp_path, monkeypatch):
    monkeypatch.delenv("LAMINA_VERIFY_EACH")  # which would take most of a seed's time
    trial = (try_a_graph, try_a_kernel, try_a_schedule)[seed % 3]
    trial(seed, random.Random(seed), tmp_path)
