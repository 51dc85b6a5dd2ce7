"""Ops that can work on all the lanes of a vector at once."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...support.sizes import Variable


class Vectorizable(Operation):
    """The interface of an op on scalars that also works on vectors, lane by lane.

    A scalar primitive needs no interface, since its record says whether it has a vector form.
    """

    def can_vectorize(self, lane: Variable) -> bool:
        """Whether it can become a vector op whose lanes are the values of this index."""
        return True

    @property
    def lane_operands(self) -> Sequence[SSAValue]:
        """The leading operands that must become vectors. By default, that is all of them.

        Any other operand becomes a vector only if it varies from lane to lane.
        """
        return self.operands
