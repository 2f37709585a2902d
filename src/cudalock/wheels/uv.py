"""Running uv. It only ever talks to our loopback index, and sees nothing of the host's settings."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cudalock.errors import InputError, UnavailableError
from cudalock.model.requirements import project_name
from cudalock.net.transport import CONNECTIONS

_PLATFORMS = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}
# UV_* variables change the result even with --no-config, so this is the whole environment.
_ENVIRONMENT = {
    "NO_COLOR": "1",
    "NO_PROXY": "*",
    "UV_CONCURRENT_DOWNLOADS": str(CONNECTIONS),  # more threads of ours would only fight for the GIL
    "UV_HTTP_RETRIES": "0",
    "UV_HTTP_TIMEOUT": "86400",  # an answer may wait for a download, which has timeouts of its own
    "UV_NO_WRAP": "1",
    "UV_PYTHON_DOWNLOADS": "never",
}


@dataclass(frozen=True, slots=True)
class UvRequest:
    requirements: Sequence[str]
    constraints: Sequence[str]
    preferences: Mapping[str, str]
    python: str
    arch: str


@dataclass(frozen=True, slots=True)
class NoSolution:
    explanation: tuple[str, ...]


def _run(arguments: Iterable[str], folder: Path) -> "subprocess.CompletedProcess[str]":
    from uv import find_uv_bin

    # Some Pythons don't start without their library path.
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ}
    common = ("--no-config", "--no-header", "--python", sys.executable, "--cache-dir", str(folder / "cache"))
    try:
        return subprocess.run(
            [find_uv_bin(), "pip", "compile", *arguments, *common],
            cwd=folder,
            env=inherited | _ENVIRONMENT | {"HOME": str(folder), "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise UnavailableError(
            f"cannot run uv: {error}", hint="reinstall cudalock", code="missing-program"
        ) from None


def _failed(done: "subprocess.CompletedProcess[str]") -> UnavailableError:
    return UnavailableError("uv failed", details=done.stderr.strip().splitlines()[-10:], code="solver-failed")


@cache
def default_index_url() -> str:
    """The URL of the default index, as uv gives it."""
    with tempfile.TemporaryDirectory() as folder:
        done = _run(("-", "--offline", "--emit-index-url"), Path(folder))
    if match := re.search(r"^--index-url (\S+)", done.stdout, re.MULTILINE):
        return match[1].rstrip("/")
    raise _failed(done)


def compile_versions(request: UvRequest, index_url: str, folder: Path) -> dict[str, str] | NoSolution:
    """Each project's version in the closure. `folder` is scratch space that several calls may share."""
    if request.arch not in _PLATFORMS:
        raise InputError(
            f"wheels can't be locked for {request.arch}", hint=f"only for {' and '.join(_PLATFORMS)}"
        )
    # An existing output file is uv's set of preferences.
    preferences = [f"{name}=={version}" for name, version in request.preferences.items()]
    for name, lines in (
        ("in", request.requirements),
        ("constraints", request.constraints),
        ("out", preferences),
    ):
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    done = _run(
        (
            *("in.txt", "--constraints", "constraints.txt", "--output-file", "out.txt", "--no-annotate"),
            *("--default-index", index_url, "--only-binary", ":all:"),
            *("--python-version", request.python, "--python-platform", _PLATFORMS[request.arch]),
        ),
        folder,
    )
    if done.returncode == 0:
        pins = re.findall(r"^([\w.-]+)==([^\s;]+)", done.stdout, re.MULTILINE)
        return {project_name(name): version for name, version in pins}
    if "No solution found" not in done.stderr and "URL dependenc" not in done.stderr:
        raise _failed(done)
    said = (re.sub(r"^\W*(cause|error):\s*|^[^\w`]+", "", line) for line in done.stderr.splitlines())
    noise = ("No solution found", "warning:", "hint:")
    return NoSolution(tuple(line for line in said if line and not line.startswith(noise)))
