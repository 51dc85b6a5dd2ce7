"""The structured compute op, and the group of them that makes one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, NoTerminator, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ...support.sizes import Variable
from ...support.sizes.axes import Axis
from .. import syntax
from ..attributes import NamesAttr, spec_of
from ..compute.expressions import Load
from ..compute.stage import Stage
from ..directives import DIRECTIVES
from ..functions import facts_at
from ..interfaces.calls import UsesFunctions
from ..interfaces.effects import HasEffects, ValueSemantics, writes
from ..interfaces.sizes import BindsSizes
from ..interfaces.views import underlying
from ..scalars import ir_type, is_scalar
from ..scoping import captured_values
from . import bodies
from .control import yielded
from .memory import AllocOp
from .schedules import ScheduleAttr
from .slabs import lie_apart
from .types import BufferType, buffer_of


class Compute(IRDLOperation, BindsSizes):
    """The base class of the ops whose body computes each element of `output` from its indices."""

    indices = prop_def(NamesAttr)
    body = region_def("single_block")
    DECLARATIONS: ClassVar = ("indices",)

    @property
    def output(self) -> SSAValue:
        return self.results[0]

    @property
    def stage(self) -> Stage:
        spec = spec_of(self.output)
        axes = tuple(map(Axis, self.indices.data, spec.shape))
        return Stage(spec.dtype, axes, bodies.read(self.body))

    @classmethod
    def of(cls, stage: Stage, output: SSAValue | Attribute) -> Self:
        """The op for a stage. `output` is the buffer to write, or the type of the result."""
        names = tuple(axis.variable for axis in stage.axes)
        return cls._with_body(names, output, bodies.body_region(stage.body))

    @classmethod
    def _with_body(
        cls, names: tuple[Variable, ...], output: SSAValue | Attribute, body: Region
    ) -> Self:
        return cls.create(
            operands=[output] if isinstance(output, SSAValue) else [],
            result_types=[] if isinstance(output, SSAValue) else [output],
            properties={"indices": NamesAttr(names)},
            regions=[body],
        )

    def close_body(self) -> bool:
        """Copies into the body the outside scalars that it can compute. Returns whether it did."""
        scalars = (x for x in captured_values(self) if is_scalar(x.type))
        if not any(bodies.can_repeat(x.owner) for x in scalars):
            return False
        body = bodies.body_region(self.stage.body)
        self.body.erase_block(self.body.block, safe_erase=False)
        body.move_blocks(self.body)
        return True

    def verify_(self) -> None:
        spec, names = spec_of(self.output), self.indices.data
        if len(names) != len(spec.shape) or not all(x.is_index for x in names):
            raise VerifyException(f"{spec} takes {len(spec.shape)} indices, such as #i")
        if yielded(self.body).type != ir_type(spec.dtype):
            raise VerifyException(f"the body must yield {ir_type(spec.dtype)}")
        bodies.read(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        target = syntax.parse_optional_value(parser)
        names = NamesAttr.read(parser)
        output = target or syntax.parse_result_type(parser)
        attributes = syntax.parse_attributes(parser)
        op = cls._with_body(names, output, syntax.parse_body(parser))
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_string(self.indices.text())
        if self.results:
            syntax.print_result_type(printer, self.output)
        syntax.print_attributes(printer, self)
        syntax.print_body(printer, self.body)
        syntax.print_node_name(printer, self)


@irdl_op_definition
class ComputeOp(Compute, HasEffects):
    """Runs a stage: writes every element of a buffer with the value that its body yields.

    `loop.compute %y[#i, #j] { ... loop.yield %v : f32 }`

    There is one index for each dimension of the buffer. The op must be in a `loop.group`. Of the
    buffer that it writes, the body may read only the current element.
    """

    name = "loop.compute"

    target = operand_def(BufferType)
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def output(self) -> SSAValue:
        return self.operands[0]

    def effects(self) -> Sequence[EffectInstance]:
        return (writes(self.output),)

    def verify_(self) -> None:
        super().verify_()
        if not isinstance(self.parent_op(), GroupOp):
            raise VerifyException("it must be inside a loop.group")
        if buffer_of(self.target).constant or buffer_of(self.target).space:
            raise VerifyException("a constant buffer, or a device's, cannot be written")
        stage = self.stage
        own = Load(stage.body.dtype, self.target, tuple(axis.index for axis in stage.axes))
        shared = (x for x in stage.loads if underlying(x.source) is underlying(self.target))
        if not all(x == own or lie_apart(x.source, self.target, facts_at(self)) for x in shared):
            raise VerifyException("of the buffer that it writes, it can read only that element")


@irdl_op_definition
class PackOp(Compute):
    """Computes a constant buffer from other constants, at compile time.

    `%p = loop.pack [#j, #k] : !loop.buffer<..., constant> { ... }`

    The body yields each element, as that of a `loop.compute` does. The schedule step `pack` makes
    this op, and `loop-pack-constants` replaces it by a `loop.constant`.
    """

    name = "loop.pack"

    result = result_def(BufferType)
    traits = traits_def(ValueSemantics())

    def verify_(self) -> None:
        super().verify_()
        if not all(buffer_of(value).constant for value in (self.result, *self.stage.sources)):
            raise VerifyException("it reads and makes only constant buffers")


@irdl_op_definition
class GroupOp(IRDLOperation, UsesFunctions):
    """Holds the stages that run as one kernel, with their temporaries and their schedule.

    `loop.group schedule [...] { ... }`

    The body holds only `loop.compute` and `loop.alloc`, and each stage writes a buffer of its own.
    Axes of one name in different stages are the same axis, so a schedule can give them one loop.
    `loop-apply-schedules` replaces the op by loops.
    """

    name = "loop.group"

    schedule = opt_prop_def(ScheduleAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    assembly_format = (
        "(`schedule` custom<Text>($schedule)^)? attr-dict-with-keyword custom<Body>($body) "
        "custom<Node>()"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(block: Block) -> GroupOp:
        return GroupOp.create(regions=[Region(block)])

    @property
    def computes(self) -> list[ComputeOp]:
        return [op for op in self.body.ops if isinstance(op, ComputeOp)]

    @property
    def function_names(self) -> Iterable[str]:
        return self.schedule.callees if self.schedule else ()

    def verify_(self) -> None:
        if not self.computes or not all(
            isinstance(op, AllocOp | ComputeOp) for op in self.body.ops
        ):
            raise VerifyException("it holds loop.compute, at least one, and loop.alloc")
        targets = [underlying(op.output) for op in self.computes]
        if len(set(targets)) != len(targets):
            raise VerifyException("each stage writes a buffer of its own")
