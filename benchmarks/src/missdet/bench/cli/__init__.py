"""The `missdet` command. Each module here parses and prints for one command, in a Typer named
`app`, and imports heavy modules only when that command runs."""

import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from missdet.splits.command import new_app, run_app, spread
from missdet.splits.errors import InputError
from missdet.splits.ratios import parse_names

if TYPE_CHECKING:
    from missdet.bench.engines.cluster import Cluster

DATA = Option(envvar="MISSDET_DATA", help="The folder of data sets.")
DataFolder = Annotated[Path | None, DATA]
RuleName = Annotated[
    str | None,
    Option(
        metavar="paper|random|rarest",
        help="What a ratio removes: the last classes by name, a draw, or the target's rarest.",
    ),
]
RuleSeed = Annotated[int | None, Option(help="For --rule random; 0 by default.")]

# Which trained detector.
Trained = Annotated[
    Path, Argument(help="The --out of missdet adapt or missdet bench, or a stage's folder.")
]
Row = Annotated[str | None, Option(help="Which row of a bench run: +infill or cdg+dcip.")]
RowMissing = Annotated[str | None, Option(help="Which ratio or classes: miss20, or cat,dog.")]
RowSeed = Annotated[int | None, Option(help="Which seed.")]
DetectorFile = Annotated[
    str | None, Option(help="Your own detector's file, if it has moved or changed.")
]

# Where the stages train.
Devices = Annotated[
    str | None, Option(help="Such as cpu or 0,2. By default every visible GPU, else the CPU.")
]
Workers = Annotated[int, Option(help="Stages at a time on each device.")]
SaveSeconds = Annotated[float, Option(min=0, help="Between saves within a stage.")]
Engine = Annotated[str, Option(help="local, or slurm for a job for each stage.")]
SlurmFile = Annotated[Path | None, Option(help="A TOML file of SLURM settings.")]
ForSlurm = Annotated[str | None, Option(help="For SLURM.")]
JobTime = Annotated[str | None, Option(help="Of a SLURM job; 4:00:00 by default.")]
JobGpus = Annotated[str | None, Option(help="Of a SLURM job: 0, 1 or TYPE:1.")]
Wait = Annotated[bool, Option("--wait", help="Stay until SLURM's jobs have ended.")]


def main() -> None:
    app = new_app("Cross-domain object detection with classes missing in the target domain.")
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    run_app(app, spread(sys.argv[1:]))


def chosen_cluster(
    engine: str, file: Path | None, devices: str | None, workers: int, **job: str | None
) -> "Cluster | None":
    """None for the local engine."""
    from missdet.bench.engines.cluster import load_cluster

    if engine not in ("local", "slurm"):
        raise InputError(f"--engine: there is no engine '{engine}'. Use local or slurm.")
    if engine == "local" and any([file, *job.values()]):
        raise InputError("--slurm, --partition, --account, --time and --gpus need --engine slurm.")
    if engine == "slurm" and (devices or workers != 1):
        raise InputError("--devices and --workers are for --engine local. For SLURM, use --gpus.")
    return load_cluster(file, **job) if engine == "slurm" else None


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def parse_ratio_or_names(text: str | None) -> int | list[str] | None:
    """As `parse_ratio`, or else class names between commas."""
    if text is None or re.fullmatch(r"miss\d.*|\d+%?", text.strip().lower()):
        return parse_ratio(text)
    return parse_names(text, "--missing")


def parse_ratio(text: str | None) -> int | None:
    """From `miss20`, `20` or `20%`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(?:miss)?(\d{1,3})%?", text.strip().lower())):
        raise InputError(f"--missing: '{text}' is not one ratio. Write it like miss20.")
    return int(match[1])
