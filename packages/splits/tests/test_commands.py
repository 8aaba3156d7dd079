import json
import signal
import subprocess
import sys

import pytest

from missdet.splits import cli, read, write

BOX = (2, 4, 20, 25)


@pytest.fixture
def run(pictured, tmp_path, monkeypatch, capsys):
    """Runs a command line beside the datasets `one` and `two`. Gives its exit code and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    objects = {"a": [("cat", *BOX)], "b": [("dog", *BOX)], "c": [("cat", -1, 0, 9, 9)]}
    write(pictured(objects), "one", "voc")
    write(pictured(objects), "two", "coco")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["missdet-splits", *line.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    return run


@pytest.mark.parametrize("sources", ["--source one two", "--source one --source two"])
def test_build(run, sources):
    line = f"build {sources} --target two --missing 50% --out out --format YOLO"
    code, out = run(f"{line} --json")
    sizes = {"S1": 4, "S2": 2, "T1": 2, "T2": 1}
    assert (code, json.loads(out)) == (0, {"miss50": sizes | {"missing_classes": ["dog"]}})
    assert len(read("out/miss50/S1")) == 4
    assert run(line)[1].split() == [*sizes, "missing", "miss50", "4", "2", "2", "1", "dog"]


def test_check(run):
    code, out = run("check one --json")
    assert (code, json.loads(out)["classes"]) == (0, {"cat": 2, "dog": 1})
    code, out = run("check one --strict")
    assert code == 1
    assert "one: c: cat (-1, 0, 9, 9): past the edge" in out


def test_convert(run):
    options = "--rename cat=lion,dog=wolf --classes lion --drop-empty"
    assert run(f"convert one --to coco --out out {options}")[0] == 0
    assert read("out").boxes["image", "label"].rows() == [("a", "lion"), ("c", "lion")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gone --to voc", "gone does not exist"),
        ("one one --to voc", "each once"),
        ("one --to csv", "--to is 'csv'"),
        ("one --to voc --rename cat", "OLD=NEW"),
        ("one --to voc --rename cat=a --rename cat=b", "once for each"),
        ("one --to voc --drop-empty", "--classes"),
    ],
)
def test_a_mistake_is_one_message(run, line, cause):
    message, out = run(f"convert {line} --out out")
    assert cause in message
    assert not out


def test_help_imports_nothing_heavy():
    code = "from missdet.splits.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", code, "build", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"polars", "numpy", "PIL", "lxml", "torch"})
    assert "--missing" in done.stdout


def test_a_command_seldom_searches_for_garbage(tmp_path):
    code = (
        "import gc, sys; from missdet.splits.cli import main; gc.collect();"
        "gc.callbacks.append(lambda phase, _: print('gc', phase, file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", code, "check", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "is not a dataset" in done.stderr
    assert done.stderr.count("gc start") < 10  # Python's default gives some hundreds
