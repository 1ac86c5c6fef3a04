"""Usage: gpu_weights.py FOLDER

Writes products with weights of 2, 4 and 8 bits, which neither the table of shapes nor ONNX's cases
have. Their rows reach the kernel for a few, split sums and plain tiles. gpu.py runs this.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

DEPTH, BLOCK = 600, 32


def product(bits: int, rows: int, columns: int) -> onnx.ModelProto:
    random, blocks = np.random.default_rng(bits), -(-DEPTH // BLOCK)
    weights: dict[str, NDArray[Any]] = {
        "codes": random.integers(256, size=(columns, blocks, BLOCK * bits // 8), dtype=np.uint8),
        "scales": random.random((columns, blocks), np.float32) / (DEPTH << bits),
        "zeros": random.integers(256, size=(columns, -(-blocks * bits // 8)), dtype=np.uint8),
    }
    sizes = {"K": DEPTH, "N": columns, "bits": bits, "block_size": BLOCK}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft")
    node.attribute.extend(helper.make_attribute(*item) for item in sizes.items())
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, length])
        for name, length in (("x", DEPTH), ("y", columns))
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", [x], [y], stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for bits in 2, 4, 8:
        for rows, columns in (3, 67), (9, 67), (520, 1000):
            onnx.save(product(bits, rows, columns), folder / f"{bits}_bits_{rows}_rows.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
