"""`@lm.kernel`, `@lm.extern` and `lm.call`."""

from __future__ import annotations

import functools
import os
import typing
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Attribute, Block

from ...dialects import loop
from ...dialects.functions import MAIN, Call, names_attr
from ...dialects.interfaces.calls import Inlining
from ...dialects.locations import file_location
from ...dialects.provenance import Provenance, ProvenanceAttr
from ...dialects.scalars import ir_type
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError, located
from ..graph import as_operands, invoke
from ..signatures import TypedFunction, as_spec, bind_symbols, symbols_and_rules
from ..tensor import Tensor
from ..tracer import Tracer
from ..unit import Library, Unit, unused_name
from .arrays import Arrays
from .calls import Subroutine, emit_call
from .emitter import Emitter, given
from .expressions import Evaluator
from .inferences import Inferences, TranslateAgain
from .operators import KernelTracer
from .source import KernelSource
from .statements import Translator
from .variables import Variables


class Routine(TypedFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        if hasattr(function, "__wrapped__"):
            wrapper = getattr(function, "__code__", None)
            name = (
                wrapper.co_qualname.partition(".<locals>")[0]
                if wrapper
                else type(function).__name__
            )
            raise CompileError(
                f"{getattr(function, '__name__', 'the function')} is wrapped by the decorator "
                f"{name}, which a compiled program cannot run; remove it"
            )
        super().__init__(function)

    def __call__(self, *positional: Any, **named: Any) -> NoReturn:
        raise CompileError(
            f"call {self.name} from a kernel, or from a graph with lm.call, or compile it "
            "with lm.compile"
        )

    @abstractmethod
    def subroutine(self, unit: Unit) -> Subroutine: ...

    def call_from_kernel(
        self, evaluator: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        arguments = {k: evaluator.as_tensor(v) for k, v in self.match(positional, named).items()}
        return emit_call(
            evaluator.tracer, self.name, self.subroutine(evaluator.tracer.unit), arguments
        )

    def module(self, library: Library) -> ModuleOp:
        unit = Unit(library)
        main = _entry(self.subroutine(unit))
        return ModuleOp([*unit.functions, main])

    def _declare(self, unit: Unit, inferred: Inferences) -> Subroutine:
        types, returned = self.parameter_types(), self.resolve(self.signature.return_annotation)
        several = isinstance(returned, tuple) or typing.get_origin(returned) is tuple
        results: Any = (typing.get_args(returned) or returned) if several else (returned,)
        results = () if returned in (None, self.signature.empty) else results
        if not all(isinstance(each, DType) for each in results):
            raise CompileError("it can return only scalars, as in `-> f32` or `-> tuple[f32, i64]`")
        specs = {name: as_spec(type) for name, type in types.items()}
        unit.callees[self] = own = Subroutine(
            unit.fresh_name(self.name),
            specs,
            *symbols_and_rules(specs),
            tuple(map(as_spec, results)),
            several,
            scalars=frozenset(name for name, type in types.items() if isinstance(type, DType)),
            inferred=inferred,
        )
        return own

    def _function(
        self,
        kind: type[loop.FuncOp | loop.ExternOp],
        own: Subroutine,
        **properties: Attribute | None,
    ) -> loop.FuncOp | loop.ExternOp:
        block = Block(arg_types=own.types)
        for argument, name in zip(block.args, own.parameters, strict=True):
            argument.name_hint = name if name.isascii() else None
        returns = ArrayAttr(own.result_types) if own.results else None
        function = kind.of(
            own.name,
            own.all_symbols,
            block,
            own.requirements,
            returns=returns,
            provenance=ProvenanceAttr(Provenance.of(self)),
            **properties,
        )
        code = self.function.__code__
        function.location = file_location(code.co_filename, code.co_firstlineno)
        return function


class Kernel(Routine):
    """A function marked `@lm.kernel`. Compile it, or call it from a kernel or with `lm.call`."""

    def __init__(self, function: Callable[..., Any], inline: bool | None) -> None:
        super().__init__(function)
        self._source = KernelSource(function)
        choice = Inlining.ALWAYS if inline else Inlining.NEVER
        self._inline = None if inline is None else loop.InliningAttr(choice)

    def subroutine(self, unit: Unit) -> Subroutine:
        inferred = unit.inferred.setdefault(self, Inferences())
        while self not in unit.callees:
            try:
                with located(self.place), unit.attempt():
                    self._translate(unit, inferred)
            except TranslateAgain:
                continue
        return unit.callees[self]

    def _translate(self, unit: Unit, inferred: Inferences) -> None:
        own, known, first = (
            self._declare(unit, inferred),
            set(inferred.written),
            len(unit.functions),
        )
        function = self._function(loop.FuncOp, own, inline=self._inline)
        emitter = Emitter(function.block, own.all_symbols, (x.condition for x in own.requirements))
        tracer = KernelTracer(unit, Arrays(emitter, inferred))
        tracer.shapes.update(spec.shape for spec in own.parameters.values())
        variables = Variables(emitter, inferred)
        for (name, spec), argument in zip(own.parameters.items(), function.block.args, strict=True):
            if name in own.scalars:
                variables.values[name] = given(argument, spec.dtype)
                variables.declared[name] = spec.dtype
            else:
                variables.values[name] = tracer.tensor(tracer.arrays.parameter(argument, name))
        with tracer.active():
            Translator(Evaluator(self._source, tracer, variables), own).block(
                self._source.tree.body
            )
        if own.results and not emitter.scope.is_left:
            raise CompileError(f"{self.name} can reach its end without returning a value")
        emitter.finish(function)
        unit.functions.append(function)
        calls = (
            op for each in unit.functions[first:] for op in each.walk() if isinstance(op, Call)
        )
        if inferred.written != known and any(call.callee_name == own.name for call in calls):
            raise TranslateAgain


class Extern(Routine):
    def __init__(
        self,
        function: Callable[..., Any],
        library: str | None,
        symbol: str | None,
        reads: Iterable[str],
    ) -> None:
        super().__init__(function)
        self._library, self._symbol = library, symbol or self.name
        self._reads = {reads} if isinstance(reads, str) else set(reads)

    def subroutine(self, unit: Unit) -> Subroutine:
        if self not in unit.callees:
            with located(self.place):
                buffers = {
                    k for k, v in self.parameter_types().items() if isinstance(v, TensorSpec)
                }
                if unknown := self._reads - buffers:
                    raise CompileError(
                        f"reads names {min(unknown)!r}, which is no buffer of {self.name}"
                    )
                own = self._declare(unit, Inferences(buffers - self._reads, buffers))
                if own.returns_tuple:
                    raise CompileError("a C function returns at most one value")
                if narrow := [x for x in sorted(own.scalars) if own.parameters[x].dtype.bits < 32]:
                    raise CompileError(f"C passes {narrow[0]} in 32 bits; declare it as i32")
            texts = {"symbol": self._symbol, "library": self._library}
            names = {key: StringAttr(text) for key, text in texts.items() if text is not None}
            read = (IntegerAttr(n, i64) for n, x in enumerate(own.parameters) if x in self._reads)
            reads = ArrayAttr(read) if buffers else None
            unit.functions.append(self._function(loop.ExternOp, own, reads=reads, **names))
        return unit.callees[self]


def kernel(function: Callable[..., Any] | None = None, /, *, inline: bool | None = None) -> Any:
    """Decorates a function of buffers and scalars, which is compiled from its Python source.

    A kernel may hold loops and branches, writes its buffers in place, and may return scalars.
    `inline=False` keeps it one function of its own, and `inline=True` copies it into each caller.
    """
    return Kernel(function, inline) if function else functools.partial(kernel, inline=inline)


def extern(
    function: Callable[..., Any] | None = None,
    /,
    *,
    library: str | os.PathLike[str] | None = None,
    symbol: str | None = None,
    reads: Iterable[str] = (),
) -> Any:
    """Decorates a typed stub as a C function, from a shared `library` or from this process.

    `symbol` is its name in C, by default the stub's. It gets each buffer as a pointer to dense
    elements, and may write those that are not named in `reads`.
    """
    if function is None:
        return functools.partial(extern, library=library, symbol=symbol, reads=reads)
    return Extern(function, None if library is None else os.fspath(library), symbol, reads)


def call(routine: Any, /, *inputs: Any, out: Any) -> Any:
    """Runs a kernel from a graph or an operator, and returns its outputs as tensors.

    The kernel gets the `inputs`, which it may not write, and then a buffer for each entry of `out`.
    An entry is a type, such as `f32[N, K]`, for a buffer that starts as zeros, or a tensor, for one
    that starts as a copy of it.
    """
    if not isinstance(routine, Routine):
        raise CompileError(f"lm.call takes an @lm.kernel, and not a {type(routine).__name__}")
    tracer, several = Tracer.current(), isinstance(out, tuple | list)
    callee = routine.subroutine(tracer.unit)
    outputs = [
        tracer.library["zeros"](each.shape, each.dtype) if isinstance(each, TensorSpec) else each
        for each in (out if several else [out])
    ]
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise CompileError("out= takes a type such as f32[N, K], a tensor, or a tuple of these")
    arguments = routine.match([*inputs, *outputs], {})
    names = list(arguments)
    if (
        callee.results
        or len(inputs) + len(outputs) != len(names)
        or callee.scalars & set(names[len(inputs) :])
    ):
        raise CompileError(
            f"lm.call needs {routine.name} to end in its output buffers, and to return nothing"
        )
    if changed := callee.inferred.written.intersection(names[: len(inputs)]):
        raise CompileError(
            f"{routine.name} writes {min(changed)}, which lm.call gives it as an input"
        )
    operands = as_operands(callee, arguments)
    specs = [TensorSpec(each.dtype, each.shape) for each in operands]
    results = invoke(
        callee, bind_symbols(routine.name, callee, specs), operands, specs[len(inputs) :]
    )
    return results if several else results[0]


def _entry(callee: Subroutine) -> loop.FuncOp:
    """The entry of a program that is one kernel. It takes dense buffers, and calls the kernel.

    A scalar argument or result is a buffer of rank 0.
    """
    names = set(callee.parameters)
    outputs = [unused_name(f"output{n}", names) for n in range(len(callee.results))]
    specs = (*callee.parameters.values(), *callee.results)
    block = Block(arg_types=[loop.BufferType(loop.Buffer.dense(spec)) for spec in specs])
    operands = []
    for (name, spec), argument in zip(callee.parameters.items(), block.args, strict=False):
        argument.name_hint = name if name.isascii() else None
        operands.append(argument)
        if name in callee.scalars:
            block.add_op(load := loop.LoadOp.of(argument, (), ir_type(spec.dtype)))
            operands[-1] = load.result
    values = {name: sizes.variable(name) for name in callee.symbols}
    ops = loop.call_ops(
        callee.name, callee.all_symbols, callee.types, callee.result_types, values, operands
    )
    block.add_ops(ops)
    for result, output in zip(ops[-1].results, block.args[len(operands) :], strict=True):
        block.add_op(loop.StoreOp.of(result, output, ()))
    return loop.FuncOp.of(
        MAIN,
        callee.symbols,
        block,
        callee.requirements,
        inputs=names_attr(callee.parameters),
        outputs=names_attr(outputs),
        written=names_attr(sorted(callee.inferred.written)),
        scalars=names_attr([*sorted(callee.scalars), *outputs]),
    )
