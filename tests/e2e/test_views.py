"""Views copy nothing, in graphs and in kernels, and operators read and write through them."""

import random
import runpy

import numpy as np
import pytest
from graphs import K, M, N, as_graph, assert_same, check, random_array
from kernels import agree

import lamina as lm
from lamina import f32, i64, ops

CUBE = random_array((16, 16, 16))


def costs(program):
    stats = program.stats()
    return stats.kernels, stats.copies, stats.workspace_bytes


def test_three_slices_are_one_kernel():
    def kernel(a: f32[16, 16, 16], out: f32[8, 6, 4]):
        out[:] = a[8:][:, 2:14:2][:, :, -4:]

    graph = check(lambda xp, a: a[8:][:, 2:14:2][:, :, -4:], [f32[16, 16, 16]])
    assert (
        costs(graph) == costs(agree(kernel, (CUBE, np.zeros((8, 6, 4), np.float32)))) == (1, 1, 0)
    )


def test_three_slices_feed_a_matmul_with_no_copy():
    def kernel(a: f32[16, 16, 16], w: f32[4, 5], out: f32[8, 6, 5]):
        np.matmul(a[8:][:, 2:14:2][:, :, -4:], w, out=out)

    graph = check(lambda xp, a, w: a[8:][:, 2:14:2][:, :, -4:] @ w, [f32[16, 16, 16], f32[4, 5]])
    program = agree(kernel, (CUBE, random_array((4, 5)), np.zeros((8, 6, 5), np.float32)))
    assert costs(graph) == costs(program) == (1, 0, 0)


def random_chain(rng, array):
    """Python text that takes views of `a`, which has this array's shape."""
    text = "a"
    for _ in range(rng.randint(1, 5)):
        view = eval(text, {"a": array, "xp": np})

        def index(extent, rank=view.ndim):
            if extent and rank > 1 and rng.random() < 0.15:
                return str(rng.randrange(-extent, extent))
            start, stop = (rng.choice(["", "", "", rng.randint(-7, 7)]) for _ in range(2))
            return f"{start}:{stop}:{rng.choice([1, 1, 1, -1, 2, -2, 3])}"

        last = ", ".join(map(index, view.shape[1:]))
        text = rng.choice(
            [
                *[f"{text}[:, {last}]" if last else f"{text}[{index(len(view))}]"] * 3,
                f"{text}[{index(len(view))}, None]",
                f"{text}.transpose({rng.sample(range(view.ndim), view.ndim)})",
                f"xp.flip({text}, {rng.randrange(view.ndim)})",
                f"{text}.reshape(-1)" if view.size else text,
                f"xp.broadcast_to({text}, (2, *{text}.shape))" if len(text) < 30 else text,
            ]
        )
    return text


@pytest.mark.parametrize("seed", range(30))
def test_random_chains_of_views(seed, tmp_path):
    rng, a = random.Random(seed), np.arange(5 * 6 * 8).reshape(5, 6, 8)
    spec, chain = i64[M, N, K] if seed % 2 else i64[a.shape], random_chain(rng, a)
    check(lambda xp, a: eval(chain, {"a": a, "xp": xp}) + 1, [spec], [a])

    expected = eval(chain, {"a": a, "xp": np})
    writes = "reshape" not in chain and "broadcast" not in chain
    (tmp_path / "chain.py").write_text(
        f"def kernel(a: spec, out: result):\n    v = {chain}\n    out[...] = v\n"
        + "    v *= -1\n" * writes
    )
    scope = {"xp": np, "spec": spec, "result": i64[expected.shape]}
    agree(runpy.run_path(str(tmp_path / "chain.py"), scope)["kernel"], (a, np.zeros_like(expected)))


def test_bounds_and_steps_from_data():
    def kernel(a: i64[N], start: i64, stop: i64, step: i64) -> i64:
        v = a[start:stop:step]
        v[:] = v * 10 + np.arange(len(v))
        return len(v)

    bounds = (-(2**63), -9, -2, 0, 3, 2**62)
    steps = (-(2**63), -2, -1, 1, 3)
    program = agree(
        kernel, *((np.arange(7), a, b, c) for a in bounds for b in bounds for c in steps)
    )
    with pytest.raises(lm.InputError, match="a slice's step cannot be 0"):
        program(np.arange(7), 0, 1, 0)


def test_a_symbolic_step_in_a_graph():
    def function(xp, a, b):
        (k,) = b.shape
        return a[1::k], a[::-k], a[:: 2 * k - 3]

    check(function, [i64[N], i64[K]], *({"N": 20, "K": k} for k in (1, 2, 7)))


def test_assignments_that_overlap():
    def shift(a: i64[N]):
        a[1:] = a[:-1]

    def transpose(a: i64[N, N]):
        a[:, :] = a.T

    a, b = np.array([1, 2, 3, 4]), np.array([[1, 2], [3, 4]])
    agree(shift, (np.arange(5000),))(a)
    agree(transpose, (np.arange(10000).reshape(100, 100),))(b)
    assert (a.tolist(), b.tolist()) == ([1, 1, 2, 3], [[1, 3], [2, 4]])


def test_more_that_overlap():
    def kernel(a: f32[N, N], b: f32[N, N]):
        a[:] = a @ a
        a -= a[0]
        a /= 1 + abs(a).max(axis=0)
        a[:], b[:] = b + 1, a * 2
        b[:] = b[::-1] + b

    agree(kernel, (random_array((70, 70)), random_array((70, 70), seed=1)))


def test_parts_that_are_apart_or_in_place_need_no_copy():
    def kernel(a: f32[8, 2 * N], w: f32[8, 8]):
        a[:4] = a[4:] * 2
        a[:, ::2] = a[:, 1::2] + 1
        a[:, :N_] += w @ a[:, N_:]
        a *= a

    N_ = N
    program = lm.compile(lm.kernel(kernel))
    a, w = random_array((8, 6)), random_array((8, 8))
    expected, N_ = a.copy(), 3
    program(a, w)
    kernel(expected, w)
    assert_same(a, expected)
    assert (program.stats(N=3).kernels, program.stats(N=3).copies) == (4, 0)


def test_each_branch_has_its_temporary():
    def kernel(a: f32[N], first: i64):
        for turn in range(2):
            if turn == first:
                t = a * 2
                a[:] = t[::-1]
            else:
                u = a + 1
                a[:] = u[::-1] * u

    agree(kernel, (random_array(999), 1), (random_array(999), 0))


def test_operators_in_a_loop_on_views_that_grow():
    @lm.operator
    def center(x):
        return x - x.mean()

    @lm.kernel
    def kernel(a: f32[N, K], out: f32[N, K]):
        for i in lm.parallel(N):
            out[i] = ops.softmax(center(a[: i + 1] @ a[i])) @ a[: i + 1]

    a = random_array((90, 40)) / 4
    scores = np.exp(np.where(np.tri(90), a @ a.T, -np.inf))
    lm.compile(kernel, threads=2)(a, out := np.empty_like(a))
    assert_same(out, scores / scores.sum(1, keepdims=True) @ a)


def test_an_operator_gets_the_schedule_that_it_has_in_a_graph():
    w = random_array((64, 48))

    @lm.kernel
    def kernel(a: f32[80, 80], out: f32[40, 48]):
        out[:] = ops.relu(a[8:48, 16:] @ w)

    def loops(source):
        lines = lm.compile(source).ir("loop").splitlines()
        return [line.strip() for line in lines if "loop.for" in line or "loop.lanes" in line]

    assert loops(kernel) == loops(as_graph(lambda a: ops.relu(a @ w), f32[40, 64])) != []
