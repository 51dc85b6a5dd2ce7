"""Lowers `loop.multiply_tiles`: to a matrix unit's instructions, or else to vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from xdsl.ir import SSAValue

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.functions import Call, Function
from ...dialects.primitives.dot import WORD
from ...dialects.scalars import ir_type
from ...support import sizes
from ...support.errors import blaming
from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ...support.sizes.facts import at_most
from ..rewriting import ops_in
from ..tile_instructions import TileInstruction, TileUnit
from .arithmetic import PrimitiveBuilder
from .globals import Globals
from .instructions import CodeBuilder
from .scopes import CodeScope

_VECTOR_ROWS, _VECTORS = 4, 2
"""The sums that stay in vector registers, where there is no matrix unit."""


def _instruction_for(op: loop.MultiplyTilesOp, shared: Globals) -> TileInstruction | None:
    """The first that has the op's dtypes, and whose registers can hold the op's tiles."""
    rows, depth, columns = map(sizes.estimate, op.extents[1:])
    for each in shared.tiles:
        size = each.unit.size
        if (each.left, each.right) == op.dtypes and depth == size:
            high, wide = rows // size, columns // size
            if (
                rows % size == columns % size == 0
                and high * wide + high + wide <= each.unit.registers
            ):
                return each
    return None


class TileLowering:
    """Lowers the products of tiles in one function."""

    def __init__(self, shared: Globals) -> None:
        self._shared = shared
        self._started: TileUnit | None = None

    @contextmanager
    def sharing_the_unit(self, function: Function, scope: CodeScope) -> Iterator[None]:
        """Starts the matrix unit once for the code that is built inside, and not for each product.

        That is safe only if the function calls no other, which might stop the unit.
        """
        ops = ops_in(function, loop.MultiplyTilesOp) if self._shared.tiles else []
        units = {x.unit for op in ops if (x := _instruction_for(op, self._shared))}
        if len(units) != 1 or ops_in(function, Call):
            yield
            return
        self._started = unit = units.pop()
        self._if_allowed(unit, scope.code, lambda code: unit.start(self._builder(code)))
        yield
        self._if_allowed(unit, scope.code, lambda code: unit.stop(self._builder(code)))

    def lower(self, op: loop.MultiplyTilesOp, scope: CodeScope, bases: Sequence[SSAValue]) -> None:
        """`bases` has the address of each of the op's buffers."""
        tiles = _Product(op, bases, self._shared)
        if (instruction := _instruction_for(op, self._shared)) is None:
            tiles.in_vectors(scope)
            return
        unit = instruction.unit

        def on_unit(code: CodeBuilder) -> None:
            if unit is not self._started:
                unit.start(self._builder(code))
            tiles.on_unit(scope.inside(code), instruction)
            if unit is not self._started:
                unit.stop(self._builder(code))

        if instruction in self._shared.authors_tiles:
            self._shared.authors_primitives[instruction.name] = None
        with blaming(f"the instruction {instruction.name}"):
            self._if_allowed(unit, scope.code, on_unit, lambda x: tiles.in_vectors(scope.inside(x)))

    def _builder(self, code: CodeBuilder) -> PrimitiveBuilder:
        return PrimitiveBuilder(code, self._shared)

    def _if_allowed(
        self,
        unit: TileUnit,
        code: CodeBuilder,
        taken: Callable[[CodeBuilder], None],
        otherwise: Callable[[CodeBuilder], None] = lambda code: None,
    ) -> None:
        code.choose(unit.is_allowed(self._builder(code)), taken, otherwise)


