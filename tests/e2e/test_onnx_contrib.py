"""The operators that ONNX Runtime adds to the standard, beside ONNX Runtime itself."""

import numpy as np
import pytest
from graphs import random_array
from onnx_models import Net

import lamina as lm

MS = "com.microsoft."


def floats(*shape, dtype=np.float32):
    return random_array(shape, dtype, seed=sum(shape))


def integers(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(sum(shape)).integers(limits.min, limits.max, shape, dtype, True)


def test_layer_norms():
    net = Net()
    x, skip = net.input("x", ["B", "S", 24]), net.input("skip", ["B", "S", 24])
    scale, shift, bias = floats(3, 24)
    for kind, more in (("Skip", [shift]), ("SkipSimplified", [])):
        kind = f"{MS}{kind}LayerNormalization"
        net.output(kind, x, net.input("shared", ["S", 24]), scale)
        result, _, _, total = net.node(kind, x, skip, scale, *more, bias, epsilon=0.1, outputs=4)
        net.outputs += [result, total]
    net.output("SimplifiedLayerNormalization", x, scale, epsilon=0.1, outputs=2)
    net.check({"B": 2, "S": 5}, {"B": 1, "S": 1})


def n_bits(net, x, depth, bits, block, zeros=None, groups=None, bias=None, **attributes):
    rows, blocks = 10, -(-depth // block)
    weight, scales = integers(rows, blocks, block * bits // 8), floats(rows * blocks)
    zeros = {
        None: None,
        "packed": integers(rows * -(-blocks * bits // 8)),
        "floats": floats(rows, blocks) + 2 ** (bits - 1),
    }[zeros]
    attributes |= {"K": depth, "N": rows, "bits": bits, "block_size": block}
    return net.output(MS + "MatMulNBits", x, weight, scales, zeros, groups, bias, **attributes)


@pytest.mark.parametrize("depth", [64, 40])
def test_matmul_n_bits(depth):
    net = Net()
    x = net.input("x", [2, "M", depth])
    for bits in (2, 4, 8):
        n_bits(net, x, depth, bits, 16, "packed", bias=floats(10))
        n_bits(net, x, depth, bits, 32)
    n_bits(net, x, depth, 4, 16, "floats")
    if depth == 64:
        n_bits(net, x, depth, 4, 16, "floats", np.int32(np.arange(64) * 7 % 4))
    net.check({"M": 1}, {"M": 7})


@pytest.mark.parametrize("position", [1, 2, 3])
def test_packed_weights_of_the_wrong_length_are_refused(position):
    net = Net()
    n_bits(net, net.input("x", [1, 64]), 64, 4, 16, "packed")
    net.nodes[0].input[position] = net.weight(floats(39) if position == 2 else integers(39))
    with pytest.raises(lm.CompileError, match=r"MatMulNBits.* must have \d+ elements.*\[39\]"):
        lm.compile(net.model())


def test_gather_block_quantized():
    net = Net()
    indices = net.input("indices", [2, "S"], np.int64)
    for bits in (4, 8):
        data, scales = integers(9, 48 * bits // 8), floats(9, 3)
        for zeros in (None, integers(9, -(-3 * bits // 8))):
            kind = MS + "GatherBlockQuantized"
            net.output(kind, data, indices, scales, zeros, bits=bits, block_size=16)
    net.check({"S": 5})
