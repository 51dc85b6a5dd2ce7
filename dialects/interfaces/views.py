"""Ops whose result is the memory of another buffer."""

from __future__ import annotations

from abc import abstractmethod

from xdsl.ir import Operation, SSAValue

from ...support.sizes import Size


class ViewLike(Operation):
    """The interface of an op whose one result is a view, with the shape and strides of its type.

    Such an op touches no memory. A use of its result is a use of the buffer under it, which
    therefore stays alive, and may overlap with it.
    """

    @property
    @abstractmethod
    def viewed(self) -> SSAValue:
        """The buffer that it is a view of, which may itself be a view."""

    @property
    @abstractmethod
    def start(self) -> Size:
        """The offset of its first element from the first element of `viewed`, in elements."""


def underlying(buffer: SSAValue) -> SSAValue:
    """The buffer that owns a view's memory."""
    while isinstance(view := buffer.owner, ViewLike):
        buffer = view.viewed
    return buffer


def origin(buffer: SSAValue) -> tuple[SSAValue, Size]:
    """The buffer that owns a view's memory, and where the view starts in it."""
    offset = 0
    while isinstance(view := buffer.owner, ViewLike):
        buffer, offset = view.viewed, offset + view.start
    return buffer, offset


def aliases(buffer: SSAValue) -> list[SSAValue]:
    """A buffer, and every view that is made from it."""
    found = [buffer]
    for each in found:
        users = (use.operation for use in each.uses)
        found += (x.results[0] for x in users if isinstance(x, ViewLike) and x.viewed is each)
    return found
