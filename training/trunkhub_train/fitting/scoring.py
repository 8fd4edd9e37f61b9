"""Scoring each candidate on the validation folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub.core.console import progress
from trunkhub.formats.model_folder import CandidateRecord
from trunkhub_eval.metrics.neighbours import rank_gallery
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.head import Head
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.classifiers import classifiers_for, fit_classifier
from trunkhub_train.fitting.embeddings import Embedder, Route
from trunkhub_train.fitting.folds import Fold, Validation
from trunkhub_train.fitting.selection import Scores, choose, is_level, merit, naming_weights
from trunkhub_train.options import Favour

_MOST_SEARCHED = 4000
# A crop misses any defect at the edge, which a small validation set may not reveal. So it needs
# the usual 95% confidence: chance alone gives a lead of one standard error one time in six.
_CROP_LEAD = 2  # standard errors


@dataclass(frozen=True, eq=False)
class Candidate:
    """A backbone with a route to an embedding and a classifier, and how it fared."""

    backbone: Backbone
    embedder: Embedder
    route: Route
    classifier: str
    scores: Scores

    @property
    def name(self) -> str:
        return " + ".join([self.backbone.name, *self.route.steps])

    def record(self, *, chosen: bool) -> CandidateRecord:
        values = {name: getattr(self.scores, name) for name in ("top1", "balanced", "known", "new")}
        rounded = {name: value and round(value, 2) for name, value in values.items()}
        return CandidateRecord(
            name=self.name,
            images=len(self.scores.rows),
            classifier=self.classifier,
            chosen=chosen,
            **rounded,
        )


def score_routes(
    backbone: Backbone, embedder: Embedder, validation: Validation, folds: Sequence[Fold]
) -> list[Candidate]:
    """Return a candidate for each route, with the classifier that names its images best."""
    routes = [Route()]
    if folds:
        # SupDCL's correlations need many classes, as measuring the effect on new ones does.
        routes = embedder.routes(with_supdcl=any(len(fold.new) for fold in folds))
    kinds = classifiers_for(is_fine_tuned=backbone.is_fine_tuned)
    results: dict[Route, list[_FoldResult]] = {route: [] for route in routes}
    with progress("Validating", len(routes) * len(folds)) as advance:
        for fold in folds:
            for route in routes:
                embeddings = embedder.embed(route, fold.fitted)
                results[route].append(_score_fold(embeddings, fold, validation, kinds))
                advance()

    held = np.concatenate([np.empty(0, np.int64), *(fold.held for fold in folds)])
    labels = validation.labels[held]
    weights = naming_weights(labels)
    candidates = []
    for route, parts in results.items():
        answers = {kind: _joined([part.answers[kind] for part in parts]) for kind in kinds}
        # Of classifiers that are level, `max` takes the first and simplest.
        classifier = max(kinds, key=lambda kind: weights @ (answers[kind] == labels))
        scores = Scores(
            rows=held,
            labels=labels,
            objects=validation.objects[held],
            answers=answers[classifier].astype(np.int64),
            precisions=_joined([part.precisions for part in parts]),
            new_classes=_joined([part.new_classes for part in parts]),
        )
        candidates.append(Candidate(backbone, embedder, route, classifier, scores))
    return candidates


def choose_candidate(candidates: Sequence[Candidate], favour: Favour) -> Candidate:
    """Choose by `selection.choose`. The first is the pretrained backbone as it is."""
    eligible = _without_doubtful_crops(candidates, favour)
    scores = [candidate.scores for candidate in eligible]
    return eligible[choose(scores, favour, pretrained=scores[0])]


def _without_doubtful_crops(candidates: Sequence[Candidate], favour: Favour) -> list[Candidate]:
    """Keep a crop only if it is well ahead of every candidate that sees the whole image."""
    on_whole_image = [each.scores for each in candidates if not each.backbone.is_cropped]

    def is_doubtful(crop: Candidate) -> bool:
        return any(
            is_level(scores, crop.scores, favour, errors=_CROP_LEAD) for scores in on_whole_image
        )

    return [each for each in candidates if not (each.backbone.is_cropped and is_doubtful(each))]


def score_backbones(
    embedders: Mapping[Backbone, Embedder], validation: Validation, folds: Sequence[Fold]
) -> list[Candidate]:
    """Score every route of every backbone. The simplest come first, on the best backbone.

    A crop comes after every route on the whole image, so the first candidate sees all of it.
    """
    families = [score_routes(*pair, validation, folds) for pair in embedders.items()]
    families.sort(key=lambda family: -merit(family[0].scores, validation.favour))
    places = {each: place for family in families for place, each in enumerate(family)}
    return sorted(places, key=lambda each: (each.backbone.is_cropped, places[each]))


def head_of(candidate: Candidate, embeddings: Floats, fold: Fold, validation: Validation) -> Head:
    """Fit the candidate's classifier to a fold's training rows of all images' `embeddings`."""
    labels = validation.labels[fold.fitted]
    examples = embeddings[fold.fitted]
    return fit_classifier(candidate.classifier, examples, labels, validation.num_classes)


