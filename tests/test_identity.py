"""No stale number: whatever changes in a model or an image, no earlier answer stands in."""

import itertools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from PIL import Image
from safetensors.numpy import load_file, save_file

import trunkhub
import trunkhub_eval as ev
from trunkhub import InputError, open_data
from trunkhub.data import digests
from trunkhub.data.sources.readers import FileReader
from trunkhub.formats.model_folder import config_hash
from trunkhub.formats.results import store_result
from trunkhub_eval import evaluator
from trunkhub_export import embed, export, load_extractor
from trunkhub_export.embedding import parts
from trunkhub_export.running.cache import extract
from trunkhub_train import study, train

QUICK = {"epochs": 1, "workers": 0, "validation.hold_out": 0}


@pytest.fixture
def photos(clothes, tmp_path):
    """Class folders without splits."""
    return shutil.copytree(clothes / "train", tmp_path / "photos")


@pytest.fixture
def settle(monkeypatch):
    """Let files count as settled within a tick of the clock, and return the call that waits."""
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", 0.02)
    return lambda: time.sleep(0.03)


def variant_of(folder, to, **changes):
    shutil.copytree(folder, to)
    config = json.loads((to / "config.json").read_text())
    for key, value in changes.items():
        (config["pretrained_cfg"] if key in config["pretrained_cfg"] else config["model_args"])[
            key
        ] = value
    (to / "config.json").write_text(json.dumps(config))
    return to


def blank(file):
    Image.new("L", (28, 28)).save(file)


def test_a_file_is_read_once_and_again_after_any_edit(photos, settle, monkeypatch):
    settle()
    images, reads, read = open_data(photos).images, [], FileReader.read
    before = images.digests()
    monkeypatch.setattr(FileReader, "read", lambda *a: reads.append(a[1]) or read(*a))
    file = photos / images.path(7)
    status = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and time
    settle()
    assert np.flatnonzero(images.digests() != before).tolist() == [7]
    assert reads == [7]


