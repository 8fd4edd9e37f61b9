"""The share of images that `fit` puts into groups, on data sets without repeated shots."""

import numpy as np

from benchmarks.common.fitting import frozen_pass
from benchmarks.common.report import Report
from trunkhub import open_data
from trunkhub.data.grouping.groups import with_groups
from trunkhub_train.fitting.splitting import patch_links
from trunkhub_train.options import DEFAULT_INIT

PEER = "The grouping of every other command, which has no backbone's patches to go by."
TARGET = "Under 5% of the images are grouped."


def measure(report: Report, data: list[str], init: str = DEFAULT_INIT) -> None:
    for source in map(open_data, data):
        images = source.images
        links = patch_links(frozen_pass(init, images).layout, images.labels)
        by_pixels = 100 * np.mean(with_groups(images).groups >= 0)
        by_patches = 100 * np.mean(with_groups(images, links).groups >= 0)
        report.add({"Data": source.name, "Grouped, %": by_pixels, "In `fit`, %": by_patches})
        report.check(source.name, by_patches < 5)
