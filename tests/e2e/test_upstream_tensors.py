"""Upstream MLIR on tensors, beside `mlir-runner` and NumPy; and sizes that break an op's rules."""

import itertools
import math
import re

import numpy as np
import pytest
from mlir_runner import (
    DTYPES,
    QUICK,
    assert_agrees,
    assert_same,
    compile_text,
    lamina_results,
    mlir_opt,
    mlir_results,
    needs_mlir,
)

import lamina as lm
from lamina import f32, ops

RANDOM = np.random.default_rng(0)
ALIASES = {"V": "tensor<?xf32>", "M": "tensor<?x?xf32>", "I": "tensor<?xi32>"}


def floats(*shape):
    return RANDOM.integers(-9, 10, shape).astype(np.float32)


def main(arguments, results, body):
    """`!V`, `!M` and `!I` are a vector, a matrix and integers. Some constants are defined.

    The results are `%r0`, `%r1`, and so on.
    """
    values = ", ".join(f"%r{n}" for n in range(results.count(",") + 1))
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in range(4))
    text = f"""func.func @main({arguments}) -> ({results}) {{
      {constants} %zero = arith.constant 0.0 : f32
      {body}
      return {values} : {results}
    }}"""
    return re.sub(r"!([VMI])\b", lambda match: ALIASES[match[1]], text)


def generic(loops, maps, kinds):
    listed = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in maps.split(";"))
    names = ", ".join({"p": '"parallel"', "r": '"reduction"'}[each] for each in kinds)
    return f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{names}]}}"


# Scalar ops


def on_pairs(element, uses):
    """Each use is an op on `%a` and `%b`, and its result's type. `T` is the operands'."""
    type = f"tensor<?x{element}>"
    results = [f"tensor<?x{each or element}>" for _, each in uses]
    lines = (
        f"%r{n} = {use} : {type}" + f" to {results[n]}" * use.endswith(" ")
        for n, (use, _) in enumerate(uses)
    )
    return main(f"%a: {type}, %b: {type}", ", ".join(results), "\n".join(lines))


def pairs_of(left, right, element):
    return np.array(list(itertools.product(left, right))).astype(DTYPES[element]).T.copy()


@needs_mlir
@pytest.mark.parametrize("element", ["f16", "f64"])
def test_floats_of_every_kind(element):
    values = [0.0, -0.0, 1.0, -2.5, 0.3, 1e-6, 60000.0, np.inf, -np.inf, np.nan]
    binary = "addf mulf divf remf maximumf minnumf".split()
    uses = [
        *((f"arith.{name} %a, %b", None) for name in binary),
        *((f"arith.cmpf {name}, %a, %b", "i1") for name in "olt ule one uno".split()),
        *((f"math.{name} %a", "i1") for name in ("isnan", "isfinite")),
        *((f"math.{name} %a", None) for name in "floor round roundeven sqrt".split()),
        ("math.copysign %a, %b", None),
        (f"arith.{'truncf' if element == 'f64' else 'extf'} %a ", "f32"),
    ]
    assert_agrees(on_pairs(element, uses), *pairs_of(values, values, element))


@needs_mlir
@pytest.mark.parametrize("element", ["i8", "index"])
def test_integers_with_and_without_signs(element):
    divisions = "divsi divui remsi remui floordivsi ceildivsi ceildivui maxui minsi".split()
    casts = [("index_cast", "i16"), ("index_castui", "i1")]
    if element == "i8":
        casts = [("index_cast", "index"), ("index_castui", "index"), ("trunci", "i1")]
        casts += [("extui", "i32"), ("uitofp", "f16"), ("sitofp", "bf16")]
    uses = [
        *((f"arith.{name} %a, %b", None) for name in divisions),
        *((f"arith.cmpi {name}, %a, %b", "i1") for name in "slt uge".split()),
        *((f"arith.{name} %a ", result) for name, result in casts),
    ]
    assert_agrees(
        on_pairs(element, uses), *pairs_of([-127, -7, -1, 0, 6, 127], [-3, -1, 2], element)
    )


