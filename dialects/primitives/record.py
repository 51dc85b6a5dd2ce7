"""`Primitive`: one record that holds all that the compiler knows of a scalar operation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any, Concatenate, TypeVar

import numpy as np
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import Condition, Facts
from ..scalars import unpack_type
from ..shortcuts import create
from .forms import Approximation, CForm, LLVMForm


@dataclass(frozen=True)
class Spelling:
    """The op that stands for a primitive in the IR."""

    op: type[Operation]
    properties: Mapping[str, Attribute] = field(default_factory=dict[str, Attribute])
    """The values of properties that tell this primitive from others with the same op."""
    result: int = 0
    """Which of the op's results it is. Any before it have the type of the operands."""

    def matches(self, op: Operation) -> bool:
        return self.properties.items() <= op.properties.items()

    def build(self, operands: Sequence[SSAValue], type: Attribute) -> OpResult:
        """The result of a new op, which is in no block yet."""
        if not self.result:
            return create(self.op, operands, type, self.properties).results[0]
        types = [operands[0].type] * self.result + [type]
        op = self.op.create(operands=operands, result_types=types, properties=self.properties)
        return op.results[self.result]


@dataclass(frozen=True)
class TypeRule:
    """Which signless dtypes a primitive takes and gives."""

    description: str
    """What it takes, for an error."""
    results: Callable[..., Collection[DType]]
    """The dtypes that the result may have, given the operands'. None if it does not take those."""

    @staticmethod
    def uniform(description: str, dtypes: Collection[DType]) -> TypeRule:
        """The operands and the result have one dtype, which is among these."""

        def results(first: DType, *others: DType) -> Collection[DType]:
            return (first,) if first in dtypes and others.count(first) == len(others) else ()

        return TypeRule(description, results)


FLOAT_DTYPES = (DType.f32, DType.f64)
INTEGER_DTYPES = (DType.bool, DType.i8, DType.i16, DType.i32, DType.i64)

FLOATS = TypeRule.uniform("floats", FLOAT_DTYPES)
INTEGERS = TypeRule.uniform("integers", INTEGER_DTYPES)
WIDE_INTEGERS = TypeRule.uniform("integers wider than i1", INTEGER_DTYPES[1:])


class Signedness(Enum):
    """How a primitive reads the bits of an integer. With a sign, a true `i1` is -1."""

    SIGNED = auto()
    UNSIGNED = auto()
    EITHER = auto()


@dataclass(frozen=True)
class PrimitiveDeclaration:
    """The part of an author's primitive that IR text can hold."""

    name: str
    operands: tuple[DType, ...]
    result: DType
    forms: tuple[tuple[str, str], ...]
    """By language, a form's text. Under `python` is the full name of one that is a function."""
    fingerprint: str | None = field(default=None, compare=False)
    """What stands for its Python code in the cache's key. With None, it is never cached."""


