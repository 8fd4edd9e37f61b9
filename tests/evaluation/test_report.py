"""The HTML report, read back with a parser."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.manifold import trustworthiness

import trunkhub_eval as ev
from trunkhub.core.cache import cache_dir
from trunkhub.formats.results import Outcomes
from trunkhub_eval.reporting.comparison import compare, generalisation
from trunkhub_eval.reporting.entries import gather
from trunkhub_eval.reporting.gallery import galleries, tsne
from trunkhub_export.arrays import l2_normalize

AWKWARD = ["<script>alert(1)<b>", '" onload="x', "$\\frac{$ {{ 7*7 }} &amp;", "猫 🐈 עברית"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())

    def values(self, attribute):
        return [value for name, value in self.attributes if name == attribute]


@pytest.fixture
def result(extractor, clothes):
    return ev.knn(extractor, clothes)


def changed(result, weights, *, data=None, **fields):
    if data:
        fields["data"] = result.data.model_copy(update={"name": data, "fingerprint": data})
        fields["outcomes"] = result.outcomes.model_copy(update={"cases": data})
    return result.model_copy(update={"weights_hash": weights, "model": weights, **fields})


def test_a_whole_page_is_self_contained_and_names_stay_text(make_model, own_clothes, tmp_path, cli):
    for split in ("train", "test"):
        for folder, name in zip(sorted((own_clothes / split).iterdir()), AWKWARD, strict=True):
            for file in list(folder.iterdir()):
                file.rename(folder / f'"><i>{file.name}')
            folder.rename(folder.with_name(name))
    data = own_clothes.rename(own_clothes.with_name("<u>$data$"))
    models = [make_model(AWKWARD, seed=seed, name=f"<s>$model_{seed}") for seed in (0, 1)]
    rows = [{"format": 1}, *({"step": step, "loss": 1 / step} for step in (1, 2, 3))]
    (models[0] / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for model in models:
        ev.transfer(model, f"{data}::classes=0:2")
    out = tmp_path / "report.html"
    done = cli("report", *models, "--data", data, "--out", out)
    assert done.code == 0
    assert done.out == f"{out}\n"
    page = Page(out)
    assert not page.tags & {"script", "b", "i", "u", "s", "link", "a"}
    assert not page.values("onload")
    assert {*AWKWARD, "<u>$data$", "<s>$model_1", "paired difference"} <= set(page.texts)
    assert "Nearest neighbours" in page.texts
    assert any(text.endswith("most confident mistakes") for text in page.texts)
    assert all(source.startswith("data:image/") for source in page.values("src"))
    plots = {"training loss", "Eigenvalue spectra", "t-SNE map of the features"}
    assert {*plots, "In-domain against out-of-domain accuracy"} <= set(page.values("alt"))
    assert any('"><i>' in name for name in page.values("alt"))
    assert str(tmp_path) not in out.read_text(encoding="utf-8")


def test_result_files_alone_give_galleries_while_their_data_is_here(
    extractor, own_clothes, tmp_path
):
    ev.knn(extractor, own_clothes, out=tmp_path / "results" / "knn.json")

    def photographs(**options):
        page = Page(ev.report(tmp_path / "results", tmp_path / "report.html", **options))
        assert "Top-1 accuracy" in page.texts
        return sum(source.startswith("data:image/jpeg") for source in page.values("src"))

    assert photographs() > 30
    assert photographs(images=False) == 0
    next((own_clothes / "test/bag").iterdir()).unlink()
    assert photographs() == 30  # neighbours and doubtful labels; the mistakes' places are void
    shutil.rmtree(own_clothes)
    assert photographs() == 0
    shutil.rmtree(cache_dir())
    assert photographs() == 0


def test_only_the_same_question_is_paired(result):
    better = np.array(result.outcomes.unpack())
    better[np.flatnonzero(better == 0)[:2]] = 1
    outcomes = Outcomes.pack(better, metric="top1", cases=result.outcomes.cases)
    others = [
        changed(result, "b", outcomes=outcomes),
        changed(result, "c", outcomes=outcomes.model_copy(update={"cases": "other images"})),
        changed(result, "d", settings={"k": 1}),
        changed(result, "e", protocol_version=2),
    ]
    groups = compare(gather([result, *others], None, "cpu"))
    assert [len(group.present) for group in groups] == [3, 1, 1]
    leads = [lead and lead.value for lead in groups[0].differences()]
    assert leads == [None, 100 * 2 / 32, None, None, None]


def test_out_of_domain_averages_only_sets_that_all_models_have(result):
    scores = {"a": {"home": 70, "x": 50, "y": 60, "z": 99}, "b": {"home": 80, "x": 40, "y": 50}}
    results = [
        changed(result, model, data=data, protocol=protocol, metrics={"top1": top1})
        for model, row in scores.items()
        for data, top1 in row.items()
        for protocol in (["linear", "transfer"] if data == "home" else ["transfer"])
    ]
    entries = gather(results, None, "cpu")
    found = generalisation(entries, compare(entries))
    assert found.out_of_domain == ["x", "y"]
    assert [point[1:] for point in found.points] == [(70, 55), (80, 45)]


def test_a_model_stands_for_its_exports_too(extractor, exported, clothes, result):
    ev.knn(exported, clothes)
    runtimes = [
        [e.results[0].runtime for e in gather([m], None, "cpu")] for m in (extractor, exported)
    ]
    assert runtimes == [["eager", "onnx"], ["onnx"]]


def test_bad_sources_and_targets(exported, tmp_path, cli):
    (tmp_path / "other.json").write_text("[]")
    cases = [
        (exported, "a.html", "has no results yet"),
        (exported, "a.pdf", "must end in .html"),
        (tmp_path / "other.json", "a.html", "other.json"),
        (tmp_path / "absent.json", "a.html", "absent.json"),
    ]
    for source, out, message in cases:
        done = cli("report", source, "--out", tmp_path / out)
        assert done.code == 2
        assert message in done.err
        assert not (tmp_path / out).exists()


def test_the_map_keeps_neighbours_together(blobs):
    x = blobs(150, 20, 8)[0] - 3
    assert trustworthiness(l2_normalize(x), tsne(x)) > 0.95


@pytest.mark.parametrize("features", [np.ones((1, 3)), np.eye(2), np.eye(5), np.ones((9, 3))])
def test_the_map_takes_any_few_points(features):
    places = tsne(features)
    assert places.shape == (len(features), 2)
    assert np.isfinite(places).all()


def test_classes_that_the_head_lacks_are_never_in_domain(make_model, clothes):
    model = make_model(["sneaker", "trouser"])
    known = "classes=2:4"
    new = "classes=0:2"
    results = [
        protocol(model, f"{clothes}::{part}")
        for part in (new, known)
        for protocol in (ev.linear, ev.transfer)
    ]
    results.append(ev.transfer(model, f"{clothes}::{new}", full_crop=True))
    entries = gather(results, None, "cpu")
    found = generalisation(entries, compare(entries))
    assert found.in_domain.first == results[2]
    assert found.out_of_domain == [results[0].data.name]
    entries = gather([results[0], results[3]], None, "cpu")
    assert generalisation(entries, compare(entries)) is None


def test_mistakes_on_the_models_own_validation_images_are_shown(make_model, clothes):
    entries = gather([ev.classify(make_model(hold_out=0.1), clothes, split="val")], None, "cpu")
    (shown,) = galleries(entries, compare(entries), prefer=None, images=True)
    assert shown.mistakes
