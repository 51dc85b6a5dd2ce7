"""What is particular to OpenCL."""

import os
import subprocess
import sys

import numpy as np
import pytest
from gpus import driver_for
from graphs import K, M, N, as_graph, assert_same, random_array
from processes import run_apart

import lamina as lm
from lamina import f32, f64, i64, ops

SCRIPT = """
import sys, numpy as np, lamina as lm
{}
try:
    lm.load(sys.argv[1])(np.ones(3, np.float32))
except lm.DeviceError as error:
    print(error)
"""


@lm.graph
def double(x: f32[lm.dim("global")]):
    return x * 2


@pytest.mark.parametrize(
    ("start", "environment", "message"),
    [
        ("sys.modules['pyopencl'] = None", {}, "needs Lamina's extra of that name"),
        ("", {"OCL_ICD_VENDORS": "/nowhere"}, "no OpenCL driver is installed"),
        ("", {"PYOPENCL_CTX": "no such platform"}, "PYOPENCL_CTX names no OpenCL device"),
    ],
)
def test_what_is_missing_is_named(tmp_path, start, environment, message):
    driver_for("opencl")
    lm.compile(double, target="opencl").save(path := tmp_path / "double.lam")
    command = [sys.executable, "-c", SCRIPT.format(start), path]
    assert message in subprocess.check_output(command, text=True, env=os.environ | environment)


def test_a_size_may_have_the_name_of_a_keyword():
    driver_for("opencl")
    assert lm.compile(double, target="opencl")(np.ones(2, np.float32)).tolist() == [2, 2]


def test_a_device_without_float64(monkeypatch):
    monkeypatch.setattr(type(driver_for("opencl")), "has_f64", False)

    @lm.graph
    def widened(x: f32[3]):
        return (x.astype(f64) / 3).astype(f32)

    with pytest.raises(lm.DeviceError, match=r"test_opencl.py:\d+: the OpenCL .* has no float64"):
        lm.compile(widened, target="opencl")(np.ones(3, np.float32))


def test_a_failed_launch(monkeypatch):
    cl = driver_for("opencl").cl
    launch = cl.enqueue_nd_range_kernel
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", lambda q, k, *_: launch(q, k, (7,), (7,)))
        with pytest.raises(lm.DeviceError, match=r"launch of \w+ failed: .*WORK_GROUP_SIZE"):
            lm.compile(double, target="opencl")(np.ones(3, np.float32))


def run_each_kind_of_kernel():
    """Tiles, a tree of sums, and threads that fail a check."""

    @lm.graph
    def layer(a: f32[M, K], b: f32[K, N], rows: i64[lm.dim("R")]):
        return ops.take(ops.softmax(a @ b), rows, 0)

    program = lm.compile(layer, target="opencl", sizes={"M": 40, "K": 50, "N": 70})
    a, b, rows = random_array((40, 50)) / 4, random_array((50, 70)), np.arange(40)[::-3].copy()
    powers = np.exp(a @ b)
    assert_same(program(a, b, rows), (powers / powers.sum(1, keepdims=True))[rows])
    with pytest.raises(lm.InputError, match="out of"):
        program(a, b, np.array([0, 1, 40]))


def test_a_device_with_small_work_groups():
    if "Portable" not in driver_for("opencl").device.platform.name:
        pytest.skip("only PoCL can be given a limit")
    run_apart(run_each_kind_of_kernel, environment={"POCL_MAX_WORK_GROUP_SIZE": "64"})


@pytest.fixture
def groups(monkeypatch):
    """Lets each kernel have 24 work-items, and collects the sizes of the groups launched."""
    driver = driver_for("opencl")
    info, launch, groups = driver._info, driver.cl.enqueue_nd_range_kernel, set()
    monkeypatch.setattr(driver, "_info", lambda f, x: 24 if x == "WORK_GROUP_SIZE" else info(f, x))
    monkeypatch.setattr(
        driver.cl, "enqueue_nd_range_kernel", lambda *x: (groups.update(x[3]), launch(*x))
    )
    return groups


def test_kernels_that_allow_fewer_work_items_than_their_device(groups):
    run_each_kind_of_kernel()
    assert max(groups) == 24


ACROSS_A_BARRIER = """
device.gpu_kernel @mix(%x: !loop.buffer<i64[64], in "gpu">) grid [] threads [#t < 64] {
  %tile = device.shared : !loop.buffer<i64[64]>
  %mine = loop.load %x[#t] : i64
  loop.store %mine, %tile[#t]
  device.barrier
  %other = loop.load %tile[63 - #t] : i64
  %difference = arith.subi %other, %mine : i64
  loop.store %difference, %x[#t]
}
loop.func @main(%x: !loop.buffer<i64[64], in "gpu">) attributes {inputs = ["x"], written = ["x"]} {
  device.enqueue @mix[](%x)
}
"""


def test_threads_that_take_turns_keep_their_values_across_a_barrier(groups, tmp_path):
    (path := tmp_path / "mix.mlir").write_text(ACROSS_A_BARRIER)
    x = np.arange(64) ** 2
    wanted = (x[::-1] - x).tolist()
    lm.compile(path, target="opencl")(x)
    assert (x.tolist(), groups) == (wanted, {24})


def test_only_each_tensor_must_fit_in_one_of_the_devices_buffers(monkeypatch):
    monkeypatch.setattr(type(driver := driver_for("opencl")), "max_buffer_bytes", 40_000)
    weights = [random_array((90, 90), seed=n) / 9 for n in range(3)]

    def layers(x):
        for weight in weights:
            x = x @ weight
        return x

    program, x = lm.compile(as_graph(layers, f32[M, 90]), target="opencl"), random_array((100, 90))
    with driver.held():
        driver.trim()
    assert program.stats(M=100).workspace_bytes > 40_000
    assert_same(program(x), layers(x))
    with pytest.raises(lm.DeviceError, match=r"72,000 more bytes; one tensor .* may have 40,000"):
        program(random_array((200, 90)))


def test_an_empty_view_may_start_far_from_its_buffer():
    driver_for("opencl")

    @lm.kernel
    def total(a: f32[M, N], start: i64, out: f32[1]):
        out[0] = a.reshape(-1)[:, None][start::2, start : start + 2].sum() + a.sum()

    program, a, out = lm.compile(total, target="opencl"), random_array((3, 4)), np.zeros(1, "f4")
    for start in (0, 2**40, -(2**40), 2**62):
        program(a, start, out)
        assert_same(out[0], a.reshape(-1)[:, None][start::2, start : start + 2].sum() + a.sum())
