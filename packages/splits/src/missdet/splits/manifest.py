"""The stored record of a build: its rule, classes, image ids and fingerprints."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from missdet.splits.dataset import Dataset, join
from missdet.splits.errors import InputError, some
from missdet.splits.partition import Split
from missdet.splits.reading import read
from missdet.splits.relabelling import Relabelling
from missdet.splits.text import read_json

VERSION = 1
FILE_NAME = "manifest.json"
SETS = ("S1", "S2", "T1", "T2")


@dataclass(frozen=True)
class Domain:
    """Where the source, target or test set was read from, and its fingerprint once relabelled."""

    data: tuple[str, ...]
    fingerprint: str


@dataclass(frozen=True)
class SetRecord:
    """The image ids of S1, S2, T1 or T2, and the fingerprint of that subset."""

    fingerprint: str
    images: tuple[str, ...]


@dataclass(frozen=True)
class SplitRecord:
    """One split. In a `control`, T1 is a random draw, and may hold the missing classes."""

    missing_classes: tuple[str, ...]
    control: bool
    sets: dict[str, SetRecord]


@dataclass(frozen=True)
class Manifest:
    """`domains` has `source`, `target` and perhaps `test`; `splits` has names such as `miss20`."""

    rule: str
    seed: int
    classes: tuple[str, ...]
    relabelling: Relabelling
    domains: dict[str, Domain]
    splits: dict[str, SplitRecord]

    def dataset(self, domain: str, data: Sequence[str | Path] = ()) -> Dataset:
        """The `source`, `target` or `test` set, read again. Give `data` if it has moved."""
        if domain not in self.domains:
            raise InputError(f"The manifest has no {domain} set. It has {some(self.domains)}.")
        specs = data or self.domains[domain].data
        dataset = self.relabelling.apply(join(map(read, specs)))[0].keep_classes(self.classes)
        if dataset.fingerprint() != self.domains[domain].fingerprint:
            raise InputError(
                f"{some(specs)} is not the {domain} set that the manifest was built from: its "
                "annotations differ. Restore them, or build again."
            )
        return dataset

    def load(
        self, source: Sequence[str | Path] = (), target: Sequence[str | Path] = ()
    ) -> dict[str, Split]:
        """Every split by name, read again. Give `source` and `target` if the data has moved."""
        whole = {"S": self.dataset("source", source), "T": self.dataset("target", target)}
        splits = {}
        for name, record in self.splits.items():
            s1, s2, t1, t2 = (whole[part[0]].subset(record.sets[part].images) for part in SETS)
            splits[name] = Split(s1, s2, t1, t2, record.missing_classes)
        return splits

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each split's numbers of images and its missing classes, as `build --json` prints."""
        return {
            name: {
                **{part: len(record.sets[part].images) for part in SETS},
                "missing_classes": list(record.missing_classes),
                **({"control": True} if record.control else {}),
            }
            for name, record in self.splits.items()
        }

    def to_json(self) -> str:
        # `vars` in place of `asdict`, which copies every id one by one.
        return json.dumps({"version": VERSION, **vars(self)}, default=vars, indent=1) + "\n"


def read_manifest(path: str | Path) -> Manifest:
    """The manifest that `build` wrote, from its file or its folder."""
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    content = read_json(path)
    try:
        if content["version"] != VERSION:
            raise InputError(
                f"{path} has format version {content['version']!r}, and this missdet-splits reads "
                f"version {VERSION}. Upgrade it, or build again."
            )
        changes = content["relabelling"]
        kept = None if changes["classes"] is None else _names(changes["classes"])
        return Manifest(
            content["rule"],
            content["seed"],
            _names(content["classes"]),
            Relabelling(dict(changes["rename"]), kept, changes["drop_empty"]),
            {
                name: Domain(_names(domain["data"]), domain["fingerprint"])
                for name, domain in content["domains"].items()
            },
            {
                name: SplitRecord(
                    _names(record["missing_classes"]),
                    record["control"],
                    {part: _image_set(**record["sets"][part]) for part in SETS},
                )
                for name, record in content["splits"].items()
            },
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a whole manifest. Give one that `missdet-splits build` wrote."
        ) from None


def _image_set(fingerprint: str, images: object) -> SetRecord:
    return SetRecord(fingerprint, _names(images))


def _names(values: object) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError
    return tuple(values)
