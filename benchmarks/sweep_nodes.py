"""Describes a case of the operator sweep, and makes its model and its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Sizes = Mapping[str, int]
Fill = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
"""Makes an array of the given shape."""


def normal(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def between(low: float, high: float) -> Fill:
    """Uniform values from `low` to below `high`. They are integers if the bounds are."""
    if isinstance(low, int) and isinstance(high, int):
        return lambda random, shape: random.integers(low, high, shape)
    return lambda random, shape: low + (high - low) * random.random(shape, np.float32)


@dataclass(frozen=True, eq=False)
class Input:
    """An input of the model. Each name in its shape is a symbolic size."""

    shape: tuple[int | str, ...]
    fill: Fill = normal
    dtype: Any = np.float32

    def array(self, sizes: Sizes, seed: int) -> np.ndarray:
        shape = tuple(sizes[size] if isinstance(size, str) else size for size in self.shape)
        return np.asarray(self.fill(np.random.default_rng(seed), shape), self.dtype, order="C")


class Weight(Input):
    """A constant of the model, which is made only when the model is."""


class Node:
    """An operator with its operands and attributes.

    An operand is an `Input`, another `Node`, None to leave it out, or a constant. Python's floats
    become float32 constants.
    """

    def __init__(self, kind: str, *operands: Any, results: int = 1, **attributes: Any) -> None:
        self.kind, self.operands, self.results = kind, operands, results
        self.attributes = attributes

    def walk(self) -> Iterator[Any]:
        """The operands, to any depth, and then the node."""
        for operand in self.operands:
            yield from operand.walk() if isinstance(operand, Node) else [operand]
        yield self


@dataclass(frozen=True)
class Case:
    """A model whose results are those of one node, and the sizes at which it is timed."""

    node: Node
    sizes: Sequence[Sizes]
    variant: str = ""
    """What tells it from the operator's other cases."""
    opset: int = 21
    slack: int = 0
    """By how much integer results may differ, as they do where a float rounds near a tie."""
    tolerance: float = 1e-4
    """The largest error of a float, as a share of the largest result."""

    @property
    def name(self) -> str:
        return f"{self.node.kind.removeprefix('com.microsoft.')} {self.variant}".strip()

    @property
    def kinds(self) -> set[str]:
        return {each.kind for each in self.node.walk() if isinstance(each, Node)}

    @property
    def _inputs(self) -> dict[Input, str]:
        found = (each for each in self.node.walk() if type(each) is Input)
        return {each: f"input{n}" for n, each in enumerate(dict.fromkeys(found))}

    def feed(self, sizes: Sizes) -> dict[str, np.ndarray]:
        return {name: x.array(sizes, n) for n, (x, name) in enumerate(self._inputs.items())}

    def model(self) -> onnx.ModelProto:
        inputs, numbers = self._inputs, itertools.count()
        nodes, weights = list[onnx.NodeProto](), list[onnx.TensorProto]()

        def add(node: Node) -> list[str]:
            operands = [*map(name_of, node.operands)]
            results = [f"value{next(numbers)}" for _ in range(node.results)]
            domain, _, kind = node.kind.rpartition(".")
            nodes.append(
                helper.make_node(kind, operands, results, domain=domain, **node.attributes)
            )
            return results

        def name_of(operand: Any) -> str:
            if operand is None or type(operand) is Input:
                return inputs[operand] if operand else ""
            if isinstance(operand, Node):
                return add(operand)[0]
            array = _constant(operand, seed=len(weights) + len(inputs))
            weights.append(numpy_helper.from_array(array, f"weight{len(weights)}"))
            return weights[-1].name

        outputs = [*map(helper.make_empty_tensor_value_info, add(self.node))]
        types = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape
            )
            for x, name in inputs.items()
        ]
        graph = helper.make_graph(nodes, "case", types, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _constant(operand: Any, seed: int) -> np.ndarray:
    if isinstance(operand, Weight):
        return operand.array({}, seed)
    array = np.asarray(operand)
    return array.astype(np.float32) if array.dtype == np.float64 else array
