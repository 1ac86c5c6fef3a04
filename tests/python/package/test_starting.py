"""A cached session reads no weights yet notices any change, and a first build is shared out."""

import mmap
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from cli_support import PROGRAM
from graph_support import noise, parse, reference
from onnx import numpy_helper
from package_support import FOLDER, import_package

tempra = import_package()

ROWS = 1 << 21
MARK = np.float32(12345.678)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPRA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def save_table(folder, external=False, rows=ROWS):
    """Returns the model, the file that holds the marked weight, and its place in that."""
    model = parse("g (int64[1] i) => (y) { y = Gather(table, i) }")
    table = np.arange(rows, dtype=np.float32)
    table[ROWS // 2] = MARK
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="m.data")
    file = folder / ("m.data" if external else "m.onnx")
    return folder / "m.onnx", file, file.read_bytes().index(MARK.tobytes())


def marked(path):
    return tempra.InferenceSession(path).run(None, {"i": np.array([ROWS // 2])})[0][0]


@pytest.mark.parametrize("external", [False, True])
def test_a_write_is_noticed_though_size_and_date_stay(tmp_path, external):
    path, file, place = save_table(tmp_path, external)
    assert marked(path) == MARK
    before = file.stat()
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapping:
        # The second write finds its page already mapped for writing.
        for value in np.float32([1, 2]):
            mapping[place : place + 4] = value.tobytes()
            if value == 1:
                os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
            assert marked(path) == value


def test_a_file_that_was_written_and_removed_leaves_no_wrong_build_in_the_cache(tmp_path):
    model = parse("g (int64[n] i, int64[n] j) => (y) { y = Gather(table, j) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(1 << 19, MARK), "table"))
    data, path = model.SerializeToString(), tmp_path / "m.onnx"
    path.write_bytes(data)
    session = tempra.InferenceSession(path)
    path.write_bytes(data.replace(MARK.tobytes(), bytes(4)))
    path.unlink()
    inputs = {"i": np.array([0, 0]), "j": np.array([0])}  # These need a second build.
    session.run(None, inputs)
    assert tempra.InferenceSession(data).run(None, inputs)[0] == MARK


def test_a_copy_finds_the_same_build(tmp_path):
    path, _, _ = save_table(tmp_path)
    assert marked(path) == MARK
    libraries = [p for p in tmp_path.rglob("product") if p.stat().st_size > 1000]
    assert marked(shutil.copy(path, tmp_path / "copy.onnx")) == MARK
    assert {p for p in tmp_path.rglob("product") if p.stat().st_size > 1000} == set(libraries)


@pytest.mark.parametrize("damage", ["written", "cut short"])
def test_damaged_weights_in_the_cache_are_rebuilt(tmp_path, cache, damage):
    path, _, _ = save_table(tmp_path)
    assert marked(path) == MARK
    weights = max(cache.rglob("product"), key=lambda p: p.stat().st_size)
    before = weights.stat()
    if damage == "written":
        weights.write_bytes(weights.read_bytes().replace(MARK.tobytes(), bytes(4)))
    else:
        os.truncate(weights, 4096)
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert marked(path) == MARK


def test_a_cached_session_leaves_the_weights_unread(tmp_path):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip()
    if kind not in ("ext2/ext3", "xfs", "btrfs", "f2fs", "zfs", "overlayfs"):
        pytest.skip(f"models on {kind} are hashed at every start")
    path, _, _ = save_table(tmp_path, rows=8 * ROWS)
    assert marked(path) == MARK
    program = """import re, sys, tempra
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
tempra.InferenceSession(sys.argv[1])
print(peak() - before)"""
    environment = {**os.environ, "PYTHONPATH": str(FOLDER)}
    growth = subprocess.check_output([sys.executable, "-c", program, path], env=environment)
    assert int(growth) < path.stat().st_size / 4


def many_kernels():
    """Each scan is a kernel of its own."""
    steps = " ".join(f"a{i} = Pad(x{i}, pads) x{i + 1} = CumSum(a{i}, axis)" for i in range(10))
    return parse(f"""g (float[n, 1] x0) => (x10)
                     <int64[4] pads = {{0, 0, 0, 1}}, int64 axis = {{0}}> {{ {steps} }}""")


def write_compiler(folder, first_line):
    script = folder / "compiler"
    script.write_text(f'#!/bin/sh\necho "$*" >>"{folder}/calls"\n{first_line}\nexec cc "$@"\n')
    script.chmod(0o700)
    return str(script)


@pytest.mark.parametrize("refuses_objects", [False, True])
def test_many_kernels_are_built_in_units(tmp_path, refuses_objects):
    refusal = 'case "$*" in *" -c "*) exit 1 ;; esac' if refuses_objects else ""
    model, x = many_kernels(), noise(5, 1)
    session = tempra.InferenceSession(model, cc=write_compiler(tmp_path, refusal))
    np.testing.assert_allclose(session.run(None, {"x0": x}), reference(model, [x]), rtol=1e-5)
    *units, last = (tmp_path / "calls").read_text().splitlines()
    assert units
    assert all("-DTEMPRA_UNIT=" in call for call in units)
    assert ("unit-1.o" in last) != refuses_objects


def test_an_interrupted_link_does_not_start_the_build_again(tmp_path):
    compiler = write_compiler(tmp_path, 'case "$*" in *" -c "*) exit 0 ;; *) kill $$ ;; esac')
    with pytest.raises(tempra.BuildError, match="killed by signal 15"):
        tempra.InferenceSession(many_kernels(), cc=compiler)
    assert "unit-1.o" in (tmp_path / "calls").read_text().splitlines()[-1]


def on_terminal(command, **options):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "PYTHONPATH": str(FOLDER)}
    subprocess.run(command, stderr=theirs, env=environment, check=True, **options)
    os.write(theirs, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return shown.removesuffix(b"end")


@pytest.mark.parametrize("caller", ["python", "program"])
def test_a_long_build_shows_progress_on_a_terminal_and_clears_it(tmp_path, caller):
    onnx.save(parse("g (float[2] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", noise(2))
    compiler = write_compiler(tmp_path, "sleep 1.2")
    program = f"import tempra; tempra.InferenceSession('m.onnx', cc={compiler!r})"
    command = {
        "python": [sys.executable, "-c", program],
        "program": [PROGRAM, "run", "m.onnx", "x.npy", "--cc", compiler],
    }[caller]
    shown = on_terminal(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
    assert b"building the model" in shown
    assert shown.endswith(b"\r\033[K")
    assert on_terminal(command, cwd=tmp_path, stdout=subprocess.DEVNULL) == b""
