"""Files as ONNX Runtime's optimizer and quantizers write them, and a voice as it is published."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from applications import LSTM, PIPER
from engines import lamina, onnx_runtime
from inference import TOLERANCE
from models import MODELS, Model
from turns import contest

_MINILM = MODELS["minilm"]
_LENGTHS = (16, 128)


def _optimized(level: int, path: Path) -> None:
    """With the settings of Optimum's levels: 3 approximates GELU, and 4 also takes float16."""
    from onnxruntime.transformers import fusion_options, optimizer

    options = fusion_options.FusionOptions("bert")
    options.enable_embed_layer_norm, options.enable_gelu_approximation = False, level >= 3
    model = optimizer.optimize_model(str(_MINILM.path()), "bert", 12, 384, options, opt_level=2)
    if level == 4:
        model.convert_float_to_float16(use_symbolic_shape_infer=True, keep_io_types=True)
    model.save_model_to_file(str(path))


def _in_float16(path: Path) -> None:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(_MINILM.path()))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def _in_4_bits(form: str, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import QuantFormat, matmul_nbits_quantizer

    source = onnx.load(_MINILM.path())
    if form == "QDQ":  # the standard has 4-bit integers from this opset on
        source = onnx.version_converter.convert_version(source, 21)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        source, block_size=32, is_symmetric=True, quant_format=QuantFormat[form]
    )
    quantizer.process()
    quantized: Any = quantizer.model
    quantized.save_model_to_file(str(path))


def _quantized_lstm(path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(LSTM.path(), path, weight_type=quantization.QuantType.QInt8)


def _minilm(name: str, write: Callable[[Path], None]) -> Model:
    return Model(f"minilm-{name}", write, _MINILM.inputs, has_length=True)


_ROUNDED_TO_16_BITS, _ROUNDED_TO_8_BITS = 4e-3, 2e-2
"""Four steps of a float16 and five of a byte, since a tiny difference can tip such a rounding."""

PUBLISHED = {
    _minilm("O2", partial(_optimized, 2)): TOLERANCE,
    _minilm("O3", partial(_optimized, 3)): TOLERANCE,
    _minilm("O4", partial(_optimized, 4)): _ROUNDED_TO_16_BITS,
    _minilm("f16", _in_float16): _ROUNDED_TO_16_BITS,
    _minilm("nbits", partial(_in_4_bits, "QOperator")): TOLERANCE,
    _minilm("qdq4", partial(_in_4_bits, "QDQ")): TOLERANCE,
    Model("lstm-dynamic", _quantized_lstm, LSTM.inputs, has_length=True): _ROUNDED_TO_8_BITS,
    PIPER: 1e-3,  # ONNX Runtime's own optimizer moves its result by 1.6e-4
}
"""Each with the error that it may have, over its largest output."""


def error_of(model: Model) -> float:
    """At two sizes. ONNX Runtime's optimizer is off, since it rounds QDQ activations to 8 bits."""
    ours, theirs = lamina(model.path()), onnx_runtime(model.path(), optimize=False)
    cases = (model.inputs(*shape) for shape in ((1, 128), (2, 50)))
    pairs = ((ours(**inputs), theirs(**inputs)) for inputs in cases)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def published(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The worst error at two sizes, and milliseconds at batch 1, from one compile for all sizes."""
    yield "Model", "Largest error / largest output", "Length", "Lamina", "ONNX Runtime", "Ratio"
    for model, tolerance in PUBLISHED.items():
        if not (error := error_of(model)) <= tolerance:
            raise SystemExit(f"{model.name} disagrees with ONNX Runtime: {error}")
        setups = {x.__name__: partial(x, model.path()) for x in (lamina, onnx_runtime)}
        cases = [partial(model.inputs, 1, length) for length in _LENGTHS]
        for timings, length in zip(contest(setups, cases), _LENGTHS, strict=True):
            ours, theirs = timings.values()
            ratio = f"{ours.median / theirs.median:.2f}"
            yield model.name, f"{error:.1e}", str(length), str(ours), str(theirs), ratio
