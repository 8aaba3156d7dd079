import json
import random
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from missdet.evalkit import Scores, read_detections, score
from missdet.splits import InputError, read


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return Fraction(shared, areas - shared) if shared else 0


def plain_ap(boxes, detections, label, threshold, protocol):
    """The devkit's loop, in exact arithmetic."""
    boxes = [box for box in boxes if box[1] == label]
    positives = sum(not any(box[6:]) for box in boxes)
    taken, counted, curve = set(), 0, []
    for image, name, _, *corners in sorted(detections, key=lambda row: -row[2]):
        if name != label:
            continue
        overlaps = [iou(corners, box[2:6]) if box[0] == image else 0 for box in boxes]
        best = overlaps.index(max(overlaps))
        if overlaps[best] > threshold or (
            overlaps[best] == threshold and protocol != "py-faster-rcnn"
        ):
            if any(boxes[best][6:]):
                continue
            taken.add(best)
        counted += 1
        curve.append((Fraction(len(taken), positives), len(taken) / counted))
    if protocol == "py-faster-rcnn":
        points, curve = np.arange(0, 1.1, 0.1), [(float(r), p) for r, p in curve]
    elif protocol == "voc07":
        points = [Fraction(step, 10) for step in range(11)]
    else:
        points = [Fraction(step + 1, positives) for step in range(positives)]
    return 100 * np.mean([max((p for r, p in curve if r >= at), default=0) for at in points])


@pytest.mark.parametrize("protocol", ["voc07", "voc10", "py-faster-rcnn"])
@pytest.mark.parametrize("seed", range(8))
def test_equals_a_plain_loop(make, protocol, seed):
    rng = random.Random(seed)

    def place():  # a coarse grid, so that IoUs tie and land on thresholds; some have no area
        x, y = rng.randrange(2), rng.randrange(2)
        return x, y, x + rng.choice([-1, 0, *range(2, 6), *range(2, 6)]), y + rng.randrange(3, 6)

    labels = ["cat", "dog"]
    boxes = [
        (rng.choice("abc"), rng.choice(labels), *place(), rng.random() < 0.2, rng.random() < 0.1)
        for _ in range(28)
    ]
    detections = [
        (rng.choice("abcd"), rng.choice(labels), rng.randrange(6), *place()) for _ in range(80)
    ]
    scores = score(make.truth(boxes, "abcd"), make.detections(detections), protocol)
    assert scores.protocol == protocol
    for label in labels:
        ap = [plain_ap(boxes, detections, label, Fraction(t, 20), protocol) for t in range(10, 20)]
        expected = {"AP50": ap[0], "AP75": ap[5], "AP": np.mean(ap)}
        assert scores.per_class[label] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("protocol", "ap"), [("voc07", 400 / 11), ("voc10", 30), ("py-faster-rcnn", 300 / 11)]
)
def test_a_recall_of_exactly_three_tenths(make, protocol, ap):
    truth = make.truth([("a", "cat", x, 0, x + 1, 1, False, False) for x in range(10)])
    found = make.detections([("a", "cat", 1, x, 0, x + 1, 1) for x in range(3)])
    assert score(truth, found, protocol).mean() == pytest.approx(ap)


@pytest.mark.parametrize("protocol", ["voc07", "coco"])
def test_no_detections_score_zero_and_no_positives_have_no_score(make, protocol):
    truth = make.truth(
        [("a", "cat", 0, 0, 4, 4, False, False), ("a", "dog", 0, 0, 4, 4, False, True)]
    )
    assert score(truth, pl.DataFrame(), protocol).per_class == {
        "cat": {"AP50": 0, "AP75": 0, "AP": 0}
    }


def test_truth_without_boxes_has_no_mean(make):
    assert score(make.truth([]), make.detections([("a", "cat", 1, 0, 0, 4, 4)])).mean() is None


def test_means_cover_only_classes_with_a_score():
    rows = {"a": 10, "b": 20, "c": 60}
    scores = Scores("voc07", {k: {"AP50": v, "AP75": v / 2, "AP": v / 5} for k, v in rows.items()})
    overall = {"AP50": 30, "AP75": 15, "AP": 6}
    assert scores.summary(["c", "d"]) == overall | {"AP50_kept": 15, "AP50_missing": 60}
    assert scores.summary() == overall | {"AP50_kept": 30, "AP50_missing": None}
    with pytest.raises(InputError, match="'mAP'"):
        scores.mean("mAP")


@pytest.mark.parametrize(
    ("detections", "protocol", "message"),
    [
        ([("z", "cat", 1, 0, 0, 4, 4)], "voc07", "unknown image 'z'"),
        ([("a", "eel", 1, 0, 0, 4, 4)], "voc07", "unknown class 'eel'"),
        ([("a", "cat", float("nan"), 0, 0, 4, 4)], "voc07", "score is nan.*'a'"),
        ([], "voc12", "'voc12'.*voc10"),
    ],
)
def test_mistakes_are_named(make, detections, protocol, message):
    with pytest.raises(InputError, match=message):
        score(make.truth([]), make.detections(detections), protocol)


def test_an_absent_column_is_named(make):
    with pytest.raises(InputError, match="no column 'score'"):
        score(make.truth([]), make.detections([("a", "cat", 1, 0, 0, 4, 4)]).drop("score"))


@pytest.mark.realdata
def test_yolov2_on_voc2007(data_root):
    folder = data_root / "detections/voc2007-test-yolov2"
    truth = read(data_root / "VOCdevkit/VOC2007@test")
    detections = read_detections(folder, truth)
    assert detections.height == 98_023
    for protocol, expected in {"voc07": (72.1880, 43.3375), "voc10": (74.3876, 42.5595)}.items():
        scores = score(truth, detections, protocol)
        assert (scores.mean(), scores.mean("AP75")) == pytest.approx(expected, abs=5e-5)
    scores = score(truth, detections, "py-faster-rcnn")
    assert scores.mean() == pytest.approx(72.1868, abs=5e-5)
    reference = json.loads((folder / "reference_ap.json").read_bytes())
    for name in truth.classes:
        assert scores.per_class[name]["AP50"] == pytest.approx(100 * reference[name]["ap"])
