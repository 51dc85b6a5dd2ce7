"""Narrow weights, `weights=` and `precision=`, beside NumPy in float64."""

import os
import warnings

import numpy as np
import pytest
from commands import status
from graphs import M, as_graph, random_array
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import Net

import lamina as lm
from lamina import bf16, f16, f32, i4, i8, ops, u4, u8

ZEN4, HASWELL = "x86_64-linux-gnu:znver4", "x86_64-linux-gnu:haswell"
BITS = {"f16": 16, "bf16": 16, "int8": 8.5, "int4": 4.5}
ROWS = (1, 3, 45)
"""One for each arrangement of a product."""
FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "6")))


def product_with(weight, **options):
    return lm.compile(as_graph(lambda x: x @ weight, f32[M, len(weight)]), **options)


def stored_bytes(program, folder):
    program.save(path := folder / "program.lam")
    return path.stat().st_size


def check_product(program, weight):
    """It gives `x @ weight`, as exactly as float32 can."""
    for rows in ROWS:
        x = random_array((rows, len(weight)))
        expected = x.astype(np.float64) @ weight
        assert_allclose(program(x), expected, atol=2e-6 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("format", BITS)
def test_weights_are_rounded_once_and_stored_narrow(format, tmp_path):
    weight = random_array((1000, 1008)) * np.logspace(-2, 1, 1008, dtype=np.float32)
    program = product_with(weight, weights=format)
    assert stored_bytes(program, tmp_path) < 1.05 * weight.size * BITS[format] / 8 + 100_000
    rounded = program(np.eye(1000, dtype=np.float32))
    check_product(program, rounded)
    largest = np.maximum.reduceat(np.abs(weight), range(0, 1000, 32)).repeat(32, 0)[:1000]
    if format in ("f16", "bf16"):
        assert_array_equal(rounded, weight.astype(getattr(lm, format).numpy).astype(np.float32))
    elif format == "int8":
        assert (np.abs(rounded - weight) <= largest / 252).all()
    else:  # the side opposite to a block's extreme has one step less
        assert (np.abs(rounded - weight) <= largest / 7.7).all()
        assert np.linalg.norm(rounded - weight) < 0.1 * np.linalg.norm(weight)


@pytest.mark.parametrize("format", BITS)
def test_a_convolutions_weights(format):
    weight, x = random_array((24, 40, 3, 3)), random_array((2, 40, 9, 8), seed=1)
    source = as_graph(lambda x: ops.conv(x, weight, padding=1), f32[M, 40, 9, 8])
    found, exact = lm.compile(source, weights=format)(x), lm.compile(source)(x)
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
    assert 0.2 < error / {"f16": 3e-4, "bf16": 2e-3, "int8": 1e-2, "int4": 1e-1}[format] < 1


@pytest.mark.parametrize(
    ("format", "scale", "value", "reason"),
    [
        ("f16", 1, 7e4, "70000, which is past the range of f16"),
        ("f16", 1e-6, 0, "too small for f16"),
        ("bf16", 1, 3.4e38, "past the range of bf16"),
        ("int8", 1, np.inf, "an infinity or a NaN"),
        ("int4", 1, np.nan, "an infinity or a NaN"),
    ],
)
def test_a_weight_that_does_not_fit_stays_wide_and_is_reported(format, scale, value, reason):
    weight, x = scale * random_array((64, 64)), random_array((1, 64)) / 8
    product_with(weight, weights=format if scale == 1 else None)  # the cache must not reuse this
    weight[3, 5] = value
    for _ in range(2):
        with pytest.warns(
            UserWarning, match=f"test_precision.py:.*not stored as {format}.*{reason}"
        ):
            program = product_with(weight, weights=format)
    assert_array_equal(program(x), product_with(weight)(x))


def test_a_weight_of_zeros_and_tiny_values_fits():
    weight = random_array((64, 64)) * np.float32([0, 1e-44, 1e-30, 1] * 16)
    with warnings.catch_warnings(action="error"):
        for format in ("int8", "int4"):
            found = product_with(weight, weights=format)(np.eye(64, dtype=np.float32))
            assert (np.abs(found - weight) <= np.abs(weight).max(0) / 7 + 1e-39).all()


@pytest.mark.parametrize(("option", "known"), [("precision", "bf16"), ("weights", "int8")])
def test_an_unknown_choice_lists_the_known_ones(option, known):
    with pytest.raises(lm.CompileError, match=f"{option} cannot be 'fp8'; use .*'{known}'"):
        product_with(random_array((4, 4)), **{option: "fp8"})


def test_the_command_line_and_the_cache_keep_the_choices_apart(tmp_path):
    net, weight = Net(), random_array((256, 240))
    net.output("MatMul", net.input("x", ["m", 256]), weight)
    (model := tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    sizes, saved = [], tmp_path / "model.lam"
    for flags in ("", "--weights int8", "--weights f16 --precision bf16"):
        assert status(f"lamina compile {model} -o {saved} {flags}") == 0
        sizes.append(round(saved.stat().st_size / weight.size))
    assert sizes == [4, 1, 2]


@pytest.mark.parametrize("dtype", [f16, bf16, i8], ids=str)
def test_a_sources_own_narrow_weight_stays_narrow(dtype, tmp_path):
    weight = (4 * random_array((512, 480))).astype(dtype.numpy)
    program = lm.compile(as_graph(lambda x: x @ ops.asarray(weight).astype(f32), f32[M, 512]))
    assert stored_bytes(program, tmp_path) < weight.nbytes + 40_000
    check_product(program, weight.astype(np.float64))


def test_a_gather_widens_only_the_rows_that_it_takes(tmp_path):
    table, scales = random_array((4000, 64), np.int8).astype(i4.numpy), random_array((4000, 2))

    def source(rows):
        return ops.take(
            ops.dequantize_blocks(ops.asarray(table), ops.asarray(scales), 0, 32), rows, 0
        )

    program, rows = lm.compile(as_graph(source, lm.i64[M])), np.int64([3999, 0, 7])
    assert stored_bytes(program, tmp_path) < table.size / 2 + scales.nbytes + 20_000
    assert_array_equal(program(rows), (table.astype(np.float32) * scales.repeat(32, 1))[rows])


def test_a_widened_weight_that_is_padded_or_returned_is_right():
    weight = random_array((300, 300)).astype(np.float16)

    def source(x):
        wide = ops.asarray(weight).astype(f32) + 1
        return x @ ops.pad(wide, ((1, 0), (0, 2))), wide

    x = random_array((2, 301))
    product, wide = lm.compile(as_graph(source, f32[M, 301]))(x)
    assert_array_equal(wide, weight.astype(np.float32) + 1)
    assert_allclose(product, x @ np.pad(wide, ((1, 0), (0, 2))), atol=1e-4)


def rounded_rows(x, block):
    blocks = x.reshape(len(x), -1, block)
    scales = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(blocks / scales).astype(np.float64) * scales).reshape(x.shape)


@pytest.mark.parametrize("quantize_rows", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_weights_in_blocks(seed, quantize_rows):
    random = np.random.default_rng(seed)
    dtype, block = random.choice([u4, u4, i4, u8, i8]), int(random.choice([16, 32, 32, 128, 24]))
    count, columns = int(random.choice([1, 3, 20, 150])), int(random.choice([7, 96, 130]))
    depth = count * block - (0 if quantize_rows else int(random.choice([0, 0, 5])))
    weight = random.integers(*dtype.limits, (columns, depth), endpoint=True).astype(dtype.numpy)
    scales = random_array((columns, count), seed=seed).astype(random.choice([f32, f16]).numpy)
    zeros = random.integers(*dtype.limits, scales.shape, endpoint=True).astype(dtype.numpy)
    zeros = [zeros, zeros.astype(np.float32) + 0.25, sum(dtype.limits) // 2 + 1][seed % 3]

    def spread(x):
        return np.broadcast_to(x, scales.shape).astype(np.float64).repeat(block, 1)[:, :depth]

    def source(x):
        return ops.matmul_blocks(x, weight, scales, zeros, block, quantize_rows)

    program = lm.compile(as_graph(source, f32[M, depth]))
    real = (weight.astype(np.float64) - spread(zeros)) * spread(scales)
    for rows in ROWS:
        x = random_array((rows, depth), seed=rows)
        expected = (rounded_rows(x, block) if quantize_rows else x) @ real.T
        assert_allclose(program(x), expected, atol=4e-6 * np.abs(expected).max(), rtol=0)


def test_rows_that_are_rounded_keep_zeros_infinity_and_nan():
    weight, scales = np.ones((16, 64), u4.numpy), np.ones((16, 2), np.float32)
    source = as_graph(lambda x: ops.matmul_blocks(x, weight, scales, 8, 32, True), f32[M, 64])
    x = np.zeros((5, 64), np.float32)
    x[1, 40], x[2:, :32], x[3:, 5] = np.nan, 127, (np.inf, -np.inf)
    assert_array_equal(lm.compile(source)(x)[:, 0], [0, np.nan, -7 * 127 * 32, -np.inf, np.inf])


def check_blocks(schedule=None, **options):
    """A product of rounded rows, whose last kernel sums each block in integers."""
    weight, scales = random_array((23, 80), np.uint8).astype(u4.numpy), random_array((23, 5))
    source = as_graph(lambda x: ops.matmul_blocks(x, weight, scales, 3, 16, True), f32[19, 80])
    x, real = random_array((19, 80)), (weight.astype(np.float64) - 3) * scales.repeat(16, 1)
    program = lm.compile(source, **options)
    if schedule:
        last = [*program.schedules][-1]
        program = lm.compile(source, schedule={last: lm.Schedule.parse(schedule)}, **options)
    assert_allclose(program(x), rounded_rows(x, 16) @ real.T, atol=1e-4)


def test_a_gpu_sums_blocks(target):
    check_blocks(target=target)


def test_a_schedule_may_prefetch_what_a_block_reads():
    check_blocks("[vectorize(#k1), prefetch(0, #i1, 2)]")


def test_a_wide_constant_with_scales_for_squares_is_folded():
    weight, scales = random_array((34, 16384), np.int8), random_array((2, 512))

    def source(x):
        steps, logs = ops.asarray(weight), ops.asarray(scales)
        return x + lm.compute(
            weight.shape, lambda i, j: steps[i, j] * abs(logs[i // 32, j // 32]) ** 1.5
        )

    expected = weight * (np.abs(scales) ** 1.5).repeat(32, 0).repeat(32, 1)[:34]
    assert_allclose(lm.compile(as_graph(source, f32[1]))(np.float32([0])), expected, rtol=1e-6)


def test_a_gather_from_one_narrow_row_checks_its_index():
    table = random_array((1, 40_000)).astype(np.float16)
    source = as_graph(lambda rows: ops.take(ops.asarray(table).astype(f32), rows, 0), lm.i64[M])
    program = lm.compile(source)
    with pytest.raises(lm.InputError, match="out of range"):
        program(np.int64([1]))


def test_a_factor_that_differs_by_row_is_not_stored():
    keys, importance = random_array((128, 128)), random_array(128)

    def source(x):
        return ops.sum(abs(x[:, None] - keys) * importance, -1)

    program, x = lm.compile(as_graph(source, f32[M, 128])), random_array((30, 128))
    assert program.stats(M=256).workspace_bytes < keys.nbytes
    assert_allclose(program(x), np.abs(x[:, None] - keys) @ importance, atol=1e-4)


def test_tuning_takes_the_choices(tmp_path):
    source = as_graph(lambda x: x @ random_array((64, 64)), f32[M, 64])
    with pytest.raises(lm.CompileError, match="weights cannot be 'fp8'"):
        lm.tune(source, seconds=0, records=tmp_path / "records.json", weights="fp8")


def as_bf16(x):
    return np.asarray(x, np.float32).astype(bf16.numpy).astype(np.float64)


def portable_bf16():
    """An instruction with no special form, so that any CPU takes the path of `precision="bf16"`."""
    never = lm.authoring.DotInstruction("plain", bf16, bf16, lambda target: [3], lambda *_: None)
    return [lm.Extension(name="plain", instructions=[never])]


@pytest.mark.parametrize("depth", [64, 75])
def test_bf16_rounds_the_operands_of_products_and_nothing_else(depth):
    first, second = random_array((depth, 40)), random_array((40, 50), seed=1)

    def source(x):
        hidden = x @ first
        return hidden @ second, ops.exp(hidden / 16), x + 1

    x, options = random_array((9, depth)), {"precision": "bf16", "extensions": portable_bf16()}
    y, steep, same = lm.compile(as_graph(source, f32[M, depth]), **options)(x)
    hidden = as_bf16(x) @ as_bf16(first)
    assert_allclose(steep, np.exp(hidden / 16), rtol=2e-6)
    assert_allclose(y, as_bf16(hidden) @ as_bf16(second), atol=1e-4)
    assert_array_equal(same, x + 1)


def test_bf16_keeps_tensors_between_convolutions_narrow():
    weights = [random_array((32, 32, 3, 3), seed=n) / 16 for n in range(3)]

    def source(x):
        x = ops.relu(ops.conv(x, weights[0], padding=1))
        return x + ops.conv(ops.relu(ops.conv(x, weights[1], padding=1)), weights[2], padding=1)

    graph, x = as_graph(source, f32[M, 32, 10, 10]), random_array((2, 32, 10, 10))
    text = lm.compile(graph, precision="bf16", target=ZEN4).ir("loop")
    assert "loop.dot bf16_bf16" in text
    assert text.count("loop.alloc : !loop.buffer<f32[M") == 1  # the result, before it is transposed
    exact = lm.compile(graph)(x)
    found = lm.compile(graph, precision="bf16", extensions=portable_bf16())(x)
    assert 1e-3 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 5e-3


def test_bf16_leaves_a_long_depthwise_convolution():
    weight = random_array((64, 1, 31))
    source = as_graph(lambda x: ops.conv(x, weight, groups=64), f32[M, 64, 100])
    assert "truncf" not in lm.compile(source, precision="bf16", target=ZEN4).ir("loop")


@pytest.mark.parametrize("target", [HASWELL, "x86_64-linux-gnu:cooperlake"])
def test_bf16_changes_nothing_on_a_cpu_that_would_not_gain(target):
    weight = random_array((64, 64))
    texts = [product_with(weight, target=target, precision=x).ir("asm") for x in (None, "bf16")]
    assert texts[0] == texts[1]


def test_by_default_a_product_of_bf16_keeps_subnormal_numbers():
    source = as_graph(lambda a, b: a.astype(f32) @ b.astype(f32), bf16[64, 64], bf16[64, 64])
    a, b = (np.full((64, 64), x, bf16.numpy) for x in (2.0**-130, 2.0**100))
    assert_array_equal(lm.compile(source)(a, b), np.full((64, 64), 2.0**-24))
    assert "vdpbf16ps" in lm.compile(source, target=ZEN4, precision="bf16").ir("asm")


def test_a_small_weight_that_is_narrow_already_is_not_rounded_again():
    values, scales = random_array((64, 64), np.int8).astype(i4.numpy), random_array((64, 2))
    source = as_graph(lambda x: ops.matmul_blocks(x, values, scales, 0, 32), f32[M, 64])
    weight = values.astype(np.float64) * scales.repeat(32, 1)
    check_product(lm.compile(source, weights="int4"), weight.T)
