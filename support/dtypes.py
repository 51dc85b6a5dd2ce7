"""Element types, and `f32[M, K]`: an element type with a shape."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from .caching import cached_property
from .errors import CompileError
from .process.forks import importing
from .sizes import Shape, Size, as_size, estimate, format_shape

MAX_RANK = 32
MAX_EXPANDED_BYTES = 1 << 32
_MAX_ELEMENTS = 2**59
"""The most elements in a tensor, so that no offset in bytes overflows."""
_FROM_ML_DTYPES = ("bfloat16", "int4", "uint4")
"""The dtypes that NumPy knows only once `ml_dtypes` has been imported."""


class DType(Enum):
    """An element type, such as `lm.f32`.

    `f32[M, 64]` is the type of a tensor, and `f32(x)` converts a value. A member's name is its
    spelling in the IR, and its value is NumPy's name for it.
    """

    bool = "bool"
    i4 = "int4"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u4 = "uint4"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    __hash__ = object.__hash__  # which is much faster than an enum's own

    @staticmethod
    def of(dtype: Any) -> DType:
        """Converts anything that `numpy.dtype` accepts to a `DType`."""
        if isinstance(dtype, DType):
            return dtype
        if isinstance(dtype, np.dtype) and (found := _BY_NUMPY.get(dtype)):
            return found
        try:
            is_named = isinstance(dtype, str) and dtype in _FROM_ML_DTYPES
            return DType(dtype if is_named else np.dtype(dtype).name)
        except (TypeError, ValueError):
            known = ", ".join(member.value for member in DType)
            raise CompileError(f"the dtype {dtype} is not supported; use one of {known}") from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype."""
        if self.value in _FROM_ML_DTYPES:
            with importing():
                import ml_dtypes  # noqa: F401  (slow to import; it gives NumPy the name)
        return np.dtype(self.value)

    @cached_property
    def is_half(self) -> builtins.bool:
        """Whether it is a 16-bit float, which arithmetic widens to `f32` and rounds back."""
        return self in (DType.f16, DType.bf16)

    @cached_property
    def is_nibble(self) -> builtins.bool:
        """Whether it is a 4-bit integer, which is stored and converted, and has no arithmetic."""
        return self in (DType.i4, DType.u4)

    @cached_property
    def kind(self) -> str:
        """NumPy's letter for its kind: `b`, `i`, `u` or `f`."""
        return "f" if self.is_half else self.name[0]

    @cached_property
    def itemsize(self) -> int:
        """The bytes that an element takes in memory. A bool or a 4-bit integer takes one."""
        return -(-self.bits // 8)

    @cached_property
    def bits(self) -> int:
        """The width of a value in the IR, which is 1 for a bool."""
        return 1 if self is DType.bool else int(self.name.lstrip("biuf"))

    @cached_property
    def signless(self) -> DType:
        """Its dtype in the IR, where an unsigned integer is a plain integer."""
        return DType[f"i{self.bits}"] if self.kind == "u" else self

    @cached_property
    def container(self) -> DType:
        """The signless dtype that holds its bits in LLVM, which has little support for narrow ones.

        That is `i16` for a 16-bit float. For a 4-bit integer it is `i8`, whose upper half is
        ignored.
        """
        return DType[f"i{8 * self.itemsize}"] if self.is_half or self.is_nibble else self.signless

    @property
    def limits(self) -> tuple[int, int]:
        """An integer's lowest value, and its highest."""
        lowest = -(1 << (self.bits - 1)) if self.kind == "i" else 0
        return lowest, lowest + (1 << self.bits) - 1

    def __getitem__(self, shape: Any) -> TensorSpec:
        sizes = shape if isinstance(shape, tuple) else (shape,)
        return TensorSpec(self, tuple(as_size(size) for size in sizes))

    def __call__(self, value: Any) -> Any:
        """`f32(x)` converts a tensor, a scalar or a number."""
        return value.astype(self.numpy) if hasattr(value, "astype") else self.numpy.type(value)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


_BY_NUMPY = {each.numpy: each for each in DType if each.value not in _FROM_ML_DTYPES}


@dataclass(frozen=True)
class TensorSpec:
    """A dtype with a shape, as `f32[M, 64]` gives."""

    dtype: DType
    """The type of the elements."""
    shape: Shape
    """A size for each dimension."""

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise CompileError(f"a tensor has rank {len(self.shape)}, and the limit is {MAX_RANK}")
        if math.prod(size for size in self.shape if isinstance(size, int)) > _MAX_ELEMENTS:
            raise CompileError(f"a tensor of {self} has too many elements; the limit is 2^59")

    @property
    def count(self) -> Size:
        """The number of elements."""
        return math.prod(self.shape)

    def map(self, function: Callable[[Size], Size]) -> TensorSpec:
        """A copy with `function` applied to each size of the shape."""
        return TensorSpec(self.dtype, tuple(map(function, self.shape)))

    def __repr__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


def check_constant_size(spec: TensorSpec) -> None:
    """Refuses a huge constant, which a file can declare in a few bytes by repeating one value."""
    if estimate(spec.count) * spec.dtype.itemsize > MAX_EXPANDED_BYTES:
        raise CompileError(
            f"a constant {spec} would pass the limit of {MAX_EXPANDED_BYTES >> 30} GiB"
        )
