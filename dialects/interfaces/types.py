"""What a type tells the passes."""

from __future__ import annotations

from abc import abstractmethod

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
