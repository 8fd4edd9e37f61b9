"""The independent reference of these tests: timm alone."""

import numpy as np
import timm
import torch
from PIL import Image

import trunkhub

CLASSES = ("bag", "dress", "sneaker", "trouser")
PREPROCESSING = trunkhub.Preprocessing(
    input_size=(3, 64, 64),
    interpolation="bicubic",
    crop_pct=0.9,
    crop_mode="center",
    mean=(0.5, 0.4, 0.3),
    std=(0.2, 0.3, 0.25),
)


def in_timm(folder, files, **arguments):
    """Compute with nothing but timm: its own loader of the model, and its own transform."""
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments).eval()
    config = timm.data.resolve_model_data_config(
        timm.create_model(f"local-dir:{folder}", pretrained=True)
    )
    transform = timm.data.create_transform(**config)
    with torch.no_grad():
        found = model(torch.stack([transform(Image.open(f).convert("RGB")) for f in files]))
    return [stage.numpy() for stage in found] if isinstance(found, list) else found.numpy()


def assert_close(found, expected, share=1e-4):
    """Compare to within a share of the largest expected value."""
    assert found.shape == expected.shape
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())
