"""Branches, loops, and sizes that come from data.

A region here holds one call, so each body is a function, which the passes treat like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_region_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Facts
from .. import syntax
from ..attributes import AxesAttr, SizesAttr, spec_of
from ..directives import DIRECTIVES
from ..functions import Function
from ..interfaces.effects import BINDS_SIZE, FAILS, HasEffects, ValueSemantics
from ..interfaces.sizes import BindsSizes, FindsSizes, substituted
from .ops import CallOp, FuncOp, ReturnOp, all_fit
from .types import TensorType, is_tensor

_TRUTH = TensorType.of(DType.bool[()])


def body_call(region: Region) -> CallOp:
    """The call in a branch's or a loop's body, which only passes on its arguments and results."""
    match list(region.block.ops):
        case [CallOp() as call, ReturnOp() as end] if tuple(end.operands) == tuple(call.results):
            if set(call.operands) <= set(region.block.args):
                return call
    raise VerifyException("a body must be one graph.call on its arguments, and return its results")


def _names(symbols: SizesAttr | None) -> list[Variable]:
    return [name for size in (symbols.data if symbols else ()) if (name := sizes.as_variable(size))]


def _verify_body(region: Region, takes: Sequence[Attribute], gives: Sequence[Attribute]) -> None:
    if not all(map(is_tensor, (*takes, *gives))):
        raise VerifyException("it takes and gives tensors")
    if not all_fit(region.block.arg_types, takes):
        raise VerifyException("a body must take the op's operands")
    if not all_fit(body_call(region).result_types, gives):
        raise VerifyException(f"a body must give {', '.join(map(str, gives))}")


@irdl_op_definition
class IfOp(IRDLOperation):
    """Runs one of two bodies, as a tensor of one bool decides, and gives that body's results.

    `%y = graph.if %b (%x) : !graph.tensor<f32[N]> { ... } else { ... }`

    Each body takes the operands in the parentheses. It holds one `graph.call` on them, and returns
    that call's results.
    """

    name = "graph.if"

    condition = operand_def(TensorType)
    arguments = var_operand_def()
    outputs = var_result_def()
    then_body = region_def("single_block")
    else_body = region_def("single_block")
    traits = traits_def(ValueSemantics(), IsolatedFromAbove())

    assembly_format = (
        "custom<Known>($condition, type($condition)) ` ` `(` custom<Known>($arguments, "
        "type($arguments)) `)` `:` type($outputs) attr-dict-with-keyword $then_body `else` "
        "$else_body custom<Node>()"
    )
    custom_directives = DIRECTIVES

    def verify_(self) -> None:
        if self.condition.type != _TRUTH:
            raise VerifyException("the condition must be bool[]")
        for region in self.regions:
            _verify_body(region, self.operand_types[1:], self.result_types)


@irdl_op_definition
class LoopOp(IRDLOperation, BindsSizes, FindsSizes, HasEffects):
    """Runs a body once for each value of an index, and carries tensors from step to step.

    `%h, %ys = graph.loop [#t < T] carrying 1 (%start, %xs) : ... { ... }`

    The first `carrying` operands are the state, which each step replaces by the body's first
    results. The body's other results are stacked, with a row for each step. The body holds one
    `graph.call`. With `while`, the state's first tensor is a bool, and the loop ends early once
    that is false. The rows past the last step are then not written.

    With `varying [n]`, the symbol `n` is an extent of the state that changes. It starts as the
    operand's extent, and each step makes it that of the body's result. The op gives it its last
    value, as `graph.measure` would. If data decides the extents of the body's results, the op ends
    in `finding [m] { ... }`. That region runs first in each step, and gives those symbols their
    values, as a vector of `i64`.
    """

    name = "graph.loop"

    axes = prop_def(AxesAttr)
    carried = prop_def(IntegerAttr)
    conditional = opt_prop_def(UnitAttr)
    varying = opt_prop_def(SizesAttr)
    found = opt_prop_def(SizesAttr)
    arguments = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    finder = opt_region_def("single_block")
    traits = traits_def(ValueSemantics(), IsolatedFromAbove())
    DECLARATIONS: ClassVar = ("axes",)

    @staticmethod
    def of(
        axis: Axis,
        carried: int,
        arguments: Sequence[SSAValue],
        types: Sequence[Attribute],
        body: Block,
        *,
        conditional: bool,
        varying: Sequence[Size] = (),
        finding: tuple[Sequence[Size], Block] | None = None,
    ) -> LoopOp:
        properties = {
            "axes": AxesAttr((axis,)),
            "carried": IntegerAttr(carried, i64),
            "conditional": UnitAttr() if conditional else None,
            "varying": SizesAttr(tuple(varying)) if varying else None,
            "found": finding and SizesAttr(tuple(finding[0])),
        }
        return LoopOp.create(
            operands=arguments,
            result_types=types,
            properties={key: each for key, each in properties.items() if each is not None},
            regions=[Region(body), *([Region(finding[1])] if finding else [])],
        )

    @property
    def varying_names(self) -> list[Variable]:
        return _names(self.varying)

    @property
    def found_names(self) -> list[Variable]:
        return _names(self.found)

    @property
    def names(self) -> list[Variable]:
        return [*self.varying_names, *self.found_names]

    def effects(self) -> Sequence[EffectInstance]:
        return (BINDS_SIZE, FAILS) if self.varying else ()

    def courses(self) -> dict[Variable, tuple[Size, Size]]:
        """For each varying extent: its first value, and the value that a step gives it."""
        count, names = self.carried.value.data, self.varying_names
        groups = self.results, self.operands, body_call(self.body).results
        shapes = ([size for x in each[:count] for size in spec_of(x).shape] for each in groups)
        found: dict[Variable, tuple[Size, Size]] = {}
        for size, *course in zip(*shapes, strict=False):
            if (name := sizes.as_variable(size)) and name in names:
                if found.setdefault(name, (course[0], course[1])) != tuple(course):
                    raise VerifyException(f"the extents that are {name} must change alike")
        return found

    def verify_(self) -> None:
        count = self.carried.value.data
        if not all(map(is_tensor, self.result_types)):
            raise VerifyException("it takes and gives tensors")
        if len(self.axes.data) != 1 or not 0 <= count <= min(len(self.operands), len(self.results)):
            raise VerifyException("it has one index, and an operand and a result for each carried")
        if not all_fit(self.operand_types[:count], self.result_types[:count]):
            raise VerifyException("the state must keep its types")
        if self.conditional and (not count or self.operand_types[0] != _TRUTH):
            raise VerifyException("with 'while', the state must start with a bool[]")
        stacks = [spec_of(result) for result in self.results[count:]]
        if any(spec.shape[:1] != (self.axes.data[0].extent,) for spec in stacks):
            raise VerifyException("a stacked result must have a row for each step")
        rows = (TensorType.of(spec.dtype[spec.shape[1:]]) for spec in stacks)
        courses, state = self.courses(), self.result_types[:count]
        listed = (each.data for each in (self.varying, self.found) if each)
        if len(courses) + len(self.found_names) != sum(map(len, listed)):
            raise VerifyException("it lists distinct symbols, and those that vary are the state's")
        if self.names and not isinstance(self.parent_op(), FuncOp):
            raise VerifyException("with 'varying', it must be directly in a graph.func")
        following = {name: course[1] for name, course in courses.items()}
        takes = [*state, *self.operand_types[count:]]
        _verify_body(self.body, takes, [*(substituted(x, following) for x in state), *rows])
        if (self.finder is None) != (self.found is None):
            raise VerifyException("'finding' has both symbols and a region")
        if self.finder is not None:
            _verify_body(self.finder, takes, [TensorType.of(DType.i64[len(self.found_names)])])

    @classmethod
    def parse(cls, parser: Parser) -> LoopOp:
        with parser.in_square_brackets():
            axis = syntax.parse_axis(parser)
        conditional = bool(parser.parse_optional_keyword("while"))
        parser.parse_keyword("carrying")
        carried = parser.parse_integer()
        varying = SizesAttr.read(parser) if parser.parse_optional_keyword("varying") else ()
        operands = syntax.parse_operands(parser)
        types, attributes = syntax.parse_result_types(parser), syntax.parse_attributes(parser)
        body, finding = syntax.parse_body(parser).detach_block(0), None
        if parser.parse_optional_keyword("finding"):
            finding = SizesAttr.read(parser), syntax.parse_body(parser).detach_block(0)
        op = cls.of(
            axis,
            carried,
            operands,
            types,
            body,
            conditional=conditional,
            varying=varying,
            finding=finding,
        )
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        words = " while" * bool(self.conditional) + f" carrying {self.carried.value.data}"
        words += f" varying {self.varying.text()}" if self.varying else ""
        printer.print_string(f" {self.axes.text()}{words} ")
        syntax.print_operands(printer, self.operands)
        syntax.print_result_types(printer, self)
        syntax.print_attributes(printer, self)
        printer.print_string(" ")
        printer.print_region(self.body)
        if self.found and self.finder:
            printer.print_string(f" finding {self.found.text()} ")
            printer.print_region(self.finder)
        syntax.print_node_name(printer, self)


@irdl_op_definition
class MeasureOp(IRDLOperation, HasEffects, FindsSizes):
    """Gives some of the function's symbols their values, from a vector of `i64`.

    `graph.measure [n, m] = %counts`

    This is how a size comes from data. Callers do not supply these symbols, and only later ops may
    use them. The function's requirements on them are checked here. The op stands directly in a
    `graph.func`.
    """

    name = "graph.measure"

    symbols = prop_def(SizesAttr)
    values = operand_def(TensorType)

    assembly_format = "custom<Text>($symbols) `=` custom<Known>($values, type($values)) attr-dict"
    custom_directives = DIRECTIVES

    @property
    def names(self) -> list[Variable]:
        return _names(self.symbols)

    def effects(self) -> Sequence[EffectInstance]:
        return BINDS_SIZE, FAILS

    def verify_(self) -> None:
        count = len(self.symbols.data)
        if len(self.names) != count or spec_of(self.values) != DType.i64[count]:
            raise VerifyException("it takes a vector of i64, and a symbol for each element")
        if not isinstance(self.parent_op(), FuncOp):
            raise VerifyException("it must be directly in a graph.func")


def entry_facts(function: FuncOp) -> Facts:
    """What holds from a function's start: its requirements, but for those on measured sizes."""
    measured, rules = set(measured_names(function)), function.requirements.data
    return Facts.of(x.condition for x in rules if x.condition.variables.isdisjoint(measured))


def finds_sizes(op: Operation) -> bool:
    return isinstance(op, FindsSizes) and bool(op.names)


def measured_names(function: Function) -> list[Variable]:
    return [name for op in function.block.ops if isinstance(op, FindsSizes) for name in op.names]
