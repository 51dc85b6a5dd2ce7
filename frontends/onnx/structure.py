"""What can be checked of a model before any node is converted: its opsets, calls and nesting."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx

from ...support.errors import CompileError
from .node import STANDARD

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""

_OLDEST_OPSET = 7
_MAX_NESTING = 32
_MAX_CALL_DEPTH = 64
_MAX_NODES = 1_000_000


def _key(domain: str, name: str, overload: str) -> FunctionKey:
    return "" if domain in STANDARD else domain, name, overload


def callee_of(node: onnx.NodeProto) -> FunctionKey:
    return _key(node.domain, node.op_type, node.overload)


def all_nodes(
    nodes: Iterable[onnx.NodeProto], depth: int = 0
) -> Iterator[tuple[int, onnx.NodeProto]]:
    """The nodes and those of their subgraphs, each with its position in its own graph."""
    if depth > _MAX_NESTING:
        raise CompileError(f"subgraphs are nested more than {_MAX_NESTING} deep")
    for position, node in enumerate(nodes):
        yield position, node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g.node, depth + 1)


def called_functions(model: onnx.ModelProto) -> Mapping[FunctionKey, onnx.FunctionProto]:
    """The model's functions that its graph reaches. It refuses those that cannot be inlined."""
    functions = {_key(x.domain, x.name, x.overload): x for x in model.functions}
    if len(functions) < len(model.functions):
        raise CompileError("the model defines one of its functions twice")
    measures: dict[FunctionKey, tuple[int, int]] = {}

    def measure(nodes: Iterable[onnx.NodeProto], callers: Sequence[FunctionKey]) -> tuple[int, int]:
        """The number of nodes once all calls are inlined, and the depth of those calls."""
        count = depth = 0
        for _, node in all_nodes(nodes):
            count += 1
            if (key := callee_of(node)) not in functions:
                continue
            if key in callers:
                raise CompileError(f"the function {node.op_type!r} calls itself")
            if key not in measures and len(callers) < _MAX_CALL_DEPTH:
                measures[key] = measure(functions[key].node, (*callers, key))
            if key not in measures or measures[key][1] >= _MAX_CALL_DEPTH:
                raise CompileError(f"functions call each other more than {_MAX_CALL_DEPTH} deep")
            count, depth = count + measures[key][0], max(depth, measures[key][1] + 1)
        return count, depth

    if functions and measure(model.graph.node, ())[0] > _MAX_NODES:
        raise CompileError(f"with its functions inlined, the model has over {_MAX_NODES:,} nodes")
    return {key: functions[key] for key in measures}


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto, default: int) -> int:
    """The version of the standard operators that a model's graph or a function uses."""
    versions = (each.version for each in owner.opset_import if each.domain in STANDARD)
    opset, newest = max(versions, default=default), onnx.defs.onnx_opset_version()
    nodes = owner.graph.node if isinstance(owner, onnx.ModelProto) else owner.node
    if opset < _OLDEST_OPSET and all(_is_unchanged(x, opset) for _, x in all_nodes(nodes)):
        return _OLDEST_OPSET
    if not _OLDEST_OPSET <= opset <= newest:
        raise CompileError(f"opset {opset} is outside {_OLDEST_OPSET} to {newest}")
    return opset


def _is_unchanged(node: onnx.NodeProto, opset: int) -> bool:
    """Whether it means in an older opset what it does in the oldest that converters know."""
    if node.domain not in STANDARD:
        return True
    has_schema = onnx.defs.has(node.op_type, _OLDEST_OPSET)
    return has_schema and onnx.defs.get_schema(node.op_type, _OLDEST_OPSET).since_version <= opset
