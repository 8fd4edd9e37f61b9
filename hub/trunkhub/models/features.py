"""What trunkhub means by a timm model's features and its preprocessing."""

from typing import Any

import timm
from torch import Tensor, nn

from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError


class PooledFeatures(nn.Module):
    """Maps normalised images (N, 3, H, W) to the (N, D) input of a timm model's classifier."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, images: Tensor) -> Tensor:
        maps = self.model.forward_features(images)
        return self.model.forward_head(maps, pre_logits=True).flatten(1)


def preprocessing_of(model: nn.Module) -> Preprocessing:
    """Return the evaluation preprocessing that timm derives from a model's `pretrained_cfg`."""
    config = timm.data.resolve_model_data_config(model)
    if config["input_size"][0] != 3:
        raise InputError(f"the model takes {config['input_size'][0]} channels; trunkhub reads RGB")
    return Preprocessing(**config)
