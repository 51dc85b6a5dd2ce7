"""Prints the LLVM dialect as LLVM's text. It raises on any op or property that it does not know.

Upstream's exporter silently drops linkage, function attributes, alignment and loop metadata.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    ModuleOp,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import llvm_ops, llvmx
from ...dialects.locations import describe, place_of
from ...dialects.shortcuts import walk
from ...support.errors import CompileError
from ...support.llvm.options import LLVMOptions
from .metadata import Metadata


def _unknown(what: object, op: Operation | None = None) -> CompileError:
    return CompileError(f"the LLVM printer does not know {what}", place_of(op))


@cache
def _type(type: Attribute) -> str:
    match type:
        case IntegerType():
            return f"i{type.bitwidth}"
        case builtin.Float16Type():
            return "half"
        case builtin.BFloat16Type():
            return "bfloat"
        case builtin.Float32Type():
            return "float"
        case builtin.Float64Type():
            return "double"
        case VectorType() if len(type.get_shape()) == 1:
            return f"<{type.get_shape()[0]} x {_type(type.element_type)}>"
        case llvm.LLVMArrayType():
            return f"[{type.size.data} x {_type(type.type)}]"
        case llvm.LLVMVoidType():
            return "void"
        case llvm.LLVMPointerType(addr_space=builtin.IntAttr(data=space)):
            return f"ptr addrspace({space})"
        case llvm.LLVMPointerType():
            return "ptr"
    raise _unknown(f"the type {type}")


@lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _number(value: float, type: Attribute) -> str:
    if isinstance(type, IntegerType):
        return str(bool(value)).lower() if type.bitwidth == 1 else str(int(value))
    return f"0x{struct.pack('>d', value).hex().upper()}"


def _constant(value: Attribute, type: Attribute) -> str:
    if isinstance(value, IntegerAttr | FloatAttr):
        return _number(value.value.data, type)
    if not isinstance(value, DenseIntOrFPElementsAttr):
        raise _unknown(f"the constant {value}")
    if not any(value.data.data):
        return "zeroinitializer"
    return _elements(value, type)


@lru_cache(maxsize=256)
def _elements(value: DenseIntOrFPElementsAttr, type: Attribute) -> str:
    element = value.get_element_type()
    items = [f"{_type(element)} {_number(x, element)}" for x in value.get_values()]  # pyright: ignore[reportArgumentType]
    if not isinstance(type, VectorType):
        return f"[{', '.join(items)}]"
    return f"splat ({items[0]})" if len(set(items)) == 1 else f"<{', '.join(items)}>"


@cache
def _defaults(kind: Any) -> dict[str, Attribute | None]:
    return {name: x.default_value for name, x in kind.get_irdl_definition().properties.items()}


class _Properties:
    """Hands out an op's properties. Any that is left over must be at its default."""

    _STRUCTURAL = frozenset({"operandSegmentSizes"})
    _NEUTRAL = frozenset({
        *(IntegerAttr(0, width) for width in (32, 64)),
        llvm.OverflowAttr(None),
        llvm.CallingConventionAttr("ccc"),
    })  # fmt: skip

    def __init__(self, op: Operation) -> None:
        self.op, self.left = op, {**op.properties, **op.attributes}

    def take(self, name: str) -> Any:
        return self.left.pop(name, None)

    def flags(self) -> str:
        flags = self.take("fastmathFlags")
        return "".join(sorted(f" {flag.value}" for flag in flags.data)) if flags else ""

    def alignment(self) -> str:
        alignment = self.take("alignment")
        return "" if alignment is None else f", align {alignment.value.data}"

    def finish(self) -> None:
        defaults = _defaults(type(self.op))
        for name, value in self.left.items():
            is_default = value in (defaults.get(name),) or name in self._STRUCTURAL
            if not (is_default or value in self._NEUTRAL):
                raise _unknown(f"{name} = {value} on {self.op.name}", self.op)


def _marks(properties: _Properties, name: str, count: int) -> list[str]:
    """For each parameter or result of a function, its attributes, each after a space."""
    groups = [each.data for each in properties.take(name) or ()] or [{}] * count
    if unknown := {key for group in groups for key in group} - {llvmx.SIGN_EXTENDED}:
        raise _unknown(min(unknown), properties.op)
    return [" signext" * bool(group) for group in groups]


