"""Whole programs on a GPU: what crosses, what stays on the host, and what goes wrong."""

import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import driver_for, on_host, transfers
from graphs import K, M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, i64, ops
from lamina.tools.cli import main

TABLE, WEIGHT = random_array((50, 24)), random_array((24, 10), seed=1)


@lm.graph
def embed(ids: i64[N]):
    return ops.tanh(ops.take(TABLE, ids, axis=0) * 2) @ WEIGHT + 1


def embedded(ids):
    return np.tanh(TABLE[ids] * 2) @ WEIGHT + 1


def test_only_inputs_outputs_and_the_status_word_cross(target):
    program, ids = lm.compile(embed, target=target), np.arange(7)
    with transfers(target) as first:
        program(ids)
    with transfers(target) as later:
        assert_same(program(ids), embedded(ids))
    assert first["up"] == {4: 1, ids.nbytes: 1, TABLE.nbytes: 1, WEIGHT.nbytes: 1}
    assert later == {"up": {ids.nbytes: 1}, "down": {7 * 10 * 4: 1, 4: 1}}
    assert on_host(program) == []
    assert (program.stats(N=7).copies, program.stats(N=7).workspace_bytes) == (2, 704)


def test_a_failed_check_is_an_error_and_the_next_call_is_right(target):
    program = lm.compile(embed, target=target)
    with pytest.raises(lm.InputError, match="out of range"):
        program(np.array([1, 2**40, 3]))
    assert_same(program(np.array([-1, 49])), embedded([-1, 49]))


def test_a_check_between_barriers(target):
    @lm.graph
    def totals(x: f32[K], ids: i64[M, N]):
        return ops.sum(ops.take(x, ids, axis=0), axis=1)

    program, x = lm.compile(totals, target=target), random_array(9)
    ids = np.arange(200).reshape(5, 40) % 9
    assert_same(program(x, ids), x[ids].sum(axis=1))
    ids[3, 17] = 9
    with pytest.raises(lm.InputError, match="out of range"):
        program(x, ids)


def test_nothing_runs_after_a_failed_check(target):
    @lm.kernel
    def checked(x: i64[N], halvings: i64[N], done: i64[1]):
        for i in lm.parallel(N):
            assert x[i] > 0
        done[0] = 1
        for i in lm.parallel(N):
            left = x[i]
            while left % 2 == 0:  # for ever, on a zero
                left //= 2
                halvings[i] += 1

    program, halvings, done = lm.compile(checked, target=target), *np.zeros((2, 3), np.int64)
    with pytest.raises(lm.InputError, match="x\\[i\\] > 0"):
        program(np.array([4, 0, 7]), halvings, done[:1])
    assert not halvings.any() and not done.any()
    program(np.array([4, 6, 7]), halvings, done[:1])
    assert (halvings.tolist(), done[0]) == ([2, 1, 0], 1)


def test_a_search_on_the_host_is_reported():
    @lm.kernel
    def first_above_one(x: f32[N]) -> i64:
        for i in range(N):
            if x[i] > 1:
                return i
        return -1

    assert on_host(lm.compile(first_above_one, target="cuda:sm_90")) == ["its loops are serial"]


@lm.kernel
def running_maximum(x: f32[N], out: f32[N]):
    best = f32(-np.inf)
    for i in range(N):
        best = max(best, x[i])
        out[i] = best


def test_serial_loops_run_on_the_host_and_the_report_says_so(target):
    @lm.graph
    def mixed(x: f32[N]):
        doubled = x * 2
        return lm.call(running_maximum, doubled, out=f32[N]) - doubled

    program, x = lm.compile(mixed, target=target), random_array(100)
    program(x)
    with transfers(target) as counts:
        assert_same(program(x), np.maximum.accumulate(2 * x) - 2 * x)
    assert counts == {"up": {400: 2}, "down": {400: 3}}  # with the zeros that `out` starts as
    assert on_host(program) == ["its loops are serial"]


