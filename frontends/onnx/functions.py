"""Inlines functions: the bodies that the standard gives some operators, and a model's own."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...lang.tensor import Tensor
from ...support.dtypes import DType
from ...support.errors import CompileError
from . import messages
from .node import Node
from .schemas import schema_for
from .scopes import GraphScope
from .structure import opset_of


def _type(value: Any) -> bytes:
    from onnx import helper  # the schema's look-up has imported it

    if not isinstance(value, Tensor):
        return b""
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    code = helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return helper.make_tensor_type_proto(code, shape).SerializeToString()


def _body(node: Node) -> messages.FunctionProto:
    schema: Any = schema_for(node.kind, node.opset)
    import onnx  # the schema's look-up has imported it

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
    if not (body := messages.FunctionProto.FromString(data or b"")).node:
        raise CompileError(f"the standard does not define {node.kind} for these inputs")
    return body


def _bind_attributes(
    nodes: Sequence[messages.NodeProto], given: Mapping[str, messages.AttributeProto]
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


def _attributes(node: Node) -> Iterator[tuple[str, messages.AttributeProto]]:
    for name, formal in schema_for(node.kind, node.opset).attributes.items():
        if name in node.unread:
            yield name, node.unread.pop(name)
        elif formal.required:
            raise CompileError(f"{node.kind} is missing its attribute {name!r}")
        elif formal.default_value.name:
            yield name, formal.default_value


def _inlined(
    node: Node,
    function: messages.FunctionProto,
    attributes: Mapping[str, messages.AttributeProto],
    prefix: str | None,
) -> GraphScope:
    """Traces a function on the node's inputs. It changes the function's attributes."""
    _bind_attributes(function.node, attributes)
    operands = [*node.operands, *[None] * len(function.input)]
    values = dict(zip(function.input, operands, strict=False))
    scope = node.scope.for_function(opset_of(function, node.opset), values, prefix)
    graphs = (x.g.SerializeToString() for x in node.proto.attribute if x.HasField("g"))
    scope.closures = {graph: node.scope.closures.get(graph, node.scope) for graph in graphs}
    scope.convert(function.node)
    return scope


def _unify_floats(node: Node) -> bool:
    """Gives its floats one dtype, as bodies assume. Returns whether any became float64."""
    operands = node.operands = list(node.operands)
    if node.kind == "Attention" and (mask := node.optional(3)) is not None:
        operands[3] = mask.astype(node[0].dtype) if mask.dtype.kind in "iu" else mask
    dtypes = [None if x is None else x.dtype for x in operands]
    is_mixed = DType.f32 in dtypes and DType.f64 in dtypes
    for position, dtype in enumerate(dtypes):
        if is_mixed and dtype is DType.f32:
            operands[position] = operands[position].astype(DType.f64)
    return is_mixed


def convert_function(node: Node) -> list[Any]:
    """Converts a standard operator by its function body."""
    is_mixed = _unify_floats(node)
    body = _body(node)
    scope = _inlined(node, body, dict(_attributes(node)), None)
    results = [scope.values.get(name) for name in body.output]
    for position, result in enumerate(results if is_mixed else ()):
        if result is not None and node.result_dtype(position) is not DType.f64:
            results[position] = result.astype(DType.f32)
    return results


def call_function(node: Node, function: messages.FunctionProto) -> list[Any]:
    """Inlines one of the model's own functions. Its nodes are named `call/node`."""
    if len(node.operands) > len(function.input):
        raise CompileError(
            f"{node.kind} takes {len(function.input)} inputs, and gets {len(node.operands)}"
        )
    attributes = {default.name: default for default in function.attribute_proto} | node.unread
    node.ignore(*node.unread)
    scope = _inlined(node, copy.deepcopy(function), attributes, f"{node.label}/")
    return [scope[name] for name in function.output[: node.output_count]]
