from dataclasses import replace

import pytest

from missdet.bench.config import fill
from missdet.bench.data.sets import load_parts
from missdet.bench.methods.catalogue import built_in
from missdet.bench.methods.loading import load_method
from missdet.bench.synthetic import glyphs
from missdet.bench.tracks.track import FOLDER, load_track
from missdet.splits import InputError, missing_classes, split


@pytest.mark.parametrize("name", [file.stem for file in FOLDER.glob("*.toml")])
def test_every_track_has_valid_settings_for_every_method(name):
    track = load_track(name)
    assert set(track.methods) <= set(built_in())
    for method in built_in().values():
        assert fill(load_method(method)[1], track.settings(method.name, {}), name).schedule.steps


@pytest.mark.realdata
def test_the_plates_counts(data_root, tmp_path):
    sets = {k: v.dataset for k, v in load_parts(load_track("plates"), data_root, tmp_path).items()}
    assert [len(sets[name]) for name in ("target", "dev", "test")] == [1778, 196, 368]
    expected = {10: 1302, 20: 888, 30: 563, 40: 309, 50: 164}
    for ratio, count in expected.items():
        missing = missing_classes(sets["source"].classes, ratio)
        assert "".join(missing) == "HJKLMNPRSTVWXYZ"[-3 * ratio // 10 :]
        assert len(split(sets["source"], sets["target"], missing).t1) == count


def test_rendered_annotations_are_the_same_on_every_machine(tmp_path):
    test = load_parts(load_track("demo"), None, tmp_path)["test"].dataset
    assert test.fingerprint().startswith("5fbe06d4aab89095")


def test_ink_stays_inside_its_boxes_and_reaches_their_height():
    recipe = glyphs.Glyphs(
        images=9,
        seed=0,
        size=(80, 30),
        count=(1, 4),
        height=(14, 28),
        aspect=(0.5, 0.9),
        ground=(255, 255),
    )
    for image in range(recipe.images):
        ink = glyphs.paint(recipe, tuple("1W8"), image).convert("L").point(lambda v: 255 - v)
        for _, *box in glyphs.layout(recipe, tuple("1W8"), image):
            assert ink.crop(box).getbbox()[1::2] == (0, box[3] - box[1])
            ink.paste(0, box)
        assert ink.getbbox() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "demo"\nprotocl = "voc07"', "no setting 'protocl'"),
        ('extends = "demo"\nprotocol = "voc7"', "protocol must be one of"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "demo"\n[dev]\nlike = "dev"', "cannot be like 'dev'"),
        ('extends = "voc-toon"\n[test]\nspan = [0, 9]', "counted from 1"),
        ('extends = "demo"\n[test]\ncartoon = true', "are for `files`"),
        ('extends = "demo"\nclasses = ["1", "1"]', "a class twice"),
        ("classes = [", "not UTF-8 TOML"),
        ("", "source: Field required"),
    ],
)
def test_a_bad_track_file_names_its_fault(tmp_path, text, message):
    (file := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_track(str(file))


def test_a_track_saved_on_windows_reads_the_same(tmp_path):
    text = (FOLDER / "demo.toml").read_text()
    (file := tmp_path / "demo.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    demo = load_track("demo")  # only a built-in track sets some methods' tables apart
    whole = replace(demo, methods=demo.methods | demo.for_built_in, for_built_in={})
    assert load_track(str(file)) == whole


def test_changes_for_one_detector_reach_no_other(tmp_path):
    text = 'extends = "voc-watercolor"\ndetector.name = "plain"\n[with.plain.schedule]\nsteps = 7'
    (file := tmp_path / "mine.toml").write_text(text)
    assert load_track(str(file)).detector == {"name": "plain"}
    assert load_track(str(file)).schedule == load_track(str(file), "plain").schedule == {"steps": 7}
    assert load_track(str(file), "vgg16").schedule == {}
