"""Constant arrays in the IR. A small one prints its values, and a large one prints as a name."""

from __future__ import annotations

import re

import numpy as np
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ..support.constants import Constant
from ..support.dtypes import DType, check_constant_size
from . import syntax
from .attributes import TextAttr

_ELEMENTS = re.compile(r"\[([^\]]*)\]")


@irdl_attr_definition
class ConstantAttr(TextAttr[Constant]):
    """A constant array: its dtype, its fixed shape and its values.

    `f32[2] [1.0, 0.0]`, `f32[64] [0.5]` for one value all over, or `f32[64] "name"`

    An array of more than 32 elements prints as a name, which is a digest of its contents. Its
    values are then in a side file, or in a `lamina.data` at the end of the text.
    """

    name = "loop.array"

    @classmethod
    def read(cls, parser: AttrParser) -> Constant:
        start = parser.pos
        spec = syntax.parse_spec(parser)
        shape = tuple(size for size in spec.shape if isinstance(size, int) and size >= 0)
        if shape != spec.shape:
            parser.raise_error("a constant must have a fixed shape", start)
        if (name := parser.parse_optional_str_literal()) is not None:
            return Constant(spec, None, name)
        elements = _ELEMENTS.match(parser.lexer.input.content, parser.pos)
        if elements is None:
            parser.raise_error("expected a list of values, or a name in quotes")
        check_constant_size(spec)
        try:
            values = _read_elements(elements[1], spec.dtype)
            values = (
                np.broadcast_to(values[0], shape) if values.size == 1 else values.reshape(shape)
            )
        except (KeyError, ValueError, OverflowError):
            parser.raise_error(f"expected the values of a {spec}")
        syntax.resume_at(parser, elements.end())
        return Constant.of(values)

    def text(self) -> str:
        constant = self.data
        if constant.is_inline:
            content = syntax.format_list(map(syntax.format_number, constant.values.flat))
        else:
            content = syntax.format_string(constant.name)
        return f"{syntax.format_spec(constant.spec)} {content}"


def _read_elements(text: str, dtype: DType) -> np.ndarray:
    words = [word.strip() for word in text.split(",")] if text.strip() else []
    if dtype.kind == "f":
        return np.array([syntax.read_float(word, dtype) for word in words], dtype.numpy)
    read = {"true": True, "false": False}.__getitem__ if dtype is DType.bool else int
    return np.array([*map(read, words)], dtype.numpy)