@needs_mlir
def test_a_true_bit_with_a_sign_is_minus_one():
    uses = [("arith.extsi %a ", "i32"), ("arith.sitofp %a ", "f32"), ("arith.uitofp %a ", "f32")]
    uses += [("arith.cmpi slt, %a, %b", "i1"), ("arith.addi %a, %b", None)]
    assert_agrees(on_pairs("i1", uses), *pairs_of([0, 1], [0, 1], "i1"))


def test_what_upstream_leaves_undefined_has_laminas_results():
    uses = [(f"arith.{name} %a, %b", None) for name in ("divsi", "remsi", "shli", "shrsi")]
    found = lamina_results(on_pairs("i8", uses), np.int8([[-128, 5, -5], [-1, 0, 9]]), **QUICK)
    assert [x.tolist() for x in found] == [[-128, 0, 0], [0, 0, -5], [0, 5, 0], [-1, 5, -1]]


def test_the_tests_of_floats_that_mlir_cannot_run():
    x = np.float16([0, 6e-8, -6.2e-5, 1, -np.inf, np.nan])
    uses = [("math.isinf %a", "i1"), ("math.isnormal %a", "i1")]
    found = lamina_results(on_pairs("f16", uses), [x, x], **QUICK)
    assert [np.flatnonzero(each).tolist() for each in found] == [[4], [2, 3]]


def test_erfc_keeps_its_digits_in_the_tail():
    x = np.concatenate([np.linspace(-4, 25, 300), [np.inf, -np.inf, np.nan]])
    (found,) = lamina_results(on_pairs("f64", [("math.erfc %a", None)]), [x, x], **QUICK)
    np.testing.assert_allclose(found, [*map(math.erfc, x)], rtol=1e-12)


# Structured ops


@needs_mlir
def test_outputs_that_are_not_one_element_for_each_step():
    """A running sum, a diagonal, a scatter by `i + j`, and an extreme that ignores NaN."""
    text = main(
        "%x: !M, %v: !V, %square: !M, %long: !V",
        "!V, !M, !M, !V, !V",
        f"""
        %r0, %r1 = {generic("i, j", "i, j; i; i, j", "pr")} ins(%x : !M) outs(%v, %x : !V, !M) {{
        ^bb0(%a: f32, %total: f32, %old: f32):
          %new = arith.addf %total, %a : f32
          linalg.yield %new, %new : f32, f32
        }} -> (!V, !M)
        %r2 = {generic("i", "i; i, i", "p")} ins(%v : !V) outs(%square : !M) {{
        ^bb0(%a: f32, %old: f32):
          linalg.yield %a : f32
        }} -> !M
        %r3 = {generic("i, j", "i, j; i + j", "rr")} ins(%x : !M) outs(%long : !V) {{
        ^bb0(%a: f32, %old: f32):
          %new = arith.addf %old, %a : f32
          linalg.yield %new : f32
        }} -> !V
        %r4 = linalg.reduce {{ arith.maxnumf }} ins(%x : !M) outs(%v : !V) dimensions = [1]
        """,
    )
    x, v = floats(3, 4), floats(3)
    x[0], x[1, 3], v[:2] = np.nan, np.nan, np.nan
    assert_agrees(text, x, v, floats(3, 3), floats(7))


@needs_mlir
def test_loops_inside_a_body():
    text = main(
        "%x: !V",
        "!V",
        """
        %n = tensor.dim %x, %c0 : !V
        %r0 = tensor.generate %n {
        ^bb0(%i: index):
          %sum = scf.for %j = %c1 to %i step %c2 iter_args(%s = %zero) -> (f32) {
            %e = tensor.extract %x[%j] : !V
            %t = arith.subf %s, %e : f32
            scf.yield %t : f32
          }
          %power = scf.for %j = %c0 to %c2 step %c1 iter_args(%s = %sum) -> (f32) {
            %t = arith.mulf %s, %s : f32
            scf.yield %t : f32
          }
          tensor.yield %power : f32
        } : !V
        """,
    )
    assert_agrees(text, floats(9))


