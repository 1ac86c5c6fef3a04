"""What a language model needs of the GPU targets: quantised weights, split sums and state."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import tempra
from generated_support import command
from gpu_support import MOCK, assert_nvcc_is_content, kernels_of, need_mock, need_nvcc, need_opencl
from graph_support import HISTORY, parse
from operator_support import MICROSOFT, Model
from quantised_support import dequantised, kernels, n_bits

f16, f32, u8 = np.float16, np.float32, np.uint8


@pytest.fixture
def m(tmp_path):
    return Model(tmp_path)


@pytest.fixture(params=["opencl", "cuda"])
def target(request, monkeypatch):
    if request.param == "opencl":  # PoCL keeps its compiler's memory to the end.
        monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    (need_opencl if request.param == "opencl" else need_mock)()
    return ["--target", request.param, *(["--cc", MOCK] if request.param == "cuda" else [])]


def test_weights_are_decoded_in_the_kernel_for_few_rows_and_many(m, target):
    x = m.input(m.normal(1, 1, 300), None, "rows")
    weights = dict([n_bits(m, x, 300, 67, zeros=u8, scale_type=f16)])
    if "cuda" in target:  # The stand-in builds much faster than PoCL does.
        weights |= [
            n_bits(m, x, 300, 21, bits=2, block=16),
            n_bits(m, x, 300, 16, block=64, zeros=f32, scale_type=ml_dtypes.bfloat16),
            dequantised(m, x, np.int8, (300, 9), 1, 0),
        ]
    assert set(kernels(m, *target[:2])) == {"quantised matmul"}
    for rows in (1, 4, 5, 150) if "cuda" in target else (1, 9):
        m.feeds[x] = m.normal(1, rows, 300)
        m.check(
            {name: f32(m.feeds[x] @ w) for name, w in weights.items()}, 1e-5, 3e-5, flags=target
        )


def test_tables_of_codes_and_weights_in_float16(m):
    need_mock()
    x, half = m.input(m.normal(1, 96), "rows"), m.input(f16(m.normal(1, 64)), "rows")
    stored = m.integers(u8, 96 * 37 // 2), m.normal(3 * 37)
    m.node("MatMulBnb4", x, *stored, domain=MICROSOFT, K=96, N=37, block_size=32, quant_type=1)
    name, weights = dequantised(m, half, ml_dtypes.uint4, (64, 40), 0, 16, f16)
    assert kernels(m, "--target", "cuda").count("quantised matmul") == 2
    for rows in 1, 64:
        m.feeds |= {x: m.normal(rows, 96), half: np.eye(rows, 64, dtype=f16) * f16(3)}
        expected = m.by_onnxruntime() | {name: f16(m.feeds[half] @ weights)}
        m.check(expected, 1e-5, 2e-5, flags=["--target", "cuda", "--cc", MOCK])


def test_weights_stay_as_small_on_the_device(m):
    n_bits(m, m.input(m.normal(1, 1024)), 1024, 1024, scale_type=f16)
    onnx.save(m.proto(), m.folder / "net.onnx")
    tempra(m.folder, "compile", "net.onnx", "--target", "cuda", "--weights", "file", "-o", ".")
    assert (m.folder / "net.weights").stat().st_size == 64 + 1024 * 1024 * (4 + 16 / 32) / 8
    assert "NET_WORKSPACE_BYTES 64\n" in (m.folder / "net.h").read_text()


@pytest.mark.parametrize(
    ("rows", "depth", "is_split"), [(49, 4608, True), (49, 64, False), (12544, 4608, False)]
)
def test_only_long_sums_over_few_tiles_are_split(tmp_path, rows, depth, is_split):
    text = f"g (float[{rows}, {depth}] x, float[{depth}, 512] w) => (y) {{ y = MatMul (x, w) }}"
    onnx.save(parse(text), tmp_path / "m.onnx")
    assert ("the totals of its parts" in kernels_of(tmp_path, "m.onnx")) == is_split


PROGRAM = """#include "m.h"
#include <assert.h>

static int64_t memory[2][M_MAX_STATE_BYTES / 8], workspace[M_MAX_WORKSPACE_BYTES / 8];
static m_context context = {nullptr, workspace, sizeof workspace};
static float sum, before[3];

static int feed(m_state *state, float first, int count) {
    const float x[] = {first, first + 1, first + 2, first + 3};
    context.dims.n = count;
    return m_run(&context, state, x, &sum, before);
}

int main() {
    m_state state = {memory[0]}, unset = {};
    m_dims most = {4, 101};
    memset(memory, 0x7f, sizeof memory);
    assert(m_load(&context) == 0 && feed(&state, 1, 1) == M_ERROR_STATE);
    assert(m_reset(&context, &state, &most) == M_ERROR_DIMENSION);
    most.p = 90;
    mock_waits = mock_allocations = 0;
    assert(m_reset(&context, &unset, &most) == M_ERROR_STATE);
    assert(m_reset(&context, &state, &most) == 0);
    assert(feed(&state, 1, 2) == 0 && sum == 3 && before[2] == 0);
    for (int next = 3; next < 91; next += 4)
        assert(feed(&state, next, 4) == 0 && sum == (next + 3) * (next + 4) / 2 &&
               before[2] == next - 1 && before[0] == next - 3);
    assert(feed(&state, 0, 1) == M_ERROR_FULL && !mock_waits && !mock_allocations);
    m_state branch = state;
    branch.memory = memcpy(memory[1], memory[0], m_state_bytes(&most));
    m_state_dims(&branch, &most);
    assert(most.p == 90 && feed(&branch, 0, 0) == 0 && sum == 4095 && before[2] == 90);
    m_unload(&context);
}
"""


def test_a_state_on_the_device_fills_up_and_can_be_copied(tmp_path):
    need_mock()
    onnx.save(parse(HISTORY), tmp_path / "m.onnx")
    flags = "--state", "old_*=new_*", "--dim", "n=..4", "--dim", "p=..100"
    tempra(tmp_path, "compile", "m.onnx", "--target", "cuda", *flags, "-o", ".")
    (tmp_path / "main.cu").write_text(PROGRAM)
    command(tmp_path, MOCK, "m.cu", "main.cu")
    assert command(tmp_path, "./a.out") == ""


def test_nvcc_is_content_with_a_quantised_layer_and_its_cache(m):
    need_nvcc()
    x = m.input(m.normal(1, 1, 256), None, "n")
    past = [m.input(m.normal(1, 1, 1, 32), None, None, "p") for _ in "kv"]
    total = m.node("Size", m.input(m.normal(1), "total"), shown=False)
    counts = m.input(np.int32([0])), m.node("Cast", total, to=onnx.TensorProto.INT32, shown=False)
    packed, _ = n_bits(m, x, 256, 128)
    heads = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3, "domain": MICROSOFT}
    _, *present = m.node("GroupQueryAttention", packed, None, None, *past, *counts, **heads)
    onnx.save(m.proto(), m.folder / "net.onnx")
    pairs = [f"--state={old}={new}" for old, new in zip(past, present, strict=True)]
    assert_nvcc_is_content(m.folder, "net.onnx", *pairs)
