"""`lm.Pipeline`: the list of passes, as a value."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..support.errors import CompileError, blaming, unknown_name
from ..support.targets import Target
from ..support.targets.cpus import TARGET_KINDS
from .extensions import Extension, PipelineStep, as_pass, installed_extensions
from .order import ENTRIES, PipelineEntry


@dataclass(frozen=True)
class Pipeline:
    """The list of passes that a compile runs, in order. Pass it to `lm.compile` as `pipeline=`.

    It is immutable, so each method returns a new pipeline. `str(pipeline)` is text for
    `lamina-opt -p`. A pass is known by its name. Where one runs twice, `"graph-fold#2"` names its
    second run.
    """

    entries: tuple[PipelineEntry, ...] = ()
    """Each pass, with the targets for which it runs."""
    checks_each_pass: bool = False
    """Whether the IR is verified after every pass, and not only at the end of each phase."""
    _left_out: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    """The names given to `without`, which an extension does not add again."""

    @staticmethod
    def default() -> Pipeline:
        """The usual pipeline: Lamina's passes, and those of the installed extensions."""
        return Pipeline(ENTRIES).with_extensions(installed_extensions())

    @staticmethod
    def parse(text: str, extensions: Iterable[Extension] = ()) -> Pipeline:
        """Reads a pipeline from the text that `str` gives.

        The text may name the passes of Lamina, of xDSL, of the installed extensions and of these.
        """
        return Pipeline(parse_entries(text, known_passes((*installed_extensions(), *extensions))))

    def __str__(self) -> str:
        return ",".join(map(str, self.entries))

    def __iter__(self) -> Iterator[ModulePass]:
        return (entry.action for entry in self.entries)

    def without(self, *names: str) -> Pipeline:
        """Leaves out these passes, wherever they run."""
        gone = {n for name in names for run in self._runs(name) for n in run}
        kept = tuple(entry for n, entry in enumerate(self.entries) if n not in gone)
        return dataclasses.replace(self, entries=kept, _left_out=self._left_out.union(names))

    def insert(
        self,
        action: Any,
        *,
        before: str | None = None,
        after: str | None = None,
        on: str | None = None,
    ) -> Pipeline:
        """Adds a pass just before or just after another.

        With `on`, it runs only for a "cpu", a "gpu", "cuda", "opencl" or one architecture, such as
        "aarch64".
        """
        if (before is None) == (after is None):
            raise CompileError("insert takes either before= or after=")
        run = self._run(before or after or "")
        at = run.start if before else run.stop
        entry = PipelineEntry(as_pass(action), _checked_condition(on))
        return self._with((*self.entries[:at], entry, *self.entries[at:]))

    def replace(self, name: str, action: Any) -> Pipeline:
        """Runs another pass in the place of one, for the same targets."""
        run = self._run(name)
        entry = PipelineEntry(
            as_pass(action), self.entries[run.start].on if len(run) == 1 else None
        )
        return self._with((*self.entries[: run.start], entry, *self.entries[run.stop :]))

    def checking_each_pass(self) -> Pipeline:
        """Verifies the IR and checks that its ops are legal after every pass, which is slower."""
        return dataclasses.replace(self, checks_each_pass=True)

    def for_target(self, target: Target) -> Pipeline:
        """Keeps only the passes that run for a target, and drops their conditions."""
        running = (each for each in self.entries if each.runs_for(target))
        return self._with(dataclasses.replace(each, on=None) for each in running)

    def with_extensions(self, extensions: Iterable[Extension]) -> Pipeline:
        """Adds the extensions' passes at their places, in order, unless it has them already."""
        pipeline, present = self, [entry.action for entry in self.entries if not _is_builtin(entry)]
        for extension in extensions:
            with blaming(f"the extension {extension.name}"):
                for step in extension.steps():
                    is_wanted = (
                        step.action not in present and step.action.name not in self._left_out
                    )
                    if (step.before or step.after) and is_wanted:
                        pipeline = pipeline._with_step(step, extension.name)
        return pipeline

    def _with_step(self, step: PipelineStep, extension: str) -> Pipeline:
        run, *others = self._runs(anchor := step.before or step.after or "")
        if others:
            warnings.warn(
                f"the extension {extension}: {_ambiguous(anchor, len(others) + 1)}; "
                f"{step.action.name} goes by the first",
                stacklevel=1,
            )
        at = run.start if step.before else run.stop
        while not step.before and at < len(self.entries) and self.entries[at].extension:
            at += 1
        entry = PipelineEntry(step.action, extension=extension)
        return self._with((*self.entries[:at], entry, *self.entries[at:]))

    def _with(self, entries: Iterable[PipelineEntry]) -> Pipeline:
        return dataclasses.replace(self, entries=tuple(entries))

    def _runs(self, anchor: str) -> list[range]:
        """The positions of each run of a pass. Neighbours for different targets are one run."""
        if not isinstance(anchor, str):
            raise CompileError(f"expected the name of a pass, but got {anchor!r}")
        name, _, number = anchor.partition("#")
        runs: list[range] = []
        for n, entry in enumerate(self.entries):
            if entry.action.name == name:
                joins = (
                    runs and runs[-1].stop == n and None is not entry.on != self.entries[n - 1].on
                )
                runs.append(range(runs.pop().start if joins else n, n + 1))
        if not runs:
            raise unknown_name("no pass", name, {each.name for each in self})
        if number and number not in map(str, range(1, len(runs) + 1)):
            raise CompileError(f"there is no {anchor!r}, since {name} runs {len(runs)} time(s)")
        return [runs[int(number) - 1]] if number else runs

    def _run(self, anchor: str) -> range:
        first, *others = self._runs(anchor)
        if others:
            raise CompileError(_ambiguous(anchor, len(others) + 1))
        return first


