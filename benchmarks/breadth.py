"""Models of other families, and quantized ones. No schedule rule was written with them in view."""

from __future__ import annotations

import runpy
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from applications import APPLICATIONS, UNET, YOLO
from engines import lamina, onnx_runtime
from inference import TOLERANCE, symbolic
from models import MODELS, Inputs, Model, export, images, tokens
from turns import THREADS, contest


def _normal(name: str, *shape: int) -> Inputs:
    return {name: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def _spectrograms(batch: int, _length: int) -> Inputs:
    return _normal("input_features", batch, 80, 3000)


def _speech(batch: int, length: int) -> Inputs:
    """Each step of the length is 20 ms."""
    return _normal("input_values", batch, 320 * length + 80)


def _next_token(_batch: int, length: int) -> Inputs:
    random = np.random.default_rng(0)
    past = {f"past_{n}": random.standard_normal((1, 3, length, 64), np.float32) for n in range(60)}
    return {"ids": np.array([[1234]])} | past


def _dinov2(path: Path) -> None:
    from transformers import Dinov2Model

    export(Dinov2Model.from_pretrained("facebook/dinov2-small"), images(2, 0), {0: "batch"}, path)


def _whisper(path: Path) -> None:
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(encoder, _spectrograms(2, 0), {0: "batch"}, path)


def _t5(path: Path) -> None:
    from transformers import T5EncoderModel

    encoder = T5EncoderModel.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    export(encoder, tokens(2, 16), {0: "batch", 1: "length"}, path)


def _wav2vec2(path: Path) -> None:
    from transformers import Wav2Vec2ForCTC

    network = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(network, _speech(2, 16), {0: "batch", 1: "samples"}, path)


def _smollm2(path: Path) -> None:
    import onnx

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate_text.py"))
    onnx.save(example["Step"]().exported(), path, save_as_external_data=True, location="weights")


FAMILIES = (
    Model("dinov2", _dinov2, images, has_length=False),
    Model("whisper", _whisper, _spectrograms, has_length=False),
    Model("t5", _t5, tokens, has_length=True),
    Model("wav2vec2", _wav2vec2, _speech, has_length=True),
    Model("smollm2", _smollm2, _next_token, has_length=True),
)


def _error(model: Model, *shapes: tuple[int, int]) -> float:
    ours, theirs, errors = lamina(model.path()), onnx_runtime(model.path()), []
    for inputs in (model.inputs(*shape) for shape in shapes):
        actual, expected = ours(**inputs), theirs(**inputs)
        actual = actual[0] if isinstance(actual, tuple) else actual
        errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def families(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The worst error at two sizes, and milliseconds at batch 1 and length 128."""
    yield "Model", "Largest error / largest output", "Lamina", "ONNX Runtime", "Ratio"
    for model in FAMILIES:
        if not (error := _error(model, (1, 128), (2, 7))) <= TOLERANCE:
            raise SystemExit(f"{model.name} disagrees with ONNX Runtime: {error}")
        setups = {x.__name__: partial(x, model.path()) for x in (lamina, onnx_runtime)}
        for timings in contest(setups, [partial(model.inputs, 1, 128)]):
            ours, theirs = timings.values()
            yield (
                model.name,
                f"{error:.1e}",
                str(ours),
                str(theirs),
                f"{ours.median / theirs.median:.2f}",
            )


def _quantize(model: Model, form: str, path: Path) -> None:
    import onnx
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([model.inputs(4, 128)])

        def get_next(self) -> Any:
            return next(self.left, None)

    source = onnx.load(model.path())
    del source.graph.value_info[:]
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QInt8)
    else:
        options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(
            source, path, Samples(), quantization.QuantFormat[form], **options
        )


QUANTIZED = {
    Model(f"{name}-{form}", partial(_quantize, model, form), model.inputs, model.has_length): model
    for name, form in (("minilm", "dynamic"), ("resnet50", "QDQ"), ("resnet50", "QOperator"))
    for model in [MODELS[name]]
}


def _without_vnni(path: Path) -> Any:
    import lamina as lm

    return lm.compile(path, threads=THREADS, llvm=lm.LLVMOptions(features="-avx512vnni,-avxvnni"))


def quantized(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Milliseconds at batch 1 and length 128. An error is the distance from the float32 result."""
    yield (
        "Model",
        "int8",
        "float32",
        "Ratio",
        "Without VNNI",
        "ONNX Runtime's int8",
        "Error",
        "ONNX Runtime's error",
    )
    for model, original in QUANTIZED.items():
        case, path = partial(model.inputs, 1, 128), model.path()
        setups = {"int8": partial(lamina, path), "float32": partial(lamina, original.path())}
        setups |= {"plain": partial(_without_vnni, path), "peer": partial(onnx_runtime, path)}
        exact = onnx_runtime(original.path())(**case())
        errors = [
            np.linalg.norm(x(path)(**case()) - exact) / np.linalg.norm(exact)
            for x in (lamina, onnx_runtime)
        ]
        for timings in contest(setups, [case]):
            ours, floats, plain, peer = timings.values()
            ratios = (f"{each.median / floats.median:.2f}" for each in (ours, plain))
            yield (
                model.name,
                str(ours),
                str(floats),
                *ratios,
                str(peer),
                *(f"{x:.1%}" for x in errors),
            )


def applications(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The worst error at two sizes, and milliseconds at batch 1, from one compile for all sizes."""
    yield "Model", "Largest error / largest output", "Lamina", "ONNX Runtime", "Ratio"
    for model in APPLICATIONS:
        error = _error(model, (1, 128), (2, 50))
        setups = {x.__name__: partial(x, model.path()) for x in (lamina, onnx_runtime)}
        for timings in contest(setups, [partial(model.inputs, 1, 128)]):
            ours, theirs = timings.values()
            ratio = ours.median / theirs.median
            yield model.name, f"{error:.1e}", str(ours), str(theirs), f"{ratio:.2f}"


def symbolic_images(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """One compile for all heights and widths, beside one for the size that it runs at."""
    return symbolic([YOLO, UNET])
