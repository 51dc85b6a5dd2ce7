"""What is particular to CUDA. Without NVIDIA's driver, these run on `cuda_stand_in`."""

import copy
import ctypes
import gc
import os
import pickle
import re
import subprocess
import sys
from collections import Counter

import cuda_stand_in
import numpy as np
import pytest
from gpus import driver_for, transfers
from graphs import K, M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, ops

WEIGHT = random_array((32, 16, 3, 3))


@lm.graph
def layer(a: f32[M, K], b: f32[K, N]):
    return ops.softmax(a @ b, axis=-1)


def expected(a, b):
    powers = np.exp(a @ b)
    return powers / powers.sum(axis=1, keepdims=True)


@pytest.fixture
def cuda():
    return driver_for("cuda")


@pytest.fixture
def stand_in(cuda):
    if "stand-in" not in cuda.name:
        pytest.skip("a real driver cannot be made to fail")
    yield (found := cuda_stand_in.installed())
    found.refusals.clear()
    found.foreign_capture = None


def test_ptx_assembles_with_no_spills_and_needs_no_gpu(tmp_path):
    ptxas = pytest.importorskip("cuda.pathfinder").find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        pytest.skip("ptxas is not installed")

    def frames(depth):
        @lm.graph
        def contractions(a: f32[M, depth], b: f32[depth, N], x: f32[M, 16, 28, 28]):
            return ops.gelu(a @ b), ops.relu(ops.conv2d(x, WEIGHT, padding=1))

        text = lm.compile(contractions, target="cuda:sm_90").ir("asm")
        (path := tmp_path / "a.ptx").write_text(text)
        command = [ptxas, "-arch=sm_90", "-v", path, "-o", tmp_path / "a.cubin"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        assert re.findall(r"(\d+) bytes spill stores", report) == ["0"] * text.count(".entry")
        return [int(size) for size in re.findall(r"(\d+) bytes stack frame", report)]

    assert not any(frames(lm.dim("K", max=1024)))
    # A sum that may be long keeps two floats in memory for each of 8 by 8 results, aligned.
    assert max(frames(K)) < 2 * 4 * 64 + 64


def test_repeated_calls_replay_a_graph(cuda, monkeypatch):
    program, calls, call = lm.compile(layer, target="cuda"), Counter(), cuda.call
    monkeypatch.setattr(cuda, "call", lambda name, *x: (calls.update([name]), call(name, *x))[1])
    for seed, rows in enumerate([3, 3, 5, 3, 3, 5]):
        a, b = random_array((rows, 4), seed=seed), random_array((4, 6))
        assert_same(program(a, b), expected(a, b))
    wanted = {"cuLaunchKernel": 8, "cuGraphInstantiate": 2, "cuGraphLaunch": 4}
    assert {name: calls[name] for name in wanted} == wanted


class Lent:
    """Another library's tensor on the GPU. It writes its `DLManagedTensor` as the header has it."""

    def __init__(self, cuda, array, strides=None, ordinal=0):
        self.cuda, self.ordinal, self.streams = cuda, ordinal, []
        with cuda.held():
            address = cuda.allocate(array.nbytes + 16)
            cuda.upload(address + 16, array)
            cuda.wait()
        self.extents = np.array([*array.shape, *(strides or ())], np.int64)
        shape, code = self.extents.ctypes.data, "iuf".index(array.dtype.kind)
        dtype = code | 8 * array.itemsize << 8 | 1 << 16
        steps = shape + 8 * array.ndim if strides else 0
        words = [address, 2 | ordinal << 32, array.ndim | dtype << 32, shape, steps, 16, 0, 0]
        self.words = np.array(words, np.uint64)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        kind = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        return kind(("PyCapsule_New", ctypes.pythonapi))(self.words.ctypes.data, b"dltensor", None)


def fetched(cuda, tensor):
    """As a consumer would read a float32 tensor."""
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    capsule = tensor.__dlpack__(stream=1)
    address, device, form, shape, _, offset = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dltensor"
    )[:6]
    assert (device, form >> 32) == (2, 2 | 32 << 8 | 1 << 16)
    array = np.empty((ctypes.c_int64 * (form & 0xFF)).from_address(shape)[:], np.float32)
    with cuda.held():
        cuda.download(array, address + offset)
        cuda.wait()
    return array


