"""Downloads by the real clients, from a stand-in on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from torchvision.datasets import DTD

from tests.data.making import contents_of, image_for, parquet, tar
from trunkhub import InputError, TrunkhubError, open_data

COMMIT = "a" * 40
FILES = {
    "small/train-00000.parquet": parquet(["1.png", "2.png"], label=["a", "b"], domain=["x", "y"]),
    "small/test-00000.parquet": parquet(["3.png"], label=["b"], domain=["x"]),
    "small/extra-00000.parquet": b"never fetched",
    "README.md": b"never fetched",
}
EXPECTED = {"train": {"1.png": "a", "2.png": "b"}, "test": {"3.png": "b"}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        missing = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        status, headers, body = self.server.pages.get(path, missing)
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(DTD, "_URL", f"{server.url}/dtd.tar.gz")
        monkeypatch.setenv("TRUNKHUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("TRUNKHUB_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(host, repo, files):
    siblings = [{"rfilename": name, "size": len(body)} for name, body in files.items()]
    info = json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode()
    host.pages[f"/api/datasets/{repo}"] = 200, {}, info
    for name, body in files.items():
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}
        host.pages[f"/datasets/{repo}/resolve/{COMMIT}/{name}"] = 200, headers, body


def test_a_hub_set_is_fetched_once_and_pinned(host):
    publish(host, "org/pets", FILES)
    dataset = open_data("hf:org/pets")
    assert contents_of(dataset) == EXPECTED
    assert dataset.name == "pets"
    assert dataset.spec == f"hf:org/pets@{COMMIT}"
    assert not [path for path in host.asked if "extra" in path or "README" in path]
    host.asked.clear()
    assert contents_of(open_data(dataset.spec)) == EXPECTED
    assert not host.asked


def test_when_the_hub_fails_only_a_whole_cached_copy_serves(host, caplog):
    publish(host, "org/pets", FILES)
    del host.pages[f"/datasets/org/pets/resolve/{COMMIT}/small/test-00000.parquet"]
    with pytest.raises(TrunkhubError):
        open_data("hf:org/pets")
    host.pages["/api/datasets/org/pets"] = outage = 400, {}, b"down"
    with pytest.raises(TrunkhubError, match="cannot download hf:org/pets"):
        open_data("hf:org/pets")
    publish(host, "org/pets", FILES)
    open_data("hf:org/pets")
    host.pages["/api/datasets/org/pets"] = outage
    assert contents_of(open_data("hf:org/pets")) == EXPECTED
    assert "cached copy" in caplog.text


def test_one_of_several_configurations_must_be_named(host):
    publish(host, "org/pets", {**FILES, "large/train-00000.parquet": b"never fetched"})
    with pytest.raises(InputError, match="folders large, small"):
        open_data("hf:org/pets")
    assert contents_of(open_data("hf:org/pets/small")) == EXPECTED


def test_missing_and_gated_sets(host):
    host.pages["/api/datasets/org/gated"] = 403, {"X-Error-Code": "GatedRepo"}, b"{}"
    with pytest.raises(InputError, match="accept its terms"):
        open_data("hf:org/gated")
    with pytest.raises(InputError, match="no data set org/typo"):
        open_data("hf:org/typo")


def test_a_known_name_comes_from_the_hub(host):
    publish(host, "flwrlabs/pacs", FILES)
    dataset = open_data("pacs")
    assert dataset.name == "pacs"
    assert dataset.domains == ("x", "y")
    assert contents_of(dataset) == EXPECTED


def test_a_known_name_comes_through_torchvision(host, monkeypatch, capfd):
    with pytest.raises(InputError, match=r"download failed.*put the unpacked dtd-r1\.0\.1"):
        open_data("dtd")
    files = {
        f"dtd/images/a/{split}.jpg": image_for(f"{split}.jpg") for split in ("train", "val", "test")
    }
    files |= {f"dtd/labels/{s}1.txt": f"a/{s}.jpg\n".encode() for s in ("train", "val", "test")}
    archive = tar(files, mode="w:gz")
    host.pages["/dtd.tar.gz"] = 200, {}, archive
    monkeypatch.setattr(DTD, "_MD5", hashlib.md5(archive).hexdigest())
    assert contents_of(open_data("dtd"))["val"] == {"val.jpg": "a"}
    host.asked.clear()
    assert len(open_data("dtd").images) == 3
    assert not host.asked
    assert not capfd.readouterr().out


def test_offline_nothing_is_asked(host, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_OFFLINE", "1")
    for data in ("dtd", "pacs", "hf:org/pets"):
        with pytest.raises(InputError, match="downloads are turned off"):
            open_data(data)
    assert not host.asked
