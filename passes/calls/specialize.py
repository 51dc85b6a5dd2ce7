"""`loop-specialize`: copies a function for the calls that know values which make it faster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects.functions import find_entry
from ...dialects.interfaces.calls import Bindings, CallLike, FunctionLike, Specializable
from ...dialects.interfaces.sizes import substitute_sizes
from ...support.sizes import Size, Variable
from ..rewriting import apply_patterns, fresh_names
from .call_graph import CallGraph
from .retargeting import retarget
from .unused import remove_unused_functions


class SpecializeCall(RewritePattern):
    """Points a call at a copy of its callee that has the `wanted` values built in."""

    def __init__(self, module: ModuleOp) -> None:
        self.wanted: dict[CallLike, Bindings] = {}
        self.originals: dict[FunctionLike, str] = {}
        """For each copy, the name of the function that it was first made from."""
        self._module = module
        self._copies: dict[
            tuple[FunctionLike, frozenset[tuple[Variable, Size]]], Specializable
        ] = {}
        self._names: dict[str, Iterator[str]] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CallLike, rewriter: PatternRewriter) -> None:
        if (values := self.wanted.pop(op, None)) and isinstance(
            callee := op.resolve(), Specializable
        ):
            if (key := (callee, frozenset(values.items()))) not in self._copies:
                self._copies[key] = self._copy(callee, values)
                rewriter.insert(self._copies[key], InsertPoint.after(callee))
            retarget(op, self._copies[key], op.bindings(callee))
            rewriter.notify_op_modified(op)

    def _copy(self, function: Specializable, values: Bindings) -> Specializable:
        copy = function.clone()
        substitute_sizes(copy, values)
        copy.remove_size_parameters(values)
        self.originals[copy] = original = self.originals.get(function, function.function_name)
        if original not in self._names:
            self._names[original] = fresh_names(self._module, f"{original}.")
        copy.function_name = next(self._names[original])
        return copy


def _plan(module: ModuleOp) -> dict[CallLike, Bindings]:
    """The values to fix at each call, in one round that goes from callers to callees.

    The callees of a function that is about to be copied wait for the next round, since the copy
    will know more.
    """
    calls, entry = CallGraph[FunctionLike](module), find_entry(module)
    live = calls.reached([entry] if entry else calls.calls)
    running = {call for function in live for call in calls.calls[function] if not call.ON_TENSORS}
    wanted, waiting = dict[CallLike, Bindings](), set[FunctionLike]()
    for callee in reversed(live):
        sites = [call for call in calls.sites[callee] if call in running]
        if sites and isinstance(callee, Specializable) and callee not in waiting:
            found = callee.worth_fixing([call.bindings(callee) for call in sites])
            if not any(found):
                continue
            wanted.update(zip(sites, found, strict=True))
        elif callee not in waiting:
            continue
        waiting.update(map(calls.callee, calls.calls[callee]))
    return wanted


def _restore_names(module: ModuleOp, originals: Mapping[FunctionLike, str]) -> None:
    """Gives a copy the name of its original, if the original has been removed."""
    calls = CallGraph[FunctionLike](module)
    taken = set(calls.functions)
    for function in calls.calls:
        if (name := originals.get(function, function.function_name)) not in taken:
            taken.add(name)
            function.function_name = name
        for call in calls.sites[function]:
            if call.ON_TENSORS or function.ON_TENSORS:
                call.redirect(function.function_name, call.size_arguments)
            else:  # substitution may have changed the form of a size
                retarget(call, function, call.bindings(function))


@dataclass(frozen=True)
class SpecializePass(ModulePass):
    """Copies a function for the calls that know its strides or sizes, and builds those in.

    A function takes views of any strides, but vector code needs a stride of 1, and tiles are chosen
    from fixed sizes. Calls that know the same values share a copy. A `Specializable` function says
    which values are worth it.
    """

    name = "loop-specialize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = SpecializeCall(op)
        while wanted := _plan(op):
            pattern.wanted = wanted
            apply_patterns(op, pattern, repeat=False)
        if pattern.originals:
            remove_unused_functions(op)
            _restore_names(op, pattern.originals)
