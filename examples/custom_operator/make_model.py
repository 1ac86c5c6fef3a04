"""Writes a model that uses com.example.Nearest, and some points for it, to the working folder."""

import numpy as np
import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 18, "com.example": 1]>
quantise (float[rows, 2] points) => (float[rows, 2] snapped, float[rows] distances)
<float[3, 2] centres = {0, 0, 10, 0, 0, 10}>
{
    nearest, distances = com.example.Nearest <power = 1.0> (points, centres)
    snapped = Gather (centres, nearest)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "quantise.onnx")
np.save("points.npy", np.array([[1, 2], [9, -3], [2, 7]], np.float32))
