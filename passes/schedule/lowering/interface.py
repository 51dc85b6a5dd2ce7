"""What a processor may decide as a nest becomes loops."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....dialects.compute.expressions import Expr, Load, Reduce
from ....dialects.loop import Mode
from ....dialects.primitives import Primitive
from ..planning.plan import Loop, Nest, Plan, Prefetch
from .loops import EmitBody, Scope, run_loops
from .operands import copy_elements, moving_loops


class NestLowering:
    """A processor's part in building the loops of one nest.

    These methods give plain, correct loops. A processor's subclass overrides those that its
    hardware does better, and those that its own modes of loops need.
    """

    ends_sums_early = False
    """Whether a reduction's loops may end where its terms stop counting, in each row."""

    def __init__(self, plan: Plan, nest: Nest) -> None:
        self.plan, self.nest = plan, nest

    @classmethod
    def enter(cls, scope: Scope, loops: Sequence[Loop]) -> Scope:
        """Where to build outermost loops: those that a plan's nests share, or else a nest's."""
        return scope

    @classmethod
    def with_scalars(cls, scope: Scope, plan: Plan, nest: Nest) -> Nest:
        """The nest to build, after loading here any operands of rank 0 that it need not load."""
        return nest

    def starts_reduction(self, loop: Loop) -> bool:
        """Whether partial results must exist before a loop starts."""
        return loop.reduces

    def reduction_cases(
        self, scope: Scope, loops: Sequence[Loop]
    ) -> list[tuple[Scope, Sequence[Loop]]]:
        """The copies to build of a reduction's loops, each in the branch for the sizes it suits."""
        return [(scope, loops)]

    def accumulate(self, scope: Scope, loops: Sequence[Loop]) -> Load | None:
        """Builds a reduction with no loops, and returns its partial results, or else None."""
        return None

    def total(
        self, scope: Scope, partial: Load, loops: Sequence[Loop], combiner: Primitive
    ) -> Expr:
        """Combines the lanes of the partial result that a reduction's loops have left."""
        if (lane := loops[-1]).reduces and lane.mode is Mode.VECTORIZE:
            return Reduce(partial.dtype, combiner, (lane.axis,), partial)
        return partial

    def run_marked(
        self, scope: Scope, loops: Sequence[Loop], body: EmitBody, *, in_full: bool
    ) -> None:
        """Builds loops of which the last has a cache or a prefetch. `body` makes those."""
        run_loops(scope, loops, body, in_full=in_full)

    def cache(self, scope: Scope, load: Load, at: Loop, inner: Sequence[Loop]) -> Load:
        """Copies what the loops inside `at` will read. Returns the load that takes its place."""
        loops = moving_loops(load, inner)
        copy = scope.allocate(load.dtype, loops)
        copy_elements(scope, loops, load, copy)
        return copy

    def cache_factor(self, scope: Scope, factor: Expr, inner: Sequence[Loop]) -> Load:
        """As `cache`, for a whole factor of a product."""
        loops = moving_loops(factor, inner)
        copy = scope.allocate(factor.dtype, loops)
        copy_elements(scope, loops, factor, copy)
        return copy

    def prefetch(self, scope: Scope, request: Prefetch, inner: Sequence[Loop]) -> None:
        """Acts on a request at the top of its loop's body. It is only a hint."""

    def padded_loads(self, scope: Scope, term: Expr) -> Collection[Expr]:
        """The loads in a reduction's term that are safe to evaluate past a tail."""
        return scope.cached.keys()
