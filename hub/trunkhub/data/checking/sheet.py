"""A contact sheet: some images of a set, each beside the views that training makes of it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from trunkhub.core.files import atomic_write
from trunkhub.core.randomness import random_bits
from trunkhub.core.sizes import Size
from trunkhub.data.augment.options import Augment
from trunkhub.data.augment.views import Views
from trunkhub.data.dataset import ImageSet
from trunkhub.data.splits import places_within

_ROWS = 12
_EPOCHS = 3
_MARK = "trunkhub contact sheet"
_TILE = 128
_GAP = 6
_CAPTION = 20


def draw_sheet(images: ImageSet, out: Path, augment: Augment, size: Size | None) -> None:
    """Draw readable `images` of as many classes as fit. `size` defaults to theirs, up to 224."""
    ranks = random_bits("sheet", images.rows)
    # This order takes one random image of every class before a second of any.
    order = np.lexsort((ranks, places_within(images.labels, ranks)))
    chosen = images.subset(order[:_ROWS])
    originals = [chosen.image(index) for index in range(len(chosen))]
    size = size or min(224, int(np.median([min(image.size) for image in originals])))
    views = Views(chosen, size=size, augment=augment, count=2, seed=0)
    view_pixels = np.concatenate(
        [views(range(len(chosen)), epoch).pixels for epoch in range(_EPOCHS)]
    )

    column_width = _TILE + _GAP
    row_height = _TILE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB",
        (_GAP + column_width * (1 + len(view_pixels)), _CAPTION + row_height * len(chosen)),
        "white",
    )
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(13)
    headings = [f"epoch {column // 2}, view {column % 2 + 1}" for column in range(len(view_pixels))]
    for column, heading in enumerate(["original", *headings]):
        pen.text((_GAP + column_width * column, 3), heading, "grey", font)

    for row, original in enumerate(originals):
        top = _CAPTION + row_height * row
        label = chosen.labels[row]
        caption = f"{chosen.classes[label] if label >= 0 else 'no label'}:  {chosen.path(row)}"
        pen.text((_GAP, top + 3), " ".join(caption.split())[:140], "black", font)
        for column, tile in enumerate([original, *map(Image.fromarray, view_pixels[:, row])]):
            sheet.paste(_fitted(tile), (_GAP + column_width * column, top + _CAPTION))

    # The mark lets `is_sheet` tell this file from a user's picture, which is never replaced.
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("comment", _MARK)
    with atomic_write(out) as tmp:
        sheet.save(tmp, pnginfo=metadata, comment=_MARK)


def is_sheet(path: Path) -> bool:
    with path.open("rb") as stream:
        return _MARK.encode() in stream.read(256)


def _fitted(image: Image.Image) -> Image.Image:
    """Scale to a tile. Small images keep their pixels visible, as a model sees them."""
    scale = _TILE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return image.resize((width, height), method)
