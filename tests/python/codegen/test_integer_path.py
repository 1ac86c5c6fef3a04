"""Quantised models run in integers: their rounding, their kernels, and equal bytes everywhere."""

import json

import numpy as np
import onnx
import pytest
from cli_support import ROOT, runs, tempra
from generated_support import command, symbols
from operator_support import Model

f32, u8, i8 = np.float32, np.uint8, np.int8
BOARDS = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55", "rv32"]
TINY = ROOT.parent / "shared/tiny"


def need(target):
    if not runs(target):
        pytest.skip(f"cannot run {target}")
    return "--target", target


def real(m, x, scale, zero, **attributes):
    return m.node("DequantizeLinear", x, f32(scale), zero, shown=False, **attributes)


def stored(m, x, scale, zero, shown=True, **attributes):
    return m.node("QuantizeLinear", x, f32(scale), zero, shown=shown, **attributes)


def hidden(m, kind, *operands, **attributes):
    return m.node(kind, *operands, shown=False, **attributes)


def assert_no_floats(m, *flags):
    onnx.save(m.proto(), m.folder / "net.onnx")
    flags = flags or ("--target", "x86-64-v3")  # AVX-512 spells the same integers in floats.
    lines = tempra(m.folder, "compile", "net.onnx", "--dump", "prepare", *flags).stdout.splitlines()
    assert not [line for line in lines if ": float" in line and " constant " not in line]


