"""Upstream's `arith` and `math` ops, and its affine expressions, on the scalars of `lm.compute`.

An `index` is an `i64`, and stays a symbolic size while its arithmetic cannot wrap. Arithmetic on a
16-bit float widens it, and rounds the result.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from ...dialects import primitives
from ...dialects.compute.expressions import Apply, Index, Literal
from ...dialects.primitives import Primitive, Signedness
from ...dialects.primitives.builtin import BUILTIN
from ...dialects.primitives.comparisons import SGE, SGT
from ...dialects.primitives.divisions import CEILDIVSI, CEILDIVUI
from ...dialects.primitives.record import Spelling
from ...dialects.upstream.elements import ELEMENT_TYPES, array_of, element_dtype, element_type
from ...lang import scalar
from ...lang.scalar import Scalar, as_scalar
from ...lang.tracer import Tracer, known_facts
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes.facts import Condition, Facts, less
from ...support.sizes.magnitudes import Magnitudes


def _spellings() -> dict[str, list[tuple[Spelling, Primitive]]]:
    found = defaultdict[str, list[tuple[Spelling, Primitive]]](list)
    for each in BUILTIN:
        for spelling in (each.spelling, *each.also_spelled):
            if spelling.op.dialect_name() in ("arith", "math") and not each.is_conversion:
                found[spelling.op.name].append((spelling, each))
    return {name: sorted(pairs, key=lambda x: x[0].result) for name, pairs in found.items()}


_SPELLINGS = _spellings()
"""By the op's name, in the order of its results."""

_WRAPPING = {
    primitives.ADDI: scalar.add,
    primitives.SUBI: scalar.subtract,
    primitives.MULI: scalar.multiply,
}
_AS_SIGNED = {
    primitives.DIVUI: primitives.DIVSI,
    primitives.REMUI: primitives.REMSI,
    primitives.MINUI: primitives.MINSI,
    primitives.MAXUI: primitives.MAXSI,
    CEILDIVUI: CEILDIVSI,
}
"""The same function, if no operand is negative."""
_PICKS_SMALLER = {primitives.SLT: True, primitives.SLE: True, SGT: False, SGE: False}
"""Whether a comparison that holds has the smaller value first."""
_DIVISIONS = (primitives.DIVSI, primitives.FLOORDIVSI, primitives.REMSI, CEILDIVSI)


def constant(value: np.ndarray) -> Scalar:
    """The scalar for an array of rank 0. An `i64` is a size."""
    dtype = DType.of(value.dtype)
    return Scalar(Index(int(value)) if dtype is DType.i64 else Literal.of(value, dtype), dtype)


def index(size: sizes.Size) -> Scalar:
    """A size, as a value of type `index`."""
    return Scalar(Index(size), DType.i64)


def _facts(given: Facts | None) -> Facts:
    return given or (known_facts() if Tracer.is_active() else Facts())


def _on_sizes(record: Primitive, operands: Sequence[Scalar], facts: Facts) -> Scalar | None:
    """The result as a size or a known truth, if that is sure to be the machine's."""
    known = [x.size for x in operands if x.size is not None]
    if len(known) < len(operands):
        return None
    if record in _WRAPPING:
        return _WRAPPING[record](*operands)
    magnitudes = Magnitudes(facts, Tracer.current().shapes if Tracer.is_active() else ())
    if not all(map(magnitudes.fits, known)):
        return None
    if record in _AS_SIGNED and all(facts.proves(Condition(size)) for size in known):
        record = _AS_SIGNED[record]
    if record in _DIVISIONS and not facts.proves(less(0, known[1])):
        return None
    if record is CEILDIVSI:
        result = sizes.ceildiv(*known)
    elif record.on_sizes is None or (result := record.on_sizes(facts, *known)) is None:
        return None
    if record.is_comparison:
        return constant(np.asarray(bool(result)))
    is_short = sizes.weight(result) <= scalar.MAX_WEIGHT and magnitudes.fits(result)
    return index(facts.simplify(result)) if is_short else None


