"""What the rule for tiles needs to know of a product's packed weights, which may be narrow."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ....dialects.compute.expressions import Apply, Expr, find
from ....dialects.loop import buffer_of
from ....support import sizes
from ....support.caching import cached_property
from ....support.sizes import Variable
from ....support.targets import Target
from ..planning.knobs import Knobs
from ..planning.recorder import Recorder
from .roles import Roles

_PREFETCH_BYTES = 128
"""How far ahead to ask for weights, in each column of a panel."""


@dataclass(frozen=True)
class PackedWeights:
    schedule: Recorder
    roles: Roles
    target: Target
    knobs: Knobs

    @cached_property
    def column_bytes(self) -> int:
        """What one column reads of the weights, in the whole reduction."""
        nest = self.schedule.plan.nests[0]
        summed = [each for each in (*nest.loops, *nest.block) if each.reduces]
        return sum(
            math.prod(sizes.estimate(x.extent) for x in summed if x.variable in load.variables)
            * load.dtype.itemsize
            for operand in self.roles.packed
            for load in nest.cacheable_loads(operand)
        )

    @cached_property
    def widened(self) -> Expr | None:
        """The factor, if it is computed from narrow weights, and all the rows share it."""
        roles, reduction = self.roles, self.schedule.plan.nests[0].reduction
        if not reduction or not roles.packed or roles.streams or roles.panels:
            return None
        factor = reduction.factor_of(roles.packed[0])
        is_shared = isinstance(factor, Apply) and roles.row not in factor.variables
        return factor if is_shared and not reduction.block else None

    @property
    def widens_slowly(self) -> bool:
        """Whether widening a weight takes more than one instruction."""
        return self.widened is not None and len(find(self.widened, Apply)) > 1

    def prefetch(
        self, schedule: Recorder, operand: SSAValue, loops: list[Variable], *, widened: bool
    ) -> None:
        """Asks for large weights some way ahead: after a widened panel, the whole next one."""
        names = {x for load in schedule.plan.cacheable_loads(operand) for x in load.variables}
        moving = [name for name in loops if name in names]
        if not moving or (moving[-1] != loops[-1] and not self.widened):
            return
        ahead, total = self.knobs.prefetch, sum(buffer_of(x).bytes for x in self.roles.packed)
        if ahead is None and sizes.estimate(total) > 2 * self.target.l1_bytes:
            steps = math.prod(sizes.estimate(schedule.extent(name)) for name in moving)
            slices = (x for x in schedule.plan.nests[0].loops if x.reduces and not x.is_spread)
            whole = math.prod(sizes.estimate(x.extent) for x in slices if x.variable in names)
            near = math.ceil(whole * _PREFETCH_BYTES / max(self.column_bytes, 1))
            ahead = steps if widened else near
        if ahead:
            schedule.step("prefetch", operand, moving[-1], ahead)
