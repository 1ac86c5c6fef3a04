"""Usage: newest_cases.py STORED FOLDER

Writes the node cases that this Python's onnx generates. STORED holds those of an earlier release.
A case that it has with the same nodes and data goes to FOLDER/same, and any other to FOLDER/new.
"""

import json
import re
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

CONVERTERS = {
    "tensor_type": lambda value, name: numpy_helper.from_array(np.asarray(value), name),
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "map_type": numpy_helper.from_dict,
}


def serialised(value, declared):
    if not isinstance(value, onnx.TensorProto):
        value = CONVERTERS[declared.type.WhichOneof("value")](value, declared.name)
    return value.SerializeToString()


def data_files(case):
    graph = case.model.graph
    return {
        f"test_data_set_{number}/{kind}_{position}.pb": serialised(value, declared[position])
        for number, data_set in enumerate(case.data_sets)
        for kind, declared, values in zip(
            ("input", "output"), (graph.input, graph.output), data_set, strict=True
        )
        for position, value in enumerate(values)
    }


def is_stored(folder, model, files):
    return (
        all(
            (folder / name).is_file() and (folder / name).read_bytes() == data
            for name, data in files.items()
        )
        and onnx.load(folder / "model.onnx").graph.node == model.graph.node
    )


def settings(case):
    """The case's tolerances. For bfloat16, ONNX's runner allows two units in the last place."""
    types = {output.type.tensor_type.elem_type for output in case.model.graph.output}
    rtol = max(case.rtol, 2**-6) if types == {onnx.TensorProto.BFLOAT16} else case.rtol
    return json.dumps({"rtol": rtol, "atol": case.atol}).encode()


def gguf_case(name, weights, size):
    """Random blocks, decoded by ONNX's reference. Its own cases cover few of the formats."""
    x = np.random.default_rng(0).integers(256, size=64 * size, dtype=np.uint8)
    model = onnx.parser.parse_model(f"""<ir_version: 14, opset_import: ["": 29]>
        g (uint8[{x.size}] x) => (float[] y) {{
            y = DequantizePacked <format = "{name}", shape = [32, {2 * weights}]> (x) }}""")
    data_sets = [([x], ReferenceEvaluator(model).run(None, {"x": x}))]
    return SimpleNamespace(
        name=name.replace(":", "_"), model=model, data_sets=data_sets, rtol=0, atol=0
    )


def gguf_cases():
    """One for each row of the table in the operator's specification."""
    if not onnx.defs.has("DequantizePacked"):  # bench/gpu.py may come with an earlier onnx.
        return []
    table = onnx.defs.get_schema("DequantizePacked").doc
    rows = re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", table)
    assert rows, "the specification's table has changed its layout"
    return [gguf_case(name, int(weights), int(size)) for name, weights, size in rows]


def main():
    stored, folder = map(Path, sys.argv[1:])
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None) + gguf_cases()
    for case in cases:
        files = data_files(case)
        group = "same" if is_stored(stored / case.name, case.model, files) else "new"
        files["model.onnx"] = case.model.SerializeToString()
        files["data.json"] = settings(case)
        for name, data in files.items():
            path = folder / group / case.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    print(f"onnx {onnx.__version__} generated {len(cases)} cases")


if __name__ == "__main__":
    main()
