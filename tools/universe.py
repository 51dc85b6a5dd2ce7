"""Shows Lamina's dialects and passes to stock `xdsl-opt`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from xdsl.universe import Universe

from ..dialects.modules import DIALECTS
from ..passes.running import PASSES

T = TypeVar("T")


def factory(value: T) -> Callable[[], T]:
    return lambda: value


UNIVERSE = Universe(
    all_dialects={dialect.name: factory(dialect) for dialect in DIALECTS},
    all_passes={name: factory(each) for name, each in PASSES.items()},
)
