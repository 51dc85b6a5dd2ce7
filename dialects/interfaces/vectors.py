"""Ops that can work on all the lanes of a vector at once."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...support.sizes import Variable


class Vectorizable(Operation):
    """For an op that, given vectors for its scalars, does in each lane what it did with those.

    A scalar primitive needs no interface, since its record says whether it has a vector form.
    """

    def can_vectorize(self, lane: Variable) -> bool:
        """Whether it can, when this index is the lane."""
        return True

    @property
    def lane_operands(self) -> Sequence[SSAValue]:
        """The leading operands, which must be vectors. The others are only if they vary."""
        return self.operands
