"""Products that read weights of 2, 4 or 8 bits as they are stored, against sums in float64."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import tempra
from operator_support import MICROSOFT, Model
from quantised_support import dequantised, kernels, n_bits, packed
from target_support import flags_for

f16, f32, u8 = np.float16, np.float32, np.uint8
UNOPTIMISED = ["--cc", "cc -O0"]


@pytest.fixture
def m(tmp_path):
    return Model(tmp_path)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("target", ["native", "c", "portable", "aarch64+dotprod", "x86-64-v4"])
def test_every_spelling_is_exact_for_few_rows_and_many(m, target):
    x = m.input(m.normal(1, 1, 200), None, "rows")
    weights = dict(
        [
            n_bits(m, x, 200, 67, bits=2, block=16, zeros=u8, scale_type=f16),
            n_bits(m, x, 200, 128, block=64, zeros=f32, scale_type=ml_dtypes.bfloat16),
            dequantised(m, x, ml_dtypes.int4, (21, 200), 1, 32),
            dequantised(m, x, np.int8, (200, 9), 1, 0),
        ]
    )
    assert set(kernels(m)) <= {"quantised matmul", "copy"}
    for rows in 1, 2, 3, 271:
        m.feeds[x] = m.normal(1, rows, 200)
        expected = {name: f32(m.feeds[x] @ w) for name, w in weights.items()}
        m.check(expected, 1e-5, 2e-5, flags=flags_for(target))


def test_weights_in_float16_are_rounded_as_the_model_says(m):
    x = m.input(f16(m.normal(1, 64)), "rows")
    name, weights = dequantised(m, x, ml_dtypes.uint4, (64, 40), 0, 16, f16)
    assert "quantised matmul" in kernels(m)
    for rows in 1, 64:
        m.feeds[x] = np.eye(rows, 64, dtype=f16) * f16(3)
        m.check({name: f16(m.feeds[x] @ weights)}, 0, 0)


@pytest.mark.parametrize("level", [0, 4])
def test_extreme_inputs_give_what_dequantised_weights_would(m, level):
    x = m.input(m.normal(1, 64), "rows")
    name, weights = n_bits(m, x, 64, 19, accuracy_level=level)
    rows = np.tile(m.normal(64), (5, 1))
    rows[0, 3], rows[1, 40], rows[2, 7] = np.nan, np.inf, 1e38
    rows[3] *= f32(1e-37)
    rows[4] = 0
    with np.errstate(all="ignore"):
        expected = (rows[:, :, None] * weights).sum(1)
    for part in [slice(None)] + [slice(k, k + 1) for k in range(5)]:
        m.feeds[x] = rows[part]
        for found, wanted in zip(m.run()[name], expected[part], strict=True):
            typical = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted, 0, 1e-5 * typical)


@pytest.mark.parametrize("target", ["native", "aarch64+dotprod", "x86-64-v4", "x86-64-v4+vnni"])
def test_rounded_inputs_lose_no_more_than_in_onnxruntime(m, target):
    x = m.input(m.normal(1, 208), "rows")
    weights = dict(
        [
            n_bits(m, x, 208, 70, block=128, zeros=u8, accuracy_level=4),
            n_bits(m, x, 208, 64, block=16, accuracy_level=4),
            n_bits(m, x, 208, 150, 8, zeros=u8, accuracy_level=4),
        ]
    )
    for rows in 1, 2, 7, 133:
        m.feeds[x] = m.normal(rows, 208)
        m.feeds[x][:, 5] *= 100
        found, theirs = m.run(*flags_for(target)), m.by_onnxruntime()
        for name, w in weights.items():
            expected = m.feeds[x] @ w
            allowed = 1e-4 if rows <= 2 else max(1.01 * error(theirs[name], expected), 1e-6)
            assert error(found[name], expected) <= allowed, (name, rows)


def test_a_huge_input_spoils_neither_its_group_nor_other_rows(m):
    x = m.input(m.normal(9, 512), "rows")
    name, w = n_bits(m, x, 512, 40, accuracy_level=4)
    flags = flags_for("x86-64-v4")
    before = m.run(*flags)[name]
    m.feeds[x][[0, 1, 6], [5, 100, 511]] = 3000
    found, others = m.run(*flags)[name], [2, 3, 4, 5, 7, 8]
    assert (found[others] == before[others]).all()
    # In 8 bits, the rest of such a group would be lost: a quarter of what the others add up to.
    assert np.abs(found - m.feeds[x] @ w).max() < 0.03 * np.abs(before).max()


def test_without_quads_two_bit_codes_take_rounded_inputs_and_eight_bit_ones_stay_exact(m):
    x = m.input(m.normal(2, 3, 96))
    (two, w2), (eight, w8) = (n_bits(m, x, 96, 24, bits, accuracy_level=4) for bits in (2, 8))
    found = m.run(*flags_for("x86-64-v4"))
    assert error(found[two], m.feeds[x] @ w2) < 1e-2
    assert error(found[eight], m.feeds[x] @ w8) < 1e-6


@pytest.mark.parametrize("even", [True, False])
def test_g_idx_says_which_block_each_row_is_in(m, even):
    x = m.input(m.normal(3, 80), "rows")
    groups = m.random.permutation(np.arange(80) // 32) if even else m.random.integers(0, 3, 80)
    codes, zeros = m.random.integers(0, 16, (20, 96)), m.random.integers(0, 16, (20, 3))
    scales = m.normal(20, 3)
    stored = packed(codes.reshape(20, 3, 32), 4), scales, packed(zeros, 4), np.int32(groups)
    name = m.node("MatMulNBits", x, *stored, domain=MICROSOFT, K=80, N=20, block_size=32)
    weights = (codes[:, :80] - zeros[:, groups]) * np.float64(scales[:, groups])
    assert ("quantised matmul" in kernels(m)) == even
    m.check({name: f32(m.feeds[x] @ weights.T)}, 1e-5, 1e-4)
    # With g_idx, ONNX Runtime 1.32 ignores zero points that are packed, but not floats.
    m.weights[2] = onnx.numpy_helper.from_array(f32(zeros), m.weights[2].name)
    m.check(m.by_onnxruntime(), 1e-5, 1e-4)


@pytest.mark.parametrize("target", ["native", "c", "aarch64+dotprod", "x86-64-v4"])
def test_the_codes_of_bitsandbytes_are_looked_up(m, target):
    x = m.input(m.normal(1, 96), "rows")
    for kind in 0, 1:
        sizes = {"K": 96, "N": 37, "block_size": 32, "quant_type": kind}
        stored = m.integers(u8, 96 * 37 // 2), m.normal(3 * 37)
        m.node("MatMulBnb4", x, *stored, domain=MICROSOFT, **sizes)
    assert kernels(m) == ["quantised matmul"] * 2
    for rows in 1, 11:
        m.feeds[x] = m.normal(rows, 96)
        m.check(m.by_onnxruntime(), 1e-5, 2e-5, flags=flags_for(target))


def test_blocks_of_bitsandbytes_may_cross_columns_and_be_transposed(m):
    stored = m.integers(u8, (45 * 23 + 1) // 2), m.normal(-(-45 * 23 // 64))
    sizes = {"K": 45, "N": 23, "block_size": 64, "quant_type": 1}
    identity = m.input(np.eye(45, dtype=f32))
    first = m.node("MatMulBnb4", identity, *stored, domain=MICROSOFT, **sizes)
    weights = m.by_onnxruntime()[first]
    # ONNX Runtime's CPU kernel does not follow its own definition of transB=0.
    x = m.input(m.normal(2, 3, 23))
    second = m.node("MatMulBnb4", x, *stored, domain=MICROSOFT, transB=0, **sizes)
    m.check({first: weights, second: m.feeds[x] @ weights.T}, 1e-5, 2e-5)


def test_the_runner_allows_the_rounding_that_the_model_does(m):
    n_bits(m, m.input(m.normal(9, 64)), 64, 40, accuracy_level=4)
    onnx.save(m.proto(), m.folder / "net.onnx")
    assert "1 passed, 0 failed" in tempra(m.folder, "test", "net.onnx").stdout


def test_threads_give_the_same_bits(m):
    x = m.input(m.normal(1, 64), "rows")
    for level in 0, 4:
        n_bits(m, x, 64, 100, accuracy_level=level)
    for rows in 1, 9:
        m.feeds[x] = m.normal(rows, 64)
        m.check(m.run(), 0, 0, flags=["--threads", "3"])


def test_large_two_bit_weights_stay_as_small_as_they_were(m):
    n_bits(m, m.input(m.normal(1, 1024)), 1024, 1024, bits=2, scale_type=f16)
    assert kernels(m) == ["quantised matmul"]
    tempra(m.folder, "compile", "net.onnx", "--weights", "file", "-o", "out")
    assert (m.folder / "out/net.weights").stat().st_size == 64 + 1024 * 1024 * (2 + 16 / 32) / 8


def subgraph(m, add_nodes, *inputs):
    """Moves the nodes that the function adds into a graph, whose output is the name it returns."""
    first = len(m.nodes)
    output = add_nodes()
    parameters = [onnx.ValueInfoProto(name=name) for name in inputs]
    graph = onnx.helper.make_graph(
        m.nodes[first:], output, parameters, [onnx.ValueInfoProto(name=output)]
    )
    del m.nodes[first:]
    return graph


def by_columns(m, x, codes, scales, zeros=None, shown=False):
    w = m.node("DequantizeLinear", codes, scales, zeros, shown=False)
    return m.node("MatMul", x, w, shown=shown)


def test_products_that_differ_only_in_their_zero_point_stay_apart(m):
    x, codes, scales = m.input(m.normal(1, 64)), m.integers(u8, 64, 32), m.normal(32) / 100
    expected = {}
    for zero in 127, 128:
        name = by_columns(m, x, codes, scales, np.full(32, zero, u8), shown=True)
        expected[name] = m.feeds[x] @ ((f32(codes) - zero) * scales)
    assert kernels(m) == ["quantised matmul"] * 2
    m.check(expected, flags=UNOPTIMISED)


def test_a_loop_may_take_other_weights_in_each_iteration(m):
    x, codes, scales = m.input(m.normal(1, 64)), m.integers(np.int8, 3, 64, 64), m.normal(64) / 500
    body = subgraph(m, lambda: by_columns(m, "state", "codes", scales), "state", "codes")
    name = m.node("Scan", x, codes, body=body, num_scan_inputs=1)
    m.check({name: np.linalg.multi_dot([m.feeds[x], *codes * scales])}, flags=UNOPTIMISED)


def test_a_bad_index_into_weights_counts_only_if_its_branch_is_taken(m):
    x, codes, taken = m.input(m.normal(1, 64)), m.integers(np.int8, 64, 64), m.input(False)

    def bad_product():
        rows = m.node("Gather", codes, np.arange(64) + 1, shown=False)
        return by_columns(m, x, rows, m.normal(64))

    negation = subgraph(m, lambda: m.node("Neg", x, shown=False))
    name = m.node("If", taken, then_branch=subgraph(m, bad_product), else_branch=negation)
    m.check({name: -m.feeds[x]}, flags=UNOPTIMISED)
    m.feeds[taken] = np.array(True)
    assert "index" in m.command(*UNOPTIMISED, status=1).stderr


def test_weights_that_several_products_share_are_stored_once(m):
    x, codes, scales = m.input(m.normal(1, 256)), m.integers(np.int8, 256, 256), m.normal(256) / 999
    stored = m.operand(codes), m.operand(scales)
    branch = subgraph(m, lambda: by_columns(m, x, *stored))
    y = m.node("If", m.input(False), then_branch=branch, else_branch=branch, shown=False)
    name = by_columns(m, by_columns(m, y, *stored), *stored, shown=True)
    expected = m.feeds[x] @ np.linalg.matrix_power(np.float64(codes * scales), 3)
    m.check({name: f32(expected)}, 1e-4, 1e-4, flags=UNOPTIMISED)
    tempra(m.folder, "compile", "net.onnx", "--weights", "file", "-o", "out")
    assert (m.folder / "out/net.weights").stat().st_size == 64 + codes.nbytes + scales.nbytes


def test_padding_does_not_overflow_where_the_weights_do_not(m):
    x = m.input(np.eye(3, 65, dtype=f16), "rows")
    codes = u8(m.random.integers(100, 200, (65, 16)))
    name = by_columns(m, x, codes, np.full(16, 600, f16), np.full(16, 128, u8), shown=True)
    assert "quantised matmul" in kernels(m)
    m.check({name: f16((f32(codes[:3]) - 128) * 600)}, 0, 0, flags=UNOPTIMISED)


def tied(m, kind, ids):
    """Adds a lookup and a product that share 301 rows. Returns the bytes of those."""
    table = m.normal(301, 128)
    if kind is f32 or kind is f16:
        shared = m.operand(table.astype(kind))
        rows = m.node("Gather", shared, ids)
        m.node("MatMul", rows, m.node("Transpose", shared, shown=False))
        return table.astype(kind).nbytes
    codes, scales = m.random.integers(0, 1 << kind, (301, 128)), m.normal(301, 4) / 16
    sizes = {"bits": kind, "block_size": 32, "domain": MICROSOFT}
    rows = m.node("GatherBlockQuantized", packed(codes, kind), ids, scales, **sizes)
    blocks = packed(codes.reshape(301, 4, 32), kind)
    m.node("MatMulNBits", rows, blocks, scales.ravel(), K=128, N=301, **sizes)
    return blocks.nbytes + scales.nbytes


@pytest.mark.parametrize("kind", [f32, f16, 4, 8])
def test_tied_embeddings_are_stored_once(m, kind):
    ids = m.input(np.int64([[0, 300, -1], [17, -301, 64]]), "batch", "tokens")
    once = tied(m, kind, ids)
    tolerance = 2e-2 if kind is f16 else 1e-4
    m.check(m.by_onnxruntime(), tolerance, tolerance)
    tempra(m.folder, "compile", "net.onnx", "--weights", "file", "-o", "out", "--verify")
    assert (m.folder / "out/net.weights").stat().st_size < 1.3 * once
    m.feeds[ids][0, 0] = 301
    assert "out of range" in m.error()


def test_a_table_that_differs_in_one_item_is_not_tied(m):
    table, ids = m.normal(301, 128), m.input(np.int64([300]), "tokens")
    weights = table.T.copy()
    weights[-1, -1] += 1
    m.node("MatMul", m.node("Gather", table, ids), weights)
    m.check(m.by_onnxruntime(), 1e-4, 1e-4)
