"""The GPU targets on devices that differ: their limits, their architectures and their doubles."""

import re
import shutil

import numpy as np
import onnx
import pytest
from cli_support import ROOT, save_dense, tempra
from generated_support import command
from gpu_support import MOCK, STRICT_OPENCL, kernels_of, need_mock, need_oclgrind, need_opencl
from graph_support import noise, parse
from operator_support import Model

DIGITS = ROOT / "examples/digits/digits.onnx"
OCLGRIND = ROOT / "tests/kernels/run_oclgrind"
OPENCL = "--target", "opencl"
f32 = np.float32


@pytest.fixture(autouse=True)
def without_leak_checks(monkeypatch):
    """PoCL keeps its compiler's memory to the end."""
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")


@pytest.fixture
def m(tmp_path):
    return Model(tmp_path)


@pytest.mark.parametrize(
    ("devices", "flags", "expected"),
    [
        ("89", "", "-arch=sm_86"),  # The stand-in's toolkit ends at 8.6 and 9.0.
        ("120 90", "", "-arch=sm_90"),
        ("90 75", "", "-gencode=arch=compute_75,code=[sm_75,compute_75] -gencode=arch=compute_90,"),
        ("86", " -arch=sm_75", "-arch=sm_75 -O2"),
    ],
)
def test_nvcc_builds_for_the_devices_at_hand(tmp_path_factory, devices, flags, expected):
    need_mock()
    folder = tmp_path_factory.getbasetemp()
    arguments = "targets", "--target", "cuda", "--cc", f"{MOCK}{flags}"
    assert expected in tempra(folder, *arguments, MOCK_DEVICES=devices).stdout.replace("'", "")


def test_the_cache_keeps_architectures_apart(tmp_path):
    need_mock()
    (tmp_path / "nvcc").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/log\nexec {MOCK} "$@"\n')
    (tmp_path / "nvcc").chmod(0o700)
    np.save(tmp_path / "x.npy", noise(1, 64))
    for devices in "80", "90", "80":
        flags = "--target", "cuda", "--cc", tmp_path / "nvcc"
        tempra(tmp_path, "run", DIGITS, "x.npy", *flags, MOCK_DEVICES=devices)
    builds = [line for line in (tmp_path / "log").read_text().splitlines() if "library" in line]
    assert [line.split()[0] for line in builds] == ["-arch=sm_80", "-arch=sm_90"]


def each_kind_of_kernel(m):
    x = m.input(m.normal(1, 17, 9))
    keys = m.node("Transpose", m.input(m.normal(1, 66, 9) / 3), perm=[0, 2, 1])
    scores = m.node("Softmax", m.node("MatMul", x, keys, shown=False), shown=False)
    m.node("MatMul", scores, m.input(m.normal(1, 66, 70)))
    m.node("LogSoftmax", m.input(m.normal(1, 1100)))
    m.node("MatMul", m.input(m.normal(9, 520) / 25), m.normal(520, 10))
    m.node("MaxPool", m.input(m.normal(1, 5, 9, 9)), kernel_shape=[2, 2])
    places = m.input(m.random.integers(0, 7, 100))
    m.node("ScatterElements", m.input(m.normal(7)), places, m.input(m.normal(100)))


def test_a_session_fits_a_small_device(m):
    """Oclgrind enforces the limits that it is given, and reports races and stray accesses."""
    need_oclgrind()
    each_kind_of_kernel(m)
    small = f"'{OCLGRIND}' --max-wgsize 100 --local-mem-size 16384"
    m.check(m.by_onnxruntime(), flags=[*OPENCL, "--runner", small])


def test_what_oclgrind_finds_fails_the_case(tmp_path):
    need_oclgrind()
    # This compiler takes the barriers out of the kernels.
    script = 'for f; do case $f in *model.c) sed -i "s/barrier(CLK[^)]*)//" "$f";; esac; done'
    (tmp_path / "cc").write_text(f'#!/bin/sh\n{script}\nexec cc "$@"\n')
    (tmp_path / "cc").chmod(0o700)
    flags = *OPENCL, "--cc", tmp_path / "cc", "--runner", OCLGRIND
    assert "data race" in tempra(tmp_path, "test", "gemm[3x3x2-f32]", *flags, status=1).stdout


def test_compile_can_be_told_the_limits(m):
    each_kind_of_kernel(m)
    onnx.save(m.proto(), m.folder / "net.onnx")
    for threads, limit in (256, "fp64=1"), (128, "threads=192"), (64, "threads=64"):
        text = kernels_of(m.folder, "net.onnx", "--device-limit", limit)
        assert max(map(int, re.findall(r"^KERNEL\((\d+)", text, re.MULTILINE))) == threads
        assert "/* attention" in text


