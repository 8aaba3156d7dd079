"""One table for a paper: rows by access, ratios across, and the mean over them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from missdet.adapters.declaration import Access
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.means import GROUPS, Means, differences, figure_text, row_means
from missdet.bench.report.rows import MEAN, ResultTable, row_name
from missdet.evalkit.tables import escaped

_SEES: dict[Access, str] = {
    "source": "Source only",
    "unlabelled": "With unlabelled target images that show no missing class",
    "labelled": "With labelled target images that show no missing class",
    "oracle": "With all labelled target images: an upper bound",
}
_RULES = {
    "paper": "the last N% of the classes by name",
    "random": "a random N% of the classes",
    "rarest": "the rarest N% of the classes",
}


@dataclass(frozen=True)
class PaperTable:
    results: ResultTable
    baseline: Series | None
    pretraining: dict[str, str]  # by a row's name, where it is not the detector's own


def latex_table(paper: PaperTable) -> str:
    """A `table*` with its caption and label. It shrinks only if it is wider than the page."""
    table, width = paper.results, len(GROUPS)
    columns = _columns(table)
    heads = [rf"\multicolumn{{{width}}}{{c}}{{{_tex(name)}}}" for name in columns]
    rules = [
        rf"\cmidrule(lr){{{3 + width * at}-{2 + width * (at + 1)}}}" for at in range(len(heads))
    ]
    body = [_line("", "", *heads), " ".join(rules)]
    body += [_line("Method", "$n$", *[name.capitalize() for name in GROUPS] * len(columns))]
    for access, rows in groupby(table.rows, lambda row: row.first.access):
        body += [r"\midrule"]
        body += [
            _line(rf"\multicolumn{{{2 + width * len(heads)}}}{{l}}{{\emph{{{_SEES[access]}}}}}")
        ]
        body += _group(paper, list(rows), list(columns.values()))
    # The last columns have intervals of many widths, so their figures line up on the left.
    layout = r"@{\quad}".join(["lr", *["r" * width] * (len(heads) - 1), "l" * width])
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage{graphicx}.",
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{_caption(paper)}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9-]', '-', table.stem)}}}",
        r"\smallskip\small\setlength{\tabcolsep}{3pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _columns(table: ResultTable) -> dict[str, ResultTable]:
    """By their heading. The last is the mean, if there are ratios to average."""
    columns = {name: table.at([ratio]) for ratio, name in table.splits.items()}
    return columns | {MEAN.capitalize(): table.mean} if len(table.mean.splits) > 1 else columns


def _group(paper: PaperTable, rows: list[Series], parts: list[ResultTable]) -> Iterator[str]:
    """The lines of the rows of one access."""
    found = [[row_means(part, row) for part in parts] for row in rows]
    ranked = [means for row, means in zip(rows, found, strict=True) if not row.out_of_date]
    best = [_best(column) for column in zip(*ranked, strict=True)]
    for row, means in zip(rows, found, strict=True):
        name = _tex(paper.results.label(row)) + (
            r"$^\dagger$" if row_name(row) in paper.pretraining else ""
        )
        bold = best if len(ranked) > 1 and not row.out_of_date else [{}] * len(parts)
        yield _line(name, *_cells(means, bold))
        if paper.baseline and row is not paper.baseline:
            changes = [differences(part, paper.baseline, row) for part in parts]
            cells = _cells(changes, [{}] * len(parts), signed=True)
            yield _line(r"\quad$\Delta$", *cells)


def _best(column: Sequence[Means]) -> dict[str, float]:
    """As it is printed, so that rows that look level are both bold."""
    return {
        group: max((round(f.mean, 1) for means in column if (f := means.figures[group])), default=0)
        for group in GROUPS
    }


def _cells(
    found: list[Means], best: Sequence[dict[str, float]], signed: bool = False
) -> Iterator[str]:
    """A row's n, then its figures. Only those of the last column have their interval."""
    seeds = max(len(means.seeds) for means in found)
    yield str(seeds)
    for means, tops in zip(found, best, strict=True):
        fewer = f"$^{{({len(means.seeds)})}}$" if len(means.seeds) < seeds else ""
        for group, figure in means.figures.items():
            if figure is None:
                yield "--"
                continue
            value, ends = _figure(figure, signed)
            value = rf"\textbf{{{value}}}" if round(figure.mean, 1) == tops.get(group) else value
            yield (
                value + fewer + (rf" {{\scriptsize {ends}}}" if ends and means is found[-1] else "")
            )


def _figure(figure: SeedMean, signed: bool) -> tuple[str, str]:
    value, _, ends = figure_text(figure, signed).replace("-", "$-$").partition(" ")
    return value, ends


def _caption(paper: PaperTable) -> str:
    table, first, baseline = paper.results, paper.results.first, paper.baseline
    removed = _RULES.get(first.rule) or f"N% of the classes ({', '.join(first.missing_classes)})"
    sentences = [
        f"Results on the {first.on} set of {first.track}, with the detector {first.detector}.",
        f"Each figure is AP50, the average precision at IoU 0.5 in percent (protocol "
        f"{first.protocol}), as the mean over n training seeds.",
        f"At missN, {removed} are missing: no target image that shows one is trained on, except by "
        "an upper bound.",
        "All, Kept and Missing are the means over all classes, over those that remain, and over "
        "those that are missing.",
    ]
    if len(table.mean.splits) > 1:
        ratios = table.mean.ratios_text.replace("..", " to miss")
        sentences.append(f"Mean is over {ratios}, within each seed that has all of them.")
    sentences += [
        "Brackets hold a 95% interval over the scored images and, with n above 1, the seeds.",
        "Where several methods see the same data, the best is in bold.",
    ]
    text = _tex(" ".join(sentences))
    text = re.sub(r"(?<=over )n(?= training)|(?<=with )n(?= above)", "$n$", text)
    if common := table.common_settings:
        text += f" Every row has {_tex(', '.join(common))}."
    if baseline:
        text += rf" $\Delta$ is the difference from {_tex(table.label(baseline))}, paired by seed."
    if any(table.gaps(row) for row in table.rows):
        gaps = "; ".join(f"{table.label(r)}: {table.gaps(r)}" for r in table.rows if table.gaps(r))
        text += f" A raised number is a lower $n$, and a dash is no score ({_tex(gaps)})."
    if other := sorted(set(paper.pretraining.values())):
        text += rf" $^\dagger$Has other pretraining than the rest: {_tex('; '.join(other))}."
    return text


def _tex(text: str) -> str:
    return escaped(text, "latex")


def _line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"
