"""Attributes that hold sizes, shared by the three dialects."""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from ..support.caching import cached_property
from ..support.dtypes import TensorSpec
from ..support.sizes import Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.facts import Condition, Facts, Requirement
from ..support.sizes.text import IR
from . import syntax
from .interfaces.sizes import Binding, Declaration, Renaming, SizeMap, UsesSizes
from .interfaces.types import HasElements, stored_as
from .text_parser import TextParser

T = TypeVar("T", covariant=True)

_QUOTED = 'quoted "'
_UNSAFE = re.compile(r"[<>\\]")
_SAFE_STRING = re.compile(r'"(?:[^"\\]|\\["\\nt]|\\[0-9A-F]{2})*+"')


class TextAttr(Data[T], UsesSizes, Generic[T]):
    """A base class for an attribute that wraps plain Python data, which may hold sizes.

    A subclass defines `read` and `text`. The generic form is `#name<text>`, and an op's custom
    syntax shows the text alone.
    """

    @classmethod
    @abstractmethod
    def read(cls, parser: AttrParser) -> T:
        """Parses the data from the form that `text` gives it."""

    @abstractmethod
    def text(self) -> str:
        """The data as text, without the `#name<...>` around it."""

    def map_sizes(self, function: SizeMap) -> T:
        """The data, with `function` applied to each size in it."""
        return self.data

    def with_sizes(self, function: SizeMap) -> Self:
        """A copy of the attribute, with `function` applied to each size in it."""
        return self.new(self.map_sizes(function))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        """Parses the `<...>` of the generic form, whose text may be quoted."""
        with parser.in_angle_brackets():
            if not syntax.is_next(parser, _QUOTED):
                return cls.read(parser)
            start = parser.pos
            parser.parse_keyword("quoted")
            try:
                inner = TextParser(parser.ctx, text := parser.parse_str_literal())
                data = cls.read(inner)
                if text[inner.pos :].strip():
                    inner.raise_error("expected the end")
            except ParseError as error:
                parser.raise_error(error.msg, start)
            return data

    def print_parameter(self, printer: Printer) -> None:
        """Prints the `<...>` of the generic form.

        MLIR's tools pair up each `<` and `>`, and know few escapes, so some text is quoted.
        """
        text = self.text()
        if _UNSAFE.search(text) and _UNSAFE.search(_SAFE_STRING.sub("", text)):
            text = f"quoted {syntax.format_string(text)}"
        printer.print_string(f"<{text}>")


class JsonAttr(TextAttr[T], Generic[T]):
    """A base class for an attribute whose text is the JSON that a saved program holds."""

    KIND: ClassVar[Any]

    @classmethod
    def read(cls, parser: AttrParser) -> T:
        try:
            data, end = json.JSONDecoder().raw_decode(parser.lexer.input.content, parser.pos)
            value = cls.KIND.from_json(data)
        except (KeyError, TypeError, ValueError) as error:
            parser.raise_error(f"expected the JSON of a {cls.name}: {error}")
        syntax.resume_at(parser, end)
        return value

    def text(self) -> str:
        return json.dumps(self.KIND.to_json(self.data))


class ShapedType(TextAttr[T], TypeAttribute, HasElements, Generic[T]):
    """The base class of the types of tensors and buffers."""


def spec_of(value: SSAValue) -> TensorSpec:
    """The dtype and the shape of a tensor or a buffer."""
    type = stored_as(value.type)
    assert isinstance(type, ShapedType)
    return type.spec


@irdl_attr_definition
class SizeAttr(TextAttr[Size]):
    """One size: an integer, or an expression of symbols and indices.

    `#loop.size<2 * N + 1>`
    """

    name = "loop.size"

    @classmethod
    def read(cls, parser: AttrParser) -> Size:
        return syntax.parse_size(parser)

    def text(self) -> str:
        return syntax.format_size(self.data)

    def map_sizes(self, function: SizeMap) -> Size:
        return function(self.data)


