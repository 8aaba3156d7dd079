"""What a method can reach: the benchmark's numbers mean nothing unless these hold."""

import gc
import shutil
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

from missdet.adapters import imagesets
from missdet.adapters.errors import AccessError
from missdet.bench.data import samples
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.worker import execute

CHAINS = [chain.name for chain in parse_chains("all", "unbiased-teacher")]


def images_of(tiny, part):
    return {image for image in tiny.objects if image.parent.name == part}


def t2_of(tiny):
    return {i for i in images_of(tiny, "target") if any(row[0] == "3" for row in tiny.objects[i])}


def reachable_files(start):
    """Every image whose digest is among the objects that `start` refers to, closures included."""
    seen, waiting, found = set(), [start], set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | ModuleType):
            continue
        seen.add(id(item))
        if isinstance(item, str) and item in samples._paths:
            found.add(Path(samples._paths[item]))
        is_function = isinstance(item, FunctionType)
        waiting += (item.__closure__ or ()) if is_function else gc.get_referents(item)
    return found


@pytest.fixture
def trained(monkeypatch):
    """For each stage that trains: its method's name, its run, and the files that it opened."""
    stages, opened, train, load = [], set(), execute.train, samples.load_image

    def watched(stage, *rest):
        opened.clear()
        imagesets.forget_decoded()
        run = train(stage, *rest)
        stages.append((stage.method.name, run, set(opened)))
        return run

    monkeypatch.setattr(samples, "load_image", lambda path: opened.add(Path(path)) or load(path))
    monkeypatch.setattr(execute, "train", watched)
    return stages


@pytest.mark.parametrize("chain", CHAINS)
def test_only_the_upper_bound_reaches_t2_and_nothing_reaches_test(tiny, trained, chain):
    assert tiny.run(chain)["status"].to_list() == ["ok"]
    t2 = t2_of(tiny)
    assert t2
    assert trained[-1][0] == chain.split("+")[-1]
    for method, run, opened in trained:
        reachable = reachable_files(run)
        assert opened
        assert opened <= reachable
        assert not reachable & images_of(tiny, "test")
        assert reachable & t2 == (t2 if method == "upper-bound" else set())


def test_each_access_gets_what_it_declares(tiny, trained):
    tiny.run("unbiased-teacher+joint")
    source, unlabelled, labelled = (run.data for _, run, _ in trained)
    for data, names in (source, "target s1 s2 missing"), (unlabelled, "s1 s2 missing"):
        for name in names.split():
            with pytest.raises(AccessError, match=name):
                getattr(data, name)
    with pytest.raises(AccessError):
        _ = unlabelled.target.objects
    assert len(unlabelled.target) == len(labelled.target) == 16 - len(t2_of(tiny))
    assert len(labelled.s1) + len(labelled.s2) == len(source.source) == 12
    assert len(labelled.s2) == 6
    assert labelled.missing == (3,)
    assert all(3 in objects.labels for objects in labelled.s2.objects)
    assert not any(3 in objects.labels for objects in labelled.target.objects)
    assert "target0" not in repr(unlabelled.target.pictures) + repr(
        unlabelled.target.pictures[0].open
    )


def test_scrambling_t1s_labels_changes_only_methods_that_declare_them(tiny):
    rows = ",".join(c.name for c in parse_chains("all", "source-only") if c.access == "unlabelled")

    def weights(out):
        stages = tiny.run(f"{rows},+joint", out=out)["stage"]
        return [(out / "stages" / stage / "weights.safetensors").read_bytes() for stage in stages]

    before = weights(tiny.root / "before")
    for image in images_of(tiny, "target") - t2_of(tiny):
        moved = [
            (str((int(c) + 1) % 3), 64 - x2, y1, 64 - x1, y2)
            for c, x1, y1, x2, y2 in tiny.objects[image]
        ]
        tiny.annotate(image, moved)
    after = weights(tiny.root / "after")
    assert len(before) > 1
    assert [a == b for a, b in zip(before, after, strict=True)] == [True] * (len(before) - 1) + [
        False
    ]


def test_a_test_image_copied_into_training_is_left_out(tiny, trained, caplog):
    for part in "source", "target":
        for suffix in ".png", ".xml":
            shutil.copy(tiny.root / "test" / f"test00{suffix}", tiny.root / part / f"copy{suffix}")
    tiny.run("upper-bound")
    assert not any(file.stem == "copy" for _, run, _ in trained for file in reachable_files(run))
    assert caplog.text.count("left out 'copy'") == 2
