"""`loop-specialize`: gives a callee the strides, and for groups the sizes, that a call knows.

Vector code needs a unit stride, and tiles follow from fixed sizes. A function that is marked never
to be inlined stays one function, so it takes only what all its calls agree on.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.attributes import NamesAttr, RequirementsAttr, spec_of
from ...dialects.functions import Call, find_entry, functions
from ...dialects.interfaces.sizes import substitute_sizes
from ...support import sizes
from ...support.sizes import Size, Variable
from ...support.sizes.layouts import row_major
from ..calls import CallGraph, remove_unused_functions, retarget
from ..rewriting import fresh_names, function_of, ops_in

_Known = frozenset[tuple[Variable, Size]]
"""Values for some of a function's symbols, in terms of the others."""


def _known_at(call: Call, callee: loop.FuncOp, *, has_groups: bool) -> _Known:
    """Only a few values are ever taken for loops, so that a recursive function has few copies."""
    bindings = call.bindings(callee)
    known: dict[Variable, Size] = {
        k: v for k, v in bindings.items() if has_groups and isinstance(v, int)
    }
    for name, (argument, axis) in loop.stride_symbols(callee).items():
        dense = row_major(spec_of(callee.block.args[argument]).shape)[axis]
        if bindings[name] == sizes.substitute(dense, bindings):
            known[name] = sizes.substitute(dense, known)
        elif bindings[name] == 1:
            known[name] = 1
    return frozenset(known.items())


def _specialized(function: loop.FuncOp, known: _Known, name: str) -> loop.FuncOp:
    copy, values = function.clone(), dict(known)
    substitute_sizes(copy, values)
    copy.sym_name = StringAttr(name)
    copy.symbols = NamesAttr(tuple(each for each in copy.symbols.data if each not in values))
    copy.requirements = RequirementsAttr(
        tuple(r for r in copy.requirements.data if r.condition.variables)
    )
    Rewriter.insert_op(copy, InsertPoint.after(function))
    return copy


class _Specializer:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.copies: dict[tuple[str, _Known], loop.FuncOp] = {}
        self.origins: dict[str, str] = {}

    def step(self) -> bool:
        """Serves the calls of one function, callers first. Returns whether there was one."""
        calls = CallGraph(self.module)
        entry = find_entry(self.module)
        live = calls.reached([entry] if entry else calls.functions.values())
        for callee in reversed(live):
            sites = [call for call in calls.sites[callee] if function_of(call) in live]
            if not isinstance(callee, loop.FuncOp) or callee.kernel or not sites:
                continue
            has_groups = bool(ops_in(callee, loop.GroupOp))
            found = {call: _known_at(call, callee, has_groups=has_groups) for call in sites}
            if callee.inline and callee.inline.data == "never":
                found = dict.fromkeys(found, frozenset.intersection(*found.values()))
            if any(found.values()):
                copies = {call: self._copy(callee, known) for call, known in found.items() if known}
                for call, copy in copies.items():
                    retarget(call, copy, call.bindings(callee))
                if not has_groups:  # its own calls may know more now
                    return True
        return False

    def _copy(self, function: loop.FuncOp, known: _Known) -> loop.FuncOp:
        name = function.sym_name.data
        if (name, known) not in self.copies:
            origin = self.origins.get(name, name)
            copy = _specialized(function, known, next(fresh_names(self.module, f"{origin}.")))
            self.copies[name, known], self.origins[copy.sym_name.data] = copy, origin
        return self.copies[name, known]

    def restore_names(self) -> None:
        """A copy takes the name of its original, if that is gone."""
        remaining, names = functions(self.module), dict[str, str]()
        for name, function in remaining.items():
            if (origin := self.origins.get(name, name)) not in (*remaining, *names.values()):
                names[name], function.sym_name = origin, StringAttr(origin)
        remaining = functions(self.module)
        for call in ops_in(self.module, Call):
            call.callee = SymbolRefAttr(names.get(call.callee_name, call.callee_name))
            callee = remaining[call.callee_name]
            retarget(call, callee, call.bindings(callee))


@dataclass(frozen=True)
class SpecializePass(ModulePass):
    """Copies a function for the calls that know its strides, or its groups' sizes."""

    name = "loop-specialize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        specializer = _Specializer(op)
        while specializer.step():
            pass
        if specializer.copies:
            remove_unused_functions(op)
            specializer.restore_names()
