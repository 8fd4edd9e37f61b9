"""Any ordinary image file gives the pixels that a viewer shows, or an error that names it."""

import struct
import sys

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile, ImageOps

from tests.data.making import difference, encoded, scene
from trunkhub import InputError, UnreadableImageError, load_image

SCENE = scene(60, 40)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "TGA", "PCX", "QOI"]
)
def test_format_is_told_from_content(format, tmp_path):
    (tmp_path / "a.JPEG").write_bytes(encoded(SCENE, format, quality=95))
    assert difference(load_image(tmp_path / "a.JPEG"), SCENE).mean() < 6


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format, orientation):
    stored = Image.fromarray(SCENE)
    stored.info["exif"] = exif(orientation)
    shown = load_image(encoded(SCENE, format, exif=exif(orientation), quality=95))
    assert difference(shown, ImageOps.exif_transpose(stored)).mean() < 6
    assert np.array_equal(load_image(shown), shown)


def test_a_callers_image_is_left_as_it_was():
    image = Image.fromarray(SCENE)
    image.info["exif"] = exif(6)
    assert load_image(image).size == load_image(image).size == (40, 60)
    assert image.size == (60, 40)


def test_damaged_metadata_does_not_spoil_a_photo():
    assert load_image(encoded(SCENE, "PNG", exif=b"Exif\0\0nonsense")).size == (60, 40)


def flat(mode, colour):
    return Image.new(mode, (16, 16), colour)


def palette():
    image = flat("P", 1)
    image.putpalette([0, 0, 0, 200, 10, 10])
    return image


@pytest.mark.parametrize(
    ("image", "format", "options", "colour"),
    [
        (flat("CMYK", (0, 255, 255, 0)), "JPEG", {}, (255, 0, 0)),
        (flat("CMYK", (255, 0, 0, 0)), "TIFF", {}, (0, 255, 255)),
        (flat("LAB", (255, 128, 128)), "TIFF", {}, 255),
        (flat("1", 1), "PNG", {}, 255),
        (flat("L", 77), "JPEG", {}, 77),
        (flat("LA", (0, 128)), "PNG", {}, 127),
        (flat("RGBA", (255, 0, 0, 128)), "PNG", {}, (255, 127, 127)),
        (flat("RGB", (1, 2, 3)), "PNG", {"transparency": (1, 2, 3)}, 255),
        (palette(), "GIF", {}, (200, 10, 10)),
        (palette(), "PNG", {"transparency": 1}, 255),
        (flat("I;16", 32768), "PNG", {}, 128),
        (flat("I;16", 200), "PNG", {}, 1),
        (flat("I;16", 300), "PNG", {"transparency": 300}, 255),
        (flat("I;16B", 32768), "TIFF", {}, 128),
        (flat("I", 32768), "PPM", {}, 128),
        (flat("I", 100), "TIFF", {}, 100),
        (flat("F", 0.5), "TIFF", {}, 128),
        (flat("F", 100.0), "TIFF", {}, 100),
        (flat("F", float("nan")), "TIFF", {}, 0),
        (flat("L", 9), "GIF", {"save_all": True, "append_images": [flat("L", 200)]}, 9),
        (
            flat("RGB", "red"),
            "MPO",
            {"save_all": True, "append_images": [flat("RGB", 0)]},
            (255, 0, 0),
        ),
    ],
)
def test_modes_and_depths(image, format, options, colour):
    shown = load_image(encoded(image, format, **options))
    assert shown.mode == "RGB"
    assert difference(shown, colour).max() <= 1


def grey_press_profile():
    """A CMYK profile by which only black ink counts: with none, the grey of lightness 50."""
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    line = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity
    table += line * 4 + bytes([128, 128, 128, 0, 128, 128] * 2**3) + line * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_cmyk_profile_is_applied(format):
    red = flat("CMYK", (0, 255, 255, 0))
    assert difference(load_image(encoded(red, format)), (255, 0, 0)).max() <= 1
    shown = load_image(encoded(red, format, icc_profile=grey_press_profile()))
    assert difference(shown, 119).max() <= 2  # sRGB's level for a lightness of 50


def profile_with_gamma(gamma):
    """sRGB's primaries with a plain power as the tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    curve = profile.index(b"para")
    profile[curve + 8 : curve + 16] = struct.pack(">HHi", 0, 0, round(gamma * 65536))
    return bytes(profile)


@pytest.mark.parametrize(
    ("profile", "level"),
    [(profile_with_gamma(1), 188), (profile_with_gamma(2.0), 128), (b"damaged", 128)],
    ids=["linear", "near sRGB", "damaged"],
)
def test_only_a_profile_far_from_srgb_is_applied(profile, level):
    shown = load_image(encoded(flat("RGB", (128, 128, 128)), icc_profile=profile))
    assert difference(load_image(shown), level).max() <= 1


def test_heic_works_through_its_extra_or_names_it(monkeypatch):
    pillow_heif.register_heif_opener()
    file = encoded(SCENE, "HEIF", quality=95, exif=exif(6))
    assert difference(load_image(file), np.rot90(SCENE, -1)).mean() < 6
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImageError, match=r"trunkhub\[heic\]"):
        load_image(file)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "no known image format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "no known image format"),
        (encoded(SCENE, "JPEG")[:-300], "truncated"),
        (None, "No such file"),
    ],
    ids=["empty", "text", "postscript", "truncated", "missing"],
)
def test_an_unreadable_file_is_named(contents, cause, tmp_path):
    if contents is not None:
        (tmp_path / "broken.jpg").write_bytes(contents)
    with pytest.raises(UnreadableImageError, match=f"broken.jpg.*{cause}"):
        load_image(tmp_path / "broken.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [100, 2399])
def test_an_oversized_image_is_refused_before_decoding(limit, monkeypatch):
    file = encoded(SCENE)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))
    with pytest.raises(UnreadableImageError, match=f"more than {limit:,} pixels"):
        load_image(file)


@pytest.mark.parametrize("wrong", [np.zeros((3, 8, 8), np.uint8), np.zeros((8, 8)), 7])
def test_what_is_no_image_is_refused(wrong):
    with pytest.raises(InputError, match="array"):
        load_image(wrong)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.integers(0, 400), st.binary(max_size=2))
def test_damage_gives_pixels_or_the_one_error(format, at, noise):
    file = encoded(SCENE, format)
    try:
        mode = load_image(file[:at] + noise + file[at + 1 :]).mode
    except UnreadableImageError:
        return
    assert mode == "RGB"
