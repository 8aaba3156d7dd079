"""DINO Teacher: a detector on a frozen DINOv2 labels the target, and the student's map is drawn
towards a frozen DINOv2's on both domains."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters.batching import Batch, ImageStream
from missdet.adapters.blocks.adversarial import location_mean, middle
from missdet.adapters.blocks.box_tables import BoxTable, labelled_by
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.blocks.pseudo_labels import log_labels
from missdet.adapters.blocks.teacher import Teaching
from missdet.adapters.declaration import method
from missdet.adapters.inference import detect
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Images, Losses, concat
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS, FasterRcnnSettings, Sizing
from missdet.detectors.vit.body import STRIDE, Vit


@dataclass(frozen=True, kw_only=True)
class DinoTeacher(Teaching):
    schedule: Schedule = Schedule(
        steps=40_000, batch=4, accumulate=2, rate=0.04, backbone_rate=1, warmup=1000, average=0.9996
    )
    labeller: str = "vit_giant_patch14_dinov2.lvd142m"  # a timm name
    labelling: Schedule = Schedule(steps=40_000, batch=8, rate=0.01, warmup=1000)  # its head's
    strong: bool = False  # the labeller trains on the strong view, whose maps cannot be stored
    zoom: float = 1.0  # it sees images this many times as large as the student does
    aligner: str = "vit_base_patch14_dinov2.lvd142m"
    align_weight: float = 1.0  # in each domain
    width: int = 1024  # of the projection's hidden layer

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zoom <= 0 or self.align_weight < 0 or self.width < 1:
            raise ValueError("zoom and width must be above 0, and align_weight at least 0")


@method(
    access="unlabelled",
    models=("{labeller}", "{aligner}"),
    batches=5,
    paper="Lavoie et al., Large Self-Supervised Models Bridge the Gap, CVPR 2025",
)
def dino_teacher(run: Run, settings: DinoTeacher) -> None:
    with tempfile.TemporaryDirectory() as maps:
        labels = label_target(run, settings, Path(maps))
        log_labels(run, labels)
        train_student(run, settings, labels, Path(maps))


def label_target(run: Run, settings: DinoTeacher, maps: Path) -> BoxTable:
    """Train a head on the source, over the frozen network, and keep its confident detections."""
    labeller = on_frozen_vit(run, settings.labeller, settings.zoom, maps)
    sizing, schedule = labeller.settings.sizing, settings.labelling

    def loss(source: Batch) -> Losses:
        images = run.strong(source.images) if settings.strong else source.images
        return labeller.losses(labeller.features(images), source.truth)

    def confident() -> BoxTable:
        return detect(labeller, run.data.target, sizing, run.hardware, settings.threshold)

    stream = ImageStream(run.data.source, schedule.batch, sizing, run.augment.flip)
    read = settings.labeller, settings.zoom, settings.strong
    run.train("labeller", schedule, loss, stream, model=labeller, settings=read)
    return run.step("label", settings.threshold, confident)


def train_student(run: Run, settings: DinoTeacher, labels: BoxTable, maps: Path) -> None:
    """On both views of both domains. The schedule's EMA is the mean teacher, which is scored."""
    student, dino = run.detector, on_frozen_vit(run, settings.aligner, 1, maps).backbone.eval()
    project = nn.Sequential(
        nn.Conv2d(middle(student.map_channels), settings.width, 1),
        nn.ReLU(),
        nn.Conv2d(settings.width, dino.channels[-1], 1),
    )

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        weak, count = concat(source.images, target.images), len(source.raw)
        features = student.features(concat(weak, run.strong(weak)))
        losses = student.losses(features, concat(*(source.truth, target.truth) * 2))
        on_source = {name: x.view(2, 2, count)[:, 0] for name, x in losses.items()}
        # A score says nothing of how well a box fits, so pseudo-labels train no regression.
        on_target = {name: x.view(2, 2, count)[:, 1] for name, x in losses.classification().items()}
        with torch.no_grad():
            wanted = dino(weak)[-1].repeat(2, 1, 1, 1)  # the weak view's, for the strong one too
        distance = cosine_distance(project(middle(features.maps)), wanted, concat(weak, weak))
        return (
            of_domain("source", on_source)
            | of_domain("target", on_target, settings.target_weight)
            | {"alignment": 2 * settings.align_weight * distance}
        )

    sets = run.data.source, labelled_by(labels, run.data.target, keep_empty=True)
    run.train("student", settings.schedule, loss, *map(run.stream, sets), extras=project)


def cosine_distance(projected: Tensor, wanted: Tensor, images: Images) -> Tensor:
    """[B]: the mean of 1 − cos over the places of the `wanted` map."""
    resized = F.interpolate(projected.float(), wanted.shape[2:], mode="bilinear")
    return location_mean(1 - F.cosine_similarity(resized, wanted.float())[:, None], images)


def on_frozen_vit(run: Run, name: str, zoom: float, maps: Path) -> FasterRcnn:
    """A Faster R-CNN with the student's anchors and sample counts, where it has such."""
    own = getattr(run.detector, "settings", None)
    like = own if isinstance(own, FasterRcnnSettings) else DETECTORS["dinov2-s"]
    assert isinstance(like, FasterRcnnSettings)
    *short, test_short, long = (
        round(zoom * side) for side in (*run.sizing.short, run.sizing.test_short, run.sizing.long)
    )
    settings = replace(
        like,
        backbone=name,
        weights="none",
        first_blocks=0,
        last_blocks=0,
        lora_rank=0,
        neck="single",
        head="mlp",
        pool=min(like.pool, 7),
        anchor_sizes=tuple(zoom * size for size in like.anchor_sizes),
        sizing=Sizing(short=tuple(short), test_short=test_short, long=long, pad=STRIDE),
    )
    detector = FasterRcnn(settings, run.detector.classes, load=False)
    body = detector.backbone.body
    if not isinstance(body, Vit):
        raise ValueError(f"{name} is not a plain ViT")
    body.network = run.pretrained(name, num_classes=0, dynamic_img_size=True)  # in no checkpoint
    body.store_maps(maps, name)
    return detector.to(run.hardware.device)
