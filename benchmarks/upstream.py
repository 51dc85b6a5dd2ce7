"""Ops of upstream's `linalg`, with dynamic sizes, beside Lamina's own operators."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from models import Model
from products import floats
from turns import THREADS, contest

import lamina as lm
from lamina import f32, ops

M, K, N, H, W, C, F = (lm.dim(name) for name in "MKNHWCF")
_MATRIX, _IMAGE, _FILTERS = "tensor<?x?xf32>", "tensor<?x?x?x?xf32>", "tensor<?x?x3x3xf32>"
_CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(4))

MATMUL = f"""
func.func @main(%a: {_MATRIX}, %b: {_MATRIX}) -> {_MATRIX} {{
  {_CONSTANTS}
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : {_MATRIX}
  %n = tensor.dim %b, %c1 : {_MATRIX}
  %empty = tensor.empty(%m, %n) : {_MATRIX}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {_MATRIX}) -> {_MATRIX}
  %c = linalg.matmul ins(%a, %b : {_MATRIX}, {_MATRIX}) outs(%zeros : {_MATRIX}) -> {_MATRIX}
  return %c : {_MATRIX}
}}"""

CONVOLUTION = f"""
func.func @main(%a: {_IMAGE}, %b: {_FILTERS}) -> {_IMAGE} {{
  {_CONSTANTS}
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %a, %c0 : {_IMAGE}
  %f = tensor.dim %b, %c0 : {_FILTERS}
  %h = tensor.dim %a, %c2 : {_IMAGE}
  %w = tensor.dim %a, %c3 : {_IMAGE}
  %padded = tensor.pad %a low[0, 0, 1, 1] high[0, 0, 1, 1] {{
  ^bb0(%i: index, %j: index, %k: index, %l: index):
    tensor.yield %zero : f32
  }} : {_IMAGE} to {_IMAGE}
  %empty = tensor.empty(%n, %f, %h, %w) : {_IMAGE}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {_IMAGE}) -> {_IMAGE}
  %c = linalg.conv_2d_nchw_fchw ins(%padded, %b : {_IMAGE}, {_FILTERS})
                                outs(%zeros : {_IMAGE}) -> {_IMAGE}
  return %c : {_IMAGE}
}}"""


# The arguments have the names that mlir-opt gives them.


def matmul(arg0: f32[M, K], arg1: f32[K, N]) -> Any:
    return arg0 @ arg1


def convolution(arg0: f32[N, C, H, W], arg1: f32[F, C, 3, 3]) -> Any:
    return ops.conv(arg0, arg1, padding=1)


CASES = (
    (
        matmul,
        MATMUL,
        [((256, 256), (256, 256)), ((1001, 999), (999, 1003)), ((8, 1024), (1024, 1024))],
    ),
    (
        convolution,
        CONVOLUTION,
        [((1, 64, 56, 56), (64, 64, 3, 3)), ((4, 128, 14, 14), (256, 128, 3, 3))],
    ),
)


def _own(function: Callable[..., Any]) -> Callable[..., Any]:
    return lm.compile(lm.graph(function), threads=THREADS)


def _upstream(text: str, *flags: str) -> Callable[..., Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "source.mlir")
        subprocess.run(["mlir-opt-22", *flags, "-o", path], input=text, text=True, check=True)
        return lm.compile(path, threads=THREADS)


def upstream(models: Iterable[Model]) -> Iterator[list[str]]:
    """The time of a linalg op with dynamic sizes, over that of Lamina's own operator."""
    yield ["Op", "Operands", "Lamina's operator, ms", "Named", "Generalized"]
    for function, text, shapes in CASES:
        contenders = {
            "own": partial(_own, function),
            "named": partial(_upstream, text),
            "generalized": partial(_upstream, text, "--linalg-generalize-named-ops"),
        }
        cases = [partial(floats, arg0=a, arg1=b) for a, b in shapes]
        for (a, b), timings in zip(shapes, contest(contenders, cases), strict=True):
            own, *others = timings.values()
            ratios = (f"{each.median / own.median:.2f}" for each in others)
            yield [function.__name__, f"{list(a)}, {list(b)}", str(own), *ratios]
