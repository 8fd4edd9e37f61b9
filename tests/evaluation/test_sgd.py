"""The augmented SGD probe, against torch's own optimiser and against itself."""

import copy

import numpy as np
import pytest
import torch

from trunkhub import InputError
from trunkhub.core.cache import cache_dir
from trunkhub.core.distributed import DistributedContext
from trunkhub.data import Views
from trunkhub_eval import fewshot, linear
from trunkhub_eval.evaluator import Evaluator
from trunkhub_eval.probes import sgd
from trunkhub_export import load_extractor

# 96 images leave a last batch of one, so that the second of two processes gets none.
OPTIONS = sgd.SgdOptions(epochs=2, lr=0.1, seed=0, batch_size=19)


CPU = DistributedContext(torch.device("cpu"))


def begin(model, data, *, device="cpu", skip=False):
    options = {"split": "test", "batch_size": 64, "out": None}
    return Evaluator(model, data, device=device, skip_unreadable=skip, **options)


def fit(model, data, nproc=1, **options):
    found = sgd.fit_by_sgd(begin(model, data, **options), model, OPTIONS, nproc=nproc)
    return np.c_[found.weight, found.bias]


def test_steps_are_those_of_torchs_sgd_with_a_cosine_schedule(extractor, exported, clothes):
    layer = torch.nn.Linear(24, 4).requires_grad_()
    evaluator = begin(extractor, clothes)
    for parameter in layer.parameters():
        parameter.data.zero_()
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
    rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 12)
    crops = set()
    mean, std = (np.float32(extractor.preprocessing.model_dump()[key]) for key in ("mean", "std"))
    for pixels, labels in [
        b for epoch in (0, 1) for b in sgd._epoch(evaluator, OPTIONS, epoch, CPU)
    ]:
        crops |= {image.tobytes() for image in pixels.numpy()}
        batch = ((pixels.numpy() / np.float32(255) - mean) / std).transpose(0, 3, 1, 2)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            layer(torch.tensor(extractor.run(batch))), labels
        ).backward()
        optimiser.step()
        rates.step()
    expected = np.c_[layer.weight.detach(), layer.bias.detach()]
    assert len(crops) == 2 * 96
    assert fit(extractor, clothes) == pytest.approx(expected, abs=1e-5)
    assert fit(exported, clothes) == pytest.approx(expected, abs=1e-5)


def test_each_epoch_shuffles_anew(extractor, clothes):
    evaluator = begin(extractor, clothes)
    first, second = (
        [label for _, labels in sgd._epoch(evaluator, OPTIONS, epoch, CPU) for label in labels]
        for epoch in (0, 1)
    )
    assert first != second
    assert sorted(first) == sorted(second)


def test_an_interrupted_probe_resumes_to_the_same_weights(extractor, clothes, monkeypatch):
    uninterrupted = fit(extractor, clothes)
    make_batch = Views.__call__
    resumed_epochs = set()

    def interrupt_second_epoch(views, rows, epoch):
        if epoch == 1:
            raise KeyboardInterrupt
        return make_batch(views, rows, epoch)

    def record_epoch(views, rows, epoch):
        resumed_epochs.add(epoch)
        return make_batch(views, rows, epoch)

    monkeypatch.setattr(Views, "__call__", interrupt_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit(extractor, clothes)

    monkeypatch.setattr(Views, "__call__", record_epoch)
    assert np.array_equal(fit(extractor, clothes), uninterrupted)
    assert resumed_epochs == {1}
    assert not list(cache_dir().glob("probes/*/*"))


def test_an_unreadable_test_image_is_found_before_any_epoch(extractor, own_clothes, monkeypatch):
    broken = next((own_clothes / "test/bag").iterdir())
    broken.write_bytes(b"")
    monkeypatch.setattr(Views, "__call__", lambda *_: pytest.fail("an epoch began"))
    with pytest.raises(InputError, match=broken.name):
        linear(extractor, own_clothes, solver="sgd")


def test_an_unreadable_training_image_is_never_replaced(extractor, own_clothes):
    broken = next((own_clothes / "train/bag").iterdir())
    broken.write_bytes(b"")
    with pytest.raises(InputError, match=broken.name):
        linear(extractor, own_clothes, solver="sgd", epochs=1)
    result = linear(extractor, own_clothes, solver="sgd", epochs=1, skip_unreadable=True)
    assert result.data.notes == ("Unreadable training images left out: 1 of 96.",)
    assert result.settings["batch_size"] == 128
    assert result.settings["lr"] == 0.01


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_processes_give_the_weights_of_one(make_model, clothes, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    folder = make_model()
    alone = fit(folder, clothes, device=device)
    assert fit(folder, clothes, 2, device=device) == pytest.approx(alone, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        (linear, {"solver": "sgd", "epochs": 1}),
        (linear, {}),
        (fewshot, {"method": "finetune", "ways": 2, "queries": 2, "episodes": 1}),
    ],
)
def test_a_probe_leaves_the_backbone_untouched(protocol, options, make_model, clothes):
    extractor = load_extractor(make_model())
    before = copy.deepcopy(extractor.module.state_dict())
    protocol(extractor, clothes, **options)
    torch.testing.assert_close(extractor.module.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in extractor.module.modules())
    assert all(parameter.grad is None for parameter in extractor.module.parameters())
