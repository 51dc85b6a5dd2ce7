"""Arrays in a CUDA device's memory, which come and go through DLPack with no copy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...support.dtypes import DType
from ...support.errors import DeviceError, InputError
from ..arguments import check_form
from ..dlpack import BFLOAT, capsule_of, read_capsule, with_negation_applied
from ..signature import Parameter
from .cuda import Cuda

_CUDA, _CUDA_MANAGED = 2, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_NO_STREAM, _DEFAULT_STREAM, _PER_THREAD_STREAM = -1, 1, 2
_ADVICE = "give it to torch.from_dlpack or cupy.from_dlpack first"


def is_on_gpu(value: Any) -> bool:
    locate = None if type(value) is np.ndarray else getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_CUDA, _CUDA_MANAGED)


@dataclass(frozen=True, eq=False)
class GpuArray:
    """A dense array on the GPU, for `torch.from_dlpack`, `cupy.from_dlpack` or a program."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _address: int
    _owner: Any = None
    _streams: set[int] = field(default_factory=set)
    """The streams on which other libraries use it."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}{list(self.shape)})"

    def __reduce__(self) -> NoReturn:
        """Refuses, since a copy would have the address but not keep the memory alive."""
        raise TypeError(f"a GpuArray cannot be copied or pickled; {_ADVICE}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"a GpuArray is not in the host's memory; {_ADVICE}")

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, Cuda.ORDINAL

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports the array. No stream has to wait, since the call that made it has finished."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is shared where it is; its consumer can copy it")
        if stream != _NO_STREAM:
            # The default stream waits for each thread's, whose handle means nothing on another.
            is_default = not stream or stream == _PER_THREAD_STREAM
            self._streams.add(_DEFAULT_STREAM if is_default else int(stream))
        # NumPy makes the capsule, since a deleter that is written in Python cannot be safe.
        is_bfloat = self.dtype == DType.bf16.numpy
        described = np.asarray(_ArrayInterface(self, "u2" if is_bfloat else self.dtype.str))
        tensor, _ = read_capsule(capsule := described.__dlpack__(max_version=max_version))
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = BFLOAT if is_bfloat else tensor.code
        return capsule


class _ArrayInterface:
    """Shows NumPy an array on the GPU as if it were the host's. Nothing may read it."""

    def __init__(self, array: GpuArray, dtype: str) -> None:
        self.array = array
        self.__array_interface__ = {
            "shape": array.shape,
            "typestr": np.dtype(dtype).str,
            "data": (array._address, False),
            "version": 3,
        }


def address_of(array: GpuArray) -> int:
    return array._address


def empty(driver: Cuda, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
    array = GpuArray(shape, dtype, driver.allocate(math.prod(shape) * dtype.itemsize))
    driver.when_dropped(array, partial(driver.take_back, array._address, array._streams))
    return array


def borrow(value: Any, parameter: Parameter, driver: Cuda) -> GpuArray:
    """Takes another library's tensor on the GPU, with no copy.

    That library makes the driver's stream wait for whatever is still writing the tensor.
    """
    name = parameter.name
    if isinstance(value, GpuArray) and not driver.follow(value._streams):
        raise DeviceError(f"input {name!r} is shared with a stream that is capturing a graph")
    if (ordinal := value.__dlpack_device__()[1]) != Cuda.ORDINAL:
        raise InputError(
            f"input {name!r} is on GPU {ordinal}, and the program runs on {Cuda.ORDINAL}; "
            "CUDA_VISIBLE_DEVICES chooses which that is"
        )
    capsule = capsule_of(
        with_negation_applied(value, parameter), parameter, stream=int(driver.stream)
    )
    tensor, _ = read_capsule(capsule)
    shape, kind = tuple(tensor.shape[: tensor.ndim]), _KINDS.get(tensor.code, "unknown")
    dtype = kind if kind == "bool" else f"{kind}{tensor.bits}"
    check_form(dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}", shape, parameter)
    array = GpuArray(shape, parameter.spec.dtype.numpy, tensor.data + tensor.byte_offset, capsule)
    steps = enumerate(tensor.strides[: tensor.ndim] if tensor.strides else ())
    is_dense = all(shape[n] == 1 or step == math.prod(shape[n + 1 :]) for n, step in steps)
    if array.nbytes and (not is_dense or array._address % array.dtype.itemsize):
        raise InputError(f"input {name!r} is on the GPU, so it must be contiguous and aligned")
    return array
