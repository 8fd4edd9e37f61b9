"""The README and the pages as a whole: their commands, their links, and the training examples."""

import importlib
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tests.hub.helpers import snippets
from tests.serving.running import serving
from tests.training.toys import toy
from tools import update_tables
from trunkhub_cli.app import app
from trunkhub_train import load_recipe, study
from trunkhub_train.studies.schema import load_study
from trunkhub_train.studies.summary import StudySummary

BUNDLED = "resnet18.ce_fashion_mnist"
ROOT = Path(__file__).parents[1]
GUIDES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES = GUIDES | {
    name: ROOT / name for name in ("CONTRIBUTING.md", "benchmarks/README.md", "evidence/README.md")
}
EVIDENCE = PAGES["evidence/README.md"].read_text("utf-8")
SUMMARIES = sorted(ROOT.glob("evidence/*/summary.json"))
PACKAGES = (
    "trunkhub",
    "trunkhub.data",
    "trunkhub_export",
    "trunkhub_eval",
    "trunkhub_serve",
    "trunkhub_train",
    "trunkhub_train.losses",
    "trunkhub_train.methods",
)


def text_of(page):
    return PAGES[page].read_text("utf-8")


def commands_in(text):
    lines = "".join(snippets(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("trunkhub ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(text_of(page))])
def test_commands_parse_and_name_recipes_and_studies_that_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands_in(text_of(page)):
        command, verb = typer.main.get_command(app), words[0]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("trunkhub", list(words))
        if verb == "train":
            load_recipe(words[0], [word for word in words if re.match(r"[\w.]+=", word)])
        elif verb == "study" and words:
            load_study(words[0])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        if file.startswith("reference/"):  # generated, and checked by the manual's strict build
            continue
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def command_lines(command, words="trunkhub"):
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield f"{words} {name}"
            yield from command_lines(child, f"{words} {name}")


def read_html(file):
    return BeautifulSoup(file.read_text("utf-8"), "html.parser")


def test_the_guides_stay_short():
    assert len(GUIDES) <= 28
    assert sum(len(text_of(page).split()) for page in GUIDES) < 22_000


@pytest.mark.parametrize("page", update_tables.PAGES, ids=lambda page: page.parent.name)
def test_the_benchmarks_tables_are_their_stored_results(page):
    text = page.read_text("utf-8")
    assert update_tables.with_current_tables(text) == text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    return folder


@pytest.mark.slow
def test_the_built_manual_has_every_name_and_no_outside_asset_and_is_searched_from_disk(site, page):
    # One test, because each of pytest's workers would build the site again.
    check_reference(site)
    page.goto((site / "index.html").as_uri())
    for query in ("trunkhub fit", "timm"):
        page.locator(".md-search__input").fill("")
        expect(page.locator(".md-search-result__item")).to_have_count(0)
        page.locator(".md-search__input").press_sequentially(query)
        results = page.locator(".md-search-result__item > a")
        expect(results.first).to_be_visible()
        first_links = [link.get_attribute("href") for link in results.all()[:3]]
        assert not any("model_cards/" in link for link in first_links)


def check_reference(site):
    for package in PACKAGES:
        page = read_html(site / "reference" / f"{package}.html")
        documented = {heading["id"] for heading in page.select("article h2")}
        public = importlib.import_module(package).__all__
        assert documented == {f"{package}.{name}" for name in public}

    page = read_html(site / "reference" / "commands.html")
    documented = {heading.text for heading in page.select("h2 > code, h3 > code")}
    assert documented == set(command_lines(typer.main.get_command(app)))

    for file in site.rglob("*.html"):
        for asset in read_html(file).select("[src], link[href]"):
            assert "//" not in (asset.get("src") or asset["href"]), file


def test_the_example_recipe_says_what_its_comments_do(tmp_path):
    (tmp_path / "mine.yaml").write_text(snippets(text_of("training.md"), "yaml")[0])
    mine, base = load_recipe(tmp_path / "mine.yaml").flat(), load_recipe("supdcl-finetune").flat()
    changed = {key for key in mine if mine[key] != base[key]}
    assert changed == {"description", "init", "image_size", "cdl.name", "optimizer.lr"}


@pytest.mark.slow
def test_the_example_study_runs(clothes, model_folder, tmp_path):
    example = snippets(text_of("studies.md"), "yaml")[0]
    (tmp_path / "mine.yaml").write_text(example.replace("resnet18.a1_in1k", str(model_folder)))
    out = tmp_path / "out"
    summary = study(tmp_path / "mine.yaml", toy(epochs=1), data=clothes, out=out, seeds=[0])
    assert len(summary.rows) == 5
    assert all(cell.mean for row in summary.rows.values() for cell in row.cells.values())


@pytest.mark.parametrize("file", SUMMARIES, ids=lambda file: file.parent.name)
def test_the_evidence_is_shown_as_it_was_measured(file):
    table = StudySummary.model_validate_json(file.read_bytes()).to_markdown()
    assert f"<!-- {file.parent.name} -->\n{table}\n" in EVIDENCE


def test_every_table_of_evidence_has_its_summary():
    shown = re.findall(r"<!-- (\S+) -->", EVIDENCE)
    assert sorted(shown) == sorted(file.parent.name for file in SUMMARIES)


@pytest.mark.parametrize(
    ("label", "prefix", "trials"),
    [
        ("tuned ce", "ce", 16),
        ("tuned supdcl, same class", "same class", 8),
        ("tuned supdcl, with cdl", "with cdl", 8),
    ],
)
def test_a_tuned_row_has_the_settings_that_were_best_on_validation_images(label, prefix, trials):
    folder = ROOT / "evidence" / "cpu-balance"
    scores = {}
    summary = StudySummary.model_validate_json((folder / "tuning.json").read_bytes())
    for name, row in summary.rows.items():
        if name.startswith(prefix):
            own, *others = (row.cells[measure].mean.value for measure in row.measures)
            scores[name] = own + sum(others) / len(others)
    assert len(scores) == trials
    best = load_study(folder / "tuning.yaml")[0].expanded_rows()[max(scores, key=scores.get)]
    tuned = load_study("cpu-balance")[0].expanded_rows()[label]
    hold_out = {"validation": {"hold_out": 0.2, "keep": "last"}}
    assert load_recipe(load_recipe(tuned.recipe, tuned.overrides), hold_out) == load_recipe(
        best.recipe, best.overrides
    )


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Run a page's commands and then its Python, offline: `fit` starts from bundled weights."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("trunkhub_train.fitting.starts.DEFAULT_INIT", BUNDLED)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / "write_photos.py", run_name="__main__")

    def run(page):
        names = {}
        for words in commands_in(text_of(page)):
            if words[0] == "serve":
                names["answer"] = ask_the_service(words[1])
                continue
            shortened = [re.sub(r"^epochs=\d+", "epochs=1", word) for word in words]
            done = cli(*shortened)
            assert done.code == 0, done.err
        for example in snippets(text_of(page)):
            exec(example, names)
        return names

    return run


def ask_the_service(model):
    with serving(model) as client:
        files = {"file": Path("photo.jpg").read_bytes()}
        (answer,) = client.post("/predict", files=files).json()["predictions"]
        (example,) = snippets(text_of("serve.md"), "py")
        exec(example.replace("http://localhost:8000", str(client.base_url)), {})
    return answer


@pytest.mark.slow
def test_the_readmes_commands_work_in_order(follow):
    names = follow("README.md")
    assert names["answer"]["label"] in {folder.name for folder in Path("photos").iterdir()}
    assert names["model"].num_classes == 10


@pytest.mark.slow
def test_the_tutorial_goes_from_photos_to_a_service_and_its_guides_examples_run(follow):
    assert follow("tutorial.md")["answer"]["label"] == "Sandal"
    for page in ("fit.md", "predict.md", "galleries.md"):
        (example,) = snippets(text_of(page))
        exec(example, {})


@pytest.mark.slow
def test_the_tutorial_on_pretraining_ends_in_timm(follow):
    names = follow("tutorial-pretraining.md")
    assert names["features"].shape == (1, names["model"].num_features)
    assert "paired difference" in Path("runs/report.html").read_text("utf-8")
