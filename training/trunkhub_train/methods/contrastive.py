"""SupCon (Khosla et al., 2020) and SimCLR (Chen et al., 2020), which differ in their positives."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from trunkhub_train.methods.base import Batch, LossDict
from trunkhub_train.methods.projected import ProjectedMethod

_BASE_TEMPERATURE = 0.07


class SupCon(ProjectedMethod):
    class Options(ProjectedMethod.Options):
        projector_layers: PositiveInt = 2
        """Its number of linear layers."""
        temperature: PositiveFloat = 0.1
        """Divides the cosines."""

    def forward(self, batch: Batch) -> LossDict:
        scale = self.options.temperature / _BASE_TEMPERATURE
        return {"supcon": scale * self.contrast(batch, batch.labels)}

    def contrast(self, batch: Batch, groups: Tensor) -> Tensor:
        """Pull together embeddings of one group. Each has a positive in its other view."""
        return supcon_loss(
            torch.cat(self.embeddings(batch)), groups.repeat(2), self.options.temperature
        )


def supcon_loss(embeddings: Tensor, groups: Tensor, temperature: float) -> Tensor:
    units = normalize(embeddings, dim=1)
    itself = torch.eye(len(units), dtype=torch.bool, device=units.device)
    similarities = units @ units.T / temperature
    log_p = similarities - similarities.masked_fill(itself, -torch.inf).logsumexp(1, True)
    positives = (groups[:, None] == groups) & ~itself
    return -((log_p * positives).sum(dim=1) / positives.sum(dim=1)).mean()


class SimClr(SupCon):
    def forward(self, batch: Batch) -> LossDict:
        images = torch.arange(len(batch.labels), device=batch.labels.device)
        return {"simclr": self.contrast(batch, images)}
