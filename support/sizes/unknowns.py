"""The unknowns that sizes are made of."""

from __future__ import annotations

from typing import NamedTuple


class Variable(NamedTuple):
    """A symbol, whose value a function's caller or its data decides, or an index of a loop.

    Two variables that differ in any field are different, so a user's symbol cannot clash with an
    index. It is a tuple because the algebra hashes and sorts variables all the time.
    """

    is_symbol: bool
    name: str
    is_signed: bool
    """Whether it may be negative, as a stride or an integer from data may."""

    @property
    def is_index(self) -> bool:
        return not self.is_symbol

    @property
    def is_declared(self) -> bool:
        """Whether it carries a user's constraints, which play no part in comparing it."""
        return False

    def renamed(self, name: str) -> Variable:
        """A variable of the same kind."""
        return Variable(self.is_symbol, name, self.is_signed)

    def suffixed(self, suffix: object) -> Variable:
        """`#i.o`, from `#i` and "o"."""
        return self.renamed(f"{self.name}.{suffix}")

    @property
    def unsuffixed(self) -> Variable:
        """A shorter name to try. Like `number`, it only helps to choose an unused name."""
        return self.renamed(self.name.partition(".")[0])

    @property
    def number(self) -> int:
        """Its last suffix, if that is a number, and otherwise 0."""
        suffix = self.name.rpartition(".")[2]
        return int(suffix) if suffix.isdecimal() else 0

    def __repr__(self) -> str:
        """`N` is a symbol, `#i` is an index, and a `$` shows that either is signed: `#n$`."""
        shown = not self.is_signed or ("$" in self.name and not self.name.endswith("$"))
        return f"{'' if self.is_symbol else '#'}{self.name}{'' if shown else '$'}"


def symbol(name: str, *, signed: bool = False) -> Variable:
    return Variable(True, name, signed)


def index(name: str, *, signed: bool = False) -> Variable:
    return Variable(False, name, signed)
