"""What the tests of GPU targets need from this machine, and their checks of whole models."""

import os
import platform
import re
import shutil
import subprocess

import onnx
import onnxruntime
import pytest
from cli_support import ROOT, runs, tempra

MOCK = ROOT / "tests/kernels/cuda/mock_nvcc"
STRICT_OPENCL = "--cc", f"cc -include '{ROOT}/tests/kernels/opencl_strict.h'"


def need_opencl():
    if not runs("opencl"):
        pytest.skip("needs OpenCL: tools/packages.sh targets")


def need_oclgrind():
    need_opencl()
    if not shutil.which("oclgrind"):
        pytest.skip("needs Oclgrind: tools/packages.sh targets")


def kernels_of(folder, model, *flags):
    """The OpenCL C that a model's source holds."""
    tempra(folder, "compile", model, "--target", "opencl", "--name", "cl", "-o", "cl", *flags)
    text = (folder / "cl/cl.c").read_text().split("kernel_source[] = {")[1].split("\n\n")[0]
    strings = re.findall(r'^    "(.*)"(?:,|};)$', text, re.MULTILINE)
    return "".join(strings).encode().decode("unicode_escape")


def need_nvcc():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")


def need_mock():
    if not shutil.which("g++") or platform.machine() != "x86_64":
        pytest.skip("the stand-in for CUDA needs g++ on x86-64")


def assert_nvcc_is_content(folder, model, *flags):
    """No warning, and no register spilt, for sm_80 and sm_90."""
    tempra(folder, "compile", model, "--target", "cuda", "--name", "net", "-o", "cuda", *flags)
    architectures = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    strict = ["-Werror=all-warnings", "-Xptxas=-warn-spills", "-Xcompiler=-Wall,-Wextra"]
    command = ["nvcc", "-O2", "--threads=2", *architectures, *strict, "-Icuda", "-c", "cuda/net.cu"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def save_case(folder, model, *input_sets):
    """A case in ONNX's layout. Inputs are dicts, in the model's order."""
    folder.mkdir()
    onnx.save(onnx.load(os.fspath(model)), folder / "model.onnx")
    peer = onnxruntime.InferenceSession(folder / "model.onnx")
    for number, inputs in enumerate(input_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for role, values in (("input", inputs.values()), ("output", peer.run(None, inputs))):
            for i, value in enumerate(values):
                onnx.save_tensor(onnx.numpy_helper.from_array(value), data / f"{role}_{i}.pb")


def assert_works_on_gpus(folder, model, *input_sets):
    """As far as this machine has their tools."""
    if runs("opencl"):
        save_case(folder / "case", model, *input_sets)
        result = tempra(folder, "test", "case", "--target", "opencl", "--atol", "1e-4")
        assert result.stdout.endswith("1 passed, 0 failed, 0 skipped\n")
    if shutil.which("nvcc"):
        assert_nvcc_is_content(folder, model)
