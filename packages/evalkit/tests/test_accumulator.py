import numpy as np
import polars as pl
import pytest

from missdet.evalkit import Accumulator, score
from missdet.splits import InputError

BOX = {"boxes": [[0, 0, 4, 4]], "labels": [0]}
FOUND = BOX | {"scores": [0.5]}


def arrays(table, image, convert, **columns):
    rows = table.filter(pl.col("image") == image)
    labels = [["cat", "dog"].index(label) for label in rows["label"]]
    values = {"boxes": rows.select("x1", "y1", "x2", "y2").rows(), "labels": labels}
    values |= {key: rows[column].to_list() for key, column in columns.items()}
    return {key: convert(value) for key, value in values.items()}


def tensor(values):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)


@pytest.mark.parametrize("convert", [list, np.array, tensor])
@pytest.mark.parametrize("protocol", ["voc07", "coco"])
def test_batches_give_the_score_of_the_whole(make, convert, protocol):
    truth, detections = make.random(0)
    accumulator = Accumulator(truth.classes, protocol)
    accumulator.update([FOUND], [BOX])
    accumulator.reset()
    for batch in "a", "", "bcd":
        accumulator.update(
            [arrays(detections, image, convert, scores="score") for image in batch],
            [
                arrays(truth.boxes, image, convert, difficult="difficult", iscrowd="crowd")
                for image in batch
            ],
        )
    in_order = detections.sort("image", maintain_order=True)
    assert accumulator.compute() == score(truth, in_order, protocol)


def test_a_buffer_can_be_used_again():
    accumulator, buffer = Accumulator(["cat"]), np.array([[0.0, 0, 4, 4]])
    accumulator.update([FOUND | {"boxes": buffer}], [BOX])
    buffer[:] = 0
    assert accumulator.compute().mean() == 100


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "0 predictions for 1 targets"),
        ([BOX], "dict of boxes, labels, scores"),
        (FOUND, "Give a list"),
        ([FOUND | {"boxes": [[0, 0, 4, 4, 1]]}], r"shape \(1, 5\)"),
        ([FOUND | {"scores": [1, 2]}], "1 boxes and 2 scores"),
        ([FOUND | {"labels": [1]}], "label 1.*background"),
        ([FOUND | {"labels": ["cat"]}], "labels are not an array of numbers"),
        ([FOUND | {"scores": [np.nan]}], "scores hold a NaN"),
    ],
)
def test_a_bad_batch_is_named_and_leaves_nothing(predictions, message):
    accumulator = Accumulator(["cat"])
    with pytest.raises(InputError, match=message):
        accumulator.update(predictions, [BOX])
    with pytest.raises(InputError, match="holds no image"):
        accumulator.compute()
