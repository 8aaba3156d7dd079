"""Quantising an exported ONNX file's hidden layers to int8, with onnxruntime's quantiser.

The last layers, the box arithmetic and NMS stay in float32: they cost little, and rounding there
would move boxes and scores directly.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from torch import Tensor

_LAYERS = {"Conv", "Gemm", "MatMul"}
_JOINTS = {"Relu", "Add", "MaxPool", "Resize"}  # in int8 too, or each would convert there and back
# What hidden features pass through, unlike scores and boxes.
_CARRIERS = _JOINTS | {
    *("Concat", "Gather", "MatMul", "Mul", "ReduceMean", "Reshape", "RoiAlign"),
    *("Sigmoid", "Slice", "Split", "Transpose", "Unsqueeze"),
}


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterable[Tensor]) -> None:
        self.inputs = ({"image": image.contiguous().numpy()} for image in images)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.inputs, None)


def quantise(file: Path, images: Iterable[Tensor]) -> None:
    """Rewrite the file. The ranges of its activations are those on these uint8 [H, W, 3] images."""
    with tempfile.TemporaryDirectory() as folder:
        folded, result = Path(folder, "folded.onnx"), Path(folder, "int8.onnx")
        quantization.quant_pre_process(file, folded, skip_symbolic_shape=True)
        graph = onnx.load(folded).graph
        hidden = hidden_nodes(graph)
        quantization.quantize_static(
            folded,
            result,
            _Images(images),
            nodes_to_quantize=hidden,
            # It finds ranges by kind of node, and by default for nearly every kind.
            op_types_to_quantize=sorted({n.op_type for n in graph.node if n.name in hidden}),
            per_channel=True,
            reduce_range=True,  # with all 8 bits, sums saturate on x86 CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        file.write_bytes(result.read_bytes())


def hidden_nodes(graph: onnx.GraphProto) -> list[str]:
    """The layers whose features another layer reads, and the joints that follow them."""
    weights = {tensor.name for tensor in graph.initializer}
    feeding: set[str] = set()  # values from which carriers alone lead to a layer
    hidden = set()
    for node in reversed(graph.node):
        feeds = not feeding.isdisjoint(node.output)
        if node.op_type in _LAYERS and node.input[1] in weights:
            hidden.update([node.name] if feeds else [])
            feeding.add(node.input[0])
        elif feeds and node.op_type in _CARRIERS:
            feeding.update(node.input)
    chosen: list[str] = []
    quantised: set[str] = set()
    for node in graph.node:
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        joins = node.op_type in _JOINTS and quantised.issuperset(inputs)
        if node.name in hidden or (joins and not feeding.isdisjoint(node.output)):
            chosen.append(node.name)
            quantised.update(node.output)
    return chosen
