"""Trains the demo's model, and writes digits.onnx and held_out.txt beside this script.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository: 1,797 images of 8x8 pixels from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).resolve().parent
HELD_OUT = 200
DARKEST = 16


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "darkest": DARKEST,
        "hidden.weight": network.coefs_[0],
        "hidden.bias": network.intercepts_[0],
        "scores.weight": network.coefs_[1],
        "scores.bias": network.intercepts_[1],
    }
    nodes = [
        helper.make_node("Div", ["pixels", "darkest"], ["scaled"], "scale"),
        helper.make_node("Gemm", ["scaled", "hidden.weight", "hidden.bias"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["active"], "relu"),
        helper.make_node("Gemm", ["active", "scores.weight", "scores.bias"], ["logits"], "scores"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(np.asarray(v, np.float32), name) for name, v in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    network = MLPClassifier(hidden_layer_sizes=[96], alpha=0.01, max_iter=1000, random_state=0)
    network.fit(pixels[:-HELD_OUT] / DARKEST, labels[:-HELD_OUT])
    pixels, labels = pixels[-HELD_OUT:], labels[-HELD_OUT:]
    right = (network.predict(pixels / DARKEST) == labels).sum()
    print(f"{right} of {HELD_OUT} held-out digits are right")
    onnx.save(to_onnx(network), FOLDER / "digits.onnx")
    np.savetxt(FOLDER / "held_out.txt", np.column_stack([labels, pixels]), fmt="%d")


if __name__ == "__main__":
    main()
