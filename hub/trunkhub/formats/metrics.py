"""`metrics.jsonl`: what a run measured while it trained, one JSON object a line.

A line has `step` and `epoch`, and any of the keys that docs/formats.md lists. The first line holds
the `format`. A resume adds a line with `resumed_from`, the step that training went back to.
"""

import json
from pathlib import Path
from typing import Any

from trunkhub.formats.versions import check_format

FORMAT = 1


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Return the measurements that led to the final weights, without steps that were redone."""
    rows: list[dict[str, Any]] = []
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
        try:
            row = json.loads(line)
        except ValueError:
            continue  # a kill or a full disk can cut a line short
        if not isinstance(row, dict):
            continue
        if "format" in row:
            check_format(row.pop("format"), FORMAT, str(path))
        if "resumed_from" in row:
            rows = [kept for kept in rows if kept["step"] <= row["resumed_from"]]
        elif "step" in row:
            rows.append(row)
    return rows
