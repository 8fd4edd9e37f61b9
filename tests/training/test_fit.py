"""`fit` from end to end: its model, its run folder, and data that is not clean."""

import hashlib
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import trunkhub
import trunkhub_eval as ev
from tests.data.making import encoded, scene, write
from tests.hub.helpers import edit_weights
from tests.training.toys import finish, start, wait_for
from trunkhub import InputError
from trunkhub.core.hardware import has_native_bf16
from trunkhub.formats.held_out import read_held_out
from trunkhub.formats.split import read_split
from trunkhub_export import embed, export, load_extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_serve import load_predictor
from trunkhub_train import fit
from trunkhub_train.fitting import activations, closing, search
from trunkhub_train.fitting.activations import run_frozen
from trunkhub_train.fitting.backbone import load_backbone
from trunkhub_train.fitting.folder import KEPT_MODELS

BUNDLED = "resnet18.ce_fashion_mnist"
PLAIN_TIMM = """
import sys, timm, torch, transformers
from PIL import Image

folder, image = sys.argv[1], Image.open(sys.argv[2]).convert("RGB")
found = []
for options in ({}, {"num_classes": 0}, {"num_classes": 3}):
    model = timm.create_model("local-dir:" + folder, pretrained=True, **options).eval()
    batch = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)[None]
    pre_logits = model.forward_head(model.forward_features(batch), pre_logits=True)
    found.append(pre_logits if options.get("num_classes") else model(batch))
found.append(transformers.AutoModel.from_pretrained(folder).eval()(batch).pooler_output)
print(torch.cat(found).tolist())
assert "trunkhub" not in sys.modules
"""


@pytest.fixture
def photos(wardrobe, tmp_path):
    return shutil.copytree(wardrobe, tmp_path / "wardrobe")


@pytest.fixture
def quick(model_folder, tmp_path, monkeypatch):
    """`fit` without the export, which takes most of its time."""
    monkeypatch.setattr(closing, "export", lambda *_, **__: None)
    defaults = {"init": model_folder, "time": 0, "favour": "known"}
    return lambda data, out="run", **options: fit(data, tmp_path / out, **defaults | options)


def provenance(folder):
    return json.loads((folder / "config.json").read_text())["trunkhub"]


def sides_of(result, files):
    digests = np.array([hashlib.sha256(file.read_bytes()).digest()[:16] for file in files], "S16")
    return read_split(result.model).look_up(digests)[0].tolist()


def write_garments(root, counts, split="train", skip=0):
    """Write the sample's images: `counts` maps a folder to its classes and how many of each."""
    images = trunkhub.open_data("sample").split(split)
    for folder, (names, count) in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in names.split(","):
            rows = np.flatnonzero(images.labels == images.classes.index(name))
            for row in rows[skip : skip + count]:
                (root / folder / f"{row}.png").write_bytes(images.read(row))
    return root


@pytest.fixture
def clips(tmp_path):
    """24 clips of 5 frames from a drifting camera, in 4 classes that mean nothing."""
    rng = np.random.default_rng(0)
    files = {}
    for clip in range(24):
        view = Image.fromarray(scene(64, 64, clip))
        for frame in range(5):
            left, top = rng.uniform(0, 3, 2)
            image = view.resize((32, 32), box=(left, top, left + 60, top + 60))
            files[f"c{clip % 4}/{rng.integers(10**9)}{clip:02}{frame}.png"] = encoded(image)
    return write(tmp_path / "clips", files)


@pytest.mark.slow
def test_every_way_of_loading_gives_the_exports_embedding(fitted, wardrobe):
    photo = next(wardrobe.glob("test/bag/*"))
    output = subprocess.check_output([sys.executable, "-c", PLAIN_TIMM, fitted.model, photo])
    expected = load_extractor(fitted.onnx)(photo)
    np.testing.assert_allclose(json.loads(output), expected.repeat(4, axis=0), atol=1e-3)


def test_the_embedding_is_not_the_starts(fitted, wardrobe):
    photos = sorted(wardrobe.glob("test/bag/*"))
    start = load_extractor(fitted.run.parent / "start")
    assert cosines(load_extractor(fitted.onnx)(photos), start(photos)).max() < 0.95


def test_the_card_has_the_verdict_and_no_local_path(fitted):
    card = fitted.card.read_text()
    assert f"top-1 {fitted.test['model']['top1']:.1f}%" in card
    assert "always answering" in card
    assert "| Licence of that start | mit |" in card
    assert str(fitted.run.parent) not in card + (fitted.model / "config.json").read_text()


