import json
import os
from pathlib import Path

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not os.environ.get("MISSDET_DATA"):
        pytest.skip("MISSDET_DATA does not name a folder of real data sets")


@pytest.fixture(scope="session")
def data_root():
    """The folder of real data sets, for tests marked `realdata`."""
    return Path(os.environ["MISSDET_DATA"])


TINY_TRACK = """
extends = "demo"
classes = ["0", "1", "2", "3"]

[source]
files = ["source"]
[target]
files = ["target"]
[test]
files = ["test"]

# `--set schedule.steps` reaches no translator, labeller or adaptor.
[methods.domain-transfer]
translation = { steps = 2, batch = 4 }
[methods.htcn]
translation = { steps = 2, batch = 4 }
[methods.dino-teacher]
labelling = { steps = 2, batch = 2 }
zoom = 1
labeller = VIT
aligner = VIT
[methods.infill]
translation = { steps = 2, batch = 4 }

# A detector of two steps is unsure of every box and fits few, so the adaptors take them all.
[methods.d-adapt]
rounds = 2
category = { schedule = { steps = 2, batch = 4 }, ignored_scores = [0, 0] }
[methods.d-adapt.box]
pretraining = { steps = 2, batch = 4 }
schedule = { steps = 2, batch = 4 }
least_iou = 0.1
"""


class Tiny:
    """A track of a few VOC files in a folder of its own, with every schedule cut to two steps."""

    def __init__(self, root, vit):
        from missdet.bench.synthetic import glyphs

        self.root, self.track, self.out = root, root / "tiny.toml", root / "out"
        self.track.write_text(TINY_TRACK.replace("VIT", json.dumps(vit)))
        self.objects = {}
        for part, count, seed in ("source", 12, 3), ("target", 16, 1), ("test", 6, 2):
            recipe = glyphs.Glyphs(
                images=count,
                seed=seed,
                size=(64, 32),
                count=(1, 2),
                height=(16, 24),
                aspect=(0.6, 0.8),
            )
            (root / part).mkdir()
            for image in range(count):
                file = root / part / f"{part}{image:02}.png"
                glyphs.paint(recipe, tuple("0123"), image).save(file)
                self.annotate(file, glyphs.layout(recipe, tuple("0123"), image))

    def annotate(self, image, objects):
        """Write an image's XML from (class, x1, y1, x2, y2) rows."""
        self.objects[image] = objects
        xml = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for name, x1, y1, x2, y2 in objects
        )
        size = "<size><width>64</width><height>32</height></size>"
        image.with_suffix(".xml").write_text(f"<annotation>{size}{xml}</annotation>")

    def request(self, methods="source-only", changes=(), **options):
        from missdet.bench.plan import Request

        short = ["schedule.steps=2", "schedule.batch=4", "schedule.warmup=0", *changes]
        options = {"matrix": "miss25", "data": self.root, "out": self.out} | options
        return Request(track=str(self.track), methods=methods, changes=short, **options)

    def run(self, *args, **options):
        from missdet.bench.matrix import run_matrix

        return run_matrix(self.request(*args, **options))

    def plan(self, *args, **options):
        from missdet.bench.matrix import plan_matrix

        return plan_matrix(self.request(*args, **options))


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """The name of a small ViT with random weights, which needs no download."""
    import timm
    from safetensors.torch import save_file

    folder, network = tmp_path_factory.mktemp("vit"), timm.create_model("test_vit")
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_vit", "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


@pytest.fixture
def tiny(tmp_path, tiny_vit):
    return Tiny(tmp_path, tiny_vit)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests' thumbnails stay out of the user's cache. Hub models stay where they are."""
    hub = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(hub)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
