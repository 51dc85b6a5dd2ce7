"""Traces the nodes of a graph, a subgraph or a function body."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...dialects.locations import describe, node_location
from ...lang.builder import GraphBuilder
from ...lang.tensor import Tensor, value_of
from ...lang.tracer import Tracer, Value
from ...ops.scaled import IntegerSums, Quantized
from ...support.constants import Constant
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError, ValuesNeededError, located
from . import messages
from .files import read_sparse_tensor, read_tensor
from .node import Node
from .packed import Packed
from .questions import Questions

T = TypeVar("T")


def label(node: messages.NodeProto, position: int) -> str:
    return node.name or f"{node.op_type} #{position}"


@dataclass
class Model:
    """What all the scopes of one import share."""

    folder: Path | None
    convert: Callable[[Node], Any]
    questions: Questions
    returned: frozenset[str]
    """The values that the main graph returns, as they are or as views."""
    inputs: dict[str, TensorSpec] = field(default_factory=dict)
    origins: dict[Value, frozenset[str]] = field(default_factory=dict)
    """For a tensor that depends only on constants, shapes and small inputs: those inputs."""
    makers: dict[Value, Node] = field(default_factory=dict)
    quantized: dict[Value, Quantized] = field(default_factory=dict)
    """For a dequantized tensor: the integers behind it."""
    exact_sums: dict[Value, IntegerSums] = field(default_factory=dict)
    """For an int32 product of bytes that may wrap: its sums, which can be had in int64."""
    converting: list[messages.NodeProto] = field(default_factory=list)
    """The node that is being converted, after those whose subgraphs or functions hold it."""

    def origin(self, values: Iterable[Any]) -> frozenset[str] | None:
        tensors = [x for value in values for x in (value if isinstance(value, list) else [value])]
        if any(isinstance(x, Packed) for x in tensors):
            return None
        found = [
            self.origins.get(x._value)
            for x in tensors
            if x is not None and x._value.contents is None
        ]
        return None if None in found else frozenset[str]().union(*filter(None, found))

    def unwrapped(self, x: Tensor, dtype: DType) -> Tensor:
        """The tensor itself, or for an int32 product that may wrap, the true sums as `dtype`."""
        sums = self.exact_sums.get(x._value)
        return sums.then(lambda total: total.astype(dtype)) if sums else x

    def ask_for(self, tensor: Tensor, user: str) -> None:
        """Raises, if fixing some inputs would make the tensor a constant."""
        if names := self.origin([tensor]):
            raise ValuesNeededError(names, user, self.inputs)


class GraphScope:
    def __init__(
        self,
        model: Model,
        opset: int,
        values: Mapping[str, Any],
        graph: messages.GraphProto | None = None,
        outer: GraphScope | None = None,
    ) -> None:
        self.model, self.opset, self.outer, self.values = model, opset, outer, dict(values)
        self._builder = Tracer.current()
        self.prefix: str | None = outer.prefix if outer else ""
        """What its nodes' names start with. With None, they count as the node that called it."""
        self.closures: Mapping[bytes, GraphScope] = outer.closures if outer else {}
        """For each subgraph that a function got as an attribute, the scope that wrote it."""
        self._traced: dict[Hashable, Any] = {}
        self.weights: dict[str, Callable[[], Constant | np.ndarray]] = {}
        """What reads each of its initializers."""
        for dense in graph.initializer if graph else ():
            self.weights[dense.name] = partial(read_tensor, dense, model.folder)
        for sparse in graph.sparse_initializer if graph else ():
            self.weights[sparse.values.name] = partial(read_sparse_tensor, sparse, model.folder)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """Traces a call, unless an earlier node has made the same one.

        Equal operators are merged later, but not those that measure a size or that may fail.
        """
        key = function, *(value_of(x) if isinstance(x, Tensor) else x for x in arguments)
        if key not in self._traced:
            self._traced[key] = function(*arguments)
        return self._traced[key]

    def for_function(self, opset: int, values: Mapping[str, Any], prefix: str | None) -> GraphScope:
        scope = GraphScope(self.model, opset, values)
        scope.prefix = prefix
        return scope

    def run(self, graph: messages.GraphProto, arguments: Sequence[Any] = ()) -> list[Any]:
        """Traces a subgraph, and returns its results."""
        if len(arguments) != len(graph.input):
            raise CompileError(
                f"a subgraph takes {len(graph.input)} inputs, and gets {len(arguments)}"
            )
        given = {info.name: value for info, value in zip(graph.input, arguments, strict=True)}
        outer = self.closures.get(graph.SerializeToString(), self) if self.closures else self
        scope = GraphScope(self.model, outer.opset, given, graph, outer)
        scope.convert(graph.node)
        return [scope[info.name] for info in graph.output]

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            if name not in self.weights:
                if self.outer:
                    return self.outer[name]
                raise CompileError(f"no input, weight or earlier node gives the value {name!r}")
            self.values[name] = Tensor(self._builder.constant(self.weights[name]()))
        return self.values[name]

    def convert(self, nodes: Iterable[messages.NodeProto]) -> None:
        builder = self._builder
        assert isinstance(builder, GraphBuilder)
        outer = builder.locate
        for position, node in enumerate(nodes):
            name = (self.prefix or "") + label(node, position)
            location = outer() if self.prefix is None else node_location(name)
            builder.locate = lambda location=location: location
            with located(describe(location)):
                self._convert(node, name)
        builder.locate = outer

    def _convert(self, proto: messages.NodeProto, label: str) -> None:
        node = Node(proto, [self[name] if name else None for name in proto.input], self, label)
        self.model.converting.append(proto)
        try:
            results = self.model.convert(node)
        finally:
            self.model.converting.pop()
        if node.unread:
            raise CompileError(
                f"the attribute {min(node.unread)!r} of {node.kind} is not supported"
            )
        results = [results] if isinstance(results, Tensor) else results
        has_graphs = any(attribute.HasField("g") for attribute in proto.attribute)
        origin = None if has_graphs else self.model.origin(node.declared)
        for position, name in enumerate(proto.output):
            if not name:
                continue
            if position >= len(results):
                raise CompileError(f"output {position} of {node.kind} is not supported")
            if name in self.values or name in self.weights:
                raise CompileError(f"the value {name!r} is defined twice")
            self.values[name] = result = results[position]
            if isinstance(result, Tensor):
                self.model.makers.setdefault(result._value, node)
                if origin is not None:
                    self.model.origins.setdefault(result._value, origin)