def test_the_scores_are_those_of_the_exported_file(fitted, wardrobe):
    photos = sorted(wardrobe.glob("test/*/*"))
    answers = [each.label for each in load_predictor(fitted.onnx)(photos)]
    truth = [photo.parent.name for photo in photos]
    flip = 100 / 28 if has_native_bf16() else 1e-6
    scores = fitted.test["model"]
    assert scores["top1"] == pytest.approx(100 * accuracy_score(truth, answers), abs=flip)
    assert scores["balanced"] == pytest.approx(
        100 * balanced_accuracy_score(truth, answers), abs=flip
    )
    assert scores["majority"] == pytest.approx(100 / 7, abs=0.01)


def test_it_searches_better_than_its_start(fitted):
    assert fitted.test["model"]["map"] > fitted.test["start"]["map"] + 1


def test_the_summary_opens_with_the_verdict_and_marks_the_choice(fitted):
    (chosen,) = (each for each in fitted.candidates if each.chosen)
    lines = str(fitted).splitlines()
    assert "is clearly better than always answering" in lines[0]
    assert [chosen.name in line for line in lines if line.endswith("chosen")] == [True]
    assert f"trunkhub predict {fitted.onnx}" in lines[-1]
    assert chosen.name in fitted._repr_html_()


def test_the_report_and_the_card_say_how_many_images_chose_the_model(fitted, wardrobe):
    count = len(list(wardrobe.glob("train/*/*")))  # each is held out by one fold
    assert {each.images for each in fitted.candidates} == {count}
    assert f"% of {count} held-out photos" in fitted.report.read_text()
    assert f"In percent on {count} validation images" in fitted.card.read_text()


def test_frames_with_random_labels_score_no_better_than_chance(quick, clips):
    result = quick(clips)
    assert result.test_objects == 4
    assert result.cross_validated["top1"] < 45
    assert "is not clearly better than always answering" in str(result).splitlines()[0]
    assert result.beats_majority is False
    assert not any(row["measured"] for row in result.classes.values())
    assert quick(f"{clips}::group=none", "by file").test["model"]["top1"] > 80


def test_eval_scores_the_stored_split_after_files_are_renamed(quick, photos):
    result = quick(photos / "train")
    for file in list(photos.glob("train/*/*")):
        file.rename(file.with_stem(f"renamed {file.stem}"))
    again = ev.classify(result, photos / "train")
    assert again.data.sizes["test"] == result.test_images
    assert again.metrics["top1"] == pytest.approx(result.test["model"]["top1"], abs=5)


def test_old_photos_keep_their_side_when_photos_are_added(quick, photos):
    old = sorted(photos.glob("train/*/*"))
    before = sides_of(quick(photos / "train"), old)
    for file in photos.glob("test/*/*"):
        shutil.copy(file, photos / "train" / file.parent.name / f"new {file.name}")
    result = quick(photos / "train")
    assert sides_of(result, old) == before
    assert result.test_images == 28


def test_a_stated_split_is_kept_but_its_repeats_are_not_scored(quick, photos):
    original = next(photos.glob("train/bag/*"))
    shutil.copy(original, photos / "test/bag/copy.png")
    Image.open(original).save(photos / "test/bag/again.jpg", quality=95)
    result = quick(photos)
    assert result.test_images == 28
    assert provenance(result.model)["data"]["sizes"] == {"train": 98}
    assert "2 of the 30 held-out images" in provenance(result.model)["data"]["notes"][-1]


def test_a_rare_class_beside_a_large_one_is_not_ruined(quick, tmp_path):
    write_garments(tmp_path / "d/train", {"coat": ("Coat", 150), "pullover": ("Pullover", 6)})
    write_garments(tmp_path / "d/test", {"coat": ("Coat", 60), "pullover": ("Pullover", 5)}, "test")
    result = quick(tmp_path / "d", init=BUNDLED)
    assert result.test["model"]["top1"] >= 88
    assert load_extractor(result).head.threshold > 0.1


def test_a_catch_all_class_is_learnt_better_than_by_its_mean(quick, tmp_path):
    classes = {"sneaker": ("Sneaker", 60), "pullover": ("Pullover", 60)}
    classes["other"] = ("Sandal,Ankle boot,Trouser,Dress,Coat,Bag", 15)
    write_garments(tmp_path / "d/train", classes)
    write_garments(tmp_path / "d/test", classes, skip=100)
    result = quick(tmp_path / "d", init=BUNDLED)
    assert provenance(result.model)["adapter"]["classifier"] != "class means"
    assert result.test["model"]["top1"] >= 94


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "least"), [("preprocess", 0.999), ("fp16", 0.999), ("int8", 0.98)]
)
def test_every_kind_of_onnx_file_keeps_the_adapter(fitted, wardrobe, tmp_path, kind, least):
    model = shutil.copytree(fitted.model, tmp_path / "model")
    export(model, tmp_path / "m.onnx", data=wardrobe, **{kind: True})
    eager, found = load_extractor(model), load_extractor(tmp_path / "m.onnx")
    photos = sorted(wardrobe.glob("test/*/*"))
    assert cosines(eager(photos), found(photos)).mean() > least
    assert found.head.threshold == eager.head.threshold


