"""Structured control flow: loops, branches, and the ops that leave them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence

from xdsl.ir import Operation
from xdsl.traits import EffectInstance

from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition
from ..shortcuts import walk
from .effects import LEAVES, HasEffects
from .sizes import bound_by


class LoopLike(Operation):
    """The interface of a loop: an op that runs its one region any number of times."""

    @property
    def trips(self) -> Size | None:
        """How many times it runs its body, or None if the body decides.

        By default, that is the product of the extents of the indices that it binds.
        """
        return math.prod(axis.extent for axis in axes_of(self))

    @property
    def is_serial(self) -> bool:
        """Whether each iteration starts after the one before it ends, so that one may break."""
        return False

    @property
    def is_concurrent(self) -> bool:
        """Whether its iterations may run on different threads."""
        return False


class BranchLike(Operation):
    """The interface of a branch: an op that runs one of its two regions, once."""

    @property
    def size_conditions(self) -> Sequence[Condition] | None:
        """The conditions on sizes under which it runs its first region, or None if data decides."""
        return None

    @property
    def is_rare(self) -> bool:
        """Whether it seldom runs its first region."""
        return False


class Jump(HasEffects):
    """The interface of an op, such as `loop.break`, that skips the rest of the blocks around it."""

    @property
    @abstractmethod
    def left(self) -> Operation | None:
        """The outermost op whose region it leaves. None only in IR that does not verify."""

    def effects(self) -> Sequence[EffectInstance]:
        """The one effect of leaving its block."""
        return (LEAVES,)


def axes_of(op: Operation) -> list[Axis]:
    """The indices that an op binds to a range, outermost first."""
    return [Axis(variable, extent) for variable, extent in bound_by(op) if extent is not None]


def is_serial_loop(op: Operation | None) -> bool:
    return isinstance(op, LoopLike) and op.is_serial


def is_concurrent_loop(op: Operation | None) -> bool:
    return isinstance(op, LoopLike) and op.is_concurrent


def around_branches(op: Operation) -> Operation | None:
    """The nearest op around this one that is not a branch."""
    parent = op.parent_op()
    while isinstance(parent, BranchLike):
        parent = parent.parent_op()
    return parent


def may_leave(op: Operation) -> bool:
    """Whether a jump in it can skip the ops after it."""
    jumps = (inner for inner in walk(op) if isinstance(inner, Jump))
    return any(jump.left is None or not op.is_ancestor(jump.left) for jump in jumps)
