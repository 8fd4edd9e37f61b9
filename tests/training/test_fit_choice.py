"""`fit`'s adapters, pooling, folds, rule of choice and budget, on arrays."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import ttest_rel
from sklearn.metrics import average_precision_score, balanced_accuracy_score, log_loss
from sklearn.metrics.pairwise import cosine_similarity
from timm.layers import AttentionPoolLatent

import trunkhub
from tests.conftest import write_toy_transformer
from trunkhub_export.head import calibrating_factor
from trunkhub_train.fitting import budget
from trunkhub_train.fitting.activations import Activations, run_frozen
from trunkhub_train.fitting.adapters import LinearAdapter, fit_adapter
from trunkhub_train.fitting.backbone import load_backbone
from trunkhub_train.fitting.classifiers import CLASSIFIERS, classifiers_for, fit_classifier
from trunkhub_train.fitting.descent import BalancedBatches, BalancedLoss, dropout_mask, take_step
from trunkhub_train.fitting.embeddings import Embedder
from trunkhub_train.fitting.folds import FOLDS, NEVER_HELD, Validation, deal_into_folds
from trunkhub_train.fitting.pooling import AttentionPooling, class_token_pooling, train_pooling
from trunkhub_train.fitting.row_file import RowFile
from trunkhub_train.fitting.scoring import choose_candidate, score_backbones, score_routes
from trunkhub_train.fitting.selection import Scores, choose, choose_to_beat, choose_tuned, merit
from trunkhub_train.fitting.shortcut import ClassTokenBlock
from trunkhub_train.fitting.splitting import patch_links
from trunkhub_train.fitting.symmetry import Symmetry
from trunkhub_train.fitting.tuner import Tuner
from trunkhub_train.fitting.verdict import outcome_of_trial, verdict_on_trial

CPU = torch.device("cpu")


def noisy(classes=8, each=30, width=16):
    """The classes differ in the first half of the dimensions; the rest is loud noise."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(classes), each)
    features = rng.normal(size=(len(labels), width)) * np.repeat([0.3, 3], width // 2) + 5
    features[:, : width // 2] += rng.normal(size=(classes, width // 2))[labels]
    return features.astype(np.float32), labels


def validation_of(labels, favour="both"):
    rows = np.arange(len(labels))
    return Validation(labels, rows, rows, deal_into_folds(labels, rows), rows, favour)


def mean_average_precision(features, labels):
    similarity = cosine_similarity(features)
    return np.mean(
        [average_precision_score(labels == k, s) for k, s in zip(labels, similarity, strict=True)]
    )


def test_whitening_is_the_formula():
    features, labels = noisy()
    within = sum(np.cov(features[labels == k].astype(np.float64).T) for k in range(8))
    expected = fractional_matrix_power(within + 0.1 * np.trace(within) / 16 * np.eye(16), -0.5)
    expected *= 4 / np.linalg.norm(expected)
    adapter = fit_adapter("whitening", features, labels)
    half = (features - features.mean(axis=0)) @ (expected + np.eye(16)) / 2
    np.testing.assert_allclose(adapter.blended(0.5)(features), half, atol=1e-4)


def test_an_adapter_centres_between_the_classes_whatever_their_sizes():
    features, labels = noisy(classes=2)
    adapter = fit_adapter("whitening", features[:33], labels[:33])
    expected = (features[:30].mean(axis=0) + features[30:33].mean(axis=0)) / 2
    np.testing.assert_allclose(adapter.mean, expected, atol=1e-5)


def test_supdcl_improves_the_search_of_held_out_images():
    features, labels = noisy()
    adapter = fit_adapter("SupDCL", features[::2], labels[::2])
    before = mean_average_precision(features[1::2] - adapter.mean, labels[1::2])
    assert mean_average_precision(adapter(features[1::2]), labels[1::2]) > before + 0.03


def test_the_pooling_with_an_adapter_is_what_timm_computes():
    generator = torch.Generator().manual_seed(0)
    pooling = AttentionPooling(24, 3)
    for parameter in pooling.parameters():
        torch.nn.init.normal_(parameter, std=0.4, generator=generator)
    rng = np.random.default_rng(0)
    adapter = LinearAdapter(rng.random(24, np.float32), rng.random((24, 24), np.float32))
    stock = AttentionPoolLatent(24, num_heads=3, norm_layer=torch.nn.LayerNorm)
    pooling.write_into(stock, adapter)
    tokens = torch.randn(5, 17, 24, generator=generator)
    with torch.no_grad():
        np.testing.assert_allclose(stock(tokens), adapter(pooling(tokens).numpy()), atol=2e-3)


def test_the_poolings_dropout_is_that_of_the_tokens_channels():
    generator = torch.Generator().manual_seed(0)
    pooling = AttentionPooling(240, 3)
    tokens = 10 * torch.randn(5, 17, 240, generator=generator)
    mask = dropout_mask((5, 1, 240), generator)
    assert (mask == 0).float().mean().item() == pytest.approx(0.35, abs=0.05)
    assert mask.mean().item() == pytest.approx(1, abs=0.1)
    torch.testing.assert_close(pooling(tokens, mask), pooling(tokens * mask))


def activations_of(tokens):
    file = RowFile()
    file.put(np.arange(len(tokens)), tokens)
    return Activations(tokens[:, 0].astype(np.float32), file, CPU)


def test_the_pooling_finds_one_telling_patch_among_many():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    tokens = rng.normal(size=(400, 50, 192))
    any_defect, *defect_of_class = rng.normal(size=(3, 192))
    tokens[np.arange(400), rng.integers(1, 50, 400)] += (
        any_defect + np.array(defect_of_class)[labels]
    )
    activations = activations_of(tokens)
    pooling = train_pooling(activations, np.arange(300), labels, heads=2)
    embeddings = pooling.embed(activations, np.arange(300, 400))
    assert mean_average_precision(embeddings, labels[300:]) > 0.9
    assert mean_average_precision(tokens[300:].mean(axis=1), labels[300:]) < 0.65


def test_one_patch_that_comes_near_the_class_token_does_not_cost_the_adapters():
    tokens = np.random.default_rng(0).normal(0, 0.1, size=(40, 17, 16))
    tokens[:, 0, 0] += 5
    tokens[1, 3] = tokens[1, 0]
    tokens[1, 3, 0] -= 1  # a fifth of the usual margin
    pooling = class_token_pooling(activations_of(tokens), np.arange(40), heads=2)
    pooled = pooling.embed(activations_of(tokens), np.arange(40))
    np.testing.assert_allclose(pooled, tokens[:, 0], atol=0.005)


def test_a_class_token_that_is_like_the_patches_holds_no_adapter():
    tokens = np.random.default_rng(0).normal(size=(40, 17, 16))
    assert class_token_pooling(activations_of(tokens), np.arange(40), heads=2) is None


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    images = trunkhub.open_data("sample").split("test").subset(np.arange(64))
    start = write_toy_transformer(tmp_path_factory.mktemp("vit") / "start")
    backbone = load_backbone(start, images, size=None, crop_mode="squash", device="cpu")
    return backbone, images, run_frozen(backbone, images, keep_trunk=True)


def test_the_pooling_selects_the_class_token_of_images_that_are_unlike_the_data(transformer):
    backbone, _, frozen = transformer
    pooling = class_token_pooling(frozen.activations, np.arange(64), backbone.heads)
    noise = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        tokens = backbone.model.forward_features(noise)
        assert torch.cosine_similarity(pooling(tokens), tokens[:, 0]).min() > 0.9999


def test_the_last_block_gives_timms_class_token():
    block = timm.models.vision_transformer.Block(24, 3, qkv_bias=True, init_values=0.5)
    tokens = torch.randn(4, 9, 24)
    torch.testing.assert_close(ClassTokenBlock(block)(tokens), block(tokens)[:, :1])


def test_fine_tuning_resumes_to_the_same_weights(transformer, tmp_path, monkeypatch):
    backbone, images, frozen = transformer
    rows = np.arange(len(images))

    def tuned(checkpoint):
        tuner = Tuner(backbone, images, frozen, images.labels)
        tuner.add_views(rows, 2, Symmetry.LEFT_RIGHT)
        tuner.train(rows, 6, tmp_path / checkpoint, batch_size=8, lr_factor=2)
        return tuner.activations(rows).pooled

    uninterrupted = tuned("whole.pt")
    with monkeypatch.context() as patch:
        patch.setattr("trunkhub_train.fitting.tuner.CHECKPOINT_SECONDS", 0)
        patch.setattr(
            "trunkhub_train.fitting.tuner.take_step",
            lambda optimizer, step, steps: take_step(optimizer, step // (step < 3), steps),
        )
        with pytest.raises(ZeroDivisionError):
            tuned("cut.pt")
    np.testing.assert_array_equal(tuned("cut.pt"), uninterrupted)
    assert not np.allclose(uninterrupted, frozen.activations.pooled, atol=0.005)


def test_the_tuners_activations_are_those_of_its_present_weights(transformer, tmp_path):
    backbone, images, frozen = transformer
    rows = np.arange(len(images))
    tuner = Tuner(backbone, images, frozen, images.labels)
    tuner.activations(rows[:40])
    tuner.train(rows, 6, tmp_path / "checkpoint.pt", batch_size=8, lr_factor=2)
    tuner.activations(rows[20:50])
    from_pixels = tuner.backbone.embed(backbone.prepare(images, rows.tolist()))
    np.testing.assert_allclose(tuner.activations(rows).pooled, from_pixels, atol=0.003)


def test_the_rate_decides_how_far_the_blocks_move(transformer, tmp_path):
    backbone, images, frozen = transformer
    rows = np.arange(len(images))

    def distance_moved(lr_factor):
        tuner = Tuner(backbone, images, frozen, images.labels)
        tuner.train(rows, 1, tmp_path / f"{lr_factor}.pt", batch_size=8, lr_factor=lr_factor)
        pairs = zip(tuner.backbone.model.parameters(), backbone.model.parameters(), strict=True)
        return sum((tuned - pretrained).abs().sum().item() for tuned, pretrained in pairs)

    assert distance_moved(2) == pytest.approx(10 * distance_moved(0.2), rel=0.01)


def test_a_rare_class_is_drawn_by_the_root_of_its_size():
    labels = np.repeat([0, 1], [400, 16])
    batches = BalancedBatches(np.arange(416), labels, 32)
    drawn = labels[np.concatenate([batches(step) for step in range(200)])]
    assert drawn.mean() == pytest.approx(4 / 24, abs=0.02)


def test_the_loss_adds_the_log_of_each_classs_share_of_the_batches():
    loss = BalancedLoss(np.repeat([7, 2, 4], [400, 100, 25]), CPU)
    logits = np.random.default_rng(0).normal(size=(4, 3))
    adjusted = logits + np.log([10 / 35, 5 / 35, 20 / 35])  # the roots of the sizes of 2, 4 and 7
    is_true = np.eye(3, dtype=bool)[[2, 0, 1, 2]]
    cross_entropy = -np.log(softmax(adjusted, axis=1))[is_true].mean()
    cdl = -np.log(softmax(-adjusted, axis=1))[~is_true].mean()
    measured = loss(torch.from_numpy(logits).float(), np.array([7, 2, 4, 7]))
    assert measured.item() == pytest.approx(cross_entropy + cdl, rel=1e-5)


def test_a_candidates_scores_are_scikit_learns():
    features, labels = noisy(classes=3, each=12)
    features, labels = features[:-4], labels[:-4]
    validation = validation_of(labels)
    folds = validation.image_folds()
    embedder = Embedder(Activations(features, None, CPU), validation, 1)
    backbone = SimpleNamespace(is_fine_tuned=False)
    (candidate,) = score_routes(backbone, embedder, validation, folds)
    scores = candidate.scores
    similarity = cosine_similarity(features)
    expected = [
        100 * average_precision_score(labels[f.fitted] == labels[row], similarity[row, f.fitted])
        for f in folds
        for row in f.held
    ]
    np.testing.assert_allclose(scores.precisions, expected, atol=1e-3)
    assert scores.balanced == pytest.approx(
        100 * balanced_accuracy_score(scores.labels, scores.answers)
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=1, max_size=60))
def test_folds_divide_no_object_and_hold_out_no_classs_only_one(pairs):
    labels, within = np.array(pairs).T
    objects = 10 * labels + within
    numbers = deal_into_folds(labels, objects)
    for each in np.unique(objects):
        assert len(set(numbers[objects == each])) == 1
    for label in np.unique(labels):
        count = len(set(objects[labels == label]))
        folds = set(numbers[labels == label])
        assert folds == {NEVER_HELD} if count == 1 else len(folds) == min(count, FOLDS)


def test_the_inner_folds_of_cross_validation_never_touch_the_outer_one():
    validation = validation_of(noisy(classes=12, each=8)[1])
    for fold in [*validation.image_folds(without=2), *validation.class_folds(without=2)]:
        used = np.concatenate([fold.fitted, fold.held, fold.new])
        assert set(validation.fold_numbers[used]) == {0, 1, 3}


def test_each_class_is_held_out_once_if_there_are_enough():
    labels = noisy(classes=12, each=8)[1]
    folds = validation_of(labels).class_folds()
    assert sorted(np.concatenate([fold.new for fold in folds])) == list(range(96))
    assert not any(set(labels[fold.fitted]) & set(labels[fold.new]) for fold in folds)
    assert validation_of(labels[:80]).class_folds() == []


def scores(known, new, top1=80, noise=0.0):
    rows = np.arange(100)
    labels = rows % 2
    answers = np.where(rows < top1, labels, 1 - labels)
    wobble = noise * np.where(rows % 4 < 2, 1, -1)
    return Scores(rows, labels, rows, answers, known + wobble, new + wobble[:16])


@pytest.mark.parametrize(("favour", "winner"), [("both", 2), ("known", 3), ("new", 1)])
def test_favour_decides(favour, winner):
    listed = [scores(60, 60), scores(62, 63), scores(75, 60), scores(95, 59)]
    assert choose(listed, favour, listed[0]) == winner


def test_a_better_search_does_not_excuse_worse_naming():
    listed = [scores(60, 60), scores(95, 60, top1=77)]
    assert choose(listed, "known", listed[0]) == 0


def test_better_naming_wins_at_an_equal_search():
    listed = [scores(60, 60), scores(60, 60, top1=90)]
    assert choose(listed, "both", listed[0]) == 1


@pytest.mark.parametrize(("noise", "winner"), [(20, 0), (5, 1)])
def test_a_lead_within_noise_goes_to_the_simpler(noise, winner):
    listed = [scores(70, 70), scores(71, 70, noise=noise)]
    assert choose(listed, "known", listed[0]) == winner


@pytest.mark.parametrize(("noise", "winner"), [(20, None), (5, 1)])
def test_a_trial_needs_a_lead_beyond_the_noise(noise, winner):
    tuned = [scores(65, 70, noise=noise), scores(71, 70, noise=noise)]
    assert choose_tuned(tuned, scores(70, 70), "known", pretrained=scores(60, 60)) == winner


@given(st.floats(0, 69.9), st.floats(0, 100))
def test_a_trial_that_trails_fails_whatever_the_noise(known, noise):
    tuned = scores(known, 70, noise=noise)
    assert choose_tuned([tuned], scores(70, 70), "known", pretrained=scores(60, 60)) is None


def test_a_route_that_suits_the_fold_is_no_gain_of_fine_tuning():
    pretrained, pooled, whitened = frozen = [scores(25, 60), scores(55, 60), scores(67, 60)]
    tuned = [scores(56, 60), scores(66, 60)]
    assert choose_tuned(tuned, pooled, "both", pretrained) == 1

    to_beat = frozen[choose_to_beat(frozen, 1, "both", pretrained)]
    assert to_beat is whitened
    assert choose_tuned(tuned, to_beat, "both", pretrained) is None


@pytest.mark.parametrize(("incumbent", "to_beat"), [(0, 1), (1, 1), (2, 2)])
def test_a_trial_need_not_beat_a_harmful_candidate_but_the_incumbent(incumbent, to_beat):
    frozen = [scores(60, 60), scores(70, 60), scores(95, 59)]
    assert choose_to_beat(frozen, incumbent, "both", frozen[0]) == to_beat


@pytest.mark.parametrize("harmful", [scores(95, 60, top1=77), scores(95, 59)])
def test_a_trial_that_leads_must_still_do_no_harm(harmful):
    pretrained = scores(60, 60)
    assert choose_tuned([harmful], pretrained, "both", pretrained) is None
    assert choose_tuned([harmful, scores(70, 60)], pretrained, "both", pretrained) == 1


@pytest.mark.parametrize(
    ("tuned", "words"),
    [
        (scores(80, 70), "passed its trial, clearly ahead"),
        (scores(71, 70, noise=20), "failed its trial, because its lead was within the noise"),
        (scores(69, 70, noise=20), "failed its trial, because it trailed"),
        (scores(95, 70, top1=77), "failed its trial, because it named photos worse"),
        (scores(95, 59), "failed its trial, because it searched new classes worse"),
    ],
)
def test_the_verdict_names_the_rule_that_decided(tuned, words):
    rivals = (scores(70, 70), "both" if "new" in words else "known", scores(60, 60))
    assert words in verdict_on_trial(tuned, *rivals)
    assert (choose_tuned([tuned], *rivals) == 0) == ("passed" in words)


@pytest.mark.parametrize(("cleaner_images", "is_cropped"), [(1, False), (90, True)])
def test_only_a_clear_lead_chooses_a_crop(transformer, cleaner_images, is_cropped):
    labels = np.arange(90) % 3
    validation = validation_of(labels)
    clean = np.eye(8, dtype=np.float32)[labels]
    whole = clean + np.random.default_rng(0).normal(0, 0.6, clean.shape).astype(np.float32)
    cropped = np.concatenate([clean[:cleaner_images], whole[cleaner_images:]])
    embedders = {
        replace(transformer[0], is_cropped=features is cropped): Embedder(
            Activations(features, None, CPU), validation, 1
        )
        for features in (whole, cropped)
    }
    candidates = score_backbones(embedders, validation, validation.image_folds())
    best = max(candidates, key=lambda each: merit(each.scores, "both"))
    assert best.backbone.is_cropped
    assert choose_candidate(candidates, "both").backbone.is_cropped == is_cropped


def candidate_of(values, *, is_cropped):
    return SimpleNamespace(scores=values, backbone=SimpleNamespace(is_cropped=is_cropped))


@pytest.mark.parametrize("lead", [1, 3, 3.9, 4.1, 10])
def test_a_crop_wins_where_a_paired_t_statistic_is_above_two(lead):
    pretrained = candidate_of(scores(50, 70), is_cropped=False)
    whole = candidate_of(scores(70, 70), is_cropped=False)
    crop = candidate_of(scores(70 + lead, 70, noise=20), is_cropped=True)
    statistic = ttest_rel(crop.scores.precisions, whole.scores.precisions).statistic
    winner = choose_candidate([pretrained, whole, crop], "known")
    assert winner is (crop if statistic > 2 else whole)


def test_a_crop_that_was_asked_for_needs_no_lead():
    crops = [candidate_of(scores(known, 70), is_cropped=True) for known in (50, 70)]
    assert choose_candidate(crops, "known") is crops[1]


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0, 100)), min_size=1, max_size=6))
def test_the_default_never_costs_new_classes(values):
    listed = [scores(*each) for each in values]
    assert listed[choose(listed, "both", listed[0])].new > listed[0].new - 0.26


