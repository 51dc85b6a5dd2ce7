"""Conversions between dtypes. A float saturates as an integer, and NaN gives 0."""

from __future__ import annotations

from collections.abc import Callable
from enum import auto
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Operation, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.utils.str_enum import StrEnum

from ...support.dtypes import DType
from ..directives import DIRECTIVES
from ..scalars import container_type, dtype_of, unpack_type
from . import halves
from .forms import CBuilder, LLVMBuilder, c_expression, c_function, intrinsic, unary
from .ops import PrimitiveOp
from .record import FLOAT_DTYPES, INTEGER_DTYPES, Primitive, Signedness, Spelling, TypeRule


class Conversion(StrEnum):
    """A kind of conversion, under the name of the cast in `arith`."""

    EXTSI, EXTUI, TRUNCI = auto(), auto(), auto()
    EXTF, TRUNCF, TRUNCF_FTZ = auto(), auto(), auto()
    SITOFP, UITOFP, FPTOSI, FPTOUI = auto(), auto(), auto(), auto()
    BITCAST = auto()


@irdl_attr_definition
class ConversionAttr(EnumAttribute[Conversion], SpacedOpaqueSyntaxAttribute):
    """The kind of a `loop.convert`, under the name of the cast in `arith`.

    It is one of `extsi`, `extui`, `trunci`, `extf`, `truncf`, `sitofp`, `uitofp`, `fptosi`,
    `fptoui` and `bitcast`, or else `truncf_ftz`, which `arith` lacks.
    """

    name = "loop.conversion"


@irdl_op_definition
class ConvertOp(PrimitiveOp):
    """Converts a scalar or a vector to another type.

    `%y = loop.convert sitofp %x : f32`

    It means what the cast of that name in `arith` does, and also takes vectors. A float that is out
    of an integer's range saturates, and NaN gives 0. An `f16` or a `bf16` converts to and from
    `f32`, and an `i4` to and from `i32`. `truncf_ftz` is `truncf` to `bf16`, except that a
    subnormal may give zero.
    """

    name = "loop.convert"

    kind = prop_def(ConversionAttr)
    operand = operand_def()
    result = result_def()

    assembly_format = "$kind custom<Known>($operand, type($operand)) attr-dict `:` type($result)"
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        return _CONVERSIONS[self.kind.data]


def _conversion(
    upstream: type[Operation], types: TypeRule, evaluator: Callable[..., Any], **rest: Any
) -> Primitive:
    name = upstream.name.removeprefix("arith.")
    spelling = Spelling(ConvertOp, {"kind": ConversionAttr(Conversion(name))})
    also = (Spelling(upstream),)
    return Primitive(
        name, spelling, types, evaluator, also_spelled=also, is_conversion=True, **rest
    )


def _between(
    description: str,
    sources: tuple[DType, ...],
    results: tuple[DType, ...],
    widths: Callable[[int, int], bool] = lambda source, result: True,
) -> TypeRule:
    return TypeRule(
        description, lambda a: [x for x in results if a in sources and widths(a.bits, x.bits)]
    )


def _or_pairs(rule: TypeRule, *pairs: tuple[DType, DType]) -> TypeRule:
    """The rule, with some more conversions, each given as a source and a result."""
    return TypeRule(
        f"{rule.description}, or {', '.join(f'{a} to {b}' for a, b in pairs)}",
        lambda source: [*rule.results(source), *(b for a, b in pairs if a is source)],
    )


_HALVES = (DType.f16, DType.bf16)
_ALL = (*INTEGER_DTYPES, *FLOAT_DTYPES, *_HALVES)
_WIDER_INTEGER = _or_pairs(
    _between("an integer to a wider one", INTEGER_DTYPES, INTEGER_DTYPES, int.__lt__),
    (DType.i4, DType.i32),
)
_TO_FLOAT = _between("an integer to a float", INTEGER_DTYPES, FLOAT_DTYPES)
_TO_INTEGER = _between("a float to an integer wider than i1", FLOAT_DTYPES, INTEGER_DTYPES[1:])


def _same_value(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """The evaluator of a conversion that `Primitive.evaluate` does by casting the result."""
    return array


def _saturate(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    limits = np.iinfo(dtype)
    low, high = array <= float(limits.min), array >= float(limits.max + 1)
    inside = np.where(low | high | np.isnan(array), 0, array).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))


