"""The key of a compiled program: a digest of all that decides its code.

A build gets only a module and a toolchain, so an option takes effect only by being in one of the
two. Each is described whole, field by field, and so a new option is in the key without a change
here. The rest of the key is the compiler itself, and the outside tools that it runs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from io import StringIO
from pathlib import PurePath
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer

from ..backends.c.compiler import compiler_identity, preprocessed
from ..backends.cuda.ptx import find_libdevice
from ..dialects import device, graph
from ..dialects.constants import ConstantAttr
from ..dialects.diagnostics import is_foreign
from ..dialects.primitives import PrimitiveAttr
from ..passes.backend import Backend
from ..passes.order import PipelineEntry
from ..passes.rewriting import functions_in
from ..passes.running import PASSES, extension_of, pipeline_of
from ..support.constants import Journal
from .cache import key_of
from .toolchain import Toolchain

_BACKEND_SETTINGS = tuple(
    name for name, value in vars(Backend).items() if name[0] != "_" and not callable(value)
)


def cache_key(module: ModuleOp, toolchain: Toolchain, journal: Journal | None = None) -> str | None:
    """None if someone else's code may change the program, and has no fingerprint.

    The key leaves out the values of the journal's inputs.
    """
    backends, printer = _backends(module, toolchain), _KeyPrinter(module, journal)
    fingerprints = [*(each.fingerprint for each in backends), *printer.fingerprints]
    foreign = (kind for kind in printer.kinds if is_foreign(kind))
    if not all(any(x.defines(kind) for x in toolchain.extensions) for kind in foreign):
        return None
    if None in fingerprints or (tools := toolchain_key(toolchain)) is None:
        return None
    settings = [[getattr(each, name) for name in _BACKEND_SETTINGS] for each in backends]
    described = _describe([settings, fingerprints], {})
    return key_of(printer.text, tools, described, *_outside_tools(module, backends))


def toolchain_key(toolchain: Toolchain) -> str | None:
    """Of the pipeline, and the extensions that act on a module. None if one lacks a fingerprint."""
    extensions = [
        x for x in toolchain.extensions if x.dialects or x.passes or x.operators or x.instructions
    ]
    entries = pipeline_of(toolchain.context).entries
    fingerprints = [
        *(each.fingerprint for each in extensions),
        *(_fingerprint(toolchain.context, each) for each in entries),
    ]
    if None in fingerprints:
        return None
    passes = (_describe([each.action, each.on], {}) for each in entries)
    return key_of(_describe([extensions, fingerprints], {}), *passes)


def _fingerprint(context: Context, entry: PipelineEntry) -> str | None:
    """Lamina's and xDSL's passes need none, and an extension's have its own."""
    kind = type(entry.action)
    if (
        kind in PASSES.values()
        or kind.__module__.startswith("xdsl.")
        or extension_of(context, entry)
    ):
        return ""
    return getattr(entry.action, "fingerprint", None)


class _KeyPrinter(Printer):
    """Its `text` holds the target, the options, the schedules, and each constant or its number.

    The form is the generic one, since an op's own syntax may leave something out. Locations count,
    since they go into the program's error messages.
    """

    def __init__(self, module: ModuleOp, journal: Journal | None) -> None:
        super().__init__(stream := StringIO(), print_generic_format=True, print_debuginfo=True)
        self._journal = journal
        self.kinds: set[type] = set()
        """The classes of its ops, types and attributes."""
        self.fingerprints: list[str | None] = []
        """Of the authors' primitives in it."""
        self.print_op(module)
        self.text = stream.getvalue()

    def print_op(self, op: Operation) -> None:
        self.kinds.add(type(op))
        super().print_op(op)

    def print_attribute(self, attribute: Attribute) -> None:
        self.kinds.add(type(attribute))
        if isinstance(attribute, PrimitiveAttr) and attribute.data.declaration:
            self.fingerprints.append(attribute.data.declaration.fingerprint)
        if type(attribute) is ConstantAttr and self._journal:
            if (number := self._journal.input_number(attribute.data)) is not None:
                self.print_string(f"<weight {number}: {attribute.data.spec}>")
                return
        super().print_attribute(attribute)

    def print_bytes_literal(self, bytestring: bytes) -> None:
        """xDSL writes a string byte by byte, and most of a model's text is its nodes' names."""
        self.print_string(repr(bytestring))


def _backends(module: ModuleOp, toolchain: Toolchain) -> list[Backend]:
    """Those in use, and those that IR which is partitioned already names."""
    plugins = toolchain.context.plugins
    named = {each.backend for each in functions_in(module, graph.FuncOp)}
    return [*plugins.backends, *(x for name, x in plugins.known_backends.items() if name in named)]


def _describe(value: Any, seen: dict[int, int]) -> str:
    """Plain data and dataclasses in full. Of code, only the name: its fingerprint covers it."""
    if value is None or isinstance(value, str | bytes | int | float | Enum | PurePath):
        return repr(value)
    if isinstance(value, Mapping):
        return _describe(list(value.items()), seen)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_describe(each, seen) for each in value)}]"
    if isinstance(value, type) or not is_dataclass(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if id(value) in seen:  # in a pattern, one object that is used twice is one tensor
        return f"#{seen[id(value)]}"
    seen[id(value)] = len(seen)
    values = [getattr(value, each.name, None) for each in fields(value)]
    return type(value).__qualname__ + _describe(values, seen)


def _outside_tools(module: ModuleOp, backends: Sequence[Backend]) -> list[str | bytes]:
    """The C compiler with the headers that it will read, and NVIDIA's math library."""
    target, gpu = device.target_of(module), device.gpu_of(module)
    sources = [(each.text, each.flags) for each in device.offload_of(module).sources]
    sources += [(each.support, [*map(str, each.flags)]) for each in backends]
    parts: list[str | bytes] = [preprocessed(text, flags, target) for text, flags in sources]
    if sources:
        parts.append(compiler_identity(target))
    if gpu and gpu.api == "cuda":
        parts.append(find_libdevice() or b"")
    return parts
