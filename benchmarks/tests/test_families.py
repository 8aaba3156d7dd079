"""Detectors of a user's own: by path, and behind entry points."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import missdet.detectors
from missdet.bench.code_hash import _reached
from missdet.bench.families import catalogue
from missdet.bench.finished import find_stage
from missdet.bench.leaderboard import Credit, draft_runs
from missdet.bench.methods.catalogue import built_in
from missdet.bench.predicting import image_files, predict
from missdet.bench.runs.cell import stages_of
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import TRAINING
from missdet.detectors.families import FAMILIES
from missdet.splits import InputError

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples" / "fcos.py").read_text()
SMALL = EXAMPLE.replace('"resnet18.tv_in1k"', '"plain"\n    weights: str = "none"')
TWO_STAGE = """
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS, DetectorSettings

class Mine(FasterRcnn):
    def __init__(self, settings: DetectorSettings, classes: int, load: bool):
        super().__init__(DETECTORS["plain"], classes, load)
"""
UNFIT = {"aldi", "cdg", "d-adapt", "da-faster", "gpa", "htcn", "maf", "mtor", "dcip", "two-stage"}


@pytest.fixture(autouse=True)
def small(tiny, monkeypatch):
    """The example on a backbone that needs no download, in the current folder."""
    monkeypatch.chdir(tiny.root)
    Path("my_net.py").write_text(SMALL)


def test_the_page_shows_the_whole_example_in_under_100_lines():
    assert f"```python\n{EXAMPLE}```" in (ROOT / "docs" / "new-detector.md").read_text("utf-8")
    assert len(EXAMPLE.splitlines()) < 100


def test_every_method_that_needs_no_more_trains_it(tiny, caplog):
    results = tiny.run("all", ["self-training.threshold=0"], detector="my_net.py")
    assert set(results["status"]) == {"ok"}
    assert set(results["detector"]) == {"my-net"}
    assert {name.split("+")[-1] for name in results["method"]} == set(built_in()) - UNFIT
    weights = {Output(tiny.out).weights(stage).read_bytes() for stage in results["stage"]}
    assert len(weights) == len(results)
    assert "Left out cdg: cdg needs proposals" in caplog.text
    assert "bbox_ctrness" in Output(tiny.out).log(results["stage"][0]).read_text()


@pytest.mark.parametrize(
    ("methods", "need"), [("cdg", "cdg needs proposals"), ("+dcip", "dcip needs a predictor")]
)
def test_a_method_that_needs_more_is_refused_before_anything_trains(tiny, methods, need):
    with pytest.raises(InputError, match=f"{need}.*, which my-net does not have"):
        tiny.run(f"source-only,{methods}", detector="my_net.py")
    assert not tiny.out.exists()


def test_a_two_stage_detector_of_ones_own_takes_those_methods(tiny):
    Path("two.py").write_text(TWO_STAGE)
    results = tiny.run("aldi+dcip,cdg,d-adapt,da-faster", ["cdg.theta=0"], detector="two.py")
    assert results["status"].to_list() == ["ok"] * 4


def test_a_weights_file_that_it_passes_over_is_refused(tiny):
    Path("two.py").write_text(TWO_STAGE)
    Path("some.safetensors").touch()
    with pytest.raises(InputError, match=r"must read the weights some\.safetensors"):
        tiny.run(changes=["detector.weights=some.safetensors"], detector="two.py")


def test_its_settings_come_from_the_track_and_from_set(tiny):
    (tiny.root / "elsewhere").mkdir()
    shutil.move("my_net.py", "elsewhere")
    own = '[detector]\nname = "my_net.py"\nlevels = 1\n[with.my-net.augment]\ngrey = 0.5\n'
    tiny.track = tiny.root / "elsewhere" / "own.toml"
    tiny.track.write_text(f'extends = "../tiny.toml"\n{own}')
    plan = tiny.plan(changes=["detector.channels=32,64"])
    chosen = [(s.detector.settings, s.augment) for s in stages_of(plan.cells)]
    assert [(d["levels"], d["channels"], a.grey) for d, a in chosen] == [(1, 32, 0.5), (1, 64, 0.5)]
    with pytest.raises(InputError, match=r"no setting 'chanels'. Did you mean 'channels'"):
        tiny.plan(changes=["detector.chanels=32"])


def test_a_second_run_needs_no_torch_and_an_edit_trains_again(tiny, commands):
    commands.run("source-only", "--detector", "my_net.py")
    code = (
        "import pickle, sys; from missdet.bench.matrix import plan_matrix\n"
        "plan = plan_matrix(pickle.load(open('request', 'rb')))\n"
        "print(plan.stages['cached'].item(), 'torch' in sys.modules)"
    )
    Path("request").write_bytes(pickle.dumps(tiny.request(detector="my_net.py")))

    def planned():
        return subprocess.check_output([sys.executable, "-c", code], text=True).strip()

    assert planned() == "True False"
    Path("my_net.py").write_text(SMALL.replace(".sqrt()", ""))
    assert planned() == "False True"


def test_a_stage_hashes_its_own_family_alone():
    root = Path(missdet.detectors.__path__[0])
    for name in FAMILIES:
        family = catalogue.named_families()[name]
        # DINO Teacher's labeller is a Faster R-CNN, whatever the student is.
        apart = () if name == "faster-rcnn" else ("dino-teacher",)
        methods = [each.file for each in built_in().values() if each.name not in apart]
        reached = _reached([TRAINING, family.file, *methods])
        folders = {file.parent.name for file in reached if file.parent.parent == root}
        backbones = {"vit"} if name == "faster-rcnn" else set()
        assert folders == {"ops", family.file.parent.name, *backbones}


def test_predicting_runs_only_the_code_that_trained_or_that_is_named(tiny):
    stage = tiny.out / "stages" / tiny.run(detector="my_net.py")["stage"][0]
    assert json.loads((stage / "stage.json").read_text())["family"] == "my-net"
    images = image_files([Path("test")])
    found = predict(find_stage(stage), images, 0.05)
    assert len(found)
    Path("my_net.py").rename("moved.py")
    with pytest.raises(InputError, match="has since moved or changed"):
        predict(find_stage(stage), images)
    assert predict(find_stage(stage, detector_file="moved.py"), images, 0.05).equals(found)

    Path("other.py").write_text("open('ran', 'w')")
    record = (stage / "stage.json").read_text().replace("my_net.py", "other.py")
    (stage / "stage.json").write_text(record)
    with pytest.raises(InputError, match="has since moved or changed"):
        predict(find_stage(stage), images)
    assert not Path("ran").exists()


def test_an_entry_names_it_and_its_file(tiny):
    tiny.run(detector="my_net.py")
    [draft] = draft_runs(tiny.out, Credit(authors="The testers"), data=tiny.root)
    assert (draft.entry.detector, draft.entry.pretraining) == ("my-net", "none")
    assert "--detector my_net.py " in draft.entry.command
    assert draft.folder.name.endswith("@my-net")


def test_an_installed_family_goes_by_name(tiny, monkeypatch, request, caplog):
    (info := Path("site/lab-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    points = "lab-fcos = lab_nets:Fcos\nplain = lab_nets\ngone = lab_gone"
    (info / "entry_points.txt").write_text(f"[missdet.detectors]\n{points}")
    Path("site/lab_nets.py").write_text(SMALL)
    monkeypatch.syspath_prepend(tiny.root / "site")
    catalogue.named_families.cache_clear()
    request.addfinalizer(catalogue.named_families.cache_clear)

    assert tiny.run(detector="lab-fcos").select("detector", "status").rows() == [("lab-fcos", "ok")]
    assert type(find_stage(tiny.out).detector()).__module__ == "lab_nets"
    assert "plain = lab_nets: its name is taken" in caplog.text
    assert "no source file for lab_gone" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SMALL, "", "has no detector. Define a class"),
        (SMALL, "def (", "bad.py, line 1"),
        ("import torch\n", "import absent\n", "bad.py, line 5: ModuleNotFoundError"),
        ("class Fcos(", "class Other(Detector): ...\nclass Fcos(", "as in bad.py:Fcos"),
        ("settings: FcosSettings", "settings", r"must take \(settings, classes, load\)"),
        ("@dataclass(frozen=True, kw_only=True)", "", "mark FcosSettings with @dataclass"),
        ("def detect(", "def find(", "must also define detect"),
        ("self.map_channels =", "_ =", "must set map_channels"),
        ("(settings.channels,) *", "(7,) *", r"map_channels are \(7, 7\), but `features` gives"),
        ("for row in rows])", "for row in rows]).mean()", "must have a value for each image"),
        ("if real.any() else 1", "", "not finite on two images, one of them without a box"),
        ("return Losses(stacked,", "return dict(stacked,", "must return Losses"),
        (", *, focal: float = 0", "", "fails on a trial batch.*focal"),
        ("index % self.classes", "index % self.classes + 4", "below the number of classes"),
        ('weights: str = "none"', 'weights: str = "hub"', "takes no weights"),
        ("nn.Identity()", "1 / 0", r"cannot be built: .*bad.py, line \d+: ZeroDivisionError"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_its_file_is_named_before_anything_trains(tiny, old, new, message):
    assert old in SMALL
    Path("bad.py").write_text(SMALL.replace(old, new))
    with pytest.raises(InputError, match=message):
        tiny.run(detector="bad.py")
    assert not (tiny.out / "stages").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("absent.py", "no detector's file 'absent.py'"),
        ("plain.py", "'plain' is already a detector"),
        ("my_net.py:Other", "has the detectors Fcos"),
    ],
)
def test_a_mistake_in_the_option_is_named(tiny, argument, message):
    shutil.copy("my_net.py", "plain.py")
    with pytest.raises(InputError, match=message):
        tiny.run(detector=argument)
