"""Evaluates a kernel's expressions: to Python constants where it can, else scalars and tensors."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from ...dialects.locations import describe
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError, LaminaError
from ...support.sizes import Size, Symbolic, Variable
from .. import scalar
from ..graph import Graph
from ..operator import Operator, tensors_in
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor, as_index
from . import chains, numbers, prelude
from .functions import METHODS, call_function, call_method, new_array
from .iteration import lookup
from .joins import Choice
from .merges import Outcome, is_array, merged_value
from .numbers import RunTimeValue, as_weak, common_type, is_python_value, is_scalar, is_weak
from .operators import KernelTracer, converted
from .printing import Field, Text, pieces
from .source import KernelSource, unsupported
from .subscripts import Subscripts
from .variables import Variables

_MAX_UNROLLED = 256
_OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "subtract"),
    ast.Mult: (operator.mul, "multiply"),
    ast.Div: (operator.truediv, "divide"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "power"),
    ast.MatMult: (operator.matmul, "matmul"),
    ast.BitAnd: (operator.and_, "bitwise_and"),
    ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"),
    ast.LShift: (operator.lshift, "left_shift"),
    ast.RShift: (operator.rshift, "right_shift"),
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
    ast.USub: (operator.neg, "negative"),
    ast.UAdd: (operator.pos, "copy"),
    ast.Invert: (operator.invert, "invert"),
}
_ON_CONSTANTS: dict[type[ast.AST], Callable[[Any, Any], bool]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_ATTRIBUTES = ("shape", "dtype", "ndim", "size", "T", "mT")


@runtime_checkable
class _Callable(Protocol):
    """A kernel, a C function or a `Builtin`."""

    def call_from_kernel(
        self, evaluator: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any: ...


@dataclass(frozen=True)
class _Method:
    owner: Any
    name: str


class Inline(Protocol):
    def __call__(
        self, caller: Evaluator, function: Any, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> Any:
        """Translates a function in place of a call of it."""


@dataclass(frozen=True)
class Frame:
    """One function that is being translated."""

    source: KernelSource
    inline: Inline
    caller: Frame | None = None
    dims: Mapping[Variable, Size] = field(default_factory=dict)
    """The sizes that the call has given to its dims."""
    site: Hashable = None
    """The functions and the types of arguments that lead to it."""

    def chain(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Evaluator:
    def __init__(self, frame: Frame, tracer: KernelTracer) -> None:
        self.frame, self.source, self.tracer, self.emitter = (
            frame,
            frame.source,
            tracer,
            tracer.emitter,
        )
        self.variables = Variables(tracer, self.source.liveness, frame.site)
        self.subscripts = Subscripts(self)
        self._ready: dict[ast.expr, Any] = {}
        """Operands that were evaluated ahead of the node that holds them."""

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Gives this node's line to the ops and the errors that arise inside."""
        if self.source.function.__module__ == prelude.__name__:  # the user's line says more
            yield
            return
        emitter, line = self.emitter, self.source.line(node)
        outer = emitter.location, emitter.source_line
        emitter.location, emitter.source_line = self.source.location(node), line
        try:
            try:
                yield
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise CompileError(str(error)) from error  # from Python's work on constants
            except RecursionError:
                raise CompileError("this nests too deeply; give some of its parts names") from None
        except LaminaError as error:
            if error.place is None:
                error.place = describe(self.source.location(node))
                error.message = f"{error.message}\n    {line}\n    {self.source.caret(node)}"
            raise
        finally:
            emitter.location, emitter.source_line = outer

    def __call__(self, node: ast.expr) -> Any:
        if node not in self._ready:
            for each in chains.evaluation_order(node):
                self._ready[each] = self._evaluate(each)
        return self._ready.pop(node)

    def _evaluate(self, node: ast.expr) -> Any:
        with self.at(node):
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            if method is None:
                raise unsupported(node)
            return self._lifted(method(node))

    def _lifted(self, value: Any) -> Any:
        """Turns a symbolic size into a scalar, and a constant weak integer into a Python one."""
        if isinstance(value, Symbolic):
            if unbound := value.variables - self.emitter.bound_names:
                raise CompileError(
                    f"no parameter has the size {min(unbound)}; make it a dimension of one"
                )
            return as_scalar(value)
        if isinstance(value, Scalar) and value.weak and isinstance(value.size, int):
            return value.size
        return tuple(map(self._lifted, value)) if type(value) is tuple else value

    def as_tensor(self, value: Any) -> Any:
        """A NumPy array as a constant tensor. Any other value stays as it is."""
        if isinstance(value, Choice):
            raise CompileError(f"give a name to this result first, since it is {value}")
        return self.tracer.as_tensor(value)

    def readable(self, value: Any) -> Any:
        """The same for a value that is only read, so that a copy will do."""
        return value.copied() if isinstance(value, Choice) else self.as_tensor(value)

    def as_array(self, value: Any) -> Any:
        """The same, but a list becomes an array too."""
        if isinstance(value, tuple | list):
            return as_index(list(value)) if is_python_value(value) else new_array(self, value)
        return self.readable(value)

    # Names and literals

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        if node.id in self.variables.values or self.source.is_local(node.id):
            return self.variables.read(node.id)
        return self._from_outside(self.source.captured(node.id))

    def _from_outside(self, value: Any) -> Any:
        """Gives the dims in a constant the sizes that they have in this call."""
        if type(value) is tuple:
            return tuple(map(self._from_outside, value))
        if not isinstance(value, Symbolic):
            return value
        if unbound := value.variables.difference(self.frame.dims):
            raise CompileError(
                f"no parameter has the size {min(unbound)}; make it a dimension of one"
            )
        return sizes.substitute(value, self.frame.dims)

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.each(node.elts))

    def _list(self, node: ast.List) -> list[Any]:
        return self.each(node.elts)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        """A comprehension is unrolled, so it must go over a tuple or a constant range."""
        clause, *others = node.generators
        items, values, results = self(clause.iter), self.variables.values, []
        if others or clause.ifs or not isinstance(items, tuple | list | range):
            raise unsupported(node)
        if len(items) > _MAX_UNROLLED:
            raise unsupported(node)
        self.tracer.settle()
        for item in items:
            self.variables.values = values | _matched(clause.target, item)
            results.append(self(node.elt))
        self.variables.values = values
        return results

    _generatorexp = _listcomp

    def _joinedstr(self, node: ast.JoinedStr) -> str | Text:
        parts: list[str | Field] = []
        for each in node.values:
            if isinstance(each, ast.FormattedValue):
                conversion = chr(each.conversion) if each.conversion >= 0 else ""
                if not isinstance(spec := self(each.format_spec) if each.format_spec else "", str):
                    raise CompileError("a format must be a constant")
                parts += pieces(self.readable(self(each.value)), conversion, spec)
            else:
                parts.append(self(each))
        return (
            Text(tuple(parts))
            if any(isinstance(x, Field) for x in parts)
            else "".join(map(str, parts))
        )

    def each(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += tuple(self(node.value)) if isinstance(node, ast.Starred) else [self(node)]
        return values

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self(part) for part in (node.lower, node.upper, node.step)))

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self(node.value), node.attr
        if isinstance(owner, Choice) and name in (
            "shape",
            "size",
            "sum",
            "mean",
            "max",
            "min",
            "copy",
        ):
            owner = owner.copied()
        if name in METHODS and not isinstance(owner, Scalar):
            owner = self.as_tensor(owner)
        if not isinstance(owner, Tensor | Scalar | Choice):
            return self._from_outside(getattr(owner, name))
        if name in (METHODS if isinstance(self.as_tensor(owner), Tensor) else ["astype"]):
            return _Method(owner, name)
        if name not in (_ATTRIBUTES if isinstance(owner, Tensor) else ["dtype"]):
            raise CompileError(f"in a kernel, an array or a scalar has no attribute {name!r}")
        return getattr(owner, name)

    # Operators

    def _binop(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self(node.left), self(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.operate(node.op, self(node.operand))
        test = self.truth(self(node.operand))
        return not test if isinstance(test, bool) else as_weak(~test, DType.bool)

    def operate(self, kind: ast.AST, *operands: Any) -> Any:
        if type(kind) in _ON_CONSTANTS and (is_python_value(operands) or operands[1] is None):
            return _ON_CONSTANTS[type(kind)](*operands)
        if type(kind) not in _OPERATORS:
            raise unsupported(kind)
        function, name = _OPERATORS[type(kind)]
        if is_python_value(operands):
            return function(*operands)
        if any(isinstance(x, tuple | list) for x in operands) and not any(map(is_array, operands)):
            return self._on_tuples(kind, *operands)
        if name == "remainder" and is_weak(operands[0]) and _is_constant(operands[1], 2**64):
            if operands[0].dtype.kind != "f":
                return as_weak(operands[0], DType.u64)
        if name == "copy" and is_weak(operands[0]):  # unary plus, which makes a truth value 0 or 1
            name, operands = "multiply", (*operands, 1)
        return self.apply(self.tracer.library[name], *operands)

    def _on_tuples(self, kind: ast.AST, left: Any, right: Any = None) -> Any:
        if isinstance(kind, ast.Add | ast.Mult) and not any(
            isinstance(x, Scalar) for x in (left, right)
        ):
            return left + right if isinstance(kind, ast.Add) else left * right
        if not isinstance(kind, ast.Eq | ast.NotEq) or type(left) is not type(right):
            raise CompileError("a tuple takes only +, *, == and !=; make an array with np.array")
        tests = [self.operate(ast.Eq(), *pair) for pair in zip(left, right, strict=False)]
        same = functools.reduce(partial(self.operate, ast.BitAnd()), tests, len(left) == len(right))
        return self.operate(kind, same, True)

    def apply(self, function: Operator, /, *positional: Any, **named: Any) -> Any:
        """Applies an operator to scalars or arrays. A result of rank 0 becomes a scalar."""
        target = named.pop("out", None) if "out" not in function.signature.parameters else None
        operand = self.as_tensor if function.is_view else self.readable
        positional, named = (
            tuple(map(operand, positional)),
            {k: operand(v) for k, v in named.items()},
        )
        tensors = list(tensors_in((positional, named)))
        values = (*positional, *named.values())
        if function is self.tracer.library["full"]:  # its integer is a value, and not a size
            (shape, fill, *rest), named = _in_order(function, positional, named)
            fill = self.tracer.boxed(fill) if isinstance(fill, Scalar) else fill
            positional = shape, fill, *rest
        if function.is_pointwise:
            given, named = _in_order(function, positional, named)
            positional = tuple(numbers.operands(self.emitter, function.name, given))
        if function.is_pointwise and not tensors:
            result = function.function(*positional, **named)
            result = self.emitter.shortened(numbers.as_result(function.name, values, result))
        else:
            peers = tensors if function.is_pointwise else None
            result = function(
                *(self._argument(value, peers) for value in positional),
                **{name: self._argument(value, peers) for name, value in named.items()},
            )
        if target is not None:
            self.tracer.assign(target, result)
            return target
        return (
            result
            if function.is_view or function.name in ("empty", "empty_like")
            else self._unboxed(result)
        )

    def _argument(self, value: Any, peers: Sequence[Tensor] | None) -> Any:
        """Converts an operator's argument. An integer scalar becomes a size.

        For a pointwise operator, whose tensors are the `peers`, a scalar becomes a tensor of rank
        0.
        """
        if isinstance(value, tuple | list):
            return tuple(self._argument(each, peers) for each in value)
        if not isinstance(value, Scalar):
            return self.as_tensor(value)
        if value.constant is not None:
            return value.constant if value.weak or peers is None else value.dtype(value.constant)
        if value.dtype.kind in "iu" and peers is None:
            return self.emitter.size(value)
        if value.weak and peers and (value.dtype.kind == "f" or _any_floats(peers)):
            value = scalar.promote(value, *(peer.dtype(0) for peer in peers))[0]
        return self.tracer.boxed(value)

    def _unboxed(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(self._unboxed, result))
        if isinstance(result, Tensor) and not result.ndim:
            return self.tracer.arrays.load(self.tracer.array(result), ())
        return result

    def _call(self, node: ast.Call) -> Any:
        function, positional = self(node.func), self.each(node.args)
        named = self.keywords(node)
        if isinstance(function, _Method):
            return call_method(self, function.owner, function.name, positional, named)
        if issubclass(type(function), _Callable):  # and not a wrapper that forwards attributes
            return cast(_Callable, function).call_from_kernel(self, positional, named)
        if isinstance(function, Graph):
            return self._call_graph(function, positional, named)
        if isinstance(function, Operator):
            return self.apply(function, *positional, **named)
        return call_function(self, function, positional, named)

    def call(self, function: Any, /, *positional: Any, **named: Any) -> Any:
        """Translates a Python function, or a kernel, in place of a call of it."""
        return self.frame.inline(self, function, positional, named)

    def keywords(self, node: ast.Call) -> dict[str, Any]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("a kernel cannot pass arguments with **")
        return {keyword.arg or "": self(keyword.value) for keyword in node.keywords}

    def _call_graph(self, graph: Graph, positional: list[Any], named: dict[str, Any]) -> Any:
        wrapper = Operator(lambda *values: graph(**dict(zip(arguments, values, strict=True))))
        wrapper.name = graph.name
        target = named.pop("out", None) if "out" not in graph.signature.parameters else None
        arguments, types = graph.match(positional, named), graph.declared_types()
        for name, value in arguments.items():
            if isinstance(type := types.get(name), DType) and is_scalar(value):
                arguments[name] = self.tracer.boxed(
                    converted(value, type, f"{name} of {graph.name}")
                )
        return self.apply(wrapper, *arguments.values(), out=target)

    # Conditions

    def truth(self, value: Any) -> bool | Scalar:
        if isinstance(value, Tensor | RunTimeValue):
            raise CompileError(
                f"an array, {value}, is neither true nor false; use ops.any or ops.all"
            )
        return self.emitter.decide(value) if isinstance(value, Scalar) else bool(value)

    def _ifexp(self, node: ast.IfExp) -> Any:
        tests, values = chains.tests_and_bodies(node)
        return chains.select_first(self, tests, [partial(self, x) for x in values], self._choose)

    def _boolop(self, node: ast.BoolOp) -> Any:
        values = [partial(self, value) for value in node.values]
        return chains.short_circuit(self, values, is_and=isinstance(node.op, ast.And))

    def _compare(self, node: ast.Compare) -> Any:
        def rest(left: Any, position: int) -> Any:
            right = self(node.comparators[position])
            value = self.operate(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return value
            return self.logical(value, lambda: rest(right, position + 1), is_and=True)

        return rest(self(node.left), 0)

    def logical(self, first: Any, second: Callable[[], Any], *, is_and: bool) -> Any:
        if is_and:
            return self._choose(first, second, lambda: first)
        return self._choose(first, lambda: first, second)

    def _choose(self, condition: Any, *options: Callable[[], Any]) -> Any:
        """Evaluates only the option that the condition picks."""
        test = self.truth(condition)
        if isinstance(test, bool):
            return options[not test]()
        self.tracer.settle()
        arms, values = self.emitter.arms(test), []
        for arm, option in zip(arms, options, strict=True):
            with self.emitter.inside(arm):
                values.append(option())
                self.tracer.settle()
        if any(arm.block.first_op for arm in arms) or not all(map(is_scalar, values)):
            outcomes = [Outcome(value, self.emitter.quoted_line) for value in values]
            return merged_value(
                self.tracer, arms, outcomes, partial(self.emitter.add_branch, test, arms)
            )
        type = common_type(*values)
        if values[1] is condition and type.dtype is DType.bool:
            chosen = test & values[0]  # in this form, a test on sizes tells the facts something
        else:
            chosen = scalar.where(test, *(as_scalar(x).astype(type.dtype) for x in values))
        return self.emitter.shortened(replace(chosen, weak=type.weak))

    # Subscripts

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self(node.value), self(node.slice)
        if not isinstance(owner, Tensor | Choice):
            if is_python_value(key):
                return self._from_outside(owner[key])
            if isinstance(owner, tuple | list) and not any(
                isinstance(x, np.ndarray) for x in owner
            ):
                return lookup(self, owner)(key)
            owner = self.as_array(owner)
        return self.subscripts.read(self.as_tensor(owner), key)


def _matched(target: ast.expr, value: Any) -> dict[str, Any]:
    """The names of a comprehension's target, with their values."""
    if isinstance(target, ast.Name):
        return {target.id: value}
    if not isinstance(target, ast.Tuple | ast.List):
        raise unsupported(target)
    pairs = zip(target.elts, value, strict=True)
    return {name: each for pair in pairs for name, each in _matched(*pair).items()}


def _is_constant(value: Any, number: int) -> bool:
    return isinstance(value, int) and value == number


def _any_floats(tensors: Sequence[Tensor]) -> bool:
    return any(tensor.dtype.kind == "f" for tensor in tensors)


def _in_order(
    function: Operator, positional: Sequence[Any], named: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The same arguments, with as many as can be given by position."""
    if not named:
        return positional, named
    bound = function.signature.bind(*positional, **named)
    bound.apply_defaults()
    return bound.args, bound.kwargs
