"""Whole modules: parsing, printing and verifying."""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import arith, builtin, llvm, math, vector
from xdsl.dialects.builtin import BytesAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from ..support.errors import CompileError, located
from .device import Device
from .diagnostics import OpError
from .graph import Graph
from .llvmx import LLVMX
from .locations import file_location, place_of
from .loop import Loop
from .migration import upgrade
from .weights import SIDE_FILE, DataOp, Lamina, large_constants, load_weights

DIALECTS = (Graph, Loop, Device, LLVMX, Lamina)
_UPSTREAM = (builtin.Builtin, arith.Arith, math.Math, vector.Vector, llvm.LLVM)

IR_VERSION = 2
_VERSION = "lamina.version"


def load_dialects(context: Context) -> None:
    for dialect in (*_UPSTREAM, *DIALECTS):
        context.load_dialect(dialect)


class _Lexer(MLIRLexer):
    # An option has the name of a Python parameter, which need not be ASCII.
    bare_identifier_suffix_regex = re.compile(r"(?:[\w$.]|[^\0-\x7f\s])*+")
    # Upstream's pattern backtracks, and takes exponential time to refuse a string with no end.
    # Any escape passes here, since the name of a size has those of JSON.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\.)*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """Upstream takes a string with an escaped accent for bytes, though it prints one so."""
        match = self._unescaped_characters_regex.match(self.input.content, start_pos)
        if match is None:
            return super()._lex_string_literal(start_pos)  # which raises the error
        self.pos = match.end()
        literal, kind = StringLiteral(start_pos, self.pos, self.input), MLIRTokenKind.STRING_LIT
        if "\\" in match[0]:
            try:
                with suppress(ParseError):  # a bad escape is reported when the string is used
                    literal.bytes_contents.decode()
            except UnicodeDecodeError:
                kind = MLIRTokenKind.BYTES_LIT
        return Token(kind, literal)


class TextParser(Parser):
    """xDSL's parser, with a lexer that reads all that Lamina prints, in linear time."""

    def __init__(self, context: Context, text: str, name: str = "<text>") -> None:
        super().__init__(context, "", name)
        self._parser_state = ParserState(_Lexer(Input(text, name)))


class _LocatingParser(TextParser):
    """Gives each op that has no location its line in the text."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._name, self._first_line = name, first_line
        self._line_ends = [match.start() for match in re.finditer("\n", text)]
        super().__init__(context, text, name)

    def line(self, position: int) -> int:
        return self._first_line + bisect.bisect_left(self._line_ends, position)

    def parse_operation(self) -> Operation:
        line = self.line(self.pos)
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = file_location(self._name, line)
        return op


def parse_module(
    text: str, name: str, folder: Path, context: Context, first_line: int = 1
) -> ModuleOp:
    """Parses and loads the weights. A relative side file is looked for in `folder`."""
    parser = None
    try:
        parser = _LocatingParser(context, text, name, first_line)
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
        adopt(module, folder)
    return module


def adopt(module: ModuleOp, folder: Path) -> None:
    """Checks the version of a module that came from text, and loads its large constants."""
    version = module.attributes.pop(_VERSION, None)
    if version not in (None, *map(_version_attr, range(1, IR_VERSION + 1))):
        raise CompileError(f"the IR has version {version}; this Lamina reads 1 to {IR_VERSION}")
    upgrade(module)
    load_weights(module, folder)


def _version_attr(version: int) -> builtin.IntegerAttr:
    return builtin.IntegerAttr(version, builtin.i64)


def module_text(module: ModuleOp, *, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


@contextmanager
def standalone(module: ModuleOp, weights: Path | bool = True) -> Iterator[None]:
    """While it is printed, the module says its version and where its large constants are.

    They follow its last function if `weights` is true. A path is a side file beside the text, which
    the caller writes. Text with neither is only for people to read.
    """
    module.attributes[_VERSION] = _version_attr(IR_VERSION)
    constants = large_constants(module) if weights else {}
    data = [*map(DataOp.of, constants.values())] if weights is True else []
    module.body.block.add_ops(data)
    if constants and isinstance(weights, Path):
        module.attributes[SIDE_FILE] = BytesAttr(os.fsencode(weights.name))
    try:
        yield
    finally:
        module.attributes.pop(_VERSION)
        module.attributes.pop(SIDE_FILE, None)
        for op in data:
            op.detach()


def verify(module: ModuleOp) -> None:
    """Like `module.verify()`, but its error names one op and its place."""
    for op in module.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
        except VerifyException as error:
            culprit = error.op if isinstance(error, OpError) else op
            message = f"{culprit.name}: {' '.join(str(error).split())}"
            raise CompileError(message, place_of(culprit)) from None
