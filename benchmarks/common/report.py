"""What a benchmark measured: a table, and whether each target was met."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from trunkhub.core.hardware import compute_threads

RESULTS = Path(__file__).parents[1] / "results"

Row = dict[str, str | float]


@dataclass
class Report:
    peer: str
    target: str
    scratch: Path
    """A folder for the benchmark's files."""
    rows: list[Row] = field(default_factory=list)
    checks: dict[str, bool] = field(default_factory=dict)

    def add(self, row: Row) -> None:
        """Add a row, by its columns' titles. Floats keep three digits."""
        self.rows.append({title: _rounded(value) for title, value in row.items()})
        print(self.rows[-1], flush=True)

    def check(self, claim: str, is_met: object) -> None:
        self.checks[claim] = bool(is_met)

    def write(self, path: Path) -> None:
        record = {
            "peer": self.peer,
            "target": self.target,
            "machine": describe_machine(),
            "rows": self.rows,
            "checks": self.checks,
        }
        path.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", "utf-8")

    def __str__(self) -> str:
        verdicts = [f"{'met' if met else 'MISSED'}: {claim}" for claim, met in self.checks.items()]
        return "\n".join([markdown_table(self.rows), "", *verdicts])


def stored_table(name: str) -> str:
    """Return a benchmark's stored result as the manual shows it."""
    record = json.loads((RESULTS / f"{name}.json").read_bytes())
    caption = f"*`python -m benchmarks {name}`, on {record['machine']}.*"
    return f"{markdown_table(record['rows'])}\n\n{caption}"


def markdown_table(rows: list[Row]) -> str:
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, ["---"] * len(titles)]
    lines += [[_cell(row.get(title, "")) for title in titles] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def describe_machine() -> str:
    import torch

    capabilities = torch.cpu.get_capabilities()
    named = {"avx2": "AVX2", "avx512_vnni": "VNNI", "avx512_bf16": "bfloat16"}
    features = ", ".join(name for key, name in named.items() if capabilities.get(key))
    cores = "one core" if compute_threads() == 1 else f"{compute_threads()} cores"
    machine = f"{cores} of an {capabilities['cpu_name']} ({features or 'no vector extension'})"
    if torch.cuda.is_initialized():
        machine += f" and an {torch.cuda.get_device_name()}"
    return machine


def _rounded(value: str | float) -> str | float:
    if isinstance(value, str | int):
        return value
    return round(float(value)) if abs(value) >= 100 else float(f"{value:.3g}")


def _cell(value: str | float) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
