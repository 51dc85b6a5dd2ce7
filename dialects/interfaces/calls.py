"""Functions and calls, in any dialect.

An op that implements one of these gets the verifier for calls, the inliner, the specializer and
the removal of unused functions.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, cast
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator, OpTrait, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from ...support.errors import CompileError
from ...support.sizes import Size, Variable
from ...support.sizes.facts import Requirement
from ..diagnostics import refuse
from ..shortcuts import walk
from .sizes import bound_by, substituted

Bindings = Mapping[Variable, Size]
"""Values for a function's symbols."""


class Inlining(StrEnum):
    """Whether the inliner copies a function into its callers: always, never, or by its cost."""

    ALWAYS = "always"
    NEVER = "never"
    BY_COST = "by_cost"


class _HasUniqueName(OpTrait):
    def verify(self, op: Operation) -> None:
        name = cast(FunctionLike, op).function_name
        if op.parent and _find_function(op.parent, name) is not op:
            raise VerifyException(f"another function is named @{name}")


class FunctionLike(Operation):
    """The interface of a function: an op in a module that calls refer to by its `sym_name`.

    Its first region is one block, whose arguments are its parameters. The defaults suit a body
    that ends in a terminator, whose operands are the results.
    """

    traits = traits_def(SymbolOpInterface(), IsolatedFromAbove(), _HasUniqueName())

    ON_TENSORS: ClassVar[bool] = False
    """Whether it takes and returns tensors. Otherwise it works on buffers and scalars."""
    IS_LAUNCHED: ClassVar[bool] = False
    """Whether it runs once for each point of a grid, so that an ordinary call cannot start it."""

    @property
    def function_name(self) -> str:
        """The name by which calls refer to it. It can be assigned."""
        name = self.get_attr_or_prop("sym_name")
        return name.data if isinstance(name, StringAttr) else ""

    @function_name.setter
    def function_name(self, name: str) -> None:
        table = self.attributes if "sym_name" in self.attributes else self.properties
        table["sym_name"] = StringAttr(name)

    @property
    def block(self) -> Block:
        """The block that is its body."""
        return self.regions[0].block

    @property
    def size_parameters(self) -> Sequence[Variable]:
        """The symbols to which each call gives values, in order."""
        return [each.variable for each in bound_by(self) if each.variable.is_symbol]

    @property
    def parameter_types(self) -> Sequence[Attribute]:
        """The types of the operands that a call passes."""
        return self.block.arg_types

    @property
    def return_types(self) -> Sequence[Attribute]:
        """The types of the results that a call gets."""
        return end.operand_types if (end := _terminator(self.block)) else ()

    @property
    def destinations(self) -> int:
        """How many of its last buffers are only outputs, with no operand in a `graph.call`."""
        return 0

    @property
    def inlining(self) -> Inlining:
        """Whether the inliner should copy it into its callers."""
        return Inlining.BY_COST

    @property
    def inlining_cost(self) -> int:
        """About how many ops each inlined call adds."""
        return sum(1 for _ in walk(self))

    @property
    def preconditions(self) -> Sequence[Requirement]:
        """The conditions on sizes that its body needs, and that a call of it does not check.

        The inliner adds them to the caller, with `add_preconditions`.
        """
        return ()

    def add_preconditions(self, requirements: Sequence[Requirement]) -> None:
        """Takes on the preconditions of a callee that is inlined. By default, it refuses."""
        raise CompileError(f"@{self.function_name} cannot require that {requirements[0].condition}")

    def take_body(self) -> tuple[list[Operation], Sequence[SSAValue]]:
        """Removes its ops, and returns them with the values that replace a call's results.

        The inliner calls this on a copy of the function.
        """
        block, results = self.block, ()
        if end := _terminator(block):
            results = tuple(end.operands)
            block.erase_op(end)
        return [block.detach_op(op) for op in list(block.ops)], results


def _terminator(block: Block) -> Operation | None:
    end = block.last_op
    return end if end and end.has_trait(IsTerminator, value_if_unregistered=False) else None


class Specializable(FunctionLike):
    """The interface of a function that `loop-specialize` may copy, to fix some of its symbols."""

    @abstractmethod
    def worth_fixing(self, calls: Sequence[Bindings]) -> Sequence[Bindings]:
        """Given each call's values for the symbols, returns those to build into that call's copy.

        They may use its other symbols. Calls that get equal values share a copy, and one that
        gets none keeps the original. Recursion must lead to only a few different answers.
        """

    @abstractmethod
    def remove_size_parameters(self, symbols: Iterable[Variable]) -> None:
        """Removes symbols from a copy's parameters, once their values have replaced them."""


