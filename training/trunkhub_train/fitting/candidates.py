"""Scoring candidates on the folds, and choosing among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trunkhub.console import progress
from trunkhub.formats.model_folder import CandidateRecord
from trunkhub.models.config import architecture_of
from trunkhub.models.resizing import traits_of
from trunkhub_export.arrays import Floats
from trunkhub_export.extractors.eager import EagerExtractor
from trunkhub_export.head import COSINE_SCALE, lenient_threshold
from trunkhub_train.fitting.adapters import ADAPTERS, DEGREES, fit_adapter
from trunkhub_train.fitting.folds import SCALES, Fold, FoldScore
from trunkhub_train.options import Favour

_NO_COST = 0.25  # points of mAP
_NEW_WEIGHT = 2  # a fold has few classes, so it shows only part of what new ones lose


@dataclass(frozen=True, eq=False)
class Candidate:
    """A backbone with an adapter, and how it fared."""

    backbone: EagerExtractor
    origin: str
    """The backbone in words."""
    kind: str | None
    """One of `ADAPTERS`, or None for the features as they are."""
    degree: float
    scores: tuple[FoldScore, ...]

    @property
    def adapter_name(self) -> str:
        return f"{self.kind} {self.degree:.0%}" if self.kind else "none"

    @property
    def name(self) -> str:
        return f"{self.origin} + {self.adapter_name}" if self.kind else self.origin

    @cached_property
    def known(self) -> Floats:
        return np.concatenate([score.known for score in self.scores])

    @cached_property
    def new(self) -> Floats:
        return np.concatenate([score.new for score in self.scores])

    @property
    def threshold(self) -> float | None:
        return lenient_threshold(np.concatenate([score.similarities for score in self.scores]))

    @property
    def scale(self) -> float:
        """The factor that makes the softmax of cosines best calibrated."""
        losses = np.sum([score.log_losses for score in self.scores], axis=0)
        return float(SCALES[losses.argmin()]) if self.threshold is not None else COSINE_SCALE

    def on_first_fold(self) -> "Candidate":
        return replace(self, scores=self.scores[:1])

    def record(self, *, chosen: bool) -> CandidateRecord:
        known, new = (round(float(v.mean()), 2) if len(v) else None for v in (self.known, self.new))
        return CandidateRecord(name=self.name, known=known, new=new, chosen=chosen)


def score_candidates(
    backbone: EagerExtractor, origin: str, features: Floats, folds: Sequence[Fold]
) -> list[Candidate]:
    """Score a backbone's features of the validation sample as they are, and then every adapter."""
    scores: dict[tuple[str | None, float], list[FoldScore]] = defaultdict(list)
    scores[None, 0] = [fold.score(features) for fold in folds]
    can_learn = all(np.bincount(fold.labels[fold.fitted]).max() > 1 for fold in folds)
    with progress("Adapters", len(ADAPTERS) * len(folds)) as advance:
        for kind in ADAPTERS if can_learn else ():
            for fold in folds:
                examples = features[fold.fitted], fold.labels[fold.fitted]
                adapter = fit_adapter(kind, *examples, centre=can_centre(backbone))
                for degree in DEGREES:
                    scores[kind, degree].append(fold.score(adapter.blended(degree)(features)))
                advance()
    return [Candidate(backbone, origin, *key, tuple(found)) for key, found in scores.items()]


def can_centre(backbone: EagerExtractor) -> bool:
    return traits_of(*architecture_of(backbone.ref)).has_head_bias


def choose(
    candidates: Sequence[Candidate], favour: Favour, start: Candidate | None = None
) -> Candidate:
    """Return the first candidate that trails the best by no more than a standard error.

    So list the simplest first. Under `both`, any but the first is passed over if it does worse than
    `start` on new classes.
    """
    if start and favour == "both" and len(start.new):
        harmless = (c for c in candidates[1:] if np.mean(c.new - start.new) >= -_NO_COST)
        candidates = [candidates[0], *harmless]
    best = max(candidates, key=lambda candidate: merit(candidate, favour))

    def is_level(candidate: Candidate) -> bool:
        pairs = zip(_counted(best, favour), _counted(candidate, favour), strict=True)
        gaps = [ahead - behind for ahead, behind in pairs]  # class by class
        variance = sum(gap.var(ddof=1) / len(gap) if len(gap) > 1 else np.inf for gap in gaps)
        return bool(sum(gap.mean() for gap in gaps) <= np.sqrt(variance))

    return next(filter(is_level, candidates))


def merit(candidate: Candidate, favour: Favour) -> float:
    return float(sum(values.mean() for values in _counted(candidate, favour)))


def _counted(candidate: Candidate, favour: Favour) -> list[Floats]:
    """Return the scores that count. Where none were measured, all candidates are level."""
    parts = {
        "known": [candidate.known],
        "new": [candidate.new],
        "both": [candidate.known, _NEW_WEIGHT * candidate.new],
    }
    return [part for part in parts[favour] if len(part)]
