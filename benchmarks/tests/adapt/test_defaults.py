import numpy as np
import pytest
from PIL import Image, ImageDraw

from missdet.bench.adapt import planning
from missdet.bench.adapt.mirroring import reason_not_to_flip
from missdet.bench.data.samples import Samples
from missdet.bench.tracks.track import load_track
from missdet.splits import split, write

# Corners in a unit square. The flag's mirror image is no class, and the arrows are each other's.
SHAPES = {
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
    "up": [(0.5, 0), (1, 1), (0, 1)],
    "down": [(0, 0), (1, 0), (0.5, 1)],
    "hourglass": [(0, 0), (1, 0), (0, 1), (1, 1)],
    "bow": [(0, 0), (0, 1), (1, 0), (1, 1)],
    "crown": [(0, 0), (0.5, 0.6), (1, 0), (1, 1), (0, 1)],
    "tent": [(0.5, 0), (1, 1), (0.5, 0.4), (0, 1)],
    "flag": [(0, 0), (1, 0), (1, 0.3), (0.2, 0.3), (0.2, 1), (0, 1)],
    "left": [(1, 0), (1, 1), (0, 0.5)],
    "right": [(0, 0), (0, 1), (1, 0.5)],
}


def reason(folder, names, count=20):
    random, paths, boxes = np.random.default_rng(0), [], []
    for row in range(count * len(names)):
        corners = 8 + 32 * (SHAPES[names[row % len(names)]] + random.normal(0, 0.04, 2))
        corners += random.normal(0, 1.5, corners.shape)
        image = Image.new("L", (48, 48), 220)
        ImageDraw.Draw(image).polygon(corners.flatten().tolist(), 30)
        image.save(path := folder / f"{row}.png")
        paths.append(str(path))
        boxes.append((row, row % len(names), 5, 5, 43, 43))
    sizes = np.full((len(paths), 2), 48.0)
    return reason_not_to_flip(Samples(paths, paths, sizes, np.float32(boxes)), tuple(names))


def test_flips_stay_on_unless_a_mirror_changes_a_class(tmp_path):
    names = list(SHAPES)
    assert reason(tmp_path, names[:9]) is None
    assert reason(tmp_path, names) == "a mirrored 'left' looks like 'right'"
    assert "too few objects" in reason(tmp_path, names[:8], count=3)


def test_a_newer_base_gets_the_small_tracks_settings(own):
    settings = own.plan("--method", "mtor+joint")["settings"]["mtor"]
    assert settings["threshold"] == load_track("plates").for_built_in["mtor"]["threshold"] < 0.98


def test_digits_are_not_flipped_unless_asked(own):
    assert not own.plan()["settings"]["augment"]["flip"]
    assert own.plan("--flip")["settings"]["augment"]["flip"]


@pytest.mark.parametrize(
    ("size", "height", "gpu", "detector", "long"),
    [
        ((64, 32), (16, 24), False, "resnet18-s8", 64),
        ((640, 320), (200, 280), False, "dinov2-s", 256),
        ((1280, 640), (40, 60), False, "resnet18-s8", 544),
        ((1280, 640), (40, 60), True, "resnet50-fpn", 1024),
        ((64, 32), (16, 24), True, "resnet18-s8", 64),
    ],
)
def test_the_detector_and_its_anchors_fit_the_objects(
    own, monkeypatch, size, height, gpu, detector, long
):
    monkeypatch.setattr(planning, "_trains_on_gpu", lambda request: gpu)
    source, target = (
        own.rendered(own.root / f"f{n}", 12, n, size=size, height=height) for n in (5, 6)
    )
    write(source, own.root / "a", "coco")
    write(split(source, target, ["3"]).t1, own.root / "b", "coco")
    plan = own.plan(source="a", target="b")
    settings = plan["settings"]["detector"]
    assert (plan["detector"], settings["sizing"]["long"]) == (detector, long)
    assert (plan["settings"]["source-only"]["schedule"]["steps"] > 3000) == gpu
    assert (plan["settings"]["infill"]["schedule"]["steps"] >= 1000) == gpu

    shapes = source.boxes.select(
        w=source.boxes["x2"] - source.boxes["x1"], h=source.boxes["y2"] - source.boxes["y1"]
    )
    objects = shapes.to_numpy()[:, None] * long / size[0]
    anchors = np.array(
        [
            (s / r**0.5, s * r**0.5)
            for s in settings["anchor_sizes"]
            for r in settings["anchor_ratios"]
        ]
    )
    shared = np.minimum(objects, anchors).prod(2)
    assert (shared / (objects.prod(2) + anchors.prod(1) - shared)).max(1).min() > 0.45
