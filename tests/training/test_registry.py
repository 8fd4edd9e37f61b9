"""What every method and every bundled recipe must do. A new one inherits these tests."""

import copy
import io
import json
import math

import numpy as np
import pytest
import torch

import trunkhub
import trunkhub_export
from tests.training.toys import assert_identical, make_trainer, tensors_of, toy
from trunkhub_train import list_recipes, load_recipe, train
from trunkhub_train.methods.registry import METHODS, method_class

pytestmark = pytest.mark.slow


def options(name, **changes):
    small = {"method.gan_width": 4} if method_class(name).sees_images else {}
    return toy(method=name, **changes) | small


def assert_the_backbone_has_gradients(trainer):
    """Weight decay moves weights too, and heads lower a loss alone. Only gradients are proof."""
    trained = {n: p for n, p in trainer.backbone.model.named_parameters() if p.requires_grad}
    assert trained
    assert all(p.grad is not None for p in trained.values())
    assert next(iter(trained.values())).grad.any()


def one_of_each(names, kind):
    """Choose the first name of each kind."""
    return list({kind(name): name for name in reversed(list(names))}.values())


@pytest.mark.parametrize("name", METHODS)
def test_a_method_lowers_its_own_loss(name, styles):
    trainer, batches = make_trainer(
        "ce-tiny", options(name, epochs=10, augment__scale=[0.8, 1]), styles
    )
    judge = copy.deepcopy(trainer.objective)  # tables and schedules as at the start

    def loss():
        judge.method.load_state_dict(dict(trainer.method.named_parameters()), strict=False)
        main = type(judge.main)("judged", judge.method)
        with torch.no_grad():
            steps = (batches[step] for step in range(4))
            terms = [judge(main, trainer.encoder(s.pixels), s.targets, 0.0, 0)[0] for s in steps]
        return sum(sum(each.values()) for each in terms)

    before = loss()
    for step in range(trainer.plan.steps):
        trainer.train_step(batches[step])
    assert trainer.scaler.skipped == 0
    assert loss() < 0.95 * before
    assert_the_backbone_has_gradients(trainer)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_the_backbone(name, styles):
    trainer, batches = make_trainer("ce-tiny", options(name, optimizer__weight_decay=0), styles)
    before = copy.deepcopy(dict(trainer.backbone.model.named_parameters()))
    trainer.train_step(batches[0])
    for key, parameter in trainer.backbone.model.named_parameters():
        assert torch.equal(parameter, before[key]) == key.startswith("fc."), key
    trainer.backward(trainer.phases[0], batches[1])
    assert_the_backbone_has_gradients(trainer)


@pytest.mark.parametrize("cdl", ["none", "self"])
@pytest.mark.parametrize("name", METHODS)
def test_a_method_resumes_exactly(name, cdl, styles):
    settings = options(name, cdl=cdl, ema=0.9, epochs=3, model_args__drop_path_rate=0.2)
    straight, batches = make_trainer("ce-tiny", settings, styles)
    resumed, _ = make_trainer("ce-tiny", settings, styles)
    for step in range(9):
        metrics = straight.train_step(batches[step])
        if step == 5:
            torch.save(straight.state_dict(), saved := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    for step in range(6, 9):
        resumed.train_step(batches[step])
    assert ("loss/cdl" in metrics) == (cdl == "self")
    assert_identical(tensors_of(resumed.state_dict()), tensors_of(straight.state_dict()))


def kind_of_head(name):
    method = method_class(name)
    return method.scoring, getattr(method, "sign", None), method.trains_on_logits


@pytest.mark.parametrize("name", METHODS)
def test_a_method_exports_the_head_that_it_trained(name, styles, tmp_path):
    """Every method's model folder is checked, and one ONNX export for each kind of head."""
    settings = options(name, epochs=1)
    folder = train("ce-tiny", settings, data=styles, out=tmp_path / "run")
    if name in one_of_each(METHODS, kind_of_head):
        trunkhub_export.export(folder, folder := tmp_path / "model.onnx")
    extractor = trunkhub_export.load_extractor(folder)
    trainer, _ = make_trainer("ce-tiny", settings, styles)
    trainer.load_state_dict(torch.load(next(tmp_path.glob("run/checkpoints/*.pt")))["trainer"])

    images = trunkhub.open_data(styles).split("test")
    pixels = extractor.preprocessing([images.image(index) for index in range(8)])
    logits = extractor.run(pixels) @ extractor.head.weight.T + extractor.head.bias
    with torch.no_grad():
        expected = trainer.method.head(
            trainer.encoder.eval().run(torch.from_numpy(pixels)).embeddings[0]
        )
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), expected.softmax(1), atol=1e-4)
    assert extractor.head.scoring == trainer.method.scoring


def what_a_step_uses(name):
    """Recipes that differ only in the rest, or in what the test overrides, take the same steps."""
    rest = {"description", "epochs", "batch_size", "image_size", "validation", "checkpoint_every"}
    options = load_recipe(name).model_dump(mode="json", exclude=rest)
    return json.dumps(options | {"schedule": options["schedule"]["name"]})


@pytest.mark.parametrize("name", one_of_each(list_recipes(), what_a_step_uses))
def test_a_bundled_recipe_runs(name, styles, model_folder):
    """With its own architecture, method and optimiser, on fewer and smaller images."""
    changes = {"batch_size": 4, "image_size": 32, "device": "cpu"}
    if load_recipe(name).init:
        changes["init"] = model_folder
    trainer, batches = make_trainer(name, changes, styles)
    before = trainer.method.head.weight.detach().clone()
    for step in range(3):
        metrics = trainer.train_step(batches[step])
        assert all(math.isfinite(value) for value in metrics.values())
    assert trainer.scaler.skipped == 0
    assert not torch.equal(trainer.method.head.weight, before)
    assert_the_backbone_has_gradients(trainer)
