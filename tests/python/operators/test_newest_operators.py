"""Opsets 28 and 29, in what ONNX's own cases leave out: free dimensions, extremes and bad input."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import tempra
from graph_support import assert_matches, failure_of, noise, parse, schedule_of
from onnx import TensorProto, helper, numpy_helper, parser


def test_each_row_meets_the_matrices_that_it_selects(tmp_path):
    model = parse(
        """g (float[m, 5] x, float[4, 7, 5] w, int32[m, s] picks, float[4, 7] b) => (float[] y) {
            y = GroupedMatMul <transB = 1> (x, w, picks, b) }""",
        29,
    )
    random = np.random.default_rng(0)
    picks = [random.integers(4, size=shape) for shape in [(1, 2), (9, 3), (300, 2), (0, 2), (3, 0)]]
    picks.append(np.full((11, 1), 3))
    runs = [[noise(len(p), 5), noise(4, 7, 5), p.astype(np.int32), noise(4, 7)] for p in picks]
    assert_matches(
        tmp_path, model, runs, lambda x, w, p, b: [np.einsum("mk,msnk->msn", x, w[p]) + b[p]]
    )
    for group in (-1, 4):
        inputs = noise(1, 5), noise(4, 7, 5), np.int32([[group]]), noise(4, 7)
        assert "out of range" in failure_of(tmp_path, model, *inputs)


def test_running_log_sums_are_stable(tmp_path):
    model = parse("g (float[a, b] x) => (float[] y) { y = LogCumSumExp <axis = -1> (x) }", 29)
    inf = np.inf
    rows = [[-inf, -inf, -300, 900, 900], [1, inf, 2, inf, -inf], [0, 1, np.nan, inf, 2]]
    runs = [[np.float32(rows)], [noise(2, 20000)], [noise(3, 0)]]
    with np.errstate(invalid="ignore"):
        assert_matches(
            tmp_path, model, runs, lambda x: [np.float32(np.logaddexp.accumulate(np.float64(x), 1))]
        )


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[3, 5] x) => (float[] y) { y = LogCumSumExp <axis = 1> (x) }",
        """g (float[3, 5] x, float[3, 5, 2] w, float[3, 2] b) => (float[] y)
            <int64[3, 2] picks = {2, 0, 2, 2, 0, 2}> { y = GroupedMatMul(x, w, picks, b) }""",
        """g (float[4] x, float[3] u) => (float[] y) <int64[3] at = {1, 3, 1}> {
            y = ScatterElements <reduction = "mean"> (x, at, u) }""",
    ],
    ids=["LogCumSumExp", "GroupedMatMul", "mean"],
)
def test_gradients_match_differences(tmp_path, graph):
    onnx.save(parse(graph, 29), tmp_path / "model.onnx")
    assert "1 passed" in tempra(tmp_path, "test", "model.onnx", "--grad").stdout


def test_a_confident_class_keeps_its_small_logarithm(tmp_path):
    model = parse(
        "g (float[2, 19] x) => (float[] y) <float k = {1e9}> {l = LogSoftmax(x) y = Mul(l, k)}"
    )
    x = np.full((2, 19), -22, np.float32)
    x[0, 3] = x[1, 1] = x[1, 18] = 0
    expected = 1e9 * (x - np.log(np.exp(np.float64(x)).sum(1, keepdims=True)))
    assert_matches(tmp_path, model, [[x]], lambda _: [np.float32(expected)])


def test_integer_means_round_down_and_do_not_overflow(tmp_path):
    model = parse(
        """g (int64[3] x, int32[5, 1] at, int64[5] u) => (int64[] y) {
            y = ScatterND <reduction = "mean"> (x, at, u) }""",
        29,
    )
    top = 2**63 - 1
    run = [np.int64([top, -top, -4]), np.int32([[0], [-2], [0], [1], [2]])]
    run.append(np.int64([top, -top - 1, top - 1, -top, 1]))
    assert_matches(tmp_path, model, [run], lambda *_: [np.int64([top - 1, -top - 1, -2])])


def packed(codes, radix, group, word):
    """By the definition, in integers of any size."""
    width, size = (radix**group - 1).bit_length(), np.dtype(word).itemsize
    stream = sum(int(x) * radix ** (i % group) << i // group * width for i, x in enumerate(codes))
    words = -(-(-(-len(codes) // group) * width) // (8 * size))
    return np.frombuffer(stream.to_bytes(words * size, "little"), word)


def test_packing_agrees_with_its_definition(tmp_path):
    groups = [(8, 1), (3, 5), (3, 39), (256, 7), (2, 62), (7, 11)]
    ways = [(*group, word) for group in groups for word in (np.uint8, np.uint32)]
    nodes = "".join(
        f"""w{i} = Pack <radix = {radix}, group_size = {group},
                         output_type = {helper.np_dtype_to_tensor_dtype(np.dtype(word))}> (x{i})
            y{i} = Unpack <radix = {radix}, group_size = {group}> (w{i}, count)
        """
        for i, (radix, group, word) in enumerate(ways)
    )
    inputs = ", ".join(f"uint8[2, n] x{i}" for i in range(len(ways)))
    outputs = ", ".join(f"w{i}, y{i}" for i in range(len(ways)))
    model = parse(f"g (int64 count, {inputs}) => ({outputs}) {{ {nodes} }}", 29)

    def expect(_, *codes):
        pairs = zip(codes, ways, strict=True)
        return [y for x, way in pairs for y in (np.stack([packed(row, *way) for row in x]), x)]

    random = np.random.default_rng(0)
    runs = [
        [np.int64(n), *(random.integers(way[0], size=(2, n), dtype=np.uint8) for way in ways)]
        for n in (0, 1, 62, 131)
    ]
    assert_matches(tmp_path, model, runs, expect)


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("Pack <bits = 3> (x)", "does not allow"),
        ("Unpack <radix = 3, group_size = 5> (x, five)", "does not allow"),
        ("Unpack <bits = 3> (x, five)", "number of words"),
        ("Pack <bits = 3, radix = 3, group_size = 2> (x)", "either 'bits'"),
        ("Pack <radix = 2, group_size = 63> (x)", "below 2^63"),
        ('DequantizePacked <format = "gguf:q4_0", shape = [32]> (x)', "takes 18 bytes"),
        ('DequantizePacked <format = "gguf:q4_k", shape = [32]> (x)', "multiple of 256"),
        ('DequantizePacked <format = "q4_0", shape = [32]> (x)', "not a format"),
        ('DequantizePacked <format = "gguf:q4_0", shape = [-1, 32]> (x)', "negative"),
    ],
)
def test_bad_packing_is_refused(tmp_path, node, words):
    model = parse(f"g (uint8[1] x) => (y) <int64 five = {{5}}> {{ y = {node} }}", 29)
    assert words in failure_of(tmp_path, model, np.uint8([243]))


@pytest.mark.parametrize("kind", ["q4_0", "q4_1"])
def test_a_product_reads_gguf_weights_without_widening_them(tmp_path, kind):
    random = np.random.default_rng(0)
    halves = noise(48, 4, 1 if kind == "q4_0" else 2).astype(np.float16)
    halves[5, 2, 0] = 0
    nibbles = random.integers(256, size=(48, 4, 16), dtype=np.uint8)
    codes, scales = np.float32(np.concatenate([nibbles & 15, nibbles >> 4], -1)), halves[..., :1]
    weights = (codes - 8) * scales if kind == "q4_0" else codes * scales + halves[..., 1:]
    model = parse(
        f"""g (float[1, 128] x) => (float[] y) {{
            w = DequantizePacked <format = "gguf:{kind}", shape = [48, 128]> (blocks)
            y = Gemm <transB = 1> (x, w) }}""",
        29,
    )
    blocks = np.concatenate([halves.view(np.uint8), nibbles], -1).ravel()
    model.graph.initializer.append(numpy_helper.from_array(blocks, "blocks"))
    assert_matches(
        tmp_path, model, [[noise(1, 128) / 8]], lambda x: [x @ weights.reshape(48, 128).T]
    )
    assert schedule_of(tmp_path, model).count("kernel ") == 1


def test_gelu_keeps_its_digits_for_negative_inputs(tmp_path):
    model = parse(
        """g (float[n] x, float[n] k) => (y, z) {
            y = GeGLU(x, k)  z = GeGLU <approximate = "tanh"> (x, k) }""",
        29,
    )
    x = np.linspace(-4.5, 9, 50)
    exact = x * [math.erfc(-value / math.sqrt(2)) / 2 for value in x]
    rough = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    k = 0.01 / exact  # Results of 0.01 may be off by 0.1%.
    expected = [np.float32(k * exact), np.float32(k * rough)]
    assert_matches(tmp_path, model, [[np.float32(x), np.float32(k)]], lambda *_: expected)


def test_six_bit_floats_are_read_in_both_layouts(tmp_path):
    codes = np.arange(63, dtype=np.uint8)[::-1]
    stream = packed(codes, 64, 1, np.uint8).tobytes()
    model = parse("g () => (y, z) { y = Cast <to = 1> (a) z = Cast <to = 1> (b) }", 28)
    model.graph.initializer.append(TensorProto(name="a", data_type=27, dims=[63], raw_data=stream))
    model.graph.initializer.append(TensorProto(name="b", data_type=28, dims=[63], int32_data=codes))
    types = ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn
    assert_matches(tmp_path, model, [[]], lambda: [np.float32(codes.view(t)) for t in types])


def test_a_newer_file_is_told_what_to_export(tmp_path):
    model = parse("g (float[1] x) => (y) { y = Mul(x, x) }", 30)
    assert "export the model at opset 29 or lower" in failure_of(tmp_path, model, noise(1))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 29, [1]))
    assert "export the model at IR version 14 or lower" in failure_of(tmp_path, model, noise(1))


def test_only_the_default_domain_must_be_imported(tmp_path):
    graph = "g (float[3] x) => (float[3] y) { a = com.microsoft.Gelu(x) y = %s(a) }"
    assert_matches(tmp_path, parse(graph % "ai.onnx.ml.Binarizer"), [[noise(3)]])
    header = '<ir_version: 8, opset_import: ["com.microsoft": 1]>'
    model = parser.parse_model(header + graph % "Softmax")
    assert "does not import its domain" in failure_of(tmp_path, model, noise(3))
