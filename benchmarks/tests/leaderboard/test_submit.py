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
from missdet.evalkit import PROTOCOLS, read_detections, score
from missdet.splits import Dataset, read
from missdet.splits.dataset import CORNERS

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
    assert [run.scores["AP50"] for run in joint.runs] == expected.to_list()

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


def test_added_runs_give_the_entry_of_one_submission(tiny, missdet):
    chains = "source-only,source-only+joint"
    tiny.run(chains, seeds="0,1", matrix="miss25,miss50")
    assert missdet(*SUBMIT)[0] == 0
    whole = entries(tiny.root)
    shutil.rmtree(tiny.root / "leaderboard")
    # The last repeats a run, and the source's one file serves both of its ratios.
    for seeds, matrix in ("1", "miss50"), ("0", "miss25,miss50"), ("1", "miss25,miss50"):
        shutil.rmtree(tiny.out / "cells")
        tiny.run(chains, seeds=seeds, matrix=matrix)
        assert missdet(*SUBMIT, "--add")[0] == 0
    assert missdet(*VERIFY)[0] == 0
    for name, added in entries(tiny.root).items():
        assert (added.command, added.splits) == (whole[name].command, whole[name].splits)
        assert [(run.missing, run.seed, run.stages, run.draws) for run in added.runs] == [
            (run.missing, run.seed, run.stages, run.draws) for run in whole[name].runs
        ]


def test_only_repeats_of_the_same_experiment_are_added(tiny, missdet):
    tiny.run()
    missdet(*SUBMIT)
    (file,) = tiny.root.glob("leaderboard/entries/*/*/entry.json")
    stored = json.loads(file.read_text())
    assert "not both" in missdet(*SUBMIT, "--add", "--replace")[0]
    assert "in 'authors'" in missdet("submit", "out", "--authors", "Others", "--add")[0]
    for changes, refusal in (
        ({"settings": {"source-only": {"schedule": {"steps": 9}}}}, "source-only.schedule.steps"),
        ({"pretraining": "more"}, "pretraining"),
        ({"runs": [stored["runs"][0] | {"stages": ["lucky"]}]}, "another run at miss25"),
    ):
        file.write_text(before := json.dumps(stored | changes))
        assert refusal in missdet(*SUBMIT, "--add")[0]
        assert file.read_text() == before


def test_a_bare_plug_in_names_its_one_chain(tiny, missdet):
    tiny.run("source-only,source-only+joint")
    assert missdet(*SUBMIT, "--methods", "+joint")[0] == 0
    assert list(entries(tiny.root)) == ["source-only+joint"]
    tiny.run("source-longer+joint")
    assert "fits several chains" in missdet(*SUBMIT, "--methods", "+joint", "--replace")[0]


def test_what_submit_refuses(tiny, missdet):
    assert "holds no runs" in missdet(*SUBMIT)[0]
    tiny.run("source-only,source-only+joint", seeds="0,1")
    assert "has no 'dcip'" in missdet(*SUBMIT, "--methods", "dcip")[0]
    assert "--name fits one method" in missdet(*SUBMIT, "--name", "Mine")[0]
    assert "add --elsewhere" in missdet(*SUBMIT, "--access", "source")[0]
    assert "one line" in missdet(*SUBMIT, "--tuning", "two\nlines")[0]

    for part, refusal in ("source", "trained on another split"), ("test", "another test set"):
        tiny.annotate(tiny.root / part / f"{part}00.png", [("0", 1, 1, 9, 9)])
        assert refusal in missdet(*SUBMIT)[0]
    for file in tiny.out.glob("cells/*.json"):
        edit(file, on="dev")
    assert "only dev scores" in missdet(*SUBMIT)[0]
    assert not (tiny.root / "leaderboard").exists()


def test_a_failed_seed_stays_and_a_users_own_page_shows_dev_runs(tiny, missdet):
    (tiny.root / "dev").mkdir()
    for file in tiny.root.glob("target/target1*"):
        shutil.move(file, "dev")
    tiny.track.write_text(tiny.track.read_text() + '[dev]\nfiles = ["dev"]\n')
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


def packed(table, truth, protocol):
    return unpack_detections(pack_detections(table, truth, protocol, "x"), truth, "x")


def test_packing_rounds_and_keeps_each_class_down_to_its_last_hit():
    box = {"image": ["a"] * 2, "label": ["cat", "dog"], "x1": 0, "y1": 0, "x2": 32, "y2": 40}
    truth = Dataset.build({"id": ["a"]}, pl.DataFrame(box), ["cat", "dog"])
    table = pl.DataFrame({"label": ["cat", "dog"] * 700, "score": np.linspace(0.9, 0.1, 1400)})
    table = table.with_columns(image=pl.lit("a"), x1=100.2, y1=0.3, x2=132.4, y2=40.6)
    table[1201, "x1"], table[1201, "x2"] = 0.2, 32.4
    stored = packed(table, truth, "voc10")
    assert dict(stored["label"].value_counts().rows()) == {"cat": 500, "dog": 601}
    assert stored.select("x1", "y1", "x2", "y2").row(0) == (100, 0.5, 132.5, 40.5)
    assert score(truth, stored, "voc10") == score(truth, table, "voc10")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", range(5))
