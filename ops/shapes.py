"""Shape rules that several operators share: axes, equal sizes and broadcasting."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..lang.indexing import trusted_element
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor, value_of
from ..lang.tracer import known_facts, require
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Function, Shape, Size
from ..support.sizes.facts import at_most, equal

Axes = int | Sequence[int]


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A list or a tuple as a tuple, and anything else as a tuple of one."""
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def as_shape(value: Any) -> Shape:
    """One size, or a sequence of them, as a shape."""
    return tuple(map(sizes.as_size, as_tuple(value)))


def normalize_axis(axis: int, rank: int) -> int:
    """An axis counted from the start, where a negative one counts from the end."""
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise CompileError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Axes | None, rank: int) -> tuple[int, ...]:
    """`normalize_axis` of each, with none repeated. None means every axis."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(normalize_axis(axis, rank) for axis in as_tuple(axes))
    if len(set(result)) != len(result):
        raise CompileError(f"an axis is repeated in {list(as_tuple(axes))}")
    return result


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """`items`, with any number of `new` ones in place of that at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def require_equal(a: Size, b: Size, reason: str) -> Size:
    """Returns the simpler of two sizes that must agree."""
    for size, other in ((a, b), (b, a)):
        if (limit := _limit_on(size, other)) is not None:
            require(at_most(size, limit), f"{reason}, so {size} must be at most {limit}")
            return size
    require(equal(a, b), reason)
    return b if isinstance(b, int) else a


def _limit_on(size: Size, other: Size) -> Size | None:
    """`c`, if `other` is `min(size, c)`: the length of a slice `[:size]` from a table of `c`."""
    least = sizes.as_call(other, Function.MIN)
    if least and size in least.arguments:
        return sizes.minimum(*(argument for argument in least.arguments if argument != size))
    return None


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that these broadcast to. Requires that they can."""
    reason = f"the shapes {' and '.join(map(sizes.format_shape, shapes))} must broadcast together"
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast(result[axis], size, reason)
    return tuple(result)


def _broadcast(a: Size, b: Size, reason: str) -> Size:
    """Two symbolic sizes are not assumed equal: either may be 1 at run time."""
    facts = known_facts()
    if b == 1 or a == 1 or facts.proves(equal(a, b)):
        return b if a == 1 else a
    a_fixed, b_fixed = (facts.refutes(equal(size, 1)) for size in (a, b))
    limits = (limit for limit in (_limit_on(a, b), _limit_on(b, a)) if limit is not None)
    if (a_fixed and b_fixed) or any(facts.proves(at_most(2, limit)) for limit in limits):
        return require_equal(a, b, reason)  # neither can be 1 unless the other is
    if a_fixed or b_fixed:
        fixed, other = (a, b) if a_fixed else (b, a)
        require(equal((other - 1) * (other - fixed), 0), reason)
        return fixed
    result = sizes.broadcast(a, b)
    if result not in (a, b):
        gaps = (sizes.maximum(x - y, y - x) for x, y in ((a, 1), (b, 1), (a, b)))
        require(at_most(sizes.minimum(*gaps), 0), reason)
    return result


def require_broadcast_to(shape: Shape, target: Shape) -> None:
    """Requires that `shape` broadcasts to `target` without changing it."""
    reason = f"the shape {sizes.format_shape(shape)} must broadcast to {sizes.format_shape(target)}"
    if len(shape) > len(target):
        raise CompileError(reason)
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        require_equal(_broadcast(wanted, size, reason), wanted, reason)


def stretched(shape: Shape, result: Shape, indices: Sequence[Scalar]) -> tuple[Any, ...]:
    """Where the element of a broadcast `result` at `indices` lies in a tensor of `shape`."""
    facts, skipped = known_facts(), len(result) - len(shape)

    def position(size: Size, extent: Size, index: Scalar) -> Any:
        if size == 1:
            return 0
        if facts.proves(equal(size, extent)) or facts.refutes(equal(size, 1)):
            return index
        stride = sizes.minimum(size - 1, 1)  # which is 0 when the size is 1
        return index * stride if index.size is None else index.size * stride

    return tuple(map(position, shape, result[skipped:], indices[skipped:]))


def index_size(index: Scalar) -> Size:
    """An index of a `compute`, for arithmetic that only sizes have."""
    assert index.size is not None
    return index.size


def element(x: Tensor, indices: Sequence[Any]) -> Scalar:
    """`x[indices]`, where the operator's requirements keep the indices in range."""
    return trusted_element(value_of(x), indices)


def broadcast_element(x: Tensor, result: Shape, indices: Sequence[Scalar]) -> Scalar:
    """The element at `indices` of `x` broadcast to the shape `result`."""
    return element(x, stretched(x.shape, result, indices))


def flat_position(indices: Iterable[Any], strides: Shape) -> Any:
    """The sum of each index times its stride."""
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


def per_channel(x: Tensor, rank: int) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of a tensor of this rank."""
    return x.reshape((-1, *[1] * (rank - 2)))
