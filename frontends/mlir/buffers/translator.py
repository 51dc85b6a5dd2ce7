"""Walks one function of the source, and has a converter emit `loop` ops for each of its ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, UnrankedMemRefType
from xdsl.dialects.func import FuncOp
from xdsl.dialects.utils.dynamic_index_list import get_dynamic_index_list
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from ....dialects import loop
from ....dialects.locations import located_at
from ....dialects.upstream.elements import element_dtype
from ....lang.kernel.arrays import Arrays
from ....lang.kernel.emitter import Emitter
from ....lang.kernel.inferences import Inferences
from ....lang.kernel.operators import KernelTracer
from ....lang.scalar import Scalar
from ....lang.unit import Unit
from ....support.dtypes import DType
from ....support.errors import CompileError
from ....support.sizes import Size, Variable
from ....support.sizes.facts import Condition, equal
from ..scalars import index
from .flows import Flows, yielded
from .memory import Memory
from .memrefs import Memref, Value

Converter = Callable[["Translator", Any], Sequence[Value]]
"""Emits what one op of the source does, and returns its results."""


@dataclass
class Findings:
    """What a later op shows that an earlier one needed. Conversion repeats until it settles."""

    varying: set[tuple[SSAValue, int]] = field(default_factory=set)
    """The fields that change from one iteration to the next, of the memrefs that loops carry."""
    bounds: dict[tuple[SSAValue, int], list[Size | None]] = field(default_factory=dict)
    """For those that are extents, each bound that has been tried. None means that there is none."""
    written: set[BlockArgument] = field(default_factory=set)
    """The arguments that are written, among those for which that must be known beforehand."""

    def __len__(self) -> int:
        return len(self.varying) + len(self.written) + sum(map(len, self.bounds.values()))


@dataclass(frozen=True)
class Program:
    """What the functions of one conversion share."""

    converters: Mapping[str, Converter]
    symbols: Mapping[str, Operation]
    findings: Findings


class _Emitter(Emitter):
    def must_fail(self, condition: Condition) -> bool:
        """Lowerings leave code that never runs, so no check is refused before the call."""
        return False


def dtype_in(type: Attribute) -> DType:
    """Of a scalar, or of the elements of any memref or tensor."""
    return element_dtype(type.element_type if isinstance(type, UnrankedMemRefType) else type)


class Translator:
    """Holds what stands for each value of the source. It runs while `tracer` is active."""

    def __init__(
        self, program: Program, source: FuncOp, block: Block, symbols: Iterable[Variable]
    ) -> None:
        self.program, self.flows = program, Flows(source)
        self.emitter = _Emitter(block, symbols, ())
        self.emitter.location = source.location
        self.tracer = KernelTracer(Unit({}), Arrays(self.emitter, Inferences()))
        self.memory = Memory(self.emitter)
        self.values: dict[SSAValue, Value] = {}
        self.nests: list[loop.ForOp] = []
        """Those that stand for operations on whole memrefs, and are to become stages."""
        self.iteration: Sequence[Size] = ()
        """The indices of the structured op whose body is being converted."""

    def scalar(self, value: SSAValue | int) -> Scalar:
        found = index(value) if isinstance(value, int) else self.values[value]
        if not isinstance(found, Scalar):
            raise CompileError(f"expected a scalar, but got {found.spec}")
        return found

    def scalars(self, values: Iterable[SSAValue | int]) -> list[Scalar]:
        return [*map(self.scalar, values)]

    def mixed(self, numbers: DenseArrayBase[Any], values: Sequence[SSAValue]) -> list[Scalar]:
        """A list such as `[4, %n]`, which an op holds as its numbers and its values."""
        if (marks := numbers.get_values().count(DYNAMIC_INDEX)) != len(values):
            raise CompileError(f"a list has places for {marks} values, but there are {len(values)}")
        return self.scalars(get_dynamic_index_list(numbers.get_values(), values, DYNAMIC_INDEX))

    def memref(self, value: SSAValue) -> Memref:
        if not isinstance(found := self.values[value], Memref):
            raise CompileError(f"expected a memref, but got {value.type}")
        return found

    def run(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Converts a region into the present scope. Returns the operands of its terminator."""
        for block in region.blocks:
            self.values.update(zip(block.args, arguments, strict=True))
            for op in list(block.ops)[:-1]:
                outer, self.emitter.location = self.emitter.location, op.location
                with located_at(op):
                    self._convert(op)
                self.emitter.location = outer
        return [self.values[value] for value in yielded(region)]

    def _convert(self, op: Operation) -> None:
        for allocation in self.flows.escaping[op]:
            count = 1 + len(self.flows.holders(allocation))
            self.memory.reserve(allocation, dtype_in(allocation.type), count)
        found = self.program.converters[op.name](self, op)
        if len(found) != len(op.results):
            raise CompileError(f"{op.name} must have {len(found)} results")
        for result, value in zip(op.results, found, strict=True):
            self.values[result] = self._as_type(value, result.type)

    def _as_type(self, value: Value, type: Any) -> Value:
        """Checks a result against its type, whose fixed sizes it then has."""
        shape = type.get_shape() if hasattr(type, "get_shape") else None
        found = value.dtype if isinstance(value, Scalar) else value.spec
        is_scalar = shape is None and not isinstance(type, UnrankedMemRefType)
        if value.dtype is not dtype_in(type) or isinstance(value, Scalar) != is_scalar:
            raise CompileError(f"the result is {found}, but is declared as {type}")
        if isinstance(value, Scalar):
            return self.emitter.shortened(value)
        if shape is None:
            return value
        if len(shape) != len(value.shape):
            raise CompileError(f"the result is {found}, but is declared as {type}")
        fixed = tuple(
            x if n == DYNAMIC_INDEX else n for x, n in zip(value.shape, shape, strict=True)
        )
        self.emitter.require(map(equal, value.shape, fixed), f"a memref is not of the type {type}")
        return replace(value, shape=fixed)
