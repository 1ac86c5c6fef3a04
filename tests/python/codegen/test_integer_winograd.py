"""Winograd's method on bytes gives exactly the direct sums, up to the ends of its ranges."""

import itertools
import re

import numpy as np
import onnx
import pytest
from cli_support import runs, tempra
from operator_support import Model

u8, i8 = np.uint8, np.int8
TARGETS = ["native", "x86-64", "aarch64", "armv7", "wasm32", "cortex-m55", "c"]
FORCED = ["--variant", "winograd"]


def patches(m, *flags):
    """The side of the patch of each convolution that uses the method."""
    onnx.save(m.proto(), m.folder / "net.onnx")
    text = tempra(m.folder, "compile", "net.onnx", "--dump", "prepare", *flags).stdout
    weights = re.findall(r"form=winograd_integers .* (%\d+) :", text)
    positions = [re.search(rf"{name} = .* int16\[(\d+),", text)[1] for name in weights]
    return [{"16": 2, "36": 4}[count] for count in positions]


@pytest.mark.parametrize("target", TARGETS)
def test_the_largest_transforms_of_inputs_and_weights_fit(tmp_path, target):
    if not runs(target):
        pytest.skip(f"cannot run {target}")
    # These signs along each axis drive one position of a transform to its end.
    lines = [(1, 0, -1, 0, 1, 0), (0, -1, -1, 1, 1, 0), (0, 1, -1, -1, 1, 0), (0, 1, 0, -1, 0, 1)]
    signs = np.array([np.outer(a, b) for a, b in itertools.product(lines, lines)])
    x = np.tile(np.concatenate([signs > 0, signs < 0]) * u8(255), (2, 1, 1, 1))
    taps = [np.outer(a, b) for a, b in itertools.product([(1, 1, 1), (1, -1, 1)], repeat=2)]
    w = np.where(np.array([*taps, *(-t for t in taps)]) > 0, -128, 127).astype(i8)
    w = np.tile(w[:, None], (4, 32, 1, 1))
    m = Model(tmp_path)
    for image in x[:1, :, :4, :4], np.tile(x, (1, 1, 3, 3)):
        for zero in u8(0), u8(255):
            m.node("ConvInteger", m.input(image), w, zero)
    assert patches(m, "--target", "x86-64-v3", *FORCED) == [2, 2, 4, 4]
    m.check(m.by_reference(), flags=["--target", target, *FORCED])


@pytest.mark.parametrize(
    ("channels", "expected"), [(114, [4]), (115, [2]), (1827, [2]), (1828, [])]
)
def test_a_patch_is_used_only_if_no_sum_can_outgrow_its_last_shift(tmp_path, channels, expected):
    m = Model(tmp_path)
    x = m.input(np.full((1, channels, 34, 34), 255, u8))
    y = m.node("ConvInteger", x, np.full((16, channels, 3, 3), -128, i8))
    assert patches(m, "--target", "x86-64-v3", *FORCED) == expected
    m.check({y: np.full((1, 16, 32, 32), -128 * 255 * 9 * channels, np.int32)}, flags=FORCED)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_any_zero_points_and_odd_sizes_give_the_direct_sums(tmp_path, threads):
    m = Model(tmp_path)
    for dtype, shape, features in (u8, (2, 37, 30, 27), 19), (i8, (1, 70, 3, 5), 150):
        x, w = m.input(m.integers(dtype, *shape)), m.integers(i8, features, shape[1], 3, 3)
        m.node("ConvInteger", x, w, m.integers(dtype), pads=[1, 2, 1, 0])
        m.node("ConvInteger", x, w.view(u8), m.input(m.integers(dtype)), u8(3), pads=[1] * 4)
    assert len(patches(m, *FORCED)) == 4
    m.check(m.by_reference(), flags=[*FORCED, "--threads", threads])


def test_it_is_chosen_only_where_bytes_would_be_widened_anyway(tmp_path):
    m = Model(tmp_path)
    m.node("ConvInteger", m.input(m.integers(u8, 1, 64, 58, 58)), m.integers(i8, 64, 64, 3, 3))
    assert patches(m, "--target", "x86-64-v3") == [4]
    assert not patches(m, "--target", "x86-64-v3", "-O0")
    for target in "x86-64-v3+vnni", "aarch64+dotprod", "cortex-m55", "c", "portable":
        assert not patches(m, "--target", target)


def test_layers_that_share_their_weights_store_them_once(tmp_path):
    m = Model(tmp_path)
    w = m.node("Identity", m.integers(i8, 64, 64, 3, 3), shown=False)
    for _ in range(4):
        m.node("ConvInteger", m.input(m.integers(u8, 1, 64, 34, 34)), w)
    assert patches(m, "--target", "x86-64-v3") == [4] * 4
    tempra(tmp_path, "compile", "net.onnx", "--target", "x86-64-v3", "--weights=file", "-o", ".")
    (weights,) = tmp_path.glob("*.weights")
    assert weights.stat().st_size < 1.1 * 36 * 64 * 64 * 2