@irdl_attr_definition
class SizesAttr(TextAttr[tuple[Size, ...]]):
    """A list of sizes, such as the values that a call gives its callee's symbols.

    `#loop.sizes<[M, 64]>`
    """

    name = "loop.sizes"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Size, ...]:
        return syntax.parse_list(parser, syntax.parse_size)

    def text(self) -> str:
        return syntax.format_sizes(self.data)

    def map_sizes(self, function: SizeMap) -> tuple[Size, ...]:
        return tuple(map(function, self.data))


@irdl_attr_definition
class NamesAttr(TextAttr[tuple[Variable, ...]], Declaration):
    """A list of the variables that an op binds, such as a function's symbols.

    `#loop.names<[M, N]>`
    """

    name = "loop.names"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Variable, ...]:
        return syntax.parse_list(parser, syntax.parse_variable)

    def text(self) -> str:
        return syntax.format_list(map(IR.name, self.data))

    @property
    def bindings(self) -> list[Binding]:
        return [*map(Binding, self.data)]

    def renamed(self, rename: Renaming) -> Self:
        return self.new(tuple(map(rename, self.data)))


@irdl_attr_definition
class AxesAttr(TextAttr[tuple[Axis, ...]], Declaration):
    """A list of the indices that an op binds, each with its extent.

    `#loop.axes<[#i < M, #j < #i + 1]>`

    An extent may use the indices before it. The generic form puts this text in quotes.
    """

    name = "loop.axes"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Axis, ...]:
        return syntax.parse_list(parser, syntax.parse_axis)

    def text(self) -> str:
        return syntax.format_list(map(syntax.format_axis, self.data))

    def map_sizes(self, function: SizeMap) -> tuple[Axis, ...]:
        return tuple(Axis(axis.variable, function(axis.extent)) for axis in self.data)

    @property
    def bindings(self) -> list[Binding]:
        return [Binding(axis.variable, axis.extent) for axis in self.data]

    def renamed(self, rename: Renaming) -> Self:
        return self.new(tuple(Axis(rename(axis.variable), axis.extent) for axis in self.data))


@irdl_attr_definition
class ConditionsAttr(TextAttr[tuple[Condition, ...]]):
    """A list of conditions on sizes, which is true where all of them hold.

    `[#i < N, M == 4]`
    """

    name = "loop.conditions"

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Condition, ...]:
        return syntax.parse_list(parser, syntax.parse_condition)

    def text(self) -> str:
        return syntax.format_list(condition.format(IR) for condition in self.data)

    def map_sizes(self, function: SizeMap) -> tuple[Condition, ...]:
        return tuple(condition.map(function) for condition in self.data)


@irdl_attr_definition
class RequirementsAttr(TextAttr[tuple[Requirement, ...]]):
    """A list of the conditions that a function needs of its sizes, each with an error message.

    `[N >= 1 else "N must be at least 1", M == N]`

    A condition with no `else` gets a message that quotes it.
    """

    name = "loop.requirements"

    @cached_property
    def facts(self) -> Facts:
        return Facts.of(requirement.condition for requirement in self.data)

    @classmethod
    def read(cls, parser: AttrParser) -> tuple[Requirement, ...]:
        def requirement(parser: AttrParser) -> Requirement:
            condition = syntax.parse_condition(parser)
            if parser.parse_optional_keyword("else"):
                return Requirement(condition, parser.parse_str_literal())
            return Requirement.plain(condition)

        return syntax.parse_list(parser, requirement)

    def text(self) -> str:
        def format(requirement: Requirement) -> str:
            text = requirement.condition.format(IR)
            if requirement == Requirement.plain(requirement.condition):
                return text
            return f"{text} else {syntax.format_string(requirement.reason)}"

        return syntax.format_list(map(format, self.data))

    def map_sizes(self, function: SizeMap) -> tuple[Requirement, ...]:
        return tuple(replace(each, condition=each.condition.map(function)) for each in self.data)
