"""The public losses against the papers' equations, written out in NumPy's float64."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from torch.autograd import gradcheck
from torch.nn.functional import cross_entropy, one_hot

from trunkhub_train.losses import (
    cdl_loss,
    class_correlation_loss,
    decorrelation_loss,
    invariance_and_decorrelation,
    invariance_loss,
    orthogonality_loss,
)


def random(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def pearson(a, b):
    return np.corrcoef(a.numpy().T, b.numpy().T)[: a.shape[1], a.shape[1] :]


def equation_9(scores, labels):
    truth = np.eye(scores.shape[1])[labels]
    return sum(
        (1 - np.corrcoef(scores[:, k], truth[:, k])[0, 1]) ** 2
        for k in range(scores.shape[1])
        if 0 < truth[:, k].sum() < len(labels)
    )


def gradient(loss, tensor):
    tensor = tensor.clone().requires_grad_()
    value = loss(tensor)
    return value, torch.autograd.grad(value, tensor)[0]


@example(201, 300, 0)
@given(st.integers(2, 24), st.integers(2, 24), st.integers(0, 99))
def test_view_losses_follow_the_equations_at_any_shape(batch, dimension, seed):
    z1 = random(batch, dimension, seed=seed)
    z2 = 0.5 * z1 + random(batch, dimension, seed=seed + 100)
    across, within = pearson(z1, z2), pearson(z1, z1)
    off = ~np.eye(dimension, dtype=bool)
    expected = ((1 - np.diag(across)) ** 2).sum(), (across[off] ** 2).sum()
    assert (invariance_loss(z1, z2), decorrelation_loss(z1, z2)) == pytest.approx(expected)
    assert invariance_and_decorrelation(z1, z2) == pytest.approx(expected)
    assert decorrelation_loss(z1, z1) == pytest.approx((within[off] ** 2).sum())


def test_each_view_is_standardised_alone():
    z = random(16, 8)
    same = invariance_and_decorrelation(z, z.clone())
    torch.testing.assert_close(invariance_and_decorrelation(z, 2 * z + 4), same)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=20), st.integers(0, 99))
def test_class_correlation_leaves_out_absent_and_filling_classes(labels, seed):
    scores = random(len(labels), 6, seed=seed)
    loss = class_correlation_loss(scores, torch.tensor(labels))
    assert loss == pytest.approx(equation_9(scores.numpy(), labels))


def test_one_class_gives_no_loss_and_no_gradient():
    value, grad = gradient(lambda s: class_correlation_loss(s, torch.full((7,), 2)), random(7, 3))
    assert value == 0
    assert not grad.any()


def test_class_correlation_takes_soft_labels():
    scores, soft = random(12, 3), random(12, 3, seed=1).softmax(dim=1)
    expected = ((1 - np.diag(pearson(scores, soft))) ** 2).sum()
    assert class_correlation_loss(scores, soft) == pytest.approx(expected)


@pytest.mark.parametrize("shapes", [[(5, 5)], [(3, 7)], [(7, 3)], [(6, 4), (6, 6), (2, 6)]])
def test_orthogonality_is_equation_8(shapes):
    weights = [random(*shape) for shape in shapes]
    expected = sum(((w.T @ w - np.eye(w.shape[1])) ** 2).sum() for w in map(np.asarray, weights))
    assert orthogonality_loss(weights) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3, 11])
def test_cdl_is_the_cross_entropy_to_a_one_cold_target(classes):
    logits, labels = random(9, classes), torch.arange(9) % classes
    table = random(classes, classes, seed=1).abs()
    log_r = log_softmax(-logits.numpy(), axis=1)
    for given_table, rows in ((None, np.ones((classes, classes))), (table, table.numpy())):
        rows = rows * (1 - np.eye(classes))
        target = (rows / rows.sum(axis=1, keepdims=True))[labels]
        expected = -(target * log_r).sum(axis=1).mean()
        value, grad = gradient(lambda z, t=given_table: cdl_loss(z, labels, t), logits)
        assert value.item() == pytest.approx(expected)
        # The supplement's equation 36.
        np.testing.assert_allclose(grad * 9, target - softmax(-logits.numpy(), axis=1), atol=1e-12)


@pytest.mark.parametrize("table", [None, random(5, 5).abs()])
def test_cdl_of_mixed_labels_is_the_mixture_of_their_losses(table):
    logits, first, second = random(6, 5), torch.arange(6) % 5, torch.arange(6) % 3
    soft = 0.3 * one_hot(first, 5).double() + 0.7 * one_hot(second, 5).double()
    expected = 0.3 * cdl_loss(logits, first, table) + 0.7 * cdl_loss(logits, second, table)
    torch.testing.assert_close(cdl_loss(logits, soft, table), expected)


@pytest.mark.parametrize("margin", [6.0, 10.0, 14.0])
def test_theorem_1_contraction_rates(margin):
    classes, rate, label = 10, 0.5, torch.tensor([0])
    deviations = 1e-5 * random(classes - 1)
    logits = torch.cat([torch.tensor([margin]), deviations - deviations.mean()])[None]

    def shrinkage(loss):
        stepped = logits - rate * gradient(lambda z: loss(z, label), logits)[1]
        return 1 - stepped[0, 1:].std() / logits[0, 1:].std()

    assert shrinkage(cross_entropy) == pytest.approx(
        rate / (np.exp(margin) + classes - 1), rel=1e-3
    )
    assert shrinkage(cdl_loss) == pytest.approx(rate / (classes - 1), rel=1e-3)


@pytest.mark.parametrize("shape", [(4, 7), (9, 3)])
def test_gradcheck(shape):
    z1, z2 = (random(*shape, seed=seed).requires_grad_() for seed in (0, 1))
    labels = torch.arange(shape[0]) % 3
    table = random(shape[1], shape[1]).abs()
    assert gradcheck(invariance_loss, (z1, z2))
    assert gradcheck(invariance_and_decorrelation, (z1, z2))
    assert gradcheck(lambda z: decorrelation_loss(z, z), z1)
    assert gradcheck(lambda z: class_correlation_loss(z, labels), z1)
    assert gradcheck(lambda a, b: orthogonality_loss([a, b.T]), (z1, z2))
    assert gradcheck(lambda z: cdl_loss(z, labels, table), z1)


LOSSES = {
    "inv": lambda z: invariance_loss(z, z.flip(1)),
    "decorr": lambda z: decorrelation_loss(z, z),
    "corr": lambda z: class_correlation_loss(z, torch.arange(len(z)) % 2),
    "cdl": lambda z: cdl_loss(z, torch.arange(len(z)) % 2),
    "ortho": lambda z: orthogonality_loss([z]),
}


@pytest.mark.parametrize("name", ["inv", "decorr", "corr"])
@pytest.mark.parametrize("constant", [0.0, 0.1, 12345.678])
def test_a_constant_column_gets_no_gradient_and_spoils_nothing(name, constant):
    z = random(7, 4).float()
    z[:, 1] = constant
    value, grad = gradient(LOSSES[name], z)
    assert value.isfinite()
    assert grad.isfinite().all()
    assert not grad[:, 1].any()
    assert grad[:, 0].any()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_compute_in_float32(name, dtype):
    z = random(16, 2048).to(dtype)
    with torch.autocast("cpu", dtype):
        value = LOSSES[name](z)
    assert value.dtype == torch.float32
    assert value == pytest.approx(LOSSES[name](z.double()).item(), rel=1e-4)


@pytest.mark.parametrize("name", ["cdl", "corr"])
@pytest.mark.parametrize("scale", [1e4, 1e12])
def test_huge_logits(name, scale):
    value, grad = gradient(LOSSES[name], scale * random(8, 5).float())
    assert value.item() == pytest.approx(LOSSES[name](scale * random(8, 5)).item(), rel=1e-4)
    assert grad.isfinite().all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: invariance_loss(random(4, 3), random(4, 1)),
        lambda: cdl_loss(random(4, 1), torch.zeros(4, dtype=torch.long)),
        lambda: cdl_loss(random(4, 3), torch.zeros(4)),
        lambda: cdl_loss(random(4, 3), torch.zeros(4, dtype=torch.long), random(4, 4)),
        lambda: class_correlation_loss(random(4, 3), torch.zeros(3, dtype=torch.long)),
        lambda: orthogonality_loss(random(4, 3)),
    ],
)
def test_wrong_shapes_are_refused_not_broadcast(call):
    with pytest.raises(ValueError, match=r"shape|expected"):
        call()
