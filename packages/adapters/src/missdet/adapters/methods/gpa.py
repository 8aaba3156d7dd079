"""Graph-induced Prototype Alignment: each class's prototypes in the two domains are drawn
together, and different classes' apart. It needs no discriminator."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.adversarial import middle
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.adapters.supervised import Supervised
from missdet.detectors.batches import Features, Proposals, concat, part
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.geometry import iou
from missdet.detectors.ops.roi_align import roi_align


@dataclass(frozen=True, kw_only=True)
class Gpa(Supervised):
    schedule: Schedule = Schedule(
        steps=10_000, batch=3, rate=1e-3, backbone_rate=1, warmup=200, milestones=(0.6,)
    )
    proposals: int = 128  # of each image
    pool: int = 7  # the side of a proposal's features before the head
    rpn_width: int = 128  # of the embedding of those
    head_width: int = 64  # and of the head's features
    rpn_weight: float = 1.0
    head_weight: float = 1.0
    margin: float = 1.0  # between different classes' prototypes

    def __post_init__(self) -> None:
        if min(self.proposals, self.pool, self.rpn_width, self.head_width) < 1:
            raise ValueError("proposals, pool and the widths must be at least 1")
        if min(self.rpn_weight, self.head_weight) < 0 or self.margin <= 0:
            raise ValueError("the weights must not be negative, and margin must be above 0")


@method(
    access="unlabelled",
    two_stage=True,
    batches=2.5,
    paper="Xu et al., Cross-domain Detection via Graph-induced Prototype Alignment, CVPR 2020",
)
def gpa(run: Run, settings: Gpa) -> None:
    detector = run.detector_as(TwoStageDetector)
    embed_pooled = nn.Linear(middle(detector.map_channels) * settings.pool**2, settings.rpn_width)
    embed_hidden = nn.Linear(detector.width, settings.head_width)
    for layer in embed_pooled, embed_hidden:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        images = concat(source.images, target.images)
        features = detector.features(run.strong(images) if settings.strong else images)
        proposals = detector.proposals(features, settings.proposals)
        hidden = detector.box_features(features, proposals.xyxy)
        classes = detector.predict(hidden)[0].softmax(-1)

        # The first stage knows two classes, background and object.
        level = middle(features.maps)
        stride = round(images.pixels.shape[3] / level.shape[3])
        one_map = Features([], [level], features.sizes)
        pooled = roi_align(one_map, proposals.xyxy, (stride,), settings.pool).flatten(2)
        objects = torch.stack([classes[..., -1], 1 - classes[..., -1]], -1)

        known = detector.losses(part(features, 0, len(source.raw)), source.truth)
        losses = of_domain("source", known)
        for stage, weight, embedded, chances in (
            ("rpn", settings.rpn_weight, embed_pooled(pooled), objects),
            ("head", settings.head_weight, embed_hidden(hidden), classes),
        ):
            with torch.autocast(embedded.device.type, enabled=False):
                both = prototypes(embedded.float(), chances, proposals)
                intra, inter = contrastive_losses(both, settings.margin)
            losses |= {f"{stage} intra": weight * intra, f"{stage} inter": weight * inter}
        return losses

    streams = run.stream(run.data.source), run.stream(run.data.target)
    extras = nn.ModuleList([embed_pooled, embed_hidden])
    run.train("align", settings.schedule, loss, *streams, extras=extras, static=True)


def prototypes(embedded: Tensor, chances: Tensor, proposals: Proposals) -> Tensor:
    """[2, K, D]: the source's and the target's, from [B, R, D] features and [B, R, K] chances.

    Features and chances spread over an image's graph of proposals, whose edges are their IoUs,
    and are then merged. So a proposal counts by its chance times its degree in the graph.
    """
    boxes = proposals.xyxy * proposals.valid[..., None]
    weights = chances * iou(boxes, boxes).sum(2, keepdim=True)
    weights, embedded = (x.reshape(2, -1, x.shape[2]) for x in (weights, embedded))
    return weights.mT @ embedded / (weights.sum(1)[..., None] + 1e-6)


def contrastive_losses(both: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Of [2, K, D] prototypes: within a class across the domains, and between any two classes."""
    classes, every = both.shape[1], both.flatten(0, 1)
    intra = (both[0] - both[1]).square().mean()
    distances = ((every[:, None] - every).square().mean(2) + 1e-12).sqrt()
    lacking = (margin - distances).relu()
    others = 1 - torch.eye(classes, device=both.device).repeat(2, 2)
    return intra, ((lacking / margin) ** 2 * lacking**2 * others).sum() / others.sum()
