"""Compiles a random graph and compares it with its references. A failure is shrunk."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from extreme_graphs import Positive
from graphs import as_tuple, for_unit
from random_graphs import as_net, is_float, shrink

import lamina as lm
from lamina.backends.llvm.codegen import MachineCode
from lamina.driver.toolchain import Toolchain
from lamina.passes.running import PASSES, lower
from lamina.runtime.program import Program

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
    """`unit` is a CPU's vector unit, or the options of `lm.compile`."""
    if isinstance(unit, dict):
        return lm.compile(model, **unit)
    module, without = for_unit(model, unit), tuple(PASSES[x] for x in off)
    verify_each = "LAMINA_VERIFY_EACH" in os.environ
    lower(Toolchain().context, module, check_each=verify_each, without=without)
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


def failure(
    outputs, unit, off, *, with_peer=False, by_element=False, build=build, other_build=None
):
    """It is compared with NumPy; and if asked, with ONNX Runtime or another build's program."""
    net, feeds = as_net(outputs)
    try:
        program = build(net.model(), unit, off)
        others = [other_build(net.model(), unit, off)] if other_build else []
        for n, feed in enumerate(feeds):
            references = [
                [value.arrays[n] for value in outputs],
                *peer_results(net, feed, with_peer),
                *(as_tuple(other(**feed)) for other in others),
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
