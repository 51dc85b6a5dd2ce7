"""Takes another library's tensor through DLPack, and gives it bfloat16, which NumPy cannot."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support.dtypes import DType
from ..support.errors import InputError
from .signature import Parameter

_VERSION = (1, 0)
_READ_ONLY, _IS_COPIED = 1, 2
_UINT, BFLOAT = 1, 4
"""DLPack's codes for two kinds of element."""
_FAILURES = (BufferError, RuntimeError, TypeError, ValueError)


class DLTensor(ctypes.Structure):
    """`DLTensor`, with which an unversioned capsule starts."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read_capsule(capsule: Any) -> tuple[DLTensor, int]:
    """Its tensor and its flags. An unversioned capsule has no flags, and its memory is writable."""
    if (name := _capsule_name(capsule)) != b"dltensor_versioned":
        return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it has version {managed.major}, and not {_VERSION[0]}")
    return managed.tensor, managed.flags


def capsule_of(value: Any, parameter: Parameter, **options: Any) -> Any:
    """A tensor's DLPack capsule. For a written input, it must be the tensor's own memory."""
    name, copy = parameter.name, False if parameter.written else None
    try:
        try:
            capsule = value.__dlpack__(max_version=_VERSION, copy=copy, **options)
        except TypeError:  # the protocol's way to find a producer from before its version 1
            capsule = value.__dlpack__(**options)
        _, flags = read_capsule(capsule)
    except _FAILURES as error:
        raise _refusal(parameter, error) from None
    if parameter.written and flags & (_READ_ONLY | _IS_COPIED):
        problem = "is read-only" if flags & _READ_ONLY else "gives DLPack only a copy"
        raise InputError(f"input {name!r} {problem}, and the kernel writes it")
    return capsule


def with_negation_applied(value: Any, parameter: Parameter) -> Any:
    """Applies a lazy negation, which PyTorch keeps as a flag on a view and DLPack drops."""
    if not (hasattr(value, "resolve_neg") and value.is_neg()):
        return value
    if parameter.written:
        raise InputError(
            f"input {parameter.name!r} is a lazily negated view, and the kernel writes it; "
            "pass its resolve_neg()"
        )
    return value.resolve_neg()


def host_array(value: Any, parameter: Parameter) -> np.ndarray:
    """A DLPack tensor on the CPU, as an array that shares its memory."""
    value = with_negation_applied(value, parameter)
    try:
        tensor, _ = read_capsule(capsule := capsule_of(value, parameter))
        # NumPy takes the bits, and then owns the capsule's tensor.
        if is_bfloat := (tensor.code, tensor.bits) == (BFLOAT, 16):
            tensor.code = _UINT
        array = np.from_dlpack(_Exported(capsule))  # pyright: ignore[reportArgumentType]
    except _FAILURES as error:
        raise _refusal(parameter, error) from None
    array = np.asarray(_Writable(array)) if parameter.written else array
    return array.view(DType.bf16.numpy) if is_bfloat else array


class BFloat16Array(np.ndarray):
    """A NumPy array of bfloat16 that other libraries can take through DLPack, with no copy."""

    def __dlpack__(self, /, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if self.dtype != DType.bf16.numpy:  # as after `astype`
            return super().__dlpack__(**options)
        capsule = self.view(np.uint16, np.ndarray).__dlpack__(**options)
        read_capsule(capsule)[0].code = BFLOAT
        return capsule

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False, /
    ) -> Any:
        """What is computed from it is a plain array, or a scalar."""
        return array[()] if return_scalar else array


def _refusal(parameter: Parameter, error: Exception) -> InputError:
    verb = "written" if parameter.written else "read"
    return InputError(f"input {parameter.name!r} cannot be {verb} through DLPack: {error}")


@dataclass(frozen=True)
class _Exported:
    """Hands NumPy a capsule that has been checked."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class _Writable:
    """An array's memory, marked writable. NumPy makes an unversioned capsule's read-only."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}
