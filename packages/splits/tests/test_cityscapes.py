import numpy as np
import pytest
from PIL import Image

from missdet.splits import InputError, read

FRAME = "ulm_000001_000019"


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def save_mask(root, mask, frame=FRAME):
    return save(root / f"gtFine/val/ulm/{frame}_gtFine_instanceIds.png", mask)


def test_instances_groups_and_empty_images(tmp_path):
    road = np.full((20, 40), 7, np.uint16)
    mask = road.copy()
    mask[2:6, 0:5] = mask[4:9, 12:15] = 26000  # one car, cut in two by something in front
    mask[10:20, 30:40] = 33001
    mask[0:3, 20:25] = 24
    mask[12:14, 3:6] = 29000  # a caravan is none of the eight classes
    save_mask(tmp_path, mask)
    save_mask(tmp_path, road, "ulm_000002_000019")
    dataset = read(f"{tmp_path}@val")
    assert [row[1:] for row in dataset.boxes.rows()] == [
        ("person", 20, 0, 25, 3, False, True),
        ("car", 0, 2, 15, 9, False, False),
        ("bicycle", 30, 10, 40, 20, False, False),
    ]
    assert (len(dataset), len(dataset.classes)) == (2, 8)


def test_extents_equal_those_of_every_pixel(tmp_path):
    rng = np.random.default_rng(0)
    mask = rng.integers(26000, 26100, (12, 9)).repeat(3, axis=1).astype(np.uint16)
    save_mask(tmp_path, mask)
    pixels = [np.nonzero(mask == value) for value in np.unique(mask)]
    expected = [(x.min(), y.min(), x.max() + 1, y.max() + 1) for y, x in pixels]
    assert read(f"{tmp_path}@val").boxes["x1", "y1", "x2", "y2"].rows() == expected


@pytest.mark.parametrize(
    ("split", "folder", "ending"),
    [
        ("val", "leftImg8bit", ""),
        ("val_foggy_0.02", "leftImg8bit_foggy", "_beta_0.02"),
        ("val_foggy_0.005", "leftImg8bit_foggy", "_beta_0.005"),
    ],
)
def test_each_density_has_its_own_images(tmp_path, split, folder, ending):
    save_mask(tmp_path, np.zeros((2, 4), np.uint16))
    pixels, stem = np.zeros((2, 4, 3), np.uint8), f"{FRAME}_{folder}{ending}"
    save(tmp_path / f"leftImg8bit_foggy/val/ulm/{FRAME}_leftImg8bit_foggy_beta_0.01.png", pixels)
    picture = save(tmp_path / folder / f"val/ulm/{stem}.png", pixels)
    assert read(f"{tmp_path}@{split}").images.rows() == [(stem, str(picture), 4, 2)]


@pytest.mark.parametrize(
    ("split", "cause"),
    [("test", "@val"), ("val_foggy", "0.02"), ("train", "gtFine/train"), ("val", "16-bit")],
)
def test_mistakes(tmp_path, split, cause):
    save_mask(tmp_path, np.zeros((2, 4), np.uint8))
    with pytest.raises(InputError, match=cause):
        read(f"{tmp_path}@{split}")
