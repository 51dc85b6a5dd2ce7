"""Chats in the terminal with a language model in 4 bits, and prints each answer as it comes.

It needs `pip install onnxruntime-genai onnx-ir onnxruntime torch transformers`. The first run
downloads the model (270 MB), and has ONNX Runtime GenAI's builder write it as an ONNX file.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import platformdirs
from transformers import AutoTokenizer, TextStreamer

import lamina as lm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIECE = 256  # The file gives logits for every token, so a long text is read in pieces.


def exported(name):
    """The folder of a model's ONNX file and tokenizer. A name on the hub is exported once."""
    if Path(name, "model.onnx").exists():
        return Path(name)
    folder = platformdirs.user_cache_path("lamina-models") / name.replace("/", "--")
    if not (folder / "genai_config.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", name]
            options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
            subprocess.run([*builder, "-o", folder, "-c", scratch, *options], check=True)
    return folder


class Reader:
    """A session of the model, and the tokens that are in its caches."""

    def __init__(self, program):
        self.session, self.tokens = program.session(), []

    def next_logits(self, tokens):
        """Reads only what is new in a text, and gives the scores of the token after it."""
        kept = min(len(self.tokens), len(tokens) - 1)
        while self.tokens[:kept] != tokens[:kept]:
            kept -= 1
        self.session.truncate(kept)
        for start in range(kept, len(tokens), PIECE):
            ids = np.array([tokens[start : start + PIECE]])
            mask = np.ones((1, start + ids.size), np.int64)
            logits = self.session(input_ids=ids, attention_mask=mask)
        self.tokens = list(tokens)
        return logits[0, -1]


def answer(reader, tokenizer, messages, options):
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    printer, first = TextStreamer(tokenizer, skip_special_tokens=True), len(tokens)
    start = time.perf_counter()
    while len(tokens) < first + options.most and tokens[first:][-1:] != [tokenizer.eos_token_id]:
        logits = reader.next_logits(tokens)
        if options.temperature:  # the largest of these is a sample of the softmax
            logits = logits + options.temperature * np.random.gumbel(size=logits.shape)
        tokens.append(int(logits.argmax()))
        printer.put(np.array(tokens[-1:]))
    printer.end()
    print(f"[{(len(tokens) - first) / (time.perf_counter() - start):.0f} tokens a second]\n")
    return tokenizer.decode(tokens[first:], skip_special_tokens=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help="a name, or an export's folder")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--most", type=int, default=300, help="the most tokens in an answer")
    options = parser.parse_args()
    folder = exported(options.model)
    program = lm.compile(folder / "model.onnx", state={"past_key_values.*": "present.*"})
    reader, tokenizer, messages = Reader(program), AutoTokenizer.from_pretrained(folder), []
    try:
        while True:
            messages.append({"role": "user", "content": input("> ")})
            text = answer(reader, tokenizer, messages, options)
            messages.append({"role": "assistant", "content": text})
    except (EOFError, KeyboardInterrupt):
        print()
    except lm.InputError as error:  # the conversation has outgrown the model's context
        sys.exit(f"\n{error}")


if __name__ == "__main__":
    main()
