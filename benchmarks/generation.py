"""Text generation with SmolLM2-135M in 4 bits, beside ONNX Runtime GenAI and llama.cpp."""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from decoders import CONTEXT, DECODERS, PIECE, STATE, STEPS
from models import Model, cached
from tables import print_table
from turns import THREADS, contest

import lamina as lm

_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT = Path(__file__).parents[1] / "docs" / "architecture.md"
_SHORT_CONTEXT, _ROUNDS = 128, 6


def _source() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(_NAME, allow_patterns=["*.json", "model.safetensors"]))


def _write_genai(path: Path) -> None:
    """By GenAI's own builder, with its default options for 4 bits on a CPU."""
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    with tempfile.TemporaryDirectory() as scratch:
        folders = ["-i", _source(), "-o", path.parent, "-c", scratch]
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *folders, *options], check=True, stdout=sys.stderr)


def _write_gguf(path: Path) -> None:
    """Writes the weights in float32, with no tokenizer, and has llama.cpp quantize them to Q4_0."""
    import gguf
    import llama_cpp as llama
    from safetensors.torch import load_file
    from transformers import AutoConfig

    config, whole = AutoConfig.from_pretrained(source := _source()), path.with_suffix(".f32")
    writer = gguf.GGUFWriter(whole, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in load_file(source / "model.safetensors").items():
        weight = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp turns neighbours
            halves = weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = llama.llama_model_quantize_default_params()
    options.ftype = llama.LLAMA_FTYPE_MOSTLY_Q4_0
    if llama.llama_model_quantize(bytes(whole), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantize {whole}")
    whole.unlink()


def _tokens(folder: Path) -> np.ndarray:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return np.array(tokenizer.encode(_TEXT.read_text()).ids[: CONTEXT + 1], np.int64)


def _memory_and_perplexity(name: str, path: Path, text: Path) -> list[float]:
    """In a process that has imported nothing of the other runtimes."""
    script = Path(__file__).with_name("decoders.py")
    return json.loads(subprocess.check_output([sys.executable, script, name, path, text]))


def generation(_: Iterable[Model] = ()) -> Iterator[tuple[str, ...]]:
    """Tokens a second, perplexity, and peak MiB. Lamina opens a saved program of GenAI's file."""
    after = (f"Next token, after {n:,}" for n in (_SHORT_CONTEXT, CONTEXT))
    yield "Runtime", f"Prompt of {PIECE}", *after, "Perplexity", "Peak memory"
    onnx = cached("smollm2-int4", "model.onnx", _write_genai)
    gguf = cached("smollm2-q4_0", "model.gguf", _write_gguf)
    with tempfile.TemporaryDirectory() as folder:
        lm.compile(onnx, threads=THREADS, state=STATE).save(saved := Path(folder, "model.lam"))
        np.save(text := Path(folder, "tokens.npy"), tokens := _tokens(onnx.parent))
        paths = dict(zip(DECODERS, (saved, onnx, gguf), strict=True))
        setups = {name: partial(DECODERS[name], path) for name, path in paths.items()}
        cases = [partial(dict, tokens=tokens, context=n) for n in (None, _SHORT_CONTEXT, CONTEXT)]
        timings = list(zip((PIECE, STEPS, STEPS), contest(setups, cases, _ROUNDS), strict=True))
        for name, path in paths.items():
            rates = (f"{n / x[name].median:,.0f} ({x[name].spread:.0%})" for n, x in timings)
            peak, perplexity = _memory_and_perplexity(name, path, text)
            yield name, *rates, f"{perplexity:.2f}", f"{peak:.0f}"


if __name__ == "__main__":
    print_table("generation", generation)