def test_tensors_on_the_gpu_are_not_copied(cuda):
    program, a, b = lm.compile(layer, target="cuda"), random_array((3, 4)), random_array((4, 4))
    left, right = Lent(cuda, a), Lent(cuda, b, strides=(4, 1))
    program(a, b)
    with transfers("cuda") as counts:
        first = program(left, right)
        second = program(first, right)
    assert counts == {"up": {}, "down": {}}
    assert left.streams == [int(cuda.stream)]
    assert_same(fetched(cuda, second), expected(expected(a, b), b))
    assert_same(fetched(cuda, program(left, b)), expected(a, b))


def test_a_result_lives_as_long_as_its_consumer_holds_it(cuda):
    program, b = lm.compile(layer, target="cuda"), Lent(cuda, random_array((4, 4)))
    result = program(b, b)
    address, capsule = result._address, result.__dlpack__()
    del result
    gc.collect()
    assert program(b, b)._address != address
    del capsule
    assert program(b, b)._address == address


def test_a_consumer_that_asks_gets_the_versioned_capsule(cuda):
    b = Lent(cuda, random_array((4, 4)))
    result = lm.compile(layer, target="cuda")(b, b)
    capsule = result.__dlpack__(max_version=(1, 1))
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    words = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    version, _, _, flags, address, device = words[:6]
    assert (version & 0xFFFFFFFF, flags, address, device) == (1, 0, result._address, 2)
    assert '"dltensor"' in repr(result.__dlpack__(max_version=(0, 8)))


@pytest.mark.parametrize(("stream", "handle"), [(77, 77), (None, 1), (2, 1)])
def test_a_consumers_work_comes_before_any_other_use(cuda, stand_in, stream, handle):
    double = lm.compile(as_graph(lambda x: x * 2, f32[N]), target="cuda")
    x, seen = Lent(cuda, np.ones(4, np.float32)), []
    (result := double(x)).__dlpack__(stream=stream)
    values = stand_in.memory[result._address][:16].view(np.float32)
    stand_in.foreign_queues[handle].append(lambda: values.fill(5))
    assert fetched(cuda, kept := double(result)).tolist() == [10] * 4

    stand_in.foreign_queues[handle].append(lambda: seen.extend(values))
    address = result._address
    del result
    assert double(kept)._address == address
    assert seen == [5] * 4


@pytest.mark.parametrize("stream", [77, None])
def test_calls_while_another_library_captures_a_graph(cuda, stand_in, stream):
    program, b = lm.compile(layer, target="cuda"), random_array((4, 4))
    (shared := program(Lent(cuda, b), b)).__dlpack__(stream=stream)
    stand_in.foreign_capture, address = 77, shared._address
    with pytest.raises(lm.DeviceError, match="'a' is shared with a stream that is capturing"):
        program(shared, b)
    del shared
    gc.collect()
    a = random_array((300, 4))
    assert_same(fetched(cuda, program(program(Lent(cuda, a), b), b)), expected(expected(a, b), b))
    results = [program(lent := Lent(cuda, b), b)]
    assert results[0]._address != address
    stand_in.foreign_capture = None
    results += (program(lent, b) for _ in range(20))
    assert address in [each._address for each in results]
    assert stand_in.local.mode == cuda_stand_in.GLOBAL_MODE


def test_dropped_arrays_and_programs_are_freed_with_no_further_call(cuda, stand_in, monkeypatch):
    monkeypatch.setattr("lamina.runtime.gpu.driver._MIN_IDLE_BYTES", 10_000)
    program, b = lm.compile(layer, target="cuda"), random_array((4, 4))
    address = (result := program(Lent(cuda, random_array((1000, 4))), b))._address
    assert address in stand_in.memory
    del result
    assert address not in stand_in.memory
    gc.collect()
    unloaded = stand_in.calls["cuModuleUnload"]
    del program
    assert stand_in.calls["cuModuleUnload"] == unloaded + 1


@pytest.mark.parametrize("misuse", [copy.copy, pickle.dumps, np.asarray])
def test_a_result_leaves_only_through_dlpack(cuda, misuse):
    b = Lent(cuda, random_array((4, 4)))
    with pytest.raises(TypeError, match="from_dlpack"):
        misuse(lm.compile(layer, target="cuda")(b, b))


