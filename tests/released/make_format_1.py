"""Writes `format-1.tar.xz`: what a user of the release at commit d11400e had on their disk.

Run it with that commit's code installed, as `make_format_1.py CHECKOUT ARCHIVE`.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

checkout, archive = (Path(word).absolute() for word in sys.argv[1:])

TRACK = """
extends = "demo"
classes = ["0", "1", "2", "3"]
source.render.images = 24
target.render.images = 24
dev.render.images = 8
test.render.images = 8
schedule = { steps = 2, warmup = 0, average = 0 }
methods.source-only.schedule = { steps = 150, batch = 8 }
methods.cdg.theta = 0

[detector]
name = "resnet18-s8"
weights = "backbone.safetensors"
stride = 8
frozen_stride = 8
channels = 16
hidden = 16
precision = "float32"
"""
SCRATCH = ["backbone=test_resnet", "weights=none", "stride=4"]


def run(module, *words):
    subprocess.check_call([sys.executable, "-c", f"from {module} import main; main()", *words])


def missdet(*words):
    run("missdet.bench.cli", *words)


def write_backbone():
    """Few distinct values, which compress well, and batch norms that are not the identity."""
    torch.manual_seed(0)
    state = timm.create_model("resnet18").state_dict()
    for tensor in state.values():
        if tensor.ndim == 4:
            tensor.copy_(tensor.sign() * (tensor.abs() > 2 * tensor.std()) * 4 * tensor.std())
        elif tensor.ndim == 1:
            tensor.uniform_(0.4, 0.9)
    save_file(state, "backbone.safetensors")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("small.toml").write_text(TRACK)
    write_backbone()
    bench = ["bench", "--track", "small.toml", "--matrix", "miss25"]
    missdet(*bench, "--methods", "source-only,source-only+dcip,cdg")
    scratch = [word for change in SCRATCH for word in ("--set", f"detector.{change}")]
    missdet(*bench, "--methods", "source-only", *scratch)
    missdet("submit", "runs", "--authors", "The testers")
    missdet("data", "export", "small.toml", "--matrix", "miss25", "--out", "data")
    domains = ["--source", "data/miss25/S2", "--target", "data/dev", "--test", "data/test"]
    run("missdet.splits.cli", "build", *domains, "--missing", "miss25", "--out", "splits")

    for name in "backbone.safetensors", "runs/files.parquet":
        Path(name).unlink(missing_ok=True)
    for path in (*Path("runs").glob("stages/*/tensorboard"), "runs/steps", "runs/generated"):
        shutil.rmtree(path)
    for log in Path("runs").glob("stages/*/log.txt"):  # they name the machine
        log.unlink()

    shutil.copytree(checkout / "benchmarks/src/missdet/bench/tracks", "tracks")
    shutil.copy(checkout / "examples/fda.py", ".")
    pages = [*checkout.glob("docs/**/*.md"), *checkout.glob("packages/*/README.md")]
    Path("snippets").mkdir()
    for page in pages:
        for at, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)):
            Path("snippets", f"{page.parent.name}-{page.stem}-{at}.py").write_text(code)

    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(Path().iterdir()):
            packed.add(path)
