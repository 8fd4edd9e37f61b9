import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from scipy import stats

import trunkhub
import trunkhub_eval
from tests.training.toys import TOY, assert_identical, lines_of, toy
from trunkhub import InputError
from trunkhub.importing import downloads
from trunkhub.models.resolver import resolve_model
from trunkhub_export import load_extractor
from trunkhub_train import list_studies, load_recipe, study, train
from trunkhub_train.methods import Batch, Context
from trunkhub_train.methods.supdcl import SupDCL
from trunkhub_train.studies.schema import combinations, load_study
from trunkhub_train.studies.summary import make_cell

RANK = "train/aggregator_rank"
MINE = {
    "recipe": "ce-tiny",
    "overrides": TOY,
    "seeds": [0, 1],
    "train_on": "{data}::classes=0:3",
    "rows": {
        "plain": {"paper": {"top-1": 99.5}},
        "tuned": {"overrides": {"cdl": "uni"}, "tune": {"optimizer.lr": [1e-9, 0.01]}},
    },
    "measures": {
        "top-1": {"protocol": "classify"},
        "all | kNN": {"protocol": "knn", "data": "{data}", "options": {"k": 3}},
    },
    "curves": ["train/nc1"],
    "paper_data": [4, 96],
}


def write(tmp_path, **changes):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(MINE | changes, sort_keys=False))
    return tmp_path / "mine.yaml"


@pytest.mark.slow
def test_a_study_tunes_on_validation_images_pairs_seeds_and_resumes(cli, clothes, tmp_path):
    out = tmp_path / "out"
    summary = study(write(tmp_path), data=clothes, out=out)
    plain, tuned = summary.rows.values()
    scores = {choice["optimizer.lr"]: score for choice, score in tuned.trials["all"]}
    assert tuned.tuned["all"] == {"optimizer.lr": max(scores, key=scores.get)}
    results = [trunkhub.read_result(path) for path in out.glob("results/classify-*")]
    assert (
        sorted(set(result.data.sizes) == {"val"} for result in results) == [False] * 4 + [True] * 2
    )
    held_out = [load_recipe(path).validation.hold_out for path in out.glob("runs/*/recipe.yaml")]
    assert sorted(held_out) == [0, 0, 0, 0, 0.2, 0.2]
    direct = trunkhub_eval.knn(out / tuned.models[1][0], clothes, k=3).metrics["top1"]
    assert tuned.cells["all | kNN"].values[1] == [direct]
    assert plain.cells["top-1"].difference is None
    assert all(Image.open(out / name).width > 300 for name in ("means.png", "training.png"))

    written = {path: path.stat().st_mtime_ns for path in out.glob("r*/**/*.safetensors")}
    again = cli("study", tmp_path / "mine.yaml", "--data", clothes, "--out", out)
    assert again.out == (out / "table.md").read_text() == summary.to_markdown()
    assert "paper 99.5" in again.out
    assert r"all \| kNN" in again.out
    assert written == {path: path.stat().st_mtime_ns for path in out.glob("r*/**/*.safetensors")}
    changed = study(write(tmp_path), ["epochs=2"], data=clothes, out=out, rows=["plain"])
    assert "paper" not in changed.to_markdown()
    assert str(tmp_path) not in (out / "summary.json").read_text()


def test_each_seed_trains_and_is_measured_on_its_own_classes(clothes, tmp_path):
    half = "{data}::class_seed={seed}::classes=%d::2"
    unseen = {"protocol": "knn", "data": half % 1}
    file = write(tmp_path, train_on=half % 0, rows={"ce": {}}, measures={"x": unseen}, curves=[])
    row = study(file, data=clothes, out=tmp_path).rows["ce"]
    trained = []
    for seed, ([model], [value]) in enumerate(zip(row.models, row.cells["x"].values, strict=True)):
        trained.append(set(load_extractor(tmp_path / model).head.classes))
        others = set(trunkhub.open_data(clothes).classes) - trained[seed]
        data = trunkhub.open_data(clothes, classes=others)
        assert trunkhub_eval.knn(tmp_path / model, data).metrics["top1"] == value
    assert trained[0] != trained[1]


def test_a_model_is_measured_at_the_size_that_its_row_names(clothes, tmp_path):
    model = train("ce-tiny", TOY, data=clothes, out=tmp_path / "run")
    rows = {"own": {"model": str(model)}, "larger": {"model": str(model), "image_size": 48}}
    measures = {"top-1": {"protocol": "classify", "data": "{data}"}}
    measures["NC1"] = {"protocol": "geometry", "metric": "nc1"}
    file = write(tmp_path, rows=rows, measures=measures, seeds=[0], curves=[])
    own, larger = study(file, data=clothes, out=tmp_path / "out").rows.values()
    copy = trunkhub.create_model(tmp_path / "out" / larger.models[0][0], pretrained=True)
    assert tuple(copy.pretrained_cfg["input_size"]) == (3, 48, 48)
    assert_identical(copy.state_dict(), trunkhub.create_model(model, pretrained=True).state_dict())
    assert larger.cells["NC1"].mean.value != own.cells["NC1"].mean.value


