"""A result: what one protocol measured, on which weights and which data."""

import base64
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import PathLike, make_folder, replacing_only, write_text
from trunkhub.core.options import describe
from trunkhub.core.version import __version__
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.versions import check_format, hash_of, read_json

FORMAT = 1


class Record(BaseModel):
    """Part of a stored file. Keys that a later version added are kept, not refused."""

    # Reading the fields' docstrings would slow the start of every command.
    model_config = ConfigDict(extra="allow", frozen=True)


class DataRecord(Record):
    """Identifies labelled images without saying where they lie."""

    name: str
    fingerprint: str
    num_classes: int
    sizes: dict[str, int]
    """Images in each split that was used."""
    notes: tuple[str, ...] = ()
    """How any split that the source lacks was made."""


class Outcomes(Record):
    """How each image or episode fared, so that two models can be compared case by case."""

    metric: str
    """The metric that is the mean of these outcomes."""
    cases: str
    """A hash of the cases in their order. Outcomes pair up where it is equal."""
    count: PositiveInt
    out_of: PositiveInt
    """Answers in a case: 1 for an image, the number of queries for an episode."""
    correct: str
    """Right answers in each case, as digits and commas, deflated, in base 64."""
    objects: str | None = None
    """The number of each image's group, written likewise, if the images come in groups."""

    @classmethod
    def pack(cls, correct: Iterable[int], *, metric: str, cases: str, out_of: int = 1) -> Self:
        numbers = list(correct)
        packed = _deflate(numbers)
        return cls(metric=metric, cases=cases, count=len(numbers), out_of=out_of, correct=packed)

    def with_objects(self, objects: Iterable[int]) -> Self:
        return self.model_copy(update={"objects": _deflate(objects)})

    def unpack(self) -> list[int]:
        """Return the number of right answers in each case."""
        return self._inflate(self.correct, self.out_of)

    def unpack_objects(self) -> list[int]:
        """Return the number of each case's group. Without groups, each case has its own."""
        return self._inflate(self.objects, self.count) if self.objects else [*range(self.count)]

    def _inflate(self, packed: str, largest: int) -> list[int]:
        # The limit keeps a damaged or hostile file from unpacking to any size.
        longest = self.count * (len(str(largest)) + 1)
        try:
            text = zlib.decompressobj().decompress(base64.b64decode(packed), longest)
            numbers = [int(number) for number in text.split(b",")]
        except (ValueError, OverflowError, zlib.error) as error:
            raise InputError(f"a result's outcomes are damaged: {first_line(error)}") from error
        if len(numbers) != self.count:
            raise InputError(
                f"a result has {len(numbers)} outcomes, not the {self.count} it states"
            )
        return numbers


def _deflate(numbers: Iterable[int]) -> str:
    text = ",".join(str(int(number)) for number in numbers)
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


class Result(Record):
    """One measurement of one model. Accuracies are in percent."""

    format: int = FORMAT
    """The version of this record's format."""
    trunkhub_version: str = __version__
    """The version that wrote it."""
    protocol: str
    """Such as `linear` or `parity`."""
    protocol_version: int
    """Goes up with any change that would move the protocol's metrics."""
    model: str
    """The model's name."""
    weights_hash: str
    """The SHA-256 of its tensors."""
    config_hash: str | None = None
    """The hash of its architecture, arguments, adapter and preprocessing; None from release 0.1."""
    runtime: str
    """What computed the features, such as `eager` or `onnx`."""
    variant: str = ""
    """Sets apart exports that give other features from the same weights, such as int8."""
    data: DataRecord
    """The data's name, fingerprint and sizes."""
    settings: dict[str, Any] = {}
    """What was asked for. `split` names the images that were scored."""
    metrics: dict[str, float | None]
    """Each metric's value, or None where it is undefined."""
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% confidence interval of each metric that has one."""
    details: dict[str, Any] = {}
    """What else the protocol found, such as each class's accuracy."""
    outcomes: Outcomes | None = None
    """Which images or episodes were right, for paired comparisons."""

    @property
    def identity(self) -> ModelIdentity:
        """The model that was measured."""
        return ModelIdentity(self.weights_hash, self.config_hash)

    @property
    def key(self) -> str:
        """A hash of the question that was asked. Repeating a measurement gives the same."""
        model = [self.weights_hash, self.runtime, self.variant]
        if self.config_hash:
            model.append(self.config_hash)
        question = [self.protocol, self.protocol_version, self.data.fingerprint, self.settings]
        return hash_of([model, question])

    @property
    def question(self) -> list[Any]:
        """What was asked, in words. It is equal before and after the data's files change."""
        return [self.protocol, self.runtime, self.variant, self.data.name, self.settings]

    def is_of(self, weights_hash: str, config_hash: str | None) -> bool:
        """Tell whether this was measured on a model.

        Args:
            weights_hash: The hash of the model's weights.
            config_hash: The hash of its config, or None to accept any.

        Returns:
            Whether the hashes agree, as far as both sides have them.
        """
        return self.identity.matches(ModelIdentity(weights_hash, config_hash))

    def to_json(self) -> str:
        """Serialise the result.

        Returns:
            The text of a result file.
        """
        return self.model_dump_json(indent=2) + "\n"

    def __str__(self) -> str:
        from trunkhub.formats.tables import format_result

        return format_result(self)

    def _repr_html_(self) -> str:
        from trunkhub.formats.tables import result_as_html

        return result_as_html(self)


