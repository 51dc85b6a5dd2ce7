"""The cases of the operator sweep, with shapes from transformers, image networks and audio models.

The batch, the length, the height and the width are symbolic, as they are in an exported model.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.parser import parse_graph
from sweep_nodes import Case, Fill, Input, Node, Sizes, Weight, between, normal


def _vendors(kinds: str) -> tuple[str, ...]:
    return tuple(f"com.microsoft.{kind}" for kind in kinds.split())


LEFT_OUT = {
    "they work on no elements": (
        *("Constant", "Shape", "Size", "SequenceLength"),
        *("Optional", "OptionalGetElement", "OptionalHasElement"),
    ),
    "they only make a model's constants": (
        *("HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"),
    ),
    "ONNX Runtime does not run them": ("Expm1", "Log1p"),
    "their results are random": (
        *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"),
        *("RandomUniform", "RandomUniformLike"),
    ),
    "the sections `published` and `generation` time them in whole models": _vendors(
        "Attention DynamicQuantizeLSTM GatherBlockQuantized GroupQueryAttention"
    ),
    "they are rarer spellings of operators that have a case": _vendors(
        """EmbedLayerNormalization MatMulBnb4 NhwcMaxPool QAttention QEmbedLayerNormalization
        QLinearConv TransposeMatMul"""
    ),
}
"""The converted operators that have no case, by the reason."""


def tokens(*inner: int, fill: Fill = normal, dtype: Any = np.float32) -> Input:
    return Input(("batch", "length", *inner), fill, dtype)


def image(channels: int, fill: Fill = normal, dtype: Any = np.float32) -> Input:
    return Input(("batch", channels, "height", "width"), fill, dtype)


def signal(channels: int) -> Input:
    return Input(("batch", channels, "length"))


def weight(*shape: int) -> Weight:
    return Weight(shape, between(-0.1, 0.1))


def lengths(*pairs: tuple[int, int], **others: int) -> list[Sizes]:
    return [{"batch": batch, "length": length, **others} for batch, length in pairs]


def sides(*triples: tuple[int, int, int], **others: int) -> list[Sizes]:
    return [dict(zip(("batch", "height", "width"), x, strict=True)) | others for x in triples]


def case(name: str, sizes: Sequence[Sizes], *operands: Any, **attributes: Any) -> Case:
    """`name` is the operator's, and then the variant's."""
    kind, _, variant = name.partition(" ")
    options = {
        key: attributes.pop(key) for key in ("opset", "slack", "tolerance") if key in attributes
    }
    return Case(Node(kind, *operands, **attributes), sizes, variant, **options)


TEXT = lengths((1, 128), (8, 200))
"""One query, and a batch of passages."""
EARLY = sides((1, 112, 112), (1, 160, 240))
MIDDLE = sides((1, 56, 56), (4, 60, 80))
LATE = sides((1, 20, 20), (8, 14, 14))
PHOTO = sides((1, 224, 224), (1, 720, 1280))
_FLAGS, _BYTES, _POSITIVE = between(0, 2), between(0, 256), between(0.1, 4.0)


def _elementwise() -> Iterator[Case]:
    def hidden(fill: Fill = normal, dtype: Any = np.float32) -> Input:
        return tokens(1536, fill=fill, dtype=dtype)

    unary = {
        "Abs Neg Sign Floor Ceil Round Exp Erf Tanh Sinh Cosh Asinh Atan IsNaN IsInf": normal,
        "Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish Shrink Identity Dropout": normal,
        "Sigmoid HardSigmoid HardSwish Softplus Softsign": normal,
        "Reciprocal Sqrt Log": _POSITIVE,
        "Sin Cos": between(-200.0, 200.0),
        "Tan Asin Acos Atanh": between(-0.99, 0.99),
        "Acosh": between(1.0, 9.0),
    }
    for kinds, fill in unary.items():
        yield from (case(kind, TEXT, hidden(fill)) for kind in kinds.split())
    for kind in "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual".split():
        yield case(kind, TEXT, hidden(), hidden())
    for kind in ("Sum", "Mean"):
        yield case(kind, MIDDLE, image(64), image(64), image(64))
    for kind in ("And", "Or", "Xor"):
        yield case(kind, TEXT, hidden(_FLAGS, bool), hidden(_FLAGS, bool))
    for kind in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield case(kind, TEXT, hidden(_BYTES, np.int32), hidden(_BYTES, np.int32))
    pixels, ids = Input(("height", "width", 3)), tokens(256, fill=between(0, 50000), dtype=np.int64)
    yield case("Not", TEXT, hidden(_FLAGS, bool))
    yield case("BitwiseNot", PHOTO, image(3, _BYTES, np.uint8))
    yield case("BitShift", TEXT, hidden(_BYTES, np.uint8), np.uint8(4), direction="RIGHT")
    yield case("Add bias", TEXT, hidden(), weight(1536))
    yield case("Mul channels", MIDDLE, image(64), Input(("batch", 64, 1, 1)))
    yield case("Mul pixels", PHOTO, pixels, 2.0)
    yield case("Sub pixels", PHOTO, pixels, [0.485, 0.456, 0.406])
    yield case("Div integers", TEXT, ids, 80)
    yield case("Mod integers", TEXT, ids, 80)
    yield case("Mod floats", TEXT, hidden(between(0.0, 100.0)), 6.2831853, fmod=1)
    yield case("Pow square", TEXT, hidden(), 2.0)
    yield case("Pow cube", TEXT, hidden(), 3.0)
    yield case("Pow gamma", PHOTO, image(3, between(0.0, 1.0)), 2.2)
    yield case("Pow tensors", TEXT, hidden(_POSITIVE), hidden())
    yield case("Gelu tanh", TEXT, hidden(), approximate="tanh")
    yield case("Swish", TEXT, hidden(), opset=24)
    yield case("PRelu", MIDDLE, image(64), weight(64, 1, 1))
    yield case("Clip", MIDDLE, image(96), 0.0, 6.0)
    yield case("Where", TEXT, tokens(1, fill=_FLAGS, dtype=bool), hidden(), -1e4)
    yield case("Cast bytes", PHOTO, image(3, _BYTES, np.uint8), to=TensorProto.FLOAT)
    yield case("Cast to int64", TEXT, hidden(between(0.0, 99.0)), to=TensorProto.INT64)
    yield case("Cast to float16", TEXT, hidden(), to=TensorProto.FLOAT16)
    yield case("CastLike", TEXT, hidden(dtype=np.float16), 1.0)
    yield case("BitCast", TEXT, hidden(), to=TensorProto.INT32, opset=26)
    for kind in ("Exp", "Log", "Sin", "Tanh"):
        yield case(f"{kind} float64", TEXT, tokens(256, fill=_POSITIVE, dtype=np.float64))


def _shapes() -> Iterator[Case]:
    heads, scores = tokens(12, 64), Input(("batch", 12, "length", "length"))
    one = numpy_helper.from_array(np.ones(1, np.float32))
    yield case("Reshape", TEXT, tokens(768), [0, 0, 12, 64])
    yield case("Flatten", MIDDLE, image(64))
    yield case("Squeeze", TEXT, tokens(1, 768), [2])
    yield case("Unsqueeze", TEXT, tokens(768), [1])
    yield case("Transpose heads", TEXT, heads, perm=[0, 2, 1, 3])
    yield case("Transpose keys", TEXT, heads, perm=[0, 2, 3, 1])
    yield case("Transpose to channels last", MIDDLE, image(96), perm=[0, 2, 3, 1])
    photos = Input(("batch", "height", "width", 3))
    yield case("Transpose to planes", PHOTO, photos, perm=[0, 3, 1, 2])
    yield case("Transpose to pixels", PHOTO, image(3), perm=[0, 2, 3, 1])
    yield case("Concat channels", MIDDLE, image(64), image(128), axis=1)
    yield case("Concat halves", TEXT, tokens(12, 32), tokens(12, 32), axis=-1)
    yield case("Concat many", LATE, *(image(32) for _ in range(32)), axis=1)
    yield case("Split", TEXT, tokens(2304), results=3, num_outputs=3, axis=-1)
    yield case("Slice half", TEXT, heads, [32], [64], [3])
    yield case("Slice strided", PHOTO, image(3), [0, 1], [2**62] * 2, [2, 3], [2, 2])
    for mode in ("constant", "reflect", "edge"):
        yield case(f"Pad {mode}", MIDDLE, image(64), [0, 0, 1, 1] * 2, mode=mode)
    large = sides((1, 256, 256), (8, 256, 341))
    yield case("CenterCropPad", large, image(3), [224, 224], axes=[2, 3])
    yield case("Expand", TEXT, Input(("batch", 3, 1, "length", 64)), [1, 1, 4, 1, 1])
    yield case("Tile", TEXT, tokens(256), [1, 1, 4])
    yield case("Trilu", TEXT, scores, upper=0)
    yield case("EyeLike", lengths((1, 512), (1, 1500)), Input(("length", "length")))
    yield case("ConstantOfShape", TEXT, Node("Shape", scores), value=one)
    count = Node("Size", Input(("length",)))
    yield case("Range", lengths((1, 80000), (1, 480000)), 0, count, 1)
    yield case("DepthToSpace", EARLY, image(48), blocksize=4, mode="CRD")
    yield case("DepthToSpace by 2", MIDDLE, image(256), blocksize=2)
    yield case("SpaceToDepth", MIDDLE, image(64), blocksize=2)


def _distinct_rows(count: int) -> Fill:
    return lambda random, shape: random.permutation(count)[: np.prod(shape)].reshape(shape)


def _indexing() -> Iterator[Case]:
    def indices(limit: int, *shape: int | str) -> Input:
        return Input(shape, between(0, limit), np.int64)

    rows, edges = ("batch", "length"), lengths((1, 2000), (1, 10556))
    logits, words = Input(("batch", 50257)), lengths((1, 0), (8, 0))
    nodes, messages = Input((2708, 64)), Input(("length", 64))
    scores, places = tokens(512), indices(512, *rows, 128)
    yield case("Gather embeddings", TEXT, weight(30522, 768), indices(30522, *rows))
    yield case("Gather columns", TEXT, tokens(768), indices(768, 384), axis=2)
    yield case("GatherElements", TEXT, scores, places, axis=2)
    yield case("GatherND", edges, nodes, indices(2708, "length", 1))
    ends = indices(2708, "length", 64)
    yield case("ScatterElements", edges, nodes, ends, messages, reduction="add")
    yield case("Scatter", TEXT, scores, places, tokens(128), axis=2, opset=10)
    chosen = Input(("length", 1), _distinct_rows(16384), np.int64)
    yield case("ScatterND", edges, Input((16384, 64)), chosen, messages)
    cache, step = Input(("batch", 8, 1024, 64)), Input(("batch", 8, 1, 64))
    yield case("TensorScatter", words, cache, step, indices(1024, "batch"), opset=24)
    anchors, kept = lengths((1, 8400), (1, 25200)), Input(("length",), _FLAGS, bool)
    yield case("Compress", anchors, Input(("length", 85)), kept, axis=0)
    yield case("NonZero", PHOTO, Input(("height", "width"), _FLAGS, bool))
    yield case("OneHot", TEXT, indices(1000, *rows), 1000, [0.0, 1.0])
    spans = Input(("batch",), between(64, 128), np.int64)
    yield case("ReverseSequence", TEXT, tokens(512), spans, batch_axis=0, time_axis=1)
    yield case("CumSum rows", TEXT, tokens(768), 2)
    yield case("CumSum columns", TEXT, tokens(768), 1)
    yield case("CumProd", TEXT, tokens(192, fill=between(0.9, 1.0)), 2, opset=26)
    yield case("TopK words", words, logits, [50], results=2)
    yield case("TopK experts", lengths((1, 512), (8, 512)), tokens(64), [8], results=2)
    yield case("TopK sorting", words, Input(("batch", 8400)), [8400], results=2)
    yield case("Unique", lengths((1, 4096), (1, 100000)), indices(30522, "length"), results=4)


def _reductions() -> Iterator[Case]:
    kinds = "Sum Mean Max Min L1 L2 SumSquare LogSum LogSumExp".split()
    yield from (case(f"Reduce{x}", TEXT, tokens(1536, fill=_POSITIVE), [-1]) for x in kinds)
    yield case("ReduceProd", TEXT, tokens(1536, fill=between(0.99, 1.01)), [-1])
    yield case("ReduceSum tokens", TEXT, tokens(1536), [1])
    yield case("ReduceSum all", TEXT, tokens(1536, fill=between(0.0, 1.0)))
    yield case("ReduceMean pixels", MIDDLE, image(96), [2, 3])
    yield case("ReduceMax channels", MIDDLE, image(96), [1])
    yield case("ArgMax words", lengths((1, 4), (1, 64)), tokens(50257), axis=-1)
    yield case("ArgMax classes", EARLY, image(21), axis=1)
    yield case("ArgMin", TEXT, tokens(1024), axis=-1)
    yield case("Hardmax", TEXT, tokens(1024))
    yield case("Softmax attention", TEXT, Input(("batch", 12, "length", "length")))
    yield case("Softmax classes", EARLY, image(21), axis=1)
    yield case("Softmax short", lengths((1, 8400), (4, 8400)), tokens(4, 16))
    yield case("LogSoftmax", lengths((1, 4), (1, 64)), tokens(50257))
    for kind in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield case(kind, sides((1, 7, 7), (8, 14, 14)), image(2048))
    yield case("LpNormalization", TEXT, tokens(768))
    yield case("LayerNormalization", TEXT, tokens(768), weight(768), weight(768))
    yield case("RMSNormalization", TEXT, tokens(768), weight(768), opset=23)
    affine, variance = (weight(128), weight(128)), Weight((128,), _POSITIVE)
    yield case("BatchNormalization", MIDDLE, image(128), *affine, weight(128), variance)
    yield case("InstanceNormalization", MIDDLE, image(128), *affine)
    yield case("GroupNormalization", MIDDLE, image(128), *affine, num_groups=32)
    yield case("MeanVarianceNormalization", MIDDLE, image(64))
    yield case("LRN", sides((1, 55, 55), (4, 27, 27)), image(96), size=5)


def _windows() -> Iterator[Case]:
    def square(size: int, stride: int = 1, pad: int = 0) -> dict[str, Any]:
        return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}

    yield case("MaxPool 3x3", EARLY, image(64), **square(3, 2, 1))
    yield case("MaxPool 2x2", EARLY, image(64), **square(2, 2))
    yield case("MaxPool 5x5", LATE, image(256), **square(5, 1, 2))
    yield case("MaxPool 13x13", LATE, image(512), **square(13, 1, 6))
    yield case("MaxPool indices", MIDDLE, image(64), results=2, **square(2, 2))
    sound = lengths((1, 1000), (1, 16000))
    yield case("MaxPool 1-D", sound, signal(128), kernel_shape=[3], strides=[3])
    yield case("AveragePool 2x2", MIDDLE, image(128), **square(2, 2))
    yield case("AveragePool 3x3", sides((1, 35, 35), (8, 17, 17)), image(288), **square(3, 1, 1))
    yield case("AveragePool 7x7", sides((1, 7, 7), (8, 14, 14)), image(1024), **square(7, 7))
    yield case(
        "AveragePool 31x31", sides((1, 352, 352), (1, 480, 640)), image(1), **square(31, 1, 15)
    )
    yield case("LpPool", MIDDLE, image(64), **square(3, 2))

    def corners(_: Any, shape: tuple[int, ...]) -> np.ndarray:
        n, c, h, w = shape
        return np.arange(4 * n * c * h * w).reshape(n, c, 2 * h, 2 * w)[..., ::2, 1::2]

    yield case("MaxUnpool", MIDDLE, image(32), image(32, corners, np.int64), **square(2, 2))
    columns = Input(("batch", 32 * 9, 56 * 56))
    yield case("Col2Im", lengths((1, 0), (4, 0)), columns, [56, 56], [3, 3], pads=[1] * 4)
    yield case("Conv 3x3", MIDDLE, image(64), weight(64, 64, 3, 3), weight(64), **square(3, 1, 1))
    yield case("Conv 1x1", MIDDLE, image(64), weight(256, 64, 1, 1), weight(256))
    yield case("Conv stem", PHOTO, image(3), weight(32, 3, 3, 3), **square(3, 2, 1))
    yield case("Conv depthwise", MIDDLE, image(144), weight(144, 1, 3, 3), group=144, pads=[1] * 4)
    yield case("Conv grouped", MIDDLE, image(128), weight(128, 4, 3, 3), group=32, pads=[1] * 4)
    spread = {"dilations": [6, 6], "pads": [6] * 4}
    small = sides((1, 33, 33), (1, 45, 60))
    yield case("Conv dilated", small, image(128), weight(128, 128, 3, 3), **spread)
    speech = lengths((1, 500), (1, 6400))
    yield case("Conv 1-D", speech, signal(64), weight(64, 64, 7), dilations=[3], pads=[9, 9])
    yield case(
        "Conv 1-D depthwise", speech, signal(256), weight(256, 1, 31), group=256, pads=[15] * 2
    )
    clip = Input(("batch", 32, 8, "height", "width"))
    yield case(
        "Conv 3-D", sides((1, 14, 14), (1, 28, 28)), clip, weight(32, 32, 3, 3, 3), pads=[1] * 6
    )
    yield case("ConvTranspose 2x2", small, image(128), weight(128, 64, 2, 2), **square(2, 2))
    yield case("ConvTranspose 4x4", small, image(128), weight(128, 64, 4, 4), **square(4, 2, 1))
    frames, upsampler = lengths((1, 100), (1, 800)), weight(256, 128, 16)
    yield case("ConvTranspose 1-D", frames, signal(256), upsampler, strides=[8], pads=[4, 4])
    yield case(
        "DeformConv", small, image(64), weight(64, 64, 3, 3), image(18), pads=[1] * 4, opset=22
    )


def _boxes(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The corners of boxes in an image of 640 by 640."""
    starts, extents = (random.uniform(*x, (*shape[:-1], 2)) for x in ((0, 440), (20, 200)))
    return np.concatenate([starts, starts + extents], -1)


