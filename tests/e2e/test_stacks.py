"""Compiling, calling and recursing on small stacks."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_programs import MACHINES
from processes import run_apart

import lamina as lm
from lamina import f32, i64, ops

N = lm.dim("N")


@lm.kernel
def down(n: i64) -> i64:
    return 0 if n == 0 else down(n - 1) + 1


@lm.kernel
def descend(depths: i64[N]):
    for i in lm.parallel(N):
        depths[i] = down(depths[i])


def recurse(program):
    program(depths := np.full(64, 20_000))
    assert set(depths) == {20_000}
    for _ in range(20):
        depths[32:] = -1  # the second thread's share
        with pytest.raises(lm.InputError, match="the recursion is too deep"):
            program(depths)


def everything_on_a_thread(kib, folder):
    @lm.graph
    def layer(x: f32[N, N]):
        return ops.softmax(x @ x)

    def work():
        program = lm.compile(layer)
        assert "lamina_main" in program.ir("asm") and program.schedules
        program.save(f"{folder}/layer.lam")
        assert (lm.load(f"{folder}/layer.lam")(np.ones((4, 4), np.float32)) == 0.25).all()
        recurse(lm.compile(descend, threads=2))
        with pytest.raises(lm.CompileError, match="no size named 'M'"):
            lm.compile(layer, sizes={"M": 1})

    threading.stack_size(int(kib) << 10)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


@pytest.mark.parametrize("kib", [64, 1024])
def test_a_thread_with_a_small_stack(kib, tmp_path):
    run_apart(everything_on_a_thread, kib, tmp_path)


def recursion_in_the_pool():
    recurse(lm.compile(descend, threads=2))


@pytest.mark.parametrize("limit", ["unlimited", "1024"])
def test_recursion_under_another_limit(limit):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the limit cannot be raised")
    run_apart(recursion_in_the_pool, limits=f"-s {limit}")


ON_A_SMALL_THREAD = """
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include "descend.h"

static char workspace[1 << 16];

static void *work(void *unused) {
  int64_t shallow[] = {1000, 1000}, endless[] = {-1, -1};
  puts(descend_error(descend(2, shallow, workspace)));
  puts(descend_error(descend(2, endless, workspace)));
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_create(&thread, &attributes, work, NULL);
  pthread_join(thread, NULL);
  work(NULL);
}
"""


@pytest.mark.parametrize("name", ["sse2", "aarch64"])
def test_an_export_recurses_only_as_far_as_its_callers_stack_goes(name, tmp_path):
    (machine := MACHINES[name]).require()
    lm.compile(descend, target=machine.target, threads=2).export(tmp_path, "descend")
    lines = machine.run(tmp_path, ON_A_SMALL_THREAD, "descend.o", "-pthread").splitlines()
    assert [x.rpartition(": ")[2] for x in lines] == ["no error", "the recursion is too deep"] * 2
