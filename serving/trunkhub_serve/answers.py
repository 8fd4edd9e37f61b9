"""Predictions and search results, as data, as text and as HTML."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Any

from trunkhub.data.images import ImageLike, load_image
from trunkhub.data.thumbnails import data_uri, thumbnail
from trunkhub.text import printable

_SHOWN_IN_A_NOTEBOOK = 20


@dataclass(frozen=True)
class ClassScore:
    """A class with its score."""

    label: str
    """The class's name."""
    score: float
    """A cosine for a gallery or a model from `fit`, and for most others a probability."""


@dataclass(frozen=True)
class Prediction:
    """The answer for one image."""

    path: str | None
    """The image's name, if it has one."""
    label: str
    """The best class, even if the image is not known."""
    score: float
    """That class's score."""
    known: bool | None
    """Whether the score reaches the threshold. Without one nothing was checked, and it is None."""
    top: tuple[ClassScore, ...]
    """The best classes, in order."""

    def __str__(self) -> str:
        classes = ", ".join(f"{each.label} {each.score:.2f}" for each in self.top)
        answer = f"unknown (nearest: {classes})" if self.known is False else classes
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
        lines = [
            f"  {m.similarity:.3f}  {m.path}" + f"  ({m.label})" * bool(m.label)
            for m in self.matches
        ]
        return "\n".join(map(printable, [self.path or "image", *lines]))


class Predictions(list[Prediction]):
    """A list with a `Prediction` for each image, which prints and displays as a table."""

    _images: Sequence[ImageLike] = ()

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain values.

        Returns:
            The object that `predict --json` prints.
        """
        return {"predictions": [asdict(each) for each in self]}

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

    _images: Sequence[ImageLike] = ()

    def to_dict(self, *, thumbnails: bool = False) -> dict[str, Any]:
        """Convert to plain values.

        Args:
            thumbnails: Give each match its `thumbnail`, as a data URI.

        Returns:
            The object that `search --json` prints.
        """

        def plain(match: Match) -> dict[str, Any]:
            values = {"path": match.path, "label": match.label, "similarity": match.similarity}
            return values | ({"thumbnail": data_uri("jpeg", match.thumbnail)} if thumbnails else {})

        return {"results": [{"path": r.path, "matches": [*map(plain, r.matches)]} for r in self]}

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
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template(template).render(rows=rows, data_uri=data_uri, **values)


def _notebook(template: str, answers: Sequence[Any], images: Sequence[ImageLike]) -> str:
    table = render(template, answers[:_SHOWN_IN_A_NOTEBOOK], images[:_SHOWN_IN_A_NOTEBOOK])
    more = len(answers) - _SHOWN_IN_A_NOTEBOOK
    return table + f"<p>and {more} more</p>" * (more > 0)
