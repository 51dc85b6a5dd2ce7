"""Asks a call for what decides a rank or an axis, so that the model can be compiled for it.

An import that lacks an answer stops with the question. The driver works out the answer from a
call's arguments, and imports the model again, which asks the same questions in the same order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute

from ... import ops
from ...dialects.functions import MAIN, names_attr
from ...dialects.graph import finds_sizes
from ...lang.builder import GraphBuilder
from ...lang.tensor import Tensor, value_of
from ...lang.tracer import Tracer
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import Answer, AnswerNeededError
from ...support.sizes import Size
from ...support.sizes.facts import equal

MAX_NUMBERS = 64
"""The most elements in a tensor that a program may be compiled for the values of."""


class Questions:
    def __init__(self, builder: GraphBuilder, answers: Sequence[Answer] | None) -> None:
        """With None for `answers`, one program must serve all calls, so nothing is asked."""
        self._builder = builder
        self._answers = None if answers is None else iter(answers)
        self._sizes: dict[Size, int] = {}
        self.inputs: Mapping[str, TensorSpec] = {}
        """The program's arguments, but for its seed."""
        self._seed: Tensor | None = None

    def seed(self) -> Tensor:
        """The call's seed. It becomes the program's last input when it is first asked for."""
        if self._seed is None:
            self._seed = self._builder.add_input(DType.u64[()], "seed")
        return self._seed

    def input_properties(self) -> dict[str, Attribute]:
        """The properties that name the entry's inputs."""
        if self._seed is None:
            return {"inputs": names_attr(self.inputs)}
        name = "seed"
        while name in self.inputs:
            name += "_"
        return {"inputs": names_attr([*self.inputs, name]), "seed": StringAttr(name)}

    def values(self, x: Tensor) -> list[Any] | None:
        """The elements of a small tensor of the main graph, or None if they cannot be asked for."""
        if self._answers is None or x._value.tracer is not self._builder or self._is_random(x):
            return None
        if (count := self.fix(x.size)) is None or count > MAX_NUMBERS:
            return None
        if (answer := next(self._answers, None)) is None:
            raise AnswerNeededError(self._probe(x), self.inputs)
        return list(answer)

    def size(self, size: Size) -> int | None:
        """The value of a size of the main graph, or None if it cannot be asked for."""
        if isinstance(size, int):
            return size
        builder, names = self._builder, sizes.variables(size)
        if self._answers is None or not names <= set(builder.symbols):
            return None
        if size not in self._sizes:
            if names & builder.other_symbols.keys():
                with builder.active():
                    answer = self.values(ops.asarray(np.array(size, object)))
                if answer is None:
                    return None
            elif (answer := next(self._answers, None)) is None:
                raise AnswerNeededError(size, self.inputs)
            self._sizes[size] = int(answer[0])
        return self._sizes[size]

    def fix(self, size: Size) -> int | None:
        """Like `size`, and the rest of the import sees the number in place of the size."""
        if (value := self.size(size)) is not None:
            self._builder.require(equal(size, value), f"the size {size} decides a rank")
        return value

    def fix_input_sizes(self) -> bool:
        """Returns whether that settles any size. A subgraph being traced would not learn of it."""
        if Tracer.current() is not self._builder:
            return False
        shapes = (size for spec in self.inputs.values() for size in spec.shape)
        names = sorted(sizes.variables(*map(self._builder.facts.simplify, shapes)))
        return bool(names) and all(self.fix(sizes.variable(name)) is not None for name in names)

    def _is_random(self, x: Tensor) -> bool:
        """Whether it may depend on the seed, so that an answer would not hold for the real call."""
        if self._seed is None:
            return False
        drawn = {self._builder.result_of(self._seed._value)}
        for op in self._builder.block.ops:
            if any(x in drawn for inner in op.walk() for x in inner.operands):
                if finds_sizes(op):  # any later tensor may use that size
                    return True
                drawn.update(op.results)
        return self._builder.values.get(x._value) in drawn

    def _probe(self, x: Tensor) -> ModuleOp:
        """The model so far, with `x` as its result."""
        properties = self.input_properties() | {"outputs": names_attr(["answer"])}
        with self._builder.active():
            main = self._builder.finish([value_of(x)], MAIN, **properties)
        return ModuleOp([*self._builder.unit.functions, main])
