"""A call needs memory only for what it runs."""

import numpy as np
import onnx.parser
import pytest
from c_programs import HOST
from graphs import M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import bool_, f32, i64, ops

K = lm.dim("K")
LONG = 10**6
"""A square of this side is 4 TB."""


def workspace(program, **sizes):
    return program.stats(**sizes).workspace_bytes


def squared_sums(x):
    """`x * sum(x)`, by way of a square that has to be stored."""
    return ops.cumsum(x[:, None] * x[None, :], 1)[:, -1]


@lm.kernel
def square_sums(x: f32[N]):
    pairs = ops.empty((N, N), f32)  # with only a name, it would be fused away
    pairs[:] = x[:, None] * x[None, :]
    x[:] = ops.sum(pairs, axis=1)


@lm.kernel
def small_first(x: f32[N]):
    if N <= 100:
        pairs = x[:, None] * x[None, :]
        x[:] = ops.sum(pairs, axis=1)


@lm.kernel
def small_last(x: f32[N]):
    if N > 1000:
        pass
    elif N == 200:
        x[0] = 0
    else:
        square_sums(x)


@lm.kernel
def after_a_return(x: f32[N]):
    if N > 100:
        return
    square_sums(x)


@lm.kernel
def at_one_size(x: f32[N]):
    if N == 30:
        square_sums(x)


@lm.kernel
def in_an_empty_loop(x: f32[N]):
    for _ in range(N, 31):
        square_sums(x)


@lm.kernel
def at_an_index_out_of_reach(x: f32[N]):
    for i in range(3):
        if i + N == 30:
            square_sums(x)


@lm.kernel
def by_data(x: f32[N]):
    if x[0] < 1:
        square_sums(x)


@lm.kernel
def while_data_says(x: f32[N]):
    while x[0] < 1:
        square_sums(x)


@lm.kernel
def after_a_break(x: f32[N]):
    for _ in range(5):
        if x[0] >= 1:
            break
        square_sums(x)


BY_SIZES = [small_first, small_last, after_a_return, at_one_size, in_an_empty_loop]
BY_SIZES += [at_an_index_out_of_reach]


@pytest.mark.parametrize("kernel", [*BY_SIZES, by_data, while_data_says, after_a_break])
def test_a_part_of_a_kernel_that_does_not_run(kernel):
    program = lm.compile(kernel, threads=2)
    assert workspace(program, N=LONG) < 4096
    program(x := np.ones(LONG, np.float32))
    assert_same(x, np.ones(LONG, np.float32))
    program(x := np.full(30, 0.5, np.float32))
    assert_same(x, np.full(30, 7.5, np.float32))


def test_a_buffer_too_large_for_its_room_comes_from_the_heap():
    program = lm.compile(by_data)
    assert workspace(program, N=4000) > 4 * 4000**2
    assert workspace(program, N=4200) < 4096
    for length in (4000, 4200):
        program(x := np.full(length, 0.5, np.float32))
        assert_same(x, np.full(length, length / 4, np.float32))


def test_a_size_that_wraps_around_is_refused_where_it_is_needed():
    @lm.kernel
    def cube(x: f32[N]):
        if x[0] < 1:
            triples = x[:, None, None] * x[None, :, None] * x[None, None, :]
            x[:] = ops.sum(triples, axis=(1, 2))

    program = lm.compile(cube)
    program(x := np.ones(2**21, np.float32))
    assert_same(x, np.ones(2**21, np.float32))
    with pytest.raises(lm.InputError, match="does not fit in memory"):
        program(np.zeros(2**21, np.float32))  # 4 * N^3 is 2^65


def test_the_arms_of_a_branch_share_their_room():
    @lm.kernel
    def either(x: f32[N]):
        if x[0] < 1:
            products = x[:, None] * x[None, :]
            x[:] = ops.sum(products, axis=1)
        else:
            sums = x[:, None] + x[None, :]
            x[:] = ops.sum(sums, axis=1)

    assert workspace(lm.compile(either), N=1000) < 1.1 * 4 * 1000**2


@lm.kernel
def tiles_by_step(x: f32[N], width: i64):
    for i in range(0, N, 64):
        square_sums(x[i : i + 64])


