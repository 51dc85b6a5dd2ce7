"""What a type tells the passes."""

from __future__ import annotations

from abc import abstractmethod

from xdsl.ir import Attribute

from ...support.dtypes import TensorSpec


class HasElements:
    """For the type of a tensor or a buffer. Effects name values of such types."""

    @property
    @abstractmethod
    def spec(self) -> TensorSpec:
        """Its dtype and shape."""

    @property
    def is_immutable(self) -> bool:
        """Whether no op may write a value of this type, nor a view of one."""
        return True


class ConvertibleType:
    """For an author's type of tensor, whose values are stored in one of Lamina's.

    `graph-convert` gives it that type, once it has expanded the ops that know what it means. A
    program takes and returns such a value as it is stored.
    """

    @property
    @abstractmethod
    def storage(self) -> Attribute:
        """A `TensorType`."""


def stored_as(type: Attribute) -> Attribute:
    return type.storage if isinstance(type, ConvertibleType) else type
