"""Appends upstream ops to a block: constants, sizes as `index` values, and control flow."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from xdsl.dialects import builtin, cf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerAttr, LocationAttr, TensorType
from xdsl.dialects.scf import ConditionOp, YieldOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.primitives import EQ, SLE, SLT, Primitive
from ...dialects.scalars import array_attr, ir_type
from ...dialects.upstream import scf, tensor
from ...dialects.upstream.elementwise import OPS, ConstantOp
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Factor, Function, Size, Variable
from ...support.sizes.facts import Condition, Facts, less

OpT = TypeVar("OpT", bound=Operation)
Values = Sequence[SSAValue]

INDEX = IndexType()


def tensor_type(spec: TensorSpec, element: Attribute | None = None) -> TensorType:
    """A symbolic size becomes `?`. By default an element has its type in a register."""
    shape = [size if isinstance(size, int) else DYNAMIC_INDEX for size in spec.shape]
    return TensorType(element or ir_type(spec.dtype), shape)


class Writer:
    """It remembers the values that it has made, so that each size is computed once in a block."""

    def __init__(self, block: Block, location: LocationAttr) -> None:
        self.block, self.location = block, location
        self.facts = Facts()
        self.known: dict[object, SSAValue] = {}
        """By a size, an expression or a constant's attribute."""

    def inside(self, block: Block) -> Writer:
        """A writer for a nested block, which may use this one's values."""
        inner = copy.copy(self)
        inner.block, inner.known = block, dict(self.known)
        return inner

    def for_call(self, symbols: Iterable[tuple[Variable, Size]]) -> Writer:
        """A writer for a callee's ops in this block, which knows only the callee's own symbols."""
        inner = Writer(self.block, self.location)
        for name, size in symbols:
            inner.bind(name, self.size(size))
        return inner

    def add(self, op: OpT) -> OpT:
        op.location = self.location
        self.block.add_op(op)
        return op

    def op(self, name: str, *operands: SSAValue, type: Attribute | None = None) -> SSAValue:
        """One of `arith` or `math`. By default its result has the last operand's type."""
        types = [type or operands[-1].type]
        return self.add(OPS[name].create(operands=operands, result_types=types)).results[0]

    def compare(self, predicate: Primitive, a: SSAValue, b: SSAValue) -> SSAValue:
        (spelling,) = predicate.also_spelled
        op = OPS[spelling.op.name].create(
            operands=[a, b], result_types=[builtin.i1], properties=spelling.properties
        )
        return self.add(op).results[0]

    def constant(self, value: np.ndarray | int) -> SSAValue:
        """A scalar. A plain integer is an `index`."""
        is_index = not isinstance(value, np.ndarray)
        key = value if is_index else (value.dtype, value.tobytes())
        if key not in self.known:
            attr = IntegerAttr(value, INDEX, truncate_bits=True) if is_index else array_attr(value)
            self.known[key] = self.add(ConstantOp(attr)).result
        return self.known[key]

    def require(self, truth: SSAValue, message: str) -> None:
        self.add(cf.AssertOp(truth, message))

    # Sizes

    def bind(self, name: Variable, value: SSAValue) -> None:
        self.known[sizes.variable(name)] = value

    def size(self, size: Size) -> SSAValue:
        if isinstance(size, int):
            return self.constant(size)
        if size not in self.known:
            terms = (
                [
                    *map(self._factor, monomial),
                    *([] if scale == 1 and monomial else [self.size(scale)]),
                ]
                for monomial, scale in reversed(sizes.terms(size))
            )
            products = (reduce(partial(self.op, "arith.muli"), each) for each in terms)
            self.known[size] = reduce(partial(self.op, "arith.addi"), products)
        return self.known[size]

    def _factor(self, factor: Factor) -> SSAValue:
        if (size := sizes.of_factor(factor)) not in self.known:
            assert isinstance(factor, sizes.Call)
            self.known[size] = self._call(factor.function, factor.arguments)
        return self.known[size]

    def _call(self, function: Function, arguments: Sequence[Size]) -> SSAValue:
        if function is Function.BROADCAST:  # the requirements leave one size beside the ones
            return self.size(sizes.maximum(*arguments) * sizes.minimum(1, *arguments))
        if not function.divides:
            name = "arith.minsi" if function is Function.MIN else "arith.maxsi"
            return reduce(partial(self.op, name), map(self.size, arguments))
        a, b = arguments
        if self.facts.proves(less(0, b)):
            if function is Function.FLOORDIV:
                return self.op("arith.floordivsi", self.size(a), self.size(b))
            if self.facts.proves(Condition(a)):
                return self.op("arith.remsi", self.size(a), self.size(b))
        # A division by 0 gives 0, and so does its remainder.
        sign = self.facts.simplify(sizes.maximum(sizes.minimum(b, 1), -1))
        divisor = self.size(self.facts.simplify(sizes.maximum(b, -b, 1)))
        quotient = self.op("arith.floordivsi", self.size(a * sign), divisor)
        if function is Function.FLOORDIV:
            return quotient
        product = self.op("arith.muli", quotient, self.size(b))
        return self.op("arith.subi", self.size(a * sign * sign), product)

    def holds(self, conditions: Iterable[Condition]) -> SSAValue:
        """An `i1` that says whether they all do."""

        def test(condition: Condition) -> SSAValue:
            left, relation, right = condition.sides
            left, right = (right, left) if ">" in relation else (left, right)
            return self.compare(
                {"==": EQ, "<": SLT}.get(relation, SLE), self.size(left), self.size(right)
            )

        tests = [*map(test, conditions)] or [self.constant(np.asarray(True))]
        return reduce(partial(self.op, "arith.andi"), tests)

    # Tensors

    def empty(self, spec: TensorSpec, element: Attribute | None = None) -> SSAValue:
        dynamic = [self.size(size) for size in spec.shape if not isinstance(size, int)]
        op = tensor.EmptyOp.create(operands=dynamic, result_types=[tensor_type(spec, element)])
        return self.add(op).result

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        """The same tensor, with other sizes left open."""
        if value.type == type:
            return value
        return self.add(tensor.CastOp.create(operands=[value], result_types=[type])).dest

    def extract(self, source: SSAValue, position: Values) -> SSAValue:
        assert isinstance(source.type, TensorType)
        types = [source.type.element_type]
        op = tensor.ExtractOp.create(operands=[source, *position], result_types=types)
        return self.add(op).result

    # Control flow. A value that passes through unchanged is not carried.

    def branch(self, truth: SSAValue, *arms: Callable[[Writer], Values]) -> list[SSAValue]:
        """The values that the first arm gives if an `i1` is true, and otherwise the second's."""
        writers = [self.inside(Block()) for _ in arms]
        taken, other = (list(arm(x)) for arm, x in zip(arms, writers, strict=True))
        differing = [n for n, (a, b) in enumerate(zip(taken, other, strict=True)) if a is not b]
        for writer, values in zip(writers, (taken, other), strict=True):
            writer.add(YieldOp(*(values[n] for n in differing)))
        types = [taken[n].type for n in differing]
        op = self.add(scf.IfOp(truth, types, [writers[0].block], [writers[1].block]))
        return _replaced(taken, differing, op.results)

    def loop(
        self, count: SSAValue, state: Values, step: Callable[[Writer, SSAValue, Values], Values]
    ) -> list[SSAValue]:
        """`state = step(writer, index, state)`, for each index below the count."""
        start, stride = self.size(0), self.size(1)
        block = Block(arg_types=[INDEX])
        carried = self._body(block, state, lambda inner, now: step(inner, block.args[0], now))
        op = self.add(scf.ForOp(start, count, stride, [state[n] for n in carried], block))
        return _replaced(state, carried, op.results)

    def loop_while(self, state: Values, step: Callable[[Writer, Values], Values]) -> list[SSAValue]:
        """`state = step(writer, state)`, for as long as the state's first value is true."""
        carried = self._body(block := Block(), state, step, kept=1)
        before = Block(arg_types=block.arg_types)
        self.inside(before).add(ConditionOp(before.args[0], *before.args))
        op = scf.WhileOp([state[n] for n in carried], block.arg_types, [before], [block])
        return _replaced(state, carried, self.add(op).results)

    def _body(
        self, block: Block, state: Values, step: Callable[[Writer, Values], Values], kept: int = 0
    ) -> list[int]:
        """Fills a loop's block, and returns which of the state's values it carries."""
        inner = self.inside(block)
        now = [block.insert_arg(value.type, len(block.args)) for value in state]
        new = step(inner, now)
        carried = [n for n in range(len(state)) if n < kept or new[n] is not now[n]]
        inner.add(YieldOp(*(inner.cast(new[n], state[n].type) for n in carried)))
        for n in set(range(len(state))).difference(carried):
            now[n].replace_all_uses_with(state[n])
            block.erase_arg(now[n])
        return carried


def _replaced(values: Values, positions: Sequence[int], new: Values) -> list[SSAValue]:
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(n, value) for n, value in enumerate(values)]
