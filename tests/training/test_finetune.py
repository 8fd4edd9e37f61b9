"""Starting from a pretrained model: defaults, frozen outputs, averaging, and the verdict."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

import trunkhub
import trunkhub_eval
from tests.training.toys import FAULTY, assert_identical, final_state, lines_of, make_trainer
from trunkhub import InputError, TrunkhubError
from trunkhub.core import hardware
from trunkhub.models.config import timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.saving import save_model
from trunkhub_train import load_recipe, train
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.recipes.backbone_defaults import WITH_BATCH_NORM, WITH_LAYER_NORM
from trunkhub_train.recipes.plan import make_plan

BUNDLED = "resnet18.ce_fashion_mnist"
EARLIER_RUN = Path(__file__).parents[1] / "stored" / "finetune-0.1"


@pytest.fixture
def vit(tmp_path):
    arguments = {"img_size": 32, "patch_size": 8, "depth": 6}
    model = timm.create_model("test_vit", num_classes=0, **arguments)
    preprocessing = preprocessing_of(model).model_copy(update={"input_size": (3, 32, 32)})
    config = timm_config(
        model,
        architecture="test_vit",
        model_args=arguments,
        preprocessing=preprocessing,
        label_names=(),
    )
    return save_model(model, tmp_path / "vit", config, name="test_vit.random")


@pytest.fixture(params=["model_folder", "vit"])
def init(request):
    return request.getfixturevalue(request.param)


def settled(data, **changes):
    return make_plan(load_recipe("cdl-finetune", changes), trunkhub.open_data(data), 1)


def test_defaults_go_by_the_kind_of_backbone_and_yield_to_the_user(model_folder, vit, clothes):
    for init, expected in ((model_folder, WITH_BATCH_NORM), (vit, WITH_LAYER_NORM)):
        found = {
            key.removeprefix("optimizer."): v
            for key, v in settled(clothes, init=init).recipe.flat().items()
        }
        assert {key: found[key] for key in expected._fields} == expected._asdict()
    assert settled(clothes, init=vit, freeze=0.1).recipe.freeze == 0.1
    scratch = settled(clothes, arch="test_vit").recipe
    assert scratch.freeze == 0
    assert scratch.init_weight == 0
    assert scratch.optimizer.backbone_lr_scale == 1


def test_each_block_gets_a_fraction_of_the_next_ones_rate(vit, clothes):
    changes = {"optimizer.layer_decay": 0.5, "optimizer.backbone_lr_scale": 0.1, "optimizer.lr": 1}
    trainer, _ = make_trainer("ce-finetune", {"init": vit, "freeze": 0} | changes, clothes)
    peaks = {p: g["peak"] for g in trainer.optimizers[0].param_groups for p in g["params"]}
    model = trainer.backbone.model
    layers = [model.patch_embed.proj, *(block.mlp.fc1 for block in model.blocks)]
    rates = torch.tensor([peaks[layer.weight] for layer in layers])
    assert (rates[:-1] / rates[1:]).tolist() == pytest.approx([0.5] * 6)
    assert peaks[model.norm.weight] == 0.1
    assert peaks[trainer.method.head.weight] == 1


@pytest.mark.parametrize("recipe", ["cdl-finetune", "supdcl-finetune"])
def test_kept_outputs_give_the_steps_of_the_whole_network_on_the_same_views(recipe, init, clothes):
    options = {"init": init, "cached_views": 2, "batch_size": 48, "precision": "fp32"}
    options |= {"optimizer": "sgd", "optimizer.lr": 1e-4, "micro_batch_size": 20}
    cached, batches = make_trainer(recipe, options, clothes)
    whole, _ = make_trainer(recipe, options | {"cached_views": None}, clothes)
    model, images = cached.backbone.model, []
    first = model.get_submodule(model.pretrained_cfg["first_conv"])
    first.register_forward_hook(lambda _, __, out: images.append(len(out)))
    for step in range(8):
        found, expected = (trainer.train_step(batches[step]) for trainer in (cached, whole))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert sum(images) == 2 * 96 * cached.method.views
    torch.testing.assert_close(model.state_dict(), whole.backbone.model.state_dict())
    assert first.weight.grad is None


@pytest.mark.parametrize(
    "changes",
    [
        {"freeze": 0},
        {"freeze_norms": False},
        {"mixup.alpha": 1},
    ],
)
def test_outputs_that_would_change_are_not_kept(changes, model_folder, clothes):
    trainer, batches = make_trainer("ce-finetune", {"init": model_folder} | changes, clothes)
    assert trainer.frozen_cache is None
    assert batches[5 * trainer.plan.steps_per_epoch].keys[0][1] == 5


def test_the_cut_comes_before_any_stochastic_depth(vit, clothes):
    trainer, batches = make_trainer(
        "ce-finetune", {"init": vit, "model_args.drop_path_rate": 0.9}, clothes
    )
    pixels = batches[0].pixels[0]
    assert_identical(trainer.encoder.run_frozen(pixels), trainer.encoder.run_frozen(pixels))


def test_a_run_with_kept_outputs_resumes(init, clothes, tmp_path, monkeypatch):
    options = {"init": init, "method": FAULTY, "epochs": 5, "batch_size": 48, "precision": "fp32"}
    train("ce-finetune", options, data=clothes, out=tmp_path / "straight")
    monkeypatch.setenv("FAULT", json.dumps({"steps": [7], "signal": "SIGTERM"}))
    with pytest.raises(TrunkhubError, match="stopped and saved"):
        train("ce-finetune", options, data=clothes, out=tmp_path / "run")
    monkeypatch.delenv("FAULT")
    train("ce-finetune", options, data=clothes, out=tmp_path / "run")
    found, expected = (final_state(tmp_path / name) for name in ("run", "straight"))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert (
        len({lines_of(tmp_path / name)[-1]["start/train/knn"] for name in ("run", "straight")}) == 1
    )


def test_the_model_is_the_average_that_was_asked_for(vit, clothes, tmp_path):
    def weights(weight):
        options = {"init": vit, "epochs": 1, "init_weight": weight}
        folder = train("ce-finetune", options, data=clothes, out=tmp_path / str(weight))
        return load_file(folder / "model.safetensors")

    start, final, average = load_file(vit / "model.safetensors"), weights(0), weights(0.25)
    assert not torch.equal(start["norm.bias"], final["norm.bias"])
    for name, tensor in average.items():
        torch.testing.assert_close(tensor, 0.25 * start.get(name, final[name]) + 0.75 * final[name])


def test_a_start_that_suits_the_data_counts_more(model_folder, clothes, tmp_path):
    weights = []
    for init in (model_folder, BUNDLED):
        run = tmp_path / str(len(weights))
        folder = train("ce-finetune", {"init": init, "epochs": 1}, data=clothes, out=run)
        found = json.loads((folder / "config.json").read_text())["trunkhub"]["against_init"]
        expected = max(0, (lines_of(run)[-1]["start/train/map"] - 60) / 50)
        assert found["init_weight"] == pytest.approx(min(expected, 0.7), abs=0.006)
        weights.append(found["init_weight"])
    assert weights[0] < 0.3 < weights[1]


@pytest.mark.parametrize(("lr", "worse"), [(1e-9, False), (0.3, True)])
def test_a_run_is_compared_with_its_start(lr, worse, clothes, tmp_path, caplog):
    options = {"init": BUNDLED, "epochs": 1, "freeze": 0, "optimizer.lr": lr, "precision": "fp32"}
    options |= {"validation.hold_out": 0.2, "validation.budget": None, "init_weight": 0}
    folder = train("ce-finetune", options, data=clothes, out=tmp_path / "run")
    found = json.loads((folder / "config.json").read_text())["trunkhub"]["against_init"]
    independent = trunkhub_eval.knn(BUNDLED, clothes, split="val").metrics["top1"]
    assert found["split"] == "val"
    assert found["start"] == pytest.approx(independent)
    assert f"val/knn {found['final']:.1f} (pretrained {found['start']:.1f})" in caplog.text
    warnings = "".join(r.message for r in caplog.records if r.levelname == "WARNING")
    assert ("made the model worse" in warnings) == worse
    assert ("**Warning.** Fine-tuning made" in (folder / "README.md").read_text()) == worse


@pytest.mark.slow
def test_validation_keeps_to_its_budget_and_the_dry_run_counts_it(
    model_folder, tmp_path, monkeypatch
):
    data, encoded, encode = "sample::classes=0:4", [], Monitor.encode
    monkeypatch.setattr(Monitor, "encode", lambda *a: encoded.append(len(a[-1])) or encode(*a))
    options = {"init": model_folder, "epochs": 4, "freeze": 0, "validation.hold_out": 0.05}
    options["init_weight"] = 0  # under `auto`, the estimate counts an average that may not be made
    train("ce-finetune", options, data=data, out=tmp_path / "run")
    trained = 4 * len(settled(data, **options).train)
    assert 0.05 < sum(encoded) / (3 * trained) <= 0.1
    monkeypatch.setattr(Monitor, "seconds_per_image", lambda _: 1.0)
    estimate = train("ce-finetune", options, data=data, dry_run=True)
    assert estimate.validation_seconds == sum(encoded) < estimate.seconds


@pytest.mark.parametrize(
    ("flags", "dtype"), [({"avx2": True}, None), ({"amx_bf16": True}, torch.bfloat16)]
)
def test_auto_is_bf16_only_where_the_cpu_has_it(flags, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert hardware.autocast_dtype("auto", torch.device("cpu")) == dtype


def test_a_run_of_the_first_release_resumes_with_the_recipe_that_it_began_with(
    tmp_path, caplog, monkeypatch
):
    """That release wrote it, with other defaults and in float32, and `expected` is how it ended."""
    monkeypatch.setattr(hardware, "has_native_bf16", lambda: True)
    run = shutil.copytree(EARLIER_RUN / "run", tmp_path / "run")
    stored = EARLIER_RUN.with_name("release-0.1")
    monkeypatch.chdir(stored)
    options = ["init=run/model", "epochs=4", "checkpoint_every=2"]
    with pytest.raises(InputError, match=r"holds a different run .* give .*recipe\.yaml"):
        train("cdl-finetune", options, data="pack", out=run)
    folder = train(run / "recipe.yaml", data="pack", out=run)
    assert "in float32" in caplog.text
    assert "Resuming from step 2" in caplog.text
    found, expected = (
        load_file(f) for f in (folder / "model.safetensors", EARLIER_RUN / "expected.safetensors")
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
