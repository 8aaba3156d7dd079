"""Rows of different code, settings or data are neither mixed nor lost."""

import json
import re
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

MINE = """
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise

@method(access="source", after=None)
def mine(run: Run, settings: Supervised):
    supervise(run, "first", settings, run.data.source)
"""
SUBMIT = ("submit", "out", "--authors", "The testers")


def results(tiny):
    return pl.read_csv(tiny.out / "results.csv", infer_schema=False)


def shown(missdet):
    assert missdet("report", "out", "--images", "1")[0] == 0
    return pl.read_csv("out/report/tables.csv", schema_overrides={"experiment": pl.String})


def edit_track(tiny, text):
    tiny.track.write_text(tiny.track.read_text() + text)


def stages(tiny):
    return {folder.name for folder in tiny.out.glob("stages/*")}


def test_seeds_from_before_and_after_an_edit_share_no_mean(tiny, commands, missdet):
    Path("mine.py").write_text(MINE)
    commands.run("mine.py,mine.py+joint")
    Path("mine.py").write_text(MINE.replace("first", "second"))
    commands.run("mine.py", "--seeds", "1")
    table = shown(missdet)
    assert table["n"].to_list() == [1, 1, 1]
    marks = table.select("method", pl.col("settings").str.contains("out of date"))
    assert sorted(marks.rows()) == [("mine", False), ("mine", True), ("mine+joint", True)]
    assert results(tiny).select("method", "seed", "status").rows() == [
        ("mine", "0", "outdated"),
        ("mine", "1", "ok"),
        ("mine+joint", "0", "outdated"),
    ]
    assert "out of date: mine has since run with other code" in missdet(*SUBMIT)[0]
    assert missdet("clean", "out")[1] == "Nothing is unused.\n"

    shutil.copytree("out", "kept")
    assert missdet("clean", "out", "--outdated", "--yes")[0] == missdet(*SUBMIT)[0] == 0
    assert results(tiny)["seed"].to_list() == ["1"]

    shutil.rmtree("out")
    shutil.move("kept", "out")
    Path("mine.py").write_text(MINE)  # going back trains nothing, and turns the marks round
    assert "[1/" not in commands.run("mine.py")[1]
    assert results(tiny)["status"].to_list() == ["ok", "outdated", "ok"]


def test_an_edit_marks_its_rows_and_a_crash_replaces_none(tiny, commands, missdet):
    Path("mine.py").write_text(MINE)
    commands.run("mine.py")
    [score], trained = results(tiny)["AP50"], stages(tiny)
    Path("mine.py").write_text(MINE + "    1 / 0")
    commands.run("source-only")
    assert results(tiny).filter(method="mine")["cause"].item() == "mine.py has been edited since"
    commands.run("mine.py", status=1)
    rows = results(tiny).filter(method="mine").select("status", "AP50").rows()
    assert sorted(rows) == [("failed", None), ("outdated", score)]
    assert missdet("clean", "out", "--yes")[0] == 0
    assert trained <= stages(tiny)


def test_a_base_from_a_namesake_track_is_not_taken_for_the_real_one(tiny, missdet):
    longer = ["source-only.schedule.steps=60"]
    first = tiny.run("source-only,source-only+joint", longer)
    true_gain = first["AP50"][1] - first["AP50"][0]
    Path("other").mkdir()
    tiny.track = tiny.root / "other" / "tiny.toml"
    tiny.track.write_text('extends = "../tiny.toml"\n[methods.source-only.schedule]\nrate = 0\n')
    assert abs(tiny.run("source-only", longer)["AP50"][0] - first["AP50"][0]) > 1

    table = shown(missdet)
    assert table["AP50_gain"].drop_nulls().to_list() == [pytest.approx(true_gain, abs=0.006)]
    assert table["experiment"].n_unique() == 2
    assert "Choose one --experiment" in missdet(*SUBMIT)[0]
    assert missdet(*SUBMIT, "--experiment", first["experiment"][0])[0] == 0
    assert missdet("leaderboard", "build")[0] == 0
    published = pl.read_csv("leaderboard/tables/tiny.csv")["AP50_gain"].drop_nulls()
    assert published.to_list() == [pytest.approx(true_gain, abs=0.006)]


def test_a_gain_is_over_no_other_row_than_the_one_it_grew_from(tiny, missdet):
    tiny.run("source-only")
    tiny.run("source-only+joint", ["source-only.schedule.steps=3"])
    assert shown(missdet)["AP50_gain"].null_count() == 2


