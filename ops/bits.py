"""Operators on the bits of integers and floats, and generators of random bits."""

from __future__ import annotations

from typing import Any

from ..dialects.primitives.bits import CTLZ, CTPOP
from ..dialects.primitives.integers import MULHSI, MULHUI
from ..lang import scalar
from ..lang.compute import compute
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar, promote, where
from ..lang.tensor import Tensor
from ..support.dtypes import DType
from ..support.errors import CompileError
from .elementwise import elementwise
from .shapes import element, normalize_axis, replaced

_FRACTION_BITS = {DType.f16: 10, DType.bf16: 7, DType.f32: 23, DType.f64: 52}


@elementwise
def bitwise_count(x: Any) -> Scalar:
    """The number of 1 bits in an integer's two's complement, in that integer's dtype."""
    return scalar.primitive(CTPOP, _integer("bitwise_count", x))


@elementwise
def count_leading_zeros(x: Any) -> Scalar:
    """The number of 0 bits above an integer's highest 1."""
    return scalar.primitive(CTLZ, _integer("count_leading_zeros", x))


@elementwise
def multiply_high(a: Any, b: Any) -> Scalar:
    """The upper half of the exact product of two integers."""
    return scalar.binary("multiply_high", {"i": MULHSI, "u": MULHUI}, a, b)


@operator
def unpack_nibbles(x: Tensor, axis: int = -1, dtype: Any = DType.u4) -> Tensor:
    """Splits each byte of `x` into two 4-bit integers, the low half first. The axis doubles.

    `dtype` is `u4`, or `i4` to read each as a two's complement.
    """
    dtype, axis = DType.of(dtype), normalize_axis(axis, x.ndim)
    if x.dtype.bits != 8 or not dtype.is_nibble:
        raise CompileError(f"unpack_nibbles takes bytes to i4 or u4, and not {x} to {dtype}")

    def body(*at: Scalar) -> Scalar:
        byte = element(x, replaced(at, axis, at[axis] // 2)).astype(DType.i32)
        return (byte >> (at[axis] % 2 * 4).astype(DType.i32)).astype(dtype)

    return compute(replaced(x.shape, axis, 2 * x.shape[axis]), body)


def _integer(function: str, x: Any) -> Scalar:
    if (x := as_scalar(x)).dtype.kind not in "iu":
        raise CompileError(f"{function} takes integers, not {x.dtype}")
    return x


def _bits_of(function: str, x: Scalar) -> tuple[Scalar, int]:
    """A float's bits, and the one that is its sign."""
    if x.dtype.kind != "f":
        raise CompileError(f"{function} takes floats, not {x.dtype}")
    return x.bitcast(DType[f"u{x.dtype.bits}"]), 1 << (x.dtype.bits - 1)


@elementwise
def total_order(x: Any) -> Scalar:
    """An integer that orders as IEEE 754's `totalOrder` does: -NaN, -inf, -0, 0, inf, NaN."""
    bits, sign = _bits_of("total_order", as_scalar(x))
    return where(bits >= sign, bits ^ (sign - 1), bits).astype(DType[f"i{bits.dtype.bits}"])


@elementwise
def nextafter(x: Any, target: Any) -> Scalar:
    """The float next to `x`, in the direction of `target`."""
    x, target = promote(x, target)
    (bits, sign), (other, _) = _bits_of("nextafter", x), _bits_of("nextafter", target)
    size, other_size = bits & (sign - 1), other & (sign - 1)
    shrinks = ((bits ^ other) >= sign) | (size > other_size)
    stepped = where(size == 0, (other & sign) | 1, where(shrinks, bits - 1, bits + 1))
    has_arrived = (bits == other) | ((size | other_size) == 0)
    result = where(has_arrived, other, stepped).bitcast(x.dtype)
    return where((x != x) | (target != target), x + target, result)


@elementwise
def reduce_precision(x: Any, exponent_bits: int, mantissa_bits: int) -> Scalar:
    """Rounds as a float with these fields would, if it had no subnormals. The dtype stays."""
    if exponent_bits < 1 or mantissa_bits < 0:
        raise CompileError(f"no float has the format e{exponent_bits}m{mantissa_bits}")
    bits, sign = _bits_of("reduce_precision", x := as_scalar(x))
    fraction = _FRACTION_BITS[x.dtype]
    exponent = x.dtype.bits - 1 - fraction
    if (dropped := fraction - mantissa_bits) > 0:  # to the nearest, and a tie to the even one
        bits = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
    if exponent_bits < exponent:
        bias, reach = (1 << (exponent - 1)) - 1, (1 << (exponent_bits - 1)) - 1
        power, zero = (bits & (sign - 1)) >> fraction, bits & sign
        infinity = zero | (sign - (1 << fraction))
        bits = where(power > bias + reach, infinity, where(power <= bias - reach, zero, bits))
    return where(x != x, x, bits.bitcast(x.dtype))


def _halves(x: Any) -> tuple[Scalar, Scalar]:
    x = as_scalar(x).astype(DType.u64)
    return x.astype(DType.u32), (x >> 32).astype(DType.u32)


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return low.astype(DType.u64) | (high.astype(DType.u64) << 32)


_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


@elementwise
def threefry(key: Any, counter: Any) -> Scalar:
    """64 random bits: Threefry-2x32 with 20 rounds. Each pair of words is one `u64`, low first."""
    keys = [*_halves(key)]
    keys.append(keys[0] ^ keys[1] ^ _THREEFRY_PARITY)
    a, b = (word + keys[n] for n, word in enumerate(_halves(counter)))
    for n in range(1, 6):
        for distance in _THREEFRY_ROTATIONS[(n - 1) % 2]:
            a = a + b
            b = a ^ ((b << distance) | (b >> (32 - distance)))
        a, b = a + keys[n % 3], b + keys[(n + 1) % 3] + n
    return _joined(a, b)


@elementwise
def philox(key: Any, low: Any, high: Any, upper: Any) -> Scalar:
    """Half of the 128 random bits of Philox-4x32 with 10 rounds: the `upper` half, or the lower.

    The key and the two halves of the counter are each a `u64`.
    """
    keys, (a, b), (c, d) = _halves(key), _halves(low), _halves(high)
    for _ in range(10):
        first, second = (
            _halves(word.astype(DType.u64) * factor)
            for word, factor in zip((a, c), _PHILOX_MULTIPLIERS, strict=True)
        )
        a, b, c, d = second[1] ^ b ^ keys[0], second[0], first[1] ^ d ^ keys[1], first[0]
        keys = [word + step for word, step in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    return where(upper, _joined(c, d), _joined(a, b))
