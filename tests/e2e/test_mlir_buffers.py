"""Upstream MLIR on memrefs: hand-written programs beside NumPy, and what is refused."""

import copy

import numpy as np
import pytest
from buffer_programs import CASES, floats, function
from mlir_runner import compile_text, mlir_opt, needs_mlir
from numpy.testing import assert_allclose, assert_array_equal

import lamina as lm
from lamina.support.dtypes import DType

TO_BLOCKS = (
    *("--convert-linalg-to-loops", "--expand-strided-metadata", "--affine-expand-index-ops"),
    *("--lower-affine", "--convert-scf-to-cf", "--canonicalize", "--mlir-print-op-generic"),
)


def check(program, case):
    for arguments in case.calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        found, wanted = program(*ours), case.reference(*theirs)
        results = [x if isinstance(x, tuple) else (x,) for x in (found, wanted)]
        for a, b in zip((*ours, *results[0]), (*theirs, *results[1]), strict=True):
            assert np.shape(a) == np.shape(b)
            assert_array_equal(a, b)


@pytest.mark.parametrize("name", CASES)
def test_a_program_agrees_with_numpy(name):
    check(compile_text(CASES[name].text), CASES[name])


@needs_mlir
@pytest.mark.parametrize("name", [x for x in CASES if "scf." in CASES[x].text or "affine" in x])
def test_a_program_agrees_once_it_is_lowered_to_blocks(name):
    check(compile_text(mlir_opt(CASES[name].text, *TO_BLOCKS)), CASES[name])


@pytest.mark.parametrize("element", ["i1", "ui8", "f16", "bf16"])
def test_each_kind_of_element_is_stored_carried_and_returned(element):
    type = f"memref<?x{element}>"
    body = f"""%n = memref.dim %x, %c0 : {type}
    %last = scf.for %i = %c0 to %n step %c1 iter_args(%held = %first) -> ({element}) {{
      %v = memref.load %x[%i] : {type}
      memref.store %held, %x[%i] : {type}
      scf.yield %v : {element}
    }}
    return %last : {element}"""
    program = compile_text(function(f"(%x: {type}, %first: {element}) -> {element}", body))
    names = {"i1": "bool", "ui8": "u8"}
    x = np.array([0, 2, 0, 3, 1], DType[names.get(element, element)].numpy)
    before = x.copy()
    assert program(x, before[1]) == before[-1]
    assert_array_equal(x, [before[1], *before[:-1]])


def test_softmax_on_memrefs():
    type = "memref<?x?xf32>"
    body = f"linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type})"
    x = floats(7, 20)
    wanted = np.exp(x) / np.exp(x).sum(0)
    compile_text(function(f"(%x: {type})", body))(x)
    assert_allclose(x, wanted, rtol=1e-5)


def test_a_tensor_argument_is_never_written():
    body = """%m = bufferization.to_buffer %x : tensor<3xf32> to memref<3xf32>
    memref.store %one, %m[%c0] : memref<3xf32>
    return %m : memref<3xf32>"""
    x = np.zeros(3, np.float32)
    assert compile_text(function("(%x: tensor<3xf32>) -> memref<3xf32>", body))(x).tolist() == [
        1,
        0,
        0,
    ]
    assert not x.any()


def test_a_global_may_hold_a_resource_and_be_read_in_tiles():
    weights = floats(40, 24)
    digits = weights.tobytes().hex()
    tile, rest = "memref<?x40xf32, strided<[40, 1], offset: ?>>", "memref<?x24xf32>"
    body = f"""%w = memref.get_global @w : memref<40x24xf32>
    %rows = memref.subview %x[%c1, 0] [%n, 40] [1, 1] : memref<?x40xf32> to {tile}
    %y = memref.alloc(%n) : {rest}
    linalg.fill ins(%zero : f32) outs(%y : {rest})
    linalg.matmul ins(%rows, %w : {tile}, memref<40x24xf32>) outs(%y : {rest})
    return %y : {rest}"""
    program = compile_text(
        'memref.global "private" constant @w : memref<40x24xf32> = dense_resource<w>\n'
        + function(f"(%x: memref<?x40xf32>, %n: index) -> {rest}", body)
        + f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{digits}" }} }} #-}}'
    )
    assert_array_equal(program(x := floats(30, 40), 20), x[1:21] @ weights)


@needs_mlir
@pytest.mark.parametrize("lowering", ["parallel-loops", "affine-loops"])
def test_a_product_that_was_lowered_to_blocks_is_a_kernel_again(lowering):
    passes = f"--convert-linalg-to-{lowering}", "--lower-affine", "--convert-scf-to-cf"
    program = compile_text(mlir_opt(CASES["matmul"].text, *passes))
    assert len(program.schedules) == 1
    check(program, CASES["matmul"])


def test_the_memory_for_tiles_is_planned_so_that_they_export(tmp_path):
    assert compile_text(CASES["tiled_matmul"].text).export(tmp_path)


# Errors at the call

