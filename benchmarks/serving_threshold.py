"""Measure the threshold of a gallery that has one photo a class.

    python benchmarks/serving_threshold.py MODEL STRANGERS DATA [DATA ...]

The gallery holds each class's first training image, and is asked about each class's second.
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np

from trunkhub import ImageSet, open_data
from trunkhub.data.resolver import open_images
from trunkhub_export.running.cache import extract
from trunkhub_serve import Predictor, build_gallery, load_predictor


def nth_of_each_class(images: ImageSet, place: int) -> ImageSet:
    rows = [np.flatnonzero(images.labels == label)[place] for label in np.unique(images.labels)]
    return images.subset(np.array(rows))


def count_known(predictor: Predictor, images: ImageSet) -> str:
    embeddings = extract(predictor.extractor, images).values
    found = predictor.from_embeddings(embeddings, list(images.paths()))
    return f"{sum(each.known is True for each in found)} of {len(found)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("strangers")
    parser.add_argument("data", nargs="+")
    options = parser.parse_args()

    _, strangers = open_images(options.strangers, None)
    for data in map(open_data, options.data):
        train = data.split("train")
        with tempfile.TemporaryDirectory() as gallery:
            first_photos = replace(data, images=nth_of_each_class(train, 0))
            build_gallery(options.model, first_photos, gallery, precision="fp32")
            predictor = load_predictor(gallery)
            print(
                f"{data.name}: threshold {predictor.threshold:.2f}; known: "
                f"{count_known(predictor, nth_of_each_class(train, 1))} second photos, "
                f"{count_known(predictor, strangers)} strangers"
            )


if __name__ == "__main__":
    main()
