"""The region proposal network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.detectors.batches import Boxes, Features, Proposals
from missdet.detectors.interface import ProposalNetwork
from missdet.detectors.ops.fusing import ConvRelu
from missdet.detectors.ops.geometry import best, cached, clip, decode, take, wider_than
from missdet.detectors.ops.nms import nms
from missdet.detectors.ops.roi_align import patches
from missdet.detectors.ops.sampling import (
    BACKGROUND,
    OBJECT,
    Sample,
    draw,
    image_mean,
    label,
    overlaps,
)
from missdet.detectors.settings import FasterRcnnSettings

OBJECT_IOU, BACKGROUND_IOU = 0.7, 0.3  # of an anchor with its closest true box
OBJECT_SHARE = 0.5  # the most of the sampled anchors that are objects
NMS_THRESH = 0.7  # among proposals


@cached
def _grid(
    shape: torch.Size,
    stride: int,
    sizes: tuple[float, ...],
    ratios: tuple[float, ...],
    device: torch.device,
) -> Tensor:
    """One map's anchors, cell by cell."""
    half = torch.tensor([(s / r**0.5 / 2, s * r**0.5 / 2) for r in ratios for s in sizes])
    y, x = torch.meshgrid(torch.arange(shape[0]), torch.arange(shape[1]), indexing="ij")
    centres = torch.stack([x, y, x, y], -1).view(-1, 1, 4) * stride
    return (centres + torch.cat([-half, half], 1).round()).view(-1, 4).to(device)


class Rpn(ProposalNetwork):
    """Proposals come from a dense pass without gradients; only sampled anchors are trained on."""

    def __init__(self, settings: FasterRcnnSettings, channels: int, strides: tuple[int, ...]):
        super().__init__()
        self.settings, self.strides = settings, strides
        sizes = settings.anchor_sizes
        self.sizes = [sizes] if len(strides) == 1 else [(size,) for size in sizes]
        if len(self.sizes) != len(strides):
            raise ValueError(f"an FPN needs {len(strides)} anchor sizes, one for each level")
        self.per_cell = len(self.sizes[0]) * len(settings.anchor_ratios)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.output = nn.Linear(channels, 5 * self.per_cell)  # a logit and four deltas an anchor
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.01 if name.endswith("weight") else 0)

    def anchors(self, features: Features) -> list[Tensor]:
        """[A, 4] for each map."""
        return [
            _grid(level.shape[2:], stride, sizes, self.settings.anchor_ratios, level.device)
            for level, stride, sizes in zip(features.maps, self.strides, self.sizes, strict=True)
        ]

    def propose(self, features: Features, counts: tuple[int, int]) -> Proposals:
        """Take `counts[0]` boxes from each map, and keep `counts[1]` after suppression."""
        scores, boxes, levels, dense = [], [], [], ConvRelu(self.conv)
        with torch.no_grad():
            for level, anchors in enumerate(self.anchors(features)):
                hidden = dense(features.maps[level]).permute(0, 2, 3, 1)
                outputs = self.output(hidden).view(len(hidden), -1, 5)
                logits, index = best(outputs[..., 0].float(), counts[0])
                scores.append(logits)
                boxes.append(decode(take(outputs, index)[..., 1:].float(), anchors[index]))
                levels.append(torch.full_like(index, level))
        xyxy = clip(torch.cat(boxes, 1), features.sizes).nan_to_num_()
        groups = torch.cat(levels, 1) if len(levels) > 1 else None
        kept, valid = nms(
            xyxy, torch.cat(scores, 1), wider_than(xyxy, 1e-3), groups, NMS_THRESH, counts[1]
        )
        return Proposals(take(xyxy, kept), valid)

    def sample(self, features: Features, truth: Boxes) -> Sample:
        """A true box's best anchor is an object too, however low their IoU."""
        anchors = torch.cat(self.anchors(features))
        overlap = overlaps(truth, anchors)
        most, match = overlap.max(1)
        closest = (overlap >= overlap.amax(2, keepdim=True).clamp(min=1e-6)).any(1)
        objects = (most >= OBJECT_IOU) | closest
        background = (most < BACKGROUND_IOU) & ~objects
        drawn = draw(objects, background, self.settings.anchor_samples, OBJECT_SHARE)
        agnostic = truth._replace(labels=torch.full_like(truth.labels, OBJECT))
        return label(anchors.expand(len(most), -1, -1), agnostic, match, drawn, BACKGROUND)

    def forward(self, features: Features, index: Tensor) -> tuple[Tensor, Tensor]:
        around = patches(features, index // self.per_cell).flatten(2)
        hidden = F.linear(around, self.conv.weight.permute(0, 2, 3, 1).flatten(1), self.conv.bias)
        outputs = self.output(hidden.relu()).float()
        columns = (index % self.per_cell * 5)[..., None] + torch.arange(5, device=index.device)
        chosen = outputs.gather(2, columns)
        return chosen[..., 0], chosen[..., 1:]

    def losses(self, features: Features, truth: Boxes) -> tuple[Tensor, Tensor]:
        sample = self.sample(features, truth)
        logits, deltas = self(features, sample.places)
        objects = (sample.labels == OBJECT).float()
        objectness = F.binary_cross_entropy_with_logits(logits, objects, reduction="none")
        distance = (deltas - sample.deltas).abs().sum(-1) * objects
        return (
            image_mean(objectness, sample.labels, sample.weights),
            image_mean(distance, sample.labels, sample.weights),
        )
