"""Softmax and the normalization layers."""

from __future__ import annotations

from collections.abc import Sequence

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..support.errors import CompileError
from ..support.sizes import Size
from . import reductions
from .arguments import library_function
from .elementwise import exp, log, log1p, rsqrt, square, where
from .precision import rounding_once
from .shapes import Axes, as_shape, broadcast_element, require_equal
from .views import reshape


@operator
@rounding_once
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, in a form that does not overflow."""
    powers = exp(x - reductions.max(x, axis, keepdims=True))
    return powers * (1 / reductions.sum(powers, axis, keepdims=True))


@operator
@rounding_once
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, in a form that keeps the digits of very small probabilities."""
    largest = reductions.max(x, axis, keepdims=True)
    total = log_of_exp_sum(x, axis, keepdims=True, shift=largest)

    def body(*at: Scalar) -> Scalar:  # subtracting again is quicker than storing the differences
        first, second = (broadcast_element(each, x.shape, at) for each in (largest, total))
        return x[at] - first - second

    return compute(x.shape, body)


def log_of_exp_sum(
    x: Tensor, axis: Axes | None, keepdims: bool, shift: Tensor | None = None
) -> Tensor:
    """`log(sum(exp(x - shift)))`. Terms of exactly 1 are counted apart, to keep the tiny ones."""
    ones = reductions.sum(x == (0 if shift is None else shift), axis, x.dtype, keepdims)
    x = x if shift is None else x - shift
    rest = reductions.sum(where(x == 0, 0, exp(x)), axis, keepdims=keepdims)
    return where(ones == 1, log1p(rest), log(ones + rest))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _per_channel(x: Tensor, *parameters: Tensor | None) -> list[Tensor | None]:
    if x.ndim < 2:
        raise CompileError(f"expected a batch axis and a channel axis, but got {x}")
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return [None if each is None else reshape(each, shape) for each in parameters]


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    centred = x - reductions.mean(x, axes, keepdims=True)
    return centred * rsqrt(reductions.mean(square(centred), axes, keepdims=True) + eps)


def _last_axes(function: str, x: Tensor, normalized_shape: Sequence[Size]) -> range:
    shape = as_shape(normalized_shape)
    reason = f"{function} needs {x} to end in the sizes {list(shape)}"
    if len(shape) > x.ndim:
        raise CompileError(reason)
    for size, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        require_equal(size, wanted, reason)
    return range(x.ndim - len(shape), x.ndim)


@operator
@rounding_once
def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes the last axes, of `normalized_shape`, and applies `weight` and `bias`."""
    axes = _last_axes("layer_norm", x, normalized_shape)
    return _affine(_standardized(x, axes, eps), weight, bias)


@library_function
@rounding_once
def rms_norm(
    x: Tensor, normalized_shape: Sequence[Size], weight: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Divides the last axes, of `normalized_shape`, by their root mean square. Applies `weight`."""
    squares = reductions.mean(square(x), _last_axes("rms_norm", x, normalized_shape), keepdims=True)
    return _affine(x * rsqrt(squares + eps), weight, None)


@operator
@rounding_once
def group_norm(
    x: Tensor,
    num_groups: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes each group of channels of each image, and applies `weight` and `bias`."""
    scale, shift = _per_channel(x, weight, bias)
    groups = reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    return _affine(
        reshape(_standardized(groups, range(2, groups.ndim), eps), x.shape), scale, shift
    )


@operator
@rounding_once
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes each channel with stored statistics, as in inference."""
    scale = _affine(rsqrt(running_var + eps), weight, None)
    mean, scale, shift = _per_channel(x, running_mean, scale, bias)
    return _affine(x - mean, scale, shift)


@library_function
@rounding_once
def lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """Local response normalization: `x / (bias + alpha * mean of the squares) ** beta`.

    The mean is over `size` channels around each one. Of an even number, one more lies after it.
    """
    if x.ndim < 2 or size < 1:
        raise CompileError(f"lrn cannot take {size} channels at a time from {x}")

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        return reduce("sum", size, lambda k: x.get((n, channel + k - (size - 1) // 2, *at), 0) ** 2)

    return x / (bias + compute(x.shape, body) * (alpha / size)) ** beta
