"""distilgpt2's greedy search: as one ONNX Loop, and as steps whose cache goes in and comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import lamina, onnx_runtime
from models import Inputs, Model
from turns import THREADS, contest

_NAME = "distilbert/distilgpt2"
_LAYERS, _HEADS, _HEAD = 6, 12, 64
_CACHES = [f"{layer}.{kind}" for layer in range(_LAYERS) for kind in ("key", "value")]
_PAST, _PRESENT = ([f"{time}.{name}" for name in _CACHES] for time in ("past", "present"))
_CASES = (16, 32), (512, 128)
"""The lengths of a prompt and of its answer."""


def _prompt(batch: int, length: int, most: int = 32) -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length), dtype=np.int64)
    return {"prompt": ids, "most": np.array(most), "stop": np.array(-1)}


def _export_step(path: Path) -> None:
    """From new tokens and the cache, to the last position's logits and a longer cache."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = AutoModelForCausalLM.from_pretrained(_NAME)

        def forward(self, ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[Any, ...]:
            cache: Any = DynamicCache()
            for layer in range(_LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.network(ids, past_key_values=cache, logits_to_keep=1).logits
            return logits[:, 0], *(x for layer in cache.layers for x in (layer.keys, layer.values))

    torch.onnx.export(
        Step().eval(),
        (torch.zeros(1, 3, dtype=torch.int64), [torch.zeros(1, _HEADS, 5, _HEAD) for _ in _PAST]),
        path,
        input_names=["ids", *_PAST],
        output_names=["logits", *_PRESENT],
        dynamic_shapes=({1: "length"}, [{2: "past"}] * len(_PAST)),
        verbose=False,
    )


STEP = Model("distilgpt2-step", _export_step, _prompt, has_length=True)


def _write_loop(path: Path) -> None:
    """Makes the step the body of a Loop, which adds at most `most` tokens, up to `stop`."""
    import onnx

    def caches(names: list[str]) -> str:
        return ", ".join(f'float[1, {_HEADS}, ?, {_HEAD}] "{name}"' for name in names)

    model = onnx.load(STEP.path())
    search = onnx.parser.parse_graph(f"""
        search (int64[1, length] prompt, int64 most, int64 stop) => (int64[1, ?] tokens)
        <int64[4] no_past = {{1, {_HEADS}, 0, {_HEAD}}}, bool yes = {{1}}> {{
            empty = ConstantOfShape(no_past)
            tokens, last, {", ".join(f"cache{n}" for n in range(len(_PAST)))} = Loop(
                most, yes, prompt, prompt, {", ".join("empty" for _ in _PAST)}
            ) <body = turn (int64 n, bool go, int64[1, ?] so_far, int64[1, ?] ids, {caches(_PAST)})
                => (bool more, int64[1, ?] longer, int64[1, 1] best, {caches(_PRESENT)}) {{
                best = ArgMax <axis = 1> (logits)
                longer = Concat <axis = 1> (so_far, best)
                token = Squeeze(best)
                has_stopped = Equal(token, stop)
                more = Not(has_stopped)
            }}>
        }}""")
    body = search.node[-1].attribute[0].g
    nodes = [*model.graph.node, *body.node]
    body.ClearField("node")
    body.node.extend(nodes)
    body.initializer.extend(model.graph.initializer)
    model.graph.CopyFrom(search)
    onnx.save(model, path)


LOOP = Model("distilgpt2-loop", _write_loop, _prompt, has_length=True)


def _search(step: Callable[[np.ndarray], np.ndarray], prompt: np.ndarray, most: int) -> np.ndarray:
    parts = [prompt]
    for _ in range(most):
        parts.append(step(parts[-1]).argmax(1, keepdims=True))
    return np.concatenate(parts, 1)


def _lamina_steps(path: Path) -> Callable[..., np.ndarray]:
    import lamina as lm

    program = lm.compile(path, threads=THREADS, state={"past.*": "present.*"})
    return lambda prompt, most, stop: _search(program.session(), prompt, most)


def _onnx_runtime_steps(path: Path) -> Callable[..., np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def search(prompt: np.ndarray, most: int, stop: int) -> np.ndarray:
        cache: list[Any] = [np.zeros((1, _HEADS, 0, _HEAD), np.float32)] * len(_PAST)

        def step(ids: np.ndarray) -> Any:
            logits, *cache[:] = session.run(None, dict(zip(_PAST, cache, strict=True), ids=ids))
            return logits

        return _search(step, prompt, most)

    return search


def greedy(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Milliseconds for a whole search, if both runtimes give the same tokens."""
    yield "Form", "Prompt", "New tokens", "Lamina", "ONNX Runtime", "Ratio"
    forms = (
        ("One Loop", LOOP, lamina, onnx_runtime),
        ("Steps, with `state=`", STEP, _lamina_steps, _onnx_runtime_steps),
    )
    for form, model, *engines in forms:
        setups = {each.__name__: partial(each, model.path()) for each in engines}
        cases = [partial(_prompt, 1, *lengths) for lengths in _CASES]
        if not np.array_equal(*(setup()(**cases[0]()) for setup in setups.values())):
            raise SystemExit(f"{model.name} disagrees with ONNX Runtime")
        for timings, lengths in zip(contest(setups, cases), _CASES, strict=True):
            ours, theirs = timings.values()
            ratio = f"{ours.median / theirs.median:.2f}"
            yield form, *map(str, lengths), str(ours), str(theirs), ratio