@pytest.mark.slow
def test_it_is_an_ordinary_model(fitted, wardrobe, tmp_path, cli):
    model = shutil.copytree(fitted.model, tmp_path / "model")
    photos = sorted(wardrobe.glob("test/*/*"))
    expected = (eager := load_extractor(model))(photos)
    for name in ("m.pt", "m.pt2"):
        export(model, tmp_path / name)
        found = load_extractor(tmp_path / name)
        np.testing.assert_allclose(found(photos), expected, atol=1e-4)
        assert found.head.threshold == eager.head.threshold
    export(model, tmp_path / "logits.pt", returns="logits")
    np.testing.assert_allclose(
        load_extractor(tmp_path / "logits.pt")(photos), eager.head(expected), atol=1e-3
    )
    table = pq.read_table(embed(model, wardrobe, tmp_path / "e.parquet", split="test"))
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, atol=1e-4)
    for protocol in (ev.classify, ev.linear, ev.transfer, ev.knn, ev.retrieval, ev.geometry):
        assert protocol(model, wardrobe).model == eager.name
    assert ev.fewshot(model, wardrobe, queries=3, episodes=5, method="finetune").metrics
    assert ev.linear(model, wardrobe, solver="sgd", epochs=1).metrics
    more = shutil.copytree(wardrobe, tmp_path / "more")
    (more / "test/coat").rename(more / "test/cloak")
    assert ev.openset(model, more).metrics["threshold"] == eager.head.threshold
    done = cli("push", model, "me/mine", "--dry-run")
    assert done.code == 0
    assert "classes.safetensors" in done.out
    (model / "classes.safetensors").write_bytes(b"")
    assert "lost or has changed" in cli("eval", "classify", model, "--data", wardrobe).err


def test_test_images_take_no_part_in_the_choice(quick, photos):
    first = quick(photos, "first")
    for file in photos.glob("test/*/*"):
        Image.fromarray(255 - np.asarray(Image.open(file))).save(file)
    second = quick(photos, "second")
    assert first.test != second.test
    assert provenance(first.model) == provenance(second.model)


def test_new_photos_cost_only_themselves_and_the_earlier_model_is_kept(
    quick, photos, clothes, monkeypatch, caplog
):
    first = quick(photos)
    before = provenance(first.model)
    assert quick(photos) == first
    assert "already finished" in caplog.text
    computed = []
    batches_of = activations.batches_of

    def counting(backbone, images, rows):
        computed.append(len(rows))
        return batches_of(backbone, images, rows)

    monkeypatch.setattr(activations, "batches_of", counting)
    for file in sorted(clothes.glob("train/bag/*"), key=lambda file: int(file.stem))[-2:]:
        shutil.copy(file, photos / "train/bag")
    report = first.report.read_text()
    second = quick(photos)
    assert computed == [2]
    assert provenance(second.model)["data"]["sizes"] == {"train": 100}
    assert provenance(second.run / "model-1") == before
    assert (second.run / "report-1.html").read_text() == report


def test_a_whole_number_of_minutes_is_the_same_run(quick, clothes):
    assert quick(clothes, time=0.0) == quick(clothes, time=0)


