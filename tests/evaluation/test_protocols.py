"""Each protocol from images to a stored result, against timm and scikit-learn."""

import inspect
import json
import shutil
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import timm
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import trunkhub_eval as ev
from tests.data.making import parquet, write
from trunkhub import open_data, read_result
from trunkhub.core.keywords import with_defaults
from trunkhub.data import hold_out
from trunkhub.formats.results import describe_result
from trunkhub_cli.commands import evaluate
from trunkhub_eval.metrics.geometry import icda, nc1, nc2
from trunkhub_export import Head, export, load_extractor
from trunkhub_export.running.classes import match_head

PROTOCOLS = {
    "classify": {},
    "linear": {},
    "transfer": {},
    "knn": {},
    "retrieval": {},
    "fewshot": {"ways": 3, "queries": 3, "episodes": 50},
    "geometry": {},
}


def timm_logits(folder, images):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([transform(images.image(i)) for i in range(len(images))])).numpy()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_eager_and_onnx_agree_and_store_what_they_return(
    protocol, extractor, exported, clothes, tmp_path, cli
):
    eager = getattr(ev, protocol)(extractor, clothes, **PROTOCOLS[protocol])
    flags = [word for key, value in PROTOCOLS[protocol].items() for word in (f"--{key}", value)]
    out = tmp_path / "new" / "result.json"
    done = cli("eval", protocol, exported, "--data", clothes, *flags, "--json", "--out", out)
    assert done.code == 0
    assert done.out == out.read_text()
    onnx = read_result(out)
    assert onnx.runtime == "onnx"
    assert onnx.weights_hash == eager.weights_hash
    found, expected = (np.array(list(one.metrics.values()), float) for one in (onnx, eager))
    assert found == pytest.approx(expected, rel=1e-2, nan_ok=True)
    assert str(clothes.parent) not in done.out
    accuracies = [name for name in onnx.metrics if name.startswith(("top", "mean", "rec", "map"))]
    assert list(onnx.intervals) == accuracies
    if onnx.outcomes:
        share = np.mean(onnx.outcomes.unpack()) / onnx.outcomes.out_of
        assert onnx.metrics[onnx.outcomes.metric] == pytest.approx(100 * share)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_scoring_on_validation_never_reads_a_test_image(protocol, extractor, own_clothes):
    for file in (own_clothes / "test").rglob("*.png"):
        file.write_bytes(b"off limits")
    result = getattr(ev, protocol)(extractor, own_clothes, split="val", **PROTOCOLS[protocol])
    train = open_data(own_clothes).split("train")
    sizes = result.data.sizes
    held = train.subset(hold_out(train, "val"))
    assert sizes["val"] == len(held) == 20
    assert sizes.get("train", 0) + sizes.get("tune", 0) in (0, 76)
    if "mistakes" in result.details:
        assert result.outcomes.cases == held.fingerprint


@pytest.mark.parametrize("name", [*PROTOCOLS, "openset", "report"])
def test_a_command_has_the_options_of_its_function(name):
    (declaration,) = get_args(getattr(ev, name).__annotations__["options"])
    flags = inspect.signature(getattr(evaluate, name)).parameters
    for keyword, default in with_defaults(declaration, {}).items():
        assert flags[keyword].default == default


@pytest.mark.parametrize("name", [*PROTOCOLS, "openset"])
def test_a_misspelt_keyword_is_refused(name, extractor, clothes):
    with pytest.raises(TypeError, match="batchsize"):
        getattr(ev, name)(extractor, clothes, batchsize=3)


def test_classify_matches_timm_by_name_and_saves_to_the_model(make_model, clothes, cli):
    names = ["trouser", "hat", "bag", "scarf", "sneaker", "dress"]
    folder = make_model(names)
    images = open_data(clothes).split("test")
    done = cli("eval", "classify", folder, "--data", clothes)
    (result,) = map(read_result, (folder / "results").iterdir())
    logits = timm_logits(folder, images)
    truth = images.labels_in(names)
    assert result.outcomes.unpack() == (logits.argmax(1) == truth).tolist()
    assert result.metrics["top5"] == 100 * (logits.argmin(1) != truth).mean()
    logits[:, [1, 3]] = -np.inf
    assert result.metrics["top1_restricted"] == 100 * (logits.argmax(1) == truth).mean()
    assert list(result.details["per_class"]) == list(images.classes)
    assert f"{result.metrics['top1']:.1f}  (95%: " in done.out


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("classes", "outputs"),
    [
        (["n03888257", "n01440764", "other"], [701, 0, -1]),
        (["n01443537_goldfish", "n02012849"], [1, 134]),
        (["tench, Tinca tinca", "English_springer", "golf ball"], [0, 217, 574]),
        (["mouse", "baby"], [-1, -1]),
        (["0", "1"], [-1, -1]),
        ([str(number) for number in range(1000)], list(range(1000))),
    ],
)
def test_an_imagenet_head_knows_wordnet_ids(named, classes, outputs):
    ids = tuple(timm.data.ImageNetInfo().label_names()) if named else None
    head = Head(weight=np.zeros((1000, 2)), bias=np.zeros(1000), classes=ids)
    assert match_head(head, classes).outputs.tolist() == outputs


