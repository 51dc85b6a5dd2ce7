"""Which Python function an operator or a kernel came from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from . import syntax
from .attributes import TextAttr


def full_name(source: Any) -> str:
    """The module and the qualified name of a function, or else of an object's class."""
    return f"{source.__module__}.{getattr(source, '__qualname__', type(source).__qualname__)}"


@dataclass(frozen=True)
class Provenance:
    """The identity of an operator or a kernel, which tells it from others of the same name."""

    full_name: str
    """Its module and its qualified name, such as `models.layers.relu`."""
    source: Any = field(default=None, compare=False)
    """The Python object, or None if this was read from text."""

    @staticmethod
    def of(source: Any) -> Provenance:
        return Provenance(full_name(source), source)

    @property
    def name(self) -> str:
        return self.full_name.rpartition(".")[2]

    def is_from(self, source: Any) -> bool:
        return self == Provenance.of(source) if self.source is None else self.source is source


@irdl_attr_definition
class ProvenanceAttr(TextAttr[Provenance]):
    """The full Python name of an operator or a kernel, by which patterns know it in IR text.

    `"models.layers.relu"`
    """

    name = "loop.provenance"

    @classmethod
    def read(cls, parser: AttrParser) -> Provenance:
        return Provenance(parser.parse_str_literal())

    def text(self) -> str:
        return syntax.format_string(self.data.full_name)
