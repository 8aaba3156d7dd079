"""Methods that live outside the repository: by path, and behind entry points."""

import pickle
import subprocess
import sys

import pytest
from safetensors.torch import load_file

from missdet.bench.code_hash import code_digest
from missdet.bench.leaderboard import Credit, draft_runs
from missdet.bench.methods import catalogue
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.plan import Matrix, Request
from missdet.bench.runs.cell import stages_of
from missdet.bench.tracks.track import load_track
from missdet.splits import InputError

HEAD = """
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
"""


KNOBS = """
from dataclasses import dataclass
from typing import Literal
from missdet.adapters.settings import Settings

@dataclass(frozen=True, kw_only=True)
class Knobs(Settings):
    mode: Literal["slow", "fast"] = "slow"
"""


def source(name, body="pass", **declared):
    words = ", ".join(f"{k}={v!r}" for k, v in ({"access": "source"} | declared).items())
    return f"\n@method({words})\ndef {name}(run: Run, settings: Settings):\n    {body}\n"


TUNED = source("mine").replace("Settings", "Knobs")


def marking(name, value):
    """A method that sets every parameter of the predictor to a value."""
    return source(name, f"for p in run.detector.predictor().parameters(): p.data.fill_({value})")


def marks(tiny, results):
    def mark(stage):
        weights = load_file(tiny.out / "stages" / stage / "weights.safetensors")
        return max(x.max().item() for x in weights.values() if x.min() == x.max())

    return [mark(stage) for stage in results["stage"]]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def rows(text):
    chains = parse_chains(text, "source-longer")
    for chain in chains:
        assert parse_chains(chain.argument, "unbiased-teacher") == [chain]
    return {chain.name: chain.argument for chain in chains}


