"""Views depend on (seed, epoch, view, image) alone, and survive unreadable files."""

import multiprocessing
import pickle

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError

from tests.data.making import difference, encoded, scene, write
from trunkhub import ImageSet, UnreadableImageError, open_data
from trunkhub.data import Augment, Views

EVERYTHING = {
    "jitter": 0.8,
    "greyscale": 0.2,
    "blur": (1, 0.1),
    "solarize": (0, 0.2),
    "erase": 0.3,
    "randaugment": "rand-m9-n1-mstd0.5-inc1",
}
SHAPES = [*[(32, 32)] * 9, (40, 28), (40, 28), (1, 1), (90, 70), (330, 250), (300, 900)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Images for every path: batched, single, and JPEGs decoded in part or at a reduced scale."""
    files = {f"{n:02d}.jpg": encoded(scene(*shape, n), "JPEG") for n, shape in enumerate(SHAPES)}
    return open_data(write(tmp_path_factory.mktemp("mixed"), files)).images


@pytest.mark.parametrize(("size", "crop"), [(32, "resized"), (29, "padded"), (96, "resized")])
def test_views_do_not_depend_on_the_batch_or_on_memory(mixed, size, crop, monkeypatch):
    views = Views(mixed, size=size, augment=Augment(crop=crop, **EVERYTHING), count=2, seed=1)
    whole = views(np.arange(len(mixed)), 3).pixels
    assert whole.shape == (2, len(mixed), size, size, 3)
    for index in range(len(mixed)):
        assert np.array_equal(views([index], 3).pixels[:, 0], whole[:, index])
    monkeypatch.setattr("trunkhub.data.augment.views._PIXELS_AT_ONCE", 5000)
    order = np.random.default_rng(0).integers(0, len(mixed), 70)
    assert np.array_equal(pickle.loads(pickle.dumps(views))(order, 3).pixels, whole[:, order])


@pytest.mark.parametrize("chance", [0.3, 1])
def test_a_second_view_shows_each_classmate_alike_and_never_a_stranger(tmp_path, chance):
    names = ["a/0.png", "a/1.png", "a/2.png", "a/3.png", "b/0.png", "c/0.png"]
    files = {name: encoded(Image.new("RGB", (8, 8), (n, n, n))) for n, name in enumerate(names)}
    images = open_data(write(tmp_path, files | {"c/1.png": b"damaged"})).images
    views = Views(images, size=8, augment=Augment(same_class=chance), count=2, seed=0)
    shown = np.array([views(range(6), epoch).pixels[:, :, 4, 4, 0] for epoch in range(300)])
    assert (shown[:, 0] == range(6)).all()
    assert (shown[:, 1, 4:] == [4, 5]).all()  # they have no classmate that can be read
    for own in range(4):
        expected = [1 - chance if other == own else chance / 3 for other in range(4)]
        assert np.bincount(shown[:, 1, own], minlength=4) / 300 == pytest.approx(expected, abs=0.09)
    assert np.array_equal(views([2], 7).pixels[:, 0, 4, 4, 0], shown[7, :, 2])


def test_seed_epoch_and_view_each_change_the_pixels(mixed):
    made = [
        view.tobytes()
        for seed, epoch in ((0, 0), (0, 1), (1, 0))
        for view in Views(mixed, size=32, augment=Augment(), count=2, seed=seed)([0], epoch).pixels
    ]
    assert len(set(made)) == 6


def test_without_augmentation_a_view_is_the_centre_square(mixed):
    views = Views(
        mixed, size=32, augment=Augment(crop="padded", padding=0, flip=0), count=1, seed=0
    )
    for index, view in enumerate(views(range(len(mixed)), 0).pixels[0]):
        image = mixed.image(index)
        side = min(image.size)
        left, top = ((length - side) // 2 for length in image.size)
        square = image.crop((left, top, left + side, top + side)).resize((32, 32))
        assert difference(view, square).mean() < (0.5 if side < 100 else 3)  # or at a reduced scale


def test_opencv_keeps_its_thread_count(mixed, request):
    before = cv2.getNumThreads()
    request.addfinalizer(lambda: cv2.setNumThreads(before))
    cv2.setNumThreads(3)
    Views(mixed, size=32, augment=Augment(), count=1, seed=0)([0], 0)
    assert cv2.getNumThreads() == 3


class Batches(torch.utils.data.Dataset):
    def __init__(self, views):
        self.views = views

    def __getitem__(self, indices):
        return self.views(indices, 0).pixels


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_make_the_same_views_and_forks_share_what_they_decode(mixed, start, monkeypatch):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {start} here")
    views = Views(mixed, size=32, augment=Augment(jitter=1, blur=(1, 1)), count=2, seed=0)
    loader = torch.utils.data.DataLoader(
        Batches(views),
        None,
        sampler=[[0, 1], [12, 9]],
        num_workers=2,
        multiprocessing_context=start,
    )
    made = torch.cat(list(loader), dim=1)
    if start == "fork":
        monkeypatch.setattr(ImageSet, "read", lambda *_: pytest.fail("decoded a second time"))
    assert np.array_equal(made, views([0, 1, 12, 9], 0).pixels)


def test_unreadable_images_are_reported_and_replaced(tmp_path):
    photo = encoded(scene(400, 300), "JPEG")
    files = {"0.jpg": photo, "1.jpg": photo[:-300], "2.jpg": b"", "3.png": encoded(scene(9, 9))}
    images = open_data(write(tmp_path, files)).images
    views = Views(images, size=224, augment=Augment(), count=2, seed=0)
    for epoch in range(4):  # also when the crop ends above the damage
        batch = views(np.arange(4), epoch)
        assert sorted(batch.unreadable) == [1, 2]
        assert "1.jpg" in batch.unreadable[1]
        assert set(batch.indices) == {0, 3}
        assert np.array_equal(views([1], epoch).pixels[:, 0], batch.pixels[:, 1])
    with pytest.raises(UnreadableImageError, match=r"hardly any image can be read.*1\.jpg"):
        Views(images.subset(np.array([1, 2])), size=8, augment=Augment(), count=1, seed=0)([0], 0)


@pytest.mark.parametrize("wrong", [{"scale": (1, 0.5)}, {"randaugment": "m9"}, {"flip": 2}])
def test_impossible_options_are_refused(wrong):
    with pytest.raises(ValidationError, match=next(iter(wrong))):
        Augment(**wrong)
