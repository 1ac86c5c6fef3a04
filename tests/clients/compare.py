"""Runs each client in two processes, one with onnxruntime and one with Tempra, and compares them.

usage: compare.py FOLDER [CLIENT...]

FOLDER keeps the models that have to be exported first.
"""

import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from uses import CLIENTS


def run_client(name, folder, replace):
    """Its results, and the modules whose InferenceSession it opened."""
    if replace:
        import tempra

        tempra.replace_onnxruntime()
    import onnxruntime

    opened, original = set(), onnxruntime.InferenceSession.__init__

    def noting(self, *arguments, **keywords):
        opened.add(original.__module__.partition(".")[0])
        original(self, *arguments, **keywords)

    onnxruntime.InferenceSession.__init__ = noting
    results = CLIENTS[name].use(folder)
    assert opened == {"tempra" if replace else "onnxruntime"}, f"it opened sessions of {opened}"
    return {key: np.asarray(value) for key, value in results.items()}


def in_a_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run_client, *arguments).result()


def compare(name, folder):
    """Returns the largest difference, relative to its result's largest value."""
    expected, found = (in_a_process(name, folder, replace) for replace in (False, True))
    largest = 0
    for key, value in expected.items():
        assert value.size, f"{key} is empty"
        if value.dtype.kind != "f":
            np.testing.assert_array_equal(found[key], value, key, strict=True)
            continue
        scale = np.abs(value).max()
        np.testing.assert_allclose(
            found[key], value, 0, CLIENTS[name].tolerance * scale, False, key, strict=True
        )
        largest = max(largest, np.abs(found[key] - value).max() / scale)
    return largest


def main(folder, *names):
    if unknown := set(names) - CLIENTS.keys():
        sys.exit(f"there is no client {min(unknown)}; they are {', '.join(CLIENTS)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    Path(folder).mkdir(parents=True, exist_ok=True)
    names, failed = names or CLIENTS, 0
    for name in names:
        start = time.monotonic()
        try:
            verdict = f"agrees within {compare(name, Path(folder)):.1e}"
        except Exception:
            traceback.print_exc()
            verdict, failed = "FAILED", failed + 1
        print(f"{name} {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
