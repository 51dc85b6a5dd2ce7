"""Integer expressions over named variables: tensor sizes, loop bounds and indices.

A `Size` is a plain `int` or a `Symbolic`: a polynomial, kept in one canonical form, whose
factors are variables and calls (floor division, modulo, min, max, broadcast). The rules
here hold for all integers, given that no divisor is zero. Those that need to know a range
are in `facts`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, wraps
from numbers import Real
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

from ..errors import CompileError
from .comparisons import Comparison, is_asked_by_user
from .unknowns import Variable

LIMIT = 2**47
"""No array is this long. Integers from data are cut off here, so that sizes cannot overflow."""

F = TypeVar("F", bound=Callable[..., Any])


def remembered(function: F) -> F:
    """Keeps a pure function's latest results. A model asks the same few questions of each layer.

    A size with a declared symbol equals one without, so it neither uses nor leaves a result.
    """
    recall = lru_cache(maxsize=4096, typed=True)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if getattr(each, "is_declared", False):
                return function(*arguments)
        return recall(*arguments)

    return cast(F, call)


class Function(Enum):
    FLOORDIV = "floordiv"
    MOD = "mod"
    MIN = "min"
    MAX = "max"
    BROADCAST = "broadcast"
    """The argument that is not 1, or 1. Of several such, the smallest."""

    __hash__ = object.__hash__  # which is much faster than an enum's own

    @property
    def divides(self) -> bool:
        return self in (Function.FLOORDIV, Function.MOD)


class Call:
    """A factor that is not a plain variable."""

    __slots__ = ("arguments", "depth", "function", "is_declared", "key", "variables", "weight")

    def __init__(self, function: Function, arguments: tuple[Size, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.key = f"{function.value}({','.join(map(key_of, arguments))})"
        self.variables = variables(*arguments)
        self.is_declared: bool = any(name.is_declared for name in self.variables)
        self.weight: int = 1 + weight(*arguments)
        inner = (x for argument in arguments for x in factors(argument) if isinstance(x, Call))
        self.depth: int = 1 + max((x.depth for x in inner), default=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    # Factors sort with variables first. Python reflects a comparison that starts at one.
    def __lt__(self, other: Factor) -> bool:
        return isinstance(other, Call) and self.key < other.key

    def __gt__(self, other: Factor) -> bool:
        return not isinstance(other, Call) or self.key > other.key


class Symbolic:
    """A size that is not a constant. Build one from `variable` with Python's operators."""

    __slots__ = ("_hash", "is_declared", "terms", "variables")
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators below

    def __init__(
        self, terms: tuple[Term, ...], variables: frozenset[Variable] | None = None
    ) -> None:
        self._hash: int | None = None
        self.terms = terms
        """Its monomials with their coefficients, sorted so that a constant term comes first."""
        if variables is None:
            names: set[Variable] = set()
            for monomial, _ in terms:
                for factor in monomial:
                    names.update((factor,) if isinstance(factor, Variable) else factor.variables)
            variables = frozenset(names)
        self.variables: frozenset[Variable] = variables
        self.is_declared: bool = any(name.is_declared for name in variables)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Symbolic):
            if self.terms == other.terms:
                return True
        elif not isinstance(other, int):
            return NotImplemented
        return is_asked_by_user() and Comparison(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, Symbolic):
            if self.terms == other.terms:
                return False
        elif not isinstance(other, int):
            return NotImplemented
        return Comparison(operator.ne, self, other) if is_asked_by_user() else True

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.terms)
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbolic, (self.terms,)  # a hash holds only in one process

    def __repr__(self) -> str:
        return format_size(self)

    def _unknown(self, *_: object) -> NoReturn:
        raise CompileError(f"the size {self} is symbolic, so Python cannot branch or loop on it")

    __bool__ = __index__ = __float__ = _unknown

    def _compare(self, function: Callable[..., Any], other: object) -> Any:
        is_size = isinstance(other, int | Symbolic)
        return Comparison(function, self, other) if is_size else NotImplemented

    def __lt__(self, other: object) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(operator.ge, other)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __add__(self, other: Size) -> Size:
        return _binary(_add, self, other)

    def __sub__(self, other: Size) -> Size:
        return _binary(_subtract, self, other)

    def __rsub__(self, other: Size) -> Size:
        return _binary(_add, other, -self)

    def __mul__(self, other: Size) -> Size:
        return _binary(_multiply, self, other)

    def __floordiv__(self, other: Size) -> Size:
        return _binary(floordiv, self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _binary(floordiv, other, self)

    def __mod__(self, other: Size) -> Size:
        return _binary(mod, self, other)

    def __rmod__(self, other: Size) -> Size:
        return _binary(mod, other, self)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Symbolic | Real):
            raise CompileError(f"{self} is an integer: use //, or ops.full((), {self}, f32)")
        return NotImplemented

    __rtruediv__ = __truediv__
    __radd__ = __add__
    __rmul__ = __mul__


