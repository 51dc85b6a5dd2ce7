"""Authors' primitives, and `loop.primitive`, the op that applies one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_lowercase
from typing import Any
from weakref import WeakSet

import numpy as np
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import AttrParser

from ...support import c_text
from ...support.dtypes import DType
from ...support.errors import CompileError, blaming
from ...support.llvm.intrinsics import intrinsic_takes
from .. import syntax
from ..attributes import TextAttr
from ..directives import DIRECTIVES
from ..provenance import full_name
from .forms import CForm, LLVMBuilder, LLVMForm, c_function
from .ops import PrimitiveOp
from .record import Primitive, PrimitiveDeclaration, Spelling, TypeRule

_LIVE = WeakSet[Primitive]()
"""The primitives that this process has defined, so that text can refer to their functions."""
_TEXT_FORMS = ("llvm", "ptx", "c", "opencl")
_PYTHON = "python"
_TARGET_PREFIXES = {
    "x86": "x86_64",
    "aarch64": "aarch64",
    "arm": "armv7",
    "riscv": "riscv64",
    "nvvm": "nvptx64",
}


def declare(
    name: str,
    operands: Sequence[DType],
    result: DType,
    evaluator: Callable[..., Any],
    forms: Mapping[str, str | Callable[..., Any] | None],
    fingerprint: str | None,
    **traits: Any,
) -> Primitive:
    """Makes the record of an author's primitive. Each form is text, a function, or None."""
    texts = {key: form for key, form in forms.items() if isinstance(form, str)}
    functions = {key: form for key, form in forms.items() if callable(form)}
    if functions:
        texts[_PYTHON] = ", ".join(dict.fromkeys(map(full_name, functions.values())))
    elif fingerprint is None and isinstance(evaluator, np.ufunc):
        fingerprint = evaluator.__name__
    declaration = PrimitiveDeclaration(
        name, tuple(operands), result, tuple(texts.items()), fingerprint
    )
    _LIVE.add(record := _record(declaration, _typed(evaluator, declaration), functions | traits))
    return record


def _typed(evaluator: Callable[..., Any], declaration: PrimitiveDeclaration) -> Callable[..., Any]:
    """Wraps an author's evaluator to get arrays of the declared dtypes, and not signless ones."""

    def evaluate(*arrays: np.ndarray) -> np.ndarray:
        pairs = zip(np.broadcast_arrays(*arrays), declaration.operands, strict=True)
        operands = [array.astype(dtype.numpy) for array, dtype in pairs]
        with blaming(f"the evaluator of the primitive '{declaration.name}'"):
            found = np.broadcast_to(evaluator(*operands), operands[0].shape)
            return found.astype(declaration.result.numpy)

    return evaluate


def _record(
    declaration: PrimitiveDeclaration, evaluator: Callable[..., Any] | None, fields: dict[str, Any]
) -> Primitive:
    texts, signless = dict(declaration.forms), tuple(x.signless for x in declaration.operands)
    for key, text in texts.items():
        if key != _PYTHON:
            fields[key] = (_intrinsic if key in ("llvm", "ptx") else _template)(text, declaration)
    if "llvm" in texts and not intrinsic_takes(texts["llvm"], signless, declaration.result, 4):
        fields["vectorizes"] = False
    types = TypeRule(
        ", ".join(map(str, declaration.operands)),
        lambda *given: (declaration.result.signless,) if given == signless else (),
    )
    properties = dict[str, Attribute]()
    spelling = Spelling(DeclaredOp, properties)
    record = Primitive(
        declaration.name, spelling, types, evaluator, declaration=declaration, **fields
    )
    properties["declared"] = PrimitiveAttr(record)
    return record


