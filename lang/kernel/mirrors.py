"""Reshapes that NumPy makes a view or a copy, as the sizes and strides of each call decide.

`a[:, :n].reshape(-1)` is a view when `n` is 1 or takes whole rows. Such a reshape is always copied
here, into a *mirror*. Where NumPy would have a view, a write to the source makes the mirror stale,
and the next read of it copies again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import loop
from ...support.dtypes import DType
from ...support.sizes import Shape
from ...support.sizes.layouts import row_major
from ..scalar import Scalar, as_scalar, where
from .emitter import BlockScope, Emitter
from .inferences import Inferences
from .overlap import Root


def is_view(source: loop.Buffer, shape: Shape) -> Scalar:
    """Whether strides express the reshape: NumPy's rule, for run time.

    Each axis of the source must follow on from the axes after it, or have one element, or start
    where an axis of the new shape does.
    """
    result, inner, span = as_scalar(True), as_scalar(1), as_scalar(0)
    for size, step in zip(source.spec.shape[::-1], source.strides[::-1], strict=True):
        extent, stride = as_scalar(size), as_scalar(step)
        joins = (extent == 1) | (stride == span)
        for boundary in row_major(shape):
            joins |= inner == boundary
        result &= joins
        inner, span = inner * extent, where(extent == 1, span, extent * stride)
    return result


def is_contiguous(source: loop.Buffer) -> Scalar:
    """Whether it is row-major, at run time. Only then is NumPy's `ravel` a view."""
    result, shape = as_scalar(True), source.spec.shape
    for extent, stride, dense in zip(shape, source.strides, row_major(shape), strict=True):
        result &= (as_scalar(extent) == 1) | (as_scalar(stride) == dense)
    return result


@dataclass(eq=False)
class _Mirror:
    sources: tuple[Root, ...]
    """The array that it copies and, if that is a mirror too, that mirror's sources."""
    scope: BlockScope
    depth: int
    """How many parallel loops are around it."""
    is_view: Scalar
    refill: Callable[[], None]
    stale: SSAValue | None = None
    """The cell of a flag that says it is stale, or None if its sources are not written later."""


class Mirrors:
    def __init__(self, emitter: Emitter, inferred: Inferences) -> None:
        self.emitter, self.inferred = emitter, inferred
        self._mirrors: dict[Root, _Mirror] = {}
        self._parallel: list[tuple[set[_Mirror], set[_Mirror]]] = []
        """For each open parallel loop, those from outside that it reads and that it makes stale."""

    def add(self, copy: Root, source: Root, is_view: Scalar, refill: Callable[[], None]) -> None:
        outer = self._mirrors.get(source)
        sources = (source, *(outer.sources if outer else ()))
        mirror = _Mirror(sources, self.emitter.scope, len(self._parallel), is_view, refill)
        if any(root.name in self.inferred.mirrored for root in sources):
            mirror.stale = self.emitter.cell(DType.bool)
            self.emitter.store(False, mirror.stale)
        self._mirrors[copy] = mirror

    def __contains__(self, root: Root) -> bool:
        return root in self._mirrors

    def before_read(self, root: Root) -> None:
        if mirror := self._mirrors.get(root):
            if mirror.depth == len(self._parallel):
                self._refresh(mirror)
            else:
                self._parallel[mirror.depth][0].add(mirror)

    def before_write(self, root: Root) -> None:
        for mirror in self._visible():
            if root not in mirror.sources:
                continue
            if mirror.stale is None:
                self.inferred.mark_mirrored(root.name)
            elif mirror.depth == len(self._parallel):
                self.emitter.store(mirror.is_view, mirror.stale)
            else:
                self._parallel[mirror.depth][1].add(mirror)

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        """Updates the mirrors outside a parallel loop, since the loop's threads share them."""
        own = [mirror for mirror in self._visible() if mirror.depth == len(self._parallel)]
        for mirror in own:
            self._refresh(mirror)
        self._parallel.append((set(), set()))
        yield
        read, written = self._parallel.pop()
        for mirror in own:
            if mirror in written and mirror.stale is not None:
                self.emitter.store(mirror.is_view, mirror.stale)
                if mirror in read:
                    name = mirror.sources[-1].name
                    reason = f"this loop writes {name}, and reads a reshaped view of it"
                    self.emitter.check(~mirror.is_view, reason)

    def _visible(self) -> list[_Mirror]:
        return [x for x in self._mirrors.values() if x.scope in self.emitter.scope.chain()]

    def _refresh(self, mirror: _Mirror) -> None:
        if mirror.stale is None:
            return
        emitter = self.emitter
        is_stale = emitter.load(mirror.stale)
        arms = emitter.arms(is_stale)
        with emitter.inside(arms[0]):
            mirror.refill()
            emitter.store(False, mirror.stale)
        emitter.add_branch(is_stale, arms)
