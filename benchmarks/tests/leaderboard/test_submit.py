import json
import re
import shlex
import shutil

import numpy as np
import polars as pl
import pytest

from missdet.bench.leaderboard.entry import read_entry
from missdet.bench.leaderboard.packing import pack_detections, unpack_detections
from missdet.bench.report.page import runs_page
from missdet.evalkit import read_detections, score
from missdet.splits import Dataset, read

SUBMIT = ("submit", "out", "--authors", "The testers")
VERIFY = ("leaderboard", "verify", "--track", "tiny.toml")


def entries(root):
    found = map(read_entry, root.glob("leaderboard/entries/*/*"))
    return {entry.name: entry for entry in found}


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_runs_without_their_weights_become_entries_that_verify(tiny, missdet):
    results = tiny.run("source-only,source-only+joint", matrix="miss25,miss50", seeds="0,1")
    planned = {cell.stages[-1].name for cell in tiny.plan("source-only", seeds="0,1").cells}
    shutil.rmtree(tiny.out / "steps")
    for file in tiny.out.glob("stages/*/weights.safetensors"):
        file.unlink()
    code, text = missdet(*SUBMIT, "--code", "https://example.org/code")
    assert code == 0
    assert "gh pr create --template submission.md" in text
    assert missdet(*VERIFY)[0] == 0

    base, joint = (entries(tiny.root)[name] for name in ("source-only", "source-only+joint"))
    assert (joint.base, joint.access, joint.trained) == ("source-only", "labelled", "missdet")
    assert joint.settings["joint"]["schedule"]["steps"] == 2
    assert joint.credit.code == "https://example.org/code"
    assert any(version.startswith("torch ") for version in joint.versions)
    assert [split.missing_classes for split in joint.splits] == [("3",), ("2", "3")]
    assert [run.stages[:1] for run in joint.runs] == [run.stages for run in base.runs]
    assert len({run.detections for run in base.runs}) == 2  # the ratios share a stage
    expected = results.filter(method=joint.method).sort("missing", "seed")["AP50"]
    assert [run.scores["AP50"] for run in joint.runs] == pytest.approx(expected.to_list(), abs=0.5)

    code, text = missdet(*shlex.split(base.command)[1:], "--dry-run")
    assert set(re.findall(r"source-only-\w{16}", text)) == planned


def test_an_entry_is_replaced_only_when_asked(tiny, missdet):
    tiny.run()
    assert missdet(*SUBMIT)[0] == missdet(*SUBMIT)[0] == 0
    assert "--replace" in missdet(*SUBMIT, "--tuning", "none")[0]
    assert entries(tiny.root)["source-only"].credit.tuning == ""
    edit(next(tiny.out.glob("stages/*/stage.json")), commit=None)
    assert missdet(*SUBMIT, "--tuning", "none", "--commit", "abc123", "--replace")[0] == 0
    assert entries(tiny.root)["source-only"].commits == ("abc123",)
    assert entries(tiny.root)["source-only"].credit.tuning == "none"
    assert len(list(tiny.root.glob("leaderboard/entries/tiny/*"))) == 1


def test_what_submit_refuses(tiny, missdet):
    assert "holds no runs" in missdet(*SUBMIT)[0]
    tiny.run("source-only,source-only+joint", seeds="0,1")
    assert "has no 'dcip'" in missdet(*SUBMIT, "--methods", "dcip")[0]
    assert "--name fits one method" in missdet(*SUBMIT, "--name", "Mine")[0]
    assert "add --elsewhere" in missdet(*SUBMIT, "--access", "source")[0]
    assert "one line" in missdet(*SUBMIT, "--tuning", "two\nlines")[0]

    edit(next(tiny.out.glob("stages/joint-*/stage.json")), settings={})
    assert "differ in their settings" in missdet(*SUBMIT)[0]
    for part, refusal in ("source", "trained on another split"), ("test", "another test set"):
        tiny.annotate(tiny.root / part / f"{part}00.png", [("0", 1, 1, 9, 9)])
        assert refusal in missdet(*SUBMIT)[0]
    for file in tiny.out.glob("cells/*.json"):
        edit(file, on="dev")
    assert "only dev scores" in missdet(*SUBMIT)[0]
    assert not (tiny.root / "leaderboard").exists()


