"""`lm.Extension`, and the extensions that are installed."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from ..lang.operator import Operator
from ..support.entry_points import extension_points
from ..support.errors import CompileError, blaming
from ..support.files import note_read
from .backend import Backend
from .instructions import DotInstruction
from .rewriting import pattern_pass
from .tile_instructions import TileInstruction


def as_pass(action: Any) -> ModulePass:
    """A pass, from a pass, a class of pass with its default options, or a rewrite pattern."""
    action = action() if isinstance(action, type) and issubclass(action, ModulePass) else action
    if isinstance(action, RewritePattern):
        return pattern_pass(type(action).__name__, action)
    if not isinstance(action, ModulePass) or not isinstance(getattr(action, "name", None), str):
        raise CompileError(f"{action!r} is not a pass with a name")
    return action


@dataclass(frozen=True)
class PipelineStep:
    """An extension's pass, with its place in the pipeline: just before or just after another.

    The other pass is given by name. If it runs twice, `"graph-fold#2"` means its second run. With
    neither `before` nor `after`, the pass runs only where a pipeline names it.
    """

    action: ModulePass
    """The pass to run."""
    before: str | None = None
    """The name of the pass that it precedes."""
    after: str | None = None
    """The name of the pass that it follows."""


@dataclass(frozen=True, kw_only=True)
class Extension:
    """A bundle of an author's dialects, passes, operators, ONNX converters and back ends.

    Pass it to `lm.compile` in `extensions=`, or publish it as an entry point in the group
    `lamina.extensions`, so that every compile has it.
    """

    name: str = "unnamed"
    """Its name in error messages."""
    dialects: Sequence[Dialect] = ()
    """The xDSL dialects whose ops, types and attributes a source may hold."""
    passes: Sequence[ModulePass | type[ModulePass] | PipelineStep] = ()
    """Its passes. One that is not in a `PipelineStep` runs first, on the graph as it was given."""
    operators: Sequence[Operator] = ()
    """Operators that join the library, so that IR text can name them without their definitions."""
    onnx_converters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """A function that imports each type of ONNX node, as `"domain.Type"` outside the standard."""
    backends: Sequence[Backend] = ()
    """Its back ends. If the extension is only installed, a compile must ask for them by name."""
    instructions: Sequence[DotInstruction | TileInstruction] = ()
    """Dot and tile instructions, which the default schedules use on the targets that have them."""
    fingerprint: str | None = None
    """Text that changes whenever its code does.

    Without one, an extension that has dialects, passes, operators or instructions turns the compile
    cache off.
    """

    def defines(self, kind: type) -> bool:
        """Whether this class of op or attribute is in one of its dialects."""
        return any(kind in (*each.operations, *each.attributes) for each in self.dialects)

    def adds(self, action: ModulePass) -> bool:
        """Whether a pass is of the same class as one of its own."""
        return any(type(step.action) is type(action) for step in self.steps())

    def steps(self) -> list[PipelineStep]:
        """Its passes, each as a `PipelineStep`."""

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
    for point in extension_points():
        with blaming(f"the plug-in {point.name} ({point.value})"):
            extension = point.load()
            if not isinstance(extension, Extension):
                raise CompileError(
                    f"it must be an lm.Extension, and not {type(extension).__name__}"
                )
        found.append(replace(extension, name=point.name))
    return tuple(found)


def load_extension(name: str) -> Extension:
    """Loads the extension that `--extension` names: `module`, `module:NAME` or `file.py`.

    Without a `NAME`, it is the module's `EXTENSION`.
    """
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