def test_hand_written_loops_go_to_the_gpu(target):
    @lm.kernel
    def spread(x: f32[M, N], ids: i64[M], out: f32[M, N], scale: f32):
        for i, j in lm.grid(M, N):
            x[i, j] += 1.0
        for i in lm.parallel(M):
            if ids[i] == 0:
                continue
            for j in range(N):
                out[i, j] = scale * x[ids[i], j]

    program, x = lm.compile(spread, target=target), random_array((300, 3))
    ids, out, before = np.arange(300) % 7, np.zeros_like(x), x.copy()
    program(x, ids, out, 2.0)
    assert_same(x, before + 1)
    assert_same(out, np.where(ids[:, None] == 0, 0, 2 * x[ids]))
    assert on_host(program) == []
    with pytest.raises(lm.InputError, match="out of range"):
        program(x, ids + 294, out, 2.0)


def test_both_sides_write_one_buffer_in_a_loop_that_may_end_early(target):
    @lm.kernel
    def relax(a: f32[4, N], limit: f32) -> i64:
        a[0, 0] = 3.0
        for step in range(10):
            a[1:] = a[1:] * 2 + a[:1]
            if a[3, 0] > limit:
                return step
        a[0, 0] = -1.0
        return -1

    program = lm.compile(relax, target=target)
    for limit, steps, result in ((20, 3, 2), (1e9, 10, -1)):
        a = np.ones((4, 5), np.float32)
        expected = a.copy()
        expected[0, 0] = 3
        for _ in range(steps):
            expected[1:] = expected[1:] * 2 + expected[:1]
        expected[0, 0] = 3 if result >= 0 else -1
        assert program(a, limit) == result
        assert_same(a, expected)
    assert on_host(program) == []


def test_an_operator_among_a_host_loops_own_writes_stays_there(target):
    @lm.kernel
    def rows(a: f32[M, N]):
        for i in range(1, M):
            a[i, 0] = a[i - 1, 0]
            ops.exp(a[i, 1:], out=a[i, 1:])

    program, a = lm.compile(rows, target=target), np.zeros((3, 2), np.float32)
    with transfers(target) as counts:
        program(a)
    assert a.tolist() == [[0, 0], [0, 1], [0, 1]]
    assert counts["down"] == {} and on_host(program)


def test_control_flow_and_sizes_from_data(target):
    @lm.graph
    def positive(x: f32[N]):
        x = lm.cond(ops.sum(x) > 0, lambda x: x * 2, lambda x: -x, x)
        return ops.nonzero(x > 0)[0] + 1

    program = lm.compile(positive, target=target)
    assert program(np.array([3, -1, 2], np.float32)).tolist() == [1, 3]
    assert program(-np.ones(3000, np.float32)).tolist() == [*range(1, 3001)]


def test_it_is_saved_pickled_and_called_from_threads(target, tmp_path):
    lm.compile(embed, target=target).save(tmp_path / "embed.lam")
    program = pickle.loads(pickle.dumps(lm.load(tmp_path / "embed.lam")))
    cases = [np.arange(n % 5 + 1) + n for n in range(24)]
    with ThreadPoolExecutor(4) as threads:
        for ids, result in zip(cases, threads.map(program, cases), strict=True):
            assert_same(result, embedded(ids))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_refused(target):
    program, context = lm.compile(embed, target=target), multiprocessing.get_context("fork")
    program(np.arange(3))

    def child():
        with pytest.raises(lm.DeviceError, match="before a fork"):
            program(np.arange(3))

    (process := context.Process(target=child)).start()
    process.join(60)
    assert process.exitcode == 0


def test_a_dropped_program_gives_its_memory_back(target):
    driver = driver_for(target)

    def held():
        gc.collect()
        with driver.held():
            driver.trim()
        return driver.held_bytes

    before, program = held(), lm.compile(embed, target=target)
    program(np.arange(7))
    assert held() > before
    del program
    assert held() == before


