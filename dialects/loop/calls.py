"""Functions of buffers and scalars, and calls to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, RecursiveMemoryEffect, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Size, Variable
from .. import syntax
from ..functions import Call, Function
from ..interfaces.control import Jump, around_branches, is_serial_loop
from ..scalars import is_scalar
from .control import verify_no_arguments
from .memory import ViewOp
from .types import Buffer, BufferType, buffer_of

INLINE = "inline"
"""On a function: "always" or "never". Without it, the cost decides."""


class _Subroutine(Function):
    """`-> (i64, f32)` after the arguments lists the scalars that it returns."""

    returns = opt_prop_def(ArrayAttr)

    ARGUMENT: ClassVar[type[Attribute]] = BufferType
    traits = traits_def(NoTerminator(), IsolatedFromAbove(), SymbolOpInterface())

    @property
    def scalar_results(self) -> Sequence[Attribute]:
        return self.returns.data if self.returns else ()

    def verify_(self) -> None:
        super().verify_()
        if not all(map(is_scalar, self.scalar_results)):
            raise VerifyException("it returns only scalars")

    @classmethod
    def parse_extras(cls, parser: Parser) -> dict[str, Attribute]:
        if not parser.parse_optional_punctuation("->"):
            return {}
        types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        return {"returns": ArrayAttr(types)}

    def print_extras(self, printer: Printer) -> None:
        if self.scalar_results:
            printer.print_string(f" -> ({', '.join(map(str, self.scalar_results))})")


@irdl_op_definition
class FuncOp(_Subroutine):
    """A function. The entry takes buffers alone: its `inputs`, and then its `outputs`.

    The entry's `written` names the inputs that it changes, and its `scalars` those inputs and
    outputs of rank 0 that callers see as numbers.
    """

    name = "loop.func"

    def verify_(self) -> None:
        super().verify_()
        inputs, outputs = self.names("inputs"), self.names("outputs")
        names = (*(inputs or ()), *(outputs or ()))
        if (inputs, outputs) != (None, None) and len(names) != len(self.block.args):
            raise VerifyException("'inputs' and 'outputs' together name each argument")
        if not {*(self.names("written") or ()), *(self.names("scalars") or ())} <= set(names):
            raise VerifyException("'written' and 'scalars' name its inputs and outputs")
        if INLINE in self.attributes and self.text(INLINE) not in ("always", "never"):
            raise VerifyException(f'\'{INLINE}\' is "always" or "never"')


@irdl_op_definition
class ExternOp(_Subroutine):
    """A C function, named by its `symbol` and perhaps a `library`. Its body is empty.

    It takes each buffer as a pointer, and does not take the sizes.
    """

    name = "loop.extern"

    @property
    def symbol(self) -> str:
        return self.text("symbol") or self.sym_name.data

    def verify_(self) -> None:
        super().verify_()
        if not self.block.is_empty or len(self.scalar_results) > 1:
            raise VerifyException("it has no body, and at most one result")


@irdl_op_definition
class CallOp(Call):
    """A graph function takes its results' buffers after those of its inputs."""

    name = "loop.call"

    CALLEES: ClassVar = (FuncOp.name, ExternOp.name, "graph.func", "device.function")


@irdl_op_definition
class ScopeOp(IRDLOperation):
    """`%r = loop.scope : i64 { ... }`: an inlined body, for `loop.return` to leave."""

    name = "loop.scope"

    body = region_def("single_block")
    outputs = var_result_def()
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    def verify_(self) -> None:
        verify_no_arguments(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> ScopeOp:
        types = syntax.parse_optional_result_types(parser)
        return cls.create(result_types=types, regions=[syntax.parse_body(parser)])

    def print(self, printer: Printer) -> None:
        syntax.print_result_types(printer, self)
        syntax.print_body(printer, self.body)


@irdl_op_definition
class ReturnOp(IRDLOperation, Jump):
    """`loop.return(%v)`: leaves the nearest scope, or the function.

    The end of either gives zeros.
    """

    name = "loop.return"

    values = var_operand_def()

    @property
    def left(self) -> Operation | None:
        parent = around_branches(self)
        while parent and is_serial_loop(parent):
            parent = around_branches(parent)
        return parent

    def verify_(self) -> None:
        left = self.left
        if not isinstance(left, FuncOp | ScopeOp):
            raise VerifyException("only branches and serial loops may be around it")
        types = left.result_types if isinstance(left, ScopeOp) else left.scalar_results
        if tuple(self.operand_types) != tuple(types):
            raise VerifyException(f"it must return ({', '.join(map(str, types))})")

    @classmethod
    def parse(cls, parser: Parser) -> ReturnOp:
        return cls.create(operands=syntax.parse_operands(parser))

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)


def strided(spec: TensorSpec, name: str) -> Buffer:
    """The type of a parameter that takes any view: each stride is a symbol."""
    strides = (sizes.symbol(f"{name}${n}", signed=True) for n in range(len(spec.shape)))
    return Buffer(spec, tuple(map(sizes.variable, strides)))


def stride_symbols(function: Function) -> dict[Variable, tuple[int, int]]:
    """Each symbol that stands for a stride, with the argument and the axis whose it is."""
    return {
        name: (argument.index, axis)
        for argument in function.block.args
        if isinstance(argument.type, BufferType)
        for axis, stride in enumerate(argument.type.data.strides)
        if (name := sizes.as_variable(stride)) and name.is_signed
    }


def call_ops(
    name: str,
    symbols: Sequence[Variable],
    parameters: Sequence[Attribute],
    results: Sequence[Attribute],
    bindings: Mapping[Variable, Size],
    arguments: Sequence[SSAValue],
    kind: type[Call] = CallOp,
) -> list[Operation]:
    """A call, which comes last, and views that give its arguments exactly the callee's types.

    The caller vouches for the shapes. Strides that `bindings` leaves out are the arguments' own.
    """
    values = dict(bindings)
    for argument, parameter in zip(arguments, parameters, strict=True):
        if isinstance(parameter, BufferType):
            pairs = zip(parameter.data.strides, buffer_of(argument).strides, strict=True)
            for wanted, stride in pairs:
                if symbol := sizes.as_variable(wanted):
                    values.setdefault(symbol, stride)
    ops: list[Operation] = []
    operands = list(arguments)
    for n, parameter in enumerate(parameters):
        if isinstance(parameter, BufferType):
            if (type := parameter.substitute(values)) != operands[n].type:
                ops.append(ViewOp.of(operands[n], 0, type))
                operands[n] = ops[-1].results[0]
    return [*ops, kind.of(name, (values[each] for each in symbols), operands, results)]
