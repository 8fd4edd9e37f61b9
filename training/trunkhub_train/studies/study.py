"""`study`: tune, train and measure each row of a study, and write the table as it fills."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.core.console import log, logs_shown, muted
from trunkhub.core.errors import InputError, as_option, suggest
from trunkhub.core.files import PathLike, make_folder, replacing_only, write_text
from trunkhub.data.dataset import UNLABELLED, Dataset
from trunkhub.data.splits import HELD_OUT_FRACTION
from trunkhub.models.resolver import resolve_model
from trunkhub_train.recipes.files import BUNDLED, find_file
from trunkhub_train.recipes.loading import Overrides, load_recipe, parse_overrides
from trunkhub_train.recipes.schema import RESUMABLE_KEYS, Recipe
from trunkhub_train.studies.plots import draw_means, draw_training
from trunkhub_train.studies.runner import MissingModelError, StudyRunner, to_import
from trunkhub_train.studies.schema import Row, Study, combinations, load_study
from trunkhub_train.studies.summary import RowSummary, StudySummary, make_cell


@logs_shown()
def study(
    name: PathLike,
    overrides: Overrides = (),
    *,
    data: PathLike,
    out: PathLike,
    seeds: Sequence[int] | None = None,
    rows: Sequence[str] | None = None,
    nproc: int = 1,
) -> StudySummary:
    """Run a study, or the rest of it, and write `table.md`, `summary.json` and plots to `out`.

    Args:
        name: A bundled study's name or a YAML file.
        overrides: Recipe options for every row, such as `epochs=5`.
        data: Labelled images.
        out: The study's folder. Whatever is finished in it is not done again.
        seeds: In place of the study's own.
        rows: Run only the rows of these names.
        nproc: Processes for each training run.

    Returns:
        Every row's values, means and paired differences.
    """
    declared, path = load_study(name)
    changes = dict(parse_overrides(overrides))
    folder = Path(out).expanduser()
    _check_folder(folder)
    if "seed" in changes:
        raise InputError(
            f"a study sets each run's seed; choose them with {as_option('seeds', flag='--seed')}"
        )
    runner = StudyRunner(os.fspath(data), declared.train_on, folder, nproc)
    seeds = list(dict.fromkeys(seeds or declared.seeds))
    rows_runner = _RowRunner(declared, path.parent, changes, seeds, runner, folder)
    chosen = _choose(declared.expanded_rows(), rows)
    rows_runner.check(chosen)

    make_folder(folder)
    whole = runner.dataset("{data}", "", seeds[0])
    as_published = changes.keys() <= set(RESUMABLE_KEYS) and declared.paper_data in _sizes(whole)
    summary = StudySummary(
        name=path.stem,
        data=whole.name,
        overrides={key: _without_local_path(key, value) for key, value in changes.items()},
        seeds=seeds,
        folds=list(declared.folds),
        rows={},
    )
    for label, row in chosen.items():
        log.info("Row %d of %d: %s", len(summary.rows) + 1, len(chosen), label)
        against = row.against or next(iter(summary.rows), "")
        baseline = summary.rows.get(against)
        measured = rows_runner.run(row, baseline, row.paper if as_published else {})
        summary.rows[label] = measured.model_copy(update={"against": against if baseline else None})
        write_text(folder / "summary.json", summary.model_dump_json(indent=2) + "\n")
        write_text(folder / "table.md", summary.to_markdown())

    draw_means(summary, folder / "means.png")
    if declared.curves:
        draw_training(summary, declared.curves, folder / "training.png")
    return summary


def _check_folder(folder: Path) -> None:
    """The summary is written first, so it vouches for the table and the plots."""

    def has_summary(_: Path) -> StudySummary:
        return StudySummary.model_validate_json((folder / "summary.json").read_bytes())

    guard = replacing_only("a study's", has_summary)
    for name in ("summary.json", "table.md", "means.png", "training.png"):
        guard(folder / name)


@dataclass(frozen=True)
class _RowRunner:
    study: Study
    beside: Path
    changes: dict[str, Any]
    seeds: list[int]
    runner: StudyRunner
    folder: Path

    @property
    def folds(self) -> dict[str, str]:
        return self.study.folds or {"all": ""}

    def check(self, rows: dict[str, Row]) -> None:
        """Find wrong options or missing data before any training."""
        for fold in self.folds.values():
            for measure in (*self.study.measures.values(), self.study.tune_by):
                if measure.data is not None:
                    self.runner.dataset(measure.data, fold, min(self.seeds))
            for row in rows.values():
                if row.model is not None:
                    to_import(row.model)
                    continue
                for choice in combinations(row.tune):
                    with muted():
                        recipe = self._recipe(row, choice, min(self.seeds))
                        self.runner.run_folder(recipe, fold)

    def run(self, row: Row, baseline: RowSummary | None, paper: dict[str, float]) -> RowSummary:
        trials = {name: self._try_settings(row, fold) for name, fold in self.folds.items()}
        tuned = {name: _best(tried) for name, tried in trials.items() if tried}
        try:
            ready_made = row.model and self.runner.ready_made(row.model, row.image_size)
        except MissingModelError as error:
            log.warning("Skipping this row: %s", error)
            nothing: list[list[float | None]] = [[None] * len(self.folds)] * len(self.seeds)
            cells = {
                name: make_cell(nothing, None, paper.get(name)) for name in self.study.measures
            }
            return RowSummary(cells=cells, tuned={}, trials={}, models=[], skipped=str(error))

        def model_for(seed: int, fold_name: str) -> str | Path:
            if ready_made:
                return ready_made
            recipe = self._recipe(row, tuned.get(fold_name, {}), seed)
            return self.runner.train(recipe, self.folds[fold_name])

        models = [[model_for(seed, name) for name in self.folds] for seed in self.seeds]
        cells = {}
        for name, measure in self.study.measures.items():
            values = [
                [
                    self.runner.measure(model, measure, fold, seed)
                    for model, fold in zip(by_fold, self.folds.values(), strict=True)
                ]
                for seed, by_fold in zip(self.seeds, models, strict=True)
            ]
            paired = baseline.cells[name].values if baseline else None
            cells[name] = make_cell(values, paired, paper.get(name))
        return RowSummary(
            cells=cells,
            tuned=tuned,
            trials={name: trials[name] for name in tuned},
            models=[[self._name(model) for model in seed] for seed in models],
        )

    def _try_settings(self, row: Row, fold: str) -> list[tuple[dict[str, Any], float | None]]:
        """Score each setting on validation images, which these runs are kept from training on."""
        grid = {key: values for key, values in row.tune.items() if key not in self.changes}
        measure = self.study.tune_by
        extra = {}
        if "split" not in measure.options:
            measure = measure.model_copy(update={"options": {**measure.options, "split": "val"}})
            extra = {"validation.hold_out": HELD_OUT_FRACTION}
        tried = []
        seed = self.study.seeds[0]
        for choice in combinations(grid) if grid else []:
            model = self.runner.train(load_recipe(self._recipe(row, choice, seed), extra), fold)
            tried.append((choice, self.runner.measure(model, measure, fold, seed)))
        return tried

    def _recipe(self, row: Row, choice: dict[str, Any], seed: int) -> Recipe:
        file = find_file(str(row.recipe), "recipe", BUNDLED, self.beside)
        recipe = load_recipe(file, row.overrides)
        return load_recipe(recipe, choice | self.changes | {"seed": seed})

    def _name(self, model: str | Path) -> str:
        if isinstance(model, Path):
            return model.relative_to(self.folder).as_posix()
        return resolve_model(model).name


def _sizes(data: Dataset) -> list[tuple[int, int]]:
    """Count labelled images without the test split, and with it, in case it was sampled here."""
    labelled = int(np.count_nonzero(data.images.labels != UNLABELLED))
    test_images = len(data.splits.get("test", ()))
    return [(len(data.classes), labelled - test_images), (len(data.classes), labelled)]


def _best(tried: list[tuple[dict[str, Any], float | None]]) -> dict[str, Any]:
    scores = [float("-inf") if score is None else score for _, score in tried]
    options, _ = tried[scores.index(max(scores))]
    return options


def _choose(rows: dict[str, Row], names: Sequence[str] | None) -> dict[str, Row]:
    """Pick rows by their whole label, or all that one name varies into."""
    if not names:
        return rows

    def is_named(label: str, name: str) -> bool:
        return label == name or label.startswith(f"{name} ")

    for name in names:
        if not any(is_named(label, name) for label in rows):
            raise InputError(f"the study has no row {name!r}; {suggest(name, rows)}")
    return {
        label: row for label, row in rows.items() if any(is_named(label, name) for name in names)
    }


def _without_local_path(key: str, value: Any) -> Any:
    return resolve_model(value).name if key == "init" and value else value
