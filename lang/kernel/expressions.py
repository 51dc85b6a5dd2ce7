"""Evaluates a kernel's expressions: to Python constants where it can, else scalars and tensors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from ...dialects.locations import describe
from ...support.dtypes import DType
from ...support.errors import CompileError, LaminaError
from ...support.sizes import LIMIT, Size, Symbolic
from ...support.sizes.facts import Condition
from .. import scalar
from ..graph import Graph
from ..operator import Operator, tensors_in
from ..scalar import Scalar, as_scalar, known_magnitudes
from ..tensor import Tensor, as_tensor
from . import chains, numbers
from .functions import call_function, is_python_value
from .numbers import as_weak, common_type, is_scalar, is_weak
from .operators import KernelTracer, converted
from .source import KernelSource, unsupported
from .sums import split_sum
from .variables import Variables, merge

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
_ATTRIBUTES = ("shape", "dtype", "ndim", "size", "T")
_METHODS = ("reshape", "transpose", "astype", "copy", "sum", "prod", "mean", "max", "min")


@runtime_checkable
class _Callable(Protocol):
    """A kernel or a C function."""

    def call_from_kernel(
        self, evaluator: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any: ...


@dataclass(frozen=True)
class _Method:
    owner: Tensor | Scalar
    name: str


class Evaluator:
    def __init__(self, source: KernelSource, tracer: KernelTracer, variables: Variables) -> None:
        self.source, self.tracer, self.variables = source, tracer, variables
        self.emitter = tracer.emitter
        self._arrays: dict[int, tuple[np.ndarray, Tensor]] = {}
        self._ready: dict[ast.expr, Any] = {}
        """Operands that were evaluated ahead of the node that holds them."""

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Gives this node's line to the ops and the errors that arise inside."""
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
                error.message = f"{error.message}\n    {line}"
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
        """Turns a NumPy array into a constant tensor, the same one each time that it is used."""
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in self._arrays:
            self._arrays[id(value)] = value, as_tensor(value)
        return self._arrays[id(value)][1]

    # Names and literals

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        if self.source.is_local(node.id):
            return self.variables.read(node.id)
        value = self.source.captured(node.id)
        if isinstance(value, Symbolic) and (unbound := value.variables - self.emitter.symbols):
            raise CompileError(
                f"no parameter has the size {min(unbound)}; make it a dimension of one"
            )
        return value

    def _tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(self.each(node.elts))

    _list = _tuple

    def each(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += tuple(self(node.value)) if isinstance(node, ast.Starred) else [self(node)]
        return values

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self(part) for part in (node.lower, node.upper, node.step)))

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self(node.value), node.attr
        if not isinstance(owner, Tensor | Scalar):
            return getattr(owner, name)
        if name in (_METHODS if isinstance(owner, Tensor) else ["astype"]):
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
        if name == "remainder" and is_weak(operands[0]) and _is_constant(operands[1], 2**64):
            if operands[0].dtype.kind != "f":
                return as_weak(operands[0], DType.u64)
        if name == "copy" and is_weak(operands[0]):  # unary plus, which makes a truth value 0 or 1
            name, operands = "multiply", (*operands, 1)
        return self.apply(self.tracer.library[name], *operands)

    def apply(self, function: Operator, /, *positional: Any, **named: Any) -> Any:
        """Applies an operator to scalars or arrays. A result of rank 0 becomes a scalar."""
        target = named.pop("out", None) if "out" not in function.signature.parameters else None
        positional = tuple(map(self.as_tensor, positional))
        named = {k: self.as_tensor(v) for k, v in named.items()}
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
        return result if function.is_view or function.name == "empty" else self._unboxed(result)

    def _argument(self, value: Any, peers: Sequence[Tensor] | None) -> Any:
        """Converts an operator's argument. An integer scalar becomes a size.

        For a pointwise operator, whose tensors are the `peers`, a scalar becomes a tensor of rank
        0.
        """
        if isinstance(value, tuple):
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
            if function.name in ("reshape", "transpose") and len(positional) > 1:
                positional = [tuple(positional)]
            function, positional = self.tracer.library[function.name], [function.owner, *positional]
        if issubclass(type(function), _Callable):  # and not a wrapper that forwards attributes
            return cast(_Callable, function).call_from_kernel(self, positional, named)
        if isinstance(function, Graph):
            return self._call_graph(function, positional, named)
        if isinstance(function, Operator):
            return self.apply(function, *positional, **named)
        return call_function(function, positional, named, self.tracer.library, self.apply)

    def keywords(self, node: ast.Call) -> dict[str, Any]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("a kernel cannot pass arguments with **")
        return {keyword.arg or "": self(keyword.value) for keyword in node.keywords}

    def _call_graph(self, graph: Graph, positional: list[Any], named: dict[str, Any]) -> Any:
        wrapper = Operator(lambda *tensors: graph(**dict(zip(arguments, tensors, strict=True))))
        wrapper.name = graph.name
        target = named.pop("out", None) if "out" not in graph.signature.parameters else None
        arguments, types = graph.match(positional, named), graph.parameter_types()
        for name, value in arguments.items():
            if isinstance(type := types[name], DType) and is_scalar(value):
                arguments[name] = self.tracer.boxed(
                    converted(value, type, f"{name} of {graph.name}")
                )
        return self.apply(wrapper, *arguments.values(), out=target)

    # Conditions

    def truth(self, value: Any) -> bool | Scalar:
        if isinstance(value, Tensor):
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
        if not all(map(is_scalar, values)):
            raise CompileError(
                "a choice at run time must be between scalars; for arrays, use ops.where"
            )
        if any(arm.block.first_op for arm in arms):
            cell = merge(self.emitter, arms, values)
            self.emitter.add_branch(test, arms)
            return cell.read(self.emitter)
        type = common_type(*values)
        if values[1] is condition and type.dtype is DType.bool:
            chosen = test & values[0]  # in this form, a test on sizes tells the facts something
        else:
            chosen = scalar.where(test, *(as_scalar(x).astype(type.dtype) for x in values))
        return self.emitter.shortened(replace(chosen, weak=type.weak))

    # Subscripts

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self(node.value), self(node.slice)
        if not isinstance(owner, Tensor):
            if is_python_value(key):
                return owner[key]
            if not is_python_value(owner):
                raise CompileError("a tuple of values from run time needs a constant index")
            owner = self.as_tensor(np.asarray(owner))
        return self.read(owner, key)

    def read(self, owner: Tensor, key: Any) -> Any:
        if (indices := element_key(owner, key)) is not None:
            return self.tracer.arrays.load(self.tracer.array(owner), indices)
        return self.view(owner, key)

    def view(self, owner: Tensor, key: Any) -> Tensor:
        def as_option(index: Any) -> Any:
            if isinstance(index, slice):
                return self._bounds(index)
            if isinstance(index, Scalar):
                return self.emitter.position(index)
            return list(index) if isinstance(index, tuple) else self.as_tensor(index)

        return owner.subscript(tuple(map(as_option, key if isinstance(key, tuple) else (key,))))

    def _bounds(self, key: slice) -> slice:
        """Converts a slice's bounds to sizes.

        In `a[n : n + 4]` both bounds get one variable, so that the length is known to be 4.
        """

        def bound(value: Any) -> Size | None:
            return None if value is None else self.emitter.saturated(value)

        start, step = bound(key.start), bound(key.step)
        if isinstance(key.start, Scalar) and isinstance(key.stop, Scalar):
            (first, data), (last, other) = split_sum(key.start), split_sum(key.stop)
            gap = last - first
            # Where one bound wraps and the other does not, both readings give an empty slice.
            if (
                start is not None
                and data is not None
                and other is not None
                and (data.expr, data.dtype) == (other.expr, other.dtype)
                and known_magnitudes().of(gap) <= 2 * LIMIT
                and self.tracer.facts.proves(Condition(gap * (1 if step is None else step)))
            ):
                return slice(start, start + gap, step)
        return slice(start, bound(key.stop), step)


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


def element_key(owner: Tensor, key: Any) -> tuple[Any, ...] | None:
    """The indices, if they pick one element."""
    indices = key if isinstance(key, tuple) else (key,)
    return indices if len(indices) == owner.ndim and all(map(is_scalar, indices)) else None
