"""Exports the models of hub_models.py with PyTorch's default exporter, dimensions left free."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import download


class Call(torch.nn.Module):  # type: ignore[misc]
    """Returns only a model's first output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


class Step(torch.nn.Module):  # type: ignore[misc]
    """One step of a language model, with each layer's keys and values as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def load(kind: Any, repository: str) -> Any:
    download(repository, "config.json")
    return kind.from_pretrained(download(repository, "model.safetensors").parent)


def distilgpt2() -> Any:
    model = load(transformers.GPT2LMHeadModel, "distilbert/distilgpt2")
    layers, heads = model.config.n_layer, model.config.n_head
    parts = [f"{part}{layer}" for layer in range(layers) for part in ("key", "value")]
    past = [torch.zeros(2, heads, 5, model.config.n_embd // heads) for _ in parts]
    return torch.onnx.export(
        Step(model).eval(),
        (torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), past),
        input_names=["input_ids", "attention_mask", *(f"past_{part}" for part in parts)],
        output_names=["logits", *(f"present_{part}" for part in parts)],
        dynamic_shapes=(
            {0: "batch", 1: "sequence"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"} for _ in parts],
        ),
        verbose=False,
    )


def with_free_batch(model: Any, name: str, *shape: int) -> Any:
    return torch.onnx.export(
        Call(model).eval(),
        (torch.zeros(2, *shape),),
        input_names=[name],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )


def whisper() -> Any:
    model = load(transformers.WhisperModel, "openai/whisper-tiny")
    return with_free_batch(model.encoder, "features", 80, 3000)


def vit() -> Any:
    model = load(transformers.ViTForImageClassification, "google/vit-base-patch16-224")
    return with_free_batch(model, "pixels", 3, 224, 224)


def export(name: str, path: Path) -> None:
    """Writes the model and its weights. The model comes last, so it is never there half made."""
    program = {"distilgpt2": distilgpt2, "whisper": whisper, "vit": vit}[name]()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        program.save(Path(folder) / path.name, external_data=True)
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
            file.replace(path.parent / file.name)
