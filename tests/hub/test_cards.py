import ast
import json
import shlex
import shutil

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import ModelCard
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import trunkhub
from tests.hub.helpers import (
    MARKDOWN,
    assert_refused,
    edit_config,
    edit_weights,
    files_of,
    nudge,
    snippets,
)
from trunkhub.cards import markdown
from trunkhub.formats.card import read_card
from trunkhub.formats.results import DataRecord, store_result, waiting_results

PIECES = ["|", "`", "```", "\n", "\n---\n", "# ", "*", "_", "[a](b)", "![", "<b>", "&amp;", "\\"]
PIECES += ["\n<!-- trunkhub:end -->\n", "<!-- trunkhub:end -->", "{{ x }}", ": ", '"', "'", "~~"]
PIECES += ["1. ", "- ", "\u2028", "\x00", "é😀", "a", " ", "$", "="]
awkward = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda pieces: "".join(pieces) + "z")


def data(name, **more):
    return DataRecord(name=name, fingerprint="abc", num_classes=4, sizes={"train": 96}, **more)


def test_a_card_in_the_hubs_conventions(cli, model_folder, measure):
    command = "trunkhub train cdl-tiny --data DATA --out RUN"
    facts = {"cdl": "uni", "init": "resnet18.a1_in1k", "command": command}
    facts["data"] = data("imagenet-1k").model_dump()
    edit_config(model_folder, facts, label_names=IMAGENET.label_names()[:4])
    store_result(measure(model_folder), model_folder)
    (model_folder / "curves.png").touch()
    outcome = cli("card", model_folder, "--license", "apache-2.0")
    assert outcome.out == f"{model_folder / 'README.md'}\n"
    card = ModelCard.load(model_folder / "README.md")
    assert card.data.library_name == "timm"
    assert card.data.pipeline_tag == "image-classification"
    assert card.data.license == "apache-2.0"
    assert card.data.datasets == ["ILSVRC/imagenet-1k"]
    assert card.data.base_model == "timm/resnet18.a1_in1k"
    (score,) = card.data.eval_results
    assert score.dataset_name == "clothes"
    assert score.metric_type == "top1"
    assert score.metric_value == 71.875
    for words in ("**71.88** (54.60 to 84.40)", "(curves.png)", "non-commercial", "Katsikas"):
        assert words in card.text
    assert snippets(card.text, "sh") == [command + "\n"]
    assert str(model_folder.parent) not in card.content


def test_results_of_other_weights_are_left_out(cli, model_folder, measure):
    store_result(measure(model_folder), model_folder)
    store_result(measure(model_folder, weights_hash="0" * 64, metrics={"top1": 99.5}), model_folder)
    (model_folder / "results" / "cut.json").write_text("{")
    outcome = cli("card", model_folder)
    text = (model_folder / "README.md").read_text()
    assert "71.88" in text
    assert "99.5" not in text
    assert "other weights" in outcome.err
    assert "cut.json" in outcome.err
    edit_weights(model_folder, nudge, record=False)
    assert "have changed" in cli("card", model_folder).err
    assert "71.8" not in (model_folder / "README.md").read_text()


def test_a_cached_result_is_shown_only_once_its_user_has_moved_it(cli, model_folder, measure):
    result = measure(model_folder, runtime="onnx", variant="int8")
    store_result(result, None)
    (cached,) = waiting_results(result.weights_hash)
    assert cached.name in cli("card", model_folder).err
    assert "| onnx int8 |" not in (model_folder / "README.md").read_text()
    assert not [*model_folder.rglob(cached.name)]

    (model_folder / "results").mkdir(exist_ok=True)
    cached.rename(model_folder / "results" / cached.name)
    assert "| onnx int8 |" in trunkhub.write_card(model_folder).read_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_what_a_person_wrote_is_kept(model_folder, measure, newline):
    path = model_folder / "README.md"
    header = "\ufeff---\nlicense: mit\ntags: [fashion]\nlanguage: de\n---\n"
    path.write_text(header + "Für uns.\n\n---\n\n    code\n", "utf-8", newline=newline)
    edit_config(model_folder, {"data": data("cifar10").model_dump()})
    trunkhub.write_card(model_folder)
    path.write_text(path.read_text("utf-8") + "\n## Thanks\n", "utf-8", newline=newline)
    store_result(measure(model_folder), model_folder)
    edit_config(model_folder, {"data": data("cifar100").model_dump()})
    text = trunkhub.write_card(model_folder).read_text("utf-8")
    card = ModelCard(text)
    assert card.data.license == "mit"
    assert card.data.language == "de"
    assert card.data.datasets == ["uoft-cs/cifar100"]
    assert card.data.tags.count("fashion") == 1
    assert text.index("Für uns.\n\n---\n\n    code") < text.index("71.88") < text.index("## Thanks")
    assert trunkhub.write_card(model_folder).read_text("utf-8") == text
    assert not list(model_folder.glob("*.edited*"))


