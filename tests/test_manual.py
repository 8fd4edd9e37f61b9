"""The README and the pages as a whole: their commands, their links, and the training examples."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from tests.hub.helpers import snippets
from tests.training.toys import toy
from trunkhub_cli.app import app
from trunkhub_train import load_recipe, study
from trunkhub_train.studies.schema import load_study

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