def test_pack_unpack_and_softmax():
    packed = "tensor<?x?x4x?xf32>"
    tiles = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, %n]"
    program = compile_text(
        main(
            f"%x: !M, %p: {packed}",
            f"{packed}, !M, !M",
            f"""
            %n = tensor.dim %p, %c3 : {packed}
            %r0 = linalg.pack %x padding_value(%zero : f32) {tiles} into %p : !M -> {packed}
            %r1 = linalg.unpack %r0 {tiles} into %x : {packed} -> !M
            %r2 = linalg.softmax dimension(0) ins(%x : !M) outs(%x : !M) -> !M
            """,
        ),
        **QUICK,
    )
    x = floats(5, 7)
    tiled = np.pad(x, ((0, 1), (0, 1))).reshape(2, 3, 2, 4).transpose(2, 0, 3, 1)
    assert_same(program(x, tiled * 0), [tiled, x, np.exp(x) / np.exp(x).sum(0)], rtol=1e-5)
    with pytest.raises(lm.InputError, match=r"linalg\.pack: .* must hold"):
        program(floats(7, 7), tiled)


def loop_ir(program):
    """Without the names, the requirements and the places."""
    lines = (x for x in program.ir("loop").splitlines() if "loop.func" not in x)
    return [re.findall(r"\b(?:loop|arith|math|vector)\.\w+", line) for line in lines]


def test_a_product_with_its_bias_and_activation_is_laminas_own_code():
    m, k, n = map(lm.dim, ("a_0", "a_1", "b_1"))

    @lm.graph
    def layer(a: f32[m, k], b: f32[k, n], bias: f32[n]):
        return ops.maximum(a @ b + bias, 0)

    text = main(
        "%a: !M, %b: !M, %bias: !V",
        "!M",
        """
        %m = tensor.dim %a, %c0 : !M
        %n = tensor.dim %b, %c1 : !M
        %empty = tensor.empty(%m, %n) : !M
        %start = linalg.broadcast ins(%bias : !V) outs(%empty : !M) dimensions = [0]
        %sum = linalg.matmul ins(%a, %b : !M, !M) outs(%start : !M) -> !M
        %zeros = linalg.fill ins(%zero : f32) outs(%empty : !M) -> !M
        %r0 = linalg.max ins(%sum, %zeros : !M, !M) outs(%empty : !M) -> !M
        """,
    )
    program = compile_text(text)
    assert loop_ir(program) == loop_ir(lm.compile(layer))
    for rows, depth in ((5, 19), (0, 3), (2, 0)):
        a, b, bias = floats(rows, depth), floats(depth, 21), floats(21)
        assert np.array_equal(program(a, b, bias), np.maximum(a @ b + bias, 0))


@needs_mlir
def test_tosa_arrives_through_its_passes():
    def constant(name, values, type):
        return f'%{name} = "tosa.const"() <{{values = dense<{values}> : {type}}}> : () -> {type}'

    image, pooled = "tensor<?x6x6x4xf32>", "tensor<?x3x3x4xf32>"
    window = "kernel = array<i64: {0}, {0}>, pad = array<i64: 0, {1}, 0, {1}>"
    window += ", stride = array<i64: 2, 2>"
    text = f"""
    func.func @main(%x: tensor<?x6x6x3xf32>) -> ({pooled}, tensor<?x3x3xi32>, {pooled}) {{
      {constant("w", floats(4, 3, 3, 3).tolist(), "tensor<4x3x3x3xf32>")}
      {constant("b", floats(4).tolist(), "tensor<4xf32>")}
      {constant("z", 0.0, "tensor<1xf32>")}
      %c = tosa.conv2d %x, %w, %b, %z, %z {{acc_type = f32, dilation = array<i64: 1, 1>,
        pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}} : (tensor<?x6x6x3xf32>,
        tensor<4x3x3x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> {image}
      %r = tosa.clamp %c {{min_val = 0.0 : f32, max_val = 200.0 : f32}} : ({image}) -> {image}
      %s = tosa.sub %r, %c : ({image}, {image}) -> {image}
      %p = tosa.max_pool2d %s {{{window.format(2, 0)}}} : ({image}) -> {pooled}
      %i = tosa.argmax %p {{axis = 3 : i32}} : ({pooled}) -> tensor<?x3x3xi32>
      %a = tosa.avg_pool2d %c, %z, %z {{acc_type = f32, {window.format(3, 1)}}}
        : ({image}, tensor<1xf32>, tensor<1xf32>) -> {pooled}
      return %p, %i, %a : {pooled}, tensor<?x3x3xi32>, {pooled}
    }}"""
    passes = "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor,tosa-to-scf"
    lowered = mlir_opt(text, f"--pass-pipeline=builtin.module(func.func({passes}))")
    assert_agrees(lowered, floats(2, 6, 6, 3))


