"""Predictions and search results, as data, as text and as HTML."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Any

from trunkhub.core.text import printable
from trunkhub.data.images import ImageLike, load_image
from trunkhub.data.thumbnails import data_uri, thumbnail

_SHOWN_IN_A_NOTEBOOK = 20


@dataclass(frozen=True)
class ClassScore:
    """A class with its score."""

    label: str
    """The class's name."""
    score: float
    """A cosine for a gallery or a model from `fit`, and for most others a probability."""
    probability: float
    """How likely the class is, if the image is of any of the classes."""


@dataclass(frozen=True)
class Prediction:
    """The answer for one image."""

    path: str | None
    """The image's name, if it has one."""
    label: str
    """The best class under the model's decision rule, even if the image is not known."""
    score: float
    """That class's score."""
    known: bool | None
    """Whether any score reaches the threshold. Without one nothing was checked, and it is None."""
    top: tuple[ClassScore, ...]
    """That class, and then the most probable others."""
    probability: float
    """That class's probability. For a model from `fit` and for a gallery, it is calibrated."""
    unsure: bool | None = None
    """Whether the rule of `calibrate --precision`, if any, leaves this image to a person."""

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values.

        Returns:
            The fields. `unsure` is among them only if the model has a rule for it.
        """
        values = asdict(self)
        if self.unsure is None:
            del values["unsure"]
        return values

    def __str__(self) -> str:
        classes = ", ".join(f"{each.label} {each.probability:.0%}" for each in self.top)
        answer = f"unsure ({classes})" if self.unsure else classes
        if self.known is False:
            answer = f"unknown (nearest: {classes})"
        return printable(f"{self.path}: {answer}" if self.path else answer)


@dataclass(frozen=True)
class Match:
    """An image of a gallery that resembles a query."""

    path: str
    """Its path within the data that it was added from; of a file outside that, only its name."""
    label: str | None
    """Its class, if it has one."""
    similarity: float
    """The cosine of the two embeddings."""
    thumbnail: bytes = field(repr=False)
    """A small JPEG file."""


@dataclass(frozen=True)
class SearchResult:
    """The matches of one query."""

    path: str | None
    """The query's name, if it has one."""
    matches: tuple[Match, ...]
    """The most similar first."""

    def __str__(self) -> str:
        lines = [self.path or "image"]
        for match in self.matches:
            label = f"  ({match.label})" if match.label else ""
            lines.append(f"  {match.similarity:.3f}  {match.path}{label}")
        return "\n".join(map(printable, lines))


class Predictions(list[Prediction]):
    """A list with a `Prediction` for each image, which prints and displays as a table."""

    _images: Sequence[ImageLike] = ()  # the queries, whose pictures a notebook shows

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values.

        Returns:
            The object that `predict --json` prints.
        """
        return {"predictions": [each.to_dict() for each in self]}

    def to_json(self) -> str:
        """Serialise the predictions.

        Returns:
            `to_dict` as JSON.
        """
        return json.dumps(self.to_dict())

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        return _notebook("predictions.html", self, self._images)


class SearchResults(list[SearchResult]):
    """A list with a `SearchResult` for each query, which displays as rows of pictures."""

    _images: Sequence[ImageLike] = ()  # the queries, whose pictures a notebook shows

    def to_dict(self, *, thumbnails: bool = False) -> dict[str, Any]:
        """Convert to plain values.

        Args:
            thumbnails: Give each match its `thumbnail`, as a data URI.

        Returns:
            The object that `search --json` prints.
        """

        def plain(match: Match) -> dict[str, Any]:
            values = {"path": match.path, "label": match.label, "similarity": match.similarity}
            if thumbnails:
                values["thumbnail"] = data_uri("jpeg", match.thumbnail)
            return values

        results = []
        for result in self:
            matches = [plain(match) for match in result.matches]
            results.append({"path": result.path, "matches": matches})
        return {"results": results}

    def to_json(self) -> str:
        """Serialise the results.

        Returns:
            `to_dict` as JSON.
        """
        return json.dumps(self.to_dict())

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        return _notebook("matches.html", self, self._images)


def names_of(images: Sequence[ImageLike]) -> list[str | None]:
    return [os.fspath(each) if isinstance(each, str | os.PathLike) else None for each in images]


def render(
    template: str, answers: Sequence[Any], images: Iterable[ImageLike], **values: Any
) -> str:
    """Fill a template with `rows`: each answer, and its image's picture if there is one."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pictures = [data_uri("jpeg", thumbnail(load_image(image))) for image in images]
    rows = zip_longest(answers, pictures)
    values.setdefault("labels", [])  # of the queries
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template(template).render(rows=rows, data_uri=data_uri, **values)


def _notebook(template: str, answers: Sequence[Any], images: Sequence[ImageLike]) -> str:
    table = render(template, answers[:_SHOWN_IN_A_NOTEBOOK], images[:_SHOWN_IN_A_NOTEBOOK])
    more = len(answers) - _SHOWN_IN_A_NOTEBOOK
    return f"{table}<p>and {more} more</p>" if more > 0 else table
