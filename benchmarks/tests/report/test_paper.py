"""The LaTeX table, its CSV files, and the figure of AP50 over the ratio."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from missdet.bench.leaderboard.series import Series
from missdet.bench.report.comparison import compare
from missdet.bench.report.measuring import Measurer
from missdet.bench.report.paper import paper_tables
from missdet.bench.report.ratio_plot import plot_ratios

PAPER = Path("out/report/paper")
TEX = PAPER / "digits-plain-test.tex"


@pytest.fixture
def rows(runs):
    runs.add("source", 0.3, access="source")
    runs.add("blind", 0.4, access="unlabelled")
    runs.add("blinder", 0.15, access="unlabelled")
    runs.add("early", lambda ratio, seed: 0.95 if ratio == 25 else 0.2)
    runs.add("steady", 0.7)
    return runs


def cells(name):
    return re.search(rf"^{name} & (.*) \\\\$", TEX.read_text(), re.MULTILINE)[1].split(" & ")


def test_ratios_go_across_and_the_best_of_each_access_is_bold(rows, missdet):
    assert missdet("report", "out")[0] == 0
    assert re.findall(r"\{3\}\{c\}\{(\w+)\}", TEX.read_text()) == ["miss25", "miss50", "Mean"]
    assert r"\label{tab:digits-plain-test}" in TEX.read_text()
    bold = {
        name: ["textbf" in cell for cell in cells(name)[1::3]]
        for name in ("source", "blind", "blinder", "early", "steady")
    }
    assert bold["early"] == [True, False, False]
    assert bold["steady"] == [False, True, True]
    assert bold["blind"] == [True, True, True]
    assert not any(bold["source"] + bold["blinder"])
    assert cells("source")[:2] == ["3", f"{rows.mean('source', ratios=[25]):.1f}"]
    assert re.fullmatch(
        rf"{rows.mean('source', 'AP50_missing'):.1f} .*\[.*\].", cells("source")[-1]
    )
    caption = re.search(r"\\caption\{(.*)\}", TEX.read_text())[1]
    for term in "AP50", "voc10", "missN", "Kept", "Missing", "Mean", "$n$", r"95\%", "bold":
        assert term in caption


def test_the_papers_figures_are_the_pages(rows, missdet):
    rows.add("stray", 0.5, ratios=[25, 75])
    missdet("report", "out")
    ours = pl.read_csv(PAPER / "digits-plain-test-means.csv").drop_nulls("AP50")
    page = pl.read_csv("out/report/tables.csv", infer_schema=False)
    assert "lacks runs at miss50" in TEX.read_text()
    assert len(ours) == 3 * (5 * 3 + 2)
    for line in ours.to_dicts():
        score = "AP50" if line["classes"] == "all" else f"AP50_{line['classes']}"
        same = page.filter(method=line["method"])
        if line["ratio"] == "mean":
            score = f"mean_{score}"
        else:
            same = same.filter(missing=line["ratio"].removeprefix("miss"))
        theirs = [float(same[score + end][0]) for end in ("", "_low", "_high")]
        assert [line["AP50"], line["low"], line["high"]] == pytest.approx(theirs, abs=0.006)


def test_any_row_can_be_the_baseline(rows, missdet):
    words = "--baseline", "blind", "--methods", "steady,early"
    text = missdet("report", "out", *words)[1]
    expected = compare("out", "blind", "steady").table
    written = pl.read_csv(PAPER / "digits-plain-test-differences.csv")
    assert written["method"].unique(maintain_order=True).to_list() == ["steady", "early"]
    columns = "difference", "low", "high"
    assert written.filter(method="steady")[columns].to_numpy() == pytest.approx(
        expected[columns].to_numpy(), abs=1e-4
    )
    mean = expected.filter(ratio="mean", classes="all").row(0, named=True)
    assert "{difference:+.1f} [{low:+.1f}, {high:+.1f}]".format(**mean) in text
    assert r"{difference:+.1f} {{\scriptsize [{low:+.1f}, ".format(**mean) in TEX.read_text()
    assert "blinder" not in TEX.read_text()
    assert "--baseline: There is no row 'typo'" in missdet("report", "out", "--baseline", "typo")[0]


def test_a_baseline_that_was_swept_on_dev_still_serves_on_test(rows, missdet):
    for settings in "steady.x=1", "steady.x=2":
        rows.add("steady", 0.5, [25], [0], on="dev", settings=settings)
    assert missdet("report", "out", "--baseline", "steady")[0] == 0
    [file] = PAPER.glob("*-differences.csv")
    assert set(pl.read_csv(file)["minus"]) == {"steady"}
    assert "several rows" in missdet("report", "out", "--baseline", "steady", "--on", "dev")[0]


def test_a_lost_run_is_marked_and_an_old_row_is_left_out(runs, missdet, caplog):
    runs.add("a", 0.9, seeds=[3])
    runs.add("a", 0.5, versions=("second",))
    runs.add("a", 0, [50], [1], versions=("second",), status="diverged")
    runs.add("b", 0.5, experiment="0" * 8)
    missdet("report", "out", "--matrix", "miss50")
    [text] = [text for file in PAPER.glob("*.tex") if "\na & " in (text := file.read_text())]
    assert f"\na & 2 & {runs.mean('a', ratios=[50], seeds=(0, 2)):.1f} " in text
    assert "a: 1 diverged" in text
    assert "\nb & " not in text
    assert "miss25" not in text
    assert "Only the page shows an old a" in caplog.text


def test_a_row_with_other_pretraining_says_so(rows, missdet, monkeypatch):
    named = {"steady": "none; big_vit"}
    monkeypatch.setattr(Series, "_pretraining", lambda row: named.get(row.first.method, "none"))
    missdet("report", "out")
    assert re.findall(r"^(\w+)\$\^\\dagger", TEX.read_text(), re.MULTILINE) == ["steady"]
    assert r"than the rest: none; big\_vit." in TEX.read_text()


def test_an_edited_table_stays(rows, missdet):
    missdet("report", "out")
    TEX.write_text("my own")
    assert "has been edited, so it stays" in missdet("report", "out")[0]
    assert TEX.read_text() == "my own"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("words", [["--baseline", "source"], ["--matrix", "miss25"]])
def test_the_table_compiles_and_fits_the_page(rows, missdet, words):
    rows.add("[a]_b", 0.5, settings=r"a.λ=$5%&#^~{\input{absent}}<|>", ratios=(0, 25, 50, 75))
    rows.add("lost", 0, [25], status="failed", access="oracle")
    rows.add("steady", 0, [50], [1], status="diverged")
    assert missdet("report", "out", *words)[0] == 0
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\usepackage{graphicx}"
        rf"\begin{{document}}See Table~\ref{{tab:digits-plain-test}}.\input{{{TEX.as_posix()}}}"
        r"\end{document}"
    )
    for _ in range(2):  # the second pass resolves the label
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    assert not re.search(
        r"Overfull|undefined|Missing character", Path("paper.log").read_text("latin-1")
    )
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")


def test_the_figure_draws_each_rows_means_and_intervals_over_the_ratio(rows, missdet):
    rows.add("half", 0.5, ratios=[50])
    [paper] = paper_tables(Measurer(rows.out, None), ["early", "half"])
    panels = plot_ratios(paper.results).axes
    for axes, score in zip(panels, ("AP50", "AP50_kept", "AP50_missing"), strict=True):
        early, half = axes.lines
        assert early.get_xdata() == pytest.approx([25, 50], abs=1)
        assert early.get_ydata() == pytest.approx(
            [rows.mean("early", score, [r]) for r in (25, 50)]
        )
        assert math.isnan(half.get_ydata()[0])
        assert len(axes.collections) == 3

    assert "AP50 over the ratio" in missdet("report", "out", "--also", "pdf")[1]
    assert "AP50 over the ratio" in Path("out/report/index.html").read_text()
    assert Path("out/report/figures/digits-plain-test-ratios.pdf").is_file()
