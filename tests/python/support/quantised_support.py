"""Adds products with weights of 2, 4 or 8 bits to a Model, and names the kernels that it gets."""

import re

import ml_dtypes
import numpy as np
import onnx
from cli_support import tempra
from operator_support import MICROSOFT

f32, u8 = np.float32, np.uint8


def packed(codes, bits):
    """Along the last axis, from the low bits up."""
    count = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    fields = codes.reshape(*codes.shape[:-1], -1, count) << bits * np.arange(count)
    return fields.sum(-1).astype(u8)


def n_bits(m, x, depth, columns, bits=4, block=32, zeros=None, scale_type=f32, **attributes):
    """Adds a MatMulNBits. Returns its output's name, and its weights."""
    blocks = -(-depth // block)
    codes = m.random.integers(0, 1 << bits, (columns, blocks, block))
    scales = (m.normal(columns, blocks) / (1 << bits)).astype(scale_type).astype(f32)
    points, stored = np.full(scales.shape, 1 << (bits - 1)), None
    if zeros is u8:
        points = m.random.integers(0, 1 << bits, scales.shape)
        stored = packed(points, bits)
    elif zeros is f32:
        points = stored = f32(points + m.normal(*scales.shape))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, **attributes}
    name = m.node("MatMulNBits", x, packed(codes, bits), scales, stored, domain=MICROSOFT, **sizes)
    weights = (codes - np.float64(points)[..., None]) * scales[..., None]
    return name, weights.reshape(columns, -1)[:, :depth].T


def dequantised(m, x, dtype, shape, axis, block, scale_type=f32):
    """Adds DequantizeLinear and MatMul, with a Transpose if the weights are stored by rows."""
    limits = ml_dtypes.iinfo(dtype)
    granules = list(shape) if block else [1, 1]
    granules[axis] = -(-shape[axis] // block) if block else shape[axis]
    codes, zeros = (m.random.integers(limits.min, limits.max + 1, s) for s in (shape, granules))
    scales = (m.normal(*granules) / limits.max).astype(scale_type)
    stored = [a if block else a.ravel() for a in (scales, zeros.astype(dtype))]
    w = m.node(
        "DequantizeLinear", codes.astype(dtype), *stored, axis=axis, block_size=block, shown=False
    )
    if block:
        scales, zeros = (
            a.repeat(block, axis).take(range(shape[axis]), axis) for a in (scales, zeros)
        )
    weights = np.float64((f32(codes - zeros) * f32(scales)).astype(scale_type))
    if (axis == 1) == bool(block):
        w, weights = m.node("Transpose", w, shown=False), weights.T
    return m.node("MatMul", x, w), weights


def kernels(m, *flags):
    onnx.save(m.proto(), m.folder / "net.onnx")
    plan = tempra(m.folder, "compile", "net.onnx", "--dump", "schedule", *flags).stdout
    return re.findall(r"^kernel (.+?) \[", plan, re.MULTILINE)
