"""A Hugging Face hub on loopback. As the real one does, it redirects a request for a small file to
itself, and one for weights to another server, which knows nothing of commits."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


@dataclass
class Request:
    method: str
    file: str
    first_byte: int
    authorization: str | None
    is_for_storage: bool
    has_body: bool  # the answer is to be the file's bytes


def read_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def is_large(file: str) -> bool:
    return file.endswith(".safetensors")


def checksum(file: str, contents: bytes) -> str:
    if is_large(file):
        return hashlib.sha256(contents).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(contents), contents)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    hub: "MockHub"

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self, status: int, body: bytes = b"", **headers: object) -> None:
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, request: Request, contents: bytes, count: int | None = None) -> None:
        """With a count it sends only so many bytes, and the caller may send the rest."""
        first, size = request.first_byte, len(contents)
        part = {"Content_Range": f"bytes {first}-{size - 1}/{size}"} if first else {}
        body = contents[first:]
        self.answer(206 if first else 200, body[:count], Content_Length=len(body), **part)
        self.close_connection = count is not None

    def hang_up(self) -> bool:
        self.close_connection = True
        return True

    def do_GET(self) -> None:
        name, kind, rest = self.path[1:].partition("/resolve/")
        if not kind:
            name, kind, rest = self.path[1:].partition("/contents/")
        revision, file = map(unquote, rest.split("/", 1))
        request = Request(
            method=self.command,
            file=file,
            first_byte=int(self.headers.get("Range", "bytes=0-")[6:-1]),
            authorization=self.headers.get("Authorization"),
            is_for_storage=self.server is self.hub.storage,
            has_body=kind == "/contents/" and self.command == "GET",
        )
        self.hub.requests.append(request)
        if self.hub.interfere(self, request):
            return
        if kind == "/contents/":
            self.send_file(request, self.hub.commits[revision][file])
        else:
            self.resolve(request, name, revision)

    do_HEAD = do_GET

    def resolve(self, request: Request, name: str, revision: str) -> None:
        hub, file = self.hub, request.file
        commit = hub.models.get(name, {}).get(revision)
        if name not in hub.models:
            self.answer(401, b"No such model", X_Error_Code="RepoNotFound")
        elif hub.token and request.authorization != f"Bearer {hub.token}":
            self.answer(403 if request.authorization else 401, b"Gated", X_Error_Code="GatedRepo")
        elif not commit:
            self.answer(404, b"No such revision", X_Error_Code="RevisionNotFound")
        elif file not in hub.commits[commit]:
            self.answer(404, b"No such file", X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        else:
            contents = hub.commits[commit][file]
            path = f"/{name}/contents/{commit}/{quote(file)}"
            headers: dict[str, object] = {"X_Linked_ETag": f'"{checksum(file, contents)}"'}
            if is_large(file):
                headers["X_Linked_Size"] = len(contents)
                path = url_of(hub.storage) + path
            status = 302 if is_large(file) else 307
            self.answer(status, b"Moved", Location=path, X_Repo_Commit=commit, **headers)


def url_of(server: ThreadingHTTPServer) -> str:
    return f"http://127.0.0.1:{server.server_port}"


class MockHub:
    def __init__(self) -> None:
        self.models: dict[str, dict[str, str]] = {}  # for each name, each revision's commit
        self.commits: dict[str, dict[str, bytes]] = {}
        self.requests: list[Request] = []
        self.token: str | None = None  # with one, every model is gated
        # Returns whether it has answered the request.
        self.interfere: Callable[[Handler, Request], bool] = lambda handler, request: False
        handler = type("BoundHandler", (Handler,), {"hub": self})
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in "ab")
        for server in self.front, self.storage:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url = url_of(self.front)

    def push(self, name: str, files: dict[str, bytes], branch: str = "main") -> str:
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.models.setdefault(name, {}).update({branch: commit, commit: commit})
        return commit

    def downloads(self) -> list[str]:
        return sorted(each.file for each in self.requests if each.has_body)

    def close(self) -> None:
        for server in self.front, self.storage:
            server.shutdown()
            server.server_close()
