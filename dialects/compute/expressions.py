"""Scalar expressions: the body of a compute op, as an immutable graph.

Equal expressions are one object, so comparing and hashing take constant time and common
parts are shared. Dtypes here are signless.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from typing import Any, ClassVar, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute

from ...support import sizes
from ...support.caching import cached_property
from ...support.dtypes import DType
from ...support.process.forks import free_in_child
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Condition, Facts
from .. import primitives
from ..primitives import ANDI, EQ, SELECT, SLE, Primitive
from ..scalars import array_attr, attr_array


class _Interned(type):
    _live: ClassVar[WeakValueDictionary[Hashable, Any]] = WeakValueDictionary()
    _adding = free_in_child()

    def __call__(cls, *positional: Any, **named: Any) -> Any:
        # A call that gives every field in order finds a known node without making another.
        if not named and (known := cls._live.get((cls, *positional))) is not None:
            return known
        node = super().__call__(*positional, **named)
        key = (cls, *vars(node).values())
        if len(key) > len(positional) + 1 and (known := cls._live.get(key)) is not None:
            return known
        # Other threads see the node as soon as it is in the table, so it is finished first.
        object.__setattr__(node, "variables", node.find_variables())
        with cls._adding:
            return cls._live.setdefault(key, node)


class Expr(metaclass=_Interned):
    dtype: DType
    variables: frozenset[Variable]
    """The sizes and indices that it uses and does not bind."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self

    def own_sizes(self) -> tuple[Size, ...]:
        return ()

    def with_sizes(self, function: Callable[[Size], Size]) -> Expr:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(cast(Any, self)))

    def find_variables(self) -> frozenset[Variable]:
        found = sizes.variables(*self.own_sizes())
        for operand in self.operands:
            if not operand.variables <= found:
                found = found | operand.variables if found else operand.variables
        return found

    @cached_property
    def descendants(self) -> tuple[Expr, ...]:
        """The nodes under it, each once and after its operands."""
        return tuple(_postorder(self, None))[:-1]


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """A constant scalar."""

    dtype: DType
    raw: bytes
    """Its bytes. Unlike a number, they tell 0.0 from -0.0, and make NaN equal to itself."""

    @staticmethod
    def of(value: Any, dtype: DType) -> Literal:
        return (_integer_literal if type(value) is int else _literal)(value, dtype)

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.raw, self.dtype.numpy).reshape(())

    @property
    def value(self) -> Any:
        return self.array.item()

    @property
    def in_container(self) -> Literal:
        """The same bits, with the dtype that holds them in LLVM."""
        return Literal(self.dtype.container, self.raw)


def _literal(value: Any, dtype: DType) -> Literal:
    with np.errstate(all="ignore"):
        return Literal(dtype.signless, np.asarray(value).astype(dtype.numpy).tobytes())


_integer_literal = lru_cache(maxsize=1024)(_literal)
"""Equal floats may differ in their bits, so only integers can be looked up."""


@lru_cache(maxsize=1024)
def literal_attr(literal: Literal) -> IntegerAttr | FloatAttr:
    return array_attr(literal.array)


def attr_literal(attr: Attribute) -> Literal:
    array = attr_array(attr)
    return Literal(DType.of(array.dtype), array.tobytes())


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """The value of a size or index expression."""

    size: Size
    dtype: DType = DType.i64

    def own_sizes(self) -> tuple[Size, ...]:
        return (self.size,)

    def with_sizes(self, function: Callable[[Size], Size]) -> Expr:
        return Index(function(self.size), DType.i64)


