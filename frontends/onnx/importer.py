"""From a model to a module: its opset, its inputs and outputs, and what it cannot use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects.functions import MAIN, names_attr
from ...lang.builder import GraphBuilder
from ...lang.tensor import Tensor, value_of
from ...lang.unit import Unit
from ...ops.library import LIBRARY
from ...runtime.arguments import as_array
from ...runtime.signature import Parameter
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import (
    Answer,
    CompileError,
    LaminaError,
    blaming,
    check_size_names,
    located,
    unknown_name,
)
from ...support.sizes import Size
from ...support.sizes.facts import equal
from . import messages
from .files import ModelFile, read_dtype
from .functions import call_function, convert_function
from .node import Converter, Node, kind_of
from .precision import convert_in_single, returned_values
from .questions import MAX_NUMBERS, Questions
from .schemas import listed_opset
from .scopes import GraphScope, Model, label
from .structure import all_nodes, called_functions, callee_of, opset_of
from .table import CONVERTERS, defined_by_functions, reason_to_refuse

_NAMES_SHOWN = 3
_PLACEHOLDERS = ("none", "null", "nan", "unk", "unknown", "dynamic", "any", "n/a")
"""What converters write as the name of a dimension that has none."""


def import_model(
    file: ModelFile,
    fixed: Mapping[str, int],
    added: Mapping[str, Converter],
    outputs: Sequence[str],
    values: Mapping[str, Any],
    answers: Sequence[Answer] | None = None,
) -> ModuleOp:
    """With `answers`, even none, the module may serve only some calls: see `Questions`."""
    path = file.path
    try:
        return _Importer(file, fixed, added, answers).run(outputs, values)
    except RecursionError:
        raise CompileError(
            "its functions and subgraphs nest too deeply", path and str(path)
        ) from None
    except LaminaError as error:
        error.place = ": ".join(filter(None, (path and str(path), error.place))) or None
        raise


def _is_placeholder(name: str) -> bool:
    return name.lower() in _PLACEHOLDERS or not any(map(str.isalpha, name))


class _Importer:
    def __init__(
        self,
        file: ModelFile,
        fixed: Mapping[str, int],
        added: Mapping[str, Converter],
        answers: Sequence[Answer] | None,
    ) -> None:
        model, folder = file.model, file.folder
        if not model.graph.output or not model.opset_import:
            raise CompileError(
                "this is not an ONNX model, or is cut short: it lacks outputs or opsets"
            )
        file.check()
        self.opset = opset_of(model, listed_opset())
        self.file, self.graph, self.fixed, self.added = file, model.graph, fixed, added
        self.functions = called_functions(model)
        self.builder = GraphBuilder(Unit(LIBRARY))
        self.model = Model(
            folder, self._convert, Questions(self.builder, answers), returned_values(model.graph)
        )

    def run(self, outputs: Sequence[str], values: Mapping[str, Any]) -> ModuleOp:
        """`outputs` name values or nodes to return. `values` make constants of some inputs."""
        self._refuse_unsupported()
        builder = self.builder
        with builder.active():
            scope = GraphScope(self.model, self.opset, {}, self.graph)
            for position, tensor in enumerate(self.graph.initializer):
                scope.weights[tensor.name] = partial(self.file.constant, position)
            specs = self.model.inputs = self._input_specs(scope)
            names = [name for name in specs if name not in values]
            self.model.questions.inputs = {name: specs[name] for name in names}
            for name in names:
                scope.values[name] = tensor = builder.add_input(specs[name], name)
                if tensor.ndim <= 1 and sizes.estimate(tensor.size) <= MAX_NUMBERS:
                    self.model.origins[value_of(tensor)] = frozenset([name])
            for name, value in values.items():
                scope.values[name] = self._constant_input(name, value, builder)
            scope.convert(self.graph.node)
            results = [self._named(scope, name) for name in outputs]
            results = results or [self._output(scope, info) for info in self.graph.output]
            labels = outputs or [info.name for info in self.graph.output]
            properties = self.model.questions.input_properties() | {"outputs": names_attr(labels)}
            main = builder.finish([*map(value_of, results)], MAIN, **properties)
            return ModuleOp([*builder.unit.functions, main])

    def _constant_input(self, name: str, value: Any, builder: GraphBuilder) -> Tensor:
        if (spec := self.model.inputs.get(name)) is None:
            raise unknown_name("no input", name, self.model.inputs)
        if isinstance(value, list | tuple):
            value = np.array(value, spec.dtype.numpy)
        array = as_array(value, Parameter(name, spec)).copy()
        for size, given in zip(spec.shape, array.shape, strict=True):
            if sizes.variables(size) <= set(builder.symbols):
                reason = f"input {name!r} is {spec}, and is given the shape {list(array.shape)}"
                builder.require(equal(size, given), reason)
        return Tensor(builder.constant(array))

    def _supports(self, kind: str) -> bool:
        return kind in CONVERTERS or kind in self.added or kind in defined_by_functions()

    def _refuse_unsupported(self) -> None:
        missing: dict[str, list[str]] = defaultdict(list)
        bodies = (self.graph, *self.functions.values())
        for position, node in (each for body in bodies for each in all_nodes(body.node)):
            if not self._supports(kind := kind_of(node)) and callee_of(node) not in self.functions:
                missing[kind + reason_to_refuse(kind)].append(repr(label(node, position)))
        lines = [
            f"\n  {kind}: {', '.join(names[:_NAMES_SHOWN])}"
            + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
            for kind, names in missing.items()
        ]
        if lines:
            raise CompileError(f"unsupported operators, with their nodes:{''.join(lines)}")

    def _input_specs(self, scope: GraphScope) -> dict[str, TensorSpec]:
        """An input that has an initializer is a weight, as older exporters list them."""
        inputs = [info for info in self.graph.input if info.name not in scope.weights]
        given = {dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim}
        symbols: dict[str, Size] = {}

        def size(dim: messages.TensorShapeProto.Dimension, fallback: str) -> Size:
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                return dim.dim_value
            name = dim.dim_param
            if _is_placeholder(name) and name not in self.fixed:
                name = fallback
                while name in given or name in symbols:
                    name += "_"
            if not name.isprintable():
                name = ascii(name)
            return symbols.setdefault(
                name, self.fixed.get(name, sizes.variable(sizes.symbol(name)))
            )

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

    def _named(self, scope: GraphScope, name: str) -> Tensor:
        nodes = {node.name: node.output[0] for node in self.graph.node if node.name and node.output}
        if name not in scope.values and name not in scope.weights:
            if name not in nodes:
                raise unknown_name("no value or node", name, (*scope.values, *nodes))
            name = nodes[name]
        return self._output(scope, messages.ValueInfoProto(name=name))

    def _output(self, scope: GraphScope, info: messages.ValueInfoProto) -> Tensor:
        """Declared shapes are often stale, and are not used. A declared dtype must be right."""
        with located(f"output {info.name!r}"):
            tensor, declared = scope[info.name], info.type.tensor_type.elem_type
            if not isinstance(tensor, Tensor):
                raise CompileError("it is a sequence or an optional, and must be a tensor")
            if declared and read_dtype(declared) is not tensor.dtype:
                raise CompileError(f"it is declared {read_dtype(declared)}, but is {tensor.dtype}")
            return tensor

    def _convert(self, node: Node) -> Any:
        kind = kind_of(node.proto)
        if function := self.functions.get(callee_of(node.proto)):
            return call_function(node, function)
        if converter := self.added.get(kind):
            self.file.is_outlined = False
            with blaming(f"the extension's converter for {kind}"):
                return converter(node)
        if not self._supports(kind):
            raise CompileError(f"its definition uses {kind}, which is not supported")
        try:
            node.check_inputs()
            return convert_in_single(CONVERTERS.get(kind, convert_function), node)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            # Converters take the specification's word for the types and lengths of attributes.
            raise CompileError(
                f"{node.kind} has malformed inputs or attributes: {error}"
            ) from error
