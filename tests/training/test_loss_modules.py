"""`SupDCLLoss` and `CDLLoss` in a user's own loop, alone and on two ranks."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from trunkhub.core.distributed import init_distributed
from trunkhub.core.launch import launch
from trunkhub_train.losses import CDLLoss, SupDCLLoss

IMAGES, FEATURES, CLASSES = 12, 6, 3


def batch():
    generator = torch.Generator().manual_seed(0)
    views = torch.randn(2, IMAGES, FEATURES, generator=generator, dtype=torch.float64)
    return views[0], views[1], torch.arange(IMAGES) % CLASSES


def test_supdcl_is_the_papers_equation():
    first, second, labels = batch()
    criterion = SupDCLLoss(FEATURES, CLASSES, embedding_size=8).double()
    with torch.no_grad():
        z = [criterion.projector(view) for view in (first, second)]
        scores = [criterion.aggregator(each).numpy() for each in z]
    views = np.corrcoef(z[0].T, z[1].T)[:8, 8:]
    one_hot = np.eye(CLASSES)[labels]
    classes = [np.diag(np.corrcoef(each.T, one_hot.T), CLASSES) for each in scores]
    weights = [weight.detach().numpy() for weight in criterion.aggregator.weights()]
    expected = (
        ((1 - np.diag(views)) ** 2).sum()
        + 0.04 * (views[~np.eye(8, dtype=bool)] ** 2).sum()
        + 0.1 * sum(((w.T @ w - np.eye(8)) ** 2).sum() for w in weights)
        + np.mean([((1 - each) ** 2).sum() for each in classes])
    )
    assert criterion(first, second, labels).item() == pytest.approx(expected)


@pytest.mark.parametrize(("size", "decorr"), [(1024, 0.04), (2048, 0.02)])
def test_supdcl_defaults_to_the_papers_weights(size, decorr):
    with torch.device("meta"):
        weights = SupDCLLoss(FEATURES, CLASSES, embedding_size=size).weights
    assert weights == {"inv": 1, "decorr": decorr, "ortho": 0.1, "corr": 1}


def test_supdcl_under_autocast_is_close_to_float32():
    first, second, labels = batch()
    torch.manual_seed(0)
    criterion = SupDCLLoss(FEATURES, CLASSES, embedding_size=8)
    expected = criterion(first.float(), second.float(), labels)
    with torch.autocast("cpu"):
        found = criterion(first.bfloat16(), second.bfloat16(), labels)
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0)


def test_supdcl_names_the_remedy_for_logits():
    first, second, labels = batch()
    with pytest.raises(ValueError, match="num_classes=0"):
        SupDCLLoss(FEATURES + 1, CLASSES, embedding_size=8)(first, second, labels)


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        (CDLLoss, {"variant": "cdl_self"}),
        (CDLLoss, {"tau": 0}),
        (CDLLoss, {"gamma": -1}),
        (SupDCLLoss, {"reduction": "none"}),
    ],
)
def test_a_wrong_option_is_named(kind, option):
    sizes = (CLASSES,) if kind is CDLLoss else (FEATURES, CLASSES)
    with pytest.raises(ValueError, match=next(iter(option))):
        kind(*sizes, **option)


def test_cdl_refuses_the_logits_of_other_classes():
    with pytest.raises(ValueError, match=r"\(B, 4\), got \(2, 5\)"):
        CDLLoss(4)(torch.zeros(2, 5), torch.tensor([0, 1]))


def confident_logits():
    noise, _, labels = batch()
    return noise[:, :CLASSES] + 9 * torch.eye(CLASSES)[labels], labels


def test_cdl_self_resumes_in_the_middle_of_an_epoch():
    logits, labels = confident_logits()
    before, after = (CDLLoss(CLASSES, variant="self").double() for _ in range(2))
    before(logits[:5], labels[:5])
    after.load_state_dict(before.state_dict())
    after(logits[5:], labels[5:])
    after.end_epoch()
    expected = (-logits).softmax(dim=1).reshape(-1, CLASSES, CLASSES).mean(dim=0)
    torch.testing.assert_close(after.table.means, expected)


def test_cdl_self_counts_nothing_while_it_validates():
    cdl = CDLLoss(CLASSES, variant="self").eval()
    cdl(*confident_logits())
    assert not cdl.table.sums.any()


def own_loop(out):
    """One step of a user's loop, in which the ranks differ in their rows and in their seed."""
    with init_distributed("cpu") as dist:
        torch.manual_seed(dist.rank)
        backbone = nn.Linear(FEATURES, FEATURES).double()
        criterion = SupDCLLoss(FEATURES, CLASSES, embedding_size=8).double()
        cdl = CDLLoss(CLASSES, variant="self")
        rows = slice(None)
        model = backbone
        if dist.world_size > 1:
            rows = (slice(0, 7), slice(7, None))[dist.rank]
            model = DistributedDataParallel(backbone)

        first, second, labels = (tensor[rows] for tensor in batch())
        loss = criterion(model(first), model(second), labels)
        loss.backward()
        cdl(*(tensor[rows] for tensor in confident_logits()))

        gradients = [weight.grad for weight in (*backbone.parameters(), *criterion.parameters())]
        found = {"loss": loss.detach(), "gradients": gradients, "table": cdl.state_dict()}
        torch.save(found, f"{out}-{dist.rank}.pt")


def test_two_ranks_with_different_data_equal_one_process(tmp_path):
    own_loop(tmp_path / "alone")
    launch(own_loop, 2, out=str(tmp_path / "rank"))
    expected = torch.load(tmp_path / "alone-0.pt")
    found = [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(found, [expected, expected])
