"""`convert-buffers-to-loop`: upstream MLIR on memrefs and scalars becomes the `loop` dialect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType, UnrankedMemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ....dialects import loop
from ....dialects.interfaces.sizes import free_variables
from ....dialects.locations import located_at, spread_locations
from ....dialects.scoping import captured_values
from ....passes.calls.outline import outline_nest
from ....passes.rewriting import apply_patterns, erase, erase_unused, fresh_names, functions_in
from ..conversion import ConversionPass, is_scalar_type, is_tensor_type, verify_order
from ..entry import symbols_of
from ..scalars import SCALAR_OPS, is_scalar_op
from . import accesses, allocations, arithmetic, calls, control, nests, views
from .cfg import STRUCTURED_AWAY, StructureRegions
from .counting import CountWhileLoop
from .entry import convert_entry
from .flows import is_memory, verify_regions
from .signatures import lift_requirements
from .translator import Converter, Findings, Program

_CONVERTERS: Mapping[str, Converter] = {
    name: converter
    for family in (arithmetic, accesses, views, allocations, nests, control, calls)
    for name, converter in family.CONVERTERS.items()
}
_PARTS = (
    *("func.func", "func.return", "memref.global", "linalg.yield", "affine.yield"),
    *("scf.yield", "scf.condition", "scf.reduce", "scf.reduce.return", "scf.forall.in_parallel"),
    *("memref.alloca_scope.return", "memref.atomic_yield"),
)
"""The ops that are converted together with another."""

BUFFER_OPS = frozenset({*_CONVERTERS, *_PARTS, *STRUCTURED_AWAY})
"""The names of the ops that the pass takes."""


class OutlineMovingGroup(RewritePattern):
    """Moves a group whose sizes depend on a loop's index, or on data, to a function of its own.

    There they are symbols, for which the group gets a schedule like any other.
    """

    def __init__(self, module: ModuleOp) -> None:
        self._names = fresh_names(module, "group")

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        if any(name.is_index for name in free_variables(op)):
            scope = loop.ScopeOp.create(regions=[Region(Block())], location=op.location)
            rewriter.insert(scope, InsertPoint.before(op))
            for value in captured_values(op):
                if isinstance(value.owner, loop.ConstantOp):  # which a schedule may then pack
                    scope.body.block.add_op(own := value.owner.clone())
                    value.replace_uses_with_if(own.result, lambda x: op.is_ancestor(x.operation))
            op.detach()
            scope.body.block.add_op(op)
            outline_nest(scope, next(self._names), loop.FuncOp, loop.CallOp, rewriter)


def _is_on_tensors(op: Operation) -> bool:
    """Whether it computes a tensor. One may only be passed along, to or from a memref."""
    if op.name == "arith.select":
        return any(map(is_memory, op.operand_types[:1]))
    computes = op.dialect_name() in ("linalg", "math", "arith") and op.name != "arith.constant"
    may_compute = computes or op.name in ("scf.forall", "bufferization.materialize_in_destination")
    types = (*op.result_types, *(op.operand_types if computes else ()))
    return may_compute and any(isinstance(type, TensorType) for type in types)


@dataclass(frozen=True)
class ConvertBuffersPass(ConversionPass):
    """Converts `memref`, `scf`, `affine`, `cf`, and `linalg` on memrefs, to the loop dialect."""

    name = "convert-buffers-to-loop"

    def takes_op(self, op: Operation) -> bool:
        if op.name in ("func.func", "memref.global") and not isinstance(op.parent_op(), ModuleOp):
            return False
        if isinstance(op, FuncOp):
            return bool(op.body.blocks)
        is_known = is_scalar_op(op) if op.name in SCALAR_OPS else op.name in BUFFER_OPS
        return is_known and not _is_on_tensors(op)

    def takes_type(self, type: Attribute) -> bool:
        if isinstance(type, MemRefType | UnrankedMemRefType):
            return is_scalar_type(type.element_type)
        return is_scalar_type(type) or is_tensor_type(type)

    def describe_op(self, op: Operation) -> str:
        if isinstance(op, FuncOp) and not op.body.blocks:
            return f"the function @{op.sym_name.data}, which has no body"
        if op.dialect_name() == "tensor" or _is_on_tensors(op):
            return f"{op.name} on tensors, in a program that has memrefs (bufferize it all)"
        return super().describe_op(op)

    def convert(self, context: Context, module: ModuleOp, entry: FuncOp) -> None:
        apply_patterns(module, StructureRegions(), repeat=False, backwards=True)
        verify_order(module.body, set())
        for op in module.walk():
            verify_regions(op)
        apply_patterns(module, CountWhileLoop(), repeat=False, backwards=True)
        functions = {each.sym_name.data: each for each in functions_in(module, FuncOp)}
        callees = calls.inline_calls(entry, functions)
        converted = _convert_functions(
            Program(_CONVERTERS, symbols_of(module), Findings()), entry, callees
        )
        for op in list(module.ops):
            erase(op)
        module.body.block.add_ops(converted)
        apply_patterns(module, OutlineMovingGroup(module), repeat=False)
        spread_locations(module)


def _convert_functions(
    program: Program, entry: FuncOp, callees: Sequence[FuncOp]
) -> list[loop.FuncOp]:
    """The entry is last."""
    known, attempts = -1, []
    while known < (known := len(program.findings)):
        attempts = []
        for source, convert in (
            *((x, calls.convert_callee) for x in callees),
            (entry, convert_entry),
        ):
            with located_at(source):
                attempts.append(convert(program, source))
            attempts[-1][0].location = source.location
    for function, translator in attempts:
        translator.emitter.finish(function)
        if function.inputs is not None:
            lift_requirements(function)
        nests.raise_nests(translator.nests)
        erase_unused(function.block)
    return [function for function, _ in attempts]
