"""Generates `docs/reference` from the docstrings. As a script, it writes the pages."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import textwrap
from pathlib import Path
from types import ModuleType

import lamina as lm
from lamina.backends.c import CBackend
from lamina.dialects.modules import DIALECTS
from lamina.lang.operator import Operator
from lamina.passes.order import ENTRIES
from lamina.passes.running import PASSES
from lamina.tools.opt import UPSTREAM_PASSES

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
NOTE = "Generated from the source by `make docs`."


def description(thing):
    """Its own docstring: not one that it inherits, nor the one that a dataclass makes up."""
    if isinstance(thing, property):
        thing = thing.fget
    text = vars(thing).get("__doc__") if isinstance(thing, type | Operator) else thing.__doc__
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):
        return ""
    return inspect.cleandoc(text)


def _assignments(owner):
    """For a module or a class: the string that follows each of its assignments."""
    body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    body = body[0].body if isinstance(owner, type) else body
    for node, after in itertools.pairwise(body):
        target = getattr(node, "target", None) or next(iter(getattr(node, "targets", ())), None)
        if isinstance(target, ast.Name) and isinstance(after, ast.Expr):
            yield target.id, inspect.cleandoc(getattr(after.value, "value", ""))


def _constant_description(module, name):
    """Follows the imports to where a constant is assigned."""
    if text := dict(_assignments(module)).get(name):
        return text
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom) and name in [x.asname or x.name for x in node.names]:
            home = importlib.import_module(
                "." * node.level + (node.module or ""), module.__package__
            )
            return _constant_description(home, name)
    return ""


def _signature(function):
    signature = getattr(function, "signature", None) or inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<[^<>]*>", "...", text).replace("(/, ", "(").replace("(/)", "()")


def _one_line(text):
    return " ".join(text.split()).replace("|", "\\|")


def _members(kind):
    rows = dict(_assignments(kind))
    for name, member in vars(kind).items():
        member = getattr(member, "__func__", getattr(member, "func", member))
        if name[0] != "_" and isinstance(member, property) | inspect.isfunction(member):
            is_call = inspect.isfunction(inspect.getattr_static(kind, name)) or isinstance(
                vars(kind)[name], staticmethod | classmethod
            )
            rows[name + (_signature(member) if is_call else "")] = description(member)
    rows = {name: text for name, text in rows.items() if text and name[0] != "_"}
    table = "".join(f"| `{name}` | {_one_line(text)} |\n" for name, text in rows.items())
    return f"\n| Member | Meaning |\n|---|---|\n{table}" if table else ""


def public_names():
    """By module, each name with its description and its value."""
    dtypes = {
        x: f"The dtype {getattr(lm, x)}."
        for x in lm.__all__
        if isinstance(getattr(lm, x), lm.authoring.DType)
    }
    for module in (lm, lm.pattern, lm.authoring):
        entries = {}
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            is_code = inspect.isfunction(inspect.unwrap(value)) or isinstance(
                value, type | ModuleType
            )
            text = (
                description(value)
                if is_code
                else dtypes.get(name) or _constant_description(module, name)
            )
            entries[name] = text, value
        yield module.__name__, entries
    yield "lamina.backends.c", {"CBackend": (description(CBackend), CBackend)}


def operators():
    found = {k: v for k, v in vars(lm.ops).items() if callable(v) and k[0] != "_"}
    return {name: (description(value), value) for name, value in sorted(found.items())}


def ops():
    for dialect in DIALECTS:
        kinds = {"ops": dialect.operations, "types and attributes": dialect.attributes}
        for label, members in kinds.items():
            if members := sorted(members, key=lambda kind: kind.name):
                yield (
                    f"The `{dialect.name}` dialect's {label}",
                    {x.name: (description(x), x) for x in members},
                )


def passes():
    kinds = {**PASSES, **{name: load() for name, load in UPSTREAM_PASSES.items()}}
    return {name: (description(kind), kind) for name, kind in kinds.items()}


def _python_page():
    yield f"# Python names\n\n{NOTE} `lamina.ops` has [a page of its own](operators.md).\n"
    for module, entries in public_names():
        yield f"## {module}\n"
        for name, (text, value) in entries.items():
            call = (
                f"`{name}{_signature(value)}`\n\n"
                if inspect.isfunction(inspect.unwrap(value))
                else ""
            )
            if isinstance(value, lm.authoring.DType):
                continue
            members = _members(value) if isinstance(value, type) else ""
            yield f"### {name}\n\n{call}{text}\n{members}"


def _operators_page():
    yield f"# Operators\n\n{NOTE} These are the functions of `lamina.ops`.\n"
    rows = (
        f"| `{name}{_signature(x)}` | {_one_line(text)} |\n"
        for name, (text, x) in operators().items()
    )
    yield "| Function | Meaning |\n|---|---|\n" + "".join(rows)


def _ops_page():
    yield f"# Ops\n\n{NOTE} [The IR](../ir.md) gives the rules that they share.\n"
    for title, entries in ops():
        yield f"## {title}\n"
        yield from (f"### {name}\n\n{text}\n" for name, (text, _) in entries.items())


def _passes_page():
    yield f"# Passes\n\n{NOTE} [Pipelines](../pipelines.md) shows how to change their order.\n"
    yield "## The default order\n"
    yield "".join(f"{n}. `{entry}`\n" for n, entry in enumerate(ENTRIES, 1))
    yield "## Each pass\n"
    for name, (text, kind) in passes().items():
        notes = dict(_assignments(kind))
        options = "".join(
            f"- Option `{x.name}`"
            + ("." if x.default is dataclasses.MISSING else f", by default `{x.default!r}`.")
            + f" {_one_line(notes.get(x.name, ''))}".rstrip()
            + "\n"
            for x in dataclasses.fields(kind)
        )
        yield f"### {name}\n\n{text}\n" + f"\n{options}" * bool(options)


def pages():
    parts = {
        "python": _python_page,
        "operators": _operators_page,
        "ops": _ops_page,
        "passes": _passes_page,
    }
    return {FOLDER / f"{name}.md": "\n".join(page()) for name, page in parts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
