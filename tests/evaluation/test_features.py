"""The feature cache."""

import numpy as np
import pytest

import trunkhub
from trunkhub import InputError, open_data
from trunkhub.files import cache_dir
from trunkhub_eval import features
from trunkhub_eval.features import extract, extractor_key
from trunkhub_export import load_extractor


def test_no_image_is_computed_twice(extractor, own_clothes, clothes, arrays, computed):
    extract(extractor, open_data(clothes, classes=["dress", "bag"]).split("test"))
    assert sum(computed) == 16
    whole = extract(extractor, open_data(own_clothes).split("test"))
    assert sum(computed) == 32
    assert whole.values == pytest.approx(arrays["test"][0], abs=1e-5)


def test_an_edited_or_duplicated_image_gets_its_own_features(extractor, own_clothes, computed):
    before = extract(extractor, open_data(own_clothes).split("test"))
    first, second, third = (own_clothes / before.images.path(row) for row in range(3))
    first.write_bytes(second.read_bytes())
    trunkhub.load_image(third).rotate(90).save(third)
    after = extract(extractor, open_data(own_clothes).split("test"))
    assert sum(computed) == 33
    assert np.array_equal(after.values[:2], before.values[[1, 1]])
    assert after.values[2] == pytest.approx(extractor(third)[0], abs=1e-5)


def test_weights_and_runtimes_are_kept_apart(extractor, make_model, exported):
    others = [load_extractor(model) for model in (make_model(), make_model(seed=1), exported)]
    assert [extractor_key(other) == extractor_key(extractor) for other in others] == [
        True,
        False,
        False,
    ]


def test_an_interrupted_run_goes_on(extractor, clothes, arrays, computed, monkeypatch):
    images, run = open_data(clothes).split("test"), extractor.run
    monkeypatch.setattr(features, "_SHARD_ROWS", 8)

    def interrupt(batch):
        if sum(computed) == 24:
            raise KeyboardInterrupt
        return run(batch)

    monkeypatch.setattr(extractor, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        extract(extractor, images, batch_size=8)
    monkeypatch.setattr(extractor, "run", run)
    assert extract(extractor, images).values == pytest.approx(arrays["test"][0], abs=1e-5)
    assert computed == [8, 8, 8, 8]


def test_a_damaged_shard_is_computed_again(extractor, clothes, caplog):
    images = open_data(clothes).split("test")
    before = extract(extractor, images).values
    (shard,) = cache_dir().rglob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert np.array_equal(extract(extractor, images).values, before)
    assert "damaged" in caplog.text


def test_a_large_set_is_mapped_and_not_read_again(extractor, clothes, arrays, monkeypatch):
    monkeypatch.setattr(features, "_MEMORY_BYTES", 100)
    monkeypatch.setattr(features, "_REHASHED_IMAGES", 10)
    images = open_data(clothes).split("test")
    extract(extractor, images)
    monkeypatch.delattr(features, "_read_digests")
    values = extract(extractor, images).values
    assert isinstance(values.base, np.memmap)
    assert values == pytest.approx(arrays["test"][0], abs=1e-5)


def test_an_unreadable_image_stops_or_is_left_out(extractor, own_clothes, arrays):
    images = open_data(own_clothes).split("test")
    (own_clothes / images.path(5)).write_bytes(b"not an image")
    with pytest.raises(InputError, match=images.path(5)):
        extract(extractor, images)
    kept = extract(extractor, images, skip_unreadable=True)
    assert np.array_equal(kept.labels, np.delete(images.labels, 5))
    assert kept.values == pytest.approx(np.delete(arrays["test"][0], 5, axis=0), abs=1e-5)


def test_features_that_are_not_finite_are_refused(extractor, clothes, monkeypatch):
    monkeypatch.setattr(extractor, "run", lambda batch: np.full((len(batch), 24), np.nan))
    with pytest.raises(InputError, match="NaN"):
        extract(extractor, open_data(clothes).split("test"))
