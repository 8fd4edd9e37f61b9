"""Clients that stall, against the service as a real process."""

import signal
import socket
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.serving.running import begin, metric, serving, uploads, uri, wait_until


def connect(client, sent):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(sent)
    return connection


def test_stalled_clients_hold_no_place_and_are_dropped(plain_onnx, queries):
    options = ("--queue-size", "1", "--client-timeout", "2")
    with serving(plain_onnx, *options) as client, ExitStack() as stack:
        client.get("/health")
        silent = stack.enter_context(connect(client, b""))
        half_headers = stack.enter_context(connect(client, b"POST /predict HTTP/1.1\r\nHo"))
        stalled = [stack.enter_context(closing(begin(client, 1000))) for _ in range(3)]
        wait_until(lambda: metric(client, "trunkhub_requests_uploading") == 3)
        assert client.post("/predict", files=uploads(queries[0])).status_code == 200
        assert [connection.getresponse().status for connection in stalled] == [408] * 3
        assert silent.recv(1) == b""
        assert half_headers.recv(1) == b""


def test_uploads_together_stay_within_the_limits(plain_onnx, queries):
    options = ("--queue-size", "1", "--max-megabytes", "0.1")
    with serving(plain_onnx, *options) as client:
        with closing(begin(client, 100_000)) as large:
            large.send(b" " * 99_999)
            wait_until(
                lambda: client.post("/predict", files=uploads(queries[0])).status_code == 429
            )
        wait_until(lambda: client.post("/predict", files=uploads(queries[0])).status_code == 200)


def test_sigterm_finishes_a_live_upload_and_waits_for_no_stalled_one(plain_onnx, queries):
    body = f'{{"input": "{uri(queries[0])}"}}'.encode()
    with (
        serving(plain_onnx, "--client-timeout", "600") as client,
        closing(begin(client, len(body))) as live,
        closing(begin(client, len(body))),
    ):
        wait_until(lambda: metric(client, "trunkhub_requests_uploading") == 2)
        client.process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            list(iter(lambda: client.get("/health"), None))
        live.send(body)
        assert live.getresponse().status == 200
        assert client.process.wait(30) == 0


def test_a_client_that_reads_no_answer_does_not_hold_a_shutdown(plain_onnx):
    request = b"GET /docs-assets/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with serving(plain_onnx, "--client-timeout", "600") as client, connect(client, request * 20):
        wait_until(lambda: metric(client, "trunkhub_requests_total", path="other"))
        client.process.send_signal(signal.SIGTERM)
        assert client.process.wait(30) == 0
