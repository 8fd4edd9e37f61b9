"""The service, as a real process with real clients."""

import asyncio
import base64
import http.client
import io
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import numpy as np
import openai
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.running import serving
from trunkhub_export import load_extractor
from trunkhub_export.arrays import l2_normalize
from trunkhub_serve import Gallery, add_to_gallery, load_predictor
from trunkhub_serve.service import running
from trunkhub_serve.service.batching import Batcher


@pytest.fixture(scope="module")
def service(built):
    with serving(built, "--max-megabytes", "0.2", "--max-megapixels", "1") as client:
        yield client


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


def metric(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


def test_answers_are_the_librarys_whatever_shares_their_batch(service, built, queries):
    def ask(photo):
        return service.post("/predict", files=uploads(photo)).json()["predictions"][0]

    before = metric(service, "trunkhub_batch_size_sum")
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, queries))
    predictor = load_predictor(built)
    for photo, answer in zip(queries, answers, strict=True):
        (alone,) = predictor(photo)
        assert (answer["path"], answer["label"], answer["known"]) == (
            photo.name,
            alone.label,
            alone.known,
        )
        assert answer["score"] == pytest.approx(alone.score, abs=1e-5)
    assert metric(service, "trunkhub_batch_size_sum") - before == len(queries)
    found = service.post("/search?top=3", files=uploads(*queries[:2])).json()["results"]
    expected = Gallery(built).search(queries[:2], top=3)
    assert [[m["path"] for m in r["matches"]] for r in found] == [
        [m.path for m in r.matches] for r in expected
    ]


def test_waiting_requests_share_a_batch_and_a_failure_ends_only_its_own(queries):
    sizes, entered, release = [], threading.Event(), threading.Event()

    def run(inputs):
        entered.set()
        release.wait()
        if len(sizes) == 1:
            raise RuntimeError("the model failed")
        return np.stack(inputs)

    async def scenario():
        steps = SimpleNamespace(pixel_range=None)
        model = SimpleNamespace(prepare=np.asarray, run_prepared=run, preprocessing=steps)
        batcher = Batcher(model, 1e6, sizes.append)
        worker = asyncio.create_task(batcher.run())
        first, *files = ([("", photo.read_bytes())] for photo in queries[:6])
        requests = [asyncio.create_task(batcher.embed(first))]
        await asyncio.to_thread(entered.wait)
        requests += [asyncio.create_task(batcher.embed(each)) for each in files]
        while batcher._waiting.qsize() < 5:
            await asyncio.sleep(0.001)
        release.set()
        answers = await asyncio.gather(*requests, return_exceptions=True)
        worker.cancel()
        return answers

    failure, *answers = asyncio.run(scenario())
    assert (sizes, str(failure)) == ([1, 5], "the model failed")
    np.testing.assert_array_equal(
        np.concatenate(answers), [Image.open(p).convert("RGB") for p in queries[1:6]]
    )


@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
def test_openais_client_gets_embeddings(encoding, service, built, queries):
    client = openai.OpenAI(
        base_url=f"{service.base_url}/v1", api_key="none", http_client=httpx.Client(trust_env=False)
    )
    reply = client.embeddings.create(
        model="any", input=[*map(uri, queries[:3])], encoding_format=encoding
    )
    expected = l2_normalize(load_extractor(built / "model.onnx")(queries[:3]))
    np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-5)
    for text in (f"{service.base_url}/health", str(queries[0]), "data:image/png;base64,a"):
        with pytest.raises(openai.UnprocessableEntityError, match="is not an image as data:"):
            client.embeddings.create(model="any", input=text)


