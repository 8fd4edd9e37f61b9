"""The examples in the pages about data run, and the pages list what exists."""

import re
from pathlib import Path

import pytest

from trunkhub.data.sources.known import KNOWN

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["data.md", "training.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_every_known_data_set_is_documented():
    page = (DOCS / "data-sets.md").read_text("utf-8")
    assert [name for name in KNOWN if f"`{name}`" not in page] == []
