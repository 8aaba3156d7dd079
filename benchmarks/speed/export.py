"""Exported files at batch 1 on a CPU, against torchvision in PyTorch and its own ONNX export."""

import argparse
import io
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import polars as pl
import torch
from detectors import CLASSES, SHAPES, untrained
from peer import SETTINGS, settings_for, torchvision_twin
from PIL import Image
from timing import CPU_TIME, in_turn
from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.detectors.export import formats
from missdet.detectors.export.int8 import quantise
from missdet.detectors.ops.resizing import scaled_size
from missdet.detectors.trained import TrainedDetector, load, rgb_bytes
from missdet.evalkit import score
from missdet.splits import Dataset, read
from missdet.splits.image_folders import find_images

NAMES = ("resnet18-s8", "resnet18-s16", "resnet50-fpn")
FLOAT, INT8, THEIR_ONNX = "our ONNX", "our int8", "their ONNX"


def session(model: bytes) -> onnxruntime.InferenceSession:
    """With torch's number of threads. Idle ones must not spin while a rival is timed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


def our_files(trained: TrainedDetector, calibration: list[Tensor]) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        formats.write(trained, "onnx", file := Path(folder, "model.onnx"))
        whole = file.read_bytes()
        quantise(file, calibration)
        return {FLOAT: session(whole), INT8: session(file.read_bytes())}


def their_calls(trained: TrainedDetector, example: Tensor) -> dict[str, Callable]:
    """Each takes float [3, H, W] pixels."""

    def call(model: torch.nn.Module, bf16: bool, pixels: Tensor) -> object:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, bf16):
            return model([pixels])

    calls = {
        name: partial(call, torchvision_twin(trained.detector, setting).eval(), setting.bf16)
        for name, setting in settings_for(Hardware.choose("cpu")).items()
    }
    torch.onnx.export(  # as torchvision's own tests do
        torchvision_twin(trained.detector, SETTINGS["default"]).eval(),
        ([example],),
        file := io.BytesIO(),
        input_names=["image"],
        dynamic_axes={"image": [1, 2]},
        dynamo=False,
    )
    run = session(file.getvalue()).run
    return calls | {THEIR_ONNX: lambda pixels: run(None, {"image": pixels.numpy()})}


def times(
    trained: TrainedDetector, files: dict, images: list[Tensor], cpu: bool
) -> dict[str, float]:
    """Seconds an image. The images are at the detector's size, so that nobody resizes much."""
    floats = [(image.permute(2, 0, 1) / 255).contiguous() for image in images]
    ours = {
        name: lambda run=file.run: [run(None, {"image": image.numpy()}) for image in images]
        for name, file in files.items()
    }
    theirs = {
        name: lambda call=call: list(map(call, floats))
        for name, call in their_calls(trained, floats[0]).items()
    }
    return {name: total / len(images) for name, total in in_turn(ours | theirs, cpu=cpu).items()}


def ap50(file: onnxruntime.InferenceSession, classes: tuple[str, ...], test: Dataset) -> float:
    rows = []
    for image, path in test.images["id", "path"].iter_rows():
        found = file.run(None, {"image": rgb_bytes(path).numpy()})
        for box, confidence, label in zip(*(column.tolist() for column in found), strict=True):
            rows.append((image, classes[label], confidence, *box))
    columns = ["image", "label", "score", "x1", "y1", "x2", "y2"]
    return score(test, pl.DataFrame(rows, columns, orient="row"), "voc10").mean("AP50")


def at_test_size(path: str, trained: TrainedDetector) -> Tensor:
    with Image.open(path) as image:
        sizing = trained.sizing
        return rgb_bytes(image.resize(scaled_size(*image.size, sizing.test_short, sizing.long)))


def show(name: str, seconds: dict[str, float], accuracy: str = "") -> None:
    best = min(time for rival, time in seconds.items() if rival in SETTINGS)
    theirs = [f"{1e3 * t:.1f} ({t / seconds[INT8]:.2f}x)" for t in (best, seconds[THEIR_ONNX])]
    ours = [f"{1e3 * seconds[file]:.1f}" for file in (INT8, FLOAT)]
    print("| " + " | ".join([name, *ours, *theirs, accuracy]) + " |", flush=True)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="DETECTOR", help="with random weights")
    parser.add_argument(
        "--trained",
        nargs=3,
        action="append",
        default=[],
        metavar=("STAGE", "CALIBRATION", "TEST"),
        help="a stage's folder, a folder of images, and a data set to time and score on",
    )
    parser.add_argument("--cpu", action="store_true", help=CPU_TIME)
    options = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    print(f"{torch.get_num_threads()} CPU threads, torch {torch.__version__}, ", end="")
    print(f"onnxruntime {onnxruntime.__version__}; milliseconds for an image\n")
    print("torchvision shows its time, and how many times our int8 file's that is.\n")
    print(f"| Detector | {INT8} | {FLOAT} | their best | {THEIR_ONNX} | AP50: int8 / float32 |")
    print("| --- " * 6 + "|")
    for name in options.names or ([] if options.trained else NAMES):
        torch.manual_seed(0)
        detector, (height, width, _) = untrained(name), SHAPES[name]
        sizing = detector.settings.sizing
        trained = TrainedDetector(detector, sizing, list(map(str, range(CLASSES))))
        width, height = scaled_size(width, height, sizing.test_short, sizing.long)
        images = [torch.randint(256, (height, width, 3), dtype=torch.uint8)]
        seconds = times(trained, our_files(trained, images), images, options.cpu)
        show(f"`{name}`, {height}x{width}", seconds)
    for stage, folder, data in options.trained:
        trained, test = load(stage), read(data)
        paths = list(find_images([Path(folder)]).values())
        files = our_files(trained, list(map(rgb_bytes, paths[:: -(-len(paths) // 100)])))
        images = [at_test_size(path, trained) for path in test.images["path"][:10]]
        scores = (ap50(files[file], trained.classes, test) for file in (INT8, FLOAT))
        seconds = times(trained, files, images, options.cpu)
        show(stage, seconds, " / ".join(f"{ap:.2f}" for ap in scores))
