"""A catalog entry, and the YAML file that holds entries."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.options import Options, describe
from trunkhub.formats.versions import check_format

FORMAT = 1
SOURCE = "trunkhub"
"""Marks an entry's `pretrained_cfg` in timm's registry."""
HUB_PATTERN = r"[\w.-]+/[\w.-]+(@[^\s@]+)?"


class Score(Options):
    """The metrics of one protocol on one data set."""

    protocol: str
    data: str
    metrics: dict[str, float | None]
    runtime: str | None = None
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """The 95% confidence interval of each metric that has one."""


class Reported(Options):
    """Results that a paper reports. They were not measured with trunkhub."""

    source: str
    results: tuple[Score, ...]


class Checkpoint(Options):
    """A third party's download, which `trunkhub import` turns into a model folder."""

    url: str = Field(pattern=r"^https?://\S+$")
    method: str | None = None
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """The hash of the file. A download without one is marked as untried."""
    manual: str | None = None
    """What to do by hand, where the address does not lead straight to a PyTorch file."""


class Entry(Options):
    """One model of the catalog."""

    name: str
    """`architecture.tag`, as in timm."""
    description: str | None = None
    method: str | None = None
    data: str | None = None
    """The name of the training data."""
    recipe: str | None = None
    weights: str | None = None
    """`hf-hub:owner/name[@revision]`, or a model folder relative to the catalog file."""
    weights_hash: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """Of the tensors as they are stored there. Weights with any other hash are refused."""
    license: str | None = None
    pretrained_cfg: dict[str, Any] = Field(default_factory=dict)
    """What timm's registry says of the model before its config is downloaded."""
    results: tuple[Score, ...] = ()
    paper: Reported | None = None
    checkpoint: Checkpoint | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w+\.\w[\w.-]*", name):
            raise ValueError("write it as architecture.tag, such as resnet50.birds")
        return name

    @field_validator("weights")
    @classmethod
    def _check_address(cls, weights: str | None) -> str | None:
        scheme, _, rest = (weights or "").partition(":")
        if scheme in ("http", "https"):
            raise ValueError("a plain download belongs under 'checkpoint'")
        if scheme == "hf-hub" and not re.fullmatch(HUB_PATTERN, rest):
            raise ValueError("write it as hf-hub:owner/name[@revision]")
        return weights

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not (self.weights or self.recipe or self.checkpoint):
            raise ValueError("give its 'weights', a 'recipe' or a 'checkpoint'")
        return self

    @property
    def architecture(self) -> str:
        return self.name.partition(".")[0]

    @property
    def repo(self) -> str | None:
        """The `owner/name` of the Hub repository that holds the weights, if one does."""
        scheme, _, location = (self.weights or "").partition(":")
        return location.partition("@")[0] if scheme == "hf-hub" else None

    @property
    def is_timms(self) -> bool:
        """Whether timm has these weights under the same name, so that the entry only pins them."""
        return self.repo == f"timm/{self.name}"

    @property
    def status(self) -> Literal["ready", "untrained", "importable", "untried"]:
        if self.weights:
            return "ready"
        if self.checkpoint:
            return "importable" if self.checkpoint.sha256 else "untried"
        return "untrained"

    @property
    def command(self) -> str | None:
        """The command that makes the weights, if the entry has none."""
        if self.weights:
            return None
        if self.checkpoint is None:
            return f"trunkhub train {self.recipe} --data DATA --out RUN"
        if not self.checkpoint.manual:
            return f"trunkhub import {self.name} --out DIR"
        method = f" --method {self.checkpoint.method}" if self.checkpoint.method else ""
        return f"trunkhub import FILE --arch {self.architecture}{method} --out DIR"

    @property
    def remedy(self) -> str:
        """How to come by the weights that the entry lacks."""
        if self.checkpoint is None:
            return f"train them on {self.data or 'your data'} (DATA) with: {self.command}"
        if self.checkpoint.manual:
            return f"fetch {self.checkpoint.url} ({self.checkpoint.manual}), then: {self.command}"
        return f"download and convert its authors' checkpoint with: {self.command}"


def read_entries(path: Path) -> list[Entry]:
    """Read a catalog file. Folders stay as they were written."""
    import yaml  # Imported late, as a serving install does not have it.

    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:  # ValueError: an impossible date
        mark = getattr(error, "problem_mark", None)
        place = f" (line {mark.line + 1})" if mark else ""
        raise InputError(f"cannot read the catalog {path}{place}: {first_line(error)}") from error
    if not (isinstance(content, dict) and isinstance(content.get("models", 0), list | None)):
        raise InputError(f"the catalog {path} needs 'format: {FORMAT}' and a list of 'models'")
    check_format(content.get("format"), FORMAT, f"the catalog {path}")

    entries: dict[str, Entry] = {}
    for number, fields in enumerate(content["models"] or (), 1):
        try:
            entry = Entry.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"the catalog {path}, model {number}: {describe(error)}") from error
        if entry.name in entries:
            raise InputError(f"the catalog {path} lists {entry.name} twice; remove one")
        entries[entry.name] = entry
    return list(entries.values())


def plain(entry: Entry) -> dict[str, Any]:
    """Return the fields that a catalog file would spell out."""
    return entry.model_dump(mode="json", exclude_defaults=True)


def dump_entries(entries: list[Entry]) -> str:
    """Return the text of a catalog file."""
    import yaml

    content = {"format": FORMAT, "models": [plain(entry) for entry in entries]}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100)


def published_name(architecture: str, repo: str) -> str:
    """Name a Hub repository in a catalog: `acme/birds` with a ResNet-50 is `resnet50.birds`."""
    architecture = architecture.partition(".")[0]
    tag = repo.partition("/")[2].removeprefix(f"{architecture}.")
    return f"{architecture}.{tag}"
