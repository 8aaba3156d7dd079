"""The tutorial: its own file and its own commands, from a method to its row on the page."""

import csv
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

from missdet.bench import method_check
from missdet.bench.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "fda.py"
PAGE = (ROOT / "docs" / "new-method.md").read_text(encoding="utf-8")


def test_the_page_shows_the_whole_file_in_under_60_lines():
    code = EXAMPLE.read_text()
    assert f"```python\n{code}```" in PAGE
    assert len(code.splitlines()) < 60


def test_only_low_amplitudes_come_from_the_style():
    restyle = runpy.run_path(str(EXAMPLE))["restyle"]
    turn = torch.arange(40).expand(3, 20, 40) * 2 * torch.pi / 40
    image = 0.5 + 0.1 * torch.cos(2 * turn) + 0.1 * torch.cos(3 * turn)
    style = 0.4 + 0.2 * torch.sin(2 * turn) + 0.05 * torch.sin(3 * turn)
    # β = 0.1 of 20 rows reaches two cycles. The phase stays the image's: a cosine.
    expected = 0.4 + 0.2 * torch.cos(2 * turn) + 0.1 * torch.cos(3 * turn)
    torch.testing.assert_close(restyle(image, style, 0.1), expected)


def test_the_tutorial_goes_from_a_file_to_a_verified_row(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(method_check, "START_STEPS", 2)
    shutil.copytree(EXAMPLE.parent, "examples")
    Path("small.toml").write_text(SMALL)
    shorter = {
        "bench": ["--track", "small.toml", "--matrix", "miss20", "--seeds", "0"],
        "report": ["--images", "1"],
        "verify": ["--track", "small.toml"],
    }
    printed = ""
    for line in re.findall(r"^missdet .*", PAGE, re.MULTILINE):
        words = shlex.split(line)
        added = [word for command in words[1:3] for word in shorter.get(command, ())]
        monkeypatch.setattr(sys, "argv", [*words, *added])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert stopped.value.code == 0, line
        printed += capsys.readouterr().out
    assert "ok      fda resumes" in printed
    assert "Verified 2 of 2 entries" in printed

    with Path("runs/results.csv").open() as results:
        rows = [row for row in csv.DictReader(results) if row["on"] == "test"]
    page = Path("leaderboard/site/index.html").read_text(encoding="utf-8")
    [board] = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["boards"]
    entries = [json.loads(file.read_bytes()) for file in Path("leaderboard").rglob("entry.json")]
    for name in "fda", "fda+dcip":
        benched = [float(row["AP50"]) for row in rows if row["method"] == name]
        entry = next(entry for entry in entries if entry["name"] == name)
        verified = [run["scores"]["AP50"] for run in entry["runs"]]
        assert min(verified) > 1
        assert verified == pytest.approx(benched, abs=1e-4)
        row = next(row for row in board["rows"] if row["name"] == name)
        shown = row["results"]["20"]["scores"]["AP50"][0]
        assert shown == pytest.approx(verified[0], abs=1e-3)
        assert f"--methods {name.replace('fda', 'examples/fda.py')} " in row["command"]
    assert "Yang and Soatto" in page


SMALL = """
extends = "demo"
classes = ["0", "1", "2", "3", "4"]
source.render.images = 24
target.render.images = 24
dev.render.images = 8
test.render.images = 16
schedule = { steps = 2, warmup = 0, average = 0 }
methods.source-only.schedule = { steps = 40, batch = 8 }
"""
