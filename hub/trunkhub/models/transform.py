"""A model's evaluation preprocessing, in the shape of a torchvision transform."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from trunkhub.core.files import PathLike
from trunkhub.data.images import ImageLike
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.models.factory import create_model
from trunkhub.models.features import preprocessing_of


def create_transform(model: nn.Module | PathLike) -> Callable[[ImageLike], Tensor]:
    """Create a model's evaluation transform, which also works in DataLoader workers.

    Args:
        model: A timm model, or any MODEL but an exported file.

    Returns:
        A function from a path, a file's bytes, a PIL image or an array to a (3, H, W) tensor.
    """
    module = model if isinstance(model, nn.Module) else create_model(model)
    return partial(_transform, preprocessing_of(module))


def _transform(preprocessing: Preprocessing, image: ImageLike) -> Tensor:
    return torch.from_numpy(preprocessing([image])[0])
