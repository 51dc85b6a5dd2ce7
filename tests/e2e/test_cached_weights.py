"""A model with other weights reuses cached code, unless the compiler would decide otherwise."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from graphs import as_graph, as_tuple, assert_same, random_array
from onnx import numpy_helper
from onnx_models import Net, dense_layer
from random_graphs import Generator, as_net
from xdsl.passes import ModulePass

import lamina as lm
from lamina.dialects import graph
from lamina.driver import compile as driver
from lamina.passes.rewriting import ops_in
from lamina.support.constants import Constant


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """Has an item for each compile that ran the passes."""
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LAMINA_VERIFY_EACH")
    found, machine_code = [], driver.MachineCode
    monkeypatch.setattr(driver, "MachineCode", lambda *x: found.append(None) or machine_code(*x))
    return found


@pytest.fixture(params=["file", "proto"])
def reuses(request, tmp_path, builds):
    """Checks a net's results, and returns whether its code came from the cache."""

    def check(net, **given):
        before, is_file = len(builds), request.param == "file"
        program = lm.compile(net.save(tmp_path / "net.onnx") if is_file else net.model())
        feed = net.feed(**given)
        for actual, expected in zip(as_tuple(program(**feed)), net.expected(feed), strict=True):
            assert_same(actual, expected)
        return len(builds) == before

    return check


def classifier(seed):
    """It has a folded batch norm, a transposed and padded weight, and a bias of two elements."""
    net, random = Net(), np.random.default_rng(seed)

    def weight(*shape):
        return random.uniform(0.1, 1, shape).astype(np.float32)

    y = net.node("Conv", net.input("x", [1, 3, 6, 6]), weight(20, 3, 1, 1))
    y = net.node("BatchNormalization", y, *(weight(20) for _ in range(4)))
    y = net.node("Add", y, net.node("Reshape", weight(20), [1, 20, 1, 1]))
    net.output("Gemm", net.node("Flatten", y), weight(2, 720), weight(2), transB=1)
    return net


def test_a_fine_tuned_model_is_only_packed(reuses):
    assert [reuses(classifier(seed)) for seed in range(3)] == [False, True, True]


def test_a_graph_with_other_arrays_is_only_packed(builds):
    x = random_array((3, 300))
    for seed in range(2):
        weight = random_array((250, 300), seed=seed)
        assert_same(
            lm.compile(as_graph(lambda x, w=weight: x @ w.T, lm.f32[3, 300]))(x), x @ weight.T
        )
    assert len(builds) == 1


def test_a_file_is_packed_without_the_compiler(tmp_path):
    """The copy has a side file, which the original lacks."""
    dense_layer(0).save(tmp_path / "first.onnx")
    tuned = dense_layer(7)
    tuned.save(tmp_path / "second.onnx", save_as_external_data=True, location="w", size_threshold=0)
    script = """if True:
        import importlib.metadata, sys
        importlib.metadata.entry_points = lambda group: ()
        import lamina as lm
        program = lm.compile(sys.argv[1])
        print("xdsl" in sys.modules, "onnx" in sys.modules)
        program.save("tuned.lam")
        assert "matmul" in program.ir("graph")"""

    def imported(name):
        command = [sys.executable, "-c", script, name]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert imported("first.onnx") == ["True", "False"]
    assert imported("second.onnx") == ["False", "False"]
    feed = tuned.feed(batch=3)
    assert_same(lm.load(tmp_path / "tuned.lam")(**feed), tuned.expected(feed)[0])


def scaled(factor):
    (net := Net()).output("Mul", net.input("x", [4]), factor)
    return net


def scaled_by_a_sum(*terms):
    """The sum folds to a scalar, which becomes part of the code."""
    (net := Net()).output("Mul", net.input("x", [4]), net.node("ReduceSum", list(terms)))
    return net


def two_biases(first, second):
    """Equal small constants merge, and so then do the nodes that read them."""
    x = (net := Net()).input("x", [2])
    net.output("Mul", net.node("Add", x, first), net.node("Add", x, second))
    return net


def two_folded_biases(first, second):
    x = (net := Net()).input("x", [2])
    net.output("Mul", *(net.node("Add", x, net.node("Abs", each)) for each in (first, second)))
    return net


def resized(*scales):
    (net := Net()).output("Resize", net.input("x", [1, 1, 2, 2]), None, [1.0, 1.0, *scales])
    return net


def integer_product(zero):
    """A zero point that is 0 is left out."""
    x, weight = (net := Net()).input("x", [2, 8], np.uint8), random_array((8, 40), np.uint8)
    net.output("MatMulInteger", x, weight, None, np.full(40, zero, np.uint8))
    return net


@pytest.mark.parametrize(
    ("net", "first", "second"),
    [
        (scaled, [2.0], [3.0]),
        (scaled_by_a_sum, [1.0, 2.0], [1.0, 5.0]),
        (two_biases, [[1.0, 2.0], [1.0, 2.0]], [[1.0, 2.0], [3.0, 4.0]]),
        (two_folded_biases, [[1.0, 2.0], [-1.0, 2.0]], [[1.0, 2.0], [3.0, 4.0]]),
        (resized, [2.0, 2.0], [3.0, 2.0]),
        (integer_product, [0], [9]),
    ],
)
def test_code_that_depends_on_values_serves_only_those(reuses, net, first, second):
    assert [reuses(net(*each)) for each in (first, second) * 2] == [False, False, True, True]


