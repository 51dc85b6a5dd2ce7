"""What a type tells the passes."""

from __future__ import annotations

from abc import abstractmethod

from xdsl.ir import Attribute

from ...support.dtypes import TensorSpec


class HasElements:
    """The interface of the type of a tensor or a buffer, which an effect can read or write."""

    @property
    @abstractmethod
    def spec(self) -> TensorSpec:
        """The dtype and the shape."""

    @property
    def is_immutable(self) -> bool:
        """Whether no op may write a value of this type, nor a view of one."""
        return True


class ConvertibleType:
    """The interface of an author's type of tensor, whose values a `TensorType` stores.

    `graph-convert` first expands the ops that know what the type means, and then gives each value
    the storage type. A program takes and returns such a value as it is stored.
    """

    @property
    @abstractmethod
    def storage(self) -> Attribute:
        """The `TensorType` that holds its values."""


def stored_as(type: Attribute) -> Attribute:
    return type.storage if isinstance(type, ConvertibleType) else type
