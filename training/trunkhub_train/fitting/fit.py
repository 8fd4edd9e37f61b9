"""`fit`: from labelled images to the best model that the time allows."""

import hashlib
import json
import math
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack, cast

from trunkhub import Dataset, ImageSet, InputError, open_data
from trunkhub.console import log, logs_shown
from trunkhub.data.looks import cropped_fraction
from trunkhub.files import PathLike
from trunkhub.hardware import resolve_device
from trunkhub.keywords import with_defaults
from trunkhub.models.resolver import resolve_model
from trunkhub.sizes import CropMode, SizeLike, as_size, size_in_words
from trunkhub_eval.evaluator import Evaluator
from trunkhub_eval.options import check_choice
from trunkhub_export import accelerate
from trunkhub_export.arrays import subsample
from trunkhub_export.extractors.cache import (
    count_missing,
    extract,
)
from trunkhub_export.extractors.eager import EagerExtractor
from trunkhub_train.fitting.adapters import fit_adapter
from trunkhub_train.fitting.budget import CLOSING_SECONDS, FineTuner, reason_not_to_tune
from trunkhub_train.fitting.candidates import Candidate, can_centre, choose, merit, score_candidates
from trunkhub_train.fitting.checks import checked
from trunkhub_train.fitting.closing import Fitted, finish, restore
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.fitting.folds import make_folds, validation_sample
from trunkhub_train.fitting.release import save_adapted
from trunkhub_train.fitting.result import FitResult
from trunkhub_train.options import DEFAULT_INIT, Favour, FitOptions
from trunkhub_train.runs.release import public_spec

_PROBES = 8  # images on which the speed is timed


@logs_shown()
def fit(data: PathLike | Dataset, out: PathLike, **options: Unpack[FitOptions]) -> FitResult:
    """Compare frozen, adapted and fine-tuned models on validation images, and keep the best.

    The same call resumes a run that was stopped. With more images or other options, it reuses the
    features that it has, and keeps the earlier model beside the new one.

    Args:
        data: Any labelled DATA. Its test split is scored once, after the choice.
        out: The run folder: new, empty, or left by `fit`.
        **options: The start models, the time budget and other `FitOptions`.

    Returns:
        The model's files, the candidates and the test scores. It is itself a MODEL.
    """
    options = with_defaults(FitOptions, options)
    check_choice("favour", options["favour"], Favour)
    if not 0 <= options["time"] < math.inf:
        raise InputError(f"--time is a number of minutes, 0 or more, not {options['time']}")
    if not os.fspath(out).strip():
        raise InputError("fit needs a run folder; name one with --out")
    resolve_device(options["device"])
    job = _Fit(FitFolder(Path(out).expanduser()), options)
    return job.run(open_data(data))


