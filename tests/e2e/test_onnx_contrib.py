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


def test_embeddings():
    net = Net()
    ids, segments, mask = (net.input(x, ["B", "S"], np.int32) for x in ("ids", "segments", "mask"))
    positions = net.input("positions", [1, "S"], np.int32)
    shapes = (9, 24), (8, 24), (2, 24), (24,), (24,)
    words, places, kinds, scale, shift = (floats(*x) + n for n, x in enumerate(shapes))
    kind = MS + "EmbedLayerNormalization"
    net.output(kind, ids, segments, words, places, kinds, scale, shift, mask, outputs=3)
    net.output(kind, ids, None, words, places, None, scale, shift, None, positions, outputs=2)
    weights, scales = [integers(*x) for x in shapes], [0.1, 0.2, 0.3, 0.02, 0.01]
    zeros = np.uint8([100, 110, 120, 130, 140])
    kind = MS + "QEmbedLayerNormalization"
    net.output(kind, ids, segments, *weights, mask, *scales, *zeros, epsilon=1e-5, outputs=2)
    flags = [[1, 1, 0], [1, 0, 0]]
    net.check(
        {"ids": [[8, 0, 3], [1, 1, 2]], "segments": flags, "mask": flags, "positions": [[7, 0, 2]]}
    )


def test_activations():
    net = Net()
    x = net.input("x", ["N", 20])
    for kind in ("Gelu", "FastGelu", "QuickGelu"):
        net.output(MS + kind, x)
    for kind in ("BiasGelu", "FastGelu"):
        net.output(MS + kind, x, floats(20))
    net.output(MS + "QuickGelu", x, alpha=1.0)
    net.check({"N": 3})


def test_float16_is_rounded_only_at_the_results():
    def network(dtype):
        def weight(*shape):
            return floats(*shape, dtype=np.float16).astype(dtype)

        net = Net()
        ids = net.input("ids", [1, 5], np.int32)
        given = ids, None, weight(8, 32), weight(5, 32), None, weight(32), weight(32)
        x, _ = net.node(MS + "EmbedLayerNormalization", *given, outputs=2)
        options = {"K": 32, "N": 32, "block_size": 16}
        y = net.node(MS + "MatMulNBits", x, integers(32, 2, 8), weight(64), **options)
        y = net.node(MS + "BiasGelu", y, weight(32))
        rows = net.node(MS + "GatherBlockQuantized", integers(8, 16), ids, weight(8, 1))
        result, _, _, total = net.node(
            MS + "SkipLayerNormalization", y, rows, weight(32), outputs=4
        )
        net.outputs += [result, total]
        return net

    feed = {"ids": np.int32([[0, 7, 3, 3, 1]])}
    actual = lm.compile(network(np.float16).model())(**feed)
    for ours, exact in zip(actual, network(np.float32).expected(feed), strict=True):
        assert ours.dtype == np.float16
        np.testing.assert_allclose(ours, exact, rtol=2**-11, atol=1e-5)


def test_fused_products():
    net = Net()
    a, b, matrix = net.input("a", [4, 4, 4]), net.input("b", [4, 4, 4]), net.input("m", ["M", 4])
    for flags in ("transA", "transB transBatchA", "transA transBatchA transBatchB"):
        net.output(MS + "FusedMatMul", a, b, alpha=0.5, **dict.fromkeys(flags.split(), 1))
    for name, parameters in {
        "Relu": {},
        "Selu": {"activation_alpha": 0.5, "activation_gamma": 2.0},
        "HardSigmoid": {"activation_alpha": 0.1, "activation_beta": 0.3},
    }.items():
        weights = floats(5, 4), floats(5)
        net.output(MS + "FusedGemm", matrix, *weights, transB=1, activation=name, **parameters)
    image, options = net.input("image", [1, 3, 6, 6]), {"pads": [1] * 4}
    given = image, floats(3, 3, 3, 3), floats(3)
    net.output(MS + "FusedConv", *given, image, activation="Relu", **options)
    net.output(MS + "FusedConv", *given, activation="Clip", activation_params=[-1.0, 2.0])
    net.check({"M": 3})


