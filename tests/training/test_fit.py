"""`fit` from end to end: its model, its run folder, and data that is not clean."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import trunkhub
import trunkhub_eval as ev
from tests.hub.helpers import edit_weights
from tests.training.toys import finish, start, wait_for
from trunkhub import InputError
from trunkhub_export import embed, export, load_extractor
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.extractors import acceleration
from trunkhub_export.extractors.base import Extractor
from trunkhub_export.extractors.eager import EagerExtractor
from trunkhub_export.extractors.similarity import cosines
from trunkhub_train import fit
from trunkhub_train.fitting import adapters, closing

PLAIN_TIMM = """
import sys, numpy, timm, torch
from PIL import Image

def embed(**options):
    model = timm.create_model("local-dir:" + sys.argv[1], pretrained=True, **options).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(transform(Image.open(sys.argv[2]).convert("RGB"))[None])[0].tolist()

print([embed(), embed(num_classes=0)])
assert "trunkhub" not in sys.modules
"""


@pytest.fixture
def photos(wardrobe, tmp_path):
    return shutil.copytree(wardrobe, tmp_path / "wardrobe")


@pytest.fixture
def quick(model_folder, tmp_path, monkeypatch):
    """`fit` without the export and the report, and with few steps for each adapter."""
    monkeypatch.setattr(closing, "export", lambda *_, **__: None)
    monkeypatch.setattr(closing, "report", lambda *_: None)
    monkeypatch.setattr(adapters, "_STEPS", 5)
    defaults = {"init": model_folder, "time": 0, "favour": "known"}
    return lambda data, out="run", **options: fit(data, tmp_path / out, **defaults | options)


def provenance(folder):
    return json.loads((folder / "config.json").read_text())["trunkhub"]


def test_plain_timm_and_the_export_give_the_adapted_embedding(fitted, wardrobe):
    photo = next(wardrobe.glob("test/bag/*"))
    output = subprocess.check_output([sys.executable, "-c", PLAIN_TIMM, fitted.model, photo])
    adapted, bare = json.loads(output)
    for model in (fitted, fitted.onnx):
        np.testing.assert_allclose(load_extractor(model)(photo)[0], adapted, atol=1e-4)
    np.testing.assert_allclose(
        load_extractor(fitted.run.parent / "start")(photo)[0], bare, atol=1e-5
    )
    assert cosines(np.array([adapted]), np.array([bare])) < 0.9
    card = fitted.card.read_text()
    for words in (
        "`num_classes=0`",
        "| Started from | resnet18.ce",
        "| Licence of that start | mit |",
    ):
        assert words in card
    assert str(fitted.run.parent) not in card + (fitted.model / "config.json").read_text()


def test_the_scores_are_those_of_class_means_and_beat_the_start(fitted, wardrobe):
    model, data = load_extractor(fitted.onnx), trunkhub.open_data(wardrobe)
    train, test = (
        l2_normalize(model([images.image(i) for i in range(len(images))]))
        for images in (data.split("train"), data.split("test"))
    )
    means = l2_normalize(train.reshape(7, 14, -1).mean(axis=1))
    top1 = 100 * np.mean((test @ means.T).argmax(axis=1) == data.split("test").labels)
    assert fitted.test["model"]["top1"] == pytest.approx(top1, abs=100 / 28)  # bf16 may flip one
    assert fitted.test["model"]["map"] > fitted.test["start"]["map"] + 3
    assert (model.head.classes, 0 < model.head.threshold < 1) == (data.classes, True)


def test_the_summary_and_the_report_show_the_candidates(fitted):
    (chosen,) = (each for each in fitted.candidates if each.chosen)
    assert len(fitted.candidates) == 13
    assert [
        chosen.name in line for line in str(fitted).splitlines() if line.endswith("chosen")
    ] == [True]
    assert f"trunkhub predict {fitted.onnx}" in str(fitted)
    assert chosen.name in fitted._repr_html_()
    page = BeautifulSoup(fitted.report.read_text(), "html.parser")
    assert chosen.name in page.select_one("tr.chosen").text
    assert len(page.select(".matrix")) == 2
    assert {len(pair.select("img")) for pair in page.select(".pair")} == {6}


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
    assert (done.code, "classes.safetensors" in done.out) == (0, True)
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
    streamed, stream = [], Extractor.stream
    monkeypatch.setattr(
        Extractor,
        "stream",
        lambda e, images, **k: streamed.append(len(images)) or stream(e, images, **k),
    )
    for file in sorted(clothes.glob("train/bag/*"), key=lambda file: int(file.stem))[-2:]:
        shutil.copy(file, photos / "train/bag")
    second = quick(photos)
    assert streamed in ([8, 2], [8, 8, 2])  # eight images check each precision that the CPU has
    assert provenance(second.model)["data"]["sizes"] == {"train": 100}
    assert provenance(second.run / "model-1") == before


def test_the_better_of_two_starts_wins(quick, model_folder, wardrobe):
    result = quick(wardrobe, init=[model_folder, "resnet18.ce_fashion_mnist"], favour="both")
    assert [c.name for c in result.candidates[:2]] == [
        "resnet18.ce_fashion_mnist, frozen",
        "resnet18.ce_clothes, frozen",
    ]
    assert provenance(result.model)["init"] == "resnet18.ce_fashion_mnist"


def test_an_adapted_start_keeps_its_adapter(quick, fitted, clothes):
    result = quick(clothes, init=fitted)
    again = ev.retrieval(result, clothes).metrics["map"]  # in float32, so not from fit's cache
    assert again == pytest.approx(result.test["model"]["map"], abs=1)
    with pytest.raises(InputError, match="that this run would replace"):
        quick(clothes, init=result)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "cannot read train/bag/x.png"),
        ("train/coat", "is the same as"),
        ("test/bag", "is also held out"),
    ],
)
def test_faults_stop_it_unless_they_are_skipped(target, message, quick, photos, tmp_path):
    if target is None:
        (photos / "train/bag/x.png").write_bytes(b"not an image")
    else:
        shutil.copy(next(photos.glob("train/bag/*")), photos / target / "x.png")
    with pytest.raises(InputError, match=message):
        quick(photos)
    assert not (tmp_path / "run").exists()
    data = provenance(quick(photos, skip_faulty=True).model)["data"]
    assert data["sizes"] == {"train": 97 if target else 98}
    assert "Left out as faulty" in data["notes"][-1]


def test_copies_never_lie_on_both_sides_of_a_sampled_split(quick, photos):
    for file in list(photos.glob("train/*/*")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    result = quick(photos / "train")
    train, test = map(trunkhub.open_data(photos / "train").split, ("train", "test"))
    trained, tested = ({each.read(i) for i in range(len(each))} for each in (train, test))
    assert provenance(result.model)["data"]["sizes"] == {"train": len(train)}
    assert (len(trained | tested), trained & tested, len(tested) > 0) == (98, set(), True)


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
    assert (len(model.head.classes), "n/a" in str(result)) == (len(sizes), True)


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
    assert (done.code, message in done.err, (tmp_path / "run").exists()) == (2, True, False)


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
    assert (done.code, "is not empty" in done.err) == (2, True)


def test_a_budget_that_is_too_small_is_named_and_leaves_a_model(quick, wardrobe, caplog):
    result = quick(wardrobe, time=0.01)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert ["--time is too small" in warning for warning in warnings] == [True, True]
    assert provenance(result.model)["method"] is None


def repeat_six_filters(state):
    """Leave the last stage six distinct channels: no adapter undoes that, but training does."""
    names = ("layer4.0.conv2.weight", "layer4.0.downsample.0.weight")
    return state | {name: state[name][np.arange(32) % 6] for name in names}


@pytest.mark.slow
def test_a_killed_run_has_a_model_and_resumes_to_a_fine_tuned_one(model_folder, tmp_path, cli):
    edit_weights(model_folder, repeat_six_filters)
    run, data = tmp_path / "run", str(tmp_path / "photos")
    for split, count in (("train", 50), ("test", 10)):
        images = trunkhub.open_data("sample").split(split)
        for label in range(10):
            (folder := tmp_path / "photos" / split / str(label)).mkdir(parents=True)
            for row in np.flatnonzero(images.labels == label)[:count]:
                (folder / f"{row}.png").write_bytes(images.read(row))
    arguments = ["fit", data, "--init", str(model_folder), "--out", str(run), "--favour", "known"]
    process = start(arguments)
    wait_for(process, run, "training/final/metrics.jsonl")
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert provenance(run / "model")["method"] is None
    assert len(load_extractor(run).head.classes) == 10
    done = cli(*arguments, "--json")
    result = json.loads(done.out)
    assert "This run is already finished" in done.err  # the trial
    assert provenance(run / "model")["method"] == "ce"
    assert [c["name"].startswith("fine-tuned") for c in result["candidates"] if c["chosen"]] == [
        True
    ]
    assert result["test"]["model"]["map"] > result["test"]["start"]["map"] + 5
    assert sorted(path.name for path in run.glob("[!.]*")) == [
        "fit.json",
        "model",
        "report.html",
        "start",
    ]


@pytest.mark.slow
def test_a_long_extraction_runs_on_a_graph(fitted, wardrobe, tmp_path, monkeypatch):
    monkeypatch.setattr(acceleration, "_LEAST_WORK", 0)
    monkeypatch.setattr(EagerExtractor, "has_bf16", False)
    start = fitted.run.parent / "start"
    result = fit(wardrobe, tmp_path / "run", init=start, time=0, favour="known", device="cpu")
    (file,) = (result.model / "results").glob("classify*")
    assert json.loads(file.read_text())["runtime"] in ("onnx", "openvino")
    assert result.test["model"] == pytest.approx(fitted.test["model"], abs=4)