def imagenet_words():
    info = timm.data.ImageNetInfo()
    return [info.index_to_description(index) for index in range(1000)]


def test_imagenet_in_words_is_matched_in_any_spelling_and_order():
    head = Head(weight=np.zeros((1000, 2)), bias=np.zeros(1000))
    words = imagenet_words()
    expected = list(range(1000))
    assert words[134] == words[517] == "crane"
    words[517] = "crane2"
    words[1] = "a golden fish"
    words[7] = "rooster"
    short = [name.split(",")[0] for name in words]
    for names in (words, short, [name.split(",")[-1] for name in words]):
        assert match_head(head, names).outputs.tolist() == expected
    words[2], words[3], expected[2], expected[3] = words[3], words[2], 3, 2
    assert match_head(head, words).outputs.tolist() == expected
    for doubtful in (1, 7, 134, 517):  # out of order, nothing says which these are
        expected[doubtful] = -1
    assert match_head(head, words[::-1]).outputs.tolist() == expected[::-1]


def test_imagenet_in_words_scores_as_by_wordnet_id(make_model, tmp_path):
    model = make_model([], num_classes=1000)
    labels = [0, 134, 517, 517, 638, 639]
    results = []
    on_the_hub = imagenet_words()
    on_the_hub[517] = "crane2"  # as ILSVRC/imagenet-1k spells it
    forms = [imagenet_words(), on_the_hub, timm.data.ImageNetInfo().label_names()]
    for form, names in enumerate(forms):
        file = parquet([f"{n}.png" for n in range(6)], {"label": names}, label=labels)
        data = write(tmp_path / str(form), {"test-00000.parquet": file})
        results.append(ev.classify(model, data))
        dataset = open_data(data)
        matched = match_head(load_extractor(model).head, dataset.classes, dataset.listed_classes)
        assert matched.outputs.tolist() == sorted(set(labels))
    assert results[0].metrics == results[1].metrics == results[2].metrics


def test_only_an_imagenet_model_scores_all_of_a_folder_without_splits(
    make_model, extractor, own_clothes
):
    flat = (own_clothes / "train").rename(own_clothes.with_name("flat"))
    assert ev.classify(extractor, flat).data.sizes == {"test": 20}
    for folder, name in zip(sorted(flat.iterdir()), ["n04026417", "n03450230"], strict=False):
        folder.rename(flat / name)
    result = ev.classify(make_model([], num_classes=1000), f"{flat}::classes=n04026417,n03450230")
    assert result.data.sizes == {"all": 48}
    assert "top1_restricted" in result.metrics


def test_a_head_trained_on_some_wordnet_folders_keeps_its_own_order():
    head = Head(weight=np.zeros((2, 2)), bias=np.zeros(2), classes=("n09999999", "n01440764"))
    assert match_head(head, ["n01440764", "n09999999"]).outputs.tolist() == [1, 0]


@pytest.mark.parametrize("protocol", [ev.linear, ev.transfer])
def test_a_probe_refits_on_all_training_images(protocol, extractor, clothes, arrays):
    result = protocol(extractor, clothes)
    x, y = arrays["train"]
    test, truth = arrays["test"]
    peer = LogisticRegression(C=1 / result.details["penalty"], solver="newton-cholesky", tol=1e-10)
    assert (
        result.outcomes.unpack() == (peer.fit(x.astype(float), y).predict(test) == truth).tolist()
    )
    assert result.metrics["top1"] > 50  # of four classes, on an untrained network
    assert result.data.sizes == {"train": 76, "val": 20, "test": 32}


def test_a_sources_own_validation_split_is_used(extractor, own_clothes):
    shutil.copytree(own_clothes / "test", own_clothes / "val")
    assert ev.transfer(extractor, own_clothes).data.sizes == {"train": 96, "val": 32, "test": 32}
    assert ev.knn(extractor, own_clothes, split="val").data.sizes == {"train": 96, "val": 32}


