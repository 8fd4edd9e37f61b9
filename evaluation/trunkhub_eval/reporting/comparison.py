"""The report's table: only results that asked the same question of the same images share a row."""

import json
from dataclasses import dataclass

import numpy as np

from trunkhub import Result
from trunkhub.formats.results import describe_result
from trunkhub.formats.tables import format_value
from trunkhub_eval.evaluator import VERSIONS
from trunkhub_eval.metrics.intervals import MeanInterval, paired_difference
from trunkhub_eval.reporting.entries import ModelColumn

_PLAIN_NAMES = {
    "top1": "Top-1 accuracy",
    "top1_restricted": "Top-1 among this data's classes",
    "top5": "Top-5 accuracy",
    "mean_per_class": "Mean accuracy of a class",
    "accuracy": "Accuracy",
    "ece": "Calibration error",
    "map": "Mean average precision (mAP)",
    "auroc": "Known against unknown (AUROC)",
    "oscr": "Known and rightly named (OSCR)",
    "fpr_at_95_tpr": "Unknown accepted when 95% of known are",
    "threshold": "Threshold for known",
    "tpr_at_threshold": "Known accepted at the threshold",
    "fpr_at_threshold": "Unknown accepted at the threshold",
    "nc1": "Spread within classes (NC1)",
    "nc2": "Classifier's distance from a simplex (NC2)",
    "nc3": "Classifier's distance from class means (NC3)",
    "nc4": "Bias beyond centring the features (NC4)",
    "pc_id": "Fraction of dimensions in use (PC-ID)",
    "spectral_entropy": "Spectral entropy",
    "log_det": "Log determinant of the covariance",
    "twonn": "Intrinsic dimension (TwoNN)",
    "icda": "Alignment of a class's domains (ICDA)",
    "rank": "Rank of the features",
}


def plain_name(metric: str) -> str:
    if metric.startswith("recall_at_"):
        return metric.replace("_", " ").capitalize()
    data, slash, metric = metric.rpartition("/")
    name = _PLAIN_NAMES.get(metric, metric)
    return f"{data}: {name}" if slash else name


@dataclass(frozen=True)
class TableCell:
    value: str
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Group:
    """One measurement, with a place for each entry."""

    results: list[Result | None]

    @property
    def present(self) -> list[Result]:
        return [result for result in self.results if result]

    @property
    def first(self) -> Result:
        return self.present[0]

    @property
    def title(self) -> str:
        return describe_result(self.first)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for result in self.present for note in result.data.notes))

    def rows(self) -> dict[str, list[TableCell | None]]:
        metrics = dict.fromkeys(name for result in self.present for name in result.metrics)
        return {
            metric: [_cell(result, metric) for result in self.results]
            for metric in metrics
            # A set that the suite lacks stays visible; an undefined quantity need not.
            if self.first.protocol == "transfer-suite"
            or any(result.metrics.get(metric) is not None for result in self.present)
        }

    def differences(self) -> list[MeanInterval | None]:
        """Each result's lead over the first, on the same images or episodes."""
        base = self.first.outcomes
        leads: list[MeanInterval | None] = []
        for result in self.results:
            outcomes = result.outcomes if result and result is not self.first else None
            if base and outcomes and (outcomes.cases, outcomes.count) == (base.cases, base.count):
                first = np.array(base.unpack())
                second = np.array(outcomes.unpack())
                grouped = outcomes if outcomes.objects else base
                objects = np.array(grouped.unpack_objects())
                leads.append(paired_difference(first, second, base.out_of, objects))
            else:
                leads.append(None)
        return leads

    def per_class(self) -> dict[str, list[float | None]]:
        """Each class's accuracies, the last model's weakest classes first."""
        last_accuracies = self.present[-1].details.get("per_class", {})
        return {
            name: [
                result.details.get("per_class", {}).get(name) if result else None
                for result in self.results
            ]
            for name in sorted(last_accuracies, key=last_accuracies.get)
        }


def compare(entries: list[ModelColumn]) -> list[Group]:
    groups: dict[str, Group] = {}
    for column, entry in enumerate(entries):
        for result in entry.results:
            group = groups.setdefault(_pairing_key(result), Group([None] * len(entries)))
            group.results[column] = result
    order = {protocol: place for place, protocol in enumerate(VERSIONS)}
    return sorted(
        groups.values(), key=lambda g: (g.first.data.name, order.get(g.first.protocol, len(order)))
    )


@dataclass(frozen=True)
class Generalisation:
    """In-domain against out-of-domain accuracy, on measurements that all these models share."""

    in_domain: Group
    out_of_domain: list[str]
    points: list[tuple[ModelColumn, float, float]]


def generalisation(entries: list[ModelColumn], groups: list[Group]) -> Generalisation | None:
    """As in SupDCL's figure 1: the probe (or else the head) against the mean of the transfers."""
    candidates = [
        group
        for group in groups
        if group.first.protocol in ("linear", "classify")
        and all(result.details.get("in_domain", True) for result in group.present)
    ]
    # Prefer the measurement that most models have, and then the probe to the head.
    candidates.sort(key=lambda group: (-len(group.present), group.first.protocol != "linear"))

    for in_domain in candidates:
        transfers = _transfers_beside(in_domain, groups)
        columns = [
            column
            for column, result in enumerate(in_domain.results)
            if result and any(group.results[column] for group in transfers)
        ]
        # Means are comparable only over the sets that all of these models were measured on.
        shared = [group for group in transfers if all(group.results[column] for column in columns)]
        if not (columns and shared):
            continue

        points = []
        for column in columns:
            transfer_top1 = float(np.mean([_top1(group, column) for group in shared]))
            points.append((entries[column], _top1(in_domain, column), transfer_top1))
        return Generalisation(in_domain, [group.first.data.name for group in shared], points)
    return None


def _transfers_beside(in_domain: Group, groups: list[Group]) -> list[Group]:
    """Return the transfer measurements on other images of the same split, by their data's name."""
    # A set counts once, however many ways it was cropped: the way that most models have wins.
    by_images = {
        _scored_images(group): group
        for group in sorted(groups, key=lambda group: len(group.present))
        if group.first.protocol == "transfer"
        and _scored_images(group) != _scored_images(in_domain)
        and group.first.settings.get("split") == in_domain.first.settings.get("split")
    }
    return sorted(by_images.values(), key=lambda group: group.first.data.name)


def _scored_images(group: Group) -> str:
    """Names do not tell sets apart: two halves of one source may share theirs."""
    return group.first.outcomes.cases if group.first.outcomes else group.first.data.fingerprint


def _top1(group: Group, column: int) -> float:
    result = group.results[column]
    value = result.metrics.get("top1") if result else None
    return np.nan if value is None else value


def _pairing_key(result: Result) -> str:
    asked = [result.protocol, result.protocol_version, result.data.fingerprint, result.settings]
    return json.dumps(asked, sort_keys=True)


def _cell(result: Result | None, metric: str) -> TableCell | None:
    if result is None or metric not in result.metrics:
        return None
    value = result.metrics[metric]
    shown = f"{value:.3g}" if metric == "threshold" else format_value(metric, value)
    return TableCell(shown, result.intervals.get(metric))
