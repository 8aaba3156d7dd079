"""Rendered characters: the `demo` track's images, and the `plates` track's source.

Boxes come from the seed alone and each glyph is fitted into its box, so the annotations are the
same on every machine, whatever its font rasteriser does.
"""

import random
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

Span = tuple[float, float]
Glyph = tuple[str, int, int, int, int]
"""A character and its box."""


@dataclass(frozen=True, kw_only=True)
class Glyphs:
    """A recipe for rows of characters. Each image draws a value from every span."""

    images: int
    seed: int
    size: tuple[int, int]  # width and height
    count: tuple[int, int]  # characters in an image
    height: Span  # of a box, in pixels
    aspect: Span  # a box's width over its height
    fonts: tuple[str, ...] = ("DejaVuSans",)  # of those that matplotlib ships
    margin: Span = (0, 0)  # between a box and its glyph, as a share of the box's width
    ink: Span = (0, 60)  # grey levels
    ground: Span = (190, 255)
    tint: float = 0  # the most that a colour channel departs from the grey level
    stripes: Span = (0, 0)  # the amplitude of a wave across the image, in grey levels
    blur: Span = (0, 0)  # σ in pixels
    noise: Span = (0, 0)  # σ in grey levels

    def __post_init__(self) -> None:
        widest = self.count[1] * round(self.height[0] * self.aspect[0])
        if widest > self.size[0] or self.height[1] > self.size[1] or self.count[0] < 1:
            raise ValueError("there must be at least one character, and all must fit the image")
        if unknown := [font for font in self.fonts if not _font_file(font).is_file()]:
            raise ValueError(f"matplotlib ships no font {unknown[0]!r}")


def layout(recipe: Glyphs, classes: tuple[str, ...], image: int) -> list[Glyph]:
    # Of Python's random functions, only those that scale random() are stable across versions.
    draw = random.Random(f"boxes {recipe.seed} {image}").uniform
    count = int(draw(recipe.count[0], recipe.count[1] + 1))
    height = round(draw(*recipe.height))
    width = min(round(height * draw(*recipe.aspect)), recipe.size[0] // count)
    gaps = sorted(int(draw(0, recipe.size[0] - count * width + 1)) for _ in range(count))
    first, last = (draw(0, recipe.size[1] - height + 1) for _ in range(2))
    glyphs = []
    for place, gap in enumerate(gaps):
        x = gap + place * width
        y = int(first + (last - first) * x / recipe.size[0])
        glyphs.append((classes[int(draw(0, len(classes)))], x, y, x + width, y + height))
    return glyphs


def _font_file(font: str) -> Path:
    matplotlib = find_spec("matplotlib")  # importing it would cost half a second
    assert matplotlib is not None
    return Path(str(matplotlib.origin)).with_name("mpl-data") / "fonts" / "ttf" / f"{font}.ttf"


@cache
def _shape(character: str, font: str) -> Image.Image:
    """A character's mask, cut to its ink."""
    canvas = Image.new("L", (64 * (len(character) + 1), 128))
    face = ImageFont.truetype(_font_file(font), 64)
    ImageDraw.Draw(canvas).text((24, 24), character, 255, face)
    return canvas.crop(canvas.getbbox())


def paint(recipe: Glyphs, classes: tuple[str, ...], image: int) -> Image.Image:
    draw = np.random.default_rng([recipe.seed, image])
    font, margin = recipe.fonts[draw.integers(len(recipe.fonts))], draw.uniform(*recipe.margin)
    mask = Image.new("L", recipe.size)
    for character, x1, y1, x2, y2 in layout(recipe, classes, image):
        shape, inset = _shape(character, font), margin * (x2 - x1)
        narrow = min(1, shape.width / _shape("0", font).width)  # a 1 does not fill its box
        width, height = round((x2 - x1 - 2 * inset) * narrow), round(y2 - y1 - 2 * inset)
        corner = (x1 + x2 - width) // 2, (y1 + y2 - height) // 2
        mask.paste(shape.resize((max(1, width), max(1, height)), Image.Resampling.LANCZOS), corner)
    mask = mask.filter(ImageFilter.GaussianBlur(draw.uniform(*recipe.blur)))

    ink, ground = (
        draw.uniform(*span) + draw.uniform(-recipe.tint, recipe.tint, 3)
        for span in (recipe.ink, recipe.ground)
    )
    pixels = ground + (ink - ground) * np.asarray(mask)[..., None] / 255
    y, x = np.indices(pixels.shape[:2])
    angle, phase = draw.uniform(0, 2 * np.pi, 2)
    wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) * draw.uniform(0.3, 1) + phase)
    pixels += draw.uniform(*recipe.stripes) * wave[..., None]
    if sigma := draw.uniform(*recipe.noise):
        pixels += draw.normal(0, sigma, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