def _header(function: llvm.FuncOp, names: Sequence[str]) -> tuple[str, str, str]:
    """A function's linkage; its result, name and parameters; and its attributes."""
    properties = _Properties(function)
    type, name = properties.take("function_type"), _quoted(properties.take("sym_name").data)
    if type.is_variadic:
        raise _unknown("variadic functions", function)
    linkage = properties.take("linkage").linkage.data
    if convention := properties.take(llvmx.CONVENTION):
        linkage += f" {convention.data}"
    marks = _marks(properties, "arg_attrs", len(names))
    parameters = (
        f"{_type(x)}{mark} {value}".rstrip()
        for x, mark, value in zip(type.inputs, marks, names, strict=True)
    )
    result = f"{''.join(_marks(properties, 'res_attrs', 1))} {_type(type.output)}".lstrip()
    attributes = "".join(f" {_attribute(each)}" for each in properties.take("passthrough") or ())
    properties.finish()
    return linkage, f"{result} @{name}({', '.join(parameters)})", attributes


def _declaration(function: llvm.FuncOp) -> str:
    _, head, attributes = _header(function, [""] * len(function.function_type.inputs))
    return f"declare {head}{attributes}"


class _FunctionPrinter:
    def __init__(self, function: llvm.FuncOp, metadata: Metadata, *, fast_math: bool) -> None:
        self.function, self.metadata, self.fast_math = function, metadata, fast_math
        name = function.sym_name.data
        self.subprogram = metadata.subprogram(name) if metadata.with_places else None
        self.locations: dict[str | None, str] = {}
        self.labels = {block: f"b{n}" for n, block in enumerate(function.body.blocks)}
        self.names: dict[SSAValue, str] = {}
        self._typed: dict[SSAValue, str] = {}
        self.incoming: dict[SSAValue, list[tuple[SSAValue, Block]]] = defaultdict(list)
        self._ops = {block: walk(block) for block in self.labels}
        types: dict[int, str] = {}  # by address, since xDSL hashes a type field by field
        for block, ops in self._ops.items():
            values: list[tuple[SSAValue, str | None]] = [(each, None) for each in block.args]
            values += [(each, _inline_value(op)) for op in ops for each in op.results]
            for value, text in values:
                self.names[value] = name = text or f"%v{len(self.names)}"
                if (key := id(type := value.type)) not in types:
                    types[key] = _type(type)
                self._typed[value] = f"{types[key]} {name}"
            for successor, arguments in _edges(block.last_op):
                for parameter, argument in zip(successor.args, arguments, strict=True):
                    self.incoming[parameter].append((argument, block))

    def typed(self, *values: SSAValue) -> str:
        return ", ".join([self._typed[value] for value in values])

    def lines(self, *, is_shared: bool) -> Iterator[str]:
        names = [self.names[x] for x in self.function.body.blocks[0].args]
        linkage, head, attributes = _header(self.function, names)
        linkage = "external" if is_shared else linkage
        debug = f" !dbg {self.subprogram}" if self.subprogram else ""
        yield f"define {linkage} {head}{attributes}{debug} {{"
        for position, (block, label) in enumerate(self.labels.items()):
            yield f"{label}:"
            for value in block.args if position else ():
                edges = (f"[{self.names[x]}, %{self.labels[b]}]" for x, b in self.incoming[value])
                yield f"  {self.names[value]} = phi {_type(value.type)} {', '.join(edges)}"
            yield from (
                f"  {self._instruction(op)}" for op in self._ops[block] if type(op) not in _INLINE
            )
        yield "}"

    def _instruction(self, op: Operation) -> str:
        if type(op) not in _INSTRUCTIONS:
            raise _unknown(op.name, op)
        properties = _Properties(op)
        text = _INSTRUCTIONS[type(op)](self, op, properties)
        properties.finish()
        for node in self._location(op):
            text += f", !dbg {node}"
        for result in op.results:
            text = f"{self.names[result]} = {text}"
        return text

    def _location(self, op: Operation) -> list[str]:
        if self.subprogram is None:
            return []
        if (place := describe(op.location)) not in self.locations:
            name = self.function.sym_name.data
            self.locations[place] = self.metadata.location(self.subprogram, name, place)
        return [self.locations[place]]

    def binary(self, op: Operation, properties: _Properties) -> str:
        left, right = op.operands
        flags = properties.flags()
        # Not on multiply-adds, whose rounding the polynomials rely on.
        flags = " fast" if self.fast_math and isinstance(op, llvm.AbstractFloatArithOp) else flags
        return f"{_mnemonic(op)}{flags} {self.typed(left)}, {self.names[right]}"

    def listed(self, op: Operation, properties: _Properties) -> str:
        return f"{_mnemonic(op)}{properties.flags()} {self.typed(*op.operands)}"

    def cast(self, op: Operation, properties: _Properties) -> str:
        return f"{_mnemonic(op)} {self.typed(*op.operands)} to {_type(op.results[0].type)}"

    def compare(self, op: Operation, properties: _Properties) -> str:
        predicate, (left, right) = properties.take("predicate"), op.operands
        kind = llvm.ICmpPredicateFlag if isinstance(op, llvm.ICmpOp) else llvm.FCmpPredicateFlag
        name = kind.from_int(predicate.value.data).name.lower()
        return f"{_mnemonic(op)} {name} {self.typed(left)}, {self.names[right]}"

    def shuffle(self, op: Operation, properties: _Properties) -> str:
        mask = properties.take("mask").get_values()
        items = f"<{', '.join(f'i32 {n}' for n in mask)}>" if any(mask) else "zeroinitializer"
        return f"shufflevector {self.typed(*op.operands)}, <{len(mask)} x i32> {items}"

    def address(self, op: Operation, properties: _Properties) -> str:
        element = properties.take("elem_type")
        indices = properties.take("rawConstantIndices")
        if indices is not None and set(indices.get_values()) != {llvm.GEP_USE_SSA_VAL}:
            raise _unknown("constant indices on llvm.getelementptr", op)
        return f"getelementptr {_type(element)}, {self.typed(*op.operands)}"

    def alloca(self, op: Operation, properties: _Properties) -> str:
        element = _type(properties.take("elem_type"))
        return f"alloca {element}, {self.typed(*op.operands)}{properties.alignment()}"

    def access(self, op: Operation, properties: _Properties) -> str:
        loaded = "".join(f"{_type(type)}, " for type in op.result_types)
        return f"{_mnemonic(op)} {loaded}{self.typed(*op.operands)}{properties.alignment()}"

    def call(self, op: Operation, properties: _Properties) -> str:
        callee = properties.take("callee")
        name = _quoted(callee.string_value() if callee else properties.take("intrin").data)
        result = _type(op.results[0].type) if op.results else "void"
        alignment = properties.take(llvmx.ALIGNMENT)
        mark = "" if alignment is None else f" align {alignment.value.data}"
        operands = ", ".join(
            f"{_type(x.type)}{mark * _is_address(x.type)} {self.names[x]}" for x in op.operands
        )
        return f"call{properties.flags()} {result} @{name}({operands})"

    def branch(self, op: Operation, properties: _Properties) -> str:
        condition = [self.typed(op.operands[0])] if isinstance(op, llvm.CondBrOp) else []
        parts = [*condition, *(f"label %{self.labels[block]}" for block in op.successors)]
        marks = self._location(op) if describe(op.location) else []
        marks += ['!{!"llvm.loop.unroll.full"}'] * (properties.take(llvmx.UNROLL) is not None)
        if marks:
            node = self.metadata.add(f"distinct !{{!self, {', '.join(marks)}}}")
            parts.append(f"!llvm.loop {node}")
        return f"br {', '.join(parts)}"

    def leave(self, op: Operation, properties: _Properties) -> str:
        return f"ret {self.typed(*op.operands) or 'void'}"