Size: TypeAlias = int | Symbolic
"""A tensor's length, a stride or a position: an `int`, or an expression such as `2 * N + 1`."""
_SIZES = (Symbolic, int)  # faster to test for than the union
Shape: TypeAlias = tuple[Size, ...]
Factor: TypeAlias = Variable | Call
Monomial: TypeAlias = tuple[Factor, ...]
Term: TypeAlias = tuple[Monomial, int]


@remembered
def key_of(size: Size) -> str:
    """Text that only equal sizes share."""
    if isinstance(size, int):
        return str(size)
    return "+".join(
        "*".join(
            (
                str(scale),
                *(tuple.__repr__(x) if isinstance(x, Variable) else x.key for x in monomial),
            )
        )
        for monomial, scale in size.terms
    )


def _binary(function: Callable[[Size, Size], Size], left: Any, right: Any) -> Any:
    if isinstance(left, _SIZES) and isinstance(right, _SIZES):
        return function(left, right)
    if isinstance(left, Symbolic | Real) and isinstance(right, Symbolic | Real):
        return function(as_size(left), as_size(right))
    return NotImplemented


@remembered
def _add(left: Size, right: Size) -> Size:
    if isinstance(left, int):
        left, right = right, left
    if isinstance(left, Symbolic) and isinstance(right, int):
        (monomial, constant), *rest = left.terms
        if monomial:
            constant, rest = 0, left.terms
        total = constant + right
        return Symbolic((((), total), *rest) if total else tuple(rest), left.variables)
    return polynomial((*terms(left), *terms(right)))


@remembered
def _subtract(left: Size, right: Size) -> Size:
    return _add(left, -right)


@remembered
def _multiply(left: Size, right: Size) -> Size:
    if isinstance(left, int):
        left, right = right, left
    if isinstance(left, Symbolic) and isinstance(right, int) and right:
        return Symbolic(tuple([(x, scale * right) for x, scale in left.terms]), left.variables)
    return polynomial(products(terms(left), terms(right)))


def products(left: Iterable[Term], right: Sequence[Term]) -> list[Term]:
    return [(tuple(sorted(a + b)), x * y) for a, x in left for b, y in right]


# Construction


