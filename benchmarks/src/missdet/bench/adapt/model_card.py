"""An adaptation in words: for the terminal before and after it, and as the folder's README."""

from collections.abc import Sequence

import polars as pl

from missdet.bench.adapt.outcome import Outcome, Tested
from missdet.bench.adapt.rehearsal import Rehearsed
from missdet.evalkit import Estimate, format_table

EXAMPLE_SCORE = 0.5
WHAT_LABELS_GAIN = (
    "With boxes on target images, adapt would train +infill and estimate its gain. In the "
    "benchmark, such labels add {plates} points of AP50 to the best method without them on plates, "
    "and {voc-toon} on voc-toon."
)
LABEL_GAINS = {"plates": 10, "voc-toon": 2}
"""The leaderboard's, for all classes at miss20. A test compares them with its tables."""


def plan_lines(outcome: Outcome) -> dict[str, str]:
    """What was found in the data and chosen for it, by subject."""
    detector, lines = outcome.settings["detector"], {}
    for name, counts in outcome.sets.items():
        boxes = [count for count in counts.boxes.values() if count]
        labels = f"{sum(boxes):,} boxes of {len(boxes)} classes" if boxes else "no labels"
        lines[name.title()] = f"{counts.images:,} images, {labels}"
    unknown = "none" if outcome.labelled else "not known without labels"
    lines["Missing classes"] = ", ".join(outcome.missing_classes) or unknown
    lines["Detector"] = outcome.detector
    lines["Image size"] = "a short side of {test_short}, a long one of at most {long}".format(
        **detector["sizing"]
    )
    if "anchor_sizes" in detector:
        sizes, ratios = (_numbers(detector[f"anchor_{key}"]) for key in ("sizes", "ratios"))
        lines["Anchors"] = f"{sizes} pixels, with height over width {ratios}"
    lines["Flips"] = f"no, since {outcome.why_no_flips}" if outcome.why_no_flips else "yes"
    lines["Method"] = outcome.method or f"the best of {'; '.join(outcome.candidates)}"
    lines["Schedule"] = "; ".join(
        "{name}, {steps:,} steps of {batch} images".format(name=name, **table["schedule"])
        for name, table in outcome.settings.items()
        if name not in ("detector", "augment")
    )
    folds = "; then without ".join(", ".join(classes) for classes in outcome.folds)
    lines["Rehearsal"] = f"without {folds}" if folds else f"none, since {outcome.why_no_rehearsal}"
    return lines


def _numbers(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def findings(outcome: Outcome, style: str) -> list[str]:
    """Paragraphs, and tables in one of evalkit's styles."""
    blocks = _rehearsal(outcome.rehearsal, style) if outcome.rehearsal else []
    if outcome.test:
        blocks += [
            f"On the test set, AP50 in percent by {outcome.protocol}, with 95% intervals over its "
            "images. Before is the detector trained on the source alone.",
            _test_table(outcome.test, style),
        ]
    if not outcome.labelled:
        blocks.append(WHAT_LABELS_GAIN.format_map(LABEL_GAINS))
    return blocks


def _rehearsal(candidates: list[Rehearsed], style: str) -> list[str]:
    chosen = candidates[0]
    rows = [
        (each.method, str(each.before), str(each.after), _signed(each.gain)) for each in candidates
    ]
    return [
        f"Expected AP50 on the missing classes, in percent with 95% intervals. It comes from "
        f"{len(chosen.per_class)} kept classes that were treated as missing, and holds as far as "
        "the missing ones are like those.",
        _table(rows, ["Method", "Source only", "Adapted", "Gain"], style),
    ]


def _test_table(test: Tested, style: str) -> str:
    rows = [
        (name, str(test.before[name]), str(test.after[name]), _signed(gain))
        for name, gain in test.gain.items()
        if gain and (name == "all" or test.gain["missing"])
    ]
    return _table(rows, ["Classes", "Before", "After", "Gain"], style)


def _signed(gain: Estimate) -> str:
    return f"{gain.value:+z.1f} [{gain.low:+z.1f}, {gain.high:+z.1f}]"


def _table(rows: Sequence[Sequence[str]], names: list[str], style: str) -> str:
    return format_table(pl.DataFrame(rows, names, orient="row"), style).rstrip()


def _class_table(outcome: Outcome) -> str:
    columns: dict[str, list[object]] = {"Class": list(outcome.classes)}
    columns["Missing"] = ["yes" * (name in outcome.missing_classes) for name in outcome.classes]
    for title, counts in outcome.sets.items():
        columns[f"{title.title()} boxes"] = [counts.boxes[name] for name in outcome.classes]
    scored = {
        "Rehearsed": outcome.rehearsal[0].per_class if outcome.rehearsal else {},
        "Test": outcome.test.per_class if outcome.test else {},
    }
    for title, pairs in scored.items():
        if pairs:
            columns[f"{title} AP50"] = [
                "{:.1f} to {:.1f}".format(*pairs[name]) if name in pairs else ""
                for name in outcome.classes
            ]
    return format_table(pl.DataFrame(columns)).rstrip()


def model_card(outcome: Outcome, pictures: list[str]) -> str:
    shown = "test images" if outcome.test else "target images, which it has trained on"
    facts = list(plan_lines(outcome).items())
    blocks = [
        f"# A detector of {len(outcome.classes)} classes, from `missdet adapt`",
        _table(facts, ["Trained with", " "], "markdown"),
        "## Scores",
        *(
            findings(outcome, "markdown")
            or ["It has not been scored. `--test` names a set to score it on."]
        ),
        "## Use",
        "```python\nfrom missdet.detectors.trained import load\n\n"
        'boxes, scores, labels = load("THIS_FOLDER")(image)\n```',
        "```sh\nmissdet predict THIS_FOLDER photos\n"
        "missdet export THIS_FOLDER --to onnx --out model.onnx\n```",
        "`labels` count from 0 in `classes.txt`. `adapt.json` has every setting and figure. `runs` "
        "only lets the command go on where it was, and can be deleted.",
        "## Classes",
        _class_table(outcome),
        "## Examples",
        f"Detections with a score from {EXAMPLE_SCORE}, on {shown}.",
        "\n".join(f"![Example {number}]({name})" for number, name in enumerate(pictures, 1)),
    ]
    return "\n\n".join(blocks) + "\n"
