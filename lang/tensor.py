"""The tensors that graphs and operators are traced with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.process.forks import importing
from ..support.sizes import Shape, Size
from ..support.sizes.comparisons import Comparison
from .indexing import checked_element, padded_element
from .scalar import Scalar
from .subscripts import Selection, without_masks
from .tracer import Tracer, Value

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
"""The revisions of the Python array API standard that code may ask a tensor for."""

DEVICE = "target"
"""The one device, as the standard sees it: whatever the program is compiled for."""


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **named: _call(name, self, *arguments, **named)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: _call(name, other, self)


def _call(name: str, *arguments: Any, **named: Any) -> Any:
    return Tracer.current().library[name](*arguments, **named)


class Tensor:
    """An immutable array whose contents come at run time. It has NumPy's operators and slicing."""

    __array_ufunc__ = None  # an array on the left defers to the reflected operators

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def dtype(self) -> DType:
        return self._value.spec.dtype

    @property
    def shape(self) -> Shape:
        tracer, shape = self._value.tracer, self._value.spec.shape
        return tuple(map(tracer.facts.simplify, shape)) if tracer else shape

    @property
    def ndim(self) -> int:
        return len(self._value.spec.shape)

    @property
    def size(self) -> Size:
        return TensorSpec(self.dtype, self.shape).count

    @property
    def T(self) -> Tensor:  # noqa: N802
        return _call("transpose", self)

    @property
    def mT(self) -> Tensor:  # noqa: N802
        return _call("matrix_transpose", self)

    @property
    def device(self) -> str:
        return DEVICE

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        check_device(device)
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """`lamina.array_api`, which has the functions of the Python array API standard."""
        if api_version not in (None, *API_VERSIONS):
            known = ", ".join(API_VERSIONS)
            raise CompileError(f"the array API's version is one of {known}, not {api_version!r}")
        with importing():  # it is built on the operators, which are built on this class
            return import_module("..array_api", __package__)

    def flatten(self) -> Tensor:
        return self.ravel().copy()

    def reshape(self, *shape: Any) -> Tensor:
        return _call("reshape", self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Tensor:
        return _call("transpose", self, _unpacked(axes) or None)

    def get(self, indices: Sequence[Any], fill: float) -> Scalar:
        """Inside `compute`: an element, or `fill` where the indices lie outside the tensor."""
        return padded_element(value_of(self), indices, fill)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        positions = all(isinstance(index, Size | np.integer) for index in key)
        if any(isinstance(index, Scalar) for index in key) or (
            positions and len(key) == self.ndim and Tracer.in_body()
        ):
            return checked_element(value_of(self), key)
        return self.subscript(key)

    def subscript(self, key: tuple[Any, ...]) -> Tensor:
        """`self[key]` as a tensor, by NumPy's rules for slices, integer arrays and masks."""
        return Selection.of(*without_masks(self, [*map(as_index, key)], _coordinates)).taken()

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise CompileError("a tensor cannot be changed; build a new one, as with ops.where")

    def __len__(self) -> int:
        if not self.ndim:
            raise CompileError("a tensor of rank 0 has no length")
        return len(range(self.shape[0]))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def _unknown(self, *_: Any, **__: Any) -> NoReturn:
        raise CompileError("a tensor's values are known only at run time; use the functions of ops")

    __bool__ = __float__ = __int__ = __array__ = _unknown

    def __repr__(self) -> str:
        return repr(TensorSpec(self.dtype, self.shape))

    astype, sum, prod = _method("astype"), _method("sum"), _method("prod")
    mean, max, min, copy = _method("mean"), _method("max"), _method("min"), _method("copy")
    std, var, any, all = _method("std"), _method("var"), _method("any"), _method("all")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    cumsum, cumprod, clip = _method("cumsum"), _method("cumprod"), _method("clip")
    dot, diagonal, trace = _method("dot"), _method("diagonal"), _method("trace")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _method("right_shift"), _reflected("right_shift")
    __lt__, __gt__ = _method("less"), _method("greater")
    __le__, __ge__ = _method("less_equal"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # pyright: ignore[reportAssignmentType]
    __neg__, __abs__, __invert__ = _method("negative"), _method("absolute"), _method("invert")
    __pos__ = copy


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def _coordinates(mask: Tensor) -> Sequence[Tensor]:
    return mask.__array_namespace__().nonzero(mask)


def as_index(index: Any) -> Any:
    """An entry of a key, with a tensor for a list or an array."""
    if isinstance(index, list) and not index:
        return as_tensor(np.empty(0, np.int64))
    return as_tensor(index) if isinstance(index, np.ndarray | list) else index


def check_device(device: Any) -> None:
    """Refuses a device other than `DEVICE`. None stands for that one."""
    if device not in (None, DEVICE):
        raise CompileError(
            f"a traced tensor cannot move to the device {device!r}; give lm.compile a target"
        )


def value_of(tensor: Tensor) -> Value:
    value, tracer = tensor._value, Tracer.current()
    return value if value.tracer is tracer else tracer.capture(value)


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """Makes a constant tensor from an array, or from nested lists of numbers or sizes.

    A tensor is returned as it is, or converted if a `dtype` is given.
    """
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    if isinstance(value, Comparison):
        sides = (as_tensor(each) for each in value.operands)
        return as_tensor(value.function(*sides), dtype)
    dtype = None if dtype is None else DType.of(dtype)
    array = np.array(value)
    if dtype is DType.u64 and array.dtype.kind == "f" and isinstance(value, list | tuple):
        # NumPy rounds a list of integers to floats if only some of them need a uint64.
        if all(isinstance(x, int) and x >= 0 for x in np.array(value, object).flat):
            array = np.array(value, np.uint64)
    if array.dtype == object and not all(isinstance(element, Size) for element in array.flat):
        raise CompileError(f"expected a tensor or an array, not {type(value).__name__}")
    tensor = Tensor(Tracer.current().constant(array))
    return tensor if dtype in (None, tensor.dtype) else tensor.astype(dtype)
