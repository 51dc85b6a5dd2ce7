"""Counted loops, vectors, reductions, and branches on sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Block, Operation, Region, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.rewriter import InsertPoint
from xdsl.traits import (
    HasCanonicalizationPatternsTrait,
    NoTerminator,
    RecursiveMemoryEffect,
)
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from ...support import sizes
from ...support.sizes import Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition, Facts
from .. import syntax
from ..attributes import AxesAttr, ConditionsAttr, TextAttr
from ..directives import DIRECTIVES
from ..interfaces.control import BranchLike, LoopLike
from ..interfaces.sizes import BindsSizes, bound_by, used_by
from ..interfaces.vectors import Vectorizable
from ..primitives import COMBINERS, Primitive
from ..scalars import dtype_of, lanes_of, unpack_type
from ..shortcuts import walk
from ..terminators import Terminator

MAX_LANES = 256


class Mode(StrEnum):
    """How a loop runs. All but `SERIAL` and `UNROLL` promise independent iterations."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    UNROLL = "unroll"
    VECTORIZE = "vectorize"
    BLOCK = "block"
    THREAD = "thread"
    """This and `BLOCK` are for GPUs. A block's threads finish one such loop before the next."""

    @property
    def is_concurrent(self) -> bool:
        return self in (Mode.PARALLEL, Mode.BLOCK, Mode.THREAD)

    @property
    def makes_tasks(self) -> bool:
        """Whether its iterations are scheduled apart, and share no local memory."""
        return self in (Mode.PARALLEL, Mode.BLOCK)

    @property
    def has_lanes(self) -> bool:
        """Whether a fixed number of workers take its iterations at once, and can combine them."""
        return self in (Mode.VECTORIZE, Mode.THREAD)


@irdl_attr_definition
class ModeAttr(EnumAttribute[Mode], SpacedOpaqueSyntaxAttribute):
    """How a `loop.for` runs: `serial`, `parallel`, `unroll`, `vectorize`, `block` or `thread`."""

    name = "loop.mode"


def verify_no_arguments(*regions: Region) -> None:
    if any(region.block.args for region in regions):
        raise VerifyException("the body takes no arguments")


def _verify_lane_count(axes: tuple[Axis, ...]) -> None:
    if len(axes) != 1 or axes[0].extent not in range(1, MAX_LANES + 1):
        raise VerifyException(f"it takes one axis, with a fixed extent of at most {MAX_LANES}")


@irdl_attr_definition
class CombinerAttr(TextAttr[Primitive]):
    """The primitive that combines the terms of a reduction, such as `addf` or `maxsi`."""

    name = "loop.combiner"

    @classmethod
    def read(cls, parser: AttrParser) -> Primitive:
        start, name = parser.pos, parser.parse_identifier()
        if name not in COMBINERS:
            parser.raise_error(f"'{name}' cannot reduce; use {', '.join(COMBINERS)}", start)
        return COMBINERS[name]

    def text(self) -> str:
        return self.data.name

    def verify_reduces(self, type: Attribute) -> None:
        if not self.data.types.results(dtype_of(type), dtype_of(type)):
            raise VerifyException(f"'{self.data.name}' cannot reduce {type}")


class _ForPatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (DropLoopWithNoTrips(),)


