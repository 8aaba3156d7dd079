import shutil
import statistics
import sys

import polars as pl
import pytest

from missdet.adapters.methods.self_training import SelfTraining
from missdet.bench.cli import main
from missdet.bench.report import cdg_candidates
from missdet.bench.report import figures as reporting
from missdet.bench.report.cdg_claims import examine, plot_claims
from missdet.bench.report.figures import Choice, draw_figures
from missdet.splits import Dataset, InputError

TRUTH = Dataset.build(
    {"id": ["a"]},
    {
        "image": ["a"] * 4,
        "label": ["cat", "cat", "dog", "dog"],
        "x1": [0, 20, 40, 60],
        "y1": [0] * 4,
        "x2": [10, 30, 50, 70],
        "y2": [10] * 4,
        "difficult": [False, False, False, True],
    },
    ["cat", "dog"],
)
# Each shares its corner with a true box of 10 by 10, so its IoU is a tenth of its height.
CANDIDATES = pl.DataFrame(
    [
        ("cat", 0, 10, 0.95, 0.1, 0.7, True),
        ("cat", 0, 8, 0.90, 0.3, -0.1, False),  # a second box on the first cat
        ("cat", 20, 7, 0.30, 0.2, 0.5, True),
        ("dog", 40, 2, 0.85, 0.9, 0.3, True),  # too small
        ("dog", 60, 9, 0.20, 0.4, 0.2, True),  # on the difficult dog, so it counts neither way
        ("dog", 0, 10, 0.60, 1.0, 0.25, False),  # on a cat, under a stricter θ
    ],
    ["label", "x1", "y2", "score", "residual", "margin", "kept"],
    orient="row",
).with_columns(image=pl.lit("a"), y1=0, x2=pl.col("x1") + 10)


def test_the_claims_numbers_agree_with_a_count_by_hand():
    claims = examine(TRUTH, CANDIDATES, 0.8, "voc07")
    assert claims.labels.drop("labels").rows() == [
        pytest.approx(row)
        for row in ((4, 200 / 3, 200 / 3), (3, 100 / 3, 100 / 3), (4, 25, 100 / 3))
    ]
    iou = [1, 0.8, 0.7, 0.2, 0.9, 0]
    for _, count, measure, pearson, _ in claims.correlations.rows():
        expected = statistics.correlation(CANDIDATES[measure][:count], iou[:count])
        assert pearson == pytest.approx(expected)
    assert claims.correlations["count"].to_list() == [5, 5, 6, 6]
    # Ranks 1, 3, 2, 5, 4 against 5, 3, 2, 1, 4.
    assert claims.correlations["spearman"][0] == pytest.approx(1 - 6 * 32 / (5 * 24))


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_candidates_give_no_correlation(count):
    claims = examine(TRUTH, CANDIDATES.head(count), 0.99, "voc07")
    assert "IoU is nan" in str(claims)
    assert len(plot_claims(claims).axes) == 3


def test_the_usual_threshold_is_self_trainings():
    assert SelfTraining().threshold == reporting.USUAL_THRESHOLD


def test_a_report_has_the_three_figures_and_judges_once(tiny, monkeypatch, capsys):
    tiny.run("cdg+dcip,self-training", ["self-training.threshold=0.25"], matrix="miss0,miss25")
    words = ["report", tiny.out, "--data", tiny.root, "--images", 1, "--also", "pdf"]
    monkeypatch.setattr(sys, "argv", ["missdet", *map(str, words)])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code == 0
    page, printed = (tiny.out / "report" / "index.html").read_text(), capsys.readouterr().out
    for expected in "miss25, seed 0", "detections of cdg+dcip", "softmax above 0.25":
        assert expected in page
        assert expected in printed
    figures = tiny.out / "report" / "figures"
    assert {file.name for file in figures.glob("*.pdf")} == {
        f"tiny-plain-test-{name}.pdf" for name in ("ratios", "counts", "detections-1", "cdg")
    }
    labels = (figures / "tiny-plain-test-cdg-labels.csv").read_text()

    monkeypatch.delattr(cdg_candidates, "candidate_table")
    monkeypatch.setattr(reporting, "write_figure", lambda _, file, suffix: file.touch())
    draw_figures(tiny.out, tiny.root / "again", tiny.root, Choice(images=1))
    assert (tiny.root / "again" / "tiny-plain-test-cdg-labels.csv").read_text() == labels


def test_figures_show_what_was_chosen_and_never_other_data(tiny, monkeypatch, caplog):
    monkeypatch.setattr(reporting, "write_figure", lambda _, file, suffix: file.touch())
    tiny.run("source-only,source-longer", matrix="miss25,miss50", seeds="0,1")

    def captions(**choice):
        return list(draw_figures(tiny.out, tiny.root / "to", tiny.root, Choice(**choice)))

    chosen = captions(methods=["source-longer"], missing=50, seed=1, images=["test03"])
    assert "miss50, seed 1, on test: detections of source-longer (" in chosen[1]
    assert "source-only" not in chosen[1]
    with pytest.raises(InputError, match="--methods: no scored cell has 'cdg'"):
        captions(methods=["cdg"])
    with pytest.raises(InputError, match="--on: no scored cell has 'dev'"):
        captions(track="tiny", on="dev")
    with pytest.raises(InputError, match="no image 'cat'"):
        captions(images=["cat"])
    tiny.annotate(tiny.root / "test" / "test00.png", [("0", 1, 1, 9, 9)])
    assert captions() == []
    assert "was scored on another test set" in caplog.text
    shutil.rmtree(tiny.root / "test")
    assert captions() == []
    assert "--data" in caplog.messages[-1]


def test_a_folders_name_is_no_pattern(tiny, monkeypatch):
    monkeypatch.setattr(reporting, "write_figure", lambda _, file, suffix: file.touch())
    tiny.run(out=(out := tiny.root / "runs [1]"))
    assert len(draw_figures(out, tiny.root / "to", tiny.root, Choice(images=1))) == 2


def test_a_thousand_classes_get_a_page_without_the_chart_of_counts(tiny, missdet):
    names = ", ".join(f'"{number}"' for number in range(1000))
    tiny.track.write_text(tiny.track.read_text().replace('"0", "1", "2", "3"', names))
    tiny.run(matrix="miss0")
    assert not missdet("report", tiny.out, "--data", tiny.root)[0]
    [page] = tiny.root.rglob("index.html")
    assert "detections of source-only" in page.read_text()
