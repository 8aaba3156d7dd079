"""Reading a finished run: its scored cells, and a stage's detector."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from missdet.bench.config import Table, fill
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_record, read_records
from missdet.detectors.settings import DetectorSettings, FasterRcnnSettings, YoloSettings
from missdet.splits.errors import InputError, some

if TYPE_CHECKING:
    from missdet.detectors.interface import Detector


@dataclass(frozen=True)
class Finished:
    """A trained stage. `described` is its stage.json."""

    out: Output
    name: str
    described: Table

    @classmethod
    def read(cls, out: Output, name: str) -> "Finished":
        if not out.trained(name):
            raise InputError(f"{out.stage(name)} is no finished stage. Run missdet bench again.")
        return cls(out, name, read_record(out.description(name)))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.described["classes"])

    @property
    def detector_settings(self) -> DetectorSettings:
        table, where = self.described["detector"], str(self.out.description(self.name))
        if "model" in table:
            return fill(YoloSettings, table, where)
        return fill(FasterRcnnSettings, table, where)

    def detector(self) -> "Detector":
        from missdet.bench.worker.training import load_detector

        return load_detector(self.detector_settings, len(self.classes), self.out.weights(self.name))


def scored_cells(out: Output) -> list[Table]:
    if cells := [record for record in read_records(out) if record["status"] == "ok"]:
        return cells
    raise InputError(
        f"{out.root} holds no scored cell. Name the --out of a finished missdet bench."
    )


def having(cells: list[Table], key: str, value: object, option: str = "") -> list[Table]:
    """The cells with that value, or all of them for None."""
    if chosen := [cell for cell in cells if value in (None, cell[key])]:
        return chosen
    there = some(sorted({cell[key] for cell in cells}), 20)
    raise InputError(f"{option or f'--{key}'}: no scored cell has '{value}'. There are: {there}.")


def find_stage(
    run: Path, method: str | None = None, missing: int | None = None, seed: int | None = None
) -> Finished:
    """A stage by its folder, wherever that was copied, or by its cell in an output folder."""
    if run.name in ("weights.safetensors", "stage.json"):
        run = run.parent
    if (run / "stage.json").is_file() or run.absolute().parent.name == "stages":
        if (method, missing, seed) != (None, None, None):
            raise InputError(f"{run} is one stage. Leave out --method, --missing and --seed.")
        return Finished.read(_Lone(run), run.resolve().name)
    out = Output(run)
    cells, wanted = scored_cells(out), {"method": method, "missing": missing, "seed": seed}
    for key, value in wanted.items():
        cells = having(cells, key, value)
    if len(stages := sorted({cell["stages"][-1] for cell in cells})) == 1:
        return Finished.read(out, stages[0])
    for key in wanted:
        if len(values := sorted({cell[key] for cell in cells})) > 1:
            raise InputError(f"{run} holds several detectors. Choose --{key}: {some(values, 20)}.")
    raise InputError(
        f"{run} holds several such detectors. Name one's folder, such as {out.stage(stages[0])}: "
        "results.csv gives each row's `stage`."
    )


class _Lone(Output):
    """A stage's folder by itself."""

    def stage(self, name: str) -> Path:
        return self.root
