"""A loopback web server for a folder, with ranges, a request log and scripted faults."""

import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Docker tries TLS first, and goes on without it only if the refusal has a status line.
    default_request_version = "HTTP/1.0"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        owner = self.server.owner
        self.clean_path = unquote(urlsplit(self.path).path)
        owner.requests.append(Request(self.command, self.clean_path, dict(self.headers)))
        time.sleep(owner.latency)
        if owner.stopped:
            self.close_connection = True
            return
        (owner.rule_for(self.clean_path) or Handler.serve_file)(self)

    do_HEAD = do_POST = do_CONNECT = do_GET

    def file(self):
        path = self.server.owner.root / self.clean_path.lstrip("/")
        return path / "index.html" if path.is_dir() else path

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve_file(self, ranges=True):
        path = self.file()
        if not path.is_file():
            return self.reply(404)
        data = path.read_bytes()
        kind = {"Content-Type": "text/html" if path.suffix == ".html" else "application/octet-stream"}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not span or not ranges:
            return self.reply(200, data, kind)
        start, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        if start >= len(data):
            return self.reply(416)
        return self.reply(
            206, data[start : last + 1], kind | {"Content-Range": f"bytes {start}-{last}/{len(data)}"}
        )


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass


class Server:
    running: ClassVar[set] = set()

    def __init__(self, root, tls=None, host="127.0.0.1"):
        root.mkdir(parents=True, exist_ok=True)
        self.root, self.requests, self.latency, self.stopped = root, [], 0, False
        self._rules, self._matching = [], threading.Lock()
        self._http = _QuietServer((host, 0), Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        self.running.add(self)

    def on(self, pattern, action, times=None):
        """Let `action(handler)` answer the paths that match: that many times, or always."""
        self._rules.append([re.compile(pattern), action, times])

    def clear_rules(self):
        self._rules.clear()

    def rule_for(self, path):
        with self._matching:
            for rule in self._rules:
                pattern, action, times = rule
                if times != 0 and pattern.search(path):
                    rule[2] = times and times - 1
                    return action
        return None

    def paths(self, pattern=""):
        return [request.path for request in self.requests if re.search(pattern, request.path)]

    def stop(self):
        if not self.stopped:
            self.stopped = True
            self.running.remove(self)
            self._http.shutdown()
            self._http.server_close()


def status(code, body=b"", **headers):
    """An action for `Server.on`. Write a header's dashes as underscores."""
    return lambda handler: handler.reply(code, body, {k.replace("_", "-"): v for k, v in headers.items()})


def cut_off(handler):
    data = handler.file().read_bytes()
    handler.reply(200, data[: len(data) // 2], {"Content-Length": len(data)})
    handler.close_connection = True
