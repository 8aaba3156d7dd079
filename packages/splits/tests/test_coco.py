import json

import pytest
from PIL import Image

from missdet.splits import InputError, join, missing_classes, read

IMAGE = {"id": 7, "file_name": "a.jpg", "width": 40, "height": 30}
BOX = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [2, 4, 18, 21], "area": 378, "iscrowd": 0}
CAT = {"id": 3, "name": "cat", "supercategory": "animal"}
ROW = ("a", "cat", 2, 4, 20, 25, False, False)


@pytest.fixture
def coco(tmp_path):
    def write(images=(IMAGE,), boxes=(BOX,), categories=(CAT,), name="a.json", pictures=()):
        for file in map(tmp_path.joinpath, (name, *pictures)):
            file.parent.mkdir(parents=True, exist_ok=True)
        for picture in pictures:
            Image.new("RGB", (40, 30)).save(tmp_path / picture)
        content = {"images": images, "annotations": boxes, "categories": categories}
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return write


@pytest.mark.parametrize(("image", "category"), [(7, 3), (0, 0), (2**70, 2**70), ("img-é", "c")])
def test_ids_are_opaque(coco, image, category):
    box = {"id": 0, "image_id": image, "category_id": category, "bbox": BOX["bbox"]}
    dataset = read(coco([IMAGE | {"id": image}], [box], [CAT | {"id": category}]))
    assert dataset.boxes.rows() == [ROW]
    assert dataset.images.rows() == [("a", None, 40, 30)]
    assert dataset.coco_ids() == ({"a": image}, {"cat": category})


@pytest.mark.parametrize(
    "change",
    [{"image_id": "7"}, {"category_id": 3.0}, {"bbox": ["2", "4", "18", "21"]}, {"iscrowd": "0"}],
)
def test_other_spellings(coco, change):
    assert read(coco(boxes=[BOX | change])).boxes.rows() == [ROW]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_accents(coco, encoding):
    path = coco(categories=[CAT | {"name": " ve\u0301lo "}])
    text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, indent=1)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read(path).classes == ("vélo",)


def test_crowds_and_empty_images(coco):
    dataset = read(coco([IMAGE, {"id": 8, "file_name": "b.png"}], [BOX | {"iscrowd": 1}]))
    assert dataset.boxes["crowd"].to_list() == [True]
    assert dataset.images.row(1) == ("b", None, None, None)


@pytest.mark.parametrize("parent", ["zoo", "cat"])
def test_an_unused_parent_is_no_class(coco, parent):
    categories = [
        {"id": 0, "name": parent, "supercategory": "none"},
        CAT | {"supercategory": parent},
        {"id": 4, "name": "dog", "supercategory": parent},
        {"id": 5, "name": "boat", "supercategory": "boat"},
    ]
    dataset = read(coco(categories=categories))
    assert dataset.category_ids == {"cat": 3, "dog": 4, "boat": 5}
    assert missing_classes(dataset.classes, 30) == ("dog",)


@pytest.mark.parametrize(
    ("name", "file_name", "picture", "spec"),
    [
        ("a.json", " x/a.jpg ", "x/a.jpg", "a.json"),
        ("a.json", "sub\\a.jpg", "sub/a.jpg", "a.json"),
        ("A.JSON", "C:\\My photos\\a.jpg", "images/a.JPG", "A.JSON"),
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", "@val2017"),
        ("annotations/val.json", "a.jpg", "images/val/a.jpg", ""),
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg", "@valid"),
    ],
)
def test_layouts(coco, tmp_path, name, file_name, picture, spec):
    coco([IMAGE | {"file_name": file_name}], name=name, pictures=[picture])
    assert read(f"{tmp_path}/{spec}").images.row(0)[:2] == ("a", str(tmp_path / picture))


def test_an_accented_file_name_finds_its_image_in_either_form(coco):
    dataset = read(coco([IMAGE | {"file_name": "v\u00e9lo.jpg"}], pictures=["ve\u0301lo.jpg"]))
    assert dataset.images["path"].null_count() == 0


def test_equal_stems_are_kept_apart(coco, tmp_path):
    images = [IMAGE | {"file_name": "y/a.jpg"}, IMAGE | {"id": 8, "file_name": "x/a.jpg"}]
    dataset = read(coco(images, pictures=["a.jpg", "y/a.jpg"]))
    assert dataset.images["id", "path"].rows() == [("a", None), ("a~2", str(tmp_path / "y/a.jpg"))]
    assert dataset.boxes["image"].to_list() == ["a~2"]


def test_ids_follow_renames_and_stay_distinct_in_a_join(coco):
    cats, dogs = read(coco()), read(coco(categories=[CAT | {"name": "dog"}]))
    assert cats.rename({"cat": "lion"}).coco_ids()[1] == {"lion": 3}
    assert join([cats, dogs]).coco_ids() == ({"a": 7, "a~2": 8}, {"cat": 3, "dog": 4})


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"images": []}, "no image"),
        ({"images": [IMAGE, IMAGE | {"file_name": "b.jpg"}]}, "image id '7' occurs twice"),
        ({"images": ["a.jpg"]}, r"images\[0\]"),
        ({"categories": [CAT, CAT | {"id": 4}]}, "name 'cat' occurs twice"),
        ({"categories": {"cat": 3}}, "not a list"),
        ({"boxes": [BOX, BOX | {"bbox": []}]}, r"annotations\[1\]"),
        ({"boxes": [BOX | {"bbox": [0, 0, 1, float("nan")]}]}, "nan"),
        ({"boxes": [BOX | {"image_id": 9}]}, "image id '9'"),
        ({"boxes": [BOX | {"category_id": 9}]}, "category id '9'"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(coco, parts, cause):
    with pytest.raises(InputError, match=rf"a\.json.*{cause}"):
        read(coco(**parts))


@pytest.mark.parametrize(("text", "cause"), [("{", "not valid JSON"), ("[]", "not results")])
def test_other_json(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.json")
