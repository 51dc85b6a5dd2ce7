"""Arguments that come from other libraries, in the host's memory."""

import numpy as np
import pytest
from graphs import N, as_graph

import lamina as lm
from lamina import bf16, f32


class Modern:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Modern):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Copying(Modern):
    """It shares its memory only if it must."""

    def __dlpack__(self, *, copy=None, **options):
        return self.array.__dlpack__(copy=copy is not False, **options)


class AlwaysCopying(Modern):
    def __dlpack__(self, *, copy=None, **options):
        return self.array.__dlpack__(copy=True, **options)


class Unsharing(Modern):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("it is compressed")
        return self.array.__dlpack__(copy=True, **options)


@pytest.fixture(scope="module")
def add():
    @lm.kernel
    def add(total: f32[N], x: f32[N]):
        total[:] += x

    return lm.compile(add)


@pytest.mark.parametrize("producer", [Modern, Unversioned, Copying])
@pytest.mark.parametrize("step", [1, 2])
def test_writes_reach_the_producer(add, producer, step):
    total, x = np.ones(6, np.float32), np.full(6 // step, 2, np.float32)
    add(producer(total[::step]), Unsharing(x))
    assert total.tolist() == [3 if n % step == 0 else 1 for n in range(6)]
    with pytest.raises(lm.InputError, match="must not overlap"):
        add(producer(total), Modern(total))


@pytest.mark.parametrize(
    ("producer", "writable", "message"),
    [
        (AlwaysCopying, True, "'total' gives DLPack only a copy, and the kernel writes it"),
        (Unsharing, True, "'total' cannot be written through DLPack: it is compressed"),
        (Modern, False, "'total' is read-only"),
        (Unversioned, False, "'total' cannot be written through DLPack"),
    ],
)
def test_writes_that_would_be_lost_are_refused(add, producer, writable, message):
    total = np.ones(3, np.float32)
    total.flags.writeable = writable
    with pytest.raises(lm.InputError, match=message):
        add(producer(total), np.ones(3, np.float32))


def test_pytorchs_lazily_negated_views(add):
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert lm.compile(as_graph(lambda x: x * 2, f32[N]))(negated).tolist() == [-4, -8]
    add(total := torch.ones(2), negated)
    assert total.tolist() == [-1, -3]
    with pytest.raises(lm.InputError, match="'total' is a lazily negated view"):
        add(negated, total)


@pytest.fixture(scope="module")
def double():
    @lm.kernel
    def double(x: bf16[N]) -> bf16[N]:
        x[:] *= 2
        return x + 1

    return lm.compile(double)


@pytest.mark.parametrize("producer", [Modern, Unversioned])
def test_a_bfloat16_result_is_shared_with_the_next_call(double, producer):
    y = double(np.arange(4).astype(bf16.numpy))
    z = double(producer(y[1:]))
    assert (y.tolist(), z.tolist(), z.dtype) == ([1, 6, 10, 14], [7, 11, 15], bf16.numpy)
    assert (type(y + y), type(y.sum())) == (np.ndarray, bf16.numpy.type)
    assert np.from_dlpack(y.astype(np.float32)).tolist() == y.tolist()
    with pytest.raises(lm.InputError, match="must have dtype bfloat16, but has uint16"):
        double(producer(y.view(np.uint16)))


def test_pytorchs_bfloat16(double):
    torch = pytest.importorskip("torch")
    y = double(x := torch.tensor([1.5, -3], dtype=torch.bfloat16))
    shared = torch.from_dlpack(y)
    assert (x.tolist(), shared.tolist(), shared.dtype) == ([3, -6], [4, -5], torch.bfloat16)
    assert shared.data_ptr() == y.ctypes.data
