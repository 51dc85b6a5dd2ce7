"""`lm.cond`: a branch that is taken when the program runs. Loops share its helpers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Region

from ..dialects import graph
from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Shape, Size
from ..support.sizes.envelopes import linear_bound
from ..support.sizes.extremes import greatest
from ..support.sizes.facts import equal
from .bodies import Body
from .builder import GraphBuilder, type_of, with_equal_shape
from .measure import measure
from .operator import as_results, operator
from .tensor import Tensor, as_tensor, value_of
from .tracer import Tracer, Value, require

_MAX_LIMIT_WEIGHT = 16
"""A longer bound on a branch's result is loosened, since each branch could double its length."""


@operator
def _retyped(x: Tensor, shape: Shape, reason: str) -> Tensor:
    for size, wanted in zip(x.shape, shape, strict=True):
        require(equal(size, wanted), reason)
    return with_equal_shape(x, shape)


def with_spec(x: Tensor, spec: TensorSpec, reason: str) -> Value:
    if x.dtype is not spec.dtype or x.ndim != len(spec.shape):
        raise CompileError(reason)
    return value_of(x if value_of(x).spec == spec else _retyped(x, spec.shape, reason))


def current_builder(what: str) -> GraphBuilder:
    if not isinstance(builder := Tracer.current(), GraphBuilder):
        raise CompileError(f"{what} belongs in a graph, and not in an operator or a kernel")
    return builder


def truth(x: Any) -> Tensor:
    x = as_tensor(x)
    if x.dtype is not DType.bool:
        raise CompileError(f"a condition must be one bool, and not {x}")
    return x.reshape(())


def known_truth(x: Tensor) -> bool | None:
    known = value_of(x).known
    return None if known is None else bool(known.item())


def as_tensors(returned: Any) -> list[Tensor]:
    return [*map(Tensor, as_results(returned, "the body"))]


def like(returned: Any, results: Sequence[Tensor]) -> Any:
    return tuple(results) if isinstance(returned, tuple | list) else results[0]


class RankError(CompileError):
    """The branches' results differ in rank."""


@dataclass
class _Branch:
    body: Body
    returned: Any
    results: list[Tensor]

    @staticmethod
    def trace(function: Callable[..., Any], operands: Sequence[Any]) -> _Branch:
        body = Body(current_builder("lm.cond"))
        with body.active():
            return _Branch(body, returned := function(*operands), as_tensors(returned))

    @property
    def extents(self) -> list[Size]:
        return [size for x in self.results for size in x.shape]


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """A branch in a graph: gives `if_true(*operands)` or `if_false(*operands)`.

    `predicate` is a tensor of one bool, and only the function that it picks runs. Both may use any
    tensor of the graph. Their results must agree in dtype and rank.
    """
    builder, test = current_builder("lm.cond"), truth(predicate)
    if (known := known_truth(test)) is not None:
        return (if_true if known else if_false)(*operands)
    first, second = branches = _Branch.trace(if_true, operands), _Branch.trace(if_false, operands)
    reason = f"the branches give {first.results} and {second.results}"
    if [x.dtype for x in first.results] != [x.dtype for x in second.results]:
        raise CompileError(f"{reason}, which must agree in number and dtype")
    if [x.ndim for x in first.results] != [x.ndim for x in second.results]:
        raise RankError(f"{reason}, which must agree in rank")

    extents = iter(_common_extents(test, branches, builder))
    specs = [TensorSpec(x.dtype, tuple(next(extents) for _ in x.shape)) for x in first.results]
    results = []
    for branch in branches:
        with branch.body.active():
            results.append([*map(with_spec, branch.results, specs, [reason] * len(specs))])
    return like(first.returned, _emit_branch(test, branches, results))


def _common_extents(test: Tensor, branches: Sequence[_Branch], builder: GraphBuilder) -> list[Size]:
    """The sizes of a branch's results. Those on which the arms differ are found at run time.

    Buffers are planned before a branch runs, so its results' sizes must be known first. An extra
    branch therefore runs as much of each arm as those sizes need.
    """
    extents, others = (branch.extents for branch in branches)
    pairs = enumerate(zip(extents, others, strict=True))
    if open := [n for n, (a, b) in pairs if a != b or branches[0].body.is_own(a)]:
        tables = (np.array([branch.extents[n] for n in open], object) for branch in branches)
        results = [[x.body.constant(table)] for x, table in zip(branches, tables, strict=True)]
        (found,) = _emit_branch(test, branches, results)
        limits = [_limit((extents[n], others[n]), branches, builder) for n in open]
        for n, size in zip(open, measure(found, limits), strict=True):
            extents[n] = size
    return extents


def _limit(
    options: Sequence[Size], branches: Sequence[_Branch], builder: GraphBuilder
) -> Size | None:
    inner = dict.fromkeys(name for branch in branches for name in branch.body.other_symbols)
    limit = greatest(sizes.maximum(*options), inner, builder.facts)
    if limit is None or sizes.weight(limit) <= _MAX_LIMIT_WEIGHT:
        return limit
    return linear_bound(limit, builder.root.input_symbols)


def _emit_branch(
    test: Tensor, branches: Sequence[_Branch], results: Sequence[Sequence[Value]]
) -> list[Tensor]:
    builder = current_builder("lm.cond")
    closures = [x.body.close(y) for x, y in zip(branches, results, strict=True)]
    used = list(dict.fromkeys(x for closure in closures for x in closure.operands))
    op = graph.IfOp.create(
        operands=[*map(builder.result_of, (value_of(test), *used))],
        result_types=[*map(type_of, results[0])],
        regions=[Region(x.body.call(y, used, {})) for x, y in zip(branches, closures, strict=True)],
    )
    return [Tensor(builder.wrap(result)) for result in builder.insert(op, builder.block).results]