@irdl_op_definition
class ForOp(IRDLOperation, BindsSizes, LoopLike, Vectorizable):
    """Runs its body once for each point of a nest of counted loops.

    `loop.for parallel [#i < M, #j < N] { ... }`

    The axes are listed outermost first, and each index counts up from 0. The mode is `serial` if it
    is left out. `parallel` spreads the iterations over a CPU's threads, and `block` and `thread`
    over a GPU's. `unroll` and `vectorize` take one axis, with a fixed extent of at most 256. Every
    mode but `serial` and `unroll` promises that the iterations are independent.
    """

    name = "loop.for"

    axes = prop_def(AxesAttr)
    kind = prop_def(ModeAttr, default_value=ModeAttr(Mode.SERIAL))
    body = region_def("single_block")
    traits = traits_def(_ForPatterns(), NoTerminator(), RecursiveMemoryEffect())
    DECLARATIONS: ClassVar = ("axes",)

    assembly_format = (
        "custom<Keyword>($kind) custom<Text>($axes) attr-dict-with-keyword custom<Body>($body)"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(axes: Iterable[Axis], mode: Mode = Mode.SERIAL, body: Region | None = None) -> ForOp:
        properties = {"axes": AxesAttr(tuple(axes)), "kind": ModeAttr(mode)}
        return ForOp.create(properties=properties, regions=[body or Region(Block())])

    @property
    def mode(self) -> Mode:
        return self.kind.data

    @property
    def is_serial(self) -> bool:
        return self.mode is Mode.SERIAL

    @property
    def is_concurrent(self) -> bool:
        return self.mode.is_concurrent

    def can_vectorize(self, lane: Variable) -> bool:
        return self.mode is Mode.SERIAL and lane not in self.axes.variables

    def verify_(self) -> None:
        verify_no_arguments(self.body)
        axes = self.axes.data
        if self.mode in (Mode.UNROLL, Mode.VECTORIZE):
            _verify_lane_count(axes)
        own = {axis.variable for axis in axes}
        if self.mode is Mode.THREAD and not all(isinstance(axis.extent, int) for axis in axes):
            raise VerifyException("a loop over threads has fixed extents")
        if self.mode.is_concurrent and own & sizes.variables(*(axis.extent for axis in axes)):
            raise VerifyException("the extents of a parallel loop cannot use its own axes")


class DropLoopWithNoTrips(RewritePattern):
    """Removes a loop that has a fixed extent of 0 or less."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ForOp, rewriter: PatternRewriter) -> None:
        if any(isinstance(axis.extent, int) and axis.extent <= 0 for axis in op.axes.data):
            rewriter.erase(op)


@irdl_op_definition
class LanesOp(IRDLOperation, BindsSizes):
    """Runs its body once, on vectors that have one lane for each value of its index.

    `loop.lanes [#j < 8] { ... }`

    Whatever depends on the index is a vector of that many lanes, at most 256. With a combiner, as
    in `%s = loop.lanes addf [#j < 8] : f32 { ... }`, the body yields a vector, and the result is
    its lanes combined. One `loop.lanes` cannot hold another.
    """

    name = "loop.lanes"

    axes = prop_def(AxesAttr)
    combiner = opt_prop_def(CombinerAttr)
    body = region_def("single_block")
    total = opt_result_def()
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    DECLARATIONS: ClassVar = ("axes",)

    @staticmethod
    def of(
        axes: Iterable[Axis],
        body: Region,
        combiner: Primitive | None = None,
        type: Attribute | None = None,
    ) -> LanesOp:
        properties: dict[str, Attribute] = {"axes": AxesAttr(tuple(axes))}
        if combiner is not None:
            properties["combiner"] = CombinerAttr(combiner)
        types = [] if type is None else [type]
        return LanesOp.create(properties=properties, result_types=types, regions=[body])

    def verify_(self) -> None:
        verify_no_arguments(self.body)
        _verify_lane_count(self.axes.data)
        (lane,) = self.axes.data
        for op in walk(self.body):
            varies, width = lane.variable in used_by(op), _width(op)
            if width not in (None, lane.extent) or (varies and width is None):
                raise VerifyException(
                    f"what varies with {lane.variable} is a vector of {lane.extent}"
                )
            if isinstance(op, LanesOp):
                raise VerifyException("it cannot hold another")
        if (self.combiner is None) != (self.total is None):
            raise VerifyException("a combiner and a result go together")
        if self.combiner is not None and self.total is not None:
            self.combiner.verify_reduces(self.total.type)
            if unpack_type(yielded(self.body).type) != (dtype_of(self.total.type), lane.extent):
                raise VerifyException(f"the body must yield {lane.extent} of {self.total.type}")

    @classmethod
    def parse(cls, parser: Parser) -> LanesOp:
        combiner = None if syntax.is_next(parser, "[") else CombinerAttr.read(parser)
        axes = AxesAttr.read(parser)
        type = syntax.parse_result_type(parser) if combiner else None
        attributes = syntax.parse_attributes(parser)
        op = cls.of(axes, syntax.parse_body(parser), combiner, type)
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        combiner = f" {self.combiner.text()}" if self.combiner else ""
        printer.print_string(f"{combiner} {self.axes.text()}")
        if self.total is not None:
            syntax.print_result_type(printer, self.total)
        syntax.print_attributes(printer, self)
        syntax.print_body(printer, self.body)


def _width(op: Operation) -> int | None:
    """How many lanes an op works on. None for one that works on scalars."""
    if not isinstance(op, Vectorizable) or op.regions:
        return None
    return next((lanes_of(x.type) for x in (*op.results, *op.lane_operands)), None)


class _IfPatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (DecideIf(),)


@irdl_op_definition
class IfOp(IRDLOperation, BranchLike):
    """Runs its first region if all its conditions on sizes hold, and otherwise its second.

    `loop.if [#i < N] { ... } else { ... }`

    The `else` may be left out. For a condition on data, there is `loop.branch`.
    """

    name = "loop.if"

    conditions = prop_def(ConditionsAttr)
    then_body = region_def("single_block")
    else_body = region_def("single_block")
    traits = traits_def(_IfPatterns(), NoTerminator(), RecursiveMemoryEffect())

    assembly_format = (
        "custom<Text>($conditions) attr-dict-with-keyword custom<Body>($then_body) (`else` "
        "custom<Body>($else_body)^)?"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(conditions: Iterable[Condition], *arms: Block) -> IfOp:
        regions = [Region(block) for block in arms or (Block(), Block())]
        properties = {"conditions": ConditionsAttr(tuple(conditions))}
        return IfOp.create(properties=properties, regions=regions)

    @property
    def size_conditions(self) -> Sequence[Condition]:
        return self.conditions.data

    def verify_(self) -> None:
        verify_no_arguments(*self.regions)
        if not self.conditions.data:
            raise VerifyException("it needs a condition")


def replace_with_arm(op: Operation, arm: Region, rewriter: PatternRewriter) -> None:
    """Replaces a branch by one arm, unless that binds a variable which later ops may bind too."""
    if not any(bound_by(inner) and not inner.regions for inner in arm.ops):
        rewriter.inline_block(arm.block, InsertPoint.before(op))
        rewriter.erase(op)


class DecideIf(RewritePattern):
    """Replaces a branch by one arm, if its conditions hold for all sizes or for none."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: IfOp, rewriter: PatternRewriter) -> None:
        facts, conditions = Facts(), op.conditions.data
        if any(map(facts.refutes, conditions)):
            replace_with_arm(op, op.else_body, rewriter)
        elif all(map(facts.proves, conditions)):
            replace_with_arm(op, op.then_body, rewriter)


@irdl_op_definition
class YieldOp(Terminator, Vectorizable):
    """Ends a body, and gives a stage's element or a reduction's term.

    `loop.yield %v : f32`
    """

    name = "loop.yield"

    value = operand_def()
    assembly_format = "$value attr-dict `:` type($value)"


def yielded(region: Region) -> SSAValue:
    last = region.block.last_op
    if not isinstance(last, YieldOp) or region.block.args:
        raise VerifyException("the body takes no arguments, and ends in loop.yield")
    return last.operands[0]


@irdl_op_definition
class ReduceOp(IRDLOperation, BindsSizes, LoopLike, Vectorizable):
    """Combines the values that its body yields at all the points of its axes.

    `%s = loop.reduce addf [#k < K] : f32 { ... }`

    The terms may be combined in any order. With no terms, the result is the combiner's identity,
    such as 0 for `addf`.
    """

    name = "loop.reduce"

    combiner = prop_def(CombinerAttr)
    axes = prop_def(AxesAttr)
    body = region_def("single_block")
    result = result_def()
    traits = traits_def(RecursiveMemoryEffect())
    DECLARATIONS: ClassVar = ("axes",)

    assembly_format = (
        "custom<Text>($combiner) custom<Text>($axes) `:` type($result) attr-dict-with-keyword "
        "custom<Body>($body)"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(combiner: Primitive, axes: Iterable[Axis], type: Attribute, body: Region) -> ReduceOp:
        properties = {"combiner": CombinerAttr(combiner), "axes": AxesAttr(tuple(axes))}
        return ReduceOp.create(properties=properties, result_types=[type], regions=[body])

    def can_vectorize(self, lane: Variable) -> bool:
        return lane not in self.axes.variables

    def verify_(self) -> None:
        self.combiner.verify_reduces(self.result.type)
        if yielded(self.body).type != self.result.type:
            raise VerifyException(f"the body must yield {self.result.type}")
