"""Every op and custom call that the conversion takes."""

from __future__ import annotations

from collections.abc import Mapping

from . import (
    control,
    elementwise,
    factorizations,
    indexing,
    movement,
    ordering,
    products,
    random_bits,
    reductions,
)
from .scope import Converter

FAMILIES = {
    "Elementwise": elementwise.table,
    "Shapes": movement.table,
    "Indexing": indexing.table,
    "Products": products.table,
    "Reductions": reductions.table,
    "Order": ordering.table,
    "Factorizations": factorizations.table,
    "Random bits": random_bits.table,
    "Control flow and marks": control.table,
}
CONVERTERS: Mapping[str, Converter] = {
    k: x for table in FAMILIES.values() for k, x in table.items()
}
