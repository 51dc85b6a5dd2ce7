"""`lm.Schedule`: each step, on operators and on hand-written loops."""

import re
import subprocess

import numpy as np
import pytest
from c_programs import HOST
from graphs import K, M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, i32, ops

A, B = random_array((13, 21)), random_array((21, 19), seed=1)


@lm.graph
def product(a: f32[M, K], b: f32[K, N]):
    return ops.relu(a @ b)


@lm.kernel
def by_hand(a: f32[M, K], b: f32[K, N], c: f32[M, N], scale: f32):
    for i in range(M):
        for j in range(N):
            total = 0.0
            for k in range(K):
                total += a[i, k] * b[k, j]
            c[i, j] = scale * total


@lm.kernel
def accumulating(a: f32[M, K], b: f32[K, N], c: f32[M, N]):
    c[:, :] = 1.0
    for i, k, j in lm.grid(M, K, N):
        c[i, j] -= a[i, k] * b[k, j]


def compiled(source, text, *functions, **options):
    return lm.compile(source, schedule=lm.Schedule.parse(text, functions), threads=2, **options)


def tiled(i, j, k, operand):
    schedule = lm.Schedule()
    rows, columns, row, column = schedule.tile(i, j, 4, 16)
    schedule.reorder(columns, rows, k, row, column)
    schedule.parallel(columns)
    schedule.unroll(row)
    schedule.vectorize(column)
    schedule.cache_read(operand, columns)
    schedule.prefetch(operand, k, 4)
    return schedule


def test_a_schedule_prints_parses_and_replays():
    schedule = tiled("i0", "i1", "k0", 1)
    assert lm.Schedule.parse(str(schedule)) == schedule
    program = lm.compile(product, schedule=schedule)
    assert_same(program(A, B), np.maximum(A @ B, 0))
    assert program.schedules == {"kernel0": schedule}
    assert "loop.prefetch" in program.ir("loop")
    default = lm.compile(product)
    assert lm.compile(product, schedule=default.schedules).ir("loop") == default.ir("loop")


@pytest.mark.parametrize("schedule", [None, lm.Schedule(), tiled("i", "j", "k", "b")], ids=str)
def test_hand_written_products(schedule):
    c = np.zeros((13, 19), np.float32)
    program = lm.compile(by_hand, schedule=schedule)
    program(A, B, c, 2)
    assert_same(c, 2 * A @ B)
    assert ("loop.lanes" in program.ir("loop")) == (schedule != lm.Schedule())
    lm.compile(accumulating, schedule=schedule)(A, B, c)
    assert_same(c, 1 - A @ B)


def test_a_nest_is_chosen_by_its_line_and_keeps_its_bounds():
    @lm.kernel
    def two(x: f32[N], y: f32[N], z: f32[N]):
        for i in range(N):
            y[i] = x[i]
        for i in range(1, N - 1):
            z[i] = x[i - 1] + x[i + 1]

    line = two.function.__code__.co_firstlineno + 4
    schedule = lm.Schedule.parse("[split(#i, 4), vectorize(#i.i)]")
    program = lm.compile(two, schedule={f"test_schedules.py:{line}": schedule})
    assert program.schedules == {"kernel0": schedule}
    for n in (0, 1, 2, 11):
        x, y, z = random_array(n), np.zeros(n, np.float32), np.zeros(n, np.float32)
        program(x, y, z)
        assert_same(z[1:-1], x[:-2] + x[2:])
        assert not z[:1].any() and not z[-1:].any()


def test_swapping_the_loops_of_a_running_sum_is_refused():
    @lm.kernel
    def running(x: f32[M, N]):
        for i in range(M):
            for j in range(1, N):
                x[i, j] += x[i, j - 1]

    with pytest.raises(lm.ScheduleError, match=r"test_schedules.py:\d+: .* reads what another"):
        compiled(running, "[reorder(#j, #i)]")


def test_what_only_looks_like_a_sum_is_refused():
    @lm.kernel
    def last(x: f32[M, N], y: f32[M]):
        for i in range(M):
            start = y[i]
            for j in range(N):
                y[i] = start + x[i, j]

    with pytest.raises(lm.ScheduleError, match="neither moves through the result, nor accumulates"):
        compiled(last, "[]")


