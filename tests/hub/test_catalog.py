import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml

import trunkhub
from tests.hub.helpers import assert_refused, edit_weights, nudge, snippets
from trunkhub import InputError
from trunkhub.cards.collection import refresh_cards, stale_cards
from trunkhub.cards.leaderboard import Accuracy, Ranking, Row, mean_of, rank
from trunkhub.catalog import sources
from trunkhub.catalog.editing import register_entry
from trunkhub.catalog.entries import Entry, Score, read_entries
from trunkhub.formats.results import store_result
from trunkhub.importing.matching import METHODS
from trunkhub.models.resolver import resolve_model
from trunkhub_train import load_recipe

MODEL_CARDS = Path(__file__).parents[2] / "model_cards"
BUILT_IN = sources.built_in_entries()


@pytest.fixture
def team(tmp_path, monkeypatch):
    """Write a team's catalog file, and name it in the environment."""

    def write(*models):
        (tmp_path / "team.yaml").write_text(yaml.safe_dump({"format": 1, "models": list(models)}))
        monkeypatch.setenv("TRUNKHUB_CATALOG", str(tmp_path / "team.yaml"))

    yield write
    monkeypatch.delenv("TRUNKHUB_CATALOG", raising=False)
    trunkhub.register_catalog()


@pytest.fixture
def bundled(model_folder, measure, tmp_path, monkeypatch):
    store_result(measure(model_folder), model_folder)
    trunkhub.write_card(model_folder, license="mit")
    monkeypatch.setattr(sources, "BUNDLED", tmp_path / "bundled")
    folder = shutil.copytree(model_folder, tmp_path / "bundled" / "resnet18.ce_bundled")
    sources.built_in_entries.cache_clear()
    yield folder
    sources.built_in_entries.cache_clear()


def test_model_cards_are_not_stale():
    assert not stale_cards(MODEL_CARDS).keys(), "run: python -m trunkhub.cards model_cards"


def test_a_stale_card_is_noticed(tmp_path):
    folder = shutil.copytree(MODEL_CARDS, tmp_path / "cards")
    refresh_cards(folder)
    edited = folder / "README.md"
    lost = folder / "resnet50.microsoft.md"
    edited.write_text(edited.read_text().replace("apache-2.0", "mit"))
    lost.rename(folder / "resnet50.gone.md")
    assert stale_cards(folder).keys() == {edited, lost, folder / "resnet50.gone.md"}
    refresh_cards(folder)
    assert not stale_cards(folder)


@pytest.mark.parametrize("entry", BUILT_IN, ids=lambda entry: entry.name)
def test_every_built_in_entry_gives_its_own_weights_or_a_command(entry, photo, monkeypatch):
    assert entry.name in trunkhub.list_models(entry.architecture, include_tags=True)
    assert (entry.name in timm.list_models(pretrained=True)) == bool(entry.weights)
    assert (MODEL_CARDS / f"{entry.name}.md").exists() == bool(entry.weights)
    if entry.repo:  # test_transformers.py loads these
        assert re.fullmatch(r"hf-hub:\S+@[0-9a-f]{40}", entry.weights)
        assert all([entry.weights_hash, entry.license, entry.results])
        assert resolve_model(entry.repo).entry == entry
        return
    if entry.weights:
        files = [path for path in Path(entry.weights).rglob("*") if path.is_file()]
        assert sum(path.stat().st_size for path in files) <= 2 * 2**20
        monkeypatch.chdir(photo.parent)
        names = {}
        exec("".join(snippets((MODEL_CARDS / f"{entry.name}.md").read_text())), names)
        assert names["features"].shape == (1, names["model"].head_hidden_size)
        return
    for create in (trunkhub.create_model, timm.create_model):
        with pytest.raises(InputError, match="has no weights") as refusal:
            create(entry.name, pretrained=True)
        assert str(refusal.value).endswith(entry.command)
    if entry.checkpoint:
        assert entry.status == "untried"
        assert entry.checkpoint.method in METHODS
    else:
        assert entry.command.startswith(f"trunkhub train {entry.recipe} --data")


@pytest.mark.parametrize(
    "entry", [e for e in BUILT_IN if e.status == "untrained"], ids=lambda e: e.name
)
def test_the_recipe_of_an_untrained_entry_builds_its_architecture(entry):
    assert load_recipe(entry.recipe).arch == entry.architecture


def test_an_untrained_entry_is_still_an_architecture():
    with torch.device("meta"):
        model = trunkhub.create_model("resnet50.supdcl2048_in1k", num_classes=0)
    assert model.num_features == 2048


def test_a_teams_entry_loads_in_trunkhub_and_in_timm(team, model_folder):
    stock = timm.get_pretrained_cfg("resnet18")
    team({"name": "resnet18.team", "weights": "model", "license": "mit"})
    assert trunkhub.list_models("*team", pretrained=True) == ["resnet18.team"]
    assert timm.get_pretrained_cfg("resnet18.team").license == "mit"
    assert timm.get_pretrained_cfg("resnet18") == stock
    expected = trunkhub.create_model(model_folder, True, num_classes=0).state_dict()
    for create in (trunkhub.create_model, timm.create_model):
        torch.testing.assert_close(
            create("resnet18.team", True, num_classes=0).state_dict(), expected
        )
        by_tag = create("resnet18", True, pretrained_cfg="team", num_classes=0)
        torch.testing.assert_close(by_tag.state_dict(), expected)
    team()
    assert trunkhub.list_models("*team", pretrained=True) == []


