"""The differential fuzzer. `make fuzz` runs it long."""

import os
import random
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
from extreme_graphs import Positive, generator_for
from graphs import VECTOR_UNITS, as_tuple, for_unit
from onnx_models import Net
from random_graphs import Generator, as_net, is_float, shrink

import lamina as lm
from lamina.backends.llvm.codegen import MachineCode
from lamina.driver.extensions import Toolchain
from lamina.passes.pipelines import PASSES, lower
from lamina.runtime.program import Program

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "28")))
OPTIMIZATIONS = """
    graph-simplify graph-fold graph-fuse graph-pad graph-layout graph-group loop-inline
    loop-specialize loop-canonicalize-views loop-hoist-checks loop-raise loop-winograd loop-outline
    loop-schedule loop-expand-math loop-vectorize device-outline
""".split()
SUMS = ("ReduceSum", "ReduceMean", "CumSum", "MatMul", "Conv")


class Fenced(Program):
    """Its results and workspace start as garbage, and end in a fence that must stay whole."""

    def _run(self, inputs, sizing):
        self.fences = []
        results = super()._run(
            inputs, replace(sizing, outputs=[partial(self.fenced, x()) for x in sizing.outputs])
        )
        assert all((fence == 0xA5).all() for fence in self.fences), "a write past the end"
        return results

    def _take_workspace(self, size):
        return self.fenced(np.empty(size, np.uint8))

    def fenced(self, like):
        memory = np.full(like.nbytes + 64, 0xA5, np.uint8)
        self.fences.append(memory[like.nbytes :])
        return memory[: like.nbytes].view(like.dtype).reshape(like.shape)


def build(model, unit, off):
    """`unit` is a CPU's vector unit, or a GPU target."""
    if unit not in VECTOR_UNITS:
        return lm.compile(model, target=unit)
    module = for_unit(model, unit)
    lower(Toolchain().context, module, verify_each=True, without=tuple(PASSES[x] for x in off))
    return Fenced(MachineCode(module).image())


def compare(actual, expected, value, *, by_element):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not is_float(value.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    if by_element:
        sums = sum(x.kind in SUMS for x in value.ancestors())
        np.testing.assert_allclose(actual, expected, 1e-6 + 1e-4 * sums)
        return
    magnitudes = (
        np.abs(y.astype(float)) for x in value.ancestors() if is_float(x.dtype) for y in x.arrays
    )
    scale = max(x[np.isfinite(x)].max(initial=1) for x in magnitudes)
    bound = 0 if value.exact else {2: 2**-7, 4: 1e-4, 8: 1e-6}[value.dtype.itemsize] * scale
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, bound)


def failure(outputs, unit, off, *, with_peer=False, by_element=False):
    net, feeds = as_net(outputs)
    try:
        program = build(net.model(), unit, off)
        for n, feed in enumerate(feeds):
            references = [
                [value.arrays[n] for value in outputs],
                *peer_results(net, feed, with_peer),
            ]
            for expected in references:
                for each in zip(as_tuple(program(**feed)), expected, outputs, strict=True):
                    compare(*each, by_element=by_element)
    except Exception as error:
        return error
    return None


def peer_results(net, feed, wanted):
    """ONNX Runtime lacks many dtypes, and has its own ways with NaN and with empty tensors."""
    try:
        return [net.expected(feed)] if wanted else []
    except Exception:
        return []


def require_no_failure(graph, *settings, **how):
    how["by_element"] = isinstance(graph, Positive)
    if first := failure(graph.outputs, *settings, **how):
        small = shrink(graph.outputs, lambda x: failure(x, *settings, **how))
        net, feeds = as_net(small)
        error = failure(small, *settings, **how) or first  # a race may not show again
        shapes = [{name: x.shape for name, x in feed.items()} for feed in feeds]
        text = onnx.printer.to_text(net.model())[:3000]
        raise AssertionError(f"{settings} {shapes}\n{text}") from error


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed):
    graph, choices = generator_for(seed), random.Random(seed)
    for off in ((), [name for name in OPTIMIZATIONS if choices.random() < 0.3]):
        unit = choices.choice(list(VECTOR_UNITS))
        require_no_failure(graph, unit, off, with_peer=graph.has_peer() and not off)


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_a_random_graph_on_a_gpu(seed, target):
    require_no_failure(generator_for(seed), target, ())


def test_a_narrowing_store_that_llvm_vectorizes_writes_only_its_lanes():
    net = Net()
    a, b = net.input("a", ["m", 3, 17, "k"], np.float16), net.input("b", ["k", "n"], np.float16)
    net.output("Transpose", net.node("MatMul", a, b), perm=[3, 1, 0, 2])
    program = build(net.model(), "sse", ["loop-vectorize"])
    assert (program(np.ones((1, 3, 17, 5), np.float16), np.ones((5, 2), np.float16)) == 5).all()


def test_a_failure_shrinks_to_the_node_that_causes_it():
    def has_a_product(outputs):
        return any(x.kind == "Mul" for output in outputs for x in output.ancestors())

    graphs = (Generator(seed).outputs for seed in range(100))
    large = next(x for x in graphs if has_a_product(x) and len(x[0].ancestors()) > 8)
    (small,) = shrink(large, has_a_product)
    assert [x.kind for x in small.ancestors() if x.operands] == ["Mul"]
