"""The GPU targets: entry points, refusals, and kernels that the backend cases are too small for."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from api_support import run_with_api
from cli_support import ROOT, assert_runs, runs, save_dense, tempra
from generated_support import STRICT, command
from gpu_support import MOCK, assert_nvcc_is_content, need_mock, need_nvcc, need_opencl
from graph_support import assert_matches, noise, parse
from package_support import FOLDER, import_package
from random_graphs import write_cases

DIGITS = ROOT / "examples/digits/digits.onnx"
LOOKUP = """g (float[5, 3] table, int64[n] rows) => (float[n, 3] y) {
    [pick] found = Gather (table, rows)
    y = Softmax (found)
}"""


@pytest.fixture(params=["opencl", "cuda"])
def target(request):
    """The flags for a target that runs here. For CUDA that is the stand-in."""
    (need_opencl if request.param == "opencl" else need_mock)()
    return ["--target", request.param, *(["--cc", MOCK] if request.param == "cuda" else [])]


def integers(count, *shape):
    return np.random.default_rng(count).integers(-count, count, shape)


KERNELS = {
    "long-rows-and-columns": (
        """g (float[3, 5000] x, float[700, 45] z)
            => (float[3, 5000] a, float[1, 45] b, int64[700, 1] c) {
            a = LogSoftmax (x)
            b = ReduceMax <axes = [0]> (z)
            c = ArgMax <axis = 1> (z)
        }""",
        [[noise(3, 5000), noise(700, 45)]],
    ),
    "scans": (
        """g (int64[n, m] x) => (int64[n, m] a, int64[n, m] b)
            <int64 down = {0}, int64 across = {1}> {
            a = CumSum (x, down)
            b = CumSum <reverse = 1> (x, across)
        }""",
        [[integers(9, 37, 301)], [integers(9, 1, 1)]],
    ),
    "turned-copy": (
        "g (uint8[2, 33, 70] x) => (uint8[2, 70, 33] y) { y = Transpose <perm = [0, 2, 1]> (x) }",
        [[integers(128, 2, 33, 70).astype(np.uint8)]],
    ),
    "integers-of-32-bits": (
        """g (int8[9, 40] x, int32[40] n) => (int8[9, 40] a, int8[9, 40] b, int32[40] c)
            <float step = {0.05}, float fine = {0.0113}, int8 zero = {3}> {
            real = DequantizeLinear (x, step, zero)
            bent = Tanh (real)
            a = QuantizeLinear (bent, fine, zero)
            square = Mul (n, n)
            c = Sub (square, n)
            shift = DequantizeLinear (c, fine)
            sum = Add (real, shift)
            b = QuantizeLinear (sum, step, zero)
        }""",
        [[integers(128, 9, 40).astype(np.int8), integers(9, 40).astype(np.int32)]],
    ),
    "repeated-indices": (
        """g (int64[2, 40] x, int64[2, 700] at, int64[2, 700] u)
            => (int64[2, 40] a, int64[2, 40] b) {
            a = ScatterElements <axis = 1, reduction = "add"> (x, at, u)
            b = ScatterElements <axis = 1> (x, at, u)
        }""",
        [[integers(5, 2, 40), integers(40, 2, 700), integers(99, 2, 700)]],
    ),
    "loop-of-free-length": (
        """g (float[t, 3, 4] x, float[1, 15, 4] w, float[1, 15, 5] r) => (float[t, 1, 3, 5] y) {
            y = GRU <hidden_size = 5> (x, w, r)
        }""",
        [[noise(t, 3, 4), noise(1, 15, 4), noise(1, 15, 5)] for t in (1, 6)],
    ),
    "attention-whose-first-keys-are-masked": (
        """g (float[2, 40, 8] q, float[2, 8, n] k, float[2, n, 20] v, float[n] mask)
            => (float[2, 40, 20] y) {
            s = MatMul (q, k)
            m = Add (s, mask)
            p = Softmax (m)
            y = MatMul (p, v)
        }""",
        [
            [
                9 * noise(2, 40, 8),
                noise(2, 8, n),
                noise(2, n, 20),
                np.where(np.arange(n) < n - 70, -np.inf, 0).astype(np.float32),
            ]
            for n in (3, 150)
        ],
    ),
    "empty": (LOOKUP, [[noise(5, 3), np.zeros(0, np.int64)], [noise(5, 3), np.array([-5, 4])]]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_match_onnxruntime(tmp_path, target, name):
    text, inputs = KERNELS[name]
    assert_matches(tmp_path, parse(text, 16), inputs, modes=[target])


def test_random_graphs_match_onnxruntime(tmp_path, target):
    first, count = (0, 8) if "cuda" in target else (8, 4)
    write_cases(tmp_path / "cases", first, count)
    assert f"{count} passed" in tempra(tmp_path, "test", "cases", *target).stdout


def test_attention_is_one_kernel_without_a_workspace(tmp_path):
    onnx.save(parse(KERNELS["attention-whose-first-keys-are-masked"][0]), tmp_path / "m.onnx")
    tempra(tmp_path, "compile", "m.onnx", "--target", "cuda", "--dim", "n=4096", "-o", ".")
    assert (tmp_path / "m.cu").read_text().count("\nKERNEL(") == 1
    assert "M_WORKSPACE_BYTES 64\n" in (tmp_path / "m.h").read_text()


def test_a_name_that_the_code_needs_is_refused(tmp_path):
    result = tempra(
        tmp_path, "compile", DIGITS, "--target", "opencl", "--name", "device", "-o", ".", status=1
    )
    assert "choose another with --name" in result.stderr


def test_both_dialects_have_the_same_kernels(tmp_path):
    for dialect in ("cuda", "opencl"):
        tempra(tmp_path, "compile", DIGITS, "--target", dialect, "--grad", "*", "-o", ".")
    cuda = (
        (tmp_path / "digits.cu")
        .read_text()
        .split("namespace on_device {\n\n")[1]
        .split("}\n\nstatic const void")[0]
    )
    strings = re.findall(r'^    "(.*)"(?:,|};)$', (tmp_path / "digits.c").read_text(), re.MULTILINE)
    assert cuda.count("KERNEL(") > 5
    assert "".join(strings).encode().decode("unicode_escape").endswith(cuda)


@pytest.mark.parametrize("weights", ["source", "file"])
def test_run_takes_weights_in_either_form(tmp_path, target, weights):
    assert_runs(tmp_path, save_dense(tmp_path, 7), *target, "--weights", weights)


def test_bench_profiles_each_kernel(tmp_path, target):
    assert (
        "reduce"
        in tempra(tmp_path, "bench", DIGITS, *target, "--profile", "--seconds", 0.05).stdout
    )


@pytest.mark.parametrize("index", [5, -6, 2**32])
def test_an_index_out_of_range_reaches_the_host(tmp_path, target, index):
    onnx.save(parse(LOOKUP), tmp_path / "m.onnx")
    np.save(tmp_path / "table.npy", noise(5, 3))
    np.save(tmp_path / "rows.npy", np.array([0, index, 1]))
    result = tempra(tmp_path, "run", "m.onnx", "table.npy", "rows.npy", *target, status=1)
    assert "node 'pick' (Gather): an index is out of range" in result.stderr


def test_a_cuda_run_only_queues_work_and_passes_on_failures(tmp_path):
    need_mock()
    onnx.save(parse(LOOKUP), tmp_path / "m.onnx")
    tempra(tmp_path, "compile", "m.onnx", "--target", "cuda", "-o", ".")
    (tmp_path / "main.cu").write_text("""#include "m.h"
        #include <assert.h>
        int main() {
            float table[15] = {0}, y[6];
            int64_t rows[] = {1, 9}, workspace[64];
            m_context c = {nullptr, workspace, sizeof workspace, {2}};
            assert(m_run(&c, table, rows, y) == M_ERROR_WEIGHTS && m_load(&c) == 0);
            mock_waits = mock_allocations = 0;
            assert(m_run(&c, table, rows, y) == 0 && !mock_waits && !mock_allocations);
            assert(m_wait(&c) == M_ERROR_INDEX && *(int32_t *)workspace == M_ERROR_INDEX);
            rows[1] = 4;
            assert(m_run(&c, table, rows, y) == 0 && m_wait(&c) == 0 && y[5] == 1 / 3.0f);
            mock_failing_launch = mock_launches;
            assert(m_run(&c, table, rows, y) == M_ERROR_DRIVER);
            assert(c.driver_error == cudaErrorInvalidValue);
            assert(strcmp(c.loaded.log, "invalid argument") == 0);
            c.dims.n = 1 << 30;
            assert(m_run(&c, table, rows, y) == M_ERROR_DIMENSION);
            c.dims.n = 2;
            c.workspace_bytes = 8;
            assert(m_run(&c, table, rows, y) == M_ERROR_WORKSPACE && c.workspace_needed >= 64);
            m_unload(&c);
        }""")
    command(tmp_path, MOCK, "m.cu", "main.cu")
    assert command(tmp_path, "./a.out") == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[4] x) => (int64[1, n] y) { [it] y = NonZero (x) }", "NonZero has no GPU form"),
        (
            "g (float[4] x, int64[2] s) => (float[a, b] y) { [it] y = Reshape (x, s) }",
            "Reshape has no GPU form: a size depends",
        ),
        (
            """g (bool c, float[4] x) => (float[4] y) { [it] y = If (c) <
                then_branch = a () => (float[4] p) { p = Relu (x) },
                else_branch = b () => (float[4] q) { q = Neg (x) }> }""",
            "If has no GPU form: its control flow",
        ),
    ],
)
def test_what_the_host_cannot_know_is_refused_by_name_and_skipped(tmp_path, text, message):
    onnx.save(parse(text), tmp_path / "m.onnx")
    assert (
        f"node 'it': {message}"
        in tempra(tmp_path, "compile", "m.onnx", "--target", "cuda", "-o", "out", status=1).stderr
    )
    need_mock()
    report = tempra(tmp_path, "test", "m.onnx", DIGITS, "--target", "cuda", "--cc", MOCK).stdout
    assert message in report
    assert report.endswith("1 passed, 0 failed, 1 skipped\n")


def test_without_a_device_a_case_is_built_and_not_passed(tmp_path):
    need_opencl()
    (tmp_path / "none").mkdir()
    hidden = {"OCL_ICD_VENDORS": str(tmp_path / "none"), "CUDA_VISIBLE_DEVICES": ""}
    for name in ["opencl", "cuda"] if shutil.which("nvcc") else ["opencl"]:
        report = tempra(tmp_path, "test", DIGITS, "--target", name, **hidden).stdout
        assert "built, not run" in report
        assert report.endswith("0 passed, 0 failed, 1 skipped\n")
        assert re.search(
            "no .* device",
            tempra(tmp_path, "bench", DIGITS, "--target", name, status=1, **hidden).stderr,
        )


def test_sessions_share_a_device(tmp_path):
    need_opencl()
    import_package()
    code = f"""
