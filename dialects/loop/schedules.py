"""A schedule as an attribute: lists of steps, each behind conditions on the sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ...support.errors import CompileError
from ...support.sizes.facts import Condition
from .. import syntax
from ..attributes import ConditionsAttr, TextAttr
from ..interfaces.sizes import SizeMap
from .steps import Step, StepArgument, parse_step

SCHEDULES = "lamina.schedules"
"""On a module: its user's schedules, each under the name of a kernel, a node or a source line."""
WHOLE = "*"
"""The name under which a schedule applies to the program's main work, joined in one kernel."""
TUNED = "lamina.tuned"
"""On a module: the tuner's schedules, each under the digest of a kernel that may be in it."""


@dataclass(frozen=True)
class Variant:
    """A list of steps, and the conditions on sizes under which it is used."""

    steps: tuple[Step, ...]
    conditions: tuple[Condition, ...] = ()
    """The first variant whose conditions hold runs. The last has none."""


@irdl_attr_definition
class ScheduleAttr(TextAttr[tuple[Variant, ...]]):
    """A group's schedule: one list of steps, or several with the sizes that each is for.

    `[steps] if [conditions] else [steps]`

    A step is written as in `split(#i0, 8)`. The first list whose conditions hold is used, and the
    last has no conditions.
    """

    name = "loop.schedule"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Variant, ...]:
        steps = syntax.parse_list(parser, parse_step)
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

    def replacing(self, arguments: Mapping[StepArgument, StepArgument]) -> ScheduleAttr:
        """With other arguments in the place of these, in every step."""

        def image(step: Step) -> Step:
            return Step(step.name, tuple(arguments.get(x, x) for x in step.arguments))

        return ScheduleAttr(
            tuple(Variant(tuple(map(image, x.steps)), x.conditions) for x in self.data)
        )

    @property
    def callees(self) -> set[str]:
        """The functions that its steps refer to, which must stay until it is applied."""
        arguments = (x for variant in self.data for step in variant.steps for x in step.arguments)
        return {x.string_value() for x in arguments if isinstance(x, SymbolRefAttr)}


def schedules_in(module: ModuleOp, key: str) -> dict[str, ScheduleAttr]:
    table = module.attributes.get(key, DictionaryAttr({}))
    if not isinstance(table, DictionaryAttr) or not all(
        isinstance(x, ScheduleAttr) for x in table.data.values()
    ):
        raise CompileError(f"{key} must be a dictionary of #loop.schedule")
    return {name: x for name, x in table.data.items() if isinstance(x, ScheduleAttr)}
