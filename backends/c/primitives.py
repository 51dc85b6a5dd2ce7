"""Scalars in C: literals, and each primitive by the form that its record has."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from ...dialects.compute.expressions import Literal
from ...dialects.primitives import Primitive, Signedness
from ...dialects.primitives.builtin import BUILTIN
from ...dialects.syntax import format_number
from ...support import c_text
from ...support.dtypes import DType


def bracketed(text: str) -> str:
    """An expression with parentheses, if it needs them to be the operand of any operator."""
    flat = text
    while (shorter := re.sub(r"\([^()\[\]]*\)|\[[^()\[\]]*\]", "_", flat)) != flat:
        flat = shorter
    return text if re.fullmatch(r"[\w.]+", flat) else f"({text})"


def literal(value: Literal) -> str:
    if value.dtype is not value.dtype.container:
        return f"0x{value.raw[::-1].hex().upper()}"
    number, single = value.value, value.dtype is DType.f32
    if value.dtype.kind != "f":
        return "INT64_MIN" if number == -(2**63) else str(int(number))
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return f"{format_number(np.float32(number))}f" if single else repr(number)


class Primitives:
    """Spells primitives, and collects the small functions that they need."""

    def __init__(self, *, opencl: bool = False) -> None:
        self.opencl = opencl
        self.helpers: dict[str, str] = {}

    def spell(
        self,
        primitive: Primitive,
        arguments: Sequence[str],
        sources: Sequence[DType],
        result: DType,
    ) -> str:
        if self.opencl:
            form = primitive.form("OpenCL", primitive.opencl, primitive.c)
        else:
            form = primitive.form("C", primitive.c)
        if primitive.signedness is Signedness.SIGNED:  # to which a true `i1` is -1
            pairs = zip(arguments, sources, strict=True)
            arguments = [f"-{bracketed(x)}" if dtype is DType.bool else x for x, dtype in pairs]
            sources = [DType.i8 if dtype is DType.bool else dtype for dtype in sources]
        return form(_Use(self, primitive, arguments, sources, result))


@dataclass(frozen=True)
class _Use:
    """The `CBuilder` for one use of a primitive."""

    owner: Primitives
    primitive: Primitive
    arguments: Sequence[str]
    sources: Sequence[DType]
    result: DType

    def _fields(self) -> dict[str, object]:
        source = self.sources[0]
        return {
            "T": c_text.type_name(source),
            "R": c_text.type_name(self.result),
            "U": f"uint{8 * source.itemsize}_t",
            "W": f"uint{max(source.bits, 32)}_t",
            "bits": source.bits,
            "result_bits": self.result.bits,
            "f": "f" * (source is DType.f32 and not self.owner.opencl),  # which overloads them
        }

    def expression(self, template: str) -> str:
        operands = map(bracketed, self.arguments)
        return template.format(*operands, all=", ".join(self.arguments), **self._fields())

    def function(self, body: str) -> str:
        dtypes = "_".join(map(str, dict.fromkeys((*self.sources, self.result))))
        symbol = f"lm_{c_text.identifier(self.primitive.name)}_{dtypes}"
        if self.primitive not in BUILTIN:  # it may share its name with any other
            symbol += f"_{hashlib.sha256(f'{self.sources}{body}'.encode()).hexdigest()[:12]}"
        parameters = (
            f"{c_text.type_name(x)} {name}"
            for x, name in zip(self.sources, ascii_lowercase, strict=False)
        )
        self.owner.helpers[symbol] = (
            f"#ifndef {symbol.upper()}\n#define {symbol.upper()}\n"
            f"static inline {c_text.type_name(self.result)} {symbol}({', '.join(parameters)}) "
            f"{{ {body.format(**self._fields())} }}\n#endif"
        )
        wraps = self.result is DType.bool and not self.primitive.is_comparison
        return f"{symbol}({', '.join(self.arguments)})" + " & 1" * wraps