def test_a_refit_that_fails_leaves_the_earlier_model_in_place(
    fitted, photos, tmp_path, monkeypatch
):
    run = shutil.copytree(fitted.run, tmp_path / "run")
    before = {file: file.read_bytes() for file in (run / "model").rglob("*.*")}
    next(photos.glob("train/bag/*")).unlink()

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(closing, "export", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit(photos, run, init=fitted.run.parent / "start", time=0)
    assert {file: file.read_bytes() for file in (run / "model").rglob("*.*")} == before
    assert (run / "report.html").read_bytes() == fitted.report.read_bytes()


def test_only_the_latest_earlier_models_are_kept(quick, clothes):
    run = quick(clothes).run
    for number in range(1, KEPT_MODELS + 1):
        shutil.copytree(run / "model", run / f"model-{number}")
    quick(clothes, favour="both")
    kept = sorted(int(folder.name.partition("-")[2]) for folder in run.glob("model-*"))
    assert kept == list(range(2, KEPT_MODELS + 2))


def test_the_better_of_two_starts_wins(quick, model_folder, wardrobe):
    result = quick(wardrobe, init=[model_folder, "resnet18.ce_fashion_mnist"], favour="both")
    assert [c.name for c in result.candidates[:2]] == [
        "resnet18.ce_fashion_mnist, frozen",
        "resnet18.ce_clothes, frozen",
    ]
    assert provenance(result.model)["init"] == "resnet18.ce_fashion_mnist"


def test_a_fitted_model_is_a_start_too(quick, fitted, clothes):
    result = quick(clothes, init=fitted)
    trunkhub.clear_cache()
    again = ev.retrieval(result, clothes).metrics["map"]
    assert again == pytest.approx(result.test["model"]["map"], abs=1)
    with pytest.raises(InputError, match="that this run would replace"):
        quick(clothes, init=result)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "cannot read train/bag/x.png"),
        ("train/coat", "is the same as"),
        ("train/bagg", "may mean the class 'bag'"),
        ("train/bga", "may mean the class 'bag'"),
    ],
)
def test_faults_stop_it_unless_they_are_skipped(target, message, quick, photos, tmp_path):
    if target is None:
        (photos / "train/bag/x.png").write_bytes(b"not an image")
    else:
        (photos / target).mkdir(exist_ok=True)
        place = shutil.move if "may mean" in message else shutil.copy
        place(next(photos.glob("train/bag/*")), photos / target / "x.png")
    with pytest.raises(InputError, match=message):
        quick(photos)
    assert not (tmp_path / "run").exists()
    data = provenance(quick(photos, skip_faulty=True).model)["data"]
    assert data["sizes"] == {"train": 97 if target else 98}
    assert "Left out as faulty" in data["notes"][-1]


@pytest.mark.parametrize("sizes", [(1, 1), (14, 1), (14, 14), (14, 2, 1, 1, 1, 1, 1)], ids=str)
def test_few_classes_and_few_images_give_a_sound_model(sizes, quick, wardrobe, tmp_path):
    for folder, size in zip(sorted(wardrobe.glob("train/*")), sizes, strict=False):
        (tmp_path / "few" / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:size]:
            shutil.copy(file, tmp_path / "few" / folder.name)
    result = quick(tmp_path / "few", favour="both")
    model = load_extractor(result)
    lone = sorted((tmp_path / "few").glob("*/*"))[-1:] * (sizes[-1] == 1)
    assert model.head(model(lone)).argmax(axis=1).tolist() == [len(sizes) - 1] * len(lone)
    assert len(model.head.classes) == len(sizes)
    assert "n/a" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--time", "-1"], "number of minutes"),
        (["--time", "nan"], "number of minutes"),
        (["--init", "resnet19"], "unknown model"),
    ],
)
def test_bad_options(arguments, message, cli, wardrobe, tmp_path):
    done = cli("fit", wardrobe, "--out", tmp_path / "run", *arguments)
    assert done.code == 2
    assert message in done.err
    assert not (tmp_path / "run").exists()


def test_too_few_classes_to_favour_new_ones_keep_the_model_frozen(quick, clothes, caplog):
    result = quick(clothes, favour="new")
    assert [each.chosen for each in result.candidates].index(True) == 0
    assert "so the model stays frozen" in caplog.text


def test_a_finished_run_writes_again_what_was_removed(fitted, wardrobe, tmp_path):
    run = shutil.copytree(fitted.run, tmp_path / "run")
    files = [
        run / file.relative_to(fitted.run) for file in (fitted.onnx, fitted.card, fitted.report)
    ]
    for file in files:
        file.unlink()
    again = fit(wardrobe, run, init=fitted.run.parent / "start", time=0, favour="known")
    assert again.seconds == fitted.seconds
    assert all(file.stat().st_size for file in files)


def test_another_folder_is_refused(cli, photos):
    done = cli("fit", photos, "--out", photos)
    assert done.code == 2
    assert "is not empty" in done.err


def test_a_budget_that_is_too_small_is_named_and_leaves_a_model(quick, wardrobe, caplog):
    result = quick(wardrobe, time=0.01)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert ["`time` is too small" in warning for warning in warnings] == [True, True]
    assert provenance(result.model)["method"] is None


def repeat_six_filters(state):
    """Leave the last stage six distinct channels: no adapter undoes that, but training does."""
    names = ("layer4.0.conv2.weight", "layer4.0.downsample.0.weight")
    return state | {name: state[name][np.arange(32) % 6] for name in names}


