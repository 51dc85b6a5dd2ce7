"""Ops that give or store scalars and vectors: accesses, indices and checks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import ClassVar, Self, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, Pure
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import Condition
from .. import syntax
from ..attributes import ConditionsAttr, ShapedType, SizeAttr, TextAttr, spec_of
from ..compute.expressions import attr_literal
from ..directives import DIRECTIVES
from ..interfaces.effects import WARMS_CACHE, Assertion, HasEffects, reads, writes
from ..interfaces.placement import is_on_device
from ..interfaces.sizes import SizeMap
from ..interfaces.vectors import Vectorizable
from ..primitives import APPROXIMATED, Primitive
from ..scalars import dtype_of, ir_type, lanes_of, unpack_type
from ..shortcuts import create
from .types import BufferType, buffer_of

Position = Size | SSAValue
"""One index of an access: an expression, or an i64 value that was computed from data."""


@irdl_attr_definition
class IndicesAttr(TextAttr[tuple[Size | None, ...]]):
    """The indices of a load or a store, one for each dimension.

    `[#i + 1, ?]`

    Each is a size, or `?` for one that data decides and that the op takes as its next operand. In
    Python, `?` is None.
    """

    name = "loop.indices"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Size | None, ...]:
        return syntax.parse_list(
            parser, lambda p: None if p.parse_optional_punctuation("?") else syntax.parse_size(p)
        )

    def text(self) -> str:
        return syntax.format_list("?" if x is None else syntax.format_size(x) for x in self.data)

    def map_sizes(self, function: SizeMap) -> tuple[Size | None, ...]:
        return tuple(None if index is None else function(index) for index in self.data)


@lru_cache(maxsize=1024)
def _place(indices: tuple[Size | None, ...], guard: tuple[Condition, ...]) -> dict[str, Attribute]:
    """An access's properties. Equal accesses share them, and so what is worked out about them."""
    return {"indices": IndicesAttr(indices), "guard": ConditionsAttr(guard)}


class Access(IRDLOperation, HasEffects):
    """The base class of the ops that address one element, as `%source[indices] if [guard]`.

    Inside `loop.lanes`, a vector access addresses one element for each lane.
    """

    indices = prop_def(IndicesAttr)
    guard = prop_def(ConditionsAttr)

    @property
    def accessed(self) -> SSAValue:
        raise NotImplementedError

    @property
    def positions(self) -> tuple[Position, ...]:
        if not (computed := sum(x is None for x in self.indices.data)):
            return cast(tuple[Position, ...], self.indices.data)
        given = iter(self.operands[len(self.operands) - computed :])
        return tuple(next(given) if index is None else index for index in self.indices.data)

    @classmethod
    def _at(
        cls,
        leading: Sequence[SSAValue],
        positions: Sequence[Position],
        guard: Iterable[Condition],
        type: Attribute | None = None,
    ) -> Self:
        indices = tuple([None if isinstance(x, SSAValue) else x for x in positions])
        computed = [x for x in positions if isinstance(x, SSAValue)] if None in indices else []
        return create(cls, [*leading, *computed], type, _place(indices, tuple(guard)))

    def _verify_access(self, type: Attribute, computed: Sequence[SSAValue]) -> None:
        spec, source = spec_of(self.accessed), self.accessed.type
        if isinstance(source, BufferType) and source.data.space and not is_on_device(self):
            raise VerifyException(f"the host cannot touch the memory of {source.data.space}")
        if len(self.indices.data) != len(spec.shape) or self.indices.data.count(None) != len(
            computed
        ):
            raise VerifyException(f"{spec} takes {len(spec.shape)} indices")
        if dtype_of(type) != spec.dtype.signless:
            raise VerifyException(f"the elements of {spec} are not {type}")
        if any(dtype_of(value.type) != DType.i64 for value in computed):
            raise VerifyException("a computed index must be i64")
        if any(lanes_of(value.type) not in (None, lanes_of(type)) for value in computed):
            raise VerifyException("a vector of indices needs a vector access of the same width")

    @staticmethod
    def _parse_place(
        parser: Parser,
    ) -> tuple[SSAValue, tuple[Position, ...], tuple[Condition, ...]]:
        source = syntax.parse_value(parser)
        positions = syntax.parse_list(
            parser, lambda _: syntax.parse_optional_value(parser) or syntax.parse_size(parser)
        )
        guard = ConditionsAttr.read(parser) if parser.parse_optional_keyword("if") else ()
        return source, positions, guard

    def _print_place(self, printer: Printer) -> None:
        def print_position(position: Position) -> None:
            if isinstance(position, SSAValue):
                printer.print_operand(position)
            else:
                printer.print_string(syntax.format_size(position))

        printer.print_operand(self.accessed)
        with printer.in_square_brackets():
            printer.print_list(self.positions, print_position)
        if self.guard.data:
            printer.print_string(f" if {self.guard.text()}")


