"""Zipf's label smoothing (Liang et al., 2022): wrong classes follow Zipf's law by their rank."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import conv2d, cross_entropy, interpolate, kl_div

from trunkhub.core.errors import InputError
from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions
from trunkhub_train.methods.logits import off_label, zipf_target


class Zipf(Method):
    class Options(MethodOptions):
        weight: NonNegativeFloat = 0.1
        """The weight of the Zipf term."""
        power: PositiveFloat = 1.0
        """The law's exponent."""
        dense: bool = True
        """Rank classes by the votes of each position of the feature map, not by their logits."""
        upsample: bool = True
        """Double the maps' sides before they vote, as the authors do for small images."""
        auxiliary: NonNegativeFloat = 0.1
        """The weight of two heads on earlier stages, which also vote. Large images take 0."""

    per_sample = True
    stages = 3

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if options.dense and context.stage_channels[-1] != context.num_features:
            raise InputError(
                "zipf's dense votes need a classifier that reads the pooled last map, which this "
                "architecture lacks; set method.dense=false"
            )
        early = context.stage_channels[:-1] if options.auxiliary else ()
        self.early = nn.ModuleList(nn.Linear(width, context.num_classes) for width in early)

    def forward(self, batch: Batch) -> LossDict:
        options = self.options
        labels = batch.labels
        voters = list(zip(self.early, batch.stages, strict=False))
        terms = {"ce": cross_entropy(batch.logits, labels)}
        if voters:
            early = [cross_entropy(head(maps.mean(dim=(2, 3))), labels) for head, maps in voters]
            terms["auxiliary"] = options.auxiliary * torch.stack(early).sum()
        scores = batch.logits
        if options.dense:
            voters.append((self.head, batch.stages[-1]))
            scores = torch.stack([self._votes(*voter) for voter in voters]).sum(dim=0)
        log_wrong = off_label(batch.logits, labels).log_softmax(dim=1)
        target = zipf_target(scores, labels, options.power)
        return terms | {"zipf": options.weight * kl_div(log_wrong, target, reduction="batchmean")}

    @torch.no_grad()
    def _votes(self, head: Any, maps: Tensor) -> Tensor:
        logits = conv2d(maps, head.weight[:, :, None, None], head.bias)
        if self.options.upsample:  # the head is linear, so this equals enlarging its input
            logits = interpolate(logits, scale_factor=2, mode="bilinear")
        winners = logits.argmax(dim=1).flatten(1)
        return logits.new_zeros(logits.shape[:2]).scatter_add_(
            1, winners, logits.new_ones(winners.shape)
        )
