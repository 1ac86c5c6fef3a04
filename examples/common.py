"""What the examples share: fetching a file from Hugging Face, and running Tempra and its peer."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
TEMPRA = Path(os.environ.get("TEMPRA", ROOT / "build" / "tempra"))
UNAVAILABLE = 77  # The exit status that test runners take for "skipped".

Array = NDArray[Any]


def download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        print(f"cannot download {name} from {repository}: {error}", file=sys.stderr)
        sys.exit(UNAVAILABLE)


def tempra(*arguments: str | Path) -> None:
    if not TEMPRA.exists():
        sys.exit(f"{TEMPRA} does not exist: run `make` first")
    result = subprocess.run([TEMPRA, *arguments], stdout=subprocess.DEVNULL, check=False)
    if result.returncode:
        sys.exit(f"tempra {arguments[0]} failed with status {result.returncode}")


def run_tempra_outputs(
    model: Path, inputs: dict[str, Array], folder: Path, count: int
) -> list[Array]:
    """Returns the first `count` outputs. The model is an ONNX file or a library from --shared."""
    flags = []
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
        flags += ["-i", f"{name}={folder / name}.npy"]
    tempra("run", model, *flags, "-o", folder)
    return [np.load(folder / f"output_{index}.npy") for index in range(count)]


def run_tempra(model: Path, inputs: dict[str, Array], folder: Path) -> Array:
    return run_tempra_outputs(model, inputs, folder, 1)[0]


def run_onnxruntime(model: Path, inputs: dict[str, Array]) -> Array:
    return np.asarray(onnxruntime.InferenceSession(model).run(None, inputs)[0])
