"""A NaN, an infinity or a huge value reaches just the outputs that the definition gives it."""

import itertools

import numpy as np
import pytest
from cli_support import runs, tempra
from operator_support import Model

f32 = np.float32
TARGETS = ["native", "c", "x86-64-v3", "aarch64"]
FILLS = [np.nan, np.inf, -np.inf, 1e20, -3e38, -99999]


def flags_for(target, *more):
    if not runs(target):
        pytest.skip(f"{target} cannot be run here")
    return ["--target", target, *more]


def assert_is_sum(actual, wanted, scale, label=""):
    """`scale` is the size of the terms, to which the rounding error of a sum is proportional."""
    with np.errstate(all="ignore"):
        # Whether a sum near the largest float overflows depends on its order.
        finite = np.isfinite(wanted) & (scale < 3e38)
        special = ~np.isfinite(wanted)
        np.testing.assert_array_equal(actual[special], wanted[special], label)
        np.testing.assert_array_less(
            np.abs(actual - wanted)[finite], 2e-5 * scale[finite] + 1e-44, label
        )


def convolve(x, w, pads, stride=1):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    with np.errstate(all="ignore"):
        return np.einsum("nchwij,fcij->nfhw", windows[:, :, ::stride, ::stride], w.astype(float))


def assert_is_convolution(actual, x, w, *how):
    """An ordinary input leaves a rounding error even under a zero weight. An outlier may not."""
    ordinary = np.where(np.abs(x) < 10, np.abs(x), 0)
    scale = convolve(np.abs(x), np.abs(w) + (w != 0) / 16, *how)
    assert_is_sum(actual, convolve(x, w, *how), scale + convolve(ordinary, w * 0 + 1 / 16, *how))


def images_with_outliers(m, channels, height, width):
    """Each fill at each place within a patch, in noise, in tiny noise and in zeros."""
    cases = list(itertools.product(FILLS, [1, 1e-12, 0], range(4)))
    x = m.normal(len(cases), channels, height, width)
    for image, (fill, level, _) in zip(x, cases, strict=True):
        image[:] *= level
        c, i, j = (m.random.integers(size) for size in image.shape)
        image[c, i, j] = fill * (level if level and abs(fill) < 1e6 else 1)
    x[0, :, : height // 2], x[1, 0, :, width // 2 :] = 1e20, -3e38
    x[2] *= m.random.random((height, width)) < 0.1
    return x


@pytest.mark.parametrize("variant", ["winograd", "winograd_inline"])
@pytest.mark.parametrize("target", TARGETS)
def test_winograd_keeps_an_outlier_within_its_windows(tmp_path, target, variant):
    m = Model(tmp_path)
    cases = []
    for shape, features, pads in [((19, 13, 15), 21, [1, 1, 1, 1]), ((5, 2, 3), 40, [3, 0, 1, 2])]:
        x, w = images_with_outliers(m, *shape), m.normal(features, shape[0], 3, 3) / 16
        w[0, :, 1] = w[1, :, :, 1] = w[2, :, 1, 1] = w[3] = 0
        cases.append((m.node("Conv", m.input(x), w, pads=pads), x, w, pads))
    results = m.run(*flags_for(target, "--variant", variant, "--threads", "3"))
    for name, x, w, pads in cases:
        assert_is_convolution(results[name], x, w, pads)


@pytest.mark.parametrize(
    ("target", "variant"),
    [("native", "winograd_strips"), ("c", "winograd_strips"), ("native", "pairs")],
)
def test_padded_weights_and_patches_in_a_line_keep_an_outlier_too(tmp_path, target, variant):
    m = Model(tmp_path)
    cases = []
    for shape, taps, pads, stride in [
        ((19, 4, 15), (1, 3), [0, 1, 0, 1], 1),
        ((5, 9, 14), (5, 5), [2, 2, 2, 2], 1),
        ((3, 13, 23), (7, 7), [3, 3, 3, 3], 2),
    ]:
        x, w = images_with_outliers(m, *shape), m.normal(21, shape[0], *taps) / 16
        w[0, :, :, 1] = w[1, :, :, -2:] = w[3] = 0
        y = m.node("Conv", m.input(x), w, pads=pads, strides=[stride] * 2)
        cases.append((y, x, w, pads, stride))
    flags = flags_for(target, "--variant", variant)
    results, alone = m.run(*flags, "--threads", "3"), m.run(*flags)
    for name, *case in cases:
        assert_is_convolution(results[name], *case)
        np.testing.assert_array_equal(results[name], alone[name])


@pytest.mark.parametrize("target", TARGETS)
def test_the_gradient_of_weights_has_an_outlier_only_where_it_meets_a_gradient(tmp_path, target):
    m = Model(tmp_path)
    cases = []
    for shape, features, pads in [
        ((9, 53, 13, 15), 37, [1, 1, 1, 1]),
        ((2, 5, 2, 3), 3, [3, 0, 1, 2]),
    ]:
        x, w = m.normal(*shape), m.normal(features, shape[1], 3, 3)
        g = m.normal(*convolve(x, w, pads).shape)
        # A fill value under a mask, a NaN in a corner, and an infinite gradient.
        x[0, 0, 1, 1], x[1, 1, 0, 0], g[0, :, :5, :5], g[1, 2, 3, 1] = 1e20, np.nan, 0, np.inf
        weights = m.node("Variable", m.input(w), domain="ai.tempra")
        y = m.node("Conv", m.input(x), weights, pads=pads)
        cases.append((m.node("Pullback", weights, y, m.input(g), domain="ai.tempra"), x, g, pads))
    flags = flags_for(target, "--variant", "winograd")
    results, alone = m.run(*flags, "--threads", "3"), m.run(*flags)
    for name, x, g, pads in cases:
        inside = np.pad(np.ones(x.shape[2:], bool), [pads[::2], pads[1::2]])
        padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[::2], pads[1::2]])
        wanted = np.empty(results[name].shape)
        for i, j in np.ndindex(3, 3):
            window = np.s_[..., i : i + g.shape[2], j : j + g.shape[3]]
            taken = inside[window]
            with np.errstate(all="ignore"):
                wanted[..., i, j] = np.einsum(
                    "ncp,nfp->fc", padded[window][..., taken], g[..., taken]
                )
        assert_is_sum(results[name], wanted, np.full(wanted.shape, g[:, 0].size / 2))
        assert np.isinf(results[name]).any()
        np.testing.assert_array_equal(results[name], alone[name])


