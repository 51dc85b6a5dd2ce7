"""Models of one ONNX node, in every dtype that the operator's schema allows.

A schema does not say which shapes and attributes are valid, so those come from one of the
standard's node tests. The dtypes, the order of the values, the symbolic sizes and the choice of
weights are random.
"""

import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import conformance
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lamina.frontends.onnx.table import CONVERTERS, defined_by_functions

CODES = {f"tensor({TensorProto.DataType.Name(x).lower()})": x for x in conformance.DTYPES}
WITH_SUBGRAPHS = {"If", "Loop", "Scan"}
DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "output_type")
TAKE_ANY_INTEGER = set(
    """
    Abs Add ArgMax ArgMin BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Clip Equal Greater
    GreaterOrEqual Less LessOrEqual Max MaxPool Min Mul Neg NonZero ReduceMax ReduceMin Relu Sign
    Sub TopK Unique Where
    """.split()
)
"""Their results are defined for integers up to the limits of the dtype."""
MAX_ELEMENTS = 20_000


def numpy_dtype(code):
    return helper.tensor_dtype_to_np_dtype(code)


def is_float(dtype):
    return dtype.kind not in "biu"


def schema_of(case):
    return onnx.defs.get_schema(
        case.model.graph.node[0].op_type, case.model.opset_import[0].version
    )


def allowed(case):
    """For each type variable, the codes of Lamina's dtypes that it may stand for in a node test."""
    codes = {
        each.type_param_str: sorted(CODES[x] for x in each.allowed_type_strs if x in CODES)
        for each in schema_of(case).type_constraints
    }
    (node,), inputs = case.model.graph.node, case.model.graph.input
    if node.op_type == "Unpack":  # its shape suits one width
        codes["TStorage"] = [inputs[0].type.tensor_type.elem_type]
    if node.op_type in ("Resize", "GridSample") and not is_nearest(node):
        codes["T1"].remove(TensorProto.BOOL)  # nothing lies between two truths
    return codes


def is_nearest(node):
    default = b"nearest" if node.op_type == "Resize" else b"linear"
    return next((x.s for x in node.attribute if x.name == "mode"), default) == b"nearest"


def variables(formals, names):
    """The type variable of each of a node's inputs or outputs."""
    return {x: formals[min(n, len(formals) - 1)].type_str for n, x in enumerate(names) if x}


@cache
def templates():
    """The node tests that serve for each operator, type variable and dtype."""
    found, supported = defaultdict(list), {*CONVERTERS, *defined_by_functions()} - WITH_SUBGRAPHS
    for name, case in sorted(conformance.cases().items()):
        (node, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        size = sum(conformance.as_array(x).size for x in (*inputs, *outputs))
        if others or node.op_type not in supported or size > MAX_ELEMENTS:
            continue
        if name.endswith("_expanded") or conformance.is_random(case) or "training_dropout" in name:
            continue
        if "int4" in name.lower():
            continue
        for variable, codes in allowed(case).items():
            for code in codes:
                found[node.op_type, variable, code].append(case)
    return found


@cache
def combinations():
    """In a fixed order, so that any run of this many seeds tries each once."""
    return random.Random(0).sample(sorted(templates()), len(templates()))


@dataclass(frozen=True)
class Trial:
    node: onnx.NodeProto
    opset: int
    arrays: dict
    weights: frozenset
    """The inputs that are initializers."""
    symbolic: frozenset
    """The extents that are symbolic sizes, in inputs of several axes."""

    @property
    def feed(self):
        return {name: x for name, x in self.arrays.items() if name not in self.weights}

    def model(self):
        def info(name, x):
            shape = [f"n{n}" if n in self.symbolic and x.ndim > 1 else n for n in x.shape]
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            return helper.make_tensor_value_info(name, code, shape)

        graph = helper.make_graph(
            [self.node],
            "trial",
            [info(*each) for each in self.feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in self.node.output if name],
            [numpy_helper.from_array(self.arrays[name], name) for name in sorted(self.weights)],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def converted(x, dtype, kind, generator):
    """Floats become small integers. None if integers would lose their values."""
    if is_float(x.dtype) and x.size > 8:
        x = generator.permutation(x.ravel()).reshape(x.shape)
    if is_float(dtype):
        is_finite = np.isfinite(x.astype(float))
        return np.where(is_finite, x.astype(float).clip(-60_000, 60_000), x).astype(dtype)
    if kind in TAKE_ANY_INTEGER and dtype.kind != "b" and generator.random() < 0.5:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high], dtype)
        return np.asarray(generator.choice(edges, x.shape))
    if is_float(x.dtype):
        x = np.nan_to_num(x.astype(float)).clip(-100, 100)
        x = np.rint(x if (x == np.rint(x)).all() else (3 * x).clip(-100, 100))
    x = np.asarray((abs(x) if dtype.kind == "u" else x).astype(dtype))
    return np.where(x == 0, dtype.type(1), x) if kind in ("Div", "Mod", "Pow") else x


def retyped_attributes(node, code):
    """The node, with `code` in whatever attribute names the dtype of its result."""
    result = onnx.NodeProto()
    result.CopyFrom(node)
    for attribute in result.attribute:
        if attribute.name in DTYPE_ATTRIBUTES:
            attribute.i = code
        elif attribute.HasField("t"):
            array = abs(numpy_helper.to_array(attribute.t)).astype(numpy_dtype(code))
            attribute.t.CopyFrom(numpy_helper.from_array(array))
    return result


def trial(seed):
    choices, generator = random.Random(seed), np.random.default_rng(seed)
    kind, variable, code = key = combinations()[seed % len(combinations())]
    case = choices.choice(templates()[key])
    (node,), opset = case.model.graph.node, case.model.opset_import[0].version
    schema, options = schema_of(case), allowed(case)
    codes = {name: choices.choice(each) for name, each in options.items() if each}
    codes[variable] = code
    inputs = variables(schema.inputs, node.input)
    given = zip(case.model.graph.input, case.data_sets[0][0], strict=True)
    arrays = {info.name: conformance.as_array(x) for info, x in given}
    for name, x in arrays.items():
        if inputs[name] in codes:
            arrays[name] = converted(x, numpy_dtype(codes[inputs[name]]), kind, generator)

    result = schema.outputs[0].type_str
    if result in codes and result not in inputs.values():
        if kind == "BitCast":
            (x,) = arrays.values()
            fitting = [n for n in options[result] if numpy_dtype(n).itemsize == x.itemsize]
            codes[result] = choices.choice([n for n in fitting if n != TensorProto.BOOL])
        names = {attribute.name for attribute in node.attribute}
        node = retyped_attributes(node, codes[result])
        for name in schema.attributes.keys() & {"dtype", "output_datatype"} - names:
            node.attribute.append(helper.make_attribute(name, codes[result]))
    if kind in ("Cast", "CastLike"):  # out of an integer's range, the result is undefined
        x = arrays[node.input[0]]
        if is_float(x.dtype) and not is_float(numpy_dtype(codes[result])):
            arrays[node.input[0]] = np.nan_to_num(abs(x.astype(float))).clip(0, 99).astype(x.dtype)

    weights = frozenset(name for name in arrays if choices.random() < 0.3)
    extents = sorted({n for x in arrays.values() for n in x.shape if n > 2})
    symbolic = frozenset(n for n in extents if choices.random() < 0.3)
    return Trial(node, opset, arrays, weights, symbolic)
