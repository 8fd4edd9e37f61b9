"""The requests and answers of the service, as its OpenAPI document describes them."""

from typing import Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from trunkhub_serve.answers import Prediction


class Schema(BaseModel):
    # A parameter that is misspelt must not be dropped in silence.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class NoParameters(Schema):
    pass


class PredictParameters(Schema):
    top: int = Field(5, ge=1, le=100)
    """How many classes to list for each image."""
    threshold: FiniteFloat | None = None
    """The least score of a known image; by default the service's own."""


class SearchParameters(Schema):
    top: int = Field(5, ge=1, le=100)
    """How many matches to list for each image."""
    thumbnails: bool = False
    """Give each match a small picture."""


class Uploads(Schema):
    file: list[UploadFile]
    """One field for each image."""


class EmbeddingRequest(Schema):
    input: str | list[str]
    """Images, each as data:image/jpeg;base64,..."""
    model: str | None = None
    """Ignored: the service has one model."""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    """If given, it must be the model's own."""
    user: str | None = None
    """Ignored."""


class PredictAnswer(Schema):
    predictions: list[Prediction]
    """One for each image, in their order."""


class Match(Schema):
    path: str
    """The image's path within the data that it was added from."""
    label: str | None
    similarity: float
    """The cosine of the two embeddings."""
    thumbnail: str | None = None
    """A JPEG file as a data URI, if it was asked for."""


class SearchResult(Schema):
    path: str | None
    """The name of the file that was sent."""
    matches: list[Match]
    """The most similar first."""


class SearchAnswer(Schema):
    results: list[SearchResult]
    """One for each image, in their order."""


class Embedding(Schema):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str
    """Of unit length. As text, it is little-endian float32 in base64."""


class Usage(Schema):
    prompt_tokens: int
    total_tokens: int


class EmbeddingAnswer(Schema):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: Usage
    """Always zero."""


class ListedModel(Schema):
    id: str
    object: Literal["model"] = "model"
    created: int
    """When the service started, in Unix seconds."""
    owned_by: str = "trunkhub"


class ModelList(Schema):
    object: Literal["list"] = "list"
    data: list[ListedModel]


class ModelDescription(Schema):
    name: str
    weights_hash: str
    dimensions: int
    """The width of an embedding."""
    classes: list[str]
    """What `/predict` chooses from. It is empty if the model has no classes."""
    scoring: str | None
    """What a score is: `cosine`, `max_softmax` for a probability, or another rule."""
    threshold: float | None
    """The least score of a known image. Without one, `known` is null."""
    decision: str | None
    """The goal of the rule that `calibrate` stored with the model, if there is one."""
    gallery_images: int | None
    """How many images `/search` looks through; null if the service has no gallery."""


class Health(Schema):
    status: Literal["ok", "busy"]
    """`busy` says that the service works, but that its queue is full."""


class ErrorDetail(Schema):
    message: str
    type: Literal["invalid_request_error", "server_error"]


class ErrorAnswer(Schema):
    error: ErrorDetail
