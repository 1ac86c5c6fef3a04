"""Print the compiler's time on chains of 2,000 and 20,000 nodes.

usage: scaling.py [TEMPRA]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def chain(count: int) -> onnx.ModelProto:
    """Residual layers of four nodes, each with weights of its own."""
    random = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for i in range(count // 4):
        for name, shape in ((f"w{i}", (16, 16)), (f"b{i}", (16,))):
            weights.append(numpy_helper.from_array(random.random(shape, np.float32), name))
        nodes += [
            helper.make_node("MatMul", [x, f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            helper.make_node("Softmax", [f"s{i}"], [f"t{i}"]),
            helper.make_node("Add", [f"t{i}", x], [f"y{i}"]),
        ]
        x = f"y{i}"
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 16]) for n in ("x", x)]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def seconds_to_compile(program: str, model: Path) -> float:
    child = subprocess.Popen(
        [program, "compile", model, "-o", model.parent], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{program} failed")
    return usage.ru_utime + usage.ru_stime


def main(program: str = "build/tempra") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (2_000, 20_000):
            model = Path(folder, "chain.onnx")
            onnx.save(chain(count), model)
            seconds = min(seconds_to_compile(program, model) for _ in range(5))
            print(f"{count:6} nodes: {seconds:.3f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
