"""Generates text with a PyTorch model, SmolLM2, whose key-value cache a session keeps.

One program serves the prompt and every later step. It needs `lamina[torch]` and `transformers`.
"""

import sys
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import lamina as lm

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """From new tokens and the cache, to the next token's logits and a longer cache."""

    def __init__(self):
        super().__init__()
        self.network = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        config = self.network.config
        self.count = 2 * config.num_hidden_layers
        self.heads, self.width = config.num_key_value_heads, config.head_dim

    def forward(self, ids, past):
        cache = DynamicCache()
        for layer in range(self.count // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.network(ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def cache(self, length):
        return [torch.zeros(1, self.heads, length, self.width) for _ in range(self.count)]

    def exported(self):
        example = torch.zeros(1, 3, dtype=torch.int64), self.cache(5)
        return lm.from_torch(self, example, ({1: "length"}, [{2: "past"}] * self.count))


def main(question="What is the capital of France?"):
    step, tokenizer = Step(), AutoTokenizer.from_pretrained(NAME)
    model = step.exported()
    pairs = zip(model.graph.input[1:], model.graph.output[1:], strict=True)
    session = lm.compile(model, state={old.name: new.name for old, new in pairs}).session()
    chat = [{"role": "user", "content": question}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    answer, start = [], time.perf_counter()
    while len(answer) < 100 and answer[-1:] != [tokenizer.eos_token_id]:
        logits = session(np.array([answer[-1:] or ids]))
        answer.append(int(logits.argmax()))
    print(tokenizer.decode(answer, skip_special_tokens=True))
    print(f"{len(answer) / (time.perf_counter() - start):.0f} tokens a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
