"""Embeds sentences with MiniLM, and finds the nearest to each.

It downloads the model (90 MB), and needs `pip install huggingface_hub 'tokenizers<1'`.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lamina as lm

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat is asleep on the sofa.",
    "Interest rates rose again this quarter.",
    "A kitten naps on the couch.",
    "The compiler fuses the loops into one kernel.",
    "The central bank made borrowing more expensive.",
    "An optimizer merges several passes over an array.",
]


def embed(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)

    program = lm.compile(hf_hub_download(MODEL, "onnx/model.onnx"))
    hidden = program(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))

    pooled = (hidden * mask[..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(sentences):
    vectors = embed(sentences)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    for sentence, row in zip(sentences, similarity, strict=True):
        print(f"{sentence}\n  {row.max():.2f}  {sentences[row.argmax()]}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
