"""Applies steps one at a time and keeps them, so that a rule can look at the plan as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ....dialects.compute.expressions import Index, Load, find
from ....dialects.loop import Variant
from ....dialects.loop.steps import OperandRef, Step, StepArgument, fused_name, split_names
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.axes import inside
from ....support.sizes.facts import Condition, less
from ...access import distance, is_constant, leading_load, offset_of
from .plan import Nest, Plan
from .replay import StepSet

Option = tuple[list[Condition], Callable[[], "Recorder"]]
"""An arrangement, and the sizes that it suits."""


class Recorder:
    def __init__(self, step_set: StepSet, plan: Plan, steps: Iterable[Step] = ()) -> None:
        self.step_set = step_set
        self.plan = plan
        self.steps = list(steps)

    def copy(self) -> Recorder:
        return Recorder(self.step_set, self.plan, self.steps)

    def alone(self, position: int) -> Recorder:
        """A recorder with no steps yet, for the loops that one stage does not share."""
        plan, shared = self.plan, self.plan.shared_loops
        nest = replace(plan.nests[position], loops=plan.nests[position].loops[len(shared) :])
        own = Plan(
            (nest,), inside(plan.facts, shared), plan.operands, plan.temporaries & {nest.target}
        )
        return Recorder(self.step_set, own)

    def variant(self, *conditions: Condition) -> Variant:
        self.step_set.check(self.plan)
        return Variant(tuple(self.steps), conditions)

    def variants(self, options: Iterable[Option]) -> tuple[Variant, ...]:
        """Records each option that some sizes can reach, as a variant."""
        facts, variants = self.plan.facts, list[Variant]()
        for conditions, arrange in options:
            if not any(map(facts.refutes, conditions)):
                variants.append(arrange().variant(*facts.simplify_all(conditions)))
                if not variants[-1].conditions:
                    break
        return tuple(variants)

    def step(self, name: str, *arguments: StepArgument | SSAValue) -> None:
        """Applies and records one step. An operand may be given as its buffer."""
        operands = self.plan.operands
        written = (
            OperandRef(operands.index(x)) if isinstance(x, SSAValue) else x for x in arguments
        )
        self.replay([Step(name, tuple(written))])

    def replay(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.plan = self.step_set.apply(self.plan, step)
            self.steps.append(step)

    def each(self, name: str, loops: Iterable[Variable], *others: StepArgument) -> None:
        """Takes a step for each of the loops."""
        for loop in loops:
            self.step(name, loop, *others)

    def extent(self, loop: Variable) -> Size:
        return self.plan.loop(loop).extent

    def split(self, loop: Variable, factor: Size) -> tuple[Variable, Variable]:
        self.step("split", loop, factor)
        return split_names(loop)

    def fuse(self, loops: Sequence[Variable]) -> Variable:
        fused, *rest = loops
        for loop in rest:
            self.step("fuse", fused, loop)
            fused = fused_name(fused, loop)
        return fused

    def reorder(self, loops: Sequence[Variable]) -> None:
        orders = ([name for name in nest.names if name in loops] for nest in self.plan.nests)
        if any(order != sorted(order, key=loops.index) for order in orders):
            self.step("reorder", *loops)

    # Recipes

    def accesses(self) -> list[Load]:
        return [access for nest in self.plan.nests for access in (nest.store, *nest.loads)]

    def in_memory_order(self, nest: Nest, loops: Sequence[Variable]) -> list[Variable]:
        """Sorts loops, outermost first, by their stride in a reduction's main read or the store.

        Loops that run once are left out.
        """
        lead = nest.reduction and leading_load(nest.reduction.term, nest.names)
        offset = offset_of(lead or nest.store)
        moving = (name for name in loops if self.extent(name) != 1)
        return sorted(moving, key=lambda name: -distance(offset, name))

    def linearize(self, *kept: Variable) -> None:
        """Splits the loops that an access divides, as a reshape leaves them, to make it linear."""
        while found := next((x for x in self._divided_loops() if x[0] not in kept), None):
            self.split(*found)

    def _divided_loops(self) -> Iterator[tuple[Variable, Size]]:
        extents = {each.variable: each.extent for nest in self.plan.nests for each in nest.loops}
        for access in self.accesses():
            for call in sizes.calls(offset_of(access)):
                if not call.function.divides:
                    continue
                name, divisor = sizes.as_variable(call.arguments[0]), call.arguments[1]
                # Splitting a loop by its own extent would give the same loop again.
                if name is None or extents.get(name, divisor) == divisor:
                    continue
                if self.plan.facts.proves(Condition(divisor)):
                    is_weight = is_constant(access.source) and self.plan.loop(name).reduces
                    is_longer = self.plan.facts.proves(less(divisor, extents[name]))
                    if sizes.divide_terms(extents[name], divisor)[1] == 0 or (
                        is_weight and is_longer
                    ):
                        yield name, divisor

    def merge(self, loops: Sequence[Variable], ignored: Iterable[SSAValue] = ()) -> list[Variable]:
        """Fuses neighbours that every access, but for the `ignored` buffers', walks as one run."""
        ignored, merged = set(ignored), list(loops[:1])
        for inner in loops[1:]:
            if self._is_one_run(merged[-1], inner, ignored):
                merged[-1] = self.fuse([merged[-1], inner])
            else:
                merged.append(inner)
        return merged

    def _is_one_run(self, outer: Variable, inner: Variable, ignored: set[SSAValue]) -> bool:
        names = {outer, inner}
        for nest in self.plan.nests:
            roots = (nest.value, *([nest.reduction.term] if nest.reduction else ()))
            if any(node.variables & names for root in roots for node in find(root, Index)):
                return False
            if any(limit.variables & names for limit in nest.limits):
                return False
        for access in self.accesses():
            if any(condition.variables & names for condition in access.guard):
                return False
            if access.source in ignored and len(access.variables & names) == 1:
                if 1 not in map(self.extent, names):
                    return False  # its packed copy would repeat each element
            slow, fast = (sizes.slope(offset_of(access), name) for name in (outer, inner))
            if access.source not in ignored and (fast is None or slow != fast * self.extent(inner)):
                return False
        return True


def fitted(lanes: int, extent: sizes.Size) -> int:
    """No more lanes than the power of two that covers a short, fixed extent."""
    return min(lanes, 1 << max(extent - 1, 0).bit_length()) if isinstance(extent, int) else lanes
