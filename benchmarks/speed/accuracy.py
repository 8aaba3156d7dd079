"""The AP of one trained detector on a track's dev set, run by us and by torchvision."""

import argparse
import os
from pathlib import Path

import torch
import torchvision
from peer import SETTINGS, Setting, torchvision_twin
from torch.nn.utils.rnn import pad_sequence

from missdet.adapters.devices import Hardware
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.sets import load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.finished import Finished
from missdet.bench.matrix import run_matrix
from missdet.bench.plan import Request
from missdet.bench.runs.output import Output
from missdet.bench.tracks.track import load_track
from missdet.bench.worker.detection import detection_table
from missdet.detectors.batches import EMPTY, Detections, Images
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.evalkit import score


class Twin(torch.nn.Module):
    """torchvision's model behind the two calls that detection makes."""

    static = False

    def __init__(self, ours: FasterRcnn, setting: Setting) -> None:
        super().__init__()
        self.model = torchvision_twin(ours, setting)

    def features(self, images: Images) -> list[torch.Tensor]:
        sizes = images.sizes.int().tolist()
        return [pixels[:, :h, :w] for pixels, (w, h) in zip(images.pixels, sizes, strict=True)]

    def detect(self, pictures: list[torch.Tensor], above: float) -> Detections:
        self.model.roi_heads.score_thresh = above
        found = self.model(pictures)
        xyxy, labels, scores = (
            pad_sequence([each[key] for each in found], batch_first=True)
            for key in ("boxes", "labels", "scores")
        )
        return Detections(xyxy.float(), labels + EMPTY, scores.float())


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--track", default="plates")
    parser.add_argument("--data", type=Path, default=os.environ.get("MISSDET_DATA"))
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where the detector trains")
    options = parser.parse_args(argv)
    row = run_matrix(Request(matrix="miss20", on="dev", methods="source-only", **vars(options)))
    track, out = load_track(options.track), Output(options.out)
    data = TrackData(
        track, load_parts(track, options.data, out.generated), FileIndex(out.file_index)
    )
    stage = Finished.read(out, row["stage"][0])
    settings, ours, truth = stage.detector_settings, stage.detector(), data.sets["dev"]
    # The weights were trained with an aligned pooler.
    torchvision.ops.poolers.roi_align = lambda *a, **k: torchvision.ops.roi_align(
        *a, **k, aligned=True
    )
    print("| Run by | Precision | AP50 | AP75 |\n| --- | --- | --- | --- |")
    for precision, setting in ("float32", SETTINGS["default"]), ("bf16", SETTINGS["bf16"]):
        hardware = Hardware(Hardware.choose().device, setting.bf16)
        for name, detector in ("missdet", ours), ("torchvision", Twin(ours, setting)):
            sets = data.classes, data.samples("dev"), truth.images["id"].to_list()
            table = detection_table(detector, settings.sizing, *sets, hardware)
            scores = score(truth, table, track.protocol)
            print(
                f"| {name} | {precision} | {scores.mean('AP50'):.2f} | {scores.mean('AP75'):.2f} |"
            )