def polynomial(summands: Iterable[Term]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, scale in summands:
        total[monomial] = total.get(monomial, 0) + scale
    kept = sorted([term for term in total.items() if term[1]])
    return Symbolic(tuple(kept)) if kept and kept[-1][0] else total.get((), 0)


@remembered
def of_factor(factor: Factor) -> Symbolic:
    return Symbolic((((factor,), 1),), factor_variables(factor))


def variable(name: Variable) -> Symbolic:
    return of_factor(name)


def as_size(value: Any) -> Size:
    if isinstance(value, Symbolic):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise CompileError(f"expected an integer or a size, but got {value!r}") from None


def divide_terms(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Returns `(q, r)` with `size == q * divisor + r`, moving to `q` the terms that it can."""
    return _divide_terms(size, divisor)


@remembered
def _divide_terms(size: Size, divisor: Size) -> tuple[Size, Size]:
    if divisor == 1:
        return size, 0
    if size == divisor:
        return 1, 0
    if len(terms(divisor)) != 1:
        return 0, size
    ((needed, divisor_scale),) = terms(divisor)
    quotient: list[Term] = []
    remainder: list[Term] = []
    for monomial, scale in terms(size):
        if not monomial and not needed:
            quotient.append(((), scale // divisor_scale))
            remainder.append(((), scale % divisor_scale))
        elif scale % divisor_scale == 0 and (rest := _without(monomial, needed)) is not None:
            quotient.append((rest, scale // divisor_scale))
        else:
            remainder.append((monomial, scale))
    return polynomial(quotient), polynomial(remainder)


def _without(monomial: Monomial, removed: Monomial) -> Monomial | None:
    if not removed:
        return monomial
    rest = list(monomial)
    for factor in removed:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def floordiv(size: Size, divisor: Size) -> Size:
    return _floordiv(size, divisor)


@remembered
def _floordiv(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(divisor, int) and divisor < 0:
        return floordiv(-size, -divisor)
    quotient, rest = divide_terms(size, divisor)
    if isinstance(divisor, int):
        if isinstance(rest, int):
            return quotient
        common = math.gcd(divisor, *(scale for monomial, scale in rest.terms if monomial))
        rest, divisor = divide_terms(rest, common)[0], divisor // common
        offset = constant_term(rest)
        inner = as_call(rest - offset, Function.FLOORDIV)
        if (
            inner
            and isinstance(first := inner.arguments[1], int)
            and is_small_divisor(first * divisor)
        ):
            # So that the length after many strided layers is one division: (H + 31) // 32.
            if not offset or _is_length(inner.arguments[0]):
                return quotient + floordiv(inner.arguments[0] + offset * first, first * divisor)
    if rest == 0:
        return quotient
    return quotient + of_factor(Call(Function.FLOORDIV, (rest, divisor)))


def _is_length(size: Size) -> bool:
    """Whether it is an array's size plus a number, and so is far from wrapping around."""
    name = as_variable(size - constant_term(size))
    return name is not None and name.is_symbol and not name.is_signed


def mod(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(divisor, int) and divisor < 0:
        return -mod(-size, -divisor)
    _, rest = divide_terms(size, divisor)
    if rest == 0 or (isinstance(rest, int) and isinstance(divisor, int)):
        return rest
    inner = as_call(rest, Function.MOD)
    if inner and divide_terms(inner.arguments[1], divisor)[1] == 0:
        return mod(inner.arguments[0], divisor)
    return of_factor(Call(Function.MOD, (rest, divisor)))


def ceildiv(size: Size, divisor: Size) -> Size:
    """Divides, and rounds up. The divisor must be positive."""
    return floordiv(size + divisor - 1, divisor)


# Inspection


def terms(size: Size) -> tuple[Term, ...]:
    if isinstance(size, int):
        return (((), size),) if size else ()
    return size.terms


def constant_term(size: Size) -> int:
    monomial, scale = size.terms[0] if isinstance(size, Symbolic) else ((), size)
    return 0 if monomial else scale


def factors(size: Size) -> list[Factor]:
    """The distinct factors of the terms, without those inside calls."""
    return list({factor: None for monomial, _ in terms(size) for factor in monomial})


def calls(size: Size) -> Iterator[Call]:
    """Every call, inner ones first."""
    for factor in factors(size):
        if isinstance(factor, Call):
            for argument in factor.arguments:
                yield from calls(argument)
            yield factor


def factor_variables(factor: Factor) -> frozenset[Variable]:
    return frozenset((factor,)) if isinstance(factor, Variable) else factor.variables


_NO_VARIABLES = frozenset[Variable]()


def variables(*sizes: Size) -> frozenset[Variable]:
    if len(sizes) == 1:
        return sizes[0].variables if isinstance(sizes[0], Symbolic) else _NO_VARIABLES
    return _NO_VARIABLES.union(*[s.variables for s in sizes if isinstance(s, Symbolic)])


def weight(*sizes: Size) -> int:
    """How many variables and calls their text has. Any work on a size takes time in proportion."""
    return sum(map(_weight, sizes))


@remembered
def _weight(size: Size) -> int:
    return sum(1 if isinstance(x, Variable) else x.weight for each, _ in terms(size) for x in each)


def is_small_divisor(divisor: Size) -> bool:
    """Whether it is small enough to replace two divisions by one without wrapping around."""
    return all(abs(scale) < (2**15 if monomial else 2**62) for monomial, scale in terms(divisor))


def as_factor(size: Size) -> Factor | None:
    if isinstance(size, int) or len(size.terms) != 1:
        return None
    ((monomial, scale),) = size.terms
    return monomial[0] if scale == 1 and len(monomial) == 1 else None


def as_variable(size: Size) -> Variable | None:
    factor = as_factor(size)
    return factor if isinstance(factor, Variable) else None


def as_call(size: Size, function: Function) -> Call | None:
    factor = as_factor(size)
    return factor if isinstance(factor, Call) and factor.function is function else None


def isolate(size: Size, factor: Factor) -> tuple[Size, Size]:
    """Returns `(c, r)` with `size == c * factor + r`. Calls in either may still hold it."""
    return divide_terms(size, of_factor(factor))


def slope(size: Size, name: Variable) -> Size | None:
    """How much `size` grows with each step of a variable, or None if that varies."""
    if name not in variables(size):
        return 0
    scale, rest = isolate(size, name)
    return None if name in variables(scale, rest) else scale


# Text


@dataclass(frozen=True)
class Notation:
    """How one kind of text spells variables and the two kinds of division."""

    name: Callable[[Variable], str] = str
    floordiv: str = "//"
    mod: str = "%"


PYTHON = Notation()


def format_size(size: Size, notation: Notation = PYTHON) -> str:
    return str(size) if type(size) is int else _format_size(size, notation)


@remembered
def _format_size(size: Size, notation: Notation) -> str:
    def operand(size: Size) -> str:
        text = format_size(size, notation)
        bare = isinstance(size, int) or as_variable(size)
        return text if bare else f"({text})"

    def format_factor(factor: Factor, alone: bool) -> str:
        if isinstance(factor, Variable):
            return notation.name(factor)
        if not factor.function.divides:
            arguments = ", ".join(format_size(x, notation) for x in factor.arguments)
            return f"{factor.function.value}({arguments})"
        sign = notation.mod if factor.function is Function.MOD else notation.floordiv
        text = f" {sign} ".join(map(operand, factor.arguments))
        return text if alone else f"({text})"

    text = ""
    for monomial, scale in sorted(terms(size), key=lambda term: (term[1] < 0, not term[0])):
        alone = len(monomial) == 1 and (scale == 1 or (scale == -1 and bool(text)))
        parts = [format_factor(factor, alone) for factor in monomial]
        if abs(scale) != 1 or not parts:
            parts.insert(0, str(abs(scale)))
        sign = (" - " if text else "-") if scale < 0 else (" + " if text else "")
        text += sign + " * ".join(parts)
    return text or "0"


def format_shape(shape: Iterable[Size], notation: Notation = PYTHON) -> str:
    return f"[{', '.join(format_size(size, notation) for size in shape)}]"
