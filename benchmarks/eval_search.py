"""Time k-NN and retrieval in a gallery of a million random vectors, and measure their memory.

python benchmarks/eval_search.py
"""

import argparse
import time
import tracemalloc

import numpy as np

from trunkhub_eval.metrics.neighbours import knn_top1, rank_gallery


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gallery", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--width", type=int, default=512)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    gallery, queries = (
        (rng.random((count, options.width), np.float32), np.arange(count) % 1000)
        for count in (options.gallery, options.queries)
    )
    print(f"{options.queries} queries in {options.gallery} x {options.width}")
    for name, search in (("knn", knn_top1), ("retrieval", rank_gallery)):
        tracemalloc.start()
        start = time.perf_counter()
        search(*gallery, *queries)
        took, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  {name:<10}{took:6.1f} s, {peak / 1e6:.0f} MB beside the features")


if __name__ == "__main__":
    main()
