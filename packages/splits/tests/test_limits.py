import struct
import zlib

import pytest
from PIL import Image

from missdet.splits import InputError, read
from missdet.splits.images import load_image


@pytest.mark.parametrize(("name", "mebibytes"), [("a.xml", 256), ("a.yaml", 4), ("a.json", 4096)])
def test_large_files_are_refused_unread(tmp_path, name, mebibytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate((mebibytes << 20) + 1)  # sparse
    with pytest.raises(InputError, match=f"{name}.*limit of {mebibytes:,} MiB"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", "<annotation>" * 300 + "</annotation>" * 300, "depth"),
        ("a.json", "[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ("a.yaml", "- " * 5000 + "x", "nested too deeply"),
        ("a.yaml", "names: [cat]\nx: &x [a, a]\ny: &y [*x, *x]\ntrain: [*y, *y]", "list of paths"),
    ],
    ids=["xml", "json", "yaml", "yaml aliases"],
)
def test_nesting(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path)


def test_too_many_pixels(tmp_path):
    path = tmp_path / "a.png"
    Image.new("L", (1, 1)).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match="limit of 178,956,970 pixels"):
        load_image(path)


def test_an_entity_does_not_read_a_file(tmp_path):
    (tmp_path / "name.txt").write_text("cat")
    (tmp_path / "a.xml").write_text(
        f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{(tmp_path / "name.txt").as_uri()}">]>'
        "<annotation><object><name>&e;</name></object></annotation>"
    )
    with pytest.raises(InputError, match="plain text"):
        read(tmp_path)
