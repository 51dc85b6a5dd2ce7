"""Schedules that bind loops to a GPU's blocks and threads."""

import numpy as np
import pytest
from gpus import on_host
from graphs import K, M, N, assert_same, random_array

import lamina as lm
from lamina import f32

TILED = "tile(#i0, #i1, 8, 4), split(#k0, 6), bind(#i0.o, block), bind(#i1.o, block)"
THREADS = "bind(#i0.i, thread), bind(#i1.i, thread)"
SLICED = f"{TILED}, reorder(#k0.o, #i0.i, #i1.i, #k0.i), {THREADS}"


@lm.graph
def product(a: f32[M, K], b: f32[K, N]):
    return a @ b


def scheduled(steps, target="cuda:sm_90"):
    return lm.compile(product, target=target, schedule=lm.Schedule.parse(f"[{steps}]"))


@pytest.mark.parametrize(
    ("steps", "shared", "barriers"),
    [
        ("offload()", 0, 0),
        (f"{TILED}, {THREADS}, cache_read(0, #k0.o)", 0, 0),
        (f"{SLICED}, cache_read(0, #k0.o), cache_read(1, #k0.o), prefetch(1, #k0.o, 1)", 2, 2),
        (f"{TILED}, reorder(#i0.i, #k0.i, #k0.o, #i1.i), bind(#k0.i, thread)", 1, 5),
    ],
    ids=["one thread", "private", "shared", "tree"],
)
def test_where_caches_live(target, steps, shared, barriers):
    program = scheduled(steps, target)
    a, b = random_array((13, 20)), random_array((20, 9), seed=1)
    assert_same(program(a, b), a @ b)
    text = program.ir("device")
    assert (text.count("device.shared"), text.count("device.barrier")) == (shared, barriers)


def test_a_schedule_that_binds_nothing_runs_on_the_host(target):
    program, a = scheduled("parallel(#i0)", target), np.ones((2, 2), np.float32)
    assert program(a, a).tolist() == [[2, 2], [2, 2]]
    assert on_host(program) == ["its schedule binds no loop"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("bind(#k0, block)", "blocks would race"),
        ("bind(#i0, thread)", "its extent is M; split it"),
        ("bind(#i0, warp)", "there is no level warp; use block, thread"),
        ("bind(#i1, block)", "the loops around it must be blocks"),
        (f"{SLICED}, parallel(#k0.o)", "threads would race"),
        (f"{SLICED}, vectorize(#k0.i)", "it is for CPUs"),
        (f"{SLICED}, prefetch(0, #k0.o, 1)", "an operand that is cached at that loop"),
        (f"{SLICED}, cache_read(0, #i0.i)", "cannot be made there"),
        (f"{TILED}, {THREADS}, cache_read(0, #i1.o)", "fixed size, so split #k0.o"),
        (f"{TILED}, reorder(#i0.i, #k0.o, #i1.i), {THREADS}", "next to each other"),
        ("tile(#i0, #i1, 64, 64), " + THREADS, "4096 threads"),
        ("reorder(#k0, #i0, #i1), offload()", r"a thread cannot hold f32\[M, N\]"),
    ],
)
def test_refusals(steps, message):
    with pytest.raises(lm.ScheduleError, match=message):
        scheduled(steps)


def test_too_much_shared_memory():
    with pytest.raises(lm.CompileError, match=r"needs \d+ bytes of shared memory, and cuda has"):
        scheduled(f"{SLICED.replace('#k0, 6', '#k0, 4096')}, cache_read(0, #k0.o)")


def test_binding_needs_a_gpu_target():
    with pytest.raises(lm.ScheduleError, match="needs the target 'opencl' or 'cuda'"):
        scheduled(SLICED, "host")
    with pytest.raises(lm.ScheduleError, match="block or thread, and not 'x'"):
        lm.Schedule().bind("i0", "x")
