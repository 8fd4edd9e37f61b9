"""Supervised Dimension Contrastive Learning: the paper's equation 10 plus the invariance loss."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trunkhub_train.losses._ranks import copy_from_first_rank, gather_rows, is_distributed
from trunkhub_train.losses.correlation import (
    class_correlation_loss,
    decorrelation_loss,
    invariance_and_decorrelation,
    invariance_loss,
)
from trunkhub_train.losses.mlp import Mlp
from trunkhub_train.losses.orthogonality import orthogonality_loss


class SupDCLLoss(nn.Module):
    """SupDCL on a backbone's features, with its projector and aggregator.

    It has parameters, so give them to the optimiser. Under `torch.distributed` a training step
    scores the features of all ranks as one batch. It needs no DDP wrapper of its own.

    Example:
        ```python
        criterion = SupDCLLoss(model.num_features, num_classes=100)
        loss = criterion(model(view1), model(view2), labels)
        ```
    """

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        *,
        embedding_size: int = 2048,
        inv: float = 1.0,
        decorr: float | None = None,
        ortho: float = 0.1,
        corr: float = 1.0,
        balance: bool = False,
        reduction: Literal["sum", "mean"] = "sum",
        projector_layers: int = 3,
        projector_width: int | None = None,
        aggregator_layers: int = 3,
        aggregator_width: int | None = None,
        aggregator_linear: bool = False,
        decorrelate: Literal["across", "within"] = "across",
        class_loss: Literal["correlation", "cross_entropy"] = "correlation",
        space: Literal["embedding", "representation"] = "embedding",
    ) -> None:
        """Build the heads. The defaults are the paper's on ImageNet.

        Args:
            num_features: The width of the backbone's pooled features.
            num_classes: The number of classes.
            embedding_size: The width of the projector's output.
            inv: The weight of the invariance loss. A weight of 0 switches a loss off.
            decorr: The weight of the decorrelation loss. By default it is the paper's 0.04 up to
                1024 dimensions, and halves as they double, to the paper's 0.02 at 2048.
            ortho: The weight of the orthogonal loss.
            corr: The weight of the class loss.
            balance: Scale the class loss by the embedding size over the classes that a batch can
                hold, which a data set of few classes needs.
            reduction: `mean` divides every term by the embedding size, which plain SGD needs.
            projector_layers: The projector's number of linear layers.
            projector_width: The width of its hidden layers; by default the embedding size.
            aggregator_layers: The aggregator's number of linear layers.
            aggregator_width: The width of its hidden layers; by default the embedding size.
            aggregator_linear: Leave out the aggregator's BatchNorm and ReLU.
            decorrelate: Correlate dimensions across the two views, or within each.
            class_loss: The loss on the aggregator's scores.
            space: What the aggregator reads: the projector's output or the backbone's.
        """
        super().__init__()
        _check_choice("reduction", reduction, "sum", "mean")
        _check_choice("decorrelate", decorrelate, "across", "within")
        _check_choice("class_loss", class_loss, "correlation", "cross_entropy")
        _check_choice("space", space, "embedding", "representation")
        if decorr is None:
            decorr = 0.04 * min(1.0, 1024 / embedding_size)
        self.weights = {"inv": inv, "decorr": decorr, "ortho": ortho, "corr": corr}
        self.num_features = num_features
        self.embedding_size = embedding_size
        self.balance = balance
        self.reduction = reduction
        self.decorrelate = decorrelate
        self.class_loss = class_loss
        self.space = space

        self.projector = Mlp(
            num_features, projector_width or embedding_size, embedding_size, projector_layers
        )
        self.aggregator = Mlp(
            embedding_size if space == "embedding" else num_features,
            aggregator_width or embedding_size,
            num_classes,
            aggregator_layers,
            linear=aggregator_linear,
        )
        self._ranks_agree = False

    def forward(self, features1: Tensor, features2: Tensor, target: Tensor) -> Tensor:
        """Compute the loss. In training mode every rank must call it.

        Args:
            features1: The pooled features (B, num_features) of one view of B images.
            features2: Those of another view of the same images.
            target: Class indices (B,), or probabilities (B, num_classes).

        Returns:
            The sum of the weighted terms, a scalar.
        """
        if self.training and is_distributed():
            if not self._ranks_agree:  # from then on, equal gradients keep the heads equal
                copy_from_first_rank(self)
                self._ranks_agree = True
            features1, features2, target = gather_rows(features1, features2, target)
        terms = self.terms(features1, features2, target)
        return torch.stack(list(terms.values())).sum()

    def terms(self, features1: Tensor, features2: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Compute each term on exactly the rows that are given, with no other rank's.

        Args:
            features1: As for `forward`.
            features2: Likewise.
            target: Likewise.

        Returns:
            The weighted `inv`, `decorr`, `ortho` and `corr`, without those whose weight is 0.
        """
        if features1.shape[1:] != (self.num_features,):
            raise ValueError(
                f"expected pooled features (B, {self.num_features}), got {tuple(features1.shape)}; "
                "create a timm model with num_classes=0"
            )
        z1 = self.projector(features1)
        z2 = self.projector(features2)
        invariance, decorrelation = self._view_losses(z1, z2)

        weights = self.weights
        terms = {}
        if weights["inv"]:
            terms["inv"] = weights["inv"] * invariance
        if weights["decorr"]:
            terms["decorr"] = weights["decorr"] * decorrelation
        if weights["ortho"]:
            terms["ortho"] = weights["ortho"] * orthogonality_loss(self.aggregator.weights())
        if weights["corr"]:
            views = (z1, z2) if self.space == "embedding" else (features1, features2)
            each = [self._class_loss(self.aggregator(view), target) for view in views]
            terms["corr"] = weights["corr"] * torch.stack(each).mean()

        if self.reduction == "mean":
            return {name: term / self.embedding_size for name, term in terms.items()}
        return terms

    def _view_losses(self, z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
        if self.decorrelate == "across":
            return invariance_and_decorrelation(z1, z2)
        within = decorrelation_loss(z1, z1) + decorrelation_loss(z2, z2)
        return invariance_loss(z1, z2), within / 2

    def _class_loss(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.class_loss == "cross_entropy":
            return cross_entropy(scores, target)
        # This loss sums over classes and the others over dimensions, so their ratio sets its pull.
        scale = self.embedding_size / min(scores.shape) if self.balance else 1.0
        return scale * class_correlation_loss(scores, target)


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