def test_winograds_convolution_serves_only_even_weights(reuses):
    def layer(weight):
        net = Net()
        y = net.node("Conv", net.input("x", [1, 8, 16, 16]), np.ones((32, 8, 1, 1), np.float32))
        net.output("MaxPool", net.node("Conv", y, weight, pads=[1] * 4), kernel_shape=[2, 2])
        return net

    even, other = (random_array((32, 32, 3, 3), seed=seed) for seed in range(2))
    uneven = even.copy()
    uneven[3, :, 0, 0] *= 1e6
    found = [reuses(layer(weight)) for weight in (even, other, uneven, 2 * uneven)]
    assert found == [False, True, False, True]


def test_an_error_that_folding_finds_is_reported_for_other_weights(reuses):
    def gathered(last):
        rows = (net := Net()).node("Gather", random_array(50), [*range(39), last])
        net.output("Add", net.input("x", [40]), rows)
        return net

    assert [reuses(gathered(last)) for last in (0, 49)] == [False, True]
    with pytest.raises(lm.CompileError, match="Gather"):
        reuses(gathered(50))


@dataclass(frozen=True)
class Normalize(ModulePass):
    name, fingerprint = "normalize", "1"

    def apply(self, ctx, op):
        for constant in ops_in(op, graph.ConstantOp):
            values = constant.value.data.values
            constant.value = type(constant.value)(Constant.of(values / values.max()))


def test_an_authors_pass_that_reads_weights_sees_the_new_ones(tmp_path):
    extension = lm.Extension(passes=[Normalize()], fingerprint="1")
    for weight in np.arange(40, dtype=np.float32), np.ones(40, np.float32):
        (net := Net()).output("Add", net.input("x", [40]), weight)
        program = lm.compile(net.save(tmp_path / "net.onnx"), extensions=[extension])
        assert_same(program(np.zeros(40, np.float32)), weight / weight.max())


def test_an_authors_converter_always_runs(tmp_path):
    (net := Net()).output("Relu", net.input("x", [1]))
    path, x = net.save(tmp_path / "net.onnx"), np.ones(1, np.float32)
    assert lm.compile(path)(x) == 1
    for factor in (2, 3):
        extension = lm.Extension(onnx_converters={"Relu": lambda node, n=factor: node[0] * n})
        assert lm.compile(path, extensions=[extension])(x) == factor


def test_a_node_whose_tensor_is_in_a_side_file(tmp_path):
    for value in (1, 2):
        tensor = numpy_helper.from_array(np.full(40, value, np.float32))
        (net := Net()).output("Add", net.input("x", [40]), net.node("Constant", value=tensor))
        (tmp_path / "w").unlink(missing_ok=True)
        outside = {"location": "w", "size_threshold": 0, "convert_attribute": True}
        path = net.save(tmp_path / "net.onnx", save_as_external_data=True, **outside)
        assert (lm.compile(path)(np.zeros(40, np.float32)) == value).all()


def test_damaged_weights_are_refused_though_their_code_is_cached(tmp_path):
    lm.compile(path := dense_layer().save(tmp_path / "net.onnx"))
    (model := dense_layer().model()).graph.initializer[0].raw_data = bytes(4)
    onnx.save(model, path)
    with pytest.raises(lm.CompileError, match=r"net\.onnx.*'w0' does not match"):
        lm.compile(path)


def test_each_option_counts_for_a_file(tmp_path, builds):
    path = dense_layer().save(tmp_path / "net.onnx")
    options = [
        *({}, {"threads": 7}, {"sizes": {"batch": 2}}, {"sizes": {"batch": np.int64(3)}}),
        *({"sizes": {"batch": np.int64(4)}}, {"outputs": ["MatMul0_0"]}, {"checks": False}),
        *({"llvm": lm.LLVMOptions(opt_level=1)}, {"target": "aarch64-linux-gnu"}),
        {"pipeline": lm.Pipeline.default().without("graph-fuse")},
        *({"precision": "bf16"}, {"weights": "f16"}),
    ]
    for each in options * 2:
        lm.compile(path, **each)
    assert len(builds) == len(options)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAMINA_FUZZ", "4"))))
def test_random_graphs_with_other_weights(seed, tmp_path, monkeypatch):
    """After a compile with the first weights, the second give what they give with no cache."""
    net, feeds = as_net(Generator(seed).outputs)
    lm.compile(net.save(path := tmp_path / "net.onnx"))
    random = np.random.default_rng(seed)
    for tensor in net.weights:
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and values.size > 1:
            changed = random.permutation(values.ravel()) * random.choice([0, 1, 1, 1.5])
            tensor.raw_data = changed.astype(values.dtype).tobytes()

    def outcome():
        try:
            program = lm.compile(net.save(path))
            return [x.tobytes() for feed in feeds for x in as_tuple(program(**feed))]
        except lm.LaminaError as error:
            return str(error)

    cached = outcome()
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "empty"))
    assert cached == outcome()


def test_a_program_from_the_cache_outlives_its_file(tmp_path):
    """Also its IR, which it makes only when asked, and though no result needs the second weight."""
    x = (net := Net()).input("x", [2000])
    net.output("Add", x, random_array(2000))
    net.node("Add", x, random_array(2000))
    first, second = (lm.compile(path) for path in [net.save(tmp_path / "net.onnx")] * 2)
    (tmp_path / "net.onnx").unlink()
    assert second.ir("loop") == first.ir("loop")
