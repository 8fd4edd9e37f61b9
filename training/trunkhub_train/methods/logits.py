"""Taking logits apart into the labelled class and the others."""

import torch
from torch import Tensor


def at_label(values: Tensor, labels: Tensor) -> Tensor:
    """Pick each row's labelled class: (B, K) to (B,)."""
    return values.gather(1, labels[:, None])[:, 0]


def off_label(values: Tensor, labels: Tensor) -> Tensor:
    """Drop each row's labelled class: (B, K) to (B, K - 1)."""
    columns = torch.arange(values.shape[1] - 1, device=values.device)
    return values.gather(1, columns + (columns >= labels[:, None]))


def zipf_target(scores: Tensor, labels: Tensor, power: float = 1.0) -> Tensor:
    """Give the wrong classes probabilities in proportion to rank^-power. Ties share the best."""
    negated = -scores.detach().contiguous()
    ranks = 1 + torch.searchsorted(negated.sort(dim=1).values, negated)
    weights = off_label(ranks.to(scores.dtype) ** -power, labels)
    return weights / weights.sum(dim=1, keepdim=True)
