"""Generate greedily from a language model on a GPU target and on the CPU, and compare the tokens.

usage: gpu_tokens.py FOLDER [TARGET [COUNT]]
FOLDER has model.onnx and tokenizer.json, as those that bench/language.sh exports do.
needs: tempra, tokenizers
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import tempra
from tokenizers import Tokenizer

PROMPT = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n"


def generate(model: Path, prompt: list[int], count: int, **options: Any) -> tuple[list[int], Any]:
    """Returns the tokens, and the logits from which each was chosen."""
    session = tempra.InferenceSession(model, state={"past_key_values.*": "present.*"}, **options)
    stream, names = session.stream(), [port.name for port in session.get_inputs()]
    tokens, fresh, rows = list(prompt), len(prompt), []
    started = time.perf_counter()
    for _ in range(count):
        feed = {
            "input_ids": np.array([tokens[-fresh:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens), dtype=np.int64)[None, -fresh:],
        }
        (logits,) = stream.run(["logits"], {name: feed[name] for name in names})
        rows.append(logits[0, -1])
        tokens.append(int(rows[-1].argmax()))
        fresh = 1
    print(f"{options}: {time.perf_counter() - started:.1f} s")
    return tokens[len(prompt) :], np.stack(rows)


def main(folder: str, target: str = "opencl", count: str = "64") -> int:
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    model, prompt = Path(folder, "model.onnx"), tokenizer.encode(PROMPT).ids
    tokens, logits = generate(model, prompt, int(count), target=target)
    print(repr(tokenizer.decode(tokens)))
    # By default a CPU rounds the products' inputs where the model allows it, which a GPU does not.
    for optimise in True, False:
        wanted, exact = generate(model, prompt, int(count), target="native", optimise=optimise)
        same = next((i for i, token in enumerate(tokens) if token != wanted[i]), len(tokens))
        gap = np.abs(logits - exact)[: same + 1].max()
        print(f"the first {same} of {count} tokens are the same; logits differ by up to {gap:.2g}")
    return int(same < len(tokens))


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
