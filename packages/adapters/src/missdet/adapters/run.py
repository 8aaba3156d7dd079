"""What a method works with: its detector, its data, and steps whose results are stored."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor, nn

from missdet.adapters import augment, batching, inference
from missdet.adapters.declaration import LOCAL_DIR
from missdet.adapters.devices import Hardware, derive
from missdet.adapters.errors import AccessError
from missdet.adapters.imagesets import Data, ImageSet
from missdet.adapters.settings import Augment, Schedule, Settings
from missdet.adapters.training.checkpoint import Checkpoint
from missdet.adapters.training.frozen import Frozen
from missdet.adapters.training.logbook import Logbook, Watcher
from missdet.adapters.training.loop import Loop, Loss, Progress, Training
from missdet.adapters.training.tensor_files import load_checked, save_tensors
from missdet.detectors.batches import Boxes, Images
from missdet.detectors.interface import Detector
from missdet.detectors.pretrained import timm_model
from missdet.detectors.settings import Sizing


@dataclass(kw_only=True)
class Run:
    """One method's run. Its result is the state in which it leaves `detector`.

    A step's result is stored under a hash of its name and settings, of the steps before it, and
    of `key`, which stands for the method, its code, the data, the seed and the starting weights.
    Calling the method again replays the steps that have finished.
    """

    detector: Detector
    data: Data
    classes: tuple[str, ...] = ()  # their names, by index
    settings: Settings
    sizing: Sizing
    augment: Augment
    hardware: Hardware
    seed: int
    folder: Path  # where steps are stored
    key: str
    models: Mapping[str, Path] = field(default_factory=dict)  # where the declared ones are
    report: Callable[[Progress], None] = lambda progress: None
    watcher: Watcher = field(default_factory=Watcher)  # hears what is logged
    on_step: Callable[[Path], None] = lambda path: None  # hears of each step's file as it begins
    save_seconds: float = 120  # between checkpoints within a training step
    iteration: Tensor = field(init=False)  # the loop's current step, on the device, for ramps
    stored: list[Path] = field(init=False, default_factory=list)  # the files of the steps so far

    def __post_init__(self) -> None:
        self.detector.to(self.hardware.device)
        self.iteration = torch.zeros((), device=self.hardware.device)
        self._logbook = Logbook(self.watcher, self.hardware.device)
        self.hardware.seed(derive(self.seed, "start"))

    def detector_as[Needed: Detector](self, interface: Callable[..., Needed]) -> Needed:
        """The detector, as the TwoStageDetector or PredictorDetector that the method declares."""
        assert isinstance(interface, type)
        if not isinstance(self.detector, interface):
            raise ValueError(f"this method needs a {interface.__name__}")
        return cast(Needed, self.detector)

    def pretrained(
        self, name: str, load: Callable[[Path], nn.Module] | None = None, **options: Any
    ) -> Frozen:
        """One of the method's declared `models`, frozen and on the device.

        timm builds its own, with `options`. For any other, `load` gets the model's folder or file.
        """
        if name not in self.models:
            raise AccessError(f"to use {name}, a method must declare models=[{name!r}]")
        path = self.models[name]
        with torch.random.fork_rng(devices=[]):  # what is drawn next must not depend on a library
            if load:
                model = load(path)
            elif path.is_dir() and ("/" not in name or name.startswith(("timm/", LOCAL_DIR))):
                model = timm_model(
                    name.removeprefix("timm/"), path / "model.safetensors", **options
                )
            else:
                raise ValueError(f"{name} is not timm's, so give run.pretrained a `load` function")
        return Frozen(model.to(self.hardware.device))

    def stream(self, images: ImageSet, batch: int = 0, fill: bool = True) -> batching.Stream:
        """Training batches in the weak view; of the schedule's size unless `batch` is given."""
        batch = batch or self.settings.schedule.batch
        return batching.ImageStream(images, batch, self.sizing, self.augment.flip, fill)

    def sweep(self, images: ImageSet) -> Iterator[inference.Visit]:
        """Every image once, at test size."""
        return inference.sweep(images, self.sizing, self.hardware)

    def strong(self, images: Images) -> Images:
        """The track's strong view."""
        return augment.strong(images, self.augment)

    def log(self, name: str, value: Tensor | float) -> None:
        """Log a number, or a tensor's mean. It takes no part in training, and may be NaN.

        In a loss, it is logged for that step, and a static loss stays static. Anywhere else it is
        the next point of its curve.
        """
        self._logbook.number(name, value)

    def log_images(self, name: str, images: Images, boxes: Boxes | None = None) -> None:
        """Log a batch's first few images, with their boxes.

        A loss may call it at every step: only five steps of a training keep their images.
        """
        self._logbook.images(name, images, boxes)

    def step(
        self, name: str, settings: object, compute: Callable[[], Mapping[str, Tensor]]
    ) -> dict[str, Tensor]:
        """The tensors that `compute` gives, on the CPU and mapped from their file.

        `settings` must hold every setting that it reads. It runs without gradients and must
        change nothing, because it is skipped when its result is stored.
        """

        def computed(_: Checkpoint) -> Mapping[str, Tensor]:
            self.detector.eval()
            self.hardware.seed(derive(self.seed, name))
            self.report(Progress(name, 0, 0, {}))
            with torch.no_grad(), self.hardware.autocast():
                return compute()

        return self._stored(name, (settings, compute.__qualname__), computed)

    def train(
        self,
        name: str,
        schedule: Schedule,
        loss: Loss,
        *streams: batching.Stream,
        model: nn.Module | None = None,
        settings: object = None,
        static: bool = False,
        **options: Any,
    ) -> None:
        """Train the detector, or `model`, on `loss` of a batch from each stream.

        The step depends on all of the method's settings, unless `settings` names fewer.
        `static` and `options` are fields of Training.
        """
        model = self.detector if model is None else model
        static = static and self.detector.static
        logging_loss = self._logging_batches(loss)
        training = Training(name, schedule, logging_loss, streams, model, static=static, **options)
        changed = nn.ModuleDict({"model": model, "extras": training.extras})

        def trained(checkpoint: Checkpoint) -> Mapping[str, Tensor]:
            self.detector.eval()
            loop = Loop(training, self.hardware, self.seed, self.iteration, self._logbook)
            loop.run(self.report, checkpoint, self.detector)
            return changed.state_dict()

        inputs = (self.settings if settings is None else settings, schedule, loss.__qualname__)
        changed.to(self.hardware.device).load_state_dict(self._stored(name, inputs, trained))
        if training.teacher is not None:
            training.teacher.load_state_dict(model.state_dict())

    def _logging_batches(self, loss: Loss) -> Loss:
        """The same loss, which first logs each stream's images."""

        def logging_loss(*batches: Any) -> Mapping[str, Tensor]:
            for number, batch in enumerate(batches, 1):
                if self._logbook.keeps_images and isinstance(batch, batching.Batch):
                    self.log_images(f"stream {number}", batch.images, batch.boxes)
            return loss(*batches)

        return logging_loss

    def _stored(
        self, name: str, inputs: object, compute: Callable[[Checkpoint], Mapping[str, Tensor]]
    ) -> dict[str, Tensor]:
        self.key = hashlib.sha256(repr((self.key, name, inputs)).encode()).hexdigest()[:20]
        path = self.folder / f"{self.key}.safetensors"
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # another stage may be at the same step
            self.on_step(path)
            if (tensors := load_checked(path)) is None:
                checkpoint = Checkpoint(path.with_suffix(".checkpoint"), self.save_seconds)
                with self._logbook.during(name):
                    save_tensors(compute(checkpoint), path, checksum=True)
                checkpoint.path.unlink(missing_ok=True)
                tensors = load_file(path)
        self.stored.append(path)
        # What the method draws next must not depend on whether this step ran or was replayed.
        self.hardware.seed(derive(self.seed, name, "after"))
        return tensors
