import json
import math
import statistics

import polars as pl
import pytest

from missdet.bench.report import measuring
from missdet.bench.report.comparison import compare
from missdet.evalkit import Draws, bootstrap
from missdet.evalkit.intervals import interval
from missdet.splits import InputError


def line(table, ratio="mean", classes="all"):
    return table.filter(ratio=ratio, classes=classes).row(0, named=True)


def test_the_difference_is_paired_and_ratios_are_averaged_within_a_seed(runs):
    runs.add("a", lambda ratio, seed: 0.3 + 0.2 * seed)
    runs.add("b", lambda ratio, seed: 0.5 + 0.2 * seed - ratio / 500)
    table = compare(runs.out, "a", "b").table

    def drawn(method, ratio, seed):
        found = runs.detections(method, ratio, seed)
        return bootstrap(runs.truth["test"], found, "voc10", metrics=["AP50"], draws=200)

    seeds = [
        Draws.average(drawn("b", ratio, seed) - drawn("a", ratio, seed) for ratio in (25, 50))
        for seed in range(3)
    ]
    whole = Draws.average(seeds)
    for names, got in (whole.classes, line(table)), (["0"], line(table, classes="one")):
        spread = statistics.stdev(each.scores.mean("AP50", names) for each in seeds)
        expected = interval(
            whole.scores.mean("AP50", names),
            whole.means("AP50", names),
            [whole.boxes[name] for name in names],
            difference=True,
            other_margins=[4.3027 * spread / math.sqrt(3)],  # Student's t, 2 degrees of freedom
        )
        assert (got["difference"], got["low"], got["high"]) == pytest.approx(expected, abs=0.01)
        assert (got["n"], got["spread"]) == (3, pytest.approx(spread))
    for group in "kept", "missing":
        got = line(table, classes=group)
        means = [runs.mean(method, f"AP50_{group}") for method in "ab"]
        assert [got["baseline"], got["candidate"]] == pytest.approx(means)
        assert got["difference"] == pytest.approx(means[1] - means[0])
    at_50 = runs.mean("b", ratios=[50]) - runs.mean("a", ratios=[50])
    assert line(table, "miss50")["difference"] == pytest.approx(at_50)


def test_the_command_prints_text_and_json(runs, missdet):
    runs.add("a", 0.3)
    runs.add("[b]", 0.8)
    code, text = missdet("compare", "out", "a", "[b]")
    record = json.loads(missdet("compare", "out", "a", "[b]", "--json")[1])
    assert code == 0
    assert text.startswith("[b] minus a\n")
    assert record["missing_classes"] == {"miss25": ["3"], "miss50": ["2", "3"]}
    assert len(record["differences"]) == 3 * (3 + 4)
    for row in record["differences"]:
        if row["classes"] != "one" or row["ratio"] == "mean":
            assert "{difference:+.1f} [{low:+.1f}, {high:+.1f}]".format(**row) in text


def test_miss0_and_a_repeated_split_do_not_weigh_on_the_mean(runs):
    for method, recall in ("a", 0.4), ("b", 0.7):
        runs.add(method, recall, ratios=(0, 25, 30, 50))
    table = compare(runs.out, "a", "b").table
    assert table["ratio"].unique().sort().to_list() == ["mean", "miss0", "miss25", "miss50"]
    assert line(table, "miss0", "missing")["difference"] is None
    assert line(table)["candidate"] == pytest.approx(runs.mean("b", ratios=(30, 50)))
    one = compare(runs.out, "a", "b", matrix="miss50").table
    assert line(one)["candidate"] == pytest.approx(runs.mean("b", ratios=[50]))


def test_a_failed_or_absent_run_is_named_and_takes_its_seed_out_of_both_rows(runs, missdet):
    runs.add("a", 0.4, seeds=(0, 1, 2, 3))
    runs.add("b", 0.7)
    runs.add("b", 0, ratios=[50], seeds=[1], status="diverged")
    table = compare(runs.out, "a", "b").table
    assert [line(table, ratio)["n"] for ratio in ("miss25", "miss50", "mean")] == [3, 2, 2]
    assert line(table)["baseline"] == pytest.approx(runs.mean("a", seeds=(0, 2)))
    text = missdet("compare", "out", "a", "b")[1]
    assert "seed 1 at miss50, where b diverged" in text
    assert "seed 3 at miss25, where b has no current run" in text


