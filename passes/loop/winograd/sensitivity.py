"""Whether a program would magnify a rounding error in one of its buffers.

A comparison or a rounding turns the smallest error into another answer, and a root or a logarithm
turns it into NaN near zero. A rewrite that rounds differently asks here first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ....dialects import loop, primitives
from ....dialects.compute import expressions
from ....dialects.compute.evaluate import can_evaluate, evaluate
from ....dialects.compute.expressions import Apply, Check, Expr, Literal, Load, Reduce, postorder
from ....dialects.compute.stage import Stage
from ....dialects.interfaces.calls import CallLike
from ....dialects.interfaces.effects import own_effects, reads
from ....dialects.primitives import SELECT, UNE
from ...calls.call_graph import CallGraph
from ...rewriting import ancestors


class Sensitivity:
    """Follows a value through stages and calls, as far as the next product of tensors."""

    def __init__(self, module: ModuleOp) -> None:
        self._calls = CallGraph(module)
        self._known: dict[SSAValue, bool] = {}

    def of_reduction(self, compute: loop.ComputeOp) -> bool:
        """Whether an error in the result of a stage's reduction would be magnified."""
        stage = compute.stage
        assert stage.reduction is not None
        affected = _affected(stage.body, [stage.reduction])
        return _magnifies(stage.body, affected) or self._of_buffer(loop.underlying(compute.target))

    def _of_buffer(self, buffer: SSAValue) -> bool:
        seen, pending = {buffer}, [buffer]
        while pending:
            current = pending.pop()
            later = [] if current in self._known else list(self._flows(current))
            if self._known.get(current) or None in later:
                self._known[buffer] = True
                return True
            new = {loop.underlying(each) for each in later if each} - seen
            seen |= new
            pending += new
        self._known |= dict.fromkeys(seen, False)
        return False

    def _flows(self, buffer: SSAValue) -> Iterator[SSAValue | None]:
        """Each buffer that an error in this one passes into, and None where it is magnified."""
        if isinstance(buffer, BlockArgument):
            function = buffer.block.parent_op()
            assert isinstance(function, loop.FuncOp)
            yield from (call.operands[buffer.index] for call in self._calls.sites[function])
        aliases, readers = loop.aliases(buffer), set[loop.ComputeOp]()
        for use in (use for alias in aliases for use in alias.uses):
            op = use.operation
            if reader := next((x for x in ancestors(op) if isinstance(x, loop.ComputeOp)), None):
                readers.add(reader)
            elif isinstance(op, CallLike):
                callee = self._calls.callee(op)
                yield callee.block.args[use.index] if isinstance(callee, loop.FuncOp) else None
            elif reads(op.operands[use.index]) in own_effects(op):
                yield None  # hand-written loops and back ends may do anything with it
        for reader in readers:
            stage = reader.stage
            affected = _affected(stage.body, (x for x in stage.loads if x.source in aliases))
            if _magnifies(stage.body, affected):
                yield None
            elif stage.body in affected:
                yield reader.target


def _affected(root: Expr, sources: Iterable[Expr]) -> set[Expr]:
    """The nodes that depend on the sources, other than through a sum of products."""
    affected = set(sources)
    for node in postorder(root):
        if not affected.isdisjoint(node.operands) and not _is_sum_of_products(node):
            affected.add(node)
    return affected


def _is_sum_of_products(node: Expr) -> bool:
    match node:
        case Reduce(
            combiner=primitives.ADDF, body=Apply(primitive=primitives.MULF, arguments=factors)
        ):
            return all(expressions.find(factor, Load) for factor in factors)
        case _:
            return False


def _magnifies(root: Expr, affected: set[Expr]) -> bool:
    def is_test(node: Expr) -> bool:
        """`x != x` only asks whether it is NaN."""
        is_comparison = isinstance(node, Apply) and node.primitive.is_comparison
        return is_comparison and len(set(node.operands)) > 1 and is_near(node)

    def is_near(node: Expr) -> bool:
        return not affected.isdisjoint(node.operands)

    for node in postorder(root):
        jumps = isinstance(node, Apply) and (node.primitive.is_steep or node.dtype.is_half)
        if jumps and is_near(node):
            return True
        if any(map(is_test, node.operands)) and not _is_continuous_choice(node):
            return True
    return is_test(root)


def _is_continuous_choice(node: Expr) -> bool:
    """Whether it is a select whose two sides are equal where its test turns, as in a leaky ReLU."""
    if not isinstance(node, Apply) or node.primitive is not SELECT:
        return False
    test, *sides = node.arguments
    if not isinstance(test, Apply) or not test.primitive.is_comparison:
        return False
    moving, threshold = sorted(test.arguments, key=lambda each: isinstance(each, Literal))
    if sides[0].dtype.kind != "f":
        return False
    gap = expressions.replace_node(expressions.apply(UNE, *sides), moving, threshold)
    if expressions.find(gap, Check):
        return False
    # Any numbers serve for what else the sides read, so long as they differ.
    numbers = {load: n + 1.25 for n, load in enumerate(expressions.find(gap, Load))}
    gap = expressions.map_loads(gap, lambda load: Literal.of(numbers.get(load, 1), load.dtype))
    stage = Stage(gap.dtype, (), gap)
    return can_evaluate(stage) and not evaluate(stage, lambda source: source)