def _ambiguous(name: str, count: int) -> str:
    choices = " or ".join(repr(f"{name}#{n + 1}") for n in range(count))
    return f"the anchor {name!r} is ambiguous, since that pass runs {count} times; write {choices}"


def _is_builtin(entry: PipelineEntry) -> bool:
    return type(entry.action) in BUILTIN_PASSES.values()


def _checked_condition(on: Any) -> str | None:
    if on is not None and on not in TARGET_KINDS:
        raise CompileError(f"on= takes one of {', '.join(TARGET_KINDS)}, and not {on!r}")
    return on


def parse_entries(
    text: str, known: Mapping[str, Callable[[], type[ModulePass]]]
) -> tuple[PipelineEntry, ...]:
    """The entries of a pipeline's text, which may name the `known` passes."""
    try:
        return tuple(_entry(spec, known) for spec in parse_pipeline(text))
    except (ValueError, ArgSpecParseError) as error:
        cause = str(error).strip().splitlines()[-1].strip()
        raise CompileError(f"in the pipeline: {cause}") from None


def _entry(spec: ArgSpec, known: Mapping[str, Callable[[], type[ModulePass]]]) -> PipelineEntry:
    if spec.name not in known:
        raise unknown_name("no pass", spec.name, known)
    kind, options = known[spec.name](), dict(spec.parameters)
    has_own = any(each.name == "on" for each in dataclasses.fields(kind))
    on = None if has_own or "on" not in options else ",".join(map(str, options.pop("on")))
    return PipelineEntry(kind.from_spec(ArgSpec(spec.name, options)), _checked_condition(on))


BUILTIN_PASSES: Mapping[str, type[ModulePass]] = {
    entry.action.name: type(entry.action) for entry in ENTRIES
}


def known_passes(extensions: Iterable[Extension]) -> dict[str, Callable[[], type[ModulePass]]]:
    """By name, a function that gives the class of each pass that text may name."""
    added = {step.action.name: type(step.action) for x in extensions for step in x.steps()}
    own = {name: lambda kind=kind: kind for name, kind in {**BUILTIN_PASSES, **added}.items()}
    return Universe.get_multiverse().all_passes | own
