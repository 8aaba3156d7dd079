"""Writing and running ONNX and `torch.export` files, with resizing and NMS inside."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shapes_config

from missdet.detectors.trained import Found, TrainedDetector

Format = Literal["onnx", "pt2"]
Runner = Callable[[Tensor], Found]
"""Takes uint8 [H, W, 3]."""

OPSET = 18  # the first whose Resize has antialiasing
_CLASSES = "classes"


class _OneImage(nn.Module):
    def __init__(self, trained: TrainedDetector) -> None:
        super().__init__()
        self.trained = trained

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.trained.detect(image))


def _program(trained: TrainedDetector) -> ExportedProgram:
    side = trained.sizing.long
    example = torch.zeros(side + 3, side + 70, 3, dtype=torch.uint8)
    any_size = {"image": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}}
    # A narrow image has maps of one row, which tracing would otherwise rule out.
    with torch.no_grad(), shapes_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        return torch.export.export(_OneImage(trained).eval(), (example,), dynamic_shapes=any_size)


def write(trained: TrainedDetector, to: Format, file: Path) -> None:
    program, classes = _program(trained), json.dumps(trained.classes)
    if to == "pt2":
        # With its example, it would refuse an image so narrow that a map has one row.
        program.example_inputs = None
        with file.open("wb") as opened:
            torch.export.save(program, opened, extra_files={_CLASSES: classes})
        return
    exported = torch.onnx.export(
        program,
        input_names=["image"],
        output_names=Found._fields,
        opset_version=OPSET,
        verbose=False,
    )
    assert exported
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold the paths of the user's source files
    exported.model.metadata_props[_CLASSES] = classes
    model = exported.model_proto
    del model.graph.value_info[:]  # shapes as the trace spelt them, which a runtime infers anew
    for value, names in (model.graph.input[0], "HW"), *((each, "N") for each in model.graph.output):
        for side, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            side.dim_param = name
    file.write_bytes(model.SerializeToString())


def read(to: Format, file: Path) -> tuple[Runner, list[str]]:
    """The file as its users run it, and its classes."""
    if to == "pt2":
        extras = {_CLASSES: ""}
        with file.open("rb") as opened:
            module = torch.export.load(opened, extra_files=extras).module()
        return lambda image: Found(*module(image)), json.loads(extras[_CLASSES])
    import onnxruntime

    session = onnxruntime.InferenceSession(file.read_bytes(), providers=["CPUExecutionProvider"])

    def run(image: Tensor) -> Found:
        outputs = session.run(Found._fields, {"image": image.contiguous().numpy()})
        return Found(*map(torch.from_numpy, outputs))

    return run, json.loads(session.get_modelmeta().custom_metadata_map[_CLASSES])
