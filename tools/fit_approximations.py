"""Print the coefficients of kernels/vector/transcendental.h and kernels/vector/elementary.h.

Each is a least-squares fit of the relative error, reweighted until the error is level (Lawson's
method), so it is close to the minimax fit.
"""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def nodes(low: float, high: float) -> Array:
    angles = (np.arange(4000) + 0.5) * np.pi / 4000
    return np.asarray(low + (high - low) * (1 - np.cos(angles)) / 2)


def fit(t: Array, y: Array, scale: Array, top: int, bottom: int, first: float) -> None:
    """Fit (first + p1 t + ...) / (1 + q1 t + ...) to y, with the error measured against scale."""
    unit = float(np.abs(t).max())
    powers = np.vander(t / unit, max(top, bottom) + 1, increasing=True)[:, 1:]
    system = np.hstack([powers[:, :top], -y[:, None] * powers[:, :bottom]])
    weights, denominator = np.ones_like(t), np.ones_like(t)
    for _ in range(400):
        rows = np.sqrt(weights) / (scale * denominator)
        solution = np.linalg.lstsq(system * rows[:, None], (y - first) * rows, rcond=None)[0]
        denominator = 1 + powers[:, :bottom] @ solution[top:]
        error = np.abs((first + powers[:, :top] @ solution[:top]) / denominator - y) / scale
        weights *= np.sqrt(error / error.max()) + 1e-9
        weights /= weights.max()
    for name, values in (("numerator", solution[:top]), ("denominator", solution[top:])):
        print(f"  {name}:", *(f"{value / unit ** (i + 1):.9e}" for i, value in enumerate(values)))
    print(f"  relative error: {error.max():.2e}")


def main() -> None:
    print("expm1(r) / r, in r")
    r = nodes(-0.3466, 0.3466)
    fit(r, np.expm1(r) / r, np.expm1(r) / r, 5, 0, 1)
    print("the same, for sixteen steps")
    r = nodes(-0.0217, 0.0217)
    fit(r, np.expm1(r) / r, np.exp(r) / np.abs(r), 2, 0, 1)
    print("tanh(x) / x, in x * x")
    x = nodes(0, 9)
    fit(x * x, np.tanh(x) / x, np.tanh(x) / x, 4, 4, 1)
    print("erf(x) / x, in x * x")
    x = nodes(0, 3.92)
    y = np.array([math.erf(value) for value in x]) / x
    fit(x * x, y, y, 5, 5, 2 / math.sqrt(math.pi))
    print("logit(normal distribution function of x) / x, in x * x")
    x = nodes(0.01, 5.6)
    tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in x])
    allowed = np.minimum(1 / (tail * (1 - tail)), 1 + 1e3 * (1e-5 / tail + 1)) / x
    fit(x * x, np.log((1 - tail) / tail) / x, allowed, 6, 0, math.sqrt(8 / math.pi))
    print("(log1p(f) - f) / f^2, in f")
    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    fit(f, (np.log1p(f) - f) / f**2, np.abs(np.log1p(f) / f**2), 8, 0, -0.5)
    print("sin(r) / r, in r * r")
    r = nodes(0, 1.573)
    fit(r * r, np.sin(r) / r, np.sin(r) / r, 4, 0, 1)


if __name__ == "__main__":
    main()
