"""Replay, resuming, every protocol and `fit` on a GPU, against the CPU or against themselves."""

import json

import pytest
import torch

import trunkhub
import trunkhub_eval
from tests.conftest import write_toy_transformer
from tests.export.reference import assert_close, in_timm
from tests.training.toys import FAULTY, final_state, make_trainer, toy
from trunkhub.core.distributed import DistributedContext
from trunkhub.core.hardware import resolve_device, without_tf32
from trunkhub_eval.evaluator import VERSIONS
from trunkhub_eval.protocols import transfer
from trunkhub_export import load_extractor
from trunkhub_train import fit, train
from trunkhub_train.engine.batches import load
from trunkhub_train.fitting import budget

pytestmark = pytest.mark.gpu
EPISODE = {"ways": 3, "queries": 3, "episodes": 1}
PROTOCOLS = {name: {} for name in VERSIONS if name in trunkhub_eval.__all__} | {
    "linear sgd": {"solver": "sgd", "epochs": 1},
    "openset": {"known": "bag,dress"},
    "fewshot": EPISODE,
    "fewshot finetune": EPISODE | {"method": "finetune", "inductive": True},
}


def on_device(recipe, data, **changes):
    """Return a trainer on the device that `auto` chooses, and its first epoch."""
    dist = DistributedContext(resolve_device("auto"))
    trainer, batches = make_trainer(recipe, toy(**changes), data, dist)
    return trainer, list(load(batches, range(4), 0, dist))


def test_a_replayed_micro_batch_meets_the_same_dropout(clothes):
    dropout = {"model_args__drop_path_rate": 0.5, "precision": "fp32"}
    trainer, inputs = on_device("supdcl-tiny", clothes, micro_batch_size=12, **dropout)
    passes = []
    trainer.encoder.register_forward_hook(lambda *call: passes.append(call[-1].embeddings[0].cpu()))
    trainer.train_step(inputs[0])
    assert len(passes) == 4
    torch.testing.assert_close(passes[2:], passes[:2], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_step_that_is_not_finite_changes_no_weight(optimizer, clothes, monkeypatch):
    monkeypatch.setenv("FAULT", json.dumps({"steps": [1], "gradient": True}))
    trainer, inputs = on_device("ce-tiny", clothes, method=FAULTY, optimizer=optimizer)
    before = [weight.detach().cpu() for weight in trainer.encoder.parameters()]
    trainer.train_step(inputs[0])
    after = [weight.detach().cpu() for weight in trainer.encoder.parameters()]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.fixture
def full_float32():
    with without_tf32():
        yield


@pytest.mark.usefixtures("full_float32")
@pytest.mark.parametrize("first_device", ["auto", "cpu"])
def test_a_stopped_run_resumes_on_the_gpu(first_device, clothes, tmp_path, monkeypatch):
    options = toy(method=FAULTY, cdl="self", ema=0.9, precision="fp32", device="auto", workers=0)
    options |= {"optimizer": "sgd", "optimizer.lr": 1e-3, "validation.hold_out": 0.0}
    train("ce-tiny", options, data=clothes, out=tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", json.dumps({"steps": [5], "signal": "SIGTERM"}))
        with pytest.raises(trunkhub.TrunkhubError, match="saved at step 5 of 8"):
            train("ce-tiny", options | {"device": first_device}, data=clothes, out=tmp_path / "cut")
    train("ce-tiny", options, data=clothes, out=tmp_path / "cut")
    whole, resumed = (
        {key: t.cpu() for key, t in final_state(tmp_path / run).items() if "/" not in key}
        for run in ("whole", "cut")
    )
    torch.testing.assert_close(resumed, whole, rtol=1e-3, atol=1e-3)  # a GPU sums in any order


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_protocol_scores_as_on_the_cpu(name, model_folder, clothes, monkeypatch):
    monkeypatch.setattr(transfer, "PAPER_PENALTIES", (10.0, 1.0))
    protocol = getattr(trunkhub_eval, name.split()[0])
    expected = protocol(model_folder, clothes, device="cpu", **PROTOCOLS[name]).metrics
    trunkhub.clear_cache()  # of features, which all devices share
    extractor = load_extractor(model_folder)
    assert extractor.provider == "cuda:0"
    found = protocol(extractor, clothes, **PROTOCOLS[name]).metrics
    for key, value in expected.items():
        assert found[key] == (value and pytest.approx(value, rel=0.05, abs=0.01)), key


def test_fit_fine_tunes_and_exports_what_timm_computes(wardrobe, tmp_path, monkeypatch):
    short = budget.Budget(trial_steps=2, final_steps=2, views=2)
    monkeypatch.setattr(budget, "plan_budget", lambda *_: short)
    monkeypatch.setattr(budget, "after_trial", lambda *_: short)
    start = write_toy_transformer(tmp_path / "start")
    result = fit(wardrobe, tmp_path / "run", init=start, favour="known")
    tuned = any("fine-tuned" in candidate.name for candidate in result.candidates)
    assert tuned or "Fine-tuning failed its trial" in result.advice
    photos = sorted(wardrobe.glob("test/*/*.png"))
    assert_close(load_extractor(result.onnx)(photos), in_timm(result.model, photos), 1e-3)
