"""The examples in the pages about data run, and the pages list what exists."""

import re
from pathlib import Path

import pytest

from trunkhub.data import Augment
from trunkhub.data.sources.known import KNOWN

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["data.md", "data-tools.md", "data-augmentation.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize(
    ("page", "names"), [("data-sets.md", KNOWN), ("data-augmentation.md", Augment.model_fields)]
)
def test_every_name_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in (DOCS / page).read_text("utf-8")] == []
