"""What each upstream value has become, while a function is converted op by op.

A conversion pattern is a function from an op and its `Scope` to the op's new results. It traces
them as an operator's author would, so each `?` in a type becomes the size that flows there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, TensorType
from xdsl.dialects.utils import get_dynamic_index_list
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ....dialects.compute.expressions import Check, Expr, Load, map_loads
from ....dialects.locations import located_at, place_of
from ....dialects.upstream.elements import element_dtype
from ....lang.compute import compute
from ....lang.indexing import trusted_element
from ....lang.measure import measure
from ....lang.scalar import Scalar, as_scalar
from ....lang.tensor import Tensor, as_tensor, value_of
from ....lang.tracer import Tracer
from ....support.dtypes import DType, TensorSpec
from ....support.errors import CompileError
from ....support.sizes import Shape, Size
from ....support.sizes.facts import Condition, equal
from ..scalars import constant, index


@dataclass(frozen=True)
class Splat:
    """A tensor with one value all over. Its readers use the value, so it is seldom stored."""

    shape: Shape
    element: Scalar

    @property
    def dtype(self) -> DType:
        return self.element.dtype


Converted = Tensor | Splat | Scalar
"""A scalar is an expression, which each stage that uses it computes for itself."""
ConversionPattern = Callable[[Any, "Scope"], Converted | Sequence[Converted]]


@dataclass
class Conversion:
    """What all the scopes of one module share."""

    patterns: Mapping[str, ConversionPattern]
    """By the name of the op that each matches."""
    symbols: Mapping[str, Operation]
    op: Operation
    """The one that is being converted."""
    callers: tuple[str, ...] = ()
    assertions: list[tuple[Scalar, str]] = field(default_factory=list)
    """Those met in the body of a stage, until `asserting` joins them to an element."""


class Scope:
    """The values of one block. It may also read those of the blocks around it."""

    def __init__(self, conversion: Conversion, outer: Scope | None = None) -> None:
        self.conversion, self._outer, self._tracer = conversion, outer, Tracer.current()
        self._values: dict[SSAValue, Converted] = {}
        self._measured: dict[tuple[Expr, bool], Size] = dict(outer._measured) if outer else {}
        self.loop_indices: Sequence[Scalar] = outer.loop_indices if outer else ()
        """Those of the structured op whose body this is in."""

    def inner(self) -> Scope:
        """A scope that sees this one's values from whatever is being traced now."""
        return Scope(self.conversion, self)

    def run(self, block: Block, arguments: Sequence[Converted] = ()) -> list[Converted]:
        """Converts a block's ops, and returns what its terminator passes on."""
        around, (*ops, end) = self.conversion.op, block.ops
        self._bind(block.args, arguments)
        for op in ops:
            self.conversion.op = op
            with located_at(op):
                if op.name not in self.conversion.patterns:
                    raise self.error("it does not belong here")
                results = self.conversion.patterns[op.name](op, self)
                self._bind(op.results, results if isinstance(results, list | tuple) else [results])
        self.conversion.op = around
        return [self[x] for x in end.operands]

    def _bind(self, values: Sequence[SSAValue], converted: Sequence[Any]) -> None:
        if len(values) != len(converted):
            raise self.error(f"expected {len(values)} values, but got {len(converted)}")
        for value, each in zip(values, converted, strict=True):
            self._require_type(each, value.type)
            self._values[value] = each

    def _require_type(self, value: Converted, type: Attribute) -> None:
        found = None if isinstance(value, Scalar) else value.shape
        declared = type.get_shape() if isinstance(type, TensorType) else None
        ranks = (None if shape is None else len(shape) for shape in (found, declared))
        is_alike = len({*ranks}) == 1 and value.dtype is element_dtype(type)
        if not is_alike or found != declared:
            reason = f"{TensorSpec(value.dtype, found or ())} must have the type {type}"
            if not is_alike:
                raise self.error(reason)
            for size, wanted in zip(found or (), declared or (), strict=True):
                if wanted != DYNAMIC_INDEX:
                    self.require(equal(size, wanted), reason)

    def __getitem__(self, value: SSAValue) -> Converted:
        if value not in self._values:
            assert self._outer is not None
            found = self._outer[value]
            self._values[value] = (
                found if self._outer._tracer is self._tracer else self.captured(found)
            )
        return self._values[value]

    def captured(self, value: Any) -> Any:
        """An outer scalar or splat, with what it reads passed into this branch or loop."""

        def own(load: Load) -> Load:
            is_own = load.source.tracer is self._tracer
            return load if is_own else replace(load, source=self._tracer.capture(load.source))

        if isinstance(value, Splat):
            return replace(value, element=self.captured(value.element))
        return (
            replace(value, expr=map_loads(value.expr, own)) if isinstance(value, Scalar) else value
        )

    # Rules

    def error(self, message: str) -> CompileError:
        """An error about the op that is being converted."""
        return CompileError(f"{self.conversion.op.name}: {message}")

    def require(self, condition: Condition, reason: str) -> None:
        """Settles one of the op's rules now if it can, and otherwise has each call check it."""
        if self._tracer.facts.refutes(condition):
            raise self.error(reason)
        op = self.conversion.op
        place = place_of(op)
        self._tracer.require(condition, f"{place}: " * bool(place) + f"{op.name}: {reason}")

    def asserting(self, element: Callable[[], Scalar]) -> Scalar:
        """An element, which also checks the assertions that were met in computing it."""
        pending = self.conversion.assertions
        earlier, value = len(pending), element()
        for test, message in pending[earlier:]:
            value = replace(value, expr=Check(value.expr.dtype, test.expr, value.expr, message))
        del pending[earlier:]
        return value

    def common_shape(self, values: Sequence[SSAValue]) -> Shape:
        """That of tensors which must agree."""
        first, *others = map(self.shape, values)
        for shape in others:
            reason = f"the shapes {list(first)} and {list(shape)} must be equal"
            if len(shape) != len(first):
                raise self.error(reason)
            for a, b in zip(first, shape, strict=True):
                self.require(equal(a, b), reason)
        return self.shape(values[0])

    # Reading values

    def scalar(self, value: SSAValue | int) -> Scalar:
        found = index(value) if isinstance(value, int) else self[value]
        if not isinstance(found, Scalar):
            raise self.error("expected a scalar, but got a tensor")
        return found

    def shape(self, value: SSAValue) -> Shape:
        found = self[value]
        return (
            () if isinstance(found, Scalar) else (*map(self._tracer.facts.simplify, found.shape),)
        )

    def tensor(self, value: SSAValue) -> Tensor:
        return stored(self[value])

    def element(self, value: SSAValue, position: Sequence[Any]) -> Scalar:
        """The caller vouches that the position is in range. A scalar is its own only element."""
        return element_of(self[value], position)

    def size(self, value: SSAValue | int | Scalar, *, signed: bool = False) -> Size:
        """An integer as a size. If data decides it, the program measures it at this point."""
        number = (value if isinstance(value, Scalar) else self.scalar(value)).astype(DType.i64)
        if (known := number.size if number.constant is None else int(number.constant)) is not None:
            return known
        if (key := (number.expr, signed)) not in self._measured:
            (self._measured[key],) = measure(stored(number), signed=signed)
        return self._measured[key]

    def sizes(
        self, numbers: DenseArrayBase[Any] | Sequence[int], values: Sequence[SSAValue], **sign: bool
    ) -> Shape:
        """A list in which `values` fill the places that `numbers` leave open."""
        listed: Any = numbers.get_values() if isinstance(numbers, DenseArrayBase) else numbers
        if listed.count(DYNAMIC_INDEX) != len(values):
            raise self.error(f"expected {listed.count(DYNAMIC_INDEX)} sizes, but got {len(values)}")
        return tuple(
            self.size(x, **sign) for x in get_dynamic_index_list(listed, values, DYNAMIC_INDEX)
        )


def stored(value: Converted) -> Tensor:
    """As a tensor of the graph. A scalar gets rank 0."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Splat):
        return compute(value.shape, lambda *at: value.element)
    if value.constant is not None:
        return as_tensor(np.array(value.constant, value.dtype.numpy))
    return (
        compute((), lambda: value)
        if value.size is None
        else as_tensor(np.array(value.size, object))
    )


def element_of(value: Converted, position: Sequence[Any]) -> Scalar:
    """An element that the caller knows to be in range."""
    if not isinstance(value, Tensor):
        return value.element if isinstance(value, Splat) else value
    source, point = value_of(value), [as_scalar(each).size for each in position]
    numbers = tuple(each for each in point if isinstance(each, int))
    if source.known is None or len(numbers) < len(point):
        return trusted_element(source, position)
    if not all(0 <= n < extent for n, extent in zip(numbers, source.known.shape, strict=True)):
        return constant(np.zeros((), value.dtype.numpy))  # in a loop that never runs
    known: Any = source.known[numbers]
    return index(known).astype(value.dtype) if source.known.dtype == object else constant(known)
