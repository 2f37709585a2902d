"""Running bridge.py under the system's Python, and talking to it."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from cudalock.errors import UnavailableError

PYTHON_VARIABLE = "CUDALOCK_DNF_PYTHON"

_SCRIPT = Path(__file__).with_name("bridge.py")
_SYSTEM_PYTHONS = ("/usr/libexec/platform-python", "/usr/bin/python3")
_LOG = "bridge.log"


@dataclass(frozen=True, slots=True)
class Bridge:
    python: str
    folder: Path
    requests: IO[str]
    replies: IO[str]
    engine: str = ""

    def ask(self, **message: Mapping[str, Any]) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # it has ended, and its log says why
            self.requests.write(json.dumps(message) + "\n")
            self.requests.flush()
        return self.reply()

    def reply(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.replies.readline()))
        except (TypeError, ValueError):
            lines = (self.folder / _LOG).read_text(errors="replace").splitlines()
            said = [line for line in lines if line.strip() and not line.startswith((" ", "Traceback"))]
            raise UnavailableError(
                f"dnf, run by {self.python}, ended with no answer",
                details=said[-5:],
                hint="leave out `--solver dnf` to use the built-in solver",
                code="dnf-failed",
            ) from None


@contextmanager
def running_bridge(folder: Path) -> Iterator[Bridge]:
    """A bridge that works in `folder`, under the first Python that has dnf."""
    chosen = os.environ.get(PYTHON_VARIABLE)
    candidates = (chosen,) if chosen else _SYSTEM_PYTHONS
    for python in filter(None, map(shutil.which, candidates)):
        with _started(os.path.abspath(python), folder) as bridge:  # noqa: PTH100 - it may be a venv's link
            if engine := bridge.reply().get("engine"):
                yield replace(bridge, engine=engine)
                return
    raise UnavailableError(
        "`--solver dnf` needs dnf's Python bindings, and none were found",
        details=[f"looked for libdnf5 and dnf in {' and '.join(candidates)}"],
        hint="install python3-libdnf5 (or python3-dnf on EL8, EL9 and Debian 12), or name a Python "
        f"that has one in {PYTHON_VARIABLE}; the default solver needs neither",
        code="missing-program",
    )


@contextmanager
def _started(python: str, folder: Path) -> Iterator[Bridge]:
    # Nothing else is passed on: dnf and rpm take settings from many variables.
    environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    with (folder / _LOG).open("wb") as log:
        process = subprocess.Popen(
            [python, "-I", str(_SCRIPT)],  # isolated from our modules and the user's site-packages
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="ascii",
            errors="replace",
        )
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process:
        try:
            yield Bridge(python, folder, process.stdin, process.stdout)
        finally:
            process.kill()  # it has nothing worth keeping, and freeing its packages is slow