class UsesFunctions(Operation):
    """The interface of an op that names functions without calling them, which keeps them alive."""

    @property
    @abstractmethod
    def function_names(self) -> Iterable[str]:
        """The names of the functions that must stay in the module."""


class _MatchesCallee(OpTrait):
    def verify(self, op: Operation) -> None:
        call = cast(CallLike, op)
        if not _module_body(call):
            return  # its function is not in a module yet
        name = call.callee_name
        if (callee := call.resolve()) is None:
            raise VerifyException(f"there is no function @{name}")
        if not call.can_call(callee):
            raise VerifyException(f"it cannot call @{name}, which is a {callee.name}")
        try:
            call.verify_against(callee)
        except Exception:
            _blame_if_malformed(callee)
            raise


def _blame_if_malformed(callee: FunctionLike) -> None:
    """Reports a callee that is itself invalid, since a call may be verified before its callee."""
    try:
        if isinstance(callee, IRDLOperation):
            callee.get_irdl_definition().verify(callee)
    except VerifyException as error:
        refuse(callee, str(error))


class CallLike(Operation):
    """The interface of a call: an op that passes its operands to a `FunctionLike`.

    The op's results are the function's. The interface verifies the call against its callee.
    """

    traits = traits_def(_MatchesCallee())

    ON_TENSORS: ClassVar[bool] = False
    """Whether it passes tensors. Only a callee that agrees on this can be inlined."""

    @property
    @abstractmethod
    def callee_name(self) -> str:
        """The name of the function that it calls."""

    @property
    def size_arguments(self) -> Sequence[Size]:
        """The values of the callee's `size_parameters`."""
        return ()

    @abstractmethod
    def redirect(self, callee: str, sizes: Sequence[Size]) -> None:
        """Changes the callee's name and the size arguments, in place."""

    @property
    def is_inlinable(self) -> bool:
        """Whether the inliner may put the callee's ops in its place."""
        return True

    def resolve(self) -> FunctionLike | None:
        """The function that it calls, or None if the module has none of that name."""
        body = _module_body(self)
        return body and _find_function(body, self.callee_name)

    def bindings(self, callee: FunctionLike) -> dict[Variable, Size]:
        """The value that it gives each of the callee's symbols."""
        return dict(zip(callee.size_parameters, self.size_arguments, strict=False))

    def can_call(self, callee: FunctionLike) -> bool:
        """Whether this kind of call may run the function. By default, any that is not launched."""
        return not callee.IS_LAUNCHED

    def verify_against(self, callee: FunctionLike) -> None:
        """Raises a `VerifyException` unless its sizes, operands and results suit the callee."""
        sizes = len(callee.size_parameters)
        self.verify_signature(callee, sizes, callee.parameter_types, callee.return_types)

    def verify_signature(
        self,
        callee: FunctionLike,
        sizes: int,
        takes: Sequence[Attribute],
        gives: Sequence[Attribute],
    ) -> None:
        """Checks that it passes this many sizes, and has operands and results of these types.

        The types are in terms of the callee's symbols.
        """
        for what, wanted, given in (
            ("sizes", sizes, self.size_arguments),
            ("arguments", len(takes), self.operands),
            ("results", len(gives), self.results),
        ):
            if len(given) != wanted:
                raise VerifyException(f"the callee has {wanted} {what}, and the call {len(given)}")
        bindings = self.bindings(callee)
        for verb, values, types in (
            ("takes", self.operands, takes),
            ("gives", self.results, gives),
        ):
            for value, type in zip(values, types, strict=True):
                if not self.stands_for(value.type, expected := substituted(type, bindings)):
                    raise VerifyException(
                        f"the callee {verb} {expected}, and the call has {value.type}"
                    )

    def stands_for(self, actual: Attribute, expected: Attribute) -> bool:
        """Whether the call may have the first type where its callee has the second."""
        return actual == expected


def _module_body(op: Operation) -> Block | None:
    """The block of the nearest module around an op."""
    while (parent := op.parent_op()) and not isinstance(parent, ModuleOp):
        op = parent
    return op.parent if parent else None


def _find_function(body: Block, name: str) -> FunctionLike | None:
    """The function of a name in a module's block, found through an index that the block keeps.

    xDSL's own look-up scans the module each time. A rewrite need not update the index, since an
    entry is checked before it is used.
    """
    found = vars(body).get("_functions", {}).get(name)
    if found is None or found.parent is not body or found.function_name != name:
        functions = (op for op in reversed(body.ops) if isinstance(op, FunctionLike))
        index = vars(body)["_functions"] = WeakValueDictionary(
            (each.function_name, each) for each in functions
        )
        found = index.get(name)
    return found
