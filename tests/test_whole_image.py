"""Odd files open, and every command can show a model all of a tall or a 16-bit image."""

import io

import numpy as np
import pytest
import timm
import torch
from PIL import Image, PngImagePlugin

import trunkhub
import trunkhub_eval as ev
from tests.data.making import difference, encoded, scene, write
from trunkhub import InputError, load_image, open_data
from trunkhub_export import embed, export, load_extractor
from trunkhub_serve import Gallery, build_gallery
from trunkhub_train import fit, train

QUICK = {"epochs": 8, "workers": 0, "validation.hold_out": 0}


@pytest.fixture
def tall(tmp_path):
    """Images of 1:4 whose class shows only in their top quarter."""
    files = {}
    for number in range(40):
        pixels = scene(24, 96, number // 2)
        pixels[:24] = [(255, 0, 0), (0, 0, 255)][number % 2]
        files[f"{'ab'[number % 2]}/{number}.png"] = encoded(pixels)
    return write(tmp_path / "tall", files)


@pytest.fixture
def thermal(tmp_path):
    rng = np.random.default_rng(0)
    frames = (rng.integers(0, 400, (32, 32)) + 7000 + 500 * (k % 2) for k in range(20))
    files = {f"{k % 2}/{k}.png": encoded(f.astype(np.uint16)) for k, f in enumerate(frames)}
    return write(tmp_path / "thermal", files)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("trailer", [b"", b"SEFH" + bytes(40)])
def test_a_jpeg_needs_its_pixels_but_no_end_marker(progressive, trailer):
    whole = encoded(scene(120, 90), "JPEG", progressive=progressive)
    assert difference(load_image(whole[:-2] + trailer), Image.open(io.BytesIO(whole))).max() == 0
    for end in range(200, len(whole) - 40, 3):
        with pytest.raises(InputError):
            load_image(whole[:end])


def test_large_metadata_does_not_matter():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("XML", "a" * 3_000_000, zip=True)
    assert difference(load_image(encoded(scene(9, 7), pnginfo=notes)), scene(9, 7)).max() == 0


def test_a_pixel_range_travels_with_the_model(thermal, tmp_path):
    data = open_data(f"{thermal}::pixel_range=7000:7900")
    file = thermal / data.images.path(0)
    levels = (np.asarray(Image.open(file), np.float64) - 7000) * 255 / 900
    assert difference(np.asarray(data.images.image(0))[..., 0], levels).max() <= 0.5
    model = train("ce-tiny", QUICK | {"epochs": 1}, data=data, out=tmp_path / "run")
    wanted = load_extractor(model)(data.images.image(0))
    export(model, tmp_path / "model.pt")
    for each in (model, tmp_path / "model.pt"):
        np.testing.assert_allclose(load_extractor(each)(file), wanted, atol=1e-4)
        rows = np.load(embed(each, thermal, tmp_path / "rows.npy", overwrite=True))
        np.testing.assert_allclose(rows[:1], wanted, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"crop_mode": "border"}, {"image_size": (96, 24)}], ids=str
)
def test_eval_sees_the_whole_of_tall_images(options, tall, model_folder):
    assert ev.knn(model_folder, f"{tall}::group=none", k=1, **options).metrics["top1"] == 100


def test_a_crop_that_is_asked_for_is_kept_with_a_warning(tall, model_folder, caplog):
    assert ev.knn(model_folder, tall, k=1, crop_mode="center").metrics["top1"] < 70
    assert "centre crop drops 75%" in caplog.text


def test_embed_sees_the_whole_of_tall_images(tall, model_folder, tmp_path):
    rows = np.load(embed(model_folder, tall, tmp_path / "rows.npy"))
    first = tall / open_data(tall).images.path(0)
    expected = load_extractor(model_folder, crop_mode="squash")(first)
    np.testing.assert_allclose(rows[:1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("width", "height", "mode"), [(64, 48, "squash"), (48, 64, "squash"), (60, 48, "center")]
)
def test_embed_squashes_photos_from_four_by_three_up(width, height, mode, model_folder, tmp_path):
    photos = write(tmp_path / "photos", {"photo.png": encoded(scene(width, height))})
    rows = np.load(embed(model_folder, photos, tmp_path / "rows.npy"))
    for each in ("squash", "center"):
        expected = load_extractor(model_folder, crop_mode=each)(photos / "photo.png")
        assert np.allclose(rows, expected, atol=1e-4) == (each == mode)


@pytest.mark.slow
def test_each_tall_image_finds_itself_in_a_gallery(tall, model_folder, tmp_path):
    build_gallery(model_folder, tall, tmp_path / "gallery")
    files = sorted(tall.glob("*/*"))
    found = [each.matches[0].path for each in Gallery(tmp_path / "gallery").search(files)]
    assert found == [file.relative_to(tall).as_posix() for file in files]


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.slow
def test_training_and_exports_equal_plain_timm(mode, tall, tmp_path):
    options = QUICK | {"image_size": [64, 16 if mode == "center" else 32], "crop_mode": mode}
    folder = train("ce-tiny", options, data=tall, out=tmp_path / "run")
    assert ev.classify(folder, tall).metrics["top1"] == 100
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [Image.fromarray(scene(*size)) for size in ((50, 170), (131, 77))]
    with torch.no_grad():
        wanted = model(torch.stack([transform(image) for image in images]))
    export(folder, tmp_path / "pixels.onnx", preprocess=True)
    for each, tolerance in ((folder, 1e-6), (tmp_path / "pixels.onnx", 1e-3)):
        found = torch.from_numpy(load_extractor(each)(images))
        assert torch.cosine_similarity(found, wanted).min() > 1 - tolerance
    assert f"64 x {options['image_size'][1]} RGB" in trunkhub.write_card(folder).read_text("utf-8")


@pytest.mark.slow
def test_fit_keeps_the_whole_of_tall_images(tall, model_folder, tmp_path):
    result = fit(tall, tmp_path / "run", init=model_folder, time=0)
    assert load_extractor(result.onnx).preprocessing.crop_mode == "squash"
    assert result.test["model"]["top1"] == 100


@pytest.mark.parametrize("size", ["0", "3x", "1x2x3", "tall"])
def test_a_bad_size_is_named(size, cli, tall, model_folder):
    done = cli("eval", "knn", model_folder, "--data", tall, "--image-size", size)
    assert done.code == 2
    assert f"--image-size {size} " in done.err