def test_a_header_may_have_dates_for_keys(model_folder):
    (model_folder / "README.md").write_text("---\nchanges:\n  2025-01-31: First.\n---\n")
    assert "changes:\n  2025-01-31: First.\n" in trunkhub.write_card(model_folder).read_text()
    assert "README.md" in trunkhub.push(model_folder, "acme/clothes", dry_run=True).files


def test_an_edit_between_the_markers_is_saved_aside(cli, model_folder):
    path = trunkhub.write_card(model_folder)
    path.write_text(path.read_text().replace("## Limits", "## Limits\n\nPoor on hats."))
    assert "README.edited-1.md" in cli("card", model_folder).err
    assert "Poor on hats." in (model_folder / "README.edited-1.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"trunkhub:end", b"the end", "marker"),
        (b"format=1", b"format=2", "upgrade"),
        (b"library_name: timm", b"a: [b", "YAML header"),
        (b"## Use", b"\xfc", "UTF-8"),
    ],
)
def test_a_card_that_cannot_be_read_is_not_overwritten(cli, model_folder, old, new, words):
    path = trunkhub.write_card(model_folder)
    broken = path.read_bytes().replace(old, new)
    path.write_bytes(broken)
    assert_refused(cli("card", model_folder), words)
    assert path.read_bytes() == broken


@given(awkward)
@settings(max_examples=300)
def test_escaped_text_renders_as_itself(text):
    shown = markdown.one_line(text)
    for template in ("{}", "# {}", "| a |\n|---|\n| {} |"):
        tokens = MARKDOWN.parse(template.format(markdown.text(text)))
        assert [t.type for t in tokens] == [t.type for t in MARKDOWN.parse(template.format("z"))]
        inline = [token for token in tokens if token.type == "inline"][-1]
        assert [(child.type, child.content) for child in inline.children] == [("text", shown)]
    assert ast.literal_eval(markdown.python(text)) == text


@given(awkward)
@example("<!-- trunkhub:end -->")
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_users_text_cannot_change_a_cards_structure(model_folder, measure, text):
    def structure(words):
        record = data(words, notes=(words,))
        facts = dict.fromkeys(("name", "method", "init", "command", "license"), words)
        edit_config(model_folder, facts | {"data": record.model_dump()}, label_names=[words] * 4)
        shutil.rmtree(model_folder / "results", ignore_errors=True)
        result = measure(model_folder, data=record, settings={words: words}, metrics={words: 1.0})
        store_result(result, model_folder)
        path = trunkhub.write_card(model_folder)
        assert not read_card(path).block_was_edited
        card = ModelCard.load(path)
        assert card.data.eval_results[0].dataset_name == markdown.one_line(words)
        tokens = MARKDOWN.parse(card.text)
        return list(card.data.to_dict()), [(t.type, len(t.children or ())) for t in tokens]

    assert structure(text) == structure("plain")


def test_the_card_of_a_hub_model_or_an_entry(hub, client, model_folder, tmp_path):
    hub.add("acme/clothes", files_of(model_folder) | {"exports/program.pt": b""})
    assert client("card", "hf-hub:acme/clothes", "--out", tmp_path / "card.md").code == 0
    assert '"hf-hub:acme/clothes"' in (tmp_path / "card.md").read_text()
    assert not any("program.pt" in request for request in hub.requests)
    text = trunkhub.write_card("resnet50.supdcl2048_in1k").read_text()
    assert "not measured with trunkhub" in text
    assert "model-index" not in text


