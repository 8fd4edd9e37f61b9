"""A backbone cut after its frozen blocks, against the whole."""

import pytest
import timm
import torch

from trunkhub_train.engine.cutting import cut_after_frozen
from trunkhub_train.engine.finetuning import trainable_blocks

VIT = {"embed_dim": 32, "depth": 4, "num_heads": 2}
SMALL = {
    "resnet18": {"channels": (8, 8, 16, 16)},
    "vit_tiny_patch16_224": VIT | {"img_size": (32, 64)},
    "vit_small_patch16_dinov3": VIT | {"init_values": 1.0},
    "vit_pe_core_tiny_patch16_384": VIT | {"img_size": (32, 64), "attn_pool_num_heads": 2},
    "naflexvit_base_patch16_siglip": VIT,
    "convnext_tiny": {"depths": (1, 1, 3, 1), "dims": (8, 8, 16, 16), "ls_init_value": 1.0},
    "test_efficientnet": {},
}


def half_frozen(name):
    torch.manual_seed(0)
    overlay = {"input_size": (3, 32, 64)}
    model = timm.create_model(name, num_classes=0, pretrained_cfg_overlay=overlay, **SMALL[name])
    blocks = trainable_blocks(model)
    for block in blocks[: 1 + len(blocks) // 2]:
        for parameter in block:
            parameter.requires_grad_(False)
    return model.eval()


@pytest.mark.parametrize("name", SMALL)
def test_the_second_half_gets_the_gradients_of_the_whole(name):
    model = half_frozen(name)
    images = torch.randn(4, 3, 32, 64)
    with torch.no_grad():
        activations = cut_after_frozen(model).frozen(images)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def gradients(features):
        return torch.autograd.grad(features.sin().sum(), trained, allow_unused=True)

    found = gradients(cut_after_frozen(model).trained(activations))
    torch.testing.assert_close(found, gradients(model.forward_features(images)))


def test_a_token_that_trains_prevents_the_cut():
    model = half_frozen("vit_small_patch16_dinov3")
    model.cls_token.requires_grad_()
    assert cut_after_frozen(model) is None


def test_a_model_that_computes_between_its_blocks_is_not_cut():
    model = half_frozen("convnext_tiny")
    model.forward_features = lambda images: 2 * model.stages(model.stem(images))
    assert cut_after_frozen(model) is None


def test_cutting_leaves_running_statistics_alone():
    model = half_frozen("resnet18")
    model.layer4.train()
    cut_after_frozen(model)
    assert model.layer4[0].bn1.num_batches_tracked == 0