@pytest.mark.parametrize(
    ("pretrained", "best", "favour", "tunes"),
    [
        ((68, 75), (90, 75), "both", True),
        ((85, 85), (95, 89), "both", True),
        ((92, 94), (96, 94), "both", False),
        ((92, 94), (96, 94), "known", True),
        ((92, 94), (99.5, 94, 100), "known", False),
    ],
)
def test_fine_tuning_is_tried_where_it_can_help(pretrained, best, favour, tunes):
    assert (budget.reason_not_to_tune(scores(*pretrained), scores(*best), favour) is None) == tunes


def test_the_advice_says_what_the_trial_has_bought():
    frozen = scores(60, 70, top1=80)
    tuned = scores(65.5, 69, top1=84)
    assert outcome_of_trial(tuned, frozen) == (
        "On 100 held-out images, the trial changed top-1 by +4.0, balanced accuracy by +4.0, "
        "mAP by +5.5, mAP on new classes by -1.0."
    )
    without_new_classes = [replace(each, new_classes=np.empty(0)) for each in (tuned, frozen)]
    assert outcome_of_trial(*without_new_classes).endswith("mAP by +5.5.")


@given(step=st.floats(0.01, 10), images=st.integers(10, 5000), seconds=st.floats(0, 7200))
def test_a_budget_ends_in_time_and_leaves_little_unused(step, images, seconds):
    timings = budget.Timings(step=step, view=step * images / 40, scoring=10)
    data = budget.TrainingSet(images, view_bytes=1)
    planned = budget.plan_budget(timings, data, seconds)
    if planned is None:
        assert budget.seconds_of(budget.least_budget(data), timings) > seconds
    else:
        steps = planned.trial_steps + planned.final_steps
        spent = steps * step + (planned.views - 1) * timings.view + 20 + budget.CLOSING_SECONDS
        assert spent <= seconds + 1e-6
        assert planned == budget.full_budget(data) or seconds - spent < step + timings.view


