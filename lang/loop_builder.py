"""Builds loops, accesses and scalar arithmetic, for an op that lowers itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import loop
from ..dialects.attributes import spec_of
from ..dialects.compute.expressions import Given
from ..dialects.interfaces.calls import FunctionLike
from ..dialects.interfaces.sizes import bound_by
from ..dialects.locations import describe
from ..dialects.loop import bodies
from ..dialects.scalars import ir_type
from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.magnitudes import CUTOFF
from .scalar import Scalar, as_scalar, maximum, minimum
from .unit import unused_variable

OpT = TypeVar("OpT", bound=Operation)


class LoopBuilder:
    """Builds loops, loads and stores of the `loop` dialect, for an op that lowers itself.

    Its scalars are those of `lm.compute`: they have NumPy's operators, and `ops` takes them. A
    position is a size, a loop's index or an integer scalar. As in C, nothing checks its range.
    """

    def __init__(self, around: Operation, beside: Block | None = None) -> None:
        """The new ops get the location of `around`, and are to go in its function, or `beside`."""
        self.block, self._location = Block(), around.location
        """The block to which new ops are appended."""
        function = around
        while not isinstance(function, FunctionLike) and (outer := function.parent_op()):
            function = outer
        self._taken = {each.variable for op in (beside or function).walk() for each in bound_by(op)}

    def add(self, op: OpT) -> OpT:
        """Appends any op, such as one of your own dialect."""
        op.location = self._location
        self.block.add_op(op)
        return op

    def take(self) -> list[Operation]:
        """Removes and returns all that has been built."""
        return [self.block.detach_op(op) for op in list(self.block.ops)]

    @contextmanager
    def _inside(self, op: Operation) -> Iterator[None]:
        outer, self.block = self.block, self.add(op).regions[0].block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def loop(self, extent: Any, mode: str = "serial") -> Iterator[Scalar]:
        """`with builder.loop(n) as i:` builds a loop over `i < n`, for a size or an integer scalar.

        The mode "parallel" or "vectorize" promises that its iterations are independent. "unroll"
        and "vectorize" need a fixed extent.
        """
        axis = Axis(self._fresh(sizes.index("i")), self.size(extent))
        with self._inside(loop.ForOp.of([axis], loop.Mode(mode))):
            yield as_scalar(axis.index)

    def size(self, integer: Any) -> Size:
        """An integer scalar as a size, for use in a shape. One from data gets a name of its own."""
        if (given := as_scalar(integer)).dtype.kind not in "iu":
            raise CompileError(f"a size is an integer, and not {given.dtype}")
        if given.size is not None:
            return given.size
        name = self._fresh(sizes.index("n", signed=True))
        limited = minimum(given, CUTOFF).astype(DType.i64) if given.dtype is DType.u64 else given
        bounded = minimum(maximum(limited.astype(DType.i64), -CUTOFF), CUTOFF)
        self.add(loop.LetOp.of(name, self.value(bounded, DType.i64)))
        return sizes.variable(name)

    def _fresh(self, stem: Variable) -> Variable:
        self._taken.add(name := unused_variable(stem, self._taken))
        return name

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        """`with builder.when(x > 0):` builds ops that run only if a scalar is true."""
        with self._inside(loop.BranchOp.of(self.value(condition, DType.bool), Block(), Block())):
            yield

    def check(self, condition: Any, message: str) -> None:
        """Ends the call with an `InputError`, unless a scalar is true."""
        passed, place = self.value(condition, DType.bool), describe(self._location)
        properties = {"message": StringAttr(f"{place}: {message}" if place else message)}
        self.add(
            loop.CheckOp.create(
                operands=[passed] * 2, properties=properties, result_types=[passed.type]
            )
        )

    def allocate(self, spec: TensorSpec) -> SSAValue:
        """Allocates a buffer, such as `f32[n]`, with no contents yet. `f32[()]` is a variable."""
        return self.add(loop.AllocOp.of(loop.Buffer.dense(spec))).result

    def load(self, buffer: SSAValue, *position: Any) -> Scalar:
        """Reads an element of a buffer at this point of the code, and returns it as a scalar."""
        dtype = spec_of(buffer).dtype
        load = self.add(loop.LoadOp.of(buffer, self._positions(position), ir_type(dtype)))
        return self.scalar(load.result, dtype)

    def store(self, value: Any, buffer: SSAValue, *position: Any) -> None:
        """Writes an element, converted to the buffer's dtype."""
        element = self.value(value, spec_of(buffer).dtype)
        self.add(loop.StoreOp.of(element, buffer, self._positions(position)))

    def value(self, scalar: Any, dtype: DType) -> SSAValue:
        """Appends the ops that compute a scalar or a number, and returns their result."""
        return bodies.emit(as_scalar(scalar).astype(dtype).expr, self.block)

    @staticmethod
    def scalar(value: SSAValue, dtype: DType) -> Scalar:
        """Wraps an SSA value as a `Scalar`. The dtype says whether an integer has a sign."""
        return Scalar(Given(dtype.signless, value), dtype)

    def _positions(self, position: Sequence[Any]) -> list[Size | SSAValue]:
        scalars = map(as_scalar, position)
        return [self.value(x, DType.i64) if x.size is None else x.size for x in scalars]