def _intrinsic(name: str, declaration: PrimitiveDeclaration) -> LLVMForm:
    operands, result = declaration.operands, declaration.result
    if not re.fullmatch(r"llvm(\.\w+)+", name) or not intrinsic_takes(name, operands, result, None):
        raise CompileError(
            f"LLVM has no intrinsic {name!r} from ({', '.join(map(str, operands))}) to {result}; "
            "for one that takes flags too, give a function that builds the call"
        )
    needed = _TARGET_PREFIXES.get(name.split(".")[1])

    def form(code: LLVMBuilder, type: Attribute, *values: SSAValue) -> SSAValue:
        if needed not in (None, code.target.architecture):
            raise CompileError(f"it has no form for {code.target.architecture}, only {name}")
        return code.intrinsic(name.removeprefix("llvm."), values, type)

    return form


def _template(text: str, declaration: PrimitiveDeclaration) -> CForm:
    """The C form for an author's expression. It is a function, so an operand can be used twice."""
    names = zip(declaration.operands, ascii_lowercase, strict=False)
    try:
        value = text.format(*(f"(({c_text.type_name(dtype)}){name})" for dtype, name in names))
    except (LookupError, ValueError, AttributeError, TypeError):
        last = len(declaration.operands) - 1
        raise CompileError(
            f"in {text!r}, braces hold an operand's number, from 0 to {last}"
        ) from None
    value = value.replace("{", "{{").replace("}", "}}")
    if declaration.result is DType.bool:
        return c_function(f"({value}) != 0")
    return c_function(f"({{R}})({c_text.type_name(declaration.result)})({value})")


def _resolve(declaration: PrimitiveDeclaration) -> Primitive:
    """The primitive that a declaration in IR text refers to.

    That is the one which this process has defined. If there is none, and all its forms are text,
    the declaration is enough to make one.
    """
    found = [each for each in _LIVE if each.declaration == declaration]
    if len(found) == 1:
        return found[0]
    if (functions := dict(declaration.forms).get(_PYTHON)) is None:
        return _from_text(declaration)
    raise CompileError(
        f"several primitives are named '{declaration.name}'; give each a name of its own"
        if found
        else f"the primitive '{declaration.name}' needs {functions}; import its module first"
    )


@lru_cache(maxsize=256)
def _from_text(declaration: PrimitiveDeclaration) -> Primitive:
    return _record(replace(declaration, fingerprint=""), None, {})


@irdl_attr_definition
class PrimitiveAttr(TextAttr[Primitive]):
    """An author's primitive: its name, its dtypes, and how each back end writes it.

    `"popcount" (u32) to u32 llvm "llvm.ctpop"`

    The forms are `llvm`, `ptx`, `c` and `opencl`. `python` names those that are Python functions.
    """

    name = "loop.primitive"

    @classmethod
    def read(cls, parser: AttrParser) -> Primitive:
        start, name = parser.pos, parser.parse_str_literal()
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: syntax.parse_dtype(parser)
        )
        parser.parse_keyword("to")
        result, forms = syntax.parse_dtype(parser), list[tuple[str, str]]()
        while key := parser.parse_optional_keyword_in((*_TEXT_FORMS, _PYTHON)):
            forms.append((key, parser.parse_str_literal()))
        try:
            return _resolve(PrimitiveDeclaration(name, tuple(operands), result, tuple(forms)))
        except CompileError as error:
            parser.raise_error(error.message, start)

    def text(self) -> str:
        own = self.data.declaration
        assert own is not None
        forms = "".join(f" {key} {syntax.format_string(text)}" for key, text in own.forms)
        types = f"({', '.join(map(str, own.operands))}) to {own.result}"
        return f"{syntax.format_string(own.name)} {types}{forms}"


@irdl_op_definition
class DeclaredOp(PrimitiveOp):
    """Applies a primitive that an author has defined with `lm.primitive`.

    `%n = loop.primitive "popcount" (u32) to u32 llvm "llvm.ctpop" %x : i32`

    The op carries each form that is text, so another process can compile it. If a form is a Python
    function, that process must import the function's module first.
    """

    name = "loop.primitive"

    declared = prop_def(PrimitiveAttr)
    arguments = var_operand_def()
    result = result_def()

    assembly_format = (
        "custom<Text>($declared) custom<Known>($arguments, type($arguments)) attr-dict "
        "`:` type($result)"
    )
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        return self.declared.data
