"""Every operator that the importer takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ...support.process.forks import importing
from . import (
    attention,
    blocks,
    control,
    elementwise,
    indexing,
    layers,
    normalization,
    quantized,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
    vision,
)
from .node import Converter

_FAMILIES = (
    *(elementwise, shapes, indexing, reductions, layers, normalization, attention, recurrent),
    *(quantized, blocks, resampling, vision, signals, control, sequences),
)
CONVERTERS: Mapping[str, Converter] = {k: v for x in _FAMILIES for k, v in x.table.items()}

RANDOM = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)
"""Refused, since a program gives the same bits on every run."""


@cache
def defined_by_functions() -> frozenset[str]:
    """The operators with no converter that the standard defines in terms of others."""
    with importing():
        from onnx import defs

    schemas = (x for x in defs.get_all_schemas() if not x.domain and x.name not in CONVERTERS)
    names = (x.name for x in schemas if x.has_function or x.has_context_dependent_function)  # pyright: ignore[reportAttributeAccessIssue]
    return frozenset(names) - RANDOM - {"SequenceMap"}
