"""Reading a finished run: its scored cells, and a stage's detector."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from missdet.bench.code_hash import authors_digest
from missdet.bench.families.catalogue import family_in_file, named_families
from missdet.bench.families.family import DetectorSpec, Family
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_records
from missdet.bench.runs.stage_record import StageRecord
from missdet.bench.tracks.track import load_track
from missdet.detectors.families import FAMILIES
from missdet.detectors.settings import DetectorSettings
from missdet.splits.errors import InputError, some

if TYPE_CHECKING:
    from missdet.detectors.interface import Detector
    from missdet.detectors.trained import TrainedDetector


@dataclass(frozen=True)
class Finished:
    """A trained stage."""

    out: Output
    name: str
    record: StageRecord
    detector_file: str | None = None  # where a user's own detector is now

    @classmethod
    def read(cls, out: Output, name: str, detector_file: str | None = None) -> "Finished":
        if not (record := out.record(name)) or not out.trained(name):
            damaged = ", or its weights are damaged" if record else ""
            raise InputError(
                f"{out.stage(name)} is no finished stage{damaged}. Run missdet bench again."
            )
        return cls(out, name, record, detector_file)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def detector_settings(self) -> DetectorSettings:
        from missdet.bench.families.loading import filled

        return filled(self._spec())

    def detector(self) -> "Detector":
        from missdet.bench.worker.training import load_detector

        spec = self._spec()
        try:
            return load_detector(spec, len(self.classes), self.out.checked_weights(self.name))
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:300]
            raise InputError(f"{self.name} does not fit {spec.family.file}. {reason}") from None

    def trained(self) -> "TrainedDetector":
        """The detector with its resizing and classes, for single images."""
        from missdet.detectors.trained import TrainedDetector

        return TrainedDetector(self.detector(), self.detector_settings.sizing, self.classes)

    def _spec(self) -> DetectorSpec:
        return DetectorSpec(self._family(), self.record.detector)

    def _family(self) -> Family:
        """A file that only the record names is run only if it is still the code that trained."""
        name, then = self.record.family, self.record.detector_file
        if self.detector_file and name in FAMILIES:
            raise InputError(f"{self.name} has a built-in detector. Leave out --detector-file.")
        if self.detector_file:
            named = family_in_file(self.detector_file)
            return replace(named, class_name=named.class_name or (then.class_name if then else ""))
        if then is None:
            if family := named_families().get(name):
                return family
            raise InputError(f"{self.name} needs the detector {name}. Install its package.")
        if (file := Path(then.path)).is_file() and authors_digest(file) == then.code:
            return Family(name, file, "", then.class_name)
        raise InputError(
            f"{self.name} was trained with the detector in {file}, which has since moved or "
            "changed. Name its file with `missdet predict --detector-file`."
        )


def scored_cells(out: Output) -> list[CellRecord]:
    if cells := [record for record in read_records(out) if record.status == "ok"]:
        return cells
    raise InputError(
        f"{out.root} holds no scored cell. Name the --out of a finished missdet bench."
    )


def having(cells: list[CellRecord], key: str, value: object, option: str = "") -> list[CellRecord]:
    """The cells with that value, or all of them for None."""
    if chosen := [cell for cell in cells if value in (None, getattr(cell, key))]:
        return chosen
    there = some(sorted({getattr(cell, key) for cell in cells}), 20)
    raise InputError(f"{option or f'--{key}'}: no scored cell has '{value}'. There are: {there}.")


def find_stage(
    run: Path | str,
    method: str | None = None,
    missing: int | Collection[str] | None = None,
    seed: int | None = None,
    detector_file: str | None = None,
) -> Finished:
    """A stage by its folder, wherever that was copied, or by its cell in an output folder.

    `adapt`'s folder is a stage's. `method` may leave out its base, as in `+infill`. `missing` is a
    ratio, or the classes.
    """
    run = Path(run).expanduser()
    if run.name in ("weights.safetensors", "stage.json"):
        run = run.parent
    if (run / "stage.json").is_file() or run.absolute().parent.name == "stages":
        if (method, missing, seed) != (None, None, None):
            raise InputError(f"{run} is one stage. Leave out --method, --missing and --seed.")
        return Finished.read(_Lone(run), run.resolve().name, detector_file)
    if (run / "runs" / "stages").is_dir() and not (run / "runs" / "cells").is_dir():
        raise InputError(f"{run} has no detector yet. Run its missdet adapt again, to its end.")
    out = Output(run)
    cells = scored_cells(out)
    if method and method.strip().startswith("+"):
        cells = _on_a_base(cells, method.strip())
    else:
        cells = having(cells, "method", method)
    if isinstance(missing, int | None):
        cells = having(cells, "missing", missing)
    elif not (cells := [cell for cell in cells if set(cell.missing_classes) == set(missing)]):
        raise InputError(f"--missing: no scored cell lacks just {some(missing)}. See results.csv.")
    cells = having(cells, "seed", seed)
    cells = [cell for cell in cells if not cell.overtaken] or cells
    if len(stages := sorted({cell.stages[-1] for cell in cells})) == 1:
        return Finished.read(out, stages[0], detector_file)
    for key in "method", "missing", "seed":
        if len(values := sorted({getattr(cell, key) for cell in cells})) > 1:
            raise InputError(f"{run} holds several detectors. Choose --{key}: {some(values, 20)}.")
    raise InputError(
        f"{run} holds several such detectors. Name one's folder, such as {out.stage(stages[0])}: "
        "results.csv gives each row's `stage`."
    )


def _on_a_base(cells: list[CellRecord], plugins: str) -> list[CellRecord]:
    """Those with these plug-ins on their track's base or, failing that, on any one."""
    ending = [cell for cell in cells if "".join(cell.method.partition("+")[1:]) == plugins]
    if not ending:
        return having(cells, "method", plugins)  # which refuses

    @cache
    def default(track: str, detector: str) -> str | None:
        with suppress(InputError):  # a user's track file may have moved
            return parse_chains(plugins, load_track(track, detector).base)[0].name
        return None

    return [c for c in ending if c.method == default(c.track_argument, c.detector)] or ending


class _Lone(Output):
    """A stage's folder by itself."""

    def stage(self, name: str) -> Path:
        return self.root

    def record(self, name: str) -> StageRecord | None:
        """The stage that it started from is not here."""
        return super().record(name) if name == self.root.resolve().name else None