def test_products_that_give_floats():
    net = Net()
    x, a = net.input("x", [2, "M", 20]), net.input("a", [2, "M", 20], np.uint8)
    weight, signed = integers(20, 6), integers(20, 6, dtype=np.int8) // 2
    net.output(MS + "DynamicQuantizeMatMul", x, weight, floats(6), integers(6), floats(6))
    net.output(MS + "DynamicQuantizeMatMul", x, signed, 0.5)
    kind = MS + "MatMulIntegerToFloat"
    net.output(kind, a, weight, 0.25, floats(6), np.uint8(3), integers(6), floats(6))
    net.output(kind, a, signed, 0.25, 0.5)
    net.check({"M": 3})


def test_a_dynamically_quantized_lstm():
    """One weight has a scale for each column, and the other one for each direction."""
    net = Net()
    weights = (integers(2, depth, 32, dtype=np.int8) // 2 for depth in (5, 8))
    first, second = ((abs(floats(*x)) / 100, np.zeros(x, np.int8)) for x in ((2, 32), (2,)))
    given = net.input("x", ["T", 1, 5]), *weights, floats(2, 64), *[None] * 4, *first, *second
    net.output(
        MS + "DynamicQuantizeLSTM", *given, hidden_size=8, direction="bidirectional", outputs=3
    )
    net.check({"T": 4})


def test_quantized_images_with_their_channels_last():
    net = Net()
    x, zero = net.input("x", [1, 6, 5, 4], np.uint8), np.uint8(3)
    window, scales = {"kernel_shape": [3, 3]}, (0.5, zero, 0.37, zero)
    net.output(MS + "NhwcMaxPool", x, **window)
    net.output(MS + "QLinearAveragePool", x, *scales, channels_last=1, **window)
    net.output(MS + "QLinearGlobalAveragePool", x, *scales, channels_last=1)
    weight = integers(7, 4, 3, 3), 0.01, np.uint8(128)
    net.output(MS + "QLinearConv", x, 0.5, zero, *weight, 0.37, zero, channels_last=1)
    net.check()


def test_matmul_bnb4():
    net = Net()
    for kind in (0, 1):
        given = net.input("x", ["M", 21]), integers(74), floats(10)
        net.output(MS + "MatMulBnb4", *given, K=21, N=7, block_size=16, quant_type=kind)
    net.check({"M": 2})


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


def nibbles(*shape, dtype):
    return (integers(*shape) & 15).view(dtype)


@pytest.mark.parametrize("dtype", [lm.i4.numpy, lm.u4.numpy])
def test_4_bit_weights_in_blocks(dtype, tmp_path):
    net = Net()
    x, indices = net.input("x", ["M", 37]), net.input("indices", [2], np.int64)
    weight, scales, zeros = nibbles(37, 7, dtype=dtype), floats(3, 7), nibbles(3, 7, dtype=dtype)
    columns = net.node("DequantizeLinear", weight, scales, zeros, axis=0, block_size=16)
    rows = net.node("DequantizeLinear", weight.T, scales.T, axis=1, block_size=16)
    net.output("MatMul", x, columns)
    net.output("Gemm", x, rows, floats(7), transB=1)
    net.output("MatMul", net.outputs[0], rows)
    net.output("Gather", rows, indices)
    steps = net.node("QuantizeLinear", columns, scales * 1.37, zeros, axis=0, block_size=16)
    net.output("DequantizeLinear", steps, 1.0)
    for axis in (0, 1):
        for given in ((), (zeros,)):
            options = {"gather_axis": axis, "quantize_axis": 0, "block_size": 16}
            net.output(MS + "GatherBlockQuantized", weight, indices, scales, *given, **options)
    case = {"M": 3, "indices": [5, -2]}
    program, feed = net.check(case), net.feed(**case)
    path = net.save(tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(lm.compile(path, threads=2)(**feed)[0], program(**feed)[0])
    net.weights[0].raw_data += b"\0"
    with pytest.raises(lm.CompileError, match=r"the data of 'w0' does not match [iu]4\[37, 7\]"):
        lm.compile(net.model())