# Control flow


@needs_mlir
def test_forall_switch_and_sizes_from_data():
    text = main(
        "%x: !M, %k: index, %shape: tensor<2xi32>",
        "!M, !V, !M, index",
        """
        %m = tensor.dim %x, %c0 : !M
        %n = tensor.dim %x, %c1 : !M
        %r0 = scf.forall (%i, %j) = (0, 1) to (%m, %n) step (1, 2) shared_outs(%y = %x) -> !M {
          %e = tensor.extract %x[%i, %c0] : !M
          %t = tensor.from_elements %e : tensor<1xf32>
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %t into %y[%i, %j] [1, 1] [1, 1] : tensor<1xf32> into !M
          }
        }
        %r1 = scf.index_switch %k -> !V
        case 2 {
          %row = tensor.extract_slice %x[%k, 0] [1, %n] [1, 1] : !M to !V
          scf.yield %row : !V
        }
        default {
          %zeros = tensor.splat %zero[%k] : !V
          scf.yield %zeros : !V
        }
        %r2 = tensor.reshape %x(%shape) : (!M, tensor<2xi32>) -> !M
        %r3 = tensor.dim %r1, %c0 : !V
        """,
    )
    program, inputs = compile_text(text, **QUICK), (floats(3, 4), np.int64(2), np.int32([2, 6]))
    assert_same(program(*inputs), mlir_results(text, inputs))
    assert program(floats(3, 4), 7, np.int32([12, 1]))[1].tolist() == [0] * 7
    for x, shape in ((floats(2, 6), [3, 4]), (floats(3, 4), [5, 2]), (floats(3, 4), [-3, -4])):
        with pytest.raises(lm.InputError, match=r"source\.mlir:\d+"):
            program(x, 2, np.int32(shape))


def test_a_size_that_is_clamped_by_selects_stays_symbolic():
    text = main(
        "%x: !V",
        "!V",
        """
        %n = tensor.dim %x, %c0 : !V
        %long = arith.cmpi sgt, %n, %c3 : index
        %stop = arith.select %long, %c3, %n : index
        %short = arith.cmpi slt, %stop, %c1 : index
        %size = arith.select %short, %c1, %stop : index
        %r0 = tensor.splat %zero[%size] : !V
        """,
    )
    program = compile_text(text, **QUICK)
    assert "graph.measure" not in program.ir("graph")
    assert [program(floats(n)).size for n in range(6)] == [1, 1, 2, 3, 3, 3]


def test_a_loop_that_only_a_requirement_shows_to_be_empty():
    text = main(
        "%x: !V",
        "!V",
        """
        %n = tensor.dim %x, %c0 : !V
        %one = tensor.cast %x : !V to tensor<1xf32>
        %r0 = scf.for %i = %c1 to %n step %n iter_args(%y = %x) -> (!V) {
          %z = arith.negf %y : !V
          scf.yield %z : !V
        }""",
    )
    assert compile_text(text, **QUICK)(np.float32([2])).tolist() == [2]


def test_a_loop_far_from_zero_keeps_its_count():
    program = compile_text(
        main(
            "%x: !V, %start: index, %stop: index, %step: index",
            "!V, index",
            """
            %r0, %r1 = scf.for %i = %start to %stop step %step iter_args(%y = %x, %last = %c0)
                -> (!V, index) {
              %z = arith.addf %y, %x : !V
              scf.yield %z, %i : !V, index
            }""",
        )
    )
    x = np.float32([1])
    assert [y.item() for y in program(x, 2**62, 2**62 + 5, 2)] == [4, 2**62 + 4]
    assert [y.item() for y in program(x, -(2**63), 2**63 - 1, 2**62)] == [5, 2**62]
    assert [y.item() for y in program(x, 3, -3, 1)] == [1, 0]
    with pytest.raises(lm.InputError, match="step must be positive"):
        program(x, 0, 3, 0)


# Rules on sizes

