"""Which sizes an attribute uses and an op binds.

Sizes are not SSA values, so xDSL cannot follow them. These two interfaces let substitution and
the verifier reach every one, in an op of any dialect.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from xdsl.dialects import builtin
from xdsl.ir import Attribute, BlockArgument, Operation, ParametrizedAttribute
from xdsl.rewriter import Rewriter

from ...support import sizes
from ...support.caching import cached_property
from ...support.sizes import Size, Variable
from ..shortcuts import walk

SizeMap = Callable[[Size], Size]
Renaming = Callable[[Variable], Variable]
A = TypeVar("A", bound=Attribute)


class UsesSizes:
    """The interface of a type or an attribute that holds sizes in its Python data.

    One that only holds other attributes needs no interface, since those are searched.
    """

    @abstractmethod
    def with_sizes(self, function: SizeMap) -> Self:
        """A copy, with `function` applied to each size in it."""

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The variables that its sizes use, in order of first appearance."""
        found: dict[Variable, None] = {}

        def collect(size: Size) -> Size:
            found.update(dict.fromkeys(sorted(sizes.variables(size))))
            return size

        self.with_sizes(collect)
        return tuple(found)

    def substitute(self, values: Mapping[Variable, Size]) -> Self:
        """A copy in which these values take the place of their variables."""
        if values.keys().isdisjoint(self.variables):
            return self
        return self.with_sizes(lambda size: sizes.substitute(size, values))


class Binding(NamedTuple):
    """A variable that an op binds, with its extent if it is a loop's index."""

    variable: Variable
    """The symbol or the index."""
    extent: Size | None = None
    """If this is not None, the variable takes each value from 0 to `extent - 1`."""


class Declaration:
    """The interface of an attribute that lists the variables which an op binds."""

    @property
    @abstractmethod
    def bindings(self) -> Sequence[Binding]:
        """The variables that it lists, in order, each with its extent if it has one."""

    @abstractmethod
    def renamed(self, rename: Renaming) -> Self:
        """A copy that declares other names. The uses of the variables stay as they are."""


class BindsSizes(Operation):
    """The interface of an op that binds variables, as a loop binds its index.

    They are visible in the op's regions. If it has none, they are visible in the ops after it.
    """

    DECLARATIONS: ClassVar[tuple[str, ...]]
    """The names of the properties that list the variables, each of which is a `Declaration`.

    An extent may use the variables that are listed before it.
    """

    @property
    def bound(self) -> list[Binding]:
        """All the variables that it binds, in order."""
        return [each for key in self.DECLARATIONS for each in self._declaration(key).bindings]

    def rename_bound(self, rename: Renaming) -> None:
        """Renames the variables where it declares them, and not where they are used."""
        for key in self.DECLARATIONS:
            self.properties[key] = self._declaration(key).renamed(rename)

    def _declaration(self, key: str) -> Any:
        return self.properties[key]


class FindsSizes(Operation):
    """The interface of an op that gives some of its function's symbols their values, from data.

    The function declares them, since its results' types may use them.
    """

    @property
    @abstractmethod
    def names(self) -> Sequence[Variable]: ...


def bound_by(op: Operation) -> Sequence[Binding]:
    return cast(BindsSizes, op).bound if _binds_sizes(type(op)) else ()


@cache
def _binds_sizes(kind: type[Operation]) -> bool:
    return issubclass(kind, BindsSizes)


_NO_SIZES = (builtin.IntegerType, builtin.IntegerAttr, builtin.FloatAttr, builtin.SymbolRefAttr)
"""Common attributes that cannot hold a size, and so are not searched."""


@cache
def _children(kind: type[Attribute]) -> Callable[[Any], Iterable[Attribute]] | None:
    """How to find the attributes inside one of a class. None if it holds none."""
    if issubclass(kind, builtin.ArrayAttr):
        return lambda array: array.data
    if issubclass(kind, builtin.DictionaryAttr):
        return lambda table: table.data.values()
    if issubclass(kind, ParametrizedAttribute) and not issubclass(kind, _NO_SIZES):
        return (lambda each: each.parameters) if kind.get_irdl_definition().parameters else None
    return None


def variables_in(attributes: Iterable[Attribute]) -> tuple[Variable, ...]:
    """The variables that types and attributes use, in order of first appearance."""
    found: list[Variable] = []
    for each in attributes:
        if isinstance(each, UsesSizes):
            found += each.variables
        elif children := _children(type(each)):
            found += variables_in(children(each))
    return tuple(dict.fromkeys(found)) if found else ()


def substituted(attribute: A, values: Mapping[Variable, Size]) -> A:
    if isinstance(attribute, UsesSizes):
        return attribute.substitute(values)
    if not _children(type(attribute)) or values.keys().isdisjoint(variables_in((attribute,))):
        return attribute
    if isinstance(attribute, builtin.DictionaryAttr):
        return type(attribute)({k: substituted(x, values) for k, x in attribute.data.items()})
    if isinstance(attribute, builtin.ArrayAttr):
        return type(attribute)(substituted(x, values) for x in attribute.data)
    assert isinstance(attribute, ParametrizedAttribute)
    return attribute.new([substituted(x, values) for x in attribute.parameters])


def block_arguments(op: Operation) -> list[BlockArgument]:
    return [value for region in op.regions for block in region.blocks for value in block.args]


def used_by(op: Operation) -> tuple[Variable, ...]:
    """The variables in an op's own properties and attributes."""
    return variables_in((*op.properties.values(), *op.attributes.values()))


def free_variables(op: Operation) -> tuple[Variable, ...]:
    """The variables that an op, with all that is inside it, takes from outside."""
    used: list[Attribute] = []
    bound: set[Variable] = set()
    for inner in walk(op):
        used += (*inner.operand_types, *inner.properties.values(), *inner.result_types)
        used += inner.attributes.values()
        bound.update(each.variable for each in bound_by(inner))
    return tuple(each for each in variables_in(used) if each not in bound)


def substitute_sizes(root: Operation, values: Mapping[Variable, Size]) -> None:
    """Replaces variables in every type, property and attribute, in place."""
    for op in walk(root):
        for table in (op.properties, op.attributes):
            for key, attribute in table.items():
                table[key] = substituted(attribute, values)
        for value in (*op.results, *block_arguments(op)):
            if (type := substituted(value.type, values)) is not value.type:
                Rewriter.replace_value_with_new_type(value, type)


def rename_local_variables(root: Operation, rename: Renaming) -> None:
    """Renames, in place, the indices that `root` binds, and all that the ops inside it bind."""
    images: dict[Variable, Variable] = {}
    own = {each.variable for each in bound_by(root) if each.variable.is_symbol}

    def image(variable: Variable) -> Variable:
        if variable not in own and variable not in images:
            images[variable] = rename(variable)
        return images.get(variable, variable)

    for op in walk(root):
        if isinstance(op, BindsSizes):
            op.rename_bound(image)
    substitute_sizes(root, {old: sizes.variable(new) for old, new in images.items()})
