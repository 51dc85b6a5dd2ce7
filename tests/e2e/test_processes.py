"""A program in a long-lived process: threads, forks, workers, idleness and memory."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graphs import M, N, as_graph, assert_same, random_array
from processes import run_apart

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


def shifted_softmax(number):
    return as_graph(lambda x: ops.softmax(x) + number, f32[N])


def compiles(number):
    return np.allclose(lm.compile(shifted_softmax(number))(np.ones(2, np.float32)), number + 0.5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_while_another_thread_compiles():
    done = threading.Event()
    numbers = (n for n, _ in enumerate(iter(done.is_set, True)))
    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(all, map(compiles, numbers))
        try:
            for n in range(6):
                time.sleep(0.02 * n)
                if (child := os.fork()) == 0:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    try:
                        os._exit(0 if gc.isenabled() and compiles(-1 - n) else 1)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        assert results.result()


FORK_DURING_IMPORT = """
import os, signal, sys, threading, time
import lamina as lm

threading.Thread(target=lambda: lm.Schedule).start()
while "xdsl" not in sys.modules:
    time.sleep(0.001)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(not callable(lm.Schedule))
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_a_child_that_is_forked_while_another_thread_imports_the_compiler():
    subprocess.run([sys.executable, "-c", FORK_DURING_IMPORT], check=True)


def test_threads_that_compile_the_same_expressions_at_once():
    barrier, interval = threading.Barrier(4), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            numbers = np.repeat([0.125, 0.25], 4).tolist()
            assert all(pool.map(lambda n: barrier.wait() >= 0 and compiles(n), numbers))
    finally:
        sys.setswitchinterval(interval)
    assert gc.isenabled()


def link_between_far_pages(path):
    kept = []
    for free in range(1, 5):
        pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
        gap = mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, prot=0)
        del pages[-free:]
        kept += pages, gap, (program := lm.load(path))
        check(program(X), X)


def test_linking_when_the_free_pages_are_far_apart(program, tmp_path):
    program.save(tmp_path / "layer.lam")
    run_apart(link_between_far_pages, tmp_path / "layer.lam")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets bits of x86's fenv_t")
def test_workers_flush_denormals_when_their_caller_does():
    halve = lm.compile(as_graph(lambda x: x * 0.5, f32[N]), threads=2)
    x, libm = np.full(1 << 20, 1e-39, np.float32), ctypes.CDLL("libm.so.6")
    assert halve(x).view(np.uint32).all()
    libm.fegetenv(plain := (ctypes.c_uint32 * 8)())
    libm.fesetenv((ctypes.c_uint32 * 8)(*plain[:7], plain[7] | 0x8000))
    try:
        assert not any(halve(x).view(np.uint32).any() for _ in range(20))
        folded = lm.compile(as_graph(lambda y: y + ops.ones((2,), f32) * 1e-30 * 1e-9, f32[2]))
        assert not halve(x).view(np.uint32).any()
    finally:
        libm.fesetenv(plain)
    assert halve(x).view(np.uint32).all()
    assert folded(np.zeros(2, np.float32)).all()  # the compile did not flush its constants


@pytest.mark.parametrize("callers", [1, 4])
def test_the_memory_of_large_calls_is_freed_after_many_small_ones(callers):
    program = lm.compile(as_graph(lambda x: ops.cumsum(ops.cumsum(x, 0)[::-1], 0) * 2, f32[N]))
    program(X[0])
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(callers) as pool:
            sizes = pool.map(lambda _: program(np.ones(1 << 21, np.float32)).size, range(8))
            assert set(sizes) == {1 << 21}
        assert tracemalloc.get_traced_memory()[0] > 16 << 20
        for _ in range(128):
            program(X[0])
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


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


def test_the_compiler_loads_without_its_slowest_imports():
    script = "import sys, lamina.driver.compile; print({'ml_dtypes', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "set()\n"
