"""Converts an operator by the function body that the standard gives it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from ...lang.tensor import Tensor
from ...support.errors import CompileError
from .node import Node


def _type(value: Any) -> bytes:
    if not isinstance(value, Tensor):
        return b""
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    code = helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return helper.make_tensor_type_proto(code, shape).SerializeToString()


def _body(node: Node) -> onnx.FunctionProto:
    schema: Any = node.schema
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    if not versions:
        raise CompileError(f"{node.kind} is not supported in opset {node.opset}")
    version = max((each for each in versions if each <= node.opset), default=min(versions))
    try:
        if version in schema.function_opset_versions:
            data = schema.get_function_with_opset_version(version)
        else:
            given = node.proto.SerializeToString(), [*map(_type, node.operands)]
            data = schema.get_context_dependent_function_with_opset_version(version, *given)
    except (
        RuntimeError,
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
    ) as error:
        raise CompileError(f"{node.kind} cannot take these inputs: {error}") from None
    if not (body := onnx.FunctionProto.FromString(data or b"")).node:
        raise CompileError(f"the standard does not define {node.kind} for these inputs")
    return body


def _bind_attributes(
    nodes: Sequence[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]
) -> None:
    for inner in nodes:
        for attribute in list(inner.attribute):
            if attribute.HasField("g"):
                _bind_attributes(attribute.g.node, given)
            elif attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                inner.attribute.remove(attribute)


def _attributes(node: Node) -> Iterator[tuple[str, onnx.AttributeProto]]:
    for name, formal in node.schema.attributes.items():
        if name in node.unread:
            yield name, node.unread.pop(name)
        elif formal.required:
            raise CompileError(f"{node.kind} is missing its attribute {name!r}")
        elif formal.default_value.name:
            yield name, formal.default_value


def convert_function(node: Node) -> list[Any]:
    body = _body(node)
    _bind_attributes(body.node, dict(_attributes(node)))
    opset = max((each.version for each in body.opset_import if not each.domain), default=node.opset)
    operands = [*node.operands, *[None] * len(body.input)]
    scope = node.scope.for_function(opset, dict(zip(body.input, operands, strict=False)))
    scope.convert(body.node)
    return [scope.values.get(name) for name in body.output]
