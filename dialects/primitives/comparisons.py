"""Comparisons, and the choice between two values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from enum import auto
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import Condition, Facts, at_most, equal, less, unequal
from ..directives import DIRECTIVES
from ..scalars import constant_array, dtype_of
from .forms import CForm, c_expression, c_function
from .ops import PrimitiveOp
from .record import FLOATS, INTEGERS, Primitive, Signedness, SizeRule, Spelling, TypeRule

Relation = Callable[[Size, Size], Condition]


class Predicate(StrEnum):
    """A kind of comparison, under LLVM's name for it.

    `u` means unsigned for integers, and for floats that the comparison is also true of a NaN.
    """

    EQ, NE = auto(), auto()
    SLT, SLE, SGT, SGE = auto(), auto(), auto(), auto()
    ULT, ULE, UGT, UGE = auto(), auto(), auto(), auto()
    OEQ, ONE, OLT, OLE, OGT, OGE = auto(), auto(), auto(), auto(), auto(), auto()
    UEQ, UNE, ORD, UNO, FALSE, TRUE = auto(), auto(), auto(), auto(), auto(), auto()


@irdl_attr_definition
class PredicateAttr(EnumAttribute[Predicate], SpacedOpaqueSyntaxAttribute):
    """The kind of a `loop.compare`, under LLVM's name for it, such as `eq`, `slt` or `olt`.

    For integers, `s` means signed and `u` unsigned. For floats, `o` means false if an operand is
    NaN, and `u` true.
    """

    name = "loop.predicate"


@irdl_op_definition
class CompareOp(PrimitiveOp):
    """Compares two integers or two floats, or two vectors of them lane by lane.

    `%b = loop.compare olt %x, %y : i1`

    It means what `arith.cmpi` and `arith.cmpf` do, which in xDSL take no vectors.
    """

    name = "loop.compare"

    T: ClassVar = VarConstraint("T", AnyAttr())
    kind = prop_def(PredicateAttr)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()

    assembly_format = "$kind custom<Known>($lhs, type($lhs)) `,` $rhs attr-dict `:` type($result)"
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        type = self.operands[0].type
        family = _OF_FLOATS if dtype_of(type).kind == "f" else _OF_INTEGERS
        if self.kind.data not in family:
            raise VerifyException(f"'{self.kind.data}' does not compare {type}")
        return family[self.kind.data]


def _comparison(
    name: str,
    upstream: Spelling,
    operands: TypeRule,
    evaluator: Callable[..., Any] | None,
    **rest: Any,
) -> Primitive:
    return Primitive(
        name,
        Spelling(CompareOp, {"kind": PredicateAttr(Predicate(name))}),
        TypeRule(
            f"{operands.description}, and gives i1",
            lambda a, b: (DType.bool,) if operands.results(a, b) else (),
        ),
        evaluator,
        also_spelled=(upstream,),
        llvm=lambda code, type, a, b: code.compare(name, a, b),
        is_comparison=True,
        **rest,
    )


def _of_integers(
    name: str, evaluator: Callable[..., Any] | None, c: CForm, **rest: Any
) -> Primitive:
    number = IntegerAttr(arith.CMPI_COMPARISON_OPERATIONS.index(name), i64)
    upstream = Spelling(arith.CmpiOp, {"predicate": number})
    return _comparison(name, upstream, INTEGERS, evaluator, c=c, **rest)


def _of_floats(name: str, evaluator: Callable[..., Any], c: CForm) -> Primitive:
    number = IntegerAttr(arith.CMPF_COMPARISON_OPERATIONS.index(name), i64)
    return _comparison(name, Spelling(arith.CmpfOp, {"predicate": number}), FLOATS, evaluator, c=c)


def _decided(relation: Relation, *, if_true: int = 1) -> SizeRule:
    def rule(facts: Facts, a: Size, b: Size) -> Size | None:
        if facts.proves(condition := relation(a, b)):
            return if_true
        return 1 - if_true if facts.refutes(condition) else None

    return rule


def _signed(name: str, evaluator: Callable[..., Any], symbol: str, relation: Relation) -> Primitive:
    return _of_integers(
        name,
        evaluator,
        c_expression(f"{{0}} {symbol} {{1}}"),
        signedness=Signedness.SIGNED,
        relation=relation,
        on_sizes=_decided(relation),
    )


def _unsigned(name: str, signed: Primitive, symbol: str) -> Primitive:
    def on_sizes(facts: Facts, a: Size, b: Size) -> Size | None:
        is_natural = facts.proves(Condition(a)) and facts.proves(Condition(b))
        return signed.on_sizes(facts, a, b) if is_natural and signed.on_sizes else None

    c = c_function(f"({{U}})a {symbol} ({{U}})b")
    return _of_integers(
        name, signed.evaluator, c, signedness=Signedness.UNSIGNED, on_sizes=on_sizes
    )


EQ = _of_integers(
    "eq", np.equal, c_expression("{0} == {1}"), relation=equal, on_sizes=_decided(equal)
)
NE = _of_integers(
    "ne",
    np.not_equal,
    c_expression("{0} != {1}"),
    relation=unequal,
    on_sizes=_decided(equal, if_true=0),
)
SLT = _signed("slt", np.less, "<", less)
SLE = _signed("sle", np.less_equal, "<=", at_most)
SGT = _signed("sgt", np.greater, ">", lambda a, b: less(b, a))
SGE = _signed("sge", np.greater_equal, ">=", lambda a, b: at_most(b, a))
ULT = _unsigned("ult", SLT, "<")
ULE = _unsigned("ule", SLE, "<=")
UGT = _unsigned("ugt", SGT, ">")
UGE = _unsigned("uge", SGE, ">=")

OEQ = _of_floats("oeq", np.equal, c_expression("{0} == {1}"))
OLT = _of_floats("olt", np.less, c_expression("{0} < {1}"))
OLE = _of_floats("ole", np.less_equal, c_expression("{0} <= {1}"))
OGT = _of_floats("ogt", np.greater, c_expression("{0} > {1}"))
OGE = _of_floats("oge", np.greater_equal, c_expression("{0} >= {1}"))
ONE = _of_floats("one", lambda a, b: (a < b) | (a > b), c_function("a < b || a > b"))
ORD = _of_floats("ord", lambda a, b: (a == a) & (b == b), c_function("a == a && b == b"))
UNO = _of_floats("uno", lambda a, b: (a != a) | (b != b), c_function("a != a || b != b"))
UEQ = _of_floats("ueq", lambda a, b: ~((a < b) | (a > b)), c_function("!(a < b || a > b)"))
UNE = _of_floats("une", np.not_equal, c_expression("{0} != {1}"))
ULTF = _of_floats("ult", lambda a, b: ~(a >= b), c_expression("!({0} >= {1})"))
ULEF = _of_floats("ule", lambda a, b: ~(a > b), c_expression("!({0} > {1})"))
UGTF = _of_floats("ugt", lambda a, b: ~(a <= b), c_expression("!({0} <= {1})"))
UGEF = _of_floats("uge", lambda a, b: ~(a < b), c_expression("!({0} < {1})"))
NEVER = _of_floats("false", lambda a, b: False, c_expression("((void){0}, (void){1}, 0)"))
ALWAYS = _of_floats("true", lambda a, b: True, c_expression("((void){0}, (void){1}, 1)"))

_OF_INTEGERS = {x.name: x for x in (EQ, NE, SLT, SLE, SGT, SGE, ULT, ULE, UGT, UGE)}
_OF_FLOATS = {
    x.name: x
    for x in (
        *(OEQ, ONE, OLT, OLE, OGT, OGE, ORD, NEVER),
        *(UEQ, UNE, ULTF, ULEF, UGTF, UGEF, UNO, ALWAYS),
    )
}


@irdl_op_definition
class SelectOp(PrimitiveOp):
    """Gives its second operand where its first is true, and its third elsewhere.

    `%z = loop.select %b, %x, %y : i1, f32`

    It means what `arith.select` does, and also takes vectors.
    """

    name = "loop.select"

    T: ClassVar = VarConstraint("T", AnyAttr())
    condition = operand_def()
    if_true = operand_def(T)
    if_false = operand_def(T)
    result = result_def(T)
    assembly_format = (
        "$condition `,` $if_true `,` $if_false attr-dict `:` type($condition) `,` type($result)"
    )

    @property
    def primitive(self) -> Primitive:
        return SELECT

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        if (condition := constant_array(self.condition)) is not None:
            return (self.if_true if condition else self.if_false,)
        return (self.if_true,) if self.if_true is self.if_false else None


def _select_types(condition: DType, a: DType, b: DType) -> Collection[DType]:
    return (a,) if condition is DType.bool and a is b else ()


SELECT = Primitive(
    "select",
    Spelling(SelectOp),
    TypeRule("an i1, and two values of one type", _select_types),
    np.where,
    also_spelled=(Spelling(arith.SelectOp),),
    llvm=lambda code, type, condition, a, b: code.select(condition, a, b),
    c=c_expression("{0} ? {1} : {2}"),
    on_sizes=lambda facts, condition, a, b: a if condition != 0 else b,
)
