"""How an author's op on tensors becomes code: as stages, or as loops of its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation, SSAValue

if TYPE_CHECKING:
    from ...lang.loop_builder import LoopBuilder


class Expandable(Operation):
    """The interface of an op on tensors that `graph-convert` replaces by operators.

    The op then fuses and folds as those operators do.

    It stays in the IR through the `graph` phase, where its own folders and patterns apply.
    """

    @abstractmethod
    def expand(self, *tensors: Any) -> Any:
        """Computes the op's results from its operands, as the body of an `@lm.graph` would.

        An operand of a `ConvertibleType` comes as a tensor of its storage type.
        """


class Bufferizable(Operation):
    """The interface of an op on tensors that builds its own loops, once its tensors have buffers.

    The stages on each side of it fuse with each other, and its memory is planned with theirs.
    """

    @abstractmethod
    def bufferize(
        self, builder: LoopBuilder, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]
    ) -> None:
        """Builds ops that write every element of the outputs, and do not change the inputs.

        No output overlaps another buffer. Any of them may have strides that are not row-major.
        """