@irdl_op_definition
class LoadOp(Access, Vectorizable):
    """Reads one element of a buffer or a tensor, or in `loop.lanes` one for each lane.

    `%v = loop.load %x[#i - 1] if [#i >= 1] else (0.0 : f32) : f32`

    An index is a size, or an `i64` value. The guard after `if` is optional. Where it fails, the op
    reads nothing, and gives the value after `else`. Nothing checks that the indices are in range.
    """

    name = "loop.load"

    source = operand_def(ShapedType)
    computed = var_operand_def()
    fill = opt_prop_def(Attribute)
    result = result_def()

    @staticmethod
    def of(
        source: SSAValue,
        positions: Sequence[Position],
        type: Attribute,
        guard: Iterable[Condition] = (),
        fill: Attribute | None = None,
    ) -> LoadOp:
        op = LoadOp._at([source], positions, guard, type)
        if fill is not None:
            op.properties["fill"] = fill
        return op

    @property
    def accessed(self) -> SSAValue:
        return self.operands[0]

    @property
    def lane_operands(self) -> Sequence[SSAValue]:
        return ()

    def effects(self) -> Sequence[EffectInstance]:
        return (reads(self.accessed),)

    def verify_(self) -> None:
        self._verify_access(self.result.type, self.computed)
        if bool(self.guard.data) != (self.fill is not None):
            raise VerifyException("a guard and a fill value go together")
        if self.fill is not None and attr_literal(self.fill).dtype != dtype_of(self.result.type):
            raise VerifyException(f"the fill value {self.fill} has the wrong type")

    @classmethod
    def parse(cls, parser: Parser) -> LoadOp:
        source, positions, guard = cls._parse_place(parser)
        fill = None
        if parser.parse_optional_keyword("else"):
            with parser.in_parens():
                fill = parser.parse_attribute()
        op = cls.of(source, positions, syntax.parse_result_type(parser), guard, fill)
        return syntax.with_attributes(op, parser)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self._print_place(printer)
        if self.fill is not None:
            printer.print_string(f" else ({self.fill})")
        syntax.print_result_type(printer, self.result)
        syntax.print_attributes(printer, self)


@irdl_op_definition
class StoreOp(Access, Vectorizable):
    """Writes one element of a buffer, or in `loop.lanes` one for each lane.

    `loop.store %v, %y[#i] if [#i < N]`

    An index is a size, or an `i64` value. The guard after `if` is optional. Where it fails, the op
    writes nothing. Nothing checks that the indices are in range.
    """

    name = "loop.store"

    value = operand_def()
    target = operand_def(BufferType)
    computed = var_operand_def()

    @staticmethod
    def of(
        value: SSAValue,
        target: SSAValue,
        positions: Sequence[Position],
        guard: Iterable[Condition] = (),
    ) -> StoreOp:
        return StoreOp._at([value, target], positions, guard)

    @property
    def accessed(self) -> SSAValue:
        return self.operands[1]

    @property
    def lane_operands(self) -> Sequence[SSAValue]:
        return self.operands[:1]

    def effects(self) -> Sequence[EffectInstance]:
        return (writes(self.accessed),)

    def verify_(self) -> None:
        self._verify_access(self.value.type, self.computed)
        if buffer_of(self.target).constant:
            raise VerifyException("a constant buffer cannot be written")

    @classmethod
    def parse(cls, parser: Parser) -> StoreOp:
        value = syntax.parse_value(parser)
        parser.parse_punctuation(",")
        return syntax.with_attributes(cls.of(value, *cls._parse_place(parser)), parser)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.value)
        printer.print_string(", ")
        self._print_place(printer)
        syntax.print_attributes(printer, self)