def test_limits_and_bad_requests(service, queries):
    Image.new("1", (1100, 1000)).save(large := io.BytesIO(), "PNG")
    chunks = (b" " * 50_000 for _ in range(5))  # of no stated length
    for response, status, message in [
        (service.post("/predict", files={"file": ("a.png", b"text")}), 422, "cannot read a.png"),
        (
            service.post("/predict", files={"file": ("a.png", queries[0].read_bytes()[:99])}),
            422,
            "a.png",
        ),
        (
            service.post("/predict", files={"file": ("a.png", large.getvalue()[:99])}),
            413,
            "megapixels",
        ),
        (service.post("/predict", files=uploads(queries[0]) * 65), 413, "1 to 64 images"),
        (service.post("/predict", data={"file": str(queries[0])}), 422, "file"),
        (service.post("/search?top=0", files=uploads(queries[0])), 422, "top"),
        (service.post("/v1/embeddings", content=chunks), 413, "larger than 0.2 MB"),
        (service.get("/health", headers={"Host": "shop.example"}), 403, "only as localhost"),
    ]:
        assert (response.status_code, message in response.json()["error"]["message"]) == (
            status,
            True,
        )
    with closing(begin(service, 10**9)) as connection:
        assert connection.getresponse().status == 413
    assert service.get("/health").json() == {"status": "ok"}
    assert {"/predict", "/search", "/v1/embeddings"} <= set(
        service.get("/openapi.json").json()["paths"]
    )


def test_a_full_queue_gets_429_and_sigterm_finishes_what_was_accepted(fitted, queries):
    body = f'{{"input": "{uri(queries[0])}"}}'.encode()
    with (
        serving(fitted.onnx, "--queue-size", "1") as client,
        closing(begin(client, len(body))) as accepted,
    ):
        while not metric(client, "trunkhub_requests_in_progress"):
            time.sleep(0.01)
        assert client.post("/predict", files=uploads(queries[0])).status_code == 429
        client.process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            list(iter(lambda: client.get("/health"), None))
        accepted.send(body)
        assert (accepted.getresponse().status, client.process.wait()) == (200, 0)


def test_a_key_guards_all_but_the_page_and_health(gallery, queries):
    with serving(gallery, key="secret") as client:
        assert [client.get(path).status_code for path in ("/", "/health", "/metrics")] == [
            200,
            200,
            401,
        ]
        for token, status in (("Bearer wrong", 401), ("secret", 401), ("Bearer secret", 200)):
            client.headers["Authorization"] = token
            assert client.post("/search", files=uploads(queries[0])).status_code == status
        add_to_gallery(gallery, queries[0], label="new")
        assert (
            client.post("/predict", files=uploads(queries[0])).json()["predictions"][0]["label"]
            == "new"
        )


def test_refusals_to_start(built, service, cli, monkeypatch):
    monkeypatch.delenv("TRUNKHUB_API_KEY", raising=False)
    for arguments, message in [
        (["--host", "0.0.0.0"], "set TRUNKHUB_API_KEY"),
        (["--port", service.base_url.port], "cannot listen"),
        (["--queue-size", 0], "must be above 0"),
    ]:
        done = cli("serve", built, *arguments)
        assert (done.code, message in done.err) == (2, True)
    monkeypatch.setattr(running, "find_spec", lambda name: None)
    assert "pip install 'trunkhub[serve]'" in cli("serve", built).err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the path")
def test_the_page_in_a_browser_of_a_phones_width(gallery, queries):
    label = "<img src=x onerror=alert(1)>" * 3
    add_to_gallery(gallery, queries[0], label=label)
    send = """([kind, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
        const event = kind == "drop" ? new DragEvent(kind, {dataTransfer: data})
            : new ClipboardEvent(kind, {clipboardData: data});
        document.dispatchEvent(event);
    }"""
    with (
        serving(gallery, "--threshold", "0.999", key="secret") as client,
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        page, requests = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
        page.goto(str(client.base_url))
        newest = page.locator("article").first
        page.set_input_files("#files", queries[0])
        expect(newest).to_contain_text("Enter the service's API key")
        page.fill("#key", "secret")
        page.set_input_files("#files", queries[0])
        expect(newest.locator("h2")).to_have_text(label)
        expect(newest.locator(".matches img")).to_have_count(6)
        page.evaluate(send, ["drop", list(queries[-1].read_bytes())])
        expect(newest.locator("h2")).to_contain_text("Unknown")
        page.evaluate(send, ["paste", list(b"text")])
        expect(newest.get_by_role("alert")).to_contain_text("no known image format")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert all(url.startswith(str(client.base_url)) for url in requests)
