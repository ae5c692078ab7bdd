"""Hugging Face's web API on loopback, serving a folder as one model."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Hub:
    def __init__(self, hub_id, folder):
        self.hub_id = hub_id
        self.files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
        self.gated = False
        self.resumes = True
        self.break_after = {}  # by path: send this many bytes, once, and hang up
        self.corrupt = set()
        self.flowing = threading.Event()  # while clear, weights stop half way
        self.flowing.set()
        self.requests = []
        self.tokens = set()
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(ConnectionError):
                    hub._answer(self)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()

    def weight_requests(self):
        return [(path, span) for path, span in self.requests if path.startswith("/cdn/")]

    def _listing(self):
        siblings = [{"rfilename": path, "size": len(data)} for path, data in self.files.items()]
        for sibling in siblings:
            if sibling["rfilename"].endswith(".safetensors"):
                digest = hashlib.sha256(self.files[sibling["rfilename"]]).hexdigest()
                sibling["lfs"] = {"sha256": digest, "size": sibling["size"], "pointerSize": 134}
        return {
            "sha": COMMIT,
            "gated": self.gated,
            "siblings": siblings,
            "cardData": {"license": "mit"},
        }

    def _answer(self, request):
        self.requests.append((request.path, request.headers["Range"]))
        self.tokens.add(request.headers["Authorization"])
        path = request.path.removeprefix(f"/{self.hub_id}/resolve/{COMMIT}/")
        if request.path == f"/api/models/{self.hub_id}/revision/main?blobs=true":
            _reply(request, 200, json.dumps(self._listing()).encode())
        elif path in self.files and path.endswith(".safetensors"):
            _reply(request, 302, b"", {"Location": f"/cdn/{path}"})
        elif (path := path.removeprefix("/cdn/")) in self.files:
            self._send_file(request, path)
        else:
            _reply(request, 401, b"{}", {"X-Error-Code": "RepoNotFound"})

    def _send_file(self, request, path):
        data = self.files[path][::-1] if path in self.corrupt else self.files[path]
        asked = request.headers["Range"] if self.resumes else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        request.send_response(206 if asked else 200)
        request.send_header("Content-Length", str(len(data) - start))
        if asked:
            request.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        request.end_headers()
        body = data[start:][: self.break_after.pop(path, None)]
        request.wfile.write(body[: len(body) // 2])
        if path.endswith(".safetensors"):
            self.flowing.wait()
        request.wfile.write(body[len(body) // 2 :])


def _reply(request, status, body, headers=None):
    request.send_response(status)
    for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)
