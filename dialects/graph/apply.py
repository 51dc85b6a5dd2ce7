"""`graph.apply`, which applies an operator, and its canonical forms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    opt_region_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.traits import (
    HasCanonicalizationPatternsTrait,
    IsolatedFromAbove,
)
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import TensorSpec
from .. import syntax
from ..attributes import spec_of
from ..interfaces.effects import ValueSemantics
from ..provenance import ProvenanceAttr
from .ops import all_fit, verify_returns
from .options import Options, OptionsAttr
from .types import TensorType


class _ApplyPatterns(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (DropIdentity(), ComposeReshapes(), ComposeTransposes())


@irdl_op_definition
class ApplyOp(IRDLOperation):
    """Applies an operator, such as `matmul` or `softmax`, to tensors.

    `%y = graph.apply "softmax"(%x) {axis = -1} : !graph.tensor<f32[M, N]>`

    The braces hold the arguments that are not tensors. The name alone means an operator of the
    library. Any other operator also carries its full Python name and the stages that define it, as
    `from "models.relu" where { ... }`. `graph-expand` replaces the op by its stages.
    """

    name = "graph.apply"

    operator = prop_def(StringAttr)
    options = prop_def(OptionsAttr)
    provenance = opt_prop_def(ProvenanceAttr)
    arguments = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    definition = opt_region_def("single_block")
    traits = traits_def(_ApplyPatterns(), ValueSemantics(), IsolatedFromAbove())

    @staticmethod
    def of(
        operator: str,
        arguments: Sequence[SSAValue],
        options: Options,
        specs: Iterable[TensorSpec],
        definition: Block | None = None,
    ) -> ApplyOp:
        return ApplyOp.create(
            operands=arguments,
            properties={"operator": StringAttr(operator), "options": OptionsAttr(options)},
            result_types=[TensorType.of(spec) for spec in specs],
            regions=[] if definition is None else [Region(definition)],
        )

    def verify_(self) -> None:
        if not self.results:
            raise VerifyException("an operator gives at least one tensor")
        if self.definition is not None:
            block = self.definition.block
            if not all_fit(self.operand_types, block.arg_types):
                raise VerifyException("the definition must take the op's operand types")
            verify_returns(block, self.result_types)
            if any(isinstance(op, ApplyOp) or op.dialect_name() != "graph" for op in block.ops):
                raise VerifyException("a definition holds only stages, constants and calls")

    @classmethod
    def parse(cls, parser: Parser) -> ApplyOp:
        operator, arguments = parser.parse_str_literal(), syntax.parse_operands(parser)
        listed = syntax.is_next(parser, "{")
        options = OptionsAttr.read(parser) if listed else Options()
        properties: dict[str, Attribute] = {
            "operator": StringAttr(operator),
            "options": OptionsAttr(options),
        }
        types = syntax.parse_result_types(parser)
        if parser.parse_optional_keyword("from"):
            properties["provenance"] = ProvenanceAttr(ProvenanceAttr.read(parser))
        return cls.create(
            operands=arguments,
            properties=properties,
            result_types=types,
            attributes=syntax.parse_attributes(parser),
            regions=[syntax.parse_body(parser)] if parser.parse_optional_keyword("where") else [],
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {syntax.format_string(self.operator.data)}")
        syntax.print_operands(printer, self.operands)
        if self.options.data.items:
            printer.print_string(f" {self.options.text()}")
        syntax.print_result_types(printer, self)
        if self.provenance:
            printer.print_string(f" from {self.provenance.text()}")
        syntax.print_attributes(printer, self)
        for region in self.regions:
            printer.print_string(" where ")
            printer.print_region(region)
        syntax.print_node_name(printer, self)


_RESHAPES = ("reshape", "expand_dims", "squeeze")
_NEUTRAL_OPERANDS = {"multiply": 1, "divide": 1, "power": 1, "subtract": 0}
"""`x + 0` is absent because it turns -0.0 into 0.0."""


def _is(op: Operation | Block, *names: str) -> bool:
    """Whether it applies one of these library operators to a single tensor."""
    return (
        isinstance(op, ApplyOp)
        and op.definition is None
        and op.operator.data in names
        and len(op.operands) == len(op.results) == 1
    )


def _permutation(op: Operation | Block) -> list[int] | None:
    if not _is(op, "transpose"):
        return None
    assert isinstance(op, ApplyOp)
    rank = len(spec_of(op.operands[0]).shape)
    axes = dict(op.options.data.items).get("axes", tuple(reversed(range(rank))))
    valid = isinstance(axes, tuple) and len(axes) == rank and set(axes) == set(range(rank))
    return list(axes) if valid else None


def _reapply(op: ApplyOp, name: str, source: SSAValue, **options: Any) -> ApplyOp:
    specs = [spec_of(op.results[0])]
    new = ApplyOp.of(name, [source], Options(tuple(options.items())), specs)
    new.location = op.location
    return new


class DropIdentity(RewritePattern):
    """Removes an operator that gives its operand as it is, such as `x * 1`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ApplyOp, rewriter: PatternRewriter) -> None:
        if op.operand_types != op.result_types:
            return
        order, name = _permutation(op), op.operator.data
        neutral = _is(op, *_NEUTRAL_OPERANDS) and op.options.data.items == (
            ("exponent" if name == "power" else "b", _NEUTRAL_OPERANDS[name]),
        )
        if (
            neutral
            or _is(op, *_RESHAPES, "astype", "broadcast_to")
            or (order and order == sorted(order))
        ):
            rewriter.replace(op, [], op.operands)


class ComposeReshapes(RewritePattern):
    """Two reshapes in a row are one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ApplyOp, rewriter: PatternRewriter) -> None:
        if _is(op, *_RESHAPES) and _is(inner := op.operands[0].owner, *_RESHAPES):
            assert isinstance(inner, ApplyOp)
            shape = spec_of(op.results[0]).shape
            rewriter.replace(op, _reapply(op, "reshape", inner.operands[0], shape=shape))


class ComposeTransposes(RewritePattern):
    """Two transposes in a row are one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ApplyOp, rewriter: PatternRewriter) -> None:
        if (second := _permutation(op)) and (first := _permutation(inner := op.operands[0].owner)):
            assert isinstance(inner, ApplyOp)
            axes = tuple(first[axis] for axis in second)
            rewriter.replace(op, _reapply(op, "transpose", inner.operands[0], axes=axes))
