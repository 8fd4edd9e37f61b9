"""`train` from end to end, on one process."""

import copy
import json
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import trunkhub
from tests.training.toys import (
    FAULTY,
    assert_identical,
    command,
    final_state,
    lines_of,
    make_trainer,
    toy,
)
from trunkhub import InputError
from trunkhub.data.splits import hold_out
from trunkhub_train import load_recipe, train
from trunkhub_train.engine.monitor import Monitor, sign_of_collapse
from trunkhub_train.engine.trainer import Trainer

WATCHED = toy(epochs=4, validation__hold_out=0.25, log_every=2, trackers=["tensorboard"])


@pytest.fixture(scope="module")
def run(clothes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "my run"
    train("supdcl-tiny", WATCHED, data=clothes, out=folder)
    return folder


def test_plain_timm_loads_the_model_that_validated_best(run, clothes):
    model = timm.create_model(f"local-dir:{run / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = trunkhub.open_data(clothes).split("train")
    images = images.subset(hold_out(images, "val", 0.25))
    batch = torch.stack([transform(images.image(index)) for index in range(len(images))])
    validations = [line for line in lines_of(run) if "val/top1" in line]
    top1 = 100 * (model(batch).argmax(dim=1).numpy() == images.labels).mean()
    assert top1 == pytest.approx(max(line["val/top1"] for line in validations), abs=1e-3)
    assert {line["val/images"] for line in validations} == {24}
    assert torch.equal(trunkhub.create_model(run, pretrained=True).eval()(batch), model(batch))
    assert model.pretrained_cfg["label_names"] == ["bag", "dress", "sneaker", "trouser"]
    assert not model.pretrained_cfg.get("tag")


@pytest.mark.parametrize(("keep", "kept"), [("best", 1), ("last", 2)])
def test_the_weights_of_the_kept_validation_are_released(
    keep, kept, clothes, tmp_path, monkeypatch
):
    seen, scores = [], iter([20.0, 90.0, 50.0])

    def measure(_, model, head):
        seen.append(copy.deepcopy(model.state_dict()))
        return {"val/top1": next(scores)}

    monkeypatch.setattr(Monitor, "measure", measure)
    folder = train(
        "ce-tiny", toy(epochs=3, validation__keep=keep), data=clothes, out=tmp_path / "run"
    )
    assert not torch.equal(seen[1]["fc.weight"], seen[2]["fc.weight"])
    assert_identical(load_file(folder / "model.safetensors"), dict(seen[kept]))


def test_metrics_go_to_the_log_the_picture_and_tensorboard(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    first, *lines = lines_of(run)
    terms = {f"loss/{term}" for term in ("inv", "decorr", "ortho", "corr", "head")}
    watched = {"images_per_second", "data_wait", "train/top1", "val/knn", "val/pc_id", "val/nc1"}
    assert first == {"format": 1}
    assert [line["step"] for line in lines] == [2, 3, 4, 6, 8, 9, 10, 12]
    assert terms | watched <= lines[-1].keys()
    assert lines[-1]["loss"] == pytest.approx(sum(lines[-1][term] for term in terms), rel=1e-4)
    assert Image.open(run / "curves.png").width > 800
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in lines])


@pytest.mark.slow
def test_metrics_go_to_wandb(clothes, tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    train("cdl-tiny", toy(trackers=["wandb"]), data=clothes, out=tmp_path / "run")
    (record,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert str(lines_of(tmp_path / "run")[-1]["loss/cdl"]).encode() in record.read_bytes()


def test_a_missing_tracker_is_named_before_training(clothes, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="pip install wandb"):
        train("ce-tiny", toy(trackers=["wandb"]), data=clothes, out=tmp_path / "run")


def test_fine_tuning_starts_from_the_models_weights_and_publishes_no_path(run, clothes, tmp_path):
    frozen = {"init": run, "optimizer.backbone_lr_scale": 0, "epochs": 1, "method": FAULTY}
    folder = train("ce-finetune", frozen, data=f"{clothes}::classes=bag,dress", out=tmp_path / "b")
    old, new = (trunkhub.create_model(m, pretrained=True) for m in (run, folder))
    assert torch.equal(old.layer4[0].conv1.weight, new.layer4[0].conv1.weight)
    assert new.num_classes == 2
    assert load_recipe(tmp_path / "b" / "recipe.yaml").batch_size == 16
    provenance = json.loads((folder / "config.json").read_text())["trunkhub"]
    assert provenance["init"] == "resnet18.supdcl_clothes"
    assert provenance["command"].endswith("--data clothes::classes=bag,dress --out run")
    for file in folder.iterdir():
        for private in (tmp_path.parent, FAULTY.removesuffix("faulty.py:Faulty")):
            assert str(private).encode() not in file.read_bytes(), file


@pytest.mark.parametrize(
    ("arch", "model_args"),
    [
        ("test_vit", {"patch_size": 8}),
        ("deit_tiny_distilled_patch16_224", {"depth": 1}),
        ("test_convnext", {}),
        pytest.param("convformer_s18", {}, marks=pytest.mark.slow),  # has an MLP head by default
        pytest.param("volo_d1_224", {}, marks=pytest.mark.slow),  # adds a second head's output
        ("mobilenetv3_small_050", {}),
        ("dla46_c", {}),  # classifies with a 1 x 1 convolution
        ("efficientvit_m0", {}),  # with a BatchNorm and a linear layer
    ],
)
def test_other_architectures_release_what_was_trained(arch, model_args, clothes, tmp_path):
    size = 64 if arch == "efficientvit_m0" else 32
    options = toy(arch=arch, model_args=model_args, epochs=1, batch_size=48, image_size=size)
    folder = train("cdl-tiny", options, data=clothes, out=tmp_path)
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    images, state = torch.randn(3, 3, size, size), final_state(tmp_path)
    features = model.forward_head(model.forward_features(images), pre_logits=True).flatten(1)
    weight, bias = (state[f"/trainer/objective/method.head.{key}"] for key in ("weight", "bias"))
    torch.testing.assert_close(model(images), features @ weight.T + bias, rtol=1e-4, atol=1e-4)


def test_the_test_split_is_never_read_and_the_callers_generator_is_kept(clothes, tmp_path):
    data = shutil.copytree(clothes, tmp_path / "data")
    for path in (data / "test").rglob("*.png"):
        path.write_bytes(b"")
    state = torch.get_rng_state()
    train("ce-tiny", toy(max_unreadable=0), data=data, out=tmp_path / "run")
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(key.startswith("val/") for line in lines_of(tmp_path / "run") for key in line)
    assert "train/knn" in lines_of(tmp_path / "run")[-1]


def test_two_images_are_enough(clothes, tmp_path):
    for name in ("bag", "dress"):
        (tmp_path / "data" / name).mkdir(parents=True)
        shutil.copy(next((clothes / "train" / name).iterdir()), tmp_path / "data" / name)
    folder = train("supdcl-tiny", toy(), data=tmp_path / "data", out=tmp_path / "run")
    assert load_recipe(folder / "recipe.yaml").batch_size == 2


def test_unreadable_images_are_skipped_up_to_a_fraction(clothes, tmp_path, caplog):
    data = shutil.copytree(clothes, tmp_path / "data")
    broken = sorted((data / "train" / "bag").iterdir())[:3]
    for path in broken:
        path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match=r"of 96 training images are unreadable.*train/bag/"):
        train("ce-tiny", toy(), data=data, out=tmp_path / "run")
    train("ce-tiny", toy(max_unreadable=0.05), data=data, out=tmp_path / "run")
    assert {"resumed_from": 4} in lines_of(tmp_path / "run")
    assert lines_of(tmp_path / "run")[-1]["unreadable"] == 3
    assert all(path.name in caplog.text for path in broken)


def test_collapsing_features_raise_a_warning_with_a_remedy(clothes, caplog):
    trainer, _ = make_trainer("supdcl-tiny", toy(optimizer="sgd"), clothes)
    Monitor(trainer).measure(*trainer.evaluation_model())
    assert "collapsing" not in caplog.text
    torch.nn.init.zeros_(trainer.encoder.model.bn1.weight)
    Monitor(trainer).measure(*trainer.evaluation_model())
    assert "collapsing" in caplog.text
    assert "use optimizer=adamw" in caplog.text


def test_few_directions_are_a_collapse_only_beside_many_classes():
    features = np.random.default_rng(0).normal(size=(200, 2)) @ np.eye(2, 64)
    assert "2 of 64 directions" in sign_of_collapse(features, classes=50)
    assert sign_of_collapse(features, classes=3) is None


def test_a_dry_run_estimates_and_writes_nothing(cli, clothes, tmp_path):
    outcome = cli(
        *command("supdcl-tiny", toy(epochs=500, workers=1), clothes, tmp_path / "run", "--dry-run")
    )
    assert outcome.code == 0
    assert "2000 of 24 images" in outcome.out
    assert "GiB" in outcome.out
    assert "Expected duration" in outcome.out
    assert re.search(r"Model alone: .* images/s\n +Loader alone: .* images/s", outcome.out)
    assert re.search("Limited by: +the (model|loader)", outcome.out)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("workers", "loading", "whole", "limit"),
    [(0, 3, 8, "model"), (0, 6, 11, "loader"), (2, 6, 5, "model"), (2, 14, 7, "loader")],
)
def test_a_dry_run_tells_the_loader_from_the_model(
    workers, loading, whole, limit, clothes, monkeypatch
):
    """On a made-up clock, where a step takes 5 s and workers take 100 s to start."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)

    def load(batches, steps, workers, dist):
        began = clock.now + 100
        for count, _ in enumerate(steps):
            due = began + loading * (count // workers + 1) if workers else clock.now + loading
            clock.now = max(clock.now, due)
            yield None

    def train_step(trainer, inputs):
        clock.now += 5
        return {"train/top1": torch.zeros(())}

    monkeypatch.setattr("trunkhub_train.engine.dry_run.time", clock)
    monkeypatch.setattr("trunkhub_train.engine.dry_run.load", load)
    monkeypatch.setattr(Trainer, "train_step", train_step)
    found = train("ce-tiny", toy(workers=workers), data=clothes, dry_run=True)
    assert found.model_seconds == 5
    assert found.loader_seconds == loading / (workers or 1)
    assert found.seconds_per_step == whole
    assert found.limited_by == limit


def test_a_full_device_is_reported_with_its_remedy(cli, clothes, tmp_path, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("trunkhub_train.engine.backbone.Encoder.forward", run_out)
    outcome = cli(*command("ce-tiny", toy(), clothes, tmp_path))
    assert outcome.code == 1
    assert "lower micro_batch_size" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["supdcl-tny"], "did you mean 'supdcl-tiny'"),
        (["absent.yaml"], "no such recipe"),
        (["ce-tiny", "epocs=1"], "did you mean 'epochs'"),
        (["ce-tiny", "arch=resnet19"], "unknown model 'resnet19'"),
        (["ce-tiny", "arch=resnet18.a1_in1k"], "init=resnet18.a1_in1k"),
        (["ce-tiny", "init=absent/model"], "does not exist"),
        (["ce-tiny", "model_args.depth=3"], "unexpected keyword argument 'depth'"),
        (["ce-tiny", "model_args.num_classes=3"], "the data and init decide"),
        (["ce-tiny", "arch=vgg11", "image_size=8"], "image_size=8"),
        (["ce-tiny", "micro_batch_size=1"], "too few for BatchNorm"),
        (["ce-tiny", "--nproc", "0"], "nproc must be at least 1"),
        (["ce-tiny", "--data", "absent/photos"], "does not exist"),
        (["ce-tiny", "--out", ""], "name one with --out"),
        (["ce-tiny", "model_args.drop_path_rate=2"], "probability below 1"),
        (["mmd"], "two domains or more"),
    ],
)
def test_bad_input_exits_with_2_and_a_one_line_cause(arguments, message, cli, clothes, tmp_path):
    outcome = cli("--quiet", "train", "--data", clothes, "--out", tmp_path / "run", *arguments)
    assert outcome.code == 2
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", ["ce", "supdcl", "uskd"])
def test_frozen_blocks_keep_their_weights(method, run, clothes, tmp_path):
    changes = {"init": run, "freeze": 0.8, "method": method, "epochs": 1, "batch_size": 24}
    folder = train("ce-finetune", changes, data=clothes, out=tmp_path / "refined")
    before, after = (trunkhub.create_model(one, pretrained=True) for one in (run, folder))
    pairs = zip(before.named_parameters(), after.parameters(), strict=True)
    moved = {name.split(".")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert moved == {"layer4", "fc"}  # four of the stem and the four blocks stay


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_norms_keep_their_statistics_past_a_validation(frozen, run, clothes, tmp_path):
    changes = {"init": run, "freeze_norms": frozen, "epochs": 2, "batch_size": 24}
    changes["validation"] = {"hold_out": 0.25, "every": 1, "release": "last"}
    folder = train("ce-finetune", changes, data=clothes, out=tmp_path / "refined")
    before, after = (trunkhub.create_model(one, pretrained=True) for one in (run, folder))
    assert set(map(torch.equal, before.buffers(), after.buffers())) == {frozen}


def test_a_model_without_blocks_trains_whole(run, clothes, monkeypatch, caplog):
    monkeypatch.delattr(timm.models.ResNet, "group_matcher")
    trainer, _ = make_trainer("ce-finetune", {"init": run}, clothes)
    assert trainer.backbone.model.layer1[0].conv1.weight.requires_grad
    assert "all of it trains" in caplog.text


def test_only_pretrained_weights_can_be_frozen(clothes, tmp_path):
    assert load_recipe(load_recipe("ce-finetune", ["freeze=0.5"]), ["arch=resnet18"]).freeze == 0
    with pytest.raises(InputError, match="keep what init brings"):
        train("ce-tiny", ["freeze=0.5"], data=clothes, out=tmp_path)
