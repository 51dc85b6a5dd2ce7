"""Which function of an upstream module is the program, and what callers name its arguments."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.functions import MAIN
from ...dialects.locations import place_of
from ...dialects.syntax import name_of
from ...support.errors import CompileError, unknown_name

_PRIVATE = StringAttr("private")


def symbols_of(module: ModuleOp) -> dict[str, Operation]:
    """Its functions and globals, by name."""
    names = ((op.get_attr_or_prop("sym_name"), op) for op in module.ops)
    return {name.data: op for name, op in names if isinstance(name, StringAttr)}


def select_entry(module: ModuleOp, name: str | None = None) -> FuncOp:
    """Leaves one public function, and removes the functions and globals that it does not use.

    Without a `name`, that is the only public function, or else `main`.
    """
    while len(module.ops) == 1 and isinstance(inner := module.body.block.first_op, ModuleOp):
        Rewriter.inline_block(inner.body.block, InsertPoint.before(inner))
        Rewriter.erase_op(inner)
    symbols = symbols_of(module)
    functions = {key: x for key, x in symbols.items() if isinstance(x, FuncOp) and x.body.blocks}
    public = [key for key, each in functions.items() if each.sym_visibility != _PRIVATE]
    if name is None:
        if len(public) != 1 and MAIN not in functions:
            found = f"it has {', '.join(functions)}" if functions else "it has none with a body"
            raise CompileError(
                f"say which function to compile, with entry= or --entry; {found}", place_of(module)
            )
        name = public[0] if len(public) == 1 else MAIN
    if not isinstance(name, str) or name not in functions:
        raise unknown_name("no function", str(name), functions)
    used = [name]
    for each in used:
        used += (x for x in _references(symbols[each]) if x in symbols and x not in used)
    for key in symbols.keys() - used:
        Rewriter.erase_op(symbols[key], safe_erase=False)
    for key, function in functions.items():
        if key == name:
            function.properties.pop("sym_visibility", None)
        else:
            function.sym_visibility = _PRIVATE
    return functions[name]


def _references(root: Operation) -> Iterator[str]:
    for op in root.walk():
        for attribute in (*op.properties.values(), *op.attributes.values()):
            for each in attribute.data if isinstance(attribute, ArrayAttr) else (attribute,):
                if isinstance(each, SymbolRefAttr):
                    yield each.root_reference.data


def argument_names(function: FuncOp) -> list[str]:
    """Those of the text, or else `arg0`, `arg1`, ..."""
    names = [name_of(argument) or "" for argument in function.args]
    if all(name.isidentifier() for name in names) and len(set(names)) == len(names):
        return names
    return [f"arg{n}" for n in range(len(names))]
