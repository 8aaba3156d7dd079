"""CDG's candidate boxes on a scored set. This module's code is part of their file's name."""

import polars as pl

from missdet.adapters.devices import Hardware
from missdet.adapters.methods.cdg import Cdg, judge
from missdet.bench.config import fill
from missdet.bench.data.samples import Samples
from missdet.bench.finished import Finished
from missdet.splits.dataset import CORNERS


def candidate_table(
    stage: Finished, source: Samples, images: Samples, ids: list[str]
) -> pl.DataFrame:
    """Judged as the stage's first labels were: with its settings, by the detector it began with.

    Its final detector has been trained on those labels, and would favour them.
    """
    assert stage.record.parent
    start = Finished.read(stage.out, stage.record.parent)
    settings = fill(Cdg, stage.record.settings, str(stage.out.record_file(stage.name)))
    hardware = Hardware.choose(None, start.detector_settings.precision)
    detector, sizing = start.detector(), start.detector_settings.sizing
    hardware.seed(stage.record.seed)
    sets = source.image_set(), images.image_set()
    judged = judge(detector, *sets, sizing, hardware, settings, stage.classes)
    columns = {name: values.numpy() for name, values in judged.items()}
    columns |= dict(zip(CORNERS, columns.pop("xyxy").T, strict=True))
    return pl.DataFrame(columns).with_columns(
        image=pl.Series(ids).gather(columns["image"]),
        label=pl.Series(stage.classes).gather(columns["label"]),
    )
