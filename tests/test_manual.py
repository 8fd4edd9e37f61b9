"""The README and the pages as a whole: their commands, their links, and the training examples."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import trunkhub
from tests.hub.helpers import snippets
from tests.training.toys import toy
from trunkhub_cli.app import app
from trunkhub_train import load_recipe, study
from trunkhub_train.studies.schema import load_study
from trunkhub_train.studies.summary import StudySummary

BUNDLED = "resnet18.ce_fashion_mnist"
ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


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
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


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


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("evidence/*/summary.json")), ids=lambda file: file.parent.name
)
def test_the_evidence_is_shown_as_it_was_measured(file):
    table = StudySummary.model_validate_json(file.read_bytes()).to_markdown()
    pages = text_of("evidence.md") + text_of("evidence-trials.md")
    assert f"<!-- {file.parent.name} -->\n{table}\n" in pages


@pytest.mark.slow
def test_the_readmes_commands_take_photos_to_a_model_that_is_ready_to_publish(
    cli, clothes, tmp_path, monkeypatch
):
    """From the bundled weights, and up to the upload, so that it needs no network."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copytree(clothes / "train", tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    for words in commands_in(text_of("README.md").replace("resnet18.a1_in1k", BUNDLED)):
        done = cli(*words, *["--dry-run"] * (words[0] == "push"))
        assert done.code == 0, done.err
    assert "exports/model.onnx" in done.out
    (result,) = Path("runs/mine/model/results").glob("linear-*.json")
    assert trunkhub.read_result(result).metrics["top1"] > 85