def _select(test: Scalar, a: Scalar, b: Scalar, facts: Facts | None) -> Scalar:
    """A choice of the smaller or the larger of two sizes is still a size."""
    if test.constant is not None:
        return a if test.constant else b
    compared = test.expr
    if isinstance(compared, Apply) and compared.primitive in _PICKS_SMALLER and a.size is not None:
        if compared.arguments in ((a.expr, b.expr), (b.expr, a.expr)):
            is_least = _PICKS_SMALLER[compared.primitive] == (compared.arguments[0] is a.expr)
            extreme = primitives.MINSI if is_least else primitives.MAXSI
            return apply_primitive(extreme, a, b, facts=facts)
    return scalar.where(test, a, b)


def apply_primitive(record: Primitive, *operands: Scalar, facts: Facts | None = None) -> Scalar:
    """Applies a primitive that is no conversion, and folds what sizes and constants settle."""
    if record is primitives.SELECT:
        return _select(*operands, facts=facts)
    if (size := _on_sizes(record, operands, _facts(facts))) is not None:
        return size
    like = operands[0].dtype
    wide = [x.astype(DType.f32) if x.dtype.is_half else x for x in operands]
    dtype = next(iter(record.types.results(*(x.dtype.signless for x in wide))), None)
    if dtype is None:
        found = ", ".join(str(x.dtype) for x in operands)
        raise CompileError(f"{record.name} takes {record.types.description}, and not {found}")
    if like.kind != "f" and all(x.constant is not None for x in operands):
        arrays = [np.asarray(x.constant, x.dtype.numpy).view(x.dtype.signless.numpy) for x in wide]
        return constant(record.evaluate(arrays, dtype))
    result = Scalar(Apply(dtype, record, tuple(x.expr for x in wide)), dtype)
    return result.astype(like) if like.is_half and dtype is DType.f32 else result


def _read_as(x: Scalar, signedness: Signedness) -> Scalar:
    """An integer with the dtype that says how to read its bits. With a sign, true is -1."""
    if x.dtype is DType.bool:
        return -x.astype(DType.i8) if signedness is Signedness.SIGNED else x
    return x.bitcast(_with_sign(x.dtype, signedness))


def _with_sign(dtype: DType, signedness: Signedness) -> DType:
    return DType[f"{'i' if signedness is Signedness.SIGNED else 'u'}{dtype.bits}"]


def _cast(kinds: str, signedness: Signedness = Signedness.SIGNED) -> Callable[..., Scalar]:
    """`kinds` has an `i` or an `f` for the source, and one for the result."""

    def cast(dtype: DType, x: Scalar) -> Scalar:
        if "".join("f" if each.kind == "f" else "i" for each in (x.dtype, dtype)) != kinds:
            raise CompileError(f"this cast does not take {x.dtype} to {dtype}")
        if x.dtype is dtype:
            return x
        if dtype is DType.bool:  # the lowest bit
            return (cast(DType.i8, x) & 1).astype(dtype)
        x = x if x.dtype.kind == "f" else _read_as(x, signedness)
        x = x.astype(dtype if dtype.kind == "f" else _with_sign(dtype, signedness)).bitcast(dtype)
        return (
            constant(np.asarray(x.constant)) if dtype is DType.i64 and x.constant is not None else x
        )

    return cast


def _erfc(dtype: DType, x: Scalar) -> Scalar:
    """In float64: `1 - erf(x)` until that loses digits, and from there a continued fraction."""
    x = x.astype(DType.f64)
    tail = reduce(lambda rest, n: x + 0.5 * n / rest, range(48, 0, -1), x)
    far = scalar.primitive(primitives.EXP, -x * x) / (tail * float(np.sqrt(np.pi)))
    return scalar.where(x > 2, far, 1 - scalar.primitive(primitives.ERF, x)).astype(dtype)


def _is_normal(dtype: DType, x: Scalar) -> Scalar:
    tiny = np.finfo((DType.f32 if x.dtype is DType.bf16 else x.dtype).numpy).tiny
    return (abs(x) >= float(tiny)) & (abs(x) < np.inf)


