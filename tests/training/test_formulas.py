"""Each method's loss against its formula, written image by image, or against another library."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import rankdata
from timm.loss import AsymmetricLossSingleLabel, LabelSmoothingCrossEntropy
from torch import nn
from torch.nn.functional import binary_cross_entropy, cross_entropy, interpolate

from trunkhub_train import losses
from trunkhub_train.methods import Batch, ClassMeans, Context
from trunkhub_train.methods.cdl import CdlOptions
from trunkhub_train.methods.registry import method_class

B, D, K = 12, 6, 5


def build(name, epoch=3, **options):
    backbone = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3 * 32 * 32, D))
    context = Context(
        num_features=D,
        num_classes=K,
        domains=(0, 2, 3),
        image_size=32,
        stage_channels=(3, 4, D)[3 - method_class(name).stages :],
        autocast=None,
        backbone=backbone,
    )
    kind = method_class(name)
    method = kind(kind.Options(name=name, **options), context)
    dtype = torch.float32 if kind.sees_images else torch.float64
    views = tuple(torch.randn(B, D, dtype=dtype, requires_grad=True) for _ in range(kind.views))
    return method.to(dtype), Batch(
        views=views,
        logits=method.head(views[0]),
        stages=tuple(torch.randn(B, c, 3, 3, dtype=dtype) for c in context.stage_channels),
        labels=torch.arange(B) % K,
        domains=torch.tensor([0, 2, 3, 3] * (B // 4)),
        epoch=epoch,
        epochs=10,
    )


def total(method, batch):
    return sum(method(batch).values()).item()


def array(tensor):
    return tensor.detach().numpy()


def each_image(batch, formula):
    """Average formula(logits, probabilities, label, index) over the batch."""
    rows = enumerate(zip(array(batch.logits), batch.labels.tolist(), strict=True))
    return np.mean([formula(z, softmax(z), c, i) for i, (z, c) in rows])


def complement_entropy(z, p, c, i):
    u = np.delete(p, c) / (1 - p[c] + 1e-7)
    return (u * np.log(u + 1e-10)).sum() / K


def focal(p, c, positive, negative, easy=0.0):
    hit = np.arange(K) == c
    weights = np.where(hit, (1 - p) ** positive, p**negative)
    weights = (1 - easy) * weights + easy * np.where(hit, (1 + p) ** 3, 1)
    return -((0.9 * hit + 0.1 / K) * weights * np.log(p)).sum()


def teacher_free(z, p, c, i):
    t = softmax(np.where(np.arange(K) == c, 0.99, 0.01 / (K - 1)) / 20)
    return -0.9 * np.log(p[c]) + 0.1 * (t * np.log(t / p)).sum()


def one_against_rest(z, p, c, i):
    return -np.log(expit(z[c])) - np.log(1 - expit(np.delete(z, c))).sum()


FORMULAS = {
    "ce": lambda z, p, c, i: -np.log(p[c]),
    "erm": lambda z, p, c, i: -np.log(p[c]),
    "cot": lambda z, p, c, i: -np.log(p[c]),
    "nl": lambda z, p, c, i: -np.log(p[c]) - np.log(1 + 1e-7 - np.delete(p, c)).sum(),
    "cce": lambda z, p, c, i: -np.log(p[c]) + complement_entropy(z, p, c, i),
    "focal": lambda z, p, c, i: focal(p, c, 2, 2),
    "asl": lambda z, p, c, i: focal(p, c, 2, 2),
    "maxsup": lambda z, p, c, i: -np.log(p[c]) + 0.13 * (z.max() - z.mean()),
    "tfkd": teacher_free,
    "bce": one_against_rest,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_losses_on_logits(name):
    method, batch = build(name)
    assert total(method, batch) == pytest.approx(each_image(batch, FORMULAS[name]))


def test_cots_second_update_is_the_complement_entropy():
    method, batch = build("cot")
    (phase,) = method.phases()
    assert phase.loss(batch)["complement"].item() == pytest.approx(
        each_image(batch, complement_entropy)
    )


@pytest.mark.parametrize(("epoch", "easy"), [(0, 1), (2, 1 / 9), (3, 1 / 9), (9, 1)])
def test_cyclical_focal_cycles(epoch, easy):
    method, batch = build("cfl", epoch)
    expected = each_image(batch, lambda z, p, c, i: focal(p, c, 2, 2, easy))
    assert total(method, batch) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("ls", {}, LabelSmoothingCrossEntropy(0.1)),
        ("asl", {"gamma_pos": 1, "gamma_neg": 4}, AsymmetricLossSingleLabel(1, 4, 0.1)),
    ],
)
def test_against_timm(name, options, theirs):
    method, batch = build(name, **options)
    assert total(method, batch) == pytest.approx(theirs(batch.logits, batch.labels).item())


def mean_of_correct(batch, distribution):
    logits, labels = array(batch.logits), array(batch.labels)
    correct = [logits[(labels == c) & (logits.argmax(axis=1) == c)] for c in range(K)]
    assert {bool(len(rows)) for rows in correct} == {True, False}
    return np.array(
        [distribution(r).mean(axis=0) if len(r) else np.full(K, 1 / K) for r in correct]
    )


def pass_an_epoch(module, batch):
    module.observe(batch.logits.detach(), batch.labels)
    (table,) = (part for part in module.modules() if isinstance(part, ClassMeans))
    table.sums += table.pending
    table.end_epoch()


def test_online_label_smoothing_learns_last_epochs_mean_prediction():
    method, batch = build("ols")
    pass_an_epoch(method, batch)
    table = mean_of_correct(batch, lambda z: softmax(z, axis=1))
    expected = each_image(
        batch, lambda z, p, c, i: -0.5 * np.log(p[c]) - 0.5 * table[c] @ np.log(p)
    )
    assert total(method, batch) == pytest.approx(expected)


def test_cdl_self_starts_uniform_then_mixes_in_last_epochs_dissimilarities():
    _, batch = build("ce")
    cdl = CdlOptions(name="self", gamma=0.7, alpha=0.4, tau=2).build(K).double().eval()
    uniform = 0.7 * losses.cdl_loss(batch.logits, batch.labels).item()
    assert cdl(batch.logits, batch.labels).item() == pytest.approx(uniform)
    pass_an_epoch(cdl, batch)
    table = 0.6 / (K - 1) + 0.4 * mean_of_correct(batch, lambda z: softmax(-z / 2, axis=1))

    def formula(z, p, c, i):
        q = np.delete(table[c], c)
        return -0.7 * q @ np.log(np.delete(softmax(-z), c)) / q.sum()

    assert cdl(batch.logits, batch.labels).item() == pytest.approx(each_image(batch, formula))


def zipf_weights(scores, c):
    weights = np.delete(1 / rankdata(-scores, method="min"), c)
    return weights / weights.sum()


@pytest.mark.parametrize("dense", [True, False])
def test_zipf(dense):
    method, batch = build("zipf", dense=dense)
    heads = [*method.early, method.head]
    enlarged = [
        interpolate(m, scale_factor=2, mode="bilinear").movedim(1, -1) for m in batch.stages
    ]
    winners = torch.cat(
        [h(m).argmax(-1).flatten(1) for h, m in zip(heads, enlarged, strict=True)], 1
    )

    def formula(z, p, c, i):
        t = zipf_weights(np.bincount(winners[i], minlength=K) if dense else z, c)
        return -np.log(p[c]) + 0.1 * t @ np.log(t / softmax(np.delete(z, c)))

    early = sum(cross_entropy(heads[s](batch.stages[s].mean((2, 3))), batch.labels) for s in (0, 1))
    assert total(method, batch) == pytest.approx(each_image(batch, formula) + 0.1 * early.item())


def test_uskd():
    method, batch = build("uskd")
    weak = softmax(array(method.weak(batch.stages[0].mean((2, 3)))), axis=1)
    mean_square = each_image(batch, lambda z, p, c, i: p[c] ** 2)

    def formula(z, p, c, i):
        v = weak[i]
        t = zipf_weights(v / (1 - v[c] + 1e-6) + np.log(p) / (1 - np.log(p[c]) + 1e-6), c)
        return (
            -(1 + p[c] ** 2 + 1 - mean_square) * np.log(p[c])
            - 0.1 * t @ np.log(softmax(np.delete(z, c)))
            - 0.1 * (0.9 * (np.arange(K) == c) + 0.1 / K) @ np.log(v)
        )

    assert total(method, batch) == pytest.approx(each_image(batch, formula))


@pytest.mark.parametrize("size", [4, 32])
@pytest.mark.parametrize("name", ["barlow", "vicreg", "simclr"])
def test_against_lightly(name, size, monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # some versions call home on import
    from lightly import loss

    theirs = {
        "barlow": loss.BarlowTwinsLoss(0.04),
        "vicreg": loss.VICRegLoss(),
        "simclr": loss.NTXentLoss(0.1),
    }[name]
    method, batch = build(name, embedding_size=size, projector_width=32)
    # lightly adds 1e-5 to each variance.
    assert total(method, batch) == pytest.approx(theirs(*method.embeddings(batch)).item(), rel=1e-3)


def test_supcon():
    method, batch = build("supcon")
    z = array(torch.cat(method.embeddings(batch)))
    z, labels, each = z / np.linalg.norm(z, axis=1, keepdims=True), batch.labels.tolist() * 2, []
    for i in range(2 * B):
        others = [j for j in range(2 * B) if j != i]
        p = dict(zip(others, softmax(z[others] @ z[i] / 0.1), strict=True))
        each.append(np.mean([-np.log(p[j]) for j in others if labels[j] == labels[i]]))
    assert total(method, batch) == pytest.approx(np.mean(each) * 0.1 / 0.07)


def test_supdcl_is_equation_10_with_invariance():
    method, batch = build("supdcl", embedding_size=8, inv=2, decorr=3, ortho=5, corr=7)
    z1, z2 = map(method.loss.projector, batch.views)
    correlation = [
        losses.class_correlation_loss(method.loss.aggregator(z), batch.labels) for z in (z1, z2)
    ]
    assert [tuple(w.shape) for w in method.loss.projector.weights()] == [(8, D), (8, 8), (8, 8)]
    assert [tuple(w.shape) for w in method.loss.aggregator.weights()] == [(8, 8), (8, 8), (K, 8)]
    expected = {
        "inv": 2 * losses.invariance_loss(z1, z2),
        "decorr": 3 * losses.decorrelation_loss(z1, z2),
        "ortho": 5 * losses.orthogonality_loss(method.loss.aggregator.weights()),
        "corr": 7 * sum(correlation) / 2,
    }
    torch.testing.assert_close(method(batch), expected)


@pytest.mark.parametrize("off", ["inv", "decorr", "ortho", "corr"])
def test_each_supdcl_loss_switches_off(off):
    method, batch = build("supdcl", **{off: 0})
    assert set(method(batch)) == {"inv", "decorr", "ortho", "corr"} - {off}


@pytest.mark.parametrize("name", ["supdcl", "barlow"])
def test_the_mean_reduction_divides_every_term_by_the_embedding_size(name):
    method, batch = build(name, embedding_size=8)
    expected = {key: term / 8 for key, term in method(batch).items()}
    reduced, _ = build(name, embedding_size=8, reduction="mean")
    reduced.load_state_dict(method.state_dict())
    torch.testing.assert_close(reduced(batch), expected)


def test_the_aggregators_rank_leaves_out_directions_that_have_decayed():
    method, _ = build("supdcl", embedding_size=8)
    left, right = (torch.linalg.qr(torch.randn(8, 8))[0] for _ in range(2))
    strengths = torch.tensor([5, 4, 1, 0.1, 0.06, 0.04, 1e-3, 0])
    method.loss.aggregator[0].weight.data = left * strengths @ right
    assert method.measure() == {"aggregator_rank": 5}


def test_supdcl_ablations():
    method, batch = build(
        "supdcl",
        decorrelate="within",
        class_loss="cross_entropy",
        space="representation",
        aggregator_layers=2,
        aggregator_linear=True,
    )
    first, second = method.loss.aggregator.weights()
    scores = torch.cat(batch.views) @ first.T @ second.T
    within = [losses.decorrelation_loss(z, z) for z in map(method.loss.projector, batch.views)]
    terms = method(batch)
    torch.testing.assert_close(terms["corr"], cross_entropy(scores, batch.labels.repeat(2)))
    torch.testing.assert_close(terms["decorr"], 0.04 * sum(within) / 2)


def test_balance_scales_the_class_loss_by_dimensions_over_classes():
    method, batch = build("supdcl", embedding_size=20)
    plain = method(batch)["corr"]
    method.loss.balance = True
    torch.testing.assert_close(method(batch)["corr"], plain * 20 / K)


@pytest.mark.parametrize("name", ["gcpl", "rpl", "arpl"])
def test_point_methods_and_their_linear_release(name):
    method, batch = build(name)
    if name != "gcpl":
        nn.init.constant_(method.radius, 1.7)
    f, points = array(batch.features), array(method.head.points)
    d = ((f[:, None] - points) ** 2).mean(axis=2)
    logits = {"gcpl": -d, "rpl": d, "arpl": d - f @ points.T}[name]
    own = d[np.arange(B), batch.labels]
    penalty = {"gcpl": own / 2, "rpl": (own - 1.7) ** 2, "arpl": np.maximum(0, own - 0.7)}[name]
    expected = -np.log(softmax(logits, axis=1)[np.arange(B), batch.labels]) + 0.1 * penalty
    assert total(method, batch) == pytest.approx(expected.mean())
    released = f @ array(method.head.weight).T + array(method.head.bias)
    np.testing.assert_allclose(softmax(released, axis=1), softmax(logits, axis=1))
    if name == "arpl":  # the scoring rule `reciprocal`
        np.testing.assert_allclose(released.max(axis=1) + (f**2).mean(axis=1), logits.max(axis=1))


@pytest.mark.parametrize("name", ["arpl-cs", "ce-cs"])
def test_confusing_samples(name):
    method, batch = build(name, gan_width=4)
    real = torch.rand(B, 3, 32, 32)

    def seeded(function, argument):
        torch.manual_seed(1)
        return function(argument)

    fakes = seeded(method.generator, B)
    features = method.context.backbone[1:](nn.BatchNorm2d(3)(fakes))
    if name == "arpl-cs":
        s = softmax(((array(features)[:, None] - array(method.head.points)) ** 2).mean(2), axis=1)
        certainty = math.exp((s * np.log(s)).sum(axis=1).mean())
    else:
        certainty = -np.log(softmax(-array(method.head(features)), axis=1)).mean()

    def bce(images, target):
        scores = method.discriminator(images).sigmoid()
        return binary_cross_entropy(scores, torch.full((B,), target)).item()

    discriminator, generator, classifier = method.phases()
    found = [
        seeded(discriminator.loss, real),
        seeded(generator.loss, real),
        seeded(classifier.loss, batch),
    ]
    expected = [
        bce(real, 1.0) + bce(fakes, 0.0),
        bce(fakes, 1.0) + 0.1 * certainty,
        total(method, batch) + 0.1 * certainty,
    ]
    assert [sum(terms.values()).item() for terms in found] == pytest.approx(expected, rel=1e-5)
    assert method.context.backbone[0].num_batches_tracked == 0
    assert method.norms[0].num_batches_tracked == 2


def test_mmd():
    method, batch = build("mmd", weight=2)
    parts = [batch.domains == domain for domain in (0, 2, 3)]

    def kernel(a, b):
        distances = ((array(batch.features[a])[:, None] - array(batch.features[b])) ** 2).sum(
            axis=2
        )
        return sum(np.exp(-(10.0**power) * distances) for power in range(-3, 4)).mean()

    mmd = np.mean(
        [kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in combinations(parts, 2)]
    )
    ce = np.mean([cross_entropy(batch.logits[part], batch.labels[part]).item() for part in parts])
    assert total(method, batch) == pytest.approx(ce + 2 * mmd)


def test_dann_reverses_the_gradient_into_the_features_only():
    method, batch = build("dann", weight=0.5)
    batch = replace(batch, domains=torch.tensor([0, 2, 3] * (B // 3)))
    plain = cross_entropy(method.discriminator(batch.features), torch.arange(B) % 3)
    inputs = [batch.features, method.discriminator[0].weight]
    term = method(batch)["domain"]
    ours, theirs = torch.autograd.grad(term, inputs), torch.autograd.grad(plain, inputs)
    torch.testing.assert_close([term, *ours], [plain, -0.5 * theirs[0], theirs[1]])
