import csv
import math
from dataclasses import replace

import pytest

from missdet.bench.leaderboard import build
from missdet.bench.leaderboard.entry import EntryRun
from missdet.bench.leaderboard.render.boards import arrange

T = 4.302653  # Student's, for three seeds
UNSEEN = 1.96 * 1.25 * math.sqrt(sum((100 / boxes) ** 2 for boxes in (7, 8, 9)) / 3) / 3
IMAGES = math.hypot(1.96 * math.sqrt(200 / 199), UNSEEN)


@pytest.fixture
def entries(made_up):
    """The seeds' means are 40, 42 and 44, and the plug-in's gains 2, 3 and 4."""
    runs = made_up.runs
    base = runs([50, 56, 50], 20, "a") + runs([30, 28, 38], 50, "a")
    grown = runs([60, 56, 58], 20, "ab") + runs([24, 34, 38], 50, "ab")
    return made_up.entry("a", base), made_up.entry("a+b", grown, base="a")


def means(*entries):
    (board,) = arrange(entries)
    return {row.label: row.mean for row in board.rows}


def test_a_seeds_ratios_are_one_sample(entries):
    found = means(*entries)
    score, gain = found["a"].scores["AP50"], found["a+b"].gains["AP50"]
    assert (found["a"].n, score.mean, score.spread) == (3, 42, 2)
    assert score.margin == pytest.approx(math.hypot(IMAGES, T * 2 / math.sqrt(3)))
    assert (gain.mean, gain.spread) == (3, 1)
    assert gain.margin == pytest.approx(math.hypot(UNSEEN, T / math.sqrt(3)))


def test_only_seeds_with_every_ratio_count_and_only_the_very_base(entries):
    base, grown = entries
    diverged = EntryRun(missing=50, seed=2, status="diverged")
    found = means(base, replace(grown, runs=(*grown.runs[:-1], diverged)))["a+b"]
    assert (found.n, found.trouble, found.scores["AP50"].mean) == (2, "1 diverged", 43.5)
    assert found.gains["AP50"].mean == 2.5
    other = replace(grown.runs[-1], stages=("another a", "b"))
    found = means(base, replace(grown, runs=(*grown.runs[:-1], other)))["a+b"]
    assert (found.n, found.gain_n) == (3, 2)


def test_every_mean_is_over_the_same_ratios(entries, made_up):
    runs = made_up.runs
    more = runs([99], 0) + runs([10]) + runs([10], 30) + runs([40], 50)  # miss30 = miss20
    found = means(*entries, made_up.entry("more", more), made_up.entry("fewer", runs([90])))
    assert (found["more"].scores["AP50"].mean, found["fewer"]) == (25, None)
    assert means(made_up.entry("one split", more[:3])) == {"one split": None}


def test_one_entry_with_another_ratio_leaves_the_others_their_mean(entries, made_up):
    odd = made_up.entry("odd", made_up.runs([10]) + made_up.runs([70], 30) + made_up.runs([40], 50))
    twenty, thirty, fifty = odd.splits
    odd = replace(odd, splits=(twenty, replace(thirty, missing_classes=("ant",)), fifty))
    found = {name: mean.scores["AP50"].mean for name, mean in means(*entries, odd).items()}
    assert found == {"a": 42, "a+b": 45, "odd": 25}


def test_markdown_latex_and_csv_give_it_with_its_interval(entries, made_up):
    made_up.write(*entries, made_up.entry("fewer", made_up.runs([90])))
    build(made_up.root)
    tables, margin = made_up.root / "tables", math.hypot(IMAGES, T * 2 / math.sqrt(3))
    ends = f"{42 - margin:.1f}, {42 + margin:.1f}"
    markdown = (tables / "pets.md").read_text("utf-8")
    section = markdown.partition("### Mean over miss20, miss50")[2].partition("###")[0]
    assert rf"42.0 \[{ends}\]" in section
    assert "fewer" not in section
    latex = (tables / "pets.tex").read_text("utf-8").partition("mean over miss20, miss50")[2]
    assert f"42.0 {{[}}{ends}{{]}}" in latex
    rows = {row["method"]: row for row in csv.DictReader((tables / "pets.csv").open())}
    assert (rows["a"]["mean_ratios"], rows["a"]["mean_AP50"]) == ("20;50", "42.00")
    assert float(rows["a"]["mean_AP50_high"]) == pytest.approx(42 + margin, abs=0.005)
    assert (rows["a+b"]["mean_AP50_gain"], rows["fewer"]["mean_AP50"]) == ("3.00", "")
