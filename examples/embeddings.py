"""Builds all-MiniLM-L6-v2 once, and holds it against ONNX Runtime at several sizes."""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import ROOT, Array, download, run_onnxruntime, run_tempra, tempra
from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4
SIZES = [(1, 3), (1, 16), (2, 7), (3, 33), (8, 64), (5, 128), (1, 512)]
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The compiler turns a trained network into plain C.",
    "Heavy rain is expected along the coast tomorrow, with strong winds by the evening.",
    "A kitten is napping in the sun.",
    "Interest rates rose again.",
]


def tokenize(tokenizer: Tokenizer, texts: list[str], length: int) -> dict[str, Array]:
    tokenizer.truncation = Truncation(max_length=length)
    tokenizer.padding = Padding(length=length)
    rows = tokenizer.compile().encode_batch(texts)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def embed(tokens: Array, inputs: dict[str, Array]) -> Array:
    """A sentence's embedding is the mean over its real tokens, at unit length."""
    sums = (tokens * inputs["attention_mask"][:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", type=Path, default=ROOT / "build" / "embeddings", metavar="DIR")
    folder = parser.parse_args().o

    model = download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json")))
    tempra("compile", model, "-o", folder, "--name", "minilm", "--shared")
    library = folder / "minilm.so"

    print("Largest difference from ONNX Runtime\nbatch  length   tokens  sentences")
    agree = True
    for batch, length in SIZES:
        # The first row fills the length, and later ones are more and more padding.
        texts = [
            " ".join([SENTENCES[row % len(SENTENCES)]] * (1 + length // 8 // (row + 1)))
            for row in range(batch)
        ]
        inputs = tokenize(tokenizer, texts, length)
        ours, theirs = run_tempra(library, inputs, folder), run_onnxruntime(model, inputs)
        tokens = np.abs(ours - theirs).max()
        sentences = np.abs(embed(ours, inputs) - embed(theirs, inputs)).max()
        print(f"{batch:5}  {length:6}  {tokens:7.1e}  {sentences:9.1e}")
        agree = agree and tokens <= TOLERANCE and sentences <= TOLERANCE

    inputs = tokenize(tokenizer, SENTENCES, 32)
    embeddings = embed(run_tempra(library, inputs, folder), inputs)
    print(f'\nSimilarity to "{SENTENCES[0]}"')
    scores = zip(embeddings[1:] @ embeddings[0], SENTENCES[1:], strict=True)
    for score, sentence in sorted(scores, reverse=True):
        print(f"{score:5.2f}  {sentence}")
    if not agree:
        sys.exit(f"Tempra and ONNX Runtime differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
