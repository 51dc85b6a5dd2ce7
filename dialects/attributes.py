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

from ..support.dtypes import TensorSpec
from ..support.sizes import Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.facts import Condition, Requirement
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
    """Wraps plain data. An op's custom syntax shows the same text without the `#name<...>`."""

    @classmethod
    @abstractmethod
    def read(cls, parser: AttrParser) -> T: ...

    @abstractmethod
    def text(self) -> str: ...

    def map_sizes(self, function: SizeMap) -> T:
        """The data, with `function` applied to each size in it."""
        return self.data

    def with_sizes(self, function: SizeMap) -> Self:
        return self.new(self.map_sizes(function))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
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
        """MLIR's tools pair up each `<` and `>`, and know few escapes, so some text is quoted."""
        text = self.text()
        if _UNSAFE.search(text) and _UNSAFE.search(_SAFE_STRING.sub("", text)):
            text = f"quoted {syntax.format_string(text)}"
        printer.print_string(f"<{text}>")


class JsonAttr(TextAttr[T], Generic[T]):
    """Data of a saved program, in the JSON that it has there."""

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
    """A tensor or a buffer."""


def spec_of(value: SSAValue) -> TensorSpec:
    """The dtype and the shape of a tensor or a buffer."""
    type = stored_as(value.type)
    assert isinstance(type, ShapedType)
    return type.spec


@irdl_attr_definition
class SizeAttr(TextAttr[Size]):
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
    """Variables that an op binds."""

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
    """Indices that an op binds, with their extents. An extent may use the axes before it."""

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
    name = "loop.requirements"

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
