"""The fixed filter that redraws a photo as a cartoon. It makes data: no method may call it."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

COLOURS = 10
SATURATION = 1.6
OUTLINE = 3.0  # how many grey levels darker than its surroundings a pixel must be to get ink
INK = (20, 16, 24)


def redraw(photo: Image.Image) -> Image.Image:
    """Smoothing, a small palette and dark outlines. Lengths suit a longer side of 320 pixels."""
    smooth = photo.filter(ImageFilter.GaussianBlur(1.6))
    vivid = ImageEnhance.Color(smooth).enhance(SATURATION)
    palette = vivid.reduce(4).quantize(COLOURS, Image.Quantize.MEDIANCUT, kmeans=1)
    flat = vivid.quantize(palette=palette, dither=Image.Dither.NONE).convert("RGB")

    grey = photo.convert("L")
    near, far = (np.asarray(grey.filter(ImageFilter.GaussianBlur(r)), np.float32) for r in (1.2, 2))
    ink = np.clip((far - near - OUTLINE) / 2, 0, 1)
    flat.paste(INK, mask=Image.fromarray((255 * ink).astype(np.uint8)))
    return flat
