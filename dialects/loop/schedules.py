"""A schedule as an attribute: lists of steps, each behind conditions on the sizes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ...support.facts import Condition
from ...support.sizes import Size
from .. import syntax
from ..attributes import ConditionsAttr, SizeMap, TextAttr


@dataclass(frozen=True)
class Step:
    """`split(#i0, 8)`. `passes.schedule.steps` gives each its meaning."""

    name: str
    arguments: tuple[Size, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(syntax.format_size, self.arguments))})"


@dataclass(frozen=True)
class Variant:
    steps: tuple[Step, ...]
    conditions: tuple[Condition, ...] = ()
    """The first variant whose conditions hold runs. The last has none."""


@irdl_attr_definition
class ScheduleAttr(TextAttr[tuple[Variant, ...]]):
    """`[steps] if [conditions] else [steps]`."""

    name = "loop.schedule"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Variant, ...]:
        def step(parser: AttrParser) -> Step:
            name = parser.parse_identifier()
            arguments = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: syntax.parse_size(parser)
            )
            return Step(name, tuple(arguments))

        steps = syntax.parse_list(parser, step)
        if not parser.parse_optional_keyword("if"):
            return (Variant(steps),)
        conditions = ConditionsAttr.read(parser)
        parser.parse_keyword("else")
        return (Variant(steps, conditions), *cls.read(parser))

    def text(self) -> str:
        def format(variant: Variant) -> str:
            steps = syntax.format_list(map(str, variant.steps))
            guard = f" if {ConditionsAttr(variant.conditions).text()}" if variant.conditions else ""
            return steps + guard

        return " else ".join(map(format, self.data))

    def map_sizes(self, function: SizeMap) -> tuple[Variant, ...]:
        return tuple(  # a step's arguments may name loops that only earlier steps make
            Variant(variant.steps, tuple(each.map(function) for each in variant.conditions))
            for variant in self.data
        )
