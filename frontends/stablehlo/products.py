"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_letters

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo import integers
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axes, require_equal
from ...support.dtypes import DType
from ...support.sizes import Size
from .elementwise import as_dtype
from .movement import padded, placed, transposed
from .scope import Scope, Table, dtype_of

table = Table()


def _factors(op: hlo.DotOp | hlo.DotGeneralOp | hlo.Convolution, scope: Scope) -> list[Tensor]:
    """In the type of the result, or in their own where that is a wider float."""
    factors, result = scope.each(op.operands[:2]), dtype_of(op.result)
    floats = [x for x in (result, *(x.dtype for x in factors)) if x.kind == "f"]
    dtype = max(floats, key=lambda each: each.bits, default=result)
    if dtype.is_half and len(set(floats)) > 1:
        dtype = DType.f32
    return [as_dtype(x, dtype) for x in factors]


@table.converts(hlo.DotOp)
def _dot(op: hlo.DotOp, scope: Scope) -> Tensor:
    return as_dtype(ops.matmul(*_factors(op, scope)), dtype_of(op.result))


@table.converts(hlo.DotGeneralOp)
def _dot_general(op: hlo.DotGeneralOp, scope: Scope) -> Tensor:
    """`matmul` where transposes can make it one, since back ends know that by name."""
    (a, b), axes = _factors(op, scope), op.dot_dimension_numbers.data
    left = normalize_axes((*axes.lhs_batching_dimensions, *axes.lhs_contracting_dimensions), a.ndim)
    right = normalize_axes(
        (*axes.rhs_batching_dimensions, *axes.rhs_contracting_dimensions), b.ndim
    )
    for m, n in zip(left, right, strict=True):
        require_equal(a.shape[m], b.shape[n], f"axis {m} of {a} must match axis {n} of {b}")
    rows = [n for n in range(a.ndim) if n not in left]
    columns = [n for n in range(b.ndim) if n not in right]
    shared = len(axes.lhs_batching_dimensions)
    if len(left) == shared + 1 and len(columns) == 1 and (len(rows) == 1 or not shared):
        product = transposed(a, [*left[:shared], *rows, left[-1]]) @ transposed(
            b, [*right, *columns]
        )
    else:
        first = ascii_letters[: a.ndim]
        paired = {n: first[m] for m, n in zip(left, right, strict=True)}
        second = "".join(paired.get(n) or ascii_letters[a.ndim + n] for n in range(b.ndim))
        kept = (*(first[n] for n in (*left[:shared], *rows)), *(second[n] for n in columns))
        product = ops.einsum(f"{first},{second}->{''.join(kept)}", a, b)
    return as_dtype(product, dtype_of(op.result))


def pairs_of(widths: Sequence[Size]) -> list[tuple[Size, Size]]:
    """The `(before, after)` of each axis, from the elements of a padding."""
    return list(zip(widths[::2], widths[1::2], strict=True))


@table.converts(hlo.ConvolutionOp, hlo.DynamicConvOp)
def _convolution(op: hlo.Convolution, scope: Scope) -> Tensor:
    axes = op.dimension_numbers.data
    x, weight = map(transposed, _factors(op, scope), (axes.input, axes.kernel))
    rank, groups = x.ndim - 2, op.feature_group_count.value.data
    strides, spreads, dilations = (
        integers(each) or (1,) * rank
        for each in (op.window_strides, op.lhs_dilation, op.rhs_dilation)
    )
    widths = scope.sizes(op.inputs[2], signed=True) if op.inputs[2:] else integers(op.padding)
    padding = pairs_of(widths or (0, 0) * rank)
    if flipped := [n for n, flag in enumerate(integers(op.window_reversal), 2) if flag]:
        weight = ops.flip(weight, flipped)
    if (parts := op.batch_group_count.value.data) != 1:  # each part becomes a group of channels
        batch, channels, *space = x.shape
        x = ops.swapaxes(x.reshape(parts, batch // parts, channels, *space), 0, 1)
        x, groups = x.reshape(batch // parts, parts * channels, *space), parts * groups
    if rank == 0:
        result = ops.conv(x[..., None], weight[..., None], groups=groups)[..., 0]
    elif set(spreads) != {1} and set(strides) == {1} and groups == 1:
        # The same sums, without the products with the zeros between the pixels.
        reaches = (
            (taps - 1) * step for taps, step in zip(weight.shape[2:], dilations, strict=True)
        )
        crops = [
            (n - before, n - after) for n, (before, after) in zip(reaches, padding, strict=True)
        ]
        weight = ops.swapaxes(ops.flip(weight, range(2, x.ndim)), 0, 1)
        result = ops.conv_transpose(x, weight, None, spreads, crops, dilation=dilations)
    else:
        x = padded(x, False, [0] * x.ndim, [0] * x.ndim, [0, 0, *(n - 1 for n in spreads)])
        result = ops.conv(x, weight, None, strides, padding, dilations, groups)
    return as_dtype(placed(result, axes.output), dtype_of(op.result))