@dataclass(frozen=True, eq=False)
class Given(Expr):
    """A value that the IR has computed already."""

    dtype: DType
    value: Any


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element of a tensor or a buffer. Where the guard fails, it reads nothing and is `fill`."""

    dtype: DType
    source: Any
    indices: tuple[Size | Expr, ...]
    """One for each dimension: a size, or an `Expr` if the index depends on data."""
    guard: tuple[Condition, ...] = ()
    fill: Literal | None = None

    @cached_property
    def operands(self) -> tuple[Expr, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return tuple([index for index in self.indices if isinstance(index, Expr)])

    @cached_property
    def direct_indices(self) -> tuple[Size, ...]:
        """The indices, with 0 for those that depend on data."""
        return tuple([0 if isinstance(index, Expr) else index for index in self.indices])

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        if operands == self.operands:
            return self
        new = iter(operands)
        indices = tuple(next(new) if isinstance(x, Expr) else x for x in self.indices)
        return Load(self.dtype, self.source, indices, self.guard, self.fill)

    def own_sizes(self) -> tuple[Size, ...]:
        return (*self.direct_indices, *[condition.size for condition in self.guard])

    def with_sizes(self, function: Callable[[Size], Size]) -> Expr:
        indices = tuple([x if isinstance(x, Expr) else function(x) for x in self.indices])
        guard = tuple([each.map(function) for each in self.guard])
        if indices == self.indices and guard == self.guard:
            return self
        return Load(self.dtype, self.source, indices, guard, self.fill)

    def guarded(self, guard: Iterable[Condition]) -> Load:
        """The same load under another guard. The fill stays, or else is zero."""
        guard = tuple(guard)
        fill = (self.fill or Literal.of(0, self.dtype)) if guard else None
        return Load(self.dtype, self.source, self.indices, guard, fill)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A primitive, applied to other expressions."""

    dtype: DType
    primitive: Primitive
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self if operands == self.arguments else Apply(self.dtype, self.primitive, operands)


def apply(primitive: Primitive, *arguments: Expr) -> Expr:
    """Applies a primitive whose result's dtype follows from its arguments, unlike a conversion."""
    (dtype,) = primitive.types.results(*(argument.dtype for argument in arguments))
    return Apply(dtype, primitive, arguments)


def holds(conditions: Iterable[Condition]) -> Expr:
    tests = [apply(EQ if c.exact else SLE, Index(0), Index(c.size)) for c in conditions]
    result = tests.pop() if tests else Literal.of(True, DType.bool)
    for test in tests:
        result = apply(ANDI, test, result)
    return result


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """Combines `body` over all the axes, in any order."""

    dtype: DType
    combiner: Primitive
    axes: tuple[Axis, ...]
    body: Expr

    @property
    def identity(self) -> Literal:
        return identity(self.combiner, self.dtype)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.body,)

    @property
    def is_rectangular(self) -> bool:
        """Whether its extents are the same wherever it is evaluated."""
        return not any(x.is_index for x in sizes.variables(*self.own_sizes()))

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Reduce(self.dtype, self.combiner, self.axes, operands[0])

    def own_sizes(self) -> tuple[Size, ...]:
        return tuple(axis.extent for axis in self.axes)

    def with_sizes(self, function: Callable[[Size], Size]) -> Expr:
        def image(axis: Axis) -> Axis:
            return Axis(
                sizes.as_variable(function(axis.index)) or axis.variable, function(axis.extent)
            )

        return Reduce(self.dtype, self.combiner, tuple(map(image, self.axes)), self.body)

    def find_variables(self) -> frozenset[Variable]:
        return super().find_variables().difference(axis.variable for axis in self.axes)


def identity(combiner: Primitive, dtype: DType) -> Literal:
    assert combiner.identity is not None
    return Literal.of(combiner.identity(dtype.bits), dtype)


@dataclass(frozen=True, eq=False)
class Check(Expr):
    """Gives `value`, or ends the program with `message` if `passed` is false."""

    dtype: DType
    passed: Expr
    value: Expr
    message: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.passed, self.value)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Check(self.dtype, operands[0], operands[1], self.message)


# Traversal

E = TypeVar("E", bound=Expr)


