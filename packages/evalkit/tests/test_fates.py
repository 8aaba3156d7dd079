import pytest

from missdet.evalkit import PROTOCOLS, box_fates, fate_counts, precision_recall, score

CLASSES = ("cat", "dog", "eel")


def at(x, width=10):
    return x, 0, x + width, 10


@pytest.mark.parametrize("protocol", ["voc07", "coco"])
def test_each_fate(make, protocol):
    cats = [("a", "cat", *at(x)) for x in (0, 100, 200, 300, 400, 406, 500)]
    others = [("a", "dog", *at(501)), ("b", "cat", *at(0), False, True)]
    detections = [
        ("a", "cat", 0.6, *at(0)),
        ("a", "dog", 0.9, *at(0)),  # the cat is found all the same
        ("a", "dog", 0.6, *at(100)),
        ("a", "eel", 0.7, *at(101)),
        ("a", "cat", 0.9, *at(100, 30)),
        ("a", "cat", 0.9, *at(200, 30)),
        ("a", "cat", 0.4, *at(300)),
        ("a", "cat", 0.9, *at(400)),
        ("a", "cat", 0.8, *at(400)),  # a duplicate says nothing of the cat at 406
        ("a", "dog", 0.9, *at(500)),  # right about the dog, so no confusion with the cat
    ]
    truth = make.truth(cats + others, classes=CLASSES)
    fates = box_fates(truth, make.detections(detections), protocol)
    assert fates.select("x1", "fate", "taken_for").rows() == [
        (0, "found", None),
        (100, "confused", "eel"),
        (200, "misplaced", None),
        (300, "missed", None),
        (400, "found", None),
        (406, "missed", None),
        (500, "missed", None),
        (501, "found", None),
    ]
    assert fate_counts(fates).rows() == [
        ("cat", 7, 2, 1, 1, 3, "eel (1)"),
        ("dog", 1, 1, 0, 0, 0, None),
    ]


def test_a_timid_detector_misses_everything(make, caplog):
    truth, detections = make.random(0)
    assert set(box_fates(truth, detections, min_score=2)["fate"]) == {"missed"}
    assert "No detection scores 2 or more" in caplog.text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_share_found_is_where_the_curve_ends(make, protocol):
    truth, detections = make.random(3, detections=30)
    counts = fate_counts(box_fates(truth, detections, protocol, min_score=0))
    ends = precision_recall(truth, detections, protocol).group_by("class").last().sort("class")
    assert ends["recall"].to_list() == pytest.approx(list(100 * counts["found"] / counts["boxes"]))


def test_a_curve(make):
    truth = make.truth([("a", "cat", *at(x)) for x in (0, 100, 200, 300)])
    rows = [("a", "cat", s, *at(x)) for s, x in ((0.2, 100), (0.9, 0), (0.5, 50), (0.4, 0))]
    detections = make.detections(rows)
    assert precision_recall(truth, detections).rows() == [
        ("cat", 0.9, 25, 100),
        ("cat", 0.2, 50, 50),
    ]
    assert score(truth, detections, "voc10").mean() == 25 + 12.5
