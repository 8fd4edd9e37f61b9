"""Trains and measures a study's models. Each is named by all that made it, and made only once."""

import re
from pathlib import Path
from typing import Any

import trunkhub_eval
from trunkhub.catalog.entries import Entry
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, suggest
from trunkhub.data.dataset import Dataset
from trunkhub.data.resolver import open_data
from trunkhub.formats.metrics import read_metrics
from trunkhub.formats.model_folder import CONFIG, METRICS
from trunkhub.formats.results import read_result
from trunkhub.formats.versions import hash_of
from trunkhub.importing.checkpoint import import_checkpoint
from trunkhub.importing.resized import copy_at_size
from trunkhub.models.resolver import resolve_model
from trunkhub_eval.evaluator import VERSIONS
from trunkhub_export import load_extractor
from trunkhub_export.running.cache import extractor_key
from trunkhub_train.recipes.plan import make_plan
from trunkhub_train.recipes.renamed_keys import with_first_keys
from trunkhub_train.recipes.schema import RESUMABLE_KEYS, Recipe
from trunkhub_train.runs.earlier_releases import earlier_study_run
from trunkhub_train.runs.folder import RunFolder
from trunkhub_train.studies.schema import Measure
from trunkhub_train.training import train


class MissingModelError(TrunkhubError):
    """A row's checkpoint cannot be had, so the study goes on without it."""


def to_import(model: str) -> Entry | None:
    """Check a row's model, and return its catalog entry if its weights have to be imported."""
    entry = resolve_model(model, needs_weights=False).entry
    if entry and entry.checkpoint and not entry.weights:
        return entry
    resolve_model(model)
    return None


class StudyRunner:
    def __init__(self, data: str, train_on: str, out: Path, nproc: int) -> None:
        self._data = data
        self._train_on = train_on
        self._out = out
        self._nproc = nproc
        self._opened: dict[str, Dataset] = {}

    def dataset(self, template: str, fold: str, seed: int) -> Dataset:
        spec = template.replace("{train}", self._train_on).replace("{fold}", fold)
        spec = spec.replace("{seed}", str(seed)).replace("{data}", self._data)
        if spec not in self._opened:
            self._opened[spec] = open_data(spec)
        return self._opened[spec]

    def run_folder(self, recipe: Recipe, fold: str) -> Path:
        """Check that a recipe suits the data, and return where its run goes."""
        plan = make_plan(recipe, self.dataset("{train}", fold, recipe.seed), self._nproc)
        # The hash leaves out defaults, and spells a renamed key as it was first spelt. So a later
        # release, with more options or other names for them, still finds the run.
        options = plan.recipe.model_dump(
            mode="json", exclude={*RESUMABLE_KEYS, "description"}, exclude_defaults=True
        )
        cdl = "" if recipe.cdl.name == "none" else f"-cdl-{recipe.cdl.name}"
        method = re.sub(r"\W+", "-", recipe.method.name.rpartition(":")[2])
        options = with_first_keys(options)
        runs = self._out / "runs"
        stem = f"{method}{cdl}-seed{recipe.seed}"
        folder = runs / f"{stem}-{_digest(options, plan.inputs)}"
        if folder.exists():
            return folder
        return earlier_study_run(runs, stem, options, plan) or folder

    def train(self, recipe: Recipe, fold: str) -> Path:
        """Return the model's folder. A run that diverges leaves none, and the study goes on."""
        run = RunFolder(self.run_folder(recipe, fold))
        try:
            if not run.diverged.exists():
                data = self.dataset("{train}", fold, recipe.seed)
                train(recipe, data=data, out=run.path, nproc=self._nproc)
        except TrunkhubError:
            if not run.diverged.exists():
                raise
        if run.diverged.exists():
            log.warning("%s has diverged, so its results are missing", run.path)
        return run.model

    def ready_made(self, model: str, size: int | None) -> str | Path:
        """Return a model at a size. One that the catalog offers as a checkpoint is imported."""
        source: str | Path = model
        entry = to_import(model)
        if entry:
            source = self._out / "models" / entry.name
            if not (source / CONFIG).is_file():
                try:
                    import_checkpoint(entry.name, source)
                except TrunkhubError as error:
                    remedy = f"the study finds it once it is imported to models/{entry.name}"
                    raise MissingModelError(f"{error}; {remedy}") from error
        return copy_at_size(source, size, self._out / "models") if size else source

    def measure(self, model: str | Path, measure: Measure, fold: str, seed: int) -> float | None:
        """Return one value of the table, from a stored result where there is one."""
        if isinstance(model, Path) and not model.exists():  # Its run has diverged.
            return None
        if measure.protocol == "training":
            return _last_logged(Path(model), measure.metric)
        data = None if measure.data is None else self.dataset(measure.data, fold, seed)
        options: dict[str, Any] = dict(measure.options)
        extractor = load_extractor(
            model, image_size=options.get("image_size"), crop_mode=options.get("crop_mode")
        )

        # The result's file is named by all that decides it.
        splits = {name: images.fingerprint for name, images in data.splits.items()} if data else {}
        base = options.get("base")
        if isinstance(base, str):
            splits["base"] = self.dataset(base, fold, seed).images.fingerprint
        classes = extractor.head and extractor.head.classes
        digest = _digest(extractor_key(extractor), classes, splits, options)
        file = self._out / "results" / f"{measure.protocol}-{digest}.json"

        # The suite skips its finished sets by itself, and may by now have those that were missing.
        result = read_result(file) if file.is_file() and not options.get("suite") else None
        if result is None or result.protocol_version != VERSIONS[result.protocol]:
            if isinstance(base, str):
                options["base"] = self.dataset(base, fold, seed).spec
            # The SGD probe starts processes, which need the model's name and not an extractor.
            on_ranks = options.get("solver") == "sgd"
            if on_ranks:
                options.setdefault("nproc", self._nproc)
            protocol = getattr(trunkhub_eval, measure.protocol)
            result = protocol(model if on_ranks else extractor, data, out=file, **options)
        if measure.metric not in result.metrics:
            remedy = suggest(measure.metric, result.metrics)
            raise InputError(f"{measure.protocol} gave no metric {measure.metric!r}; {remedy}")
        return result.metrics[measure.metric]


def _last_logged(model: Path, key: str) -> float | None:
    lines = read_metrics(model / METRICS) if (model / METRICS).is_file() else []
    values = [line[key] for line in lines if key in line]
    if not values:
        log.warning("%s logged no %s, so that value is missing", model, key)
    return values[-1] if values else None


def _digest(*parts: Any) -> str:
    return hash_of(parts)[:10]
