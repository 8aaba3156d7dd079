"""A few training images side by side, with their boxes."""

from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib import get_data_path
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image
from torchvision.utils import draw_bounding_boxes

from missdet.detectors.batches import EMPTY, Boxes, Images

_SIDE, _GAP = 400, 4  # pixels: each image's longer side, and between two images
_FONT = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_COLOURS = ("#56b4e9", "#e69f00", "#2fd0a0", "#f09ac8", "#f0e442", "#ff7a45", "#dddddd")


def contact_sheet(images: Images, boxes: Boxes | None, classes: Sequence[str]) -> Image.Image:
    """Without padding. A box's weight follows its class's name, unless it is 1."""
    tiles = []
    for row, (width, height) in enumerate(images.sizes.round().int().tolist()):
        pixels = images.pixels[row, :, :height, :width].float().nan_to_num().clamp(0, 1)
        scale = _SIDE / max(pixels.shape[1:])
        size = [max(1, round(side * scale)) for side in pixels.shape[1:]]
        tile = resize((255 * pixels).round().byte(), size)
        if boxes is not None:
            xyxy, labels, weights = (column[row] for column in boxes)
            tile = _with_boxes(tile, xyxy * scale, labels, weights, classes)
        tiles.append(to_pil_image(tile))
    width = sum(tile.width + _GAP for tile in tiles) - _GAP
    sheet, left = Image.new("RGB", (width, max(tile.height for tile in tiles)), "white"), 0
    for tile in tiles:
        sheet.paste(tile, (left, 0))
        left += tile.width + _GAP
    return sheet


def _with_boxes(
    tile: Tensor, xyxy: Tensor, labels: Tensor, weights: Tensor, classes: Sequence[str]
) -> Tensor:
    """Boxes that a diverging detector gives, NaN or inside out, are left out."""
    drawn = (labels != EMPTY) & (xyxy[:, :2] <= xyxy[:, 2:]).all(1)
    if not drawn.any():
        return tile
    indices, names = labels[drawn].long().tolist(), dict(enumerate(classes))
    texts = [
        f"{names.get(index, index)}{'' if weight == 1 else f' {weight:.2f}'}"
        for index, weight in zip(indices, weights[drawn].tolist(), strict=True)
    ]
    return draw_bounding_boxes(
        tile,
        torch.clamp(xyxy[drawn], 0, _SIDE - 1),
        texts,
        [_COLOURS[index % len(_COLOURS)] for index in indices],
        width=2,
        font=str(_FONT),
        font_size=12,
        fill_labels=True,
    )