_INLINE = (llvm.ConstantOp, llvm.UndefOp, llvm.AddressOfOp)
"""The ops for which LLVM's text has no instruction. Each is written where it is used."""

_FORMS = {
    _FunctionPrinter.binary: (
        *(llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp),
        *(llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.LShrOp, llvm.AShrOp),
        *(llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp, llvm.FRemOp),
    ),
    _FunctionPrinter.listed: (llvm.FNegOp, llvm.SelectOp, llvm_ops.SelectOp, llvm.InsertElementOp),
    _FunctionPrinter.cast: (
        *(llvm.SExtOp, llvm.ZExtOp, llvm.TruncOp, llvm.FPExtOp, llvm.FPTruncOp),
        *(llvm.SIToFPOp, llvm_ops.UIToFPOp, llvm_ops.FPToSIOp, llvm.BitcastOp),
        *(llvm.PtrToIntOp, llvm.IntToPtrOp),
        llvm_ops.AddrSpaceCastOp,
    ),
    _FunctionPrinter.compare: (llvm.ICmpOp, llvm.FCmpOp, llvm_ops.FCmpOp),
    _FunctionPrinter.shuffle: (llvm.ShuffleVectorOp,),
    _FunctionPrinter.address: (llvm.GEPOp, llvm_ops.GEPOp),
    _FunctionPrinter.alloca: (llvm.AllocaOp,),
    _FunctionPrinter.access: (llvm.LoadOp, llvm.StoreOp),
    _FunctionPrinter.call: (llvm.CallOp, llvm.CallIntrinsicOp),
    _FunctionPrinter.branch: (llvm.BrOp, llvm.CondBrOp),
    _FunctionPrinter.leave: (llvm.ReturnOp,),
}
_INSTRUCTIONS: Mapping[
    type[Operation], Callable[[_FunctionPrinter, Operation, _Properties], str]
] = {kind: form for form, kinds in _FORMS.items() for kind in kinds}


