"""The mean over ratios and a sweep's best setting, as `bench` prints them."""

import re

import pytest
from rich.console import Console

from missdet.bench.report.terminal import print_results
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_records, results_table


def printed(runs, keep=lambda cell: True, more=()):
    results = results_table([*filter(keep, read_records(Output(runs.out))), *more])
    console = Console(width=200, markup=False, highlight=False)
    with console.capture() as text:
        print_results(results, console, out=runs.out)
    return text.get()


def mean_line(text, method):
    return re.search(rf"^{method} .*", text.partition("Mean over")[2], re.MULTILINE)[0]


def test_the_mean_is_over_this_commands_whole_seeds(runs):
    runs.add("a", lambda ratio, seed: 1 - ratio / 100, ratios=(25, 50, 75), seeds=range(4))
    runs.add("b", 0.6)
    runs.add("b", 0, ratios=[50], seeds=[1], status="failed")
    text = printed(runs, lambda cell: cell.missing < 75 and cell.seed < 3)
    assert "Mean over miss25, miss50" in text
    figures = re.findall(r"([\d.]+) \[([\d.]+), ([\d.]+)\]", mean_line(text, "a"))
    for (mean, low, high), score in zip(figures, ("", "_kept", "_missing"), strict=True):
        assert mean == f"{runs.mean('a', f'AP50{score}'):.1f}"
        assert float(low) < float(mean) < float(high)
    assert re.match(rf"b +{runs.mean('b', seeds=(0, 2)):.1f} .* 2, 1 failed", mean_line(text, "b"))


def sweep(runs, on):
    """x=1 is best at miss25 alone, x=2 on the mean, and x=3 would be but for a lost run."""
    runs.add("a", lambda ratio, seed: 0.9 if ratio == 25 else 0.1, on=on, settings="a.w=0 a.x=1")
    runs.add("a", 1, on=on, settings="a.w=0 a.x=3")
    runs.add("a", 0, [50], [2], on=on, settings="a.w=0 a.x=3", status="diverged")
    runs.add("a", 0.7, on=on, settings="a.w=0 a.x=2")
    runs.add("b", 0.95, on=on)


def test_a_dev_sweep_names_its_best_setting_by_the_mean(runs, missdet):
    sweep(runs, "dev")
    for text in printed(runs), missdet("report", "out")[1]:
        assert text.count("Best setting") == 1
        assert "Best setting of a on dev: a.x=2\n" in text
        assert f"AP50 over all classes is {runs.mean('a'):.1f} [" in text
        assert re.search(r"It leads a.x=1 by \+\d+\.\d \[", text)
        assert "Left out: a.x=3, with 1 diverged." in text


def test_a_sweep_on_test_names_none(runs, missdet):
    sweep(runs, "test")
    assert "est setting" not in printed(runs) + missdet("report", "out")[1]


def test_settings_are_judged_on_the_ratios_and_seeds_that_all_have_run(runs, missdet):
    runs.add("a", lambda ratio, seed: 0.2 if (ratio, seed) == (25, 0) else 1, on="dev")
    runs.add("a", 0.6, [25], [0], on="dev", settings="a.x=2")
    assert "Best setting of a on dev: a.x=2\n" in missdet("report", "out")[1]


def test_pending_cells_hold_back_the_mean_and_the_verdict(runs):
    for settings in "a.x=1", "a.x=2":
        runs.add("a", 0.5, [25, 50], [0], on="dev", settings=settings)
    runs.add("a", 0.5, [75], [0], on="dev", settings="a.x=2", status="pending")
    text = printed(runs, more=[runs.cells["a", 75, 0]])
    assert "est setting" not in text
    assert re.search(r"- +- +- +0, lacks runs at miss75", mean_line(text, "a"))


@pytest.mark.parametrize("matrix", ["miss25", "miss25,miss50"])
def test_bench_prints_the_mean_of_several_ratios_and_warns_once(tiny, missdet, caplog, matrix):
    tiny.track.write_text("partial = true\n" + tiny.track.read_text())
    words = ["--track", "tiny.toml", "--methods", "source-only", "--set", "schedule.steps=2"]
    text = missdet("bench", *words, "--matrix", matrix)[1]
    assert bool(re.search(r"Mean over .*\n\n.*\nsource-only.* \[", text)) == ("," in matrix)
    assert caplog.text.count("uses only the images that are there") == 1