import numpy as np, tempra
from concurrent.futures import ThreadPoolExecutor
targets = ("native", "opencl", "opencl")
cpu, gpu, twin = (tempra.InferenceSession({str(DIGITS)!r}, target=t) for t in targets)
feeds = [{{"pixels": np.random.default_rng(i).random((1, 64), np.float32)}} for i in range(20)]
twin.run(None, feeds[0])
del twin
for feed, ours in zip(feeds, ThreadPoolExecutor(4).map(lambda feed: gpu.run(None, feed), feeds)):
    np.testing.assert_allclose(ours, cpu.run(None, feed), atol=1e-6)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=FOLDER, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")


TAPES = """
#include <math.h>

int main(void) {
    tempra_model *model;
    tempra_options *options;
    tempra_session *session;
    ok(tempra_model_open("net.onnx", &model));
    ok(tempra_options_new(&options));
    ok(tempra_options_set(options, "--target", TARGET));
    ok(tempra_options_set(options, "--grad", "x"));
    ok(tempra_options_set(options, "--derivative", "vjp"));
    ok(tempra_session_new(model, options, &session));
    const float x[3][2] = {{0.5f, -1}, {0.25f, 0.75f}, {-0.5f, 1.25f}}, d_y[] = {1, 2};
    const int64_t dims[] = {2};
    tempra_tensor inputs[] = {{"x", TEMPRA_FLOAT32, 1, dims, NULL, sizeof *x},
                              {"d_y", TEMPRA_FLOAT32, 1, dims, d_y, sizeof d_y}};
    tempra_tape *tapes[3];
    tempra_tensors *results;
    for (int i = 0; i < 3; i++) {
        inputs[0].data = x[i];
        ok(tempra_session_forward(session, inputs, 1, 0, &results, &tapes[i]));
        tempra_tensors_free(results);
    }
    for (int i = 2; i < 5; i++) {
        const float *own = inputs[0].data = x[i % 3];
        ok(tempra_tape_backward(tapes[i % 3], inputs, 2, &results));
        const float *found = tempra_tensors_items(results)[0].data;
        for (int k = 0; k < 2; k++) {
            const float y = tanhf(own[k] * own[k]);
            assert(fabsf(found[k] - d_y[k] * (1 - y * y) * 2 * own[k]) < 1e-5f);
        }
        tempra_tensors_free(results);
        tempra_tape_free(tapes[i % 3]);
    }
    tempra_session_free(session);
    tempra_options_free(options);
    tempra_model_free(model);
    return 0;
}
"""


