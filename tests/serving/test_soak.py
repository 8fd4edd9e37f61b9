"""A bounded soak on loopback: good requests among gallery swaps, stalled clients and bad bodies."""

import itertools
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.serving.running import begin, metric, serving, uploads, wait_until
from tests.serving.test_updates import copy_over, rename_files_over, rename_folder
from trunkhub_serve import Gallery, load_predictor

ROUNDS = 8
REQUESTS_IN_A_ROUND = 100


def summary(answer):
    """Reduce an answer to its names and its numbers."""
    if "predictions" in answer:
        top = answer["predictions"][0]["top"]
        return [each["label"] for each in top], [each["score"] for each in top]
    matches = answer["results"][0]["matches"]
    return [each["path"] for each in matches], [each["similarity"] for each in matches]


def right_answers(galleries, queries):
    answers = {}
    for gallery in galleries:
        calls = {"/predict": load_predictor(gallery), "/search": Gallery(gallery).search}
        for (route, call), photo in itertools.product(calls.items(), queries):
            names, numbers = summary(call(photo).to_dict())
            answers[gallery.name, route, photo] = names, pytest.approx(numbers, abs=1e-4)
    return answers


def send_bad_body(client, number):
    if number % 2:
        return client.post("/predict", files={"file": ("a.jpg", b"\xff\xd8\xff" * 300_000)})
    return client.post("/v1/embeddings", json={"input": [1] * 100_000})


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the metric of memory needs /proc")
def test_no_answer_is_wrong_and_memory_stays_flat(pets, clothing, queries, tmp_path):
    galleries = [pets, clothing]
    expected = right_answers(galleries, queries)
    served = shutil.copytree(pets, tmp_path / "served")
    outcomes = Counter()
    megabytes = []

    ways = itertools.cycle([copy_over, rename_files_over, rename_folder])
    next_galleries = itertools.cycle([clothing, pets])

    def ask(number):
        if number % 50 == 25:  # while the other clients' requests are under way
            next(ways)(next(next_galleries), served)
        if number % 10 == 0:
            assert send_bad_body(client, number // 10).status_code in (413, 422, 503)
            return "bad body"
        route = ("/predict", "/search")[number % 2]
        photo = queries[number % len(queries)]
        response = client.post(route, files=uploads(photo))
        if response.status_code == 503:
            return "refused"
        assert response.status_code == 200, response.text
        found = summary(response.json())
        (gallery,) = [each.name for each in galleries if found == expected[each.name, route, photo]]
        return gallery

    options = ("--client-timeout", "5")
    with serving(served, *options, threads=2) as client, ThreadPoolExecutor(8) as pool:
        for _ in range(ROUNDS):
            with ExitStack() as stack:
                for _ in range(20):
                    stack.enter_context(closing(begin(client, 10**6))).send(bytes(500_000))
                outcomes.update(pool.map(ask, range(REQUESTS_IN_A_ROUND)))
            wait_until(lambda: not metric(client, "trunkhub_requests_uploading"))
            megabytes.append(metric(client, "process_resident_memory_bytes") / 1e6)
        assert client.get("/health").json() == {"status": "ok"}

    print(outcomes, megabytes)
    assert min(outcomes["pets"], outcomes["clothing"]) > REQUESTS_IN_A_ROUND
    # Keeping a round's bodies would add 15 MB a round.
    assert max(megabytes[-2:]) - max(megabytes[1:4]) < 15