def _is_address(type: Attribute) -> bool:
    element = type.element_type if isinstance(type, VectorType) else type
    return isinstance(element, llvm.LLVMPointerType)


def _mnemonic(op: Operation) -> str:
    return op.name.partition(".")[2]


def _attribute(attribute: Any) -> str:
    if isinstance(attribute, ArrayAttr):
        return "=".join(_quoted(part.data) for part in attribute)
    return attribute.data


def _inline_value(op: Operation) -> str | None:
    if type(op) not in _INLINE:
        return None
    if isinstance(op, llvm.ConstantOp):
        return _constant(op.value, op.result.type)
    if isinstance(op, llvm.AddressOfOp):
        return f"@{_quoted(op.global_name.string_value())}"
    return "undef"


def _edges(op: Operation | None) -> list[tuple[Block, Sequence[SSAValue]]]:
    if isinstance(op, llvm.CondBrOp):
        return [(op.then_block, op.then_arguments), (op.else_block, op.else_arguments)]
    return [(op.successor, op.operands)] if isinstance(op, llvm.BrOp) else []


def _global(op: llvm.GlobalOp) -> str:
    properties = _Properties(op)
    type, value = properties.take("global_type"), properties.take("value")
    name = _quoted(properties.take("sym_name").data)
    linkage = properties.take("linkage").linkage.data
    kind = "global" if properties.take("constant") is None else "constant"
    initializer = "" if value is None else f" {_constant(value, type)}"
    linkage += " hidden" * (properties.take(llvmx.EXPORT) is not None)
    if space := properties.take("addr_space").value.data:  # a GPU's shared memory
        linkage, initializer = f"{linkage} addrspace({space})", initializer or " undef"
    text = f"@{name} = {linkage} {kind} {_type(type)}{initializer}{properties.alignment()}"
    properties.take(llvmx.WEIGHT)  # the loader's concern
    properties.finish()
    if op.body.blocks:
        raise _unknown("a global's initializer region", op)
    return text


def print_module(
    module: ModuleOp, metadata: Metadata | None = None, elsewhere: Collection[llvm.FuncOp] = ()
) -> str:
    """A module as LLVM text. It only declares the functions that are `elsewhere`."""
    outer = module.parent_op()
    options = llvmx.options_of(outer if isinstance(outer, ModuleOp) else module)
    return _print(module.ops, options, metadata or Metadata(with_places=False), elsewhere)


def print_part(
    ops: Iterable[Operation], options: LLVMOptions, shared: Collection[llvm.FuncOp]
) -> str:
    """Some of a module's ops as LLVM text. The `shared` functions get external linkage."""
    return _print(ops, options, Metadata(with_places=False), (), shared)


def _print(
    ops: Iterable[Operation],
    options: LLVMOptions,
    metadata: Metadata,
    elsewhere: Collection[llvm.FuncOp],
    shared: Collection[llvm.FuncOp] = (),
) -> str:
    lines: list[str] = []
    for op in ops:
        if isinstance(op, llvm.GlobalOp):
            lines.append(_global(op))
        elif llvmx.GPU_CODE in op.attributes:
            continue
        elif not isinstance(op, llvm.FuncOp):
            raise _unknown(op.name, op)
        elif op in elsewhere or not op.body.blocks:
            lines += ("", _declaration(op))
        else:
            printer = _FunctionPrinter(op, metadata, fast_math=options.fast_math)
            lines += ("", *printer.lines(is_shared=op in shared))
    return "\n".join((*lines, "", *metadata.text(), ""))
