"""Appends LLVM instructions to a function, in a line each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    LocationAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    UnknownLoc,
    VectorType,
    i32,
    i64,
)
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator

from ...dialects import llvm_ops, llvmx
from ...dialects.compute.expressions import Literal, attr_literal, literal_attr
from ...dialects.scalars import dtype_of, ir_type, lanes_of, unpack_type
from ...dialects.shortcuts import append, create
from ...support.dtypes import DType

POINTER = llvm.LLVMPointerType()
_NOWHERE, _UNIT = UnknownLoc(), UnitAttr()

_BINARY = {
    op.name.removeprefix("llvm."): op
    for op in llvm.LLVM.operations
    if issubclass(
        op,
        llvm.ArithmeticBinOperation
        | llvm.ArithmeticBinOpOverflow
        | llvm.ArithmeticBinOpExact
        | llvm.ArithmeticBinOpDisjoint
        | llvm.AbstractFloatArithOp,
    )
}
_UNARY = {
    op.name.partition(".")[2]: op
    for op in (
        *(llvm.FNegOp, llvm.SExtOp, llvm.ZExtOp, llvm.TruncOp, llvm.FPExtOp, llvm.FPTruncOp),
        *(llvm.SIToFPOp, llvm_ops.UIToFPOp, llvm_ops.FPToSIOp, llvm.BitcastOp),
    )
}
_NO_SIGNED_ZEROS = llvm.FastMathAttr([FastMathFlag.NO_SIGNED_ZEROS])
_REASSOCIATE = llvm.FastMathAttr([FastMathFlag.REASSOC, FastMathFlag.NO_SIGNED_ZEROS])
_NO_NANS = llvm.FastMathAttr([FastMathFlag.NO_NANS, FastMathFlag.NO_SIGNED_ZEROS])
_RELAXED = {
    **dict.fromkeys(("minimum", "maximum"), _NO_SIGNED_ZEROS),
    **{f"vector.reduce.f{name}": _REASSOCIATE for name in ("add", "mul", "minimum", "maximum")},
    **{f"vector.reduce.f{name}": _NO_NANS for name in ("min", "max")},
}
"""NumPy leaves open which zero a maximum gives, and a reduction may go in any order.

