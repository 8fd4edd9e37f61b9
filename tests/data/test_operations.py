"""Each fast operation against Pillow's on fixed parameters, and the parameters' distributions."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import stats
from timm.data.random_erasing import RandomErasing
from torchvision import transforms
from torchvision.transforms import functional

from tests.data.making import difference, encoded, scene
from trunkhub.core.randomness import Draws
from trunkhub.data import Augment, load_image
from trunkhub.data.augment import colour, crops, effects, randaugment, resizing
from trunkhub.data.augment.photos import Photo
from trunkhub.data.images import open_image
from trunkhub.data.normalise import normalise

SAMPLES = 2000
DRAWS = Draws(0, 0, 0, np.arange(SAMPLES))


def alike(ours, theirs):
    return stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


def enhanced(kind):
    return lambda image, factor: kind(image).enhance(factor)


def blurred(image, sigma):
    return image.filter(ImageFilter.GaussianBlur(sigma))


@pytest.mark.parametrize("side", [32, 224])
@pytest.mark.parametrize(
    ("ours", "pillows", "amounts", "most", "mean"),
    [
        (colour.brightness, enhanced(ImageEnhance.Brightness), (0, 0.6, 1.4), 1, 0.6),
        (colour.contrast, enhanced(ImageEnhance.Contrast), (0, 0.6, 1.4), 1, 0.7),
        (colour.saturation, enhanced(ImageEnhance.Color), (0, 0.83, 1.4), 2, 0.6),
        (colour.hue, functional.adjust_hue, (-0.5, -0.1, -0.02, 0.03, 0.1), 13, 1.2),
        (colour.blur, blurred, (0.1, 0.4, 1.0, 1.5, 2.0), 3, 0.9),  # Pillow rounds six times
        (colour.greyscale, lambda image: image.convert("L").convert("RGB"), (None,), 1, 0.1),
        (colour.solarize, ImageOps.solarize, (None,), 0, 0),
    ],
)
def test_colour_operations_follow_pillow(side, ours, pillows, amounts, most, mean):
    for amount in amounts:
        pixels, arguments = scene(side, side), () if amount is None else (amount,)
        expected = pillows(Image.fromarray(pixels), *arguments)
        ours(pixels, *arguments)
        assert difference(pixels, expected).max() <= most, amount
        assert difference(pixels, expected).mean() <= mean, amount


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize(
    ("width", "height", "size"), [(32, 32, 32), (64, 41, 20), (9, 1, 32), (500, 375, 224)]
)
def test_resized_crops_follow_pillow(width, height, size, interpolation):
    # Short of black and white, where the order of the two passes decides what is clipped.
    noise = np.random.default_rng(0).integers(32, 224, (12, height, width, 3), np.uint8)
    boxes = crops.draw_boxes(np.array([[width, height]] * 12), Augment(), DRAWS[np.arange(12)])
    method = Image.Resampling[interpolation.upper()]
    pairs = list(zip(noise, boxes.tolist(), strict=True))
    expected = [Image.fromarray(each).crop(box).resize((size, size), method) for each, box in pairs]
    singly = np.empty((12, size, size, 3), np.uint8)
    for (pixels, box), out in zip(pairs, singly, strict=True):
        resizing.resize_box(pixels, box, out, interpolation)
    assert difference(singly, expected).max() <= 2
    if width <= resizing.BATCHED_SIDE:
        batched = resizing.resize_boxes(noise, boxes, size, interpolation)
        assert difference(batched, expected).max() <= 1


@pytest.mark.parametrize(("mode", "theirs"), [("reflect", "reflect"), ("zero", "constant")])
def test_padded_crops_equal_torchvisions(mode, theirs):
    batch, corners = np.stack([scene(32, 32)] * 3), [[0, 8], [4, 4], [7, 1]]
    padded = functional.pad(Image.fromarray(batch[0]), 4, padding_mode=theirs)
    crops.shift(batch, np.array(corners), Augment(crop="padded", padding_mode=mode))
    assert np.array_equal(batch, [padded.crop((x, y, x + 32, y + 32)) for x, y in corners])


def photo(file):
    return Photo(file, open_image(file), "photo")


@pytest.mark.parametrize(
    "options",
    [{}, {"subsampling": 0}, {"progressive": True}, {"keep_rgb": True}, {"optimize": True}],
)
@pytest.mark.parametrize("bottom", [1, 16, 17, 63, 64, 150])
def test_decoding_only_the_top_changes_no_pixel(options, bottom):
    file = encoded(scene(200, 150), "JPEG", **options)
    pixels, _ = photo(file).decode(np.array([[0, 0, 200, bottom]]), 224)
    assert np.array_equal(pixels[:bottom, :, :3], np.asarray(load_image(file))[:bottom])
    assert len(pixels) <= bottom + 2 or "progressive" in options


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [24, 64, 100, 224])
def test_reduced_scale_decoding_shows_the_same_crop(orientation, size):
    tags = Image.Exif()
    tags[0x0112] = orientation
    file, box = encoded(scene(803, 601), "JPEG", exif=tags), (101, 50, 500, 555)
    pixels, boxes = photo(file).decode(np.array([box]), size)
    out = np.empty((size, size, 3), np.uint8)
    resizing.resize_box(pixels, boxes[0], out, "bicubic")
    expected = np.asarray(load_image(file).crop(box).resize((size, size)))
    one_pixel_off = difference(expected[:, 1:], expected[:, :-1]).mean()
    assert difference(out, expected).mean() < one_pixel_off / 2
    assert (pixels.shape[1] < 601) == (size <= 100)


@pytest.mark.parametrize(("width", "height"), [(500, 375), (32, 32), (600, 40)])
def test_boxes_are_distributed_as_torchvisions(width, height):
    torch.manual_seed(0)
    image, augment = Image.new("L", (width, height)), Augment()
    draw = transforms.RandomResizedCrop.get_params
    top, left, down, across = np.array(
        [draw(image, augment.scale, augment.ratio) for _ in range(SAMPLES)]
    ).T
    boxes = crops.draw_boxes(np.array([[width, height]] * SAMPLES), augment, DRAWS)
    x, y, w, h = *boxes[:, :2].T, *(boxes[:, 2:] - boxes[:, :2]).T
    assert all(map(alike, (x, y, w, h, w / h), (left, top, across, down, across / down)))


def test_shifts_are_uniform():
    left, top = crops.draw_shifts(4, DRAWS).T
    assert stats.chisquare(np.bincount(9 * left + top, minlength=81)).pvalue > 1e-3
    assert left.min() == 0
    assert left.max() == 8
    assert top.min() == 0
    assert top.max() == 8


def test_erased_boxes_are_distributed_as_timms():
    random.seed(0)
    erase = RandomErasing(1, device="cpu")
    holes = np.stack([(erase(torch.ones(1, 32, 32))[0] == 0).numpy() for _ in range(SAMPLES)])
    columns, rows = holes.any(axis=1), holes.any(axis=2)
    theirs = columns.argmax(axis=1), rows.argmax(axis=1), columns.sum(axis=1), rows.sum(axis=1)
    assert all(map(alike, effects.draw_erasures(32, DRAWS).T, theirs))


@pytest.mark.parametrize(("view", "blur", "solarize"), [(0, 1, 0), (1, 0.1, 0.2)])
def test_chances_amounts_and_orders_follow_the_recipe(view, blur, solarize, monkeypatch):
    batch, calls = np.zeros((SAMPLES, 1, 2, 3), np.uint8), {}
    batch[:, 0, 0] = 1
    jitters = ("brightness", "contrast", "saturation", "hue")
    for name in (*jitters, "greyscale", "blur", "solarize"):

        def record(pixels, amount=None, name=name):
            calls.setdefault(pixels.ctypes.data, {})[name] = amount

        monkeypatch.setattr(colour, name, record)
    augment = Augment(jitter=0.8, greyscale=0.2, blur=(1, 0.1), solarize=(0, 0.2))
    effects.apply_effects(batch, augment, view, DRAWS)

    def happens(count, chance):
        return stats.binomtest(int(count), SAMPLES, chance).pvalue > 1e-3

    assert happens(batch[:, 0, 1, 0].sum(), 0.5)
    assert happens(sum({"hue", "greyscale"} <= set(done) for done in calls.values()), 0.8 * 0.2)
    for name, chance, span in (
        ("brightness", 0.8, (0.6, 0.8)),
        ("contrast", 0.8, (0.6, 0.8)),
        ("saturation", 0.8, (0.8, 0.4)),
        ("hue", 0.8, (-0.1, 0.2)),
        ("blur", blur, (0.1, 1.9)),
        ("greyscale", 0.2, None),
        ("solarize", solarize, None),
    ):
        amounts = [done[name] for done in calls.values() if name in done]
        assert happens(len(amounts), chance), name
        assert span is None or stats.kstest(amounts, stats.uniform(*span).cdf).pvalue > 1e-3, name
    orders = [" ".join(list(done)[:4]) for done in calls.values() if "hue" in done]
    counts = np.unique(orders, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("resample", [Image.Resampling.BICUBIC, Image.Resampling.BILINEAR])
@pytest.mark.parametrize("name", randaugment.OPERATIONS)
def test_randaugments_faster_operations_equal_timms(name, resample):
    from timm.data.auto_augment import NAME_TO_OP

    style = {"fillcolor": (124, 116, 104), "resample": resample}
    amounts = {"Rota": (-27, 9), "Shea": (-0.27, 0.1), "Tran": (-0.4, 0.13)}.get(name[:4])
    for amount in amounts or (0.1, 1.9):
        pixels = scene(224, 160)
        expected = NAME_TO_OP[name](Image.fromarray(pixels), amount, **style)
        randaugment.OPERATIONS[name](pixels, amount, **style)
        gaps = difference(pixels, expected)
        assert gaps.mean() < 1
        assert (gaps > 3).mean() < (0.02 if amounts else 1e-9)  # a warped image's edge is softer


def test_randaugment_gives_timms_image_for_the_same_draws():
    """Exactly for small views, and for large ones but for OpenCV's rounding."""
    from timm.data.auto_augment import rand_augment_transform

    policy, draws = "rand-m9-n1-mstd0.5-inc1", DRAWS[np.arange(150)]
    ops = rand_augment_transform(policy, {"img_mean": (124, 116, 104), "interpolation": 3}).ops
    for side, most in ((32, 0), (160, 1.2)):
        image = Image.fromarray(scene(side, side))
        batch = np.stack([image] * len(draws))
        randaugment.randaugment(batch, policy, "bicubic", draws)
        picks = draws.uniform("operations", 0, len(ops)).astype(int)
        for pixels, pick, seed in zip(batch, picks, draws.seeds("policy"), strict=True):
            random.seed(seed)
            assert difference(pixels, ops[pick](image)).mean() <= most, ops[pick]


