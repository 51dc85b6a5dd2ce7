"""The library by name: what `graph.apply` and a tensor's Python operators refer to."""

from types import MappingProxyType

from .. import ops
from ..lang.operator import Operator
from ..lang.unit import Library

LIBRARY: Library = MappingProxyType(
    {each.name: each for each in vars(ops).values() if isinstance(each, Operator)}
)
