"""What passes know of the back ends and extensions of one compile. It travels in the context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..lang.unit import Library
from ..ops.library import LIBRARY
from ..runtime.program import Program
from ..support.errors import CompileError
from .backend import Backend


@dataclass(frozen=True)
class PipelineStep:
    """Runs a pass just before or after the first pass of a name. With neither, only by request."""

    action: ModulePass
    before: str | None = None
    after: str | None = None


def _cannot_build(module: ModuleOp) -> NoReturn:
    raise CompileError("this step runs code as it compiles, so it needs lamina-opt or lm.compile")


@dataclass(frozen=True)
class Plugins:
    library: Library = field(default_factory=lambda: LIBRARY)
    steps: Sequence[tuple[str, PipelineStep]] = ()
    """Each with the name of its extension."""
    backends: Sequence[Backend] = ()
    """Those in use, in order of priority."""
    known_backends: Mapping[str, Backend] = field(default_factory=dict)
    watch: Callable[[ModuleOp, str], AbstractContextManager[object]] = lambda module, name: (
        nullcontext()
    )
    """Entered around each pass that `lamina-lower` runs."""
    build_for_host: Callable[[ModuleOp], Program] = _cannot_build
    """Compiles a module so that a pass can run it, as `tensorize` does to test its function."""

    def backend(self, name: str) -> Backend:
        found = {**self.known_backends, **{each.name: each for each in self.backends}}
        if name not in found:
            raise CompileError(f"there is no back end {name!r}; there are ({', '.join(found)})")
        return found[name]


class PluginContext(Context):
    plugins = Plugins()


def plugins_of(context: Context) -> Plugins:
    return context.plugins if isinstance(context, PluginContext) else PluginContext.plugins
