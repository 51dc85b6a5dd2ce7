"""Every operator that the importer takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ...support.process.forks import importing
from . import (
    attention,
    blocks,
    control,
    dynamic,
    elementwise,
    embeddings,
    fused,
    indexing,
    layers,
    normalization,
    quantized,
    random,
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
    *(random, fused, embeddings, dynamic),
)
CONVERTERS: Mapping[str, Converter] = {k: v for x in _FAMILIES for k, v in x.table.items()}

_OUT_OF_SCOPE = {
    "ai.onnx.ml.": "the classical models of ai.onnx.ml are out of scope",
    "String": "strings are out of scope",
    "RegexFullMatch": "strings are out of scope",
    "com.microsoft.nchwc.": "a layout for one CPU, which only ONNX Runtime's level 'all' writes",
}
"""By the start of an operator's name, why it has no converter."""


def reason_to_refuse(kind: str) -> str:
    """What an error adds to the name of an operator that is not supported, if anything."""
    return next((f" ({why})" for start, why in _OUT_OF_SCOPE.items() if kind.startswith(start)), "")


@cache
def defined_by_functions() -> frozenset[str]:
    """The operators with no converter that the standard defines in terms of others."""
    with importing():
        from onnx import defs

    schemas = (x for x in defs.get_all_schemas() if not x.domain and x.name not in CONVERTERS)
    names = (x.name for x in schemas if x.has_function or x.has_context_dependent_function)  # pyright: ignore[reportAttributeAccessIssue]
    return frozenset(names) - {"SequenceMap"}
