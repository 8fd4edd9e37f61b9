"""The service, as a real process with real clients."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import openai
import pytest
from PIL import Image

from tests.serving.running import begin, metric, serving, uploads, uri
from trunkhub_export import load_extractor
from trunkhub_export.arrays import l2_normalize
from trunkhub_serve import Gallery, add_to_gallery, load_predictor
from trunkhub_serve.service import running


@pytest.fixture(scope="module")
def service(built):
    with serving(built, "--max-megabytes", "0.2", "--max-megapixels", "1") as client:
        yield client


def test_answers_are_the_librarys_whatever_shares_their_batch(service, built, queries):
    def ask(photo):
        return service.post("/predict", files=uploads(photo)).json()["predictions"][0]

    before = metric(service, "trunkhub_batch_size_sum")
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, queries))
    predictor = load_predictor(built)
    for photo, answer in zip(queries, answers, strict=True):
        (alone,) = predictor(photo)
        assert answer["path"] == photo.name
        assert answer["label"] == alone.label
        assert answer["known"] == alone.known
        assert answer["score"] == pytest.approx(alone.score, abs=1e-5)
    assert metric(service, "trunkhub_batch_size_sum") - before == len(queries)
    found = service.post("/search?top=3", files=uploads(*queries[:2])).json()["results"]
    expected = Gallery(built).search(queries[:2], top=3)
    assert [[m["path"] for m in r["matches"]] for r in found] == [
        [m.path for m in r.matches] for r in expected
    ]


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
    assert [model.id for model in client.models.list()] == [reply.model]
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
        assert response.status_code == status
        assert message in response.json()["error"]["message"]
    with closing(begin(service, 10**9)) as connection:
        assert connection.getresponse().status == 413
    assert service.get("/health").json() == {"status": "ok"}
    assert {"/predict", "/search", "/v1/embeddings"} <= set(
        service.get("/openapi.json").json()["paths"]
    )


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
        (["--cors-origin", "https://shop.example/"], "is no origin"),
        (["--cors-origin", "*"], "set TRUNKHUB_API_KEY"),
    ]:
        done = cli("serve", built, *arguments)
        assert done.code == 2
        assert message in done.err
    monkeypatch.setattr(running, "find_spec", lambda name: None)
    assert "pip install 'trunkhub[serve]'" in cli("serve", built).err
