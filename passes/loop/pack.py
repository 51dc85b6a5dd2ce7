"""`loop-pack-constants`: runs each `loop.pack` at compile time, for each constant given it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.compute.evaluate import can_evaluate, fold
from ...dialects.functions import functions
from ...dialects.locations import place_of
from ...support import sizes
from ...support.constants import Constant
from ...support.errors import CompileError
from ..rewriting import erase, erase_unused, ops_in


class _Packer:
    def __init__(self) -> None:
        self._done: dict[Hashable, Constant] = {}

    def run(self, op: loop.PackOp, arguments: Mapping[SSAValue, SSAValue]) -> loop.ConstantOp:
        """Computes a pack for one call's arguments. Equal packs of one weight share a constant."""

        def contents(source: SSAValue) -> Constant:
            owner = arguments.get(source, source).owner
            if not isinstance(owner, loop.ConstantOp) or not can_evaluate(op.stage):
                raise CompileError("what is packed must be a whole loop.constant", place_of(op))
            return owner.value.data

        stage = op.stage
        names = {axis.variable: sizes.index(f"packed{n}") for n, axis in enumerate(stage.axes)}
        key = stage.map_sources(stage.sources.index).renamed(names), *map(contents, stage.sources)
        if key not in self._done:
            self._done[key] = fold(stage, contents, dense=True)
        return loop.ConstantOp.of(self._done[key])


@dataclass(frozen=True)
class PackConstantsPass(ModulePass):
    """Runs each `loop.pack` at compile time, so that a kernel reads its weights in order.

    A kernel's calls then pass the packed constant in place of the original. A weight that several
    calls pack in the same way is stored once.
    """

    name = "loop-pack-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        packer, calls = _Packer(), defaultdict[str, list[loop.CallOp]](list)
        for call in ops_in(op, loop.CallOp):
            calls[call.callee_name].append(call)
        for name, function in functions(op).items():
            block, freed = function.block, set[SSAValue]()
            for pack in ops_in(function, loop.PackOp):
                sources = set(pack.stage.sources)
                if sources.isdisjoint(block.args):
                    Rewriter.replace_op(pack, packer.run(pack, {}))
                    continue
                for call in calls[name]:
                    packed = packer.run(pack, dict(zip(block.args, call.operands, strict=True)))
                    Rewriter.insert_op(packed, InsertPoint.before(call))
                    call.operands = [*call.operands, packed.result]
                pack.result.replace_all_uses_with(
                    block.insert_arg(pack.result.type, len(block.args))
                )
                erase(pack)
                freed |= sources
            for argument in reversed(block.args):
                if argument in freed and not argument.uses:
                    for call in calls[name]:
                        call.operands = [
                            x for n, x in enumerate(call.operands) if n != argument.index
                        ]
                    block.erase_arg(argument)
        for function in functions(op).values():
            if not loop.is_kernel(function):
                erase_unused(function.block)