def read_result(path: PathLike) -> Result:
    """Read a result file.

    Args:
        path: A JSON file that a protocol or `export` wrote.

    Returns:
        The result.
    """
    record = read_json(Path(path))
    check_format(record.get("format"), FORMAT, f"the result {path}")
    try:
        return Result.model_validate(record)
    except ValidationError as error:
        raise InputError(f"{path} is not a result: {describe(error)}") from error


def describe_result(result: Result) -> str:
    """Name a result's protocol with the settings that tell it from the usual measurement."""
    settings = result.settings
    words = []
    if result.protocol == "fewshot":
        task = f"{settings.get('ways')}-way {settings.get('shots')}-shot"
        words.append(f"{settings.get('method')}, {task}")
        for name, default in {"queries": 15, "episodes": 2000, "seed": 0}.items():
            if settings.get(name, default) != default:
                words.append(f"{name}={settings[name]}")
        if settings.get("inductive"):
            words.append("inductive")
        if "base" in result.data.sizes:
            words.append("centred")
    elif result.protocol == "knn":
        words.append(f"k={settings.get('k')}")
    elif result.protocol == "openset":
        words.append(str(settings.get("scoring")))
        if settings.get("tpr", 0.95) != 0.95:
            words.append(f"tpr={settings['tpr']}")
    elif settings.get("solver") == "sgd":
        words.append(f"SGD, {settings.get('epochs')} epochs")
    elif settings.get("full_crop"):
        words.append("full crop")
    elif settings.get("gallery") == "self":
        words.append("leave one out")

    split = settings.get("split", "test")
    if split != "test":
        words.append(f"{split} images")
    return f"{result.protocol} ({', '.join(words)})" if words else result.protocol


result_guard = replacing_only("a result", read_result)


def stored_results(model_folder: Path | None, model: ModelIdentity) -> list[Result]:
    """Read a model's results from its folder, if it has one, and from the cache."""
    by_key = {}
    for folder in _result_folders(model_folder, model.weights_hash):
        for path in sorted(folder.glob("[!.]*.json")):
            result = read_result(path)
            if result.identity.matches(model):
                by_key[result.key] = result
    return list(by_key.values())


def store_result(result: Result, model_folder: Path | None, out: Path | None = None) -> Path:
    """Write `result` to `out`, else into its model's folder if writable, else into the cache.

    Repeating a measurement replaces its file; another model, data or settings get their own.
    """
    in_cache = False
    if out:
        path = out
    elif model_folder and os.access(model_folder, os.W_OK):
        path = model_folder / "results" / _file_name(result)
    else:
        path = cached_results_folder(result.weights_hash) / _file_name(result)
        in_cache = True

    with optional_write() if in_cache else nullcontext():
        write_text(path, result.to_json(), result_guard if out else None)
        log.info("Result saved to %s", path)
    return path


def supersede_result(result: Result, model_folder: Path | None) -> None:
    """Move a filed result to where no card or report looks, as its data has since changed."""
    for folder in _result_folders(model_folder, result.weights_hash):
        path = folder / _file_name(result)
        if path.is_file() and os.access(folder, os.W_OK):
            kept = path.replace(make_folder(folder / "superseded") / path.name)
            log.info("The result that this replaces is now %s", kept)


def discard_result(result: Result, model_folder: Path | None) -> None:
    """Delete a result that `store_result` filed, because a fuller one has taken its place."""
    for folder in _result_folders(model_folder, result.weights_hash):
        if os.access(folder, os.W_OK):
            (folder / _file_name(result)).unlink(missing_ok=True)


def waiting_results(weights_hash: str) -> list[Path]:
    """List the cached results of these weights."""
    return sorted(cached_results_folder(weights_hash).glob("[!.]*.json"))


def _result_folders(model_folder: Path | None, weights_hash: str) -> list[Path]:
    folders = [cached_results_folder(weights_hash)]
    if model_folder:
        folders.append(model_folder / "results")
    return folders


def cached_results_folder(weights_hash: str) -> Path:
    """Return the cache's folder for what belongs to weights that have no model folder at hand."""
    return cache_location("results", _slug(weights_hash))


def _file_name(result: Result) -> str:
    words = (result.protocol, result.data.name, result.runtime, result.key[:8])
    return "-".join(_slug(word) for word in words) + ".json"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:64] or "data"
