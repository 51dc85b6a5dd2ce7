"""Whole modules: parsing, printing and verifying."""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math, vector
from xdsl.dialects.builtin import BytesAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException

from ..support.errors import CompileError, located
from . import llvm_ops
from .device import Device
from .diagnostics import OpError, blame_if_foreign
from .graph import Graph
from .llvmx import LLVMX
from .locations import file_location, place_of
from .loop import Loop
from .migration import OLD_OPS, upgrade
from .plain_llvm import as_plain_llvm, is_llvm, read_plain_llvm
from .shortcuts import remember_checks, walk
from .text_parser import TextParser
from .weights import SIDE_FILE, DataOp, Lamina, large_constants, load_weights

DIALECTS = (Graph, Loop, Device, LLVMX, Lamina)
_UPSTREAM = (builtin.Builtin, arith.Arith, math.Math, vector.Vector, llvm_ops.LLVM)

IR_VERSION = 2
_VERSION = "lamina.version"
_LOCATION_ALIAS = re.compile(r"^(#\w+) = (loc\(.*\))$", re.MULTILINE)


def load_dialects(context: Context) -> None:
    for dialect in (*_UPSTREAM, *DIALECTS):
        context.load_dialect(dialect)
    for kind in OLD_OPS:
        context.load_op(kind)


class LocatingParser(TextParser):
    """Gives each op that has no location its line in the text."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._name, self._first_line = name, first_line
        self._line_ends = [match.start() for match in re.finditer("\n", text)]
        aliases = list(_LOCATION_ALIAS.finditer(text))
        blanked = _LOCATION_ALIAS.sub(lambda match: " " * len(match[0]), text)
        super().__init__(context, text, name)
        for match in aliases:  # MLIR prints them after their uses, where xDSL does not look
            self._resume_from(match.start(2))
            self.attribute_aliases[match[1]] = self.parse_attribute()
        self._parser_state = TextParser(context, blanked, name)._parser_state

    def line(self, position: int) -> int:
        return self._first_line + bisect.bisect_left(self._line_ends, position)

    def _column(self, position: int) -> int:
        before = bisect.bisect_left(self._line_ends, position)
        return position - (self._line_ends[before - 1] if before else -1)

    def parse_operation(self) -> Operation:
        line = self.line(start := self.pos)
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = file_location(self._name, line, self._column(start))
        return op


def parse_module(
    text: str,
    name: str,
    folder: Path,
    context: Context,
    first_line: int = 1,
    kind: type[LocatingParser] = LocatingParser,
) -> ModuleOp:
    """Parses and loads the weights. A relative side file is looked for in `folder`."""
    parser = None
    try:
        parser = kind(context, text, name, first_line)
        module = parser.parse_module()
    except ParseError as error:
        line = first_line + text.count("\n", 0, error.span.start)
        # It may quote a character that a terminal would hide, or obey.
        message = "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in error.msg)
        raise CompileError(message, f"{name}:{line}") from None
    except (VerifyException, ValueError, OverflowError, RecursionError) as error:
        line = parser.line(max(0, parser.pos - 1)) if parser else first_line
        raise CompileError(str(error).partition("\n")[0], f"{name}:{line}") from None
    with located(name):
        adopt(module, folder, context)
    return module


def adopt(module: ModuleOp, folder: Path, context: Context) -> None:
    """Checks the version of a module that came from text, and loads its large constants."""
    version = module.attributes.pop(_VERSION, None)
    if version not in (None, *map(_version_attr, range(1, IR_VERSION + 1))):
        raise CompileError(f"the IR has version {version}; this Lamina reads 1 to {IR_VERSION}")
    upgrade(module)
    if is_llvm(module):
        read_plain_llvm(module, context)
    load_weights(module, folder)


def _version_attr(version: int) -> builtin.IntegerAttr:
    return builtin.IntegerAttr(version, builtin.i64)


def module_text(module: ModuleOp, *, locations: bool = False, generic: bool = False) -> str:
    """Prints a module, with its source locations or in MLIR's generic form if asked."""
    stream = StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


@contextmanager
def standalone(module: ModuleOp, weights: Path | bool = True) -> Iterator[None]:
    """While it is printed, the module says its version and where its large constants are.

    They follow its last function if `weights` is true. A path is a side file beside the text, which
    the caller writes. Text with neither is only for people to read.
    """
    module.attributes[_VERSION] = _version_attr(IR_VERSION)
    constants = large_constants(module) if weights else {}
    data = [*map(DataOp.of, constants.values())] if weights is True and not is_llvm(module) else []
    module.body.block.add_ops(data)
    if constants and isinstance(weights, Path):
        module.attributes[SIDE_FILE] = BytesAttr(os.fsencode(weights.name))
    try:
        with (
            as_plain_llvm(module, with_weights=weights is True)
            if is_llvm(module)
            else nullcontext()
        ):
            yield
    finally:
        module.attributes.pop(_VERSION)
        module.attributes.pop(SIDE_FILE, None)
        for op in data:
            op.detach()


def verify(module: ModuleOp) -> None:
    """Like `module.verify()`, but its error names one op and its place."""
    for op in walk(module, inner_first=True):
        remember_checks(type(op))
        try:
            op.verify(verify_nested_ops=False)
        except VerifyException as error:
            culprit = error.op if isinstance(error, OpError) else op
            message = f"{culprit.name}: {' '.join(str(error).split())}"
            refusal = CompileError(message, place_of(culprit))
            refusal.culprit = type(culprit)
            raise refusal from None
        except Exception:
            blame_if_foreign(op)
            raise
