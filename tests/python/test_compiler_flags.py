"""Generated code under the flags that users' own builds bring."""

import platform
import subprocess

import pytest
from cli_support import ROOT, tempra

FLAGS = ["-O0", "-Og", "-Os", "-O2 -fsanitize=undefined", "-O2 -fsanitize=address"]


def predictions(folder, flags):
    demo = ROOT / "examples" / "digits"
    command = ["gcc", *flags.split(), "-Wall", "-Wextra", "-Werror", "-I.", "digits.c"]
    subprocess.run([*command, demo / "main.c", "-lm"], cwd=folder, check=True)
    done = subprocess.run(
        ["./a.out", demo / "held_out.txt"], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout


@pytest.mark.parametrize("flags", FLAGS)
def test_the_demo_reads_as_many_digits_under_other_flags(tmp_path, flags):
    tempra(tmp_path, "compile", ROOT / "examples/digits/digits.onnx", "-o", ".")
    assert "184 of 200" in predictions(tmp_path, flags)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
def test_avx2_code_assembles_where_the_build_allows_avx512(tmp_path):
    model = ROOT / "examples/digits/digits.onnx"
    tempra(tmp_path, "compile", model, "-o", ".", "--target", "x86-64-v3")
    # With the lower registers taken, the compiler must choose among the upper ones if it may.
    taken = [f"-ffixed-xmm{number}" for number in range(4, 16)]
    command = ["gcc", "-O2", "-march=skylake-avx512", *taken, "-c", "digits.c"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
