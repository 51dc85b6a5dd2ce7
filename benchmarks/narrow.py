"""Narrow types: bfloat16 beside OpenVINO's, narrow weights, and a hand-written int8 product."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from engines import onnx_runtime, openvino
from models import MODELS, Model
from turns import THREADS, contest, steady_seconds

import lamina as lm
from lamina import f32, i8, i32, ops

M, K, N = lm.dim("M"), lm.dim("K"), lm.dim("N")
CHOICES = [{}, {"precision": "bf16"}, *({"weights": x} for x in ("f16", "bf16", "int8", "int4"))]
STREAMED_BYTES = 1 << 28
"""Each weight takes about this much memory, which is far more than any cache holds."""
SENTENCES = [
    "The cat is asleep on the sofa.",
    "Interest rates rose again this quarter, and the bank expects two more increases.",
    "The compiler fuses the loops into one kernel.",
    "Where is the nearest station?",
    "Yes.",
    "Add the flour slowly, and stir until the sauce is thick enough to coat a spoon.",
    "After three days of rain the river left its bed and flooded the lower streets of the town.",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
]


def _compiled(path: Path, **options: Any) -> lm.Program:
    return lm.compile(path, threads=THREADS, **options)


def _label(options: dict[str, str]) -> str:
    return "".join(f'`{key}="{value}"`' for key, value in options.items()) or "Default"


def _error(found: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def bfloat16(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Milliseconds at batch 1 and length 128. An error is the distance from the float32 result."""
    yield "Model", "Lamina", "OpenVINO", "Ratio", "Error", "OpenVINO's error"
    ratios = []
    for model in models:
        case, path = partial(model.inputs, 1, 128), model.path()
        setups = {
            "ours": partial(_compiled, path, precision="bf16"),
            "peer": partial(openvino, path, "bf16"),
        }
        exact = onnx_runtime(path)(**case())
        errors = [f"{_error(setup()(**case()), exact):.2%}" for setup in setups.values()]
        for timings in contest(setups, [case]):
            ours, peer = timings.values()
            ratios.append(ours.median / peer.median)
            yield model.name, str(ours), str(peer), f"{ratios[-1]:.2f}", *errors
    yield "Geometric mean", "", "", f"{geometric_mean(ratios):.2f}", "", ""


def choices(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Each choice at batch 1 and length 128: its time over the default's, its size and error."""
    yield "Model", "Choice", "Time", "Saved MiB", "Error"
    for model in models:
        case, exact, rows, setups = partial(model.inputs, 1, 128), None, [], {}
        with tempfile.TemporaryDirectory() as folder:
            for number, options in enumerate(CHOICES):
                program = _compiled(model.path(), **options)
                program.save(path := Path(folder) / f"{number}.lam")
                exact = program(**case()) if exact is None else exact
                rows.append(
                    (
                        f"{path.stat().st_size / 2**20:.0f}",
                        f"{_error(program(**case()), exact):.2%}",
                    )
                )
                setups[_label(options)] = partial(lm.load, path)
            (timings,) = contest(setups, [case], rounds=6)
        for (label, timing), row in zip(timings.items(), rows, strict=True):
            yield model.name, label, f"{timing.median / timings['Default'].median:.2f}", *row


def embeddings(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """How near MiniLM's sentence embeddings stay to those of float32."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(SENTENCES)
    ids, mask = np.int64([x.ids for x in encoded]), np.int64([x.attention_mask for x in encoded])

    def embedded(options: dict[str, str]) -> np.ndarray:
        program = _compiled(MODELS["minilm"].path(), **options)
        hidden = program(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        pooled = (hidden * mask[..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    yield "Choice", "Least cosine"
    exact, *others = map(embedded, CHOICES)
    for options, found in zip(CHOICES[1:], others, strict=True):
        yield _label(options), f"{(found * exact).sum(1).min():.5f}"


def _product_of_one_row(format: str | None, bits: float, path: Path) -> None:
    depth = 4096
    weight = np.random.default_rng(0).random((depth, 1024), np.float32) - 0.5
    weight = np.tile(weight, round(8 * STREAMED_BYTES / bits / weight.size))

    @lm.graph
    def product(x: f32[M, depth]) -> Any:
        return x @ weight

    lm.compile(product, threads=THREADS, weights=format).save(path)


def _row() -> dict[str, np.ndarray]:
    return {"x": np.ones((1, 4096), np.float32)}


def streaming(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """One row times a large weight: the bytes of the saved program, over the time of a call."""
    yield "Weights", "GB/s", "To float32"
    with tempfile.TemporaryDirectory() as folder:
        formats = {None: 32, "f16": 16, "int8": 8.5, "int4": 4.5}
        paths = {format or "f32": Path(folder) / f"{format}.lam" for format in formats}
        for (format, bits), path in zip(formats.items(), paths.values(), strict=True):
            _product_of_one_row(format, bits, path)
        seconds = steady_seconds(_row, *(partial(lm.load, path) for path in paths.values()))
        rates = {x: paths[x].stat().st_size / time for x, time in zip(paths, seconds, strict=True)}
    for name, rate in rates.items():
        yield name, f"{rate / 1e9:.1f}", f"{rate / rates['f32']:.2f}"


@lm.kernel
def int8_loops(a: i8[M, K], b: i8[K, N], c: i32[M, N]) -> None:
    for i in range(M):
        for j in range(N):
            total = i32(0)
            for k in range(K):
                total += i32(a[i, k]) * i32(b[k, j])
            c[i, j] = total


@lm.kernel
def int8_operator(a: i8[M, K], b: i8[K, N], c: i32[M, N]) -> None:
    c[:] = ops.matmul_integer(a, b)


@lm.kernel
def float32_operator(a: f32[M, K], b: f32[K, N], c: f32[M, N]) -> None:
    c[:] = a @ b


def _on_own_arrays(name: str) -> Callable[..., Any]:
    program, arrays = lm.compile(globals()[name], threads=THREADS), {}
    narrow, wide = (np.int8, np.int32) if name.startswith("int8") else (np.float32, np.float32)

    def call(size: int) -> None:
        if size not in arrays:
            a, b = np.random.default_rng(0).integers(-128, 128, (2, size, size)).astype(narrow)
            arrays[size] = a, b, np.empty((size, size), wide)
        program(*arrays[size])

    return call


def int8_products(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """A square product of two int8 arguments, written as three loops."""
    yield "Size", "Milliseconds", "To the operator", "To float32"
    names, sides = ("int8_loops", "int8_operator", "float32_operator"), (256, 512, 1024)
    setups = {name: partial(_on_own_arrays, name) for name in names}
    for size, timings in zip(
        sides, contest(setups, [partial(dict, size=x) for x in sides]), strict=True
    ):
        ours, *others = timings.values()
        yield str(size), str(ours), *(f"{ours.median / x.median:.2f}" for x in others)