def _flow(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A grid that moves each pixel a little."""
    axes = np.meshgrid(np.linspace(-1, 1, shape[2]), np.linspace(-1, 1, shape[1]))
    return np.stack(axes, -1) + 0.02 * normal(random, shape)


def _resampling() -> Iterator[Case]:
    twice, corners = [1.0, 1.0, 2.0, 2.0], {"coordinate_transformation_mode": "align_corners"}
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    maps, photos = sides((1, 40, 40), (1, 96, 128)), sides((1, 480, 640), (1, 1080, 1920))
    yield case("Resize nearest", maps, image(128), None, twice, **floor)
    yield case("Resize linear", maps, image(64), None, twice, mode="linear")
    yield case("Resize linear corners", maps, image(64), None, twice, mode="linear", **corners)
    yield case("Resize cubic", maps, image(16), None, twice, mode="cubic")
    yield case("Resize masks", maps, image(21), None, None, [512] * 2, axes=[2, 3], mode="linear")
    for variant, options in {
        "nearest": {},
        # ONNX Runtime finds positions in float32, which past 1024 is good to 1e-4 of a pixel.
        "linear": {"mode": "linear", "tolerance": 1e-3},
        "antialiased": {"mode": "cubic", "antialias": 1},
    }.items():
        operands = image(3), None, None, [224, 224]
        yield case(f"Resize photo {variant}", photos, *operands, axes=[2, 3], **options)
    yield case("Upsample", maps, image(128), twice, opset=9)
    grid = Input(("batch", "height", "width", 2), _flow)
    yield case("GridSample features", MIDDLE, image(32), grid)
    yield case("GridSample photo", PHOTO, image(3), grid, padding_mode="border", align_corners=1)
    yield case("GridSample nearest", MIDDLE, image(32), grid, mode="nearest")
    yield case(
        "GridSample cubic", sides((1, 128, 128), (1, 256, 256)), image(3), grid, mode="cubic"
    )
    yield case("AffineGrid", PHOTO, Input(("batch", 2, 3)), Node("Shape", image(1)))
    regions = Input(("count", 4), _boxes), Input(("count",), between(0, 1), np.int64)
    bins = {"output_height": 7, "output_width": 7, "sampling_ratio": 2, "spatial_scale": 1 / 16}
    proposals = [*sides((1, 40, 40), count=30), *sides((1, 50, 68), count=300)]
    yield case("RoiAlign", proposals, image(256), *regions, **bins)
    scores = Input(("batch", 80, "length"), lambda random, shape: random.random(shape) ** 2000)
    limits = [100], [0.45], [0.25]
    anchors = lengths((1, 2100), (1, 8400))
    yield case("NonMaxSuppression", anchors, tokens(4, fill=_boxes), scores, *limits)


def _products() -> Iterator[Case]:
    def heads() -> Input:
        return Input(("batch", 12, "length", 64))

    short, steps = lengths((1, 128), (2, 200)), Input(("length", "batch", 256))
    yield case("MatMul weights", lengths((1, 1), (1, 128), (2, 200)), tokens(768), weight(768, 768))
    yield case("MatMul scores", short, heads(), Input(("batch", 12, 64, "length")))
    rows = lengths((1, 0), (32, 0))
    yield case("Gemm", rows, Input(("batch", 2048)), weight(1000, 2048), weight(1000), transB=1)
    yield case("Einsum", short, heads(), heads(), equation="bhqd,bhkd->bhqk")
    yield case("Attention", short, heads(), heads(), heads(), is_causal=1, opset=23)
    yield case("RotaryEmbedding", TEXT, heads(), tokens(32), tokens(32), opset=23)
    yield case("Det", lengths((1, 2000), (8, 5000)), tokens(3, 3))
    for kind, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        parameters = (
            weight(1, gates * 256, 256),
            weight(1, gates * 256, 256),
            weight(1, gates * 512),
        )
        yield case(kind, lengths((1, 100), (8, 50)), steps, *parameters, hidden_size=256)
    frames = lengths((1, 100), (1, 1000))
    yield case("DFT 512", frames, tokens(512, 1), onesided=1)
    # At this length, ONNX Runtime's own error is 1.1e-4.
    yield case("DFT 400", frames, tokens(400, 2), tolerance=1e-3)
    window = np.hanning(400)
    yield case("STFT", lengths((1, 16000), (1, 160000)), tokens(1), 160, window)
    grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    grams |= {"pool_int64s": range(2000), "ngram_indexes": range(2000), "mode": "TF"}
    words = Input(("batch", "length"), between(0, 4000), np.int64)
    yield case("TfIdfVectorizer", lengths((8, 200), (64, 200)), words, **grams)


def _quantized() -> Iterator[Case]:
    def maps(channels: int = 64) -> tuple[Any, ...]:
        return image(channels, _BYTES, np.uint8), *scaled

    def weights(*shape: int) -> tuple[Any, ...]:
        return Weight(shape, between(-63, 64), np.int8), 0.001, np.int8(0)

    def vendor(kind: str, sizes: Sequence[Sizes], *operands: Any, **attributes: Any) -> Case:
        return case(f"com.microsoft.{kind}", sizes, *operands, slack=1, **attributes)

    scaled, short = (0.05, np.uint8(128)), lengths((1, 128), (2, 200))
    hidden, matrix = tokens(768, fill=_BYTES, dtype=np.uint8), weights(768, 768)
    filters, pads = weights(64, 64, 3, 3), [1] * 4
    yield case("QuantizeLinear", MIDDLE, image(64), *scaled, slack=1)
    yield case("DequantizeLinear", MIDDLE, *maps())
    yield case("DynamicQuantizeLinear", TEXT, tokens(1536), results=3, slack=1)
    yield case("MatMulInteger", short, hidden, matrix[0], scaled[1])
    yield case("QLinearMatMul", short, hidden, *scaled, *matrix, *scaled, slack=1)
    yield case("ConvInteger", MIDDLE, maps()[0], filters[0], scaled[1], pads=pads)
    yield case("QLinearConv", MIDDLE, *maps(), *filters, *scaled, pads=pads, slack=1)
    yield vendor("QuantizeLinear contrib", MIDDLE, image(64), *scaled)
    yield vendor("DequantizeLinear contrib", MIDDLE, *maps())
    features, rows = Input(("batch", 2048), _BYTES, np.uint8), lengths((1, 0), (32, 0))
    yield vendor("QGemm", rows, features, *scaled, *weights(1000, 2048), None, *scaled, transB=1)
    for kind in ("QLinearAdd", "QLinearMul"):
        yield vendor(kind, MIDDLE, *maps(), *maps(), *scaled)
    yield vendor("QLinearSigmoid", MIDDLE, *maps(), 1 / 256, np.uint8(0))
    yield vendor("QLinearLeakyRelu", MIDDLE, *maps(), *scaled, alpha=0.1)
    operands = hidden, *scaled, 1 / 256, np.uint8(0)
    yield Case(Node("com.microsoft.QLinearSoftmax", *operands, axis=-1, opset=13), TEXT, slack=1)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield vendor("QLinearAveragePool", MIDDLE, *maps(), *scaled, **halving)
    yield vendor("QLinearGlobalAveragePool", LATE, *maps(2048), *scaled)
    yield vendor("QLinearConcat", MIDDLE, 0.06, np.uint8(120), *maps(), *maps(), axis=1)
    yield vendor("QLinearWhere", MIDDLE, image(64, _FLAGS, bool), *maps(), *maps(), *scaled)


def _fused() -> Iterator[Case]:
    """What ONNX Runtime's optimizer and its quantizers of weights write."""

    def vendor(kind: str, sizes: Sequence[Sizes], *operands: Any, **attributes: Any) -> Case:
        return case(f"com.microsoft.{kind}", sizes, *operands, **attributes)

    short, steps = lengths((1, 128), (2, 200)), lengths((1, 1), (1, 128))
    for kind in ("Gelu", "FastGelu", "QuickGelu"):
        yield vendor(f"{kind} contrib", TEXT, tokens(1536))
    yield vendor("BiasGelu", TEXT, tokens(1536), weight(1536))
    yield case("SimplifiedLayerNormalization", TEXT, tokens(768), weight(768))
    for kind in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield vendor(kind, TEXT, tokens(768), tokens(768), weight(768), epsilon=1e-5)
    yield vendor("FusedMatMul", short, tokens(768), weight(768, 768), alpha=0.5, transB=1)
    features, rows = Input(("batch", 2048)), lengths((1, 0), (32, 0))
    yield vendor("FusedGemm", rows, features, weight(2048, 1000), weight(1000), activation="Relu")
    filters = weight(64, 64, 3, 3), weight(64)
    yield vendor("FusedConv", MIDDLE, image(64), *filters, pads=[1] * 4, activation="Relu")
    matrix, hidden = (
        Weight((768, 768), between(-63, 64), np.int8),
        tokens(768, fill=_BYTES, dtype=np.uint8),
    )
    yield vendor("DynamicQuantizeMatMul", short, tokens(768), matrix, 0.001, tolerance=2e-3)
    yield vendor("MatMulIntegerToFloat", short, hidden, matrix, 0.05, 0.001, np.uint8(128))
    blocks = Weight((1536, 24, 16), _BYTES, np.uint8), weight(1536, 24)
    options = {"K": 768, "N": 1536, "bits": 4, "block_size": 32}
    yield vendor("MatMulNBits", steps, tokens(768), *blocks, **options)
    yield vendor(
        "MatMulNBits int8", steps, tokens(768), *blocks, **options, accuracy_level=4, tolerance=2e-3
    )
    yield vendor("MultiHeadAttention", short, tokens(768), tokens(768), tokens(768), num_heads=12)
    places = Input(("batch", "length"), between(0, 512), np.int64)
    yield vendor(
        "RotaryEmbedding contrib", TEXT, tokens(768), places, weight(512, 32), weight(512, 32)
    )


def _control() -> Iterator[Case]:
    def branch(kind: str) -> Any:
        return parse_graph(f"branch () => (float[a, b, 768] y) {{ y = {kind}(input0) }}")

    flag = Node("Greater", Node("Size", tokens(768)), 0)
    yield case("If", TEXT, flag, then_branch=branch("Relu"), else_branch=branch("Neg"))
    body = """body (int64 n, bool go, float[b, 768] h) => (bool again, float[b, 768] next) {
        again = Identity(go)
        next = Tanh(h)
    }"""
    rows = lengths((1, 0), (16, 0))
    yield case("Loop", rows, 100, True, Input(("batch", 768)), body=parse_graph(body))
    body = """body (float[b, 768] h, float[b, 768] x) => (float[b, 768] next, float[b, 768] y) {
        next = Add(h, x)
        y = Relu(next)
    }"""
    states = Input(("batch", 768)), Input(("length", "batch", 768))
    yield case("Scan", TEXT, *states, results=2, num_scan_inputs=1, body=parse_graph(body))
    pair = Node("SequenceConstruct", tokens(384), tokens(384))
    yield case("ConcatFromSequence", TEXT, Node("SequenceInsert", pair, tokens(384)), axis=2)
    parts = Node("SplitToSequence", tokens(2304), 768, axis=2)
    yield case("SequenceAt", TEXT, Node("SequenceErase", parts, 0), 1)
    alone = Node("SequenceInsert", Node("SequenceEmpty"), tokens(768))
    yield case("ConcatFromSequence stacking", TEXT, alone, axis=0, new_axis=1)


_FAMILIES = (
    *(_elementwise, _shapes, _indexing, _reductions, _windows),
    *(_resampling, _products, _quantized, _fused, _control),
)
CASES = tuple(each for family in _FAMILIES for each in family())