def run_snippets(folder, photo, monkeypatch):
    """Run each snippet of the folder's card, compare it with the model, and return their number."""
    model = trunkhub.create_model(folder, True, num_classes=0).eval()
    with torch.no_grad():
        expected = model(trunkhub.create_transform(model)(photo)[None])
    shutil.copy(photo, folder)
    monkeypatch.chdir(folder)
    found = snippets(trunkhub.write_card(folder).read_text())
    for snippet in found:
        names = {}
        exec(snippet, names)
        if "prediction" in names:
            assert names["prediction"].label in ("bag", "dress", "sneaker", "trouser")
            continue
        # A graph that resizes may differ from Pillow by one grey level.
        tolerance = 0.02 if "asarray(image)[None]" in snippet else 1e-4
        np.testing.assert_allclose(
            names["features"], expected, atol=tolerance * expected.max().item()
        )
    return len(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crop_mode", "options"),
    [("center", {}), ("squash", {}), ("center", {"preprocess": True})],
    ids=["center", "squash", "pixels"],
)
def test_every_kind_of_snippet(cli, model_folder, photo, monkeypatch, crop_mode, options):
    from trunkhub_export import export

    stored = json.loads((model_folder / "config.json").read_text())["pretrained_cfg"]
    edit_config(model_folder, pretrained_cfg=stored | {"crop_mode": crop_mode, "crop_pct": 0.875})
    parity = export(model_folder, model_folder / "exports" / "it's here.onnx", **options)
    assert run_snippets(model_folder, photo, monkeypatch) == 4
    text = (model_folder / "README.md").read_text()
    assert "exports/it's here.onnx | float32" in text
    assert f"| {parity.metrics['max_error']:.3g} |" in text
    assert "no record" not in text
    info = json.loads(cli("info", "exports/it's here.onnx", "--json").out)
    assert info["weights_hash"] == parity.weights_hash
    edit_weights(model_folder, nudge)
    assert "exported from other weights" in cli("card", model_folder).err
    assert "here.onnx" not in (model_folder / "README.md").read_text()


@pytest.mark.slow
def test_the_snippets_of_an_imported_architecture_of_ours(cli, tmp_path, photo, monkeypatch):
    torch.save(trunkhub.create_model("arpl_convnet").state_dict(), tmp_path / "my net.pth")
    folder = trunkhub.import_checkpoint(
        tmp_path / "my net.pth", tmp_path / "net", arch="arpl_convnet", mean=(0.5, 0.4, 0.3)
    )
    assert run_snippets(folder, photo, monkeypatch) == 2
    monkeypatch.chdir(tmp_path)
    (command,) = snippets((folder / "README.md").read_text(), "sh")
    assert cli(*shlex.split(command)[1:]).code == 0
    assert (tmp_path / "DIR/config.json").read_text() == (folder / "config.json").read_text()


IMAGENET = timm.data.ImageNetInfo()
WORDS = [IMAGENET.index_to_description(index) for index in range(1000)]
ILSVRC = ["ILSVRC/imagenet-1k"]


def imagenet_in(folder):
    """Return whether a card states ImageNet's terms, and its data sets."""
    card = ModelCard.load(trunkhub.write_card(folder))
    return "non-commercial research" in card.text, card.data.datasets


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("imagenet-1k-wds", IMAGENET.label_names(), (True, ILSVRC)),
        ("imagenet-object-localization-challenge", IMAGENET.label_names()[:100], (True, ILSVRC)),
        ("CLS-LOC", WORDS, (True, ILSVRC)),
        ("winter21", ["n00004475", "n01440764"], (True, None)),
        ("imagenet", ["0", "1"], (True, ILSVRC)),
        ("imagenet", ["banana", "lemon"], (True, ILSVRC)),
        ("imagenet", [f"Klasse {n}" for n in range(1000)], (True, ILSVRC)),
        ("fruit", ["banana", "lemon"], (False, None)),
        ("imagenet", ["scratched", "whole"], (False, None)),
    ],
)
def test_imagenet_is_known_by_its_classes(model_folder, name, classes, expected):
    edit_config(model_folder, {"data": data(name).model_dump()}, label_names=classes)
    assert imagenet_in(model_folder) == expected


@pytest.mark.parametrize(
    ("outputs", "options", "expected"),
    [
        (1000, {}, (True, ILSVRC)),
        (1000, {"head": True}, (True, ILSVRC)),
        (10, {}, (False, None)),
        (0, {"method": "barlow"}, (True, None)),
        (0, {"method": "paco", "arch": "resnet18"}, (False, None)),
    ],
)
def test_an_imported_model_states_imagenets_terms(outputs, options, expected, tmp_path):
    arguments = {"channels": [4, 4, 4, 4], "layers": [1, 1, 1, 1]}
    options = {"arch": "resnet50", "model_args": arguments} | options
    model = timm.create_model(options["arch"], num_classes=outputs, **arguments)
    torch.save(model.state_dict(), tmp_path / "w.pth")
    folder = trunkhub.import_checkpoint(tmp_path / "w.pth", out=tmp_path / "model", **options)
    assert imagenet_in(folder) == expected