def test_a_fingerprint_covers_every_image_of_a_large_set(clothes, tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(600):
        shutil.copy(next(clothes.rglob("*.png")), tmp_path / "a" / f"{number:03}.png")
    images = open_data(tmp_path).images
    before = images.fingerprint
    blank(tmp_path / "a" / "001.png")
    assert images.fingerprint != before


@pytest.mark.parametrize("change", [{"input_size": [3, 64, 64]}, {"act_layer": "silu"}])
def test_the_same_weights_under_another_config_are_another_model(
    change, model_folder, clothes, tmp_path
):
    other = variant_of(model_folder, tmp_path / "other", **change)
    results = [ev.retrieval(model, clothes) for model in (model_folder, other)]
    assert results[0].key != results[1].key
    assert results[0].metrics["map"] != results[1].metrics["map"]
    page = ev.report([model_folder, other], tmp_path / "r.html", images=False).read_text("utf-8")
    assert all(f"{result.metrics['map']:.2f}" in page for result in results)
    export(other, tmp_path / "other.pt")
    knn = ev.knn(tmp_path / "other.pt", clothes)
    for folder in (model_folder, other):
        store_result(knn, folder)
    assert "| knn" not in trunkhub.write_card(model_folder).read_text("utf-8")
    assert "| knn" in trunkhub.write_card(other).read_text("utf-8")


def test_a_study_tells_resized_copies_apart_and_notices_edits(model_folder, photos, tmp_path):
    models = {"a": variant_of(model_folder, tmp_path / "a", std=[4, 4, 4]), "b": model_folder}
    rows = {name: {"model": str(path), "image_size": 40} for name, path in models.items()}
    measures = {"map": {"protocol": "retrieval", "metric": "map"}}
    file = tmp_path / "study.yaml"
    file.write_text(
        json.dumps({"recipe": "ce-tiny", "seeds": [0], "rows": rows, "measures": measures})
    )
    for _ in range(2):
        found = study(file, data=photos, out=tmp_path / "out").rows
        for name, model in models.items():
            true = ev.retrieval(model, photos, image_size=40).metrics["map"]
            assert found[name].cells["map"].mean.value == pytest.approx(true, abs=0.01)
        blank(photos / open_data(photos).split("test").path(1))


def test_a_run_is_not_finished_once_its_start_or_method_has_changed(model_folder, photos, tmp_path):
    method = tmp_path / "mine.py"
    method.write_text(
        "from trunkhub_train.methods.ce import CrossEntropy\nclass Mine(CrossEntropy): ...\n"
    )
    options = QUICK | {"init": str(model_folder), "method": f"{method}:Mine"}

    def run():
        return train("ce-finetune", options, data=photos, out=tmp_path / "run")

    assert run() == run()
    other = variant_of(model_folder, tmp_path / "other", std=[4, 4, 4])
    shutil.copy(other / "config.json", model_folder)
    with pytest.raises(InputError, match="the start model has changed"):
        run()
    method.write_text(method.read_text() + "Mine.views = 1\n")
    with pytest.raises(InputError, match="the method's file has changed"):
        run()


def test_corrected_labels_replace_the_result_on_the_card(model_folder, photos, tmp_path):
    def rows():
        lines = trunkhub.write_card(model_folder).read_text("utf-8").splitlines()
        return [line.split(" | ") for line in lines if line.startswith("| knn")]

    old = ev.knn(model_folder, photos)
    next((photos / "bag").iterdir()).rename(photos / "dress" / "moved.png")
    new = ev.knn(model_folder, photos)
    (row,) = rows()
    assert f"**{new.metrics['top1']:.2f}**" in row[3]
    assert [*map(trunkhub.read_result, model_folder.glob("results/superseded/*"))] == [old]
    namesake = shutil.copytree(photos, tmp_path / "elsewhere" / "photos")
    blank(next((namesake / "bag").iterdir()))
    ev.knn(model_folder, namesake)
    assert len({row[1] for row in rows()}) == 2


def test_changed_data_retires_all_its_results_and_unchanged_data_none(model_folder, photos):
    def current():
        return {trunkhub.read_result(path).key for path in model_folder.glob("results/*.json")}

    first = [ev.openset(model_folder, photos, known=known) for known in ("0,1", "1,2")]
    first.append(ev.retrieval(model_folder, photos))
    assert current() == {result.key for result in first}
    blank(photos / open_data(photos).split("test").path(0))
    assert {ev.knn(model_folder, photos).key} == current()


def test_an_edit_during_an_evaluation_stores_no_result(model_folder, photos, monkeypatch):
    def extract_then_edit(extractor, images, **options):
        features = extract(extractor, images, **options)
        blank(photos / images.path(0))
        return features

    monkeypatch.setattr(evaluator, "extract", extract_then_edit)
    with pytest.raises(InputError, match="changed meanwhile"):
        ev.knn(model_folder, photos)
    assert not list(model_folder.glob("results/*"))


def test_swapped_class_names_make_another_model(model_folder):
    hashes = set()
    for names in ("ab", "ba"):
        config = json.loads((model_folder / "config.json").read_text())
        hashes.add(config_hash(config | {"label_names": list(names)}))
    assert len(hashes) == 2


def test_trained_images_leave_a_sampled_test_split(photos, tmp_path):
    model = train("ce-tiny", QUICK, data=photos, out=tmp_path / "run")
    fitted = open_data(photos).split("train")
    trained = set(map(fitted.read, range(len(fitted))))
    assert "trained_on" not in ev.classify(model, photos).details
    for file in list(photos.rglob("*.png")):
        file.rename(file.with_name(f"img_{file.name}"))
    test = open_data(photos).split("test")
    leaked = sum(test.read(row) in trained for row in range(len(test)))
    export(model, tmp_path / "far.pt")
    heir = train(
        "ce-finetune",
        QUICK | {"init": str(model)},
        data="sample::classes=0,2",
        out=tmp_path / "heir",
    )
    for each in (model, tmp_path / "far.pt", heir):
        result = ev.knn(each, photos)
        assert result.details["trained_on"] == leaked
        assert result.data.sizes["test"] == 20 - leaked
    assert f"trained on {leaked} of the 20" in trunkhub.write_card(model).read_text("utf-8")


def test_a_model_that_trained_on_everything_has_no_test_score(photos, clothes, tmp_path, caplog):
    model = train("ce-tiny", QUICK, data=f"{photos}::test_size=0", out=tmp_path / "run")
    with pytest.raises(InputError, match="trained on all 20 test images"):
        ev.classify(model, photos)
    given = shutil.copytree(clothes, tmp_path / "given")
    shutil.copy(next((photos / "bag").iterdir()), given / "test" / "bag" / "copy.png")
    result = ev.classify(model, given)
    assert result.details["trained_on"] == 1
    assert result.data.sizes["test"] == 32
    assert "trained on 1 of the 33 test images, which are left out" in caplog.text


@pytest.mark.parametrize("option", ["test_size=0", "test_size=0.5", "split_seed=1"])
def test_a_split_option_without_effect_is_refused(option, photos, clothes, tmp_path):
    for source in (clothes, trunkhub.data.pack_data(photos, tmp_path / "pack")):
        with pytest.raises(InputError, match="cannot take effect"):
            open_data(f"{source}::{option}")


@pytest.mark.parametrize("splits", ["stated", "sampled"])
def test_beside_a_test_domain_the_test_size_is_that_of_validation(splits, caplog, tmp_path):
    for number, (split, domain) in enumerate(itertools.product(["train", "test"] * 10, "ab")):
        (folder := tmp_path / split / domain / "shirt").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(folder / f"{number}.png")
    options = f"folders=split/domain/class::splits={splits}::test_domain=a::test_size=0.1"
    found = len(open_data(f"{tmp_path}::{options}").split("val")), "cannot take" in caplog.text
    assert found == {"stated": (10, True), "sampled": (2, False)}[splits]


@pytest.mark.slow
def test_a_warm_cache_gives_a_cold_ones_answer(
    clothes, model_folder, tmp_path, settle, monkeypatch
):
    pictures = [file.read_bytes() for file in sorted(clothes.rglob("*.png"))]
    monkeypatch.setattr(parts, "PART_SIZE", 4)
    pick, picture = st.integers(0, 99), st.sampled_from(pictures)
    weights = load_file(model_folder / "model.safetensors")

    class Project(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.root = Path(tempfile.mkdtemp(dir=tmp_path))
            self.names = (f"{number}.png" for number in itertools.count())
            self.model = shutil.copytree(model_folder, self.root / "model")
            self.data, self.extractor = self.root / "photos", load_extractor(self.model)
            for number in range(14):
                self.add(pictures[9 * number], "ab"[number % 2])

        def file(self, number):
            files = sorted(self.data.rglob("*.png"))
            return files[number % len(files)]

        @rule(contents=picture, label=st.sampled_from("ab"))
        def add(self, contents, label):
            (self.data / label).mkdir(parents=True, exist_ok=True)
            (self.data / label / next(self.names)).write_bytes(contents)

        @rule(number=pick, contents=picture)
        def edit(self, number, contents):
            self.file(number).write_bytes(contents)

        @rule(number=pick, to=st.sampled_from(["a", "b", None]))
        def rename_relabel_or_remove(self, number, to):
            if len(list((file := self.file(number)).parent.iterdir())) > 3:
                file.rename(self.data / to / next(self.names)) if to else file.unlink()

        @rule(seed=pick)
        def retrain(self, seed):
            noise = np.random.default_rng(seed).normal(1, 0.5, weights["conv1.weight"].shape)
            changed = weights | {"conv1.weight": (noise * weights["conv1.weight"]).astype("f4")}
            save_file(changed, self.model / "model.safetensors")
            config = json.loads((self.model / "config.json").read_text())
            (self.model / "config.json").write_text(json.dumps(config | {"trunkhub": None}))
            self.extractor = load_extractor(self.model)

        @rule(number=pick, contents=picture)
        def interrupt_and_edit(self, number, contents):
            last = (file := self.file(-1)).read_bytes()
            file.write_bytes(b"broken")
            with pytest.raises(trunkhub.UnreadableImageError):
                embed(
                    self.extractor, self.data, self.root / "warm.npy", batch_size=2, overwrite=True
                )
            file.write_bytes(last)
            self.edit(number, contents)

        def answers(self, cache):
            monkeypatch.setenv("TRUNKHUB_CACHE", str(self.root / cache))
            out = embed(self.extractor, self.data, self.root / f"{cache}.npy", overwrite=True)
            result = ev.geometry(self.extractor, self.data, split="all", out=self.root / "r.json")
            return np.load(out), result

        @invariant()
        def agrees(self):
            settle()
            shutil.rmtree(self.root / "cold", ignore_errors=True)
            (cold, expected), (warm, found) = self.answers("cold"), self.answers("warm")
            assert warm == pytest.approx(cold, abs=1e-4)
            assert found.key == expected.key
            assert found.metrics["nc1"] == pytest.approx(expected.metrics["nc1"], rel=1e-3)

    run_state_machine_as_test(Project, settings=settings(max_examples=5, stateful_step_count=10))