def test_packing_changes_no_ap_whatever_the_sizes_and_scores(protocol, seed):
    random = np.random.default_rng(seed)
    sides = random.choice([3.3, 8, 300], (150, 1)) * random.uniform(0.9, 1.1, (150, 2))
    corners = np.tile(random.uniform(0, 50, (150, 2)), 2) + np.pad(sides, ((0, 0), (2, 0)))
    names = {"image": random.choice(list("abcdef"), 150), "label": random.choice(["p", "q"], 150)}
    boxes = pl.DataFrame(corners, list(CORNERS)).with_columns(**names)
    truth = Dataset.build({"id": list("abcdef")}, boxes, ["p", "q"])
    moved = np.tile(corners, (3, 1)) + random.normal(0, 0.08, (450, 4)) * np.tile(sides, (3, 2))
    scores = 1 - random.integers(200, size=450) * 10.0 ** -(3 + 2 * seed)  # close, and some tied
    table = pl.concat([boxes] * 3).with_columns(*pl.DataFrame(moved, list(CORNERS)), score=scores)
    assert score(truth, packed(table, truth, protocol), protocol) == score(truth, table, protocol)


def test_a_file_that_would_be_too_large_loses_under_a_tenth_of_a_point(monkeypatch):
    random, ids = np.random.default_rng(0), [str(number) for number in range(200)]
    boxes = pl.DataFrame({"image": ids, "label": "cat", "x1": 0, "y1": 0, "x2": 50, "y2": 50})
    truth = Dataset.build({"id": ids}, boxes, ["cat"])
    corners = np.tile(random.uniform(100, 900, (20_000, 2)), 2) + np.array([0, 0, 40, 40])
    misses = pl.DataFrame(corners, list(CORNERS)).with_columns(
        image=pl.lit("0"), label=pl.lit("cat")
    )
    table = pl.concat(
        [boxes[:190], misses.select(boxes.columns), boxes[190:]], how="vertical_relaxed"
    )
    table = table.with_columns(score=np.linspace(1, 0.05, len(table)))
    assert len(packed(table, truth, "voc10")) == len(table)
    monkeypatch.setattr("missdet.bench.leaderboard.packing.MOST_BYTES", 50_000)
    stored = packed(table, truth, "voc10")
    assert len(stored) == 190
    assert 0 < score(truth, table, "voc10").mean() - score(truth, stored, "voc10").mean() < 0.1


def test_an_entry_keeps_small_boxes_and_close_scores_perfect(tiny, missdet):
    tiny.track.write_text('protocol = "coco"' + tiny.track.read_text())
    missdet("data", "export", "tiny.toml", "--matrix", "miss25", "--out", "export")
    hits = read("export/test").boxes.select(pl.nth(range(6)), score=0.9999)
    misses = hits.with_columns(image=pl.lit("test00"), x2=pl.col("x1") + 1, score=0.9996)
    (tiny.root / "out").mkdir()
    pl.concat([misses, hits]).write_csv("out/miss25-seed0.csv")
    words = "--elsewhere export --track tiny.toml --name x --access source --detector d"
    assert missdet(*SUBMIT, *words.split(), "--pretraining", "none")[0] == 0
    assert entries(tiny.root)["x"].runs[0].scores["AP"] == pytest.approx(100)


@pytest.mark.realdata
def test_packing_real_detections_leaves_their_scores(data_root):
    truth = read(data_root / "VOCdevkit/VOC2007@test")
    found = read_detections(data_root / "detections/voc2007-test-yolov2", truth)
    content = pack_detections(found, truth, "voc10", "x")
    assert len(content) < 16 * len(found)
    stored = unpack_detections(content, truth, "x")
    assert score(truth, stored, "voc10") == score(truth, found, "voc10")


def test_detections_that_were_cut_short_are_named(tiny, missdet):
    tiny.run()
    [file] = tiny.out.glob("stages/*/detections-*")
    file.write_bytes(file.read_bytes()[:-9])
    assert f"{file.name} is absent, cut short or damaged" in missdet(*SUBMIT)[0]
    assert runs_page(tiny.out, tiny.root / "report", tiny.root, {}).exists()


def test_only_the_command_that_trains_speaks_of_clipping(tiny, missdet, caplog):
    tiny.annotate(tiny.root / "target" / "target00.png", [("0", 50, 5, 70, 25)])
    tiny.run()
    assert missdet(*SUBMIT)[0] == 0
    assert caplog.messages.count("[target]: training clips 1 boxes and drops 0.") == 1
