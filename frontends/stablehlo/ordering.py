"""Sorts, and the largest elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr
from xdsl.ir import Region, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis
from ...support.errors import CompileError
from ...support.sizes import Size
from .elementwise import as_dtype, compared
from .regions import evaluate, term_of
from .scope import Scope, Table, dtype_of, fixed_shape, maker, returned

table = Table()


def setting(op: hlo.CustomCallOp, name: str) -> int:
    """An integer in a custom call's configuration."""
    for settings in (
        op.attributes.get("mhlo.backend_config"),
        op.attributes.get("mhlo.attributes"),
        op.backend_config,
    ):
        if isinstance(settings, DictionaryAttr) and isinstance(
            x := settings.data.get(name), IntegerAttr
        ):
            return x.value.data
    raise CompileError(f"@{op.call_target_name.data} needs the setting {name}")


def _key_comparisons(region: Region, value: SSAValue) -> list[hlo.CompareOp]:
    """The comparisons of a lexicographic order: `a < b`, or `a < b or (a == b and ...)`."""
    either = maker(value, "stablehlo.or")
    first, tie = either.operands if either else (value, None)
    compare, both = maker(first, hlo.CompareOp.name), tie and maker(tie, "stablehlo.and")
    # The arguments alternate between the two places that are compared.
    lefts, rights = ([n & ~1 | side for n in range(len(region.block.args))] for side in (0, 1))
    if compare and compare.comparison_direction.data in ("LT", "GT"):
        a, b = (term_of(x, region) for x in compare.operands)
        if (a, b) == tuple(term_of(compare.operands[0], region, x) for x in (lefts, rights)):
            if not either:
                return [compare]
            equality = "total " * (hlo.word(compare.compare_type) == "TOTALORDER") + "EQ"
            if both and term_of(both.operands[0], region) == (equality, a, b):
                return [compare, *_key_comparisons(region, both.operands[1])]
    raise CompileError(
        "a sort must compare keys with LT or GT, and break a tie by the next key, as JAX's does"
    )


def _sort_keys(scope: Scope, region: Region, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Tensors that ascend in the region's order, the most significant first."""
    comparisons = _key_comparisons(region, returned(region)[0])
    twice = [x for x in inputs for _ in range(2)]
    keys = []
    for op, x in zip(
        comparisons,
        evaluate(scope, region, twice, [x.operands[0] for x in comparisons]),
        strict=True,
    ):
        key = ops.broadcast_to(compared(op, x), inputs[0].shape)
        if op.comparison_direction.data == "GT":
            key = -key if key.dtype.kind == "f" else ~key
        keys.append(key)
    return keys


@table.converts(hlo.SortOp)
def _sort(op: hlo.SortOp, scope: Scope) -> list[Tensor]:
    inputs, axis = (
        scope.each(op.inputs),
        op.dimension.value.data if op.dimension is not None else -1,
    )
    order = ops.lexsort(_sort_keys(scope, op.comparator, inputs)[::-1], axis)
    return [ops.take_along_axis(x, order, axis) for x in inputs]


@table.converts("@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def _approximate_top_k(op: hlo.CustomCallOp, scope: Scope) -> list[Tensor]:
    """It is exact, as XLA's is on a CPU."""
    inputs, rest = scope.each(op.inputs[: len(op.outputs)]), op.inputs[2 * len(op.outputs) :]
    axis = normalize_axis(setting(op, "reduction_dim"), inputs[0].ndim)
    count = scope.sizes(rest[0])[0] if rest else fixed_shape(op.outputs[0])[axis]
    order = ops.lexsort(_sort_keys(scope, scope.called_by(op), inputs)[::-1], axis)
    return [ops.take_along_axis(x, ops.narrow(order, axis, 0, count), axis) for x in inputs]


def _largest(op: Any, scope: Scope, count: Size) -> list[Tensor]:
    x = scope[op.operands[0]]
    _, order = ops.topk(ops.total_order(x) if x.dtype.kind == "f" else x, count)
    return [ops.take_along_axis(x, order), as_dtype(order, dtype_of(op.results[1]))]


table[hlo.TopKOp.name] = lambda op, scope: _largest(op, scope, op.k.value.data)
table["@mhlo.topk"] = lambda op, scope: _largest(op, scope, setting(op, "k"))
table["@stablehlo.dynamic_top_k"] = lambda op, scope: _largest(
    op, scope, *scope.sizes(op.inputs[1])
)
