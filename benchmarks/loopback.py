"""The benchmarks' server, for a folder."""

import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import BinaryIO


@contextmanager
def serving(
    folder: Path, latency_ms: int = 0, tls: ssl.SSLContext | None = None, peers: list[object] | None = None
) -> Iterator[str]:
    """Gives its URL. `peers` gets an entry for each connection."""

    class Handler(SimpleHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def setup(self) -> None:
            if peers is not None:
                peers.append(self.client_address)
            super().setup()

        def do_GET(self) -> None:
            time.sleep(latency_ms / 1000)
            super().do_GET()

        def copyfile(self, source: BinaryIO, _: object) -> None:
            self.connection.sendfile(source)  # the server shares its cores with what is measured

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        server.handle_error = lambda *_: None  # programs hang up when they end
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
