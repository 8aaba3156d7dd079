import numpy as np
import polars as pl
import pytest

from missdet.evalkit import PROTOCOLS, Draws, bootstrap, compare, read_detections, resampling, score
from missdet.splits import Dataset, InputError, read


def copies(table, column, picks):
    return pl.concat(
        table.filter(pl.col(column) == image).with_columns(pl.lit(str(number)).alias(column))
        for number, image in enumerate(picks)
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("seed", "boxes"), [(0, 28), (1, 28), (2, 3)])
def test_each_draw_is_the_score_of_a_resampled_test_set(make, monkeypatch, protocol, seed, boxes):
    monkeypatch.setattr(resampling, "_BLOCK", 200)  # several blocks of draws
    truth, detections = make.random(seed, boxes, ties=False)
    drawn = bootstrap(truth, detections, protocol, draws=9, seed=seed)
    assert drawn.scores == score(truth, detections, protocol)
    rng = np.random.default_rng(seed)
    for draw in range(9):
        picks = truth.images["id"].gather(rng.integers(4, size=4))
        images, rows = copies(truth.images, "id", picks), copies(truth.boxes, "image", picks)
        again = Dataset.build(images, rows, truth.classes)
        scores = score(again, copies(detections, "image", picks), protocol)
        for metric, values in drawn.per_class.items():
            expected = [scores.per_class.get(c, {metric: np.nan})[metric] for c in drawn.classes]
            assert values[draw] == pytest.approx(expected, nan_ok=True)
            mean = scores.mean(metric)
            assert drawn.means(metric)[draw] == pytest.approx(
                np.nan if mean is None else mean, nan_ok=True
            )


@pytest.fixture
def finding(make):
    """200 images with one cat each, and a detector that finds the first so many."""
    ids = [f"{number:03}" for number in range(200)]
    truth = make.truth([(image, "cat", 0, 0, 4, 4) for image in ids], ids)
    return truth, lambda count: make.detections([(i, "cat", 1, 0, 0, 4, 4) for i in ids[:count]])


def test_the_interval_of_a_proportion_is_the_binomial_one(finding):
    truth, finds = finding
    summary = bootstrap(truth, finds(100), "voc10", metrics=["AP50"], draws=2000).summary(["dog"])
    margin = 196 * (0.25 / 200) ** 0.5
    assert summary["AP50"] == pytest.approx((50, 50 - margin, 50 + margin), abs=0.6)
    assert summary == {"AP50": summary["AP50"], "AP50_kept": summary["AP50"], "AP50_missing": None}


def test_pairing_shows_a_gain_that_separate_intervals_hide(finding):
    truth, finds = finding
    gain = compare(truth, finds(100), finds(110), "voc10").estimate()
    assert gain == pytest.approx((5, 1.7, 8.3), abs=0.4)
    assert bootstrap(truth, finds(100), "voc10").estimate().high > 55


def test_agreement_on_a_few_boxes_is_no_certainty(make):
    ids = [str(number) for number in range(100)]
    truth = make.truth([(image, "cat", 0, 0, 4, 4) for image in ids[:8]], ids)
    perfect = make.detections([(image, "cat", 1, 0, 0, 4, 4) for image in ids[:8]])
    # One that finds 70% of all cats finds eight of eight more than one time in twenty.
    assert bootstrap(truth, perfect).estimate() == pytest.approx((100, 69.4, 100), abs=0.1)
    assert compare(truth, perfect, perfect).estimate() == pytest.approx((0, -30.6, 30.6), abs=0.1)


@pytest.mark.realdata
def test_intervals_hold_the_true_figure_for_rare_classes(data_root):
    whole = read(data_root / "VOCdevkit/VOC2007@test")
    found = read_detections(data_root / "detections/voc2007-test-yolov2", whole)
    random, held = np.random.default_rng(0), []
    fewer = found.filter(random.random(len(found)) > 0.01)
    true = compare(whole, fewer, found, metrics=["AP50"], draws=1).scores
    for _ in range(60):
        truth = whole.subset(whole.images["id"].gather(random.choice(len(whole), 500, False)))
        pair = (
            t.filter(pl.col("image").is_in(truth.images["id"].implode())) for t in (fewer, found)
        )
        gain = compare(truth, *pair, metrics=["AP50"], draws=200)
        for name in "bus", "diningtable", "sheep", "sofa":
            _, low, high = gain.estimate("AP50", [name])
            held.append(low <= true.mean("AP50", [name]) <= high)
    assert np.mean(held) >= 0.92


def test_runs_average_draw_for_draw_and_only_if_paired(finding):
    truth, finds = finding
    none, half = (bootstrap(truth, finds(count), "voc10", draws=50) for count in (0, 100))
    assert Draws.average([none, half]).means() == pytest.approx(half.means() / 2)
    assert Draws.average([none, half]).estimate().value == 25
    with pytest.raises(InputError, match="not paired"):
        half - bootstrap(truth, finds(0), "voc10", draws=50, seed=1)


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 10**9}, {"seed": -1}])
def test_draws_are_limited(finding, options):
    with pytest.raises(InputError, match="1 to 100,000 draws"):
        bootstrap(finding[0], finding[1](1), **options)


@pytest.mark.parametrize("protocol", ["voc07", "coco"])
def test_truth_without_boxes_has_no_estimate(make, protocol):
    drawn = bootstrap(make.truth([], classes=()), pl.DataFrame(), protocol)
    assert set(drawn.summary().values()) == {None}