def postorder(root: Expr, skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each node once, after its operands. The operands of a node that `skip` picks are left out."""
    return _postorder(root, skip) if skip else iter((*root.descendants, root))


def _postorder(root: Expr, skip: Callable[[Expr], bool] | None) -> Iterator[Expr]:
    seen: set[Expr] = set()
    stack = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            if (skip and skip(node)) or not (operands := node.operands):
                yield node
            else:
                stack.append((node, True))
                stack += [(operand, False) for operand in reversed(operands)]


def find(root: Expr, kind: type[E]) -> list[E]:
    return [node for node in postorder(root) if isinstance(node, kind)]


def outer_reductions(root: Expr) -> list[Reduce]:
    nodes = postorder(root, lambda node: isinstance(node, Reduce))
    return [node for node in nodes if isinstance(node, Reduce)]


def rewrite(root: Expr, function: Callable[[Expr], Expr]) -> Expr:
    """Applies `function` to each node, once its operands have been rewritten."""
    images: dict[Expr, Expr] = {}
    for node in postorder(root):
        if (old := node.operands) and (new := tuple([images[x] for x in old])) != old:
            images[node] = function(node.with_operands(new))
        else:
            images[node] = function(node)
    return images[root]


def replace_node(root: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(root, lambda node: new if node is old else node)


def map_loads(root: Expr, function: Callable[[Load], Expr]) -> Expr:
    return rewrite(root, lambda node: function(node) if isinstance(node, Load) else node)


def substitute(root: Expr, values: Mapping[Variable, Size]) -> Expr:
    """Replaces variables. An axis of a reduction may be renamed this way too."""

    def image(node: Expr) -> Expr:
        if isinstance(node, Reduce) or not node.variables.isdisjoint(values):
            return node.with_sizes(lambda size: sizes.substitute(size, values))
        return node

    return rewrite(root, image) if values else root


def specialize(
    root: Expr, point: Mapping[Variable, int], guard: tuple[Condition, ...] = ()
) -> Expr:
    """Substitutes numbers for indices, and keeps only the chosen side of each select they decide.

    Each load that uses one of those indices also gets the `guard`.
    """

    def image(node: Expr) -> Expr:
        if node.variables.isdisjoint(point):
            return node
        if isinstance(node, Apply) and node.primitive is SELECT:
            match test := image(node.arguments[0]):
                case Apply(primitive=primitives.EQ, arguments=(Index(int(a)), Index(int(b)))):
                    return image(node.arguments[1 if a == b else 2])
                case _:
                    return node.with_operands((test, *map(image, node.arguments[1:])))
        node = node.with_operands(tuple(map(image, node.operands)))
        node = node.with_sizes(lambda size: sizes.substitute(size, point))
        return node.guarded(node.guard + guard) if isinstance(node, Load) else node

    image = cache(image)
    return image(root)


def simplify(root: Expr, facts: Facts) -> Expr:
    """Simplifies indices, and drops the guards and one-step reductions that `facts` settle."""

    def image(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            once = {axis.variable: 0 for axis in node.axes if axis.extent == 1}
            axes = [
                Axis(axis.variable, facts.simplify(sizes.substitute(axis.extent, once)))
                for axis in node.axes
                if axis.variable not in once
            ]
            body = simplify(substitute(node.body, once), inside(facts, axes))
            return Reduce(node.dtype, node.combiner, tuple(axes), body) if axes else body
        node = node.with_operands(tuple([images[x] for x in node.operands]))
        node = node.with_sizes(facts.simplify)
        if isinstance(node, Load) and node.fill:
            if any(map(facts.refutes, node.guard)):
                return node.fill
            return node.guarded(facts.simplify_all(node.guard))
        return node

    images: dict[Expr, Expr] = {}
    for node in postorder(root, lambda node: isinstance(node, Reduce)):
        images[node] = image(node)
    return images[root]


def check_only_where(root: Expr, condition: Expr) -> Expr:
    """Lets the checks inside `root` fail only where `condition` holds."""

    def relax(node: Expr) -> Expr:
        if not isinstance(node, Check):
            return node
        passed = apply(SELECT, condition, node.passed, Literal.of(True, DType.bool))
        return replace(node, passed=passed)

    return rewrite(root, relax)
