"""Patterns for `scf`, calls and assertions.

Between tensors, control flow becomes the graph's. A branch on scalars alone is a select. Inside a
stage's body, a loop is a reduction or is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from ....dialects.primitives import EQ, SLT, ULT
from ....dialects.primitives.divisions import CEILDIVUI
from ....dialects.upstream import scf
from ....lang.control import cond
from ....lang.loops import repeat
from ....lang.measure import measure
from ....lang.scalar import Scalar, where
from ....lang.tensor import Tensor, as_tensor
from ....lang.tracer import Tracer, known_facts
from ....support import sizes
from ....support.dtypes import DType
from ....support.sizes import Size
from ....support.sizes.facts import less
from ..scalars import SCALAR_OPS, apply_primitive, index
from .accesses import checked, choose, conditions_of
from .reductions import Accumulation, dependents
from .scope import ConversionPattern, Converted, Scope, element_of, stored
from .slices import inserted

_MAX_UNROLLED = 64
_SPECULATED = ("scf.if", "scf.index_switch", "scf.yield", "tensor.extract", "tensor.dim")

Arm = Callable[[Scope], Sequence[Converted]]
Step = Callable[[Scope, Scalar, Sequence[Converted]], Sequence[Converted]]
"""From the scope of a step, its index and the state, the new state."""


def _restored(tensors: Sequence[Tensor], like: Sequence[SSAValue]) -> list[Converted]:
    """A scalar passes through the graph's control flow as a tensor of rank 0."""
    pairs = zip(tensors, like, strict=False)
    return [x if isinstance(value.type, TensorType) else element_of(x, ()) for x, value in pairs]


def _reachable(op: Operation, scope: Scope) -> Iterator[Operation]:
    """The ops inside it, and inside the functions that it calls."""
    roots = [op]
    for root in roots:
        for each in root.walk():
            yield each
            if isinstance(each, func.CallOp):
                callee = scope.conversion.symbols[each.callee.string_value()]
                roots += [callee] * (callee not in roots)


def _token(scope: Scope) -> list[Tensor]:
    """An extra result, if the op must run for its assertions. `_finished` measures it."""
    asserts = any(op.name == "cf.assert" for op in _reachable(scope.conversion.op, scope))
    return [as_tensor(np.int64(0))] * asserts


def _finished(tensors: Sequence[Tensor], results: Sequence[SSAValue]) -> list[Converted]:
    for token in tensors[len(results) :]:
        measure(token)
    return _restored(tensors, results)


# Branches


def _branch(
    test: Scalar, arms: tuple[Arm, Arm], op: Operation, scope: Scope
) -> Sequence[Converted]:
    if test.constant is not None:
        return arms[not test.constant](scope.inner())
    if Tracer.in_body() or all(map(_is_on_scalars, op.walk())):
        taken, other = _under(test, arms[0], scope), _under(~test, arms[1], scope)
        return [choose(test, a, b) for a, b in zip(taken, other, strict=True)]
    if not op.results and not _token(scope):
        return ()

    def trace(arm: Arm) -> list[Tensor]:
        return [*map(stored, arm(scope.inner())), *_token(scope)]

    return _finished(cond(stored(test), *(partial(trace, arm) for arm in arms)), op.results)


def _is_on_scalars(op: Operation) -> bool:
    """Whether it is cheap and safe to compute even where a branch would skip it."""
    is_plain = op.name in SCALAR_OPS or op.name in _SPECULATED
    return is_plain and not any(isinstance(type, TensorType) for type in op.result_types)


def _under(test: Scalar, arm: Arm, scope: Scope) -> list[Scalar]:
    """Both arms are computed, so an assertion fails only if the test holds."""
    pending = scope.conversion.assertions
    earlier, results = len(pending), arm(scope.inner())
    pending[earlier:] = [(~test | each, message) for each, message in pending[earlier:]]
    return [element_of(each, ()) for each in results]


def _running(region: Any) -> Arm:
    return lambda scope: scope.run(region.block) if region.blocks else ()


