"""`lm.dim`: a symbolic size, and its constraints."""

from __future__ import annotations

from collections.abc import Iterable

from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Size, Symbolic, Variable
from ..support.sizes.facts import Requirement, at_most, equal


class DeclaredSymbol(Variable):
    """A symbol with the constraints that its user gave. It equals the plain symbol of its name."""

    requirements: tuple[Requirement, ...] = ()

    @property
    def is_declared(self) -> bool:
        return True


def dim(name: str, *, multiple_of: int = 1, min: int = 0, max: int | None = None) -> Symbolic:
    """Declares a symbolic size, whose value each call takes from its arguments' shapes.

    The name is any printable text, and dims of one name are the same size. Each call checks
    `multiple_of`, `min` and `max`, and the compiler relies on them to drop tails and checks.
    """
    if not isinstance(name, str) or not name or not name.isprintable():
        raise CompileError(f"a dim's name is printable text, not {name!r}")
    integers = all(isinstance(limit, int) for limit in (multiple_of, min, max or 0))
    if not integers or multiple_of < 1 or min < 0 or (max is not None and max < min):
        raise CompileError(f"dim {name!r} needs integers with multiple_of >= 1 and 0 <= min <= max")
    declared = DeclaredSymbol(*sizes.symbol(name))
    size = sizes.variable(sizes.symbol(name))
    rules = []
    if multiple_of > 1:
        rules.append((equal(size % multiple_of, 0), f"a multiple of {multiple_of}"))
    if min > 0:
        rules.append((at_most(min, size), f"at least {min}"))
    if max is not None:
        rules.append((at_most(size, max), f"at most {max}"))
    declared.requirements = tuple(Requirement(c, f"{name} must be {rule}") for c, rule in rules)
    return sizes.variable(declared) if rules else size


def declared_requirements(shape: Iterable[Size]) -> list[Requirement]:
    """The constraints of the dims in a shape."""
    found: list[Requirement] = []
    for size in shape:
        for factor in sizes.factors(size):
            if isinstance(factor, DeclaredSymbol):
                found += factor.requirements
            elif isinstance(factor, sizes.Call):
                found += declared_requirements(factor.arguments)
    return found
