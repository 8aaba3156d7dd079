"""The numbers and images that a method logs, on their way to whoever watches the run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from missdet.detectors.batches import Boxes, Images

MOST_IMAGES = 4  # of a batch
_IMAGE_INTERVALS = 4  # images are kept at a training's first step, and at the end of each of these

Labelled = tuple[Images, Boxes | None]


class Watcher:
    """Hears what a run logs. This one ignores it all.

    `step` names a step of the run, and is empty between steps. `at` is the place on the x axis:
    in training, the number of updates so far.
    """

    wants_images = False

    def means(self, values: Mapping[str, float]) -> None:
        """Of what the last few updates logged. Their losses are reported next."""

    def number(self, step: str, at: int, name: str, value: float) -> None:
        """One that was logged outside training."""

    def images(self, step: str, at: int, name: str, images: Images, boxes: Boxes | None) -> None:
        """A few images, on the CPU."""

    def wants_weights(self, done: int, total: int) -> bool:
        """Asked after each update of a training that changes the detector."""
        return False

    def weights(self, step: str, at: int, state: Mapping[str, Tensor]) -> None:
        """The detector's state if training ended here. The tensors are not copies."""


@dataclass
class Page:
    """What one call of a loss has logged, on the device."""

    keeps_images: bool = False
    numbers: dict[str, Tensor] = field(default_factory=dict)
    images: dict[str, Labelled] = field(default_factory=dict)


class Logbook:
    """Passes entries on at once, or gathers them on a page while the loop has one open.

    Writing on a page reads nothing from the device, so a CUDA graph can capture it.
    """

    def __init__(self, watcher: Watcher, device: torch.device) -> None:
        self.watcher, self.device = watcher, device
        self._page: Page | None = None
        self._step = ""
        self._points: Counter[tuple[str, ...]] = Counter()

    @contextmanager
    def during(self, step: str) -> Iterator[None]:
        self._step = step
        try:
            yield
        finally:
            self._step = ""

    @contextmanager
    def page(self, keeps_images: bool) -> Iterator[Page]:
        self._page = Page(keeps_images)
        try:
            yield self._page
        finally:
            self._page = None

    def images_are_due(self, done: int, total: int) -> bool:
        """In the update that follows `done` others."""
        return self.watcher.wants_images and (
            done == 0 or ends_interval(done + 1, total, _IMAGE_INTERVALS)
        )

    @property
    def keeps_images(self) -> bool:
        """Whether images that are logged now will be seen."""
        return self._page.keeps_images if self._page else self.watcher.wants_images

    def number(self, name: str, value: Tensor | float) -> None:
        mean = value.detach().float().mean() if isinstance(value, Tensor) else value
        if self._page is None:
            self.watcher.number(self._step, self._next_point("number", name), name, float(mean))
        elif isinstance(mean, Tensor) and mean.device.type == self.device.type:
            self._page.numbers[name] = mean
        else:  # a graph cannot capture a copy from the host, but it can fill a tensor
            self._page.numbers[name] = torch.full((), float(mean), device=self.device)

    def images(self, name: str, images: Images, boxes: Boxes | None) -> None:
        if not self.keeps_images:
            return
        few = tree_map_only(Tensor, lambda x: x[:MOST_IMAGES].detach().clone(), (images, boxes))
        if self._page is None:
            self.show(self._next_point("images", name), {name: few})
        else:
            self._page.images[name] = few

    def show(self, at: int, images: Mapping[str, Labelled]) -> None:
        for name, labelled in images.items():
            self.watcher.images(self._step, at, name, *tree_map_only(Tensor, Tensor.cpu, labelled))

    def _next_point(self, kind: str, name: str) -> int:
        self._points[key := (kind, self._step, name)] += 1
        return self._points[key]


def ends_interval(done: int, total: int, intervals: int) -> bool:
    """Whether update number `done` is the last of one of so many equal parts of `total`."""
    return done * intervals // total != (done - 1) * intervals // total
