"""What must not reach training or a board: test images, T2, and other pixels under a known name."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from missdet.splits import InputError

SMALL = 'extends = "demo"\nmethods.source-only.schedule.steps = 2\n'
BENCH = ("bench", "--methods", "source-only", "--matrix", "miss20")


def stage(tiny, methods="upper-bound", **options):
    return tiny.plan(methods, **options).stages["folder"].to_list()


def edit_track(tiny, old, new):
    tiny.track.write_text(tiny.track.read_text().replace(old, new))


def copy_of_test(tiny, part, scale=1, suffix="png", **options):
    original = tiny.root / "test" / "test00.png"
    size = round(64 * scale), round(32 * scale)
    Image.open(original).resize(size).save(tiny.root / part / f"copy.{suffix}", **options)
    xml = original.with_suffix(".xml").read_text()
    sized = xml.replace(">64</width", f">{size[0]}</width").replace(">32</hei", f">{size[1]}</hei")
    (tiny.root / part / "copy.xml").write_text(sized)


@pytest.mark.parametrize("part", ["source", "target"])
@pytest.mark.parametrize(
    "saving",
    [
        {"compress_level": 0},
        {"suffix": "jpg", "quality": 50},
        {"scale": 0.5},
        {"scale": 2.5, "suffix": "jpg"},
    ],
    ids=["saved again", "recompressed", "smaller", "larger"],
)
def test_a_near_copy_of_a_test_image_does_not_train(tiny, caplog, part, saving):
    before = stage(tiny)
    copy_of_test(tiny, part, **saving)
    assert stage(tiny) == before
    assert f"[{part}]: left out 'copy', also in test" in caplog.text
    edit_track(tiny, "classes =", 'near_copies = "keep"\nclasses =')
    assert stage(tiny) != before


def test_dev_may_not_be_test_and_loses_what_it_shares(tiny, missdet):
    tiny.track.write_text(tiny.track.read_text() + '[dev]\nfiles = ["test"]\n')
    with pytest.raises(InputError, match=r"Every image of \[dev\] is also in test"):
        tiny.plan()
    Path("dev").mkdir()
    for file in Path("target").glob("target1*"):
        shutil.move(file, "dev")
    copy_of_test(tiny, "dev", suffix="jpg")
    edit_track(tiny, '[dev]\nfiles = ["test"]', '[dev]\nfiles = ["dev"]')
    assert "[dev] 6 images" in missdet("data", "check", "tiny.toml")[1]


@pytest.mark.parametrize("part", ["dev", "target"])
def test_rendered_sets_with_one_seed_are_the_same_images(missdet, part):
    Path("own.toml").write_text(f"{SMALL}{part}.render = {{ seed = 4, images = 300 }}")
    assert f"Every image of [{part}]" in str(missdet("data", "check", "own.toml")[0])


@pytest.mark.parametrize(
    ("spelling", "everywhere", "message"),
    [
        ("Washer", True, 'rename = { "Washer" = "washer" }'),
        ("Washer", False, 'rename = { "Washer" = "washer" }'),
        ("washers", True, 'rename = { "washers" = "washer" }'),
        ("wahser", True, 'rename = { "wahser" = "washer" }'),
        ("wahser", False, 'rename = { "wahser" = "washer" }'),
        ("ring", True, "no box of 'washer', but has 'ring'"),
    ],
)
def test_a_missing_class_under_another_name_does_not_put_t2_into_t1(
    tiny, spelling, everywhere, message
):
    def relabel(images, name):
        for image in images:
            rows = tiny.objects[image]
            tiny.annotate(
                image, [(name if r[0] in ("3", "washer") else r[0], *r[1:]) for r in rows]
            )

    relabel(list(tiny.objects), "washer")
    edit_track(tiny, '"3"]', '"washer"]')
    edit_track(tiny, "[target]", '[target]\nother_classes = "background"')
    right = stage(tiny, "+joint")
    t2 = [i for i, rows in tiny.objects.items() if "target" in i.stem and "washer" in str(rows)]
    relabel(t2 if everywhere else t2[:1], spelling)
    with pytest.raises(InputError) as refused:
        tiny.plan("+joint")
    assert message in str(refused.value)
    edit_track(tiny, "[target]", f'[target]\nrename = {{ {spelling} = "washer" }}')
    assert stage(tiny, "+joint") == right
    edit_track(tiny, '= "washer" }', '= "other" }')
    assert stage(tiny, "+joint") != right


def test_a_class_that_one_of_the_targets_files_names_otherwise_is_noticed(tiny):
    (tiny.root / "more").mkdir()
    shutil.copy(tiny.root / "source/source00.png", image := tiny.root / "more/extra.png")
    tiny.annotate(image, [("three", 1, 1, 9, 9)])
    edit_track(tiny, '["target"]', '["target", "more"]\nother_classes = "background"')
    with pytest.raises(InputError, match=r"more has no box of .*'3', but has 'three'"):
        tiny.plan()


def test_runs_on_a_track_that_bench_now_refuses_still_open(tiny, missdet):
    """The release trained on such tracks."""
    edit_track(tiny, "[target]", '[target]\nother_classes = "background"\nrename = { 3 = "x" }')
    tiny.run()
    for image, rows in list(tiny.objects.items()):
        if "target" in image.stem:
            tiny.annotate(image, [("tree" if row[0] == "3" else row[0], *row[1:]) for row in rows])
    edit_track(tiny, 'rename = { 3 = "x" }', "")
    edit_track(tiny, "[test]", '[dev]\nlike = "test"\n[test]')
    with pytest.raises(InputError, match="but has 'tree'"):
        tiny.plan()
    assert missdet("submit", "out", "--authors=a")[0] == 0
    assert missdet("leaderboard", "verify", "--track", "tiny.toml")[0] == 0
    assert "counts.png" in missdet("report", "out", "--images", "1")[1]


PEEK = """
import gc, types
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings

