"""The elementwise ops. Each is a function that takes tensors, or the scalars of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from xdsl.ir import Operation

from ... import ops
from ...dialects import stablehlo as hlo
from ...ops.shapes import require_equal
from ...support.dtypes import DType
from ...support.errors import CompileError
from .divisions import divided_size
from .scope import Broadcast, Scope, Table, dtype_of, key_of

table = Table()


def as_dtype(x: Any, dtype: DType) -> Any:
    """`x.astype(dtype)`, with no operator if `x` has that dtype already."""
    return x if x.dtype is dtype else x.astype(dtype)


def _divide(a: Any, b: Any) -> Any:
    """As in XLA, an integer divided by 0 has all its bits set."""
    return a / b if a.dtype.kind == "f" else ops.where(b == 0, b - 1, ops.truncating_divide(a, b))


def _remainder(a: Any, b: Any) -> Any:
    return ops.fmod(a, b) if a.dtype.kind == "f" else ops.where(b == 0, a, ops.fmod(a, b))


def _shift_right(kind: str) -> Callable[[Any, Any], Any]:
    """The op says how the bits are read, whatever their type."""

    def shift(a: Any, b: Any) -> Any:
        dtype = DType[f"{kind}{a.dtype.bits}"]
        return as_dtype(as_dtype(a, dtype) >> as_dtype(b, dtype), a.dtype)

    return shift


_STABLEHLO = {
    "abs": ops.absolute,
    "add": ops.add,
    "and": ops.bitwise_and,
    "atan2": ops.arctan2,
    "cbrt": ops.cbrt,
    "ceil": ops.ceil,
    "clamp": lambda low, x, high: ops.clip(x, low, high),
    "cosine": ops.cos,
    "count_leading_zeros": ops.count_leading_zeros,
    "divide": _divide,
    "exponential": ops.exp,
    "exponential_minus_one": ops.expm1,
    "floor": ops.floor,
    "is_finite": ops.isfinite,
    "log": ops.log,
    "log_plus_one": ops.log1p,
    "logistic": ops.sigmoid,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "multiply": ops.multiply,
    "negate": ops.negative,
    "not": ops.invert,
    "or": ops.bitwise_or,
    "popcnt": ops.bitwise_count,
    "power": ops.power,
    "remainder": _remainder,
    "round_nearest_afz": ops.round_half_away,
    "round_nearest_even": ops.rint,
    "rsqrt": ops.rsqrt,
    "select": ops.where,
    "shift_left": ops.left_shift,
    "shift_right_arithmetic": _shift_right("i"),
    "shift_right_logical": _shift_right("u"),
    "sign": ops.sign,
    "sine": ops.sin,
    "sqrt": ops.sqrt,
    "subtract": ops.subtract,
    "tan": ops.tan,
    "tanh": ops.tanh,
    "xor": ops.bitwise_xor,
}
_CHLO = {
    "acos": ops.arccos,
    "acosh": ops.arccosh,
    "asin": ops.arcsin,
    "asinh": ops.arcsinh,
    "atan": ops.arctan,
    "atanh": ops.arctanh,
    "bessel_i1e": ops.i1e,
    "cosh": ops.cosh,
    "digamma": ops.digamma,
    "erf": ops.erf,
    "erf_inv": ops.erfinv,
    "erfc": ops.erfc,
    "is_inf": ops.isinf,
    "lgamma": ops.lgamma,
    "mulhi": ops.multiply_high,
    "next_after": ops.nextafter,
    "sinh": ops.sinh,
    "square": ops.square,
    "tan": ops.tan,
}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{f"stablehlo.{name}": function for name, function in _STABLEHLO.items()},
    **{f"chlo.{name}": function for name, function in _CHLO.items()},
    **{f"@mhlo.{name}": _CHLO[name] for name in ("erf", "tan")},
}
_COMPARISONS = {
    "EQ": ops.equal,
    "NE": ops.not_equal,
    "GE": ops.greater_equal,
    "GT": ops.greater,
    "LE": ops.less_equal,
    "LT": ops.less,
}


def compared(op: hlo.CompareOp, x: Any) -> Any:
    """What the op compares in place of an operand."""
    is_total = hlo.word(op.compare_type) == "TOTALORDER" and x.dtype.kind == "f"
    return ops.total_order(x) if is_total else x


def function_of(op: Operation) -> Callable[..., Any] | None:
    """What an op does to each element, or None if it is not elementwise."""
    if isinstance(op, hlo.CompareOp):
        compare = _COMPARISONS[op.comparison_direction.data]
        return lambda a, b: compare(compared(op, a), compared(op, b))
    if isinstance(op, hlo.ReducePrecisionOp):
        bits = op.exponent_bits.value.data, op.mantissa_bits.value.data
        return lambda x: ops.reduce_precision(x, *bits)
    if isinstance(op, hlo.BitcastConvertOp):
        return lambda x: ops.bitcast(x, dtype_of(op.result))
    if op.name == "stablehlo.convert":
        return lambda x: as_dtype(x, dtype_of(op.results[0]))
    return _FUNCTIONS.get(key_of(op))


@table.converts(*_FUNCTIONS, hlo.CompareOp, hlo.ReducePrecisionOp, "stablehlo.convert")
def convert_elementwise(op: Operation, scope: Scope) -> Broadcast:
    """The operands' broadcasts are left to the operator, or put off until after it."""
    if (size := divided_size(op, scope)) is not None:
        return Broadcast(size, scope.unexpanded(op.operands[-1]).shape)
    function, operands = function_of(op), [*map(scope.unexpanded, op.operands)]
    assert function is not None
    shape, *others = [x.shape for x in operands if x.shape] or [()]
    for other in others:
        if other != shape:
            reason = f"{op.name} needs operands of one shape, not {list(shape)} and {list(other)}"
            if len(other) != len(shape):
                raise CompileError(reason)
            shape = tuple(require_equal(a, b, reason) for a, b in zip(shape, other, strict=True))
    return Broadcast(function(*(x.tensor for x in operands)), shape)