def every_sum(folder, scales, zero, *flags):
    """Requantises each integer from -64516 to 64515, with each scale."""
    sums = np.arange(-127 * 508, 127 * 508)
    quotient = sums // 127
    x = [sums % 127, *((quotient + k) // 4 for k in range(4))]
    w = np.repeat(i8([[1], [127], [127], [127], [127]]), len(scales), axis=1)
    m = Model(folder)
    operands = m.input(np.stack(x, axis=1).astype(i8)), f32(1), i8(0), w, f32(scales)
    m.node("QLinearMatMul", *operands, np.zeros(len(scales), i8), f32(1), zero)
    assert_no_floats(m)
    limits = np.iinfo(zero.dtype)
    exact = sums[:, None] * f32(scales).astype(np.float64)
    rounded = [np.clip(np.rint(y) + zero, limits.min, limits.max) for y in (f32(exact), exact)]
    return next(iter(m.run(*flags).values())), *rounded, exact


def test_steps_lie_where_float32_has_them_or_else_where_exact_arithmetic_does(tmp_path):
    scales = np.exp(np.random.default_rng(0).uniform(np.log(1e-3), np.log(0.01), 128))
    found, in_float32, in_exact, exact = every_sum(tmp_path, scales, i8(-20))
    wrong = found != in_float32
    assert np.abs(found - in_float32).max() <= 1
    assert (np.abs(exact[wrong] % 1 - 0.5) < 2**-12).all()
    assert wrong.any(axis=0).sum() < (in_exact != in_float32).any(axis=0).sum() / 2


@pytest.mark.parametrize("zero", [i8(-20), u8(3)])
def test_lines_in_floats_give_the_bytes_of_fixed_point_for_every_sum(tmp_path, zero):
    flags = need("x86-64-v4")
    scales = np.exp(np.random.default_rng(1).uniform(np.log(5e-5), np.log(0.05), 45))
    in_floats = every_sum(tmp_path, scales, zero, *flags)[0]
    assert (
        "FLOOR_LINE" in tempra(tmp_path, "compile", "net.onnx", "--dump", "prepare", *flags).stdout
    )
    np.testing.assert_array_equal(in_floats, every_sum(tmp_path, scales, zero, "--target", "c")[0])


@pytest.mark.parametrize("zero", [i8(-3), u8(128)])
def test_ties_go_to_even(tmp_path, zero):
    scales = [0.5, 0.25, 1.5, 2**-8, 3 * 2**-7, 1, 40, -0.5, 0, 1e-12]
    found, in_float32, _, _ = every_sum(tmp_path, scales, zero)
    np.testing.assert_array_equal(found, in_float32)


def test_sums_of_two_tensors_and_functions_of_one_are_right_for_every_byte(tmp_path):
    m = Model(tmp_path)
    a, b = np.meshgrid(np.arange(-128, 128).astype(i8), np.arange(256).astype(u8))
    a, b, row = m.input(a), m.input(b), m.input(a[0])
    for kind, scales in [
        ("Add", (0.0394, 0.1042, 0.0509)),
        ("Add", (0.25, 0.5, 0.5)),
        ("Sub", (0.02, 0.02, 0.02)),
        ("Mul", (0.125, 0.25, 2)),
        ("Max", (0.031, 0.017, 0.023)),
    ]:
        both = real(m, a, scales[0], i8(7)), real(m, b, scales[1], u8(121))
        stored(m, hidden(m, kind, *both), scales[2], i8(-5))
    x = real(m, row, 0.047, i8(3))
    for kind in ["Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Relu", "Exp", "Identity"]:
        stored(m, hidden(m, kind, x), 0.0113, u8(100))
    gate = real(m, stored(m, hidden(m, "Sigmoid", x), 1 / 256, u8(0), shown=False), 1 / 256, u8(0))
    stored(m, hidden(m, "Mul", x, gate), 0.031, i8(-100))
    stored(m, x, 0.047, u8(131))
    stored(m, hidden(m, "Relu", x), 0.047, i8(3))
    assert_no_floats(m)
    m.check(m.by_onnxruntime())


def test_what_float32_loses_or_int32_cannot_hold_is_not_made_exact(tmp_path):
    m = Model(tmp_path)
    a, b = (real(m, m.input(m.integers(i8, 4, 50)), scale, i8(3)) for scale in (0.05, 0.07))
    whole = hidden(m, "Sub", hidden(m, "Add", hidden(m, "Add", a, b), f32(1e7)), f32(1e7))
    stored(m, whole, 0.1, i8(0))
    stored(m, hidden(m, "Softmax", hidden(m, "Add", a, f32(-1e9))), 1 / 256, u8(0))
    product = hidden(m, "MatMul", m.input(np.int32([[46340, 1]])), np.int32([[46340], [7]]))
    m.node("Add", hidden(m, "Mul", hidden(m, "Cast", product, to=1), f32(0.5)), f32(1e6))
    m.check(m.by_onnxruntime())


@pytest.mark.parametrize(("kind", "expected"), [("ReduceMin", 30), ("ReduceMax", -10)])
def test_the_extreme_of_no_values_is_clipped(tmp_path, kind, expected):
    m = Model(tmp_path)
    x = real(m, m.input(np.zeros((2, 0), i8), None, "n"), 0.1, i8(4))
    y = stored(m, hidden(m, "Clip", hidden(m, kind, x, np.int64([1])), f32(-2), f32(6)), 0.2, i8(0))
    m.check({y: np.full((2, 1), expected, i8)})


def weights(m, dtype, *shape, axis=0):
    count = shape[axis]
    zero = np.zeros(count, i8) if dtype == i8 else m.random.integers(100, 156, count).astype(u8)
    w = np.maximum(m.integers(dtype, *shape), -127 if dtype == i8 else 0)
    return real(m, w, m.random.uniform(0.5, 1, count) / 128, zero, axis=axis)


def layers(folder):
    """One of each kind, each on an input of its own, so that a rounding spoils only one byte."""
    m = Model(folder)

    def image(dtype, zero, *shape, names=()):
        return real(m, m.input(m.integers(dtype, *shape), *names), 0.0213, dtype(zero))

    def conv(x, dtype, shape, **attributes):
        y = hidden(m, "Conv", x, weights(m, dtype, *shape), m.normal(shape[0]), **attributes)
        stored(m, y, 0.017 * np.sqrt(np.prod(shape[1:])), i8(-11))

    conv(image(i8, 83, 1, 1, 13, 7), i8, (9, 1, 10, 4), strides=[2, 2], pads=[4, 1, 5, 1])
    conv(image(u8, 131, 2, 3, 7, 6, names=("n",)), i8, (5, 3, 3, 3), pads=[1, 0, 1, 2])
    conv(image(i8, -128, 1, 20, 5, 5), i8, (37, 20, 3, 3), pads=[1] * 4, dilations=[2, 1])
    conv(image(u8, 0, 1, 72, 3, 3), u8, (34, 72, 1, 1))
    conv(image(i8, 5, 1, 18, 11, names=(None, None, "t")), i8, (6, 9, 3), group=2, pads=[2, 0])
    conv(image(i8, 5, 1, 4, 3, 4, 3), i8, (3, 4, 2, 2, 2), pads=[1] * 6)
    conv(image(i8, -128, 1, 6, 5, 19), i8, (6, 1, 3, 3), group=6, pads=[1] * 4)
    conv(image(u8, 77, 1, 9, 6, 14), u8, (9, 1, 5, 5), group=9, pads=[1, 1, 2, 2], strides=[2, 2])
    free = image(i8, 9, 1, 5, 4, 13, names=(None, None, "h", "w"))
    conv(free, i8, (5, 1, 2, 3), group=5, pads=[0, 3, 1, 3], dilations=[1, 3])
    conv(image(i8, 9, 1, 8, 1, 1), i8, (9, 8, 1, 1), strides=[2, 2])
    conv(image(i8, 9, 1, 3, 5, 5), i8, (6, 1, 3, 3), group=3)
    padded = hidden(m, "Pad", image(i8, -7, 1, 4, 5, 5), np.int64([0, 0, 0, 0, 0, 0, 1, 1]))
    padded = real(m, stored(m, padded, 0.0213, i8(-7), shown=False), 0.0213, i8(-7))
    conv(padded, i8, (4, 1, 3, 3), group=4, strides=[2, 2])

    for dtype, rows, depth, columns in [(i8, 1, 100, 19), (u8, 1, 640, 8), (i8, 7, 13, 33)]:
        product = hidden(
            m, "MatMul", image(dtype, 3, rows, depth), weights(m, i8, depth, columns, axis=1)
        )
        stored(m, hidden(m, "Relu", product), 0.011 * np.sqrt(depth), u8(20))
    stored(m, hidden(m, "MatMul", image(i8, 3, 2, 3, 300), image(u8, 99, 2, 300, 5)), 0.9, i8(0))

    x = image(i8, -20, 1, 7, 9, 11)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 0]}
    stored(m, hidden(m, "MaxPool", x, **window), 0.0213, i8(-20))
    stored(m, hidden(m, "AveragePool", x, **window), 0.0113, i8(4))
    mean = real(m, stored(m, hidden(m, "GlobalAveragePool", x), 0.0071, u8(9)), 0.0071, u8(9))
    stored(m, hidden(m, "Mul", x, mean), 0.0171, i8(0))
    stored(m, hidden(m, "Concat", x, image(u8, 3, 1, 2, 9, 11), axis=1), 0.0331, i8(-60))
    stored(m, hidden(m, "PRelu", x, m.normal(7, 1, 1)), 0.0291, i8(0))
    stored(m, hidden(m, "Resize", x, None, f32([1, 1, 2, 1.5])), 0.0213, i8(-20))
    stored(m, hidden(m, "Softmax", x, axis=1), 1 / 256, i8(-128))
    return m


