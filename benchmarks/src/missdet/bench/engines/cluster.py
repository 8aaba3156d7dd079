"""What each SLURM job asks for, from a TOML file and from options."""

import datetime
import re
from dataclasses import dataclass, field
from pathlib import Path

from missdet.bench.config import fill, read_toml


@dataclass(frozen=True, kw_only=True)
class Cluster:
    partition: str | None = None
    account: str | None = None
    time: int | str = "4:00:00"  # as sbatch reads it; a longer stage requeues
    gpus: int | str = 1  # 0 trains on the CPU; "a100:1" names a type
    cpus: int = 8
    memory: str | None = None  # such as "32G"
    grace: int = 120  # seconds before the time limit at which a job saves
    requeues: int = 100
    setup: tuple[str, ...] = ()  # shell lines that run before the stage
    sbatch: dict[str, bool | int | str] = field(default_factory=dict)  # any other options

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(self.time)):
            raise ValueError("write time as minutes, H:MM:SS or D-HH:MM:SS")
        if not re.fullmatch(r"0|([\w.-]+:)?1", str(self.gpus)):
            raise ValueError("a stage uses one GPU, so gpus is 0, 1 or TYPE:1")
        if min(self.cpus, self.grace) < 1 or self.requeues < 0:
            raise ValueError("cpus and grace must be at least 1, and requeues at least 0")

    @property
    def on_gpu(self) -> bool:
        return str(self.gpus) != "0"


def load_cluster(file: Path | None, **options: object) -> Cluster:
    """Options that are not None win over the file."""
    table = read_toml(file) if file else {}
    if isinstance(table.get("time"), datetime.time):  # 04:00:00 without quotes
        table["time"] = str(table["time"])
    table |= {name: value for name, value in options.items() if value is not None}
    return fill(Cluster, table, str(file or "SLURM"))
