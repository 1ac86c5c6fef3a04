"""Holds a model against expected outputs, in the evaluator and as emitted code."""

import json

import numpy as np
import onnx
import onnxruntime
from cli_support import tempra
from onnx import numpy_helper, parser


def parse(text, opset=18):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [given.name for given in model.graph.input]
    values = [x if isinstance(x, list) else np.asarray(x) for x in inputs]
    return session.run(None, dict(zip(names, values, strict=True)))


def serialised(value):
    if isinstance(value, list):
        return numpy_helper.from_list(value).SerializeToString()
    return numpy_helper.from_array(np.asarray(value)).SerializeToString()


def assert_matches(folder, model, runs, expect=None, modes=((), ("--evaluate",))):
    """Each run is a list of inputs. Without `expect`, ONNX Runtime gives the outputs."""
    case = folder / "case"
    case.mkdir()
    onnx.save(model, case / "model.onnx")
    (case / "data.json").write_text(json.dumps({"rtol": 1e-4, "atol": 1e-5}))
    for number, inputs in enumerate(runs):
        data = case / f"test_data_set_{number}"
        data.mkdir()
        outputs = expect(*inputs) if expect else reference(model, inputs)
        for kind, values in [("input", inputs), ("output", outputs)]:
            for index, value in enumerate(values):
                (data / f"{kind}_{index}.pb").write_bytes(serialised(value))
    for mode in modes:
        assert "1 passed" in tempra(folder, "test", "case", "--verify", *mode).stdout


def failure_of(folder, model, *inputs):
    """What `tempra run` says of inputs that the model must refuse."""
    onnx.save(model, folder / "model.onnx")
    for index, value in enumerate(inputs):
        np.save(folder / f"{index}.npy", value)
    files = [f"{index}.npy" for index in range(len(inputs))]
    return tempra(folder, "run", "model.onnx", *files, status=1).stderr


def schedule_of(folder, model):
    onnx.save(model, folder / "model.onnx")
    return tempra(folder, "compile", "model.onnx", "--dump", "schedule").stdout


# A model with one state that grows, and one that slides.
HISTORY = """g (float[n] x, float[p] old_all, float[3] old_last)
    => (float sum, float[3] before, float[?] new_all, float[3] new_last) {
    from = Constant<value_ints = [-3]>() to = Constant<value_ints = [1000]>()
    new_all = Concat<axis = 0>(old_all, x) sum = ReduceSum<keepdims = 0>(new_all)
    both = Concat<axis = 0>(old_last, x) new_last = Slice(both, from, to)
    before = Identity(old_last)
}"""
