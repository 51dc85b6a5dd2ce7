"""`@lm.kernel`, `@lm.extern` and `lm.call`."""

from __future__ import annotations

import ast
import functools
import os
import typing
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, LocationAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Attribute, Block, SSAValue

from ...dialects import loop
from ...dialects.functions import MAIN, Call, Function, names_attr
from ...dialects.interfaces.calls import Inlining
from ...dialects.locations import file_location
from ...dialects.provenance import Provenance, ProvenanceAttr
from ...dialects.scalars import ir_type
from ...runtime.messages import PRINT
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
from .expressions import Evaluator, Frame
from .inferences import Inferences, TranslateAgain
from .inlining import Inliner, as_declared, is_open
from .operators import KernelTracer
from .results import Results
from .source import KernelSource
from .statements import Finish, Translator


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

    def __call__(self, *positional: Any, **named: Any) -> Any:
        if Tracer.is_active():
            raise CompileError(f"a graph or an operator calls the kernel {self.name} with lm.call")
        return self.run(positional, named)

    @abstractmethod
    def subroutine(self, unit: Unit) -> Subroutine: ...

    def call_from_kernel(
        self, evaluator: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        given = self.match(positional, named)
        arguments = {k: evaluator.as_tensor(v) for k, v in given.items() if k not in self.fixed}
        return emit_call(
            evaluator.tracer, self.name, self.subroutine(evaluator.tracer.unit), arguments
        )

    def module(self, library: Library) -> ModuleOp:
        unit = Unit(library)
        main = _entry(self.subroutine(unit))
        return ModuleOp([*unit.functions, main])

    def result_types(self) -> Any:
        """The type after the `->`, or a tuple of them. None if it names none of Lamina's."""
        returned = self.resolve(self.signature.return_annotation)
        several = isinstance(returned, tuple) or typing.get_origin(returned) is tuple
        results = tuple(typing.get_args(returned) or returned) if several else (returned,)
        if not all(isinstance(each, DType | TensorSpec) for each in results):
            return None
        return results if several else returned

    @property
    def _returns_scalars(self) -> bool:
        """Whether it declares all that it returns, as scalars."""
        if (declared := self.result_types()) is None:
            return not self._returns_values
        return all(
            isinstance(x, DType) for x in (declared if isinstance(declared, tuple) else [declared])
        )

    @property
    def _returns_values(self) -> bool:
        return self.resolve(self.signature.return_annotation) not in (None, self.signature.empty)

    def _declare(self, unit: Unit, inferred: Inferences) -> Subroutine:
        types, declared = self.parameter_types(), self.result_types()
        several = isinstance(declared, tuple)
        results = declared if isinstance(declared, tuple) else (declared,) if declared else ()
        if not self._returns_scalars:
            raise CompileError(
                f"{self.name} must declare scalar results, as in `-> f32` or `-> tuple[f32, i64]`, "
                "since it is not inlined; an array goes back through a parameter"
            )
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
        function.location = self.location
        return function

    @property
    def location(self) -> LocationAttr:
        code = self.function.__code__
        return file_location(code.co_filename, code.co_firstlineno)


class Kernel(Routine):
    """A function marked `@lm.kernel`. Compile it, or call it from a kernel or with `lm.call`."""

    def __init__(self, function: Callable[..., Any], inline: bool | None) -> None:
        super().__init__(function)
        self.source = KernelSource(function)
        choice = Inlining.ALWAYS if inline else Inlining.NEVER
        self._inline = None if inline is None else loop.InliningAttr(choice)

    @property
    def _returns_values(self) -> bool:
        returns = (x.value for x in ast.walk(self.source.tree) if isinstance(x, ast.Return))
        return any(x and not (isinstance(x, ast.Constant) and x.value is None) for x in returns)

    def call_from_kernel(
        self, evaluator: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        with located(self.place):
            is_typed = not self.open_parameters and self._returns_scalars
        if is_typed:
            return super().call_from_kernel(evaluator, positional, named)
        is_kept = self._inline is not None and self._inline.data is Inlining.NEVER
        if not is_kept and not is_open(evaluator, self.source):
            return evaluator.call(self, *positional, **named)
        typed = self.specialized_for(self.match(positional, named))
        return Routine.call_from_kernel(typed, evaluator, positional, named)

    def subroutine(self, unit: Unit) -> Subroutine:
        if self not in unit.callees:
            self._until_settled(unit, self._translate)
        return unit.callees[self]

    def module(self, library: Library) -> ModuleOp:
        with located(self.place):
            if self._returns_scalars:
                return super().module(library)
        self._until_settled(unit := Unit(library), self._translate_entry)
        return ModuleOp(list(unit.functions))

    def _until_settled(self, unit: Unit, translate: Callable[[Unit, Inferences], None]) -> None:
        inferred = unit.inferred.setdefault(self, Inferences())
        while True:
            with suppress(TranslateAgain), located(self.place), unit.attempt():
                return translate(unit, inferred)

    def _start(
        self, unit: Unit, inferred: Inferences, function: Function, values: Sequence[SSAValue]
    ) -> Evaluator:
        """An evaluator at the start of the function's body, whose parameters have these values."""
        types, symbols = self.parameter_types(), function.symbols.data
        emitter = Emitter(
            function.block, symbols, (x.condition for x in function.requirements.data)
        )
        emitter.location, emitter.source_line = function.location, f"def {self.name}"
        tracer = KernelTracer(unit, Arrays(emitter, inferred))
        tracer.shapes.update(as_spec(type).shape for type in types.values())
        dims = {symbol: sizes.variable(symbol) for symbol in symbols}
        evaluator = Evaluator(Frame(self.source, Inliner(), dims=dims), tracer)
        variables, declared = evaluator.variables, self.declared_types()
        variables.values |= self.fixed
        with tracer.active():
            for (name, type), value in zip(types.items(), values, strict=True):
                if isinstance(type, DType):
                    variables.write(name, given(value, type, weak=name in self.weak))
                    variables.declared |= {name: type} if name in declared else {}
                else:
                    variables.write(name, tracer.tensor(tracer.arrays.parameter(value, name)))
        return evaluator

    def _finish(self, evaluator: Evaluator, function: Function, finish: Finish) -> None:
        """Translates the body."""
        tracer, declared = evaluator.tracer, self.result_types()
        with tracer.active():
            Translator(evaluator, lambda x: finish(as_declared(evaluator, x, declared))).run()
        if (declared or self._returns_values) and not tracer.emitter.scope.is_left:
            raise CompileError(f"{self.name} can reach its end without returning a value")
        tracer.arrays.finish()
        tracer.emitter.finish(function)
        tracer.unit.functions.append(function)

    def _translate(self, unit: Unit, inferred: Inferences) -> None:
        own, known = self._declare(unit, inferred), set(inferred.written)
        function, first = self._function(loop.FuncOp, own, inline=self._inline), len(unit.functions)
        evaluator = self._start(unit, inferred, function, function.block.args)

        def finish(value: Any) -> None:
            values = () if value is None else value if isinstance(value, tuple) else (value,)
            emitter = evaluator.emitter
            emitter.leave(loop.ReturnOp.create(operands=[*map(emitter.value, values)]))

        self._finish(evaluator, function, finish)
        calls = (
            op for each in unit.functions[first:] for op in each.walk() if isinstance(op, Call)
        )
        if inferred.written != known and any(call.callee_name == own.name for call in calls):
            raise TranslateAgain

    def _translate_entry(self, unit: Unit, inferred: Inferences) -> None:
        """Translates it as the entry itself, whose results are what its `return`s show."""
        types = self.parameter_types()
        specs = {name: as_spec(type) for name, type in types.items()}
        scalars = [name for name, type in types.items() if isinstance(type, DType)]
        block, values = _entry_block(specs, scalars, ())
        symbols, rules = symbols_and_rules(specs)
        entry = loop.FuncOp.of(MAIN, symbols, block, rules, inputs=names_attr(specs))
        entry.location = self.location
        results = Results(evaluator := self._start(unit, inferred, entry, values), block, [*specs])
        self._finish(evaluator, entry, results.finish)
        results.describe(entry, scalars)
        entry.written = names_attr(sorted(inferred.written))
        externs = (x for x in unit.functions if isinstance(x, loop.ExternOp) and x.symbol != PRINT)
        if results.capacities and (extern := next(externs, None)):
            raise CompileError(
                f"{self.name} may run twice to find its result's size, so it cannot call the C "
                f"function {extern.symbol}; pass it a buffer for the result"
            )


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

    A kernel may hold loops and branches, writes its buffers in place, and may return scalars and
    arrays. Called on arrays, it compiles itself, once for the dtypes and ranks that they have.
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
    outputs = [
        tracer.library["zeros"](each.shape, each.dtype) if isinstance(each, TensorSpec) else each
        for each in (out if several else [out])
    ]
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise CompileError("out= takes a type such as f32[N, K], a tensor, or a tuple of these")
    arguments = routine.match([*inputs, *outputs], {})
    routine = routine.specialized_for(arguments)
    callee, names = routine.subroutine(tracer.unit), list(arguments)
    arguments = {name: value for name, value in arguments.items() if name not in routine.fixed}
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


def _entry_block(
    inputs: Mapping[str, TensorSpec], scalars: Container[str], outputs: Iterable[TensorSpec]
) -> tuple[Block, list[SSAValue]]:
    """The start of an entry, and the value of each input in it: a buffer, or a loaded scalar."""
    specs = (*inputs.values(), *outputs)
    block = Block(arg_types=[loop.BufferType(loop.Buffer.dense(spec)) for spec in specs])
    values: list[SSAValue] = []
    for (name, spec), argument in zip(inputs.items(), block.args, strict=False):
        argument.name_hint = name if name.isascii() else None
        values.append(argument)
        if name in scalars:
            block.add_op(load := loop.LoadOp.of(argument, (), ir_type(spec.dtype)))
            values[-1] = load.result
    return block, values


def _entry(callee: Subroutine) -> loop.FuncOp:
    """The entry of a program that is one kernel. It takes dense buffers, and calls the kernel.

    A scalar argument or result is a buffer of rank 0.
    """
    names = set(callee.parameters)
    outputs = [unused_name(f"output{n}", names) for n in range(len(callee.results))]
    block, operands = _entry_block(callee.parameters, callee.scalars, callee.results)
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
