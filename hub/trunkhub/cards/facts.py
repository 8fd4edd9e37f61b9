"""Titles, citations and terms, looked up in `facts.yaml`."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def _facts() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def method_facts(methods: str | None) -> list[dict[str, str]]:
    """Return the `title` and any `cite` of each part of a name such as `ce+cdl_uni`."""
    names = methods.split("+") if methods else []
    return [_facts()["methods"].get(name, {"title": name}) for name in names]


def data_facts(name: str | None) -> dict[str, str]:
    """Return the `title`, `hub` id and `terms` of a well-known data set, or nothing."""
    plain = re.sub(r"[^a-z0-9]", "", (name or "").rpartition("/")[2].lower())
    return next((known for known in _facts()["data"] if re.fullmatch(known["match"], plain)), {})