def test_the_memory_of_a_large_call_is_freed_after_many_small_ones(target):
    driver, program = (
        driver_for(target),
        lm.compile(as_graph(lambda x: x * 2, f32[N]), target=target),
    )
    for length, calls in (3, 128), (1 << 18, 1), (3, 128):
        before = driver.held_bytes
        for _ in range(calls):
            assert program(np.ones(length, np.float32)).sum() == 2 * length
    assert driver.held_bytes <= before - (2 << 20)


def test_too_little_memory(target):
    @lm.graph
    def outer(x: f32[N]):
        return ops.sum(ops.softmax(x[:, None] * x, axis=0) @ x)

    program = lm.compile(outer, target=target)
    with pytest.raises(lm.DeviceError, match=r"has too little memory for 4,[\d,]+ more bytes"):
        program(np.ones(2**20, np.float32))
    assert program(np.ones(4, np.float32)) == 4


def test_sizes_that_would_wrap_around(target):
    @lm.kernel
    def cubes(x: f32[N], n: i64):
        first, second = ops.zeros((N, N, N), f32), ops.zeros((n, n, n), f32)
        x[0] = first.sum() + second.sum()

    program = lm.compile(cubes, target=target)
    program(np.ones(2, np.float32), 2)
    for length, n in ((2**22, 2), (2, 2**22)):
        with pytest.raises(lm.DeviceError, match="too little memory"):
            program(np.ones(length, np.float32), n)


def test_a_callee_that_uses_both_sides(target):
    @lm.kernel(inline=False)
    def step(a: f32[N]):
        a[0] = a[0] + 1
        for i in lm.parallel(N):
            a[i] = a[i] * 2

    @lm.kernel
    def twice(a: f32[M, 4]):
        step(a[0])
        step(a[:, 1])

    a = np.ones((2, 4), np.float32)
    lm.compile(twice, target=target)(a)
    assert a.tolist() == [[4, 6, 2, 2], [1, 2, 1, 1]]


def test_the_command_line(target, tmp_path, capsys):
    model = tmp_path / "embed.mlir"
    model.write_text(lm.compile(embed).ir("graph"))
    np.save(tmp_path / "ids.npy", np.arange(3))
    arguments = [str(model), "--target", target]
    ids, out = f"ids={tmp_path / 'ids.npy'}", tmp_path / "out.npz"
    assert main(["run", *arguments, "--input", ids, "-o", str(out)]) == 0
    assert_same(np.load(out)["output0"], embedded(np.arange(3)))
    assert driver_for(target).name in capsys.readouterr().err
    assert main(["explain", *arguments]) == 0
    assert {"opencl": "get_local_id", "cuda": "%tid.x"}[target] in capsys.readouterr().out
    assert main(["export", *arguments, "-o", str(tmp_path / "c")]) == 1
    assert main(["bench", *arguments, "--profile"]) == 1
    assert capsys.readouterr().err.count("GPU") == 2


@pytest.mark.parametrize("phase", ["loop", "device", "llvm"])
def test_each_phase_compiles_again(target, phase, tmp_path):
    (path := tmp_path / "phase.mlir").write_text(lm.compile(embed, target=target).ir(phase))
    assert_same(lm.compile(path)(np.arange(5)), embedded(np.arange(5)))


def test_narrow_dtypes(target):
    def function(a, b, c):
        return a * a - a, b * b, (c.astype(f32) / 2).astype(lm.u4)

    dtypes = lm.f16, lm.bf16, lm.i4
    a, b, c = (np.linspace(-7.9, 7.9, 50).astype(each.numpy) for each in dtypes)
    program = lm.compile(as_graph(function, *(each[N] for each in dtypes)), target=target)
    expected = a * a - a, b * b, (c.astype(int).clip(0) // 2).astype(lm.u4.numpy)
    assert [x.tobytes() for x in program(a, b, c)] == [x.tobytes() for x in expected]
