"""The ops of the `graph` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    ConstantLike,
    EffectInstance,
    IsolatedFromAbove,
    IsTerminator,
    Pure,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from .. import syntax
from ..compute.expressions import Load
from ..constants import Constant, ConstantAttr
from ..functions import PRIVATE, Call, Function, fits, names_attr
from ..interfaces.effects import (
    FAILS,
    DeclaresCallEffects,
    HasEffects,
    ValueSemantics,
    allocates,
    reads,
    writes,
)
from ..loop import Compute, stride_symbols
from .types import TensorType, layout_of


@irdl_op_definition
class ReturnOp(IRDLOperation):
    """`graph.return %a, %b`: the results of a function, a group or an operator's definition."""

    name = "graph.return"

    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator(), Pure())

    @classmethod
    def parse(cls, parser: Parser) -> ReturnOp:
        values = syntax.parse_values(parser)
        return cls.create(operands=values)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.values, printer.print_operand)


def returned(block: Block) -> Sequence[SSAValue]:
    if not isinstance(block.last_op, ReturnOp) or not block.last_op.operands:
        raise VerifyException("the body must end by returning at least one tensor")
    return block.last_op.operands


def all_fit(actual: Sequence[Attribute], expected: Sequence[Attribute]) -> bool:
    return len(actual) == len(expected) and all(map(fits, actual, expected))


def verify_returns(block: Block, types: Sequence[Attribute]) -> None:
    if not all_fit([value.type for value in returned(block)], types):
        raise VerifyException("the body must return the op's result types")


@irdl_op_definition
class FuncOp(Function, DeclaresCallEffects):
    """A function of tensors. Its `inputs` and `outputs` attributes name them for callers."""

    name = "graph.func"

    ARGUMENT: ClassVar[type[Attribute]] = TensorType
    TAKES_SCALARS: ClassVar[bool] = False
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @property
    def parameter_types(self) -> Sequence[Attribute]:
        return (*self.block.arg_types, *(value.type for value in returned(self.block)))

    def name_inputs(self, names: Sequence[str]) -> None:
        if PRIVATE not in self.attributes:
            self.attributes.setdefault("inputs", names_attr(names))

    def call_effects(self, arguments: Sequence[SSAValue]) -> Sequence[EffectInstance]:
        count = len(self.block.args)
        return *map(reads, arguments[:count]), *map(writes, arguments[count:]), FAILS

    def verify_(self) -> None:
        super().verify_()
        for key, values in (("inputs", self.block.args), ("outputs", returned(self.block))):
            names = self.names(key)
            if names is not None and len(names) != len(values):
                raise VerifyException(f"'{key}' must have {len(values)} names")
            if not all(layout_of(value).is_row_major for value in values):
                raise VerifyException(f"the {key} must be row-major")
        for op in self.block.ops:
            if op.dialect_name() in ("loop", "device", "arith") or isinstance(op, FuncOp):
                raise VerifyException(f"{op.name} cannot be directly in a graph.func")


@irdl_op_definition
class CallOp(Call):
    """`%y = graph.call @f[sizes](%x) : !graph.tensor<f32[N]>`: calls a graph or a kernel.

    A kernel's results are what it leaves in copies of the last operands. Its strides are not
    among the sizes, since tensors have none yet. A device's function gives its last buffers.
    """

    name = "graph.call"

    CALLEES: ClassVar = (FuncOp.name, "loop.func", "loop.extern", "device.function")
    traits = traits_def(ValueSemantics())

    def verify_against(self, callee: Function) -> None:
        symbols = [name for name in callee.symbols.data if name not in stride_symbols(callee)]
        types = callee.parameter_types
        first = max(len(types) - len(self.results), 0)
        inputs = types if callee.dialect_name() == "loop" else types[:first]
        if not all(isinstance(x, TensorType) for x in (*self.operand_types, *self.result_types)):
            raise VerifyException("it takes and gives tensors")
        self.verify_count("sizes", len(self.sizes.data), len(symbols))
        self.verify_types("takes", self.operand_types, inputs, callee)
        self.verify_types("gives", self.result_types, types[first:], callee)


@irdl_op_definition
class ConstantOp(IRDLOperation, HasFolderInterface):
    """`%w = graph.constant f32[2] [1.0, 2.0]`."""

    name = "graph.constant"

    value = prop_def(ConstantAttr)
    result = result_def(TensorType)
    traits = traits_def(ConstantLike(), Pure())

    @staticmethod
    def of(constant: Constant) -> ConstantOp:
        properties = {"value": ConstantAttr(constant)}
        return ConstantOp.create(properties=properties, result_types=[TensorType.of(constant.spec)])

    def fold(self) -> tuple[Attribute]:
        return (self.value,)

    def verify_(self) -> None:
        if self.result.type != TensorType.of(self.value.data.spec):
            raise VerifyException("the result has the value's dtype and shape")

    @classmethod
    def parse(cls, parser: Parser) -> ConstantOp:
        return cls.of(ConstantAttr.read(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.text()}")


def constant_value(value: SSAValue) -> np.ndarray | None:
    owner = value.owner
    return owner.value.data.values if isinstance(owner, ConstantOp) else None


@irdl_op_definition
class ComputeOp(Compute, HasFolderInterface, HasEffects):
    """`%y = graph.compute [#i, #j] : !graph.tensor<f32[M, N]> { ... loop.yield %v : f32 }`."""

    name = "graph.compute"

    result = result_def(TensorType)
    traits = traits_def(ValueSemantics())

    def effects(self) -> Sequence[EffectInstance]:
        """In a group it holds a place in the kernel, so no equal stage can stand in for it."""
        return (allocates(self.output),) if isinstance(self.parent_op(), GroupOp) else ()

    def fold(self) -> tuple[SSAValue] | None:
        """A stage that copies a tensor as it lies is that tensor. A group keeps its stages."""
        stage = self.stage
        load = stage.body
        if not isinstance(load, Load) or load.guard or isinstance(self.parent_op(), GroupOp):
            return None
        is_whole = load.indices == tuple(axis.index for axis in stage.axes)
        return (load.source,) if is_whole and load.source.type == self.result.type else None


@irdl_op_definition
class GroupOp(IRDLOperation):
    """`%y = graph.group : !graph.tensor<f32[M, N]> { ... }`: stages that will be one kernel."""

    name = "graph.group"

    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(ValueSemantics())

    @property
    def computes(self) -> list[ComputeOp]:
        return [op for op in self.body.ops if isinstance(op, ComputeOp)]

    def verify_(self) -> None:
        block = self.body.block
        verify_returns(block, self.result_types)
        results = [op.output for op in self.computes]
        if len(results) != len(block.ops) - 1 or block.args:
            raise VerifyException("it holds only graph.compute")
        values = returned(block)
        if len(set(values)) != len(values) or not set(values) <= set(results):
            raise VerifyException("it returns distinct results of its own stages")

    @classmethod
    def parse(cls, parser: Parser) -> GroupOp:
        types = syntax.parse_result_types(parser)
        return cls.create(result_types=types, regions=[syntax.parse_body(parser)])

    def print(self, printer: Printer) -> None:
        syntax.print_result_types(printer, self)
        syntax.print_body(printer, self.body)
