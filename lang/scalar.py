"""The values inside `compute`: scalars with NumPy's operators and promotion rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..dialects.compute.expressions import Apply, Expr, Index, Literal, apply, check_only_where
from ..dialects.primitives import (
    ABSF,
    ADDF,
    ADDI,
    ANDI,
    BITCAST,
    COPYSIGN,
    DIVF,
    DIVSI,
    DIVUI,
    EQ,
    EXTF,
    EXTSI,
    EXTUI,
    FLOORDIVSI,
    FPTOSI,
    FPTOUI,
    MAXIMUMF,
    MAXSI,
    MAXUI,
    MINIMUMF,
    MINSI,
    MINUI,
    MULF,
    MULI,
    NE,
    NEGF,
    OEQ,
    OLE,
    OLT,
    ORI,
    POWF,
    REMF,
    REMSI,
    REMUI,
    ROUNDEVEN,
    SELECT,
    SHLI,
    SHRSI,
    SHRUI,
    SITOFP,
    SLE,
    SLT,
    SQRT,
    SUBF,
    SUBI,
    TRUNCF,
    TRUNCI,
    UITOFP,
    ULE,
    ULT,
    UNE,
    XORI,
    Primitive,
)
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size, Symbolic
from ..support.sizes.comparisons import Comparison
from ..support.sizes.facts import Condition, Facts
from ..support.sizes.magnitudes import Magnitudes, wrapped
from . import narrow
from .tracer import Tracer, known_facts

MAX_WEIGHT = 100
"""An index expression with more variables and calls than this is computed as a run-time value."""


def _reflected(function: Callable[[Any, Any], Scalar]) -> Callable[[Any, Any], Scalar]:
    return lambda self, other: function(other, self)


def _kinds(**primitives: Primitive) -> dict[str, Primitive]:
    """`_kinds(iu=ADDI)` names one primitive for two of NumPy's kinds."""
    return {kind: each for kinds, each in primitives.items() for kind in kinds}


ADD = _kinds(b=ORI, iu=ADDI, f=ADDF)
MULTIPLY = _kinds(b=ANDI, iu=MULI, f=MULF)
MINIMUM = _kinds(b=ANDI, i=MINSI, u=MINUI, f=MINIMUMF)
MAXIMUM = _kinds(b=ORI, i=MAXSI, u=MAXUI, f=MAXIMUMF)


