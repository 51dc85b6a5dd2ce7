"""A call from a kernel to another, or to C."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Attribute

from ...dialects import loop
from ...dialects.compute.expressions import Check, apply, holds
from ...dialects.interfaces.sizes import variables_in
from ...dialects.primitives import ORI
from ...dialects.scalars import ir_type
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Variable
from ..scalar import Scalar
from ..signatures import bind_symbols
from ..tensor import Tensor
from ..unit import Callee
from .arrays import Array
from .emitter import given
from .inferences import Inferences
from .operators import KernelTracer, converted
from .overlap import are_apart, disjointness_tests, emptiness_tests


@dataclass(frozen=True, kw_only=True)
class Subroutine(Callee):
    """A kernel or a C function. Its results are scalars."""

    scalars: frozenset[str]
    """The parameters that are passed by value."""
    inferred: Inferences

    @property
    def types(self) -> list[Attribute]:
        def buffer(name: str) -> loop.Buffer:
            spec, dense = self.parameters[name], name in self.inferred.dense
            return loop.Buffer.dense(spec) if dense else loop.strided(spec, name)

        return [
            ir_type(spec.dtype) if name in self.scalars else loop.BufferType(buffer(name))
            for name, spec in self.parameters.items()
        ]

    @property
    def result_types(self) -> list[Attribute]:
        return [ir_type(spec.dtype) for spec in self.results]

    @property
    def all_symbols(self) -> tuple[Variable, ...]:
        """The sizes, and then the strides."""
        return tuple(dict.fromkeys((*self.symbols, *variables_in(self.types))))


def emit_call(
    tracer: KernelTracer, label: str, callee: Subroutine, arguments: Mapping[str, Any]
) -> Scalar | tuple[Scalar, ...] | None:
    emitter, written = tracer.emitter, set(callee.inferred.written)
    tracer.settle()
    arrays: dict[str, Array] = {}
    scalars: dict[str, Scalar] = {}
    for name, value in arguments.items():
        spec, subject = callee.parameters[name], f"{name} of {label}"
        if (name in callee.scalars) == isinstance(value, Tensor):
            wanted = spec.dtype if name in callee.scalars else spec
            found = value if isinstance(value, Tensor) else "a scalar"
            raise CompileError(f"{label} takes {name}: {wanted}, but is given {found}")
        if isinstance(value, Tensor):
            arrays[name] = tracer.array(value)
        else:
            scalars[name] = converted(value, spec.dtype, subject)
    specs = [arrays[x].spec if x in arrays else spec for x, spec in callee.parameters.items()]
    values = bind_symbols(label, callee, specs)
    for name in sorted(arrays, key=written.__contains__):
        tracer.arrays.touch(arrays[name], writes=name in written)
    for pair in itertools.combinations(arrays, 2):
        if written.intersection(pair):
            target, both = min(written.intersection(pair)), " and ".join(pair)
            reason = f"{label} writes {target}, so {both} must not overlap"
            _require_apart(tracer, arrays[pair[0]], arrays[pair[1]], reason)

    copies = {
        name: tracer.tensor(array).copy()
        for name, array in arrays.items()
        if name in callee.inferred.dense and not tracer.arrays.is_dense(array)
    }
    passed = arrays | {name: tracer.array(copy) for name, copy in copies.items()}
    operands = [passed[x].buffer if x in passed else emitter.value(scalars[x]) for x in arguments]
    ops = loop.call_ops(
        callee.name, callee.all_symbols, callee.types, callee.result_types, values, operands
    )
    *_, call = map(emitter.add, ops)
    for name in sorted(written.intersection(copies)):
        tracer.assign(tracer.tensor(arrays[name]), copies[name])
    results = tuple(
        given(x, spec.dtype) for x, spec in zip(call.results, callee.results, strict=True)
    )
    return results if callee.returns_tuple else next(iter(results), None)


def _require_apart(tracer: KernelTracer, a: Array, b: Array, reason: str) -> None:
    if are_apart(a.part, b.part, tracer.facts):
        return
    empty, tests = emptiness_tests(a.part, b.part), list(disjointness_tests(a.part, b.part))
    filled = tracer.facts.assume(*(negated for each in empty for negated in each.negated))
    if all(map(filled.refutes, tests)):
        raise CompileError(reason)
    passed = functools.reduce(functools.partial(apply, ORI), (holds([x]) for x in tests + empty))
    check = Check(DType.bool, passed, passed, tracer.emitter.message(reason))
    tracer.emitter.value(Scalar(check, DType.bool))
