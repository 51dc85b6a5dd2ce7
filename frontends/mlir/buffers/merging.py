"""Branches that give values. What differs between the paths to a point goes through cells."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ....lang.kernel.emitter import BlockScope, Emitter
from ....lang.scalar import Scalar, known_magnitudes
from ....support import sizes
from ....support.errors import CompileError
from ....support.sizes import Size
from ....support.sizes.facts import equal
from ..scalars import index
from .memrefs import Memref, Root, Value

Arm = Callable[[], Sequence[Value]]
"""Emits the ops of one path, and returns what that gives."""

_MAX_BOUND_WEIGHT = 12


def parts_of(value: Value) -> Sequence[Scalar]:
    """A scalar itself, or the fields of a memref."""
    return [value] if isinstance(value, Scalar) else [*map(index, value.fields)]


@dataclass
class Join:
    """Where several paths leave one value. Only its `varying` parts get cells."""

    emitter: Emitter
    example: Value
    """Has the parts that do not vary."""
    varying: Iterable[int]
    bounds: dict[int, Size] = field(default_factory=dict)
    """For some of a memref's extents, a size that they never pass."""

    def __post_init__(self) -> None:
        parts = parts_of(self.example)
        self._cells = {n: self.emitter.cell(parts[n].dtype) for n in self.varying}

    def store(self, value: Value) -> None:
        parts = parts_of(value)
        for position, cell in self._cells.items():
            self.emitter.store(parts[position], cell)

    def load(self, roots: Iterable[Root] = ()) -> Value:
        """A memref is in one of the example's roots, or of these."""
        emitter, example = self.emitter, self.example
        if isinstance(example, Scalar):
            return emitter.load(self._cells[0]) if self._cells else example
        fields = list(example.fields)
        for position, cell in self._cells.items():
            fields[position] = size = emitter.named(emitter.load(cell).expr)
            if example.is_extent(position):
                bounds = [self.bounds[position]] if position in self.bounds else []
                fields[position] = sizes.minimum(sizes.maximum(size, 0), *bounds)
        return example.with_fields((*example.roots, *roots), fields)


def changed_fields(before: Memref, after: Memref, scope: BlockScope) -> list[int]:
    """The positions of the fields that are not proved equal there."""
    if len(before.shape) != len(after.shape):
        raise CompileError("a memref's rank cannot depend on control flow")
    pairs = enumerate(zip(before.fields, after.fields, strict=True))
    return [n for n, (a, b) in pairs if a != b and not scope.facts.proves(equal(a, b))]


def _join(emitter: Emitter, arms: Sequence[BlockScope], first: Value, second: Value) -> Join:
    if isinstance(first, Scalar) or isinstance(second, Scalar):
        return Join(
            emitter, first, [] if parts_of(first)[0].expr is parts_of(second)[0].expr else [0]
        )

    def is_outer(size: Size) -> bool:
        return emitter.can_name(sizes.variables(size))

    fields, varying, bounds = list(first.fields), list[int](), dict[int, Size]()
    changed = [changed_fields(first, second, arm) for arm in arms]
    for n, (a, b) in enumerate(zip(first.fields, second.fields, strict=True)):
        if n not in changed[0] and is_outer(b):
            fields[n] = b
        elif n in changed[1] or not is_outer(a):
            varying.append(n)
            most = sizes.maximum(a, b, 0)
            if is_outer(most) and sizes.weight(most) <= _MAX_BOUND_WEIGHT:
                bounds |= {n: most} if known_magnitudes().fits(most) else {}
    return Join(emitter, first.with_fields((*first.roots, *second.roots), fields), varying, bounds)


def branch(emitter: Emitter, test: Scalar, taken: Arm, other: Arm) -> Sequence[Value]:
    """Emits both arms, or only the one that runs if the facts decide the test."""
    if isinstance(known := emitter.decide(test), bool):
        return taken() if known else other()
    arms, outcomes = emitter.arms(test), list[Sequence[Value]]()
    for arm, emit in zip(arms, (taken, other), strict=True):
        with emitter.inside(arm):
            outcomes.append(emit())
    joins = [_join(emitter, arms, *pair) for pair in zip(*outcomes, strict=True)]
    for arm, values in zip(arms, outcomes, strict=True):
        with emitter.inside(arm):
            for join, value in zip(joins, values, strict=True):
                join.store(value)
    if not all(arm.block.is_empty for arm in arms):
        emitter.add_branch(test, arms)
    return [join.load() for join in joins]


def search(emitter: Emitter, key: Scalar, arms: Sequence[tuple[int, Arm]]) -> Sequence[Value]:
    """Runs the arm whose number is `key`, by bisection. The numbers rise, and one is the key."""
    if len(arms) == 1:
        return arms[0][1]()
    low, high = arms[: len(arms) // 2], arms[len(arms) // 2 :]
    return branch(
        emitter,
        key < high[0][0],
        lambda: search(emitter, key, low),
        lambda: search(emitter, key, high),
    )


def for_each_root(
    emitter: Emitter, memrefs: Sequence[Memref], emit: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """Calls `emit` with memrefs of one root each, in an arm for each way that they may lie."""
    if (unsure := next((x for x in memrefs if x.roots[1:]), None)) is None:
        return emit(*memrefs)

    def arm(root: Root) -> Arm:
        known = [x.among([root]) if x.address == unsure.address else x for x in memrefs]
        return lambda: for_each_root(emitter, known, emit)

    return search(emitter, index(unsure.address), [(x.address, arm(x)) for x in unsure.roots])
