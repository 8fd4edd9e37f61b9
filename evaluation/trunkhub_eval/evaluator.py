"""What all protocols share: one model on one data set, its splits, and storing the result."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np

from trunkhub import Dataset, ImageSet, InputError, Result, open_data
from trunkhub.core.console import log
from trunkhub.core.files import PathLike, make_folder, output_file
from trunkhub.core.hardware import resolve_device
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import concatenate
from trunkhub.data.digests import Digests
from trunkhub.data.grouping.groups import MOST_COMPARED, repeats_of, with_groups
from trunkhub.data.looks import warn_about_cropping
from trunkhub.data.splits import HELD_OUT_FRACTION
from trunkhub.formats.results import result_guard, store_result, stored_results
from trunkhub.formats.rows import SUFFIXES, rows_guard
from trunkhub.formats.split import read_split
from trunkhub.formats.trained_on import private_folder, trained_on
from trunkhub_eval import locations
from trunkhub_eval.options import EvalOptions, HeldOutSplit, Split, check_at_least, check_choice
from trunkhub_eval.scores import Scores
from trunkhub_eval.splits import divide, hold_out_of, images_of, validation_split
from trunkhub_eval.stored_split import with_stored_split
from trunkhub_export import Extractor, accelerate, load_extractor
from trunkhub_export.arrays import Mask
from trunkhub_export.running.cache import Features, extract, extractor_key
from trunkhub_export.running.loading import uncropped_mode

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
"""A protocol's version goes up with any change that would move its results."""