def test_rows_pair_as_told_and_one_that_diverges_is_missing(clothes, tmp_path):
    lengths = {"vary": {"epochs": [1, 2]}}
    rows = {
        "plain": lengths,
        "wild": {"overrides": {"optimizer.lr": 1e30, "max_bad_steps": 1}},
        "cdl": lengths | {"against": "plain", "overrides": {"cdl": "uni"}},
    }
    file = write(tmp_path, rows=rows, seeds=[0], measures={"top-1": {"protocol": "classify"}})
    for _ in range(2):
        summary = study(file, data=clothes, out=tmp_path / "out")
        assert "| wild | missing |" in summary.to_markdown()
    plain, cdl = (summary.rows[f"{name} epochs=2"].cells["top-1"] for name in ("plain", "cdl"))
    assert cdl.difference.value == pytest.approx(cdl.mean.value - plain.mean.value)
    assert "| cdl epochs=2 (against plain epochs=2) |" in summary.to_markdown()


def test_a_logged_value_is_a_measure_and_a_run_without_it_is_missing(clothes, tmp_path):
    rows = {
        "supdcl": {"recipe": "supdcl-tiny", "overrides": {"method.embedding_size": 2}},
        "ce": {},
    }
    measures = {key: {"protocol": "training", "metric": key} for key in ("loss", RANK)}
    file = write(tmp_path, rows=rows, measures=measures, seeds=[0], curves=[])
    supdcl, ce = study(file, data=clothes, out=tmp_path).rows.values()
    last = lines_of((tmp_path / supdcl.models[0][0]).parent)[-1]
    assert [supdcl.cells[key].mean.value for key in measures] == [last["loss"], 2]
    assert ce.cells[RANK].mean is None


def test_a_catalogs_checkpoint_is_imported_or_skipped_with_the_reason(
    clothes, tmp_path, monkeypatch
):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    url = "https://example.invalid/w.pth"
    entries = {"direct": {"url": url}, "manual": {"url": url, "manual": "sign in"}}
    models = [{"name": f"test_resnet.{k}", "checkpoint": entry} for k, entry in entries.items()]
    (tmp_path / "team.yaml").write_text(yaml.safe_dump({"format": 1, "models": models}))
    monkeypatch.setenv("TRUNKHUB_CATALOG", str(tmp_path / "team.yaml"))
    trunkhub.list_catalog()
    monkeypatch.setattr(downloads, "_fetch", lambda _, to: shutil.copy(tmp_path / "w.pth", to))
    rows = {k: {"model": f"test_resnet.{k}", "paper": {"k": 50}} for k in ("manual", "direct")}
    file = write(tmp_path, rows=rows, measures={"k": {"protocol": "knn"}}, seeds=[0], curves=[])
    summary = study(file, data=clothes, out=tmp_path / "out")
    assert re.search(r"missing, paper 50.*Skipped manual: .*sign in", summary.to_markdown(), re.S)
    by_hand = tmp_path / "out/models/test_resnet.manual"
    trunkhub.import_checkpoint(tmp_path / "w.pth", by_hand, arch="test_resnet")
    manual = study(file, data=clothes, out=tmp_path / "out").rows["manual"]
    expected = trunkhub_eval.knn(by_hand, f"{clothes}::classes=0:3").metrics["top1"]
    assert manual.skipped is None
    assert manual.cells["k"].values == summary.rows["direct"].cells["k"].values == [[expected]]


def test_both_class_losses_of_the_ablation_pull_on_the_features_alike():
    rows, pulls = load_study("supdcl-losses")[0].expanded_rows(), []
    features, labels = torch.randn(256, 512).relu().requires_grad_(), torch.randint(100, (256,))
    sizes = {"num_features": 512, "num_classes": 100, "image_size": 32, "stage_channels": ()}
    context = Context(**sizes, domains=(), autocast=None, backbone=None)
    unused = dict.fromkeys(["logits", "stages", "domains", "epoch", "epochs"])
    for row in (rows["supdcl"], rows["cross-entropy"]):
        method = SupDCL(load_recipe(row.recipe, row.overrides).method, context)
        term = method(Batch(views=(features, features), labels=labels, **unused))["corr"]
        pulls.append(torch.autograd.grad(term, features)[0].norm().item())
    assert pulls[1] / pulls[0] == pytest.approx(1, abs=0.25)


