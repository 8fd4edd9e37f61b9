"""How well a model from `fit` searches its own classes and others, and refuses strangers.

It is fitted to the even classes. Test images then search the training images, of those classes
and of the odd ones. STRANGERS are images of none of the classes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.common.fitting import embed, fit_without_export, frozen_pass
from benchmarks.common.report import Report
from trunkhub import Dataset, ImageSet, open_data
from trunkhub_eval.metrics.neighbours import rank_gallery
from trunkhub_export import load_extractor
from trunkhub_export.arrays import Floats
from trunkhub_train.options import DEFAULT_INIT

PEER = "The frozen backbone."
TARGET = "The other classes lose at most a point of mAP."


def mean_average_precision(data: Dataset, embed_images: Callable[[ImageSet], Floats]) -> float:
    train, test = data.split("train"), data.split("test")
    ranking = rank_gallery(embed_images(train), train.labels, embed_images(test), test.labels)
    return 100 * float(ranking.average_precision.mean())


def measure(
    report: Report, strangers: str, data: list[str], time: float = 0, init: str = DEFAULT_INIT
) -> None:
    def embed_frozen(images: ImageSet) -> Floats:
        return frozen_pass(init, images).activations.pooled

    for source in data:
        name = open_data(source).name
        even = open_data(source, classes="0::2")
        odd = open_data(source, classes="1::2")
        result = fit_without_export(even, report.scratch / even.name, init=init, time=time)
        embed_fitted = partial(embed, result, init)

        head = load_extractor(result, device="cpu").head
        own_scores = head.scores(embed_fitted(even.split("test"))).max(axis=1)
        stranger_scores = head.scores(embed_fitted(open_data(strangers).images)).max(axis=1)
        frozen_on_others = mean_average_precision(odd, embed_frozen)
        fitted_on_others = mean_average_precision(odd, embed_fitted)
        report.add(
            {
                "Data": name,
                "Own classes, frozen": mean_average_precision(even, embed_frozen),
                "Own classes, `fit`": mean_average_precision(even, embed_fitted),
                "Others, frozen": frozen_on_others,
                "Others, `fit`": fitted_on_others,
                "Own photos known, %": 100 * np.mean(own_scores >= head.threshold),
                "Strangers refused, %": 100 * np.mean(stranger_scores < head.threshold),
            }
        )
        report.check(f"{name}: other classes", fitted_on_others >= frozen_on_others - 1)
