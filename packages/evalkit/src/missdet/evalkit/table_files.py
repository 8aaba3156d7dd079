"""Read detections from CSV and Parquet files."""

from pathlib import Path

import polars as pl

from missdet.evalkit.matching import SCHEMA, checked
from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError
from missdet.splits.text import class_name, read_bytes, read_lines

MOST_ROWS = 200_000_000  # Parquet packs so well that a file's size says little
_NUMBERS = ("score", *CORNERS)


def read_parquet(path: Path, truth: Dataset) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(read_bytes(path))
        if table.select(pl.len()).collect().item() > MOST_ROWS:
            raise InputError(f"{path} has over {MOST_ROWS:,} rows. Keep the higher scores only.")
        return checked(truth, _columns(table.collect(), path), str(path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _unreadable(path, "Parquet", error) from None


def read_csv(path: Path, truth: Dataset) -> pl.DataFrame:
    """Commas, tabs or semicolons may part the columns. Semicolons go with decimal commas."""
    if not (lines := read_lines(path)):
        return SCHEMA.to_frame()
    numbers, texts = zip(*lines, strict=True)
    separator = max(",;\t", key=texts[0].count)
    try:
        for part in texts[:1], texts:  # a title in the header's place is named before all else
            table = pl.read_csv("\n".join(part).encode(), separator=separator, infer_schema=False)
            table = _columns(table, path)
    except pl.exceptions.PolarsError as error:
        raise _unreadable(path, "CSV", error) from None
    table = (
        table.select(pl.all().fill_null("").str.strip_chars())
        .with_columns(line=pl.Series(numbers[1 : table.height + 1], dtype=pl.Int64))
        .filter(pl.any_horizontal(pl.exclude("line") != ""))  # a spreadsheet's empty rows
    )
    spelt = pl.col(_NUMBERS).str.replace(",", ".") if separator == ";" else pl.col(_NUMBERS)
    parsed = table.with_columns(spelt.cast(pl.Float64, strict=False))
    for name in _NUMBERS:
        if len(bad := table.filter(~parsed[name].is_finite().fill_null(False))):
            raise InputError(
                f"{path}, line {bad[0, 'line']}: {name} is {bad[0, name]!r}, not a finite number. "
                "Write one such as 12.5."
            )
    return checked(truth, parsed, str(path))


def _columns(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Our columns, however their names are cased or padded, with class names in one spelling."""
    if not table.width:
        return SCHEMA.to_frame()
    own = {name: [c for c in table.columns if c.strip().lower() == name] for name in SCHEMA}
    for name, columns in own.items():
        if len(columns) != 1 or f"{columns[0]}_duplicated_0" in table:
            raise InputError(
                f"{path} has {'more than one' if columns else 'no'} column {name!r}. "
                f"Make its first line the header {','.join(SCHEMA)}."
            )
    table = table.select(pl.col(column).alias(name) for name, (column,) in own.items())
    labels = table["label"].cast(pl.String)
    names = {label: class_name(label) for label in labels.drop_nulls().unique()}
    return table.with_columns(labels.replace(names))


def _unreadable(path: Path, kind: str, error: BaseException) -> InputError:
    reason = str(error).splitlines()[0]
    return InputError(f"{path} cannot be read as {kind} ({reason}). Repair it or save it again.")