def test_randaugment_changes_images_as_much_as_timms_own():
    from timm.data.auto_augment import rand_augment_transform

    policy, image = "rand-m9-mstd0.5-inc1", Image.fromarray(scene(16, 16))
    theirs = rand_augment_transform(policy, {"img_mean": (124, 116, 104), "interpolation": 3})
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    expected = [theirs(image) for _ in range(SAMPLES)]
    batch, state = np.stack([image] * SAMPLES), random.getstate()
    effects.apply_effects(batch, Augment(flip=0, randaugment=policy), 0, DRAWS)
    assert alike(*(difference(made, image).mean(axis=(1, 2, 3)) for made in (batch, expected)))
    assert random.getstate() == state


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_normalise_equals_its_equation(device):
    pixels = torch.randint(0, 256, (2, 90, 30, 32, 3), dtype=torch.uint8)
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    result = normalise(pixels.to(device), mean, std).cpu()
    assert difference(result.movedim(2, -1), (pixels.numpy() / 255 - mean) / std).max() < 1e-6
    assert result.dtype == torch.float32
    assert result[0].is_contiguous(memory_format=torch.channels_last)


def test_normalise_never_reuses_memory_that_a_view_or_a_graph_still_holds():
    def filled(level):
        return normalise(torch.full((2, 4, 4, 3), level, dtype=torch.uint8), (0,) * 3, (1,) * 3)

    weight = torch.ones((), requires_grad=True)
    part, loss = filled(255)[1, 0].numpy(), (filled(255) * weight).sum()
    assert not any(filled(0).any() for _ in range(3))
    loss.backward()
    assert part.sum() == 16
    assert weight.grad == 96
