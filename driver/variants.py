"""A program whose inputs' values decide a rank or an axis, and so is compiled at its calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn

import numpy as np

from ..runtime.arguments import as_array, match_arguments
from ..runtime.program import Program
from ..runtime.signature import Parameter, Signature
from ..support import sizes
from ..support.errors import CompileError, ValuesNeededError

_MAX_VARIANTS = 64


class Specializing(Program):
    """It keeps a program for each set of those values. All but calling it needs them fixed."""

    def __init__(
        self,
        need: ValuesNeededError,
        fixed: Mapping[str, Any],
        build: Callable[[dict[str, np.ndarray]], Program],
    ) -> None:
        inputs = tuple(Parameter(name, x) for name, x in need.inputs.items() if name not in fixed)
        symbols = sizes.variables(*(size for each in inputs for size in each.spec.shape))
        self._inputs = Signature(tuple(sorted(symbols)), inputs, (), (), 0, (), 0, 0)
        self._names, self._message, self._place = need.names, need.message, need.place
        self._build, self._variants = build, dict[Hashable, Program]()

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        program, rest = self._variant(*positional, **named)
        return program(**rest)

    def _variant(self, /, *positional: Any, **named: Any) -> tuple[Program, dict[str, Any]]:
        pairs = zip(
            match_arguments(self._inputs, positional, named), self._inputs.inputs, strict=True
        )
        rest = {parameter.name: as_array(value, parameter) for value, parameter in pairs}
        values = {name: rest.pop(name) for name in self._names}
        key = tuple((x.dtype.str, x.shape, x.tobytes()) for x in values.values())
        if (program := self._variants.get(key)) is None:
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            program = self._variants[key] = self._build(values)
        return program._variant(**rest)

    @property
    def remarks(self) -> tuple[()]:
        return ()

    @property
    def _signature(self) -> Signature:
        return self._inputs

    def _source(self) -> NoReturn:
        raise CompileError(self._message, self._place)

    _image = property(_source)  # pyright: ignore[reportAssignmentType]
