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
from .sizes import bound_by, substituted

Bindings = Mapping[Variable, Size]
"""Values for a function's symbols."""


class Inlining(StrEnum):
    ALWAYS = "always"
    NEVER = "never"
    BY_COST = "by_cost"


class _HasUniqueName(OpTrait):
    def verify(self, op: Operation) -> None:
        name = cast(FunctionLike, op).function_name
        if op.parent and _find_function(op.parent, name) is not op:
            raise VerifyException(f"another function is named @{name}")


class FunctionLike(Operation):
    """For an op in a module that calls name by its `sym_name`.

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
        name = self.get_attr_or_prop("sym_name")
        return name.data if isinstance(name, StringAttr) else ""

    @function_name.setter
    def function_name(self, name: str) -> None:
        table = self.attributes if "sym_name" in self.attributes else self.properties
        table["sym_name"] = StringAttr(name)

    @property
    def block(self) -> Block:
        return self.regions[0].block

    @property
    def size_parameters(self) -> Sequence[Variable]:
        """The symbols that a call gives values, in order."""
        return [each.variable for each in bound_by(self) if each.variable.is_symbol]

    @property
    def parameter_types(self) -> Sequence[Attribute]:
        return self.block.arg_types

    @property
    def return_types(self) -> Sequence[Attribute]:
        return end.operand_types if (end := _terminator(self.block)) else ()

    @property
    def destinations(self) -> int:
        """How many of its last buffers it only fills. A call on tensors has no operand for them."""
        return 0

    @property
    def inlining(self) -> Inlining:
        return Inlining.BY_COST

    @property
    def inlining_cost(self) -> int:
        """About how many ops each inlined call adds."""
        return sum(1 for _ in self.walk())

    @property
    def preconditions(self) -> Sequence[Requirement]:
        """What its body needs of the sizes, and no call checks. An inlining caller takes it on."""
        return ()

    def add_preconditions(self, requirements: Sequence[Requirement]) -> None:
        raise CompileError(f"@{self.function_name} cannot require that {requirements[0].condition}")

    def take_body(self) -> tuple[list[Operation], Sequence[SSAValue]]:
        """Empties a copy of the function. Returns ops to stand for a call, and its results."""
        block, results = self.block, ()
        if end := _terminator(block):
            results = tuple(end.operands)
            block.erase_op(end)
        return [block.detach_op(op) for op in list(block.ops)], results


def _terminator(block: Block) -> Operation | None:
    end = block.last_op
    return end if end and end.has_trait(IsTerminator, value_if_unregistered=False) else None


class Specializable(FunctionLike):
    """For a function that runs faster in a copy where some of its symbols have known values."""

    @abstractmethod
    def worth_fixing(self, calls: Sequence[Bindings]) -> Sequence[Bindings]:
        """For each of its calls, the values that a copy should have built in.

        They may use its other symbols. Calls that get equal values share a copy, and one that
        gets none keeps the original. Recursion must lead to only a few different answers.
        """

    @abstractmethod
    def remove_size_parameters(self, symbols: Iterable[Variable]) -> None:
        """Called on a copy, once nothing in it uses them."""


class UsesFunctions(Operation):
    """For an op that names functions which it does not call yet. They are kept in the module."""

    @property
    @abstractmethod
    def function_names(self) -> Iterable[str]: ...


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
    """A call may be verified before its callee, which may lack what the call asked it for."""
    try:
        if isinstance(callee, IRDLOperation):
            callee.get_irdl_definition().verify(callee)
    except VerifyException as error:
        refuse(callee, str(error))


class CallLike(Operation):
    """For an op that runs a `FunctionLike`. Its operands and results are the function's."""

    traits = traits_def(_MatchesCallee())

    ON_TENSORS: ClassVar[bool] = False
    """Whether it passes tensors. Only a callee that agrees on this can be inlined."""

    @property
    @abstractmethod
    def callee_name(self) -> str: ...

    @property
    def size_arguments(self) -> Sequence[Size]:
        """The values of the callee's `size_parameters`."""
        return ()

    @abstractmethod
    def redirect(self, callee: str, sizes: Sequence[Size]) -> None:
        """Changes the callee's name and the size arguments, in place."""

    @property
    def is_inlinable(self) -> bool:
        """Whether other ops may stand where it is."""
        return True

    def resolve(self) -> FunctionLike | None:
        """The function that it names. Looking up all a module's calls takes linear time."""
        body = _module_body(self)
        return body and _find_function(body, self.callee_name)

    def bindings(self, callee: FunctionLike) -> dict[Variable, Size]:
        return dict(zip(callee.size_parameters, self.size_arguments, strict=False))

    def can_call(self, callee: FunctionLike) -> bool:
        return not callee.IS_LAUNCHED

    def verify_against(self, callee: FunctionLike) -> None:
        sizes = len(callee.size_parameters)
        self.verify_signature(callee, sizes, callee.parameter_types, callee.return_types)

    def verify_signature(
        self,
        callee: FunctionLike,
        sizes: int,
        takes: Sequence[Attribute],
        gives: Sequence[Attribute],
    ) -> None:
        """Checks the number of sizes, and the types, which are in terms of the callee's symbols."""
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
    """xDSL's look-up scans the module each time, so the block keeps an index of its functions.

    A rewrite need not update the index: an entry is checked before it is used.
    """
    found = vars(body).get("_functions", {}).get(name)
    if found is None or found.parent is not body or found.function_name != name:
        functions = (op for op in reversed(body.ops) if isinstance(op, FunctionLike))
        index = vars(body)["_functions"] = WeakValueDictionary(
            (each.function_name, each) for each in functions
        )
        found = index.get(name)
    return found
