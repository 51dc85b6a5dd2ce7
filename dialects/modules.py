"""Whole modules: parsing, printing with a side file of weights, and verifying."""

from __future__ import annotations

import bisect
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import arith, builtin, llvm, math, vector
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from ..support.archive import read_archive, write_archive
from ..support.errors import CompileError, InputError, located
from .constants import Constant, ConstantAttr
from .device import Device
from .functions import Call, ScopeError, functions
from .graph import Graph
from .llvmx import LLVMX
from .locations import file_location, place_of
from .loop import Loop

DIALECTS = (Graph, Loop, Device, LLVMX)
_UPSTREAM = (builtin.Builtin, arith.Arith, math.Math, vector.Vector, llvm.LLVM)

IR_VERSION = 1
_VERSION = "lamina.version"
_WEIGHTS = "lamina.weights"


def load_dialects(context: Context) -> None:
    for dialect in (*_UPSTREAM, *DIALECTS):
        context.load_dialect(dialect)


class _Lexer(MLIRLexer):
    # Upstream's pattern backtracks, and takes exponential time to refuse a string with no end.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class _LocatingParser(Parser):
    """Gives each op that has no location its line in the text."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._name, self._first_line = name, first_line
        self._line_ends = [match.start() for match in re.finditer("\n", text)]
        super().__init__(context, "", name)
        self._parser_state = ParserState(_Lexer(Input(text, name)))

    def line(self, position: int) -> int:
        return self._first_line + bisect.bisect_left(self._line_ends, position)

    def parse_operation(self) -> Operation:
        line = self.line(self.pos)
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = file_location(self._name, line)
        return op


def parse_module(
    data: bytes, name: str, folder: Path, context: Context, first_line: int = 1
) -> ModuleOp:
    """Parses and loads the weights. A relative side file is looked for in `folder`."""
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise CompileError("the file is not text in UTF-8", name) from None
    text = re.sub(r"\r\n?", "\n", text)
    parser = None
    try:
        parser = _LocatingParser(context, text, name, first_line)
        module = parser.parse_module()
    except ParseError as error:
        line = first_line + text.count("\n", 0, error.span.start)
        raise CompileError(error.msg, f"{name}:{line}") from None
    except (VerifyException, ValueError, OverflowError, RecursionError) as error:
        line = parser.line(max(0, parser.pos - 1)) if parser else first_line
        raise CompileError(str(error).partition("\n")[0], f"{name}:{line}") from None
    with located(name):
        adopt(module, folder)
    return module


def adopt(module: ModuleOp, folder: Path) -> None:
    """Checks the version of a module that came from text, and loads its side file."""
    version = module.attributes.pop(_VERSION, None)
    if version is not None and version != _version_attr():
        raise CompileError(f"the IR has version {version}; this Lamina reads {IR_VERSION}")
    side_file = module.attributes.pop(_WEIGHTS, None)
    missing = [constant for constant in _constants(module) if not constant.is_loaded]
    if not missing:
        return
    if not isinstance(side_file, StringAttr):
        raise CompileError(f"the constant {missing[0].name!r} needs a side file: set {_WEIGHTS}")
    path = folder / side_file.data
    try:
        _, arrays = read_archive(path, "weights")
    except InputError as error:
        raise CompileError(f"its side file {path}: {error.message}") from None
    for constant in missing:
        if constant.name not in arrays:
            raise CompileError(f"its side file {path} has no constant {constant.name!r}")
        constant.load(arrays[constant.name])


def _constants(module: ModuleOp) -> Iterator[Constant]:
    for op in module.walk():
        for attribute in (*op.properties.values(), *op.attributes.values()):
            if isinstance(attribute, ConstantAttr):
                yield attribute.data


def large_constants(module: ModuleOp) -> dict[str, Constant]:
    return {constant.name: constant for constant in _constants(module) if not constant.is_inline}


def _version_attr() -> builtin.IntegerAttr:
    return builtin.IntegerAttr(IR_VERSION, builtin.i64)


def module_text(module: ModuleOp, *, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


@contextmanager
def standalone(module: ModuleOp, side_file: Path, *, shared: bool) -> Iterator[None]:
    """Writes the module's large constants, and has the module name their file while it is printed.

    A `shared` path is a folder, where the file is named after its contents and written once.
    Otherwise the text names the file alone, and must be kept beside it.
    """
    module.attributes[_VERSION] = _version_attr()
    if constants := large_constants(module):
        if shared:
            digest = hashlib.sha256(" ".join(sorted(constants)).encode()).hexdigest()[:24]
            side_file = side_file.absolute() / f"{digest}.weights"
        if not (shared and side_file.exists()):
            arrays = {name: constant.values for name, constant in constants.items()}
            write_archive(side_file, "weights", None, arrays)
        module.attributes[_WEIGHTS] = StringAttr(str(side_file) if shared else side_file.name)
    try:
        yield
    finally:
        module.attributes.pop(_VERSION)
        module.attributes.pop(_WEIGHTS, None)


def verify(module: ModuleOp) -> None:
    """Like `module.verify()`, but matches calls too, and its error names one op and its place."""
    callees = functions(module)
    for op in module.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
            if isinstance(op, Call):
                callee = callees.get(op.callee_name)
                if callee is None or callee.name not in op.CALLEES:
                    raise VerifyException(f"@{op.callee_name} is no {' or '.join(op.CALLEES)}")
                op.verify_against(callee)
        except VerifyException as error:
            culprit = error.op if isinstance(error, ScopeError) else op
            message = f"{culprit.name}: {' '.join(str(error).split())}"
            raise CompileError(message, place_of(culprit)) from None
