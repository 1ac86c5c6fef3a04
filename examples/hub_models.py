"""Holds trained text, speech and image models against ONNX Runtime, each from one build."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from common import ROOT, Array, download, run_tempra_outputs, tempra

# A share of the largest magnitude in ONNX Runtime's output.
TOLERANCE = 1e-3
PROMPT = "The first program that I ever wrote was"
NEW_TOKENS = 12
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = ["həlˈoʊ.", "ðə kˈæt slˈiːps ɪnðə sˈʌn."]  # noqa: RUF001

# What was compared, Tempra's value, and ONNX Runtime's.
Comparisons = Iterator[tuple[str, Array, Array]]


class Pair:
    """One model, as a library built by Tempra and as an ONNX Runtime session."""

    def __init__(self, model: Path, folder: Path) -> None:
        tempra("compile", model, "-o", folder, "--name", "model", "--shared")
        self.folder = folder
        self.session = onnxruntime.InferenceSession(model)

    def ours(self, inputs: dict[str, Array]) -> list[Array]:
        count = len(self.session.get_outputs())
        return run_tempra_outputs(self.folder / "model.so", inputs, self.folder, count)

    def theirs(self, inputs: dict[str, Array]) -> list[Array]:
        return list(self.session.run(None, inputs))


def exported(folder: Path) -> Path:
    """Exports the model that the folder is named for, unless an earlier run has."""
    model = folder / "export" / "model.onnx"
    if not model.exists():
        import hub_exports  # PyTorch takes seconds to import.

        hub_exports.export(folder.name, model)
    return model


def distilgpt2(folder: Path) -> Comparisons:
    """Each side generates greedily from its own tokens and its own cache, which starts empty."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download("distilbert/distilgpt2", "tokenizer.json")))
    pair = Pair(exported(folder), folder)
    prompt = tokenizer.encode(PROMPT).ids
    pasts = pair.session.get_inputs()[2:]

    def generate(run: Callable[[dict[str, Array]], list[Array]]) -> tuple[Array, Array, Array]:
        cache = [np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32) for past in pasts]
        tokens, scores = list(prompt), []
        for _ in range(NEW_TOKENS):
            logits, *cache = run(
                {
                    "input_ids": np.array([tokens[cache[0].shape[2] :]], np.int64),
                    "attention_mask": np.ones((1, len(tokens)), np.int64),
                    **{past.name: value for past, value in zip(pasts, cache, strict=True)},
                }
            )
            scores.append(logits[0])
            tokens.append(int(logits[0, -1].argmax()))
        return np.array(tokens), np.concatenate(scores), np.stack(cache)

    ours, theirs = generate(pair.ours), generate(pair.theirs)
    print(json.dumps(tokenizer.decode(ours[0].tolist())))
    yield from zip(["tokens", "logits", "cache"], ours, theirs, strict=True)


def whisper(folder: Path) -> Comparisons:
    from transformers import WhisperFeatureExtractor

    settings = download("openai/whisper-tiny", "preprocessor_config.json")
    extractor = WhisperFeatureExtractor.from_json_file(settings)
    seconds = np.arange(5 * 16000) / 16000
    chirp = np.sin(2 * np.pi * (200 + 300 * seconds) * seconds)
    inputs = {"features": extractor(chirp, sampling_rate=16000, return_tensors="np").input_features}
    pair = Pair(exported(folder), folder)
    yield "states", pair.ours(inputs)[0], pair.theirs(inputs)[0]


def vit(folder: Path) -> Comparisons:
    from skimage import data, transform

    settings = json.loads(download("google/vit-base-patch16-224", "config.json").read_text())
    pair = Pair(exported(folder), folder)
    cat = transform.resize(data.chelsea(), (224, 224)).transpose(2, 0, 1) * 2 - 1
    for photos in [cat], [cat[:, ::-1], cat[:, :, ::-1]]:
        inputs = {"pixels": np.array(photos, np.float32)}
        ours = pair.ours(inputs)[0]
        if len(photos) == 1:
            print(json.dumps(settings["id2label"][str(ours.argmax())]))
        yield f"logits, batch {len(photos)}", ours, pair.theirs(inputs)[0]


def piper(folder: Path) -> Comparisons:
    """The noise scales are zero, since the two sides draw different random numbers."""
    settings = download("rhasspy/piper-voices", f"{VOICE}.json")
    codes = json.loads(settings.read_text(encoding="utf-8"))["phoneme_id_map"]
    pair = Pair(download("rhasspy/piper-voices", VOICE), folder)
    for phonemes in PHONEMES:
        ids = [code for symbol in "_".join(f"^{phonemes}$") for code in codes[symbol]]
        inputs: dict[str, Array] = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([0, 1, 0], np.float32),  # Noise, length, and noise in durations.
        }
        ours = pair.ours(inputs)[0]
        yield f"{ours.size} samples", ours, pair.theirs(inputs)[0]


MODELS = {model.__name__: model for model in (distilgpt2, whisper, vit, piper)}


def agrees(label: str, ours: Array, theirs: Array) -> bool:
    if ours.shape != theirs.shape:
        print(f"{label:18} shape {ours.shape}, against {theirs.shape}")
        return False
    difference, largest = np.abs(ours - theirs).max(), np.abs(theirs).max()
    print(f"{label:18} largest difference {difference:7.1e}, largest value {largest:.3g}")
    return bool(difference <= (TOLERANCE * largest if ours.dtype.kind == "f" else 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("-o", type=Path, default=ROOT / "build" / "hub_models", metavar="DIR")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"no model is called {unknown[0]}: choose from {', '.join(MODELS)}")

    failed = []
    for name in arguments.models or MODELS:
        print(f"== {name}", flush=True)
        results = [agrees(*comparison) for comparison in MODELS[name](arguments.o / name)]
        if not all(results):
            failed.append(name)
    if failed:
        sys.exit(f"Tempra and ONNX Runtime differ on {', '.join(failed)}")


if __name__ == "__main__":
    main()
