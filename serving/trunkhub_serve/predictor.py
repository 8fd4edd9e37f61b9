"""From a model with classes, or a gallery, to predictions."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.data.images import ImageLike
from trunkhub.formats.decision import DecisionRule
from trunkhub_export.arrays import Floats
from trunkhub_export.head import Head
from trunkhub_export.running.classes import class_names
from trunkhub_export.running.extractor import Extractor, as_list
from trunkhub_serve.answers import ClassScore, Prediction, Predictions, names_of
from trunkhub_serve.gallery.reading import Gallery, check_top
from trunkhub_serve.gallery.store import is_gallery

_cached_class_names = lru_cache(maxsize=8)(class_names)  # ImageNet's are slow to look up


class Predictor:
    """Names images' classes, and says if they are known at all. Get one from `load_predictor`."""

    def __init__(self, source: Extractor | Gallery, threshold: float | None = None) -> None:
        """Wrap a loaded model or gallery.

        Args:
            source: What has the classes.
            threshold: The least score of a known image, in place of the source's own.
        """
        if threshold is not None and not math.isfinite(threshold):
            raise InputError(f"{as_option('threshold')} must be a number, not {threshold}")
        self._source = source
        self._threshold = threshold
        self._last_extractor = source.extractor if isinstance(source, Gallery) else source

    @property
    def extractor(self) -> Extractor:
        """What computes the embeddings. A gallery that is replaced may bring another."""
        if isinstance(self._source, Gallery):
            self._last_extractor = self._source.extractor
        return self._last_extractor

    @property
    def classes(self) -> Sequence[str]:
        """The names of the classes."""
        return _cached_class_names(self._head())

    @property
    def threshold(self) -> float | None:
        """The least score of a known image. Without one, each `known` is None."""
        return self._head().threshold if self._threshold is None else self._threshold

    @property
    def head(self) -> Head:
        """The classifier as arrays, with its decision rule."""
        return self._head()

    def __call__(self, images: ImageLike | Sequence[ImageLike], *, top: int = 5) -> Predictions:
        """Classify images.

        Args:
            images: Paths, file contents, PIL images or uint8 arrays, or one of them.
            top: How many classes to list for each.

        Returns:
            A list with a prediction for each image, also if there is only one.
        """
        listed = as_list(images)
        extractor = self.extractor
        predictions = self.from_embeddings(
            extractor(listed), names_of(listed), top=top, extractor=extractor
        )
        predictions._images = listed
        return predictions

    def from_embeddings(
        self,
        embeddings: Floats,
        paths: Sequence[str | None],
        *,
        top: int = 5,
        threshold: float | None = None,
        extractor: Extractor | None = None,
    ) -> Predictions:
        """Classify what `extractor` has computed.

        Args:
            embeddings: Shape (N, D).
            paths: A name for each.
            top: How many classes to list for each.
            threshold: The least score of a known image, for this call alone.
            extractor: What computed them; by default the one that this predictor gave last. If a
                gallery has another model by now, the call is refused.

        Returns:
            A prediction for each embedding.
        """
        check_top(top)
        head = self._head(extractor or self._last_extractor)  # once, as a gallery may change
        if threshold is None:
            threshold = head.threshold if self._threshold is None else self._threshold
        names = _cached_class_names(head)
        rule = head.decision or DecisionRule(goal="")  # which answers the most probable class

        # Each is (N, classes). Logits order the classes, as small probabilities round to ties.
        probabilities = head.probabilities(embeddings)
        scores = head.scores(embeddings)
        ranking = np.argsort(-head(embeddings), axis=1, kind="stable")
        answers = rule.answers(probabilities).tolist()

        predictions = Predictions()
        for row, (path, answer) in enumerate(zip(paths, answers, strict=True)):
            others = [output for output in ranking[row, :top].tolist() if output != answer]
            listed = []
            for output in [answer, *others][:top]:
                score = _rounded(scores[row, output])
                probability = _rounded(probabilities[row, output])
                listed.append(ClassScore(names[output], score, probability))

            is_known = None
            if threshold is not None:
                is_known = bool(_rounded(scores[row].max()) >= threshold)
            is_unsure = None
            if rule.sure_from:
                is_unsure = bool(probabilities[row, answer] < rule.sure_from)
            predictions.append(
                Prediction(
                    path=path,
                    label=listed[0].label,
                    score=listed[0].score,
                    known=is_known,
                    top=tuple(listed),
                    probability=listed[0].probability,
                    unsure=is_unsure,
                )
            )
        return predictions

    def _head(self, extractor: Extractor | None = None) -> Head:
        source = self._source
        head = source.head_for(extractor) if isinstance(source, Gallery) else source.head
        if head:
            return head
        if isinstance(source, Gallery):
            raise InputError("the gallery has no classes; add images with a label, or use 'search'")
        raise InputError(
            f"{self.extractor.name} has no classes; give it some with 'trunkhub fit' or "
            "'trunkhub gallery build'"
        )


def _rounded(value: float) -> float:
    return round(float(value), 6)


def load_predictor(
    model: PathLike | Extractor | Gallery,
    *,
    threshold: float | None = None,
    device: Device = "auto",
) -> Predictor:
    """Load a model with classes, or a gallery. An ONNX file or a gallery imports no torch.

    Args:
        model: Any MODEL with classes, or a gallery's folder.
        threshold: The least score of a known image; by default the model's own, if it has one.
        device: Where to compute; `auto` prefers a GPU.

    Returns:
        A callable from images to their predictions.
    """
    predictor = Predictor(load_source(model, device), threshold)
    if predictor.classes and predictor.threshold is None:
        log.warning(
            "There is no threshold, so 'known' is null; %s sets one", as_option("threshold")
        )
    return predictor


def load_source(model: PathLike | Extractor | Gallery, device: Device) -> Extractor | Gallery:
    if isinstance(model, Extractor | Gallery):
        return model
    if is_gallery(model):
        return Gallery(model, device=device)
    from trunkhub_export import load_extractor  # which would slow a gallery's start

    return load_extractor(model, device=device)
