"""Control flow that depends on data, and the ops that tie data to sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, UnitAttr, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.traits import (
    ConstantLike,
    EffectInstance,
    HasCanonicalizationPatternsTrait,
    NoTerminator,
    RecursiveMemoryEffect,
)
from xdsl.utils.exceptions import VerifyException

from ...support.sizes import Size, Variable
from ...support.sizes.facts import Condition, Facts
from ...support.sizes.text import IR
from .. import syntax
from ..attributes import ConditionsAttr, NamesAttr, SizesAttr
from ..directives import DIRECTIVES
from ..interfaces.control import BranchLike, Jump, LoopLike, around_branches, is_serial_loop
from ..interfaces.effects import BINDS_SIZE, MAY_NOT_END, Assertion, HasEffects
from ..interfaces.sizes import BindsSizes
from .control import replace_with_arm, verify_no_arguments


class _BranchPatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (DecideBranch(),)


@irdl_op_definition
class BranchOp(IRDLOperation, BranchLike):
    """Runs its first region if an `i1` is true, and otherwise its second.

    `loop.branch %b { ... } else { ... }`

    The `else` may be left out. `loop.branch rare %b` says that the first region seldom runs.
    """

    name = "loop.branch"

    condition = operand_def(i1)
    rare = opt_prop_def(UnitAttr)
    then_body = region_def("single_block")
    else_body = region_def("single_block")
    traits = traits_def(_BranchPatterns(), NoTerminator(), RecursiveMemoryEffect())

    assembly_format = (
        "(`rare` $rare^)? custom<Known>($condition, type($condition)) "
        "attr-dict-with-keyword custom<Body>($then_body) (`else` "
        "custom<Body>($else_body)^)?"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(condition: SSAValue, *arms: Block, rare: bool = False) -> BranchOp:
        regions = [Region(block) for block in arms]
        properties = {"rare": UnitAttr()} if rare else {}
        return BranchOp.create(operands=[condition], properties=properties, regions=regions)

    @property
    def is_rare(self) -> bool:
        return self.rare is not None

    def verify_(self) -> None:
        verify_no_arguments(*self.regions)


class DecideBranch(RewritePattern):
    """Replaces a branch on a constant by the arm that runs."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: BranchOp, rewriter: PatternRewriter) -> None:
        if isinstance(known := ConstantLike.get_constant_value(op.condition), IntegerAttr):
            replace_with_arm(op, op.then_body if known.value.data else op.else_body, rewriter)


@irdl_op_definition
class RepeatOp(IRDLOperation, LoopLike, HasEffects):
    """Runs its body again and again, until a `loop.break` or a `loop.return` leaves it.

    `loop.repeat { ... }`
    """

    name = "loop.repeat"

    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    assembly_format = "attr-dict-with-keyword custom<Body>($body)"
    custom_directives = DIRECTIVES

    @property
    def trips(self) -> None:
        return None

    @property
    def is_serial(self) -> bool:
        return True

    def effects(self) -> Sequence[EffectInstance]:
        return (MAY_NOT_END,)

    def verify_(self) -> None:
        verify_no_arguments(self.body)


@irdl_op_definition
class BreakOp(IRDLOperation, Jump):
    """Leaves the nearest loop, with all of that loop's axes.

    `loop.break`

    That loop must be a serial `loop.for` or a `loop.repeat`.
    """

    name = "loop.break"

    assembly_format = "attr-dict"

    @property
    def left(self) -> Operation | None:
        return around_branches(self)

    def verify_(self) -> None:
        if not is_serial_loop(self.left):
            raise VerifyException("it must be in a serial loop")


@irdl_op_definition
class ContinueOp(IRDLOperation, Jump):
    """Ends the current iteration of the nearest loop.

    `loop.continue`

    That loop cannot be a reduction.
    """

    name = "loop.continue"

    assembly_format = "attr-dict"

    @property
    def left(self) -> Operation | None:
        return around_branches(self)

    def verify_(self) -> None:
        if not isinstance(parent := self.left, LoopLike) or parent.results:
            raise VerifyException("it must be in a loop")


@irdl_op_definition
class LetOp(IRDLOperation, BindsSizes, HasEffects):
    """Binds a variable to an `i64` value, so that the ops after it can use the value in sizes.

    `loop.let #n$ = %v`

    The variable is an index that may be negative, such as `#n$`, or a symbol. A symbol with no `$`
    is taken to be at least 0, as the function's own are.
    """

    name = "loop.let"

    variable = prop_def(NamesAttr)
    value = operand_def(i64)
    DECLARATIONS: ClassVar = ("variable",)

    @staticmethod
    def of(name: Variable, value: SSAValue) -> LetOp:
        return LetOp.create(operands=[value], properties={"variable": NamesAttr((name,))})

    def effects(self) -> Sequence[EffectInstance]:
        return (BINDS_SIZE,)

    def verify_(self) -> None:
        names = self.variable.data
        if len(names) != 1 or (names[0].is_index and not names[0].is_signed):
            raise VerifyException("it binds one index that may be negative, such as #n$, or a size")

    @classmethod
    def parse(cls, parser: Parser) -> LetOp:
        name = syntax.parse_variable(parser)
        parser.parse_punctuation("=")
        return syntax.with_attributes(cls.of(name, syntax.parse_value(parser)), parser)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {IR.name(self.variable.data[0])} = ")
        printer.print_operand(self.value)
        syntax.print_attributes(printer, self)


class _RequirePatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (DropTrueRequirement(),)


@irdl_op_definition
class RequireOp(IRDLOperation, Assertion):
    """Ends the program with an error, unless all its conditions on sizes hold.

    `loop.require [#i < N] else "message"`

    The ops after it may assume the conditions. With `shows ["index"] [#i]` after the message, an
    error on a CPU also gives the value of each of those sizes, under its label.
    """

    name = "loop.require"

    conditions = prop_def(ConditionsAttr)
    message = prop_def(StringAttr)
    labels = opt_prop_def(ArrayAttr[StringAttr])
    shown = opt_prop_def(SizesAttr)
    traits = traits_def(_RequirePatterns())

    assembly_format = (
        "custom<Text>($conditions) `else` $message "
        "(`shows` $labels^ custom<Text>($shown))? attr-dict"
    )
    custom_directives = DIRECTIVES

    @staticmethod
    def of(
        conditions: Iterable[Condition], message: str, shown: Mapping[str, Size] | None = None
    ) -> RequireOp:
        properties: dict[str, Attribute] = {
            "conditions": ConditionsAttr(tuple(conditions)),
            "message": StringAttr(message),
        }
        if shown:
            properties["labels"] = ArrayAttr(map(StringAttr, shown))
            properties["shown"] = SizesAttr(tuple(shown.values()))
        return RequireOp.create(properties=properties)

    def verify_(self) -> None:
        if not self.conditions.data:
            raise VerifyException("it needs a condition")
        if len(self.labels or ()) != len(self.shown.data if self.shown else ()):
            raise VerifyException("each size that it shows has one label")


class DropTrueRequirement(RewritePattern):
    """Removes a check whose conditions hold for all sizes."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: RequireOp, rewriter: PatternRewriter) -> None:
        if all(map(Facts().proves, op.conditions.data)):
            rewriter.erase(op)
