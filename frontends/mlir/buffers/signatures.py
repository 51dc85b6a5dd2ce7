"""The sizes that callers give: a symbol for each `?`, and what each call checks of them."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, UnrankedMemRefType
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import loop
from ....dialects.attributes import ConditionsAttr, NamesAttr, RequirementsAttr
from ....dialects.interfaces.sizes import substitute_sizes
from ....passes.rewriting import erase
from ....support import sizes
from ....support.dtypes import TensorSpec
from ....support.errors import CompileError
from ....support.sizes import Size, Variable
from ....support.sizes.facts import Condition, Facts, Requirement
from .translator import dtype_in


def declared_spec(type: Any, name: str) -> TensorSpec:
    """For an argument of this name. The `?` of its axis 0 is the symbol `name_0`."""
    if isinstance(type, UnrankedMemRefType):
        raise CompileError(f"the argument {name} needs a rank, which {type} does not give")
    extents = (
        sizes.variable(sizes.symbol(f"{name}_{axis}")) if extent == DYNAMIC_INDEX else extent
        for axis, extent in enumerate(type.get_shape())
    )
    return TensorSpec(dtype_in(type), tuple(extents))


def lift_requirements(entry: loop.FuncOp) -> None:
    """Has each call begin with the checks that always run, and need only the symbols.

    Two symbols that must be equal become one.
    """
    symbols, rules = list(entry.symbols.data), list[Requirement]()
    for op in [op for op in entry.block.ops if isinstance(op, loop.RequireOp)]:
        lifted = [x for x in op.conditions.data if x.variables and x.variables.issubset(symbols)]
        rules += (Requirement(each, op.message.data) for each in lifted)
        op.conditions = ConditionsAttr(tuple(x for x in op.conditions.data if x not in lifted))
        if not op.conditions.data:
            erase(op)
    values: dict[Variable, Size] = {}
    for rule in rules:
        if found := _solved(rule.condition.substitute(values), symbols):
            values = {name: sizes.substitute(x, found) for name, x in values.items()} | found
    substitute_sizes(entry, values)
    entry.symbols = NamesAttr(tuple(name for name in symbols if name not in values))
    rules = [Requirement(x.condition.substitute(values), x.reason) for x in rules]
    doubtful = [rule for rule in rules if not Facts().proves(rule.condition)]
    entry.requirements = RequirementsAttr(tuple(x for x in doubtful if x.condition.variables))
    for rule in (x for x in doubtful if not x.condition.variables):
        never = loop.RequireOp.of([rule.condition], rule.reason)
        Rewriter.insert_op(never, InsertPoint.at_start(entry.block))


def _solved(condition: Condition, symbols: list[Variable]) -> dict[Variable, Size]:
    """The value of its last symbol, if it says that this equals a number or another symbol."""
    if condition.exact and condition.variables:
        name = max(condition.variables, key=symbols.index)
        if (slope := sizes.slope(condition.size, name)) in (1, -1):
            value = sizes.variable(name) - condition.size * slope
            if sizes.as_variable(value) or (isinstance(value, int) and value >= 0):
                return {name: value}
    return {}
