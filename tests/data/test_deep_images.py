"""A set of images of more than 8 bits has one pixel range."""

import cv2
import numpy as np
import pytest

from tests.data.making import difference, encoded, write
from trunkhub import InputError, load_image, open_data
from trunkhub.data import Preprocessing, pack_data
from trunkhub_export import load_extractor
from trunkhub_serve import Gallery, add_to_gallery, build_gallery
from trunkhub_train import train

RAMP = np.linspace(0, 1, 16 * 16).reshape(16, 16)
PLAIN = Preprocessing(
    input_size=(3, 16, 16),
    interpolation="nearest",
    crop_pct=1,
    crop_mode="center",
    mean=(0, 0, 0),
    std=(1, 1, 1),
)


def deep_set(root, values, dtype=np.uint16):
    files = {f"{'ab'[at % 2]}/{at}.tif": each.astype(dtype) for at, each in enumerate(values)}
    return write(root, {name: encoded(each, "TIFF") for name, each in files.items()})


@pytest.fixture
def thermal(tmp_path):
    return deep_set(tmp_path / "set", [29000 + 100 * at + 200 * RAMP for at in range(4)])


def test_a_narrow_set_is_stretched_as_a_whole(thermal):
    images = open_data(thermal).images
    expected = (np.floor(200 * RAMP) + 200) * 255 / 500
    assert difference(np.asarray(images.subset([1]).image(0))[..., 0], expected).max() <= 0.51


@pytest.mark.parametrize(
    ("dtype", "scale", "expected"),
    [
        (np.uint16, 50000, (0, 65535)),
        (np.uint16, 4095, (0, 4095)),
        (np.float32, 1.01, (0, 1)),
        (np.float32, 200, (0, 255)),
        (np.float32, 3, (0, 3)),
        (np.uint8, 9, None),
    ],
)
def test_the_usual_range_is_kept_where_a_set_fills_it(dtype, scale, expected, tmp_path):
    images = open_data(deep_set(tmp_path, [scale * RAMP, scale * RAMP / 9], dtype)).images
    assert images.range_for() == expected


def test_a_dead_pixel_does_not_set_the_range(tmp_path):
    values = np.kron(29000 + 200 * RAMP, np.ones((4, 4)))
    values[5, 5] = 0
    assert open_data(deep_set(tmp_path, [values])).images.range_for() == (29000, 29200)


def test_a_given_range_outranks_a_models_which_outranks_the_sets(thermal):
    stored = PLAIN.model_copy(update={"pixel_range": (1.0, 40000.0)})
    plain, given = (open_data(f"{thermal}{end}").images for end in ("", "::pixel_range=3:4"))
    found = [plain.with_range(PLAIN), plain.with_range(stored), given.with_range(stored)]
    assert [each.pixel_range for each in found] == [(29000, 29500), (1, 40000), (3, 4)]


@pytest.fixture
def gallery(thermal, model_folder, tmp_path):
    build_gallery(model_folder, thermal, tmp_path / "gallery")
    return tmp_path / "gallery"


@pytest.mark.slow
def test_a_gallery_keeps_the_range_for_single_queries(gallery, thermal):
    files = sorted(thermal.rglob("*.tif"))
    best = [result.matches[0] for result in Gallery(gallery).search(files, top=1)]
    assert [match.similarity for match in best] == pytest.approx([1] * len(files), abs=1e-5)
    assert [thermal / match.path for match in best] == files


@pytest.mark.slow
def test_a_gallery_takes_no_images_of_another_range(gallery, thermal):
    with pytest.raises(InputError, match="0:9, but the gallery has 29000:29500"):
        add_to_gallery(gallery, f"{thermal}::pixel_range=0:9")


@pytest.mark.slow
def test_a_trained_model_keeps_the_range(thermal, tmp_path):
    quick = {"epochs": 1, "batch_size": 2, "image_size": 16}
    model = train("ce-tiny", quick, data=thermal, out=tmp_path / "run")
    assert load_extractor(model).preprocessing.pixel_range == (29000, 29500)


def test_a_shrunk_pack_remembers_the_range(thermal, tmp_path):
    packed = open_data(pack_data(thermal, tmp_path / "pack", size=8))
    assert packed.images.range_for() == (29000, 29500)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    ("suffix", "options"), [(".png", ()), (".tif", ()), (".tif", (cv2.IMWRITE_TIFF_COMPRESSION, 1))]
)
def test_colour_keeps_all_its_16_bits(suffix, options, channels):
    values = np.random.default_rng(0).integers(0, 4096, (9, 7, channels), np.uint16)
    values[..., 3:] = 65535
    file = cv2.imencode(suffix, values, options)[1].tobytes()
    expected = values[..., 2::-1] * (255 / 4095)  # OpenCV's order is BGR
    assert difference(load_image(file, pixel_range=(0, 4095)), expected).max() <= 0.51


def test_a_colour_set_gets_a_range_too(tmp_path):
    values = np.dstack([(1023 * RAMP).astype(np.uint16)] * 3)
    write(tmp_path, {"1.png": cv2.imencode(".png", values)[1].tobytes()})
    assert open_data(tmp_path).images.range_for() == (0, 1023)


@pytest.mark.parametrize("outlier", [1.01, 900.0, -0.01])
def test_one_stray_float_changes_no_other_pixel(outlier):
    values = np.kron(RAMP, np.ones((4, 4))).astype(np.float32)
    values[0, 0] = outlier
    shown = np.asarray(load_image(encoded(values, "TIFF")))[1:, :, 0]
    assert difference(shown, 255 * values[1:]).max() <= 0.51


@pytest.mark.parametrize("model_range", [(29000, 30000), (0, 65535)])
def test_images_that_a_models_range_would_blank_are_refused(model_range, tmp_path):
    floats = deep_set(tmp_path, [RAMP, 1 - RAMP], np.float32)
    preprocessing = PLAIN.model_copy(update={"pixel_range": model_range})
    with pytest.raises(InputError, match="range from 0 to 1, but the model or gallery"):
        open_data(floats).images.range_for(preprocessing)
