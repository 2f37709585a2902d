"""Kills, full disks, damaged caches and closed pipes leave the old files whole, and the next run succeeds."""

import errno
import os
import resource
import signal
import subprocess
import sys
import threading

import pytest

from support.manifests import PYTHON, stage, target
from support.project import PROGRAM
from support.repos import wheel

# Runs a command in forks of itself, from the same files each time, killing each one write later.
# After each kill it looks at the watched file, and then lets a run finish.
KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
import pysequoia, requests, cudalock.resolve.assembly, cudalock.resolve.rpms.solve, cudalock.emit.into
from cudalock.cli import main

watched, arguments = Path(sys.argv[1]), [*sys.argv[2:], "--cache-dir", "cache"]
old, after_kills, after_reruns = watched.read_bytes(), set(), set()
shutil.copytree(".", "../start")

def run(writes):
    def count(event, values=()):
        nonlocal writes
        if event in ("os.rename", "write") or (event == "open" and values[2] & (os.O_WRONLY | os.O_RDWR)):
            if (writes := writes - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        sys.addaudithook(count)
        sys.setprofile(lambda _, kind, call: kind == "c_call" and call.__name__ == "write" and count("write"))
        os._exit(main(arguments))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

for writes in itertools.count(1):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree("../start", ".", dirs_exist_ok=True)
    if (status := run(writes)) != -signal.SIGKILL:
        break
    after_kills.add(watched.read_bytes())
    after_reruns.add((run(-1), watched.read_bytes()))
new = watched.read_bytes()
print(status, writes, old != new and after_reruns == {(0, new)}, after_kills <= {old, new})
"""


@pytest.fixture
def stale(project, repo):
    """A project whose manifest has moved on from its lock."""
    repo.add("a-1-1")
    project.manifest(repo.toml(), stage(rpms="a")).resolve()
    repo.add("b-1-1")
    project.old = project.lock_path().read_bytes()
    return project.manifest(repo.toml(), stage(rpms=["a", "b"]))


def killed_at_each_step(project, watched, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", KILLER, watched, *arguments],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    status, steps, recovered, whole = done.stdout.split()[-4:]
    assert (status, recovered, whole) == ("0", "True", "True"), done.stderr
    assert int(steps) > 3


@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_old_lock_or_the_new(stale):
    killed_at_each_step(stale, stale.lock_path(), "resolve", "r", "-q")
    assert stale.rpms() == ["a-1-1", "b-1-1"]


@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_old_dockerfile_or_the_new(stale):
    stale.resolve()
    (stale.folder / "Dockerfile").write_text("FROM scratch\n")
    killed_at_each_step(
        stale, "Dockerfile", "emit", "dockerfile", "r", "--into", "Dockerfile", "--no-from", "-q"
    )


def test_ctrl_c_during_a_stalled_download_ends_the_run_quietly(stale, server):
    stalled = threading.Event()
    server.on("primary", lambda handler: (stalled.set(), handler.connection.recv(1)), times=1)
    with subprocess.Popen(
        [*PROGRAM, "resolve", "r", "-q"],
        cwd=stale.folder,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        assert stalled.wait(60)
        process.send_signal(signal.SIGINT)
        assert (process.wait(25), process.stderr.read().strip()) == (130, b"")
    assert stale.lock_path().read_bytes() == stale.old
    stale.resolve()


@pytest.mark.parametrize("room", [0, 700, 1500])
def test_a_disk_that_fills_up(stale, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = stale.spawn(
        "resolve", "r", "--json", status=3, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert result.codes() == ["disk"]
    assert sorted(path.name for path in stale.locks.iterdir()) == ["r.in.toml", "r.lock.toml"]
    assert stale.lock_path().read_bytes() == stale.old
    stale.resolve()


def test_a_disk_that_is_full_only_for_the_lock(stale, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert "cannot write locks/r.lock.toml: No space left" in stale.resolve(status=3).err
    assert stale.lock_path().read_bytes() == stale.old


def test_a_cache_that_cannot_be_written_says_how_to_move_it(stale):
    result = stale.resolve("--cache-dir", "/proc/cudalock", "--json", status=3)
    assert "--cache-dir" in result.finding("disk")["hint"]
    assert stale.lock_path().read_bytes() == stale.old


@pytest.mark.parametrize("folder", ["objects", "names"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_cache_mends_itself(project, repo, index, tmp_path, folder, damage):
    repo.add("a-1-1")
    index.add(wheel("w", "1"))
    project.manifest(target(PYTHON), repo.toml(), index.toml(), stage(rpms="a", wheels="w")).resolve()
    project.run("verify", "--contents")
    for path in (path for path in (tmp_path / "cache" / folder).rglob("*") if path.is_file()):
        path.write_bytes(damage(path.read_bytes()))
    assert not project.resolve("--upgrade", "--json").json["changed"]
    project.run("verify", "--contents")


def test_two_runs_share_one_cache_and_download_once(stale, server):
    server.latency = 0.1
    server.requests.clear()
    runs = [
        subprocess.Popen([*PROGRAM, "resolve", "r", "-q"], cwd=stale.folder, stdout=subprocess.DEVNULL)
        for _ in range(2)
    ]
    assert [process.wait(120) for process in runs] == [0, 0]
    assert (stale.rpms(), len(server.paths("primary"))) == (["a-1-1", "b-1-1"], 1)


@pytest.mark.parametrize(
    "arguments", [("emit", "urls", "r"), ("resolve", "r", "--json", "-q"), ("resolve", "--help")]
)
def test_a_closed_pipe_is_no_traceback(stale, arguments):
    if "emit" in arguments:
        stale.resolve()
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, *arguments], cwd=stale.folder, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert stale.rpms()[0] == "a-1-1"


def test_a_full_stdout_is_not_success(stale):
    stale.resolve()
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert subprocess.run([*PROGRAM, "emit", "urls", "r"], cwd=stale.folder, stdout=full).returncode == 3


STUCK = """
import signal, threading, cudalock.cli as cli
signal.signal(signal.SIGINT, signal.default_int_handler)

def main():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        threading.Event().wait()  # as for a worker that waits for an import lock which this thread holds

cli.main = main
cli.run()
"""


def test_ctrl_c_ends_a_run_whose_cleanup_is_stuck():
    assert subprocess.run([sys.executable, "-c", STUCK], timeout=60).returncode == 130


@pytest.mark.parametrize("keeps_its_tail", [False, True])
def test_a_cache_name_that_points_at_another_object_is_not_followed(stale, tmp_path, keeps_its_tail):
    stale.resolve()
    names = sorted(path for path in (tmp_path / "cache/names").rglob("*") if path.is_file())
    texts = [path.read_text() for path in names]
    for path, own, other in zip(names, texts, [*texts[1:], texts[0]], strict=True):
        path.write_text(other[:64] + own[64:] if keeps_its_tail else other)
    assert not stale.resolve("--upgrade", "--json").json["changed"]


def test_a_script_that_a_checkout_gave_crlf_line_ends_is_named_for_that(stale):
    stale.resolve()
    (stale.folder / "Dockerfile").write_text("FROM scratch\n")
    stale.run("emit", "dockerfile", "r", "--into", "Dockerfile", "--no-from")
    for script in stale.folder.glob("cudalock/*/*.sh"):
        script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert "CRLF" in stale.run("verify", "--offline", "--json", status=1).finding("stale-script")["message"]
