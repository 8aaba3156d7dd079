"""Three of our methods as a user of torchvision would write them: a DataLoader and a plain loop."""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from peer import Setting, torchvision_twin
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_image
from torchvision.transforms import v2

from missdet.adapters.blocks.translation.training import learn_translator
from missdet.adapters.run import Run
from missdet.detectors.batches import Images
from missdet.detectors.ops.resizing import scaled_size

STRONG = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(9, (0.1, 2.0))], 0.5),
        v2.ToDtype(torch.float32, scale=True),
        *(v2.RandomErasing(p, (0.02, 0.2), value="random") for p in (0.7, 0.5, 0.3)),
    ]
)


class Choice(NamedTuple):
    setting: Setting
    workers: int  # of each DataLoader


class _Views(Dataset):
    """An image in the views that are asked for, and its labels."""

    def __init__(self, images, sizing, views: tuple[str, ...]) -> None:
        self.images, self.sizing, self.views = images, sizing, views

    def __getitem__(self, index: int) -> dict:
        picture, objects = self.images.pictures[index], self.images.objects[index]
        size = scaled_size(*picture.size, random.choice(self.sizing.short), self.sizing.long)
        pixels = v2.functional.resize(decode_image(picture.digest), size[::-1])
        boxes = torch.from_numpy(objects.xyxy) * size[0] / picture.size[0]
        if random.random() < 0.5:
            pixels, boxes[:, [0, 2]] = pixels.flip(2), size[0] - boxes[:, [2, 0]]
        views = {name: STRONG(pixels) if name == "strong" else pixels / 255 for name in self.views}
        return views | {"boxes": boxes, "labels": torch.from_numpy(objects.labels) + 1}


class Peer:
    """It takes the detector, the data and the settings of one of our runs."""

    def __init__(self, run: Run, choice: Choice) -> None:
        self.run, self.choice, self.schedule = run, choice, run.settings.schedule
        self.model = torchvision_twin(run.detector, choice.setting).train()
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        mean = get_ema_multi_avg_fn(self.schedule.average)
        self.average = AveragedModel(self.model, multi_avg_fn=mean).eval()

    def batches(self, images, *views: str) -> Iterator[list[dict]]:
        """Grouped by aspect ratio, as in torchvision's reference script."""
        batch, device = self.schedule.batch, self.run.hardware.device
        order = [n % len(images) for n in range(self.schedule.steps * batch)]
        order.sort(key=lambda n: images.pictures[n].size[0] / images.pictures[n].size[1])
        loader = DataLoader(
            _Views(images, self.run.sizing, views),
            batch_sampler=[order[at : at + batch] for at in range(0, len(order), batch)],
            num_workers=self.choice.workers,
            collate_fn=list,
            pin_memory=device.type == "cuda",
        )
        return map(self.run.hardware.move, loader)

    def train(self, loss: Callable[..., Tensor], *loaders: Iterator[list[dict]]) -> None:
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.SGD(trained, self.schedule.rate, 0.9, fused=True)
        device, bf16 = self.run.hardware.device.type, self.choice.setting.bf16
        for batches in zip(*loaders, strict=True):
            with torch.autocast(device, torch.bfloat16, bf16):
                total = loss(*batches)
            optimiser.zero_grad()
            total.backward()
            optimiser.step()
            self.average.update_parameters(self.model)

    def losses(self, images: list[Tensor], batch: list[dict]) -> dict[str, Tensor]:
        return self.model(images, [{k: each[k] for k in ("boxes", "labels")} for each in batch])

    def source_only(self) -> None:
        def loss(source: list[dict]) -> Tensor:
            return sum(self.losses(_view(source, "strong"), source).values())

        self.train(loss, self.batches(self.run.data.source, "strong"))

    def unbiased_teacher(self) -> None:
        settings, teacher = self.run.settings, self.average.module
        teacher.roi_heads.score_thresh = settings.threshold

        def loss(source: list[dict], target: list[dict]) -> Tensor:
            with torch.no_grad():
                labels = teacher(_view(target, "weak"))
            known = self.losses(_view(source, "weak") + _view(source, "strong"), 2 * source)
            taught = self.losses(_view(target, "strong"), labels)
            classification = taught["loss_classifier"] + taught["loss_objectness"]
            return sum(known.values()) + settings.target_weight * classification

        sets = self.run.data.source, self.run.data.target
        self.train(loss, *(self.batches(images, "weak", "strong") for images in sets))

    def infill(self) -> None:
        """torchvision has no translator, so this trains and uses ours."""
        data = self.run.data
        translator = learn_translator(self.run, self.run.settings, data.s1, data.target)

        def redrawn(*pair: Tensor) -> Tensor:
            sizes = (pixels.new_tensor([pixels.shape[:0:-1]]) for pixels in pair)
            images = (Images(pixels[None], size) for pixels, size in zip(pair, sizes, strict=True))
            return STRONG(translator.redraw(*images).pixels[0].float())

        def loss(s2: list[dict], target: list[dict]) -> Tensor:
            images = list(map(redrawn, _view(s2, "weak"), _view(target, "weak")))
            return sum(self.losses(images + _view(target, "strong"), s2 + target).values())

        self.train(loss, self.batches(data.s2, "weak"), self.batches(data.target, "weak", "strong"))


def _view(batch: list[dict], name: str) -> list[Tensor]:
    return [each[name] for each in batch]
