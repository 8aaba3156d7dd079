import pytest

from missdet.splits import InputError
from missdet.splits.image_folders import find_images, read_images


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_an_id_is_a_stem_unless_stems_repeat(tmp_path):
    make(
        tmp_path,
        "a/1.jpg",
        "a/b/1.PNG",
        "a/b/2.jpg",
        "a/._2.jpg",
        "a/.git/3.jpg",
        "a/ours/4.jpg",
        "a/ours/mark",
    )
    (tmp_path / "a/b/up").symlink_to(tmp_path / "a")
    found = find_images([tmp_path / "a", tmp_path / "a/b/2.jpg"], skip="mark")
    assert {name: file.name for name, file in found.items()} == {
        "1": "1.jpg",
        "b/1": "1.PNG",
        "2": "2.jpg",
    }
    assert list(find_images([tmp_path / "a/ours"], skip="mark")) == ["4"]


@pytest.mark.parametrize("name", ["1.txt", "deep/er/labels.json", "boxes.CSV", "x/1.xml"])
def test_what_may_be_labels_is_never_passed_over(tmp_path, name):
    assert read_images(tmp_path) is None
    make(tmp_path, "1.jpg", "README.roboflow.txt", "LICENSE.txt", "Thumbs.db")
    assert read_images(tmp_path).images["id"].to_list() == ["1"]
    make(tmp_path, name)
    with pytest.raises(InputError, match="may hold labels"):
        read_images(tmp_path)
