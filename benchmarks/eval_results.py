"""Measure two timm models, eagerly and through ONNX, and write the tables of the docs.

    python benchmarks/eval_results.py FOLDER --page docs/evaluation-metrics.md

FOLDER holds `pacs`, `flowers102`, `caltech101` and `cifar100`. `SET@64` feeds the models 64 px in
place of their own size. Features are cached, so a second run goes on where the first stopped.
Exits with 1 if the runtimes differ by more than 0.3 points.
"""

import argparse
import re
import sys
from functools import partial
from pathlib import Path

import trunkhub_eval
from trunkhub import Result
from trunkhub.core.cache import cache_location
from trunkhub.core.console import show_logs
from trunkhub.core.files import write_text
from trunkhub.formats.tables import format_value
from trunkhub.importing.resized import copy_at_size
from trunkhub_export import Extractor, export, load_extractor

MODELS = ("resnet18.a1_in1k", "resnet50.a1_in1k")
SETS = ("pacs", "flowers102", "caltech101", "cifar100@64")
# Four test images a class leave three queries beside one example.
PROTOCOLS = (
    (trunkhub_eval.linear, {"top1": "linear"}),
    (trunkhub_eval.transfer, {"top1": "transfer"}),
    (trunkhub_eval.knn, {"top1": "knn"}),
    (trunkhub_eval.retrieval, {"recall_at_1": "recall at 1", "map": "mAP"}),
    (partial(trunkhub_eval.fewshot, queries=3), {"top1": "5-way 1-shot"}),
    (trunkhub_eval.geometry, {"nc1": "NC1", "pc_id": "PC-ID", "twonn": "TwoNN"}),
)
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end -->)", re.DOTALL)


def both_runtimes(model: str, size: str) -> list[Extractor]:
    store = cache_location("benchmarks")
    source = copy_at_size(model, int(size), store) if size else model
    if not (path := store / f"{Path(source).name}.onnx").exists():
        export(source, path)
    return [load_extractor(source), load_extractor(path)]


def measure(extractor: Extractor, data: Path) -> list[tuple[Result, str]]:
    results = [(protocol(extractor, data), metrics) for protocol, metrics in PROTOCOLS]
    return [(result, metric) for result, metrics in results for metric in metrics]


def cell(result: Result, metric: str) -> str:
    if interval := result.intervals.get(metric):
        return f"{result.metrics[metric]:.1f} ± {(interval[1] - interval[0]) / 2:.1f}"
    return format_value(metric, result.metrics[metric])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--page", type=Path, help="a Markdown page whose table to replace")
    options = parser.parse_args()
    show_logs()
    titles = [title for _, metrics in PROTOCOLS for title in metrics.values()]
    rows, gaps = [["Data", "Model", *titles, "ONNX gap"], ["---"] * (len(titles) + 3)], []
    for name, _, size in (one.partition("@") for one in options.sets):
        for model in options.models:
            runtimes = both_runtimes(model, size)
            eager, onnx = (measure(one, options.folder / name) for one in runtimes)
            pairs = [
                (a, b, m) for (a, m), (b, _) in zip(eager, onnx, strict=True) if m in a.intervals
            ]
            gaps.append(max(abs(a.metrics[m] - b.metrics[m]) for a, b, m in pairs))
            title = f"{name} at {size} px" if size else name
            rows.append([title, f"`{model}`", *(cell(*one) for one in eager), f"{gaps[-1]:.2f}"])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    print(table)
    if options.page:
        write_text(
            options.page, TABLE.sub(lambda _: table, options.page.read_text(encoding="utf-8"))
        )
    sys.exit(0 if max(gaps) <= 0.3 else 1)


if __name__ == "__main__":
    main()
