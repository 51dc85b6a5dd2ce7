"""Turns sizes into a Python function, for a caller that needs their values at every step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .algebra import Factor, Function, Size, terms
from .choices import call
from .facts import Condition
from .unknowns import Variable


class _Source:
    """The statements of the function. They hold only numbers and names that are made here."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Factor, str] = {}

    def name(self, factor: Factor) -> str:
        self.names[factor] = name = f"x{len(self.names)}"
        return name

    def assign(self, factor: Factor, value: str) -> None:
        self.lines.append(f"{self.name(factor)} = {value}")

    def size(self, size: Size) -> str:
        products = (
            "*".join([str(scale)] * (scale != 1 or not monomial) + [*map(self._factor, monomial)])
            for monomial, scale in terms(size)
        )
        return " + ".join(products) or "0"

    def listed(self, values: Iterable[Size]) -> str:
        return f"({''.join(f'{self.size(each)}, ' for each in values)})"

    def _factor(self, factor: Factor) -> str:
        if factor not in self.names and not isinstance(factor, Variable):
            self.assign(factor, self._call(factor.function, factor.arguments))
        return self.names[factor]

    def _call(self, function: Function, arguments: Sequence[Size]) -> str:
        if function.divides and isinstance(arguments[1], int):
            sign = "%" if function is Function.MOD else "//"
            return f"({self.size(arguments[0])}) {sign} {arguments[1]}"
        if function in (Function.MIN, Function.MAX):
            return f"{function.value}{self.listed(arguments)}"
        return f"call(Function.{function.name}, {self.listed(arguments)})"


def evaluator(
    parameters: Sequence[Sequence[Variable]],
    definitions: Mapping[Variable, Size],
    conditions: Iterable[Condition],
    results: Sequence[Sequence[Size]],
) -> Callable[..., Any]:
    """A function that takes a tuple of numbers for each group of `parameters`.

    It works out the `definitions` in order. It returns None if one of the `conditions` fails, and
    otherwise a tuple of numbers for each group of `results`.
    """
    source = _Source()
    for number, group in enumerate(parameters):
        source.lines.append(f"[{', '.join(map(source.name, group))}] = group{number}")
    for name, size in definitions.items():
        source.assign(name, source.size(size))
    for condition in dict.fromkeys(conditions):
        failed = f"{source.size(condition.size)} {'!=' if condition.exact else '<'} 0"
        source.lines.append(f"if {failed}: return None")
    returned = "".join(f"{source.listed(group)}, " for group in results)
    header = f"def evaluate({', '.join(f'group{n}' for n in range(len(parameters)))}):"
    scope: dict[str, Any] = {"call": call, "Function": Function}
    exec("\n    ".join([header, *source.lines, f"return ({returned})"]), scope)
    return scope["evaluate"]
