"""What the optimiser makes of common blocks: which kernels run, and in how much workspace."""

import re

import numpy as np
from cli_support import floats, save_model, tempra
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def weight(name, *shape):
    values = np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)
    return numpy_helper.from_array(values, name)


def constant(name, value, dtype=np.float32):
    return numpy_helper.from_array(np.array(value, dtype), name)


def plan(folder, nodes, shape, weights, *options, outputs=("y",)):
    """Returns the kinds of the kernels in order, and the bytes of workspace."""
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    save_model(folder / "m.onnx", nodes, [floats("x", shape)], results, weights)
    options = ["--target", "x86-64-v3", "--dump", "schedule", *options]
    text = tempra(folder, "compile", "m.onnx", *options).stdout
    return re.findall(r"^kernel (\w+)", text, re.MULTILINE), int(re.search(r"(\d+) fixed", text)[1])


def residual_block():
    nodes = [
        node("Conv", ["x", "w0"], ["a"]),
        node("Conv", ["a", "w1"], ["b"], pads=[1] * 4),
        node("BatchNormalization", ["b", "v", "v", "v", "v"], ["c"]),
        node("Relu", ["c"], ["d"]),
        node("Conv", ["d", "w2"], ["e"]),
        node("Add", ["e", "a"], ["f"]),
        node("GlobalMaxPool", ["f"], ["y"]),
    ]
    weights = [weight("w0", 64, 1, 1, 1), weight("w1", 64, 64, 3, 3), weight("w2", 64, 64, 1, 1)]
    return nodes, [1, 1, 28, 28], [*weights, weight("v", 64)]


def test_a_residual_block_is_its_convolutions_in_two_buffers(tmp_path):
    kinds, workspace = plan(tmp_path, *residual_block(), "--variant", "direct")
    assert kinds == ["conv", "conv", "conv", "reduce"]
    assert workspace == 2 * 28 * 28 * 64 * 4


def test_winograd_is_chosen_for_a_wide_layer_but_not_at_o0(tmp_path):
    assert plan(tmp_path, *residual_block())[0] == ["conv", "winograd", "conv", "reduce"]
    unoptimised = plan(tmp_path, *residual_block(), "-O0")[0]
    assert "winograd" not in unoptimised
    assert unoptimised.count("map") >= 4


def test_a_large_image_is_summed_by_lines_that_threads_can_share(tmp_path):
    nodes = [node("Conv", ["x", "w"], ["a"]), node("GlobalAveragePool", ["a"], ["y"])]
    weights = [weight("w", 64, 1, 1, 1)]
    assert plan(tmp_path, nodes, [1, 1, 28, 28], weights)[0] == ["conv", "reduce", "reduce"]
    assert plan(tmp_path, nodes, [1, 1, 14, 14], weights)[0] == ["conv", "reduce"]


def test_a_spelt_out_layer_normalisation_is_one_kernel_without_workspace(tmp_path):
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Pow", ["centred", "two"], ["square"]),
        node("ReduceMean", ["square"], ["variance"], axes=[-1]),
        node("Sqrt", ["variance"], ["deviation"]),
        node("Div", ["centred", "deviation"], ["unit"]),
        node("Mul", ["unit", "gain"], ["y"]),
    ]
    weights = [constant("two", 2), weight("gain", 40)]
    assert plan(tmp_path, nodes, ["batch", 7, 40], weights) == (["reduce"], 0)


def test_gelu_fuses_into_a_product_across_a_reshape(tmp_path):
    nodes = [
        node("Gemm", ["x", "w", "bias"], ["flat"]),
        node("Reshape", ["flat", "shape"], ["h"]),
        node("Erf", ["h"], ["e"]),
        node("Mul", ["h", "e"], ["y"]),
    ]
    weights = [weight("w", 24, 40), weight("bias", 40), constant("shape", [2, 6, 40], np.int64)]
    assert plan(tmp_path, nodes, [12, 24], weights) == (["matmul"], 0)


def test_producers_write_straight_into_a_concat(tmp_path):
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("Tanh", ["x"], ["b"]),
        node("Concat", ["a", "b"], ["y"], axis=1),
    ]
    assert plan(tmp_path, nodes, [5, 24], [weight("w", 24, 40)]) == (["matmul", "map"], 0)


def test_a_dequantised_product_keeps_its_weights_in_bytes(tmp_path):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["a"]),
        node("DequantizeLinear", ["w", "scale"], ["b"]),
        node("MatMul", ["a", "b"], ["y"]),
    ]
    stored = np.random.default_rng(0).integers(-128, 128, (64, 48))
    weights = [
        constant("scale", 0.1),
        constant("zero", 3, np.uint8),
        constant("w", stored, np.int8),
    ]
    assert plan(tmp_path, nodes, [12, 64], weights) == (["map", "matmul"], 12 * 64 * 2)
    tempra(tmp_path, "compile", "m.onnx", "-o", "out", "--target", "x86-64-v3", "--weights", "file")
    assert (tmp_path / "out" / "m.weights").stat().st_size == 64 + 64 * 48
