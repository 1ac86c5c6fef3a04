"""Write a QDQ network of convolutions as a TensorFlow Lite file, so that LiteRT can join a race.

The twin has the same weights and scales. Every operator in it is int8, between one QUANTIZE and
one DEQUANTIZE. Its images are channels-last, as TensorFlow Lite's are, and that includes its input.
Only what MobileNetV2 needs is here; engines.py checks the twin's outputs before it times it.
"""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema


def made(kind: str, **fields: Any) -> Any:
    result = getattr(schema, f"{kind}T")()
    vars(result).update(fields)
    return result


def channels_last(shape: list[int]) -> list[int]:
    return [shape[0], *shape[2:], shape[1]]


class Twin:
    def __init__(self, graph: onnx.GraphProto):
        self.file = made("Model", version=3, buffers=[made("Buffer")], operatorCodes=[])
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.places: dict[str, int] = {}  # the tensor that stands for each of ONNX's
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
        self.producers = {node.output[0]: node for node in graph.node}
        self.shapes = {
            value.name: [d.dim_value for d in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }

    def tensor(self, kind: str, shape: Any, quantization: Any = None) -> int:
        number = getattr(schema.TensorType, kind.upper())
        self.tensors.append(
            made("Tensor", type=number, shape=list(shape), quantization=quantization)
        )
        return len(self.tensors) - 1

    def constant(self, value: np.ndarray, quantization: Any = None) -> int:
        index = self.tensor(value.dtype.name, value.shape, quantization)
        self.tensors[index].buffer = len(self.file.buffers)
        self.file.buffers.append(made("Buffer", data=np.frombuffer(value.tobytes(), np.uint8)))
        return index

    def scaling(self, node: onnx.NodeProto, axis: int = 0) -> Any:
        """That of a QuantizeLinear or DequantizeLinear. uint8 becomes int8, 128 lower."""
        scale, zero = (self.constants[name].ravel() for name in node.input[1:])
        zero = zero.astype(np.int64) - (128 if zero.dtype == np.uint8 else 0)
        return made("QuantizationParameters", scale=scale, zeroPoint=zero, quantizedDimension=axis)

    def weights(self, name: str, order: tuple[int, ...]) -> int:
        node = self.producers[name]
        value = self.constants[node.input[0]].transpose(order)
        return self.constant(value, self.scaling(node, order.index(0)))

    def operator(self, kind: str, inputs: list[int], output: int, options: Any = None) -> int:
        code = getattr(schema.BuiltinOperator, kind)
        operator = made("Operator", inputs=inputs, outputs=[output])
        operator.opcodeIndex = len(self.file.operatorCodes)
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.file.operatorCodes.append(
            made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code)
        )
        self.operators.append(operator)
        return output

    def convolution(self, node: onnx.NodeProto, x: int, y: int) -> None:
        given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        (stride, _), (pad, *_) = given["strides"], given["pads"]
        fields = {"strideH": stride, "strideW": stride, "padding": schema.Padding.SAME}
        if pad and stride > 1:  # SAME would pad one side only. XNNPACK fuses the PAD.
            pads = np.array([[0, 0], [pad, pad], [pad, pad], [0, 0]], np.int32)
            source = self.tensors[x]
            padded = self.tensor("int8", source.shape + pads.sum(1), source.quantization)
            x = self.operator("PAD", [x, self.constant(pads)], padded)
            fields["padding"] = schema.Padding.VALID
        if given["group"] > 1:
            kind, order = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
            options = made("DepthwiseConv2DOptions", depthMultiplier=1, **fields)
        else:
            kind, order, options = "CONV_2D", (0, 2, 3, 1), made("Conv2DOptions", **fields)
        weights, bias = self.weights(node.input[1], order), self.weights(node.input[2], (0,))
        self.operator(kind, [x, weights, bias], y, options)

    def layer(self, quantise: onnx.NodeProto) -> None:
        """Add the operator whose result this QuantizeLinear rounds."""
        shape = channels_last(self.shapes[quantise.input[0]])
        y = self.places[quantise.output[0]] = self.tensor("int8", shape, self.scaling(quantise))
        node = self.producers.get(quantise.input[0])
        x = self.places[(node or quantise).input[0]]
        if not node:
            self.operator("QUANTIZE", [x], y)
        elif node.op_type == "Conv":
            self.convolution(node, x, y)
        elif node.op_type == "Add":
            self.operator("ADD", [x, self.places[node.input[1]]], y, made("AddOptions"))
        elif node.op_type == "GlobalAveragePool":
            axes = self.constant(np.array([1, 2], np.int32))
            self.operator("MEAN", [x, axes], y, made("ReducerOptions", keepDims=True))
        elif node.op_type == "Flatten":
            self.operator("RESHAPE", [x, self.constant(np.array(shape, np.int32))], y)
        elif node.op_type == "Gemm":
            operands = [x, self.weights(node.input[1], (0, 1)), self.weights(node.input[2], (0,))]
            self.operator("FULLY_CONNECTED", operands, y, made("FullyConnectedOptions"))
        else:
            raise ValueError(f"there is no twin for {node.op_type}")


def write_twin(path: Path, source: Path) -> None:
    graph = onnx.shape_inference.infer_shapes(onnx.load(source)).graph
    twin = Twin(graph)
    (x,), (y,) = ([value.name for value in values] for values in (graph.input, graph.output))
    first = twin.places[x] = twin.tensor("float32", channels_last(twin.shapes[x]))
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            twin.layer(node)
        elif node.op_type == "DequantizeLinear" and node.input[0] in twin.places:
            twin.places[node.output[0]] = twin.places[node.input[0]]
    last = twin.operator("DEQUANTIZE", [twin.places[y]], twin.tensor("float32", twin.shapes[y]))
    parts = {"tensors": twin.tensors, "operators": twin.operators}
    twin.file.subgraphs = [made("SubGraph", inputs=[first], outputs=[last], **parts)]
    builder = flatbuffers.Builder()
    builder.Finish(twin.file.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