def _if(op: scf.IfOp, scope: Scope) -> Sequence[Converted]:
    arms = _running(op.true_region), _running(op.false_region)
    return _branch(scope.scalar(op.cond), arms, op, scope)


def _index_switch(op: scf.IndexSwitchOp, scope: Scope, first: int = 0) -> Sequence[Converted]:
    if first == len(op.case_regions):
        return _running(op.default_region)(scope.inner())
    test = apply_primitive(EQ, scope.scalar(op.arg), index(op.cases.get_values()[first]))
    arms = _running(op.case_regions[first]), partial(_index_switch, op, first=first + 1)
    return _branch(test, arms, op, scope)


# Loops


def _trip_count(start: Scalar, stop: Scalar, stride: Scalar, *, is_unsigned: bool) -> Scalar:
    """A size if it can be. A step that is not positive is an error."""
    start, stop, stride = (_widened(x, is_unsigned=is_unsigned) for x in (start, stop, stride))
    runs = apply_primitive(ULT if is_unsigned else SLT, start, stop)
    span = (stop - start).size
    if conditions_of(runs.expr) is not None and span is not None and stride.size is not None:
        if not is_unsigned and known_facts().proves(less(0, stride.size)):
            return index(known_facts().simplify(sizes.maximum(sizes.ceildiv(span, stride.size), 0)))
    count = apply_primitive(CEILDIVUI, stop - start, stride)
    return where(runs, checked(count, [(stride > 0).expr], "a loop's step must be positive"), 0)


def _widened(x: Scalar, *, is_unsigned: bool) -> Scalar:
    x = x.bitcast(DType[f"u{x.dtype.bits}"]) if is_unsigned and x.dtype.kind == "i" else x
    x = x.astype(DType.i64)
    return x if x.constant is None else index(int(x.constant))


def _counted(
    bounds: Sequence[SSAValue | int],
    state: Sequence[Tensor],
    step: Callable[[Scope, Scalar, Sequence[Tensor]], Sequence[Tensor]],
    scope: Scope,
    *,
    is_unsigned: bool = False,
) -> Sequence[Tensor]:
    """Runs `step` on the state, for each index from a start to a stop, by a stride."""
    count = scope.size(_trip_count(*map(scope.scalar, bounds), is_unsigned=is_unsigned))
    if not state or known_facts().proves(less(count, 1)):
        return state

    def body(number: Size, *now: Tensor) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
        inner = scope.inner()
        return as_tensor(True), step(inner, _position(bounds, index(number), inner), now), ()

    return repeat(body, state, count, as_tensor(True))


def _position(bounds: Sequence[SSAValue | int], number: Scalar, scope: Scope) -> Scalar:
    start, _, stride = map(scope.scalar, bounds)
    return start + number.astype(start.dtype) * stride


def _for(op: scf.ForOp, scope: Scope) -> Sequence[Converted]:
    if Tracer.in_body():
        return _for_in_body(op, scope)
    block, count = op.body.block, len(op.results)

    def step(inner: Scope, position: Scalar, now: Sequence[Tensor]) -> Sequence[Tensor]:
        new = inner.run(block, [position, *_restored(now, op.results)])
        return [*map(stored, new), *now[count:]]

    state = [*map(scope.tensor, op.iter_args), *_token(scope)]
    last = _counted(op.operands[:3], state, step, scope, is_unsigned=op.is_unsigned)
    return _finished(last, op.results)