@pytest.mark.parametrize(
    ("limit", "status", "words"),
    [
        ("threads=32", 1, "allows 32 threads in a group, and the kernels need at least 64"),
        ("shared=1024", 1, "the kernel for Gemm 'y'"),
        ("arguments=32", 1, "bytes of arguments, past the GPU's limit of 32"),
        ("buffer=1000", 1, "'x' needs 2560 bytes, but the largest buffer of the device has 1000"),
        ("fp64=0", 1, "Tan has no GPU form: it needs a function of float64"),
        ("thread=64", 2, "--device-limit takes threads=N"),
        ("threads=0", 2, "--device-limit takes threads=N"),
    ],
)
def test_what_cannot_fit_is_refused_in_words(tmp_path, limit, status, words):
    text = """g (float[20, 32] x, double[3] d) => (float[20, 20] y, double[3] e) {
        [y] y = Gemm <transB = 1> (x, x) e = Tan (d) }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    flags = *OPENCL, "--device-limit", limit, "-o", "."
    assert words in tempra(tmp_path, "compile", "m.onnx", *flags, status=status).stderr


def test_a_library_for_larger_groups_says_how_to_compile_it(tmp_path):
    need_opencl()
    save_dense(tmp_path, 7)
    tempra(tmp_path, "compile", "dense.onnx", *OPENCL, "--shared", "-o", ".")
    small, inputs = {"POCL_MAX_WORK_GROUP_SIZE": "128"}, ("x.npy", "shift.npy")
    refusal = tempra(tmp_path, "run", "dense.so", *inputs, status=1, **small).stderr
    assert "needs 256 threads in a group" in refusal
    assert "--device-limit threads=128" in refusal
    tempra(tmp_path, "run", "dense.onnx", *inputs, *OPENCL, **small)


def test_a_workspace_above_the_largest_buffer_is_named(tmp_path):
    need_opencl()
    text = """g (float[n, 1] x, float[1, n] y) => (float[1, 1] z) <int64 one = {1}> {
        all = Add (x, y) sums = CumSum (all, one) z = ReduceMax (sums) }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", noise(9000, 1))
    np.save(tmp_path / "y.npy", noise(1, 9000))
    arguments = "run", "m.onnx", "x.npy", "y.npy", *OPENCL
    for fixed in [], ["--dim", "n=9000"]:
        refusal = tempra(tmp_path, *arguments, *fixed, status=1, POCL_MEMORY_LIMIT="1").stderr
        assert re.search("the workspace.* the largest buffer of the device has 268435456", refusal)


def test_weights_take_several_buffers_if_one_is_too_small(m):
    need_mock()
    y = m.input(m.normal(1, 40))
    for _ in range(5):
        y = m.node("MatMul", y, m.normal(40, 40) / 6)
    flags = "--target", "cuda", "--device-limit", "buffer=13000"
    m.check(m.by_onnxruntime(), flags=[*flags, "--cc", MOCK])
    tempra(m.folder, "compile", "net.onnx", *flags, "-o", ".")
    sizes = re.findall(r'(\d+),\s+"the weights"', (m.folder / "net.cu").read_text())
    assert sizes == ["12800", "12800", "6400"]


def test_a_context_is_held_for_as_long_as_it_is_used(tmp_path):
    need_opencl()
    save_dense(tmp_path, 7)
    result = tempra(tmp_path, "run", "dense.onnx", "x.npy", "shift.npy", *OPENCL, *STRICT_OPENCL)
    assert result.stderr == ""


def operators_that_had_doubles(m):
    x, whole = m.input(m.normal(1, 2, 5, 7) * 9, None, None, "h"), m.input(np.int32([0, 3, 4, 16]))
    m.node("QuantizeLinear", x, f32(0.1), np.int8(3))
    m.node("Cast", x, to=onnx.TensorProto.INT64)
    m.node("Mod", x, m.input(f32([2.5])), fmod=1)
    m.node("Resize", x, None, None, np.int64([1, 2, 8, 9]), mode="linear")
    m.node("Pow", whole, m.input(f32([2, 19, 1.5, 0.25])))
    m.node("ReduceL2", m.input(np.int32([[3, 4], [5, 12], [7, 1]])), np.int64([1]))
    length = m.node("Size", x, shown=False)
    m.node("HannWindow", length)
    m.node("Dropout", x, m.input(f32(0)), m.input(True))


def test_floats_and_integers_run_on_a_device_without_doubles(m, monkeypatch):
    need_opencl()
    monkeypatch.setenv("STRICT_NO_FP64", "1")
    operators_that_had_doubles(m)
    expected = m.by_onnxruntime()
    drawn = [
        m.node("RandomNormalLike", m.input(m.normal(500))),
        m.node("Multinomial", m.input(m.normal(2, 9)), sample_size=50),
    ]
    on_cpu = m.run("--cc", "cc -O0")
    m.check(expected | {name: on_cpu[name] for name in drawn}, flags=[*OPENCL, *STRICT_OPENCL])
    # Nor does the code need them when nothing is known of the device.
    (m.folder / "net.cl").write_text(kernels_of(m.folder, "net.onnx"))
    if shutil.which("clang"):
        without = "-cl-std=CL1.2", "-Xclang", "-cl-ext=-cl_khr_fp64", "-fsyntax-only", "-Werror"
        command(m.folder, "clang", "--target=spir64", *without, "net.cl")


def test_a_model_of_doubles_emulates_them_or_says_what_is_missing(m, monkeypatch):
    need_opencl()
    x = m.input(np.float64(m.normal(5, 20)) / 3)
    m.node("ReduceSum", m.node("MatMul", x, np.float64(m.normal(20, 6)) / 7))
    onnx.save(m.proto(), m.folder / "net.onnx")
    np.save(m.folder / "x.npy", m.feeds[x])
    tempra(m.folder, "compile", "net.onnx", *OPENCL, *STRICT_OPENCL, "--shared", "-o", ".")
    monkeypatch.setenv("STRICT_NO_FP64", "1")
    assert "lacks cl_khr_fp64" in tempra(m.folder, "run", "net.so", "x.npy", status=1).stderr
    m.check(m.by_onnxruntime(), 1e-13, 1e-13, flags=[*OPENCL, *STRICT_OPENCL])
