"""Reads and writes `a[key]` in a kernel: an element, a view, or what masks and indices pick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...support.errors import CompileError
from ...support.sizes import LIMIT, Size
from ...support.sizes.facts import Condition
from ..operator import define
from ..scalar import Scalar, known_magnitudes
from ..subscripts import Selection, is_mask, require_mask_fits, without_masks
from ..tensor import Tensor
from . import prelude
from .numbers import is_scalar
from .operators import converted
from .sums import split_sum

if TYPE_CHECKING:
    from .expressions import Evaluator


class Subscripts:
    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate, self.tracer, self.emitter = evaluate, evaluate.tracer, evaluate.emitter

    def read(self, owner: Tensor, key: Any) -> Any:
        if (indices := _element_key(owner, key)) is not None:
            return self.tracer.arrays.load(self.tracer.array(owner), indices)
        return self._select(owner, self._options(key)).taken()

    def write(self, owner: Tensor, key: Any, value: Any) -> None:
        tracer, value = self.tracer, self.evaluate.as_array(value)
        if (indices := _element_key(owner, key)) is not None:
            if isinstance(value, Tensor):
                raise CompileError(f"one element cannot be given an array, {value}")
            tracer.settle()
            element = converted(value, owner.dtype, "the array")
            tracer.arrays.store(tracer.array(owner), indices, element)
            return
        options = self._options(key)
        if is_scalar(value) and len(options) == 1 and is_mask(mask := options[0]):
            # This form writes back what the mask leaves out, which another thread may be writing.
            root = tracer.array(tracer.writable(owner)).part.root
            if mask.ndim == owner.ndim and not tracer.arrays.is_shared(root):
                require_mask_fits(mask, owner, 0)
                fill = tracer.boxed(converted(value, owner.dtype, "the array"))
                return tracer.assign(owner, tracer.library["where"](mask, fill, owner))
        selection = self._select(owner, options)
        if selection.indices:
            self._scatter(selection, value)
        else:
            tracer.assign(selection.view, value)

    def _select(self, owner: Tensor, options: tuple[Any, ...]) -> Selection:
        return Selection.of(*without_masks(owner, options, self._nonzero))

    def _nonzero(self, mask: Tensor) -> tuple[Tensor, ...]:
        return self.evaluate.call(prelude.nonzero, mask)

    def _scatter(self, selection: Selection, value: Any) -> None:
        tracer, target = self.tracer, self.tracer.writable(selection.leading())
        root = tracer.array(target).part.root

        def apart(tensor: Tensor) -> Tensor:
            """NumPy reads the indices and the values before it writes."""
            own = tracer.array(tensor).part.root
            return tensor.copy() if own is root or own in tracer.arrays.mirrors else tensor

        axes = tuple(range(len(selection.axes)))
        arguments = {"x": target, "tensors": selection.indices, "axes": axes, "position": 0}
        (taken,) = define(tracer.library["take_points"], arguments, tracer).results
        shape = taken.spec.shape[: selection.rank]
        indices = tuple(tracer.library["broadcast_to"](apart(x), shape) for x in selection.indices)
        values = selection.arranged(apart(tracer.assignable(value, target.dtype)), shape)
        self.evaluate.call(prelude.scatter, target, indices, values)

    def _options(self, key: Any) -> tuple[Any, ...]:
        def as_option(index: Any) -> Any:
            if isinstance(index, slice):
                return self._bounds(index)
            if isinstance(index, Scalar):
                return self.emitter.position(index)
            return self.evaluate.as_array(index)

        return tuple(map(as_option, key if isinstance(key, tuple) else (key,)))

    def _bounds(self, key: slice) -> slice:
        """Converts a slice's bounds to sizes.

        In `a[n : n + 4]` both bounds get one variable, so that the length is known to be 4.
        """

        def bound(value: Any) -> Size | None:
            return None if value is None else self.emitter.saturated(value)

        start, step = bound(key.start), bound(key.step)
        if isinstance(key.start, Scalar) and isinstance(key.stop, Scalar):
            (first, data), (last, other) = split_sum(key.start), split_sum(key.stop)
            gap = last - first
            # Where one bound wraps and the other does not, both readings give an empty slice.
            if (
                start is not None
                and data is not None
                and other is not None
                and (data.expr, data.dtype) == (other.expr, other.dtype)
                and known_magnitudes().of(gap) <= 2 * LIMIT
                and self.tracer.facts.proves(Condition(gap * (1 if step is None else step)))
            ):
                return slice(start, start + gap, step)
        return slice(start, bound(key.stop), step)


def _element_key(owner: Tensor, key: Any) -> tuple[Any, ...] | None:
    """The indices, if they pick one element."""
    indices = key if isinstance(key, tuple) else (key,)
    return indices if len(indices) == owner.ndim and all(map(is_scalar, indices)) else None
