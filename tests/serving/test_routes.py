"""The service's routes, limits and health, in this process, where the model can be made to fail."""

import io
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.serving.running import client_of, metric, uploads, uri, wait_until
from trunkhub_export import load_extractor
from trunkhub_serve import Gallery, gallery_info
from trunkhub_serve.service import batching, schemas


@pytest.fixture
def service(clothing):
    with client_of(Gallery(clothing)) as client:
        yield client


@pytest.fixture
def model(plain_onnx, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # one lane, which runs this very object
    return load_extractor(plain_onnx)


@pytest.fixture
def photo(queries):
    return uploads(queries[0])


@contextmanager
def held_up(model):
    """Make the model wait until the block ends. Yields the size of each batch that it gets."""
    sizes = []
    release = threading.Event()

    def run_later(inputs, run=model.run_prepared):
        sizes.append(len(inputs))
        release.wait(60)
        return run(inputs)

    model.run_prepared = run_later
    try:
        yield sizes
    finally:
        release.set()


def message_of(response):
    return response.status_code, response.json()["error"]["message"]


@pytest.mark.parametrize(("offset", "known"), [(-0.001, True), (0.001, False)])
def test_a_request_sets_its_own_threshold(offset, known, service, photo):
    score = service.post("/predict", files=photo).json()["predictions"][0]["score"]
    answer = service.post("/predict", params={"threshold": score + offset}, files=photo)
    assert answer.json()["predictions"][0]["known"] is known


def test_an_unknown_parameter_is_named(service, photo, queries):
    body = {"input": uri(queries[0])}
    for response, place in [
        (service.post("/predict?treshold=0.5", files=photo), "query.treshold"),
        (service.post("/predict", files=photo, data={"top": "1"}), "body.top"),
        (service.post("/search?threshold=0.5", files=photo), "query.threshold"),
        (service.post("/v1/embeddings", json=body | {"format": "float"}), "body.format"),
        (service.post("/v1/embeddings?top=1", json=body), "query.top"),
        (service.get("/model?top=1"), "query.top"),
    ]:
        assert message_of(response) == (422, f"{place}: there is no such parameter")


def test_a_threshold_that_is_no_number_is_refused(service, photo):
    assert service.post("/predict?threshold=nan", files=photo).status_code == 422


def test_the_model_is_described(service, clothing):
    info = gallery_info(clothing)
    assert service.get("/model").json() == {
        "name": info.model,
        "weights_hash": info.weights_hash,
        "dimensions": info.dimensions,
        "classes": list(info.classes),
        "scoring": "cosine",
        "threshold": info.threshold,
        "decision": None,
        "gallery_images": 12,
    }


def test_answers_fit_the_schemas_that_are_published(service, photo, queries):
    paths = service.get("/openapi.json").json()["paths"]
    for route, arguments in [
        ("/predict", {"files": photo}),
        ("/search", {"files": photo, "params": {"thumbnails": True}}),
        ("/v1/embeddings", {"json": {"input": uri(queries[0])}}),
    ]:
        published = paths[route]["post"]["responses"]["200"]["content"]["application/json"]
        schema = getattr(schemas, published["schema"]["$ref"].rpartition("/")[2])
        answer = service.post(route, **arguments)
        parsed = schema.model_validate_json(answer.content, strict=True)
        absent = {"predictions": {0: {"unsure"}}}  # as this model has no rule
        assert parsed.model_dump(mode="json", exclude=absent) == answer.json()


@pytest.mark.parametrize("value", ["1", "[]", "{}", '""'])
def test_a_long_list_is_refused_before_it_is_parsed(value, service):
    body = ('{"input": [' + ",".join([value] * 500_000) + "]}").encode()
    headers = {"Content-Type": "application/json"}
    tracemalloc.start()
    response = service.post("/v1/embeddings", content=body, headers=headers)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert response.status_code == 413
    assert peak < 2 * len(body)


def test_a_phones_photo_of_50_megapixels_is_accepted(service):
    photo = io.BytesIO()
    Image.new("L", (8192, 6144), 128).save(photo, "JPEG")
    assert service.post("/predict", files={"file": ("a.jpg", photo.getvalue())}).status_code == 200


def test_a_failure_of_the_model_is_json_is_counted_and_shows_in_health(model, photo):
    def fail(inputs):
        raise RuntimeError("out of memory in /home/alice")

    with client_of(model) as client:
        model.run_prepared = fail
        status, message = message_of(client.post("/predict", files=photo))
        assert status == 500
        assert "alice" not in message
        assert metric(client, "trunkhub_requests_total", path="/predict", status="500") == 1
        assert client.get("/health").status_code == 503
        del model.run_prepared
        assert client.get("/health").json() == {"status": "ok"}


def test_features_that_are_not_finite_are_a_failure(model, photo):
    with client_of(model) as client:
        model.run_prepared = lambda inputs: np.full((1, model.num_features), np.nan)
        assert client.post("/predict", files=photo).status_code == 500


def test_a_full_queue_gets_429_and_is_busy_and_a_stuck_model_is_unhealthy(
    model, photo, monkeypatch
):
    with client_of(model, queue_size=1) as client, ThreadPoolExecutor() as pool:
        with held_up(model) as batches:
            first = pool.submit(client.post, "/predict", files=photo)
            wait_until(lambda: batches)
            assert client.post("/predict", files=photo).status_code == 429
            assert client.get("/health").json() == {"status": "busy"}
            monkeypatch.setattr(batching, "STUCK_SECONDS", 0)
            assert client.get("/health").status_code == 503
        assert first.result().status_code == 200


def test_waiting_images_share_a_batch(model, photo):
    prepared = []

    def prepare(image, prepare=model.prepare):
        prepared.append(prepare(image))
        return prepared[-1]

    model.prepare = prepare
    with client_of(model) as client, ThreadPoolExecutor(6) as pool:
        with held_up(model) as batches:
            answers = [pool.submit(client.post, "/predict", files=photo) for _ in range(6)]
            wait_until(lambda: len(prepared) == 6)
        assert [answer.result().status_code for answer in answers] == [200] * 6
    assert sum(batches) == 6
    assert len(batches) < 6


def test_an_export_that_preprocesses_gets_one_photo_at_a_time(model, photo, monkeypatch):
    events = []
    preprocesses = replace(model.variant_fields, preprocess=True)
    monkeypatch.setattr(type(model), "variant_fields", preprocesses)
    for step in ("prepare", "run_prepared"):

        def logged(value, step=step, call=getattr(model, step)):  # noqa: B008
            events.append(step)
            return call(value)

        setattr(model, step, logged)
    with client_of(model) as client:
        client.post("/predict", files=photo * 4).raise_for_status()
    assert events == ["prepare", "run_prepared"] * 4


def test_a_missing_gallery_is_503_without_its_path_until_another_comes(
    service, clothing, pets, photo
):
    shutil.rmtree(clothing)
    for response in (service.post("/search", files=photo), service.get("/health")):
        status, message = message_of(response)
        assert status == 503
        assert clothing.name not in message
    pets.rename(clothing)
    assert service.post("/predict", files=photo).json()["predictions"][0]["label"] in ("cat", "dog")
    assert service.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP", "Via"])
def test_without_a_key_a_forwarded_request_is_refused(header, service):
    assert service.get("/model", headers={header: "proxy"}).status_code == 403


def test_only_the_named_origins_may_read_answers_and_refusals(model, service):
    def allowed(client, method, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "GET"}
        response = client.request(method, "/model", headers=headers)
        return response.status_code, response.headers.get("Access-Control-Allow-Origin")

    shop = "https://shop.example"
    assert allowed(service, "GET", shop) == (200, None)
    with client_of(model, key="secret", cors_origins=[shop]) as client:
        assert allowed(client, "OPTIONS", shop) == (200, shop)
        assert allowed(client, "GET", shop) == (401, shop)
        assert allowed(client, "OPTIONS", "https://other.example") == (400, None)
