"""What all figures share. They are matplotlib's, made without pyplot, so they need no display."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from missdet.evalkit.tables import writing
from missdet.splits.text import read_bytes

if TYPE_CHECKING:  # the colours are also used without matplotlib, which is slow to import
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, SKY, PINK = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, "#000000", "#999999")
SUFFIXES = (".png", ".pdf", ".svg", ".jpg")
_MARK = "missdet-evalkit figure"


def save_figure(figure: "Figure", path: str | Path) -> None:
    """Write a figure as .png, .pdf, .svg or .jpg, making its folder."""
    with writing(path, SUFFIXES) as file:
        write_figure(figure, file, file.suffix.lower())


def write_figure(figure: "Figure", file: Path, suffix: str) -> None:
    """In the format of `suffix`, with a mark in the file's metadata that `is_our_figure` finds."""
    field = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}.get(suffix)
    mark: dict[str, Any] = (
        {"metadata": {field: _MARK}} if field else {"pil_kwargs": {"comment": _MARK}}
    )
    figure.savefig(file, dpi=150, format=suffix[1:], **mark)


def is_our_figure(file: Path) -> bool:
    return file.is_file() and _MARK.encode() in read_bytes(file)


def literal(name: str, longest: int = 40) -> str:
    """A name that matplotlib will not read as a formula, cut to a length that a figure can hold."""
    name = " ".join(name.split())
    return (name if len(name) <= longest else f"{name[: longest - 1]}…").replace("$", r"\$")


def tidy(axes: "Axes", grid: str = "x") -> None:
    """No frame, small ticks, and a light grid behind the data."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("0.6")
    axes.tick_params(labelsize=8, color="0.6", length=2)
    for name in grid:
        getattr(axes, f"{name}axis").grid(color="0.92")
    axes.set_axisbelow(True)
