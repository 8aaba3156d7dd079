from dataclasses import replace

import polars as pl
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from missdet.evalkit import read_detections, score
from missdet.splits import read


def assert_equals_pycocotools(truth, detections):
    images, categories = truth.coco_ids()

    def entry(row):
        x, y, width, height = row["x1"], row["y1"], row["x2"] - row["x1"], row["y2"] - row["y1"]
        ids = {"image_id": images[row["image"]], "category_id": categories[row["label"]]}
        return ids | {"bbox": [x, y, width, height], "area": width * height}

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": own} for own in images.values()],
        "categories": [{"id": own} for own in categories.values()],
        "annotations": [
            entry(row) | {"id": number, "iscrowd": row["crowd"]}
            for number, row in enumerate(truth.boxes.to_dicts(), 1)
        ],
    }
    coco.createIndex()
    results = coco.loadRes([entry(row) | {"score": row["score"]} for row in detections.to_dicts()])
    theirs = COCOeval(coco, results, "bbox")
    theirs.params.areaRng = theirs.params.areaRng[:1]
    theirs.evaluate()
    theirs.accumulate()
    ours = score(truth, detections, "coco").per_class
    for name, own in categories.items():
        ap = 100 * theirs.eval["precision"][:, :, theirs.params.catIds.index(own), 0, -1].mean(1)
        expected = {"AP50": ap[0], "AP75": ap[5], "AP": ap.mean()} if ap[0] >= 0 else {}
        assert ours.get(name, {}) == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize("seed", range(24))
def test_equals_pycocotools_with_ties_crowds_and_over_100_detections(make, seed):
    truth, detections = make.random(seed, (4, 28, 90)[seed % 3], 900 if seed % 4 == 0 else 80)
    detections = detections.with_columns(x2=pl.col("x2").replace(2, -1))  # some are inverted
    if seed % 2:  # equal scores go by COCO's ids, which need not follow the names
        truth = replace(truth, image_ids={"a": 30, "b": 4, "c": 100, "d": 0})
    assert_equals_pycocotools(truth, detections)


@pytest.mark.parametrize(("first", "last"), [(9, 2**200), ("10", "9")])
def test_ids_of_any_kind_break_ties(make, first, last):
    truth = make.truth([("b", "cat", 0, 0, 4, 4)], "ab")
    tied = make.detections([(image, "cat", 1, 0, 0, 4, 4) for image in "ab"])
    assert score(replace(truth, image_ids={"a": last, "b": first}), tied, "coco").mean() == 100
    assert score(replace(truth, image_ids={"a": first, "b": last}), tied, "coco").mean() == 50


@pytest.mark.realdata
def test_equals_pycocotools_on_real_detections(data_root):
    truth = read(data_root / "VOCdevkit/VOC2007@test")
    detections = read_detections(data_root / "detections/voc2007-test-yolov2", truth)
    ids = truth.images["id"].head(600).to_list()
    assert_equals_pycocotools(truth.subset(ids), detections.filter(pl.col("image").is_in(ids)))
