"""Out-of-domain transfer (SupDCL, appendix D.2), on one data set or on the paper's ten."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from trunkhub import Dataset, InputError, Result, TrunkhubError
from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub.core.files import PathLike, output_file
from trunkhub.formats.results import (
    DataRecord,
    discard_result,
    result_guard,
    store_result,
    stored_results,
)
from trunkhub_eval import locations
from trunkhub_eval.evaluator import VERSIONS, Data, Evaluator, Model
from trunkhub_eval.metrics.intervals import MeanInterval, mean_of_estimates
from trunkhub_eval.options import (
    EvalOptions,
    HeldOutSplit,
    TransferOptions,
    check_at_least,
    check_choice,
    refuse_predictions,
    split_options,
)
from trunkhub_eval.probes.logistic import PAPER_PENALTIES
from trunkhub_eval.protocols.probing import name_parts, probe
from trunkhub_export import Extractor, accelerate, load_extractor

SUITE = {
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "food101": (75_750, 25_250),
    "pets": (3_680, 3_669),
    "flowers102": (2_040, 6_149),
    "caltech101": (3_030, 5_647),
    "cars": (8_144, 8_041),
    "aircraft": (6_667, 3_333),
    "dtd": (3_760, 1_880),
    "sun397": (19_850, 19_850),
}
"""The ten sets, with the images that their standard splits fit and test."""

_SCORED_PER_CLASS = ("pets", "flowers102", "caltech101", "aircraft")
_FULL_CROP = {"crop_pct": 1.0, "crop_mode": "center", "interpolation": "bicubic"}


def transfer(model: Model, data: Data | None = None, **options: Unpack[TransferOptions]) -> Result:
    """Fit logistic regressions at 45 penalties, choose on validation images, refit and score.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA. With `suite`, a folder that holds the sets by name, or None for
            the known data sets.
        **options: Any of `TransferOptions`.

    Returns:
        The stored result. Its metrics include `top1` and `mean_per_class`.
    """
    options, shared = split_options(TransferOptions, options)
    full_crop = options["full_crop"]

    split = shared["split"] or "test"
    check_choice("split", split, HeldOutSplit)
    check_at_least(1, batch_size=shared["batch_size"])
    settings = {"split": split, "full_crop": full_crop}

    if not options["suite"]:
        if data is None:
            raise InputError(
                f"transfer needs {as_option('data')}, or {as_option('suite', True)} for the "
                "paper's ten sets"
            )
        evaluator = Evaluator(model, data, keeps_crop=True, **shared)
        evaluator.extractor = _with_crop(evaluator.extractor, full_crop)
        return _measure(evaluator, settings)
    return _transfer_suite(model, data, shared, settings)


def _transfer_suite(
    model: Model, data: Data | None, shared: EvalOptions, settings: dict[str, Any]
) -> Result:
    """Measure the paper's ten sets with one loaded model, and store their summary."""
    refuse_predictions(shared, "the suite")
    if isinstance(data, Dataset) or (data is not None and not Path(data).expanduser().is_dir()):
        name = data.name if isinstance(data, Dataset) else os.fspath(data)
        raise InputError(f"the suite's data is a folder that holds {', '.join(SUITE)}, not {name}")
    out = shared.pop("out")
    target = None if out is None else output_file(out, ".json", guard=result_guard)

    # The options that concern the model are used up here, as all ten evaluators share it.
    extractor = load_extractor(
        model,
        device=shared["device"],
        image_size=shared.pop("image_size"),
        crop_mode=shared.pop("crop_mode"),
    )
    precision = shared.pop("precision")
    if precision == "auto":
        raise InputError(
            f"the suite's sets need one precision; give {as_option('precision', 'bf16')}, or none"
        )
    extractor = accelerate(extractor, precision=precision, runtime=shared.pop("runtime"))
    extractor = _with_crop(extractor, settings["full_crop"])

    results, missing = _run_suite(partial(Evaluator, extractor, **shared), data, settings)
    result = _summarise(extractor, settings, results, missing)
    store_result(result, extractor.folder, target)
    if target is None:
        _discard_partial_runs(result, extractor.folder)
        source = f"{data and Path(data).expanduser().absolute()} without {missing}"
        location = locations.DataLocation(data=source, extractor_key="")
        locations.supersede_earlier(result, location, extractor.folder)
        locations.remember(result, location)
    return result