def test_the_catalogs_hash_pins_the_weights(team, model_folder):
    recorded = trunkhub.model_info(model_folder)["weights_hash"]
    team({"name": "resnet18.team", "weights": str(model_folder), "weights_hash": recorded})
    trunkhub.register_catalog()
    edit_weights(model_folder, nudge)  # with the hash in its own config renewed
    for create in (trunkhub.create_model, timm.create_model):
        with pytest.raises(InputError, match=f"not the recorded {recorded[:12]}"):
            create("resnet18.team", pretrained=True)


def test_a_bundled_folder_is_an_entry(bundled, tmp_path, photo, monkeypatch):
    (row,) = trunkhub.list_catalog("bundled")
    assert row["status"] == "ready"
    assert row["license"] == "mit"
    assert row["results"][0]["metrics"] == {"top1": 71.875}
    assert resolve_model(row["name"]).folder is None  # or results would go into the package
    refresh_cards(tmp_path / "cards")
    text = (tmp_path / "cards" / "resnet18.ce_bundled.md").read_text()
    assert "71.88" in text
    monkeypatch.chdir(photo.parent)
    names = {}
    exec(snippets(text)[0], names)
    assert names["logits"].shape == (1, 4)


def test_list_shows_by_default_what_can_be_loaded(cli):
    names = [line.split()[0] for line in cli("list").out.splitlines()[1:]]
    assert names == [entry.name for entry in BUILT_IN if entry.weights]


def test_list_fits_100_columns(cli):
    assert max(map(len, cli("list").out.splitlines())) <= 100


def test_a_model_that_was_measured_on_fewer_sets_is_not_ranked():
    whole = rank(BUILT_IN).complete[0].entry
    easiest = max(whole.results[:-1], key=lambda score: min(score.metrics.values())).data
    results = tuple(score for score in whole.results if score.data == easiest)
    ranking = rank([whole, whole.model_copy(update={"name": "resnet18.part", "results": results})])
    assert [row.entry for row in ranking.complete] == [whole]


def test_the_recommended_model_is_the_fastest_of_those_level_with_the_best():
    def row(milliseconds, accuracy):
        speed = Score(protocol="speed", data="", metrics={"ms_per_image": milliseconds})
        retrieval = {"photos": Accuracy(accuracy, (accuracy - 1, accuracy + 1))}
        return Row(BUILT_IN[0], {"retrieval": retrieval}, speed)

    ranking = Ranking(["photos"], [row(600, 70), row(200, 68.5), row(20, 67.5)], [])
    assert ranking.recommended.milliseconds == 200


def test_the_interval_of_a_mean_over_sets_is_that_of_a_simulation():
    draws = np.random.default_rng(0).normal([60, 80], [3, 1], (100_000, 2))
    sets = [Accuracy(each.mean(), tuple(np.percentile(each, [2.5, 97.5]))) for each in draws.T]
    expected = np.percentile(draws.mean(axis=1), [2.5, 97.5])
    assert mean_of(sets).interval == pytest.approx(expected, abs=0.05)


def test_list_and_info(cli, model_folder, measure):
    assert re.search("untrained +supdcl2048-in1k ", cli("list", "supdcl2048_in").out)
    statuses = [line.split()[1] == "ready" for line in cli("list", "*").out.splitlines()[1:]]
    assert statuses == sorted(statuses, reverse=True)
    names = [row["name"] for row in json.loads(cli("list", "resnet101*", "--json").out)["models"]]
    assert names == ["resnet101.cdl_uni_in1k", "resnet101.cdl_self_in1k"]
    assert "resnet50.a1_in1k" in cli("list", "resnet50", "--all", "--pretrained").out
    assert "supdcl2048" not in cli("list", "--pretrained").out
    assert "--all" in cli("list", "dinov3").err
    assert "@96f46a1" in trunkhub.model_info("timm/mobilenetv3_large_100.ra_in1k")["weights"]
    assert "trunkhub train supdcl1024-in1k" in cli("info", "resnet50.supdcl1024_in1k").out
    assert "hf-hub:timm/resnet18.a1_in1k" in cli("info", "resnet18").out
    assert json.loads(cli("info", "wrn28_10", "--json").out)["status"] == "architecture"
    store_result(measure(model_folder), model_folder)
    assert "linear on clothes in eager: top1 71.88" in cli("info", model_folder).out
    info = json.loads(cli("info", model_folder, "--json").out)
    model = trunkhub.create_model(model_folder)
    assert info["parameters"] == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format: 2\nmodels: []", "upgrade"),
        ("- name: a.b", "needs 'format: 1'"),
        ("format: 1\nmodels:\n\t- x", "line 3"),
        ("format: 1\nmodels: [{name: untagged, recipe: r}]", "architecture.tag"),
        ("format: 1\nmodels: [{name: a.b, wieghts: w}]", "wieghts"),
        ("format: 1\nmodels: [{name: a.b, description: 2025-13-01}]", "month"),
        ("format: 1\nmodels: [{name: a.b}]", "give its 'weights'"),
        ("format: 1\nmodels: [{name: a.b, weights: 'hf-hub:b'}]", "owner/name"),
        ("format: 1\nmodels: [{name: a.b, recipe: r}, {name: a.b, recipe: s}]", "twice"),
    ],
)
def test_faults_in_a_catalog_file(cli, tmp_path, text, words, monkeypatch):
    (tmp_path / "team.yaml").write_text(text)
    monkeypatch.setenv("TRUNKHUB_CATALOG", str(tmp_path / "team.yaml"))
    assert_refused(cli("list"), "team.yaml", words)


