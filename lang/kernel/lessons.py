"""What translating a kernel shows that an earlier line would have needed to know.

The translation then starts again. Each lesson only widens or adds, so the attempts end.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..scalar import Scalar


class TranslateAgain(Exception):  # noqa: N818  (it reports no error)
    pass


@dataclass
class Lessons:
    written: set[str] = field(default_factory=set)
    """The parameters that it writes. A recursive call needs them."""
    dense: set[str] = field(default_factory=set)
    """The parameters that must be row-major, since it reshapes them or passes them to C."""
    types: dict[Hashable, Scalar] = field(default_factory=dict)
    """For each variable that a loop carries, a value of the type that holds all of its values."""
    mirrored: set[str] = field(default_factory=set)
    """The arrays that it writes after it has made a mirror of them."""

    def learn_dense(self, name: str) -> None:
        if name not in self.dense:
            self.dense.add(name)
            raise TranslateAgain

    def learn_mirrored(self, name: str) -> None:
        self.mirrored.add(name)
        raise TranslateAgain

    def learn_type(self, key: Hashable, example: Scalar) -> None:
        self.types[key] = example
        raise TranslateAgain
