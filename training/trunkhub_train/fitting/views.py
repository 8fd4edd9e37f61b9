"""The further views of each training image that fine-tuning learns from."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from trunkhub import ImageSet
from trunkhub.data import Augment, Views
from trunkhub.data.normalise import normalise
from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize
from trunkhub_export.head import class_sums
from trunkhub_train.fitting.activations import batch_size_for, batches_of
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.descent import BalancedBatches

# Axes of an (N, 3, H, W) batch.
_TOP_TO_BOTTOM = (2,)
_LEFT_TO_RIGHT = (3,)
# One for each view that a budget can add.
_MIRRORS = (_TOP_TO_BOTTOM, _LEFT_TO_RIGHT, _TOP_TO_BOTTOM + _LEFT_TO_RIGHT)

# Crops stay large, as a small one may lose the defect that gives an image its label.
_AUGMENT = Augment(
    scale=(0.8, 1.0), jitter=0.5, brightness=0.3, contrast=0.3, saturation=0.2, hue=0
)
_PROBES = 128  # images that are tried upside down
# Where no side is up, about half of the images come closer to their class when they are flipped.
# That share was 0.37 to 0.55 for leaves, solar cells and tiles, and under 0.14 for everyday things.
_LEAST_SHARE_WITHOUT_A_TOP = 0.3


def have_a_top(
    backbone: Backbone, images: ImageSet, pooled: Floats, rows: Ints, labels: Ints
) -> bool:
    """Say whether these images are less typical of their class when they are upside down.

    Products on a shelf are. Cells and surfaces are not, so a mirror image of one is a new example.
    `pooled` holds the backbone's embeddings of all images as they are.
    """
    sums = class_sums(pooled[rows], labels[rows], labels.max() + 1)
    probes = np.unique(BalancedBatches(rows, labels, _PROBES)(step=0))
    flipped_is_closer = []
    for batch_rows, pixels in batches_of(backbone, images, probes):
        upright = l2_normalize(pooled[batch_rows])
        flipped = l2_normalize(backbone.embed(pixels.flip(_TOP_TO_BOTTOM)).cpu().numpy())
        classmates = sums[labels[batch_rows]] - upright  # (N, D), without the image itself
        flipped_is_closer.append(((flipped - upright) * classmates).sum(axis=1) > 0)
    return bool(np.concatenate(flipped_is_closer).mean() < _LEAST_SHARE_WITHOUT_A_TOP)


def mirrored_view(
    backbone: Backbone, images: ImageSet, rows: Ints, number: int
) -> Iterator[tuple[Ints, Tensor]]:
    """Yield rows and their pixels, flipped: view 1 vertically, 2 horizontally, and 3 both ways."""
    for batch_rows, pixels in batches_of(backbone, images, rows):
        yield batch_rows, pixels.flip(_MIRRORS[number - 1])


def cropped_view(
    backbone: Backbone, images: ImageSet, rows: Ints, number: int, seed: int
) -> Iterator[tuple[Ints, Tensor]]:
    """Yield rows with the pixels of a random upright crop, which differs with `number`."""
    like = backbone.preprocessing
    views = Views(images, size=like.input_size[1:], augment=_AUGMENT, count=1, seed=seed, like=like)
    for part in blocks(len(rows), batch_size_for(backbone.device)):
        pixels = torch.from_numpy(views(rows[part], number).pixels).to(backbone.device)
        (batch,) = normalise(pixels, like.mean, like.std)
        yield rows[part], batch