class _Fit:
    def __init__(self, folder: FitFolder, options: FitOptions) -> None:
        self.began = time.monotonic()
        self.folder, self.options, self.favour = folder, options, options["favour"]
        given = options["init"] or DEFAULT_INIT
        self.inits = [given] if isinstance(given, str | os.PathLike) else list(dict.fromkeys(given))

    def run(self, data: Dataset) -> FitResult:
        self.data = checked(data, skip_faulty=self.options["skip_faulty"])
        self.train = self.data.splits["train"]
        starts = {self._load_start(init): init for init in self.inits}
        self._refuse_own_model(list(starts))
        for start in starts if "test" in self.data.splits else ():
            Evaluator(start, self.data)  # warns of test images that it trained on, or refuses
        self.key = self._key(list(starts))
        with self.folder.claimed():
            record = self.folder.record
            if record.key == self.key and record.result and self.folder.model.exists():
                log.info("This run is already finished")
                return restore(FitResult(run=self.folder.path, **record.result), self.data)
            self._warn_if_late(list(starts))
            self.sample = validation_sample(self.data)
            self.folds = make_folds(self.data, extract(next(iter(starts)), self.sample))
            families = [self._candidates(start, f"{start.name}, frozen") for start in starts]
            families.sort(key=lambda family: -merit(family[0], self.favour))
            frozen = families[0][0]
            candidates = [
                candidate for family in zip(*families, strict=True) for candidate in family
            ]
            winner = choose(candidates, self.favour, frozen)
            self.init = starts[winner.backbone]
            fitted = self._install(winner, candidates, winner)
            log.info("A usable model is in %s: %s", self.folder.model, winner.name)
            if not len(frozen.new) and self.favour != "known":
                then = "the model stays frozen" if self.favour == "new" else "known ones decide"
                log.warning("It takes six classes to measure the effect on new ones, so %s", then)
            fitted = self._fine_tune(frozen, candidates, winner) or fitted
            return finish(
                self.folder, self.data, frozen.backbone, fitted, self.options["device"], self.began
            )

    def _load_start(self, init: PathLike) -> EagerExtractor:
        size, mode = self.options["image_size"], self.options["crop_mode"]
        start = self._load(init, size, mode)
        if not mode and (lost := cropped_fraction(self.train, start.preprocessing)) > 0.5:
            message = "A crop would drop %.0f%% of each image, so they are squashed (--crop-mode)"
            log.info(message, 100 * lost)
            start = self._load(init, size, "squash")
        return self._fastest(start)

    def _load(
        self, model: PathLike, size: SizeLike | None = None, mode: CropMode | None = None
    ) -> EagerExtractor:
        ref = resolve_model(model)
        _ = ref.timm_name  # refuses an exported file
        return EagerExtractor(ref, self.options["device"], 0, size, mode)

    def _fastest(self, model: EagerExtractor, *only: ImageSet) -> EagerExtractor:
        splits = self.data.splits
        images = only or [splits[name] for name in ("train", "test") if name in splits]
        return cast(EagerExtractor, accelerate(model, precision="auto", images=images))

    def _key(self, starts: Sequence[EagerExtractor]) -> str:
        models = [(s.weights_hash, s.config_hash, s.preprocessing.model_dump()) for s in starts]
        asked: list[object] = [self.options["time"], self.favour, self.options["image_size"]]
        asked += self.train.pixel_range or ()
        digest = hashlib.sha256(
            json.dumps([models, asked, self.data.classes, [*self.data.splits]]).encode()
        )
        for images in self.data.splits.values():
            for part in (images.digests(), images.labels, images.groups):
                digest.update(part.tobytes())
        return digest.hexdigest()

    def _refuse_own_model(self, starts: Sequence[EagerExtractor]) -> None:
        if any(s.folder and s.folder.resolve() == self.folder.model.resolve() for s in starts):
            raise InputError(
                "--init is the model that this run would replace; choose another --out"
            )

    def _warn_if_late(self, starts: Sequence[EagerExtractor]) -> None:
        if not self.options["time"]:
            return
        needed = time.monotonic() - self.began + CLOSING_SECONDS
        probes = self.train.subset(subsample(len(self.train), _PROBES))
        for start in starts:
            if missing := sum(count_missing(start, part) for part in self.data.splits.values()):
                list(start.stream(probes))  # which may have to export and compile first
                before = time.monotonic()
                list(start.stream(probes))
                needed += missing * (time.monotonic() - before) / len(probes)
        if needed > 60 * self.options["time"]:
            log.warning(
                "--time is too small: without fine-tuning this takes about %d minutes. "
                "A smaller --image-size is faster",
                math.ceil(needed / 60),
            )

    def _candidates(
        self, backbone: EagerExtractor, origin: str, folds: int | None = None
    ) -> list[Candidate]:
        features = extract(backbone, self.sample).values
        return score_candidates(backbone, origin, features, self.folds[:folds])

    def _fine_tune(
        self, frozen: Candidate, candidates: list[Candidate], incumbent: Candidate
    ) -> Fitted | None:
        """Try fine-tuning on the first fold. If it wins there, repeat it on all images."""
        if not self.options["time"]:
            return None
        if reason := reason_not_to_tune(frozen, candidates, self.favour):
            log.info("Not fine-tuning: %s", reason)
            return None
        deadline = self.began + 60 * self.options["time"]
        like = incumbent.backbone.preprocessing
        tuner = FineTuner(self.init, like, self.data, self.folder, self.options["device"], deadline)
        size = like.input_size[-1]
        fixed = self.options["image_size"] is not None or like.input_size[1] != size
        images = self.sample.subset(self.folds[0].fitted)
        if (trial := tuner.trial(images, len(self.sample), size, fixed=fixed)) is None:
            return None
        backbone = self._fastest(self._load(trial), self.sample)
        origin = f"fine-tuned at {size_in_words(as_size(backbone.preprocessing.input_size[1:]))} px"
        rivals = self._candidates(backbone, origin, folds=1)
        earlier = [candidate.on_first_fold() for candidate in candidates]
        defender = earlier[candidates.index(incumbent)]
        winner = choose([defender, *rivals], self.favour, frozen.on_first_fold())
        if winner is defender:
            log.info("Fine-tuning did not help in validation")
            return self._install(incumbent, earlier + rivals, defender)
        log.info("Fine-tuning helps in validation, so it is repeated on all training images")
        final = self._fastest(self._load(tuner.final()))
        return self._install(replace(winner, backbone=final), earlier + rivals, winner)

    def _install(self, candidate: Candidate, table: list[Candidate], chosen: Candidate) -> Fitted:
        """Fit the candidate's adapter to all training images, and make it the run's model."""
        train = extract(candidate.backbone, self.train)
        centre = can_centre(candidate.backbone)
        adapter = fit_adapter(candidate.kind, train.values, train.labels, centre=centre).blended(
            candidate.degree
        )
        save = partial(
            save_adapted,
            candidate=candidate,
            adapter=adapter,
            train=train,
            data=self.data,
            init=self.init,
            records=[each.record(chosen=each is chosen) for each in table],
            command=self._command(),
        )
        self.folder.install(self.key, save)
        return Fitted(candidate.backbone, adapter)

    def _command(self) -> str:
        words = ["trunkhub", "fit", public_spec(self.data), "--out", "run"]
        words += [word for init in self.inits for word in ("--init", resolve_model(init).name)]
        words += ["--time", f"{self.options['time']:g}", "--favour", self.favour]
        words += (
            ["--image-size", size_in_words(as_size(size))]
            if (size := self.options["image_size"])
            else []
        )
        words += ["--crop-mode", mode] if (mode := self.options["crop_mode"]) else []
        return shlex.join(words + ["--skip-faulty"] * self.options["skip_faulty"])
