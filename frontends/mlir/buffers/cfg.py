"""Turns a region of several blocks into one block of `scf` ops.

Three rules shrink the graph: a jump joins two blocks, a branch whose arms meet again becomes an
`scf.if`, and a block that one of its two edges leads back to becomes an `scf.while`. They undo all
of `convert-scf-to-cf`. What they leave, such as a loop with two exits, becomes a loop around a
switch on the number of the block to run next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, cf, func, ub
from xdsl.dialects import scf as stock
from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntegerAttr, StringAttr, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects.locations import place_of
from ....dialects.upstream import scf
from ....dialects.upstream.elements import element_dtype
from ....support.errors import CompileError

STRUCTURED_AWAY = ("cf.br", "cf.cond_br", "cf.switch", "ub.unreachable")
"""The names of the terminators that `StructureRegions` removes."""


@dataclass(frozen=True)
class _Edge:
    target: Block
    values: Sequence[SSAValue]


def _end(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def _edges(block: Block) -> list[_Edge]:
    """A switch's default is first."""
    match end := _end(block):
        case cf.BranchOp():
            lists = [end.arguments]
        case cf.ConditionalBranchOp():
            lists = [end.then_arguments, end.else_arguments]
        case cf.SwitchOp():
            lists, rest = [end.default_operands], end.case_operands
            for count in end.case_operand_segments.get_values():
                lists, rest = [*lists, rest[:count]], rest[count:]
        case _:
            lists = []
    return [_Edge(target, tuple(x)) for target, x in zip(end.successors, lists, strict=False)]


def _append(block: Block, op: Operation) -> Sequence[SSAValue]:
    """Puts it before the block's terminator, and gives it the location of that."""
    op.location = (end := _end(block)).location
    block.insert_op_before(op, end)
    return op.results


def _number(block: Block, value: int, type: Attribute) -> SSAValue:
    return _append(block, arith.ConstantOp(IntegerAttr(value, type)))[0]  # pyright: ignore


def _end_with(block: Block, new: Operation) -> None:
    _append(block, new)
    block.erase_op(_end(block))


def _move_ops(source: Block, target: Block, arguments: Sequence[SSAValue]) -> None:
    """Moves them to the end of the target, with other values in place of the source's arguments."""
    for old, new in zip(source.args, arguments, strict=True):
        old.replace_all_uses_with(new)
    target.add_ops([source.detach_op(op) for op in list(source.ops)])


def _remove(block: Block) -> None:
    assert block.parent is not None
    block.parent.erase_block(block, safe_erase=False)


def _choice(block: Block, arms: Sequence[Block], types: Sequence[Attribute]) -> Sequence[SSAValue]:
    """Adds an op that runs the arm for the edge that the block's terminator takes."""
    end, (first, *others) = _end(block), [Region(arm) for arm in arms]
    if isinstance(end, cf.ConditionalBranchOp):
        return _append(block, scf.IfOp(end.cond, types, first, others[0]))
    assert isinstance(end, cf.SwitchOp) and end.case_values is not None
    half = 2 ** (element_dtype(end.flag.type).bits - 1) if end.flag.type != i1 else 1
    signed = [(int(x) + half) % (2 * half) - half for x in end.case_values.get_values()]
    cases = DenseArrayBase.from_list(i64, signed)
    (selector,) = _append(block, arith.IndexCastOp(end.flag, IndexType()))
    return _append(block, scf.IndexSwitchOp(selector, cases, first, others, types))


def _replace_uses(values: Mapping[SSAValue, SSAValue], where: Callable[[Operation], bool]) -> None:
    for old, new in values.items():
        old.replace_uses_with_if(new, lambda use: where(use.operation))


def _used_outside(block: Block, values: Iterable[SSAValue]) -> list[SSAValue]:
    return [x for x in values if not all(block.is_ancestor(use.operation) for use in x.uses)]


def _results_in(block: Block) -> list[SSAValue]:
    return [result for op in block.ops for result in op.results]


# The three rules


def _is_private(block: Block, edge: _Edge) -> bool:
    """Whether nothing else leads to the edge's target."""
    return edge.target is not block and edge.target.has_one_use()


