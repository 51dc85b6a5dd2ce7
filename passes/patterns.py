"""Patterns over the `graph` dialect, for back ends and for rewrites."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from .. import ops
from ..dialects import graph
from ..dialects.attributes import spec_of
from ..dialects.interfaces.calls import CallLike
from ..dialects.provenance import Provenance, ProvenanceAttr
from ..lang.operator import Operator
from ..lang.signatures import TypedFunction
from ..lang.unit import Library
from ..ops.library import LIBRARY
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Shape, format_shape


def _provenance_of(op: Any) -> Provenance | None:
    """The identity of the kernel that an op calls, or of its operator if not the library's."""
    holder = op.resolve() if isinstance(op, CallLike) else op
    provenance = holder.properties.get("provenance") if isinstance(holder, Operation) else None
    return provenance.data if isinstance(provenance, ProvenanceAttr) else None


def _library_operator(op: Any) -> Operator | None:
    is_applied = isinstance(op, graph.ApplyOp) and op.definition is None
    return LIBRARY.get(op.operator.data) if is_applied else None


def operator_name(op: Any) -> str | None:
    """The name of the operator that an op applies, or of the kernel that it calls, or None."""
    if isinstance(op, graph.ApplyOp):
        return op.operator.data
    if not isinstance(op, CallLike):
        return None
    return provenance.name if (provenance := _provenance_of(op)) else op.callee_name


def options_of(op: Any) -> dict[str, Any]:
    """An operator's arguments that are not tensors, with the library's defaults filled in."""
    if not isinstance(op, graph.ApplyOp):
        return {}
    options = dict(op.options.data.items)
    operator = _library_operator(op)
    if operator is None:
        return options
    operands: Any = op.operands
    filled = operator.arguments_from(operands, op.options.data)
    parameters = operator.signature.parameters.values()
    omitted = (x for x in parameters if x.default is not x.empty and x.name not in filled)
    return {x.name: x.default for x in omitted} | options


@dataclass(frozen=True)
class MatchedTensor:
    """What the test in `Pattern.where` is given: a tensor, and the operator that computes it."""

    dtype: DType
    shape: Shape
    values: np.ndarray | None
    """Its elements if it is a constant, and otherwise None."""
    operator: str | None
    options: Mapping[str, Any]
    inputs: tuple[TensorSpec, ...]

    @staticmethod
    def of(value: SSAValue) -> MatchedTensor:
        spec, owner = spec_of(value), value.owner
        inputs = tuple(map(spec_of, owner.operands)) if isinstance(owner, Operation) else ()
        values = graph.constant_value(value)
        return MatchedTensor(
            spec.dtype, spec.shape, values, operator_name(owner), options_of(owner), inputs
        )


@dataclass(frozen=True)
class Match:
    refusals: dict[Any, str] = field(default_factory=dict)
    """Why each op failed to match, for the report. All attempts share this dictionary."""
    bindings: Mapping[Pattern, SSAValue] = field(default_factory=dict)
    inputs: tuple[SSAValue, ...] = ()
    ops: tuple[Operation, ...] = ()
    """The matched ops, each after its operands, so that the root is last."""


class Pattern(ABC):
    """A description of operators to look for in a graph, made by `op`, `wildcard` and `constant`.

    `a | b` matches either, and prefers `a`. If one pattern object is used twice, both uses must
    match the same tensor.
    """

    def __or__(self, other: Pattern) -> Pattern:
        """The first of the two that matches."""
        return _Either((self, checked(other)))

    def maybe(self, operator: Any, *others: Pattern) -> Pattern:
        """Matches `operator(self, *others)` if that is there, and otherwise this pattern alone."""
        return op(operator, self, *others) | self

    def where(
        self,
        test: Callable[[MatchedTensor], Any] | None = None,
        /,
        *,
        dtype: Any = None,
        rank: int | None = None,
        shape: Sequence[Any] | None = None,
        **options: Any,
    ) -> Pattern:
        """Matches only if the tensor has this dtype, rank or shape, and its operator these options.

        `dtype` may be a tuple of choices. In `shape`, None is any size. `test` is called with an
        object that has the `dtype`, `shape`, `values`, `operator`, `options` and `inputs`, and says
        whether to match.
        """
        dtypes = [
            *map(
                DType.of,
                dtype if isinstance(dtype, tuple | list) else [dtype] * (dtype is not None),
            )
        ]

        def objection(node: MatchedTensor) -> str | None:
            if dtypes and node.dtype not in dtypes:
                return f"it needs {' or '.join(map(str, dtypes))}, and not {node.dtype}"
            if rank is not None and len(node.shape) != rank:
                return f"it needs rank {rank}, and not {format_shape(node.shape)}"
            if shape is not None and not _has_shape(node.shape, shape):
                return f"it needs the shape {list(shape)}, and not {format_shape(node.shape)}"
            for name, wanted in options.items():
                if name not in node.options:  # it may be an operand, which `None` must not match
                    return f"it needs {name}={wanted!r}, and has no such option"
                found = node.options[name]
                if found != (tuple(wanted) if isinstance(wanted, list) else wanted):
                    return f"it needs {name}={wanted!r}, and not {found!r}"
            return None if test is None or test(node) else "its test says no"

        return _Where(self, objection)

    def matches(
        self, value: SSAValue, match: Match, user: Operation | None = None
    ) -> Iterator[Match]:
        """Yields each way in which it matches a value, as `match` extended, the preferred first."""
        if self not in match.bindings:
            for found in self._extend(value, match, user):
                yield replace(found, bindings={**found.bindings, self: value})
        elif match.bindings[self] is value:
            yield match

    @abstractmethod
    def _extend(self, value: SSAValue, match: Match, user: Operation | None) -> Iterator[Match]: ...

    def operators(self) -> Iterator[_Op]:
        """Yields each `op` pattern inside it, outermost first."""
        return iter(())


