"""The generated block of a card."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import ValidationError

from trunkhub.cards import markdown
from trunkhub.cards.evidence import Evidence, ExportRecord
from trunkhub.cards.facts import data_facts, method_facts
from trunkhub.cards.leaderboard import PLOT, rank
from trunkhub.cards.training_data import training_data
from trunkhub.catalog.entries import Entry
from trunkhub.catalog.folders import runtime_of
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.model_folder import CURVES, RECIPE
from trunkhub.formats.results import describe_result
from trunkhub.formats.verdict import verdict
from trunkhub.models.resolver import OWN_ARCHITECTURES

_LONGEST_SETTING = 40
_RUNTIMES = {".onnx": "onnx", ".pt": "torchscript", ".pt2": "pt2"}


@dataclass(frozen=True)
class Place:
    """Where the reader of a card finds the model."""

    kind: Literal["folder", "hub", "catalog"]
    name: str
    """The card's title: for the Hub its `owner/name`, for the catalog its name there."""
    files: str | None = ""
    """What to put before the name of one of the model's files to link to it, if anything does."""


def render_model(evidence: Evidence, place: Place, license: str) -> str:
    """Return the block for a model that has weights."""
    provenance = evidence.provenance
    config = evidence.config
    linkable = place.files is not None
    # The results that `fit` measured, and not later ones on other data.
    training_data_name = provenance.data.name if provenance.data else None
    fitted_results = [
        each for each in evidence.measurements if each.data.name == training_data_name
    ]
    return _render(
        "model.md.j2",
        evidence=evidence,
        provenance=provenance,
        config=config,
        place=place,
        license=license,
        methods=method_facts(provenance.methods),
        data=training_data(evidence),
        preprocessing=_preprocessing(config),
        needs_import=bool(OWN_ARCHITECTURES.fullmatch(config["architecture"].partition(".")[0])),
        onnx=_snippet_export(evidence),
        verdict=verdict(fitted_results) if provenance.adapter else [],
        exports=_export_rows(evidence),
        curves=linkable and (evidence.folder / CURVES).is_file(),
        recipe=linkable and (evidence.folder / RECIPE).is_file(),
    )


def render_entry(entry: Entry) -> str:
    """Return the block for a catalog entry whose weights are elsewhere, or nowhere yet."""
    facts = {"methods": method_facts(entry.method), "data": data_facts(entry.data)}
    return _render("entry.md.j2", entry=entry, **facts)


def render_leaderboard(entries: list[Entry]) -> str:
    """Return the page that ranks the entries that were measured on the same data by retrieval."""
    return _render("leaderboard.md.j2", entries=entries, ranking=rank(entries), plot=PLOT) + "\n"


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values).strip("\n")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        text=markdown.text,
        shell=markdown.shell,
        python=markdown.python,
        number=markdown.number,
        label=describe_result,
        runtime=runtime_of,
        pairs=_pairs,
        sizes=lambda sizes: ", ".join(f"{count:,} {split}" for split, count in sizes.items()),
        resized=lambda record: math.floor(record.input_size[1] / record.crop_pct),
    )
    return environment


def _pairs(settings: dict[str, Any]) -> str:
    shown = {key: str(value) for key, value in settings.items() if value is not None}
    return ", ".join(
        f"{key}={value if len(value) <= _LONGEST_SETTING else '(see the file)'}"
        for key, value in shown.items()
    )


def _preprocessing(config: dict[str, Any]) -> Preprocessing | None:
    try:
        return Preprocessing(
            **{"crop_mode": "center", **config.get("pretrained_cfg", {})},
            pixel_range=config.get("pixel_range"),
        )
    except ValidationError:  # another's config may leave these to timm's defaults
        return None


def _snippet_export(evidence: Evidence) -> tuple[str, ExportRecord] | None:
    """Choose the ONNX file that comes closest to the model's own features."""
    files = [
        (path.name, record)
        for path, record in evidence.exports.items()
        if path.suffix.lower() == ".onnx" and record.options.get("returns") == "embeddings"
    ]

    def distance(file: tuple[str, ExportRecord]) -> tuple[bool, bool]:
        options = file[1].options
        return options.get("precision") != "float32", bool(options.get("preprocess"))

    return min(files, key=distance, default=None)


def _is_check_of(settings: dict[str, Any], options: dict[str, Any]) -> bool:
    """Tell whether a parity check had these export options. It omits those that are off."""
    return all((settings.get(key) or None) == (value or None) for key, value in options.items())


def _export_rows(evidence: Evidence) -> list[dict[str, Any]]:
    """Pair each export with its checks, then add the checks of files that are kept elsewhere."""
    checks = [result for result in evidence.results.values() if result.protocol == "parity"]
    rows: list[dict[str, Any]] = []
    for path, record in evidence.exports.items():
        runtime = _RUNTIMES[path.suffix.lower()]
        matching = [
            check
            for check in checks
            if check.runtime == runtime and _is_check_of(check.settings, record.options)
        ]
        # A check that names this very file beats those that only share its options.
        named = [check for check in matching if check.settings.get("file") == path.name]
        row = {"file": path.name, "options": record.options, "check": None}
        if matching:
            rows += [row | {"check": check} for check in named or matching]
        else:
            rows.append(row)

    paired = [row["check"] for row in rows]
    return rows + [
        {"file": None, "options": check.settings, "check": check}
        for check in checks
        if check not in paired
    ]
