"""Files that keep their size and lose their content, and stages that the user deletes."""

import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from missdet.adapters import imagesets


def zero_middle(file):
    content = bytearray(file.read_bytes())
    start, stop = len(content) // 4, len(content) // 2
    content[start:stop] = bytes(stop - start)
    file.write_bytes(content)


@pytest.mark.parametrize(
    "patterns",
    [
        ["stages/*/weights.safetensors"],
        ["stages/*/weights.safetensors", "steps/*.safetensors"],
        ["stages/*/*.parquet", "files.parquet"],
    ],
)
def test_a_file_that_is_zeroed_in_place_is_made_again(tiny, commands, patterns):
    first = tiny.run("+joint")
    before = commands.files("weights.safetensors") | commands.files("*.parquet")
    for file in [file for pattern in patterns for file in tiny.out.glob(pattern)]:
        zero_middle(file)
    assert tiny.run("+joint").equals(first)
    assert commands.files("weights.safetensors") | commands.files("*.parquet") == before


def test_nothing_reads_damaged_weights_or_detections(tiny, missdet):
    stage = tiny.out / "stages" / tiny.run()["stage"][0]
    zero_middle(next(stage.glob("detections-*")))
    assert "damaged. Run missdet bench again" in missdet("submit", "out", "--authors", "a")[0]
    assert missdet("report", "out")[0] == 0
    zero_middle(stage / "weights.safetensors")
    assert "damaged" in str(missdet("predict", "out", "test")[0])


def test_damage_that_leaves_a_files_times_alone_is_found_on_loading(tiny):
    stage = tiny.out / "stages" / tiny.run()["stage"][0]
    zero_middle(weights := stage / "weights.safetensors")
    times = [weights.stat().st_mtime_ns, weights.stat().st_ctime_ns]
    record = json.loads((stage / "stage.json").read_text())
    (stage / "stage.json").write_text(json.dumps(record | {"written": times}))
    assert "is damaged. Delete it" in str(tiny.run("source-only+joint")["cause"][0])


@pytest.mark.parametrize("spoil", [zero_middle, Path.unlink, lambda file: os.truncate(file, 40)])
def test_a_generated_image_is_made_again(tiny, spoil):
    tiny.track.write_text(tiny.track.read_text().replace("[source]", "[source]\nlonger_side = 48"))
    tiny.run()
    made = {file: file.read_bytes() for file in tiny.out.glob("generated/*/*.jpg")}
    spoil(min(made))
    imagesets.forget_decoded()
    assert tiny.run(seeds="1")["status"].to_list() == ["ok"]
    assert {file: file.read_bytes() for file in made} == made


NOISY = """
import os
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise

@method(access="source", after=None)
def noisy(run: Run, settings: Supervised):
    # It does not repeat to the bit, as no method on a GPU does.
    run.detector.predict.regressor.bias.data += int.from_bytes(os.urandom(3)) / 2**26
    supervise(run, "learn", settings, run.data.source)
"""


def test_a_deleted_stage_trains_again_and_so_does_what_grew_from_it(tiny, commands, missdet):
    Path("noisy.py").write_text(NOISY)
    base, joint, _ = tiny.run("noisy.py,noisy.py+joint,noisy.py+finetune")["stage"]
    before = commands.files("weights.safetensors")
    shutil.rmtree(tiny.out / "stages" / base)
    assert set(tiny.run("noisy.py,noisy.py+joint")["status"]) == {"ok"}
    assert "learn 2/2" in (tiny.out / "stages" / base / "log.txt").read_text()
    after = commands.files("weights.safetensors")
    assert {Path(n).parent.name for n in after if after[n] != before[n]} == {base, joint}

    left = pl.read_csv("out/results.csv").filter(method="noisy+finetune")
    assert left["status", "cause"].row(0) == ("outdated", "noisy has since been trained again")
    missdet("report", "out", "--images", "1")
    gains = pl.read_csv("out/report/tables.csv").drop_nulls("AP50_gain")
    assert gains["method"].to_list() == ["noisy+joint"]
