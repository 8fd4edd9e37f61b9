import pytest
import timm
import torch
from torch import nn

import trunkhub
import trunkhub.architectures
from trunkhub.models.resolver import OWN_ARCHITECTURES


def norm(channels):
    return 2 * channels


def preact(stem, widths, depths):
    """Count a pre-activation network's parameters from its description, without the head."""
    total = 27 * stem
    before = stem
    for width, depth in zip(widths, depths, strict=True):
        for _ in range(depth):
            total += norm(before) + 9 * before * width + norm(width) + 9 * width * width
            total += before * width * (before != width)
            before = width
    return total + norm(before)


def count(name, **options):
    with torch.device("meta"):
        model = timm.create_model(name, **options)
    return sum(parameter.numel() for parameter in model.parameters()), model.num_features


SMALL_STEM = 64 * 3 * (49 - 9)
WIDTHS = (64, 128, 256, 512)
# Without the head. torchvision documents the stock counts, with a head of 1,000 classes.
OWN = {
    "resnet18_small": (11_689_512 - 513_000 - SMALL_STEM, 512),
    "resnet34_small": (21_797_672 - 513_000 - SMALL_STEM, 512),
    "resnet50_small": (25_557_032 - 2_049_000 - SMALL_STEM, 2048),
    "resnet101_small": (44_549_160 - 2_049_000 - SMALL_STEM, 2048),
    "densenet121_small": (7_978_856 - 1_025_000 - SMALL_STEM, 1024),
    "mobilenetv2_small": (3_504_872 - 1_281_000, 1280),
    "preact_resnet18_small": (preact(64, WIDTHS, (2, 2, 2, 2)), 512),
    "preact_resnet34_small": (preact(64, WIDTHS, (3, 4, 6, 3)), 512),
    "wrn28_10": (preact(16, (160, 320, 640), (4, 4, 4)), 640),
    "arpl_convnet": (9 * (3 * 64 + 64 * 64 + 64 * 128 + 6 * 128**2) + norm(2 * 64 + 7 * 128), 128),
}
ONE_OF_EACH_CLASS = {
    "resnet18_small": {"channels": (8, 8, 16, 16)},
    "preact_resnet18_small": {"channels": (8, 8, 16, 16)},
    "wrn28_10": {"channels": (8, 16, 32)},
    "densenet121_small": {"block_config": (1, 1, 1, 1)},
    "mobilenetv2_small": {},
    "arpl_convnet": {},
}


def test_every_list_of_the_architectures_agrees():
    assert set(timm.list_models(module="trunkhub_small")) == set(OWN)
    assert set(filter(OWN_ARCHITECTURES.fullmatch, timm.list_models())) == set(OWN)


@pytest.mark.parametrize("name", OWN)
def test_parameter_counts(name):
    assert count(name, num_classes=0) == OWN[name]


@pytest.mark.parametrize(
    ("name", "classes", "millions", "width"),
    [
        ("resnet18", 1000, 11.7, 512),
        ("resnet34", 1000, 21.8, 512),
        ("resnet50", 1000, 25.6, 2048),
        ("resnet101", 1000, 44.5, 2048),
        ("densenet121", 1000, 8.0, 1024),
        ("mobilenetv2_100", 1000, 3.5, 1280),  # the supplement says 3.4; torchvision has 3.50 too
        ("wrn28_10", 100, 36.5, 640),
        ("deit_small_patch16_224", 1000, 22.0, 384),
    ],
)
def test_table_2_of_the_cdl_supplement(name, classes, millions, width):
    assert count(name, num_classes=classes) == (pytest.approx(millions * 1e6, abs=6e4), width)


@pytest.mark.parametrize(("name", "options"), ONE_OF_EACH_CLASS.items())
def test_timms_interface(name, options):
    model = trunkhub.create_model(name, num_classes=7, in_chans=1, **options).eval()
    images = torch.randn(2, 1, 32, 32)
    last = model.forward_features(images)
    features = model.forward_head(last, pre_logits=True)
    assert last.shape[2:] == ((8, 8) if name == "wrn28_10" else (4, 4))
    assert isinstance(model.get_classifier(), nn.Linear)
    assert model.get_submodule(model.pretrained_cfg["classifier"]) is model.get_classifier()
    assert model.get_submodule(model.pretrained_cfg["first_conv"]).in_channels == 1
    assert torch.equal(model.get_classifier()(features), model(images))

    final, maps = model.forward_intermediates(images)
    assert torch.equal(final, last)
    for indices in (2, [-2, -1]):
        taken = model.forward_intermediates(images, indices, intermediates_only=True)
        assert [tuple(one.shape) for one in taken] == [tuple(one.shape) for one in maps[-2:]]

    pyramid = trunkhub.create_model(name, features_only=True, in_chans=1, **options)
    described = zip(pyramid.feature_info.channels(), pyramid.feature_info.reduction(), strict=True)
    shapes = [(2, channels, 32 // step, 32 // step) for channels, step in described]
    assert [one.shape for one in pyramid(images)] == [one.shape for one in maps] == shapes

    model.reset_classifier(0)
    assert torch.equal(model(images), features)
    assert features.shape == (2, model.head_hidden_size)


@pytest.mark.parametrize(("name", "options"), ONE_OF_EACH_CLASS.items())
def test_weights_load_and_adapt(name, options, tmp_path):
    saved = trunkhub.create_model(name, num_classes=3, **options).eval()
    torch.save(saved.state_dict(), tmp_path / "saved.pth")
    folder = trunkhub.import_checkpoint(
        tmp_path / "saved.pth", tmp_path / "model", arch=name, model_args=options, head=True
    )
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(trunkhub.create_model(folder, True).eval()(images), saved(images))
    pyramid = trunkhub.create_model(folder, True, features_only=True, out_indices=(1,)).eval()
    assert torch.equal(pyramid(images)[0], saved.forward_intermediates(images)[1][1])
    assert (
        trunkhub.create_model(folder, True, in_chans=1, num_classes=5)(images[:, :1]).shape[1] == 5
    )
    assert "import trunkhub.architectures" in (folder / "README.md").read_text()


def test_arpl_network_is_as_described():
    model = trunkhub.create_model("arpl_convnet")
    kinds = {
        kind: [m for m in model.modules() if isinstance(m, kind)]
        for kind in (nn.Conv2d, nn.Dropout2d, nn.LeakyReLU)
    }
    assert [conv.stride[0] for conv in kinds[nn.Conv2d]] == [1, 1, 2] * 3
    assert kinds[nn.Conv2d][-1].weight.std().item() == pytest.approx(0.05, rel=0.02)
    assert [layer.p for layer in kinds[nn.Dropout2d]] == [0.2] * 3
    assert [layer.negative_slope for layer in kinds[nn.LeakyReLU]] == [0.2] * 9
