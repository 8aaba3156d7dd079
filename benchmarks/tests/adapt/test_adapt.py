import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import torch
from PIL import Image

from missdet.bench.adapt.model_card import LABEL_GAINS
from missdet.bench.adapt.planning import plan_adaptation
from missdet.bench.adapt.request import AdaptRequest
from missdet.bench.runs.cell import stages_of
from missdet.bench.tracks.track import load_track
from missdet.detectors.trained import load
from missdet.evalkit import read_detections, score
from missdet.splits import read, write

ROOT = Path(__file__).parents[3]


def trainings(root):
    return {file.parent.name: file.read_bytes() for file in root.glob("model/runs/*/*/stage.json")}


def test_the_folder_works_by_itself_and_a_second_command_trains_nothing(own, missdet):
    outcome = own.outcome(*own.short)
    assert outcome["missing_classes"] == ["3", "6"]
    assert (outcome["method"], outcome["detector"]) == ("source-only+infill", "plain")
    assert outcome["test"] is None
    assert outcome["sets"]["target"]["images"] == len(own.target)
    (expected,) = outcome["rehearsal"]
    assert expected["gain"]["low"] <= expected["gain"]["value"] <= expected["gain"]["high"]
    assert set(expected["per_class"]) == {name for fold in outcome["folds"] for name in fold}
    assert json.loads((own.root / "model/adapt.json").read_text()) == outcome
    trained = trainings(own.root)
    assert len(trained) == 2 + len(outcome["folds"])

    tested = own.outcome(*own.short, "--test", "test")
    assert trainings(own.root) == trained
    assert tested["rehearsal"] == outcome["rehearsal"]

    shutil.rmtree(own.root / "model/runs")
    (moved := own.root / "model").rename(moved := own.root / "moved")
    card = (moved / "README.md").read_text()
    assert re.search(r"Missing classes +\| 3, 6", card)
    assert "Expected AP50" in card
    assert "On the test set" in card
    assert [Image.open(moved / name).width for name in re.findall(r"\((examples/.+)\)", card)] == [
        640
    ] * 6
    assert (
        (moved / "classes.txt").read_text().split() == list(load(moved).classes) == list("234567")
    )

    assert missdet("predict", "moved", "test", "--min-score", "0.05")[0] == 0
    truth = read("test")
    found = read_detections("predictions/detections.csv", truth)
    assert score(truth, found, "voc10").mean() == pytest.approx(
        tested["test"]["after"]["all"]["value"], abs=0.01
    )
    stem, path = truth.images.row(0)[:2]
    scores = torch.tensor(found.filter(image=stem)["score"].to_list()[:3])
    torch.testing.assert_close(load(moved)(path).scores[:3], scores, atol=0.01, rtol=0)


def test_a_rehearsal_never_sees_what_it_is_scored_on_and_costs_no_more_than_the_run(own):
    def planned(*changes):
        asked = {"source": ["source"], "target": ["target"], "out": own.root / "model"}
        return plan_adaptation(AdaptRequest(**asked, changes=changes, devices="cpu"))

    plan = planned()
    (candidate,) = plan.candidates
    assert len(candidate.folds) == 2
    paths = dict(plan.data.sets["target"].images["id", "path"].iter_rows())
    for fold, cell in zip(plan.folds, candidate.folds, strict=True):
        grant = cell.stages[-1].grant
        assert cell.stages[0] is candidate.cell.stages[0]
        assert {plan.data.classes[index] for index in grant.missing} == {"3", "6", *fold.classes}
        assert set(grant.sets["target"].paths) == {
            paths[name] for name in paths.keys() - fold.held_out
        }
        assert not set(grant.sets["target"].boxes[:, 1]) & set(grant.missing)
    for each in plan, planned("infill.schedule.steps=5000"):
        run = set(each.candidates[0].cell.stages)
        rehearsals = set(stages_of(each.cells)) - run
        assert 0 < sum(stage.cost for stage in rehearsals) <= sum(stage.cost for stage in run)


def test_the_rehearsal_chooses_and_only_its_choice_is_trained_on_everything(own):
    outcome = own.outcome(*own.short, "--method", "+joint,+finetune")
    first, second = outcome["rehearsal"]
    assert {first["method"][:17], second["method"][:17]} == {
        "source-only+joint",
        "source-only+finet",
    }
    assert first["after"]["value"] >= second["after"]["value"]
    assert first["method"].split()[0] == outcome["method"]
    assert len(trainings(own.root)) == 2 + 2 * len(outcome["folds"])
    assert "Only the rehearsal" in own.adapt("--method", "+joint,+infill", "--no-rehearsal")[0]


@pytest.mark.parametrize("detector", ["resnet18-s16", "resnet50-fpn"])
def test_large_objects_without_labels_get_the_teacher(own, detector):
    large = {"size": (256, 128), "height": (80, 110)}
    write(own.rendered(own.root / "files/large", 30, 4, **large), own.root / "large", "coco")
    own.rendered(own.root / "photos", 20, 5, **large)
    plan = own.plan("--detector", detector, source="large", target="photos")
    assert plan["method"] == "unbiased-teacher"


