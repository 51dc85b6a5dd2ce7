"""Constant arrays in the IR. A small one prints its values, and a large one prints as a name."""

from __future__ import annotations

import hashlib
import re
from typing import Any

import numpy as np
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ..support.archive import raw_bytes
from ..support.caching import cached_property
from ..support.dtypes import DType, TensorSpec, check_constant_size
from ..support.errors import CompileError
from . import syntax
from .attributes import TextAttr

_INLINE_ELEMENTS = 32
_ELEMENTS = re.compile(r"\[([^\]]*)\]")


class Constant:
    """An array that nothing writes to. Parsed from a name, it is empty until `load` fills it."""

    def __init__(self, spec: TensorSpec, values: np.ndarray | None, name: str | None) -> None:
        self.spec = spec
        self._values = values
        if name is not None:
            self.name = name

    @staticmethod
    def of(values: np.ndarray) -> Constant:
        return Constant(TensorSpec(DType.of(values.dtype), values.shape), values, None)

    @property
    def is_loaded(self) -> bool:
        return self._values is not None

    @property
    def is_inline(self) -> bool:
        return self._values is not None and self._values.size <= _INLINE_ELEMENTS

    @property
    def values(self) -> np.ndarray:
        if self._values is None:
            raise CompileError(f"the constant {self.name!r} has no values")
        return self._values

    def load(self, values: np.ndarray) -> None:
        if (found := Constant.of(values).spec) != self.spec:
            raise CompileError(f"the constant {self.name!r} is {found}, and not {self.spec}")
        self._values = values
        del self.name  # a file may hold other values under it, and a name must pin its values

    @cached_property
    def name(self) -> str:
        """A digest of the contents, so that text which names a constant also pins its value."""
        digest = hashlib.sha256(repr(self.spec).encode())
        digest.update(raw_bytes(self.values))
        return digest.hexdigest()[:24]

    def _identity(self) -> Any:
        # Large arrays are compared by address: hashing them would take longer than the compile.
        return (self.spec, self.values.tobytes()) if self.is_inline else id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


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
