"""A network namespace with loopback alone, in which the tests' own servers answer and nothing else does."""

import ctypes
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from support.judges import need_root, program
from support.server import Server

_CLONE_NEWNET = 0x40000000


class Island:
    def __init__(self):
        need_root()
        # `cat` ends when its input closes, so the namespace can't outlive the tests.
        start = f"{program('ip')} link set lo up && echo up && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline(), "no network namespace could be made"
        self._namespace = Path(f"/proc/{self._holder.pid}/ns/net")
        self._listeners = {}

    def enter(self):
        """The prefix that runs a command here. Each `Server` that is running now has its usual address."""
        for server in list(Server.running):
            self.admit(server.url)
        return ("nsenter", f"--net={self._namespace}")

    def admit(self, url):
        """Relay a loopback URL's port, for a server that is no `Server`."""
        parts = urlsplit(url)
        address = (parts.hostname, parts.port)
        if address not in self._listeners:
            # A socket stays in the namespace of the thread that made it.
            with ThreadPoolExecutor(1) as thread:
                listener = self._listeners[address] = thread.submit(self._listen, address).result()
            threading.Thread(target=_accept, args=(listener, address), daemon=True).start()

    def dismiss_all(self):
        while self._listeners:
            with self._listeners.popitem()[1] as listener:
                listener.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.dismiss_all()
        self._holder.communicate()

    def _listen(self, address):
        with self._namespace.open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(os.strerror(ctypes.get_errno()))
        return socket.create_server(address)


def _accept(listener, address):
    with suppress(OSError):
        while True:
            threading.Thread(target=_relay, args=(listener.accept()[0], address), daemon=True).start()


def _relay(inside, address):
    with suppress(OSError), inside, socket.create_connection(address) as outside:
        requests = threading.Thread(target=_copy, args=(inside, outside), daemon=True)
        requests.start()
        _copy(outside, inside)
        requests.join()


def _copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(1 << 20):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
