import pytest

from missdet.evalkit import read_detections
from missdet.splits import Dataset, InputError

TRUTH = Dataset.build({"id": ["007", "my photo"]}, {}, ["light", "traffic_light"])
LINE = "007 0.9 1 2 30.5 40\n"


@pytest.mark.parametrize("name", ["traffic_light.txt", "comp4_det_test_traffic_light.txt"])
def test_devkit_pixels_become_continuous(tmp_path, name):
    (tmp_path / name).write_bytes(f"\ufeff{LINE}\r\nmy photo\t1e-2 5 5 6 6\r\n".encode())
    assert read_detections(tmp_path, TRUTH).rows() == [
        ("007", "traffic_light", 0.9, 0, 1, 30.5, 40),
        ("my photo", "traffic_light", 0.01, 4, 4, 6, 6),
    ]


def test_an_empty_file_holds_no_detections(tmp_path):
    (tmp_path / "light.txt").touch()
    assert read_detections(tmp_path, TRUTH).shape == (0, 7)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "not a file or folder of detections"),
        ({"flight.txt": LINE}, r"flight\.txt is not named for a class"),
        ({"light.txt": LINE, "old_light.txt": LINE}, "both hold 'light'"),
        ({"light.txt": "7 0.9 1 2 3 4"}, r"light\.txt: unknown image '7'"),
        ({"light.txt": LINE + "007 nan 1 2 3 4"}, r"light\.txt, line 2: 'nan'"),
        ({"light.txt": "007 1 2 3 4"}, r"light\.txt, line 1 has 5 columns"),
    ],
)
def test_mistakes_are_named(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_detections(tmp_path, TRUTH)
