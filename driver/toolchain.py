"""The back ends, the extensions and the pipeline of one compile."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..support.caching import cached_property
from ..support.entry_points import extension_points
from ..support.process.forks import importing

if TYPE_CHECKING:
    from ..passes.extensions import Extension
    from ..passes.pipeline import Pipeline
    from ..passes.plugins import PluginContext
    from .assembly import Assembly


class Toolchain:
    """Lamina, with the installed extensions and those that are given.

    A back end of a given extension is used. One of an installed extension is only known by name.
    """

    def __init__(
        self,
        backends: Iterable[Any] = (),
        extensions: Iterable[Any] = (),
        pipeline: Pipeline | str | None = None,
    ) -> None:
        self._given = backends, extensions, pipeline
        is_empty = all(isinstance(x, tuple | list) and not x for x in (backends, extensions))
        self.is_plain = is_empty and pipeline is None and not extension_points()
        """Whether it is Lamina alone. The compiler is then imported only when it is needed."""
        self._given = ((), (), None) if self.is_plain else self._assembly.asked

    @cached_property
    def _assembly(self) -> Assembly:
        with importing():
            from .assembly import assemble

        return assemble(*self._given)

    @property
    def context(self) -> PluginContext:
        return self._assembly.context

    @property
    def extensions(self) -> tuple[Extension, ...]:
        return self._assembly.extensions

    @property
    def converters(self) -> dict[str, Callable[[Any], Any]]:
        return self._assembly.converters

    def extended(self, extension: Extension) -> Toolchain:
        backends, extensions, pipeline = self._given
        return Toolchain(backends, [*extensions, extension], pipeline)