def _is_arm(block: Block, edge: _Edge) -> bool:
    """Whether the edge leads to a block of its own, which has one way out."""
    return _is_private(block, edge) and len(_edges(edge.target)) == 1


def _destination(block: Block, edge: _Edge) -> Block:
    """Where the edge leads, after its arm if it has one."""
    return _edges(edge.target)[0].target if _is_arm(block, edge) else edge.target


def _fill_arm(arm: Block, edge: _Edge, *, takes_target: bool) -> Block:
    """Has a new block do what the edge does, and yield what that passes on."""
    if takes_target:
        _move_ops(edge.target, arm, edge.values)
        _end_with(arm, stock.YieldOp(*_edges(arm)[0].values))
        _remove(edge.target)
    else:
        arm.add_op(stock.YieldOp(*edge.values))
    return arm


def _join_blocks(block: Block) -> bool:
    edges = _edges(block)
    if len(edges) != 1 or not _is_private(block, edges[0]):
        return False
    block.erase_op(_end(block))
    _move_ops(edges[0].target, block, edges[0].values)
    _remove(edges[0].target)
    return True


def _make_branch(block: Block) -> bool:
    edges = _edges(block)
    if len(edges) < 2 or len(joins := {_destination(block, edge) for edge in edges}) != 1:
        return False
    join = joins.pop()
    arms = [_fill_arm(Block(), edge, takes_target=edge.target is not join) for edge in edges]
    _end_with(block, cf.BranchOp(join, *_choice(block, arms, join.arg_types)))
    return True


def _make_loop(block: Block) -> bool:
    end, edges = _end(block), _edges(block)
    returns = [_destination(block, edge) is block for edge in edges]
    if not isinstance(end, cf.ConditionalBranchOp) or returns.count(True) != 1:
        return False
    test, stay = end.cond, returns.index(True)
    if stay:
        (test,) = _append(block, arith.XOrIOp(test, _number(block, 1, i1)))
    before = Block(arg_types=block.arg_types)
    _replace_uses(dict(zip(block.args, before.args, strict=True)), lambda _: True)
    before.add_ops([block.detach_op(op) for op in list(block.ops)[:-1]])
    test = before.args[test.index] if test in block.args else test  # pyright: ignore
    end.operands[0] = _number(block, 1, i1)  # so that the test is not among the values to pass on
    passed = _used_outside(before, (*before.args, *_results_in(before)))
    before.add_op(stock.ConditionOp(test, *passed))
    after, again = Block(arg_types=[x.type for x in passed]), _edges(block)[stay]
    _fill_arm(after, again, takes_target=again.target is not block)
    _replace_uses(dict(zip(passed, after.args, strict=True)), after.is_ancestor)
    results = _append(block, scf.WhileOp(block.args, after.arg_types, [before], [after]))
    _replace_uses(dict(zip(passed, results, strict=True)), lambda op: not before.is_ancestor(op))
    leave = _edges(block)[1 - stay]
    _end_with(block, cf.BranchOp(leave.target, *leave.values))
    return True


# Any other graph


