"""`fit`: from labelled images to the best model that the time allows."""

import hashlib
import json
import math
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from trunkhub import Dataset, InputError, open_data
from trunkhub.core.console import log, logs_shown
from trunkhub.core.errors import as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import resolve_device
from trunkhub.core.keywords import with_defaults
from trunkhub.core.sizes import as_size, size_in_words
from trunkhub.data.resolver import draw_options
from trunkhub.formats.split import read_split
from trunkhub.formats.trained_on import trained_on
from trunkhub.models.resolver import resolve_model
from trunkhub_eval.options import check_choice
from trunkhub_train.engine.final_model import public_spec
from trunkhub_train.fitting.activations import run_frozen
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.budget import reason_not_to_tune
from trunkhub_train.fitting.checks import check_numbers_kept_their_form, checked
from trunkhub_train.fitting.closing import complete_draft, restore
from trunkhub_train.fitting.folder import MODEL, FitFolder, FitRecord
from trunkhub_train.fitting.folds import plan_validation
from trunkhub_train.fitting.result import FitResult
from trunkhub_train.fitting.saving import finalise, save_fitted
from trunkhub_train.fitting.search import fine_tune, search_frozen
from trunkhub_train.fitting.splitting import all_images, split_by_object
from trunkhub_train.fitting.starts import given_inits, load_starts, within_budget
from trunkhub_train.options import Favour, FitOptions


@logs_shown()
def fit(data: PathLike | Dataset, out: PathLike, **options: Unpack[FitOptions]) -> FitResult:
    """Compare frozen, adapted and fine-tuned models on validation images, and keep the best.

    The same call resumes a run that was stopped. With more images or other options, it reuses the
    features that it has, and keeps the earlier model beside the new one.

    Args:
        data: Any labelled DATA. Its test split is scored once, after the choice.
        out: The run folder: new, empty, or left by `fit`.
        **options: The pretrained backbones, the time budget and other `FitOptions`.

    Returns:
        The model's files, the candidates and the test scores. It is itself a MODEL.
    """
    began = time.monotonic()
    options = _checked_options(out, options)
    run = FitFolder(Path(out).expanduser())
    dataset, faulty = checked(open_data(data), skip_faulty=options["skip_faulty"])
    check_numbers_kept_their_form(dataset.classes, run.classes)
    images, _ = all_images(dataset)
    starts = load_starts(options, images, run)
    key = _run_key(dataset, starts, options)
    command = _command(dataset, options)

    with run.claimed():
        if run.has_finished_model and run.record.key == key:
            log.info("This run is already finished")
            return restore(run, dataset)
        run.begin(key)
        passes = {
            start: run_frozen(start, images, keep_trunk=options["time"] > 0)
            for start in within_budget(starts, images, options, run)
        }
        seen = np.concatenate([trained_on(start.ref.folder) for start in starts])
        split = split_by_object(dataset, passes[starts[0]].layout, read_split(run.model), seen)
        validation = plan_validation(split, options["favour"], options["seed"])
        choice = search_frozen(passes, validation)
        if choice.winner.backbone.is_cropped and not options["crop_mode"]:
            log.info(
                "Validation clearly prefers a centre crop, which misses whatever lies at an "
                "image's edge. %s keeps the whole image",
                as_option("crop_mode", "squash"),
            )

        reason = reason_not_to_tune(
            choice.pretrained.scores, choice.winner.scores, options["favour"]
        )
        if reason:
            choice = replace(choice, advice=f"More time would not help: {reason}.")
        elif not options["time"]:
            advice = f"Fine-tuning may help here; allow it with {as_option('time', 30)}."
            choice = replace(choice, advice=advice)
        else:
            if not run.has_finished_model:
                interim = finalise(choice, split, validation)
                save_fitted(run.new_draft() / MODEL, interim, split, faulty=faulty, command=command)
                run.install_interim()
                log.info("A usable model is in %s: %s", run.model, choice.winner.name)
            deadline = began + 60 * options["time"]
            frozen = passes[choice.winner.backbone]
            choice = fine_tune(choice, frozen, split, validation, run, deadline)

        if run.decision:  # Its threshold was for the earlier model's probabilities.
            reminder = (
                f"The earlier model had a rule to {run.decision.goal}. "
                "This one has none until you run 'trunkhub calibrate' again."
            )
            choice = replace(choice, advice=f"{choice.advice} {reminder}")

        draft = run.new_draft()
        final = finalise(choice, split, validation)
        save_fitted(draft / MODEL, final, split, faulty=faulty, command=command)
        result = complete_draft(draft, run.path, final, split, validation, options["device"])
        result = result.model_copy(update={"seconds": round(time.monotonic() - began, 1)})
        run.install(FitRecord(key=key, data=dataset.spec, result=result.to_record()))
        return result


def _checked_options(out: PathLike, given: FitOptions) -> FitOptions:
    options = with_defaults(FitOptions, given)
    check_choice("favour", options["favour"], Favour)
    if not 0 <= options["time"] < math.inf:
        raise InputError(
            f"{as_option('time')} is a number of minutes, 0 or more, not {options['time']}"
        )
    if not 0 <= options["seed"] < 2**32:
        raise InputError(
            f"{as_option('seed')} lies between 0 and {2**32 - 1}, and is not {options['seed']}"
        )
    if not os.fspath(out).strip():
        raise InputError(f"fit needs a run folder; name one with {as_option('out')}")
    resolve_device(options["device"])
    return options


def _run_key(data: Dataset, starts: Sequence[Backbone], options: FitOptions) -> str:
    """Hash all that decides the model: the starts, the options, and every image with its label."""
    asked = [
        float(options["time"]),
        options["favour"],
        options["crop_mode"],
        options["seed"],
        draw_options(data),
    ]
    described = [[start.identity for start in starts], asked, data.classes, [*data.splits]]
    digest = hashlib.sha256(json.dumps([described, data.images.is_grouped]).encode())
    for images in data.splits.values():
        for column in (images.digests(), images.labels, images.groups):
            digest.update(column.tobytes())
    return digest.hexdigest()


def _command(data: Dataset, options: FitOptions) -> str:
    """Return the command that repeats this call, without any local path."""
    words = ["trunkhub", "fit", public_spec(data), "--out", "run"]
    for init in given_inits(options):
        words += ["--init", resolve_model(init).name]
    words += ["--time", f"{options['time']:g}", "--favour", options["favour"]]
    if options["image_size"]:
        words += ["--image-size", size_in_words(as_size(options["image_size"]))]
    if options["crop_mode"]:
        words += ["--crop-mode", options["crop_mode"]]
    if options["seed"]:
        words += ["--seed", str(options["seed"])]
    if options["skip_faulty"]:
        words += ["--skip-faulty"]
    return shlex.join(words)
