"""The module's attributes for `precision=` and `weights=`."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ...support.precision import PRECISIONS, WEIGHT_FORMATS, check_choice

PRECISION = "lamina.precision"
WEIGHTS = "lamina.weight_format"


def _chosen(module: ModuleOp, key: str, known: tuple[str, ...]) -> str | None:
    attribute = module.attributes.get(key)
    choice = attribute.data if isinstance(attribute, StringAttr) else attribute
    return check_choice(key, choice, known)


def allows_bf16(module: ModuleOp) -> bool:
    return _chosen(module, PRECISION, PRECISIONS) == "bf16"


def weight_format(module: ModuleOp) -> str | None:
    return _chosen(module, WEIGHTS, WEIGHT_FORMATS)
