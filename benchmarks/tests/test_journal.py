"""What a stage writes for TensorBoard, and about its device."""

import io
import math

import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from missdet.bench.runs.output import Output
from missdet.bench.worker import contact_sheet as sheets
from missdet.detectors.batches import EMPTY, Boxes, Images

LOGGING = """
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings


@method(access="source", after=None)
def chatty(run: Run, settings: Settings):
    def loss(batch):
        run.log("step", run.iteration)
        run.log("undefined", float("nan"))
        run.log("box", 9)
        run.log_images("step", batch.images)
        return run.detector.losses(run.detector.features(batch.images), batch.truth)

    run.log("images", len(run.data.source))
    run.train("fit", settings.schedule, loss, run.stream(run.data.source))
"""


def test_logged_numbers_and_images_reach_tensorboard(tiny):
    (file := tiny.root / "chatty.py").write_text(LOGGING)
    [row] = tiny.run(str(file), save_seconds=0).to_dicts()
    assert row["status"] == "ok"
    out = Output(tiny.out)
    events = EventAccumulator(str(out.stage(row["stage"]) / "tensorboard")).Reload()

    def curve(tag):
        return [(point.step, point.value) for point in events.Scalars(tag)]

    assert curve("images") == [(1, 12)]
    assert curve("fit/step") == [(1, 0), (2, 1)]
    assert curve("fit/box (logged)") == [(1, 9), (2, 9)] != curve("fit/box")
    assert math.isnan(curve("fit/undefined")[0][1])
    assert ", step 1," in out.log(row["stage"]).read_text()
    assert events.Tags()["images"] == ["fit/images/stream 1", "fit/images/step"]
    labelled, bare = (events.Images(tag)[0] for tag in events.Tags()["images"])
    assert Image.open(io.BytesIO(bare.encoded_image_string)).size == (bare.width, bare.height)
    assert labelled.encoded_image_string != bare.encoded_image_string


def test_a_sheet_shows_named_boxes_and_no_padding(monkeypatch):
    texts, draw = [], sheets.draw_bounding_boxes
    monkeypatch.setattr(
        sheets, "draw_bounding_boxes", lambda *a, **k: texts.extend(a[2]) or draw(*a, **k)
    )
    images = Images(torch.zeros(2, 3, 64, 128), torch.tensor([[100.0, 50], [50, 50]]))
    good, other = [10.0, 10, 40, 40], [60.0, 10, 90, 40]
    xyxy = torch.tensor([[good, other, [math.nan] * 4], [[9.0, 9, 1, 1], good, good]])
    labels = torch.tensor([[1, 0, 0], [0, EMPTY, EMPTY]])
    boxes = Boxes(xyxy, labels, torch.tensor([[1, 0.5, 1]] * 2))
    sheet = np.asarray(sheets.contact_sheet(images, boxes, ["cat", "dog"]))
    assert texts == ["dog", "cat 0.50"]
    assert sheet.shape == (400, 804, 3)
    assert sheet[100, 40].any()  # the first box's left edge
    assert not sheet[100, 100].any()
    assert not sheet[:, 404:].any()


def test_a_record_says_when_workers_shared_its_device(tiny):
    def devices(**options):
        stages = tiny.run(devices="cpu", workers=3, **options)["stage"]
        return [Output(tiny.out).record(stage).device for stage in stages]

    assert "shared" not in devices(seeds="0")[0]
    assert [text.endswith(", shared by 2 workers") for text in devices(seeds="1,2")] == [True] * 2
