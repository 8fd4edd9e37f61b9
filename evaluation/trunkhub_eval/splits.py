"""Which images a protocol fits, tunes on and scores."""

from trunkhub import Dataset, ImageSet, InputError
from trunkhub.core.errors import as_option
from trunkhub.data.dataset import UNLABELLED
from trunkhub.data.grouping.groups import with_groups
from trunkhub.data.splits import HELD_OUT_FRACTION, hold_out
from trunkhub_eval.options import Split
from trunkhub_export import Extractor


def validation_split(
    dataset: Dataset, fraction: float = HELD_OUT_FRACTION
) -> tuple[ImageSet, ImageSet]:
    """Return images to fit and to validate on: the source's own, or else a fraction of `train`."""
    train = dataset.labelled("train")
    if "val" in dataset.splits:
        return train, dataset.labelled("val")
    return divide(train, "val", dataset.name, fraction)


def divide(
    images: ImageSet, purpose: str, name: str, fraction: float = HELD_OUT_FRACTION
) -> tuple[ImageSet, ImageSet]:
    images = with_groups(images)
    held = hold_out(images, purpose, fraction)
    if not held.any():
        raise InputError(
            f"{name} has too few different training images to spare any for validation; "
            "add images, or use the knn protocol, which tunes nothing"
        )
    return images.subset(~held), images.subset(held)


def images_of(dataset: Dataset, split: Split, fraction: float = HELD_OUT_FRACTION) -> ImageSet:
    """Return the labelled images that a protocol's `split` option names."""
    if split == "val":
        return validation_split(dataset, fraction)[1]
    if split != "all":
        if split not in dataset.splits and len(dataset.classes) > 1:
            raise InputError(
                f"{dataset.name} has no {split} split (it has: {', '.join(dataset.splits)}); "
                f"add one, or score every image with {as_option('split', 'all')} where the "
                "protocol fits nothing"
            )
        return dataset.labelled(split)
    if len(dataset.classes) < 2:
        dataset.labelled("train")  # This raises the error that explains the missing labels.
    return dataset.images.subset(dataset.images.labels != UNLABELLED)


def hold_out_of(extractor: Extractor, dataset: Dataset) -> float | None:
    """Return the fraction of `train` that the model is known not to have trained on.

    It is None if that does not matter: the source has its own validation split, or the model
    learnt other classes.
    """
    learnt = extractor.head.classes if extractor.head else None
    if "val" in dataset.splits or not set(learnt or ()) & set(dataset.classes):
        return None
    return extractor.hold_out