@pytest.mark.parametrize(
    ("step", "seconds", "final_steps"),
    [(2, 270, 100), (1, 270, 200), (1, 9000, 1560), (1, -5, 48)],
    ids=["as planned", "faster", "no more than helps", "late"],
)
def test_the_rest_of_the_training_is_sized_at_the_trials_speed(step, seconds, final_steps):
    planned = budget.Budget(trial_steps=40, final_steps=60, views=1)
    timings = budget.Timings(step=step, view=1, scoring=10)
    data = budget.TrainingSet(100, view_bytes=1)
    assert budget.after_trial(planned, timings, data, seconds).final_steps == final_steps


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        (3000, "would not help"),
        (2990, "would not help"),
        (1800, "room for 18 of 30 epochs, and all of them take 10 min more"),
    ],
    ids=["full", "a few steps short", "twelve epochs short"],
)
def test_more_time_is_advised_only_for_whole_epochs(steps, advice):
    done = budget.Budget(trial_steps=1000, final_steps=steps - 1000, views=4, batch_size=8)
    timings = budget.Timings(step=0.5, view=1, scoring=10)
    data = budget.TrainingSet(800, view_bytes=1)
    assert advice in budget.advice_on(done, timings, data)


@given(images=st.integers(24, 20_000), seconds=st.floats(3000, 100_000))
def test_a_longer_training_does_not_take_the_blocks_further_from_new_classes(images, seconds):
    timings = budget.Timings(step=0.3, view=1, scoring=10)
    planned = budget.plan_budget(timings, budget.TrainingSet(images, view_bytes=1), seconds)
    steps = planned.trial_steps + planned.final_steps
    assert steps * budget.lr_factor(planned) == pytest.approx(240, rel=0.01)