@pytest.mark.parametrize(
    "path", ["m.py", "my ideas/a b.py", "c++/m.py", "joint+ours/m+n.py", "a,b/m.v2.py", "~/m.py"]
)
def test_a_path_is_one_word_whatever_it_holds(write, tmp_path, monkeypatch, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(path.removeprefix("~/"), "raise SystemExit('planning ran me')" + source("my_idea"))
    assert rows(f"source-only, {path} ,{path}+dcip,+joint,") == {
        "source-only": "source-only",
        "my-idea": path,
        "my-idea+dcip": f"{path}+dcip",
        "source-longer+joint": "source-longer+joint",
    }


def test_a_file_stands_for_its_methods_that_fit_the_place(write):
    write("m.py", source("a") + source("b", after="a") + source("c", plugin=True))
    assert rows("m.py") == {"a": "m.py:a", "b": "m.py:b", "source-longer+c": "source-longer+m.py:c"}
    assert list(rows("m.py+dcip")) == ["a+dcip", "b+dcip"]
    assert list(rows("source-only+m.py+joint,m.py:b+m.py")) == ["source-only+c+joint", "b+c"]
    [chain] = parse_chains("m.py:b", "")
    assert [method.name for method in chain.methods] == ["source-only", "a", "b"]


@pytest.mark.parametrize(
    ("text", "methods", "message"),
    [
        ("", "absent.py", "no file 'absent.py'"),
        ("", "x" * 5000 + ".py", "no file"),
        ("", "m.py", "has no method. Mark"),
        ("def (", "m.py", "m.py, line 5"),
        (source("a"), "m.py:b", "no method 'b'. There are: a"),
        (source("a"), "source-only+m.py", "a is a base"),
        (source("a", plugin=True), "m.py+dcip", "as in unbiased-teacher\\+m.py"),
        (source("dcip"), "m.py", "'dcip' is already a built-in method. Rename"),
        (source("schedule"), "m.py", "'schedule' is already a word"),
        (source("other"), "m.py,n.py", "'other' is already a method in .*m.py"),
        (source("a", access="all"), "m.py", "access: Input should be 'source'"),
        (source("a", after="b"), "m.py", "a: `after`: there is no method 'b'"),
        (source("a", after="b") + source("b", after="a"), "m.py:a", "b cannot start from a"),
        (source("a", after="upper-bound"), "m.py", "has seen T2"),
        (source("a").replace("'source'", "ACCESS"), "m.py", "only literal values"),
        ("import absent" + source("a"), "m.py", "m.py, line 5: ModuleNotFoundError"),
        ("exit(2)" + source("a"), "m.py", "m.py, line 5: SystemExit"),
        (source("a").replace(": Settings", ""), "m.py", "must take \\(run, settings\\)"),
        ("class Settings(Settings):\n x: int = 1" + source("a"), "m.py", "with @dataclass"),
        (KNOBS + "    seen: frozenset = frozenset()" + TUNED, "m.py", "seen cannot be stored"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_file_is_named_before_anything_trains(tiny, write, text, methods, message):
    write("m.py", HEAD + text)
    write("n.py", HEAD + source("other"))
    with pytest.raises(InputError, match=message):
        tiny.run(methods)
    assert not (tiny.out / "stages").exists()


def test_each_file_gets_its_own_neighbours(tiny, write):
    write("one/random.py", HEAD + "import values" + marking("one", "values.MARK"))
    write("two/mine.py", HEAD + marking("two", "__import__('values').MARK"))  # while it runs
    write("three/ours/mine.py", HEAD + "from . import values" + marking("three", "values.MARK"))
    write("three/ours/__init__.py", "")
    for folder, value in ("one", 2), ("two", 3), ("three/ours", 4):
        write(f"{folder}/values.py", f"MARK = {value}")
    path = list(sys.path)
    assert marks(tiny, tiny.run("one/random.py,two/mine.py,three/ours/mine.py")) == [2, 3, 4]
    assert sys.path == path
    assert not {"values", "ours"} & set(sys.modules)
    assert not list(tiny.root.rglob("__pycache__"))


def test_a_pickled_stage_loads_in_another_process_and_folder(tiny, write):
    write("a b/knobs.py", "from __future__ import annotations" + KNOBS)
    write("a b/m.py", HEAD + "from knobs import Knobs" + TUNED)
    stage = stages_of(tiny.plan("a b/m.py", ["mine.mode=fast"]).cells)[-1]
    code = (
        "import pickle, sys; from missdet.bench.worker.training import stage_settings;"
        "print(stage_settings(pickle.load(sys.stdin.buffer)).mode)"
    )
    words = [sys.executable, "-c", code]
    assert subprocess.check_output(words, input=pickle.dumps(stage), cwd="test").strip() == b"fast"


def test_installed_methods_go_by_name(tiny, write, monkeypatch, request, caplog):
    write("site/lab_methods/__init__.py", "")
    write("site/lab_methods/good.py", HEAD + marking("from_lab", 5) + source("joint"))
    write("site/lab_single.py", HEAD + source("chosen", plugin=True) + source("hidden"))
    write("site/lab-1.dist-info/METADATA", "Name: lab\nVersion: 1\n")
    entries = "a = lab_methods.good\nb = lab_single:chosen\nc = lab_methods.gone"
    write("site/lab-1.dist-info/entry_points.txt", f"[missdet.methods]\n{entries}")
    monkeypatch.syspath_prepend(tiny.root / "site")
    catalogue.named_methods.cache_clear()
    request.addfinalizer(catalogue.named_methods.cache_clear)

    every = rows("all")
    assert {"from-lab", "source-longer+chosen", "source-longer+joint"} <= every.keys()
    assert not {"hidden", "joint"} & every.keys()
    assert not {"lab_methods", "lab_single"} & set(sys.modules)
    assert "no source file for lab_methods.gone" in caplog.text
    assert "'joint' is already a built-in method" in caplog.text
    assert marks(tiny, tiny.run("from-lab+chosen")) == [5]


@pytest.mark.parametrize(
    ("home", "line", "edited", "counts"),
    [
        ("ours/m.py", "from ours.losses import RATE", "ours/losses.py", True),
        ("m.py", "import ours.losses", "ours/__init__.py", True),
        ("m.py", "from ours import chained", "top.py", True),
        ("site-packages/m.py", "import library", "site-packages/library.py", False),
    ],
)
def test_the_hash_covers_its_authors_code_alone(write, tmp_path, home, line, edited, counts):
    files = {"ours/__init__.py": "", "ours/losses.py": "", "ours/chained.py": "import top"}
    for version in "ab":
        for name, text in (files | {home: line, edited: f"RATE = {version!r}"}).items():
            write(f"{version}/{name}", text)
    assert (code_digest(tmp_path / "a" / home) != code_digest(tmp_path / "b" / home)) == counts


def test_two_methods_in_one_file_do_not_replay_each_others_steps(tiny, write):
    head = HEAD + "from missdet.adapters.supervised import Supervised, supervise\n"
    halves = (
        source(name, f"supervise(run, 'learn', settings, run.data.source.select({images}))")
        for name, images in (("first", range(6)), ("second", range(6, 12)))
    )
    write("halves.py", head + "".join(halves).replace("Settings", "Supervised"))
    first, second = (
        load_file(tiny.out / "stages" / stage / "weights.safetensors")
        for stage in tiny.run("halves.py")["stage"]
    )
    assert not all(first[name].equal(second[name]) for name in first)


def test_a_tracks_methods_are_found_beside_it(write):
    write("a+b/mine.py", HEAD + source("mine") + source("extra", plugin=True))
    rows = 'rows = ["+dcip", "source-only+mine.py:extra"]'
    write("a+b/track.toml", f'extends = "demo"\nbase = "mine.py"\n{rows}')
    chains = Matrix(Request(), load_track("a+b/track.toml")).chains
    assert [chain.name for chain in chains] == ["mine+dcip", "source-only+extra"]


@pytest.mark.parametrize("methods", ["m.py", "all,m.py", "m.py,domain-transfer", "m.py+joint"])
def test_a_users_method_keeps_a_name_that_a_built_in_one_took_later(write, methods):
    write("m.py", HEAD + source("domain_transfer"))
    used = {m for chain in parse_chains(methods, "source-only") for m in chain.methods}
    assert [m.file.name for m in used if m.name == "domain-transfer"] == ["m.py"]


@pytest.mark.parametrize("name", ["dino-teacher", "gpa", "htcn", "maf", "mtor"])
def test_a_built_in_tracks_settings_reach_only_the_built_in_namesake(tiny, write, name):
    own = "@dataclass(frozen=True, kw_only=True)\nclass Settings(Settings):\n    mine: int = 0\n"
    write("m.py", f"{HEAD}from dataclasses import dataclass\n{own}{source(name.replace('-', '_'))}")
    plain = tiny.track.read_text().partition("[methods.")[0]
    tiny.track.write_text(plain)
    assert tiny.plan(name).cells[0].stages[-1].settings.keys() > {"schedule"}
    tiny.track.write_text(f"{plain}[methods.{name}]\nmine = 3\n")
    stage = tiny.plan("m.py").cells[0].stages[-1]
    assert (stage.method.file.name, stage.settings.keys()) == ("m.py", {"schedule", "mine"})
    assert tiny.plan("source-only").cells


def test_such_a_method_is_submitted_only_under_another_name(tiny, write):
    write("m.py", HEAD + source("domain_transfer"))
    tiny.track.write_text(tiny.track.read_text().partition("[methods.")[0])
    tiny.run("m.py")
    with pytest.raises(InputError, match="named like a built-in method"):
        draft_runs(tiny.out, Credit(authors="Us"), data=tiny.root)
    [draft] = draft_runs(tiny.out, Credit(authors="Us"), data=tiny.root, name="ours")
    assert draft.entry.name == "ours"
