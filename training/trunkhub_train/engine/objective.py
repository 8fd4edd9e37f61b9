"""A method together with what the loop adds to it: the online head, CDL and mixed labels."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, Method, Phase, Terms
from trunkhub_train.methods.cdl import Cdl, CdlOptions


class Objective(nn.Module):
    def __init__(self, method: Method, cdl: CdlOptions, epochs: int) -> None:
        super().__init__()
        self.method = method
        self.cdl = None if cdl.name == "none" else Cdl(cdl, method.context.num_classes)
        self.epochs = epochs
        self.main = Phase("main", method.__call__, regularised=True)

    def forward(
        self, phase: Phase, outputs: list[Tensor], targets: Tensor, mixed: float, epoch: int
    ) -> tuple[Terms, Tensor]:
        """Return the loss terms of the encoder's outputs, and the head's accuracy."""
        method = self.method
        labels, second_labels, domains = targets.unbind(dim=1)
        views, stages = tuple(outputs[: method.views]), tuple(outputs[method.views :])
        attached = method.trains_on_logits or self.cdl is not None
        logits = [method.head(view if attached else view.detach()) for view in views]
        batch = Batch(
            views=views,
            logits=logits[0],
            stages=stages,
            labels=labels,
            domains=domains,
            epoch=epoch,
            epochs=self.epochs,
        )
        terms = self._terms(phase, batch, torch.cat(logits))
        if mixed:
            second = self._terms(phase, replace(batch, labels=second_labels), torch.cat(logits))
            terms = {name: torch.lerp(term, second[name], mixed) for name, term in terms.items()}
        if phase is self.main:
            with torch.no_grad():
                method.observe(batch.logits, labels)
                if self.cdl is not None:
                    self.cdl.observe(batch.logits, labels)
        return terms, (batch.logits.argmax(dim=1) == labels).to(batch.logits.dtype).mean()

    def _terms(self, phase: Phase, batch: Batch, logits: Tensor) -> Terms:
        terms, labels, weight = dict(phase.loss(batch)), batch.labels.repeat(len(batch.views)), 1.0
        if phase.regularised and not self.method.trains_on_logits:
            weight = 1.0 if self.cdl is None else self.cdl.options.head_weight
            terms["head"] = weight * cross_entropy(logits, labels)
        if phase.regularised and self.cdl is not None:
            terms["cdl"] = weight * self.cdl(logits, labels)
        return terms
