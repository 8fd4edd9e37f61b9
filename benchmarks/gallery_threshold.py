"""The threshold of a gallery that has one photo a class.

The gallery holds each class's first training image, and is asked about each class's second.
"""

from dataclasses import replace

import numpy as np

from benchmarks.common.report import Report
from trunkhub import ImageSet, open_data
from trunkhub_export.running.cache import extract
from trunkhub_serve import Predictor, build_gallery, load_predictor

PEER = "No threshold, under which every stranger would pass."
TARGET = "Three in four second photos are known, and at most one stranger in twenty."


def nth_of_each_class(images: ImageSet, place: int) -> ImageSet:
    rows = [np.flatnonzero(images.labels == label)[place] for label in np.unique(images.labels)]
    return images.subset(np.array(rows))


def count_known(predictor: Predictor, images: ImageSet) -> int:
    embeddings = extract(predictor.extractor, images).values
    predictions = predictor.from_embeddings(embeddings, list(images.paths()))
    return sum(prediction.known is True for prediction in predictions)


def measure(report: Report, model: str, strangers: str, data: list[str]) -> None:
    other_things = open_data(strangers).images
    for source in map(open_data, data):
        train = source.split("train")
        gallery = report.scratch / source.name
        first_photos = replace(source, images=nth_of_each_class(train, 0))
        build_gallery(model, first_photos, gallery, precision="fp32")

        predictor = load_predictor(gallery)
        second_photos = nth_of_each_class(train, 1)
        known = count_known(predictor, second_photos)
        known_strangers = count_known(predictor, other_things)
        report.add(
            {
                "Data": source.name,
                "Second photos known": f"{known} of {len(second_photos)}",
                "Strangers known": f"{known_strangers} of {len(other_things)}",
            }
        )
        report.check(f"{source.name}: second photos", known >= 0.75 * len(second_photos))
        report.check(f"{source.name}: strangers", known_strangers <= 0.05 * len(other_things))
