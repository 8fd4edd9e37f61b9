import re
import shutil
from pathlib import Path

import pytest

import trunkhub
from tests.hub.helpers import snippets
from tests.hub.test_architectures import OWN

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("models", "backbones", "publishing")


@pytest.fixture
def _workspace(model_folder, photo, tmp_path, monkeypatch):
    shutil.copytree(model_folder, tmp_path / "run" / "model")
    shutil.copytree(model_folder, tmp_path / "runs" / "small" / "model")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize("page", PAGES)
def test_python_examples_run(page):
    (example,) = snippets((DOCS / f"{page}.md").read_text())
    exec(example, {})


@pytest.mark.usefixtures("_workspace")
def test_the_example_catalog_loads(monkeypatch):
    Path("team.yaml").write_text(snippets((DOCS / "formats.md").read_text(), "yaml")[0])
    monkeypatch.setenv("TRUNKHUB_CATALOG", "team.yaml")
    assert [row["status"] for row in trunkhub.list_catalog("birds")] == ["ready", "untrained"]
    assert trunkhub.create_model("resnet18.clothes", True).num_classes == 4


def test_the_table_of_architectures():
    rows = re.findall(r"\| `(\w+)` \|.*\| ([\d,]+) \| (\d+) \|", (DOCS / "models.md").read_text())
    assert {name: (int(count.replace(",", "")), int(width)) for name, count, width in rows} == OWN
