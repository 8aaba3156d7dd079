"""A training step, and detection, against torchvision's Faster R-CNN. Needs no data or download."""

import argparse
import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import timm
import torch
from peer import SETTINGS, Setting, settings_for, torchvision_twin
from safetensors.torch import save_file
from timing import in_turn
from torch import nn

from missdet.adapters.batching import Batch
from missdet.adapters.devices import Hardware
from missdet.adapters.inference import detection
from missdet.adapters.settings import Schedule
from missdet.adapters.training.loop import Loop, Training
from missdet.detectors.batches import Boxes
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.ops import fusing, winograd
from missdet.detectors.settings import DETECTORS, FasterRcnnSettings

CLASSES = 20
PLAIN = "ours, plain convolutions"
SHAPES = {  # the padded height and width of a usual image, and the usual batch
    "plain": (32, 64, 16),
    "resnet18-s8": (48, 160, 16),
    "resnet18-s16": (192, 256, 8),
    "resnet50-fpn": (800, 1088, 2),
    "resnet101-c4": (608, 832, 4),
    "vgg16": (512, 1024, 1),
}


def untrained(name: str) -> FasterRcnn:
    """Random weights, frozen where pretrained ones would be."""
    settings = DETECTORS[name]
    assert isinstance(settings, FasterRcnnSettings)
    settings = replace(settings, dropout=0)  # torchvision's head has none
    with tempfile.TemporaryDirectory() as folder:
        if settings.weights == "hub":
            state = timm.create_model(settings.backbone).state_dict()
            # timm starts each block's last norm at 0, and zeros can be multiplied faster.
            state |= {k: x + 0.1 for k, x in state.items() if k.endswith("weight") and not x.any()}
            save_file(state, file := Path(folder) / "random.safetensors")
            settings = replace(settings, weights=str(file))
        return FasterRcnn(replace(settings, agnostic=False), CLASSES)


def random_batch(height: int, width: int, images: int) -> Batch:
    size = torch.tensor([float(width), float(height)])
    corner = torch.rand(images, 4, 2) * size / 2
    xyxy = torch.cat(
        [corner, corner + (0.2 + 0.3 * torch.rand(images, 4, 2)) * min(height, width)], 2
    )
    truth = Boxes(xyxy, torch.randint(CLASSES, (images, 4)), torch.ones(images, 4))
    raw = torch.randint(256, (images, 3, height, width), dtype=torch.uint8)
    return Batch(raw, size.repeat(images, 1), truth)


def our_step(detector: FasterRcnn, batch: Batch, hardware: Hardware) -> Callable[[], object]:
    def loss(batch: Batch) -> dict[str, torch.Tensor]:
        return detector.losses(detector.features(batch.images), batch.truth)._asdict()

    training = Training("speed", Schedule(rate=1e-6), loss, (), detector, static=detector.static)
    loop = Loop(training, hardware, 0, torch.zeros((), device=hardware.device))
    return lambda: loop.step([[batch]])


def our_call(
    detector: FasterRcnn, batch: Batch, hardware: Hardware, train: bool
) -> Callable[[], object]:
    find = detection(detector, hardware)
    return our_step(detector, batch, hardware) if train else lambda: find(batch)


def with_plain_convolutions(call: Callable[[], object]) -> Callable[[], object]:
    """Without Winograd's on a CPU and cuDNN's fused ones on a GPU, to show what those gain."""
    unfused = patch.object(fusing, "_has_kernel", lambda x: False)(call)
    return patch.object(winograd, "_TILINGS", ())(unfused)


def their_call(
    detector: FasterRcnn, batch: Batch, setting: Setting, train: bool
) -> Callable[[], object]:
    model = torchvision_twin(detector, setting).train(train)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.SGD(trained, 1e-6, 0.9, weight_decay=1e-4, fused=True)
    images = list(batch.images.pixels)
    truth = [
        {"boxes": xyxy, "labels": labels + 1} for xyxy, labels, _ in zip(*batch.truth, strict=True)
    ]

    def call() -> None:
        precision = torch.autocast(batch.raw.device.type, torch.bfloat16, setting.bf16)
        with torch.set_grad_enabled(train), precision:
            outputs = model(images, truth if train else None)
        if train:
            optimiser.zero_grad()
            sum(outputs.values()).backward()
            optimiser.step()

    return call


def compare(
    detector: FasterRcnn, batch: Batch, hardware: Hardware, train: bool
) -> dict[str, float]:
    rivals = {
        name: their_call(detector, batch, setting, train)
        for name, setting in settings_for(hardware).items()
    }
    ours, plain = (our_call(copy.deepcopy(detector), batch, hardware, train) for _ in range(2))
    return in_turn({"ours": ours, PLAIN: with_plain_convolutions(plain)} | rivals)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="DETECTOR", help=", ".join(SHAPES))
    parser.add_argument("--device", help="by default a GPU, where there is one")
    parser.add_argument(
        "--batch", type=int, nargs="+", help="by default the usual; on a GPU, 16 too"
    )
    options = parser.parse_args(argv)
    hardware = Hardware.choose(options.device)
    gpu = hardware.device.type == "cuda"
    print(torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} CPU threads", end="")
    print(f", torch {torch.__version__}; milliseconds for a batch\n")
    print("Each rival shows its time, and how many times ours that is.\n")
    rivals = [PLAIN, *SETTINGS]
    print("| " + " | ".join(["Detector", "Work", "Batch", "Ours", *rivals]) + " |")
    print("| --- " * (4 + len(rivals)) + "|")
    for name in options.names or (list(SHAPES)[3:] if gpu else list(SHAPES)[:4]):
        torch.manual_seed(0)
        detector, (height, width, usual) = untrained(name).to(hardware.device), SHAPES[name]
        for images in options.batch or sorted({usual, 16} if gpu else {usual}):
            batch = hardware.move(random_batch(height, width, images))
            for work in "training", "detection":
                times = compare(detector, batch, hardware, work == "training")
                theirs = [
                    f"{1e3 * times[s]:.1f} ({times[s] / times['ours']:.2f}x)" if s in times else ""
                    for s in rivals
                ]
                row = (
                    f"`{name}`",
                    work,
                    f"{images} x {height}x{width}",
                    f"{1e3 * times['ours']:.1f}",
                )
                print("| " + " | ".join([*row, *theirs]) + " |", flush=True)
