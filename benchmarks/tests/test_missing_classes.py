"""Missing classes by name and by rule, and targets that lack classes or labels."""

import re
import shlex
import shutil

import pytest

from missdet.bench.finished import find_stage
from missdet.bench.leaderboard.entry import read_entry
from missdet.splits import InputError, choose_missing, read

BENCH = ("bench", "--track", "tiny.toml", "--dry-run")


def remove_from_target(tiny, label):
    for image, objects in tiny.objects.items():
        if image.parent.name == "target" and any(name == label for name, *_ in objects):
            image.unlink(), image.with_suffix(".xml").unlink()


def prepend(tiny, text):
    tiny.track.write_text(text + tiny.track.read_text())


def test_named_classes_are_an_experiment_of_their_own_on_shared_stages(tiny, missdet):
    paper = tiny.run("source-only,source-only+joint")
    named = tiny.run("source-only,source-only+joint", matrix="1")
    assert named["missing", "missing_classes"].row(1) == (25, "1")
    assert named["stage"][0] == paper["stage"][0]
    assert named["stage"][1] != paper["stage"][1]
    assert named["experiment"][0] != paper["experiment"][0]
    assert len((tiny.out / "results.csv").read_text().splitlines()) == 5
    assert tiny.run("source-only+joint", matrix="3")["stage"][0] == paper["stage"][1]
    assert find_stage(tiny.out, "+joint", ["1"]).name == named["stage"][1]

    code, _ = missdet("submit", "out", "--authors", "A", "--experiment", named["experiment"][0])
    assert "has other missing classes" in code
    assert missdet("submit", "out", "--authors", "A")[0] == 0
    entry = read_entry(next(tiny.root.glob("leaderboard/entries/tiny/*")))
    assert entry.splits[0].missing_classes == ("3",)
    assert missdet("report", "out", "--images", "1")[0] == 0


@pytest.mark.parametrize(
    "line", ['missing = ["2", "0"]', 'rule = "random"\nrule_seed = 4\nmatrix = "miss50"']
)
def test_a_track_with_its_own_choice_has_a_leaderboard(tiny, missdet, line):
    prepend(tiny, f"{line}\n")
    row = tiny.run("source-only+joint", matrix=None).row(0, named=True)
    assert row["missing_classes"] != "2;3"
    assert missdet("submit", "out", "--authors", "A")[0] == 0
    assert missdet("leaderboard", "verify", "--track", "tiny.toml")[0] == 0
    entry = read_entry(next(tiny.root.glob("leaderboard/entries/tiny/*")))
    assert ";".join(entry.splits[0].missing_classes) == row["missing_classes"]
    assert row["stage"] in missdet(*shlex.split(entry.command)[1:], "--dry-run")[1]


@pytest.mark.parametrize(("rule", "seed"), [("rarest", None), ("random", None), ("random", 4)])
def test_the_rules_are_those_of_splits(tiny, rule, seed):
    expected = choose_missing(
        read(tiny.root / "source"), read(tiny.root / "target"), 50, rule, seed or 0
    )
    assert (
        tiny.plan(matrix="miss50", rule=rule, rule_seed=seed).cells[0].missing.classes == expected
    )


def test_a_class_that_the_target_lacks_is_never_called_kept(tiny, missdet):
    remove_from_target(tiny, "1")
    for words in (*BENCH, "--matrix", "miss0"), BENCH, ("data", "check", "tiny.toml"):
        assert re.search(r"keeps '1', .* --matrix 1,", missdet(*words)[0])
    with pytest.raises(InputError, match="miss25 keeps '1'"):
        tiny.run()
    assert missdet("data", "check", "tiny.toml", "--matrix", "1,3")[0] == 0
    assert missdet("data", "check", "tiny.toml", "--rule", "rarest")[0] == 0
    assert missdet("data", "export", "tiny.toml", "--matrix", "1", "--out", "sets")[0] == 0
    assert len(read("sets/named/T1")) == len(read("target"))


@pytest.mark.parametrize("with_class_list", [False, True])
def test_a_target_without_labels_takes_only_methods_that_need_none(tiny, with_class_list):
    for file in tiny.root.glob("target/*.xml"):
        file.unlink()
    if with_class_list:
        (tiny.root / "target/classes.txt").write_text("0\n1\n2\n3\n")
    for method in "+finetune", "+infill", "upper-bound":
        with pytest.raises(InputError, match="needs the target's labels"):
            tiny.run(method, matrix="miss0")
    with pytest.raises(InputError, match="cannot be taken out"):
        tiny.run("unbiased-teacher")
    assert tiny.run("unbiased-teacher", matrix="2")["status"].to_list() == ["ok"]


def test_bare_images_never_become_background(tiny):
    shutil.copytree(
        tiny.root / "target", tiny.root / "bare", ignore=shutil.ignore_patterns("*.xml")
    )
    text = tiny.track.read_text()
    for old, new, message in [
        ('["target"]', '["target", "bare"]', "learnt as background"),
        ('["source"]', '["bare"]', "Only the target"),
    ]:
        tiny.track.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            tiny.plan()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--matrix", "1,x"], "--matrix: the source has no class 'x'"),
        (["--matrix", "0,1,2,3"], "names every class"),
        (["--matrix", " "], "--matrix is empty"),
        (["--matrix", "1", "--rule", "rarest"], "chooses the classes itself"),
        (["--rule", "last"], "Choose from 'paper'"),
        (["--rule-seed", "1"], "--rule random"),
    ],
)
def test_a_wrong_choice_is_named(tiny, missdet, words, message):
    assert message in missdet(*BENCH, *words)[0]
