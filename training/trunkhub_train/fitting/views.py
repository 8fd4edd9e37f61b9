"""The further views of each training image that fine-tuning learns from."""

from collections.abc import Iterator

import torch
from torch import Tensor

from trunkhub import ImageSet
from trunkhub.data import Augment, Views
from trunkhub.data.normalise import normalise
from trunkhub_export.arrays import Ints, blocks
from trunkhub_train.fitting.activations import batch_size_for, batches_of
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.symmetry import LEFT_TO_RIGHT, TOP_TO_BOTTOM, Symmetry

DESCRIPTIONS = {
    Symmetry.NONE: "A mirror turns one class into another, so no mirror image is learnt",
    Symmetry.LEFT_RIGHT: "The images have a top, so only upright views of them are learnt",
    Symmetry.BOTH_WAYS: "The images look alike upside down, so their mirror images are learnt too",
}

# One for each view that a budget can add.
_MIRRORS = (TOP_TO_BOTTOM, LEFT_TO_RIGHT, TOP_TO_BOTTOM + LEFT_TO_RIGHT)

# Crops stay large, as a small one may lose the defect that gives an image its label.
_AUGMENT = Augment(
    scale=(0.8, 1.0), jitter=0.5, brightness=0.3, contrast=0.3, saturation=0.2, hue=0
)


def view_of(
    backbone: Backbone, images: ImageSet, rows: Ints, symmetry: Symmetry, *, number: int, seed: int
) -> Iterator[tuple[Ints, Tensor]]:
    """Yield rows with the pixels of one view, which is a whole mirror image or an upright crop.

    Views count from 1, as view 0 is the image itself.
    """
    if symmetry is Symmetry.BOTH_WAYS:
        for batch_rows, pixels in batches_of(backbone, images, rows):
            yield batch_rows, pixels.flip(_MIRRORS[number - 1])
        return

    augment = _AUGMENT.model_copy(update={"flip": 0}) if symmetry is Symmetry.NONE else _AUGMENT
    like = backbone.preprocessing
    crops = Views(images, size=like.input_size[1:], augment=augment, count=1, seed=seed, like=like)
    for part in blocks(len(rows), batch_size_for(backbone.device)):
        pixels = torch.from_numpy(crops(rows[part], number).pixels).to(backbone.device)
        (batch,) = normalise(pixels, like.mean, like.std)
        yield rows[part], batch
