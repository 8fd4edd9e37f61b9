"""The options whose defaults depend on the kind of backbone."""

from typing import NamedTuple

from trunkhub.models.config import architecture_of
from trunkhub.models.resizing import fit_image_size, traits_of
from trunkhub.models.resolver import resolve_model
from trunkhub_train.recipes.schema import Recipe


class Defaults(NamedTuple):
    freeze: float
    backbone_lr_scale: float
    layer_decay: float


# Tuned on validation images by tools/finetune_tuning.py. evidence/README.md has the trials.
WITH_BATCH_NORM = Defaults(freeze=0.6, backbone_lr_scale=0.6, layer_decay=0.7)
WITH_LAYER_NORM = Defaults(freeze=0.67, backbone_lr_scale=0.05, layer_decay=1.0)
_FROM_SCRATCH = Defaults(freeze=0.0, backbone_lr_scale=1.0, layer_decay=1.0)


def with_backbone_defaults(recipe: Recipe) -> Recipe:
    """Fill in those options where they are null, and round the image size to whole patches."""
    defaults = _FROM_SCRATCH
    image_size = recipe.image_size
    if recipe.init is not None:
        architecture, model_args = architecture_of(resolve_model(recipe.init))
        traits = traits_of(architecture, model_args)
        defaults = WITH_BATCH_NORM if traits.has_batch_norm else WITH_LAYER_NORM
        if image_size:
            image_size = fit_image_size(image_size, traits)

    freeze = defaults.freeze if recipe.freeze is None else recipe.freeze
    optimizer = recipe.optimizer
    if optimizer.backbone_lr_scale is None:
        optimizer = optimizer.model_copy(update={"backbone_lr_scale": defaults.backbone_lr_scale})
    if optimizer.layer_decay is None:
        optimizer = optimizer.model_copy(update={"layer_decay": defaults.layer_decay})
    return recipe.model_copy(
        update={"freeze": freeze, "optimizer": optimizer, "image_size": image_size}
    )
