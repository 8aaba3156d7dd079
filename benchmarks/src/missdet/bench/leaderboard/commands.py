"""The `missdet bench` commands that give an entry, or one of its ratios, and nothing else."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from missdet.bench.leaderboard.entry import Entry, EntryRun
from missdet.bench.runs.cell_record import CellRecord
from missdet.splits.ratios import spell_names


def command_of(cells: Sequence[CellRecord], methods: str) -> str:
    """For cells that differ only in ratio and seed. `methods` is their chain, as in --methods."""
    cell = cells[0]
    options = [("--track", cell.track_argument), ("--detector", cell.detector_argument)]
    options += [("--methods", methods), ("--matrix", ""), ("--seeds", "")]
    options += [("--set", change) for change in cell.settings.split()]
    if cell.on != "test":
        options.append(("--on", cell.on))
    if cell.rule not in ("paper", "named"):
        options.append(("--rule", cell.rule))
    if cell.rule_seed:
        options.append(("--rule-seed", str(cell.rule_seed)))
    named = spell_names(cell.missing_classes) if cell.rule == "named" else ""
    return _commands(options, cells, named)


def command_at(entry: Entry, ratios: Collection[int]) -> str:
    """The entry's command, cut down to these ratios and to the seeds that it has at them."""
    runs = [run for run in entry.runs if run.missing in ratios]
    return entry.command if len(runs) == len(entry.runs) else command_for(entry, runs)


def command_for(entry: Entry, runs: Iterable[EntryRun]) -> str:
    """The entry's command with these runs' ratios and seeds, if `submit` wrote it."""
    options = bench_options(entry)
    rewritable = {"--matrix", "--seeds"} <= dict(options).keys()
    return _commands(options, runs) if rewritable else entry.command


def bench_options(entry: Entry) -> list[tuple[str, str]]:
    """The options of its first command with their values; none unless `submit` wrote that."""
    if entry.trained != "missdet" or not entry.command.startswith("missdet bench "):
        return []
    try:
        words = [*shlex.split(entry.command), "&&"]
        words = words[2 : words.index("&&")]
        return list(zip(words[::2], words[1::2], strict=True))
    except ValueError:
        return []


def _commands(
    options: Sequence[tuple[str, str]], runs: Iterable[CellRecord | EntryRun], named: str = ""
) -> str:
    """One command, or one for each set of ratios that has other seeds."""
    by_ratio, by_seeds, commands = defaultdict(list), defaultdict(list), []
    for run in runs:
        by_ratio[run.missing].append(run.seed)
    for ratio, own in by_ratio.items():
        by_seeds[_listed(own, 1)].append(ratio)
    for seeds, ratios in by_seeds.items():
        filled = {"--matrix": named or matrix_text(ratios), "--seeds": seeds}
        words = [word for name, value in options for word in (name, filled.get(name, value))]
        commands.append(shlex.join(["missdet", "bench", *words]))
    return " && ".join(commands)


def matrix_text(ratios: Sequence[int]) -> str:
    """As --matrix takes them: miss10..50, or miss20,miss50."""
    return _listed(ratios, 10, "miss")


def _listed(numbers: Sequence[int], step: int, prefix: str = "") -> str:
    if len(numbers) > 1 and list(numbers) == list(range(numbers[0], numbers[-1] + 1, step)):
        return f"{prefix}{numbers[0]}..{numbers[-1]}"
    return ",".join(f"{prefix}{number}" for number in numbers)