def test_a_folder_of_images_is_an_unlabelled_target(own):
    shutil.copytree(own.root / "files/target", own.root / "photos/monday")
    shutil.copytree(own.root / "files/target", own.root / "photos/tuesday")
    (own.root / "photos/README.txt").write_text("From the yard.")
    plan = own.plan(target="photos")
    assert (plan["method"], plan["missing_classes"], plan["folds"]) == ("d-adapt", [], [])
    assert plan["sets"]["target"]["images"] == 240
    assert own.plan("--detector", "yolo11n", target="photos")["method"] == "unbiased-teacher"
    words = "--method", "unbiased-teacher", "--missing", "3", "--test", "test"
    for _ in range(2):  # the second time, the examples lie in the target's folder
        code, text = own.adapt(*own.short, *words, target="photos", out="photos/model")
        assert code == 0
        assert "With boxes on target images" in text
        assert re.search(r"(?m)^missing ", text)
    assert len(list(own.root.glob("photos/model/runs/stages/*"))) == 2

    (own.root / "files/target/classes.txt").write_text("\n".join("234567"))
    for target in "photos", "files/target":
        assert "needs the target's labels" in own.adapt("--method", "+finetune", target=target)[0]
        assert "count as background" in own.adapt("--target", "target", target=target)[0]
    (own.root / "photos/monday/2-000.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert "2-000.txt may hold labels" in own.adapt(target="photos")[0]


def test_a_target_that_is_mostly_unlabelled_is_not_taken_for_background(own):
    for file in sorted(own.root.glob("target/labels/train/*.txt"))[20:]:
        file.unlink()
    assert "--empty-images drop" in own.adapt()[0]
    for choice, count in ("drop", 20), ("background", len(own.target)):
        assert own.plan("--empty-images", choice)["sets"]["target"]["images"] == count


def test_named_classes_leave_the_target(own):
    write(own.whole_target, own.root / "whole", "coco")
    assert own.plan(target="whole")["why_no_rehearsal"] == "no class is missing"
    plan = own.plan("--missing", "6, 3", target="whole")
    assert plan == own.plan()
    assert "no box of '6' either" in own.adapt("--missing", "3")[0]
    assert "source has no box of 'x'" in own.adapt("--missing", "3,6,x")[0]


@pytest.mark.parametrize("spelling", ["Washer", "washers", "wahser", "wash er"])
def test_a_name_that_nearly_matches_is_no_missing_class(own, spelling):
    write(own.source.rename({"2": "washer"}), own.root / "parts", "coco")
    write(own.target.rename({"2": spelling}), own.root / "yard", "coco")
    sets = {"source": "parts", "target": "yard"}
    assert f"'{spelling}', which looks like 'washer'" in own.adapt(**sets)[0]
    assert own.plan("--rename", f"{spelling}=washer", **sets)["missing_classes"] == ["3", "6"]
    apart = own.plan("--rename", f"{spelling}={spelling}", **sets)
    assert apart["missing_classes"] == ["3", "6", "washer"]
    assert spelling in apart["classes"]


def test_mistakes_are_named_before_anything_is_written(own):
    write(own.target.rename({name: f"digit {name}" for name in "2457"}), own.root / "other", "coco")
    sizes = own.target.images.with_columns(width=pl.lit(100.0), height=pl.lit(100.0))
    write(replace(own.target, images=sizes), own.root / "sized", "coco")
    for words, options, message in [
        ([], {"target": "other"}, "share no class"),
        (["--test", "other"], {}, "only other classes"),
        ([], {"target": "absent"}, "absent does not exist"),
        ([], {"target": "sized"}, "states 100x100. Correct one of the two."),
        ([], {"source": "files/source"}, "--source: "),
        (["--test", "target"], {}, "Keep the sets apart"),
        (["--rename", "cat=dog"], {}, "no set has the class 'cat'"),
        (["--method", "upper-bound"], {}, "needs target images of the missing"),
        (["--method", "+infil"], {}, "no method 'infil'"),
        (["--detector", "ssd"], {}, "no detector 'ssd'"),
        (["--set", "infill.replace=1"], {}, "no setting 'replace'"),
        ([], {"out": "source"}, "holds other files"),
        ([], {"out": "source/annotations.json"}, "is a file"),
    ]:
        assert message in own.adapt(*words, **options)[0]
    assert not (own.root / "model").exists()


def test_an_edited_card_stays_and_a_failure_keeps_the_earlier_detector(own, missdet):
    quick = (*own.short, "--no-rehearsal")
    assert "did not finish" in own.adapt(*quick, "--set", "infill.schedule.rate=1e30")[0]
    assert "has no detector yet" in missdet("predict", "model", "test")[0]
    own.outcome(*quick)
    weights = (own.root / "model/weights.safetensors").read_bytes()
    assert "did not finish" in own.adapt(*quick, "--set", "infill.schedule.rate=1e30")[0]
    (own.root / "model/README.md").write_text("Mine.")
    assert "has been edited" in own.adapt(*quick, "--seed", "1")[0]
    assert (own.root / "model/weights.safetensors").read_bytes() == weights


def test_what_labels_would_gain_is_the_leaderboards_figure():
    for track, stated in LABEL_GAINS.items():
        rows = pl.read_csv(ROOT / f"leaderboard/tables/{track}.csv")
        rows = rows.filter(missing=20, detector=load_track(track).detector_name)
        with_labels = rows.filter(pl.col("method").str.ends_with("+infill"))["AP50"].max()
        assert round(with_labels - rows.filter(access="unlabelled")["AP50"].max()) == stated
