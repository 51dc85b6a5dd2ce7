"""What a converter sees of a node, and the table that converters go in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from ...lang.tensor import Tensor, value_of
from ...support.errors import CompileError
from .files import read_tensor

_REQUIRED: Any = object()


class Node:
    def __init__(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        opset: int,
        folder: Path | None,
    ) -> None:
        self.kind = proto.op_type
        self.opset = opset
        self.output_count = len(proto.output)
        self.first_output_only = not any(proto.output[1:])
        self.unread = {attribute.name: attribute for attribute in proto.attribute}
        """An attribute that no converter asks for could change the meaning, so it is refused."""
        self._attributes = dict(self.unread)
        self._inputs = inputs
        self._folder = folder

    def check_inputs(self) -> None:
        """Refuses what converters would let by: an input of another opset, and mixed dtypes."""
        try:
            schema = onnx.defs.get_schema(self.kind, self.opset)
        except onnx.defs.SchemaError:  # some tools use an operator before the opset that adds it
            schema = onnx.defs.get_schema(self.kind)
        formals, first = schema.inputs, {}
        for position, tensor in enumerate(self._inputs):
            if tensor is None:
                continue
            if position >= schema.max_input:
                raise CompileError(f"{self.kind} has no input {position} in opset {self.opset}")
            dtype = first.setdefault(
                formals[min(position, len(formals) - 1)].type_str, tensor.dtype
            )
            if dtype is not tensor.dtype:
                raise CompileError(f"{self.kind} cannot mix {dtype} and {tensor.dtype}")

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise CompileError(f"{self.kind} is missing its input {position}")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self._inputs[position] if position < len(self._inputs) else None

    @property
    def inputs(self) -> list[Tensor]:
        return [self[position] for position in range(max(len(self._inputs), 1))]

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.unread.pop(name, None)
        if name not in self._attributes:
            if default is _REQUIRED:
                raise CompileError(f"{self.kind} is missing its attribute {name!r}")
            return default
        value = helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self._folder)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def ignore(self, *names: str) -> None:
        """For attributes that do not change the result."""
        for name in names:
            self.unread.pop(name, None)

    def known(self, position: int) -> list[Any] | None:
        """An input's numbers or sizes, if they are known before the program runs."""
        contents = value_of(self[position]).known
        return None if contents is None else contents.reshape(-1).tolist()

    def values(self, position: int) -> list[Any]:
        values = self.known(position)
        if values is None:
            raise CompileError(
                f"{self.kind} needs its input {position} at compile time, as a constant or as "
                "arithmetic on shapes, but it depends on the values in a tensor"
            )
        return values

    def scalar(self, position: int) -> Any:
        values = self.values(position)
        if len(values) != 1:
            raise CompileError(f"input {position} of {self.kind} must be a single number")
        return values[0]

    def sizes(self, name: str, position: int, since: int, default: Any = _REQUIRED) -> list[Any]:
        """A list that was an attribute, and became an input in the opset `since`."""
        if self.opset < since:
            return self.attribute(name, default)
        if self.optional(position) is None and default is not _REQUIRED:
            return default
        return self.values(position)


Converter = Callable[[Node], "Tensor | Sequence[Tensor]"]


class Table(dict[str, Converter]):
    """`@table.converts("Add")` registers a converter under one or more node types."""

    def converts(self, *kinds: str) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self.update(dict.fromkeys(kinds, converter))
            return converter

        return register
