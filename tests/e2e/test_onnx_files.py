"""Models as files: side files of weights, and what is refused."""

import numpy as np
import pytest
from graphs import assert_same
from onnx import helper
from onnx_models import Net, dense_layer

import lamina as lm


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