@pytest.fixture(scope="module")
def native_layers(tmp_path_factory):
    m = layers(tmp_path_factory.mktemp("layers"))
    return m, m.run()


def test_layers_round_as_onnxruntime_does(native_layers):
    m, _ = native_layers
    m.check(m.by_onnxruntime(), ties=0.002)
    assert_no_floats(m, "--target", "c")


@pytest.mark.parametrize("target", ["c", "aarch64", *BOARDS])
def test_every_target_gives_the_same_bytes(tmp_path, native_layers, target):
    found = layers(tmp_path).run(*need(target))
    for name, value in native_layers[1].items():
        np.testing.assert_array_equal(found[name], value, name)


def test_no_routine_for_floats_is_linked_and_nothing_warns(tmp_path):
    onnx.save(layers(tmp_path).proto(), tmp_path / "net.onnx")
    tempra(tmp_path, "compile", "net.onnx", "-o", ".", *need("cortex-m3"))
    flags = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-std=c99", "-Wall", "-Wextra", "-Werror"]
    command(tmp_path, "arm-none-eabi-gcc", *flags, "-c", "net.c")
    assert symbols(tmp_path, "net.o", "-u").keys() <= {
        "memcpy",
        "memset",
        "__aeabi_ldivmod",
        "__aeabi_uldivmod",
    }


# Millions of instructions, and kB of RAM and of flash.
CEILINGS = {
    ("keyword.onnx", "cortex-m4"): (3.6, 10.5, 40),
    ("keyword.tflite", "cortex-m4"): (3.7, 10.5, 41),
    ("resnet8.tflite", "cortex-m4"): (13, 21.5, 105),
    ("wake_words.onnx", "cortex-m4"): (10.3, 44, 270),
    ("anomaly.tflite", "cortex-m4"): (0.3, 2, 280),
    ("keyword.tflite", "cortex-m0"): (22.5, 10.5, 50),
    ("keyword.onnx", "cortex-m3"): (6.9, 11.5, 42),
    ("keyword.tflite", "cortex-m55"): (1.35, 11, 45),
    ("keyword.onnx", "rv32"): (9.5, 11.5, 45),
}


@pytest.mark.parametrize(("name", "target"), CEILINGS)
def test_mlperf_tiny_stays_within_its_ceilings(tmp_path, name, target):
    if not TINY.is_dir():
        pytest.skip("MLPerf Tiny's models are not beside the project")
    flags = [*need(target), "--json", "--seconds", "0"]
    found = json.loads(tempra(tmp_path, "bench", TINY / name, *flags).stdout)
    instructions, ram, flash = CEILINGS[name, target]
    assert found["instructions"] <= instructions * 1e6
    assert found["ram_bytes"] <= ram * 1000
    assert found["flash_bytes"] <= flash * 1000
