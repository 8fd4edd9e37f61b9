"""The service, as a real process or in this one, and ways to talk to it."""

import base64
import http.client
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from trunkhub.core.keywords import with_defaults
from trunkhub_serve import ServeOptions
from trunkhub_serve.service.app import create_app


def client_of(source, key="", **options):
    app = create_app(source, with_defaults(ServeOptions, options), key, local=True)
    return TestClient(app, base_url="http://localhost")


@contextmanager
def serving(model, *options, key="", threads=None):
    command = [sys.executable, "-m", "trunkhub_cli", "serve", model, "--port", "0", *options]
    environment = os.environ | {"TRUNKHUB_API_KEY": key}
    if threads:
        environment["OMP_NUM_THREADS"] = str(threads)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        log_reader = threading.Thread(target=process.stderr.read)  # or a full pipe would stop it
        try:
            url = next(m[0] for line in process.stderr if (m := re.search(r"http://\S+", line)))
            log_reader.start()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.kill()
            if log_reader.is_alive():
                log_reader.join()


def uploads(*paths):
    return [("file", (path.name, path.read_bytes())) for path in paths]


def uri(path):
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def begin(client, length):
    """Send a request's headers, and none of its body."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.putrequest("POST", "/v1/embeddings")
    connection.putheader("Content-Type", "application/json")
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return connection


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