class _Product:
    def __init__(
        self, op: loop.MultiplyTilesOp, bases: Sequence[SSAValue], shared: Globals
    ) -> None:
        self.op, self.bases, self.shared = op, dict(zip(op.operands, bases, strict=True)), shared
        self.step = Axis(sizes.index("tile step"), op.extents[0])
        self.rows, self.depth, self.columns = map(sizes.estimate, op.extents[1:])

    def address(self, scope: CodeScope, buffer: SSAValue, *indices: Size) -> SSAValue:
        offset = scope.value(loop.buffer_of(buffer).offset(indices))
        return scope.code.advance(self.bases[buffer], offset, ir_type(WORD))

    def on_unit(self, scope: CodeScope, instruction: TileInstruction) -> None:
        """Uses only the first row of registers, if that holds all the rows that are wanted."""
        size = instruction.unit.size
        is_low = at_most(self.op.rows.data, size)
        if self.rows == size or scope.facts.refutes(is_low):
            self._multiply(scope, instruction, self.rows)
        else:
            scope.code.choose(
                scope.test([is_low]),
                lambda code: self._multiply(scope.inside(code), instruction, size),
                lambda code: self._multiply(scope.inside(code), instruction, self.rows),
            )

    def _multiply(self, scope: CodeScope, instruction: TileInstruction, height: int) -> None:
        op, unit, step = self.op, instruction.unit, self.step.index
        rows, columns = range(0, height, unit.size), range(0, self.columns, unit.size)
        registers = iter(range(unit.registers))
        sums = {place: next(registers) for place in product(rows, columns)}
        lefts, rights = ({start: next(registers) for start in x} for x in (rows, columns))
        short_row, long_row = (WORD.itemsize * x for x in (self.depth, self.columns))

        def add_step(scope: CodeScope, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
            code = PrimitiveBuilder(scope.code, self.shared)
            for (i, j), total in sums.items():  # a register is loaded just before its first use
                if j == 0:
                    unit.load(code, lefts[i], self.address(scope, op.lhs, step, i, 0), short_row)
                if i == 0:
                    unit.load(code, rights[j], self.address(scope, op.rhs, step, 0, j), long_row)
                instruction.llvm(code, total, lefts[i], rights[j])
            return ()

        for total in sums.values():
            unit.clear(PrimitiveBuilder(scope.code, self.shared), total)
        scope.loop(self.step, add_step)
        for place, total in sums.items():
            address = self.address(scope, op.sums, *place)
            unit.store(PrimitiveBuilder(scope.code, self.shared), total, address, long_row)

    def in_vectors(self, scope: CodeScope) -> None:
        """Sums a few rows by a few vectors at a time, with `loop.dot`."""
        lanes = math.gcd(self.columns, self.shared.target.vector_bytes // WORD.itemsize)
        height, width = math.gcd(self.rows, _VECTOR_ROWS), math.gcd(self.columns, _VECTORS * lanes)
        wanted = sizes.maximum(sizes.minimum(self.op.rows.data, self.rows), 0)
        down = Axis(sizes.index("tile row"), sizes.ceildiv(wanted, height))
        across = Axis(sizes.index("tile column"), self.columns // width)
        rows = [down.index * height + n for n in range(height)]
        columns = [across.index * width + n for n in range(0, width, lanes)]

        def block(scope: CodeScope, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
            totals = self._vector_sums(scope, rows, columns, lanes if lanes > 1 else None)
            for place, total in zip(product(rows, columns), totals, strict=True):
                scope.code.store(total, self.address(scope, self.op.sums, *place), WORD.itemsize)
            return ()

        scope.loop(down, lambda inner, _: inner.loop(across, block))

    def _vector_sums(
        self, scope: CodeScope, rows: Sequence[Size], columns: Sequence[Size], lanes: int | None
    ) -> Sequence[SSAValue]:
        op, step, word = self.op, self.step.index, Axis(sizes.index("tile word"), self.depth)
        type = ir_type(spec_of(op.sums).dtype, lanes)

        def add(scope: CodeScope, totals: Sequence[SSAValue]) -> Sequence[SSAValue]:
            code = PrimitiveBuilder(scope.code, self.shared)

            def load(buffer: SSAValue, lanes: int | None, *indices: Size) -> SSAValue:
                address = self.address(scope, buffer, step, *indices)
                return code.load(address, ir_type(WORD, lanes), WORD.itemsize)

            lefts = [code.splat(load(op.lhs, None, i, word.index), lanes) for i in rows]
            rights = [load(op.rhs, lanes, word.index, j) for j in columns]
            return [
                code.apply(op.primitive, [*(pair[::-1] if op.swapped else pair), total], type)
                for pair, total in zip(product(lefts, rights), totals, strict=True)
            ]

        zeros = [scope.code.number(0, type)] * (len(rows) * len(columns))
        return scope.loop(self.step, lambda inner, totals: inner.loop(word, add, totals), zeros)
