"""`trunkhub data check` and `trunkhub data pack`."""

import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from tests.data.making import contents_of, difference, encoded, image_for, scene, write
from trunkhub import InputError, open_data
from trunkhub.data import check_data, pack_data


@pytest.fixture
def faulty(tmp_path):
    a, b, c, d = (scene(160, 120, seed) for seed in range(4))
    files = {
        "train/cat/a.png": encoded(a),
        "train/cat/a again.bmp": encoded(a, "BMP"),
        "train/cat/b.png": encoded(b),
        "train/dog/b.png": encoded(b),
        "train/dog/c.png": encoded(c),
        "test/dog/c small.jpg": encoded(Image.fromarray(c).resize((100, 75)), "JPEG", quality=70),
        "test/Dog/d.png": encoded(d),
        "test/cat/broken.jpg": b"<html>",
    }
    return write(tmp_path / "faulty", files)


def test_check_finds_each_planted_fault_and_no_other(faulty, cli):
    outcome = cli("data", "check", faulty, "--json")
    report = json.loads(outcome.out)

    def found(key):
        return [({i["path"] for i in each["images"]}, each["identical"]) for each in report[key]]

    assert outcome.code == 0
    assert report["classes"]["cat"] == {"train": 3, "test": 1}
    assert found("conflicts") == [({"train/cat/b.png", "train/dog/b.png"}, True)]
    assert found("leaks") == [({"train/dog/c.png", "test/dog/c small.jpg"}, False)]
    assert ({"train/cat/a.png", "train/cat/a again.bmp"}, True) in found("duplicates")
    assert len(report["duplicates"]) == 3
    assert ["test/cat/broken.jpg" in message for message in report["unreadable"]] == [True]
    assert any("'Dog' and 'dog'" in warning for warning in report["warnings"])
    strict = cli("data", "check", faulty, "--strict")
    assert strict.code == 1
    assert "test/dog/c small.jpg (test, dog) ~ train/dog/c.png (train, dog)" in strict.out


def test_check_passes_real_images_and_draws_them(clothes, tmp_path):
    report = check_data(clothes, sheet=tmp_path / "sheet.png")
    assert report.ok
    assert report.duplicates == ()
    assert report.warnings == ()
    assert report.splits == {"train": 96, "test": 32}
    sheet = np.asarray(Image.open(report.sheet))
    tiles = [sheet[40:168, 6 + 134 * column :][:, :128] for column in range(7)]
    images = open_data(clothes).images
    originals = (images.image(n).resize((128, 128), Image.Resampling.NEAREST) for n in range(128))
    assert any(np.array_equal(tiles[0], original) for original in originals)
    assert len({tile.tobytes() for tile in tiles}) == 7


def test_the_sheet_shows_a_recipes_views(faulty, tmp_path, cli):
    write(tmp_path, {"grey.yaml": "extend: ce-tiny\naugment: {greyscale: 1}\n"})
    sheet = tmp_path / "sheet.png"
    outcome = cli("data", "check", faulty, "--recipe", tmp_path / "grey.yaml", "--sheet", sheet)
    assert outcome.code == 0, outcome.err
    coloured = np.ptp(np.asarray(Image.open(sheet)), axis=2).any(axis=0)
    assert coloured[:134].any()
    assert not coloured[134:].any()


def test_check_finds_a_group_in_two_splits(tmp_path):
    text = "path,label,split,group\n1.png,a,train,p\n2.png,a,test,p\n3.png,a,test,q\n"
    report = check_data(write(write(tmp_path, ["1.png", "2.png", "3.png"]), {"all.csv": text}))
    assert [[copy.path for copy in group] for group in report.divided_groups] == [
        ["1.png", "2.png"]
    ]
    assert not report.ok


def test_check_copes_with_nothing_readable(tmp_path):
    report = check_data(write(tmp_path, {"1.png": b""}))
    assert len(report.unreadable) == 1
    assert report.sheet is None


def test_a_pack_is_the_same_data_in_plain_arrow(tmp_path, monkeypatch, cli):
    monkeypatch.setattr("trunkhub.data.packing.SHARD_BYTES", 30_000)
    monkeypatch.setattr("trunkhub.data.sources.shards._BATCH_BYTES", 1)
    paths = [f"d{n % 3}/c{n % 4}/g{n // 12}/{n}.png" for n in range(200)]
    data = f"{write(tmp_path / 'set', [*paths, 'cover.png'])}::folders=domain/class/group"
    assert cli("data", "pack", data, "--out", tmp_path / "pack").code == 0
    source, packed = open_data(data), open_data((tmp_path / "pack").rename(tmp_path / "moved"))
    assert contents_of(packed) == contents_of(source)
    assert packed.record(**packed.splits) == source.record(**source.splits)
    for column in ("labels", "domain_labels", "groups"):
        assert np.array_equal(getattr(packed.images, column), getattr(source.images, column))
    shards = sorted((tmp_path / "moved").glob("*.arrow"))
    row = pa.ipc.open_file(pa.memory_map(str(shards[1]))).get_batch(0).to_pylist()[0]
    assert row["image"] == image_for(row["path"])


def test_packing_shrinks_large_images_upright_and_leaves_small_ones(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    files = {
        "1.jpg": encoded(scene(120, 80), "JPEG", exif=tags),
        "2.png": encoded(scene(80, 80)),
        "3.jpg": encoded(scene(99, 30), "JPEG"),
    }
    source = open_data(write(tmp_path / "set", files)).images
    packed = open_data(pack_data(tmp_path / "set", tmp_path / "pack", size=40)).images
    assert difference(packed.image(0), source.image(0).resize((40, 60))).mean() < 4
    assert packed.image(1).size == (40, 40)
    assert packed.read(1)[1:4] == b"PNG"
    assert packed.read(2) == files["3.jpg"]


def test_packing_stops_at_an_unreadable_image_and_overwrites_nothing(faulty, tmp_path, cli):
    stopped = cli("data", "pack", faulty, "--out", tmp_path / "pack")
    assert stopped.code == 2
    assert "broken.jpg" in stopped.err
    assert [path.name for path in tmp_path.iterdir()] == ["faulty"]
    assert cli("data", "pack", faulty, "--out", tmp_path / "pack", "--skip-unreadable").code == 0
    assert len(open_data(tmp_path / "pack").images) == 7
    for taken in (tmp_path / "pack", faulty):
        assert "exists already" in cli("data", "pack", faulty, "--out", taken).err


def test_a_newer_or_damaged_pack_is_refused(clothes, tmp_path):
    pack = pack_data(clothes, tmp_path / "pack")
    images, shard = open_data(pack).images, pack / "data-00000.arrow"
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        images.read(127)
    with pytest.raises(InputError, match=r"data-00000\.arrow.*pack the data again"):
        open_data(pack)
    with pytest.raises(InputError, match="upgrade trunkhub"):
        open_data(write(pack, {"trunkhub-data.json": '{"format": 2}'}))
