"""Finds the `scf.while` loops that count, such as those that come back from `cf`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf as stock
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ....dialects.upstream import scf
from .flows import yielded
from .translator import dtype_in

_SLT, _SGT = 2, 4
"""Among the predicates of `arith.cmpi`."""


def _made_by(value: SSAValue, name: str) -> Operation | None:
    return value.owner if isinstance(value.owner, Operation) and value.owner.name == name else None


def _number(op: Operation | None, property: str) -> int | None:
    found = op and op.properties.get(property)
    return found.value.data if isinstance(found, IntegerAttr) else None


@dataclass(frozen=True)
class _Counter:
    """`while (variable < stop) { ...; variable += step }`."""

    variable: BlockArgument
    stop: SSAValue
    step: SSAValue

    @staticmethod
    def match(op: stock.WhileOp) -> _Counter | None:
        before, (test, *passed) = op.before_region.block, yielded(op.before_region)
        comparison, others = _made_by(test, "arith.cmpi"), list(before.ops)[:-1]
        predicate = _number(comparison, "predicate")
        if comparison is None or predicate not in (_SLT, _SGT) or not set(passed) <= {*before.args}:
            return None
        if any(x is not comparison and x.name != "arith.constant" for x in others):
            return None
        variable, stop = comparison.operands if predicate == _SLT else comparison.operands[::-1]
        if not isinstance(variable, BlockArgument) or variable not in passed:
            return None
        current = op.after_region.block.args[passed.index(variable)]
        addition = _made_by(yielded(op.after_region)[variable.index], "arith.addi")
        if addition is None or current not in addition.operands:
            return None
        step = addition.operands[addition.operands[0] is current]
        if any(op.is_ancestor(x.owner) and not _made_by(x, "arith.constant") for x in (stop, step)):
            return None
        number, bits = _number(_made_by(step, "arith.constant"), "value"), dtype_in(step.type).bits
        # With another step, a narrow integer could wrap around before it reaches the stop.
        counts = (number == 1 and bits > 1) or (bits == 64 and (number is None or number > 0))
        return _Counter(variable, stop, step) if counts else None


class CountWhileLoop(RewritePattern):
    """Makes an `scf.while` that counts up to a fixed bound an `scf.for`, whose index is a size."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: stock.WhileOp, rewriter: PatternRewriter) -> None:
        if (counter := _Counter.match(op)) is None:
            return
        before, after, variable = op.before_region.block, op.after_region.block, counter.variable
        passed, following = yielded(op.before_region)[1:], yielded(op.after_region)
        used = {source for source, x in zip(passed, op.results, strict=True) if x.first_use}
        carried = [x for x in before.args if x is not variable or x in used]
        for bound in {counter.stop, counter.step}:
            if isinstance(constant := bound.owner, Operation) and op.is_ancestor(constant):
                constant.detach()
                rewriter.insert(constant, InsertPoint.before(op))
        body = Block(arg_types=[x.type for x in (variable, *carried)])
        inner: dict[SSAValue, SSAValue] = dict(zip(carried, body.args[1:], strict=True))
        inner[variable], end = body.args[0], after.last_op
        assert end is not None
        end.operands = [following[x.index] for x in carried]
        rewriter.inline_block(after, InsertPoint.at_end(body), [inner[x] for x in passed])
        first = [op.operands[x.index] for x in carried]
        counted = scf.ForOp(op.operands[variable.index], counter.stop, counter.step, first, body)
        final: dict[SSAValue, SSAValue] = dict(zip(carried, counted.results, strict=True))
        rewriter.replace(op, counted, [final.get(x) for x in passed])
