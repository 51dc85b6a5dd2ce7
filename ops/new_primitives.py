"""`lm.primitive`: a new operation on scalars."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import Any

from ..dialects.compute.expressions import Apply, Expr
from ..dialects.primitives.declared import declare
from ..dialects.primitives.forms import LLVMForm
from ..lang.scalar import Scalar, as_scalar, promote
from ..support.dtypes import DType
from ..support.errors import CompileError, blaming
from .elementwise import Elementwise


def primitive(
    name: str,
    operands: Sequence[Any],
    result: Any,
    *,
    evaluate: Callable[..., Any],
    llvm: str | LLVMForm | None = None,
    c: str | None = None,
    opencl: str | None = None,
    ptx: str | LLVMForm | None = None,
    vectorizes: bool = True,
    fingerprint: str | None = None,
) -> Elementwise:
    """Defines a pure function of scalars, for use on tensors, in a `compute` and in a kernel.

    `operands` and `result` are its dtypes, and `evaluate` computes it on NumPy arrays, for folding.
    It must be defined for all operands, since it may also run on the unused lanes of a vector.

    `llvm` is an intrinsic's name, or a function `(code, type, *operands)` that builds instructions
    and returns the result. That function also gets vectors, unless `vectorizes` is false. `c` is an
    expression in which `{0}` is the first operand. `opencl` and `ptx` take the place of those two
    on a GPU. A target for which it has no form is an error.

    A program that uses it is cached only if `evaluate` is a NumPy ufunc and each form is text, or
    if it has a `fingerprint`: text that changes whenever its functions do.
    """
    with blaming(f"the primitive {name!r}"):
        if not isinstance(name, str) or not name.isidentifier():
            raise CompileError("its name must be an identifier")
        dtypes, returned = [*map(DType.of, operands)], DType.of(result)
        if not 0 < len(dtypes) <= len(ascii_lowercase):
            raise CompileError(f"it takes from 1 to {len(ascii_lowercase)} operands")
        if any(dtype.is_half for dtype in (*dtypes, returned)):
            raise CompileError("it cannot take or give a 16-bit float; use f32, or the bits as u16")
        if any(dtype.is_nibble for dtype in (*dtypes, returned)):
            raise CompileError("it cannot take or give a 4-bit integer; use i8 or u8")
        if not callable(evaluate) or not all(isinstance(x, str | None) for x in (c, opencl)):
            raise CompileError("evaluate is a function, and c and opencl are text")
        if not all(callable(x) or isinstance(x, str | None) for x in (llvm, ptx)):
            raise CompileError("llvm and ptx are each an intrinsic's name, or a function")
        forms = {"llvm": llvm, "ptx": ptx, "c": c, "opencl": opencl}
        record = declare(
            name, dtypes, returned, evaluate, forms, fingerprint, vectorizes=vectorizes
        )
    parameters = [
        inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for x in ascii_lowercase[: len(dtypes)]
    ]

    def function(*positional: Any, **named: Any) -> Scalar:
        try:
            values = operator.signature.bind(*positional, **named).args
        except TypeError:
            raise CompileError(f"{name} takes {len(dtypes)} operands") from None
        arguments = (_operand(name, *pair) for pair in zip(values, dtypes, strict=True))
        return Scalar(Apply(returned.signless, record, tuple(arguments)), returned)

    function.__name__ = function.__qualname__ = name
    function.__module__ = sys._getframe(1).f_globals.get("__name__", "")
    operator = Elementwise(function)
    operator.signature = inspect.Signature(parameters)
    return operator


def _operand(name: str, value: Any, dtype: DType) -> Expr:
    """A number or an index takes the dtype. Anything else must have it."""
    given = as_scalar(value)
    if given.weak and promote(given, dtype(0))[0].dtype.kind == "f" != dtype.kind:
        raise CompileError(f"{name} takes {dtype}, and not a float")
    if not given.weak and given.dtype is not dtype:
        raise CompileError(f"{name} takes {dtype}, and not {given.dtype}; convert it with astype")
    return given.astype(dtype).expr
