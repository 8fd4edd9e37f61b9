"""One step on one process: batches, replay, optimisers, precision and the scaler."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

import trunkhub
from tests.training.toys import CPU, assert_identical, make_trainer, tensors_of, toy
from trunkhub.core.distributed import DistributedContext
from trunkhub.core.hardware import seed_generators
from trunkhub.models.features import EncoderOutput
from trunkhub_train.engine.batches import epoch_order, load, mix
from trunkhub_train.engine.optimizers import lr_factor, make_optimizer, set_lr
from trunkhub_train.losses import cdl_loss
from trunkhub_train.methods import Phase
from trunkhub_train.recipes.schema import Mixup, Optimizer, Schedule


def gradients(*modules):
    named = (pair for module in modules for pair in module.named_parameters())
    return {name: parameter.grad for name, parameter in named if parameter.grad is not None}


@pytest.mark.parametrize("recipe", ["supdcl-tiny", "uskd", "cdl-tiny"])
def test_micro_batches_equal_one_backward_with_their_graphs_kept(recipe, clothes):
    options = toy(micro_batch_size=7, model_args__drop_path_rate=0.5, model_args__drop_rate=0.2)
    trainer, batches = make_trainer(recipe, options, clothes)
    encoder, objective = copy.deepcopy((trainer.encoder, trainer.objective))
    inputs, outputs = batches[0], []
    trainer.backward(trainer.phases[0], inputs)

    for index, piece in enumerate(inputs.pixels.split(6, dim=1)):
        seed_generators(CPU.device, "dropout", 0, 0, 0, 0, index)
        outputs.append(encoder(piece))
    whole = EncoderOutput.cat(outputs)
    terms, _ = objective(
        Phase("main", objective.method, regularised=True),
        whole,
        inputs.targets,
        0.0,
        0,
    )
    sum(terms.values()).backward()

    expected = gradients(encoder, objective)
    largest = max(grad.abs().max() for grad in expected.values())
    found = gradients(trainer.encoder, trainer.objective)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5 * largest)
    assert_identical(dict(trainer.encoder.named_buffers()), dict(encoder.named_buffers()))
    assert trainer.encoder.model.bn1.num_batches_tracked == 4 * trainer.method.views


def test_views_are_encoded_apart_and_the_online_head_leaves_the_backbone_alone(clothes):
    trainer, batches = make_trainer("supdcl-tiny", toy(), clothes)
    inputs = batches[0]
    outputs = trainer.encoder(inputs.pixels)
    assert_identical(outputs.embeddings[1], trainer.encoder(inputs.pixels[1:]).embeddings[0])
    terms, _ = trainer.objective(trainer.phases[0], outputs, inputs.targets, 0.0, 0)
    terms["head"].backward()
    assert set(gradients(trainer.encoder, trainer.method)) == {"head.weight", "head.bias"}


def test_cdl_over_supdcl_adds_an_attached_head(clothes):
    trainer, batches = make_trainer("supdcl-tiny", toy(cdl="uni", cdl__head_weight=3), clothes)
    inputs = batches[0]
    outputs = trainer.encoder(inputs.pixels)
    terms, _ = trainer.objective(trainer.phases[0], outputs, inputs.targets, 0.0, 0)
    logits, labels = (
        trainer.method.head(torch.cat(outputs.embeddings)),
        inputs.targets[:, 0].repeat(2),
    )
    torch.testing.assert_close(terms["head"], 3 * cross_entropy(logits, labels))
    torch.testing.assert_close(terms["cdl"], 3 * cdl_loss(logits, labels))
    terms["cdl"].backward()
    assert gradients(trainer.encoder)


@pytest.mark.parametrize("kind", ["alpha", "cutmix_alpha"])
def test_mixed_images_train_on_the_soft_labels_of_their_pixels(kind, clothes):
    trainer, batches = make_trainer("cdl-tiny", toy(**{f"mixup__{kind}": 2.0}), clothes)
    plain = make_trainer("cdl-tiny", toy(), clothes)[1]
    for step in range(3):
        inputs, pure = batches[step], plain[step]
        pixels, own = pure.pixels.float(), torch.eye(4)[pure.targets[:, 0]]
        swap = torch.arange(24) ^ 1
        soft = torch.lerp(*torch.eye(4)[inputs.targets[:, :2].T], inputs.mixed)
        differ = (own != own[swap]).any(dim=1)
        share = (soft * own[swap]).sum(dim=1)[differ][0].item()
        assert 0 < share < 1
        if kind == "alpha":
            assert (inputs.pixels - torch.lerp(pixels, pixels[:, swap], share)).abs().max() <= 0.51
        else:
            pasted = (inputs.pixels != pure.pixels).any(dim=(0, 1, 4))
            assert pasted.float().mean() == pytest.approx(share, abs=0.02)
            assert_identical(inputs.pixels[:, :, pasted], pure.pixels[:, swap][:, :, pasted])
        outputs = trainer.encoder(inputs.pixels)
        terms, _ = trainer.objective(trainer.phases[0], outputs, inputs.targets, inputs.mixed, 0)
        logits = trainer.method.head(outputs.embeddings[0])
        cdl = trainer.plan.recipe.cdl.gamma * cdl_loss(logits, soft)
        expected = {"ce": cross_entropy(logits, soft), "cdl": cdl}
        torch.testing.assert_close(terms, expected)


def test_mixing_happens_with_its_probability():
    pixels, random = np.zeros((1, 2, 8, 8, 3), np.uint8), np.random.default_rng(0)
    options = Mixup(alpha=1, probability=0.25)
    shares = [mix(pixels, np.array([1, 0]), options, random)[1] for _ in range(1000)]
    assert np.mean(np.array(shares) > 0) == pytest.approx(0.25, abs=0.04)


def test_a_batch_is_the_same_whatever_the_ranks_and_workers(clothes):
    options = toy(batch_size=21, mixup__alpha=1.0)
    trainer, whole = make_trainer("supdcl-tiny", options, clothes)
    for step, inputs in enumerate(load(whole, range(5), 2, CPU)):
        shards = [
            type(whole)(
                trainer.plan,
                type(trainer.method),
                trainer.backbone.preprocessing,
                DistributedContext(CPU.device, rank, 3),
            )[step]
            for rank in range(3)
        ]
        assert_identical(torch.cat([shard.pixels for shard in shards], dim=1), inputs.pixels)
        assert_identical(torch.cat([shard.targets for shard in shards]), inputs.targets)


def test_order_differs_by_epoch_and_repeats_by_seed(clothes):
    images = trunkhub.open_data(clothes).split("train")
    orders = [epoch_order(images, *key, False).tolist() for key in ((0, 0), (0, 0), (0, 1), (1, 0))]
    assert orders[0] == orders[1] != orders[2] != orders[3] != orders[0]
    assert sorted(orders[0]) == list(range(96))


def test_domains_take_turns_however_small(styles):
    images = trunkhub.open_data(styles).split("train")
    images = images.subset((images.domain_labels != 0) | (np.arange(len(images)) < 12))
    epochs = [images.domain_labels[epoch_order(images, 0, e, True)].tolist() for e in range(6)]
    for domains in epochs:
        assert sorted(domains[:3]) == [0, 1, 2]
        assert domains[3:] == domains[:-3]
    assert len({tuple(domains[:3]) for domains in epochs}) > 1


def test_lars_follows_the_reference_and_moves_a_zero_weight():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).double()
    nn.init.zeros_(model[1].weight)
    options = Optimizer(name="lars", lr=0.2, bias_lr=0.01, lr_batch=256, weight_decay=0.1)
    optimizer = make_optimizer(options, 512, model, [])
    set_lr(optimizer, 0.5)
    expected = [(p.detach().numpy().copy(), np.zeros(p.shape)) for p in model.parameters()]
    for _ in range(3):
        for parameter, (weight, momentum) in zip(model.parameters(), expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            g = parameter.grad.numpy().copy()
            if weight.ndim > 1:
                g += 0.1 * weight
                g *= 0.001 * np.linalg.norm(weight) / np.linalg.norm(g) if weight.any() else 1
            momentum[:] = 0.9 * momentum + g
            weight -= (0.2 if weight.ndim > 1 else 0.01) * momentum
        optimizer.step()
    for parameter, (weight, _) in zip(model.parameters(), expected, strict=True):
        np.testing.assert_allclose(parameter.detach(), weight, rtol=1e-9)
    assert model[1].weight.any()


def test_a_step_equals_torchs_plain_adamw_with_clipping(clothes):
    options = toy(optimizer__clip=0.1, optimizer__backbone_lr_scale=0.5, schedule="constant")
    trainer, batches = make_trainer("ce-tiny", options | {"schedule.warmup_epochs": 0}, clothes)
    encoder, head = copy.deepcopy((trainer.encoder, trainer.method.head))
    settings = trainer.plan.recipe.optimizer
    groups = [
        {
            "params": [p],
            "lr": settings.lr * scale,
            "weight_decay": settings.weight_decay * (p.ndim > 1),
        }
        for module, scale in ((encoder, 0.5), (head, settings.classifier_lr_scale))
        for p in module.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, foreach=False)
    for step in range(2):
        inputs = batches[step]
        trainer.train_step(inputs)
        optimizer.zero_grad()
        cross_entropy(head(encoder(inputs.pixels).embeddings[0]), inputs.targets[:, 0]).backward()
        assert nn.utils.clip_grad_norm_([*encoder.parameters(), *head.parameters()], 0.1) > 0.1
        optimizer.step()
    torch.testing.assert_close(
        trainer.encoder.state_dict(), encoder.state_dict(), rtol=0, atol=2e-4
    )


def test_schedules():
    cosine = Schedule(warmup_epochs=2, min_lr_ratio=0.1)
    rates = [lr_factor(cosine, step, 5, 10) for step in range(50)]
    assert rates[:11] == pytest.approx([*np.arange(1, 11) / 10, 1])
    assert rates[10:] == pytest.approx(0.1 + 0.45 * (1 + np.cos(np.arange(40) * math.pi / 40)))
    steps = Schedule(name="step", milestones=(2, 4), factor=0.2)
    assert [lr_factor(steps, step, 5, 10) for step in (9, 10, 20)] == pytest.approx([1, 0.2, 0.04])
    assert lr_factor(Schedule(warmup_epochs=10), 4, 5, 2) == 1


def test_steps_follow_the_schedule(clothes):
    options = toy(optimizer__lr=0.5, schedule={"name": "cosine", "warmup_epochs": 1})
    trainer, batches = make_trainer("ce-tiny", options, clothes)
    rates = [trainer.train_step(batches[step]) and trainer.lr for step in range(8)]
    falling = 0.25 * (1 + np.cos(np.arange(4) * math.pi / 4))
    assert rates == pytest.approx([0.125, 0.25, 0.375, 0.5, *falling])


def test_each_epoch_augments_anew(clothes):
    _, batches = make_trainer("ce-tiny", toy(batch_size=96, augment={"scale": [0.1, 0.9]}), clothes)
    first, second = ({view.numpy().tobytes() for view in batches[e].pixels[0]} for e in (0, 1))
    assert len(first | second) > 180


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lars"])
def test_a_non_finite_pass_changes_nothing_not_even_as_the_first(optimizer, clothes):
    options = toy(optimizer=optimizer, optimizer__bias_lr=0.001, cdl="self")
    trainer, batches = make_trainer("supdcl-tiny", options, clothes)
    before = copy.deepcopy(tensors_of(trainer.state_dict()))
    with trainer.encoder.model.conv1.register_forward_hook(lambda _, __, out: out * math.nan):
        trainer.train_step(batches[0])
    after = tensors_of(trainer.state_dict())
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"/guard/skipped", "/guard/streak", "/guard/longest_streak"}
    trainer.train_step(batches[1])
    assert all(tensor.isfinite().all() for tensor in tensors_of(trainer.state_dict()).values())
    assert trainer.scaler.streak == 0


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reduced_precision_runs_the_network_only(precision, clothes):
    options = toy(optimizer="sgd", optimizer__lr=1e-3)
    trainer, batches = make_trainer("cdl-tiny", options | {"precision": precision}, clothes)
    full, _ = make_trainer("cdl-tiny", options, clothes)
    seen = []
    trainer.encoder.model.conv1.register_forward_hook(lambda _, __, out: seen.append(out.dtype))
    metrics, expected = trainer.train_step(batches[0]), full.train_step(batches[0])
    assert seen == [{"bf16": torch.bfloat16, "fp16": torch.float16}[precision]]
    torch.testing.assert_close(metrics["loss/cdl"], expected["loss/cdl"], rtol=0.03, atol=0)
    ours, theirs = trainer.method.head.weight.grad, full.method.head.weight.grad
    assert (ours - theirs).norm() < 0.2 * theirs.norm()


def test_float16_lowers_its_scale_until_gradients_fit(clothes):
    trainer, batches = make_trainer("ce-tiny", toy(precision="fp16"), clothes)
    trainer.scaler.scale.fill_(2.0**22)
    while not trainer.scaler.clean:
        trainer.train_step(batches[0])
    assert 0 < trainer.scaler.skipped < 20
    assert trainer.scaler.scale == 2.0 ** (22 - trainer.scaler.skipped)


def test_a_float16_runs_loss_scale_does_not_follow_it_into_another_precision(clothes):
    half, _ = make_trainer("ce-tiny", toy(precision="fp16"), clothes)
    (resumed, batches), (fresh, _) = (make_trainer("ce-tiny", toy(), clothes) for _ in range(2))
    resumed.load_state_dict(half.state_dict())
    for trainer in (resumed, fresh):
        trainer.train_step(batches[0])
    assert_identical(gradients(resumed.encoder), gradients(fresh.encoder))


def test_the_average_trails_the_weights_and_is_what_gets_released(clothes):
    trainer, batches = make_trainer("ce-tiny", toy(ema=0.5), clothes)
    for step in range(4):
        trainer.train_step(batches[step])
    average = trainer.evaluation_model()[0].fc.weight.clone()
    trainer.train_step(batches[4])
    expected = (average + trainer.method.head.weight) / 2
    torch.testing.assert_close(trainer.evaluation_model()[0].fc.weight, expected)


class NoHostReads(TorchDispatchMode):
    """Fails on the operations that would make the host wait for a GPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2")
        if name in ("index", "index_put_"):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("recipe", ["supdcl-tiny", "cdl-tiny", "zipf", "supcon"])
def test_a_step_reads_nothing_back(recipe, clothes):
    options = toy(
        cdl="self", ema=0.9, micro_batch_size=12, optimizer="lars", optimizer__bias_lr=0.01
    )
    trainer, batches = make_trainer(recipe, options | {"optimizer.clip": 1}, clothes)
    inputs = [batches[step] for step in range(4)]
    with NoHostReads():
        metrics = [trainer.train_step(each) for each in inputs]
        with pytest.raises(AssertionError):
            metrics[0]["loss/cdl"].item()


@pytest.mark.slow
def test_a_compiled_backbone_takes_the_same_step(clothes):
    compiled, batches = make_trainer("supdcl-tiny", toy(compile=True), clothes)
    eager, _ = make_trainer("supdcl-tiny", toy(), clothes)
    found, expected = (each.backward(each.phases[0], batches[0]) for each in (compiled, eager))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    ours, theirs = (each.encoder.model.bn1.weight.grad for each in (compiled, eager))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