def test_partial_sums_are_kept_when_a_reduction_tile_moves_outside():
    text = "[split(#k0, 4), split(#i0, 4), reorder(#k0.o, #i0.o, #k0.i, #i0.i), cache_write(#k0.i)]"
    assert_same(compiled(product, text)(A, B), np.maximum(A @ B, 0))


@pytest.mark.parametrize("level", ["#i0.o", "#i0.i.o", "#i0.i.i"])
def test_a_consumer_at_each_level_of_its_producer(level):
    both = as_graph(lambda x: (t := x + 1, t * 2), f32[N])
    program = compiled(both, f"[split(#i0, 8), split(#i0.i, 3), compute_at({level})]")
    for n in (1, 7, 33):
        x = random_array(n)
        np.testing.assert_array_equal(program(x), (x + 1, (x + 1) * 2))


def test_a_vector_loop_split_again_touches_nothing_past_the_end():
    @lm.kernel
    def increment(y: f32[N]):
        for i in range(N):
            y[i] += 1.0

    program = compiled(increment, "[split(#i, 8), vectorize(#i.i), split(#i.o, 3)]")
    for n in (3, 8, 13):
        y = np.zeros(40, np.float32)
        program(y[:n])
        assert y.tolist() == [1] * n + [0] * (40 - n)


@pytest.mark.parametrize(
    "text",
    [
        "[split(#k0, 8), vectorize(#k0.i)]",
        "[split(#k0, 8), rfactor(#k0.o), reorder(#k0.o, #i0), parallel(#k0.o)]",
        "[split(#k0, 8), rfactor(#k0.i), vectorize(#k0.i)]",
        "[rfactor(#k0)]",
    ],
)
def test_a_reduction_in_lanes_or_on_threads(text):
    program = compiled(as_graph(lambda x: ops.sum(x, axis=1, dtype=i32), i32[M, K]), text)
    for shape in ((3, 0), (2, 5), (5, 43)):
        x = random_array(shape, np.int32)
        np.testing.assert_array_equal(program(x), x.sum(1))


@lm.graph
def blur(x: f32[M, N]):
    t = ops.pad(ops.exp(x), ((1, 1), (1, 1)))
    return t[:-2, 1:-1] + t[2:, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:]


@pytest.mark.parametrize(
    ("text", "temporary"),
    [
        ("[inline(0)]", None),
        ("[tile(#i0, #i1, 4, 8), parallel(#i0.o), compute_at(#i1.o)]", "f32[6, 10]"),
        ("[compute_at(#i0), split(#s0.i1, 8), vectorize(#s0.i1.i)]", "f32[3, N]"),
    ],
)
def test_a_stencils_producer_is_inlined_or_computed_in_tiles(text, temporary):
    program = compiled(blur, text)
    assert re.findall(r"loop.alloc : !loop.buffer<(.*)>", program.ir("loop")) == [temporary] * bool(
        temporary
    )
    for shape in ((1, 1), (4, 8), (9, 23)):
        t = np.pad(np.exp(x := random_array(shape)), 1)
        assert_same(program(x), t[:-2, 1:-1] + t[2:, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:])


def test_tail_policies():
    double = as_graph(lambda x: x * 2, f32[lm.dim("long", min=8)])
    program = compiled(double, "[split(#i0, 8, shift), vectorize(#i0.i)]")
    assert "masked" not in program.ir("llvm")
    for n in (8, 13):
        assert_same(program(x := random_array(n)), x * 2)
    whole = as_graph(lambda x: x * 2, f32[lm.dim("eights", multiple_of=8)])
    assert_same(compiled(whole, "[split(#i0, 8, exact)]")(x := random_array(16)), x * 2)


@pytest.mark.parametrize("cache", ["", ", cache_read(0, #i0.o)", ", cache_read(0, #k0)"])
def test_a_short_tail_gets_a_tile_of_half_the_height(cache):
    steps = "tile(#i0, #i1, 9, 4), reorder(#k0, #i0.i, #i1.i), unroll(#i0.i), vectorize(#i1.i)"
    program = compiled(product, f"[{steps}{cache}]")
    assert {"f32[9, 4]", "f32[4, 4]"} <= set(re.findall(r"f32\[.*?\]", program.ir("loop")))
    for rows in range(20):
        assert_same(program(a := random_array((rows, 21)), B), np.maximum(a @ B, 0))


