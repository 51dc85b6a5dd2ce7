"""A program in a long-lived process: threads, forks, workers, idleness and memory."""

import ctypes
import gc
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graphs import M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, ops

W, X = random_array((90, 200)), random_array((70, 90))
pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="they read /proc")


@pytest.fixture(scope="module")
def program():
    """It has weights, a pool, a workspace, the heap, and a result whose size depends on data."""

    def layer(x):
        y = x @ W
        kept = ops.compress(y[:, 0] > 0, y, 0)
        return kept, lm.loop(lambda _, n: (n + 1, n), 0, condition=lambda n: n < 3)[1] * 2

    return lm.compile(as_graph(layer, f32[M, 90]), threads=2)


def check(results, x):
    assert_same(results[0], (y := x @ W)[y[:, 0] > 0])
    assert results[1].tolist() == [0, 2, 4]


def test_many_threads_with_sizes_of_their_own(program):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: check(program(X[: n % 70]), X[: n % 70]), range(0, 20000, 17)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_while_another_thread_calls(program):
    expected, done = program(X)[0], threading.Event()
    (
        thread := threading.Thread(target=lambda: [program(X) for _ in iter(done.is_set, True)])
    ).start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(0 if np.array_equal(program(X)[0], expected) else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        thread.join()


def test_pickled_to_a_worker(program):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check(pool.submit(program, X).result(), X)


def test_an_idle_pool_sleeps(program):
    def running():
        states = (
            x.read_text().rpartition(")")[2].split()[0]
            for x in Path("/proc/self/task").glob("*/stat")
        )
        return sum(state == "R" for state in states)

    program(X)
    time.sleep(0.5)
    assert max(running() for _ in range(20)) == 1


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


def growth(action, warm_up, count):
    """In live bytes of the C heap, Python's blocks, and mappings.

    The resident size would also count what the allocators keep in reserve.
    """
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("it needs glibc 2.33")
    mallinfo.restype = Heap

    def live():
        gc.collect()
        counts, maps = mallinfo().counts, Path("/proc/self/maps").read_text()
        return np.array([counts[4] + counts[7], sys.getallocatedblocks(), maps.count("\n")])

    for n in range(warm_up):
        action(n)
    before = live()
    for n in range(warm_up, warm_up + count):
        action(n)
    return live() - before


def test_ten_thousand_calls_leak_nothing(program):
    np.testing.assert_array_less(
        growth(lambda n: program(X[: n % 70]), 500, 10_000), [500_000, 2000, 20]
    )


def test_a_hundred_compiles_keep_only_the_linkers_records():
    """Those are about 12 KB each. The weight alone is 256 KB."""

    def compile_and_call(n):
        weight = np.full(1 << 16, n, np.float32)
        lm.compile(as_graph(lambda x: x[:, None] + weight + n, f32[N]))(X[0, :1])

    np.testing.assert_array_less(growth(compile_and_call, 20, 100), [3_000_000, 5000, 20])
