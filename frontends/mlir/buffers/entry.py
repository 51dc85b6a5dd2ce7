"""Converts the function that callers run. It takes dense arrays, and fills one for each result."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects import loop
from ....dialects.functions import MAIN, names_attr
from ....dialects.interfaces.sizes import variables_in
from ....lang.scalar import Scalar, as_scalar
from ....lang.unit import unused_name, unused_variable
from ....support import sizes
from ....support.dtypes import DType, TensorSpec
from ....support.sizes import LIMIT, Variable
from ....support.sizes.facts import Facts, at_most
from ..entry import argument_names
from ..scalars import index
from .allocations import add_constants
from .arithmetic import both
from .flows import is_memory
from .layouts import dense_layout, layout_for
from .memrefs import Memref, Root, Value
from .merging import branch
from .nests import copy
from .signatures import declared_spec
from .translator import Program, Translator, dtype_in


def _buffer_type(spec: TensorSpec) -> loop.BufferType:
    return loop.BufferType(loop.Buffer.dense(spec))


class _Entry:
    """An argument is *staged* if the body works on a copy of it.

    That is so if its type fixes other strides than an array's; if it is a tensor that the body
    writes; or if the body writes it, and a caller may have to call again with room for a result.
    """

    def __init__(self, program: Program, source: FuncOp) -> None:
        self.source, self.findings, self.inputs = source, program.findings, argument_names(source)
        specs = [
            declared_spec(x.type, name) if is_memory(x.type) else dtype_in(x.type)[()]
            for x, name in zip(source.args, self.inputs, strict=True)
        ]
        self.block = Block(arg_types=map(_buffer_type, specs))
        self.symbols = list[Variable](variables_in(self.block.arg_types))
        self.t = Translator(program, source, self.block, self.symbols)
        self.t.tracer.shapes.update(spec.shape for spec in specs)
        self.outputs, self.scalars, self.shapes = list[str](), list[str](), list[str]()
        self.staged: dict[BlockArgument, tuple[Memref, Memref]] = {}
        """The caller's array and the copy."""
        self._placed: set[Root] = set()
        """The allocations that live in outputs."""
        self.fits = as_scalar(True)
        """Whether the caller has left room for each result whose size comes from data."""

    def convert(self) -> loop.FuncOp:
        t, source = self.t, self.source
        with t.tracer.active():
            arguments = [*map(self._argument, source.args, self.block.args, self.inputs)]
            add_constants(t, source)
            results = t.run(source.body, arguments)
            placed = [self._result(value, f"output{n}") for n, value in enumerate(results)]
            branch(t.emitter, self.fits, self._copy_back, tuple)
        self._allocate_in_outputs([each for each in placed if each])
        written = [x for x in source.args if x in t.memory.written]
        self.findings.written.update(
            x for x in written if self.shapes or not isinstance(x.type, MemRefType)
        )
        return loop.FuncOp.of(
            MAIN,
            self.symbols,
            self.block,
            inputs=names_attr(self.inputs),
            outputs=names_attr(self.outputs),
            written=names_attr(self.inputs[x.index] for x in written if self._is_memref(x)),
            scalars=names_attr(self.scalars),
            shapes=names_attr(self.shapes) if self.shapes else None,
        )

    @staticmethod
    def _is_memref(argument: BlockArgument) -> bool:
        return isinstance(argument.type, MemRefType)

    # Arguments

    def _argument(self, old: BlockArgument, new: BlockArgument, name: str) -> Value:
        memory, new.name_hint = self.t.memory, name if name.isascii() else None
        if not is_memory(old.type):
            self.scalars.append(name)
            return self.t.emitter.load(new)
        value = array = Memref.whole(memory.add_root(new))
        layout = layout_for(old.type, array.shape)
        if layout != dense_layout(array.shape) or old in self.findings.written:
            copy(self.t, array, value := memory.allocate(array.spec, layout))
            self.staged[old] = array, value
        value.roots[0].argument, memory.roots[old] = old, value.roots
        return value

    def _copy_back(self) -> Sequence[Value]:
        for argument, (array, local) in self.staged.items():
            if argument in self.t.memory.written and self._is_memref(argument):
                copy(self.t, local, array)
        return ()

    # Results

    def _add_output(self, name: str, spec: TensorSpec) -> Memref:
        self.outputs.append(unused_name(name, {*self.inputs, *self.outputs}))
        buffer = self.block.insert_arg(_buffer_type(spec), len(self.block.args))
        return Memref.whole(self.t.memory.add_root(buffer))

    def _result(self, value: Value, name: str) -> tuple[SSAValue, SSAValue] | None:
        """Returns a buffer and the output that it can live in, if that saves a copy."""
        t = self.t
        if isinstance(value, Scalar):
            t.memory.store(value, self._add_output(name, value.dtype[()]), ())
            self.scalars.append(self.outputs[-1])
        elif not sizes.variables(*value.shape) <= t.emitter.symbols:
            self._result_of_unknown_size(value, name)
        else:
            checked = Facts.of(
                x for x in t.emitter.scope.conditions if x.variables <= t.emitter.symbols
            )
            shape = tuple(checked.simplify(sizes.maximum(x, 0)) for x in value.shape)
            output = self._add_output(name, TensorSpec(value.dtype, shape))
            if self._is_whole_allocation(value):
                self._placed.add(value.roots[0])
                return value.roots[0].buffer, output.roots[0].buffer
            copy(t, value, output.reshaped(value.shape))
        return None

    def _is_whole_allocation(self, memref: Memref) -> bool:
        root = memref.roots[0]
        if (
            memref.roots[1:]
            or root in self._placed
            or not isinstance(root.buffer.owner, loop.AllocOp)
        ):
            return False
        is_dense = memref.offset == 0 and loop.Buffer(memref.spec, memref.strides).is_dense
        return is_dense and memref.count == loop.buffer_of(root.buffer).spec.count

    @staticmethod
    def _allocate_in_outputs(pairs: Sequence[tuple[SSAValue, SSAValue]]) -> None:
        for buffer, output in pairs:
            assert isinstance(buffer.owner, loop.AllocOp)
            Rewriter.replace_op(buffer.owner, loop.ViewOp.of(output, 0, buffer.type))

    def _result_of_unknown_size(self, value: Memref, name: str) -> None:
        """It is returned as its shape, and its elements in an array of the caller's length."""
        t = self.t
        self.symbols.append(unused_variable(sizes.symbol(f"{name}_capacity"), self.symbols))
        flat = self._add_output(name, value.dtype[sizes.variable(self.symbols[-1])])
        shape = self._add_output(f"{name}_shape", DType.i64[len(value.shape)])
        self.shapes.append(self.outputs[-1])
        for axis, extent in enumerate(value.shape):
            t.memory.store(index(extent), shape, [axis])
        t.emitter.require([at_most(value.count, LIMIT)], "a result does not fit in memory")
        fits = index(value.count) <= index(flat.count)

        def fill() -> Sequence[Value]:
            copy(t, value, flat.reshaped(value.shape))
            return ()

        branch(t.emitter, fits, fill, tuple)
        self.fits = both(self.fits, fits)


def convert_entry(program: Program, source: FuncOp) -> tuple[loop.FuncOp, Translator]:
    entry = _Entry(program, source)
    return entry.convert(), entry.t