def test_intervals_are_students_and_paired():
    ours, base = (
        np.array([[71.0, 60], [74, 62], [70, 65]]),
        np.array([[70.0, 58], [71, 62], [69, 61]]),
    )
    cell = make_cell(ours.tolist(), base.tolist(), None)
    paired = stats.ttest_rel(ours.mean(axis=1), base.mean(axis=1)).confidence_interval()
    assert cell.difference.interval == pytest.approx(paired)
    alone = stats.ttest_1samp(ours.mean(axis=1), 0).confidence_interval()
    assert cell.mean.interval == pytest.approx(alone)
    assert make_cell([[1.0], [None]], None, None).mean is None
    for same in ([[1.0]], [[1.0], [1.0]]):
        assert make_cell(same, None, None).mean.interval is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": {"a": {}, "b": {"vary": {"epocs": [1]}}}}, "did you mean 'epochs'"),
        ({"rows": {"a": {"image_size": 48}}}, "among its overrides"),
        ({"rows": {"a": {"against": "b"}, "b": {}}}, "no earlier row"),
        ({"recipe": None}, "needs a recipe or a model"),
        ({"measures": {"a": {"protocol": "knn", "options": {"kk": 1}}}}, "knn has no option 'kk'"),
        ({"measures": {"a": {"protocol": "knn", "data": "absent/data"}}}, "does not exist"),
        ({"extend": "mine.yaml"}, "extends itself"),
        ({"format": 2}, "upgrade trunkhub"),
    ],
)
def test_a_faulty_study_is_refused_before_any_training(changes, message, clothes, tmp_path):
    with pytest.raises(InputError, match=message):
        study(write(tmp_path, **changes), data=clothes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", list_studies())
def test_every_row_of_a_bundled_study_is_a_valid_recipe(name):
    declared, _ = load_study(name)
    for row in declared.expanded_rows().values():
        assert set(row.paper) <= set(declared.measures)
        if row.model:
            assert resolve_model(row.model, needs_weights=False).name == row.model
        for choice in combinations(row.tune) if row.recipe else []:
            assert load_recipe(load_recipe(row.recipe, row.overrides), choice).method.name


def toy_data(name, root):
    """Lay the sample's images out with as many classes and such domains as a study names."""
    classes = {"openset-tinyimagenet": 200, "fewshot": 15}.get(name, 10)
    each = {"openset-tinyimagenet": 5, "fewshot": 20}.get(name, 12)
    images = trunkhub.open_data("sample").images
    domains, lines = ("photo", "art_painting", "cartoon", "sketch"), ["path,label,domain"]
    root.mkdir()
    for index in range(classes * each):
        (root / f"{index}.png").write_bytes(images.read(index))
        lines.append(f"{index}.png,{index // each},{domains[index % 4]}")
    (root / "data.csv").write_text("\n".join(lines))
    return root / "data.csv"


@pytest.mark.slow
@pytest.mark.parametrize("name", list_studies())
def test_a_bundled_study_runs_at_toy_size(name, clothes, tmp_path, monkeypatch):
    """Its last row, first fold and every measure, on a toy network."""
    declared, _ = load_study(name)
    small = declared.model_dump(mode="json") | {"folds": dict([*declared.folds.items()][:1])}
    text = json.dumps(small).replace('"solver": "sgd"', '"solver": "sgd", "epochs": 1')
    text = text.replace('"shots"', '"episodes": 2, "shots"').replace("0.02, 0.05, 0.1, ", "")
    for part, classes in (("base", "0:5"), ("val", "5:10"), ("novel", "10:15")):
        text = text.replace(f"classes={part}", f"classes={classes}")
    text = re.sub(r'"data": "(cifar100?|flowers102|grocery)"', '"data": "{data}"', text)
    (tmp_path / "small.yaml").write_text(text)
    (tmp_path / "known").mkdir()
    (tmp_path / "known" / "food101").symlink_to(clothes)
    monkeypatch.setenv("TRUNKHUB_DATA", str(tmp_path / "known"))
    last = [*declared.expanded_rows()][-1]
    summary = study(
        tmp_path / "small.yaml",
        toy(epochs=1) if name == "fewshot" else toy(epochs=1, cdl__gamma=0.1),
        data=toy_data(name, tmp_path / "data"),
        out=tmp_path / "out",
        seeds=[0],
        rows=[last],
    )
    assert summary.rows[last].measures == list(declared.measures)
    assert any(cell.mean for cell in summary.rows[last].cells.values())
