"""A kernel's source text, and the Python names that it captures."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from ...dialects.locations import file_location
from ...support.errors import CompileError


class Source:
    """Read when the kernel is defined, since the file may change later."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.file = function, function.__code__.co_filename
        try:
            self._lines, self._first = inspect.getsourcelines(function)
        except OSError:
            self._lines, self._first = [], 1

    @cached_property
    def tree(self) -> ast.FunctionDef:
        # An `if` takes any indentation, where dedenting would fail on a string of several lines.
        indented = bool(self._lines) and self._lines[0][0].isspace()
        try:
            tree: Any = ast.parse("if True:\n" * indented + "".join(self._lines))
            node = (tree.body[0] if indented else tree).body[0]
        except (SyntaxError, IndexError):
            node = None
        if not isinstance(node, ast.FunctionDef):
            raise CompileError(
                "Python has no source for this kernel; define it with def, in a file or a notebook"
            )
        return ast.increment_lineno(node, self._first - 1 - indented)

    def location(self, node: ast.stmt | ast.expr) -> LocationAttr:
        return file_location(self.file, node.lineno)

    def line(self, node: ast.stmt | ast.expr) -> str:
        return self._lines[node.lineno - self._first].strip()

    def is_local(self, name: str) -> bool:
        code = self.function.__code__
        return name in code.co_varnames or name in code.co_cellvars

    def captured(self, name: str) -> Any:
        """The value that a name from outside has now."""
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        try:
            if name in cells:
                return cells[name].cell_contents
            return (function.__globals__ if name in function.__globals__ else vars(builtins))[name]
        except (KeyError, ValueError):
            raise CompileError(f"the name {name!r} is not defined") from None


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    found = (inner for node in nodes for inner in ast.walk(node))
    names = (x.id for x in found if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return list(dict.fromkeys(names))


def has_exits(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Break | ast.Continue | ast.Return) for inner in ast.walk(node))


def unsupported(node: ast.AST) -> CompileError:
    return CompileError(f"a kernel cannot use this kind of Python ({type(node).__name__})")