VECTOR = "memref<?xf32>"
VIEW = "memref<?xf32, strided<[?], offset: ?>>"
SUBVIEW = f"memref.subview %x[%a] [%b] [%c] : {VECTOR} to {VIEW}"
REINTERPRET = (
    f"memref.reinterpret_cast %x to offset: [%a], sizes: [%b], strides: [%c] : {VECTOR} to {VIEW}"
)
FILL = f"\nlinalg.fill ins(%one : f32) outs(%v : {VIEW})"
HUGE = 2**63 - 1
OUT_OF_RANGE = [
    *((-1, 1, 1), (8, 1, 1), (0, 9, 1), (0, 5, 2), (3, 5, -1), (0, -1, 1), (HUGE, 2, HUGE)),
    *((0, 5, 2**62), (0, 2**32 + 1, 2**32), (-HUGE - 1, 2, 1), (0, HUGE, 0)),
]
FAILURES = {
    "store": (
        f"memref.store %one, %x[%a] : {VECTOR}",
        "index",
        [(-1, 0, 0), (8, 0, 0), (HUGE, 0, 0)],
    ),
    "loop": (
        f"scf.for %i = %a to %b step %c {{ memref.store %one, %x[%i] : {VECTOR} }}",
        "index|step|too large",
        [(-1, 3, 1), (0, 9, 1), (0, 3, 0), (0, 3, -1), (4, HUGE, 3)],
    ),
    "subview": (f"%v = {SUBVIEW}{FILL}", "subview|size", OUT_OF_RANGE),
    "reinterpret_cast": (f"%v = {REINTERPRET}{FILL}", "reinterpret_cast|size", OUT_OF_RANGE),
    "alloc": (
        f"%v = memref.alloc(%a, %b) : memref<?x?xf32>\n"
        "linalg.fill ins(%one : f32) outs(%v : memref<?x?xf32>)\n"
        f"%w = memref.load %v[%c, %c] : memref<?x?xf32>\nmemref.store %w, %x[%c0] : {VECTOR}",
        "negative|too large|memory",
        [(-1, 2, 0), (2**40, 2**40, 0), (2**62, 4, 0)],
    ),
    "expand_shape": (
        f"%v = memref.expand_shape %x [[0, 1]] output_shape [%a, %b]"
        f" : {VECTOR} into memref<?x?xf32>",
        "multiply|negative|too large",
        [(3, 3, 0), (-2, -4, 0), (2**61 + 1, 8, 0)],
    ),
    "collapse_shape": (
        f"%m = memref.reinterpret_cast %x to offset: [0], sizes: [2, %a], strides: [%b, %c]"
        f" : {VECTOR} to memref<2x?xf32, strided<[?, ?]>>\n"
        "%v = memref.collapse_shape %m [[0, 1]]"
        " : memref<2x?xf32, strided<[?, ?]>> into memref<?xf32, strided<[?]>>",
        "not contiguous",
        [(4, 1, 2), (3, 4, 1)],
    ),
    "cast": (
        f"%v = {SUBVIEW}\n%w = memref.cast %v : {VIEW} to memref<4xf32, strided<[?], offset: ?>>",
        "not of the type",
        [(0, 3, 1)],
    ),
    "copy": (f"%v = {SUBVIEW}\nmemref.copy %x, %v : {VECTOR} to {VIEW}", "same shape", [(0, 3, 1)]),
    "window": (
        f"%v = {SUBVIEW}\nlinalg.conv_1d ins(%v, %v : {VIEW}, {VIEW}) outs(%x : {VECTOR})",
        "reach outside",
        [(0, 3, 1)],
    ),
    "dim": (f"%n = memref.dim %x, %a : {VECTOR}", "no such dimension", [(1, 0, 0), (-1, 0, 0)]),
    "base": (
        f"%v = memref.alloc(%a) : {VECTOR}\n"
        f"%m:4 = memref.extract_strided_metadata %v : {VECTOR}"
        " -> memref<f32>, index, index, index\n"
        "memref.store %one, %m#0[] : memref<f32>",
        "no first element",
        [(0, 0, 0)],
    ),
    "assert": (
        '%ok = arith.cmpi slt, %a, %b : index\ncf.assert %ok, "a must be less"',
        "a must be less",
        [(2, 2, 0)],
    ),
    "constant": (
        f"%k = memref.get_global @k : memref<2xf32>\n"
        f"%v = memref.cast %k : memref<2xf32> to {VECTOR}\n"
        f"%t = arith.cmpi eq, %a, %c0 : index\n%w = arith.select %t, %v, %x : {VECTOR}\n"
        f"memref.store %one, %w[%c0] : {VECTOR}",
        "constant cannot be written",
        [(0, 0, 0)],
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_broken_rule_is_an_error_at_the_call_and_no_stray_access(name):
    body, message, calls = FAILURES[name]
    text = function(f"(%x: {VECTOR}, %a: index, %b: index, %c: index)", body)
    program = compile_text(f"{text}memref.global constant @k : memref<2xf32> = dense<1.0>")
    for numbers in calls:
        memory = np.zeros(40, np.float32)
        with pytest.raises(lm.InputError, match=rf"source.mlir:\d+: .*({message})"):
            program(memory[16:24], *numbers)
        assert not memory[:16].any()
        assert not memory[24:].any()


def test_code_that_would_fail_is_harmless_until_it_runs():
    body = """scf.if %go {
      %minus = arith.subi %c0, %c4 : index
      %m = memref.alloc(%minus) : memref<?xf32>
      memref.store %one, %x[%c4] : memref<2xf32>
    }"""
    program = compile_text(function("(%x: memref<2xf32>, %go: i1)", body))
    assert program(floats(2), False) is None
    with pytest.raises(lm.InputError, match="negative"):
        program(floats(2), True)


def test_sizes_and_overlap_are_checked_before_anything_is_written():
    program, a = compile_text(CASES["matmul"].text), floats(3, 3)
    with pytest.raises(lm.InputError, match=r"'b' has shape \[2, 3\], but its axis 0 must be a_1"):
        program(a, floats(2, 3), floats(3, 3))
    with pytest.raises(lm.InputError, match="writes 'c', so it must not overlap 'a'"):
        program(a, floats(3, 3), a)
    program(a, a, c := np.zeros((3, 6), np.float32)[:, ::2])
    assert_array_equal(c, a @ a)
