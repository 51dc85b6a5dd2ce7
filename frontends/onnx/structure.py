"""What can be checked of a model before any node is converted: its opsets, calls and nesting."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...support.errors import CompileError
from ...support.process.forks import importing
from . import messages
from .node import STANDARD
from .schemas import listed_opset, newest_opset

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""

_OLDEST_OPSET = 7
_MAX_NESTING = 32
_MAX_CALL_DEPTH = 64
_MAX_NODES = 1_000_000


def _key(domain: str, name: str, overload: str) -> FunctionKey:
    return "" if domain in STANDARD else domain, name, overload


def callee_of(node: messages.NodeProto) -> FunctionKey:
    return _key(node.domain, node.op_type, node.overload)


def all_nodes(
    nodes: Iterable[messages.NodeProto], depth: int = 0
) -> Iterator[tuple[int, messages.NodeProto]]:
    """The nodes and those of their subgraphs, each with its position in its own graph."""
    if depth > _MAX_NESTING:
        raise CompileError(f"subgraphs are nested more than {_MAX_NESTING} deep")
    for position, node in enumerate(nodes):
        yield position, node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g.node, depth + 1)


def called_functions(model: messages.ModelProto) -> Mapping[FunctionKey, messages.FunctionProto]:
    """The model's functions that its graph reaches. It refuses those that cannot be inlined."""
    functions = {_key(x.domain, x.name, x.overload): x for x in model.functions}
    if len(functions) < len(model.functions):
        raise CompileError("the model defines one of its functions twice")
    measures: dict[FunctionKey, tuple[int, int]] = {}

    def measure(
        nodes: Iterable[messages.NodeProto], callers: Sequence[FunctionKey]
    ) -> tuple[int, int]:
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


def opset_of(owner: messages.ModelProto | messages.FunctionProto, default: int) -> int:
    """The version of the standard operators that a model's graph or a function uses."""
    versions = (each.version for each in owner.opset_import if each.domain in STANDARD)
    opset = max(versions, default=default)
    nodes = owner.graph.node if isinstance(owner, messages.ModelProto) else owner.node
    if opset < _OLDEST_OPSET and all(_is_unchanged(x, opset) for _, x in all_nodes(nodes)):
        return _OLDEST_OPSET
    if opset < _OLDEST_OPSET or (opset > listed_opset() and opset > newest_opset()):
        raise CompileError(f"opset {opset} is outside {_OLDEST_OPSET} to {newest_opset()}")
    return opset


def _is_unchanged(node: messages.NodeProto, opset: int) -> bool:
    """Whether it means in an older opset what it does in the oldest that converters know."""
    if node.domain not in STANDARD:
        return True
    with importing():
        from onnx import defs

    has_schema = defs.has(node.op_type, _OLDEST_OPSET)
    return has_schema and defs.get_schema(node.op_type, _OLDEST_OPSET).since_version <= opset