V3, V4 = floats(3), floats(4)
RULES = {
    "elementwise": (
        "%a: !V, %b: !V",
        "%r0 = arith.addf %a, %b : !V",
        [V3, V3],
        [V3, V4],
        "must be equal",
    ),
    "product": (
        "%a: !M, %b: !V",
        "%r0 = linalg.matvec ins(%a, %b : !M, !V) outs(%b : !V) -> !V",
        [floats(3, 3), V3],
        [floats(3, 4), V3],
        "axis 1 of operand 0 and axis 0 of operand 1 must have the same size",
    ),
    "window": (
        "%x: !V, %w: !V, %y: !V",
        "%r0 = linalg.conv_1d ins(%x, %w : !V, !V) outs(%y : !V) -> !V",
        [floats(0), V3, floats(0)],
        [floats(5), V3, V4],
        "must stay within axis 0 of operand 0",
    ),
    "cast": (
        "%a: !V",
        "%b = tensor.cast %a : !V to tensor<3xf32>  %r0 = tensor.cast %b : tensor<3xf32> to !V",
        [V3],
        [V4],
        "must have the type tensor<3xf32>",
    ),
    "slice": (
        "%a: !V, %i: index, %n: index",
        "%r0 = tensor.extract_slice %a[%i] [%n] [-2] : !V to !V",
        [V4, 3, 2],
        [V4, 3, 3],
        "the slice must lie within",
    ),
    "insertion": (
        "%a: !V, %b: !V",
        "%r0 = tensor.insert_slice %a into %b[1] [%c3] [1] : !V into !V",
        [V3, V4],
        [V3, V3],
        "the slice must lie within",
    ),
    "split": (
        "%a: !V",
        """%b = tensor.expand_shape %a [[0, 1]] output_shape [%c2, 2] : !V into tensor<?x2xf32>
        %r0 = tensor.collapse_shape %b [[0, 1]] : tensor<?x2xf32> into !V""",
        [V4],
        [V3],
        "cannot be split",
    ),
    "element": (
        "%a: !V, %i: index",
        "%e = tensor.extract %a[%i] : !V  %r0 = tensor.insert %e into %a[%c0] : !V",
        [V3, 2],
        [V3, -1],
        "an index is out of range",
    ),
    "slice in a loop": (
        "%a: !V, %b: !V",
        """%n = tensor.dim %b, %c0 : !V
        %r0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %b) -> (!V) {
          %t = tensor.extract_slice %a[%i] [1] [1] : !V to tensor<1xf32>
          %z = tensor.insert_slice %t into %y[%i] [1] [1] : tensor<1xf32> into !V
          scf.yield %z : !V
        }""",
        [V4, V3],
        [V3, V4],
        "the slice must lie within",
    ),
    "only in the branch that runs": (
        "%a: !V, %b: !V, %c: i1",
        """%r0 = scf.if %c -> !V { %s = arith.addf %a, %b : !V  scf.yield %s : !V }
        else { scf.yield %a : !V }""",
        [V3, V4, False],
        [V3, V4, True],
        "must be equal",
    ),
    "assertion in a branch with no result": (
        "%r0: !V, %c: i1, %d: i1",
        'scf.if %c { cf.assert %d, "d is false" }',
        [V3, False, False],
        [V3, True, False],
        "d is false",
    ),
    "assertion on sizes in a loop": (
        "%r0: !V, %n: index",
        """%m = tensor.dim %r0, %c0 : !V
        scf.for %i = %c0 to %n step %c1 {
          %t = arith.cmpi slt, %i, %m : index
          cf.assert %t, "too far"
        }""",
        [V3, 3],
        [V3, 4],
        "too far",
    ),
    "assertion in a body": (
        "%a: !V",
        """%r0 = linalg.map outs(%a : !V) (%e: f32) {
          %t = arith.cmpf oeq, %e, %e : f32
          scf.if %t {
            %u = arith.cmpf oge, %e, %zero : f32
            cf.assert %u, "it is negative"
          }
          linalg.yield %e : f32
        }""",
        [np.float32([1, np.nan])],
        [np.float32([1, -1])],
        "it is negative",
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_sizes_that_break_a_rule_are_an_error_at_the_call(name):
    arguments, body, good, bad, message = RULES[name]
    program = compile_text(main(arguments, "!V", body), **QUICK)
    assert program(*good).dtype == np.float32
    with pytest.raises(lm.InputError, match=rf"source\.mlir:\d+: .*{message}"):
        program(*bad)