def test_a_full_crop_gives_other_features(extractor, clothes):
    results = [ev.transfer(extractor, clothes, full_crop=whole) for whole in (False, True)]
    assert results[0].details["validation"] != results[1].details["validation"]
    assert results[0].key != results[1].key


def test_classes_of_one_image_or_none_to_train_on(extractor, own_clothes):
    for file in sorted((own_clothes / "train/bag").iterdir())[1:]:
        file.unlink()
    shutil.rmtree(own_clothes / "train/dress")
    for protocol in (ev.linear, ev.knn):
        result = protocol(extractor, own_clothes)
        assert result.details["per_class"]["dress"] == 0
        assert "'dress'" in result.data.notes[-1]
    assert "gallery: 8" in ev.retrieval(extractor, own_clothes).data.notes[-1]


def test_knn_and_recall_match_scikit_learn(extractor, clothes, arrays):
    x, y = arrays["train"]
    test, truth = arrays["test"]
    peer = KNeighborsClassifier(3, metric="cosine", weights=lambda d: np.exp(-d / 0.07)).fit(x, y)
    assert ev.knn(extractor, clothes, k=3).metrics["top1"] == 100 * peer.score(test, truth)
    _, others = NearestNeighbors(n_neighbors=2, metric="cosine").fit(test).kneighbors()
    found = ev.retrieval(extractor, clothes, k=[2], gallery="self").metrics["recall_at_2"]
    assert found == 100 * (truth[others] == truth[:, None]).any(1).mean()


def test_skipped_images_are_counted(extractor, own_clothes):
    next((own_clothes / "test/bag").iterdir()).write_bytes(b"")
    result = ev.knn(extractor, own_clothes, skip_unreadable=True)
    assert result.data.sizes["test"] == 31
    assert result.data.notes == ("Unreadable images left out: 1 of 32.",)


def test_fewshot_is_seeded_and_pairs_across_methods(extractor, clothes):
    def run(**options):
        return ev.fewshot(extractor, clothes, **PROTOCOLS["fewshot"] | options)

    first = run(method="simpleshot")
    centred = run(method="simpleshot", base=clothes)
    assert run(method="simpleshot") == first
    assert run().outcomes.cases == first.outcomes.cases != run(seed=1).outcomes.cases
    assert centred.metrics != first.metrics
    assert centred.data.sizes["base"] == 96
    assert ["not new to it" in note for note in centred.data.notes] == [True]
    assert "L2N" in first.data.notes[1]
    assert describe_result(first) != describe_result(centred)


def test_finetune_runs_eagerly_and_leaves_the_model_as_it_was(extractor, clothes, arrays):
    options = {"ways": 2, "shots": 2, "queries": 6, "episodes": 1}
    result = ev.fewshot(
        extractor, f"{clothes}::classes=sneaker,trouser", method="finetune", **options
    )
    assert result.outcomes.out_of == 12
    image = open_data(clothes).split("test").read(0)
    assert extractor(image)[0] == pytest.approx(arrays["test"][0][0], abs=1e-5)


def test_openset_scores_by_each_rule_and_tunes_its_threshold_on_validation(make_model, clothes):
    folder = make_model(["sneaker", "bag"], scoring="max_logit")
    data = open_data(clothes)
    model = load_extractor(folder)
    train = data.split("train")
    known = data.split("test").labels_in(["sneaker", "bag"]) >= 0
    val = train.subset(hold_out(train, "val") & (train.labels_in(["sneaker", "bag"]) >= 0))

    def scores(images):
        logits = timm_logits(folder, images).astype(float)
        features = model([images.read(i) for i in range(len(images))])
        return {
            None: logits.max(1),
            "max_softmax": softmax(logits, axis=1).max(1),
            "max_sigmoid": expit(logits).max(1),
            "reciprocal": logits.max(1) + np.square(features).mean(1),
        }

    on_val = scores(val)
    for rule, score in scores(data.split("test")).items():
        found = ev.openset(model, data, scoring=rule, tpr=0.8).metrics
        assert found["auroc"] == pytest.approx(100 * roc_auc_score(known, score))
        assert found["threshold"] == pytest.approx(np.sort(on_val[rule])[2], abs=1e-5)
        assert found["fpr_at_threshold"] == 100 * (score[~known] >= found["threshold"]).mean()
        assert found["oscr"] <= found["top1"]
    on_its_own_images = ev.openset(model, data, split="val")
    assert on_its_own_images.metrics["tpr_at_threshold"] is None
    assert on_its_own_images.metrics["fpr_at_threshold"] is None


