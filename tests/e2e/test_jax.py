"""JAX's programs, beside XLA."""

import re

import numpy as np
import pytest
import stablehlo_table

import lamina as lm
from lamina.dialects.modules import module_text
from lamina.driver.sources import load_source

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

from jax_harnesses import flat  # noqa: E402


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(program, function, *arguments):
    expected = flat(jax.jit(function)(*arguments))
    for found, wanted in zip(flat(program(*flat(arguments))), expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-5)
        else:
            np.testing.assert_array_equal(found, wanted)


def compiled(function, *arguments):
    program = lm.compile(jax.jit(function).lower(*arguments))
    check(program, function, *arguments)
    return program


def exported(function, *shapes, dtypes=(np.float32,) * 3, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = (
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype)
        for shape, dtype in zip(shapes, dtypes, strict=False)
    )
    return jax.export.export(jax.jit(function))(*specs)


def recurrence(weight, xs, reverse=False):
    def step(state, x):
        state = jnp.tanh(state @ weight + x)
        return state, (state, state.sum())

    return lax.scan(step, xs[0], xs, reverse=reverse)


def pooled_convolution(weight, x):
    axes = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, weight, (2, 2), "SAME", dimension_numbers=axes)
    y = lax.reduce_window(y, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    return (y * y).mean()


def writes_some_rows(x):
    """The rows do not go where the counter is, and the counter's product wraps."""

    def step(n, rows):
        return lax.dynamic_update_slice(rows, x[None, :2] * (n * 2_000_000_011 % 7), (n * n - 2, 1))

    return lax.scan(
        lambda carry, _: ((carry[0] + 1, step(*carry)), None), (0, jnp.ones((5, 4))), length=5
    )[0]


def collatz(n):
    def step(state):
        return lax.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[
            1
        ] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


INDICES = np.int32([3, -1, 9, 0, 3, -20])
AWKWARD = np.float32([[1, np.nan, -0.0, 0, -np.inf, 1, np.inf], [2, 2, -1, 5, 5, -1, 0]])
PROGRAMS = {
    "scan": (
        lambda w, xs: [recurrence(w, xs, x) for x in (False, True)],
        floats(4, 4),
        floats(6, 4),
    ),
    "scan's gradient": (
        jax.grad(lambda w, xs: recurrence(w, xs)[1][1].sum()),
        floats(4, 4),
        floats(6, 4),
    ),
    "one step, and none": (
        lambda w, xs: [lax.scan(lambda c, x: (c @ w, c), w, xs[:n]) for n in (0, 1)],
        floats(4, 4),
        floats(6, 4),
    ),
    "scattered rows": (writes_some_rows, floats(3)),
    "while": (collatz, np.int32(27)),
    "switch": (
        lambda x, n: [lax.switch(n[k], [jnp.sin, jnp.abs, jnp.exp], x) for k in range(3)],
        floats(3),
        np.int32([-1, 1, 5]),
    ),
    "gradients of layers": (
        jax.grad(pooled_convolution, (0, 1)),
        floats(3, 3, 2, 4),
        floats(2, 9, 8, 2),
    ),
    "indices out of range": (
        lambda x, at: (
            x[at],
            x.at[at].get(mode="fill"),
            x.at[at].add(1),
            x.at[at[:4], 1:].apply(lambda y: 2 * y + 1),
        ),
        floats(5, 3),
        INDICES,
    ),
    "batched indices": (
        jax.vmap(lambda x, n: (lax.dynamic_slice(x, (n,), (2,)), x.at[n].max(0.5))),
        floats(6, 4),
        INDICES,
    ),
    "order": (
        lambda x: (
            jnp.argsort(x),
            lax.top_k(x, 3),
            x.argmax(1),
            x.argmin(0),
        ),
        AWKWARD,
    ),
    "running totals": (
        lambda x: (x.cumsum(1), lax.cummax(x, 0, True), lax.cumlogsumexp(x, 1, True)),
        floats(3, 40),
    ),
    "own reduction": (
        lambda x: lax.reduce(x, np.int32(0), lax.bitwise_xor, (0, 2)),
        np.arange(90, dtype=np.int32).reshape(5, 3, 6) ** 3,
    ),
    "division by zero": (
        lambda a, b: (lax.div(a, b), lax.rem(a, b)),
        np.int32([7, -7, -(2**31)]),
        np.int32([0, 2, -1]),
    ),
    "random": (
        lambda key: (
            jax.random.normal(key, (5, 3)),
            jax.random.bits(jax.random.key(1, impl="rbg"), (7,)),
        ),
        jax.random.key(3),
    ),
    "solves": (
        lambda a: (
            jnp.linalg.cholesky(a @ a.T),
            jnp.linalg.cholesky(-a),
            jnp.linalg.qr(a[:, :3]),
        ),
        floats(4, 4) + 3 * np.eye(4, dtype="f"),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_xla(name):
    compiled(*PROGRAMS[name])


def test_a_scan_carries_only_its_state():
    program = lm.compile(jax.jit(recurrence).lower(floats(4, 4), floats(1000, 4)))
    assert re.findall(r"graph.loop \[#step < 1000\] carrying (\d)", program.ir("graph")) == ["2"]


def test_trees_are_flat_and_unused_arguments_stay():
    def function(layers, unused, x):
        return {"y": x @ layers["w"][1], "same": x}

    arguments = {"w": [floats(2), floats(3, 2)]}, 1.5, floats(4, 3)
    program = lm.compile(jax.jit(function).lower(*arguments))
    same, y = program(floats(2), floats(3, 2), np.float32(0), x=floats(4, 3))
    np.testing.assert_allclose(y, floats(4, 3) @ floats(3, 2), rtol=1e-5)
    np.testing.assert_array_equal(same, floats(4, 3))
    compiled(lambda x: x, floats(2))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.float16, np.bool_, np.uint8])
def test_constants_keep_their_bits(dtype):
    table = (np.abs(floats(40, 31)) * 4).astype(np.int32).astype(dtype)
    same = np.ones((40, 31), dtype)
    found = lm.compile(jax.jit(lambda n: (jnp.asarray(table)[n], jnp.asarray(same)[n])).lower(0))
    assert [x.tobytes() for x in found(np.int32(37))] == [table[37].tobytes(), same[0].tobytes()]


def medley(x, at):
    """It has an op with each kind of custom syntax."""
    y = lax.conv(x[None], jnp.asarray(floats(2, 4, 3)), (2,), "SAME")[0]
    z = jnp.pad(x[::2, 1:], 1, constant_values=-np.inf).max(0) + jnp.float32(np.arange(7) / 3)
    steps = lax.fori_loop(0, at[0], lambda n, s: s + lax.optimization_barrier(x)[n], x[0])
    products = jnp.einsum("bi,bj->bij", x, x), lax.reduce_precision(x, 5, 3), lax.erf(x)
    return (
        y,
        z,
        steps,
        products,
        x.argmax(1),
        lax.top_k(x, 2),
        x[at],
        jax.random.key_data(jax.random.wrap_key_data(at[:2].astype(np.uint32))),
    )


def test_each_form_of_a_saved_file_gives_the_same_graph(tmp_path):
    def graph(source):
        """Without the names of its values, and the places in its messages."""
        text = module_text(load_source(source))
        return re.sub(r'%[\w.]+|loc\(.*|inputs = \[.*?\]|else "[^"]*"', "", text).split()

    arguments, path = (floats(4, 6), np.int32([3, 0, 2])), tmp_path / "medley.mlir"
    lowered = jax.jit(medley).lower(*arguments)
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    expected = graph(lowered)
    for text in (lowered.as_text(), lowered.as_text(debug_info=True), generic):
        path.write_text(text)
        assert graph(path) == expected
    path.write_text(jax.export.export(jax.jit(medley))(*arguments).mlir_module())
    check(lm.compile(path), medley, *arguments)


def polymorphic(x, at):
    rows = x.shape[0]
    return (
        jnp.concatenate([x, x]).reshape(-1, 2)[1:],
        jnp.cumsum(x, 0) + jnp.arange(rows)[:, None] / rows,
        jnp.pad(x, ((1, rows), (0, 0)))[::3],
        lax.top_k(x.T, rows - 1),
        jax.random.bits(jax.random.key(0, impl="rbg"), x.shape),
        lax.conv(x.T[None], x[:3].T[None], (4,), "SAME"),
        lax.dynamic_slice(x, (at[0], 0), (rows - 1, 2)),
        (x[at], x.at[at].add(1), x @ x.T),
        recurrence(x[:4], x),
    )


def test_symbolic_dimensions_stay_symbolic():
    source = exported(polymorphic, "2 * b, 4", "n", dtypes=("f", "i"), constraints=["b >= 3"])
    program = lm.compile(source)
    check(program, polymorphic, floats(6, 4), INDICES)
    check(program, polymorphic, floats(12, 4), INDICES[:1])
    for rows in (7, 4):
        with pytest.raises(lm.InputError):
            program(floats(rows, 4), INDICES)


def test_a_file_keeps_its_assertions_on_shapes(tmp_path):
    def halves(x, y):
        return x.reshape(2, -1) + y[: (y.shape[0] - 1) // 2].sum()

    (tmp_path / "f.mlir").write_text(exported(halves, "2 * b", "b").mlir_module())
    program = lm.compile(tmp_path / "f.mlir")
    assert "graph.measure" not in program.ir("graph")
    check(program, halves, floats(10), floats(5))
    for lengths in ((7, 3), (6, 4), (0, 0)):
        with pytest.raises(lm.InputError, match="polymorphic shapes specification"):
            program(*map(floats, lengths))


def test_an_export_names_its_sizes_and_survives_serializing():
    pytest.importorskip("flatbuffers")
    source = exported(lambda x, y: x @ y.T, "rows, k", "3, k")
    program = lm.compile(jax.export.deserialize(source.serialize()), sizes={"k": 5})
    assert "f32[rows, 5]" in program.ir("graph")
    check(program, lambda x, y: x @ y.T, floats(7, 5), floats(3, 5))


def test_an_export_for_several_platforms_takes_the_cpus_branch():
    def function(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    source = jax.export.export(jax.jit(function), platforms=["tpu", "cpu"])(floats(3))
    check(lm.compile(source), function, floats(3))


def test_one_error_lists_all_that_is_unsupported():
    def function(x):
        spectrum = jnp.fft.fft(x).real
        return spectrum + jnp.linalg.eigh(x)[0]

    line = function.__code__.co_firstlineno
    with pytest.raises(lm.CompileError) as caught:
        lm.compile(jax.jit(function).lower(floats(3, 3)))
    for what, at in (("stablehlo.fft", 1), ("complex<f32>>", 1), ("@lapack_ssyevd_ffi", 2)):
        assert f"{what}, at {__file__}:{line + at}" in str(caught.value)


def test_what_is_no_source_gets_advice():
    with pytest.raises(lm.CompileError, match=r"give its \.lower"):
        lm.compile(jax.jit(jnp.sin))
    for ordered in (False, True):
        lowered = jax.jit(lambda x, o=ordered: (jax.debug.print("{}", x, ordered=o), x)).lower(1.0)
        with pytest.raises(lm.CompileError, match=r"callback|effects"):
            lm.compile(lowered)


def test_the_manual_lists_the_ops_that_are_taken():
    """`python tests/helpers/stablehlo_table.py` writes the table."""
    assert stablehlo_table.PAGE.read_text().endswith(stablehlo_table.table())