@irdl_op_definition
class PrefetchOp(Access):
    """Asks the CPU to bring an element of a buffer into its cache.

    `loop.prefetch %x[#k + 8]`

    It is only a hint, so the position may be out of range.
    """

    name = "loop.prefetch"

    source = operand_def(BufferType)

    @staticmethod
    def of(source: SSAValue, indices: Sequence[Size]) -> PrefetchOp:
        return PrefetchOp._at([source], indices, ())

    @property
    def accessed(self) -> SSAValue:
        return self.operands[0]

    def effects(self) -> Sequence[EffectInstance]:
        return reads(self.accessed), WARMS_CACHE

    def verify_(self) -> None:
        self._verify_access(ir_type(spec_of(self.source).dtype), ())

    @classmethod
    def parse(cls, parser: Parser) -> PrefetchOp:
        op = cls.of(syntax.parse_value(parser), syntax.parse_list(parser, syntax.parse_size))
        return syntax.with_attributes(op, parser)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self._print_place(printer)
        syntax.print_attributes(printer, self)


@irdl_op_definition
class IndexOp(IRDLOperation, Vectorizable):
    """Gives the value of an expression of sizes and indices, as an `i64`.

    `%v = loop.index 2 * #i + N : i64`
    """

    name = "loop.index"

    size = prop_def(SizeAttr)
    result = result_def()
    traits = traits_def(Pure())

    assembly_format = "custom<Text>($size) attr-dict `:` type($result)"
    custom_directives = DIRECTIVES

    @staticmethod
    def of(size: Size, type: Attribute) -> IndexOp:
        return IndexOp.create(properties={"size": SizeAttr(size)}, result_types=[type])

    def verify_(self) -> None:
        if dtype_of(self.result.type) != DType.i64:
            raise VerifyException("an index is i64")


@irdl_op_definition
class CheckOp(IRDLOperation, Assertion, Vectorizable):
    """Gives its second operand if its first is true, and otherwise ends the program.

    `%w = loop.check %ok, %v else "message" : i1, i64`

    In the body of a stage, a check whose result is never used may be removed.
    """

    name = "loop.check"

    T: ClassVar = VarConstraint("T", AnyAttr())
    passed = operand_def()
    value = operand_def(T)
    message = prop_def(StringAttr)
    result = result_def(T)
    assembly_format = (
        "$passed `,` $value `else` $message attr-dict `:` type($passed) `,` type($result)"
    )

    @property
    def passed_values(self) -> Sequence[SSAValue]:
        return (self.value,)

    def verify_(self) -> None:
        if dtype_of(self.passed.type) != DType.bool:
            raise VerifyException("the condition must be i1")


@irdl_op_definition
class FallBackOp(IRDLOperation, Vectorizable):
    """Calls a function of the math library if a rare condition holds, or else gives another value.

    `%y = loop.fall_back "sin"(%x) if %huge else %fast : vector<8xi1>, vector<8xf32>`

    It completes an approximation that is wrong for some operands. A vector in which no lane meets
    the condition costs one test, and no call.
    """

    name = "loop.fall_back"

    T: ClassVar = VarConstraint("T", AnyAttr())
    condition = operand_def()
    otherwise = operand_def(T)
    arguments = var_operand_def(T)
    function = prop_def(StringAttr)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = (
        "$function `` `(` $arguments `)` `if` $condition `else` $otherwise attr-dict"
        " `:` type($condition) `,` type($result)"
    )

    @property
    def primitive(self) -> Primitive:
        return APPROXIMATED[self.function.data]

    def verify_(self) -> None:
        if self.function.data not in APPROXIMATED:
            raise VerifyException(f"the function must be one of {', '.join(APPROXIMATED)}")
        dtype, lanes = unpack_type(self.result.type)
        if self.condition.type != ir_type(DType.bool, lanes):
            raise VerifyException("the condition must be an i1 for each lane")
        if dtype.kind != "f" or len(self.arguments) != getattr(self.primitive.evaluator, "nin", 1):
            raise VerifyException(f"'{self.function.data}' does not take these operands")
