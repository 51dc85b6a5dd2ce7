"""How values flow through structured control flow, and which allocations outlive their blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import MemRefType, TensorType, UnrankedMemRefType
from xdsl.ir import Attribute, Operation, Region, SSAValue

from ....dialects.locations import place_of
from ....passes.rewriting import ancestors
from ....support.errors import CompileError

_Values = Sequence[SSAValue]

_TERMINATORS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("scf.for", "scf.if", "scf.index_switch"), ("scf.yield",)),
    **dict.fromkeys(("affine.for", "affine.if", "affine.parallel"), ("affine.yield",)),
    "scf.execute_region": ("scf.yield",),
    "scf.while": ("scf.condition", "scf.yield"),
    "scf.parallel": ("scf.reduce",),
    "scf.forall": ("scf.forall.in_parallel",),
    "memref.alloca_scope": ("memref.alloca_scope.return",),
    "memref.generic_atomic_rmw": ("memref.atomic_yield",),
}
"""Of each region of an op. The last is also that of any further regions."""
_INLINE = ("scf.execute_region", "memref.alloca_scope")
"""Their ops go in the block around them."""
_ALLOCATING = (
    *("memref.alloc", "memref.alloca", "memref.realloc", "ub.poison"),
    *("bufferization.clone", "bufferization.to_tensor"),
)


def is_memory(type: Attribute) -> bool:
    """Whether its values are kept in buffers."""
    return isinstance(type, MemRefType | UnrankedMemRefType | TensorType)


def carried_by(op: Operation) -> _Values:
    """The arguments of a loop's first region that each iteration gets from the one before."""
    if op.name in ("scf.for", "affine.for"):
        return op.regions[0].block.args[1:]
    return op.regions[0].block.args if op.name == "scf.while" else ()


def yielded(region: Region) -> _Values:
    """The operands of its terminator. An `else` that is left out yields nothing."""
    end = region.block.last_op if region.blocks else None
    return end.operands if end else ()


def _edges(op: Operation) -> Iterator[tuple[_Values, _Values]]:
    """For an op with regions: lists of values, each with the list that it is passed to."""
    carried = carried_by(op)
    if op.name == "scf.while":
        before, after = op.regions
        yield from ((op.operands, carried), (yielded(after), carried))
        yield from ((yielded(before)[1:], x) for x in (after.block.args, op.results))
    elif op.name in ("scf.for", "affine.for"):
        yield op.operands[len(op.operands) - len(op.results) :], carried
        yield from ((yielded(op.regions[0]), carried), (carried, op.results))
    else:
        yield from ((yielded(region), op.results) for region in op.regions)


def verify_regions(op: Operation) -> None:
    """xDSL's verifiers leave out some of these rules, on which the conversion relies."""
    if (names := _TERMINATORS.get(op.name)) is None:
        return
    for position, region in enumerate(op.regions):
        name = names[min(position, len(names) - 1)]
        ends = [block.last_op and block.last_op.name for block in region.blocks]
        is_arm = op.name.endswith((".if", ".index_switch")) or op.name in _INLINE
        if ends != [name] and (ends or not position or not op.name.endswith(".if")):
            raise CompileError(f"{op.name}: each region must end in {name}", place_of(op))
        if is_arm and ends and region.block.args:
            raise CompileError(f"{op.name}: its regions take no arguments", place_of(op))
    for sources, targets in _edges(op):
        given, wanted = ([str(x.type) for x in each] for each in (sources, targets))
        if given != wanted:
            message = f"({', '.join(given)}) is passed where ({', '.join(wanted)}) is expected"
            raise CompileError(f"{op.name}: {message}", place_of(op))


def _aliases(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Pairs of values, of which the second may be in the memory of the first."""
    if op.name in _TERMINATORS:
        for sources, targets in _edges(op):
            yield from zip(sources, targets, strict=True)
    elif op.name == "memref.distinct_objects":
        yield from zip(op.operands, op.results, strict=True)
    elif op.name == "arith.select":
        yield from ((choice, op.results[0]) for choice in op.operands[1:])
    elif op.name not in _ALLOCATING and op.operands and op.results:
        yield op.operands[0], op.results[0]


class Flows:
    """For each memref of a function, the values whose memory it may be in: its *origins*."""

    def __init__(self, function: Operation) -> None:
        targets = defaultdict[SSAValue, list[SSAValue]](list)
        for source, target in (pair for op in function.walk() for pair in _aliases(op)):
            if is_memory(target.type):
                targets[source].append(target)
        derived = {target for each in targets.values() for target in each}
        self.origins = defaultdict[SSAValue, list[SSAValue]](list)
        self.escaping = defaultdict[Operation, list[SSAValue]](list)
        """For an op, the allocations inside it that it passes on, and no op around it does."""
        for origin in (x for x in list(targets) if x not in derived):
            reached, pending = {origin}, [origin]
            while pending:
                self.origins[value := pending.pop()].append(origin)
                pending += (found := [x for x in dict.fromkeys(targets[value]) if x not in reached])
                reached.update(found)
            if isinstance(site := origin.owner, Operation) and site.name in _ALLOCATING:
                around = (x for x in ancestors(site) if x.name not in _INLINE)
                if left := [x for x in around if reached & {*x.results, *carried_by(x)}]:
                    self.escaping[left[-1]].append(origin)

    def holders(self, allocation: SSAValue) -> list[SSAValue]:
        """The values that may still hold its memory from earlier iterations, as it runs again."""
        assert isinstance(allocation.owner, Operation)
        carried = (x for op in ancestors(allocation.owner) for x in carried_by(op))
        return [x for x in carried if allocation in self.origins[x]]
