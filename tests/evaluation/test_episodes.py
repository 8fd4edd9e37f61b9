"""Few-shot episodes, against one-episode-at-a-time references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from torch.nn import functional as F

from trunkhub_eval.metrics import episodes
from trunkhub_eval.metrics.episodes import sample_episodes, solve_episodes
from trunkhub_eval.probes.finetune import adapt


@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 4), st.integers(0, 2**40))
def test_an_episode_has_distinct_classes_and_images(ways, shots, queries, seed):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [1, 7, 7, 8, 20, 3]))
    shape = {"ways": ways, "shots": shots, "queries": queries, "seed": seed}
    sampled = sample_episodes(labels, count=20, **shape)
    for rows in np.concatenate([sampled.support, sampled.query], axis=2):
        assert len(np.unique(rows)) == ways * (shots + queries)
        assert (labels[rows] == labels[rows[:, :1]]).all()
        assert len(np.unique(labels[rows])) == ways
    assert np.array_equal(sample_episodes(labels, count=5, **shape).query, sampled.query[:5])


def test_every_image_is_equally_likely_in_every_role():
    labels = np.arange(60) % 10
    sampled = sample_episodes(labels, ways=3, shots=2, queries=3, count=4000, seed=1)
    for role in (sampled.support[:, 0, 0], sampled.support[:, 2, 1], sampled.query[:, 1, 2]):
        assert chisquare(np.bincount(role, minlength=60)).pvalue > 0.001
    other = sample_episodes(labels, ways=3, shots=2, queries=3, count=4000, seed=2)
    assert (other.support != sampled.support).mean() > 0.9


def protonet(support, labels, query, base):
    return NearestCentroid().fit(support, labels).predict(query)


def simpleshot(support, labels, query, base):
    return protonet(normalize(support - base), labels, normalize(query - base), None)


def matchingnet(support, labels, query, base):
    attention = torch.tensor(normalize(query) @ normalize(support).T).softmax(1).numpy()
    return (attention @ np.eye(4)[labels]).argmax(1)


def tuned_logits(support, labels, query):
    support, query = (torch.tensor(normalize(part)) for part in (support, query))
    layer = torch.nn.Linear(support.shape[1], 4, dtype=support.dtype)
    layer.weight.data = F.normalize(torch.stack([support[labels == k].mean(0) for k in range(4)]))
    layer.bias.data.zero_()
    optimiser = torch.optim.SGD(layer.parameters(), lr=1)
    for _ in range(100):
        optimiser.zero_grad()
        F.cross_entropy(layer(support), torch.tensor(labels)).backward()
        optimiser.step()
    return layer(query).detach().numpy()


REFERENCES = {
    "protonet": protonet,
    "simpleshot": simpleshot,
    "matchingnet": matchingnet,
    "finetune-frozen": lambda support, labels, query, _: tuned_logits(
        support, labels, query
    ).argmax(1),
}


@pytest.mark.parametrize("method", REFERENCES)
def test_batched_methods_match_their_references(blobs, method, monkeypatch):
    monkeypatch.setattr(episodes, "_FLOATS_AT_ONCE", 4000)
    x, y = blobs(200, 24, 8, spread=1.5)
    x -= 2.5
    base = x[:50].mean(0) if method == "simpleshot" else None
    sampled = sample_episodes(y, ways=4, shots=3, queries=6, count=12, seed=0)
    labels = np.repeat(np.arange(4), 3)
    truth = np.repeat(np.arange(4), 6)
    expected = [
        (REFERENCES[method](x[support.ravel()], labels, x[query.ravel()], base) == truth).sum()
        for support, query in zip(sampled.support, sampled.query, strict=True)
    ]
    assert 8 < np.mean(expected) < 22
    assert solve_episodes(x, sampled, method, base_mean=base).tolist() == expected


def test_the_frozen_head_takes_the_steps_of_torchs_sgd():
    rng = np.random.default_rng(0)
    support = normalize(rng.normal(size=(12, 16)))
    query = normalize(rng.normal(size=(5, 16)))
    found = episodes._tuned_head(support.reshape(1, 4, 3, 16), query[None])[0]
    assert found == pytest.approx(
        tuned_logits(support, np.repeat(np.arange(4), 3), query), abs=1e-6
    )


@pytest.mark.parametrize("method", REFERENCES)
def test_collapsed_features_score_chance(method):
    labels = np.arange(40) % 4
    sampled = sample_episodes(labels, ways=4, shots=2, queries=5, count=3, seed=0)
    assert solve_episodes(np.zeros((40, 8)), sampled, method).tolist() == [5, 5, 5]


def test_finetune_adapts_a_copy_of_the_whole_network():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.BatchNorm1d(12)).eval()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    support = torch.randn(4, 6)
    query = torch.randn(30, 6)
    seen = []
    network.register_forward_hook(lambda copy, *_: seen.append(copy[0].weight.detach().clone()))
    inductive = adapt(network, support, query, 2, inductive=True)
    # Adam moves a weight whose gradient keeps its sign by the learning rate at every step.
    assert (seen[-1] - seen[0]).abs().max().item() == pytest.approx(25 * 5e-5, rel=0.05)
    assert all(torch.equal(before[name], now) for name, now in network.state_dict().items())
    assert torch.allclose(adapt(network, support, query[:3], 2, inductive=True), inductive[:3])

    def entropy(logits):
        return torch.distributions.Categorical(logits=logits).entropy().mean()

    assert entropy(adapt(network, support, query, 2, inductive=False)) < entropy(inductive)
