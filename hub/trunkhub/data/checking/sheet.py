"""A contact sheet: some images of a set, each beside the views that training makes of it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trunkhub.data.augment.options import Augment
from trunkhub.data.augment.views import Views
from trunkhub.data.dataset import ImageSet
from trunkhub.data.randomness import random_bits
from trunkhub.data.splits import places_within
from trunkhub.files import staged

_ROWS, _EPOCHS = 12, 3
_TILE, _GAP, _CAPTION = 128, 6, 20


def draw_sheet(images: ImageSet, out: Path, augment: Augment, size: int | None) -> None:
    """Draw readable `images` of as many classes as fit. `size` defaults to theirs, up to 224."""
    ranks = random_bits("sheet", images.rows)
    chosen = images.subset(np.lexsort((ranks, places_within(images.labels, ranks)))[:_ROWS])
    originals = [chosen.image(index) for index in range(len(chosen))]
    size = size or min(224, int(np.median([min(image.size) for image in originals])))
    views = Views(chosen, size=size, augment=augment, count=2, seed=0)
    made = np.concatenate([views(range(len(chosen)), epoch).pixels for epoch in range(_EPOCHS)])

    across, down = _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (_GAP + across * (1 + len(made)), _CAPTION + down * len(chosen)), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    headings = [f"epoch {column // 2}, view {column % 2 + 1}" for column in range(len(made))]
    for column, heading in enumerate(["original", *headings]):
        pen.text((_GAP + across * column, 3), heading, "grey", font)
    for row, original in enumerate(originals):
        top, label = _CAPTION + down * row, chosen.labels[row]
        caption = f"{chosen.classes[label] if label >= 0 else 'no label'}:  {chosen.path(row)}"
        pen.text((_GAP, top + 3), " ".join(caption.split())[:140], "black", font)
        for column, tile in enumerate([original, *map(Image.fromarray, made[:, row])]):
            sheet.paste(_fitted(tile), (_GAP + across * column, top + _CAPTION))
    with staged(out) as draft:
        sheet.save(draft)


def _fitted(image: Image.Image) -> Image.Image:
    """Scale to a tile. Small images keep their pixels visible, as a model sees them."""
    scale = _TILE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return image.resize((width, height), method)
