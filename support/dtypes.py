"""Element types, and `f32[M, K]`: an element type with a shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from .errors import CompileError
from .sizes import Shape, Size, as_size, format_shape


class DType(Enum):
    """An element type. The member's name is its spelling in the IR, the value is NumPy's."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f32 = "float32"
    f64 = "float64"

    @staticmethod
    def of(dtype: Any) -> DType:
        """Accepts a `DType` and anything that `numpy.dtype` does."""
        if isinstance(dtype, DType):
            return dtype
        try:
            return DType(np.dtype(dtype).name)
        except (TypeError, ValueError):
            known = ", ".join(member.value for member in DType)
            raise CompileError(f"the dtype {dtype} is not supported; use one of {known}") from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def kind(self) -> str:
        """NumPy's letter: `b`, `i`, `u` or `f`."""
        return self.numpy.kind

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 1 if self is DType.bool else 8 * self.itemsize

    @cached_property
    def signless(self) -> DType:
        """The type in registers, where an operation and not its operand says what is unsigned."""
        return DType[f"i{self.bits}"] if self.kind == "u" else self

    def __getitem__(self, shape: Any) -> TensorSpec:
        sizes = shape if isinstance(shape, tuple) else (shape,)
        return TensorSpec(self, tuple(as_size(size) for size in sizes))

    def __call__(self, value: Any) -> Any:
        """`f32(x)` converts a tensor, a scalar or a number."""
        return value.astype(self.numpy) if hasattr(value, "astype") else self.numpy.type(value)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    shape: Shape

    @property
    def count(self) -> Size:
        return math.prod(self.shape)

    def map(self, function: Callable[[Size], Size]) -> TensorSpec:
        return TensorSpec(self.dtype, tuple(map(function, self.shape)))

    def __repr__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"
