"""The service behind a real nginx on loopback, with the manual's configuration."""

import os
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.hub.helpers import snippets
from tests.serving.running import serving, uploads, wait_until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
HOST = "photos.example.com"
BARE = """server {
    listen 443 ssl;
    ssl_certificate /etc/ssl/photos.crt;
    ssl_certificate_key /etc/ssl/photos.key;
    location / { proxy_pass http://127.0.0.1:8000; proxy_http_version 1.0; }
}"""

pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")


def in_the_manual():
    page = Path(__file__).parents[2] / "docs/serve.md"
    (server,) = snippets(page.read_text("utf-8"), "nginx")
    return server


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def behind_nginx(service, server, folder):
    """Yield a client of an nginx that has this `server` block, moved to loopback and `folder`."""
    certificate = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    certificate += " -addext subjectAltName=IP:127.0.0.1 -keyout photos.key -out photos.crt"
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}")
    server = server.replace("http://127.0.0.1:8000", str(service.base_url))
    server = server.replace("/etc/ssl", str(folder))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{server} }}"
    )
    trust = ssl.create_default_context(cafile=folder / "photos.crt")
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", folder / "nginx.conf"]) as nginx:
        try:
            wait_until(lambda: accepts(port))
            with httpx.Client(
                base_url=f"https://127.0.0.1:{port}",
                headers={"Host": HOST},
                verify=trust,
                trust_env=False,
                timeout=60,
            ) as client:
                yield client
        finally:
            nginx.terminate()


def test_only_the_right_key_gets_through(clothing, queries, tmp_path):
    photo = {"file": queries[0].read_bytes() + bytes(2_000_000)}  # past nginx's default limit
    with (
        serving(clothing, key="secret") as service,
        behind_nginx(service, in_the_manual(), tmp_path) as client,
    ):
        assert client.get("/").status_code == 200
        assert client.post("/search", files=photo).status_code == 401
        for key, status in (("wrong", 401), ("secret", 200)):
            client.headers["Authorization"] = f"Bearer {key}"
            assert client.post("/search", files=photo).status_code == status


def test_a_service_without_a_key_answers_no_proxy(clothing, queries, tmp_path):
    with serving(clothing) as service:
        for server in (in_the_manual(), BARE):
            with behind_nginx(service, server, tmp_path) as client:
                response = client.post("/search", files=uploads(queries[0]))
            assert response.status_code == 403
            assert "TRUNKHUB_API_KEY" in response.text