def test_a_failed_seed_stays_and_a_users_own_page_shows_dev_runs(tiny, missdet):
    tiny.track.write_text(tiny.track.read_text() + '[dev]\nfiles = ["test"]\n')
    tiny.run(seeds="0,1")
    edit(next(tiny.out.glob("cells/*.json")), status="diverged", cause="NaN in /home/me")
    tiny.run(on="dev")
    assert missdet(*SUBMIT)[0] == missdet(*VERIFY)[0] == missdet("leaderboard", "build")[0] == 0
    assert "1, 1 diverged" in (tiny.root / "leaderboard/tables/tiny.md").read_text()
    assert "/home/me" not in next(tiny.root.glob("leaderboard/**/entry.json")).read_text()

    figures = {"A <caption>": tiny.root / "test/test00.png"}
    means = []
    for data in tiny.root, tiny.root / "nothing":
        page = runs_page(tiny.out, tiny.root / "report", data, figures).read_text()
        for text in "tiny, plain, on dev", "NaN in /home/me", "A &lt;caption&gt;", "image/png;":
            assert text in page
        table = pl.read_csv(tiny.root / "report/tables.csv")
        assert table.select("on", "n", "trouble").rows() == [
            ("test", 1, "1 diverged"),
            ("dev", 1, None),
        ]
        assert table["AP50_margin"].null_count() == (0 if data == tiny.root else 2)
        means.append(table["AP50"].to_list())
    assert means[0] == means[1]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_another_framework_enters_in_the_exports_ids_and_pixels(tiny, missdet, format):
    tiny.track.write_text(tiny.track.read_text().replace("[test]", "[test]\nlonger_side = 32"))
    export = ("data", "export", "tiny.toml", "--matrix", "miss25", "--format", format)
    assert missdet(*export, "--out", "export")[0] == 0
    test = read(tiny.root / "export/test")
    assert test.with_sizes().images["width"].max() == 32
    (tiny.root / "out").mkdir()
    perfect, run = test.boxes.select(pl.nth(range(6))).rows(), tiny.root / "out/miss25-seed0"
    if format == "coco":
        images, labels = test.coco_ids()
        results = [
            {"image_id": images[i], "category_id": labels[c], "bbox": [x, y, r - x, b - y]}
            for i, c, x, y, r, b in perfect
        ]
        run.with_suffix(".json").write_text(json.dumps([r | {"score": 0.9} for r in results]))
    elif format == "yolo":
        run.mkdir()
        for image, label, x, y, r, b in perfect:
            box = (x + r) / 64, (y + b) / 32, (r - x) / 32, (b - y) / 16
            with (run / f"{image}.txt").open("a") as file:
                print(test.classes.index(label), *box, 0.9, file=file)
    else:
        test.boxes.select(pl.nth(range(6)), score=0.9).write_csv(run.with_suffix(".csv"))

    words = [*SUBMIT, "--elsewhere", "export", "--track", "tiny.toml", "--name", "Theirs"]
    assert "needs --access, --detector, --pretraining" in missdet(*words)[0]
    words += ["--access", "labelled", "--detector", "detr", "--pretraining", "none"]
    assert missdet(*words, "--minutes", "3", "--setting", "rate=0.1")[0] == 0
    assert missdet(*VERIFY)[0] == missdet("leaderboard", "build")[0] == 0
    entry = entries(tiny.root)["Theirs"]
    assert (entry.runs[0].scores["AP75"], entry.runs[0].seconds) == (100, 180)
    assert entry.settings == {"rate": "0.1"}
    assert "Theirs, trained elsewhere" in (tiny.root / "leaderboard/tables/tiny.md").read_text()

    (tiny.root / "export/miss25").rename(tiny.root / "export/miss50")
    (tiny.root / "out/miss50-seed0.json").write_text("[]")
    shutil.copytree(tiny.root / "export/miss50", tiny.root / "export/miss25")
    assert "miss50/T1 is absent or of another split" in missdet(*words)[0]
    (tiny.root / "out/best.json").write_text("[]")
    assert "not named like miss20-seed0.json" in missdet(*words)[0]


def test_packing_rounds_and_each_class_keeps_its_own_best():
    box = {"image": ["a"], "label": ["cat"], "x1": [0], "y1": [0], "x2": [32], "y2": [40]}
    truth = Dataset.build({"id": ["a"]}, box, ["cat", "dog"])
    scores = [*np.linspace(0.1, 0.8, 600), 0.9998, 0.9999, 0.00123456]
    table = pl.DataFrame({"label": ["cat"] * 602 + ["dog"], "score": scores}).with_columns(
        image=pl.lit("a"), x1=0.2, y1=0.3, x2=31.9, y2=40.6
    )
    table[600, "x2"] = 1.0
    stored = unpack_detections(pack_detections(table, truth, "x"), truth, "x")
    assert stored["label"].to_list() == ["cat"] * 500 + ["dog"]
    assert stored["score"][[0, 1, -1]].to_list() == pytest.approx([1, 1, 0.00123])
    assert stored.select("x1", "y1", "x2", "y2").row(0) == (0, 0.5, 32, 40.5)
    assert score(truth, stored).mean("AP50") == 100  # the hit stays ahead of the miss that it ties


@pytest.mark.realdata
def test_packing_real_detections_barely_moves_their_scores(data_root):
    truth = read(data_root / "VOCdevkit/VOC2007@test")
    found = read_detections(data_root / "detections/voc2007-test-yolov2", truth)
    content = pack_detections(found, truth, "x")
    scores = score(truth, unpack_detections(content, truth, "x"), "voc10")
    assert len(content) < 10 * len(found)
    assert [scores.mean("AP50"), scores.mean("AP75")] == pytest.approx([74.388, 42.560], abs=0.1)


def test_seeds_from_before_and_after_an_edit_make_no_entry(tiny, missdet):
    stage = tiny.run(seeds="0,1")["stage"][0]
    edit(tiny.out / "stages" / stage / "stage.json", code="older")
    assert "the code changed between its runs" in missdet(*SUBMIT)[0]


def test_detections_that_were_cut_short_are_named(tiny, missdet):
    tiny.run()
    [file] = tiny.out.glob("stages/*/detections-*")
    file.write_bytes(file.read_bytes()[:-9])
    assert f"{file.name} is absent or cut short" in missdet(*SUBMIT)[0]
    assert runs_page(tiny.out, tiny.root / "report", tiny.root, {}).exists()


def test_only_the_command_that_trains_speaks_of_clipping(tiny, missdet, caplog):
    tiny.annotate(tiny.root / "target" / "target00.png", [("0", 50, 5, 70, 25)])
    tiny.run()
    assert missdet(*SUBMIT)[0] == 0
    assert caplog.messages.count("[target]: training clips 1 boxes and drops 0.") == 1
