"""`rng_bit_generator`. StableHLO leaves its bits open, and these are the ones that XLA gives."""

from __future__ import annotations

import math

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo.attributes import GeneratorAttr
from ...lang.tensor import Tensor
from ...ops.shapes import replaced
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Shape
from .elementwise import as_dtype
from .movement import reinterpreted
from .scope import Scope, Table, dtype_of, fixed_shape

table = Table()


def _threefry(state: Tensor, shape: Shape, *, wide: bool) -> tuple[list[Tensor], Tensor]:
    """Two words of 32 bits are neighbours along the first even axis, or else the longest."""
    key, counter = state[0], state[1]
    if wide:
        count = math.prod(shape)
        return [key, counter + count], ops.threefry(
            key, counter + ops.arange(count, dtype=DType.u64)
        )
    fixed = [extent for extent in shape if isinstance(extent, int)]
    if len(fixed) != len(shape):
        raise CompileError("THREE_FRY needs a fixed shape for elements of fewer than 64 bits")
    fixed = fixed or [1]
    axis = next((n for n, x in enumerate(fixed) if x % 2 == 0), fixed.index(max(fixed)))
    pairs = sizes.ceildiv(fixed[axis], 2)
    state_after, bits = _threefry(state, halves := replaced(fixed, axis, pairs), wide=True)
    words = reinterpreted(bits.reshape(replaced(halves, axis, pairs, 1)), DType.u32)
    words = ops.swapaxes(words, axis + 1, -1).reshape(replaced(fixed, axis, 2 * pairs))
    return state_after, ops.narrow(words, axis, 0, fixed[axis])


def _philox(state: Tensor, shape: Shape, *, wide: bool) -> tuple[list[Tensor], Tensor]:
    """A state of two words uses its key as the upper half of the counter too."""
    key, low, high = state[0], state[1], state[0 if state.size == 2 else 2]
    blocks = sizes.ceildiv(count := math.prod(shape), 2 if wide else 4)

    def advanced(steps: Tensor) -> list[Tensor]:
        return [low + steps, high + (low + steps < low).astype(DType.u64)]

    counters = advanced(ops.arange(blocks, dtype=DType.u64)[:, None])
    bits = ops.philox(key, *counters, ops.arange(2) == 1)
    words = bits if wide else reinterpreted(bits, DType.u32)
    state_after = [key, *advanced(ops.full((), blocks, DType.u64))][: len(state)]
    return state_after, ops.narrow(words.reshape(words.size), 0, 0, count)


@table.converts(hlo.RngBitGeneratorOp, "@stablehlo.dynamic_rng_bit_generator")
def _rng_bit_generator(op: hlo.RngBitGeneratorOp | hlo.CustomCallOp, scope: Scope) -> list[Tensor]:
    state, dtype = scope[op.operands[0]], dtype_of(op.results[1])
    shape = tuple(scope.sizes(op.operands[1])) if op.operands[1:] else fixed_shape(op.results[1])
    if state.dtype is not DType.u64 or state.shape not in ((2,), (3,)) or dtype.kind not in "iu":
        raise CompileError(
            f"random bits are integers, from two or three u64; not {dtype} from {state}"
        )
    is_threefry = op.get_attr_or_prop("rng_algorithm") == GeneratorAttr("THREE_FRY")
    after, bits = (_threefry if is_threefry else _philox)(state, shape, wide=dtype.bits == 64)
    return [ops.stack(after), as_dtype(bits.reshape(shape), dtype)]
