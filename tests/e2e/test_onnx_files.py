"""Models as files: side files of weights, and what is refused."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import onnx_signatures
import pytest
from graphs import assert_same
from onnx import helper, numpy_helper
from onnx_models import Net, dense_layer

import lamina as lm
from lamina.frontends.onnx.files import ELEMENT_TYPES, ModelFile, read_tensor
from lamina.frontends.onnx.schemas import Signature, listed_opset, schema_for, signature_for


@pytest.fixture
def with_side_file(tmp_path):
    (tmp_path / "my modèle").mkdir()
    path = tmp_path / "my modèle" / "model.onnx"
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return dense_layer().save(path, **options)


def test_two_weights_share_a_side_file(with_side_file):
    feed = dense_layer().feed(batch=3)
    assert_same(lm.compile(with_side_file)(**feed), dense_layer().expected(feed)[0])


def test_a_short_or_missing_side_file_is_named(with_side_file):
    side_file = with_side_file.with_name("weights.bin")
    side_file.write_bytes(side_file.read_bytes()[:-4])
    with pytest.raises(lm.CompileError, match=r"side file 'weights.bin'.* is cut short"):
        lm.compile(with_side_file)
    side_file.unlink()
    with pytest.raises(lm.CompileError, match=r"side file 'weights.bin'.* No such file"):
        lm.compile(with_side_file)


def test_a_side_file_outside_the_folder_is_refused(with_side_file):
    with_side_file.write_bytes(with_side_file.read_bytes().replace(b"weights.bin", b"../weig.bin"))
    with pytest.raises(lm.CompileError, match="is not inside the model's folder"):
        lm.compile(with_side_file)


@pytest.mark.parametrize(
    "content", [b"", b"hello, world\n", dense_layer().model().SerializeToString()[:900]], ids=len
)
def test_a_file_that_is_not_a_model(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(lm.CompileError, match=r"m.onnx: .*not an ONNX model, or is cut short"):
        lm.compile(tmp_path / "m.onnx")


def test_a_missing_file(tmp_path):
    with pytest.raises(lm.CompileError, match=r"m.onnx: cannot read the file: No such file"):
        lm.compile(tmp_path / "m.onnx")


def test_unsupported_operators_are_listed_at_once():
    net = Net()
    net.output("Relu", net.input("x", [2]))
    net.nodes.append(helper.make_node("Warp", ["x"], ["a"], name="first", domain="acme"))
    net.nodes.append(helper.make_node("Weft", ["a"], ["b"], name="second"))
    with pytest.raises(lm.CompileError, match=r"acme.Warp: 'first'\n  Weft: 'second'"):
        lm.compile(net.model())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.output("Relu", "nothing"), "'Relu #0': no input.* gives the value"),
        (lambda net: net.output("Relu", "x", tilt=1), "attribute 'tilt' of Relu is not supported"),
        (lambda net: net.output("Add", "x", [1, 2]), "Add cannot mix f32 and i64"),
        (lambda net: net.output("Add", "x", np.ones(3, np.float32)), "must broadcast together"),
        (lambda net: net.output("Concat", "x"), "missing its attribute 'axis'"),
    ],
)
def test_a_wrong_node_is_named(build, message):
    net = Net()
    net.input("x", [2])
    build(net)
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(net.model())


def test_a_model_as_exporters_leave_it():
    """A weight among the inputs, odd and missing names, a stale shape, and an unused input."""
    info, weight = helper.make_tensor_value_info, numpy_helper.from_array(np.float32([1, 2]), "0")
    nodes = [
        helper.make_node("Add", ["input:0 é", "0"], ['"%#x*/']),
        helper.make_node("Dropout", ['"%#x*/', ""], ["class", ""]),
    ]
    inputs = [
        info("input:0 é", 1, [None, 2]),
        info("0", 1, [2]),
        info("unused", 7, ["#n", "?", -1]),
    ]
    graph = helper.make_graph(nodes, "", inputs, [info("class", 1, [1, 9, 9])], [weight])
    graph.value_info.append(info('"%#x*/', 1, [5]))
    program = lm.compile(helper.make_model(graph))
    given = {"input:0 é": np.ones((3, 2), np.float32), "unused": np.ones((1, 2, 3), np.int64)}
    assert program(**given).tolist() == [[2, 3]] * 3


def test_a_weight_of_over_2_gb_in_a_side_file(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_MB", "100")
    net, count = Net(), 2**29 + 2
    net.output("Gather", "table", net.input("i", [1], np.int64))
    net.weights.append(
        table := onnx.TensorProto(name="table", data_type=1, dims=[count], data_location=1)
    )
    table.external_data.add(key="location", value="table.bin")
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek(4 * count - 4)
        file.write(np.float32(7).tobytes())
    assert lm.compile(net.save(tmp_path / "m.onnx"))(np.array([count - 1])).tolist() == [7]


def sparse(dims):
    values = numpy_helper.from_array(np.float32([5]), "w")
    at = numpy_helper.from_array(np.int64([1]))
    return helper.make_sparse_tensor(values, at, dims)


def test_a_sparse_weight():
    net = Net()
    net.output("Add", net.input("x", [2]), "w")
    (model := net.model()).graph.sparse_initializer.append(sparse([2]))
    assert lm.compile(model)(np.float32([1, 1])).tolist() == [1, 6]


def cycle(net):
    net.nodes.append(helper.make_node("Add", ["x", "Relu1_0"], ["a"]))
    net.output("Relu", "a")


def short_tensor(net):
    net.output("Add", "x", np.ones(2, np.float32))
    net.weights[0].dims[:] = [2**40]


def deep_branches(net):
    node = helper.make_node("Identity", ["x"], ["y0"])
    for n in range(33):
        graph = helper.make_graph([node], "", [], [helper.make_empty_tensor_value_info(f"y{n}")])
        node = helper.make_node(
            "If", ["c"], [f"y{n + 1}"], then_branch=graph, else_branch=onnx.GraphProto()
        )
    net.nodes.append(node)
    net.output("Relu", "y33")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (cycle, "no input, weight or earlier node gives the value 'Relu1_0'"),
        (short_tensor, "the data of 'w0' does not match"),
        (deep_branches, "nested more than 32 deep"),
        (lambda net: net.output("Unsqueeze", "x", list(range(40))), "rank 41, and the limit is 32"),
        (lambda net: net.output("Constant", sparse_value=sparse([2**40])), "limit of 4 GiB"),
        (
            lambda net: net.output("ReduceSum", net.node("Expand", "x", [2**40, 2**40, 2])),
            "too many elements",
        ),
        (lambda net: net.output("ai.onnx.ml.Scaler", "x"), r"ai.onnx.ml.Scaler \(.*out of scope"),
        (lambda net: net.output("StringConcat", "x", "x"), "strings are out of scope"),
        (lambda net: net.output("Cast", "x", to=8), "the dtype string is not supported"),
        (lambda net: net.output("Constant", value_string="a"), "string"),
    ],
)
def test_a_malformed_or_excessive_model(build, message):
    net = Net()
    net.input("x", [2])
    build(net)
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(net.model())


@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto", ".pb"])
def test_each_format_that_onnx_writes(suffix, tmp_path):
    net, path = dense_layer(), tmp_path / f"m{suffix}"
    feed = net.feed(batch=2)
    assert_same(lm.compile(net.save(path))(**feed), net.expected(feed)[0])
    for damaged in (path.read_bytes()[:150], b"\x7f{"):
        path.write_bytes(damaged)
        with pytest.raises(lm.CompileError, match="not an ONNX model, or is cut short"):
            lm.compile(path)


@pytest.mark.parametrize("name", ["m.gguf", "m.onnx", "m"])
def test_a_gguf_file_is_refused_by_name(name, tmp_path):
    (path := tmp_path / name).write_bytes(b"GGUF\3\0\0\0" + bytes(64))
    for source in (path, path.read_bytes()):
        with pytest.raises(lm.CompileError, match="GGUF"):
            lm.compile(source)


def test_a_suffix_in_capitals(tmp_path):
    path = dense_layer().save(tmp_path / "m.json").rename(tmp_path / "M.JSON")
    assert "x: f32[batch, 16]" in repr(lm.compile(path))


def test_a_text_model_with_a_side_file(tmp_path):
    net, options = dense_layer(), {"save_as_external_data": True, "size_threshold": 0}
    feed, path = net.feed(batch=2), net.save(tmp_path / "m.json", location="w.bin", **options)
    assert_same(lm.compile(path)(**feed), net.expected(feed)[0])


def test_a_plain_model_is_imported_without_the_onnx_package(tmp_path):
    onnx.save(dense_layer().model(), path := tmp_path / "model.onnx")
    script = """if True:
        import sys, lamina as lm
        lm.compile(sys.argv[1])
        assert not {"onnx", "ml_dtypes"} & set(sys.modules)
        import onnx
        from lamina.frontends.onnx import messages
        assert messages.ModelProto is onnx.onnx_ml_pb2.ModelProto"""
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_the_listed_signatures_are_those_of_the_standard():
    opsets = range(onnx_signatures.OLDEST, min(listed_opset(), onnx.defs.onnx_opset_version()) + 1)
    for kind, opset in itertools.product(onnx_signatures.kinds(), opsets):
        assert signature_for(kind, opset) == Signature.of(schema_for(kind, opset)), (kind, opset)


@pytest.mark.parametrize("code", ELEMENT_TYPES)
def test_listed_and_raw_elements_are_read_as_onnx_reads_them(code):
    values = np.array([[0, 1, -1], [100, 3, -128]]).astype(helper.tensor_dtype_to_np_dtype(code))
    for tensor in helper.make_tensor("x", code, (2, 3), values), numpy_helper.from_array(values):
        found, expected = read_tensor(tensor, None), numpy_helper.to_array(tensor)
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_a_file_of_two_graphs_has_the_initializers_of_both(tmp_path):
    """Protobuf merges a message that is given twice, and takes the last of any bytes."""
    arrays = [np.full(size, n, np.float32) for n, size in enumerate((3, 2000, 5, 1500))]
    tensors = [numpy_helper.from_array(x, f"w{n}") for n, x in enumerate(arrays)]
    graphs = (onnx.GraphProto(initializer=part) for part in (tensors[:1], tensors[1:]))
    data = b"".join(onnx.ModelProto(graph=graph).SerializeToString() for graph in graphs)
    (path := tmp_path / "model.onnx").write_bytes(data)
    file = ModelFile.read(path)
    assert file.model.ByteSize() < 200
    assert [file.array(n).tolist() for n in range(4)] == [x.tolist() for x in arrays]


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    (net := Net()).output("Add", net.input("x", [2000]), np.ones(2000, np.float32))
    file = ModelFile.read(path := net.save(tmp_path / "model.onnx"))
    path.write_bytes(b"?" + path.read_bytes())
    with pytest.raises(lm.CompileError, match="has changed since its compile began"):
        file.array(0)
