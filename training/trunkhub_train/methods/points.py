"""Open-set methods that classify by distance to one learnt point for each class."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions
from trunkhub_train.methods.logits import at_label


class Points(nn.Module):
    """Logits `sign * d - dot * <f, P>`, where d is the mean squared difference of f and P.

    They are linear in f but for `sign * mean(f^2)`, which all classes share. So `weight` and `bias`
    make an ordinary classifier with the same softmax.
    """

    def __init__(self, context: Context, sign: int, dot: int) -> None:
        super().__init__()
        self.points = nn.Parameter(0.1 * torch.randn(context.num_classes, context.num_features))
        self.sign = sign
        self.dot = dot

    @property
    def weight(self) -> Tensor:
        return -(2 * self.sign / self.points.shape[1] + self.dot) * self.points

    @property
    def bias(self) -> Tensor:
        return self.sign * self.points.square().mean(dim=1)

    def distances(self, features: Tensor) -> Tensor:
        lengths = features.square().mean(dim=1, keepdim=True) + self.points.square().mean(dim=1)
        return lengths - 2 * features @ self.points.T / features.shape[1]

    def forward(self, features: Tensor) -> Tensor:
        shared = self.sign * features.square().mean(dim=1, keepdim=True)
        return features @ self.weight.T + self.bias + shared


class _PointMethod(Method):
    class Options(MethodOptions):
        weight: NonNegativeFloat = 0.1
        """The weight of the penalty on an image's distance to its class's point."""

    per_sample = True
    sign: ClassVar[int]
    dot: ClassVar[int] = 0

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.head = Points(context, self.sign, self.dot)

    def forward(self, batch: Batch) -> LossDict:
        distance = at_label(self.head.distances(batch.features), batch.labels)
        return {
            "ce": cross_entropy(batch.logits, batch.labels),
            "distance": self.options.weight * self.penalty(distance).mean(),
        }

    def penalty(self, distance: Tensor) -> Tensor:
        raise NotImplementedError


class Gcpl(_PointMethod):
    """Yang et al., 2018: a class is near its prototype."""

    sign = -1

    def penalty(self, distance: Tensor) -> Tensor:
        return distance / 2


class Rpl(_PointMethod):
    """Chen et al., 2020: a class is far from its reciprocal point, at a learnt radius."""

    sign = 1

    def __init__(self, options: _PointMethod.Options, context: Context) -> None:
        super().__init__(options, context)
        self.radius = nn.Parameter(torch.zeros(1))

    def penalty(self, distance: Tensor) -> Tensor:
        return (distance - self.radius).square()


class Arpl(Rpl):
    """Chen et al., 2022: also opposite to its point in direction, and within the radius."""

    dot = 1
    scoring = "reciprocal"

    def penalty(self, distance: Tensor) -> Tensor:
        return (distance - self.radius + 1).relu()
