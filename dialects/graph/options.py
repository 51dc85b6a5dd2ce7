"""An operator's arguments that are not tensors: `{axis = -1, shape = [M, 2], mode = "edge"}`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ...support.dtypes import DType
from ...support.sizes import Symbolic
from .. import syntax
from ..attributes import TextAttr
from ..interfaces.sizes import SizeMap

_KEYWORDS = {"none": None, "true": True, "false": False}
_FLOAT = re.compile(rf"{syntax.NAN_BITS}|-?(\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+|inf\b|nan\b)")


@dataclass(frozen=True, eq=False)
class Options:
    """An operator's arguments that are not tensors, as pairs of a name and a value.

    A value is None, a bool, a float, a string, a dtype, a size, or a tuple of these.
    """

    items: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name} = {_format(value)}" for name, value in self.items) + "}"

    # By text, since Python takes 1, 1.0 and True for equal, and NaN for unequal to itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def is_option(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_option, value))
    return value is None or isinstance(value, int | float | str | DType | Symbolic)


@irdl_attr_definition
class OptionsAttr(TextAttr[Options]):
    """The arguments of a `graph.apply` that are not tensors, by name.

    `{axis = -1, shape = [M, 2], mode = "edge"}`

    A value is `none`, a bool, a float, a string, a dtype, a size, or a list of these.
    """

    name = "graph.options"

    @classmethod
    def read(cls, parser: AttrParser) -> Options:
        def item() -> tuple[str, Any]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, _read(parser)

        return Options(tuple(parser.parse_comma_separated_list(parser.Delimiter.BRACES, item)))

    def text(self) -> str:
        return str(self.data)

    def map_sizes(self, function: SizeMap) -> Options:
        def image(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(image, value))
            return function(value) if isinstance(value, Symbolic) else value

        return Options(image(self.data.items))


def _format(value: Any) -> str:
    match value:
        case tuple():
            return syntax.format_list(map(_format, value))
        case str():
            return syntax.format_string(value)
        case Symbolic():
            # In parentheses where it could be taken for a string, a keyword or a dtype.
            text = syntax.format_size(value)
            word = re.split(r"\W", text.lstrip("-"))[0]
            plain = word and word not in (*_KEYWORDS, *DType.__members__, "inf", "nan")
            return text if plain else f"({text})"
        case float() if value != value:
            return syntax.format_number(np.float64(value))
        case _:
            return repr(value).lower()


def _read(parser: AttrParser) -> Any:
    text, position = parser.lexer.input.content, parser.pos
    if text.startswith("[", position):
        return syntax.parse_list(parser, _read)
    if number := _FLOAT.match(text, position):
        syntax.resume_at(parser, number.end())
        return float(syntax.read_float(number[0], DType.f64))
    if (string := parser.parse_optional_str_literal()) is not None:
        return string
    if keyword := parser.parse_optional_keyword_in(_KEYWORDS.keys()):
        return _KEYWORDS[keyword]
    if dtype := parser.parse_optional_keyword_in(DType.__members__.keys()):
        return DType[dtype]
    return syntax.parse_size(parser)
