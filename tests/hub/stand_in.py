"""A loopback server that speaks enough of the Hub's protocol for the real client."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_madeUpForTheseTests0123456789"
READ_TOKEN = "hf_madeUpAndReadOnly0123456789"
REPO = r"([^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    def commit(self, changes):
        """Add a commit. A content of None deletes the file."""
        files = (self.files if self.refs else {}) | changes
        files = {name: content for name, content in files.items() if content is not None}
        sha = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha], self.refs["main"] = files, sha
        return sha


class Refusal(Exception):
    pass


def _is_large(name):
    return name.endswith((".safetensors", ".onnx", ".pt", ".pt2", ".png"))


def _oid(name, content):
    if _is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.repos = {}
        self.blobs = {}
        self.downloads = {}
        self.faults = []
        self.requests = []

    def inject(self, pattern, action, times=1):
        """Have `action(serve)` answer the next requests whose "METHOD path" matches.

        It returns (status, body[, headers]), or None to hang up. `serve()` gives the usual answer.
        """
        self.faults += [(pattern, action)] * times

    def add(self, name, files, private=False):
        self.repos[name] = Repo(private)
        self.repos[name].commit(files)
        return self.repos[name]

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "no_proxy": "127.0.0.1",
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line = f"{self.command} {urlsplit(self.path).path}"
        self.server.requests.append(line)
        fault = next((fault for fault in self.server.faults if re.search(fault[0], line)), None)
        if fault:
            self.server.faults.remove(fault)
        answer = fault[1](lambda: self.serve(line)) if fault else self.serve(line)
        if answer is None:
            return
        status, body, headers = (*answer, {})[:3]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def serve(self, line):
        routes = {
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": self.validate,
            f"POST /api/models/{REPO}/preupload/main": self.preupload,
            rf"POST /{REPO}\.git/info/lfs/objects/batch": self.batch,
            r"PUT /blobs/(\w+)": self.put,
            f"POST /api/models/{REPO}/commit/main": self.commit,
            f"POST /api/models/{REPO}/tag/(.+)": self.tag,
            f"PUT /api/models/{REPO}/settings": self.settings,
            "GET /api/models": self.search,
            f"GET /api/models/{REPO}/revision/(.+)": self.revision,
            f"GET /api/models/{REPO}/tree/([^/]+)": self.tree,
            f"(?:GET|HEAD) /{REPO}/resolve/([^/]+)/(.+)": self.resolve,
            "GET /downloads/(.+)": lambda name: (200, self.server.downloads[name]),
        }
        try:
            for pattern, route in routes.items():
                match = re.fullmatch(pattern, line)
                if match:
                    return route(*map(unquote, match.groups()))
        except Refusal as refusal:
            status, code = refusal.args
            return status, {"error": code}, {"X-Error-Code": code}
        except KeyError:
            pass
        return 404, {"error": "not found"}

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def require_writer(self):
        if self.token != TOKEN:
            raise Refusal(403 if self.token == READ_TOKEN else 401, "Forbidden")

    def repo(self, name):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and self.token not in (TOKEN, READ_TOKEN)):
            raise Refusal(401, "RepoNotFound")
        if self.command in ("POST", "PUT"):
            self.require_writer()
        return repo

    def files_at(self, name, revision):
        repo = self.repo(name)
        sha = repo.refs.get(revision, revision)
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha, repo.commits[sha]

    def create(self):
        self.require_writer()
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        exists = name in self.server.repos
        if not exists:
            private = asked.get("visibility") == "private" or asked.get("private", False)
            self.server.add(name, {".gitattributes": b""}, private)
        return 409 if exists else 200, {"url": f"{self.server.url}/{name}"}

    def validate(self):
        header = yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        if header["license"] not in ("unknown", "mit", "apache-2.0"):
            return 400, {"errors": [{"message": '"license" must be one of the listed'}]}
        return 200, {}

    def preupload(self, name):
        files = self.repo(name).files
        return 200, {
            "files": [
                {"path": path, "uploadMode": "lfs" if _is_large(path) else "regular"}
                | {"shouldIgnore": False, "oid": path in files and _oid(path, files[path])}
                for path in (file["path"] for file in json.loads(self.body)["files"])
            ]
        }

    def batch(self, name):
        self.repo(name)
        objects = json.loads(self.body)["objects"]
        for one in objects:
            if one["oid"] not in self.server.blobs:
                one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        return 200, {"objects": objects}

    def put(self, oid):
        self.server.blobs[oid] = self.body
        return 200, b""

    def commit(self, name):
        repo = self.repo(name)
        changes = {}
        for line in map(json.loads, self.body.splitlines()):
            kind = line["key"]
            value = line["value"]
            if kind == "header":
                if value.get("parentCommit", repo.refs["main"]) != repo.refs["main"]:
                    return 412, {"error": "A commit has happened since"}
            elif kind == "file":
                changes[value["path"]] = base64.b64decode(value["content"])
            else:
                changes[value["path"]] = self.server.blobs[value["oid"]] if "oid" in value else None
        sha = repo.commit(changes)
        return 200, {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}

    def tag(self, name, revision):
        refs = self.repo(name).refs
        tag = json.loads(self.body)["tag"]
        if tag in refs:
            return 409, {"error": "the tag exists"}
        refs[tag] = self.files_at(name, revision)[0]
        return 200, {}

    def settings(self, name):
        asked = json.loads(self.body)
        self.repo(name).private = asked.get("visibility") == "private" or asked.get(
            "private", False
        )
        return 200, {}

    def search(self):
        query = parse_qs(urlsplit(self.path).query)
        models = []
        for name, repo in self.server.repos.items():
            if name.startswith(query["author"][0] + "/") and "README.md" in repo.files:
                header = yaml.safe_load(repo.files["README.md"].split(b"---\n")[1])
                if query["filter"][0] in header["tags"]:
                    tags = [*header["tags"], f"license:{header['license']}"]
                    models.append({"id": name, "tags": tags})
        return 200, models

    def revision(self, name, revision):
        sha, files = self.files_at(name, revision)
        siblings = [{"rfilename": path} for path in files]
        return 200, {
            "id": name,
            "sha": sha,
            "private": self.repo(name).private,
            "siblings": siblings,
        }

    def tree(self, name, revision):
        return 200, [
            {"type": "file", "path": path, "size": len(content), "oid": _oid(path, content)}
            for path, content in self.files_at(name, revision)[1].items()
        ]

    def resolve(self, name, revision, path):
        sha, files = self.files_at(name, revision)
        if path not in files:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}
        return 200, files[path], {"X-Repo-Commit": sha, "ETag": f'"{_oid(path, files[path])}"'}
