"""A user's folder, and the real command run in it."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from textwrap import dedent

from cudalock.cli import main
from cudalock.model.lock_format import read_lock

PROGRAM = (sys.executable, "-m", "cudalock")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def codes(self, *severities):
        """The codes of a `--json` run's findings."""
        return sorted(
            f["code"] for f in self.json["findings"] if f["severity"] in severities or not severities
        )

    def finding(self, code):
        (found,) = (finding for finding in self.json["findings"] if finding["code"] == code)
        return found

    def expect(self, status):
        assert status is None or self.status == status, f"exit {self.status}\n{self.out}\n{self.err}"
        assert "Traceback" not in self.err, self.err
        return self


class Project:
    """Its release is called `r` unless a test says otherwise."""

    def __init__(self, folder):
        self.folder, self.locks = folder, folder / "locks"
        self.locks.mkdir(parents=True, exist_ok=True)

    def manifest(self, *parts, release="r"):
        (self.locks / f"{release}.in.toml").write_text("\n".join(map(dedent, parts)))
        return self

    def run(self, *arguments, status=0):
        """Run the command in this process. `status=None` accepts any."""
        out, err = io.StringIO(), io.StringIO()
        with chdir(self.folder), redirect_stdout(out), redirect_stderr(err):
            code = main([str(argument) for argument in arguments])
        return Result(code, out.getvalue(), err.getvalue()).expect(status)

    def spawn(self, *arguments, status=0, env=None, **options):
        """Run it as a program of its own."""
        done = subprocess.run(
            [*PROGRAM, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        return Result(done.returncode, done.stdout, done.stderr).expect(status)

    def resolve(self, *arguments, release="r", status=0):
        return self.run("resolve", release, *arguments, status=status)

    def lock_path(self, release="r"):
        return self.locks / f"{release}.lock.toml"

    def lock(self, release="r"):
        return read_lock(self.lock_path(release))

    def stage(self, name=None, arch=None, release="r"):
        return self.lock(release).select_one(name, arch)

    def rpms(self, stage=None, arch=None, release="r"):
        """A stage's NEVRAs, with `.x86_64` left off."""
        return [str(rpm.nevra).removesuffix(".x86_64") for rpm in self.stage(stage, arch, release).rpms]

    def wheels(self, stage=None, arch=None, release="r"):
        return {wheel.name: wheel.version for wheel in self.stage(stage, arch, release).wheels}
