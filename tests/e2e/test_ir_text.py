"""Printed IR reads back exactly, whatever its names and numbers, and needs no cache."""

import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from commands import status
from graphs import as_graph, assert_same, random_array
from onnx_models import Net, dense_layer
from xdsl.dialects.builtin import StringAttr

import lamina as lm
from lamina import f32, i64, ops
from lamina.dialects.modules import module_text, parse_module
from lamina.driver.toolchain import Toolchain

X = random_array((3, 16))
(EXPECTED,) = dense_layer().expected({"x": X})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "caché"))
    return tmp_path / "caché"


def read_back(program, phase):
    Path("a.mlir").write_text(program.ir(phase))
    return lm.compile("a.mlir")


@pytest.mark.parametrize("phase", ["graph", "loop", "device", "llvm"])
def test_the_text_holds_its_weights(phase, cache):
    Path("a.mlir").write_text(lm.compile(dense_layer().model()).ir(phase))
    shutil.rmtree(cache)
    cache.write_text("a file in its place")
    assert_same(read_back(lm.compile("a.mlir"), phase)(X), EXPECTED)


def test_so_does_what_lamina_opt_prints(cache, capsys):
    dense_layer().save("model.onnx")
    assert status("lamina-opt model.onnx") == 0
    Path("a.mlir").write_text(capsys.readouterr().out)
    assert not cache.exists()
    assert_same(lm.compile("a.mlir")(X), EXPECTED)


def test_text_for_reading_leaves_them_out():
    text = lm.compile(dense_layer().model()).ir("graph", weights=False)
    assert len(text) < 2000
    Path("a.mlir").write_text(text)
    with pytest.raises(lm.CompileError, match="needs a side file"):
        lm.compile("a.mlir")


def test_data_of_the_wrong_length_is_refused():
    text = lm.compile(dense_layer().model()).ir("graph")
    Path("a.mlir").write_text(text.replace('"\n}', '00"\n}'))
    with pytest.raises(lm.CompileError, match=r"a.mlir: the data of '\w+' is not a f32"):
        lm.compile("a.mlir")


@pytest.mark.parametrize("phase", ["graph", "device"])
@pytest.mark.parametrize("name", ["entrée", '入力 "é"\\', "a\r\x01\u2028b", "🙂"])
def test_names_of_inputs_nodes_and_sizes(name, phase):
    net = Net()
    net.output("Gather", net.input(name, [name, 2]), net.input("at", [1], np.int64))
    model = net.model()
    model.graph.node[0].name = name
    program, x = read_back(lm.compile(model), phase), random_array((3, 2))
    assert_same(program(**{name: x}, at=np.int64([2])), x[2:])
    with pytest.raises(lm.InputError) as error:
        program(x, np.int64([3]))
    assert repr(name) in str(error.value)


def test_names_in_python():
    @lm.operator
    def décalé(x, côté=1):
        return lm.compute(x.shape, lambda é: x[é] + côté)

    @lm.kernel
    def écris(où: f32[lm.dim("été")], à: i64):
        for ç in range(2):
            où[à + ç] = 1  # ça

    graph = as_graph(lambda x: décalé(x, côté=2), f32[2])
    assert read_back(lm.compile(graph), "graph")(np.float32([1, 2])).tolist() == [3, 4]
    read_back(lm.compile(écris), "loop")(a := np.zeros(3, np.float32), 1)
    assert a.tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["modèle.mlir", os.fsdecode(b"mod\xe8le.mlir")])
def test_names_of_files(name):
    dense_layer().save("model.onnx")
    assert status(f"lamina-opt model.onnx -o {name}") == 0
    assert_same(lm.compile(name)(X), EXPECTED)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_small_constants_keep_their_bits(dtype):
    values = np.array([np.nan, -np.nan, np.nan, -0.0, np.inf, 1 / 3, 1001], dtype)
    values.view(f"u{values.itemsize}")[2] += 1
    graph = as_graph(lambda at: ops.take(values, at), i64[7])
    with np.printoptions(legacy="1.13"):
        program = read_back(lm.compile(graph), "graph")
    assert program(np.arange(7)).tobytes() == values.tobytes()


def test_a_stray_character_is_shown_as_an_escape():
    Path("a.mlir").write_text("\n\u00a0graph.func")
    with pytest.raises(lm.CompileError, match=r"a.mlir:2: Unexpected character: \\xa0"):
        lm.compile("a.mlir")


@pytest.mark.parametrize(
    "name",
    "graph/ops graph/control loop/ops loop/flow device/ops device/gpu device/offload".split(),
)
def test_every_op_keeps_an_attribute_that_it_does_not_know(name):
    path = Path(__file__).parents[1] / "filecheck" / "dialects" / f"{name}.mlir"
    context = Toolchain().context
    module = parse_module(path.read_text("utf-8"), name, path.parent, context)
    for op in module.walk():
        op.attributes["mine.note"] = StringAttr(op.name)
    again = parse_module(module_text(module), name, path.parent, context)
    assert [op.attributes.get("mine.note") for op in again.walk()] == [
        StringAttr(op.name) for op in module.walk()
    ]
