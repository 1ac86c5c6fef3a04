"""Chat with SmolLM2: tokenise each line that is typed, and stream the text of generate.c's reply.

usage: chat.py FOLDER
FOLDER is the one that build.sh has filled.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

START, END = "<|im_start|>", "<|im_end|>"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def reply(output: IO[str]) -> Iterator[int]:
    word = ""
    while (character := output.read(1)) != "\n":
        if not character:
            raise SystemExit(1)  # The program has said why.
        word += character
        if character == " ":
            yield int(word)
            word = ""


class Vocabulary:
    """Hides how tokenizers 1.0 differs from the earlier one that the exporter needs."""

    def __init__(self, path: Path):
        self.tokenizer = Tokenizer.from_file(str(path))
        self.is_compiled = hasattr(self.tokenizer, "compile")
        if self.is_compiled:
            self.tokenizer = self.tokenizer.compile()
        else:
            self.tokenizer.encode_special_tokens = True

    def encode(self, text: str) -> Any:
        """What the user types is only ever text, even if it spells a special token."""
        options = {"encode_special_tokens": True} if self.is_compiled else {}
        return self.tokenizer.encode(text, **options).ids

    def decoder(self) -> Callable[[int], Any]:
        """It gives None until a character is complete."""
        if self.is_compiled:
            return partial(DecodeStream(self.tokenizer, skip_special_tokens=True).step)
        return partial(DecodeStream(skip_special_tokens=True).step, self.tokenizer)


def main(folder: str) -> None:
    vocabulary = Vocabulary(Path(folder, "tokenizer.json"))
    start, end = map(vocabulary.tokenizer.token_to_id, (START, END))

    def message(role: str, text: str = "") -> list[int]:
        return [start, *vocabulary.encode(f"{role}\n{text}")]

    closing = [end, *vocabulary.encode("\n")]
    pending = message("system", SYSTEM)
    command = [Path(folder, "generate").resolve()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as c:
        assert c.stdout is not None
        for line in sys.stdin:
            tokens = pending + closing + message("user", line.strip()) + closing
            print(*tokens, *message("assistant"), file=c.stdin, flush=True)
            decode = vocabulary.decoder()
            for token in reply(c.stdout):
                print(decode(token) or "", end="", flush=True)
                pending = [] if token == end else [token]
            print()


if __name__ == "__main__":
    main(*sys.argv[1:])
