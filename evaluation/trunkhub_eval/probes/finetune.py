"""The Finetune baseline of Dhillon et al. (2020): the whole network adapts to each episode."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trunkhub import ImageSet
from trunkhub.core.console import progress
from trunkhub_eval.metrics.episodes import Episodes
from trunkhub_export import Extractor
from trunkhub_export.arrays import Ints

STEPS = 25
LR = 5e-5


def finetune_episodes(
    extractor: Extractor, images: ImageSet, episodes: Episodes, *, inductive: bool
) -> Ints:
    """Return how many queries each episode gets right. Each starts from the model's weights."""
    count, ways, queries = episodes.query.shape
    truth = np.repeat(np.arange(ways), queries)
    correct = np.empty(count, np.int64)
    # The paper builds on the pretrained logits. A model without a head has only its features.
    network = extractor.module if extractor.head else extractor.embedder

    def load(rows: Ints) -> Tensor:
        batch = extractor.preprocessing([images.image(row) for row in rows.ravel().tolist()])
        return torch.from_numpy(batch).to(extractor.provider)

    with progress("Episodes", count) as advance:
        for number in range(count):
            support = load(episodes.support[number])
            query = load(episodes.query[number])
            logits = adapt(network, support, query, ways, inductive=inductive)
            correct[number] = (logits.argmax(dim=1).cpu().numpy() == truth).sum()
            advance()
    return correct


@torch.enable_grad()
def adapt(
    network: nn.Module, support: Tensor, query: Tensor, ways: int, *, inductive: bool
) -> Tensor:
    """Tune a copy of `network` under a new head, and return the queries' logits.

    `support` is ordered by class. Normalisation layers keep their pretrained statistics, which a
    handful of images could not estimate.
    """
    network = copy.deepcopy(network).eval().requires_grad_()

    def embed(images: Tensor) -> Tensor:
        return F.normalize(F.relu(network(images)), dim=1)

    with torch.no_grad():
        weight = F.normalize(embed(support).unflatten(0, (ways, -1)).mean(dim=1), dim=1)
    head = (nn.Parameter(weight), nn.Parameter(weight.new_zeros(ways)))
    labels = torch.arange(ways, device=support.device).repeat_interleave(len(support) // ways)
    optimiser = torch.optim.Adam([*network.parameters(), *head], lr=LR)

    def descend(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    for _ in range(STEPS):
        descend(F.cross_entropy(F.linear(embed(support), *head), labels))
        if not inductive:
            log_probabilities = F.linear(embed(query), *head).log_softmax(dim=1)
            entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()
            descend(entropy)
    with torch.no_grad():
        return F.linear(embed(query), *head)