@dataclass(frozen=True)
class HeldOutOutputs:
    """A candidate's outputs for images, each from the fold that held it out."""

    rows: Ints
    logits: Floats
    similarities: Floats
    """Each image's cosine with the nearest class mean."""


def held_out_outputs(
    candidate: Candidate, validation: Validation, folds: Sequence[Fold]
) -> HeldOutOutputs:
    rows: list[Ints] = [np.empty(0, np.int64)]
    logits = [np.empty((0, validation.num_classes), np.float32)]
    similarities = []
    for fold in folds:
        embeddings = candidate.embedder.embed(candidate.route, fold.fitted)
        head = head_of(candidate, embeddings, fold, validation)
        rows.append(fold.held)
        logits.append(head(embeddings[fold.held]).astype(np.float32))
        similarities.append(head.scores(embeddings[fold.held]).max(axis=1))
    return HeldOutOutputs(
        rows=np.concatenate(rows),
        logits=np.concatenate(logits),
        similarities=_joined(similarities),
    )


@dataclass(frozen=True)
class _FoldResult:
    answers: dict[str, Ints]
    precisions: Floats
    new_classes: Floats


def _score_fold(
    embeddings: Floats, fold: Fold, validation: Validation, kinds: Sequence[str]
) -> _FoldResult:
    labels = validation.labels
    answers = dict.fromkeys(kinds, fold.held)
    if len(fold.held):
        for kind in kinds:
            examples = embeddings[fold.fitted], labels[fold.fitted]
            head = fit_classifier(kind, *examples, validation.num_classes)
            answers[kind] = head(embeddings[fold.held]).argmax(axis=1)
    gallery = validation.thinned(fold.fitted, _MOST_SEARCHED)
    precisions = _average_precisions(embeddings, labels, fold.held, gallery)
    return _FoldResult(answers, precisions, _search_new_classes(embeddings, fold.new, validation))


def _search_new_classes(embeddings: Floats, rows: Ints, validation: Validation) -> Floats:
    """Return each class's mAP, where half of the objects search the other half and back."""
    is_odd = validation.fold_numbers[rows] % 2 == 1  # with a stated validation split, `train`
    odd = rows[is_odd]
    even = rows[~is_odd]
    labels = validation.labels
    precisions = np.concatenate(
        [
            _average_precisions(embeddings, labels, odd, even),
            _average_precisions(embeddings, labels, even, odd),
        ]
    )
    has_match = ~np.isnan(precisions)
    members = np.unique(labels[np.concatenate([odd, even])][has_match], return_inverse=True)[1]
    return np.bincount(members, precisions[has_match]) / np.bincount(members)


def _average_precisions(embeddings: Floats, labels: Ints, queries: Ints, gallery: Ints) -> Floats:
    """In percent, and NaN for a query whose class is not in the gallery."""
    precisions = np.full(len(queries), np.nan)
    if len(queries) and len(gallery):
        ranking = rank_gallery(
            embeddings[gallery], labels[gallery], embeddings[queries], labels[queries]
        )
        precisions[ranking.queries] = 100 * ranking.average_precision
    return precisions


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *parts])
