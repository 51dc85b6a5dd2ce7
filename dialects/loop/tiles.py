"""The op for a matrix unit, such as Intel's AMX: a product of small dense tiles."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_prop_def, prop_def
from xdsl.traits import EffectInstance
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import DType
from ...support.sizes import Shape
from ..attributes import SizeAttr, spec_of
from ..directives import DIRECTIVES
from ..interfaces.effects import HasEffects, reads, writes
from ..interfaces.views import underlying
from ..primitives import DOTS, Primitive
from ..primitives.dot import WORD, DotKind, DotKindAttr, dtypes_of
from .control import MAX_LANES
from .types import BufferType, buffer_of


@irdl_op_definition
class MultiplyTilesOp(IRDLOperation, HasEffects):
    """Sums the products of a series of tiles, whose elements are words of narrow numbers.

    `loop.multiply_tiles bf16_bf16 %a, %b into %c rows min(M, 32)`

    The buffers are row-major. `%a` is `i32[S, R, D]`, `%b` is `i32[S, D, C]` and `%c` is `[R, C]`,
    where only `S` may be symbolic. `%c[i, j]` becomes the sum over `s` and `d` of a `loop.dot` of
    `%a[s, i, d]` and `%b[s, d, j]`, or with `swapped` of those two in the other order. Only the
    first `rows` rows of `%c` are wanted, and the others may get any values.

    It runs on the target's matrix unit if the system allows that, and otherwise in vectors.
    """

    name = "loop.multiply_tiles"

    kind = prop_def(DotKindAttr, default_value=DotKindAttr(DotKind.U8_I8))
    swapped = opt_prop_def(UnitAttr)
    rows = prop_def(SizeAttr)
    lhs = operand_def(BufferType)
    rhs = operand_def(BufferType)
    sums = operand_def(BufferType)

    assembly_format = (
        "custom<Keyword>($kind) custom<Known>($lhs, type($lhs)) `,` custom<Known>($rhs, type($rhs))"
        " (`swapped` $swapped^)? `into` custom<Known>($sums, type($sums))"
        " `rows` custom<Text>($rows) attr-dict"
    )
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        return DOTS[dtypes_of(self.kind.data)]

    @property
    def dtypes(self) -> tuple[DType, DType]:
        """Those of the narrow numbers in `%a`, and in `%b`."""
        first, second = dtypes_of(self.kind.data)
        return (second, first) if self.swapped else (first, second)

    @property
    def extents(self) -> Shape:
        """`S`, `R`, `D` and `C`."""
        return *spec_of(self.lhs).shape, spec_of(self.sums).shape[-1]

    def effects(self) -> Sequence[EffectInstance]:
        return reads(self.lhs), reads(self.rhs), writes(self.sums)

    def verify_(self) -> None:
        buffers = [*map(buffer_of, self.operands)]
        if [len(x.spec.shape) for x in buffers] != [3, 3, 2]:
            raise VerifyException("it takes two buffers of rank 3, and one of rank 2")
        steps, rows, depth, columns = self.extents
        (total,) = (x for x in (WORD, DType.f32) if self.primitive.types.results(WORD, WORD, x))
        wanted = WORD[steps, rows, depth], WORD[steps, depth, columns], total[rows, columns]
        if tuple(x.spec for x in buffers) != wanted:
            raise VerifyException(f"it takes {', '.join(map(str, wanted))}")
        if not all(x in range(1, MAX_LANES + 1) for x in (rows, depth, columns)):
            raise VerifyException(f"a tile's sizes must be from 1 to {MAX_LANES}")
        if not all(x.is_dense and not x.space for x in buffers) or buffers[2].constant:
            raise VerifyException("it takes row-major buffers on the host, and writes the last")
        if underlying(self.sums) in map(underlying, (self.lhs, self.rhs)):
            raise VerifyException("the sums cannot share a buffer with an operand")
