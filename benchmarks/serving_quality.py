"""Measure refusing strangers, and learning classes from five photos.

    python benchmarks/serving_quality.py DATA STRANGERS --model MODEL

MODEL comes from `fit` on DATA or on its even classes. In the second case, the gallery holds their
training images, and then five of each odd class.
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np

import trunkhub_eval
from trunkhub import Dataset, open_data
from trunkhub.data.splits import places_within, rank_paths
from trunkhub_export.running.cache import extract
from trunkhub_serve import Predictor, add_to_gallery, build_gallery, load_predictor, predict


def show(name: str, predictor: Predictor, data: Dataset) -> None:
    test = data.split("test")
    found = predictor.from_embeddings(extract(predictor.extractor, test).values, [*test.paths()])
    right = [each.label == test.classes[k] for each, k in zip(found, test.labels, strict=True)]
    known = np.mean([each.known for each in found])
    print(f"{name}: top-1 {np.mean(right):.1%}, known {known:.1%} of {len(found)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("strangers")
    parser.add_argument("--model", required=True)
    options = parser.parse_args()

    def refusals(model: str) -> None:
        found = predict(model, options.strangers)
        print(f"strangers refused: {np.mean([not each.known for each in found]):.1%}")

    predictor = load_predictor(options.model)
    own = open_data(options.data, classes=predictor.classes)
    show("the model", predictor, own)
    print(f"eval classify: top-1 {trunkhub_eval.classify(options.model, own).metrics['top1']:.1f}%")
    refusals(options.model)
    if len(own.classes) == len(open_data(options.data).classes):
        return
    odd = open_data(options.data, classes="1::2")
    train = odd.split("train")
    five = train.subset(places_within(train.labels, rank_paths(train.paths(), "five")) < 5)
    with tempfile.TemporaryDirectory() as gallery:
        build_gallery(options.model, own, gallery, split="train")
        add_to_gallery(gallery, replace(odd, images=five))
        for name, data in (("the gallery, even classes", own), ("the gallery, added ones", odd)):
            show(name, load_predictor(gallery), data)
        refusals(gallery)


if __name__ == "__main__":
    main()