class Evaluator:
    """Loads a model and a data set, extracts cached features, and saves the result."""

    def __init__(
        self,
        model: Model,
        data: Data,
        *,
        uses_train: bool = True,
        keeps_crop: bool = False,
        **options: Unpack[EvalOptions],
    ) -> None:
        """Open the data, load the model, and settle which images are scored.

        Args:
            model: Any MODEL, or an extractor.
            data: Any labelled DATA.
            uses_train: Whether the protocol fits or searches the training split.
            keeps_crop: Whether it is a published protocol, whose crop holds even for wide images.
            **options: The protocol's `EvalOptions`.
        """
        options = with_defaults(EvalOptions, options)
        self.options = options
        self.split: Split = options["split"] or "test"
        check_choice("split", self.split, Split)
        check_at_least(1, batch_size=options["batch_size"])
        self._out: Path | None = None
        if options["out"] is not None:
            self._out = output_file(options["out"], ".json", guard=result_guard)
        self._table: Path | None = None
        if options["predictions"] is not None:
            self._table = output_file(options["predictions"], *SUFFIXES, guard=rows_guard)
        self._notes: list[str] = []
        self._splits: dict[str, tuple[ImageSet, str]] = {}
        self._leaks: dict[str, int] = {}

        self.dataset = open_data(data)
        self.extractor = self._load_model(model, images_of(self.dataset, self.split), keeps_crop)

        # A model from `fit` brings its own split of the data, which replaces the default one.
        private = private_folder(self.extractor.folder, self.extractor.identity)
        self.dataset = with_stored_split(self.dataset, read_split(private))
        self.scored = images_of(self.dataset, self.split)
        warn_about_cropping(self.scored, self.extractor.preprocessing)
        for file in filter(None, (self._out, self._table)):
            make_folder(file.parent)

        if self.split == "val":
            self.scored = self.validation[1]
        self._leave_out_trained(trained_on(private))
        self._leave_out_repeats(uses_train)

        self.extractor = accelerate(
            self.extractor,
            precision=options["precision"],
            runtime=options["runtime"],
            images=self.scored,
        )

    def _load_model(self, model: Model, images: ImageSet, keeps_crop: bool) -> Extractor:
        """Load the model, without its crop if that would cut off too much of `images`."""
        options = self.options
        load = partial(
            load_extractor, model, device=options["device"], image_size=options["image_size"]
        )
        extractor = load(crop_mode=options["crop_mode"])
        if keeps_crop or options["crop_mode"] or isinstance(model, Extractor):
            return extractor
        crop_mode = uncropped_mode(extractor, images)
        return load(crop_mode=crop_mode) if crop_mode else extractor

    def _leave_out_repeats(self, uses_train: bool) -> None:
        """Group the scored images, and drop those that show an object of the training split."""
        train = self.dataset.splits.get("train")
        if self.split == "val":
            train = self.validation[0]
        is_held_out = self.split in get_args(HeldOutSplit)
        # Scoring a model on ImageNet's validation images must not read all its training images.
        if not is_held_out or train is None or (len(train) > MOST_COMPARED and not uses_train):
            self.scored = with_groups(self.scored)
            return

        both = with_groups(concatenate(train, self.scored))
        in_train = np.arange(len(both)) < len(train)
        self.scored = both.subset(~in_train)
        self._leave_out(
            repeats_of(both, in_train)[~in_train],
            "repeats",
            "the training split has copies or repeated shots of",
            "add images of other objects, or ::group=none if these are other objects",
        )

    def _leave_out_trained(self, trained: Digests) -> None:
        """Drop the held-out images that the model itself has trained on."""
        if self.split == "train" or not len(trained):
            return
        leaked = np.isin(self.scored.digests(), trained)
        if self.split != "all":
            remedy = "evaluate it on other images, or train it again with a test split"
            self._leave_out(leaked, "trained_on", "the model trained on", remedy)
        elif leaked.any():  # every image was asked for
            self._leaks["trained_on"] = int(leaked.sum())
            self.note(
                f"The model trained on {leaked.sum()} of the {len(leaked)} images, "
                "which flatters it."
            )

    def _leave_out(self, leaked: Mask, kind: str, fact: str, remedy: str) -> None:
        images = f"{len(leaked)} {self.split} images"
        if leaked.all():
            raise InputError(f"{fact} all {images} of {self.dataset.name}; {remedy}")
        if leaked.any():
            self._leaks[kind] = int(leaked.sum())
            self.note(f"{fact.capitalize()} {leaked.sum()} of the {images}, which are left out.")
            self.scored = self.scored.subset(~leaked)

    @cached_property
    def validation(self) -> tuple[ImageSet, ImageSet]:
        """Training images, and validation images that the model itself has not trained on."""
        fraction = hold_out_of(self.extractor, self.dataset)
        parts = validation_split(self.dataset, fraction or HELD_OUT_FRACTION)
        if fraction == 0:
            self.note(
                "The model may have trained on the validation images, which would flatter it."
            )
        return parts

    @property
    def device(self) -> str:
        """The kind of device to fit on: the extractor's. One on the CPU imports no torch."""
        return "cpu" if self.extractor.on_cpu else resolve_device("auto").type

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

    def watch(self, dataset: Dataset, images: ImageSet) -> None:
        """Fingerprint the splits that hold these images, to notice when they change."""
        for split, split_images in dataset.splits.items():
            name = f"{dataset.spec} {split}"
            if name not in self._splits and np.isin(images.rows, split_images.rows).any():
                self._splits[name] = split_images, split_images.fingerprint

    def features(self, images: ImageSet, source: Dataset | None = None) -> Features:
        self.watch(source or self.dataset, images)
        features = extract(
            self.extractor,
            images,
            batch_size=self.options["batch_size"],
            skip_unreadable=self.options["skip_unreadable"],
        )
        skipped = len(images) - len(features)
        if skipped:
            self.note(f"Unreadable images left out: {skipped} of {len(images)}.")
        return features

    def note(self, text: str) -> None:
        """Tell the user, and whoever reads the result, where the protocol had to deviate."""
        log.warning("%s", text)
        self._notes.append(text)

    def finish(
        self, protocol: str, settings: Mapping[str, Any], scores: Scores, **used: ImageSet
    ) -> Result:
        """Store and return the result. `used` holds every set of images that it rests on."""
        if any(images.fingerprint != before for images, before in self._splits.values()):
            raise InputError(f"images of {self.dataset.name} changed meanwhile; evaluate again")

        measured = {
            "metrics": scores.values,
            "intervals": scores.intervals,
            "details": dict(scores.details) | self._leaks,
            "outcomes": scores.outcomes,
        }
        result = self._result_stub(protocol, settings, used).model_copy(update=measured)

        # Going through JSON makes the returned result equal to the one that is read back.
        result = Result.model_validate_json(result.to_json())
        store_result(result, self.extractor.folder, self._out)
        if self._table and scores.answers:
            scores.answers.write(self._table)

        location = locations.DataLocation(
            data=self.dataset.spec,
            extractor_key=extractor_key(self.extractor),
            scored=self.scored.rows.tolist(),
            splits={name: fingerprint for name, (_, fingerprint) in self._splits.items()},
        )
        if self._out is None:
            locations.supersede_earlier(result, location, self.extractor.folder)
        locations.remember(result, location)
        return result

    def cached_result(
        self, protocol: str, settings: Mapping[str, Any], **used: ImageSet
    ) -> Result | None:
        """Return the stored result of the same measurement, if there is one."""
        key = self._result_stub(protocol, settings, used).key
        any_config = self.extractor.identity._replace(config_hash=None)
        stored = stored_results(self.extractor.folder, any_config)
        return next((result for result in stored if result.key == key), None)

    def _result_stub(
        self, protocol: str, settings: Mapping[str, Any], used: Mapping[str, ImageSet]
    ) -> Result:
        data = self.dataset.record(**used)
        # How the splits were sampled says nothing of a measurement that ignores them.
        notes = [note for note in data.notes if self.split != "all" or "split" not in note]
        return Result(
            protocol=protocol,
            protocol_version=VERSIONS[protocol],
            model=self.extractor.name,
            weights_hash=self.extractor.weights_hash,
            config_hash=self.extractor.config_hash,
            runtime=self.extractor.runtime,
            variant=self.extractor.variant,
            data=data.model_copy(update={"notes": (*notes, *self._notes)}),
            settings={"split": self.split, **settings},
            metrics={},
        )
