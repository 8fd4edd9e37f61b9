"""Time prediction, search and the service against their peers, on an otherwise idle machine.

python benchmarks/serving.py start GALLERY PHOTO     # target: 1.5x a bare script at most
python benchmarks/serving.py search                  # target: 1.5x faiss at most
python benchmarks/serving.py load GALLERY DATA       # target: 85% of embed's images a second
python benchmarks/serving.py memory GALLERY DATA     # target: flat over 10,000 requests
"""

import argparse
import http.client
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from trunkhub import ImageSet, open_data
from trunkhub_export import embed
from trunkhub_export.arrays import l2_normalize
from trunkhub_serve import Gallery
from trunkhub_serve.gallery import store

CLIENTS = 16
BARE = """
import sys, numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
side = session.get_inputs()[0].shape[-1]
pixels = np.asarray(Image.open(sys.argv[2]).convert("RGB").resize((side, side)), np.float32) / 255
print(session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})[0].argmax())
"""


def medians(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Alternate the jobs, after one round that warms them up."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            began = time.perf_counter()
            job()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in times]


def start(gallery: str, photo: str) -> None:
    commands = (["-c", BARE, f"{gallery}/model.onnx"], ["-m", "trunkhub_cli", "predict", gallery])
    runs = (partial(subprocess.check_output, [sys.executable, *words, photo]) for words in commands)
    bare, ours = medians(7, *runs)
    print(f"bare script {bare:.2f} s, predict {ours:.2f} s: {ours / bare:.2f}x")


def search(width: int = 384) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        store.create(Path(folder), dimensions=width)
        index, gallery = faiss.IndexFlatIP(width), Gallery(folder)
        for count in (100_000, 1_000_000):
            vectors = l2_normalize(rng.standard_normal((count - index.ntotal, width), np.float32))
            rows = (
                (row.to_bytes(16), row, vector.tobytes())
                for row, vector in enumerate(vectors, index.ntotal)
            )
            with store.Store(folder).write() as db:
                db.executemany("INSERT INTO images VALUES (NULL, ?, '', ?, NULL, ?, NULL)", rows)
                db.execute("INSERT OR IGNORE INTO thumbnails SELECT hash, x'', NULL FROM images")
            index.add(vectors)
            for batch in (1, 32):
                queries = l2_normalize(rng.standard_normal((batch, width), np.float32))
                ours = partial(gallery.search_embeddings, queries, [None] * batch, top=10)
                began = time.perf_counter()
                found = [[int(match.path) for match in result.matches] for result in ours()]
                first = time.perf_counter() - began
                same = found == index.search(queries, 10)[1].tolist()
                (peer,), (own,) = medians(5, partial(index.search, queries, 10)), medians(5, ours)
                print(
                    f"{count} vectors, {batch} queries: faiss {1000 * peer:.0f} ms, trunkhub "
                    f"{1000 * own:.0f} ms ({own / peer:.2f}x), first {first:.1f} s, same: {same}"
                )


@contextmanager
def service(gallery: str) -> Iterator[int]:
    command = [sys.executable, "-m", "trunkhub_cli", "serve", gallery, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(line.rpartition(":")[2]) for line in process.stderr if "http:" in line)
        finally:
            process.terminate()


def ask(port: int, images: ImageSet, count: int) -> None:
    """Send `count` requests of one image each to /predict, from all clients at once."""
    head = b'--part\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=part"}

    def client(first: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for row in range(first, count, CLIENTS):
                body = head + images.read(row % len(images)) + b"\r\n--part--\r\n"
                connection.request("POST", "/predict", body, headers)
                response = connection.getresponse()
                assert response.status == 200, response.read()
                response.read()

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


def load(gallery: str, data: str) -> None:
    os.environ["TRUNKHUB_CACHE_GB"] = "0"  # or `embed` would compute each image only once
    dataset = open_data(data)
    count = len(dataset.images)
    with service(gallery) as port, tempfile.TemporaryDirectory() as scratch:
        files = (f"{scratch}/{number}.npy" for number in range(9))
        batch, served = medians(
            2,
            lambda: embed(f"{gallery}/model.onnx", dataset, next(files)),
            partial(ask, port, dataset.images, count),
        )
    print(f"embed {count / batch:.1f} images/s, service {count / served:.1f}: {batch / served:.0%}")


def memory(gallery: str, data: str) -> None:
    images = open_data(data).images
    with service(gallery) as port:
        for done in range(1000, 10_001, 1000):
            ask(port, images, 1000)
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/metrics")
                text = connection.getresponse().read().decode()
            held = float(re.findall(r"^process_resident_memory_bytes (\S+)", text, re.M)[0])
            print(f"{done} requests: {held / 1e6:.0f} MB", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (start, search, load, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=jobs)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    jobs[options.what](*options.arguments)


if __name__ == "__main__":
    main()