_COMPOSED: Mapping[str, Callable[..., Any]] = {
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast"), _cast("ii")),
    **dict.fromkeys(("arith.extui", "arith.index_castui"), _cast("ii", Signedness.UNSIGNED)),
    **dict.fromkeys(("arith.extf", "arith.truncf"), _cast("ff")),
    "arith.sitofp": _cast("if"),
    "arith.uitofp": _cast("if", Signedness.UNSIGNED),
    "arith.fptosi": _cast("fi"),
    "arith.fptoui": _cast("fi", Signedness.UNSIGNED),
    "arith.bitcast": lambda dtype, x: x.bitcast(dtype),
    "builtin.unrealized_conversion_cast": lambda dtype, x: x.bitcast(dtype),
    "arith.remf": lambda dtype, a, b: apply_primitive(primitives.REMF, a, b),
    "math.isnan": lambda dtype, x: x != x,
    "math.isinf": lambda dtype, x: abs(x) == np.inf,
    "math.isfinite": lambda dtype, x: abs(x) < np.inf,
    "math.isnormal": _is_normal,
    "math.clampf": lambda dtype, x, low, high: scalar.maximum(scalar.minimum(x, high), low),
    "math.erfc": _erfc,
    "math.sincos": lambda dtype, x: [
        apply_primitive(f, x) for f in (primitives.SIN, primitives.COS)
    ],
}
"""The ops that are not one primitive. Each takes the result's dtype, and the operands."""

SCALAR_OPS = frozenset({"arith.constant", *_SPELLINGS, *_COMPOSED})
"""The names of the ops that `translate` takes."""


def is_scalar_op(op: Operation) -> bool:
    """Whether `translate` takes it, on scalars or on the elements of tensors."""
    if op.name == "builtin.unrealized_conversion_cast":  # only to give an integer a sign, or none
        dtypes = [ELEMENT_TYPES.get(element_type(x)) for x in (*op.operand_types, *op.result_types)]
        widths = {x.bits if x and x.kind in "iu" else None for x in dtypes}
        return len(op.operands) == len(op.results) == len(widths) == 1 and None not in widths
    mode = op.properties.get("roundingmode")  # the first is to the nearest, with ties to even
    return op.name in SCALAR_OPS and not (isinstance(mode, IntegerAttr) and mode.value.data)


def translate(
    op: Operation, operands: Sequence[Scalar], facts: Facts | None = None
) -> list[Scalar]:
    """The results of a scalar op. `facts` default to what the present trace knows of sizes."""
    if op.name == "arith.constant":
        return [constant(array_of(op.properties["value"]))]
    if op.name in _COMPOSED:
        results = _COMPOSED[op.name](element_dtype(op.results[0].type), *operands)
        return results if isinstance(results, list) else [results]
    records = [each for spelling, each in _SPELLINGS[op.name] if spelling.matches(op)]
    if len(records) != len(op.results):
        raise CompileError(f"{op.name} has no valid predicate")
    return [apply_primitive(each, *operands, facts=facts) for each in records]


def affine_values(
    map: AffineMap, operands: Sequence[Scalar], facts: Facts | None = None
) -> list[Scalar]:
    """The results of an affine map, given its dimensions and then its symbols."""

    def applying(record: Primitive) -> Callable[[Scalar, Scalar], Scalar]:
        return lambda a, b: apply_primitive(record, a, b, facts=facts)

    def modulo(a: Scalar, b: Scalar) -> Scalar:
        return a % b if b.constant else a - applying(primitives.FLOORDIVSI)(a, b) * b

    functions = {
        AffineBinaryOpKind.Add: operator.add,
        AffineBinaryOpKind.Mul: operator.mul,
        AffineBinaryOpKind.Mod: modulo,
        AffineBinaryOpKind.FloorDiv: applying(primitives.FLOORDIVSI),
        AffineBinaryOpKind.CeilDiv: applying(CEILDIVSI),
    }

    def value(expr: AffineExpr) -> Scalar:
        match expr:
            case AffineBinaryOpExpr():
                return functions[expr.kind](value(expr.lhs), value(expr.rhs))
            case AffineDimExpr():
                return operands[expr.position]
            case AffineSymExpr():
                return operands[map.num_dims + expr.position]
        assert isinstance(expr, AffineConstantExpr)
        return as_scalar(expr.value).astype(DType.i64)

    if len(operands) != map.num_dims + map.num_symbols:
        raise CompileError(f"the map {map} does not take {len(operands)} operands")
    return [*(value(expr) for expr in map.results)]
