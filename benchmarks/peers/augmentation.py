"""torchvision's augmentation on Pillow images, as Barlow Twins' own code has it."""

from types import ModuleType

import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms

from trunkhub.data import Augment

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(torch.empty(()).uniform_(0.1, 2.0).item()))


def torchvision_steps(api: ModuleType, size: int, augment: Augment, view: int) -> list[object]:
    """Return one view's steps from image to image. `api` is either of torchvision's interfaces."""
    interpolation = api.InterpolationMode(augment.interpolation)
    steps = [api.RandomResizedCrop(size, interpolation=interpolation), api.RandomHorizontalFlip()]
    chances = (
        (api.ColorJitter(0.4, 0.4, 0.2, 0.1), augment.jitter),
        (api.Grayscale(3), augment.greyscale),
        (blur, augment.blur[view]),
        (ImageOps.solarize, augment.solarize[view]),
    )
    return steps + [transforms.RandomApply([step], chance) for step, chance in chances if chance]
