"""The standard's questions about dtypes, and about the namespace itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes

from ..lang.scalar import promote
from ..lang.tensor import DEVICE, Tensor, check_device
from ..ops.arguments import check_choice
from ..support.dtypes import MAX_RANK, DType
from ..support.errors import CompileError
from ..support.sizes import Size

_Kind = DType | str | tuple[DType | str, ...]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "",
    "numeric": "iuf",
}
"""The standard's name for each family of dtypes, and NumPy's letters for its members."""


def _dtype_of(value: Tensor | DType) -> DType:
    return value.dtype if isinstance(value, Tensor) else DType.of(value)


def isdtype(dtype: DType, kind: _Kind) -> bool:
    """Whether `dtype` is of this kind, such as "integral", or of one of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return DType.of(dtype) is DType.of(kind)
    check_choice("a kind of dtype", kind, _KINDS)
    return DType.of(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on these tensors, dtypes and numbers."""
    numbers = [x for x in arrays_and_dtypes if isinstance(x, Size | float)]
    typed = [_dtype_of(x)(0) for x in arrays_and_dtypes if not isinstance(x, Size | float)]
    if not typed:
        raise CompileError("result_type needs a tensor or a dtype")
    return promote(*typed, *numbers)[0].dtype


def can_cast(from_: Tensor | DType, to: DType, /) -> bool:
    """Whether the standard promotes one dtype to the other. It never does across kinds."""
    source, target = _dtype_of(from_), DType.of(to)
    is_same_kind = source.kind == target.kind or {source.kind, target.kind} == {"i", "u"}
    return is_same_kind and result_type(source, target) is target


@dataclass(frozen=True)
class FloatLimits:
    """What `finfo` gives. `eps` is the gap between 1 and the next float."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerLimits:
    """What `iinfo` gives."""

    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Tensor | DType, /) -> FloatLimits:
    """The limits of a dtype of floats."""
    if (dtype := _dtype_of(type)).kind != "f":
        raise CompileError(f"finfo takes floats, not {dtype}")
    info = ml_dtypes.finfo(dtype.numpy)  # which, unlike NumPy's, knows bfloat16
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatLimits(dtype.bits, *limits, dtype=dtype)


def iinfo(type: Tensor | DType, /) -> IntegerLimits:
    """The limits of a dtype of integers."""
    if (dtype := _dtype_of(type)).kind not in "iu":
        raise CompileError(f"iinfo takes integers, not {dtype}")
    lowest, highest = dtype.limits
    return IntegerLimits(dtype.bits, highest, lowest, dtype)


class NamespaceInfo:
    """What `__array_namespace_info__()` gives: the features, devices and dtypes that exist."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which of the standard's optional features work, and the highest rank."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """The device of every traced tensor."""
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        """The one device."""
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python's numbers and positions get."""
        check_device(device)
        return {"real floating": DType.f64, "integral": DType.i64, "indexing": DType.i64}

    def dtypes(self, *, device: Any = None, kind: _Kind | None = None) -> dict[str, DType]:
        """By name, the standard's dtypes that Lamina has, or those of one `kind`."""
        check_device(device)
        standard = (dtype for dtype in DType if not (dtype.is_half or dtype.is_nibble))
        return {dtype.value: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
