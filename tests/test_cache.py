"""`trunkhub cache` knows every folder that trunkhub writes to the cache."""

import ast
from pathlib import Path

import pytest

from trunkhub import cache_usage, clear_cache
from trunkhub.core.cache import FOLDERS, cache_folder, cache_location, cache_path

REPOSITORY = Path(__file__).parents[1]
HASH = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_CACHE", str(tmp_path))


def uses_of_the_root(source):
    """Yield the syntax node around each call of `cache_dir`."""
    for parent in ast.walk(ast.parse(source)):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Call) and ast.unparse(node).endswith("cache_dir()"):
                yield parent


def test_the_root_of_the_cache_is_only_ever_printed():
    for file in REPOSITORY.glob("*/trunkhub*/**/*.py"):
        source = file.read_text(encoding="utf-8")
        if file.parts[-2:] == ("core", "cache.py") or "cache_dir()" not in source:
            continue
        for use in uses_of_the_root(source):
            is_formatted = isinstance(use, ast.FormattedValue)
            assert is_formatted or ast.unparse(use) == "str(cache_dir())", file


@pytest.mark.parametrize("locate", [cache_location, cache_path, cache_folder])
def test_a_folder_outside_the_table_is_refused(locate):
    with pytest.raises(KeyError, match="add it to FOLDERS"):
        locate("thumbnails")


@pytest.mark.parametrize("name", FOLDERS)
def test_every_folder_is_counted(name):
    file = "catalog-1.lock" if name == "locks" else HASH
    cache_path(name, file).write_bytes(b"12345")
    assert cache_usage() == dict.fromkeys(FOLDERS, 0) | {name: 5}


@pytest.mark.parametrize("name", ["results", "origins", "cards", "catalogs", "downloads"])
def test_clearing_keeps_what_cannot_be_computed_again(name):
    kept = cache_path(name, HASH)
    kept.write_bytes(b"12345")
    assert clear_cache() == 0
    assert kept.exists()
