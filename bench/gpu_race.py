"""Race Tempra's CUDA against PyTorch, and print a table. gpu.py runs this.

Both sides compute in float32 without TF32, on tensors that are already on the device, and are timed
as replays of a CUDA graph. PyTorch has its batch normalisations folded, as Tempra does, lets cuDNN
try its algorithms, and is given the faster of its two layouts.
"""

import argparse
import copy
import ctypes
import os
import shlex
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from make_zoo import NETWORKS
from torch.fx.experimental.optimization import fuse

ROUNDS, SECONDS_IN_ROUND = 7, 0.03
TOLERANCE = 1e-3  # Of the largest output.

SHIM = """#include "net.h"
static net_context context;
extern "C" size_t race_workspace_bytes() { return NET_WORKSPACE_BYTES; }
extern "C" int race_load(const void *weights, void *workspace) {
    context.weights = weights;
    context.workspace = workspace;
    context.workspace_bytes = NET_WORKSPACE_BYTES;
    return net_load(&context);
}
extern "C" int race_run(void *stream, const float *x, float *y) {
    context.stream = (cudaStream_t)stream;
    return net_run(&context, x, y);
}
extern "C" const char *race_log() { return context.loaded.log; }
extern "C" void race_unload() { net_unload(&context); }
"""


def export(name: str, path: Path) -> torch.nn.Module:
    make, shape = NETWORKS[name]
    torch.manual_seed(0)
    model = make().eval()
    torch.onnx.export(
        model, (torch.randn(shape),), str(path), input_names=["x"], output_names=["y"],
        opset_version=17, dynamo=False, dynamic_axes={"x": {0: "batch"}},
    )  # fmt: skip
    return fuse(model) if len(shape) == 4 else model


def build(options: argparse.Namespace, name: str, batch: int, architecture: str) -> Path:
    folder: Path = options.folder / f"{name}_{batch}"
    flags = "--target", "cuda", "--weights", "file", "--name", "net", "--dim", f"batch={batch}"
    compile_model = [options.tempra, "compile", options.folder / f"{name}.onnx", "-o", folder]
    subprocess.run([*compile_model, *flags], check=True, capture_output=True, text=True)
    (folder / "shim.cu").write_text(SHIM)
    nvcc = [*shlex.split(options.nvcc), "-O2", architecture, "-shared", "-Xcompiler", "-fPIC"]
    files = "-Xlinker", "-Bsymbolic", "net.cu", "shim.cu", "-o", "net.so"
    subprocess.run([*nvcc, *files], cwd=folder, check=True, capture_output=True, text=True)
    return folder


class Compiled:
    """Tempra's code for one model, on PyTorch's tensors and its current stream."""

    def __init__(self, folder: Path, x: torch.Tensor, like: torch.Tensor):
        self.library = ctypes.CDLL(str(folder / "net.so"))
        self.library.race_workspace_bytes.restype = ctypes.c_size_t
        self.library.race_log.restype = ctypes.c_char_p
        self.x, self.y = x, torch.full(like.shape, torch.nan, device=x.device)
        self.workspace = x.new_empty(self.library.race_workspace_bytes(), dtype=torch.uint8)
        stored = bytearray((folder / "net.weights").read_bytes())
        weights = torch.frombuffer(stored, dtype=torch.uint8).clone()  # This aligns them.
        self.call("race_load", weights.data_ptr(), self.workspace.data_ptr())

    def call(self, function: str, *addresses: int) -> None:
        status = getattr(self.library, function)(*map(ctypes.c_void_p, addresses))
        if status:
            raise RuntimeError(f"status {status}: {self.library.race_log().decode()}")

    def run(self) -> None:
        stream = torch.cuda.current_stream().cuda_stream if self.x.is_cuda else 0
        self.call("race_run", stream, self.x.data_ptr(), self.y.data_ptr())


def captured(run: Callable[[], object], on_gpu: bool) -> Callable[[], object]:
    if not on_gpu:
        return run
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    replay: Callable[[], object] = graph.replay
    return replay


def median_seconds(runs: list[Callable[[], object]], on_gpu: bool) -> list[float]:
    """They take turns, so that a change of the clock meets them all."""

    def measure(run: Callable[[], object], count: int) -> float:
        wait = torch.cuda.synchronize if on_gpu else lambda: None
        wait()
        started = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - started) / count

    counts = [int(SECONDS_IN_ROUND / measure(run, 2)) + 1 for run in runs]
    rounds = [list(map(measure, runs, counts)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def race(folder: Path, model: torch.nn.Module, x: torch.Tensor) -> tuple[float, float, float]:
    """Returns Tempra's seconds, PyTorch's, and the difference of their outputs."""
    model = model.to(x.device)
    peers: list[Callable[[], object]] = [lambda: model(x)]
    if x.dim() == 4:
        layout = {"memory_format": torch.channels_last}
        turned, pixels = copy.deepcopy(model).to(**layout), x.contiguous(**layout)
        peers.append(lambda: turned(pixels))
    expected = model(x)
    compiled = Compiled(folder, x, expected)
    runs = [captured(run, x.is_cuda) for run in (compiled.run, *peers)]
    compiled.y.fill_(torch.nan)  # So that the outputs are those of a replay.
    ours, *theirs = median_seconds(runs, x.is_cuda)
    difference = float((compiled.y - expected).abs().max() / expected.abs().max())
    compiled.library.race_unload()
    return ours, min(theirs), difference


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tempra", type=Path)
    parser.add_argument("nvcc")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", required=True, choices=NETWORKS)
    parser.add_argument("--batches", nargs="+", required=True, type=int)
    parser.add_argument("--stand-in", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    on_gpu = torch.cuda.is_available() and not options.stand_in
    major, minor = torch.cuda.get_device_capability() if on_gpu else (9, 0)
    print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")

    # Every build ends before any timing begins, since a busy host launches late.
    models, builds = {}, {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name in options.models:
            models[name] = export(name, options.folder / f"{name}.onnx")
            for batch in options.batches:
                flag = f"-arch=sm_{major}{minor}"
                builds[name, batch] = pool.submit(build, options, name, batch, flag)

    print("| Model | Batch | Tempra, ms | PyTorch, ms | Speed ratio | Difference | Outputs |")
    print("|---|---|---|---|---|---|---|")
    agreed = 0
    # Small batches come first, in case time runs out.
    for (name, batch), built in sorted(builds.items(), key=lambda item: item[0][1]):
        try:
            folder, cells = built.result(), "| | | | built, not run"
            if on_gpu or options.stand_in:
                x = torch.rand(batch, *NETWORKS[name][1][1:]) * 2 - 1
                ours, theirs, gap = race(folder, models[name], x.cuda() if on_gpu else x)
                agreed += gap <= TOLERANCE
                cells = f"{1e3 * ours:.3f} | {1e3 * theirs:.3f} | {theirs / ours:.2f} | {gap:.1e}"
                cells += " | agree" if gap <= TOLERANCE else " | DIFFER"
        except (subprocess.CalledProcessError, RuntimeError) as error:
            print(f"{name} at batch {batch}: {getattr(error, 'stderr', error)}")
            cells = "| | | | FAILED"
        print(f"| {name} | {batch} | {cells} |")
    return int(agreed < len(builds))


if __name__ == "__main__":
    sys.exit(main())
