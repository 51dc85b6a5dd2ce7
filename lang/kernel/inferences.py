"""What the translator infers about a kernel as it reads it.

A later line can show something that an earlier one needed, such as the type of a variable that a
loop carries. The translation then starts again. Each inference only widens or adds, so that ends.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ..scalar import Scalar


class TranslateAgain(Exception):  # noqa: N818  (it reports no error)
    """Raised when an inference makes the code that is already emitted wrong."""


@dataclass
class Inferences:
    """What is inferred about one kernel. It is kept from one attempt to the next."""

    written: set[str] = field(default_factory=set)
    """The parameters that it writes. A recursive call needs them."""
    dense: set[str] = field(default_factory=set)
    """The parameters that must be row-major, as the kernel reshapes them or passes them to C."""
    types: dict[Hashable, Scalar] = field(default_factory=dict)
    """For each variable that a loop carries, a value of the type that holds all of its values."""
    mirrored: set[str] = field(default_factory=set)
    """The arrays that it writes after it has made a mirror of them."""

    totals: set[Hashable] = field(default_factory=set)
    """For each parallel loop, the arrays that several of its iterations may add to."""
    results: dict[int, Any] = field(default_factory=dict)
    """The form of each result that is not declared."""

    def mark_total(self, key: Hashable) -> None:
        self.totals.add(key)
        raise TranslateAgain

    def mark_dense(self, name: str) -> None:
        if name not in self.dense:
            self.dense.add(name)
            raise TranslateAgain

    def mark_mirrored(self, name: str) -> None:
        self.mirrored.add(name)
        raise TranslateAgain

    def widen_type(self, key: Hashable, example: Scalar) -> None:
        self.types[key] = example
        raise TranslateAgain
