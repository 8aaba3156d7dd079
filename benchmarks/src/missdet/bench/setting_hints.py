"""Which setting a user meant: by a name from another framework, a slip, or the wrong table."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import get_args

from missdet.adapters.settings import Augment, Schedule
from missdet.splits.spelling import same_word, slip_for

_USUAL_NAMES = {
    "rate": "lr lr0 base_lr learning_rate",
    "backbone_rate": "backbone_lr lr_backbone",
    "batch": "batch_size bs ims_per_batch",
    "steps": "epochs max_epochs num_epochs iters iterations max_iter max_steps num_steps",
    "optimiser": "optimizer optim opt",
    "accumulate": "accumulation accumulate_grad_batches gradient_accumulation_steps grad_accum",
    "weight_decay": "wd",
    "warmup": "warmup_steps warmup_iters warmup_epochs",
    "decay": "scheduler lr_scheduler lr_schedule",
    "clip": "grad_clip clip_grad max_norm max_grad_norm",
    "average": "ema ema_decay",
    "short": "imgsz img_size image_size min_size",
    "long": "max_size",
    "grey": "gray grayscale",
    "flip": "hflip fliplr",
    "threshold": "thresh score_thresh conf confidence",
    "weights": "pretrained checkpoint",
    "precision": "amp fp16 bf16 dtype",
}
_OURS = {usual: name for name, usuals in _USUAL_NAMES.items() for usual in usuals.split()}
TABLES: dict[str, type] = {"schedule": Schedule, "augment": Augment}
"""What these names hold, also where they are still plain tables, as in a track."""


def setting_paths(kind: type, prefix: str = "") -> list[str]:
    """Each field of a dataclass and of those within it, as in `schedule.rate`."""
    paths = []
    for field in fields(kind):
        paths.append(path := prefix + field.name.rstrip("_"))
        kinds = type(field.default), field.type, *get_args(field.type), TABLES.get(field.name)
        for inner in [each for each in kinds if is_dataclass(each) and each is not kind][:1]:
            assert isinstance(inner, type)
            paths += setting_paths(inner, f"{path}.")
    return paths


def hint(given: str, paths: Sequence[str]) -> str | None:
    """A question that names those of the `paths` that `given` may stand for."""
    table, _, word = given.rpartition(".")
    beside = [path for path in paths if path.rpartition(".")[0] == table]
    if not (meant := _meant(word, beside) or _meant(word, paths)):
        return None
    question = f"Did you mean {' or '.join(map(repr, meant[:3]))}?"
    if "epoch" in word.lower() and "epoch" not in meant[0]:
        return f"{question} It counts updates, not epochs."
    return question


def _meant(word: str, paths: Sequence[str]) -> list[str]:
    """By the surest likeness that finds any, the shallowest of those."""
    names = list(dict.fromkeys(map(_last, paths)))
    usual = _OURS.get(same_word(word, _OURS) or "")
    by_epochs = [name for name in names if "epoch" in word.lower() and "epoch" in name]
    likenesses: Iterable[Sequence[str | None]] = (
        [same_word(word, names)],
        by_epochs,
        [usual],
        [slip_for(word, names)],
        [name for name in names if word in name.split("_")],
    )
    for alike in likenesses:
        if found := [path for path in paths if _last(path) in alike]:
            depth = min(path.count(".") for path in found)
            return [path for path in found if path.count(".") == depth]
    return []


def _last(path: str) -> str:
    return path.rpartition(".")[2]