Form = TypeVar("Form", bound=Callable[..., Any])
SizeRule = Callable[Concatenate[Facts, ...], Size | None]
"""`rule(facts, *operands)` gives the result as a size, or None if the facts do not settle it."""


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """A pure function of scalars, with its types, its evaluator and its form for each back end.

    Expressions refer to the record by identity. Passes read its fields, and know no primitive by
    name.
    """

    name: str
    """Its name in errors and in a reduction's syntax, such as `addf`."""
    spelling: Spelling
    """The op that stands for it in the IR."""
    types: TypeRule
    """The dtypes that it takes and gives."""
    evaluator: Callable[..., Any] | None
    """The function on NumPy arrays, whose integers have the primitive's signedness.

    Only a primitive that was read from text, and is not defined in this process, has none.
    """
    _: KW_ONLY
    declaration: PrimitiveDeclaration | None = None
    """How the IR describes it, if it is an author's."""
    also_spelled: tuple[Spelling, ...] = ()
    """Upstream's ops of the same meaning, which Lamina reads and does not write."""
    signedness: Signedness = Signedness.EITHER
    """Whether it reads integers as signed, as unsigned, or works alike for both."""
    is_conversion: bool = False
    """Whether each use chooses the result's dtype, which the evaluator then takes last."""

    llvm: LLVMForm | None = None
    """Builds it from LLVM instructions."""
    ptx: LLVMForm | None = None
    """Takes the place of `llvm` on NVIDIA's GPUs, if they need another form."""
    c: CForm | None = None
    """Writes it as a C expression."""
    opencl: CForm | None = None
    """Takes the place of `c` in OpenCL C, if that needs another form."""
    vectorizes: bool = True
    """Whether the `llvm` form takes vectors. A call of the math library does not."""
    cost: int = 1
    """About how many additions take as long, if it vectorizes. It decides what is recomputed."""
    approximation: Approximation | None = None
    """What `loop-expand-math` writes in its place."""

    identity: Callable[[int], float] | None = None
    """If it can reduce: the value that a reduction starts from, given its number of bits."""
    llvm_reduction: LLVMForm | None = None
    """Combines the lanes of one vector."""
    accumulates_by: Primitive | None = None
    """The combiner by which its last operand joins the result, as `addf` for `fma`."""
    fused: Primitive | None = None
    """The same function with one more operand, which it accumulates: `fma` for `mulf`."""

    is_steep: bool = False
    """Whether a tiny change in a float can move it far: it jumps, or its slope has no bound."""
    is_comparison: bool = False
    """Whether it compares its operands, and gives a bool."""
    relation: Callable[[Size, Size], Condition] | None = None
    """For a comparison: gives the condition under which it is true of two sizes."""
    on_sizes: SizeRule | None = None
    """Its value on sizes, which lets a model's arithmetic on shapes stay symbolic."""

    def __repr__(self) -> str:
        return self.name

    def form(self, language: str, *choices: Form | None) -> Form:
        """The first of these forms that is not None. If all are, the error names the language."""
        found = next(filter(None, choices), None)
        if found is None:
            raise CompileError(f"the primitive '{self.name}' has no form for {language}")
        return found

    def verify(self, operands: Sequence[Attribute], result: Attribute) -> None:
        """Checks the types of a use. They are all scalars, or all vectors of one length."""
        dtypes, lanes = zip(*map(unpack_type, (*operands, result)), strict=True)
        if dtypes[-1] not in self.types.results(*dtypes[:-1]):
            found = f"{', '.join(map(str, operands))} -> {result}"
            raise VerifyException(f"'{self.name}' takes {self.types.description}, not {found}")
        if len(set(lanes)) > 1:
            raise VerifyException(f"'{self.name}' takes only scalars, or vectors of one length")
        if lanes[0] and not self.vectorizes:
            raise VerifyException(f"'{self.name}' takes no vectors")

    def evaluate(self, operands: Sequence[np.ndarray], dtype: DType) -> np.ndarray:
        """Computes it with NumPy on arrays of signless dtypes, and gives an array of `dtype`."""
        arrays = map(self._as_read, operands)
        with np.errstate(all="ignore"):
            result = np.asarray(
                self.form("NumPy", self.evaluator)(*arrays, *[dtype.numpy] * self.is_conversion)
            )
            if dtype is DType.bool and result.dtype != np.bool_:
                result = np.asarray(result & 1)
            return result.astype(dtype.numpy, copy=False)

    def _as_read(self, array: np.ndarray) -> np.ndarray:
        """An operand with the primitive's signedness. Bools are widened, so that they can wrap."""
        if array.dtype == np.bool_:
            is_signed = self.signedness is Signedness.SIGNED
            return np.asarray(-array.astype(np.int8) if is_signed else array.astype(np.uint8))
        if self.signedness is Signedness.UNSIGNED and (dtype := DType.of(array.dtype)).kind == "i":
            return array.view(DType[f"u{dtype.bits}"].numpy)
        return array
