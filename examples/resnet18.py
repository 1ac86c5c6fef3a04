"""Exports a trained ResNet-18, and labels a photo with Tempra and with ONNX Runtime."""

import argparse
import sys
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from common import ROOT, Array, download, run_onnxruntime, run_tempra
from PIL import Image, ImageOps

MODEL = "resnet18.a1_in1k"
TOLERANCE = 1e-4


def best_five(logits: Array) -> list[int]:
    return [int(index) for index in np.argsort(-logits[0])[:5]]


def probabilities(logits: Array) -> Array:
    powers = np.exp(logits[0] - logits.max())
    return np.asarray(powers / powers.sum())


def open_photo(path: Path | None) -> Image.Image:
    if path is None:
        return Image.fromarray(skimage.data.chelsea())
    try:
        return ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except OSError as error:
        sys.exit(f"cannot read the photo: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("-o", type=Path, default=ROOT / "build" / "resnet18", metavar="DIR")
    arguments = parser.parse_args()
    photo = open_photo(arguments.photo)

    weights = download(f"timm/{MODEL}", "model.safetensors")
    network = timm.create_model(MODEL, checkpoint_path=str(weights)).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    image = prepare(photo)[None]
    arguments.o.mkdir(parents=True, exist_ok=True)
    model = arguments.o / "resnet18.onnx"
    torch.onnx.export(
        network, (image,), model, input_names=["image"], output_names=["logits"], verbose=False
    )

    inputs = {"image": image.numpy()}
    ours, theirs = run_tempra(model, inputs, arguments.o), run_onnxruntime(model, inputs)
    labels = timm.data.ImageNetInfo()
    print(" Tempra  ONNX Runtime")
    for index in best_five(ours):
        label = labels.index_to_description(index)
        print(f"{probabilities(ours)[index]:7.2%}  {probabilities(theirs)[index]:12.2%}  {label}")
    difference = np.abs(ours - theirs).max()
    print(f"The largest difference in a logit is {difference:.1e}.")
    if best_five(ours) != best_five(theirs) or not difference <= TOLERANCE:
        sys.exit("Tempra and ONNX Runtime disagree")


if __name__ == "__main__":
    main()
