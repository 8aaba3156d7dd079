"""Which setting of a sweep is best on dev. Test is for the final score, and chooses nothing."""

from collections import defaultdict
from dataclasses import replace

from missdet.bench.leaderboard.series import Series
from missdet.bench.report.means import differences, figure_text, row_means, scored_seeds
from missdet.bench.report.rows import ResultTable


def best_settings(table: ResultTable) -> list[str]:
    """A verdict for each method that has several current rows, by AP50 over all classes."""
    sweeps = defaultdict(list)
    for row in table.rows:
        if table.first.on == "dev" and not row.out_of_date:
            sweeps[row.first.method].append(row)
    return [_verdict(table.shared(rows).mean) for rows in sweeps.values() if len(rows) > 1]


def _verdict(sweep: ResultTable) -> str:
    """Every setting is judged on the same ratios and seeds. One that lost a run there is out."""
    method = sweep.first.method
    run = [set(sweep.cells(row, ratio)) for row in sweep.rows for ratio in sweep.splits]
    if not (seeds := sorted(set.intersection(*run)) if run else []):
        return f"No best setting of {method} on dev: its rows share no ratio and seed."
    rows = [replace(row, cells=[c for c in row.cells if c.seed in seeds]) for row in sweep.rows]
    lost = [row for row in rows if scored_seeds(sweep, row) != seeds]
    overall = [(row, row_means(sweep, row).figures["all"]) for row in rows if row not in lost]
    ranked = sorted(((row, mean) for row, mean in overall if mean), key=lambda each: -each[1].mean)
    lines = [f"No best setting of {method} on dev: each has lost a run."]
    if ranked:
        best, mean = ranked[0]
        lines = [
            f"Best setting of {method} on dev: {_setting(sweep, best)}",
            f"AP50 over all classes is {figure_text(mean)} at {sweep.ratios_text}, n={len(seeds)}.",
        ]
        for second, _ in ranked[1:2]:
            lead = differences(sweep, second, best).figures["all"]
            lines.append(f"It leads {_setting(sweep, second)} by {figure_text(lead, signed=True)}.")
    lines += [f"Left out: {_setting(sweep, row)}, with {sweep.trouble(row)}." for row in lost]
    return "\n  ".join(lines)


def _setting(sweep: ResultTable, row: Series) -> str:
    return sweep.own_settings(row) or "the default"
