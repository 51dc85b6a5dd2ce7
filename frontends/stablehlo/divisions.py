"""Finds `a // b` and `a % b` of sizes, so that a shape that JAX divides stays symbolic.

StableHLO's division cuts off towards 0. JAX corrects it by tests that no fact about sizes settles.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...lang.tensor import Tensor
from ...lang.tracer import known_facts
from ...support import sizes
from ...support.sizes import Size, Symbolic
from ...support.sizes.facts import less
from .scope import Scope, dtype_of, maker

_QUOTIENT, _REST = ("divide", "a", "b"), ("remainder", "a", "b")
_QUOTIENT_IS_HIGH = ("and", ("NE", ("sign", "a"), ("sign", "b")), ("NE", _REST, 0))
_REST_IS_LOW = ("and", ("NE", ("LT", _REST, 0), ("LT", "b", 0)), ("NE", _REST, 0))
_IDIOMS = {
    sizes.floordiv: ("select", _QUOTIENT_IS_HIGH, ("subtract", _QUOTIENT, 1), _QUOTIENT),
    sizes.mod: ("select", _REST_IS_LOW, ("add", _REST, "b"), _REST),
}
"""Each is an op's short name and its operands. A letter is any value, and a number is itself."""


def _matches(value: SSAValue, pattern: Any, scope: Scope, letters: dict[str, SSAValue]) -> bool:
    if isinstance(pattern, str):
        return letters.setdefault(pattern, value) is value
    if isinstance(pattern, int):
        return scope.number(value) == pattern
    name, *operands = pattern
    op = maker(value, hlo.CompareOp.name if name.isupper() else f"stablehlo.{name}")
    if not op or (name.isupper() and op.comparison_direction.data != name):
        return False
    return all(_matches(*pair, scope, letters) for pair in zip(op.operands, operands, strict=True))


def divided_size(op: Operation, scope: Scope) -> Tensor | None:
    """The op's result, if it ends the division of a size by a positive one."""
    for divide, idiom in _IDIOMS.items():
        if _matches(op.results[0], idiom, scope, letters := {}):
            a, b = (scope.number(letters[name]) for name in "ab")
            if isinstance(a, Symbolic) and isinstance(b, Size) and known_facts().proves(less(0, b)):
                size = known_facts().simplify(divide(a, b))
                return ops.asarray(np.array(size, object), dtype_of(op.results[0]))
    return None
