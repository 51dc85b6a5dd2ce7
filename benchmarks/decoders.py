"""The runtimes that generate text, behind one interface.

As a script, it runs one of them, and prints its peak memory and its perplexity.
"""

from __future__ import annotations

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from turns import THREADS

PIECE = 512
"""A longer text is read in pieces of this many tokens, as llama.cpp does by default."""
CONTEXT, STEPS = 2048, 32
STATE = {"past_key_values.*": "present.*"}


class Decoder(ABC):
    """A language model, and the tokens that it has read."""

    length = 0

    @abstractmethod
    def truncate(self, length: int) -> None:
        """Forgets all but the first tokens."""

    @abstractmethod
    def read(self, tokens: np.ndarray) -> None:
        """Appends tokens, and computes at least the logits after the last."""

    @abstractmethod
    def logits(self, tokens: np.ndarray) -> np.ndarray:
        """Appends tokens, and returns the logits after each."""

    @abstractmethod
    def generate(self, token: int, count: int) -> None:
        """Takes `count` steps, each of which appends the last one's most likely token."""

    def __call__(self, tokens: np.ndarray, context: int | None = None) -> None:
        """Reads a prompt. Or, after a context that it keeps from call to call, takes some steps."""
        if context is None:
            self.truncate(0)
            self.read(tokens[:PIECE])
            return
        self.truncate(min(self.length, context))
        while self.length < context:
            self.read(tokens[self.length : min(self.length + PIECE, context)])
        self.generate(int(tokens[context]), STEPS)

    def perplexity(self, tokens: np.ndarray) -> float:
        self.truncate(0)
        losses = []
        for start in range(0, len(tokens) - PIECE, PIECE):
            logits = self.logits(tokens[start : start + PIECE]).astype(np.float64)
            chosen = logits[np.arange(PIECE), tokens[start + 1 : start + PIECE + 1]]
            losses.append(np.log(np.exp(logits).sum(-1)) - chosen)
        return float(np.exp(np.mean(losses)))


class Lamina(Decoder):
    def __init__(self, path: Path) -> None:
        import lamina as lm

        self._session = lm.load(path).session()
        self._mask = np.ones((1, CONTEXT + STEPS), np.int64)

    def truncate(self, length: int) -> None:
        self._session.truncate(length)
        self.length = length

    def logits(self, tokens: np.ndarray) -> np.ndarray:
        self.length += len(tokens)
        return self._session(input_ids=tokens[None], attention_mask=self._mask[:, : self.length])[0]

    def read(self, tokens: np.ndarray) -> None:
        self.logits(tokens)

    def generate(self, token: int, count: int) -> None:
        tokens = np.array([token])
        for _ in range(count):
            tokens = self.logits(tokens).argmax(-1)


class GenAI(Decoder):
    def __init__(self, path: Path) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(path.parent))
        options = {"session_options": {"intra_op_num_threads": THREADS}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self._model = genai.Model(config)
        parameters, most = genai.GeneratorParams(self._model), CONTEXT + STEPS + 2
        parameters.set_search_options(max_length=most, min_length=most)  # it never stops early
        self._generator = genai.Generator(self._model, parameters)

    def truncate(self, length: int) -> None:
        self._generator.rewind_to(length)
        self.length = length

    def read(self, tokens: np.ndarray) -> None:
        self._generator.append_tokens(tokens.astype(np.int32))
        self.length += len(tokens)

    def logits(self, tokens: np.ndarray) -> np.ndarray:
        self.read(tokens)
        return self._generator.get_output("logits")[0]

    def generate(self, token: int, count: int) -> None:
        self.read(np.array([token]))
        for _ in range(count):  # the first only picks a token, and each other takes a step too
            self._generator.generate_next_token()
        self.length += count - 1


class LlamaCpp(Decoder):
    """Through its C interface, with its default options."""

    def __init__(self, path: Path) -> None:
        import llama_cpp as llama

        self._llama, self._quiet = llama, llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self._quiet, None)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = (
            CONTEXT + STEPS,
            THREADS,
            THREADS,
        )
        self._context = llama.llama_init_from_model(model, options)
        self._batch = llama.llama_batch_init(PIECE, 0, 1)
        self._words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def truncate(self, length: int) -> None:
        self._llama.llama_memory_seq_rm(self._llama.llama_get_memory(self._context), 0, length, -1)
        self.length = length

    def _decode(self, tokens: np.ndarray, wanted: int) -> np.ndarray:
        """Returns the logits of the last `wanted` tokens."""
        batch = self._batch
        batch.n_tokens = len(tokens)
        for n, token in enumerate(tokens.tolist()):
            batch.token[n], batch.pos[n], batch.n_seq_id[n] = token, self.length + n, 1
            batch.seq_id[n][0], batch.logits[n] = 0, n >= len(tokens) - wanted
        if status := self._llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        self.length += len(tokens)
        logits = self._llama.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (wanted, self._words))

    def read(self, tokens: np.ndarray) -> None:
        self._decode(tokens, 1)

    def logits(self, tokens: np.ndarray) -> np.ndarray:
        return self._decode(tokens, len(tokens))

    def generate(self, token: int, count: int) -> None:
        tokens = np.array([token])
        for _ in range(count):
            tokens = self.logits(tokens).argmax(-1)


DECODERS: Mapping[str, type[Decoder]] = {
    "Lamina": Lamina,
    "ONNX Runtime GenAI": GenAI,
    "llama.cpp": LlamaCpp,
}


def main(name: str, path: str, text: str) -> None:
    decoder, tokens = DECODERS[name](Path(path)), np.load(text)
    decoder(tokens, CONTEXT)
    status = Path("/proc/self/status").read_text().split()
    peak = int(status[status.index("VmHWM:") + 1]) / 1024
    print(json.dumps([peak, decoder.perplexity(tokens[: CONTEXT + 1])]))


if __name__ == "__main__":
    main(*sys.argv[1:])
