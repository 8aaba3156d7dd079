import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from missdet.evalkit.cli import main
from missdet.splits import build

GIVEN = "--truth data --detections cats.csv"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Eight images with a cat, two of them with a dog too. `cats.csv` calls every animal a cat."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/classes.txt").write_text("cat\ndog\n")
    rows = ["image,label,score,x1,y1,x2,y2"]
    for number in range(8):
        Image.new("RGB", (40, 20)).save(f"data/{number}.png")
        Path(f"data/{number}.txt").write_text("0 .25 .5 .5 1\n" + "1 .75 .5 .5 1" * (number < 2))
        rows += [f"{number},cat,0.9,0,0,20,20", *[f"{number},dog,0.6,20,0,40,20"] * (number < 2)]
    Path("right.csv").write_text("\n".join(rows))
    Path("cats.csv").write_text("\n".join(rows).replace("dog", "cat"))

    def run(words):
        monkeypatch.setattr(sys, "argv", ["missdet-evalkit", *words.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or capsys.readouterr().out

    return run


def test_score(run):
    record = json.loads(run(f"score {GIVEN} --missing 50% --json"))
    assert record["protocol"] == "voc07"
    means = [record[key] for key in ("AP50", "AP75", "AP50_kept", "AP50_missing")]
    assert means == pytest.approx([50, 50, 100, 0])
    assert record["per_class"]["dog"] == {"AP50": 0, "AP75": 0, "AP": 0}
    assert record["intervals"]["AP50_missing"] == [0, 100]  # two boxes say little
    assert "intervals" not in json.loads(run(f"score {GIVEN} --draws 0 --json"))
    assert "mean (kept) 8 100.0 [69.4, 100.0]" in " ".join(
        run(f"score {GIVEN} --missing dog").split()
    )
    assert run(f"score {GIVEN} --format latex").endswith("\\end{tabular}\n")


def test_compare_is_candidate_minus_baseline(run):
    text = run("compare --truth data --baseline right.csv --candidate cats.csv --format csv")
    rows = {row["class"]: row for row in csv.DictReader(text.splitlines())}
    assert [float(rows["dog"][key]) for key in ("AP50", "AP50 low", "boxes")] == [-100, -100, 2]
    assert float(rows["mean (all)"]["AP50"]) == -50


def test_a_manifest_gives_what_the_options_give(run):
    build("data", "data", "miss0,miss50", "built", test="data")
    counts = run("counts --source data --target data --test data --missing 50% --format csv")
    assert counts.splitlines()[1:] == ["cat,6,6,2,2,6,6,2,2,8,8", "dog,0,0,2,2,0,0,2,2,2,2"]
    assert run("counts --manifest built@miss50 --format csv") == counts
    recorded = run("score --manifest built@miss50 --detections cats.csv")
    assert recorded == run(f"score {GIVEN} --missing dog")
    assert "with one of 'miss0', 'miss50'" in run("counts --manifest built")


def test_fates(run):
    assert json.loads(run(f"fates {GIVEN} --json"))[1]["taken for"] == "cat (2)"
    assert run(f"fates {GIVEN} --each --format csv").count(",confused,cat\n") == 2


@pytest.mark.parametrize(
    "words",
    [
        f"fates {GIVEN} --chart",
        "counts --test data --chart",
        f"curves {GIVEN} --detections mine=right.csv --classes dog --out",
        f"draw {GIVEN} --detections right.csv --image 0 --out",
    ],
)
def test_figures_are_written(run, words):
    run(f"{words} figures/new.png")
    with Image.open("figures/new.png") as image:
        assert image.convert("L").getextrema() == (0, 255)


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg", "jpg"])
def test_a_figure_replaces_only_a_figure_of_ours(run, suffix):
    words = f"counts --test data --chart chart.{suffix}"
    assert run(words) == run(words)
    Path(f"chart.{suffix}").write_text("my own")
    assert "is not from missdet-evalkit" in run(words)
    assert Path(f"chart.{suffix}").read_text() == "my own"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("score --detections cats.csv", "--truth"),
        ("score --truth data --detections absent.csv", "absent.csv does not exist"),
        (f"score {GIVEN} --missing eel", "no class 'eel'"),
        (f"score {GIVEN} --missing miss10..50", "several ratios"),
        (f"score {GIVEN} --protocol voc12", "Choose from voc07"),
        ("counts --source data --missing dog", "--source and --target"),
        (f"curves {GIVEN} --out a.png --iou 0.3", "no curve at IoU 0.3"),
        (f"draw {GIVEN} --out a.gif", "End it with .png"),
    ],
)
def test_a_mistake_is_one_message(run, words, message):
    assert (error := run(words)).startswith("Error: ")
    assert message in error


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [("--help", ["polars", "numpy", "PIL"]), (f"score {GIVEN}", ["torch", "matplotlib"])],
)
def test_only_what_is_needed_is_imported(run, words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "missdet.evalkit", *words.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert set(imported).isdisjoint(unwanted)
