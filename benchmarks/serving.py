"""Time prediction, search and the service against their peers, on an otherwise idle machine.

python benchmarks/serving.py start GALLERY PHOTO [--python RUNTIME/bin/python]
python benchmarks/serving.py load GALLERY DATA [--images 192]
python benchmarks/serving.py search

Each exits with 1 if it misses its target.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import serving_peers

from trunkhub import open_data
from trunkhub_export import embed, load_extractor
from trunkhub_export.arrays import l2_normalize, subsample
from trunkhub_serve import Gallery
from trunkhub_serve.gallery import store

CLIENTS = 16
MOST_START_RATIO = 1.5  # of a bare script's time
LEAST_LOAD_RATIO = 0.95  # of embed's images a second
MOST_SEARCH_RATIO = 1.5  # of faiss's time


def medians(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Alternate the jobs, after one round that warms them up."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            began = time.perf_counter()
            job()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in times]


def start(gallery: str, photo: str, python: str) -> bool:
    bare_command = [python, "-c", serving_peers.BARE_SCRIPT, f"{gallery}/model.onnx", photo]
    own_command = [python, "-m", "trunkhub_cli", "predict", gallery, photo]
    jobs = [partial(subprocess.check_output, command) for command in (bare_command, own_command)]
    bare, own = medians(15, *jobs)
    print(f"bare script {bare:.2f} s, predict {own:.2f} s: {own / bare:.2f}x")
    return own / bare <= MOST_START_RATIO


def search(width: int = 384) -> bool:
    import faiss

    rng = np.random.default_rng(0)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        store.create(Path(folder), dimensions=width)
        index = faiss.IndexFlatIP(width)
        gallery = Gallery(folder)
        for count in (100_000, 1_000_000):
            vectors = l2_normalize(rng.standard_normal((count - index.ntotal, width), np.float32))
            numbered = enumerate(vectors, index.ntotal)
            rows = ((row.to_bytes(16), row, vector.tobytes()) for row, vector in numbered)
            with store.Store(folder).write() as db:
                db.executemany("INSERT INTO images VALUES (NULL, ?, '', ?, NULL, ?, NULL)", rows)
                db.execute("INSERT OR IGNORE INTO thumbnails SELECT hash, x'', NULL FROM images")
            index.add(vectors)
            for batch in (1, 32):
                queries = l2_normalize(rng.standard_normal((batch, width), np.float32))
                own_search = partial(gallery.search_embeddings, queries, [None] * batch, top=10)
                began = time.perf_counter()
                found = [[int(match.path) for match in result.matches] for result in own_search()]
                first = time.perf_counter() - began
                assert found == index.search(queries, 10)[1].tolist()
                (peer,) = medians(5, partial(index.search, queries, 10))
                (own,) = medians(5, own_search)
                ratios.append(own / peer)
                print(
                    f"{count} vectors, {batch} queries: faiss {1000 * peer:.0f} ms, trunkhub "
                    f"{1000 * own:.0f} ms ({own / peer:.2f}x), first {first:.1f} s"
                )
    return max(ratios) <= MOST_SEARCH_RATIO


@contextmanager
def service(*arguments: str) -> Iterator[int]:
    """Run Python with these arguments, and yield the port that it says it serves on."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(line.rpartition(":")[2]) for line in process.stderr if "http:" in line)
        finally:
            process.terminate()


def ask(port: int, files: list[bytes], latencies: list[list[float]]) -> None:
    """Send each file in a request of its own, from all clients at once. Note each one's seconds."""
    head = b'--part\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=part"}
    unsent = iter(files)
    latencies.append([])

    def client(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for file in unsent:
                began = time.perf_counter()
                connection.request("POST", "/predict", head + file + b"\r\n--part--\r\n", headers)
                response = connection.getresponse()
                answer = response.read()
                assert response.status == 200, answer
                latencies[-1].append(time.perf_counter() - began)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


def load(gallery: str, data: str, images: int, rounds: int) -> bool:
    os.environ["TRUNKHUB_CACHE_GB"] = "0"  # or `embed` would compute each image only once
    dataset = open_data(data)
    dataset = replace(dataset, images=dataset.images.subset(subsample(len(dataset.images), images)))
    files = [dataset.images.read(row) for row in range(len(dataset.images))]
    model = f"{gallery}/model.onnx"
    extractor = load_extractor(model)  # once, as the services load it once too
    latencies: dict[str, list[list[float]]] = {"serve": [], "plain FastAPI": []}
    with (
        service("-m", "trunkhub_cli", "serve", gallery, "--port", "0") as own_port,
        service(serving_peers.__file__, model) as peer_port,
        tempfile.TemporaryDirectory() as scratch,
    ):
        embed_seconds, *seconds = medians(
            rounds,
            partial(embed, extractor, dataset, f"{scratch}/embeddings.npy"),
            partial(ask, own_port, files, latencies["serve"]),
            partial(ask, peer_port, files, latencies["plain FastAPI"]),
        )
    print(f"embed: {len(files) / embed_seconds:.1f} images/s")
    for (name, each_round), taken in zip(latencies.items(), seconds, strict=True):
        slowest = np.percentile(each_round[1:], 99)
        print(
            f"{name}: {len(files) / taken:.1f} images/s, {embed_seconds / taken:.0%} of embed; "
            f"99th percentile {1000 * slowest:.0f} ms"
        )
    return embed_seconds / seconds[0] >= LEAST_LOAD_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    jobs = {job: commands.add_parser(job.__name__) for job in (start, load, search)}
    for job, command in jobs.items():
        command.set_defaults(job=job)
    jobs[start].add_argument("gallery")
    jobs[start].add_argument("photo")
    jobs[start].add_argument("--python", default=sys.executable, help="of the install to time")
    jobs[load].add_argument("gallery")
    jobs[load].add_argument("data")
    jobs[load].add_argument("--images", type=int, default=192)
    jobs[load].add_argument("--rounds", type=int, default=3)
    options = vars(parser.parse_args())
    sys.exit(0 if options.pop("job")(**options) else 1)


if __name__ == "__main__":
    main()
