"""Images a second and the slowest answers of the service, with 16 clients on loopback."""

import http.client
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common.report import Report
from benchmarks.common.timer import race, timed
from benchmarks.peers import service as plain_service
from trunkhub import open_data
from trunkhub_export import embed, load_extractor
from trunkhub_export.arrays import subsample

PEER = "`embed` on the same files, and a plain FastAPI and ONNX Runtime script."
TARGET = "95% of the images a second of `embed`."

_CLIENTS = 16
_HEADERS = {"Content-Type": "multipart/form-data; boundary=part"}
_BEFORE_FILE = b'--part\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
_AFTER_FILE = b"\r\n--part--\r\n"


@contextmanager
def running(*arguments: str) -> Iterator[int]:
    """Run Python with these arguments, and yield the port that it says it serves on."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(line.rpartition(":")[2]) for line in process.stderr if "http:" in line)
        finally:
            process.terminate()


def ask(connection: http.client.HTTPConnection, file: bytes) -> None:
    connection.request("POST", "/predict", _BEFORE_FILE + file + _AFTER_FILE, _HEADERS)
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer


def send_all(port: int, files: list[bytes], latencies: list[float]) -> None:
    """Send each file in a request of its own, from all clients at once."""
    unsent = iter(files)

    def client(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for file in unsent:
                latencies.append(timed(partial(ask, connection, file))[1])

    with ThreadPoolExecutor(_CLIENTS) as pool:
        list(pool.map(client, range(_CLIENTS)))


def measure(report: Report, model: str, data: str, images: int = 128, rounds: int = 3) -> None:
    os.environ["TRUNKHUB_CACHE_GB"] = "0"  # or `embed` would compute each image only once
    source = open_data(data)
    source = replace(source, images=source.images.subset(subsample(len(source.images), images)))
    files = [source.images.read(row) for row in range(len(source.images))]
    extractor = load_extractor(model)  # once, as the services load it once too

    latencies: dict[str, list[float]] = {"`serve`": [], "Plain FastAPI": []}
    with (
        running("-m", "trunkhub_cli", "serve", model, "--port", "0") as own_port,
        running(plain_service.__file__, model) as peer_port,
    ):
        jobs = {
            "`embed`": partial(embed, extractor, source, report.scratch / "embeddings.npy"),
            "`serve`": partial(send_all, own_port, files, latencies["`serve`"]),
            "Plain FastAPI": partial(send_all, peer_port, files, latencies["Plain FastAPI"]),
        }
        seconds = race(jobs, rounds)

    for name, taken in seconds.items():
        row = {"": name, "Images a second": len(files) / taken}
        if name in latencies:
            after_warm_up = latencies[name][len(files) :]
            row["99th percentile, ms"] = 1000 * np.percentile(after_warm_up, 99)
        report.add(row)
    report.check("throughput", seconds["`embed`"] / seconds["`serve`"] >= 0.95)
