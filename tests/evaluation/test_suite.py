"""The suite of ten transfer sets."""

import numpy as np
import pytest

from trunkhub.formats.results import stored_results
from trunkhub.formats.tables import format_result
from trunkhub_eval import transfer
from trunkhub_eval.protocols import transfer as module


@pytest.fixture
def sets(clothes, tmp_path, monkeypatch):
    """Nine of the ten. The suite's bookkeeping needs no long sweep."""
    monkeypatch.setenv("TRUNKHUB_OFFLINE", "1")
    monkeypatch.setattr(module, "PAPER_PENALTIES", (1e-2,))
    root = tmp_path / "sets"
    root.mkdir()
    for name in module.SUITE.keys() - {"pets"}:
        (root / name).symlink_to(clothes)
    return root


def test_a_missing_set_is_shown_and_the_suite_resumes(extractor, sets, own_clothes, monkeypatch):
    partial = transfer(extractor, sets, suite=True)
    assert partial.details["missing"] == ["pets"]
    assert [partial.metrics[name] for name in ("top1", "customary", "pets/top1")] == [None] * 3
    assert ["pets/top1", "missing"] in [line.split() for line in format_result(partial).split("\n")]

    for file in sorted((own_clothes / "test/dress").iterdir())[1:]:
        file.rename(own_clothes / "test/bag" / file.name)
    (sets / "pets").symlink_to(own_clothes)
    probed = []
    probe = module.probe
    monkeypatch.setattr(module, "probe", lambda t, p: probed.append(t.dataset.name) or probe(t, p))
    whole = transfer(extractor, sets, suite=True)
    found = whole.metrics
    assert probed == ["pets"]
    assert found["top1"] == pytest.approx(np.mean([found[f"{name}/top1"] for name in module.SUITE]))
    lead = found["pets/mean_per_class"] - found["pets/top1"]
    assert lead != 0
    assert found["customary"] == pytest.approx(found["top1"] + lead / 10)
    assert "Not of the standard size" in whole.data.notes[0]
    stored = stored_results(None, extractor.identity)
    assert [result for result in stored if result.protocol != "transfer"] == [whole]


def test_without_a_folder_the_sets_are_opened_by_name(extractor, sets, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_DATA", str(sets))
    assert "pets" in transfer(extractor, suite=True).details["missing"]


def test_a_damaged_set_is_missing_and_the_later_ones_still_run(extractor, sets, own_clothes):
    next((own_clothes / "test/bag").iterdir()).write_bytes(b"")
    (sets / "pets").symlink_to(own_clothes)
    result = transfer(extractor, sets, suite=True)
    assert result.details["missing"] == ["pets"]
    assert result.metrics["sun397/top1"] == result.metrics["cifar10/top1"] > 0
