import numpy as np
import polars as pl
import pytest

from missdet.bench.adapt.rehearsal import choose_folds, fold_scores, predicted
from missdet.evalkit import score
from missdet.splits import Dataset

BOX = {"x1": 0.0, "y1": 0.0, "x2": 9.0, "y2": 9.0}


def one_object_each(classes, each):
    ids = [f"{name}{number}" for name in classes for number in range(each)]
    boxes = pl.DataFrame({"image": ids, "label": [name[0] for name in ids]}).with_columns(**BOX)
    return Dataset.build({"id": ids}, boxes, classes)


@pytest.mark.parametrize("slope", [0, -0.8])
@pytest.mark.parametrize(("rehearsed", "missing"), [(3, 1), (8, 3), (20, 10)])
def test_the_interval_holds_the_mean_of_other_classes_19_times_in_20(rehearsed, missing, slope):
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        starts = random.normal(60, 15, missing + 30)
        gains = 20 + slope * (starts - 60) + random.normal(0, 5, len(starts))
        own = slice(missing, missing + rehearsed)
        _, low, high = predicted(gains[own], starts[own], starts[missing:], missing, -100)
        held.append(low <= gains[:missing].mean() <= high)
    assert 0.93 < np.mean(held) < 0.98


def test_rehearsing_the_weakest_classes_does_not_raise_the_estimate():
    starts = np.linspace(30, 90, 25)
    assert predicted(95 - starts[:6], starts[:6], starts, 3, -100).value == pytest.approx(35)


def test_false_positives_count_as_on_the_whole_target():
    target = one_object_each("abcdefghijkl", 10)
    fold, other = choose_folds(target, target, "voc10", 2, seed=0)
    assert len(fold.classes) == 3
    assert not set(fold.classes) & set(other.classes)
    # Every image gets each class. A miss outranks a hit, so AP is the share of hits.
    found = target.boxes.rename({"label": "own"}).join(
        pl.DataFrame({"label": fold.classes}), how="cross"
    )
    found = found.with_columns(
        score=pl.when(pl.col("own") == pl.col("label")).then(0.5).otherwise(0.9)
    )
    whole = score(target, found, "voc10").per_class
    rehearsed = fold_scores(fold, target, found, "voc10")
    assert rehearsed == pytest.approx({name: whole[name]["AP50"] for name in fold.classes})
    assert rehearsed[fold.classes[0]] == pytest.approx(100 / 12)


@pytest.mark.parametrize(("classes", "each"), [("a", 50), ("abcdef", 7)])
def test_too_few_classes_or_boxes_give_no_fold(classes, each):
    target = one_object_each(classes, each)
    assert choose_folds(target, target, "voc10", 2, seed=0) == []
