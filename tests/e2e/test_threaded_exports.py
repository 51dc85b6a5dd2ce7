"""The thread pool inside an export: forks, and the caller's floating-point mode."""

import pytest
from c_programs import HOST, MACHINES
from graphs import N, as_graph

import lamina as lm
from lamina import f32

THIRDS = as_graph(lambda x: x / 3, f32[N])
PRELUDE = """
#define _DEFAULT_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "thirds.h"

enum { COUNT = 1 << 19 };
static float x[COUNT], y[COUNT];
static char workspace[1 << 16];

/* Returns how many results differ from the first. */
static int run(float value) {
  int others = 0;
  for (int i = 0; i < COUNT; i++) x[i] = value;
  thirds(COUNT, x, y, workspace);
  for (int i = 0; i < COUNT; i++) others += y[i] != y[0];
  return others;
}
"""
FORKS = """
static int threads(void) {
  int count = -2;
  for (DIR *folder = opendir("/proc/self/task"); readdir(folder);) count++;
  return count;
}

int main(void) {
  int failures = 0;
  for (int n = 0; n < 60; n++) {
    int status;
    run(3);
    usleep(n * 20); /* the worker is spinning, going to sleep, or asleep */
    if (fork() == 0) {
      alarm(20);
      _exit(run(6) || run(9) || y[0] != 3 || threads() != 2);
    }
    wait(&status);
    failures += status != 0;
  }
  printf("%d", failures);
}
"""
ROUNDING = """
int main(void) {
  int others = run(1);
  float nearest = y[0];
  fesetround(FE_DOWNWARD);
  for (int n = 0; n < 20; n++) others += run(1);
  printf("%d %d", others, y[0] < nearest);
}
"""


def test_a_forked_child_starts_a_pool_of_its_own(tmp_path):
    HOST.require()
    lm.compile(THIRDS, threads=2).export(tmp_path, "thirds")
    assert HOST.run(tmp_path, PRELUDE + FORKS, "thirds.o", "-pthread") == "0"


@pytest.mark.parametrize("name", ["sse2", "aarch64", "armv7", "riscv64"])
def test_workers_round_as_their_caller_does(name, tmp_path):
    machine = MACHINES[name]
    lm.compile(THIRDS, target=machine.target, threads=2).export(tmp_path, "thirds")
    machine.require()
    assert machine.run(tmp_path, PRELUDE + ROUNDING, "thirds.o", "-pthread", "-lm") == "0 1"
