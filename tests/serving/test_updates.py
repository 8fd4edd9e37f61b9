"""Galleries that are kept up to date: changed files, new names, and replacement while open."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.helpers import noise
from trunkhub import InputError
from trunkhub_serve import (
    Gallery,
    add_to_gallery,
    build_gallery,
    gallery_info,
    load_predictor,
    remove_from_gallery,
    rename_in_gallery,
    search,
)
from trunkhub_serve.gallery import adding
from trunkhub_serve.gallery.paths import shown_path

DATABASE = "gallery.sqlite"


def paths_in(gallery, photos):
    (result,) = search(gallery, photos / "dog/2.png", top=99)
    return sorted(match.path for match in result.matches)


def best_match(gallery, photo):
    match = search(gallery, photo)[0].matches[0]
    return match.path, match.label, round(match.similarity, 4)


@pytest.mark.parametrize("added", ["", "cat", "cat/0.png"])
def test_a_changed_file_replaces_its_row_and_keeps_its_class(added, pets, photos):
    noise(photos / "cat", 1, seed=9)
    change = add_to_gallery(pets, photos / added)
    assert change.added == 1
    assert change.replaced == 1
    assert change.images == 6
    assert best_match(pets, photos / "cat/0.png")[1:] == ("cat", 1)


def test_a_changed_file_of_a_manifest_replaces_its_row(plain_onnx, photos, tmp_path):
    (photos / "list.csv").write_text("path,label\ncat/0.png,cat\ndog/0.png,dog\n")
    build_gallery(plain_onnx, photos / "list.csv", tmp_path / "g")
    noise(photos / "cat", 1, seed=9)
    assert add_to_gallery(tmp_path / "g", photos / "list.csv").images == 2


def test_files_that_swap_their_names_keep_their_rows(pets, photos):
    first, second = photos / "cat/0.png", photos / "cat/1.png"
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert add_to_gallery(pets, photos).images == 6
    assert best_match(pets, first) == ("cat/0.png", "cat", 1)


def test_a_file_that_became_unreadable_keeps_its_row(pets, photos):
    (photos / "cat/0.png").write_bytes(b"damaged")
    assert add_to_gallery(pets, photos, skip_unreadable=True).images == 6


def test_adding_nothing_new_succeeds_and_does_not_touch_the_file(pets, photos, tmp_path, cli):
    (photos / "cat/damaged.jpg").write_bytes(b"no photo")
    (tmp_path / "inbox/cat").mkdir(parents=True)
    before = (pets / DATABASE).stat().st_mtime_ns
    for data in (photos, photos / "cat/damaged.jpg", tmp_path / "inbox"):
        done = cli("gallery", "add", pets, data, "--skip-unreadable")
        assert done.code == 0, done.err
        assert done.out[:7] == "Added 0", done.err
    assert (pets / DATABASE).stat().st_mtime_ns == before


def test_a_build_of_unreadable_images_alone_is_refused(plain_onnx, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"no photo")
    with pytest.raises(InputError, match="none of the images can be read"):
        build_gallery(plain_onnx, tmp_path / "a.jpg", tmp_path / "g", skip_unreadable=True)


def test_a_renamed_class_gives_the_same_scores(pets, photos, cli):
    (before,) = load_predictor(pets)(photos / "cat/0.png")
    assert json.loads(cli("gallery", "rename", pets, "cat", "kitty", "--json").out)["renamed"] == 3
    (after,) = load_predictor(pets)(photos / "cat/0.png")
    assert {each.label: each.score for each in after.top} == {
        each.label.replace("cat", "kitty"): each.score for each in before.top
    }


def test_later_photos_follow_a_class_through_its_renamings(pets, photos):
    rename_in_gallery(pets, "cat", "kitty")
    rename_in_gallery(pets, "kitty", "feline")
    noise(photos / "cat", 4, seed=1)
    add_to_gallery(pets, photos)
    assert gallery_info(pets).classes == {"dog": 3, "feline": 4}


def test_renaming_merges_only_if_asked(pets):
    with pytest.raises(InputError, match="merge=True"):
        rename_in_gallery(pets, "cat", "dog")
    rename_in_gallery(pets, "cat", "dog", merge=True)
    assert gallery_info(pets).classes == {"dog": 6}


def test_absolute_paths_of_a_manifest_are_not_shown(plain_onnx, photos, tmp_path):
    (tmp_path / "lists").mkdir()
    rows = f"path,label\n{photos}/cat/0.png,cat\n{photos}/dog/1.png,hound\n"
    (tmp_path / "lists/a.csv").write_text(rows)
    build_gallery(plain_onnx, tmp_path / "lists/a.csv", tmp_path / "g")
    assert paths_in(tmp_path / "g", photos) == ["1.png", "cat/0.png"]
    assert remove_from_gallery(tmp_path / "g", path="1.png").images == 1


@given(
    st.sampled_from(["/", "C:/", "D:\\", "\\\\nas\\share\\", "../", "a/../../", "~/"]),
    st.lists(st.sampled_from(["alice/", "alice\\", "home/"]), max_size=4),
)
def test_no_folder_outside_the_data_is_shown(start, folders):
    assert shown_path(start + "".join(folders) + "1.jpg", "cat") == "1.jpg"


@pytest.mark.skipif(os.name == "nt", reason="names are Unicode there")
def test_a_name_that_is_not_utf8_is_refused_by_name(pets, photos, tmp_path, cli):
    file = shutil.copy(photos / "cat/0.png", tmp_path / os.fsdecode(b"caf\xe9.png"))
    folder = shutil.copytree(photos / "cat", tmp_path / os.fsdecode(b"\xe9t\xe9"))
    for arguments in (
        ["gallery", "add", pets, file],
        ["gallery", "add", pets, folder],
        ["predict", pets, file, "--out", tmp_path / "out.csv"],
        ["search", pets, file, "--html", tmp_path / "out.html"],
    ):
        done = cli(*arguments)
        assert done.code == 2, done.err
        assert "is not UTF-8; rename it" in done.err, done.err


def copy_over(new, old):
    for file in new.iterdir():
        shutil.copyfile(file, old / file.name)


def rename_files_over(new, old):
    for file in new.iterdir():
        Path(shutil.copy(file, old / ".part")).replace(old / file.name)


def rename_folder(new, old):
    shutil.rmtree(old)
    shutil.copytree(new, old.with_name("next")).rename(old)


def answers(reader, predictor, photo):
    return reader.search(photo).to_dict(thumbnails=True), predictor(photo).to_dict()


@pytest.mark.parametrize("deploy", [copy_over, rename_files_over, rename_folder])
@pytest.mark.parametrize("same_model", [True, False])
def test_an_open_gallery_answers_as_the_one_that_replaced_it(
    deploy, same_model, pets, clothing, plain_onnx, queries, tmp_path
):
    new = clothing
    if same_model:  # and of the same size and revision
        noise(tmp_path / "wild/fox", 3, seed=3)
        noise(tmp_path / "wild/owl", 3, seed=4)
        new = tmp_path / "new"
        build_gallery(plain_onnx, tmp_path / "wild", new)
    opened = Gallery(pets), load_predictor(pets)
    answers(*opened, queries[0])
    deploy(new, pets)
    assert answers(*opened, queries[0]) == answers(Gallery(new), load_predictor(new), queries[0])


def test_a_deleted_gallery_gives_no_answer(pets, queries):
    predictor = load_predictor(pets)
    shutil.rmtree(pets)
    with pytest.raises(InputError, match=r"has lost its gallery\.sqlite"):
        predictor(queries[0])


def test_new_vectors_wait_for_their_model(pets, clothing, queries):
    reader = Gallery(pets)
    reader.search(queries[0])
    shutil.copyfile(clothing / DATABASE, pets / DATABASE)
    with pytest.raises(InputError, match="is not the model that made"):
        reader.search(queries[0])
    shutil.copyfile(clothing / "model.onnx", pets / "model.onnx")
    assert reader.search(queries[0]) == Gallery(clothing).search(queries[0])


def test_embeddings_of_the_old_model_are_refused_by_the_new_gallery(pets, clothing, queries):
    reader, predictor = Gallery(pets), load_predictor(pets)
    embeddings = reader.extractor(queries[0])
    copy_over(clothing, pets)
    for call in (reader.search_embeddings, predictor.from_embeddings):
        with pytest.raises(InputError, match="replaced by one of another model"):
            call(embeddings, [None])


def test_an_add_does_not_write_into_a_gallery_of_another_model(
    pets, clothing, tmp_path, monkeypatch
):
    def extract_while_replaced(*arguments, extract=adding.extract):
        copy_over(clothing, pets)
        return extract(*arguments)

    monkeypatch.setattr(adding, "extract", extract_while_replaced)
    with pytest.raises(InputError, match="replaced meanwhile"):
        add_to_gallery(pets, noise(tmp_path / "more", 1))


@pytest.mark.parametrize("truncates", [True, False], ids=["cp", "in place"])
def test_a_half_copied_gallery_answers_as_a_whole_one_or_not_at_all(
    truncates, pets, plain_onnx, queries, tmp_path
):
    noise(tmp_path / "wild/fox", 3, seed=3)
    noise(tmp_path / "wild/owl", 3, seed=4)
    build_gallery(plain_onnx, tmp_path / "wild", tmp_path / "new")
    reader = Gallery(pets)
    whole = [reader.search(queries[0]), Gallery(tmp_path / "new").search(queries[0])]
    old, new = (pets / DATABASE).read_bytes(), (tmp_path / "new" / DATABASE).read_bytes()
    refused = 0
    for copied in range(0, len(new), 2048 if truncates else 4096):
        (pets / DATABASE).write_bytes(new[:copied] + (b"" if truncates else old[copied:]))
        try:
            assert reader.search(queries[0]) in whole, copied
        except InputError:
            refused += 1
    assert refused
    (pets / DATABASE).write_bytes(new)
    assert reader.search(queries[0]) == whole[1]


def test_a_change_does_not_vouch_for_a_damaged_gallery(pets):
    with closing(sqlite3.connect(pets / DATABASE)) as db, db:
        db.execute("UPDATE images SET path = 'other' WHERE id = 1")
    with pytest.raises(InputError, match="checksum"):
        remove_from_gallery(pets, label="dog")


def test_a_gallery_of_format_1_is_migrated_by_its_first_change(clothing, queries):
    before = Gallery(clothing).search(queries[0], top=12)[0].matches
    add_to_gallery(clothing, queries[0], label="new")
    assert Gallery(clothing).search(queries[0], top=13)[0].matches[1:] == before
