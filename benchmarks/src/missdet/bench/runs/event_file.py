"""A stage's curves and images, in TensorBoard's format. This module has no torch."""

import io
import time
from collections.abc import Mapping

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from missdet.bench.runs.output import Output


class EventFile:
    """A new file among the stage's. Each event can be read as soon as it is written."""

    def __init__(self, out: Output, stage: str) -> None:
        self.path = out.stage(stage) / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self.path.parent.mkdir(exist_ok=True)

    def numbers(self, step: str, at: int, values: Mapping[str, float]) -> None:
        event = Event(wall_time=time.time(), step=at)
        for name, value in values.items():
            event.summary.value.add(tag=_tag(step, name), simple_value=value)
        self._write(event)

    def image(self, step: str, at: int, name: str, image: Image.Image) -> None:
        image.save(encoded := io.BytesIO(), "JPEG", quality=85)
        event = Event(wall_time=time.time(), step=at)
        # TensorBoard allows a tag one kind of data, and a number may have the same name.
        entry = event.summary.value.add(tag=_tag(step, f"images/{name}")).image
        entry.width, entry.height, entry.colorspace = *image.size, 3
        entry.encoded_image_string = encoded.getvalue()
        self._write(event)

    def _write(self, event: Event) -> None:
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _tag(step: str, name: str) -> str:
    return f"{step}/{name}" if step else name
