"""How a primitive is written for a back end.

A form is a function of a small builder, which the back end supplies. So a record holds its own
code, and the back ends need know no primitive.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol

from xdsl.ir import Attribute, Operation, SSAValue

from ...support.dtypes import DType
from ...support.targets import Target

Operand = SSAValue | int
"""A number takes the type of the value beside it."""


class Instructions(Protocol):
    """Appends LLVM instructions, which it knows by their LLVM names, on scalars or vectors."""

    def number(self, value: float, type: Attribute) -> SSAValue:
        """A constant, in every lane if the type is a vector."""
        ...

    def unary(self, name: str, operand: SSAValue, type: Attribute) -> SSAValue:
        """`fneg`, or a cast to the type, such as `zext` or `bitcast`."""
        ...

    def binary(self, name: str, left: Operand, right: Operand) -> SSAValue:
        """An instruction such as `add`, `lshr` or `fmul`."""
        ...

    def compare(self, predicate: str, left: Operand, right: Operand) -> SSAValue:
        """`icmp` or `fcmp`, with a predicate such as `slt` or `olt`."""
        ...

    def select(self, condition: SSAValue, if_true: Operand, if_false: Operand) -> SSAValue:
        """One of two values, lane by lane."""
        ...

    def intrinsic(
        self, name: str, operands: Sequence[SSAValue], type: Attribute | None
    ) -> SSAValue:
        """Calls `llvm.<name>`, which needs no suffix for its types. None means it has no result."""
        ...

    def add(self, op: Operation) -> Operation:
        """Appends any op of xDSL's LLVM dialect."""
        ...


class LLVMBuilder(Instructions, Protocol):
    """What a primitive's LLVM form builds with: it appends instructions for a known target."""

    @property
    def target(self) -> Target:
        """The machine that the code is for."""
        ...

    @property
    def sources(self) -> Sequence[DType]:
        """The operands' signless dtypes, which tell what an `i16` or an `i8` holds."""
        ...

    def constant(self, data: bytes) -> SSAValue:
        """The address of memory that holds these bytes."""
        ...

    def library(self, name: str, operands: Sequence[SSAValue], type: Attribute) -> SSAValue:
        """Calls the target's math library. `name` is that of C's function for doubles."""
        ...


LLVMForm = Callable[Concatenate[LLVMBuilder, Attribute, ...], SSAValue]
"""`form(code, result_type, *operands)` appends instructions, and returns the result.

A 16-bit float is taken and returned as an `i16`, and a 4-bit integer as an `i8`.
"""


def unary(name: str) -> LLVMForm:
    """One instruction of one operand, such as `fneg` or a cast."""
    return lambda code, type, operand: code.unary(name, operand, type)


def binary(name: str) -> LLVMForm:
    """One instruction of two operands, such as `add`."""
    return lambda code, type, left, right: code.binary(name, left, right)


def intrinsic(name: str) -> LLVMForm:
    """A call of `llvm.<name>`."""
    return lambda code, type, *operands: code.intrinsic(name, operands, type)


def library_call(name: str) -> LLVMForm:
    """A call of the math library."""
    return lambda code, type, *operands: code.library(name, operands, type)


class CBuilder(Protocol):
    """Writes one use of a primitive in C or OpenCL C, from a template for `str.format`.

    | Field | Is |
    |---|---|
    | `T`, `R` | The types of the first operand and of the result |
    | `U`, `W` | `T` without its sign, and that but no narrower than `int` |
    | `bits`, `result_bits` | The widths of `T` and `R` |
    | `f` | The suffix of a math function for `T`, as in `exp{f}` |
    """

    @property
    def sources(self) -> Sequence[DType]: ...

    @property
    def result(self) -> DType: ...

    def expression(self, template: str) -> str:
        """Fills in a template, whose operands are `{0}`, `{1}` and `{2}`, or `{all}` for all."""
        ...

    def function(self, body: str) -> str:
        """A call of a function with this body, whose parameters are `a`, `b` and `c`."""
        ...


CForm = Callable[[CBuilder], str]
"""Gives a C expression, whose behaviour must be defined for all operands."""


def c_expression(template: str) -> CForm:
    """The C form that is this template. The template must use each operand once."""
    return lambda c: c.expression(template)


def c_function(value: str, *, after: str = "") -> CForm:
    """An inline function that returns `value`, once the statements `after` have run."""
    return lambda c: c.function(f"{after} return {value};".lstrip())


def c_library_call(name: str) -> CForm:
    """A call of a function of `math.h`, given by its name for doubles."""
    return c_expression(name + "{f}({all})")


class Arithmetic(Protocol):
    """Builds expressions from scalars that have Python's operators, and from plain numbers."""

    def where(self, condition: Any, a: Any, b: Any) -> Any: ...

    def floating(self, primitive: Any, /, *values: Any) -> Any: ...

    def ldexp(self, x: Any, exponent: Any) -> Any | None:
        """`x * 2**exponent`, or None if the machine has no instruction for that."""
        ...


@dataclass(frozen=True)
class Approximation:
    """A function of the math library, written with primitives that have vector forms."""

    function: Callable[Concatenate[Arithmetic, ...], Any]
    """`function(arithmetic, *operands)` gives the result."""
    dtypes: Collection[DType] = (DType.f32,)
    """The dtypes that it is for."""
    fails: Callable[..., Any] | None = None
    """`fails(*operands)` says whether they are among the rare ones that the library must take."""
