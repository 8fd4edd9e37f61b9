"""What all protocols share: one model on one data set, its splits, and storing the result."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

from trunkhub import Dataset, ImageSet, InputError, Result, open_data
from trunkhub.console import log
from trunkhub.data import hold_out
from trunkhub.data.dataset import UNLABELLED
from trunkhub.errors import suggest
from trunkhub.files import PathLike, make_folder, output_file
from trunkhub.formats.results import store_result, stored_results
from trunkhub.hardware import Device, torch_device_type
from trunkhub_eval import origins
from trunkhub_eval.features import Features, extract, extractor_key
from trunkhub_eval.findings import Findings
from trunkhub_eval.metrics.intervals import Estimate
from trunkhub_export import Extractor, load_extractor

Model = PathLike | Extractor
Data = PathLike | Dataset
Split = Literal["test", "val", "train", "all"]
HeldOutSplit = Literal["test", "val"]

VERSIONS = {
    "classify": 1,
    "linear": 1,
    "transfer": 1,
    "transfer-suite": 1,
    "knn": 1,
    "retrieval": 1,
    "fewshot": 1,
    "openset": 1,
    "geometry": 1,
}
"""A protocol's version goes up with any change that would move its figures."""


def check_choice(option: str, value: str, choices: Any) -> None:
    """Refuse a value outside the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(f"unknown {option} {value!r}; {suggest(str(value), get_args(choices))}")


def check_at_least(least: int, **options: int) -> None:
    for option, value in options.items():
        if value < least:
            raise InputError(f"{option} must be {least} or more, not {value}")


def validation_split(dataset: Dataset) -> tuple[ImageSet, ImageSet]:
    """Return images to fit and to validate on: the source's own, or else a fifth of `train`."""
    train = dataset.labelled("train")
    if "val" in dataset.splits:
        return train, dataset.labelled("val")
    return divide(train, "val", dataset.name)


def divide(images: ImageSet, purpose: str, name: str) -> tuple[ImageSet, ImageSet]:
    if not (held := hold_out(images, purpose)).any():
        raise InputError(
            f"{name} has too few training images to spare any for validation; "
            "add images, or use the knn protocol, which tunes nothing"
        )
    return images.subset(~held), images.subset(held)


def images_of(dataset: Dataset, split: Split) -> ImageSet:
    """Return the labelled images that a protocol's `split` option names."""
    if split == "val":
        return validation_split(dataset)[1]
    if split != "all":
        if split not in dataset.splits and len(dataset.classes) > 1:
            raise InputError(
                f"{dataset.name} has no {split} split (it has: {', '.join(dataset.splits)}); "
                "add one, or score every image with --split all where the protocol fits nothing"
            )
        return dataset.labelled(split)
    if len(dataset.classes) < 2:
        dataset.labelled("train")  # words the error
    return dataset.images.subset(dataset.images.labels != UNLABELLED)


class Trial:
    """One measurement in the making."""

    def __init__(
        self,
        model: Model,
        data: Data,
        *,
        split: Split,
        device: Device,
        batch_size: int,
        skip_unreadable: bool,
        out: PathLike | None,
    ) -> None:
        check_choice("split", split, Split)
        check_at_least(1, batch_size=batch_size)
        self.out = None if out is None else output_file(out, ".json")
        self.split, self.batch_size, self.skip_unreadable = split, batch_size, skip_unreadable
        self.dataset = open_data(data)
        self.scored = images_of(self.dataset, split)
        self.extractor = load_extractor(model, device=device)
        if self.out:
            make_folder(self.out.parent)
        self._notes: list[str] = []

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """Where to fit: beside the extractor. One on the CPU causes no import of torch."""
        on_cpu = self.extractor.provider.lower().startswith("cpu")
        return "cpu" if on_cpu else torch_device_type("auto")

    @property
    def train(self) -> ImageSet:
        """The training images, less any that are scored as validation images."""
        if self.split not in get_args(HeldOutSplit):
            raise InputError(
                f"split {self.split!r} would score the images that were fitted; use test or val"
            )
        if self.split == "val":
            return validation_split(self.dataset)[0]
        return self.dataset.labelled("train")

    def tuning_split(self) -> tuple[ImageSet, ImageSet]:
        """Return images to fit and images to choose a setting on. Neither is scored."""
        train = self.train
        if self.split == "test":
            return validation_split(self.dataset)
        return divide(train, "tune", self.dataset.name)

    def features(self, images: ImageSet) -> Features:
        features = extract(
            self.extractor, images, batch_size=self.batch_size, skip_unreadable=self.skip_unreadable
        )
        if skipped := len(images) - len(features):
            self.note(f"Unreadable images left out: {skipped} of {len(images)}.")
        return features

    def note(self, text: str) -> None:
        """Tell the user, and whoever reads the result, how the protocol had to bend."""
        log.warning("%s", text)
        self._notes.append(text)

    def finish(
        self, protocol: str, settings: Mapping[str, Any], findings: Findings, **used: ImageSet
    ) -> Result:
        """Store and return the result. `used` holds every set of images that it rests on."""
        metrics = findings.metrics
        values = {k: v.value if isinstance(v, Estimate) else v for k, v in metrics.items()}
        answers = {
            "metrics": {k: float(v) if math.isfinite(v) else None for k, v in values.items()},
            "intervals": {k: v[1:] for k, v in metrics.items() if isinstance(v, Estimate)},
            "details": dict(findings.details),
            "outcomes": findings.outcomes,
        }
        result = self._question(protocol, settings, used).model_copy(update=answers)
        result = Result.model_validate_json(result.to_json())  # just as a reader will see it
        store_result(result, self.extractor.folder, self.out)
        origins.remember(result, self.dataset.spec, extractor_key(self.extractor))
        return result

    def earlier(
        self, protocol: str, settings: Mapping[str, Any], **used: ImageSet
    ) -> Result | None:
        """Return the stored result of the same measurement, if there is one."""
        key = self._question(protocol, settings, used).key
        stored = stored_results(self.extractor.folder, self.extractor.weights_hash)
        return next((result for result in stored if result.key == key), None)

    def _question(
        self, protocol: str, settings: Mapping[str, Any], used: Mapping[str, ImageSet]
    ) -> Result:
        data = self.dataset.record(**used)
        return Result(
            protocol=protocol,
            protocol_version=VERSIONS[protocol],
            model=self.extractor.name,
            weights_hash=self.extractor.weights_hash,
            runtime=self.extractor.runtime,
            variant=self.extractor.variant,
            data=data.model_copy(update={"notes": (*data.notes, *self._notes)}),
            settings={"split": self.split, **settings},
            metrics={},
        )
