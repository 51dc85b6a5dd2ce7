"""What passes know of the back ends and extensions of one compile. It travels in the context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..lang.unit import Library
from ..ops.library import LIBRARY
from ..runtime.program import Program
from ..support.errors import CompileError
from .backend import Backend
from .extensions import Extension
from .instructions import DotInstruction
from .tile_instructions import TileInstruction

if TYPE_CHECKING:
    from .pipeline import Pipeline


def _cannot_build(module: ModuleOp) -> NoReturn:
    raise CompileError("this step runs code as it compiles, so it needs lamina-opt or lm.compile")


@dataclass(frozen=True)
class Plugins:
    library: Library = field(default_factory=lambda: LIBRARY)
    extensions: Sequence[Extension] = ()
    pipeline: Pipeline | None = None
    """The pipeline, with the extensions' passes in it. None stands for Lamina's own."""
    instructions: Sequence[DotInstruction] = ()
    tiles: Sequence[TileInstruction] = ()
    backends: Sequence[Backend] = ()
    """The back ends in use, in order of priority."""
    known_backends: Mapping[str, Backend] = field(default_factory=dict)
    watch: Callable[[ModuleOp, ModulePass], AbstractContextManager[object]] = (
        lambda module, action: nullcontext()
    )
    """Entered around each pass that `lamina-lower` runs."""
    build_for_host: Callable[[ModuleOp], Program] = _cannot_build
    """Compiles a module so that a pass can run it, as `tensorize` does to test its function."""

    convert_upstream: Callable[[Context, ModuleOp], None] = lambda context, module: None
    """Takes a module to Lamina's dialects, if it is in upstream MLIR's."""

    def backend(self, name: str) -> Backend:
        found = {**self.known_backends, **{each.name: each for each in self.backends}}
        if name not in found:
            raise CompileError(f"there is no back end {name!r}; there are ({', '.join(found)})")
        return found[name]


class PluginContext(Context):
    plugins = Plugins()


def plugins_of(context: Context) -> Plugins:
    return context.plugins if isinstance(context, PluginContext) else PluginContext.plugins
