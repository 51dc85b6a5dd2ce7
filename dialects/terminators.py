"""The base of the ops that end a region and give its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, IRNode
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import IsTerminator, Pure


class Terminator(IRDLOperation):
    """The base class of the ops that end a block, and give their operands as its results."""

    traits = traits_def(IsTerminator(), Pure())

    def is_structurally_equivalent(self, other: IRNode, context: Any = None) -> bool:
        """Also compares the types in its block.

        xDSL compares regions without their types, so its `cse` would take a cast through `i8` for
        one through `i16`.
        """
        if not isinstance(other, Terminator) or self._block_types != other._block_types:
            return False
        return super().is_structurally_equivalent(other, context)

    @property
    def _block_types(self) -> list[Sequence[Attribute]]:
        return [op.result_types for op in self.parent.ops] if self.parent else []