@pytest.mark.parametrize("variant", ["winograd", "winograd_inline", "winograd_strips"])
def test_an_infinite_weight_gives_infinities(tmp_path, variant):
    m = Model(tmp_path)
    x, w = np.abs(m.normal(1, 16, 10, 10)), m.normal(16, 16, 3, 3)
    w[2, 5, 1, 1] = np.inf
    name = m.node("Conv", m.input(x), w)
    result = m.run("--variant", variant)[name]
    assert np.isposinf(result[:, 2]).all()
    assert_is_convolution(result, x, w, [0] * 4)


def test_both_sizes_of_patch_are_tested(tmp_path):
    m = Model(tmp_path)
    x = images_with_outliers(m, 64, 2, 2)[:12]
    w, pads = m.normal(33, 64, 3, 3) / 16, [1, 1, 1, 1]
    name = m.node("Conv", m.input(x), m.input(w), pads=pads)
    m.node("Conv", m.input(m.normal(1, 16, 24, 24)), m.normal(16, 16, 3, 3))
    assert_is_convolution(m.run("--variant", "winograd")[name], x, w, pads)
    tempra(tmp_path, "compile", "net.onnx", "-o", ".", "--variant", "winograd")
    source = (tmp_path / "net.c").read_text()
    assert ".patch = 2" in source
    assert ".patch = 4" in source


@pytest.mark.parametrize("variant", ["sparse_rows", "sparse_columns"])
@pytest.mark.parametrize("target", TARGETS)
def test_pruned_weights_give_nan_where_dense_ones_would(tmp_path, target, variant):
    m = Model(tmp_path)
    x = m.normal(75, 37)
    for row in range(0, 60, 2):
        x[row, m.random.integers(37, size=1 + row % 3)] = m.random.choice(FILLS[:3])
    x[71, 36], x[74, 0], x[65, :4] = np.nan, np.inf, 2e38
    blocks = np.kron(m.random.random((37, 5)) < 0.3, np.ones((1, 16)))[:, :70]
    weights = [m.normal(37, 70) / 8 * kept.astype(f32) for kept in (blocks, m.normal(37, 70) > 1)]
    names = [m.node("MatMul", m.input(x, "rows"), w) for w in weights]
    results = m.run(*flags_for(target, "--variant", variant, "--threads", "2"))
    for name, w in zip(names, weights, strict=True):
        with np.errstate(all="ignore"):
            terms = x[:, :, None].astype(float) * w
            assert_is_sum(results[name], terms.sum(1), np.abs(terms).sum(1))
        assert np.isinf(results[name]).any()


WINDOWS = [
    ("Conv", (20, 6, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ("Conv", (6, 1, 3, 3), {"group": 6, "dilations": [2, 1]}),
    ("Conv", (6, 2, 2, 3), {"group": 3}),
    ("Conv", (1, 6, 3, 3), {}),
    ("ConvTranspose", (6, 17, 3, 3), {"strides": [2, 2]}),
    ("ConvTranspose", (6, 5, 5, 2), {"strides": [3, 3], "pads": [1, 0, 2, 0]}),
    ("ConvTranspose", (6, 1, 3, 4), {"strides": [2, 2], "group": 6, "dilations": [2, 3]}),
    ("ConvTranspose", (6, 4, 4, 4), {"strides": [2, 2], "output_padding": [1, 1]}),
    ("AveragePool", None, {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
]


@pytest.mark.parametrize("flags", [[], ["--variant", "planar"]])
def test_other_windows_keep_a_nan_within_them(tmp_path, flags):
    m = Model(tmp_path)
    x = m.normal(3, 6, 9, 20)
    x[0, 1, 4, 7], x[1, 5, 0, 0], x[2, 0, 8, 19] = np.nan, np.inf, -np.inf
    image = m.input(x)
    for kind, shape, attributes in WINDOWS:
        m.node(kind, image, *([m.normal(*shape)] if shape else []), **attributes)
    m.check(m.by_onnxruntime(), atol=1e-4, flags=flags)