def _with_crop(extractor: Extractor, full_crop: bool) -> Extractor:
    changes = _FULL_CROP if full_crop else {}
    return extractor.with_preprocessing(extractor.preprocessing.model_copy(update=changes))


def _measure(evaluator: Evaluator, settings: dict[str, Any]) -> Result:
    scores, used = probe(evaluator, lambda _: PAPER_PENALTIES)
    return evaluator.finish("transfer", settings, scores, **used)


def _run_suite(
    make_evaluator: Callable[[Data], Evaluator], root: PathLike | None, settings: dict[str, Any]
) -> tuple[dict[str, Result], list[str]]:
    results = {}
    missing = []
    for name in SUITE:
        try:
            evaluator = make_evaluator(name if root is None else Path(root).expanduser() / name)
            used = name_parts(evaluator, *evaluator.tuning_split(), evaluator.scored)
            cached = evaluator.cached_result("transfer", settings, **used)
            results[name] = cached or _measure(evaluator, settings)
        except TrunkhubError as error:
            log.warning("%s is missing: %s", name, error)
            missing.append(name)
        else:
            log.info("%s: top-1 %.1f", name, results[name].metrics["top1"])
    if not results:
        raise InputError(f"none of the suite's sets could be measured; it needs {', '.join(SUITE)}")
    return results, missing


def _summarise(
    extractor: Extractor, settings: dict[str, Any], results: dict[str, Result], missing: list[str]
) -> Result:
    split = settings["split"]
    estimates: dict[str, MeanInterval | None] = {}
    for average in ("top1", "mean_per_class", "customary"):
        parts = [_estimate(result, _metric(average, name)) for name, result in results.items()]
        estimates[average] = None if missing else mean_of_estimates(parts)
    for name in SUITE:
        for metric in ("top1", "mean_per_class"):
            estimates[f"{name}/{metric}"] = (
                None if name in missing else _estimate(results[name], metric)
            )

    notes = [f"Missing, so there is no average: {', '.join(missing)}."] if missing else []
    if split == "test":
        nonstandard = [name for name, result in results.items() if _sizes(result) != SUITE[name]]
        if nonstandard:
            names = ", ".join(nonstandard)
            notes.append(f"Not of the standard size, so not comparable with papers: {names}.")
    leaked = sum(result.details.get("trained_on", 0) for result in results.values())
    if leaked:
        notes.append(f"The model trained on {leaked} of the {split} images.")

    records = [result.data for result in results.values()]
    fingerprints = "".join(record.fingerprint for record in records)
    return Result(
        protocol="transfer-suite",
        protocol_version=VERSIONS["transfer-suite"],
        model=extractor.name,
        weights_hash=extractor.weights_hash,
        config_hash=extractor.config_hash,
        runtime=extractor.runtime,
        variant=extractor.variant,
        data=DataRecord(
            name="ten transfer sets",
            fingerprint=hashlib.sha256(fingerprints.encode()).hexdigest(),
            num_classes=sum(record.num_classes for record in records),
            sizes={split: sum(record.sizes[split] for record in records)},
            notes=tuple(notes),
        ),
        settings=settings,
        metrics={
            name: estimate.value if estimate else None for name, estimate in estimates.items()
        },
        intervals={
            name: (estimate.low, estimate.high) for name, estimate in estimates.items() if estimate
        },
        details={"missing": missing, "parts": [result.key for result in results.values()]},
    )


def _discard_partial_runs(suite: Result, folder: Path | None) -> None:
    """Discard earlier summaries whose sets this one holds, with more besides."""
    parts = set(suite.details["parts"])
    for earlier in stored_results(folder, suite.identity):
        if earlier.protocol == suite.protocol and set(earlier.details["parts"]) < parts:
            discard_result(earlier, folder)


def _metric(average: str, name: str) -> str:
    """The customary average, SimCLR's, scores four of the sets per class and the rest by top-1."""
    if average != "customary":
        return average
    return "mean_per_class" if name in _SCORED_PER_CLASS else "top1"


def _estimate(result: Result, metric: str) -> MeanInterval:
    return MeanInterval(result.metrics[metric] or 0.0, *result.intervals[metric])


def _sizes(result: Result) -> tuple[int, int]:
    sizes = result.data.sizes
    return sizes["train"] + sizes["val"], sizes["test"]
