import pytest
from PIL import Image

from missdet.splits import InputError, check, missing_classes, read, split


@pytest.fixture
def root(tmp_path):
    for folder, stems in {
        "052.crab-101": ["052p_0001", "052a_0005"],
        "105.horse": ["105a_0002"],
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / "gt_bb").mkdir(exist_ok=True)
        for shade, stem in enumerate(stems):
            Image.new("L", (40 + shade, 30)).save(tmp_path / folder / f"{stem}.jpg")
        rows = "".join(f"{stem}.jpg 1 5 20 10\n" for stem in stems)
        (tmp_path / "gt_bb" / f"{folder[:3]}.txt").write_text(rows)
    return tmp_path


def test_every_split_has_all_classes_and_boxes_count_from_1(root):
    art = read(f"{root}@art-train")
    assert art.classes == ("crab", "horse")
    assert art.boxes.row(0)[:6] == ("105a_0002", "horse", 0, 4, 20, 14)
    assert [len(read(f"{root}@{name}")) for name in ("photos", "art-dev", "art-test")] == [1, 0, 1]
    Image.new("L", (9, 9)).save(root / "105.horse/105a_0003.jpg")
    assert len(check(str(root)).problems["image without annotation"]) == 1


def test_damage_is_named(root):
    with pytest.raises(InputError, match="no split 'art'"):
        read(f"{root}@art")
    (root / "gt_bb/105.txt").write_text("105a_0002.jpg 1 5 20\n")
    with pytest.raises(InputError, match=r"105\.txt, line 1"):
        read(root)
    (root / "gt_bb/105.txt").write_text("")
    with pytest.raises(InputError, match="is empty"):
        read(root)
    (root / "gt_bb/105.txt").unlink()
    with pytest.raises(InputError, match=r"needs both gt_bb/105\.txt"):
        read(root)


@pytest.mark.realdata
def test_the_published_counts(data_root):
    sets = [
        read(f"{data_root}/PhotoArt50@{n}") for n in ("photos", "art-train", "art-dev", "art-test")
    ]
    assert [len(each) for each in sets] == [2676, 1098, 538, 1063]
    assert [len(each.boxes) for each in sets] == [2820, 1174, 584, 1125]
    splits = [split(*sets[:2], missing_classes(sets[0].classes, r)) for r in range(10, 60, 10)]
    assert [len(each.t1) for each in splits] == [983, 873, 763, 664, 555]