def test_other_data_in_the_same_folder_replaces_nothing(tiny, missdet, tmp_path_factory):
    first, trained = tiny.run(), stages(tiny)
    other = shutil.copytree(tiny.root, tmp_path_factory.mktemp("other") / "data")
    Image.new("RGB", (64, 32)).save(other / "source" / "source00.png")
    second = tiny.run(data=other)
    assert set(results(tiny)["stage"]) == {first["stage"][0], second["stage"][0]}
    assert missdet("clean", "out", "--yes")[1] == "Nothing is unused.\n"
    assert missdet(*SUBMIT)[0] == 0  # the data at hand chooses between them

    assert "there is no 'typo'" in missdet("clean", "out", "--experiment", "typo")[0]
    missdet("clean", "out", "--experiment", second["experiment"][0], "--yes")
    assert stages(tiny) == trained
    assert results(tiny)["stage"].to_list() == first["stage"].to_list()


@pytest.mark.parametrize("edited", ["track", "method"])
def test_a_command_that_is_stopped_after_an_edit_loses_no_row(tiny, commands, own, edited):
    longer = ["gated.schedule.steps=4"]
    commands.run("own.py:gated", changes=longer)
    before = results(tiny).select("stage", "AP50")
    if edited == "track":
        edit_track(tiny, "[schedule]\nclip = 3\n")
    else:
        Path("own.py").write_text(Path("own.py").read_text() + "EDITED = True")
    Path("gate").touch()
    process = commands.start("own.py:gated", changes=longer)
    commands.until(Path("waiting").exists, process)
    process.send_signal(signal.SIGINT)
    Path("gate").unlink()
    process.communicate()
    assert results(tiny).select("stage", "AP50").equals(before)


@pytest.mark.parametrize(
    "table",
    [
        "[schedule]\nmomentum = 0.9\nclip = 10",
        "[schedule]\ngraphs = false",
        "[methods.source-only]\nschedule = { accumulate = 1, graphs = false }",
        "[methods.dcip]\nlambda = 0.1\n[methods.cdg]\nafter = 'strong-weak'",
        "[augment]\ngrey = 0.2\n[detector]\nhidden = 128",
    ],
)
def test_a_default_or_a_switch_that_is_spelt_out_changes_nothing(tiny, table):
    first = tiny.run()
    edit_track(tiny, f"{table}\n")
    assert tiny.plan().stages["cached"].all()
    assert tiny.run().equals(first)
    assert len(results(tiny)) == 1


@pytest.mark.parametrize(("value", "digits"), [(18.2503, 18.3), (18.25, 18.2), (18.34996, 18.3)])
def test_the_terminal_the_page_and_latex_show_the_same_digits(tiny, missdet, value, digits):
    sets = [word for change in tiny.request().changes for word in ("--set", change)]
    bench = ["bench", "--track", "tiny.toml", "--matrix", "miss25", "--methods", "source-only"]
    missdet(*bench, *sets, "--out", "out")
    [file] = tiny.out.glob("cells/*.json")
    record = json.loads(file.read_text())
    record["per_class"] = {c: dict.fromkeys(row, value) for c, row in record["per_class"].items()}
    file.write_text(json.dumps(record | dict.fromkeys(("AP50", "AP50_kept"), value)))

    assert f"{digits} / {digits} /" in missdet(*bench, *sets, "--out", "out")[1]
    missdet("report", "out", "--data", "nowhere")
    assert re.search(rf"& +{digits} & +{digits} &", Path("out/report/tables.tex").read_text())
    data = re.search(r'id="data">(.*?)</script>', Path("out/report/index.html").read_text())
    mean = json.loads(data[1])["boards"][0]["rows"][0]["results"]["25"]["scores"]["AP50"][0]
    assert abs(mean - digits) < 0.04995  # not on an edge, where browsers round up


def without_class(tiny, part, label):
    for image, rows in list(tiny.objects.items()):
        if image.parent.name == part:
            tiny.annotate(image, [row for row in rows if row[0] != label])


@pytest.mark.parametrize(
    ("part", "message"),
    [("source", "no box of '3', so S2 is empty"), ("test", "no missing class can be scored")],
)
def test_a_void_split_is_refused(tiny, missdet, part, message):
    without_class(tiny, part, "3")
    words = ["bench", "--track", "tiny.toml", "--matrix", "miss25", "--methods", "source-only"]
    assert message in str(missdet(*words, "--dry-run")[0])
    assert message in str(missdet(*words, "--set", "schedule.steps=2")[0])


def test_a_missing_class_without_a_test_box_is_not_shown_as_scored(tiny, missdet):
    without_class(tiny, "test", "2")
    words = ["--matrix", "miss50", "--methods", "source-only", "--set", "schedule.steps=2"]
    printed = missdet("bench", "--track", "tiny.toml", "--out", "out", *words)[1]
    assert "Missing but in no mean, with no box in test: 2." in printed
    assert results(tiny).select("missing_classes", "unscored_classes").row(0) == ("2;3", "2")
    assert missdet(*SUBMIT)[0] == missdet("leaderboard", "build")[0] == 0
    text = "Missing classes: 3; and in no mean, with no box to find: 2."
    assert text in Path("leaderboard/tables/tiny.md").read_text()