The result of `fmin` or `fmax` is used only if no lane is NaN.
"""


# xDSL verifies each attribute that it builds, which costs more than building the op.
_remembered = lru_cache(maxsize=4096)


@_remembered
def _integer(value: int, type: Attribute = i64) -> Attribute:
    return IntegerAttr(value, type)  # pyright: ignore[reportCallIssue, reportArgumentType]


@_remembered
def _predicate(name: str) -> Attribute:
    return _integer(llvm.ICmpPredicateFlag(name).to_int())


@_remembered
def _i32_array(*values: int) -> Attribute:
    return DenseArrayBase.from_list(i32, values)


_text = _remembered(StringAttr)


@cache
def _ends_a_block(kind: type[Operation]) -> bool:
    return kind.has_trait(IsTerminator)


def dense_attr(type: Any, values: Sequence[int]) -> Attribute:
    """A dense attribute of integers. xDSL misreads the floats that it prints in hexadecimal."""
    return DenseIntOrFPElementsAttr.from_list(type, values)


@_remembered
def _counting(dtype: DType, lanes: int) -> Attribute:
    return dense_attr(ir_type(dtype, lanes), range(lanes))


class CodeBuilder:
    """A place in a function at which to add instructions: the end of `block`, before any branch."""

    def __init__(self, region: Region, block: Block, constants: dict[Any, SSAValue]) -> None:
        self.region, self.block, self.constants = region, block, constants
        self.location: LocationAttr = _NOWHERE
        """The location of the op that is being lowered."""

    def at(self, block: Block) -> CodeBuilder:
        other = CodeBuilder(self.region, block, self.constants)
        other.location = self.location
        return other

    def enter(self, block: Block) -> None:
        """Continues in a new block. Blocks join the function in the order in which they fill."""
        self.region.add_block(block)
        self.block = block

    def add(self, op: Operation) -> Operation:
        last, op.location = self.block.last_op, self.location
        if last is not None and _ends_a_block(type(last)):
            self.block.insert_op_before(op, last)
        else:
            append(self.block, op)
        return op

    def op(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        type: Attribute,
        **properties: Any,
    ) -> SSAValue:
        (result,) = self.add(create(kind, operands, type, properties)).results
        return result

    def in_entry(self, key: Any, make: Callable[[], Operation]) -> SSAValue:
        """A value that needs no operands, made once for each key."""
        if key not in self.constants:
            self.constants[key] = self.at(self.region.blocks[0]).add(make()).results[0]
        return self.constants[key]

    # Values

    def literal(self, literal: Literal, lanes: int | None = None) -> SSAValue:
        key = (literal, lanes)
        if key not in self.constants:
            literal = literal.in_container
            entry = self.at(self.region.blocks[0])
            if lanes is None:
                value = entry.op(
                    llvm.ConstantOp, [], ir_type(literal.dtype), value=literal_attr(literal)
                )
            else:
                value = entry._spread(self.literal(literal), lanes)
            self.constants[key] = value
        return self.constants[key]

    def number(self, value: float, type: Attribute = i64) -> SSAValue:
        dtype, lanes = unpack_type(type)
        return self.literal(Literal.of(value, dtype), lanes)

    def lane_numbers(self, dtype: DType, lanes: int) -> SSAValue:
        type = ir_type(dtype, lanes)
        return self.in_entry(
            ("lanes", dtype, lanes),
            lambda: create(llvm.ConstantOp, (), type, {"value": _counting(dtype, lanes)}),
        )

    def stack_pointer(self) -> SSAValue:
        return self.op(llvm.PtrToIntOp, [self.intrinsic("stacksave", [], POINTER)], i64)

    def address_of(self, symbol: str) -> SSAValue:
        return self.in_entry(
            symbol,
            lambda: create(llvm.AddressOfOp, (), POINTER, {"global_name": SymbolRefAttr(symbol)}),
        )

    def splat(self, value: SSAValue, lanes: int | None) -> SSAValue:
        """Broadcasts a scalar to a vector. A vector stays as it is."""
        if lanes is None or lanes_of(value.type):
            return value
        if isinstance(value.owner, llvm.ConstantOp):
            return self.literal(attr_literal(value.owner.value), lanes)
        return self._spread(value, lanes)

    def _spread(self, value: SSAValue, lanes: int) -> SSAValue:
        type = ir_type(dtype_of(value.type), lanes)
        empty = self.in_entry(("undef", id(type)), lambda: create(llvm.UndefOp, (), type, {}))
        first = self.op(llvm.InsertElementOp, [empty, value, self.number(0)], type)
        return self.shuffle(first, empty, [0] * lanes)

    def shuffle(self, first: SSAValue, second: SSAValue, mask: Sequence[int]) -> SSAValue:
        type = ir_type(dtype_of(first.type), len(mask))
        return self.op(llvm.ShuffleVectorOp, [first, second], type, mask=_i32_array(*mask))

    def _matched(self, *values: SSAValue | int) -> list[SSAValue]:
        """Gives values one type: a number takes the others', and a scalar is broadcast."""
        types = [value.type for value in values if not isinstance(value, int)]
        type = next((each for each in types if isinstance(each, VectorType)), types[0])
        lanes = lanes_of(type) if isinstance(type, VectorType) else None
        return [
            self.number(x, type) if isinstance(x, int) else self.splat(x, lanes) for x in values
        ]

    # Instructions

    def unary(self, name: str, operand: SSAValue, type: Attribute) -> SSAValue:
        return self.op(_UNARY[name], [operand], type)

    def binary(self, name: str, left: SSAValue | int, right: SSAValue | int) -> SSAValue:
        operands = self._matched(left, right)
        return self.op(_BINARY[name], operands, operands[0].type)

    def compare(self, predicate: str, left: SSAValue | int, right: SSAValue | int) -> SSAValue:
        operands = self._matched(left, right)
        if dtype_of(operands[0].type).kind == "f":
            return self.add(llvm_ops.FCmpOp.of(predicate, operands)).results[0]
        result = ir_type(DType.bool, lanes_of(operands[0].type))
        return self.op(llvm.ICmpOp, operands, result, predicate=_predicate(predicate))

    def select(
        self, condition: SSAValue, if_true: SSAValue | int, if_false: SSAValue | int
    ) -> SSAValue:
        operands = self._matched(if_true, if_false)
        return self.op(llvm_ops.SelectOp, [condition, *operands], operands[0].type)

    def intrinsic(
        self, name: str, operands: Sequence[SSAValue], type: Attribute | None, alignment: int = 0
    ) -> SSAValue:
        """Returns the result, or for an intrinsic that has none, the first operand or else 0."""
        properties = {
            "intrin": _text(f"llvm.{name}"),
            "operandSegmentSizes": _i32_array(len(operands), 0),
            **({"fastmathFlags": _RELAXED[name]} if name in _RELAXED else {}),
        }
        op = create(llvm.CallIntrinsicOp, operands, type, properties)
        if alignment:
            op.attributes[llvmx.ALIGNMENT] = _integer(alignment)
        values = *self.add(op).results, *operands
        return values[0] if values else self.number(0)

    def extreme(self, name: str, left: SSAValue | int, right: SSAValue | int) -> SSAValue:
        operands = self._matched(left, right)
        return self.intrinsic(name, operands, operands[0].type)

    def call(
        self, callee: str, operands: Sequence[SSAValue], type: Attribute | None
    ) -> Sequence[SSAValue]:
        properties = {
            "callee": SymbolRefAttr(callee),
            "operandSegmentSizes": _i32_array(len(operands), 0),
        }
        return self.add(create(llvm.CallOp, operands, type, properties)).results

    def advance(self, pointer: SSAValue, offset: SSAValue, element: Attribute) -> SSAValue:
        """The address `offset` elements on: a vector of addresses, for a vector of offsets."""
        type = VectorType(POINTER, [lanes]) if (lanes := lanes_of(offset.type)) else POINTER
        return self.op(llvm_ops.GEPOp, [pointer, offset], type, elem_type=element)

    def load(self, pointer: SSAValue, type: Attribute, alignment: int) -> SSAValue:
        return self.op(llvm.LoadOp, [pointer], type, alignment=_integer(alignment))

    def store(self, value: SSAValue, pointer: SSAValue, alignment: int) -> None:
        properties = {"alignment": _integer(alignment)}
        self.add(create(llvm.StoreOp, [value, pointer], None, properties))

    def alloca(self, element: Attribute, count: int, alignment: int) -> SSAValue:
        entry = self.at(self.region.blocks[0])
        size = self.number(count)
        return entry.op(
            llvm.AllocaOp, [size], POINTER, elem_type=element, alignment=_integer(alignment)
        )

    # Control

    def jump(self, block: Block, *arguments: SSAValue) -> None:
        append(self.block, create(llvm.BrOp, arguments, None, {}, [block]))

    def branch(
        self,
        condition: SSAValue,
        taken: tuple[Block, Sequence[SSAValue]],
        otherwise: tuple[Block, Sequence[SSAValue]],
        *,
        unroll: bool = False,
    ) -> Operation:
        properties = {"operandSegmentSizes": _i32_array(1, len(taken[1]), len(otherwise[1]))}
        operands, successors = [condition, *taken[1], *otherwise[1]], [taken[0], otherwise[0]]
        append(self.block, op := create(llvm.CondBrOp, operands, None, properties, successors))
        if unroll:
            op.attributes[llvmx.UNROLL] = _UNIT
        return op

    def leave(self, status: SSAValue) -> None:
        self.block.add_op(llvm.ReturnOp.create(operands=[status]))

    def leave_if(
        self, condition: SSAValue, status: SSAValue, first: Callable[[], None] | None = None
    ) -> None:
        """Returns a status if the condition holds, after any code that `first` adds."""
        failed, passed = Block(), Block()
        self.branch(condition, (failed, ()), (passed, ()))
        self.enter(failed)
        if first:
            first()
        self.leave(status)
        self.enter(passed)

    def choose(
        self, condition: SSAValue, *arms: Callable[[CodeBuilder], SSAValue | None]
    ) -> SSAValue | None:
        """If and else. Returns the value of the arm that ran, if the arms give one."""
        blocks, after = [Block(), Block()], Block()
        self.branch(condition, (blocks[0], ()), (blocks[1], ()))
        for block, arm in zip(blocks, arms, strict=True):
            inner = self.at(self.block)
            inner.enter(block)
            results = [] if (result := arm(inner)) is None else [result]
            if results and not after.args:
                after.insert_arg(results[0].type, 0)
            inner.jump(after, *results)
        self.enter(after)
        return next(iter(after.args), None)
