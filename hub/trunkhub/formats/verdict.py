"""What a classifier is worth, in sentences that the terminal, the card and the report share."""

from collections.abc import Iterable

from trunkhub.formats.results import Result

CROSS_VALIDATED = "cross-validated"
"""The `split` of a result in which every image was scored by a fold that held it out."""

_WEAKEST = 3
_UNMEASURED_LISTED = 5


def verdict(results: Iterable[Result]) -> list[str]:
    """Judge by the `classify` result on the test split, and by the cross-validated one if any.

    The first sentence compares with always answering the commonest class. The sentences hold class
    names, which a page must escape.
    """
    scored = _scored(results)
    if not scored:
        return []
    best = _most_telling(scored)
    accuracies = [_accuracies(result) for result in scored]
    return [_against_majority(best), *accuracies, *_weakest_classes(best), *_unmeasured(scored[0])]


def beats_majority(results: Iterable[Result]) -> bool:
    """Tell whether the paired 95% interval of the lead over the commonest class excludes zero."""
    _, least_lead, _ = _most_telling(_scored(results)).details["majority"]["lead"]
    return bool(least_lead > 0)


def _scored(results: Iterable[Result]) -> list[Result]:
    by_split = {
        result.settings["split"]: result
        for result in results
        if result.protocol == "classify" and "majority" in result.details
    }
    return [by_split[split] for split in ("test", CROSS_VALIDATED) if split in by_split]


def _most_telling(scored: list[Result]) -> Result:
    """Cross-validation has more objects, but says nothing of a model that was then fine-tuned."""
    return scored[0] if scored[-1].settings.get("frozen") else scored[-1]


def _against_majority(result: Result) -> str:
    majority = result.details["majority"]
    trivial = f'always answering "{majority["class"]}", which scores {majority["top1"]:.1f}%'
    how = "cross-validated " if result.settings["split"] == CROSS_VALIDATED else ""
    score = f"The model's {how}top-1 of {result.metrics['top1']:.1f}%"
    if beats_majority([result]):
        return f"{score} is clearly better than {trivial}."
    return f"{score} is not clearly better than {trivial}."


def _accuracies(result: Result) -> str:
    def with_interval(metric: str) -> str:
        low, high = result.intervals[metric]
        return f"{result.metrics[metric]:.1f}% ({low:.1f} to {high:.1f})"

    split = result.settings["split"]
    count = result.data.sizes[split]
    objects = result.details["objects"]
    scope = (
        f"On {count} test images" if split == "test" else f"Cross-validated on all {count} images"
    )
    if objects < count:
        scope += f" of {objects} objects"
    if result.settings.get("frozen"):
        scope += ", without fine-tuning"
    return (
        f"{scope}: top-1 {with_interval('top1')}, "
        f"balanced accuracy {with_interval('mean_per_class')}."
    )


def _weakest_classes(result: Result) -> list[str]:
    classes = result.details["classes"]
    measured = [name for name, row in classes.items() if row["objects"] > 1]
    imperfect = [name for name in measured if classes[name]["recall"] < 100]
    weakest = sorted(imperfect, key=lambda name: classes[name]["recall"])[:_WEAKEST]
    listed = ", ".join(f"{name} {classes[name]['recall']:.0f}%" for name in weakest)
    return [f"The weakest classes, by the share of their images found: {listed}."] if listed else []


def _unmeasured(result: Result) -> list[str]:
    classes = result.details["classes"]
    unmeasured = [name for name, row in classes.items() if row["objects"] == 1]
    unmeasured += result.details.get("untested_classes", [])
    listed = ", ".join(unmeasured[:_UNMEASURED_LISTED])
    more = len(unmeasured) - _UNMEASURED_LISTED
    if more > 0:
        listed += f" and {more} more"
    return [f"Unmeasured in the test split, with at most one object: {listed}."] if listed else []
