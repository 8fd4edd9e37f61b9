"""The Python examples of the docs."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def test_examples_run(make_model, clothes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"```python\n(.*?)```", (DOCS / "evaluation.md").read_text("utf-8"), re.DOTALL
    )
    names = {
        "model": make_model(["bag", "dress"]),
        "data": clothes,
        "files": sorted(clothes.glob("test/*/*.png")),
    }
    assert examples
    for example in examples:
        exec(example, names)
    found = names["trunkhub_eval"].openset(names["model"], clothes, scoring="max_logit")
    rates = [found.metrics[f"{kind}_at_threshold"] for kind in ("tpr", "fpr")]
    assert 100 * names["accepted"].reshape(2, -1).mean(1) == pytest.approx(rates)