def test_a_kernel_writes_a_tensor_on_the_gpu_from_either_side(cuda):
    @lm.kernel
    def update(a: f32[N], b: f32[N]):
        a[:] = a * 2
        for i in range(1, N):
            b[i] += b[i - 1]

    program, x = lm.compile(update, target="cuda"), random_array(5)
    a, b = Lent(cuda, x), Lent(cuda, x)
    program(a, b)
    assert_same(fetched(cuda, a), 2 * x)
    assert_same(fetched(cuda, b), np.cumsum(x))
    with pytest.raises(lm.InputError, match="must not overlap"):
        program(a, a)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.ones((4, 4)), {}, "must have dtype float32, but has float64"),
        (np.ones(4, np.float32), {}, "must have rank 2"),
        (np.ones((4, 4), np.float32), {"strides": (1, 4)}, "must be contiguous"),
        (np.ones((4, 4), np.float32), {"ordinal": 1}, "is on GPU 1"),
        (np.ones((4, 3), np.float32), {}, "its axis 0 must be K"),
    ],
)
def test_a_tensor_of_the_wrong_form(cuda, array, options, message):
    with pytest.raises(lm.InputError, match=message):
        lm.compile(layer, target="cuda")(Lent(cuda, array, **options), random_array((4, 4)))


def test_pytorch_tensors(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    program = lm.compile(layer, target="cuda")
    for _ in range(3):
        a, b = (torch.randn(300, 300, device="cuda") / 9 for _ in range(2))
        result = torch.from_dlpack(program(a, b))
        assert result.is_cuda
        assert_same(result.cpu().numpy(), expected(a.cpu().numpy(), b.cpu().numpy()))
    doubled = torch.from_dlpack(result := program(a, b)).mul_(2)  # on PyTorch's stream
    again = torch.from_dlpack(program(result, b))
    assert_same(again.cpu().numpy(), expected(doubled.cpu().numpy(), b.cpu().numpy()))


@pytest.mark.parametrize(
    ("function", "code", "message"),
    [
        ("cuLaunchKernel", 701, r"test_cuda.py:\d+: the launch of \w+ failed: .*OUT_OF_RESOURCES"),
        ("cuStreamSynchronize", 700, "ILLEGAL_ADDRESS in cuStreamSynchronize"),
        ("cuModuleLoadData", 222, "UNSUPPORTED_PTX_VERSION in cuModuleLoadData"),
    ],
)
def test_the_drivers_errors_are_named(stand_in, function, code, message):
    program, a = lm.compile(layer, target="cuda"), random_array((2, 2))
    stand_in.refusals[function] = code
    with pytest.raises(lm.DeviceError, match=message):
        program(a, a)
    stand_in.refusals.clear()
    stand_in.queue.clear()  # a fault ends what was queued


def test_a_launch_that_fails_in_a_capture_ends_it(stand_in):
    program, a = lm.compile(layer, target="cuda"), random_array((2, 2))
    program(a, a)
    stand_in.refusals["cuLaunchKernel"] = 701
    with pytest.raises(lm.DeviceError, match="the launch of"):
        program(a, a)
    stand_in.refusals.clear()
    assert_same(program(a, a), expected(a, a))


def test_a_program_for_a_later_gpu(stand_in):
    with pytest.raises(lm.DeviceError, match=r"is for sm_120, and .* is sm_90"):
        lm.compile(layer, target="cuda:sm_120")(*[random_array((2, 2))] * 2)
    with pytest.raises(lm.CompileError, match="unknown GPU target 'cuda:h100'"):
        lm.compile(layer, target="cuda:h100")


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("sys.modules['cuda.bindings'] = None", "needs Lamina's extra of that name"),
        ("", "NVIDIA's driver is not installed"),
        ("import cuda_stand_in; cuda_stand_in.installed().refusals['cuInit'] = 100", "no device"),
        (
            "import cuda_stand_in; cuda_stand_in.installed().version = 12080",
            "12.8, and Lamina needs",
        ),
    ],
)
def test_what_is_missing_is_named(stand_in, start, message):
    script = f"import sys\n{start}\nfrom lamina.tools.cli import main\nsys.exit(main(sys.argv[1:]))"
    model = os.path.join(os.path.dirname(__file__), "../../examples/dense.mlir")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, "run", model, "--target", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
