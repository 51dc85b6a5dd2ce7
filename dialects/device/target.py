"""The machine that a module is compiled for, as an attribute of the module."""

from __future__ import annotations

from dataclasses import asdict, fields

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ...support.targets import Target, resolve_target
from ...support.targets.gpus import Gpu
from .. import syntax
from ..attributes import TextAttr

TARGET = "lamina.target"


@irdl_attr_definition
class TargetAttr(TextAttr[Target]):
    """The machine that a module is compiled for.

    `#device.target<triple = "...", cpu = "...", ..., threads = 2>`

    It lists each field of a `Target`, in order. The last, `gpu`, is left out if there is none. A
    module has it under the name `lamina.target`.
    """

    name = "device.target"

    @classmethod
    def read(cls, parser: AttrParser) -> Target:
        values = {}
        for field in fields(Target):
            if field.name == "gpu" and not parser.parse_optional_punctuation(","):
                break
            if values and field.name != "gpu":
                parser.parse_punctuation(",")
            parser.parse_keyword(field.name)
            parser.parse_punctuation("=")
            start = parser.pos
            value = parser.parse_str_literal() if field.type == "str" else parser.parse_integer()
            if isinstance(value, int) and value < 1:
                parser.raise_error(f"{field.name} must be positive", start)
            values[field.name] = value
        return Target(**values)

    def text(self) -> str:
        return ", ".join(
            f"{name} = {syntax.format_string(value) if isinstance(value, str) else value}"
            for name, value in asdict(self.data).items()
            if value or name != "gpu"
        )


def declared_target(module: ModuleOp) -> Target | None:
    attribute = module.attributes.get(TARGET)
    return attribute.data if isinstance(attribute, TargetAttr) else None


def target_of(module: ModuleOp) -> Target:
    """The module's target. A module with none is given this machine, so that all passes agree."""
    target = declared_target(module) or resolve_target()
    set_target(module, target)
    return target


def gpu_of(module: ModuleOp) -> Gpu | None:
    target = declared_target(module)
    return Gpu.named(target.gpu) if target and target.gpu else None


def set_target(module: ModuleOp, target: Target) -> None:
    module.attributes[TARGET] = TargetAttr(target)
