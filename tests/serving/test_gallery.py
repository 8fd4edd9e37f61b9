"""Galleries: what they answer, and that they stay whole."""

import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import faiss
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from tests.serving.helpers import noise
from trunkhub import InputError
from trunkhub_export import acceleration, load_extractor
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.running.backends import openvino_runtime
from trunkhub_serve import (
    Gallery,
    add_to_gallery,
    build_gallery,
    gallery_info,
    load_predictor,
    remove_from_gallery,
    search,
)

CLI = [sys.executable, "-m", "trunkhub_cli"]


def assert_whole(gallery):
    info = gallery_info(gallery)
    with closing(sqlite3.connect(gallery / "gallery.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert dict(db.execute("SELECT label, count(*) FROM images GROUP BY label")) == info.classes
        assert db.execute("SELECT count(*) FROM thumbnails").fetchone() == (info.images,)
    return info.classes


def test_search_is_faisss_flat_index(gallery, fitted, wardrobe, queries, cli):
    model = load_extractor(fitted.onnx)
    files = sorted(wardrobe.glob("train/*/*"))[:70]
    index = faiss.IndexFlatIP(model.num_features)
    index.add(l2_normalize(model(files)))
    similarities, rows = index.search(l2_normalize(model(queries[:1])), 7)
    matches = [
        {
            "path": str(files[row].relative_to(wardrobe)),
            "label": files[row].parent.name,
            "similarity": pytest.approx(value, abs=1e-5),
        }
        for row, value in zip(rows[0], similarities[0], strict=True)
    ]
    done = cli("search", gallery, queries[0], "--top", 7, "--json")
    assert json.loads(done.out) == {"results": [{"path": queries[0].name, "matches": matches}]}
    assert len(search(gallery, queries[0], top=500)[0].matches) == 70


def test_a_class_is_its_mean_whatever_its_size_and_readers_see_changes(gallery, wardrobe, tmp_path):
    predictor, reader = load_predictor(gallery), Gallery(gallery)
    examples, tests = (
        sorted(wardrobe.glob("train/trouser/*"))[:5],
        sorted(wardrobe.glob("test/trouser/*")),
    )
    assert reader.search(examples[0])[0].matches[0].label != "trouser"
    for file in examples:
        assert add_to_gallery(gallery, file, label="trouser").added == 1
    add_to_gallery(gallery, noise(tmp_path / "noise", 100), label="noise")
    mean = l2_normalize(l2_normalize(reader.extractor(examples)).mean(axis=0))
    found = [{c.label: c.score for c in each.top}["trouser"] for each in predictor(tests, top=9)]
    assert found == pytest.approx(l2_normalize(reader.extractor(tests)) @ mean, abs=1e-5)
    assert [each.label for each in predictor(tests)].count("trouser") >= 3
    assert reader.search(examples[0])[0].matches[0].similarity == pytest.approx(1)
    assert remove_from_gallery(gallery, label="trouser").removed == 5
    assert "trouser" not in predictor.classes
    assert_whole(gallery)


def test_the_same_photo_adds_nothing(gallery, wardrobe, tmp_path, cli):
    before = gallery_info(gallery)
    copy = shutil.copy(next(wardrobe.glob("train/bag/*")), tmp_path / "renamed.png")
    done = cli("gallery", "add", gallery, copy, "--label", "other", "--json")
    assert json.loads(done.out)["duplicates"] == 1
    assert "stays in the class 'bag'" in done.err
    assert gallery_info(gallery) == before


def test_an_image_is_removed_by_its_path_or_its_file(gallery, tmp_path):
    for seed in (0, 1):
        add_to_gallery(gallery, noise(tmp_path / str(seed), 2, seed), label="noise")
    with pytest.raises(InputError, match=r"2 images have the path 0\.png"):
        remove_from_gallery(gallery, path="0.png")
    remove_from_gallery(gallery, path=tmp_path / "0/0.png")
    remove_from_gallery(gallery, path="0.png")
    shutil.rmtree(tmp_path / "1")
    remove_from_gallery(gallery, path=tmp_path / "1/1.png")
    assert assert_whole(gallery)["noise"] == 1


def test_unlabelled_images_are_searched_but_are_no_class(fitted, tmp_path, cli):
    photos = noise(tmp_path / "photos", 3)
    build_gallery(fitted.onnx, photos, tmp_path / "g")
    assert search(tmp_path / "g", photos)[2].matches[0].path == "2.png"
    assert "the gallery has no classes" in cli("predict", tmp_path / "g", photos).err
    add_to_gallery(tmp_path / "g", photos, label="noise")
    assert gallery_info(tmp_path / "g").classes == {"noise": 3}
    assert (
        "not valid Unicode"
        in cli("gallery", "add", tmp_path / "g", photos, "--label", "\udce9").err
    )


def test_two_models_never_mix_and_a_rebuild_names_what_is_gone(
    gallery, model_folder, tmp_path, cli
):
    photos = noise(tmp_path / "photos", 4)
    add_to_gallery(gallery, photos, label="noise")
    (photos / "0.png").unlink()
    (photos / "1.png").rename(photos / "moved.png")
    Image.new("RGB", (9, 9)).save(photos / "2.png")
    done = cli("gallery", "build", model_folder, gallery, "--out", tmp_path / "new", "--json")
    assert sorted(json.loads(done.out)["missing"]) == [str(photos / "0.png"), str(photos / "2.png")]
    assert assert_whole(tmp_path / "new") == gallery_info(gallery).classes | {"noise": 2}
    shutil.copy(tmp_path / "new/model.onnx", gallery)
    for arguments in (["search"], ["predict"], ["gallery", "add"]):
        done = cli(*arguments, gallery, photos)
        assert done.code == 2
        assert "is not the model that made" in done.err


def test_the_page_of_matches_keeps_names_as_text(gallery, queries, tmp_path, cli):
    photo = shutil.copy(queries[0], tmp_path / '"><i>.png')
    add_to_gallery(gallery, photo, label="<script>\x1b[2J")
    assert cli("search", gallery, photo, "--html", tmp_path / "m.html").code == 0
    page = BeautifulSoup((tmp_path / "m.html").read_text(), "html.parser")
    assert len(page.select("img")) == 6
    assert page.select("script, i") == []
    assert "<script>" in page.text
    assert "\x1b" not in cli("search", gallery, photo).out + cli("gallery", "info", gallery).out


def test_bad_input_changes_nothing(gallery, fitted, tmp_path, cli):
    photos = noise(tmp_path / "photos", 2)
    (photos / "broken.png").write_bytes(b"x")
    before = (gallery / "gallery.sqlite").read_bytes()
    for arguments, message in [
        (["add", gallery, photos, "--label", "x"], "broken.png"),
        (["add", gallery, photos, "--label", " "], "--label is empty"),
        (["add", tmp_path, photos], "is not a gallery"),
        (["remove", gallery], "either --label"),
        (["remove", gallery, "--label", "bags"], "did you mean 'bag'"),
        (["remove", gallery, "--path", "absent.png"], "has no image"),
        (["build", fitted.onnx, photos, "--out", gallery], "exists"),
        (["build", fitted.onnx, photos, "--out", tmp_path / "new"], "broken.png"),
    ]:
        done = cli("gallery", *arguments)
        assert done.code == 2, done.err
        assert message in done.err, done.err
    assert (gallery / "gallery.sqlite").read_bytes() == before
    assert not (tmp_path / "new").exists()
    assert add_to_gallery(gallery, photos, label="x", skip_unreadable=True).added == 2
    with closing(sqlite3.connect(gallery / "gallery.sqlite")) as db:
        db.execute("PRAGMA user_version = 3")
    assert "upgrade trunkhub" in cli("gallery", "info", gallery).err
    (gallery / "gallery.sqlite").write_bytes(b"x" * 999)
    assert "is damaged" in cli("gallery", "info", gallery).err


def test_a_full_disk_leaves_it_as_it_was(gallery, tmp_path):
    before, limit = assert_whole(gallery), (gallery / "gallery.sqlite").stat().st_size + 8192
    done = subprocess.run(
        [*CLI, "gallery", "add", gallery, noise(tmp_path / "photos", 30), "--label", "x"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "is unchanged" in done.stderr, done.stderr
    assert assert_whole(gallery) == before


def test_two_writers_at_once_both_succeed(gallery, tmp_path):
    folders = [noise(tmp_path / "a", 30), noise(tmp_path / "b", 40)]  # the first 30 are the same
    writers = [
        subprocess.Popen([*CLI, "gallery", "add", gallery, each, "--label", "x"])
        for each in folders
    ]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert assert_whole(gallery)["x"] == 40


@pytest.mark.slow
def test_fifty_kills_lose_no_committed_row(gallery, tmp_path):
    """Each kill comes at a random moment after the transaction has begun to write its journal."""
    rng, held, undone = random.Random(0), assert_whole(gallery), 0
    for turn in range(50):
        photos = noise(tmp_path / str(turn), 40, seed=turn)
        writer = subprocess.Popen([*CLI, "gallery", "add", gallery, photos, "--label", str(turn)])
        journal = gallery / "gallery.sqlite-journal"
        journal.unlink(missing_ok=True)  # one that was never completed, and so is not replayed
        while writer.poll() is None and not journal.exists():
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.02) * rng.random())
        writer.send_signal(signal.SIGKILL)
        writer.wait()
        now = assert_whole(gallery)
        assert now in (held, held | {str(turn): 40})
        undone, held = undone + (now == held), now
    assert undone


@pytest.mark.skipif(not openvino_runtime.has_bf16(), reason="needs OpenVINO and bfloat16")
def test_a_gallery_keeps_its_precision_or_says_so(
    gallery, fitted, wardrobe, queries, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(acceleration, "FEWEST_IMAGES", 1)
    assert Gallery(gallery).extractor.variant == gallery_info(gallery).precision == "float32"
    for name, least in (("strict", 1), ("quick", 0.99)):
        monkeypatch.setattr(acceleration, "LEAST_COSINE", least)
        build_gallery(fitted.onnx, wardrobe, quick := tmp_path / name, split="train", device="cpu")
    assert gallery_info(tmp_path / "strict").precision == "float32"
    add_to_gallery(quick, queries[0], label="new", device="cpu")
    assert gallery_info(quick).precision == "bf16"
    assert "made in bf16" not in caplog.text

    monkeypatch.setattr(openvino_runtime, "has_bf16", lambda: False)  # another machine
    assert Gallery(quick).search(queries[0])[0].matches[0].label == "new"
    assert "made in bf16" in caplog.text
    add_to_gallery(quick, queries[1], label="new")
    assert gallery_info(quick).precision == "bf16 and float32"