def _for_in_body(op: scf.ForOp, scope: Scope) -> Sequence[Converted]:
    block, bounds = op.body.block, op.operands[:3]
    count = _trip_count(*map(scope.scalar, bounds), is_unsigned=op.is_unsigned).size
    state = initial = [*map(scope.scalar, op.iter_args)]

    def body(number: Scalar) -> Scope:
        inner = scope.inner()
        inner.run(block, [_position(bounds, number, inner), *state])
        return inner

    varying, yielded = dependents(block, block.args[1:]), _terminator(block).operands
    matches = map(partial(Accumulation.match, varying=varying), block.args[1:], yielded)
    if count is not None and initial and len(sums := [*filter(None, matches)]) == len(initial):
        return [each.total(x, (count,), body, scope) for each, x in zip(sums, initial, strict=True)]
    if not isinstance(count, int) or count > _MAX_UNROLLED:
        raise scope.error(
            "inside the body of an op on tensors, a loop must be a reduction whose bounds data "
            f"does not decide, or have a fixed count of at most {_MAX_UNROLLED}"
        )
    for number in range(count):
        state = [*map(body(index(number)).scalar, yielded)]
    return state


def _terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def _forall(op: scf.ForallOp, scope: Scope) -> Sequence[Converted]:
    """Its steps run in turn. Each reads the outputs as the steps before it left them."""
    block, ranges = op.body.block, op.ranges

    def deeper(
        point: Sequence[Scalar], inner: Scope, position: Scalar, now: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        return nest(inner, now, [*point, position])

    def nest(inner: Scope, now: Sequence[Tensor], point: Sequence[Scalar]) -> Sequence[Tensor]:
        if len(point) < len(ranges):
            return _counted(ranges[len(point)], now, partial(deeper, point), inner)
        inner.run(block, [*map(inner.captured, point), *now])
        outputs = dict[SSAValue, Tensor](zip(block.args[len(point) :], now, strict=False))
        for write in _terminator(block).regions[0].ops:
            if write.name != "tensor.parallel_insert_slice" or write.operands[1] not in outputs:
                raise scope.error("it must end by inserting slices into its shared outputs")
            outputs[write.operands[1]] = stored(inserted(write, inner, outputs[write.operands[1]]))
        return [*outputs.values()]

    return nest(scope.inner(), [*map(scope.tensor, op.outputs)], [])


def _while(op: scf.WhileOp, scope: Scope) -> Sequence[Converted]:
    """Its first region runs once before the graph's loop, and again at the end of each step."""

    def tested(inner: Scope, arguments: Sequence[Converted]) -> list[Tensor]:
        return [*map(stored, inner.inner().run(op.before_region.block, arguments))]

    def step(number: Size, *now: Tensor) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
        inner = scope.inner()
        go, *new = tested(inner, inner.run(op.after_region.block, _restored(now, op.results)))
        return go, [*new, *now[len(new) :]], ()

    go, *state = tested(scope, [scope[x] for x in op.arguments])
    state += _token(scope)
    return _finished(repeat(step, state, None, go) if state else (), op.results)


# Calls and assertions


def _call(op: func.CallOp, scope: Scope) -> Sequence[Converted]:
    """The callee is converted in place, so that each call has its own sizes, and fuses."""
    conversion, name = scope.conversion, op.callee.string_value()
    if name in (callers := conversion.callers):
        raise scope.error(f"@{name} calls itself, which only a function on memrefs can")
    conversion.callers = (*callers, name)
    arguments = [scope[x] for x in op.arguments]
    results = scope.inner().run(conversion.symbols[name].regions[0].block, arguments)
    conversion.callers = callers
    return results


def _assert(op: Any, scope: Scope) -> Sequence[Converted]:
    """A test of sizes is checked before the call runs. Any other ends it with the same error."""
    test, message = scope.scalar(op.operands[0]), op.msg.data
    conditions = conditions_of(test.expr)
    if Tracer.in_body():
        if conditions is None or not all(map(known_facts().proves, conditions)):
            scope.conversion.assertions.append((test, message))
    elif conditions is None:
        measure(stored(checked(index(0), [test.expr], message)))
    else:
        for condition in conditions:
            scope.require(condition, message)
    return ()


PATTERNS: Mapping[str, ConversionPattern] = {
    "scf.if": _if,
    "scf.index_switch": _index_switch,
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.while": _while,
    "scf.execute_region": lambda op, scope: scope.inner().run(op.region.block),
    "func.call": _call,
    "cf.assert": _assert,
}