def _make_switch_loop(entry: Block, blocks: Sequence[Block], exit: Block) -> None:
    """The loop carries each value that one of the blocks gives another. The entry's need not be."""
    variables = [
        x for each in blocks for x in (*each.args, *_used_outside(each, _results_in(each)))
    ]
    variables += exit.args
    types = [i1, IndexType(), *(each.type for each in variables)]
    before, after = Block(arg_types=types), Block(arg_types=types[1:])
    current = dict[SSAValue, SSAValue](zip(variables, after.args[1:], strict=True))
    before.add_op(stock.ConditionOp(*before.args))

    def state(block: Block, edge: _Edge, values: Mapping[SSAValue, SSAValue]) -> list[SSAValue]:
        """Whether to go on, the number of the next block, and the variables."""
        values = {**values, **dict(zip(edge.target.args, edge.values, strict=True))}
        is_running = edge.target is not exit
        number = _number(block, blocks.index(edge.target) if is_running else 0, IndexType())
        return [_number(block, int(is_running), i1), number, *map(values.__getitem__, variables)]

    def next_state(block: Block, values: Mapping[SSAValue, SSAValue]) -> Sequence[SSAValue]:
        states = [state(block, edge, values) for edge in _edges(block)]
        arms = [Block([stock.YieldOp(*each)]) for each in states if states[1:]]
        return _choice(block, arms, types) if arms else states[0]

    arms = list[Block]()
    for block in blocks:
        own = {x: x for x in _results_in(block)}
        _replace_uses({k: x for k, x in current.items() if k not in own}, block.is_ancestor)
        _end_with(block, stock.YieldOp(*next_state(block, current | own)))
        arms.append(arm := Block())
        arm.add_ops([block.detach_op(op) for op in list(block.ops)])
    cases = DenseArrayBase.from_list(i64, list(range(1, len(arms))))
    switch = scf.IndexSwitchOp(
        after.args[0], cases, Region(arms[0]), [*map(Region, arms[1:])], types
    )
    after.add_ops([switch, stock.YieldOp(*switch.results)])
    unset = {x: _append(entry, ub.PoisonOp(x.type))[0] for x in variables}
    results = _append(entry, scf.WhileOp(next_state(entry, unset), types[1:], [before], [after]))
    _replace_uses(dict(zip(variables, results[1:], strict=True)), exit.is_ancestor)
    entry.erase_op(_end(entry))
    entry.add_ops([exit.detach_op(op) for op in list(exit.ops)])
    for block in (*blocks, exit):
        _remove(block)


# Whole regions


def _add_exit(region: Region, last: Operation, types: Sequence[Attribute]) -> Block:
    """Adds a block that ends in `last`, and has each way out of the region lead there."""
    exit = Block([last], arg_types=types)
    last.operands = exit.args
    for block in region.blocks:
        if isinstance(end := _end(block), ub.UnreachableOp):
            _append(block, cf.AssertOp(_number(block, 0, i1), StringAttr("ub.unreachable has run")))
            _end_with(block, cf.BranchOp(exit, *(_append(block, ub.PoisonOp(x))[0] for x in types)))
        elif end.name == last.name:
            last.location = end.location
            _end_with(block, cf.BranchOp(exit, *end.operands))
        edges = _edges(block)
        is_typed = all(tuple(x.type for x in e.values) == e.target.arg_types for e in edges)
        if not edges or len(edges) != len(_end(block).successors) or not is_typed:
            raise CompileError(f"{end.name} does not pass the values that are due", place_of(end))
        if any(edge.target is region.first_block for edge in edges):
            raise CompileError("no branch may lead to a region's first block", place_of(end))
    region.add_block(exit)
    return exit


def _remove_unreachable(region: Region, exit: Block) -> None:
    reached = [region.blocks[0]]
    seen = {exit, *reached}
    for block in reached:
        reached += (found := list({x.target: None for x in _edges(block) if x.target not in seen}))
        seen.update(found)
    for block in [block for block in region.blocks if block not in seen]:
        _remove(block)


class StructureRegions(RewritePattern):
    """Leaves a function, or an `scf.execute_region`, with one block and no `cf` branches."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: func.FuncOp | stock.ExecuteRegionOp, rewriter: PatternRewriter
    ) -> None:
        (region,) = op.regions
        if any(block.is_empty for block in region.blocks):
            raise CompileError(f"each block of {op.name} must end in a terminator", place_of(op))
        if not any(_end(block).name in STRUCTURED_AWAY for block in region.blocks):
            if len(region.blocks) < 2:
                return
        if isinstance(op, func.FuncOp):
            exit = _add_exit(region, func.ReturnOp(), op.function_type.outputs.data)
        else:
            exit = _add_exit(region, stock.YieldOp(), op.result_types)
        _remove_unreachable(region, exit)
        rules, changed = (_join_blocks, _make_branch, _make_loop), True
        while changed:
            changed = False
            for block in list(region.blocks):
                while block.parent is region and any(rule(block) for rule in rules):
                    changed = True
        entry, *blocks = region.blocks
        if blocks:
            exit = next(block for block in blocks if not _edges(block))
            _make_switch_loop(entry, [block for block in blocks if block is not exit], exit)
        rewriter.notify_op_modified(op)
