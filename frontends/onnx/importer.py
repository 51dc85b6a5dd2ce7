"""Walks a model's graph, and traces each node's converter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx.inliner
from xdsl.dialects.builtin import ModuleOp

from ...dialects.functions import names_attr
from ...dialects.locations import describe, node_location
from ...lang.builder import GraphBuilder
from ...lang.tensor import Tensor, value_of
from ...lang.unit import Unit
from ...ops.library import LIBRARY
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import (
    CompileError,
    LaminaError,
    blaming,
    check_size_names,
    located,
    unknown_name,
)
from ...support.sizes import Size
from . import elementwise, layers, reductions, shapes
from .files import read_dtype, read_model, read_tensor
from .node import Converter, Node

CONVERTERS: Mapping[str, Converter] = {
    **elementwise.table,
    **shapes.table,
    **reductions.table,
    **layers.table,
}

_STANDARD = ("", "ai.onnx")
_OLDEST_OPSET = 7
_NAMES_SHOWN = 3


def import_model(
    source: Path | onnx.ModelProto,
    fixed: Mapping[str, int],
    added: Mapping[str, Converter],
    outputs: Sequence[str],
) -> ModuleOp:
    path = source if isinstance(source, Path) else None
    try:
        model = read_model(source) if isinstance(source, Path) else source
        return _Importer(model, path and path.parent, fixed, added).run(outputs)
    except LaminaError as error:
        error.place = ": ".join(filter(None, (path and str(path), error.place))) or None
        raise


def _label(node: onnx.NodeProto, position: int) -> str:
    return node.name or f"{node.op_type} #{position}"


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _opset(model: onnx.ModelProto) -> int:
    """A model that only calls its own functions may leave it to them to name the opset."""
    newest = onnx.defs.onnx_opset_version()
    own, *inner = (
        [each.version for each in scope.opset_import if each.domain in _STANDARD]
        for scope in (model, *model.functions)
    )
    versions = {max(own)} if own else {version for each in inner for version in each}
    if len(versions) > 1:
        raise CompileError(f"the model names no opset, and its functions name {sorted(versions)}")
    opset = max(versions, default=newest)
    if not _OLDEST_OPSET <= opset <= newest:
        raise CompileError(f"opset {opset} is outside {_OLDEST_OPSET} to {newest}")
    return opset


class _Importer:
    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path | None,
        fixed: Mapping[str, int],
        added: Mapping[str, Converter],
    ) -> None:
        if not model.graph.output or not model.opset_import:
            raise CompileError(
                "this is not an ONNX model, or is cut short: it lacks outputs or opsets"
            )
        self.opset = _opset(model)
        if model.functions:
            try:
                model = onnx.inliner.inline_local_functions(model)
            except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
                raise CompileError(f"the model's functions cannot be inlined: {error}") from None
        self.graph, self.folder, self.fixed = model.graph, folder, fixed
        self.added = added
        self.builder = GraphBuilder(Unit(LIBRARY))
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        self.tensors: dict[str, Tensor] = {}

    def run(self, outputs: Sequence[str]) -> ModuleOp:
        """`outputs` name values or nodes to return, in place of the model's own results."""
        self._refuse_unsupported()
        with self.builder.active():
            specs = self._input_specs()
            self.tensors |= {
                name: self.builder.add_input(spec, name) for name, spec in specs.items()
            }
            for position, node in enumerate(self.graph.node):
                location = node_location(_label(node, position))
                self.builder.locate = lambda location=location: location
                with located(describe(location)):
                    self._convert(node)
            tensors = map(self._named, outputs) if outputs else map(self._output, self.graph.output)
            results, names = (
                [*map(value_of, tensors)],
                outputs or [x.name for x in self.graph.output],
            )
            attributes = {"inputs": names_attr(specs), "outputs": names_attr(names)}
            main = self.builder.finish(results, attributes)
            return ModuleOp([*self.builder.unit.functions, main])

    def _refuse_unsupported(self) -> None:
        missing: dict[str, list[str]] = defaultdict(list)
        for position, node in enumerate(self.graph.node):
            if (kind := _kind(node)) not in CONVERTERS and kind not in self.added:
                missing[kind].append(repr(_label(node, position)))
        lines = [
            f"\n  {kind}: {', '.join(names[:_NAMES_SHOWN])}"
            + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
            for kind, names in missing.items()
        ]
        if lines:
            raise CompileError(f"unsupported operators, with their nodes:{''.join(lines)}")

    def _input_specs(self) -> dict[str, TensorSpec]:
        """An input that has an initializer is a weight, as older exporters list them."""
        inputs = [info for info in self.graph.input if info.name not in self.weights]
        given = {dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim}
        symbols: dict[str, Size] = {}

        def size(dim: onnx.TensorShapeProto.Dimension, fallback: str) -> Size:
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                return dim.dim_value
            name = dim.dim_param
            if name in ("", "?"):
                name = fallback
                while name in given or name in symbols:
                    name += "_"
            if not name.isprintable() or sizes.is_index(name):
                name = ascii(name)
            return symbols.setdefault(name, self.fixed.get(name, sizes.variable(name)))

        specs = {}
        for info in inputs:
            with located(f"input {info.name!r}"):
                type = info.type.tensor_type
                if not info.type.HasField("tensor_type") or not type.HasField("shape"):
                    raise CompileError("it must be a tensor of known rank")
                if info.name in specs:
                    raise CompileError("it is listed twice")
                shape = (size(dim, f"{info.name}_{n}") for n, dim in enumerate(type.shape.dim))
                specs[info.name] = TensorSpec(read_dtype(type.elem_type), tuple(shape))
        check_size_names(self.fixed, symbols)
        return specs

    def _tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            if name not in self.weights:
                if any(name == each.values.name for each in self.graph.sparse_initializer):
                    raise CompileError(f"the weight {name!r} is sparse, which is not supported")
                raise CompileError(f"no input, weight or earlier node gives the value {name!r}")
            array = read_tensor(self.weights[name], self.folder)
            self.tensors[name] = Tensor(self.builder.constant(array))
        return self.tensors[name]

    def _named(self, name: str) -> Tensor:
        nodes = {node.name: node.output[0] for node in self.graph.node if node.name and node.output}
        if name in self.tensors or name in self.weights:
            return self._tensor(name)
        if name not in nodes:
            raise unknown_name("no value or node", name, (*self.tensors, *nodes))
        return self._tensor(nodes[name])

    def _output(self, info: onnx.ValueInfoProto) -> Tensor:
        """Declared shapes are often stale, and are not used. A declared dtype must be right."""
        with located(f"output {info.name!r}"):
            tensor, declared = self._tensor(info.name), info.type.tensor_type.elem_type
            if declared and read_dtype(declared) is not tensor.dtype:
                raise CompileError(f"it is declared {read_dtype(declared)}, but is {tensor.dtype}")
            return tensor

    def _convert(self, proto: onnx.NodeProto) -> None:
        inputs = [self._tensor(name) if name else None for name in proto.input]
        node = Node(proto, inputs, self.opset, self.folder)
        try:
            if converter := self.added.get(_kind(proto)):
                with blaming(f"the extension's converter for {_kind(proto)}"):
                    results = converter(node)
            else:
                node.check_inputs()
                results = CONVERTERS[proto.op_type](node)
        except (TypeError, ValueError, LookupError, ZeroDivisionError, AttributeError) as error:
            # Converters take the specification's word for the types and lengths of attributes.
            raise CompileError(
                f"{node.kind} has malformed inputs or attributes: {error}"
            ) from error
        if node.unread:
            raise CompileError(
                f"the attribute {min(node.unread)!r} of {node.kind} is not supported"
            )
        results = [results] if isinstance(results, Tensor) else results
        for position, name in enumerate(proto.output):
            if name and position >= len(results):
                raise CompileError(f"output {position} of {node.kind} is not supported")
            if name in self.tensors or name in self.weights:
                raise CompileError(f"the value {name!r} is defined twice")
            if name:
                self.tensors[name] = results[position]
