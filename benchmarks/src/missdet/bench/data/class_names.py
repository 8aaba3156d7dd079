"""Refusing a track's class that a set has under another name, which would put T2 into T1."""

from missdet.bench.data.annotations import Lists
from missdet.bench.tracks.track import Track
from missdet.splits import InputError, join
from missdet.splits.audit import misspelt_classes
from missdet.splits.errors import some


def refuse_hidden_classes(track: Track, lists: Lists) -> None:
    """Names that the source uses too, or that `rename` gives, are meant as other classes."""
    classes, in_source = track.classes, set[str]()
    for name, part in track.parts.items():
        files = {file: lists.read(file).rename(part.rename) for file in part.files}
        if not files:
            continue
        whole = join(files.values())
        classes = classes or whole.classes
        meant = {*classes, *in_source, *part.rename.values()}
        if name == "source":
            in_source = set(whole.classes)
        for label, own in misspelt_classes(whole, classes).items():
            if label not in meant:
                raise InputError(
                    f"[{name}] has the class '{label}', and the track has '{own}'. If they are "
                    f'one, write rename = {{ "{label}" = "{own}" }}; if not, rename it to "other".'
                )
        if name == "target" and part.other_classes == "background":
            labels = {file: set(dataset.boxes["label"]) for file, dataset in files.items()}
            _refuse_stand_ins(labels, classes, meant)


def _refuse_stand_ins(
    labels: dict[str, set[str]], classes: tuple[str, ...], meant: set[str]
) -> None:
    """A name that never occurs in one file with some class may be that file's word for it."""
    for file, used in labels.items():
        for label in sorted(used - meant):
            beside = set().union(*(each for each in labels.values() if label in each))
            if lacking := [own for own in classes if own not in beside]:
                raise InputError(
                    f"[target]: {file} has no box of {some(lacking)}, but has '{label}', which "
                    'would become background. `rename` it to the class that it is, or to "other".'
                )
