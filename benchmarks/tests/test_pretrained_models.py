"""Pretrained models within a method: declared, fetched, hashed, frozen and named."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save, save_file

from missdet.bench.leaderboard import Credit, build, draft_runs, write_drafts
from missdet.bench.runs.output import Output
from missdet.bench.worker import execute
from missdet.splits import InputError

METHOD = """
import timm, torch, torchvision
from safetensors.torch import load_file
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings

def from_file(file):
    model = timm.create_model("test_resnet")
    model.load_state_dict(load_file(file))
    return model

@method(access="source", models=MODELS)
def guided(run: Run, settings: Settings):
    guide = GUIDE
    before = guide(torch.ones(1, 3, 32, 32))
    project = torch.nn.Linear(run.detector.map_channels[0], guide.num_classes)

    def loss(batch):
        own = project(run.detector.features(batch.images).maps[0].mean((2, 3)))
        return {"guidance": (own - guide(batch.images.pixels)) ** 2}

    extras = torch.nn.ModuleDict({"project": project, "guide": guide})
    run.train("guide", settings.schedule, loss, run.stream(run.data.source), extras=extras)
    assert not MODELS or torch.equal(before, guide(torch.ones(1, 3, 32, 32)))
"""
FILE, HUB = "guide.safetensors", "timm/test_resnet.r160_in1k"


def write_method(models, guide):
    Path("guided.py").write_text(METHOD.replace("MODELS", repr(models)).replace("GUIDE", guide))


def new_weights(seed=0):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet").state_dict()


@pytest.fixture(autouse=True)
def from_a_file(tiny, monkeypatch):
    monkeypatch.chdir(tiny.root)
    save_file(new_weights(), FILE)
    write_method([FILE], f"run.pretrained({FILE!r}, from_file)")


def drafts(tiny):
    found = draft_runs(tiny.out, Credit(authors="The testers"), data=tiny.root)
    return {draft.entry.name: draft for draft in found}


def test_a_model_stays_frozen_and_out_of_checkpoints(tiny, caplog):
    row = tiny.run("guided.py").row(0, named=True)
    assert (row["status"], row["cause"]) == ("ok", None)
    [step] = Output(tiny.out).record(row["stage"]).steps
    extras = {key for key in load_file(tiny.out / "steps" / step) if key.startswith("extras")}
    assert extras == {"extras.project.weight", "extras.project.bias"}
    assert "undeclared" not in caplog.text


def test_other_weights_are_another_stage(tiny, monkeypatch):
    tiny.run("guided.py")
    save_file(new_weights(1), FILE)
    assert tiny.plan("guided.py").stages["cached"].to_list() == [True, False]
    attempt = execute.attempt
    monkeypatch.setattr(
        execute, "attempt", lambda *a: save_file(new_weights(2), FILE) or attempt(*a)
    )
    assert f"The model {FILE} has changed" in tiny.run("guided.py")["cause"][0]


def test_entries_and_rankings_name_it_for_every_chain_that_used_it(tiny):
    tiny.run("source-only,guided.py+joint")
    named = f"{FILE} (digest {hashlib.sha256(Path(FILE).read_bytes()).hexdigest()[:8]})"
    found = drafts(tiny)
    pretraining = {name: draft.entry.pretraining for name, draft in found.items()}
    assert pretraining == {"source-only": "none", "guided+joint": named}
    write_drafts(list(found.values()), Path("board"))
    assert f'"pretraining":"{named}"' in build(Path("board")).read_text("utf-8")
    ranking = Path("board/tables/tiny.md").read_text("utf-8").partition("### Sources")[0]
    assert ranking.count(f"pretraining: {named}") == 2
    assert "Pretraining: none" in ranking


@pytest.mark.parametrize(
    "call",
    [
        "timm.create_model('resnet18', pretrained=True)",
        "torchvision.models.resnet18(weights='DEFAULT')",
        "transformers.AutoModel.from_pretrained('facebook/dinov2-base')",
        "torch.load('mine.pt')",
    ],
)
def test_an_undeclared_model_is_not_entered_as_none(tiny, caplog, call):
    write_method([FILE], f"run.pretrained({FILE!r}, from_file) if settings else {call}")
    tiny.run("guided.py")
    assert f"{call} in guided.py, line 15: these weights" in caplog.text
    assert f"; undeclared: {call} in guided.py" in drafts(tiny)["guided"].entry.pretraining


def test_weights_that_missdets_own_loader_reads_are_noticed(tiny):
    loading = f"Backbone(BackboneSettings(backbone='test_resnet', weights={FILE!r}), True)"
    write_method([], f"{loading} and timm.create_model('test_resnet').eval()")
    imports = "from missdet.detectors.backbones import Backbone\n"
    imports += "from missdet.detectors.settings import BackboneSettings\n"
    text = Path("guided.py").read_text().replace("load_file(file)", "None")
    Path("guided.py").write_text(imports + text)
    tiny.run("guided.py")
    assert drafts(tiny)["guided"].entry.pretraining == f"undeclared: {FILE}"


def test_a_detectors_own_weights_are_not_undeclared(tiny, caplog):
    changes = ["detector.backbone=test_resnet", f"detector.weights={FILE}"]
    assert tiny.run("d-adapt", changes)["status"].to_list() == ["ok"]
    assert drafts(tiny)["d-adapt"].entry.pretraining.startswith("test_resnet, from a file with")
    assert "undeclared" not in caplog.text


def test_run_gives_no_model_that_was_not_declared(tiny):
    write_method([], f"run.pretrained({HUB!r})")
    assert f"must declare models=['{HUB}']" in tiny.run("guided.py")["cause"][0]


@pytest.mark.parametrize(
    ("name", "message"), [("absent.safetensors", "there is no file"), ("guide.pth", "a pickle")]
)
def test_a_model_that_cannot_be_used_is_refused_before_anything_trains(tiny, name, message):
    write_method([name], "None")
    with pytest.raises(InputError, match=f"guided declares the model {name}.* {message}"):
        tiny.run("guided.py")
    assert not (tiny.out / "stages").exists()


@pytest.fixture
def hub(tiny, monkeypatch):
    """A hub on loopback, for commands. It gives the list of the requests that it has had."""
    files, asked = {"config.json": b"{}", "model.safetensors": save(new_weights())}, []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append((self.path, (tiny.out / "stages").exists()))
            content = files.get(self.path.rpartition("/")[2]) if HUB in self.path else None
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            self.send_header("Content-Length", str(len(content or b"")))
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tiny.root / "hub"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield asked
        server.shutdown()


def test_a_hub_model_is_fetched_once_and_before_anything_trains(tiny, commands, hub):
    write_method([HUB], f"run.pretrained({HUB!r})")
    assert f"Absent: the model {HUB}" in commands.run("guided.py", "--dry-run")[0]
    assert not hub
    commands.run("guided.py")
    assert any(path.endswith("model.safetensors") for path, _ in hub)
    assert not any(training for _, training in hub)
    assert drafts(tiny)["guided"].entry.pretraining.startswith(f"{HUB} (digest ")

    write_method(["timm/absent"], "None")
    assert "timm/absent, which cannot be fetched" in commands.run("guided.py", status=1)[1]


def test_a_backbone_that_the_hub_has_only_as_a_pickle_is_refused_unread(commands, hub):
    changes = ["detector.backbone=resnet18.tv_in1k", "detector.weights=hub"]
    assert "its weights are a pickle" in commands.run("source-only", changes=changes, status=1)[1]
    assert not any(path.endswith(".bin") for path, _ in hub)


def test_a_setting_names_the_model(tiny, tiny_vit):
    (cell,) = tiny.plan("dino-teacher").cells
    assert [model.name for model in cell.stages[-1].models] == [tiny_vit]
    write_method(["{guide}"], "None")
    with pytest.raises(InputError, match="Give it a text setting of that name"):
        tiny.plan("guided.py")


def test_all_goes_on_without_a_method_whose_model_is_out_of_reach(tiny, caplog):
    changes = ["dino-teacher.aligner=local-dir:nowhere"]
    with pytest.raises(InputError, match=r"there is no file nowhere.config\.json"):
        tiny.plan("dino-teacher", changes)
    rows = {cell.key.method for cell in tiny.plan("all", changes).cells}
    assert "mtor" in rows
    assert "dino-teacher" not in rows
    assert "Left out dino-teacher" in caplog.text
