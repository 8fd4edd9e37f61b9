"""Out-of-domain transfer (SupDCL, appendix D.2), on one data set or on the paper's ten."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from trunkhub import Dataset, InputError, Result, TrunkhubError
from trunkhub.console import log
from trunkhub.files import PathLike, output_file
from trunkhub.formats.results import DataRecord, discard_result, store_result, stored_results
from trunkhub.hardware import Device
from trunkhub_eval.metrics.intervals import Estimate, mean_of_estimates
from trunkhub_eval.probes.sweep import PAPER_PENALTIES
from trunkhub_eval.protocols.probing import name_parts, probe
from trunkhub_eval.splits import HeldOutSplit
from trunkhub_eval.trial import VERSIONS, Data, Model, Trial, check_at_least, check_choice
from trunkhub_export import Extractor, load_extractor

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


def transfer(
    model: Model,
    data: Data | None = None,
    *,
    suite: bool = False,
    full_crop: bool = False,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Fit logistic regressions at 45 penalties, choose on validation images, refit and score.

    With `suite`, do so on the paper's ten sets: those of that name in the folder `data`, or without
    `data` the known data sets. Finished sets are not repeated. The average is null while any set
    is missing. `full_crop` keeps an image's whole shorter side, as published transfer figures do,
    instead of the model's own crop.
    """
    check_choice("split", split, HeldOutSplit)
    check_at_least(1, batch_size=batch_size)
    begin = partial(
        Trial, split=split, device=device, batch_size=batch_size, skip_unreadable=skip_unreadable
    )
    settings = {"split": split, "full_crop": full_crop}
    if not suite:
        if data is None:
            raise InputError("transfer needs --data DATA, or --suite for the paper's ten sets")
        trial = begin(model, data, out=out)
        trial.extractor = _cropping(trial.extractor, full_crop)
        return _measure(trial, settings)
    if isinstance(data, Dataset) or (data is not None and not Path(data).expanduser().is_dir()):
        name = data.name if isinstance(data, Dataset) else os.fspath(data)
        raise InputError(f"the suite's data is a folder that holds {', '.join(SUITE)}, not {name}")
    target = None if out is None else output_file(out, ".json")
    extractor = _cropping(load_extractor(model, device=device), full_crop)
    results, missing = _run_suite(partial(begin, extractor, out=None), data, settings)
    result = _summarise(extractor, settings, results, missing)
    store_result(result, extractor.folder, target)
    if target is None:
        _discard_partial_runs(result, extractor.folder)
    return result


def _cropping(extractor: Extractor, full_crop: bool) -> Extractor:
    whole = (
        {"crop_pct": 1.0, "crop_mode": "center", "interpolation": "bicubic"} if full_crop else {}
    )
    return extractor.with_preprocessing(extractor.preprocessing.model_copy(update=whole))


def _measure(trial: Trial, settings: dict[str, Any]) -> Result:
    findings, used = probe(trial, lambda _: PAPER_PENALTIES)
    return trial.finish("transfer", settings, findings, **used)


def _run_suite(
    begin: Callable[[Data], Trial], root: PathLike | None, settings: dict[str, Any]
) -> tuple[dict[str, Result], list[str]]:
    results, missing = {}, []
    for name in SUITE:
        try:
            trial = begin(name if root is None else Path(root).expanduser() / name)
            used = name_parts(trial, *trial.tuning_split(), trial.scored)
            results[name] = trial.earlier("transfer", settings, **used) or _measure(trial, settings)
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
    estimates: dict[str, Estimate | None] = {}
    for average in ("top1", "mean_per_class", "customary"):
        parts = [_estimate(result, _metric(average, name)) for name, result in results.items()]
        estimates[average] = None if missing else mean_of_estimates(parts)
    for name in SUITE:
        for metric in ("top1", "mean_per_class"):
            estimates[f"{name}/{metric}"] = (
                None if name in missing else _estimate(results[name], metric)
            )
    notes = [f"Missing, so there is no average: {', '.join(missing)}."] if missing else []
    if split == "test" and (
        odd := [n for n, result in results.items() if _sizes(result) != SUITE[n]]
    ):
        notes.append(f"Not of the standard size, so not comparable with papers: {', '.join(odd)}.")
    records = [result.data for result in results.values()]
    return Result(
        protocol="transfer-suite",
        protocol_version=VERSIONS["transfer-suite"],
        model=extractor.name,
        weights_hash=extractor.weights_hash,
        runtime=extractor.runtime,
        variant=extractor.variant,
        data=DataRecord(
            name="ten transfer sets",
            fingerprint=hashlib.sha256(
                "".join(r.fingerprint for r in records).encode()
            ).hexdigest(),
            num_classes=sum(record.num_classes for record in records),
            sizes={split: sum(record.sizes[split] for record in records)},
            notes=tuple(notes),
        ),
        settings=settings,
        metrics={name: found.value if found else None for name, found in estimates.items()},
        intervals={name: found[1:] for name, found in estimates.items() if found},
        details={"missing": missing, "parts": [result.key for result in results.values()]},
    )


def _discard_partial_runs(suite: Result, folder: Path | None) -> None:
    for earlier in stored_results(folder, suite.weights_hash):
        if earlier.protocol == suite.protocol and {*earlier.details["parts"]} < {
            *suite.details["parts"]
        }:
            discard_result(earlier, folder)


def _metric(average: str, name: str) -> str:
    """The customary average, SimCLR's, scores four of the sets per class and the rest by top-1."""
    if average != "customary":
        return average
    return "mean_per_class" if name in _SCORED_PER_CLASS else "top1"


def _estimate(result: Result, metric: str) -> Estimate:
    return Estimate(result.metrics[metric] or 0.0, *result.intervals[metric])


def _sizes(result: Result) -> tuple[int, int]:
    sizes = result.data.sizes
    return sizes["train"] + sizes["val"], sizes["test"]
