"""`lm.Extension`, and how those that are given or installed join one compile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from xdsl.ir import Dialect
from xdsl.passes import ModulePass

from ..backends.c import CBackend
from ..dialects.device import GPU
from ..dialects.modules import load_dialects
from ..lang.operator import Operator
from ..ops.library import LIBRARY
from ..passes.backend import Backend
from ..passes.plugins import PipelineStep, PluginContext, Plugins
from ..support import c_text
from ..support.errors import CompileError, blaming
from .jit import build_for_host

_GROUP = "lamina.extensions"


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
    fingerprint: str | None = None
    """Text that changes with its dialects, passes or operators. Without one, nothing is cached."""

    def steps(self) -> list[PipelineStep]:
        def as_step(each: Any) -> PipelineStep:
            step = (
                each
                if isinstance(each, PipelineStep)
                else PipelineStep(each, before="graph-inline")
            )
            action: Any = step.action() if isinstance(step.action, type) else step.action
            if not isinstance(action, ModulePass):
                raise CompileError(f"{action!r} is not a pass")
            return replace(step, action=action)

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


class Toolchain:
    """Lamina, with the installed extensions and those that are given.

    A back end of a given extension is used. One of an installed extension is only known by name.
    """

    def __init__(self, backends: Iterable[Any] = (), extensions: Iterable[Any] = ()) -> None:
        given, wanted = _listed(extensions, Extension), _listed(backends, Backend | str)
        installed = [x for x in installed_extensions() if not any(_same(x, y) for y in given)]
        self.extensions, self._given = (*installed, *given), (wanted, given)
        self.context = PluginContext()
        load_dialects(self.context)
        self.converters: dict[str, Callable[[Any], Any]] = {}
        library, steps, known = dict(LIBRARY), [], dict[str, Backend](c=CBackend())
        for extension in self.extensions:
            with blaming(f"the extension {extension.name}"):
                for dialect in extension.dialects:
                    self.context.load_dialect(dialect)
                for operator in extension.operators:
                    if library.setdefault(operator.name, operator) is not operator:
                        raise CompileError(f"there is an operator {operator.name!r} already")
                steps += [(extension.name, step) for step in extension.steps()]
                self.converters |= extension.onnx_converters
                known |= {each.name: each for each in extension.backends}
        plugins = Plugins(library, steps, (), known, build_for_host=build_for_host)
        used = [plugins.backend(x) if isinstance(x, str) else x for x in wanted]
        used += [x for extension in given for x in extension.backends if x not in used]
        names = [backend.name for backend in used]
        for name in names:
            if not c_text.is_identifier(name) or names.count(name) > 1:
                raise CompileError(
                    f"the back end {name!r} needs a name of its own that is a C identifier"
                )
        if any(backend.has_memory and backend.name == GPU for backend in used):
            raise CompileError(
                f"the back end {GPU!r} needs another name, since the GPU targets' memory has that"
            )
        self.context.plugins = replace(plugins, backends=used)

    def extended(self, extension: Extension) -> Toolchain:
        backends, extensions = self._given
        return Toolchain(backends, [*extensions, extension])


def _same(a: Extension, b: Extension) -> bool:
    return replace(a, name=b.name) == b


def _listed(items: Any, kind: Any) -> list[Any]:
    found = [items] if isinstance(items, kind) or not isinstance(items, Iterable) else list(items)
    for each in found:
        if not isinstance(each, kind):
            wanted = "Extension" if kind is Extension else "Backend"
            raise CompileError(f"expected an instance of lm.{wanted}, but got {each!r}")
    return found
