"""What a converter works with: the tensor for each value, and the means to trace a region."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, SymbolRefAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, Region, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.locations import located_at
from ...dialects.upstream.elements import element_dtype
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...ops.shapes import require_equal
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Shape, Size


@dataclass(frozen=True)
class Broadcast:
    """A tensor that is yet to be repeated to `shape`. An elementwise op reads it as it is."""

    tensor: Tensor
    shape: Shape


Converter = Callable[[Any, "Scope"], Any]
"""Takes an op, and gives a `Tensor` or a `Broadcast` for each of its results."""
F = TypeVar("F", bound=Converter)


class Table(dict[str, Converter]):
    """Converters, by an op's name or by `@` and a custom call's target."""

    def converts(self, *keys: type[Operation] | str) -> Callable[[F], F]:
        """Adds the function that it decorates."""

        def add(converter: F) -> F:
            self.update({key if isinstance(key, str) else key.name: converter for key in keys})
            return converter

        return add


def key_of(op: Operation) -> str:
    """Under which a `Table` has its converter."""
    return f"@{op.call_target_name.data}" if isinstance(op, hlo.CustomCallOp) else op.name


def dtype_of(value: SSAValue) -> DType:
    """That of its declared elements."""
    return element_dtype(value.type)


def declared_shape(value: SSAValue) -> tuple[int, ...]:
    """It has `DYNAMIC_INDEX` for each `?`."""
    assert isinstance(value.type, TensorType)
    return value.type.get_shape()


def fixed_shape(value: SSAValue) -> tuple[int, ...]:
    """For an op that has only its type to go by."""
    if DYNAMIC_INDEX in (shape := declared_shape(value)):
        raise CompileError(f"the result needs a fixed shape, and not that of {value.type}")
    return shape


def maker(value: SSAValue, *names: str) -> Any:
    """The op that gives the value, if it has one of these names."""
    return value.op if isinstance(value, OpResult) and value.op.name in names else None


def returned(region: Region) -> Sequence[SSAValue]:
    """The operands of its last op."""
    assert region.block.last_op is not None
    return region.block.last_op.operands


class Scope:
    """The tensors that stand for one function's values, while it is traced."""

    def __init__(
        self, converters: Mapping[str, Converter], functions: Mapping[str, FuncOp], op: Operation
    ) -> None:
        self._converters, self._functions = converters, functions
        self._values: dict[SSAValue, Broadcast] = {}
        self.op = op
        """The one being converted, whose location the new ops get."""
        self.counters: dict[SSAValue, Size] = {}
        """The values that count a loop's steps, as sizes."""

    def __getitem__(self, value: SSAValue) -> Tensor:
        x, shape = self._values[value].tensor, self._values[value].shape
        return x if x.shape == shape else ops.broadcast_to(x, shape)

    def __setitem__(self, value: SSAValue, result: Tensor | Broadcast) -> None:
        """Requires that the result has the value's type."""
        found = result if isinstance(result, Broadcast) else Broadcast(result, result.shape)
        declared, dtype = declared_shape(value), found.tensor.dtype
        reason = f"{self.op.name} gives {dtype[found.shape]}, but is declared to give {value.type}"
        if dtype is not dtype_of(value) or len(declared) != len(found.shape):
            raise CompileError(reason)
        for extent, size in zip(declared, found.shape, strict=True):
            if extent not in (DYNAMIC_INDEX, size):
                require_equal(size, extent, reason)
        self._values[value] = found

    def each(self, values: Sequence[SSAValue]) -> list[Tensor]:
        """The tensors for several values."""
        return [self[value] for value in values]

    def unexpanded(self, value: SSAValue) -> Broadcast:
        """Its tensor, before any broadcast."""
        return self._values[value]

    def contents(self, value: SSAValue) -> np.ndarray | None:
        """Its elements before any broadcast, if they are known now. They may be sizes."""
        found = self._values.get(value)
        return None if found is None else found.tensor._value.known

    def number(self, value: SSAValue) -> Any:
        """The number or the size that all its elements are, if that is known now."""
        known = self.contents(value)
        return known.item() if known is not None and known.size == 1 else None

    def sizes(self, value: SSAValue, *, signed: bool = False) -> list[Size]:
        """A size for each of its elements. One that data decides is found as the program runs."""
        return measure(self[value], signed=signed)

    def integers(self, value: SSAValue, what: str) -> list[int]:
        """Its elements, which must be constants."""
        found = [size for size in self.sizes(value) if isinstance(size, int)]
        if len(found) != self[value].size:
            raise CompileError(f"{what} must be constants")
        return found

    def called_by(self, op: hlo.CustomCallOp) -> Region:
        """The body of the one function that a custom call names."""
        match list(op.called_computations or ()):
            case [SymbolRefAttr() as name] if name.string_value() in self._functions:
                return self._functions[name.string_value()].body
        raise CompileError(f"{key_of(op)} must name one function in called_computations")

    def run(self, region: Region, arguments: Sequence[Tensor | Broadcast]) -> list[Tensor]:
        """Traces a region, and gives its results."""
        self.enter(region, arguments)
        return self.each(returned(region))

    def enter(
        self,
        region: Region,
        arguments: Sequence[Tensor | Broadcast],
        skipped: Sequence[Operation] = (),
    ) -> None:
        """Traces a region's ops, but for the `skipped` ones."""
        outer = self.op
        for value, tensor in zip(region.block.args, arguments, strict=True):
            self[value] = tensor
        for op in list(region.block.ops)[:-1]:
            if op not in skipped:
                self.op = op
                with located_at(op):
                    self._convert(op)
        self.op = outer

    def _convert(self, op: Operation) -> None:
        if (converter := self._converters.get(key_of(op))) is None:
            raise CompileError(f"{op.name} cannot be inside a function")
        shapes = [*map(declared_shape, op.results)]
        try:
            if shapes and all(0 in x and DYNAMIC_INDEX not in x for x in shapes):
                results = [*map(ops.zeros, shapes, map(dtype_of, op.results))]
            else:
                results = converter(op, self)
            results = results if isinstance(results, list | tuple) else [results]
            for value, result in zip(op.results, results, strict=True):
                self[value] = result
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # As in the library: a converter leaves it to Python to find an axis that is not there.
            types = ", ".join(map(str, op.operand_types))
            message = f"the attributes of {key_of(op)} do not fit its operands ({types}): {error}"
            raise CompileError(message) from error
