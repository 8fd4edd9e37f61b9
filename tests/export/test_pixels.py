"""The graph's preprocessing against timm's transform, which is Pillow's arithmetic."""

import json

import numpy as np
import pytest
import timm
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from tests.export.reference import PREPROCESSING, assert_close, in_timm
from trunkhub import InputError
from trunkhub_export import export, load_extractor
from trunkhub_export.writing.pixels import Pixels, round_ratio


@given(st.integers(0, 10**6), st.integers(1, 40))
@example(5, 2)
@example(7, 2)
def test_integer_rounding_is_pythons(numerator, denominator):
    assert round_ratio(numerator, denominator) == round(numerator / denominator)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@given(
    sides=st.tuples(st.integers(12, 150), st.integers(12, 150)),
    size=st.sampled_from([(32, 32), (24, 41)]),
    crop_pct=st.sampled_from([0.875, 1.0, 1.15]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
)
def test_noise_is_within_two_levels_of_timm(crop_mode, sides, size, crop_pct, interpolation):
    settings = {"input_size": (3, *size), "crop_pct": crop_pct, "crop_mode": crop_mode}
    preprocessing = PREPROCESSING.model_copy(update={**settings, "interpolation": interpolation})
    # Mid-range, as the order in which Pillow takes the axes shows wherever it clips an overshoot.
    pixels = np.random.default_rng(0).integers(48, 208, (*sides, 3), np.uint8)
    expected = timm.data.create_transform(**preprocessing.model_dump())(Image.fromarray(pixels))
    found = Pixels(preprocessing)(torch.from_numpy(pixels)[None])[0]
    levels = (found - expected).abs() * 255 * torch.tensor(preprocessing.std).view(3, 1, 1)
    assert levels.max() < 2.01


def test_an_interpolation_that_no_graph_has_is_refused():
    with pytest.raises(InputError, match=r"lanczos.*drop `preprocess`"):
        Pixels(PREPROCESSING.model_copy(update={"interpolation": "lanczos"}))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".pt2"])
def test_padding_to_a_wide_input_survives_export(model_folder, photos, tmp_path, suffix):
    config = json.loads((model_folder / "config.json").read_text())
    config["pretrained_cfg"].update(input_size=[3, 32, 48], crop_mode="border", crop_pct=0.9)
    (model_folder / "config.json").write_text(json.dumps(config))
    export(model_folder, tmp_path / f"raw{suffix}", preprocess=True, data=photos[0].parent)
    found = load_extractor(tmp_path / f"raw{suffix}")(photos)
    assert_close(found, in_timm(model_folder, photos, num_classes=0), 5e-3)
