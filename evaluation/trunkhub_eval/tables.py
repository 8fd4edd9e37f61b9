"""Results as plain text."""

from trunkhub import Result
from trunkhub.formats.results import describe_result


def format_value(metric: str, value: float | None) -> str:
    """Write a figure with the digits that it deserves. A threshold keeps all, to be deployed."""
    if value is None:
        return "missing" if "/" in metric else "n/a"
    if metric == "threshold":
        return repr(value)
    if metric == "rank" or abs(value) >= 1000:
        return f"{value:.0f}"
    return f"{value:.4g}" if metric.startswith(("nc", "pc_id", "icda")) else f"{value:.2f}"


def format_result(result: Result) -> str:
    """Lay out one result for a terminal."""
    sizes = ", ".join(f"{size} {split}" for split, size in result.data.sizes.items())
    lines = [
        f"{describe_result(result)}: {result.model} ({result.runtime}) "
        f"on {result.data.name} ({sizes} images)"
    ]
    width = max(map(len, result.metrics), default=0)
    for metric, value in result.metrics.items():
        line = f"  {metric:<{width}}  {format_value(metric, value):>8}"
        if interval := result.intervals.get(metric):
            line += f"  (95%: {interval[0]:.2f} to {interval[1]:.2f})"
        lines.append(line)
    return "\n".join([*lines, *result.data.notes])