TILES = "tile(#i0, #i1, 4, 8), split(#k0, 5), reorder(#k0.o, #i0.i, #i1.i, #k0.i)"


@lm.kernel
def add_tile(a: f32[4, K], b: f32[K, 8], c: f32[4, 8]):
    for i, j, k in lm.grid(4, 8, K):
        c[i, j] += a[i, k] * b[k, j]


@lm.kernel
def overwrite_tile(a: f32[4, K], b: f32[K, 8], c: f32[4, 8]):
    for i, j in lm.grid(4, 8):
        total = 0.0
        for k in range(K):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@lm.kernel
def library_tile(a: f32[4, 5], b: f32[5, 8], c: f32[4, 8]):
    c[:, :] = c + a @ b


@pytest.mark.parametrize("function", [add_tile, library_tile], ids=lambda each: each.name)
def test_a_tile_becomes_a_call_to_a_kernel(function):
    program = compiled(product, f"[{TILES}, tensorize(#i0.i, {function.name})]", function)
    assert f"loop.call @{function.name}" in program.ir("loop")
    assert_same(program(A, B), np.maximum(A @ B, 0))


def test_a_tile_becomes_a_call_to_c(tmp_path):
    HOST.require()
    source = """int calls;
    void tile(const float *a, const float *b, float *c) {
      calls++;
      for (int i = 0; i < 160; i++) c[i % 32] += a[i % 32 / 8 * 5 + i / 32] * b[i / 32 * 8 + i % 8];
    }
    int count(void) { return calls; }"""
    library = tmp_path / "tile.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
    )

    @lm.extern(library=library, reads=["a", "b"])
    def tile(a: f32[4, 5], b: f32[5, 8], c: f32[4, 8]): ...

    @lm.extern(library=library)
    def count() -> i32: ...

    assert_same(
        compiled(product, f"[{TILES}, tensorize(#i0.i, tile)]", tile)(A, B), np.maximum(A @ B, 0)
    )
    assert lm.compile(count)() == (13 // 4) * (19 // 8) * (21 // 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[parallel(#k0)]", r"parallel\(#k0\): threads would race"),
        ("[split(#j, 2)]", "there is no loop #j; the loops are #i0, #i1, #k0"),
        ("[split(#i0, 4, exact)]", "M is not known to be a multiple of 4"),
        ("[split(#i0, 4, shift)]", "M is not known to be at least 4"),
        ("[split(#k0, 4, shift)]", "repeats work"),
        ("[split(#i0, 4, round)]", "there is no tail round"),
        ("[inline(0)]", "the stage is a result"),
        ("[rfactor(#i0)]", "it takes a reduction loop"),
        ("[prefetch(1, #i0, 2)]", "does not move through the operand"),
        ("[cache_read(c, #i0)]", "there is no operand c"),
        (f"[{TILES}, tensorize(#i1.i, add_tile)]", r"the tile gives \(f32\[5\], f32\[5, 8\]"),
        (f"[{TILES}, tensorize(#i0.i, overwrite_tile)]", "does not combine its terms into"),
        ("[tensorize(#i0, missing)]", "there is no function missing"),
        ("[split(#i0, 4]", "at character 14"),
        ("[spilt(#i0, 4)]", "the steps are split"),
    ],
)
def test_an_illegal_step_names_itself_and_the_reason(text, message):
    with pytest.raises(lm.ScheduleError, match=message):
        compiled(product, text, add_tile, overwrite_tile)


def test_a_schedule_for_nothing_is_an_error():
    with pytest.raises(lm.ScheduleError, match="is named 'kernel7'; the kernels are kernel0"):
        lm.compile(product, schedule={"kernel7": lm.Schedule()})
    with pytest.raises(lm.ScheduleError, match=r"schedule takes an lm\.Schedule"):
        lm.compile(product, schedule=["split"])


def test_a_scheduled_convolution_stays_one_kernel():
    weight = random_array((16, 16, 3, 3))
    source = as_graph(lambda x: ops.conv(x, weight, padding=1), f32[1, 16, 8, 8])
    (schedule := lm.Schedule()).parallel("i0")
    program, x = lm.compile(source, schedule=schedule), random_array((1, 16, 8, 8))
    assert program.stats().kernels == 1
    assert_same(program(x), lm.compile(source)(x))
