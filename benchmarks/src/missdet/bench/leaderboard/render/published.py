"""The figures that papers report, from `published.csv`. They are never ranked with entries."""

import csv
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

import polars as pl

from missdet.evalkit.tables import escaped, format_table
from missdet.splits import InputError, missing_classes
from missdet.splits.text import parse_numbers, read_lines

INTRODUCTION = (
    "These figures are as their sources report them. They were not reproduced or verified here, "
    "and they come without intervals. Kept and Missing are means of the source's own "
    "per-class AP50. Sources differ in how they draw boxes from Cityscapes: DA-Faster's code "
    "counts groups as objects, and D-adapt's uses whole polygons. missdet follows detectron2, with "
    "visible extents and groups as crowds."
)
_SCHEMA = pl.Schema(
    dict.fromkeys(("Method", "Backbone", "Ratio"), pl.String())
    | dict.fromkeys(("All", "Kept", "Missing", "AP75"), pl.Float64())
    | {"Note": pl.String()}
)

Published = dict[str, dict[str, pl.DataFrame]]
"""A table for each track and source."""


def read_published(file: Path) -> Published:
    if not file.exists():
        return {}
    rows: dict[str, dict[str, list[tuple[object, ...]]]] = defaultdict(lambda: defaultdict(list))
    lines = read_lines(file)
    reader = csv.reader((f"{line}\n" for _, line in lines), skipinitialspace=True)
    header = [name.strip().lower() for name in next(reader, [])]
    for cells in filter(any, reader):
        row = dict(zip_longest(header, map(str.strip, cells), fillvalue=""))
        try:
            rows[row["track"]][row["source"]].append(_row(row, file, lines[reader.line_num - 1][0]))
        except KeyError as error:
            raise InputError(
                f"{file} has no column {error}. Name the columns in line 1, with commas between."
            ) from None
    return {
        track: {name: pl.DataFrame(held, _SCHEMA, orient="row") for name, held in sources.items()}
        for track, sources in rows.items()
    }


def _row(row: dict[str, str], file: Path, line: int) -> tuple[object, ...]:
    percent, overall = parse_numbers([row["missing"], row["ap50"]], file, line)
    strict = parse_numbers([row["ap75"]], file, line)[0] if row["ap75"] else None
    per_class = parse_numbers(row["per_class_ap50"].split(), file, line)
    ratio, notes = round(percent), [row["note"]]
    kept = gone = None
    if per_class and ratio:
        count = len(missing_classes(map(str, range(len(per_class))), ratio))
        kept, gone = fmean(per_class[:-count]), fmean(per_class[-count:])
    if per_class and abs(fmean(per_class) - overall) > 0.1:
        notes.append(f"Its per-class figures average {fmean(per_class):.1f}.")
    method = f"{row['method']} ({row['settings']})" if row["settings"] else row["method"]
    note = " ".join(filter(None, notes))
    return method, row["backbone"], f"miss{ratio}", overall, kept, gone, strict, note


def published_markdown(published: Published) -> str:
    blocks = ["# Published figures", INTRODUCTION]
    for track, sources in published.items():
        blocks.append(f"## {escaped(track, 'markdown')}")
        for source, table in sources.items():
            blocks += [f"From {escaped(source, 'markdown')}:", format_table(table).rstrip()]
    return "\n\n".join(blocks) + "\n"