@pytest.mark.parametrize("indent", ["", "  "])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_registering_keeps_comments_and_other_entries(tmp_path, indent, newline):
    items = ["# to train", "- name: a.one", "  recipe: r", "  description: Ours.", "# stays"]
    items += ["- {name: a.two, recipe: s}  # short"]
    lines = ["\ufeff# The team's", "models:", *(indent + line for line in items), "format: 1"]
    path = tmp_path / "team.yaml"
    path.write_bytes(newline.join(lines).encode())
    for name in ("one", "three", "one"):
        register_entry(path, Entry(name=f"a.{name}", weights=f"hf-hub:o/{name}@1"), f"o/{name}")
    assert read_entries(path) == [
        Entry(name="a.one", weights="hf-hub:o/one@1", recipe="r", description="Ours."),
        Entry(name="a.two", recipe="s"),
        Entry(name="a.three", weights="hf-hub:o/three@1"),
    ]
    assert all(f"# {words}" in path.read_text() for words in ("The", "to train", "stays", "short"))


@pytest.mark.parametrize("models", ["models:", "models: []", "models: []  # none yet"])
def test_the_first_entry_keeps_the_files_comments(tmp_path, models):
    path = tmp_path / "team.yaml"
    entry = Entry(name="a.one", weights="hf-hub:o/one@1")
    text = f"# The team's\nformat: 1\n{models}\n# Ask before removing one.\n"
    path.write_text(text)
    register_entry(path, entry, "o/one")
    assert read_entries(path) == [entry]
    assert path.read_text().count("#") == text.count("#")


def test_push_registers_a_pinned_entry(hub, client, model_folder, measure, tmp_path):
    store_result(measure(model_folder), model_folder)
    catalog = tmp_path / "team.yaml"
    assert client("push", model_folder, "acme/clothes", "--catalog", catalog).code == 0
    repo = hub.repos["acme/clothes"]
    (entry,) = read_entries(catalog)
    assert entry.name == "resnet18.clothes"
    assert entry.weights == f"hf-hub:acme/clothes@{repo.refs['main']}"
    assert entry.results[0].metrics == {"top1": 71.875}
    repo.commit({"model.safetensors": b"later"})
    code = """
        import timm, trunkhub
        trunkhub.register_catalog()
        print(timm.get_pretrained_cfg("resnet18.clothes").input_size)
        print(timm.create_model("resnet18.clothes", pretrained=True).num_features)
    """
    assert client(code=code, TRUNKHUB_CATALOG=catalog).out == "[3, 32, 32]\n32\n"
    assert_refused(client("push", model_folder, "other/clothes", "--catalog", catalog), "acme")
    assert "other/clothes" not in hub.repos


def test_a_namespace_is_a_catalog_offline_too(hub, client, model_folder):
    client("push", model_folder, "acme/resnet18.clothes", "--license", "mit")
    card = hub.repos["acme/resnet18.clothes"].files["README.md"]
    hub.add("acme/broken", {"README.md": card, "config.json": b"[]"})
    code = "import trunkhub; print(trunkhub.create_model('resnet18.clothes', True).num_features)"
    for offline in (0, 1):
        environment = {"TRUNKHUB_CATALOG": "hf-hub:acme", "HF_HUB_OFFLINE": offline}
        assert client(code=code, **environment).out == "32\n"
        listed = client("list", "clothes", "--json", **environment)
        assert [row["license"] for row in json.loads(listed.out)["models"]] == ["mit"]
        assert ("last listing" if offline else "Left hf-hub:acme/broken out") in listed.err


def test_a_name_that_two_repositories_would_share_means_neither(hub, client, model_folder):
    for name in ("clothes", "resnet18.clothes", "shoes"):
        client("push", model_folder, f"acme/{name}")
    listed = client("list", "resnet18.*es", "--json", TRUNKHUB_CATALOG="hf-hub:acme")
    assert [row["name"] for row in json.loads(listed.out)["models"]] == ["resnet18.shoes"]
    assert listed.err.count("another is resnet18.clothes too") == 2
