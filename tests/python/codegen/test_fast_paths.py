"""Kernels that the cost models choose between give the answers of the plain ones."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import runs, tempra
from operator_support import Model

f32, u8, i8 = np.float32, np.uint8, np.int8


def schedule(m, *flags):
    onnx.save(m.proto(), m.folder / "net.onnx")
    return tempra(m.folder, "compile", "net.onnx", "--dump", "schedule", *flags).stdout


def require(target):
    if not runs(target):
        pytest.skip(f"{target} cannot be run here")


def chain(m, x, *layers):
    for kind, *operands, attributes in layers[:-1]:
        x = m.node(kind, x, *operands, shown=False, **attributes)
    kind, *operands, attributes = layers[-1]
    return m.node(kind, x, *operands, **attributes)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_blocks_of_lines_bring_the_lines_that_their_windows_share(tmp_path, threads):
    m = Model(tmp_path)
    relu = ("Relu", {})
    for window in [
        {"pads": [1, 1, 1, 1]},
        {"pads": [0, 1, 4, 1], "strides": [2, 2]},
        {"dilations": [3, 1], "strides": [4, 1]},
    ]:
        chain(
            m,
            m.input(m.normal(2, 16, 23, 6), "batch"),
            ("Conv", m.normal(20, 16, 1, 1), m.normal(20), {}),
            relu,
            ("Conv", m.normal(20, 1, 3, 3), {"group": 20, **window}),
            relu,
            ("Conv", m.normal(17, 20, 1, 1), {}),
            ("MaxPool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
            ("Conv", m.normal(18, 17, 2, 1), {}),
        )
    flags = ["--variant", "blocks", "--threads", threads]
    assert schedule(m, *flags).count("conv 1x1, depthwise 3x3, conv 1x1, pool 3x2, conv 2x1") == 3
    m.check(m.by_onnxruntime(), atol=2e-3, flags=flags)


def attention(m, *shape, names=()):
    q, k, v = (m.input(m.normal(*shape), *names) for _ in range(3))
    keys = m.node("Transpose", k, perm=[0, 1, 3, 2], shown=False)
    return chain(m, q, ("MatMul", keys, {}), ("Softmax", {}), ("MatMul", v, {}))


def test_attention_never_holds_its_whole_score_matrix(tmp_path):
    m = Model(tmp_path)
    attention(m, 1, 3, 2000, 16)
    text = schedule(m, "--target", "x86-64-v3")
    assert "matmul, reduce, pack, matmul" in text
    assert int(text.splitlines()[-1].split()[0]) < 2000 * 2000 * 4 / 16
    assert "blocks" not in schedule(m, "-O0")


@pytest.mark.parametrize("keys", [0, 1, 37])
def test_attention_multiplies_in_place_of_dividing(tmp_path, keys):
    m = Model(tmp_path)
    seen = m.random.random((5, keys)) < 0.7
    seen[0], seen[1] = False, True
    x, v = 30 * m.normal(2, 5, keys), m.normal(2, keys, 20)
    scores = m.node("Div", m.input(x, None, None, "keys"), f32(3), shown=False)
    masked = m.node("Where", m.input(seen, None, "keys"), scores, f32(-np.inf), shown=False)
    y = chain(m, masked, ("Softmax", {}), ("MatMul", m.input(v, None, "keys"), {}))
    assert "Softmax" in schedule(m, "--verify").splitlines()[0]
    stages = tempra(tmp_path, "compile", "net.onnx", "--dump", "optimise").stdout
    assert stages.count("map DIV") <= 1
    with np.errstate(invalid="ignore"):
        powers = np.where(seen, np.exp(x / np.float64(3)), 0)
        m.check({y: f32(powers / powers.sum(-1, keepdims=True) @ v)})


def test_a_backward_pass_shares_the_one_softmax_of_attention(tmp_path):
    m = Model(tmp_path)
    scores = m.input(m.normal(2, 50, 50))
    chain(m, scores, ("Div", f32(3), {}), ("Softmax", {}), ("MatMul", m.normal(50, 8), {}))
    onnx.save(m.proto(), tmp_path / "net.onnx")
    flags = ["--grad", scores, "--derivative", "vjp", "--dump", "optimise"]
    assert tempra(tmp_path, "compile", "net.onnx", *flags).stdout.count("reduce MAX") == 1


def test_a_quotient_stays_exact_for_readers_other_than_an_activation(tmp_path):
    m = Model(tmp_path)
    quotient = m.node("Div", m.input(f32(np.arange(-60, 60).reshape(3, 40) * 41)), f32(41))
    m.node("Floor", quotient)
    m.node("Erf", quotient)
    m.node("Tanh", quotient)
    chain(m, quotient, ("Add", m.normal(40), {}), ("Softmax", {}), ("MatMul", m.normal(40, 8), {}))
    m.check(m.by_onnxruntime())
    assert m.run()[quotient].ravel().tolist() == list(range(-60, 60))


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_erf_multiplies_unless_its_quotient_is_needed_anyway(tmp_path, is_shared):
    m = Model(tmp_path)
    m.node("Erf", m.node("Div", m.input(m.normal(50)), f32(1.4), shown=is_shared))
    m.check(m.by_onnxruntime(), rtol=2e-6, atol=0)
    words = tempra(tmp_path, "compile", "net.onnx", "--dump", "optimise").stdout.split()
    assert (words.count("DIV"), words.count("MUL")) == (is_shared, not is_shared)


def test_blocks_of_free_sizes_give_the_same_bits_on_any_number_of_threads(tmp_path):
    m = Model(tmp_path)
    y = attention(m, 2, 4, 301, 16, names=("batch", None, "tokens"))
    assert "blocks of" in schedule(m)
    m.check(m.by_onnxruntime())
    alone = m.run()[y]
    for threads in ["2", "3"]:
        assert m.run("--threads", threads)[y].tobytes() == alone.tobytes()


def test_pruned_weights_are_stored_and_multiplied_sparsely_unless_at_o0(tmp_path):
    m = Model(tmp_path)
    kept = np.kron(m.random.random((32, 16)) < 0.1, np.ones((8, 16))).astype(f32)
    w = m.normal(256, 256) * kept
    m.node("Gemm", m.input(m.normal(40, 256), "rows"), w, m.normal(256))
    m.node("Conv", m.input(m.normal(1, 256, 6, 7)), w.T.reshape(256, 256, 1, 1))
    m.node("MatMul", m.input(m.normal(40, 256)), m.normal(256, 32))
    for target in ["c", "x86-64-v3", "x86-64-v4", "aarch64", "cortex-m4"]:
        assert schedule(m, "--target", target).count("kernel sparse") == 2
    assert "sparse" not in schedule(m, "-O0")
    m.check(m.by_onnxruntime(), atol=1e-4)
    tempra(tmp_path, "compile", "net.onnx", "-o", "out", "--weights", "file")
    assert (tmp_path / "out" / "net.weights").stat().st_size < 0.3 * w.nbytes + 256 * 32 * 4


@pytest.mark.parametrize(
    "target", ["x86-64-v3+vnni", "x86-64-v4+vnni", "x86-64-v4+amx", "aarch64+dotprod", "c"]
)
def test_dot_products_of_bytes_are_exact_for_any_zero_point(tmp_path, target):
    m = Model(tmp_path)
    require(target)
    for dtype in [u8, i8]:
        zero, w = m.integers(dtype), m.integers(i8, 19, 37, 3, 3)
        image = m.input(m.integers(dtype, 1, 37, 4, 5))
        m.node("ConvInteger", image, w, zero, pads=[1, 2, 1, 0])
        m.node("ConvInteger", image, w.view(u8), m.input(zero), u8(3), pads=[1] * 4)
        rows = m.input(m.integers(dtype, 6, 70), "rows")
        m.node("MatMulInteger", rows, m.integers(i8, 70, 21), m.input(zero))
    expected = m.by_reference()
    largest = m.node(
        "MatMulInteger", m.input(np.full((2, 64), 255, u8)), np.full((64, 17), -128, i8)
    )
    expected[largest] = np.full((2, 17), -64 * 255 * 128, np.int32)
    m.check(expected, flags=["--target", target, "--variant", "amx"])


@pytest.mark.parametrize("target", ["x86-64-v3+vnni", "x86-64-v4+amx", "aarch64+dotprod", "native"])
def test_bytes_are_multiplied_from_a_slice_whose_rows_are_not_whole_words(tmp_path, target):
    m = Model(tmp_path)
    require(target)

    def sliced(dtype, start, *shape):
        x = m.input(m.integers(dtype, *shape))
        bounds = np.int64([start]), np.int64([start + 32]), np.int64([-1])
        return m.node("Slice", x, *bounds, shown=False)

    for dtype, start, width in [(u8, 0, 35), (i8, 0, 35), (u8, 1, 36), (i8, 2, 34)]:
        m.node("MatMulInteger", sliced(dtype, start, 6, width), m.integers(i8, 32, 21), dtype(3))
        image = sliced(dtype, start, 1, 5, 9, width)
        image = m.node("Transpose", image, perm=[0, 3, 1, 2], shown=False)
        m.node("ConvInteger", image, m.integers(i8, 24, 32, 3, 3), dtype(3), pads=[1] * 4)
    m.check(m.by_reference(), flags=["--target", target, "--variant", "amx"])


@pytest.mark.parametrize("target", ["x86-64-v4+bf16", "aarch64+bf16", "c"])
def test_bf16_rounds_the_operands_of_products_only_where_the_target_has_it(tmp_path, target):
    m = Model(tmp_path)
    require(target)
    x, w = m.normal(9, 45), m.normal(45, 37)
    y = m.node("MatMul", m.input(x), w)
    m.check({y: x @ w}, flags=["--target", target])
    if target != "c":
        x, w = (value.astype(ml_dtypes.bfloat16).astype(f32) for value in (x, w))
    m.check({y: x @ w}, flags=["--target", target, "--precision", "bf16"])


def test_transposes_of_every_narrow_and_ragged_size(tmp_path):
    m = Model(tmp_path)
    for rows, columns in [(2, 35), (3, 67), (4, 16), (35, 3), (12, 70), (70, 12), (83, 17)]:
        x = m.normal(2, rows, columns)
        m.node("Transpose", m.input(x), perm=[0, 2, 1])
        m.node("Softmax", m.input(x))
    for rows, columns in [(3, 5), (40, 19)]:
        m.node("Transpose", m.input(m.normal(rows, columns), f"r{rows}", f"c{columns}"))
    m.check(m.by_onnxruntime(), atol=0, rtol=1e-5)


@pytest.mark.parametrize("target", ["native", "c", "aarch64"])
def test_a_trip_through_bfloat16_rounds_every_tie_and_keeps_every_nan(tmp_path, target):
    require(target)
    m = Model(tmp_path)
    lows = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | lows).view(f32).ravel()[3:]
    casts = [("Cast", {"to": to}) for to in (onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT)]
    y = chain(m, m.input(x), *casts)
    with np.errstate(invalid="ignore"):
        expected = x.astype(ml_dtypes.bfloat16).astype(f32)
    found = m.run("--target", target)[y]
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(x)).all()


def test_rows_that_are_gathered_many_times_are_multiplied_once(tmp_path):
    m = Model(tmp_path)
    nodes, edges = m.input(m.normal(10, 24)), m.input(m.normal(35, 9))
    ends = [m.input(m.random.integers(-10, 10, 35)) for _ in range(2)]
    parts = [m.node("Gather", nodes, end, shown=False) for end in ends]
    joined = m.node("Concat", parts[0], edges, parts[1], axis=1, shown=False)
    m.node("Gemm", joined, m.normal(40, 57), m.normal(40), transB=1)
    m.node("MatMul", parts[0], m.normal(24, 33))
    plan = schedule(m)
    assert (plan.count("matmul [10, 40]"), plan.count("matmul [10, 33]")) == (2, 1)
    m.check(m.by_onnxruntime())
    m.feeds[ends[1]][7] = 10
    assert "out of range" in m.error()


@pytest.mark.parametrize("flaw", [0, np.inf])
def test_a_one_hot_product_looks_its_rows_up_unless_a_weight_is_not_finite(tmp_path, flaw):
    m = Model(tmp_path)
    w = m.normal(20, 48)
    w[3, 5] += flaw
    positions = m.input(np.int32([[0, 19, 20, -1, 3], [7, 2**31 - 1, -(2**31), 7, -20]])[..., None])
    hot = m.node("Equal", positions, np.arange(20, dtype=np.int32), shown=False)
    m.node("MatMul", m.node("Cast", hot, to=1, shown=False), w)
    assert ("matmul" in schedule(m, "--target", "x86-64-v3")) == bool(flaw)
    m.check(m.by_onnxruntime())


@pytest.mark.parametrize("target", ["x86-64-v3+vnni", "x86-64-v4+vnni"])
def test_depthwise_bytes_take_four_lines_at_once_on_x86(tmp_path, target):
    require(target)
    m = Model(tmp_path)
    for shape, taps, zero, window in [
        ((1, 21, 9, 19), (3, 3), u8(131), {"pads": [1, 1, 1, 1]}),
        ((2, 8, 6, 11), (5, 5), i8(-7), {"pads": [6, 2, 0, 3], "strides": [2, 2]}),
        ((1, 35, 7, 4), (2, 9), i8(0), {"pads": [1, 4, 3, 4], "dilations": [3, 1]}),
    ]:
        x, w = m.input(m.integers(zero.dtype, *shape)), m.integers(i8, shape[1], 1, *taps)
        m.node("ConvInteger", x, w, zero, group=shape[1], **window)
    m.check(m.by_onnxruntime(), flags=("--target", target))
    tempra(tmp_path, "compile", "net.onnx", "-o", ".", "--target", target)
    assert (tmp_path / "net.c").read_text().count(".quads = 1") == 3


def test_strips_skip_the_inputs_that_a_transposed_convolution_crops(tmp_path):
    m = Model(tmp_path)
    for shape, taps, window in [
        ((1, 5, 30), (5,), {"pads": [6, 0]}),
        ((1, 5, 9, 11), (2, 5), {"pads": [3, 1, 0, 2]}),
        ((1, 5, 21), (8,), {"pads": [9, 9], "strides": [2]}),
    ]:
        m.node("ConvTranspose", m.input(m.normal(*shape)), m.normal(5, 7, *taps) / 4, **window)
    m.check(m.by_onnxruntime(), flags=("--variant", "winograd_strips", "--verify"))


def test_pairs_have_the_same_weights_for_each_batch_of_scattered_rows(tmp_path):
    require("x86-64-v3")
    m = Model(tmp_path)
    x = m.input(m.normal(3, 9, 17))
    m.node("MatMul", m.node("Slice", x, [2], [7], [1], shown=False), m.normal(17, 4))
    m.node("MatMul", m.node("Expand", x, [2, 3, 9, 17], shown=False), m.normal(17, 12))
    m.check(m.by_onnxruntime(), flags=("--target", "x86-64-v3", "--variant", "pairs"))
