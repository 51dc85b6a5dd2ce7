"""What a trace adds to its module, besides the function that it is building."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..dialects.functions import MAIN, Function
from ..support.dtypes import TensorSpec
from ..support.sizes import Variable
from ..support.sizes.facts import Requirement

if TYPE_CHECKING:
    from .operator import Operator

Library = Mapping[str, "Operator"]


@dataclass(frozen=True)
class Callee:
    """What a caller must know of a graph, a kernel or a C function."""

    name: str
    parameters: Mapping[str, TensorSpec]
    symbols: tuple[Variable, ...]
    requirements: tuple[Requirement, ...]
    results: tuple[TensorSpec, ...]
    returns_tuple: bool = False


class Unit:
    def __init__(self, library: Library, taken: Iterable[str] = ()) -> None:
        self.library = library
        self.functions: list[Function] = []
        self.callees: dict[object, Any] = {}
        """The functions that have been traced, by the Python object that each was made from."""
        self.inferred: dict[object, Any] = {}
        """What translating each kernel has shown. Unlike the rest, it outlives a failed attempt."""
        self._names = {MAIN, *taken}

    def fresh_name(self, stem: str) -> str:
        name = unused_name(stem, self._names)
        self._names.add(name)
        return name

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes what was added inside the `with` block, if that raises."""
        saved = list(self.functions), dict(self.callees), set(self._names)
        try:
            yield
        except BaseException:
            self.functions, self.callees, self._names = saved
            raise


def unused_name(stem: str, taken: set[str]) -> str:
    """`stem`, or else `stem.1`, `stem.2`, ..., in characters that need no quotes in the IR."""
    stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
    names = (f"{stem}.{n}" if n else stem for n in itertools.count())
    return next(name for name in names if name not in taken)


def unused_variable(stem: Variable, taken: Container[Variable]) -> Variable:
    variables = (stem.suffixed(n) if n else stem for n in itertools.count())
    return next(each for each in variables if each not in taken)