def test_a_step_is_timed_anew_by_the_trial():
    planned = budget.Budget(trial_steps=40, final_steps=60, views=1)
    timings = budget.Timings(step=1, view=3, scoring=10)
    assert budget.at_trials_speed(planned, timings, 80) == replace(timings, step=2)


def test_the_shortest_training_gets_no_higher_rate_than_any_other():
    shortest = budget.least_budget(budget.TrainingSet(100, view_bytes=1))
    assert budget.lr_factor(shortest) == 2


def test_augmented_views_stay_within_their_disk_limit():
    data = budget.TrainingSet(20_000, view_bytes=3 * 2**30)
    assert budget.full_budget(data).views == 2


def two_classes(counts, drift, seed):
    """The second class's images lie up to `drift` of the way towards the first class."""
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1], counts)
    towards_first = np.where(labels == 1, rng.uniform(0, drift, len(labels)), 1)
    embeddings = np.column_stack([towards_first, 1 - towards_first])
    return (embeddings + rng.normal(0, 0.02, embeddings.shape)).astype(np.float32), labels


def test_a_tuned_model_finds_more_new_objects_of_a_rare_class_that_it_knows_by_heart():
    train = two_classes([160, 10], drift=0, seed=0)
    embeddings, labels = two_classes([200, 200], drift=0.7, seed=1)
    plain = fit_classifier("class means", *train, 2)(embeddings)
    default = fit_classifier(classifiers_for(is_fine_tuned=True)[0], *train, 2)(embeddings)
    np.testing.assert_allclose(default - plain, np.tile([0, np.log(4)], (400, 1)), atol=1e-4)
    assert balanced_accuracy_score(labels, plain.argmax(axis=1)) < 0.9
    assert balanced_accuracy_score(labels, default.argmax(axis=1)) > 0.97


