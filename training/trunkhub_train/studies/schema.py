"""What a study file declares."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, ValidationError, model_validator

import trunkhub_eval
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import keywords_of
from trunkhub.core.options import Options, describe
from trunkhub_train.recipes.files import bundled_names, find_file, read_lineage, read_yaml

FORMAT = 1
BUNDLED = Path(__file__).parent

Values = Annotated[dict[str, JsonValue], Field(default_factory=dict)]
Grid = Annotated[
    dict[str, Annotated[list[JsonValue], Field(min_length=1)]], Field(default_factory=dict)
]


class Measure(Options):
    """One column: a metric of an evaluation protocol."""

    protocol: Literal[
        "classify",
        "linear",
        "transfer",
        "knn",
        "retrieval",
        "fewshot",
        "openset",
        "geometry",
        "training",
    ]
    """`training` reads the last value of a key in the run's `metrics.jsonl`."""
    metric: str = "top1"
    data: str | None = "{train}"
    """A DATA string. {data}, {fold}, {seed} and {train}, the training data, are filled in."""
    options: Values
    """Further arguments of the protocol's function."""

    @model_validator(mode="after")
    def _options_exist(self) -> Self:
        known: set[str] = set()
        if self.protocol != "training":
            protocol = getattr(trunkhub_eval, self.protocol)
            (declaration,) = get_args(protocol.__annotations__["options"])  # Unpack[...Options]
            known = set(keywords_of(declaration))
        for key in self.options:
            if key not in known or key == "out":
                raise ValueError(f"{self.protocol} has no option {key!r}")
        return self


class Row(Options):
    """One line of the table: a recipe to train, or a model to measure as it is."""

    recipe: str | None = None
    model: str | None = None
    image_size: PositiveInt | None = None
    """For a model: the size to measure it at, in place of its own."""
    overrides: Values
    tune: Grid
    """Options to choose by `tune_by`, with the first seed, before the seeds are run."""
    vary: Grid
    """Options whose every combination becomes a row of its own."""
    against: str | None = None
    """The earlier row to pair with, in place of the first. If it varies, it must vary alike."""
    paper: dict[str, float] = Field(default_factory=dict)
    """The published result of each measure that has one."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.model and (self.recipe or self.overrides or self.tune or self.vary):
            raise ValueError("a row with a model trains nothing, so it takes no recipe options")
        if self.image_size and not self.model:
            raise ValueError("a row that trains takes image_size among its overrides")
        return self


class Study(Options):
    format: int = FORMAT
    description: str = ""
    recipe: str | None = None
    """For rows that name none."""
    overrides: Values
    """For every row."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = Field(default=[0, 1, 2])
    train_on: str = "{data}"
    folds: dict[str, str] = Field(default_factory=dict)
    """Names and values of {fold}. Every row is run on each, and the table holds the means."""
    rows: Annotated[dict[str, Row], Field(min_length=1)]
    """The first is the baseline of all that name no other."""
    measures: Annotated[dict[str, Measure], Field(min_length=1)]
    tune_by: Measure = Measure(protocol="classify", options={})
    """What tuning maximises, on validation images."""
    curves: list[str] = Field(default_factory=list)
    """Keys of `metrics.jsonl` to plot over training."""
    paper_data: tuple[int, int] | None = None
    """The classes and the images outside the test split of the paper's data. Its results show
    only beside such data, and only if no recipe option is overridden."""

    def expanded_rows(self) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        for name, row in self.rows.items():
            for choice in combinations(row.vary):
                ending = "".join(f" {k.rpartition('.')[2]}={v}" for k, v in choice.items())
                # If the other row varies too, each combination pairs with its like.
                alike = row.against and f"{row.against}{ending}"
                changes = {
                    "recipe": row.recipe or self.recipe,
                    "overrides": self.overrides | row.overrides | choice,
                    "vary": {},
                    "against": alike if alike in rows else row.against,
                }
                rows[name + ending] = row.model_copy(update=changes)
        return rows


def combinations(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def load_study(name: PathLike) -> tuple[Study, Path]:
    """Return a bundled study or a file's, and its path."""
    path = find_file(name, "study", BUNDLED)
    lineage = read_lineage(path, "study", BUNDLED, FORMAT)
    merged: dict[str, Any] = {}
    for _, content in lineage:  # A study's top-level keys replace those of the one that it extends.
        merged |= content
    try:
        study = Study.model_validate(merged)
    except ValidationError as error:
        raise InputError(f"{path} is not a valid study: {describe(error)}") from error
    earlier: list[str] = []
    for label, row in study.expanded_rows().items():
        if not (row.recipe or row.model):
            raise InputError(f"the row {label} of {path} needs a recipe or a model")
        if row.against not in (None, *earlier):
            raise InputError(f"the row {label} of {path} is against {row.against}, no earlier row")
        earlier.append(label)
    return study, path


def list_studies() -> dict[str, str]:
    """List the bundled studies.

    Returns:
        Each study's description, by its name.
    """
    names = bundled_names(BUNDLED)
    return {name: read_yaml(BUNDLED / f"{name}.yaml")["description"] for name in names}
