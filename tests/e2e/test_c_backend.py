"""The C back end gives what the host gives, for operators of each kind and for kernels."""

import numpy as np
import pytest
from graphs import M, N, all_pairs, as_graph, random_array

import lamina as lm
from lamina import f32, f64, i64, ops
from lamina.backends.c import CBackend


class Strict(CBackend):
    flags = (
        "-std=c99",
        "-pedantic-errors",
        "-fsanitize=undefined",
        "-fsanitize-undefined-trap-on-error",
    )


def compare(source, *inputs):
    lm.authoring.compare(source, *inputs, backends=[Strict()], tolerance=1e-6)


@pytest.mark.parametrize("dtype", [lm.i8, lm.u16, lm.i32, lm.i64, lm.u64, lm.f32, lm.f64], ids=str)
def test_arithmetic_on_special_values(dtype):
    def function(a, b):
        results = [a + b, a - b, a * b, a // b, a % b, ops.fmod(a, b), ops.truncating_divide(a, b)]
        results += [ops.minimum(a, b), ops.maximum(a, b), a < b, a <= b, a != b, -a, abs(a)]
        results += [a.astype(each) for each in (lm.i8, lm.u32, lm.i64, lm.u64, f32, lm.bool_)]
        floats = (a**b, ops.tanh(a), ops.rint(a), ops.log(a), ops.gelu(a))
        return [*results, *(floats if dtype.kind == "f" else (a << b, a >> b, a & ~b))]

    compare(as_graph(function, dtype[N], dtype[N]), *all_pairs(dtype, dtype))


def test_layers():
    w = random_array((6, 3, 3, 3))

    def function(x, at):
        y = ops.max_pool(ops.conv(x, w, padding=1), 2)
        return (
            ops.softmax(y, 1),
            ops.argmax(y, 1),
            ops.take(y, at, 1),
            ops.pad(y[..., ::-1], 1, "reflect"),
        )

    source = as_graph(function, f32[2, 3, M, N], i64[2])
    compare(source, random_array((2, 3, 9, 6)), np.array([-1, 2]))
    with pytest.raises(lm.InputError, match=r"test_c_backend.py:\d+: an index is out of range"):
        lm.compile(source, backends=[CBackend()])(random_array((2, 3, 9, 6)), np.array([0, 6]))


@lm.extern
def cbrt(x: f64) -> f64: ...


@lm.kernel
def largest(a: f32[N]) -> tuple[i64, f32]:
    if N == 1:
        return 0, a[0]
    rest = a[1:] + 0
    i, x = largest(rest)
    if a[0] >= x:
        return 0, a[0]
    return i + 1, x


@lm.kernel
def first_above(a: f32[M, N], limit: f32) -> i64:
    found = -1
    for i, j in lm.grid(M, N):
        if a[i, j] > limit:
            found = i * N + j
            break
    if found < 0:
        return 0
    return found


@lm.kernel
def mixed(out: f32[M], a: f32[M, N], n: i64) -> f64:
    for i in lm.parallel(M):
        out[i] = largest(a[i, :n])[0] + ops.sum(a[i])
    while n < 100:
        n *= 3
        if n % 2:
            continue
        n += 1
    return cbrt(n) + first_above(a.T, 1)


def test_a_whole_kernel():
    arguments = np.zeros(6, np.float32), random_array((6, 9))
    compare(mixed, *arguments, 4)
    program = lm.compile(mixed, backends=[CBackend()])
    assert [step.name for step in program.regions[0].steps] == ["mixed"]
    with pytest.raises(lm.InputError, match=r"test_c_backend.py:\d+: the recursion is too deep"):
        program(*arguments, 0)


def test_a_kernel_in_a_graph():
    @lm.kernel
    def reverse(x: f32[N], y: f32[N]):
        for i in range(N):
            y[i] = x[-1 - i]

    source = as_graph(lambda x: lm.call(reverse, x * 2, out=f32[N]) + x, f32[N])
    for only in (None, [reverse]):
        lm.authoring.compare(source, random_array(7), backends=[CBackend(only)])
        assert len(lm.compile(source, backends=[CBackend(only)]).regions) == 1


def test_a_product_reads_as_one():
    texts = []

    class Showing(CBackend):
        def generate(self, region):
            texts.append((code := super().generate(region)).text)
            return code

    lm.compile(as_graph(ops.matmul, f32[M, 8], f32[8, N]), backends=[Showing()])
    assert "for (int64_t k0 = 0; k0 < 8; k0++) {" in texts[0]
    assert "in0[8 * i0 + k0] * in1[k0 * N + i1]" in texts[0]
