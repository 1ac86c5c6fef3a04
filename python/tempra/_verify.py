"""Holding a model against ONNX Runtime, or against LiteRT if it is a TensorFlow Lite file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ._errors import UnsupportedError, UsageError, VerificationError
from ._onnxruntime.replace import real_onnxruntime
from ._options import Model, Options, source_of
from ._session import InferenceSession


@dataclass
class _Comparison:
    rtol: float
    atol: float | None
    largest: float = 0  # Of the differences so far.

    def describe(self, found: Any, expected: Any) -> str:
        """How the two differ, or "" if they agree."""
        if isinstance(expected, dict):
            if found.keys() != expected.keys():
                return "has other keys"
            return self.describe(
                *(np.array([x[key] for key in expected]) for x in (found, expected))
            )
        if isinstance(expected, list):
            if len(found) != len(expected):
                return f"has {len(found)} items, not {len(expected)}"
            return next(filter(None, map(self.describe, found, expected)), "")
        if expected is None or found is None:
            return "" if found is expected else "is empty in only one of the two"
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return (
                f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
            )
        agree = self._close(found, expected) if found.dtype.kind == "f" else found == expected
        if np.all(agree):
            return ""
        at = tuple(np.argwhere(np.logical_not(agree))[0].tolist())
        count = found.size - np.count_nonzero(agree)
        first = f"at {list(at)} it is {found[at]}, not {expected[at]}"
        return f"differs in {count} of {found.size} values: {first}"

    def _close(self, found: Any, expected: Any) -> Any:
        rtol = max(self.rtol, 16 * float(np.finfo(found.dtype).eps)) if self.rtol else 0
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(found) & np.isfinite(expected)
        self.largest = np.abs(found[finite] - expected[finite]).max(initial=self.largest)
        sizes = np.abs(expected[finite & (expected != 0)])
        typical = np.median(sizes) if sizes.size else 0
        atol = rtol * typical if self.atol is None else self.atol
        return np.isclose(found, expected, rtol, atol, equal_nan=True)


def _by_onnxruntime(source: str | bytes, feed: Mapping[str, Any]) -> dict[str, Any]:
    onnxruntime = real_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, dict(feed)), strict=True))
    except Exception as error:
        raise UnsupportedError(f"ONNX Runtime cannot run the model: {error}") from error


def _by_tempra(session: InferenceSession, feed: Mapping[str, Any]) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def _tflite_contents(source: str | bytes) -> bytes | None:
    """None for any other format."""
    if not isinstance(source, str):
        return source if bytes(source[4:8]) == b"TFL3" else None
    with open(source, "rb") as file:
        start = file.read(8)
        return start + file.read() if start[4:] == b"TFL3" else None


def _by_litert(contents: bytes, feed: Mapping[str, Any]) -> list[Any]:
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError as error:
        raise ImportError(
            "for a .tflite file, tempra.verify needs: pip install ai-edge-litert"
        ) from error
    try:
        interpreter = Interpreter(
            model_content=contents, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        ports = interpreter.get_input_details()
        values = [np.asarray(feed[port["name"]], port["dtype"]) for port in ports]
        for port, value in zip(ports, values, strict=True):
            interpreter.resize_tensor_input(port["index"], value.shape)
        interpreter.allocate_tensors()
        for port, value in zip(ports, values, strict=True):
            interpreter.set_tensor(port["index"], value)
        interpreter.invoke()
    except (KeyError, RuntimeError, ValueError) as error:
        raise UnsupportedError(f"LiteRT cannot run the model: {error}") from error
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def _against_litert(
    session: InferenceSession,
    feed: Mapping[str, Any],
    expected: list[Any],
    rtol: float,
    atol: float | None,
) -> dict[str, float]:
    """A model with variables takes its first step."""
    try:
        run = session.stream().run
    except UsageError:
        run = session.run
    differences = {}
    for port, found, value in zip(session.get_outputs(), run(None, feed), expected, strict=True):
        comparison = _Comparison(rtol, atol)
        if difference := comparison.describe(found, value):
            raise VerificationError(
                f"Against LiteRT, output {port.name!r} {difference}.", port.name
            )
        differences[port.name] = float(comparison.largest)
    return differences


def _blame(
    source: str | bytes,
    feed: Mapping[str, Any],
    options: Options,
    comparison: _Comparison,
    output: str,
) -> tuple[Any, str]:
    """The first node on the way to `output` that differs when every value is an output, and how."""
    import onnx

    model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    needed = {output}
    nodes: list[onnx.NodeProto] = []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.insert(0, node)
            has_body = any(attribute.HasField("g") for attribute in node.attribute)
            needed.update(
                [y for n in model.graph.node for y in n.output] if has_body else node.input
            )
    shown = {value.name for value in model.graph.output}
    values = [(node, name) for node in nodes for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=y) for _, y in values if y not in shown)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        onnx.save(model, path, save_as_external_data=True)
        try:
            found = _by_tempra(InferenceSession(path, **options), feed)
            expected = _by_onnxruntime(path, {**feed, **(options.get("consts") or {})})
        except UnsupportedError as error:
            values, why = [], f"The values before it could not be compared: {error}"
        else:
            why = "With every value as an output all agree, so the fault is in fusing nodes."
    for node, name in values:
        if difference := comparison.describe(found[name], expected[name]):
            return node, f"Its result {name!r} {difference}."
    return next((node for node in nodes if output in node.output), onnx.NodeProto()), why


def verify(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    rtol: float = 1e-3,
    atol: float | None = None,
    **options: Unpack[Options],
) -> dict[str, float]:
    """Run the model with Tempra and with ONNX Runtime, and return each output's largest difference.

    Without `inputs`, seeded ones are drawn. Floats must agree within `rtol`, or within `atol`,
    which by default is `rtol` times the output's median magnitude. All else must be equal.
    Otherwise it raises VerificationError, which names the first node that diverges.
    A .tflite file is held against LiteRT's reference kernels, and the error names the output.
    """
    data, is_path = source_of(model)
    source = os.fsdecode(data) if is_path else data
    session = InferenceSession(source, **options)
    feed = session.sample_inputs() if inputs is None else inputs
    whole_feed = {**feed, **(options.get("consts") or {})}
    if contents := _tflite_contents(source):
        return _against_litert(session, feed, _by_litert(contents, whole_feed), rtol, atol)
    try:
        import onnx  # noqa: F401

        real_onnxruntime()
    except ImportError as error:
        raise ImportError("tempra.verify needs: pip install onnx onnxruntime") from error
    found = _by_tempra(session, feed)
    expected = _by_onnxruntime(source, whole_feed)
    differences = {}
    for name, value in expected.items():
        comparison = _Comparison(rtol, atol)
        if difference := comparison.describe(found[name], value):
            node, how = _blame(source, feed, options, comparison, name)
            label = node.name or next(iter(node.output), name)
            raise VerificationError(
                f"node {label!r} ({node.op_type}) is the first to diverge from ONNX Runtime. "
                f"{how}\nOutput {name!r} {difference}.",
                label,
            )
        differences[name] = float(comparison.largest)
    return differences
