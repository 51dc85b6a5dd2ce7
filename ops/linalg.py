"""Matrix products, and determinants."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..lang.compute import compute, reduce
from ..lang.kernel.definitions import call
from ..lang.operator import operator
from ..lang.scalar import Scalar, multiply
from ..lang.tensor import Tensor, as_tensor
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from . import kernels
from .arguments import check_floats, library_function
from .precision import rounding_once
from .shapes import broadcast_shapes, element, normalize_axes, require_equal, stretched
from .views import diagonal, moveaxis, ravel


@operator
@rounding_once
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The product of matrices in the last two axes, or of vectors. Other axes broadcast."""
    if not a.ndim or not b.ndim:
        raise CompileError(f"matmul takes vectors and matrices, not {a} and {b}")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    reason = f"matmul of {a} and {b} needs equal inner sizes"
    depth = require_equal(a.shape[-1], b.shape[-1 - len(columns)], reason)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    kind = "max" if a.dtype is b.dtype is DType.bool else "sum"

    def body(*at: Scalar) -> Scalar:
        outer, inner = at[: len(batch)], at[len(batch) :]
        row, column = inner[: len(rows)], inner[len(rows) :]
        left, right = (stretched(x.shape[:-2], batch, outer) for x in (a, b))

        def term(k: Scalar) -> Scalar:
            return element(a, (*left, *row, k)) * element(b, (*right, k, *column))

        return reduce(kind, depth, term)

    return compute(batch + rows + columns, body)


@operator
@rounding_once
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    product = matmul(x, weight.T)
    return product if bias is None else product + bias


@operator
def dot(a: Any, b: Any) -> Tensor:
    """Sums products along the last axis of `a`, and the last but one or only axis of `b`.

    For vectors and matrices, that is `matmul`. If either has no axis, it is `a * b`.
    """
    if not all(isinstance(x, Tensor) and x.ndim for x in (a, b)):
        return as_tensor(a) * as_tensor(b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@operator
def outer(a: Tensor, b: Tensor) -> Tensor:
    """The matrix of each element of `a` times each element of `b`."""
    return ravel(a)[:, None] * ravel(b)


@operator
@rounding_once
def vecdot(a: Tensor, b: Tensor, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    rows, columns = moveaxis(a, axis, -1)[..., None, :], moveaxis(b, axis, -1)[..., None]
    require_equal(a.shape[axis], b.shape[axis], f"vecdot of {a} and {b} needs equal lengths")
    return matmul(rows, columns)[..., 0, 0]


@operator
@rounding_once
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Sums products along the last `axes` axes of `a` and the first of `b`.

    `axes` may also be a pair, of axes of `a` and of the axes of `b` that go with them.
    """
    if isinstance(axes, int):
        if axes < 0:
            raise CompileError(f"tensordot cannot sum along {axes} axes")
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    first, second = (normalize_axes(each, x.ndim) for each, x in zip(axes, (a, b), strict=True))
    reason = (
        f"tensordot needs equal sizes along axes {list(first)} of {a} and {list(second)} of {b}"
    )
    if len(first) != len(second):
        raise CompileError(reason)
    left, right = [f"a{n}" for n in range(a.ndim)], [f"b{n}" for n in range(b.ndim)]
    extents = dict(zip(left + right, a.shape + b.shape, strict=True))
    for i, j in zip(first, second, strict=True):
        right[j] = left[i]
        extents[left[i]] = require_equal(a.shape[i], b.shape[j], reason)
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _summed([(a, left), (b, right)], kept, extents)


@operator
def trace(x: Tensor, offset: Size = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of each `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1, dtype)


_Labelled = tuple[Tensor, Sequence[str]]


@operator
@rounding_once
def einsum(subscripts: str, *tensors: Tensor) -> Tensor:
    """Sums products over the labels that the result lacks. Operands pair up from the left."""
    inputs, output = _labels(subscripts.replace(" ", ""), tensors)
    extents: dict[str, Size] = {}
    for x, labels in zip(tensors, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (extents[label],) = broadcast_shapes((extents.get(label, 1),), (size,))
    left = list(zip(tensors, inputs, strict=True))
    while len(left) > 2:
        needed = {*output, *(label for _, labels in left[2:] for label in labels)}
        kept = [label for label in dict.fromkeys((*left[0][1], *left[1][1])) if label in needed]
        left[:2] = [(_summed(left[:2], kept, extents), kept)]
    return _summed(left, output, extents)


def _labels(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """An ellipsis becomes digits, which count its axes from the end."""
    given, arrow, wanted = subscripts.partition("->")
    terms, term = given.split(","), r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
    mismatch = CompileError(f"the subscripts {subscripts!r} do not fit {list(tensors)}")
    if len(terms) != len(tensors) or not all(re.fullmatch(term, x) for x in (*terms, wanted)):
        raise mismatch
    spare = [x.ndim - len(text.replace("...", "")) for x, text in zip(tensors, terms, strict=True)]
    if any(n < 0 or (n and "..." not in text) for n, text in zip(spare, terms, strict=True)):
        raise mismatch

    def spelled(text: str, count: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *map(str, range(count if dots else 0, 0, -1)), *after]

    if not arrow:
        wanted = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    inputs, output = [*map(spelled, terms, spare)], spelled(wanted, max(spare))
    if len(set(output)) != len(output) or not set(output) <= {x for each in inputs for x in each}:
        raise mismatch
    return inputs, output


def _summed(
    factors: Sequence[_Labelled], kept: Sequence[str], extents: Mapping[str, Size]
) -> Tensor:
    summed = [x for x in dict.fromkeys(x for _, each in factors for x in each) if x not in kept]
    kind = "max" if all(x.dtype is DType.bool for x, _ in factors) else "sum"

    def term(*at: Scalar) -> Scalar:
        index = dict(zip((*kept, *summed), at, strict=True))
        elements = (
            element(
                x,
                stretched(
                    x.shape, tuple(map(extents.__getitem__, names)), [index[n] for n in names]
                ),
            )
            for x, names in factors
        )
        return functools.reduce(multiply, elements)

    def body(*at: Scalar) -> Scalar:
        return reduce(kind, [extents[x] for x in summed], lambda *point: term(*at, *point))

    return compute([extents[x] for x in kept], body)


@library_function
@rounding_once
def det(x: Tensor) -> Tensor:
    """The determinant of each square matrix in the last two axes."""
    check_floats("det", x)
    reason = f"det needs square matrices, not {x}"
    if x.ndim < 2:
        raise CompileError(reason)
    require_equal(x.shape[-2], x.shape[-1], reason)
    matrices = x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    _, results = call(kernels.eliminator(x.dtype), out=(matrices, x.dtype[matrices.shape[0]]))
    return results.reshape(x.shape[:-2])
