"""Calls. Most are inlined, so that indices stay sizes and overlap between arguments is seen.

A recursive function stays one, and so does a long function of scalars that has several callers.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects import loop
from ....dialects.interfaces.sizes import variables_in
from ....dialects.scalars import ir_type
from ....lang.kernel.emitter import given
from ....lang.scalar import Scalar, as_scalar
from ....passes.rewriting import apply_patterns, ops_in
from ....support import sizes
from ....support.errors import CompileError
from .allocations import add_constants
from .flows import is_memory
from .memrefs import Memref, Value
from .merging import for_each_root
from .signatures import declared_spec
from .translator import Converter, Program, Translator, dtype_in

_MAX_REPEATED_OPS = 200


@dataclass(frozen=True)
class InlineCall(RewritePattern):
    """Replaces a call of one of these functions, which have one block, by a copy of its body."""

    callees: Mapping[str, FuncOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CallOp, rewriter: PatternRewriter) -> None:
        if (callee := self.callees.get(op.callee.string_value())) is not None:
            values = dict[SSAValue, SSAValue](zip(callee.args, op.operands, strict=True))
            *body, end = callee.body.block.ops
            copies = [each.clone(values) for each in body]
            rewriter.replace(op, copies, [values[x] for x in end.operands])


def _callees(function: FuncOp) -> list[str]:
    return [call.callee.string_value() for call in ops_in(function, CallOp)]


def _reached(start: str, graph: Mapping[str, Sequence[str]], seen: set[str]) -> Iterator[str]:
    """What a function calls, directly or not, with callees before their callers."""
    stack = [(start, iter(graph[start]))]
    while stack:
        if (name := next((x for x in stack[-1][1] if x not in seen), None)) is not None:
            seen.add(name)
            stack.append((name, iter(graph[name])))
        elif len(stack) > 1:
            yield stack.pop()[0]
        else:
            return


def inline_calls(entry: FuncOp, functions: Mapping[str, FuncOp]) -> list[FuncOp]:
    """Returns the functions that are still called."""
    graph = {name: _callees(each) for name, each in functions.items()}
    counts = Counter(itertools.chain(*graph.values()))
    inlined, kept = dict[str, FuncOp](), list[FuncOp]()
    for name in _reached(entry.sym_name.data, graph, set()):
        function = functions[name]
        apply_patterns(function, InlineCall(inlined), repeat=False)
        types = (*function.function_type.inputs, *function.function_type.outputs)
        is_long = counts[name] > 1 and sum(1 for _ in function.walk()) > _MAX_REPEATED_OPS
        if (is_long and not any(map(is_memory, types))) or name in _reached(name, graph, set()):
            kept.append(function)
        else:
            inlined[name] = function
    apply_patterns(entry, InlineCall(inlined), repeat=False)
    return kept


def _name(function: FuncOp) -> str:
    """Never that of the entry."""
    return f"{function.sym_name.data}.body"


def _parameter_types(function: FuncOp) -> list[Attribute]:
    """A memref may have any strides."""
    return [
        loop.BufferType(loop.strided(declared_spec(x.type, f"arg{n}"), f"arg{n}"))
        if is_memory(x.type)
        else ir_type(dtype_in(x.type))
        for n, x in enumerate(function.args)
    ]


def _result_types(function: FuncOp) -> list[Attribute]:
    if any(map(is_memory, types := function.function_type.outputs.data)):
        raise CompileError(f"@{function.sym_name.data} is recursive, so it can return only scalars")
    return [ir_type(dtype_in(type)) for type in types]


def convert_callee(program: Program, source: FuncOp) -> tuple[loop.FuncOp, Translator]:
    """For a function that is not inlined."""
    block, returns = Block(arg_types=_parameter_types(source)), _result_types(source)
    symbols, arguments = variables_in(block.arg_types), list[Value]()
    t = Translator(program, source, block, symbols)
    with t.tracer.active():
        for old, new in zip(source.args, block.args, strict=True):
            if is_memory(old.type):
                t.memory.roots[old] = (root,) = [t.memory.add_root(new)]
                root.argument, root.is_window = old, True
                arguments.append(
                    replace(Memref.whole(root), crowding=1)
                )  # a caller may pass any view
            else:
                arguments.append(given(new, dtype_in(old.type)))
        add_constants(t, source)
        results = [
            t.emitter.value(x) for x in t.run(source.body, arguments) if isinstance(x, Scalar)
        ]
        t.emitter.add(loop.ReturnOp.create(operands=results))
    program.findings.written |= t.memory.written
    return loop.FuncOp.of(_name(source), symbols, block, returns=ArrayAttr(returns)), t


def _call(t: Translator, op: CallOp) -> Sequence[Value]:
    callee = t.program.symbols[name := op.callee.string_value()]
    assert isinstance(callee, FuncOp)
    types, results = _parameter_types(callee), _result_types(callee)
    positions = [n for n, type in enumerate(op.operand_types) if is_memory(type)]
    written = [n for n in positions if callee.args[n] in t.program.findings.written]

    def emit(*known: Memref) -> Sequence[Value]:
        memrefs, bindings = dict(zip(positions, known, strict=True)), {}
        if any(memrefs[n].may_overlap(x) for n in written for m, x in memrefs.items() if m != n):
            raise CompileError(
                f"@{name} is recursive, so a memref that it writes cannot be in the same "
                "allocation as another of its arguments"
            )
        if not all(t.memory.begin_write(memrefs[n]) for n in written):
            return [as_scalar(0).astype(dtype_in(type)) for type in op.result_types]
        for n, memref in memrefs.items():
            type = types[n]
            assert isinstance(type, loop.BufferType)
            pairs = zip(map(sizes.as_variable, type.spec.shape), memref.shape, strict=True)
            bindings |= {symbol: extent for symbol, extent in pairs if symbol}
        operands = [
            t.memory.view(memrefs[n]) if n in memrefs else t.emitter.value(t.scalar(value))
            for n, value in enumerate(op.operands)
        ]
        ops = loop.call_ops(_name(callee), variables_in(types), types, results, bindings, operands)
        *_, call = map(t.emitter.add, ops)
        return [*map(given, call.results, map(dtype_in, op.result_types))]

    return for_each_root(t.emitter, [t.memref(op.operands[n]) for n in positions], emit)


CONVERTERS: Mapping[str, Converter] = {"func.call": _call}
