"""Average precision over all, kept and missing classes, with intervals, tables and figures."""

from typing import TYPE_CHECKING

from missdet.evalkit.protocols import PROTOCOLS
from missdet.splits.lazy import lazy_exports

if TYPE_CHECKING:
    from missdet.evalkit.accumulator import Accumulator
    from missdet.evalkit.charts import plot_counts, plot_curves, plot_fates
    from missdet.evalkit.counts import class_counts, named_sets
    from missdet.evalkit.curves import precision_recall
    from missdet.evalkit.detections import read_detections
    from missdet.evalkit.drawing import draw_detections
    from missdet.evalkit.fates import box_fates, fate_counts
    from missdet.evalkit.figures import save_figure
    from missdet.evalkit.intervals import Draws, Estimate
    from missdet.evalkit.resampling import bootstrap, compare
    from missdet.evalkit.score_tables import score_record, score_table
    from missdet.evalkit.scores import Scores, score
    from missdet.evalkit.tables import format_table, write_table
else:
    __getattr__ = lazy_exports(
        __name__,
        accumulator=["Accumulator"],
        charts=["plot_counts", "plot_curves", "plot_fates"],
        counts=["class_counts", "named_sets"],
        curves=["precision_recall"],
        detections=["read_detections"],
        drawing=["draw_detections"],
        fates=["box_fates", "fate_counts"],
        figures=["save_figure"],
        intervals=["Draws", "Estimate"],
        resampling=["bootstrap", "compare"],
        score_tables=["score_record", "score_table"],
        scores=["Scores", "score"],
        tables=["format_table", "write_table"],
    )

__all__ = [
    "PROTOCOLS",
    "Accumulator",
    "Draws",
    "Estimate",
    "Scores",
    "bootstrap",
    "box_fates",
    "class_counts",
    "compare",
    "draw_detections",
    "fate_counts",
    "format_table",
    "named_sets",
    "plot_counts",
    "plot_curves",
    "plot_fates",
    "precision_recall",
    "read_detections",
    "save_figure",
    "score",
    "score_record",
    "score_table",
    "write_table",
]
