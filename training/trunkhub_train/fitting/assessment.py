"""What the validation folds can say beyond the choice: a steadier score, and a learning curve."""

from dataclasses import replace

import numpy as np

from trunkhub.data.splits import places_within
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.head import calibrating_factor
from trunkhub_train.fitting.classifiers import fit_classifier
from trunkhub_train.fitting.folds import Fold, Validation
from trunkhub_train.fitting.result import LearningPoint
from trunkhub_train.fitting.scoring import (
    choose_candidate,
    held_out_outputs,
    score_backbones,
)
from trunkhub_train.fitting.search import Choice
from trunkhub_train.fitting.selection import balanced_weights
from trunkhub_train.fitting.splitting import Split

FEWEST_TEST_OBJECTS = 60
"""With fewer, a test score of 80% is uncertain by over ten points."""

_SHARES = (0.25, 0.5, 1.0)
_CURVE_CLASSIFIER = "logistic regression (C = 30)"


def cross_validate(choice: Choice, split: Split, validation: Validation) -> tuple[Ints, Floats]:
    """Score every image by a model that was both chosen and fitted without it.

    Each fold repeats the choice among the frozen candidates on the other folds alone. The test
    split is one more such fold.

    Returns:
        The rows, and their logits.
    """
    rows = []
    logits = []
    for fold in validation.image_folds():
        number = int(validation.fold_numbers[fold.held[0]])
        inner_folds = validation.image_folds(without=number)
        folds = [*inner_folds, *validation.class_folds(without=number)]
        winner = choose_candidate(
            score_backbones(choice.embedders, validation, folds), validation.favour
        )
        inner = held_out_outputs(winner, validation, inner_folds)
        factor = calibrating_factor(inner.logits, validation.labels[inner.rows])
        rows.append(fold.held)
        logits.append(factor * held_out_outputs(winner, validation, [fold]).logits)

    winner = choice.frozen_winner
    train = validation.train
    embeddings = winner.embedder.embed(winner.route, train)[train]
    head = fit_classifier(
        winner.classifier, embeddings, validation.labels[train], validation.num_classes
    )
    outputs = choice.frozen_outputs
    factor = calibrating_factor(outputs.logits, validation.labels[outputs.rows])
    rows.append(split.rows("test"))
    logits.append(factor * head(winner.embedder.embed_test(winner.route, rows[-1])))
    return np.concatenate(rows), np.concatenate(logits)


def learning_curve(
    features: Floats, validation: Validation, classes: tuple[str, ...]
) -> tuple[LearningPoint, ...]:
    """Validate a linear classifier on the pretrained features with a part of the objects."""
    folds = validation.image_folds()
    if not folds:
        return ()
    labels = validation.labels[np.concatenate([fold.held for fold in folds])]
    points = []
    for share in _SHARES:
        parts = [_with_share(fold, share, validation) for fold in folds]
        answers = [
            fit_classifier(
                _CURVE_CLASSIFIER,
                features[part.fitted],
                validation.labels[part.fitted],
                len(classes),
            )(features[part.held]).argmax(axis=1)
            for part in parts
        ]
        hits = 100.0 * (np.concatenate(answers) == labels)
        points.append(
            LearningPoint(
                images=round(np.mean([len(part.fitted) for part in parts])),
                balanced=round(float(balanced_weights(labels) @ hits), 2),
                recalls={
                    classes[label]: round(float(hits[labels == label].mean()), 2)
                    for label in np.unique(labels)
                },
            )
        )
    return tuple(points)


def _with_share(fold: Fold, share: float, validation: Validation) -> Fold:
    rows = fold.fitted[np.argsort(validation.order[fold.fitted])]
    objects, firsts = np.unique(validation.objects[rows], return_index=True)
    labels = validation.labels[rows[firsts]].astype(np.int64)
    is_kept = places_within(labels, firsts) < np.ceil(share * np.bincount(labels))[labels]
    return replace(fold, fitted=np.sort(rows[np.isin(validation.objects[rows], objects[is_kept])]))