def test_validation_images_are_those_that_the_model_was_kept_from(make_model, clothes, tmp_path):
    folder = make_model(["sneaker", "bag"])
    train = open_data(clothes).split("train")
    assert "may have trained" in ev.openset(folder, clothes).data.notes[0]
    folder = make_model(["sneaker", "bag"], hold_out=0.1)
    file = tmp_path / "far.onnx"
    export(folder, file)
    held = train.subset(hold_out(train, "val", 0.1))
    for model in (folder, file):
        result = ev.openset(model, clothes)
        assert result.data.notes == ()
        assert result.details["threshold_images"] == 4
        assert ev.knn(model, clothes, split="val").outcomes.cases == held.fingerprint


def test_geometry_does_not_take_part_of_a_head_for_the_whole(extractor, clothes, arrays):
    found = ev.geometry(extractor, f"{clothes}::classes=1:4").metrics
    x, y = arrays["test"]
    assert found["nc1"] == pytest.approx(nc1(x[y > 0], y[y > 0]), rel=1e-4)
    assert found["nc2"] == pytest.approx(nc2(extractor.head.weight))
    assert found["nc3"] is found["nc4"] is None
    assert ev.geometry(extractor, clothes).metrics["nc4"] > 0
    assert found["log_det"] is None
    assert found["rank"] < 24
    assert "icda" not in found


def test_icda_compares_each_domain_with_the_others(extractor, clothes, arrays, tmp_path):
    manifest = ["path,label,split,domain"]
    for split, images in open_data(clothes).splits.items():
        manifest += [
            f"{clothes / path},{images.classes[images.labels[row]]},{split},{'ab'[row % 2]}"
            for row, path in enumerate(images.paths())
        ]
    data = tmp_path / "domains.csv"
    data.write_text("\n".join(manifest))
    x, y = arrays["train"]
    test, truth = arrays["test"]
    within = icda(test[::2], truth[::2], test[1::2], truth[1::2])
    assert ev.geometry(extractor, data).metrics["icda"] == pytest.approx(within, abs=1e-6)
    across = icda(x[::2], y[::2], np.r_[x[1::2], test[1::2]], np.r_[y[1::2], truth[1::2]])
    held_out = ev.geometry(extractor, f"{data}::test_domain=b")
    assert held_out.details["icda"] == pytest.approx({"b": across}, abs=1e-6)


def test_a_model_without_a_head(make_model, clothes, cli):
    folder = make_model([])
    done = cli("eval", "classify", folder, "--data", clothes)
    assert done.code == 2
    assert done.out == ""
    assert "has no classifier" in done.err
    found = json.loads(cli("eval", "geometry", folder, "--data", clothes, "--json").out)["metrics"]
    assert [found[f"nc{number}"] is None for number in (1, 2, 3, 4)] == [False, True, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fewshot", "needs 5 classes of 16 images"),
        ("fewshot --ways 4 --shots 4 --queries 5", "the largest has 8"),
        ("fewshot --ways 1", "ways must be 2 or more"),
        ("fewshot --method finetune", "use finetune-frozen"),
        ("fewshot --base sample", "only simpleshot"),
        ("openset", "knows all of the classes"),
        ("openset --tpr 95", "such as 0.95"),
        ("knn -k 0", "k must be 1 or more"),
        ("retrieval --split all", "would score the images that were fitted"),
        ("linear --epochs 3", "add --solver sgd"),
        ("linear --solver sgd --lr nan", "positive number"),
        ("linear --out result.csv", "must end in .json"),
        ("linear --batch-size 0", "batch_size"),
        ("transfer --suite", "none of the suite's sets"),
        ("classify --data sample", "has no output for"),
    ],
)
def test_bad_input_is_refused_before_any_feature_is_computed(
    arguments, message, exported, clothes, cli
):
    protocol, *flags = arguments.split()
    done = cli("eval", protocol, exported, "--data", clothes, *flags)
    assert done.code == 2
    assert done.out == ""
    assert message in done.err.splitlines()[-1]
    assert "Computing" not in done.err


def test_an_onnx_file_is_evaluated_without_torch(exported, clothes):
    script = (
        "import sys, trunkhub_eval as ev\n"
        "for protocol in ev.classify, ev.linear, ev.knn, ev.geometry:\n"
        "    protocol(*sys.argv[1:], device='cpu')\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, exported, clothes], check=True)
