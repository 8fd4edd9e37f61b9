"""Results as plain text and as HTML."""

import html

from trunkhub.core.text import printable
from trunkhub.formats.results import Result, describe_result

_CLASSES_LISTED = 20


def format_value(metric: str, value: float | None) -> str:
    """Write a metric with the digits that it deserves. A threshold keeps all, to be deployed."""
    if value is None:
        return "missing" if "/" in metric else "n/a"
    if metric == "threshold":
        return repr(value)
    if metric.startswith("cosine"):
        return f"{value:.5f}"
    if metric.endswith("_error"):
        return f"{value:.1e}"
    if metric == "rank" or abs(value) >= 1000:
        return f"{value:.0f}"
    return f"{value:.4g}" if metric.startswith(("nc", "pc_id", "icda")) else f"{value:.2f}"


def format_result(result: Result) -> str:
    """Lay out one result for a terminal."""
    width = max(map(len, result.metrics), default=0)
    lines = [
        f"  {metric:<{width}}  {value:>8}" + (f"  (95%: {interval})" if interval else "")
        for metric, value, interval in _rows(result)
    ]
    return "\n".join([_title(result), *lines, *_class_lines(result), *result.data.notes])


def _class_lines(result: Result) -> list[str]:
    """Lay out a classifier's precision, recall and F1, with the weakest class first."""
    classes = result.details.get("classes")
    if result.protocol != "classify" or not classes:
        return []
    names = sorted(classes, key=lambda name: classes[name]["f1"])[:_CLASSES_LISTED]
    width = max(len(printable(name)) for name in ["class", *names])
    lines = ["", f"  {'class':<{width}}  precision  recall      F1  images  objects"]
    for name in names:
        row = classes[name]
        precision = "n/a" if row["precision"] is None else f"{row['precision']:.1f}"
        remark = "  unmeasured" if row["objects"] == 1 else ""
        lines.append(
            f"  {printable(name):<{width}}  {precision:>9}  {row['recall']:6.1f}  {row['f1']:6.1f}"
            f"  {row['images']:6}  {row['objects']:7}{remark}"
        )
    if len(classes) > len(names):
        lines.append(f"  and {len(classes) - len(names)} better classes, which the JSON lists")
    return lines


def result_as_html(result: Result) -> str:
    rows = [("metric", "value", "95% interval"), *_rows(result)]
    cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in result.data.notes)
    return f"<table><caption>{html.escape(_title(result))}</caption>{table}</table>{notes}"


def _title(result: Result) -> str:
    sizes = ", ".join(f"{size} {split}" for split, size in result.data.sizes.items())
    runtime = f"{result.runtime} {result.variant.removeprefix('float32').lstrip('+')}".strip()
    data = f"{result.data.name} ({sizes} images)"
    return f"{describe_result(result)}: {result.model} ({runtime}) on {data}"


def _rows(result: Result) -> list[tuple[str, str, str]]:
    intervals = {name: f"{low:.1f} to {high:.1f}" for name, (low, high) in result.intervals.items()}
    rows = []
    for name, value in result.metrics.items():
        # A value with an interval gets no more digits than the interval has.
        if value is not None and name in intervals:
            text = f"{value:.1f}"
        else:
            text = format_value(name, value)
        rows.append((name, text, intervals.get(name, "")))
    return rows
