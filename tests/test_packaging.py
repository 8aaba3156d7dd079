import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from missdet.splits import read, split, write

ROOT = Path(__file__).parents[1]
MEMBERS = sorted(path.parent for path in ROOT.glob("packages/*/pyproject.toml"))


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source, out):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, source)
    return next(out.glob("*.whl"))


@pytest.mark.parametrize("member", MEMBERS, ids=lambda path: path.name)
def test_the_root_repeats_each_members_needs(member):
    root, own = project(ROOT), project(member)
    outside = {need for need in own["dependencies"] if not need.startswith("missdet")}
    assert outside <= set(root["dependencies"])
    assert own.get("scripts", {}).items() <= root["scripts"].items()
    assert (
        own.get("optional-dependencies", {}).items()
        <= root.get("optional-dependencies", {}).items()
    )
    assert own["version"] == root["version"]


@pytest.mark.parametrize("member", MEMBERS, ids=lambda path: path.name)
def test_each_member_builds_only_its_own_part_of_the_namespace(member, tmp_path):
    names = zipfile.ZipFile(wheel(member, tmp_path)).namelist()
    assert {name.split("/")[1] for name in names if name.startswith("missdet/")} == {member.name}


def repository(folder):
    """A git URL of the source as it is now, committed or not."""
    for name in "packages", "benchmarks":
        shutil.copytree(ROOT / name, folder / name)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ["init"], ["add", "."], [*who, "commit", "--no-gpg-sign", "-m", "Source"]:
        run("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


def install(given, tmp_path, name="venv"):
    """The scripts of a new environment outside the checkout, and the options to run them with."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / name)
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path / name}))
    # Dependencies are borrowed through PYTHONPATH, which does not follow links to the checkout.
    borrowing = {"env": os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}, "cwd": tmp_path}
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(scripts / "python", "-m", "pip", "install", *offline, given, **borrowing)
    places = run(scripts / "python", "-c", "import missdet; print(*missdet.__path__)", **borrowing)
    assert places.startswith(str(tmp_path))
    assert str(ROOT / "packages") not in places
    return scripts, borrowing


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_benchmark(source, tmp_path):
    given = wheel(ROOT, tmp_path) if source == "wheel" else repository(tmp_path / "repository")
    scripts, borrowing = install(given, tmp_path)
    words = ["--matrix", "miss20", "--methods", "source-only", "--set", "schedule.steps=2"]
    assert "all / kept / missing" in run(scripts / "missdet", "bench", *words, **borrowing)


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


@pytest.mark.skipif(not find_spec("onnxscript"), reason="the extra onnx is absent")
def test_the_pages_on_adapting_and_deploying_work_from_wheels(tiny, tmp_path):
    scripts, borrowing = install(wheel(ROOT, tmp_path / "whole"), tmp_path)
    source, target = read(tmp_path / "source"), read(tmp_path / "target")
    write(source, tmp_path / "renders", "coco")
    write(split(source, target, ["2"]).t1, tmp_path / "factory", "yolo")
    (tmp_path / "photos").mkdir()
    shutil.copy(tmp_path / "test/test00.png", tmp_path / "photos/first.png")

    lines = "".join(code_blocks("adapt.md", "sh") + code_blocks("deploy.md", "sh")).splitlines()
    shorter = {"adapt": ["--detector", "plain", "--set", "schedule.steps=60"]}
    printed = ""
    for _, command, *words in map(shlex.split, dict.fromkeys(lines)):
        printed += run(scripts / "missdet", command, *words, *shorter.get(command, ()), **borrowing)
    assert "Missing classes: 2." in printed
    assert (tmp_path / "predictions/labels/first.txt").exists()

    loading, predicting, in_onnx, in_pt2 = code_blocks("deploy.md", "python")
    for code in predicting, in_pt2:
        run(scripts / "python", "-c", code, **borrowing)
    alone, _ = install(wheel(ROOT / "packages/detectors", tmp_path / "part"), tmp_path, "alone")
    show = "print(*[f'{value:.1f}' for value in boxes[0].tolist()], int(labels[0]))"
    own, exported = (
        list(map(float, run(alone / "python", "-c", code + show, **borrowing).split()))
        for code in (loading, in_onnx)
    )
    assert own == pytest.approx(exported, abs=0.2)