def _has_shape(shape: Shape, wanted: Sequence[Any]) -> bool:
    return len(shape) == len(wanted) and all(
        b is None or a == b for a, b in zip(shape, wanted, strict=True)
    )


def checked(pattern: Any) -> Pattern:
    if not isinstance(pattern, Pattern):
        raise CompileError(f"expected a pattern, such as pattern.op('matmul'), but got {pattern!r}")
    return pattern


@dataclass(frozen=True, eq=False)
class _Leaf(Pattern):
    def _extend(self, value: SSAValue, match: Match, user: Operation | None) -> Iterator[Match]:
        yield replace(match, inputs=(*match.inputs, value))


@dataclass(frozen=True, eq=False)
class _Either(Pattern):
    choices: tuple[Pattern, ...]

    def _extend(self, value: SSAValue, match: Match, user: Operation | None) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.matches(value, match, user)

    def operators(self) -> Iterator[_Op]:
        return (each for choice in self.choices for each in choice.operators())


@dataclass(frozen=True, eq=False)
class _Where(Pattern):
    inner: Pattern
    objection: Callable[[MatchedTensor], str | None]

    def _extend(self, value: SSAValue, match: Match, user: Operation | None) -> Iterator[Match]:
        for found in self.inner.matches(value, match, user):
            if not (reason := self.objection(MatchedTensor.of(value))):
                yield found
            elif value.owner in found.ops:
                match.refusals.setdefault(value.owner, reason)
            else:
                match.refusals.setdefault(user, f"of an input, {reason}")

    def operators(self) -> Iterator[_Op]:
        return self.inner.operators()


@dataclass(frozen=True, eq=False)
class _Op(Pattern):
    name: str | None
    operands: tuple[Pattern, ...]
    source: Operator | TypedFunction | None
    """The operator or the kernel itself, unless only its name was given."""

    def is_applied_by(self, op: Operation) -> bool:
        """Whether an op applies this very operator or kernel, and not another of its name."""
        if self.source is None:
            return self.name in (None, operator_name(op))
        if (library := _library_operator(op)) or LIBRARY.get(self.source.name) is self.source:
            return library is self.source
        provenance = _provenance_of(op)
        return provenance.is_from(self.source) if provenance else operator_name(op) == self.name

    def _extend(self, value: SSAValue, match: Match, user: Operation | None) -> Iterator[Match]:
        owner, name = value.owner, operator_name(value.owner)
        if name is None or not isinstance(owner, Operation):
            return
        if not self.is_applied_by(owner):
            if name == self.name:
                match.refusals.setdefault(owner, f"it is another {name} than the pattern's")
            return
        given = tuple(owner.operands)
        if not self.operands:
            found = [replace(match, inputs=match.inputs + given)]
        elif len(given) != len(self.operands):
            match.refusals.setdefault(
                owner, f"it takes {len(self.operands)} tensors, and not {len(given)}"
            )
            return
        else:
            library = _library_operator(owner)
            orders = [given, given[::-1]] if library and library.is_commutative else [given]
            found = (
                x for order in orders for x in self._operands(self.operands, order, match, owner)
            )
        for each in found:
            yield each if owner in each.ops else replace(each, ops=(*each.ops, owner))

    def _operands(
        self, patterns: Sequence[Pattern], values: Sequence[SSAValue], match: Match, user: Operation
    ) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for found in patterns[0].matches(values[0], match, user):
            yield from self._operands(patterns[1:], values[1:], found, user)

    def operators(self) -> Iterator[_Op]:
        yield self
        yield from (each for operand in self.operands for each in operand.operators())


def wildcard() -> Pattern:
    """A pattern that matches any tensor, which becomes an input of the match."""
    return _Leaf()


def constant() -> Pattern:
    """A pattern that matches a constant tensor, which becomes an input of the match."""
    return _Where(_Leaf(), lambda node: "it needs a constant" if node.values is None else None)


def op(operator: Any = None, *operands: Pattern) -> Pattern:
    """A pattern that matches an operator or a kernel whose operands match `operands`.

    `operator` is the operator or kernel itself, its name, or None for any. A name that the library
    has means the library's operator. With no `operands`, any operands match. `add`, `multiply` and
    the other commutative operators match with their operands in either order.
    """
    if isinstance(operator, str):
        operator = (
            vars(ops).get(operator) if isinstance(vars(ops).get(operator), Operator) else operator
        )
    if not isinstance(operator, str | Operator | TypedFunction | None):
        raise CompileError(f"expected an operator or its name, but got {operator!r}")
    name = operator.name if isinstance(operator, Operator | TypedFunction) else operator
    return _Op(name, tuple(map(checked, operands)), None if isinstance(operator, str) else operator)


def check_operators(pattern: Any, known: set[str]) -> None:
    for each in checked(pattern).operators():
        if each.source is None and each.name not in (None, *known):
            close = difflib.get_close_matches(each.name or "", known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise CompileError(f"a pattern names the unknown operator {each.name!r}{hint}")


def known_operators(module: ModuleOp, library: Library) -> set[str]:
    return {*library, *filter(None, map(operator_name, module.walk()))}
