"""How often the interval of a mean over ratios holds the true figure, where that is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from missdet.bench.leaderboard.entry import DRAWS
from missdet.bench.leaderboard.scoring import Measured
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.means import GROUPS, differences, row_means
from missdet.bench.report.rows import ResultTable
from missdet.evalkit import Draws, Scores

CLASSES = list("abcdefghij")
RATIOS = {10 * count: tuple(CLASSES[-count:]) for count in range(1, 6)}
TRIALS, SEEDS = 400, 3


def made_up_row(random, level, images, seeds, shared):
    """AP is `level`, plus errors of the test images and of each seed that all ratios share.

    `images` [1 + DRAWS, classes] has the test set's error, then each resample's.
    """
    cells = []
    for seed in range(SEEDS):
        for gone in RATIOS.values():
            own = level + shared * seeds[seed] + random.normal(0, 0.5, len(CLASSES)) + images[0]
            per_class = {name: {"AP50": ap} for name, ap in zip(CLASSES, own, strict=True)}
            scores, boxes = Scores("voc10", per_class), dict.fromkeys(CLASSES, 500)
            draws = Draws(scores, {"AP50": own + images[1:]}, "the same", boxes)
            cells.append(
                SimpleNamespace(
                    seed=seed,
                    status="ok",
                    missing_classes=gone,
                    per_class=per_class,
                    measured=Measured(scores, draws),
                )
            )
    return Series(None, cells)


@pytest.mark.parametrize(("of_images", "of_seeds"), [(4, 0.1), (3, 1), (0.5, 3)])
def test_nineteen_of_twenty_intervals_hold_the_truth(of_images, of_seeds):
    random, held = np.random.default_rng(0), []
    measurer, missing = SimpleNamespace(measured=lambda cell: cell.measured), GROUPS["missing"]
    for _ in range(TRIALS):
        # The candidate grows from the baseline, so it has that one's errors and some of its own.
        images = random.normal(0, of_images, (2, 1 + DRAWS, len(CLASSES))).cumsum(0)
        seeds = random.normal(0, 1, (2, SEEDS)).cumsum(0)
        base = made_up_row(random, 50, images[0], seeds[0], of_seeds)
        row = made_up_row(random, 53, images[1], seeds[1], of_seeds)
        table = ResultTable([base, row], RATIOS, measurer)
        mean = row_means(table, row, {"": missing}).figures[""]
        change = differences(table, base, row, {"": missing}).figures[""]
        held.append([mean.low <= 53 <= mean.high, change.low <= 3 <= change.high])
    print(covered := np.mean(held, 0))
    assert all(0.92 <= share <= 0.99 for share in covered)
