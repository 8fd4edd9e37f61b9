"""Finding the runs that release 0.1 began, so that they carry on as they were."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trunkhub.core.console import muted
from trunkhub.core.errors import InputError
from trunkhub.data.dataset import first_fingerprint
from trunkhub.data.resolver import open_data
from trunkhub.formats.versions import hash_of
from trunkhub_train.recipes.plan import Plan, make_plan
from trunkhub_train.recipes.schema import Recipe
from trunkhub_train.runs.folder import RunFolder


def with_stored_splits(plan: Plan, recipe: Recipe, run: RunFolder, ranks: int) -> Plan:
    """A run that began before repeated shots were grouped keeps the splits that it began with."""
    if not run.has_begun or run.began_with(plan):
        return plan
    with suppress(InputError), muted():
        ungrouped = make_plan(recipe, open_data(f"{plan.data.spec}::group=none"), ranks)
        if run.began_with(ungrouped):
            return replace(ungrouped, origin=plan.origin)
    return plan


def earlier_study_run(runs: Path, stem: str, options: dict[str, Any], plan: Plan) -> Path | None:
    """Return a study's run of this plan under the name that the first fingerprint gave it."""
    if not any(runs.glob(f"{stem}-*")):  # This spares a new study the reading of images.
        return None
    digest = hash_of((options, first_fingerprint(**plan.used)))[:10]
    run = RunFolder(runs / f"{stem}-{digest}")
    return run.path if run.began_with(plan) or run.diverged.exists() else None
