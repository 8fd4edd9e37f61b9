"""What the file names say: `clip3_frame_0012.jpg` and `17 - Copy.jpg` name their original."""

import re
from collections import Counter, defaultdict

import numpy as np

from trunkhub.data.dataset import ImageSet
from trunkhub.data.grouping.links import Links

# A bare number, as in `photo (2).jpg`, is no evidence: Windows numbers a renamed selection so.
_ENDING = re.compile(
    r"""(?:
        [\s_.-]+ (?:frame|burst|shot|exposure|aug|augmented|copy|flip|flipped|rot|rotated)
        [\s_.-]* \(? \d* \)?
        | \.rf\.[0-9a-f]{32}  # Roboflow's augmented copies
    )+ \.\w+ $""",
    re.IGNORECASE | re.VERBOSE,
)


def name_links(images: ImageSet) -> Links:
    """Link the files of one class and folder whose names differ only in such an ending."""
    families = defaultdict(list)
    labels = images.labels.tolist()
    for index, path in enumerate(images.paths()):
        ending = _ENDING.search(path)
        if ending:
            families[labels[index], path[: ending.start()]].append(index)
    if families:  # an original has no ending
        for index, path in enumerate(images.paths()):
            key = (labels[index], path.rpartition(".")[0])
            if key in families:
                families[key].append(index)

    class_sizes = Counter(labels)
    pairs = [
        (members[0], member)
        for (label, _), members in families.items()
        if len(members) < class_sizes[label]  # `cat_frame_N` throughout names the class
        for member in members[1:]
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T
