"""`print` in a kernel: one call of the runtime for each piece of the line."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Block

from ...dialects import loop
from ...runtime.messages import PRINT, Piece
from ...support import sizes
from ...support.dtypes import DType
from ..scalar import Scalar, as_scalar
from ..signatures import symbols_and_rules
from ..tensor import Tensor, as_tensor
from .calls import Subroutine, emit_call
from .inferences import Inferences
from .numbers import RunTimeValue
from .operators import KernelTracer

if TYPE_CHECKING:
    from .expressions import Evaluator


@dataclass(frozen=True)
class Field:
    """A value from run time, and how to write it, as in an f-string's `{x!r:.3f}`."""

    value: Scalar | Tensor
    conversion: str = ""
    spec: str = ""


@dataclass(frozen=True)
class Text(RunTimeValue):
    """An f-string that holds values from run time."""

    parts: tuple[str | Field, ...]

    def __str__(self) -> str:
        return "".join(x if isinstance(x, str) else "..." for x in self.parts)


def pieces(value: Any, conversion: str = "", spec: str = "") -> Iterator[str | Field]:
    if isinstance(value, Text):
        yield from value.parts
    elif isinstance(value, Scalar | Tensor):
        yield Field(value, conversion, spec)
    elif isinstance(value, tuple | list):
        yield "(" if isinstance(value, tuple) else "["
        for n, each in enumerate(value):
            yield from (", " if n else "", *pieces(each, "r"))
        yield "]" if isinstance(value, list) else ",)" if len(value) == 1 else ")"
    else:
        yield Piece(conversion=conversion, spec=spec).formatted(value)


def emit_print(
    evaluate: Evaluator, *values: Any, sep: str = " ", end: str = "\n", flush: bool = False
) -> None:
    tracer, text = evaluate.tracer, ""
    for n, value in enumerate(values):
        for piece in (sep if n else "", *pieces(evaluate.readable(value), "s")):
            if isinstance(piece, str):
                text += piece
                continue
            shown = piece.value
            is_weak = isinstance(shown, Scalar) and shown.weak
            array = shown if isinstance(shown, Tensor) else tracer.boxed(shown)
            kind = "array" if array is shown else "number" if is_weak else "scalar"
            form = Piece(text, kind, array.dtype.name, array.ndim, piece.conversion, piece.spec)
            _send(evaluate, form, array)
            text = ""
    _send(evaluate, Piece(text + end), as_tensor(np.zeros(1, np.uint8)))


def _send(evaluate: Evaluator, piece: Piece, array: Tensor) -> None:
    tracer = evaluate.tracer
    tracer.keep(data := array.copy())
    arguments = {
        "piece": as_tensor(np.frombuffer(piece.encoded(), np.uint8)),
        "data": data.reshape(array.size),
        "shape": evaluate.as_array([*map(as_scalar, array.shape), 0]),
    }
    emit_call(tracer, "print", _printer(tracer, array.dtype), arguments)


def _printer(tracer: KernelTracer, dtype: DType) -> Subroutine:
    """Declares the runtime's function, for values of one dtype."""
    unit = tracer.unit
    if (key := (PRINT, dtype)) not in unit.callees:
        dtypes = {"piece": DType.u8, "data": dtype, "shape": DType.i64}
        specs = {name: x[sizes.variable(sizes.symbol(name))] for name, x in dtypes.items()}
        unit.callees[key] = own = Subroutine(
            unit.fresh_name("print"),
            specs,
            *symbols_and_rules(specs),
            (),
            scalars=frozenset(),
            inferred=Inferences(dense=set(specs)),
        )
        reads = ArrayAttr(IntegerAttr(n, i64) for n in range(len(specs)))
        block, symbol = Block(arg_types=own.types), StringAttr(PRINT)
        function = loop.ExternOp.of(
            own.name, own.all_symbols, block, (), symbol=symbol, reads=reads
        )
        function.location = tracer.emitter.location
        unit.functions.append(function)
    return unit.callees[key]
