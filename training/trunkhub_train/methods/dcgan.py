"""The small GAN that generates confusing samples."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


def _widths(image_size: int, width: int) -> list[int]:
    """Channels from the image's side of a network inwards. It works at 32 or at 64 px."""
    return [width * 2**level for level in range(3 if image_size <= 32 else 4)]


def _resized(images: Tensor, size: int) -> Tensor:
    return images if images.shape[-1] == size else interpolate(images, size, mode="bilinear")


class Generator(nn.Module):
    def __init__(self, image_size: int, width: int, noise: int = 100) -> None:
        super().__init__()
        self.image_size = image_size
        self.noise = noise
        layers: list[nn.Module] = []
        for wide, narrow in pairwise([noise, *reversed(_widths(image_size, width))]):
            stride, padding = (2, 1) if layers else (1, 0)
            grow = nn.ConvTranspose2d(wide, narrow, 4, stride, padding, bias=False)
            layers += [grow, nn.BatchNorm2d(narrow), nn.ReLU(True)]
        last = nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False)
        self.layers = nn.Sequential(*layers, last, nn.Sigmoid())

    def forward(self, count: int) -> Tensor:
        """Generate images in [0, 1]."""
        noise = torch.randn(count, self.noise, 1, 1, device=next(self.parameters()).device)
        return _resized(self.layers(noise), self.image_size)


class Discriminator(nn.Module):
    def __init__(self, image_size: int, width: int) -> None:
        super().__init__()
        widths = _widths(image_size, width)
        self.size = 4 * 2 ** len(widths)
        layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
        for narrow, wide in pairwise(widths):
            shrink = nn.Conv2d(narrow, wide, 4, 2, 1, bias=False)
            layers += [shrink, nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4), nn.Flatten(0))

    def forward(self, images: Tensor) -> Tensor:
        """Return the logit of each image being real."""
        return self.layers(_resized(images, self.size))
