"""The same two detections, in every format and as people save it."""

import json
from dataclasses import replace

import polars as pl
import pytest

from missdet.evalkit import read_detections, score, table_files
from missdet.splits import Dataset, InputError

TRUTH = Dataset.build(
    {"id": ["007", "café 1"], "width": [100, 200], "height": [50, 100]},
    {"image": ["007"], "label": ["cat"], "x1": [10], "y1": [5], "x2": [30], "y2": [25]},
    ["cat", "crème egg"],
)
ROWS = [("007", "cat", 0.5, 10, 5, 30, 25), ("café 1", "crème egg", 0.25, 0, 0, 100, 50)]
HEADER = "image,label,score,x1,y1,x2,y2\n"
CSV = HEADER + "007,cat,0.5,10,5,30,25\ncafé 1,crème egg,0.25,0,0,100,50\n"
YOLO = {"007.txt": "0 0.2 0.3 0.2 0.4 0.5\n", "café 1.txt": "1 0.25 0.25 0.5 0.5 0.25\n"}


def results(*ids):
    return json.dumps(
        [
            {"image_id": i, "category_id": c, "bbox": [x, y, right - x, low - y], "score": score}
            for (i, c), (_, _, score, x, y, right, low) in zip(ids, ROWS, strict=False)
        ]
    )


def load(folder, files, truth=TRUTH):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_detections(folder if name.lower().endswith(".txt") else folder / name, truth)


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"d.csv": CSV},
        {"d.CSV": CSV.replace(HEADER, HEADER.upper()).replace(",", " , ") + ",,,,,,\n\n"},
        {"d.csv": CSV.replace(",", ";").replace(".", ",")},
        {"d.csv": CSV.replace("crème egg", '"cre\u0300me  egg"')},
        {"d.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CSV.splitlines()))},
        {"d.tsv": CSV.replace(",", "\t")},
        {"d.json": results((1, 1), (2.0, "2"))},
        {"d.json": results((7, "cat"), ("café 1", "crème egg"))},
        {"cat.txt": "007 0.5 11 6 30 25\n", "det_crème egg.TXT": "café 1 0.25 1 1 100 50\n"},
        YOLO,
        {f"labels/{name}": text for name, text in YOLO.items()},
        YOLO | {"007.txt": "0 0.1 0.1 0.3 0.1 0.2 0.5 0.5\n"},
        {
            "classes.txt": "crème egg\ncat\n",
            "007.txt": "1 0.2 0.3 0.2 0.4 0.5\n",
            "café 1.txt": "0 0.25 0.25 0.5 0.5 0.25\n",
        },
    ],
)
def test_every_form_gives_the_same_table(tmp_path, files, windows):
    if windows:
        files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    assert load(tmp_path, files).rows() == [pytest.approx(row) for row in ROWS]


def test_parquet(tmp_path, make, monkeypatch):
    table = make.detections(ROWS).cast({"label": pl.Categorical, "score": pl.Float32})
    table.with_row_index().write_parquet(tmp_path / "d[1].parquet")
    assert read_detections(tmp_path / "d[1].parquet", TRUTH).rows() == ROWS
    monkeypatch.setattr(table_files, "MOST_ROWS", 1)
    with pytest.raises(InputError, match="over 1 rows"):
        read_detections(tmp_path / "d[1].parquet", TRUTH)


def test_results_use_a_coco_files_own_ids(tmp_path):
    ids = {"image_ids": {"007": 0, "café 1": 7}, "category_ids": {"cat": 90, "crème egg": 10**20}}
    files = {"d.json": results((0, 90), (7, 10**20))}
    assert load(tmp_path, files, replace(TRUTH, **ids)).rows() == ROWS


@pytest.mark.parametrize(
    "files", [{"d.json": "[]"}, {"d.csv": ""}, {"d.csv": HEADER}, {"007.txt": ""}, {"cat.txt": ""}]
)
def test_empty_scores_zero(tmp_path, files, caplog):
    assert score(TRUTH, load(tmp_path, files)).mean() == 0
    assert "holds no detections" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d.csv": CSV.replace("007", "8")}, r"d\.csv: unknown image '8'"),
        ({"d.csv": CSV.replace("cat", "Cat")}, r"d\.csv: unknown class 'Cat'"),
        ({"d.csv": CSV.replace("\ncafé", "\n\ncafé").replace("0.25", "NaN")}, "line 4: score"),
        ({"d.csv": CSV.replace("x2", "width")}, "no column 'x2'"),
        ({"d.csv": CSV.replace("y2", "y2,score")}, "more than one column 'score'"),
        ({"d.csv": "My run\n" + CSV}, "Make its first line the header"),
        ({"d.csv": CSV + "007,cat,1,1,2,3,4,5"}, "cannot be read as CSV"),
        ({"d.csv": CSV.encode("cp1252")}, "Save it as UTF-8"),
        ({"d.parquet": CSV}, "cannot be read as Parquet"),
        ({"d.json": results((9, 1))}, "unknown image_id '9'"),
        ({"d.json": results((1, 0))}, r"unknown category_id '0'.*1 for 'cat'"),
        ({"d.json": results((1, 1)).replace("0.5", "NaN")}, "score is nan"),
        ({"d.json": '[{"image_id": 1}]'}, "result 0 is"),
        ({"d.json": '{"images": []}'}, "not the ground truth"),
        ({"d.json": "[" * 200_000}, "nested too deeply"),
        (YOLO | {"8.txt": ""}, r"8\.txt: unknown image '8'"),
        ({"007.txt": "0 0.2 0.3 0.2 0.4"}, "line 1 has 5 columns.*save_conf"),
        ({"007.txt": "2 0.2 0.3 0.2 0.4 1"}, "class 2 has no name"),
        ({"007.txt": "0 20 15 20 20 1"}, "in pixels"),
        ({"007.txt": "0 0.2 0.3 0.2 0.4 nan"}, "line 1: 'nan'"),
        ({"d.pkl": ""}, r"ends with \.json"),
    ],
)
def test_mistakes_are_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, files)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d.json": results((1, 1))}, "could be a name, or a number"),
        ({"1.txt": "0 0.5 0.5 0.5 0.5 1"}, "could name images or classes"),
        ({"2.txt": "0 0.5 0.5 0.5 0.5 1"}, "size is unknown"),
    ],
)
def test_nothing_is_guessed(tmp_path, make, files, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, files, make.truth([], ids="012", classes="01"))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "d.json").open("wb") as file:
        file.truncate(5 << 30)  # sparse
    with pytest.raises(InputError, match="larger than the limit"):
        read_detections(tmp_path / "d.json", TRUTH)
