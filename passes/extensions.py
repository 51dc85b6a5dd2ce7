"""`lm.Extension`, and the extensions that are installed."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from ..lang.operator import Operator
from ..support.errors import CompileError, blaming
from ..support.files import note_read
from .backend import Backend
from .instructions import DotInstruction
from .rewriting import pattern_pass

_GROUP = "lamina.extensions"


def as_pass(action: Any) -> ModulePass:
    """A class of pass stands for its instance with the default options."""
    action = action() if isinstance(action, type) and issubclass(action, ModulePass) else action
    if isinstance(action, RewritePattern):
        return pattern_pass(type(action).__name__, action)
    if not isinstance(action, ModulePass) or not isinstance(getattr(action, "name", None), str):
        raise CompileError(f"{action!r} is not a pass with a name")
    return action


@dataclass(frozen=True)
class PipelineStep:
    """Runs an extension's pass just before or after another. With neither, only by request.

    An anchor is a pass's name. For one that runs twice, `"graph-fold#2"` is its second run.
    """

    action: ModulePass
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True, kw_only=True)
class Extension:
    """What an author adds. Pass it to `lm.compile`, or publish it as an entry point."""

    name: str = "unnamed"
    dialects: Sequence[Dialect] = ()
    passes: Sequence[ModulePass | type[ModulePass] | PipelineStep] = ()
    """One that is not in a `PipelineStep` runs first, on the graph as it was given."""
    operators: Sequence[Operator] = ()
    onnx_converters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By node type, as `"domain.Type"` outside the standard's domain."""
    backends: Sequence[Backend] = ()
    instructions: Sequence[DotInstruction] = ()
    """The default schedules use these, on the targets that have them."""
    fingerprint: str | None = None
    """Text that changes with the code that it adds. Without one, nothing is cached."""

    def defines(self, kind: type) -> bool:
        """Whether this class of op or attribute is in one of its dialects."""
        return any(kind in (*each.operations, *each.attributes) for each in self.dialects)

    def adds(self, action: ModulePass) -> bool:
        return any(type(step.action) is type(action) for step in self.steps())

    def steps(self) -> list[PipelineStep]:
        def as_step(each: Any) -> PipelineStep:
            step = (
                each
                if isinstance(each, PipelineStep)
                else PipelineStep(each, before="graph-inline")
            )
            return replace(step, action=as_pass(step.action))

        return [*map(as_step, self.passes)]


@cache
def installed_extensions() -> tuple[Extension, ...]:
    found = []
    for point in sorted(entry_points(group=_GROUP), key=lambda point: point.name):
        with blaming(f"the plug-in {point.name} ({point.value})"):
            extension = point.load()
            if not isinstance(extension, Extension):
                raise CompileError(
                    f"it must be an lm.Extension, and not {type(extension).__name__}"
                )
        found.append(replace(extension, name=point.name))
    return tuple(found)


def load_extension(name: str) -> Extension:
    """From `module`, `module:NAME` or `file.py`, for a command line. The default is `EXTENSION`."""
    with blaming(f"the extension {name}"):
        if name.endswith(".py"):
            note_read(path := Path(name))
            label, extension = path.stem, runpy.run_path(name, run_name=path.stem).get("EXTENSION")
        else:
            label, _, attribute = name.partition(":")
            extension = getattr(import_module(label), attribute or "EXTENSION", None)
        if not isinstance(extension, Extension):
            raise CompileError("it has no EXTENSION that is an lm.Extension")
    return replace(extension, name=label) if extension.name == Extension.name else extension
