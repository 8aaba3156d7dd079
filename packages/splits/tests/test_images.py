import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from missdet.splits import Dataset, InputError, wrong_sizes
from missdet.splits.images import image_size, load_image


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "colour", "options", "rgb"),
    [
        ("L", 90, {"format": "JPEG"}, (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), {"format": "JPEG"}, (255, 0, 0)),
        ("P", (10, 20, 30), {"format": "PNG"}, (10, 20, 30)),
        ("I;16", 100 * 257, {"format": "PNG"}, (100, 100, 100)),
        ("RGBA", (0, 0, 0, 0), {"format": "PNG"}, (255, 255, 255)),
        ("LA", (0, 51), {"format": "PNG"}, (204, 204, 204)),
        ("P", (10, 20, 30), {"format": "PNG", "transparency": 0}, (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_suffix(tmp_path, mode, colour, options, rgb):
    Image.new(mode, (8, 6), colour).save(tmp_path / "a.jpg", **options)
    image = load_image(tmp_path / "a.jpg")
    assert image.mode == "RGB"
    assert image.getpixel((3, 3)) == pytest.approx(rgb, abs=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_and_size_follow_exif(tmp_path, orientation, suffix):
    path = tmp_path / f"a.{suffix}"
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, exif=oriented(orientation))
    with Image.open(path) as stored:
        assert np.array_equal(load_image(path), ImageOps.exif_transpose(stored))
    assert image_size(path) == load_image(path).size == ((6, 8) if orientation > 4 else (8, 6))


def test_unreadable_images(tmp_path):
    path = tmp_path / "a.png"
    with pytest.raises(InputError, match=r"a\.png"):
        image_size(path)
    Image.linear_gradient("L").save(path)
    path.write_bytes(path.read_bytes()[:100])
    assert image_size(path) == (256, 256)
    with pytest.raises(InputError, match=r"a\.png.*truncated"):
        load_image(path)


def test_sizes_that_differ_from_the_stated_one_are_reported(tmp_path):
    files = {
        "right": ((60, 45), 1),
        "half": ((30, 22), 1),
        "cut": ((30, 12), 1),
        "turned": ((60, 45), 6),
    }
    paths = [str(tmp_path / f"{stem}.jpg") for stem in files]
    for path, (size, orientation) in zip(paths, files.values(), strict=True):
        Image.new("RGB", size).save(path, exif=oriented(orientation))
    dataset = Dataset.build({"id": list(files), "path": paths, "width": 60, "height": 45}, {}, [])
    assert wrong_sizes(dataset).select("id", "file_width", "reduced").rows() == [
        ("cut", 30, False),
        ("half", 30, True),
        ("turned", 45, False),
    ]
    assert dataset.with_sizes().images.equals(dataset.images)


RAMP = np.arange(0, 256, 5).reshape(4, 13)  # from black to white


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("tif", np.float32(RAMP / 255)),
        ("tif", np.float32(RAMP)),
        ("tif", np.float32(RAMP + 0.25)),
        ("tif", np.float32(RAMP * 257)),
        ("tif", np.int32(RAMP)),
        ("png", np.uint16(RAMP * 16)),
        *(
            (end, np.uint16(RAMP / 255 * (2**n - 1)))
            for end in ("png", "tif")
            for n in (8, 10, 12, 14, 16)
        ),
    ],
)
def test_deep_grey_is_as_its_8_bit_copy(tmp_path, suffix, values):
    Image.fromarray(values).save(path := tmp_path / f"a.{suffix}")
    assert np.asarray(load_image(path))[..., 0] == pytest.approx(RAMP, abs=1)


@pytest.mark.parametrize("step", [257, 256])
def test_a_dark_image_that_fills_16_bits_stays_dark(tmp_path, step):
    Image.fromarray(np.uint16(RAMP // 20 * step)).save(path := tmp_path / "a.png")
    assert np.array_equal(np.asarray(load_image(path))[..., 0], RAMP // 20)


def write_png(path, samples):
    """Pillow writes no colour of 16 bits."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    parts = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_deep_colour_is_as_its_8_bit_copy(tmp_path, white, channels):
    colours = np.dstack([RAMP, 255 - RAMP, RAMP // 2] if channels > 2 else [RAMP])
    opaque = np.full((*RAMP.shape, int(channels != 3)), 65535)
    write_png(path := tmp_path / "a.png", np.dstack([(colours / 255 * white).round(), opaque]))
    assert np.array_equal(load_image(path), np.broadcast_to(colours, (*RAMP.shape, 3)))


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (RAMP - 1000.0, "from -1000 to -745"),
        (RAMP / 50, "from 0 to 5.1"),
        (RAMP * np.nan, "not numbers"),
    ],
)
def test_floats_of_no_known_range_are_refused(tmp_path, values, reason):
    Image.fromarray(np.float32(values)).save(path := tmp_path / "a.tif")
    with pytest.raises(InputError, match=rf"a\.tif.*{reason}"):
        load_image(path)


def test_deep_colour_in_planes_is_refused_and_not_read_as_noise(tmp_path):
    tags = {256: [2], 257: [2], 258: [16] * 3, 259: [1], 262: [2], 273: [0, 8, 16], 277: [3]}
    tags |= {278: [2], 279: [8] * 3, 284: [2]}  # 284 is PlanarConfiguration
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    directory.update({tag: tuple(values) for tag, values in tags.items()})
    with (path := tmp_path / "a.tif").open("wb") as file:
        directory.save(file)
        file.write(bytes(range(24)))
    with pytest.raises(InputError, match="separate planes"):
        load_image(path)


def test_a_stuck_pixel_does_not_darken_the_rest(tmp_path):
    expected = np.tile(RAMP, (8, 4))
    values = np.uint16(expected / 255 * 4095)
    values[0, 0], expected[0, 0] = 65535, 255
    Image.fromarray(values).save(path := tmp_path / "a.png")
    assert np.asarray(load_image(path))[..., 0] == pytest.approx(expected, abs=1)