@pytest.fixture
def ten_classes(tmp_path):
    for split, count in (("train", 50), ("test", 10)):
        images = trunkhub.open_data("sample").split(split)
        for label in range(10):
            folder = tmp_path / "photos" / split / str(label)
            folder.mkdir(parents=True)
            for row in np.flatnonzero(images.labels == label)[:count]:
                (folder / f"{row}.png").write_bytes(images.read(row))
    return tmp_path / "photos"


@pytest.mark.slow
def test_a_trial_that_gains_but_trails_gets_the_remaining_time(
    model_folder, ten_classes, tmp_path, monkeypatch, caplog
):
    edit_weights(model_folder, repeat_six_filters)
    verdicts = [lambda *_: None, search.choose_tuned]  # The frozen candidate wins the first round.
    monkeypatch.setattr(search, "choose_tuned", lambda *args: verdicts.pop(0)(*args))
    result = fit(ten_classes, tmp_path / "run", init=model_folder, favour="known")
    assert "its trial gets the remaining time" in caplog.text
    assert "mAP by +" in result.advice
    (count,) = {each.images for each in result.candidates}
    assert count == pytest.approx(500 / 4, abs=10)  # one fold of four
    assert provenance(result.model)["method"] == "ce"
    assert result.test["model"]["map"] > result.test["start"]["map"] + 5


@pytest.mark.slow
def test_more_time_is_not_advised_after_a_longer_trial_that_gained_nothing(
    model_folder, ten_classes, tmp_path, monkeypatch
):
    edit_weights(model_folder, repeat_six_filters)
    monkeypatch.setattr(search, "choose_tuned", lambda *_: None)
    train = search.Tuner.train

    def train_first_part_only(tuner, rows, steps, checkpoint, **options):
        if checkpoint.name == "trial.pt":
            train(tuner, rows, steps, checkpoint, **options)

    monkeypatch.setattr(search.Tuner, "train", train_first_part_only)
    result = fit(ten_classes, tmp_path / "run", init=model_folder, favour="known")
    assert "More time is unlikely to help" in result.advice
    assert provenance(result.model)["method"] is None


@pytest.mark.slow
def test_a_killed_run_has_a_model_and_resumes_to_a_fine_tuned_one(
    model_folder, ten_classes, tmp_path, cli
):
    edit_weights(model_folder, repeat_six_filters)
    run = tmp_path / "run"
    data = str(ten_classes)
    arguments = ["fit", data, "--init", str(model_folder), "--out", str(run), "--favour", "known"]
    process = start(arguments)
    wait_for(process, run, "training/trial.pt")
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert provenance(run / "model")["method"] is None
    assert len(load_extractor(run).head.classes) == 10
    done = cli(*arguments, "--json")
    assert done.code == 0, done.err
    result = json.loads(done.out)
    assert "Fine-tuning for" not in done.err  # the budget is the killed run's
    assert provenance(run / "model")["method"] == "ce"
    assert ["fine-tuned" in c["name"] for c in result["candidates"] if c["chosen"]] == [True]
    assert result["test"]["model"]["map"] > result["test"]["start"]["map"] + 5
    assert sorted(path.name for path in run.glob("[!.]*")) == [
        "fit.json",
        "model",
        "report.html",
        "start",
    ]


def test_the_frozen_blocks_output_comes_back_from_the_cache_as_it_was(model_folder, clothes):
    images = trunkhub.open_data(clothes).split("test")
    backbone = load_backbone(model_folder, images, size=None, crop_mode="squash", device="cpu")
    computed = run_frozen(backbone, images, keep_trunk=True).trunk
    cached = run_frozen(backbone, images, keep_trunk=True).trunk
    rows = np.arange(len(images))
    assert cached.take(rows, backbone.device).equal(computed.take(rows, backbone.device))


def test_a_class_that_a_spreadsheet_has_renamed_is_refused(quick, photos):
    for split in ("train", "test"):
        (photos / split / "bag").rename(photos / split / "007")
    quick(photos)
    for split in ("train", "test"):
        (photos / split / "007").rename(photos / split / "7")
    with pytest.raises(InputError, match="the class '007', but the data calls it '7'"):
        quick(photos)


@pytest.mark.slow
def test_a_model_that_trains_on_after_its_trial_is_as_sure_as_it_is_right(
    model_folder, ten_classes, tmp_path
):
    edit_weights(model_folder, repeat_six_filters)
    result = fit(ten_classes, tmp_path / "run", init=model_folder, favour="known")
    assert provenance(result.model)["method"] == "ce"
    test = read_held_out(result.model, "run").of_role("test")
    accuracy = np.mean(test.probabilities.argmax(axis=1) == test.labels)
    assert test.probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.15)