@lm.kernel
def tiles_by_number(x: f32[N], width: i64):
    for i in lm.parallel((N + 63) // 64):
        square_sums(x[64 * i : min(64 * i + 64, N)])


@lm.kernel
def tiles_of_a_given_width(x: f32[N], width: i64):
    for i in range(0, N, width):
        square_sums(x[i : i + width])


@pytest.mark.parametrize("kernel", [tiles_by_step, tiles_by_number, tiles_of_a_given_width])
def test_a_tile_has_room_for_itself_alone(kernel):
    program = lm.compile(kernel, threads=2)
    assert workspace(program, N=LONG) < 2 * 4 * 64 * 64 + 4096
    program(x := np.ones(LONG + 3, np.float32), 64)
    assert_same(x, np.float32([64] * LONG + [3] * 3))


GRAPHS = {
    "cond on data": lambda x: lm.cond(x[0] < 1, squared_sums, lambda x: x, x),
    "cond on a size": lambda x: lm.cond(ops.asarray(N) > 100, lambda x: x, squared_sums, x),
    "count from data": lambda x: lm.loop(
        lambda _, y: squared_sums(y), x, count=(x[0] < 1).astype(i64)
    ),
    "count of a size": lambda x: lm.loop(lambda _, y: squared_sums(y), x, count=31 - N),
    "condition": lambda x: lm.loop(lambda _, y: squared_sums(y), x, condition=lambda y: y[0] < 1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_body_in_a_graph_that_does_not_run(name):
    program = lm.compile(as_graph(GRAPHS[name], f32[N]))
    assert workspace(program, N=LONG) < 3 * 4 * LONG
    assert_same(program(np.ones(LONG, np.float32)), np.ones(LONG, np.float32))
    assert_same(program(np.full(30, 0.5, np.float32)), np.full(30, 7.5, np.float32))


def test_rows_of_a_loop_that_ends_early():
    def halved(x):
        return lm.loop(lambda _, y: (y / 2, y), x, count=60000, condition=lambda y: y[0] > 1)[1]

    program = lm.compile(as_graph(halved, f32[N]))
    assert workspace(program, N=LONG) < 10 * 4 * LONG
    assert_same(program(np.float32([4, 8])), np.float32([[4, 8], [2, 4]]))
    assert_same(program(np.full(LONG, 4, np.float32)), np.float32([[4], [2]]).repeat(LONG, 1))


def test_the_selected_elements_have_room_for_themselves_alone():
    program = lm.compile(as_graph(lambda x: squared_sums(ops.compress(x > 0, x)), f32[N]))
    x = np.zeros(LONG, np.float32)
    x[[5, 50]] = 1, 2
    assert_same(program(x), np.float32([3, 6]))


SMALL_ONLY = """<ir_version: 9, opset_import: ["": 18]> g (float[N] x) => (float[N] y) {
    one = Constant<value_ints = [1]>()
    most = Constant<value_ints = [100]>()
    length = Shape(x)
    is_long = Greater(length, most)
    is_short = Not(is_long)
    y = If(is_short) <
        then_branch = a () => (float[N] z) {
            column = Unsqueeze(x, one)
            pairs = Mul(column, x)
            axis = Constant<value_int = 1>()
            sums = CumSum(pairs, axis)
            z = ReduceMax<keepdims = 0>(sums, one)
        },
        else_branch = b () => (float[N] w) { w = Neg(x) }>
}"""


def exported_sizes(program, folder, file, lengths):
    HOST.require()
    program.export(folder, "net", source=True)
    lines = "".join(f'printf("%zu\\n", net_workspace_size({n}));' for n in lengths)
    main = f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ {lines} return 0; }}'
    return [*map(int, HOST.run(folder, main, file, "-lm", "-Wno-unused").split())]


def test_saved_and_exported_programs_agree_on_a_branch_of_sizes(tmp_path):
    program, lengths = lm.compile(onnx.parser.parse_model(SMALL_ONLY), threads=1), (3, 100, LONG)
    assert_same(program(np.float32([1, 2])), np.float32([3, 6]))
    program.save(tmp_path / "a.lam")
    expected = [workspace(lm.load(tmp_path / "a.lam"), N=n) for n in lengths]
    assert expected[1] > 4 * 100**2 and expected[2] < 4096
    for file in ("net.o", "net.c"):
        assert exported_sizes(program, tmp_path, file, lengths) == expected


@pytest.mark.parametrize("file", ["net.o", "net.c"])
def test_an_export_has_room_for_a_branch_on_data_and_refuses_what_wraps(file, tmp_path):
    program = lm.compile(by_data, threads=1)
    found = exported_sizes(program, tmp_path, file, (LONG, 2**31 + 1, 2**32 + 1, 2**47))
    assert found[0] >= 4 * LONG**2 and found[1:] == [0, 0, 0]


@pytest.mark.parametrize("target", ["x86_64-linux-gnu:haswell", "x86_64-linux-gnu:skylake-avx512"])
def test_variants_of_a_product_that_do_not_run(target):
    product = as_graph(lambda a, b: a @ b, f32[M, K], f32[K, N])
    program, depth = lm.compile(product, target=target, threads=8), 10**7
    for rows, columns in ((1, 1), (3, 100), (100, 100), (0, 0)):
        needed = workspace(program, M=rows, K=depth, N=columns)
        assert needed <= max(4 * depth * (rows + columns), 2**23), (rows, columns)


def test_buffers_from_the_heap_share_blocks():
    def chain(x, flag):
        y = ops.compress(x > 0, x)
        for _ in range(6):
            y = ops.cumsum(y, 0)
        return ops.sum(y) * flag

    program = lm.compile(as_graph(chain, f32[N], bool_[()]))
    assert program.ir("device").count("device.heap slot") >= 6
    x = expected = np.abs(random_array((5,)))
    for _ in range(6):
        expected = np.cumsum(expected)
    assert_same(program(x, np.array(True)), np.asarray(expected.sum()))


def test_later_calls_are_lent_blocks_in_place_of_the_heap():
    def chain(count):
        y = ops.dynamic_arange(count * 0, count, count * 0 + 1)
        return ops.sum(ops.cumsum(ops.cumsum(y % 2, 0) % 3, 0))

    program = lm.compile(as_graph(chain, lm.i64[()]))

    def lent_bytes(count):
        assert program(np.array(count)) == np.cumsum(np.cumsum(np.arange(count) % 2) % 3).sum()
        return sum(x.size for each in program._workspaces._idle for x in each.blocks.values())

    assert lent_bytes(100) == 0
    first = lent_bytes(100_000)
    assert first == lent_bytes(110_000) == lent_bytes(5) >= 800_000
    assert lent_bytes(200_000) == 2 * first
    with pytest.raises(lm.InputError, match="does not fit in memory"):
        program(np.array(2**46))
    assert [lent_bytes(10) for _ in range(130)][-1] < 1000
