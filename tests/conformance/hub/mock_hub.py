"""A Hugging Face hub on loopback, with one repository, a separate store for large files, and faults on request."""

import hashlib
import json
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = "owner/model"


@dataclass(frozen=True)
class Request:
    server: str  # "hub" or "store"
    method: str
    path: str
    range: str | None
    authorization: str | None


@dataclass
class Reply:
    code: int
    headers: dict[str, str]
    body: bytes = b""
    cut_at: int | None = None  # Sends only this much of the body,
    stall: bool = False  # and then, if this is set, keeps the connection open.


Fault = Callable[[Request, Reply], None]


def etag_of(name: str, content: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def refusal(code: int, reason: str) -> Reply:
    return Reply(code, {"X-Error-Code": reason}, b"refused")


def content_reply(request: Request, content: bytes, headers: dict[str, str]) -> Reply:
    if request.range is None:
        return Reply(200, headers, content)
    first = int(request.range.removeprefix("bytes=").removesuffix("-"))
    return Reply(206, headers | {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}, content[first:])


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.token: str | None = None  # Set to gate the files.
        self.fault: Fault | None = None  # May edit each reply before it is sent.
        self.requests: list[Request] = []
        self._closed = threading.Event()
        self._servers: list[ThreadingHTTPServer] = []
        self.url = self._serve("hub", "127.0.0.1", self._answer_hub, tls)
        self.store_url = self._serve("store", "127.0.0.2", self._answer_store, tls)

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self) -> list[Request]:
        """The requests for large files' bytes."""
        return [request for request in self.requests if (request.server, request.method) == ("store", "GET")]

    def close(self) -> None:
        self._closed.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def _answer_hub(self, request: Request) -> Reply:
        if request.path.startswith("/old-owner/") or request.path.startswith("/api/models/old-owner/"):
            return Reply(307, {"Location": request.path.replace("old-owner", "owner")})
        if request.path.startswith(prefix := f"/api/models/{REPO}/revision/"):
            return self._list(unquote(request.path.removeprefix(prefix)))
        if request.path.startswith(prefix := f"/{REPO}/resolve/"):
            revision, name = map(unquote, request.path.removeprefix(prefix).split("/", 1))
            return self._resolve(request, self.refs.get(revision, revision), name)
        return refusal(401, "RepoNotFound")

    def _list(self, revision: str) -> Reply:
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return refusal(404, "RevisionNotFound")
        files = [{"rfilename": name} for name in self.commits[commit]]
        return Reply(200, {}, json.dumps({"id": REPO, "sha": commit, "siblings": files}).encode())

    def _resolve(self, request: Request, commit: str, name: str) -> Reply:
        if self.token and request.authorization != f"Bearer {self.token}":
            return refusal(401, "GatedRepo")
        content = self.commits[commit].get(name)
        if content is None:
            return refusal(404, "EntryNotFound")
        etag = f'"{etag_of(name, content)}"'
        if not name.endswith(".safetensors"):
            return content_reply(request, content, {"X-Repo-Commit": commit, "ETag": etag})
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": str(len(content))}
        return Reply(302, {"X-Repo-Commit": commit, "Location": f"{self.store_url}/{commit}/{name}", **linked})

    def _answer_store(self, request: Request) -> Reply:
        commit, name = request.path[1:].split("/", 1)
        return content_reply(request, self.commits[commit][name], {"ETag": '"the-stores-own"'})

    def _serve(self, name: str, host: str, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None) -> str:
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self) -> None:
                # A proxy's client sends a whole URL, so each server is also a proxy for itself.
                path = urlsplit(self.path).path
                request = Request(name, self.command, path, self.headers["Range"], self.headers["Authorization"])
                hub.requests.append(request)
                reply = answer(request)
                if hub.fault:
                    hub.fault(request, reply)
                self.send_response(reply.code)
                for header, value in ({"Content-Length": str(len(reply.body))} | reply.headers).items():
                    self.send_header(header, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut_at])
                if reply.stall:
                    hub._closed.wait()

            do_GET = do_HEAD = respond

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer((host, 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"{'https' if tls else 'http'}://{host}:{server.server_port}"
