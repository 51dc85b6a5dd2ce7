"""A kernel's source text, and the Python names that it captures."""

from __future__ import annotations

import ast
import builtins
import dis
import functools
import linecache
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from types import CodeType
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from ...dialects.locations import file_location
from ...support.caching import cached_property
from ...support.errors import CompileError
from .liveness import Liveness

_CALL_PROTOCOL = {"EXTENDED_ARG", "NOP", "PUSH_NULL", "RESUME", "COPY_FREE_VARS", "MAKE_CELL"}
"""Instructions that come and go with the code around a function, such as its module's imports."""


class KernelSource:
    """A kernel's source, read when the kernel is defined, since the file may change later."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.file = function, function.__code__.co_filename
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)

    @cached_property
    def tree(self) -> ast.FunctionDef:
        """The definition that compiles to the function's code, wherever an edit has moved it."""
        code = self.function.__code__
        if not self._lines or code.co_name == "<lambda>":
            raise CompileError(
                "Python has no source for this kernel; define it with def, in a file or a notebook"
            )
        namesakes = [x for x in _definitions("".join(self._lines)) if x[1].co_name == code.co_name]
        namesakes.sort(key=lambda each: abs(each[1].co_firstlineno - code.co_firstlineno))
        for node, compiled in namesakes:
            if _is_same(code, compiled, node):
                if isinstance(node, ast.AsyncFunctionDef):
                    raise unsupported(node)
                return node
        raise CompileError(
            f"the source of {code.co_name} is not what Python imported; if the file has been "
            "edited, import it again"
        )

    def location(self, node: ast.stmt | ast.expr) -> LocationAttr:
        return file_location(self.file, node.lineno)

    def line(self, node: ast.stmt | ast.expr) -> str:
        return self._lines[node.lineno - 1].strip()

    def caret(self, node: ast.stmt | ast.expr) -> str:
        """Marks a node under its `line`."""
        text = self._lines[node.lineno - 1].rstrip().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, marked = text[: node.col_offset].decode(), text[node.col_offset : end].decode()
        return " " * len(before.lstrip()) + "^" * len(marked)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.tree)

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


_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


@functools.lru_cache(maxsize=4)
def _definitions(text: str) -> list[tuple[_FunctionNode, CodeType]]:
    """Each function of a file, with the code that it compiles to. A broken file has none."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook
    try:
        tree, module = ast.parse(text), compile(text, "", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return []
    except RecursionError:
        raise CompileError("the kernel's file nests too deeply for Python to parse") from None
    codes = {(code.co_name, code.co_firstlineno): code for code in _inner_codes(module)}
    nodes = (node for node in ast.walk(tree) if isinstance(node, _FunctionNode))
    keyed = ((node, (node.name, (*node.decorator_list, node)[0].lineno)) for node in nodes)
    return [(node, codes[key]) for node, key in keyed if key in codes]


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _inner_codes(constant)


def _is_same(imported: CodeType, compiled: CodeType, node: _FunctionNode) -> bool:
    # pytest rewrites assertions as it imports, with variables whose names no source can have.
    is_rewritten = not all(name.isidentifier() for name in imported.co_varnames)
    skipped = {
        line - compiled.co_firstlineno
        for each in ast.walk(node)
        if is_rewritten and isinstance(each, ast.Assert)
        for line in range(each.lineno, (each.end_lineno or each.lineno) + 1)
    }
    return _outline(imported, skipped) == _outline(compiled, skipped)


def _outline(code: CodeType, skipped: Container[int]) -> set[Hashable]:
    """What identifies a function's code: its parameters, and each instruction with its place."""
    found: set[Hashable] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for step in dis.get_instructions(code):
        line, _, start, end = step.positions or (None,) * 4
        if line is None or step.opname in _CALL_PROTOCOL or line - code.co_firstlineno in skipped:
            continue
        is_plain = step.opcode not in dis.hasjrel and not isinstance(step.argval, CodeType)
        operation = step.opname.replace("METHOD", "ATTR"), is_plain and repr(step.argval)
        found.add((line - code.co_firstlineno, start, end, *operation))
    return found


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    found = (inner for node in nodes for inner in ast.walk(node))
    names = (x.id for x in found if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return list(dict.fromkeys(names))


def stepped_names(root: ast.AST) -> set[str]:
    """The names that are updated from their own value and no array, as in `n += 1`."""
    names = set[str]()
    for node in ast.walk(root):
        if isinstance(node, ast.Assign | ast.AugAssign):
            parts = list(ast.walk(node.value))
            if not any(isinstance(part, ast.Subscript) for part in parts):
                read = {part.id for part in parts if isinstance(part, ast.Name)}
                is_update = isinstance(node, ast.AugAssign)
                names.update(x for x in assigned_names([node]) if is_update or x in read)
    return names


def has_exits(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Break | ast.Continue | ast.Return) for inner in ast.walk(node))


def jumps_in(loop: ast.For) -> bool:
    """Whether a `break` or a `continue` belongs to this loop."""
    nodes: list[ast.AST] = [*loop.body]
    for node in nodes:
        nodes += () if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
    return any(isinstance(node, ast.Break | ast.Continue) for node in nodes)


_INSTEAD: dict[tuple[type[ast.AST], ...], str] = {
    (ast.For, ast.While): "for a loop's `else`, set a flag before the `break`",
    (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp): (
        "a comprehension takes one `for`, over a short tuple or constant range, and no `if`; "
        "write a loop that fills an array"
    ),
    (ast.Dict, ast.Set): "use an array, or a constant from outside the kernel",
    (ast.Lambda, ast.FunctionDef, ast.ClassDef): "define it with def, outside the kernel",
    (ast.Try, ast.With): "test for the case with `if`",
    (ast.Import, ast.ImportFrom): "import it outside the kernel",
    (ast.Global, ast.Nonlocal): "pass an array and write its element, or return the value",
    (ast.Yield, ast.YieldFrom): "fill an array, and return it",
    (ast.In, ast.NotIn): "for an array, write `(a == x).any()`",
    (ast.Is, ast.IsNot): "`is` compares only with None; use ==",
    (ast.NamedExpr,): "assign the name on a line of its own",
    (ast.Match,): "use `if` and `elif`",
    (ast.Delete,): "leave it out, since a buffer is reused after its last read",
    (ast.Attribute,): "assign to a name, or to an array's element",
}


def unsupported(node: ast.AST) -> CompileError:
    advice = "".join(f"; {text}" for kinds, text in _INSTEAD.items() if isinstance(node, kinds))
    return CompileError(f"a kernel cannot use this kind of Python ({type(node).__name__}){advice}")