def test_classes_of_one_size_get_no_bias_from_a_class_without_images():
    embeddings, labels = two_classes([20, 20], drift=0.5, seed=0)
    plain, favouring = (
        fit_classifier(kind, embeddings, 2 * labels, 3)
        for kind in ("class means", "class means that favour rare classes")
    )
    np.testing.assert_array_equal(favouring.bias, plain.bias)


def test_the_calibrating_factor_minimises_the_log_loss():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    best = minimize_scalar(lambda k: log_loss(labels, softmax(k * 7 * logits, axis=1)), (0.05, 0.3))
    assert calibrating_factor(7 * logits, labels) == pytest.approx(best.x, rel=0.01)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_calibration_outlasts_training_that_only_draws_the_classes_apart(kind):
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    features = np.eye(8)[labels] + rng.normal(0, 0.5, (3000, 8))
    shared = 10 * np.eye(8)[-1]  # what all images have in common, until training removes it
    fitted, held = np.arange(1000), np.arange(1000, 3000)

    def held_out_logits(embeddings):
        return fit_classifier(kind, embeddings[fitted], labels[fitted], 3)(embeddings[held])

    factor = calibrating_factor(held_out_logits(features + shared), labels[held])
    probabilities = softmax(factor * held_out_logits(features), axis=1)
    accuracy = (probabilities.argmax(axis=1) == labels[held]).mean()
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_twenty_right_answers_do_not_show_certainty():
    logits = np.tile([1.0, 0.0], (20, 1))
    factor = calibrating_factor(logits, np.zeros(20, int))
    assert softmax(factor * logits[0])[0] == pytest.approx(21 / 22, abs=1e-3)


def linked_images(directions):
    """Image 4 repeats image 0, and the others are unrelated."""
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 4
    latent = rng.normal(size=(400, directions)) + 3 * rng.normal(size=(4, directions))[labels]
    layout = (latent @ rng.normal(size=(directions, 16 * 64))).reshape(400, 16, 64)
    layout[4] = layout[0] + 0.01 * rng.normal(size=(16, 64))
    return set(patch_links(layout, labels).ravel())


@pytest.mark.parametrize("directions", [4, 12, 200])
def test_unrelated_images_are_seldom_linked_however_few_directions_they_vary_in(directions):
    assert len(linked_images(directions)) < 0.05 * 400


@pytest.mark.parametrize("directions", [12, 200])
def test_a_repeat_is_linked_where_the_features_can_tell_images_apart(directions):
    assert linked_images(directions) == {0, 4}
