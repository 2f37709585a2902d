"""The index that uv sees: ours, on loopback.

It offers one file a version, from the project's own index, and always its metadata. So uv downloads nothing,
and mirrors, logins, retries and the cache work for wheels as they do for everything else.
"""

import json
import secrets
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import quote, unquote

from cudalock.wheels.pages import Link


class LoopbackIndex(ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(
        self, offers: Callable[[str], Mapping[str, Link]], metadata: Callable[[str, str], bytes]
    ) -> None:
        """`offers` gives a project's file for each version, and `metadata` that of a project and version."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.offers, self.metadata = offers, metadata
        self.failures: list[Exception] = []  # uv only learns that there was one
        self.secret = secrets.token_hex(16)  # other users of this machine must not borrow our logins
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.secret}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """uv hangs up on what it no longer needs."""

    def page(self, project: str) -> bytes | None:
        files: list[dict[str, Any]] = []
        for version, link in self.offers(project).items():
            # We have chosen the file already, for any glibc; uv knows only a few.
            name = f"{project.replace('-', '_')}-{version}-py3-none-any.whl"
            files.append(
                {
                    "filename": name,
                    "url": f"{quote(version)}/{quote(name)}",
                    "hashes": {},
                    "requires-python": link.requires_python or None,
                    "yanked": link.yanked,
                    "core-metadata": True,
                }
            )
        page = {"meta": {"api-version": "1.0"}, "name": project, "files": files}
        return json.dumps(page).encode() if files else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LoopbackIndex

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        try:
            body = self._body([unquote(part) for part in self.path.strip("/").split("/")])
            status = 404 if body is None else 200
        except Exception as error:
            self.server.failures.append(error)
            status, body = 500, None
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def _body(self, parts: list[str]) -> bytes | None:
        match parts:
            case [self.server.secret, project]:
                return self.server.page(project)
            case [self.server.secret, project, version, name] if name.endswith(".metadata"):
                return self.server.metadata(project, version)
        return None
