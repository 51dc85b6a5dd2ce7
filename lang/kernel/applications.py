"""Operators that a kernel has applied and not yet computed, and the graph that computes them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects.builtin import LocationAttr, UnitAttr

from ...dialects import graph
from ...dialects.attributes import NamesAttr, RequirementsAttr
from ...dialects.interfaces.sizes import free_variables
from ...support.sizes import Shape
from ...support.sizes.facts import Condition, Facts, Requirement, equal
from ..builder import GraphBuilder, with_equal_shape
from ..operator import Definition, Operator, map_tensors, tensors_in
from ..tensor import Tensor, value_of
from ..tracer import Value
from ..unit import Unit


@dataclass(eq=False)
class Application:
    operator: Operator
    arguments: dict[str, Any]
    definition: Definition
    location: LocationAttr
    results: tuple[Value, ...]
    depth: int
    """The longest chain of operators that ends in this one, and waits to be computed."""

    @property
    def operands(self) -> list[Value]:
        return [tensor._value for tensor in tensors_in(self.arguments)]

    @property
    def source(self) -> Tensor:
        """The operand of a view."""
        return next(tensors_in(self.arguments))

    @property
    def is_broadcast(self) -> bool:
        return self.operator.is_view and self.operator.name == "broadcast_to"

    def unstretched(self, operand: Value, facts: Facts) -> Shape:
        """An operand's shape, if none of its symbolic sizes is a 1 that gets broadcast."""
        shape, result = operand.spec.shape, self.results[0].spec.shape
        if not self.operator.is_pointwise and not self.is_broadcast:
            return shape
        return tuple(
            size
            if size in (1, full) or facts.proves(equal(size, full)) or facts.refutes(equal(size, 1))
            else full
            for size, full in zip(shape, result[len(result) - len(shape) :], strict=True)
        )


class Pending:
    """The applications that some values still need."""

    def __init__(
        self, values: Iterable[Value], known: Mapping[Value, Application], stored: Container[Value]
    ) -> None:
        self.values = list(values)
        self.applications: dict[Value, Application] = {}
        self.leaves: dict[Value, None] = {}
        """What they read: the values that are in memory, or are constants."""

        def visit(value: Value) -> None:
            if value in stored or value not in known:
                self.leaves[value] = None
            elif value not in self.applications:
                for operand in known[value].operands:
                    visit(operand)
                self.applications[value] = known[value]

        for value in self.values:
            visit(value)

    def no_broadcasts(self, facts: Facts) -> list[Condition]:
        """The conditions under which no symbolic size is broadcast, so that reads are in order."""
        pairs = (
            pair
            for each in self.applications.values()
            for x in each.operands
            for pair in zip(x.spec.shape, each.unstretched(x, facts), strict=True)
        )
        return [*dict.fromkeys(equal(size, full) for size, full in pairs if size != full)]

    def graph(
        self, unit: Unit, known: Sequence[Condition], here: LocationAttr, exact: Facts | None
    ) -> graph.FuncOp:
        """A function from the leaves that are no constants to the values.

        `known` holds wherever it is called. Given the `exact` facts, so does `no_broadcasts`.
        """
        builder, images = GraphBuilder(unit, lambda: here), dict[Value, Tensor]()

        def image(application: Application, operand: Tensor) -> Tensor:
            value = operand._value
            shape = application.unstretched(value, exact) if exact else value.spec.shape
            return (
                images[value]
                if shape == value.spec.shape
                else with_equal_shape(images[value], shape)
            )

        with builder.active():
            builder.assume(map(Requirement.plain, known))
            for leaf in self.leaves:
                if leaf.known is None:
                    images[leaf] = builder.add_input(leaf.spec)
                else:
                    images[leaf] = Tensor(builder.constant(leaf.known))
            for each in dict.fromkeys(self.applications.values()):
                builder.locate = lambda each=each: each.location
                arguments = map_tensors(each.arguments, partial(image, each))
                found = builder.apply(each.operator, arguments)
                images.update(zip(each.results, tensors_in(found), strict=True))
            last = self.applications.get(self.values[0])
            name = unit.fresh_name(last.operator.name if last else "copy")
            results = [value_of(images[value]) for value in self.values]
            function = builder.finish(results, name, private=UnitAttr())
        rules, function.requirements = function.requirements.data, RequirementsAttr(())
        function.symbols = NamesAttr(symbols := (*function.symbols.data, *free_variables(function)))
        kept = (each for each in rules if each.condition.variables <= set(symbols))
        function.requirements = RequirementsAttr(tuple(kept))
        return function
