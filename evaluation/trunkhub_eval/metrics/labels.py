"""Finding training images whose label is probably wrong."""

import numpy as np

from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize
from trunkhub_export.head import class_sums
from trunkhub_export.running.similarity import nearest

_NEIGHBOURS = 5
_EXAMINED = 500


def suspect_labels(features: Floats, labels: Ints) -> tuple[Ints, Ints]:
    """Return rows that look like another class, the clearest first, and that class for each.

    Such an image is nearer to the other class's mean than to the mean of its own class's other
    images, and most of its five nearest neighbours belong to the other class.
    """
    sizes = np.bincount(labels)
    sums = class_sums(features, labels, len(sizes))
    means = l2_normalize(sums)
    margins = np.empty(len(labels))
    other_classes = np.empty(len(labels), np.int64)
    for part in blocks(len(labels), 4096):
        units = l2_normalize(features[part])
        # The image is taken out of its own class's mean, which it would otherwise pull closer.
        class_cosine = (units * l2_normalize(sums[labels[part]] - units)).sum(axis=1)
        cosines = np.where(np.arange(len(sizes)) == labels[part, None], -1, units @ means.T)
        other_classes[part] = cosines.argmax(axis=1)
        margins[part] = cosines.max(axis=1) - class_cosine
    margins[sizes[labels] < 3] = 0  # one other image does not say what a class looks like

    count = min(_EXAMINED, np.count_nonzero(margins > 0))
    rows = np.argsort(-margins, kind="stable")[:count]
    _, neighbours = nearest(features, features[rows], _NEIGHBOURS + 1)
    agreeing = (labels[neighbours] == other_classes[rows, None]).sum(axis=1) > _NEIGHBOURS / 2
    return rows[agreeing], other_classes[rows[agreeing]]