def test_seeds_of_other_code_are_not_joined_and_one_seed_has_no_interval(runs, missdet):
    runs.add("a", 0.4)
    runs.add("b", 0.1, seeds=(0, 1))
    runs.add("b", 0.9, seeds=[2], versions=("second",))
    got = line(compare(runs.out, "a", "b").table)
    assert (got["n"], got["low"]) == (1, None)
    assert got["candidate"] == pytest.approx(runs.mean("b", seeds=[2]))
    assert "n=1 has no interval" in missdet("compare", "out", "a", "b")[1]


def test_a_row_whose_file_was_edited_is_marked(runs, missdet):
    (file := runs.out.parent / "mine.py").write_text("EDITED = True")
    runs.add("a", 0.4)
    runs.add("mine", 0.7, own_files={str(file): "before"}, methods_argument="mine.py")
    text = missdet("compare", "out", "a", "mine.py")[1]
    assert "mine is out of date: mine.py has been edited since" in text


def test_rows_are_named_as_in_bench(runs):
    for method in "a", "unbiased-teacher+dcip", "cdg+dcip":
        runs.add(method, 0.5, ratios=[25], seeds=[0])
    for settings in "a.x=1 a.y=1", "a.x=2 a.y=1":
        runs.add("a", 0.5, ratios=[25], seeds=[0], settings=settings)

    def found(name):
        cell = compare(runs.out, "cdg+dcip", name).candidate.first
        return cell.method, cell.settings

    assert found("+dcip") == ("unbiased-teacher+dcip", "")
    assert found("a") == ("a", "")
    assert found("a a.x=2") == found("a (a.x=2 a.y=1)") == ("a", "a.x=2 a.y=1")
    with pytest.raises(InputError, match=r"several rows .* 'a \(a.x=1 a.y=1\)'"):
        found("a a.y=1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a", "typo"], "no row 'typo'. There are: 'a', 'b',"),
        (["a", ""], "no row ''"),
        (["a", "a"], "the same row"),
        (["a", "elsewhere"], "Only rows of one experiment"),
        (["a", "tuned"], "Only rows of one experiment"),
        (["a", "far"], "Give both the same --matrix"),
        (["a", "b", "--matrix", "miss25,miss75"], "Give both the same --matrix"),
        (["a", "b", "--matrix", "miss10"], "--matrix: no cell has 'miss10'"),
        (["a", "b", "--matrix", "half"], "'half' is not a missing-class ratio"),
        (["a", "late"], "Give both the same --seeds"),
        (["a", "b", "--on", "train"], "--on: no cell has 'train'"),
    ],
)
def test_a_mistake_gets_one_message(runs, missdet, words, message):
    options = {"a": {}, "b": {}, "elsewhere": {"experiment": "0" * 8}, "tuned": {"on": "dev"}}
    options |= {"far": {"ratios": [75]}, "late": {"seeds": [7]}}
    for method, own in options.items():
        runs.add(method, 0.5, **{"ratios": [25], "seeds": [0]} | own)
    assert message in missdet("compare", "out", *words)[0]


def test_test_goes_before_dev_and_two_experiments_need_a_choice(runs):
    for method in "ab":
        runs.add(method, 0.5, ratios=[25], seeds=[0])
        runs.add(method, 0.5, ratios=[25], seeds=[0], on="dev")
    assert compare(runs.out, "a", "b").record()["on"] == "test"
    assert compare(runs.out, "a", "b", on="dev").record()["on"] == "dev"
    for method in "ab":
        runs.add(method, 0.5, ratios=[25], seeds=[0], experiment="0" * 8)
    with pytest.raises(InputError, match="Choose --experiment: '00000000'"):
        compare(runs.out, "a", "b")
    assert compare(runs.out, "a", "b", experiment="0" * 8).record()["experiment"] == "0" * 8


def test_draws_are_cached_and_never_stale(runs, monkeypatch, caplog):
    runs.add("a", 0.4)
    runs.add("b", 0.7)
    first = compare(runs.out, "a", "b").table
    for number, file in enumerate(sorted(runs.out.glob("draws/*"))[:3]):
        content = file.read_bytes()
        file.write_bytes([b"", content[:-30], content[:2000] + bytes(99) + content[2099:]][number])
    assert compare(runs.out, "a", "b").table.equals(first)

    runs.track.unlink()
    with monkeypatch.context() as patch:
        patch.delattr(measuring, "measure")
        assert compare(runs.out, "a", "b").table.equals(first)
    assert not caplog.messages

    runs.add("b", 0.9)  # other detections in the same files
    table = compare(runs.out, "a", "b").table
    assert table.select(pl.col("low").is_null().all(), pl.col("difference").min() > 0).row(0) == (
        True,
        True,
    )
    assert "No intervals" in caplog.text
