"""The regions that are functions of scalars: a reduction's step, or a sort's comparison."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, OpResult, Region, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.locations import located_at
from ...dialects.upstream.elements import array_of
from ...lang.operator import Operator
from ...lang.tensor import Tensor
from ...ops.elementwise import elementwise
from ...support.dtypes import DType
from ...support.errors import CompileError
from .elementwise import function_of
from .scope import Scope, declared_shape, dtype_of, key_of, returned

Term = Hashable
"""An argument's number, or a tuple of an op's short name and its operands' terms."""

_COMBINERS = {
    "add": ops.add,
    "multiply": ops.multiply,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
}
_ON_BOOLS = {
    **dict.fromkeys(("or", "add", "maximum"), ops.maximum),
    **dict.fromkeys(("and", "multiply", "minimum"), ops.minimum),
}
_VIEWS = (hlo.BroadcastInDimOp, hlo.ReshapeOp)


def term_of(value: SSAValue, region: Region, numbers: Sequence[int] | None = None) -> Term:
    """How the region computes a value, as data to match. `numbers` renames its arguments."""

    @cache
    def term(value: SSAValue) -> Term:
        if isinstance(value, BlockArgument) and value.block is region.block:
            return value.index if numbers is None else numbers[value.index]
        if not isinstance(value, OpResult) or value.op.parent is not region.block:
            return value
        op, name = value.op, key_of(value.op).removeprefix("stablehlo.")
        if isinstance(op, hlo.CompareOp):
            is_total = hlo.word(op.compare_type) == "TOTALORDER"
            return ("total " * is_total + op.comparison_direction.data, *map(term, op.operands))
        details = [value.type] if value.type not in op.operand_types else []
        return (name, *map(term, op.operands), *details, *op.properties.values())

    return term(value)


def combiner_of(region: Region, position: int = 0) -> Operator | None:
    """`add`, `multiply`, `maximum` or `minimum`, if a result is just that of its two arguments."""
    results = returned(region)
    value, pair = results[position], (position, position + len(results))
    known = _ON_BOOLS if dtype_of(value) is DType.bool else _COMBINERS
    term = term_of(value, region)
    return next((known[x] for x in known if term in ((x, *pair), (x, *pair[::-1]))), None)


def evaluate(
    scope: Scope, region: Region, arguments: Sequence[Any], wanted: Sequence[SSAValue] = ()
) -> list[Any]:
    """The region's results, or else the `wanted` values, for each element of the arguments.

    Those are tensors that broadcast together, or the scalars of a kernel.
    """
    on_tensors = isinstance(arguments[0], Tensor)
    values = dict[SSAValue, Any](zip(region.block.args, arguments, strict=True))
    if any(x.dtype is not dtype_of(value) for value, x in values.items()):
        raise CompileError(f"the region of {scope.op.name} must take its operands' element types")

    def constant(array: np.ndarray) -> Any:
        return ops.asarray(array) if on_tensors else ops.copy.function(array[()])

    def lookup(value: SSAValue) -> Any:
        if value in values:
            return values[value]
        if on_tensors:
            return scope[value]
        if (known := scope.contents(value)) is None or known.dtype == object:
            raise CompileError("a scatter's region can use only its arguments and constants")
        return constant(known)

    for op in list(region.block.ops)[:-1]:
        with located_at(op):
            function = (lambda x: x) if isinstance(op, _VIEWS) else function_of(op)
            if any(map(declared_shape, op.results)) or not (
                function or isinstance(op, hlo.ConstantOp)
            ):
                raise CompileError(
                    f"the region of {scope.op.name} must work on scalars, with elementwise "
                    f"ops, and not with {key_of(op)}"
                )
            result = (
                function(*map(lookup, op.operands))
                if function
                else constant(array_of(op.properties["value"]))
            )
            if result.dtype is not dtype_of(op.results[0]):
                raise CompileError(f"{op.name} gives {result.dtype}, not {op.results[0].type}")
            values[op.results[0]] = result
    return [*map(lookup, wanted or returned(region))]


def as_operator(scope: Scope, region: Region) -> Operator | None:
    """What a scatter does with an element and its update. None means that it takes the update."""
    if term_of(returned(region)[0], region) == 1:
        return None
    return combiner_of(region) or elementwise(lambda a, b: evaluate(scope, region, (a, b))[0])
