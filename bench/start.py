"""Print how long sessions take to open, beside onnxruntime's. Each opens in a process of its own.

usage: start.py MODEL...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The peak of resident memory is that of this program alone, unlike getrusage()'s.
OPEN = """
import re, sys, time
import {package}
start = time.perf_counter()
session = {package}.InferenceSession(sys.argv[1])
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def open_once(package: str, model: str) -> tuple[float, float]:
    """Seconds, and the process's peak in megabytes."""
    command = [sys.executable, "-c", OPEN.format(package=package), model]
    seconds, peak = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), int(peak) * 1024 / 1e6


def main(*models: str) -> None:
    print("| Model | First start | From the cache | ONNX Runtime | Lead | Peak | ONNX Runtime's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for model in models:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TEMPRA_CACHE_DIR"] = cache
            first, _ = open_once("tempra", model)
            ours, peak = min(open_once("tempra", model) for _ in range(3))
        theirs, their_peak = min(open_once("onnxruntime", model) for _ in range(3))
        path = Path(model)
        name = path.parent.name if path.stem == "model" else path.stem
        print(
            f"| {name} | {first:.1f} s | {ours * 1e3:.1f} ms | {theirs * 1e3:,.0f} ms"
            f" | {theirs / ours:.0f} | {peak:.0f} MB | {their_peak:,.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
