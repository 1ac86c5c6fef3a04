"""Libraries that use onnxruntime, called as a user would. None of this knows of Tempra.

Each function returns its results by name. Floats may differ by the client's tolerance times the
result's largest value, and all else must be equal.
"""

import gzip
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Hello!", "Compilers read models."]
ROOT = Path(__file__).parents[2]


class Client(NamedTuple):
    use: Callable[[Path], dict]
    tolerance: float = 1e-4


def exported(folder, model, task):
    path = folder / model.replace("/", "--")
    if not path.exists():
        unfinished = folder / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        exporter = [sys.executable, "-m", "optimum.exporters.onnx", "-m", model, "--task", task]
        subprocess.run([*exporter, "--library", "transformers", unfinished], check=True)
        unfinished.rename(path)
    return path


def use_magika(folder):
    from magika import Magika

    files = [(ROOT / name).read_bytes() for name in ("README.md", "include/tempra.h", "Makefile")]
    files += [gzip.compress(files[0], mtime=0), json.dumps(SENTENCES * 9).encode()]
    results = list(map(Magika().identify_bytes, files))
    return {"labels": [str(r.output.label) for r in results], "scores": [r.score for r in results]}


def vowels(rate):
    """Two bursts of something like speech, between silences."""
    time = np.arange(2 * rate) / rate
    phase = 2 * np.pi * np.cumsum(125 + 25 * np.sin(2 * np.pi * 1.3 * time)) / rate
    glide = np.sin(2 * np.pi * 2.1 * time)
    formants = (550 + 250 * glide, 1500 - 500 * glide, 2600)
    voice = sum(
        np.sin(k * phase) / k / (1 + ((125 * k - formant) / 110) ** 2)
        for k in range(1, 28)
        for formant in formants
    )
    burst = voice * np.abs(np.sin(2 * np.pi * 2 * time))
    audio = np.concatenate([np.zeros(rate), burst, np.zeros(3 * rate), burst, np.zeros(rate)])
    return (audio + np.random.default_rng(0).normal(0, 1e-3, audio.size)).astype(np.float32)


def use_faster_whisper(folder):
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = vowels(16000)
    return {
        "spans": [(span["start"], span["end"]) for span in get_speech_timestamps(audio)],
        "probabilities": get_vad_model()(audio[: audio.size // 512 * 512]),
    }


def use_rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (720, 200), "white")
    font = ImageFont.load_default(32)
    ImageDraw.Draw(image).multiline_text((20, 20), "\n".join(SENTENCES), "black", font, spacing=24)
    result = RapidOCR()(np.asarray(image))
    return {"texts": result.txts, "boxes": result.boxes, "scores": result.scores}


def use_fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    return {"embeddings": list(TextEmbedding(name, str(folder / "fastembed")).embed(SENTENCES))}


def use_sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    path = exported(folder, "sentence-transformers/all-MiniLM-L6-v2", "feature-extraction")
    return {"embeddings": SentenceTransformer(str(path), backend="onnx").encode(SENTENCES)}


def use_optimum_text(folder):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    path = exported(folder, "distilbert/distilgpt2", "text-generation-with-past")
    tokenizer = AutoTokenizer.from_pretrained(path, padding_side="left", pad_token="<|endoftext|>")
    prompts, results = tokenizer(SENTENCES, padding=True, return_tensors="pt"), {}
    for binds in (False, True):
        model = ORTModelForCausalLM.from_pretrained(path, use_io_binding=binds)
        results[f"tokens, {binds=}"] = model.generate(**prompts, max_new_tokens=16, do_sample=False)
        results[f"logits, {binds=}"] = model(**tokenizer(SENTENCES[0], return_tensors="pt")).logits
    return results


def piper_speech(text):
    """Without noise, since the two runtimes draw different random numbers."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    paths = [hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")]
    chunks = PiperVoice.load(*paths).synthesize(
        text, SynthesisConfig(noise_scale=0, noise_w_scale=0)
    )
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def use_piper(folder):
    return {"audio": piper_speech(" ".join(SENTENCES))}


def use_optimum_whisper(folder):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from scipy.signal import resample_poly
    from transformers import AutoProcessor

    path = exported(folder, "openai/whisper-tiny", "automatic-speech-recognition-with-past")
    speech = folder / "speech.npy"
    if not speech.exists():
        np.save(speech, resample_poly(piper_speech(SENTENCES[0]), 16000, 22050))
    processor, results = AutoProcessor.from_pretrained(path), {}
    features = processor(np.load(speech), sampling_rate=16000, return_tensors="pt").input_features
    for merged, binds in ((True, False), (True, True), (False, False)):
        model = ORTModelForSpeechSeq2Seq.from_pretrained(
            path, use_merged=merged, use_io_binding=binds
        )
        tokens = model.generate(features, language="en")
        (text,) = processor.batch_decode(tokens)
        assert "brown fox" in text, text
        results[f"text, {merged=}, {binds=}"] = text
        results[f"logits, {merged=}, {binds=}"] = model(features, decoder_input_ids=tokens).logits
    return results


def steadied(path, copy):
    """Kokoro feeds the phase of a spectrum to its last layers, even where the magnitude is mere
    rounding noise. onnxruntime's own levels of optimisation then give different samples. The copy
    feeds magnitude * sin(phase) instead, which is continuous and still needs every node."""
    import onnx

    model = onnx.load(path)
    nodes, name = model.graph.node, "/decoder/decoder/generator/Concat_3_output_0"
    place = next(i for i, node in enumerate(nodes) if name in node.output)
    magnitude, phase = nodes[place].input
    nodes[place].input[1] = "steady"
    nodes.insert(place, onnx.helper.make_node("Mul", [magnitude, "sine"], ["steady"]))
    nodes.insert(place, onnx.helper.make_node("Sin", [phase], ["sine"]))
    unfinished = copy.with_suffix(".unfinished")
    unfinished.write_bytes(model.SerializeToString())
    unfinished.rename(copy)


def use_kokoro(folder):
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro

    model, voices = folder / "kokoro.onnx", folder / "voices.npz"
    if not model.exists():
        steadied(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), model)
    # The voices come apart from the model, and any vector of styles exercises it.
    np.savez(voices, seeded=np.random.default_rng(0).normal(0, 0.02, (510, 1, 256)).astype("f"))
    audio, _ = Kokoro(str(model), str(voices)).create(SENTENCES[0], "seeded", trim=False)
    return {"audio": audio}


CLIENTS = {
    "magika": Client(use_magika),
    "faster-whisper": Client(use_faster_whisper),
    "rapidocr": Client(use_rapidocr),
    "fastembed": Client(use_fastembed),
    "sentence-transformers": Client(use_sentence_transformers),
    "optimum-text": Client(use_optimum_text),
    "optimum-whisper": Client(use_optimum_whisper),
    "piper": Client(use_piper, 1e-3),
    # Its pitch is summed into a phase, so onnxruntime's levels differ by up to 2.7e-2.
    "kokoro": Client(use_kokoro, 3e-2),
}
