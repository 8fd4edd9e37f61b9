"""What all protocols share: one model on one data set, its splits, and storing the result."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, get_args

from trunkhub import Dataset, ImageSet, InputError, Result, open_data
from trunkhub.console import log
from trunkhub.data.splits import HELD_OUT_SHARE
from trunkhub.errors import suggest
from trunkhub.files import PathLike, make_folder, output_file
from trunkhub.formats.results import store_result, stored_results
from trunkhub.hardware import Device, torch_device_type
from trunkhub_eval import origins
from trunkhub_eval.features import Features, extract, extractor_key
from trunkhub_eval.findings import Findings
from trunkhub_eval.metrics.intervals import Estimate
from trunkhub_eval.splits import HeldOutSplit, Split, divide, images_of, own_share, validation_split
from trunkhub_export import Extractor, load_extractor

Model = PathLike | Extractor
Data = PathLike | Dataset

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


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"seed must be 0 or more, and below 2**63, not {seed}")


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
        if split == "val":
            self.scored = self.validation[1]

    @cached_property
    def validation(self) -> tuple[ImageSet, ImageSet]:
        """Training images, and validation images that the model itself has not trained on."""
        share = own_share(self.extractor, self.dataset)
        parts = validation_split(self.dataset, share or HELD_OUT_SHARE)
        if share == 0:
            self.note(
                "The model may have trained on the validation images, which would flatter it."
            )
        return parts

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
            return self.validation[0]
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
        share = own_share(self.extractor, self.dataset) or HELD_OUT_SHARE
        key = extractor_key(self.extractor)
        origin = origins.Origin(data=self.dataset.spec, extractor_key=key, hold_out=share)
        origins.remember(result, origin)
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
        # How the splits were drawn says nothing of a measurement that ignores them.
        notes = [note for note in data.notes if self.split != "all" or "split" not in note]
        return Result(
            protocol=protocol,
            protocol_version=VERSIONS[protocol],
            model=self.extractor.name,
            weights_hash=self.extractor.weights_hash,
            runtime=self.extractor.runtime,
            variant=self.extractor.variant,
            data=data.model_copy(update={"notes": (*notes, *self._notes)}),
            settings={"split": self.split, **settings},
            metrics={},
        )
