"""Where buffers come from: allocations, constants and views."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, EffectInstance, HasCanonicalizationPatternsTrait, Pure
from xdsl.utils.exceptions import VerifyException

from ...support.constants import Constant
from ...support.dtypes import DType
from ...support.sizes import Size
from .. import syntax
from ..attributes import SizeAttr, spec_of
from ..constants import ConstantAttr
from ..directives import DIRECTIVES
from ..interfaces.effects import FAILS, Allocation, allocates, writes
from ..interfaces.placement import HostOnly
from ..interfaces.views import ViewLike
from .types import Buffer, BufferType, buffer_of


def verify_owned(buffer: Buffer) -> None:
    """Checks that a newly allocated buffer is writable, and dense in some order of its axes."""
    left = [pair for pair in zip(buffer.spec.shape, buffer.strides, strict=True) if pair[0] != 1]
    covered: Size = 1
    while left and buffer.spec.count != 0:
        following = next((pair for pair in left if pair[1] == covered), None)
        if following is None:
            raise VerifyException("its strides must leave no gaps")
        left.remove(following)
        covered *= following[0]
    if buffer.constant:
        raise VerifyException("it cannot be constant")


@irdl_op_definition
class AllocOp(IRDLOperation, Allocation):
    """Allocates a buffer, which lives until the end of its block.

    `%t = loop.alloc : !loop.buffer<f32[M, N]>`

    Its contents start undefined, and its strides must leave no gaps. `device-plan-memory` decides
    where it lies.
    """

    name = "loop.alloc"

    result = result_def(BufferType)
    traits = traits_def(HostOnly())
    assembly_format = "attr-dict `:` type($result)"

    @staticmethod
    def of(buffer: Buffer) -> AllocOp:
        return AllocOp.create(result_types=[BufferType(buffer)])

    def verify_(self) -> None:
        verify_owned(buffer_of(self.result))


@irdl_op_definition
class GrowableOp(IRDLOperation, Allocation):
    """Gives an empty block of the heap, which `loop.grow` can enlarge.

    `%block = loop.growable : !loop.buffer<f32[0]>`

    It lives until its function returns.
    """

    name = "loop.growable"

    result = result_def(BufferType)
    traits = traits_def(HostOnly())
    assembly_format = "attr-dict `:` type($result)"

    def verify_(self) -> None:
        if buffer_of(self.result) != Buffer.dense(buffer_of(self.result).spec.dtype[0]):
            raise VerifyException("it is a vector of no elements")


@irdl_op_definition
class GrowOp(IRDLOperation, Allocation):
    """Gives a buffer at the start of a `loop.growable`, which it first enlarges if it must.

    `%t = loop.grow %block : !loop.buffer<f32[N, 8]>`

    The block keeps its contents, but may move, so the buffers that it gave before must no longer be
    used. It at least doubles, so that a loop which adds rows seldom moves it.
    """

    name = "loop.grow"

    block = operand_def(BufferType)
    result = result_def(BufferType)
    traits = traits_def(HostOnly())

    assembly_format = "custom<Known>($block, type($block)) attr-dict `:` type($result)"
    custom_directives = DIRECTIVES

    def effects(self) -> Sequence[EffectInstance]:
        return allocates(self.result), writes(self.block), FAILS

    def verify_(self) -> None:
        verify_owned(buffer := buffer_of(self.result))
        if not isinstance(self.block.owner, GrowableOp):
            raise VerifyException("it takes the result of a loop.growable")
        if buffer.space or buffer.spec.dtype is not buffer_of(self.block).spec.dtype:
            raise VerifyException("it keeps the block's dtype, and is in the host's memory")


@irdl_op_definition
class ConstantOp(IRDLOperation, HasFolderInterface):
    """Gives a row-major, read-only buffer whose values are known at compile time.

    `%w = loop.constant f32[2] [1.0, 2.0]`
    """

    name = "loop.constant"

    value = prop_def(ConstantAttr)
    result = result_def(BufferType)
    traits = traits_def(ConstantLike(), Pure(), HostOnly())

    @staticmethod
    def of(constant: Constant) -> ConstantOp:
        type = BufferType(Buffer.dense(constant.spec, constant=True))
        return ConstantOp.create(properties={"value": ConstantAttr(constant)}, result_types=[type])

    def fold(self) -> tuple[Attribute]:
        return (self.value,)

    def verify_(self) -> None:
        if buffer_of(self.result) != Buffer.dense(self.value.data.spec, constant=True):
            raise VerifyException("the result is a dense, constant buffer of the value's shape")

    @classmethod
    def parse(cls, parser: Parser) -> ConstantOp:
        return syntax.with_attributes(cls.of(ConstantAttr.read(parser)), parser)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.text()}")
        syntax.print_attributes(printer, self)


class _ViewPatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (ComposeViews(),)


@irdl_op_definition
class ViewOp(IRDLOperation, ViewLike, HasFolderInterface):
    """Gives a buffer that shares another's memory, with its own offset, shape and strides.

    `%v = loop.view %x offset 4 : !loop.buffer<f32[2], strides [8]>`

    The offset and the result's strides count elements of memory, whatever the source's strides are.
    A view copies nothing, and keeps its source's dtype, apart from the sign. Only a view with no
    offset may instead read narrower elements as `i32` words, which its strides then count.
    """

    name = "loop.view"

    source = operand_def(BufferType)
    offset = prop_def(SizeAttr, default_value=SizeAttr(0))
    result = result_def(BufferType)
    traits = traits_def(_ViewPatterns(), Pure())

    assembly_format = (
        "custom<Known>($source, type($source)) (`offset` custom<Text>($offset)^)? attr-dict `:`"
        " type($result)"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(source: SSAValue, offset: Size, type: Attribute) -> ViewOp:
        properties = {"offset": SizeAttr(offset)}
        return ViewOp.create(operands=[source], properties=properties, result_types=[type])

    @property
    def viewed(self) -> SSAValue:
        return self.operands[0]

    @property
    def start(self) -> Size:
        return self.offset.data

    @property
    def keeps_dtype(self) -> bool:
        dtypes = (spec_of(x).dtype for x in (self.viewed, self.result))
        return len({(each.container, each.bits) for each in dtypes}) == 1

    def fold(self) -> tuple[SSAValue] | None:
        is_whole = self.start == 0 and self.viewed.type == self.result.type
        return (self.viewed,) if is_whole else None

    def verify_(self) -> None:
        source, result = buffer_of(self.source), buffer_of(self.result)
        is_of_words = result.spec.dtype is DType.i32 and source.spec.dtype.itemsize < 4
        if not self.keeps_dtype and not (is_of_words and self.start == 0):
            raise VerifyException("a view keeps its source's dtype")
        if source.space != result.space:
            raise VerifyException("a view is in its source's memory")
        if result.constant and not source.constant:
            raise VerifyException("a view is constant only if its source is")


class ComposeViews(RewritePattern):
    """Replaces a view of a view by one view of the buffer under both."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter) -> None:
        inner = op.viewed.owner
        if isinstance(inner, ViewLike) and all(
            view.keeps_dtype for view in (op, inner) if isinstance(view, ViewOp)
        ):
            op.offset = SizeAttr(inner.start + op.start)
            op.operands[0] = inner.viewed
            rewriter.notify_op_modified(op)
