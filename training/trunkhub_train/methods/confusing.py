"""Confusing samples (Chen et al., 2022): a GAN generates images that no known class should claim.

After the plain update, each step trains the discriminator, the generator, and then the classifier
on real and generated images together.
"""

import copy

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions, Phase
from trunkhub_train.methods.ce import CrossEntropy
from trunkhub_train.methods.dcgan import Discriminator, Generator
from trunkhub_train.methods.points import Arpl


class _Options(MethodOptions):
    beta: NonNegativeFloat = 0.1
    """The weight of the loss on generated images."""
    gan_width: PositiveInt = 64
    """The channels of the GAN's outermost layers."""


class _ConfusingSamples(Method):
    sees_images = True

    def __init__(self, options: _Options, context: Context) -> None:
        super().__init__(options, context)
        self.generator = Generator(context.image_size, options.gan_width)
        self.discriminator = Discriminator(context.image_size, options.gan_width)
        # Generated images get norms of their own, to keep the released ones true to real images.
        norms = {n: m for n, m in context.backbone.named_modules() if isinstance(m, _BatchNorm)}
        self.norm_names = list(norms)
        self.norms = nn.ModuleList(map(copy.deepcopy, norms.values()))

    def phases(self) -> list[Phase]:
        def adam(network: nn.Module) -> torch.optim.Optimizer:
            return torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999), fused=True)

        return [
            Phase("discriminator", self.tell_apart, adam(self.discriminator)),
            Phase("generator", self.deceive, adam(self.generator)),
            Phase("confusing", self.stay_unsure, regularised=True),
        ]

    def tell_apart(self, images: Tensor) -> LossDict:
        real = self.discriminator(images)
        fake = self.discriminator(self._sample(len(images)))
        return {"discriminator": softplus(-real).mean() + softplus(fake).mean()}

    def deceive(self, images: Tensor) -> LossDict:
        fakes = self.generator(len(images))
        looks_fake = softplus(-self.discriminator(fakes)).mean()
        return {"generator": looks_fake + self.options.beta * self.certainty(self._encode(fakes))}

    def stay_unsure(self, batch: Batch) -> LossDict:
        features = self._encode(self._sample(len(batch.labels)))
        return self(batch) | {"confusing": self.options.beta * self.certainty(features)}

    def certainty(self, features: Tensor) -> Tensor:
        """A loss that is least when the head prefers no class."""
        raise NotImplementedError

    @torch.no_grad()
    def _sample(self, count: int) -> Tensor:
        return self.generator(count)

    def _encode(self, fakes: Tensor) -> Tensor:
        swapped = {
            f"{name}.{key}": tensor
            for name, norm in zip(self.norm_names, self.norms, strict=True)
            for key, tensor in norm.state_dict(keep_vars=True).items()
        }
        return torch.func.functional_call(self.context.backbone, swapped, fakes)


class ConfusedArpl(_ConfusingSamples, Arpl):
    class Options(_Options, Arpl.Options):
        pass

    def certainty(self, features: Tensor) -> Tensor:
        log_p = self.head.distances(features).log_softmax(dim=1)
        return (log_p.exp() * log_p).sum(dim=1).mean().exp()


class ConfusedCrossEntropy(_ConfusingSamples, CrossEntropy):
    """CDL's form: a generated image is equally unlike every class."""

    Options = _Options

    def certainty(self, features: Tensor) -> Tensor:
        return -(-self.head(features)).log_softmax(dim=1).mean()
