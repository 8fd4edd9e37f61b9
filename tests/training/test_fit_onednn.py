"""Linear layers give the same values through oneDNN, on any CPU."""

import pytest
import timm
import torch

from trunkhub_train.fitting.onednn import OneDnnLinear


@pytest.mark.parametrize(
    "architecture", ["test_vit", "eva02_tiny_patch14_224", "swin_tiny_patch4_window7_224"]
)
@torch.no_grad()
def test_a_transformer_gives_its_float64_tokens(architecture):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0).eval()
    pixels = torch.randn(2, *model.pretrained_cfg["input_size"])
    with torch.profiler.profile() as profile, OneDnnLinear():
        tokens = model.forward_features(pixels)
    assert "aten::linear" not in {event.name for event in profile.events()}
    expected = model.double().forward_features(pixels.double())
    torch.testing.assert_close(tokens, expected.float(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(6,), (5, 6), (2, 3, 4, 6)])
def test_any_leading_dimensions_and_strides_are_kept(shape):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(*shape, 2, generator=generator)[..., 0]
    weight, bias = torch.randn(4, 7, generator=generator).split([6, 1], dim=1)
    with OneDnnLinear():
        outputs = torch.nn.functional.linear(inputs, weight=weight, bias=bias[:, 0])
    torch.testing.assert_close(outputs, inputs @ weight.T + bias[:, 0])


def test_one_thread_uses_onednn_too():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.profiler.profile() as profile, OneDnnLinear():
            torch.nn.functional.linear(torch.ones(257, 384), torch.ones(384, 384))
    finally:
        torch.set_num_threads(threads)
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}