def _llvm_signed(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    if code.sources[0] is DType.i4:
        return code.binary("ashr", code.binary("shl", code.unary("zext", x, type), 28), 28)
    return code.unary("sext", x, type)


def _llvm_unsigned(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    wide = code.unary("zext", x, type)
    return code.binary("and", wide, 15) if code.sources[0] is DType.i4 else wide


def _llvm_low_bits(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    kept = code.binary("and", x, 15) if dtype_of(type) is DType.i4 else x
    return code.unary("trunc", kept, container_type(type))


def _c_low_bits(c: CBuilder) -> str:
    masks = {DType.bool: "({R})({0} & 1)", DType.i4: "({R})({0} & 15)"}
    return c.expression(masks.get(c.result, "({R}){0}"))


def _llvm_wider_float(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    return (halves.llvm_widened if code.sources[0].is_half else unary("fpext"))(code, type, x)


def _llvm_narrower_float(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    return (halves.llvm_narrowed if dtype_of(type).is_half else unary("fptrunc"))(code, type, x)


EXTSI = _conversion(
    arith.ExtSIOp,
    _WIDER_INTEGER,
    _same_value,
    signedness=Signedness.SIGNED,
    llvm=_llvm_signed,
    c=lambda c: c.expression("(({0} & 15) ^ 8) - 8" if c.sources[0].is_nibble else "({R}){0}"),
    on_sizes=lambda facts, a: a,
)
EXTUI = _conversion(
    arith.ExtUIOp,
    _WIDER_INTEGER,
    _same_value,
    signedness=Signedness.UNSIGNED,
    llvm=_llvm_unsigned,
    c=lambda c: c.expression("{0} & 15" if c.sources[0].is_nibble else "({R})({U}){0}"),
    on_sizes=lambda facts, a: a if a in (0, 1) else None,
)
TRUNCI = _conversion(
    arith.TruncIOp,
    _or_pairs(
        _between("an integer to a narrower one", INTEGER_DTYPES, INTEGER_DTYPES, int.__gt__),
        (DType.i32, DType.i4),
    ),
    _same_value,
    llvm=_llvm_low_bits,
    c=_c_low_bits,
    on_sizes=lambda facts, a: a,  # a size is required to fit in the type that holds it
)
EXTF = _conversion(
    arith.ExtFOp,
    _or_pairs(
        _between("f32 to f64", FLOAT_DTYPES, FLOAT_DTYPES, int.__lt__),
        *((half, DType.f32) for half in _HALVES),
    ),
    _same_value,
    llvm=_llvm_wider_float,
    c=lambda c: halves.c_widened(c) if c.sources[0].is_half else c.expression("({R}){0}"),
)
TRUNCF = _conversion(
    arith.TruncFOp,
    _or_pairs(
        _between("f64 to f32", FLOAT_DTYPES, FLOAT_DTYPES, int.__gt__),
        *((DType.f32, half) for half in _HALVES),
    ),
    _same_value,
    llvm=_llvm_narrower_float,
    c=lambda c: halves.c_narrowed(c) if c.result.is_half else c.expression("({R}){0}"),
)
TRUNCF_FTZ = Primitive(
    "truncf_ftz",
    Spelling(ConvertOp, {"kind": ConversionAttr(Conversion.TRUNCF_FTZ)}),
    _between("f32 to bf16", (DType.f32,), (DType.bf16,)),
    _same_value,
    is_conversion=True,
    llvm=halves.llvm_flushed,
    c=halves.c_narrowed,
)
SITOFP = _conversion(
    arith.SIToFPOp,
    _TO_FLOAT,
    _same_value,
    signedness=Signedness.SIGNED,
    llvm=unary("sitofp"),
    c=c_expression("({R}){0}"),
)
UITOFP = _conversion(
    arith.UIToFPOp,
    _TO_FLOAT,
    _same_value,
    signedness=Signedness.UNSIGNED,
    llvm=unary("uitofp"),
    c=c_expression("({R})({U}){0}"),
)


def _llvm_to_signed(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    """On x86-64, LLVM would saturate the lanes of a vector one by one."""
    dtype, lanes = unpack_type(type)
    if not lanes or code.target.architecture != "x86_64" or dtype is DType.bool:
        return code.intrinsic("fptosi.sat", [x], type)
    limit = 2 ** (dtype.bits - 1)
    low, high = (code.number(float(bound), x.type) for bound in (-limit, limit))
    whole = code.select(code.compare("ogt", x, low), code.unary("fptosi", x, type), -limit)
    whole = code.select(code.compare("oge", x, high), limit - 1, whole)
    return code.select(code.compare("uno", x, x), 0, whole)


FPTOSI = _conversion(
    arith.FPToSIOp,
    _TO_INTEGER,
    _saturate,
    llvm=_llvm_to_signed,
    c=c_function(
        "a != a ? 0 : 2 * a <= -0x1p{result_bits}f ? INT{result_bits}_MIN"
        " : 2 * a >= 0x1p{result_bits}f ? INT{result_bits}_MAX : ({R})a"
    ),
    is_steep=True,
)
FPTOUI = _conversion(
    arith.FPToUIOp,
    _TO_INTEGER,
    lambda array, dtype: _saturate(array, np.dtype(f"u{dtype.itemsize}")),
    llvm=intrinsic("fptoui.sat"),
    c=c_function(
        "({R})(!(a > 0) ? 0"
        " : a >= 0x1p{result_bits}f ? UINT{result_bits}_MAX : (uint{result_bits}_t)a)"
    ),
    is_steep=True,
)
BITCAST = _conversion(
    arith.BitcastOp,
    _between("a value to another type of its width", _ALL, _ALL, int.__eq__),
    np.ndarray.view,
    llvm=lambda code, type, x: code.unary("bitcast", x, container_type(type)),
    c=c_function("((union {{ {T} from; {R} to; }}){{a}}).to"),
    is_steep=True,
)

_CONVERSIONS = {
    x.name: x
    for x in (
        *(EXTSI, EXTUI, TRUNCI, EXTF, TRUNCF, TRUNCF_FTZ),
        *(SITOFP, UITOFP, FPTOSI, FPTOUI, BITCAST),
    )
}
