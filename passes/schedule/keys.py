"""The key of a tuning record: a digest of what a kernel computes, and of the machine.

A file of records holds only the digests, so the description that is hashed is a frozen format.
Changing one byte of it loses every record that users have. It looks like the IR's text, but is
written here from the kernel's stages, so the IR's syntax is free to change:

    builtin.module {
      loop.func @kernel[N](%0: !loop.buffer<f32[N]>, %1: !loop.buffer<f32[N]>) attributes {kernel} {
        loop.group {
          loop.compute %0[#i0] {
            %2 = loop.load %1[#i0] : f32
            %3 = math.sqrt %2 : f32
            loop.yield %3 : f32
          }
        }
      }
    }

Buffers and expressions are numbered as they appear, and an expression appears once in its scope.
Names of values, locations, attributes, messages and the schedule are left out.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from ...dialects import loop
from ...dialects.compute.expressions import (
    Apply,
    Check,
    Expr,
    Given,
    Index,
    Literal,
    Load,
    Reduce,
    postorder,
)
from ...dialects.loop.control import yielded
from ...dialects.scalars import dtype_of
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import Condition
from ...support.sizes.layouts import row_major
from ...support.sizes.text import IR
from ...support.targets import Target
from ..rewriting import function_of

_PREFIXES: Mapping[str, str] = {
    name: prefix
    for prefix, names in {
        "arith.": "addi subi muli divsi divui floordivsi remsi remui minsi maxsi minui maxui andi "
        "ori xori shli shrsi shrui addf subf mulf divf negf minimumf maximumf",
        "math.": "absf ceil floor trunc roundeven sqrt copysign fma exp expm1 log log1p powf erf "
        "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh",
        "loop.compare ": "eq ne slt sle ult ule oeq une olt ole",
        "loop.convert ": "extsi extui trunci extf truncf sitofp uitofp fptosi fptoui bitcast",
    }.items()
    for name in names.split()
}
"""Part of the format, and never extended: any other primitive follows `loop.`."""


def tuning_key(group: loop.GroupOp, target: Target) -> str:
    """Equal for kernels, of any program, that compute the same on the same kind of machine."""
    return _Description().digest(group, target)


def recorded_key(group: loop.GroupOp, target: Target, records: Container[str]) -> str | None:
    """The key of the kernel's record, if it has one, from this release or from the first."""
    keys = (kind().digest(group, target) for kind in (_Description, _FirstDescription))
    return next((key for key in keys if key in records), None)


class _Description:
    def __init__(self) -> None:
        self._count = 0
        self._values: dict[SSAValue, str] = {}

    def digest(self, group: loop.GroupOp, target: Target) -> str:
        machine = target.triple, target.cpu, target.features, target.vector_bytes, target.threads
        text = str(machine) + "".join(f"{line}\n" for line in self._kernel(group))
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]

    def _fresh(self) -> str:
        self._count += 1
        return f"%{self._count - 1}"

    def _name(self, value: SSAValue) -> str:
        if value not in self._values:
            self._values[value] = self._fresh()
        return self._values[value]

    def _kernel(self, group: loop.GroupOp) -> Iterator[str]:
        kernel = function_of(group)
        symbols = [sizes.variable(each) for each in kernel.symbols.data]
        header = f"loop.func @kernel{_sizes(symbols) if symbols else ''}"
        header += f"({', '.join(f'{self._name(x)}: {_type(x)}' for x in kernel.block.args)})"
        if required := [each.condition for each in kernel.requirements.data]:
            header += f" requires {_conditions(required)}"
        is_copy = all(compute.stage.is_copy for compute in group.computes)
        header += " attributes {kernel, copy}" if is_copy else " attributes {kernel}"
        return _block("builtin.module", _block(header, _block("loop.group", self._stages(group))))

    def _stages(self, group: loop.GroupOp) -> Iterator[str]:
        for op in group.body.ops:
            if isinstance(op, loop.ComputeOp):
                indices = _sizes(axis.index for axis in op.stage.axes)
                yield from _block(f"loop.compute {self._name(op.output)}{indices}", self._body(op))
            elif isinstance(op, loop.AllocOp):
                yield f"{self._name(op.result)} = loop.alloc : {_type(op.result)}"

    def _body(self, op: loop.ComputeOp) -> Iterator[str]:
        return self._scope(op.stage.body, {})

    def _scope(self, root: Expr, outer: Mapping[Expr, str]) -> Iterator[str]:
        names = dict(outer)
        for node in postorder(root, lambda node: node in names or isinstance(node, Reduce)):
            if isinstance(node, Given):
                names[node] = self._name(node.value)
            elif node not in names:
                names[node] = self._fresh()
                operands = [] if isinstance(node, Reduce) else [names[x] for x in node.operands]
                line = f"{names[node]} = {self._expression(node, operands)}"
                if isinstance(node, Reduce):
                    yield from _block(line, self._scope(node.body, names))
                else:
                    yield line
        yield f"loop.yield {names[root]} : {_scalar(root.dtype)}"

    def _expression(self, node: Expr, operands: Sequence[str]) -> str:
        type, listed = _scalar(node.dtype), ", ".join(operands)
        match node:
            case Literal():
                return f"arith.constant {_literal(node)}"
            case Index():
                return f"loop.index {_size(node.size)} : {type}"
            case Load():
                given = iter(operands)
                indices = (next(given) if isinstance(x, Expr) else _size(x) for x in node.indices)
                text = f"loop.load {self._name(node.source)}[{', '.join(indices)}]"
                if node.fill is not None:
                    text += f" if {_conditions(node.guard)} else ({_literal(node.fill)})"
                return f"{text} : {type}"
            case Apply():
                name = node.primitive.name
                types = f"i1, {type}" if name == "select" else type
                return f"{_PREFIXES.get(name, 'loop.')}{name} {listed} : {types}"
            case Reduce():
                axes = ", ".join(f"{_size(x.index)} < {_size(x.extent)}" for x in node.axes)
                return f"loop.reduce {node.combiner.name} [{axes}] : {type}"
            case Check():
                return f"loop.check {listed} else {_string(self._message(node))} : i1, {type}"
        raise AssertionError(f"unknown expression {node}")

    def _message(self, check: Check) -> str:
        """Empty, since it names a file and a line."""
        return ""