@pytest.mark.parametrize("name", ["native", "opencl"])
def test_a_session_keeps_its_tapes_apart(tmp_path, monkeypatch, name):
    if name == "opencl":
        need_opencl()
        # PoCL keeps its compiler's memory to the end.
        monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    model = parse("g (float[2] x) => (float[2] y) { square = Mul(x, x) y = Tanh(square) }")
    onnx.save(model, tmp_path / "net.onnx")
    run_with_api(tmp_path, TAPES.replace("TARGET", f'"{name}"'), monkeypatch)


def assert_reads_a_stroke(text):
    pixels = np.zeros((8, 8), np.float32)
    pixels[:, 3:5] = 16
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"pixels": pixels.reshape(1, 64)})
    np.testing.assert_allclose(
        [float(x) for x in re.findall(r": (.*)", text)], expected[0], atol=1e-4
    )


def test_the_opencl_example_uses_its_own_queue(tmp_path):
    need_opencl()
    tempra(tmp_path, "compile", DIGITS, "--target", "opencl", "--grad", "pixels", "-o", ".")
    command(
        tmp_path,
        "cc",
        "-O2",
        *STRICT,
        "-I.",
        ROOT / "examples/gpu/opencl.c",
        "digits.c",
        "-lOpenCL",
    )
    assert_reads_a_stroke(command(tmp_path, "./a.out"))


def test_the_cuda_example_builds(tmp_path):
    need_nvcc()
    tempra(tmp_path, "compile", DIGITS, "--target", "cuda", "-o", ".")
    command(
        tmp_path, "nvcc", "-Werror=all-warnings", "-I.", ROOT / "examples/gpu/graph.cu", "digits.cu"
    )
    if not runs("cuda"):
        pytest.skip("built, not run: there is no CUDA device")
    assert_reads_a_stroke(command(tmp_path, "./a.out"))


@pytest.mark.parametrize("name", ["mnist_cntk", "kws_fp32", "tinybert", "gradients"])
def test_nvcc_has_no_warning_and_spills_no_register(tmp_path, name):
    need_nvcc()
    model = DIGITS if name == "gradients" else ROOT.parent / "shared/models" / name / "model.onnx"
    if not model.exists():
        pytest.skip(f"there is no {name} beside the checkout")
    assert_nvcc_is_content(tmp_path, model, *(["--grad", "*"] if name == "gradients" else []))
