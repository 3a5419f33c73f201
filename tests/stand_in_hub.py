"""As much of the Hub's protocol as pushing and loading need, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in"


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.private = {}, {}, set()
        self.commits = {}  # The files of each version that was ever served.
        self.failure = None  # A status and a message, with which every request is then answered.


class _Handler(BaseHTTPRequestHandler):
    commit = "a" * 40

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "X_Repo_Commit": self.commit, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def fail(self):
        status, message = self.server.failure
        self.reply({"error": message}, status, X_Error_Message=message)

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_PUT(self):
        self.server.blobs[self.path.rsplit("/", 1)[1]] = self.body()
        self.reply({})

    def do_POST(self):
        hub, path, body = self.server, urlsplit(self.path).path, self.body()
        if hub.failure:
            return self.fail()
        if "/paths-info/" in path:
            return self.reply([entry for entry in self.tree(path) if entry["path"].encode() in body])
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid token"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization'] or 'user'}/{request['name']}"
            if name not in hub.repos and (request.get("private") or request.get("visibility") == "private"):
                hub.private.add(name)
            hub.repos.setdefault(name, {})
            prefix = {"dataset": "datasets/", "space": "spaces/"}.get(request.get("type"), "")
            return self.reply({"url": f"{hub.address}/{prefix}{name}"})
        if branch := re.fullmatch(r"/api/\w+/(.+)/branch/(.+)", path):
            hub.repos.setdefault("@".join(branch.groups()), dict(hub.repos[branch[1]]))
        if "/preupload/" in path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = [
                "lfs" if name.endswith((".parquet", ".safetensors", "lookup.json")) else "regular" for name in names
            ]
            return self.reply(
                {
                    "files": [
                        {"path": n, "uploadMode": m, "shouldIgnore": False} for n, m in zip(names, modes, strict=True)
                    ]
                }
            )
        if path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            return self.reply(
                {"objects": [{**o, "actions": {"upload": {"href": f"{hub.address}/blob/{o['oid']}"}}} for o in objects]}
            )
        if "/commit/" in path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "deletedFile":
                    del self.files(path)[line["value"]["path"]]
                if line["key"] in ("file", "lfsFile"):
                    file = line["value"]
                    self.files(path)[file["path"]] = (
                        hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
                    )
            return self.reply({"commitUrl": f"{hub.address}/user/name/commit/{self.commit}", "commitOid": self.commit})
        return self.reply({})

    def files(self, path):
        """A branch other than main is kept as `name@branch`."""
        name = next((name for name in self.server.repos if f"/{name}/" in f"{path}/"), None)
        match = re.search(r"/(?:commit|tree|resolve|revision|paths-info)/([^/]+)", path)
        revision = match[1] if match else "main"
        files = self.server.commits.get(revision, self.server.repos.get(f"{name}@{revision}".removesuffix("@main")))
        if files is not None:
            self.commit = _digest(repr(sorted((file, _digest(data)) for file, data in files.items())).encode())
            self.server.commits.setdefault(self.commit, dict(files))
        return files

    def tree(self, path):
        return [
            {"type": "file", "path": name, "size": len(data), "oid": _digest(data)}
            for name, data in self.files(path).items()
        ]

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if self.server.failure:
            return self.fail()
        files = self.files(path)
        if files is None:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        if path.endswith("/refs"):
            stored = (name.partition("@") for name in self.server.repos)
            names = [branch or "main" for repo, _, branch in stored if f"/{repo}/" in path]
            branches = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": self.commit} for name in names]
            return self.reply({"branches": branches, "converts": [], "tags": []})
        if (wanted := re.search(r"/resolve/[^/]+/(.+)", path)) and (data := files.get(wanted.group(1))) is not None:
            start, end = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            return self.reply(data[int(start) : int(end) + 1 if end else None], ETag=f'"{_digest(data)}"')
        if wanted or re.search(r"/tree/[^/]+/.", path):
            return self.reply({}, 404, X_Error_Code="EntryNotFound")
        if "/tree/" in path:
            return self.reply(self.tree(path))
        repo, siblings = "/".join(path.split("/")[3:5]), [{"rfilename": name} for name in files]
        return self.reply(
            {"id": repo, "sha": self.commit, "private": repo in self.server.private, "siblings": siblings}
        )

    do_HEAD = do_GET


def _digest(data):
    return hashlib.sha1(data).hexdigest()