class _FirstDescription(_Description):
    """The first release also hashed messages, names of values, and the order and repeats of ops.

    For most kernels of a model, the two descriptions are the same.
    """

    def __init__(self) -> None:
        super().__init__()
        self._repeats = Counter[str]()
        self._nodes: dict[SSAValue, Expr] = {}

    def _message(self, check: Check) -> str:
        return check.message

    def _name(self, value: SSAValue) -> str:
        if value not in self._values and (hint := value.name_hint):
            self._values[value] = f"%{hint}_{n}" if (n := self._repeats[hint]) else f"%{hint}"
            self._repeats[hint] += 1
        return super()._name(value)

    def _body(self, op: loop.ComputeOp) -> Iterator[str]:
        pending = [(yielded(op.body), op.stage.body)]
        while pending:
            value, node = pending.pop()
            if value not in self._nodes:
                self._nodes[value] = node
                pending += zip(_scalar_operands(value), node.operands, strict=False)
        return self._ops(op.body)

    def _ops(self, region: Region) -> Iterator[str]:
        for value in (x for op in region.ops for x in op.results if x in self._nodes):
            name, node = self._name(value), self._nodes[value]
            if isinstance(value.op, loop.ReduceOp):
                yield from _block(
                    f"{name} = {self._expression(node, ())}", self._ops(value.op.body)
                )
            else:
                operands = [*map(self._name, _scalar_operands(value))]
                yield f"{name} = {self._expression(node, operands)}"
        yield f"loop.yield {self._name(last := yielded(region))} : {_type(last)}"


def _scalar_operands(value: SSAValue) -> list[SSAValue]:
    """The values that stand for the operands of its expression."""
    if isinstance(op := value.owner, loop.ReduceOp):
        return [yielded(op.body)]
    operands = op.operands if isinstance(op, Operation) else ()
    return [each for each in operands if not isinstance(each.type, loop.BufferType)]


def _block(header: str, lines: Iterable[str]) -> Iterator[str]:
    yield header + " {"
    yield from (f"  {line}" for line in lines)
    yield "}"


def _size(size: Size) -> str:
    """In the grammar of saved programs, which is frozen too."""
    return sizes.format_size(size, IR)


def _sizes(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(_size, shape))}]"


def _conditions(conditions: Sequence[Condition]) -> str:
    return f"[{', '.join(each.format(IR) for each in conditions)}]"


def _scalar(dtype: DType) -> str:
    return dtype.container.name if dtype is not DType.bool else "i1"


def _type(value: SSAValue) -> str:
    if not isinstance(value.type, loop.BufferType):
        return _scalar(dtype_of(value.type))
    buffer = value.type.data
    parts = [f"{buffer.spec.dtype}{_sizes(buffer.spec.shape)}"]
    if buffer.strides != row_major(buffer.spec.shape):
        parts.append(f"strides {_sizes(buffer.strides)}")
    if buffer.constant:
        parts.append("constant")
    if buffer.space:
        parts.append(f"in {_string(buffer.space)}")
    return f"!loop.buffer<{', '.join(parts)}>"


def _literal(literal: Literal) -> str:
    if literal.dtype is DType.bool:
        return "true" if literal.value else "false"
    literal = literal.in_container
    number = _float(literal) if literal.dtype.kind == "f" else literal.value
    return f"{number} : {_scalar(literal.dtype)}"


def _float(literal: Literal) -> str:
    """Six digits if they are exact, or else all the digits, or the bits if those have no point."""
    value, bits = literal.value, literal.array.view(f"u{literal.dtype.itemsize}").item()
    if not math.isfinite(value):
        return f"0x{bits:x}"
    short = f"{value:.5e}".replace("e", "0e")
    with np.errstate(all="ignore"):
        if literal.dtype.numpy.type(float(short)) == literal.array:
            return short
    full = f"{value:.9g}" if literal.dtype is DType.f32 else f"{value:.17g}"
    return full if "." in full else f"0x{bits:X}"


def _string(text: str) -> str:
    escapes = {ord("\\"): "\\\\", ord('"'): "\\22"}
    data = text.encode(errors="surrogatepass")
    return (
        '"' + "".join(escapes.get(x, chr(x) if 32 <= x < 127 else f"\\{x:02X}") for x in data) + '"'
    )
