"""Every push here is made by the real client, to the loopback stand-in."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from huggingface_hub import ModelCard

import trunkhub
from tests.hub.helpers import assert_refused, edit_config, edit_weights, nudge, snippets
from tests.hub.stand_in import READ_TOKEN, TOKEN
from trunkhub.formats.results import store_result

REPO = "acme/clothes"


@pytest.fixture
def push(client, model_folder):
    return lambda *options, **environment: client(
        "push", model_folder, REPO, *options, **environment
    )


def card_on(hub):
    return hub.repos[REPO].files["README.md"].decode()


def test_one_private_commit_with_the_evidence_and_nothing_else(hub, push, model_folder, measure):
    stored = store_result(measure(model_folder), model_folder)
    store_result(measure(model_folder, protocol="knn"), None)  # in the cache, so it stays at home
    store_result(measure(model_folder, weights_hash="0" * 64), model_folder)
    (model_folder / "exports").mkdir()
    for name in ("recipe.yaml", "metrics.jsonl", "curves.png", ".env", "a.pth", "exports/x.onnx"):
        (model_folder / name).write_text(name)
    before = sorted(model_folder.rglob("*"))

    planned = json.loads(push("--dry-run", "--json", HF_TOKEN="").out)
    assert hub.requests == []
    assert planned["commit"] is None
    done = json.loads(push("--json", "--tag", "v1").out)

    repo = hub.repos[REPO]
    assert repo.private is True
    assert len(repo.commits) == 2
    assert repo.refs == {"main": done["commit"], "v1": done["commit"]}
    assert (
        repo.files.keys() - {".gitattributes"}
        == done["files"].keys()
        == {
            *("README.md", "config.json", "model.safetensors"),
            *("recipe.yaml", "metrics.jsonl", "curves.png"),
            f"results/{stored.name}",
        }
    )
    assert planned["files"] == done["files"]
    for name, file in done["files"].items():
        assert hashlib.sha256(repo.files[name]).hexdigest() == file["sha256"]
        assert f"GET /{REPO}/resolve/{done['commit']}/{name}" in hub.requests
        assert str(model_folder.parent).encode() not in repo.files[name]
    assert sorted(model_folder.rglob("*")) == before


def test_repeating_changes_nothing(hub, push, model_folder):
    (model_folder / "README.md").write_text("---\ntags: [ours]\n---\nOur words.\n")
    assert "Published: " in push("--tag", "v1").out
    assert "Already published: " in push("--tag", "v1").out
    assert len(hub.repos[REPO].commits) == 2


def test_visibility(hub, push):
    push()
    assert "no licence" in push("--public").err
    assert hub.repos[REPO].private is False
    assert_refused(push("--license", "mit"), "public already", "--public")
    assert len(hub.repos[REPO].commits) == 2


def test_other_weights_replace_the_evidence_but_never_move_a_tag(hub, push, model_folder, measure):
    old = store_result(measure(model_folder), model_folder)
    push("--tag", "v1")
    repo = hub.repos[REPO]
    repo.commit({"notes.txt": b"a colleague's"})
    edit_weights(model_folder, nudge)
    assert_refused(push("--tag", "v1"), "tags never move")
    assert len(repo.commits) == 3
    assert json.loads(push("--tag", "v2", "--json").out)["removed"] == [f"results/{old.name}"]
    assert f"results/{old.name}" not in repo.files
    assert "notes.txt" in repo.files
    assert "71.8" not in card_on(hub)


def test_words_written_on_the_hub_and_in_the_folder_are_both_kept(hub, push, model_folder):
    path = model_folder / "README.md"
    path.write_text("---\nlicense: mit\n---\nA first draft.\n")
    push()
    path.write_text("---\nlicense: apache-2.0\n---\nFrom the folder.\n")
    push()
    assert "first draft" not in card_on(hub)
    assert ModelCard(card_on(hub)).data.license == "apache-2.0"

    edited = card_on(hub).replace("license: apache-2.0", "license: mit\nlanguage: de")
    hub.repos[REPO].commit({"README.md": edited.encode() + b"\nFrom the web.\n"})
    assert "another 'license'" in push().err
    path.write_text(path.read_text() + "\nAnd more.\n")
    push()
    assert "Already published" in push().out
    path.unlink()
    push()
    card = ModelCard(card_on(hub))
    assert [card.text.count(w) for w in ("From the web.", "From the folder.", "And more.")] == [
        1
    ] * 3
    assert card.data.language == "de"
    assert card.data.license == "mit"


def applied_then(answer):
    return lambda serve: (serve(), answer)[1]


@pytest.mark.parametrize(
    ("request_", "fault"),
    [
        ("repos/create", lambda _: (503, {})),
        ("repos/create", lambda _: None),
        ("revision/main", lambda _: (502, {})),
        ("validate-yaml", lambda _: (503, b"<html>Busy</html>")),
        ("commit/main", lambda _: (429, {}, {"Retry-After": 0})),
        ("commit/main", lambda _: (504, b"<html>Timeout</html>")),
        ("commit/main", applied_then((504, {}))),
        ("commit/main", applied_then(None)),
        ("commit/main", applied_then((412, {}))),
        ("/tag/", lambda _: (500, {})),
        ("/tag/", applied_then((504, {}))),
    ],
)
def test_passing_failures_end_in_one_commit(hub, push, request_, fault):
    hub.inject(request_, fault)
    outcome = push("--tag", "v1", "--json")
    assert outcome.code == 0, outcome.err
    assert hub.faults == [], outcome.err
    repo = hub.repos[REPO]
    done = json.loads(outcome.out)
    assert len(repo.commits) == 2
    assert done["changed"] is True
    assert repo.refs == {"main": done["commit"], "v1": done["commit"]}


def test_a_silent_server_is_not_waited_for(hub, push):
    hub.inject("commit/main", lambda _: time.sleep(60))
    start = time.monotonic()
    assert push(TIMEOUT=1).code == 0
    assert time.monotonic() - start < 50


def test_a_lasting_failure_leaves_a_push_that_can_be_repeated(hub, push):
    hub.inject("commit/main", lambda _: (503, {}), times=5)
    assert_refused(push(), "503", "safe to repeat", code=1)
    assert hub.faults == []
    assert len(hub.repos[REPO].commits) == 1
    assert push().code == 0


def test_a_branch_that_moved(hub, push):
    def colleague_first(serve):
        hub.repos[REPO].commit({"README.md": b"A colleague's words."})
        return serve()

    hub.inject("commit/main", colleague_first)
    assert_refused(push(), "moved", "nothing was published", code=1)
    assert "model.safetensors" not in hub.repos[REPO].files
    assert push().code == 0
    assert "A colleague's words." in card_on(hub)


def test_wrong_bytes_on_the_hub_fail_the_push(hub, push, tmp_path):
    def spoil(serve):
        hub.blobs = {oid: blob[:-1] + b"\x01" for oid, blob in hub.blobs.items()}
        return serve()

    hub.inject("commit/main", spoil)
    outcome = push("--tag", "v1", "--catalog", tmp_path / "team.yaml")
    assert_refused(outcome, "model.safetensors", "hash", code=1)
    assert "v1" not in hub.repos[REPO].refs
    assert not (tmp_path / "team.yaml").exists()


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"HF_TOKEN": ""}, "no Hugging Face token"),
        ({"HF_TOKEN": "hf_expired"}, "refused your token"),
        ({"HF_TOKEN": "hf_é"}, "copy it again"),
        ({"HF_TOKEN": READ_TOKEN}, "no permission"),
        ({"HF_HUB_OFFLINE": 1}, "HF_HUB_OFFLINE"),
    ],
)
def test_without_the_right_to_push(hub, push, environment, words):
    assert_refused(push(**environment), words)
    assert not hub.repos


@pytest.mark.parametrize("status", [400, 403, 418])
def test_a_token_that_the_server_repeats_is_not_printed(hub, push, status):
    hub.inject("commit/main", lambda _: (status, {"error": f"not for Bearer {TOKEN}"}))
    assert "not for Bearer ***" in push().err


def test_the_hubs_objection_to_a_card_is_passed_on(push):
    assert_refused(push("--license", "made-up"), '"license" must be one of')


@pytest.mark.parametrize(
    "arguments",
    [["name"], ["a/b/c"], ["a/b--c"], ["a/b c"], [REPO, "--tag", "main"], [REPO, "--tag", "a b"]],
)
def test_wrong_names_are_refused_before_any_request(hub, client, model_folder, arguments):
    assert_refused(client("push", model_folder, *arguments), arguments[-1])
    assert hub.requests == []


def test_weights_that_would_not_load_are_not_published(hub, push, model_folder):
    edit_weights(model_folder, nudge, record=False)
    assert_refused(push(), "has changed")
    assert hub.requests == []


def test_a_plain_timm_folder_gets_its_hash_recorded(hub, push, model_folder):
    config = json.loads((model_folder / "config.json").read_text())
    edit_config(model_folder, trunkhub=None, model_args=config["model_args"] | {"num_classes": 4})
    assert push().code == 0
    published = json.loads(hub.repos[REPO].files["config.json"])
    assert published["trunkhub"]["weights_hash"] == config["trunkhub"]["weights_hash"]
    assert published["model_args"] == config["model_args"]


def test_a_plain_config_forgets_where_its_weights_came_from(hub, client, push, model_folder):
    stored = json.loads((model_folder / "config.json").read_text())["pretrained_cfg"]
    source = {"custom_load": True, "hf_hub_filename": "w.npz", "file": str(model_folder / "w.npz")}
    edit_config(model_folder, trunkhub=None, pretrained_cfg=stored | source)
    assert push().code == 0
    assert json.loads(hub.repos[REPO].files["config.json"])["pretrained_cfg"] == stored
    loaded = client(code=f"import trunkhub; trunkhub.create_model('hf-hub:{REPO}', True)")
    assert loaded.code == 0, loaded.err


def test_a_config_that_a_hash_would_break_is_not_published(hub, push, model_folder):
    (model_folder / "config.json").write_text('{"architecture": "resnet18", "num_classes": 4}')
    assert_refused(push(), "old layout", "trunkhub import")
    assert hub.requests == []


def fresh(*command, environment, **options):
    return subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.slow
def test_no_network(hub, model_folder, tmp_path):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        environment = hub.environment(tmp_path) | endpoint
        done = fresh("-m", "trunkhub_cli", "push", model_folder, REPO, environment=environment)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: cannot reach http://127.0.0.1")


@pytest.mark.slow
def test_train_push_and_load_without_trunkhub(hub, clothes, photo, tmp_path):
    from trunkhub_export import export, load_extractor
    from trunkhub_train import train

    folder = train("cdl-tiny", ["epochs=1", "batch_size=32"], data=clothes, out=tmp_path / "run")
    export(folder, folder / "exports" / "model.onnx")
    environment = hub.environment(tmp_path / "home")
    pushed = fresh("-m", "trunkhub_cli", "push", tmp_path / "run", REPO, environment=environment)
    assert pushed.returncode == 0, pushed.stderr
    files = hub.repos[REPO].files
    assert {"recipe.yaml", "metrics.jsonl", "curves.png", "exports/model.onnx"} <= files.keys()
    for path in (tmp_path, clothes, os.path.dirname(trunkhub.__file__)):  # noqa: PTH120
        assert not [name for name, content in files.items() if str(path).encode() in content]

    timm_, naming, transformers, onnx = snippets(card_on(hub))
    program = f"""
import sys, numpy
def run(snippet):
    names = {{}}
    exec(snippet, names)
    return numpy.asarray(names["features"])
found = [run({onnx!r})]
assert "torch" not in sys.modules
found += [run({timm_!r}), run({transformers!r})]
assert not [name for name in sys.modules if name.startswith("trunkhub")]
numpy.save("found.npy", found)
exec({naming!r})
"""
    loaded = fresh("-c", program, environment=environment, cwd=photo.parent)
    assert loaded.returncode == 0, loaded.stderr
    assert loaded.stdout.split()[-2] in trunkhub.open_data(clothes).classes
    from_onnx, from_timm, from_transformers = np.load(photo.parent / "found.npy")
    np.testing.assert_array_equal(from_timm, from_transformers)
    for other in (from_onnx, load_extractor(folder, device="cpu")([photo])):
        np.testing.assert_allclose(other, from_timm, atol=1e-4 * np.abs(from_timm).max())
