"""The feature cache."""

import json
import time

import numpy as np
import pytest

import trunkhub
import trunkhub_eval
from trunkhub import InputError, open_data
from trunkhub.core.cache import cache_dir
from trunkhub_eval.protocols import neighbours
from trunkhub_export import embed, load_extractor
from trunkhub_export.running import cache
from trunkhub_export.running.cache import count_missing, extract, extractor_key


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
    images = open_data(clothes).split("test")
    run = extractor.run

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


def test_a_large_set_is_mapped(extractor, clothes, arrays, monkeypatch):
    monkeypatch.setattr(cache, "_MEMORY_BYTES", 100)
    images = open_data(clothes).split("test")
    extract(extractor, images)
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


def test_embed_and_eval_share_their_features(extractor, clothes, computed, tmp_path):
    data = open_data(clothes)
    extract(extractor, data.images.subset(np.arange(5, 128, 3)))
    found = np.load(embed(extractor, data, tmp_path / "all.npy"))
    extract(extractor, data.images)
    assert sum(computed) == 128
    assert found == pytest.approx(extractor([*map(data.images.read, range(128))]), abs=1e-5)


def test_embed_computes_what_leaves_the_cache_meanwhile(extractor, clothes, tmp_path, monkeypatch):
    before = extract(extractor, open_data(clothes).images).values
    read = cache.FeatureCache.read
    monkeypatch.setattr(
        cache.FeatureCache, "read", lambda *a: (trunkhub.clear_cache(), read(*a))[1]
    )
    assert np.load(embed(extractor, clothes, tmp_path / "e.npy")) == pytest.approx(before, abs=1e-5)


def test_the_limit_removes_what_was_used_longest_ago(extractor, clothes, monkeypatch):
    first, second, third = (open_data(clothes, classes=[n]).images for n in range(3))
    extract(extractor, first)
    monkeypatch.setenv("TRUNKHUB_CACHE_GB", str(2.5e-9 * trunkhub.cache_usage()["features"]))
    for images in (second, first, third):
        time.sleep(0.02)
        extract(extractor, images)
    assert [count_missing(extractor, images) for images in (first, second, third)] == [0, 32, 0]


def test_knn_searches_again_only_when_the_question_changes(extractor, clothes, monkeypatch):
    searches = []
    nearest = neighbours.nearest
    monkeypatch.setattr(neighbours, "nearest", lambda *a: (searches.append(a[2]), nearest(*a))[1])
    first, again, other = (trunkhub_eval.knn(extractor, clothes, k=k) for k in (1, 1, 30))
    assert searches == [1, 30]
    assert first.outcomes == again.outcomes
    assert first.details == again.details
    assert first.details != other.details
    for file in cache_dir().glob("features/v1/*.safetensors"):
        file.write_bytes(b"damaged")
    assert trunkhub_eval.knn(extractor, clothes, k=1).details == first.details


def test_a_memo_follows_every_value_shape_and_type_of_its_arguments():
    def twice(values, more):
        return {"out": 2 * values + more}

    zeros = np.zeros((2, 2), np.float32)
    for values in (zeros, np.eye(2, dtype=np.float32), zeros.ravel(), zeros.view(np.int32)):
        for more in (0, 1, 0):
            found = cache.memoized("twice", twice, values, more)["out"]
            np.testing.assert_array_equal(found, 2 * values + more, strict=True)


def test_other_files_in_the_cache_folder_are_never_removed(clothes, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_CACHE", str(tmp_path))
    monkeypatch.setenv("TRUNKHUB_CACHE_GB", "1e-9")
    theirs = [tmp_path / name for name in ("features/v1/mine.npy", "parquet/a", "sheets/a.png")]
    for file in theirs:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    trunkhub_eval.knn("resnet18.ce_fashion_mnist", clothes)
    trunkhub.clear_cache()
    assert [file.read_text() for file in theirs] == ["mine"] * 3


def test_the_cache_command_clears_features_and_keeps_results(cli, clothes):
    assert cli("eval", "knn", "resnet18.ce_fashion_mnist", "--data", clothes).code == 0
    before = json.loads(cli("cache", "--json").out)["bytes"]
    assert "freed" in cli("cache", "--clear").out
    after = trunkhub.cache_usage()
    assert before["features"] > 0
    assert after["features"] == 0
    assert after["results"] == before["results"] > 0