@method(access="unlabelled", after=None)
def peek(run: Run, settings: Settings):
    picture = run.data.target.pictures[0]
    seen, waiting = set(), [run, picture.open()]
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type | types.ModuleType):
            seen.add(id(item))
            assert not (isinstance(item, str) and ".png" in item), item
            function = isinstance(item, types.FunctionType)
            waiting += (item.__closure__ or ()) if function else gc.get_referents(item)
    assert id(picture.digest) in seen
"""


def test_nothing_that_a_method_is_handed_holds_a_files_name(tiny, missdet):
    Path("peek.py").write_text(PEEK)
    assert tiny.run("peek.py")["status", "cause"].rows() == [("ok", None)]


@pytest.mark.parametrize("change", ["test.render.noise = [0, 0]", "source.render.noise = [5, 35]"])
def test_other_pixels_do_not_enter_a_built_in_board(missdet, change):
    Path("demo.toml").write_text(SMALL + change)
    assert missdet(*BENCH, "--track", "demo.toml")[0] == 0
    assert "its data is not the built-in one's" in str(missdet("submit", "runs", "--authors=a")[0])

    Path("demo.toml").rename("cleaner.toml")
    experiment = json.loads(next(Path("runs/cells").iterdir()).read_text())["experiment"]
    words = ("--track", "cleaner.toml", "--experiment", experiment)
    assert missdet("submit", "runs", "--authors=a", *words)[0] == 0
    assert missdet("leaderboard", "verify", "--track", "cleaner.toml")[0] == 0

    Path("leaderboard/entries/cleaner").rename("leaderboard/entries/demo")
    entry = json.loads((file := next(Path().glob("leaderboard/*/*/*/entry.json"))).read_text())
    file.write_text(json.dumps(entry | {"track": "demo"}))
    part = change.partition(".")[0]
    assert f"other images than the track's, in {part}" in missdet("leaderboard", "verify")[1]
    file.write_text(json.dumps(entry | {"track": "demo", "pixels": {}}))
    assert "does not state its images" in missdet("leaderboard", "verify")[1]


def test_a_name_that_differs_only_in_case_is_the_built_in_one(missdet):
    Path("Demo.toml").write_text(SMALL + "test.render.images = 8")
    missdet(*BENCH, "--track", "Demo.toml")
    assert "its data is not the built-in one's" in str(missdet("submit", "runs", "--authors=a")[0])


def test_other_settings_on_the_built_in_data_may_enter(missdet):
    Path("demo.toml").write_text(SMALL)
    missdet(*BENCH, "--track", "demo.toml")
    assert missdet("submit", "runs", "--authors=a")[0] == missdet("leaderboard", "verify")[0] == 0


@pytest.mark.parametrize("reduced", [False, True])
def test_test_files_that_change_after_a_run_are_noticed(tiny, missdet, reduced):
    edit_track(tiny, "[test]", f"[test]\nreduced = {str(reduced).lower()}")
    tiny.run()
    submit, verify = (
        ("submit", "out", "--authors=a"),
        ("leaderboard", "verify", "--track=tiny.toml"),
    )
    assert missdet(*submit)[0] == 0
    for file in Path("test").glob("*.png"):
        Image.open(file).resize((48, 24) if reduced else (64, 32)).save(file, compress_level=0)
    assert (missdet(*verify)[0] == 0) == reduced  # such a track allows other copies
    for file in Path("test").glob("*.png"):
        Image.open(file).point(lambda value: 255 - value).save(file)
    assert "scored on other test images" in str(missdet(*submit)[0])
    assert "other images than the track's, in test" in missdet(*verify)[1]


def test_an_export_of_other_pixels_does_not_enter(missdet):
    Path("clean.toml").write_text(SMALL + "test.render = { stripes = [0, 0], noise = [0, 0] }")
    missdet("data", "export", "clean.toml", "--out", "export")
    Path("found").mkdir()
    Path("found/miss20-seed0.json").write_text("[]")
    words = "--elsewhere export --track demo --name x --access source --detector d --pretraining p"
    refusal = missdet("submit", "found", "--authors=a", *words.split())[0]
    assert "has other images than the track" in str(refusal)
