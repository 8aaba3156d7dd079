from dataclasses import replace

import polars as pl
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from missdet.evalkit import (
    box_fates,
    class_counts,
    draw_detections,
    named_sets,
    plot_counts,
    plot_curves,
    plot_fates,
    save_figure,
)
from missdet.evalkit.figures import BLUE, GREEN, PINK, RED
from missdet.splits import InputError, split

ODD = r"_$\nosuch{$ <b>"  # an error if matplotlib reads it as a formula


@pytest.fixture
def truth(make, tmp_path):
    Image.new("RGB", (20, 10)).save(tmp_path / "half.png")
    boxes = [("a", "cat", 0, 0, 9, 9), ("a", "cat", 9, 9, 19, 19), ("b", "cat", 0, 0, 9, 9)]
    dataset = make.truth([*boxes, ("b", ODD, 20, 0, 40, 20)], classes=("cat", ODD))
    files = {"path": pl.lit(str(tmp_path / "half.png")), "width": 40.0, "height": 20.0}
    return replace(dataset, images=dataset.images.with_columns(**files))


@pytest.fixture
def found(make):
    rows = [("b", "cat", 0.9, 0, 0, 9, 9), ("b", "cat", 0.6, 20, 0, 40, 20)]
    return make.detections([*rows, ("b", "cat", 0.1, 0, 0, 5, 5)])


def test_counts(truth):
    sets = named_sets(split(truth, truth.subset("ac"), [ODD]), truth)
    table = class_counts(sets)
    assert table.columns[:4] == ["class", "S1 boxes", "S1 images", "S2 boxes"]
    assert table.rows() == [
        (ODD, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1),
        ("cat", 2, 1, 1, 1, 2, 1, 0, 0, 3, 2),
    ]
    boxes, images = plot_counts(sets, [ODD]).axes[-1].containers
    assert (list(boxes.datavalues), list(images.datavalues)) == ([1, 3], [1, 2])


def test_detections_are_drawn_in_the_stated_frame_and_coloured_by_outcome(truth, found):
    figure = draw_detections(truth, {"one": found, "none": pl.DataFrame()}, 1, missing=[ODD])
    drawn = [
        [(to_hex(p.get_edgecolor()).upper(), p.get_x()) for p in a.patches] for a in figure.axes
    ]
    assert drawn == [[(BLUE, 0), (PINK, 20)], [(RED, 20), (GREEN, 0)], []]
    assert list(figure.axes[0].images[0].get_extent()) == [0, 40, 20, 0]


def test_the_curve_is_the_envelope(truth, found):
    (line,) = plot_curves(truth, {"one": found}, classes=["cat"]).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 100], [100 / 3, 0], [100 / 3, 0]]


def test_names_stay_text_in_every_figure(truth, found, tmp_path):
    for figure in (
        plot_counts({ODD: truth}, [ODD]),
        plot_curves(truth, {ODD: found}),
        plot_fates(box_fates(truth, found)),
        draw_detections(truth, {ODD: found}),
    ):
        save_figure(figure, tmp_path / "new/figure.svg")
        assert "nosuch" in (text := (tmp_path / "new/figure.svg").read_text())
        assert "<b>" not in text


def test_what_cannot_be_drawn_is_refused(make, truth, found):
    with pytest.raises(InputError, match="no image files"):
        draw_detections(make.truth([]), {})
    with pytest.raises(InputError, match="no image 'z'"):
        draw_detections(truth, {"one": found}, ["z"])
    with pytest.raises(InputError, match="1 to 50 images"):
        draw_detections(truth, {"one": found}, ["a"] * 51)
    with pytest.raises(InputError, match="1 to 500 classes"):
        plot_counts({"all": make.truth([], classes=map(str, range(501)))})