def as_scalar(value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if isinstance(value, np.generic):
        dtype = DType.of(value.dtype)
        return Scalar(Literal.of(value, dtype), dtype)
    if isinstance(value, bool):
        return Scalar(Literal.of(value, DType.bool), DType.bool)
    if isinstance(value, float):
        return Scalar(Literal.of(value, DType.f64), DType.f64, weak=True)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return as_scalar(np.uint64(value) if 0 <= value < 2**64 else float(value))
    if isinstance(value, Size):
        return Scalar(Index(value), DType.i64, weak=True)
    if isinstance(value, Comparison):
        return value.function(*map(as_scalar, value.operands))
    raise CompileError(
        f"expected a scalar, such as x[i, j] or a number, not {type(value).__name__}"
    )


def promote(*values: Any, at_least: Any = np.bool_) -> list[Scalar]:
    """Converts to a common dtype. Numbers take on the others', and so do indices among floats."""
    scalars = [as_scalar(value) for value in values]
    # Beside these, an i64 would make the result f64.
    wide = any(not x.weak and (x.dtype.kind == "f" or x.dtype is DType.u64) for x in scalars)

    def vote(scalar: Scalar) -> Any:
        if scalar.weak and scalar.dtype.kind == "f":
            return 0.0
        if scalar.dtype.is_half:  # NumPy has no rules for bfloat16
            return np.float16
        if scalar.dtype.is_nibble:
            return np.int8 if scalar.dtype.kind == "i" else np.uint8
        return 0 if scalar.weak and (wide or isinstance(scalar.size, int)) else scalar.dtype.numpy

    dtype = DType.of(np.result_type(np.result_type(*map(vote, scalars)), at_least))
    if dtype.is_half:
        halves = {scalar.dtype for scalar in scalars if scalar.dtype.is_half}
        dtype = halves.pop() if len(halves) == 1 else DType.f32
    elif dtype.bits == 8 and len(own := {x.dtype for x in scalars if not x.weak}) == 1:
        dtype = next((each for each in own if each.is_nibble), dtype)
    for scalar in scalars:
        if isinstance(value := scalar.size, int) and dtype.kind in "iu":
            lowest, highest = dtype.limits
            if scalar.weak and not lowest <= value <= highest:
                raise CompileError(f"{value} does not fit in {dtype}")
    weak = all(scalar.weak for scalar in scalars)
    return [Scalar(scalar.astype(dtype).expr, dtype, weak) for scalar in scalars]


def _computed_in(dtype: DType) -> DType | None:
    """The dtype that a narrow one is widened to before any other operation, or else None."""
    return DType.f32 if dtype.is_half else DType.i32 if dtype.is_nibble else None


def check_arithmetic(dtype: DType) -> None:
    """Refuses a dtype that is only for storage."""
    if dtype.is_nibble:
        raise CompileError(f"{dtype} has no arithmetic; convert it first, as with astype")


def primitive(record: Primitive, *arguments: Scalar) -> Scalar:
    """Applies a primitive to scalars of one dtype."""
    last = arguments[-1]
    if not record.is_comparison:
        check_arithmetic(last.dtype)
    if wide := _computed_in(last.dtype):
        result = primitive(record, *(argument.astype(wide) for argument in arguments))
        return result if result.dtype is DType.bool else result.astype(last.dtype)
    expr = apply(record, *(argument.expr for argument in arguments))
    if expr.dtype is DType.bool:
        return Scalar(expr, DType.bool)
    return Scalar(expr, last.dtype, last.weak)


def binary(label: str, by_kind: dict[str, Primitive], a: Any, b: Any) -> Scalar:
    a, b = promote(a, b)
    if a.dtype.kind not in by_kind:
        raise CompileError(f"{label} does not take {a.dtype}")
    return primitive(by_kind[a.dtype.kind], a, b)


def floating(record: Primitive, *values: Any) -> Scalar:
    """Applies a primitive on floats, converting integers first."""
    has_half = any(as_scalar(value).dtype.is_half for value in values)
    return primitive(record, *promote(*values, at_least=np.bool_ if has_half else np.float32))


def known_magnitudes() -> Magnitudes:
    if not Tracer.is_active():
        return Magnitudes(Facts())
    return Magnitudes(known_facts(), Tracer.current().shapes)


def _has_64_bit_terms(size: Size, *_: Size) -> bool:
    """Whether a size's coefficients fit in 64 bits.

    That is all that a sum or a product needs, since it agrees with the machine modulo 2^64.
    """
    return all(scale == wrapped(scale) for _, scale in sizes.terms(size))


def _is_small_product(product: Size, *factors: Size) -> bool:
    grows = all(isinstance(factor, Symbolic) for factor in factors)
    return _has_64_bit_terms(product) and not (grows and sizes.weight(product) > MAX_WEIGHT)


def _cannot_wrap(result: Size, *operands: Size) -> bool:
    """Whether a result is short, and it and its operands fit, as a division or an extreme needs."""
    if sizes.weight(result) > MAX_WEIGHT:
        return False
    return all(map(known_magnitudes().fits, (*operands, result)))


def _on_sizes(
    function: Callable[[Any, Any], Any], is_sound: Callable[..., bool], a: Any, b: Any
) -> Scalar | None:
    """Keeps arithmetic on indices symbolic where that is sound, so accesses can be analysed."""
    a, b = as_scalar(a), as_scalar(b)
    if a.size is None or b.size is None:
        return None
    result = function(a.size, b.size)
    if not is_sound(result, a.size, b.size):
        return None
    return Scalar(Index(result), DType.i64, a.weak and b.weak)


def _index_or(
    function: Callable[[Any, Any], Any],
    is_sound: Callable[..., bool],
    label: str,
    by_kind: dict[str, Primitive],
) -> Callable[[Any, Any], Scalar]:
    def operation(a: Any, b: Any) -> Scalar:
        index = _on_sizes(function, is_sound, a, b)
        return binary(label, by_kind, a, b) if index is None else index

    return operation


add = _index_or(operator.add, _has_64_bit_terms, "add", ADD)
subtract = _index_or(operator.sub, _has_64_bit_terms, "subtract", _kinds(iu=SUBI, f=SUBF))
multiply = _index_or(operator.mul, _is_small_product, "multiply", MULTIPLY)
minimum = _index_or(sizes.minimum, _cannot_wrap, "minimum", MINIMUM)
maximum = _index_or(sizes.maximum, _cannot_wrap, "maximum", MAXIMUM)


def divide(a: Any, b: Any) -> Scalar:
    a, b = promote(a, b)
    return primitive(DIVF, *promote(a, b, at_least=np.bool_ if a.dtype.kind == "f" else np.float64))


def _divided_sizes(function: Callable[[Size, Size], Size], a: Any, b: Any) -> Scalar | None:
    """Divides two sizes symbolically, if the divisor is a number or is known to be positive."""
    divisor = as_scalar(b).size
    if isinstance(divisor, Symbolic):
        if not Tracer.is_active() or not known_facts().proves(Condition(divisor - 1)):
            return None
    return _on_sizes(function, _cannot_wrap, a, b)


def _divmod(a: Any, b: Any) -> tuple[Scalar, Scalar]:
    a, b = promote(a, b)
    if a.dtype.is_half:
        quotient, rest = _divmod(a.astype(DType.f32), b.astype(DType.f32))
        return quotient.astype(a.dtype), rest.astype(a.dtype)
    if a.dtype.kind == "b":
        a, b = a.astype(DType.i8), b.astype(DType.i8)
    if a.dtype.kind == "u":
        return primitive(DIVUI, a, b), primitive(REMUI, a, b)
    rest = fmod(a, b)
    crosses = (rest != 0) & ((rest < 0) != (b < 0))
    if a.dtype.kind == "i":
        return primitive(FLOORDIVSI, a, b), where(crosses, rest + b, rest)
    exact = (a - rest) / b
    whole = primitive(ROUNDEVEN, where(crosses, exact - 1, exact))
    quotient = where(b == 0, a / b, where(whole == 0, floating(COPYSIGN, whole, a / b), whole))
    return quotient, where(crosses, rest + b, floating(COPYSIGN, rest, b))


def floor_divide(a: Any, b: Any) -> Scalar:
    index = _divided_sizes(sizes.floordiv, a, b)
    return _divmod(a, b)[0] if index is None else index


def remainder(a: Any, b: Any) -> Scalar:
    index = _divided_sizes(sizes.mod, a, b)
    return _divmod(a, b)[1] if index is None else index


def fmod(a: Any, b: Any) -> Scalar:
    return binary("fmod", _kinds(i=REMSI, u=REMUI, f=REMF), a, b)


def truncating_divide(a: Any, b: Any) -> Scalar:
    return binary("divide", _kinds(i=DIVSI, u=DIVUI, f=DIVF), a, b)


def power(base: Any, exponent: Any) -> Scalar:
    known = as_scalar(exponent).constant
    base, exponent = promote(base, exponent)
    if base.dtype.is_half:
        return power(base.astype(DType.f32), exponent.astype(DType.f32)).astype(base.dtype)
    if known in (1, 2, 3, 4):
        square = base * base
        return {1: base, 2: square, 3: square * base, 4: square * square}[known]
    if base.dtype is DType.f64 and known and known in range(5, 9):  # within 7 roundings
        return power(base, 4) * power(base, known - 4)
    if base.dtype.kind == "f":
        return primitive(SQRT, base) if known == 0.5 else primitive(POWF, base, exponent)
    result, square = promote(1, base)
    for bit in range(base.dtype.bits - (base.dtype.kind == "i")):
        result = where((exponent >> bit) & 1, result * square, result)
        square = square * square
    # A negative exponent leaves a fraction, which truncates, unless the base is 1 or -1.
    return where((exponent < 0) & (absolute(base) != 1), 0, result)


def negative(a: Any) -> Scalar:
    a = as_scalar(a)
    return primitive(NEGF, a) if a.dtype.kind == "f" else subtract(0, a)


def absolute(a: Any) -> Scalar:
    a = as_scalar(a)
    if a.dtype.kind in "bu":
        return a
    return primitive(ABSF, a) if a.dtype.kind == "f" else maximum(a, -a)


def _compare(by_kind: dict[str, Primitive]) -> Callable[[Any, Any], Scalar]:
    def comparison(a: Any, b: Any) -> Scalar:
        a, b = as_scalar(a), as_scalar(b)
        if "f" in (a.dtype.kind, b.dtype.kind) or a.dtype == b.dtype:
            return binary("comparison", by_kind, a, b)
        if DType.u64 not in (a.dtype, b.dtype):
            return primitive(by_kind["i"], a.astype(DType.i64), b.astype(DType.i64))
        # No dtype holds both, so a negative side is compared with zero in place of the other.
        signed = (b if a.dtype is DType.u64 else a).astype(DType.i64)
        sides = (0, signed) if a.dtype is DType.u64 else (signed, 0)
        unsigned = primitive(by_kind["u"], a.astype(DType.u64), b.astype(DType.u64))
        return where(signed < 0, comparison(*sides), unsigned)

    return comparison


equal = _compare(_kinds(biu=EQ, f=OEQ))
not_equal = _compare(_kinds(biu=NE, f=UNE))
less = _compare(_kinds(i=SLT, bu=ULT, f=OLT))
less_equal = _compare(_kinds(i=SLE, bu=ULE, f=OLE))


def _bitwise(label: str, by_kind: dict[str, Primitive]) -> Callable[[Any, Any], Scalar]:
    return lambda a, b: binary(label, by_kind, a, b)


bitwise_and = _bitwise("&", _kinds(biu=ANDI))
bitwise_or = _bitwise("|", _kinds(biu=ORI))
bitwise_xor = _bitwise("^", _kinds(biu=XORI))
left_shift = _bitwise("<<", _kinds(iu=SHLI))
right_shift = _bitwise(">>", _kinds(i=SHRSI, u=SHRUI))


def invert(a: Any) -> Scalar:
    a = as_scalar(a)
    return bitwise_xor(a, Scalar(Literal.of(-1, a.dtype.signless), a.dtype, a.weak))


def where(condition: Any, a: Any, b: Any) -> Scalar:
    """Chooses `a` or `b`. An index that is out of range is an error only in the chosen one."""
    test = as_scalar(condition).astype(DType.bool)
    a, b = promote(a, b)
    branches = check_only_where(a.expr, test.expr), check_only_where(b.expr, invert(test).expr)
    return Scalar(apply(SELECT, test.expr, *branches), a.dtype, a.weak)


def _conversion(source: DType, result: DType) -> Primitive:
    wider, signed = result.bits > source.bits, source.kind == "i"
    if source.kind == "f":
        if result.kind == "f":
            return EXTF if wider else TRUNCF
        return FPTOSI if result.kind == "i" else FPTOUI
    if result.kind == "f":
        return SITOFP if signed else UITOFP
    return (EXTSI if signed else EXTUI) if wider else TRUNCI


@dataclass(frozen=True, eq=False)
class Scalar:
    """One element while code is traced: an expression with a dtype, and NumPy's operators."""

    expr: Expr
    """The expression that computes it."""
    dtype: DType
    """Its element type, which unlike the expression's says whether an integer has a sign."""
    weak: bool = False
    """Whether it is made only of Python numbers and indices, and so adopts another's dtype."""

    __array_ufunc__ = None

    @property
    def size(self) -> Size | None:
        """Its value as an expression of sizes and indices, or None if it is not one."""
        return self.expr.size if isinstance(self.expr, Index) and self.dtype is DType.i64 else None

    @property
    def constant(self) -> int | float | None:
        """Its value as a Python number, or None if that is not known until the program runs."""
        if isinstance(self.expr, Literal):
            return self.expr.array.view(self.dtype.numpy).item()
        return None if isinstance(self.size, Symbolic) else self.size

    def astype(self, dtype: Any) -> Scalar:
        """Converts it to another dtype. A float saturates as an integer, and NaN gives 0."""
        dtype, constant = DType.of(dtype), self.constant
        if dtype.signless is self.dtype.signless:
            return Scalar(self.expr, dtype)
        if constant is not None and (self.dtype.kind != "f" or dtype.kind == "f"):
            return Scalar(Literal.of(constant, dtype), dtype)
        if dtype is DType.bool:
            return not_equal(self, 0)
        if (wide := _computed_in(self.dtype)) and dtype is not wide:
            return self.astype(wide).astype(dtype)
        if dtype.is_half:
            return narrow.to_half(self, dtype)
        if dtype.is_nibble:
            return narrow.to_nibble(self, dtype)
        return Scalar(Apply(dtype.signless, _conversion(self.dtype, dtype), (self.expr,)), dtype)

    def bitcast(self, dtype: DType) -> Scalar:
        """Reads the same bits as another dtype of the same width."""
        if dtype.bits != self.dtype.bits:
            raise CompileError(f"{self.dtype} and {dtype} do not have the same number of bits")
        if dtype.signless is self.dtype.signless:
            return Scalar(self.expr, dtype)
        return Scalar(Apply(dtype.signless, BITCAST, (self.expr,)), dtype)

    def _unknown(self) -> NoReturn:
        raise CompileError(
            "Python cannot branch on or convert a value that is known only at run time; "
            "use ops.where and the functions of ops"
        )

    __bool__ = __index__ = __float__ = _unknown

    __add__, __radd__ = add, _reflected(add)
    __sub__, __rsub__ = subtract, _reflected(subtract)
    __mul__, __rmul__ = multiply, _reflected(multiply)
    __truediv__, __rtruediv__ = divide, _reflected(divide)
    __floordiv__, __rfloordiv__ = floor_divide, _reflected(floor_divide)
    __mod__, __rmod__ = remainder, _reflected(remainder)
    __pow__, __rpow__ = power, _reflected(power)
    __and__, __rand__ = bitwise_and, _reflected(bitwise_and)
    __or__, __ror__ = bitwise_or, _reflected(bitwise_or)
    __xor__, __rxor__ = bitwise_xor, _reflected(bitwise_xor)
    __lshift__, __rlshift__ = left_shift, _reflected(left_shift)
    __rshift__, __rrshift__ = right_shift, _reflected(right_shift)
    __lt__, __gt__ = less, _reflected(less)
    __le__, __ge__ = less_equal, _reflected(less_equal)
    __eq__, __ne__ = equal, not_equal  # pyright: ignore[reportAssignmentType]
    __neg__, __abs__, __invert__ = negative, absolute, invert
