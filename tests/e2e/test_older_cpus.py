"""Code for instructions that the CPU lacks is refused. qemu stands in for the older CPUs."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from c_programs import HOST, MACHINES, Machine, thorough
from graphs import N, as_graph

import lamina as lm
from lamina import f32
from lamina.support.targets import resolve_target

on_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="it needs qemu-x86_64"
)
SOURCE = as_graph(lambda x: x * x + 1, f32[N])
MAIN = r"""
#include <stdio.h>
#include "f.h"
int main(void) {
  static char workspace[4096];
  float x[40] = {3}, y[40] = {0};
  if (f_workspace_size(40) > sizeof workspace) return 1;
  for (int n = 0; n < 2; n++) printf("%s, ", f_error(f(40, x, y, workspace)));
  return printf("%g", y[0]) < 0;
}
"""


def check_export(folder, target, machine, suits):
    lm.compile(SOURCE, target=target, threads=1).export(folder, "f")
    refusal = (
        f"this CPU lacks instructions of the {resolve_target(target).cpu} that the code is for, "
    )
    expected = "no error, " * 2 + "10" if suits else refusal * 2 + "0"
    assert machine.run(folder, MAIN, "f.o") == expected


@on_x86
@pytest.mark.parametrize(
    ("cpu", "emulated", "suits"),
    [
        pytest.param("x86-64-v2", "qemu64", False, marks=thorough),
        pytest.param("haswell", "Nehalem", False, marks=thorough),
        ("haswell", "Haswell,-xsave", False),
        ("haswell", "Haswell", True),
        pytest.param("sapphirerapids", "Haswell", False, marks=thorough),
    ],
)
def test_an_export_for_x86(cpu, emulated, suits, tmp_path):
    (machine := Machine(emulator=("qemu-x86_64", "-cpu", emulated))).require()
    check_export(tmp_path, f"x86_64-linux-gnu:{cpu}", machine, suits)


def test_an_export_for_this_machine(tmp_path):
    HOST.require()
    check_export(tmp_path, "host", HOST, suits=True)


@pytest.mark.parametrize(
    ("cpu", "emulated", "suits"),
    [
        ("cortex-a76", "cortex-a72", False),
        pytest.param("cortex-a76", "cortex-a76", True, marks=thorough),
        pytest.param("neoverse-v1", "cortex-a76", False, marks=thorough),
        pytest.param("neoverse-v1", "max", True, marks=thorough),
    ],
)
def test_an_export_for_aarch64(cpu, emulated, suits, tmp_path):
    machine = replace(MACHINES["aarch64"], emulator=("qemu-aarch64", "-cpu", emulated))
    machine.require()
    check_export(tmp_path, f"aarch64-linux-gnu:{cpu}", machine, suits)


LOADER = """
import sys, numpy, lamina
for path in sys.argv[1:]:
    try:
        print(lamina.load(path)(numpy.float32([3])))
    except lamina.InputError as error:
        print(error)
"""


@thorough
@on_x86
def test_saved_programs(tmp_path):
    cpus = ("x86-64-v2", "haswell", "znver4")
    for cpu in cpus:
        lm.compile(SOURCE, target=f"x86_64-linux-gnu:{cpu}").save(tmp_path / cpu)
    command = ["qemu-x86_64", "-cpu", "SandyBridge", sys.executable, "-c", LOADER, *cpus]
    ran, *refused = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert ran == "[10.]"
    assert [x.partition(" avx2,")[0] for x in refused] == [
        f"the program was compiled for {cpu}, and this CPU lacks" for cpu in cpus[1:]
    ]
