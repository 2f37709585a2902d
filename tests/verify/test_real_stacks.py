"""Our verdict on real stacks, against what `import` says of them once the script has installed them.

CUDALOCK_TEST_CACHE names a folder that keeps the wheels, and each one's installed files, between runs.
"""

import json
import os
import platform
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from cudalock.net.parallel import parallel_map
from support.installing import PYTHON
from support.judges import need_root, program, run
from support.real_stacks import install, stub_driver
from support.real_wheels import fetched

pytestmark = [
    pytest.mark.large,
    pytest.mark.pypi,
    pytest.mark.skipif((platform.machine(), PYTHON) != ("x86_64", "3.11"), reason="the pins are for these"),
]

STACKS = tomllib.loads(Path(__file__).with_name("stacks.toml").read_text())
LOADER_COMPLAINT = re.compile("cannot open shared object|undefined symbol|Failed to load library")
# Versions and tags alone would fail many of these stacks, and so hide what the link check says.
ALLOWED = [
    f"{code}:*" for code in ("cuda-major", "torch-companion", "family-split", "exceeds-tag", "path-clash")
]


@pytest.fixture
def judge(project, monkeypatch, tmp_path_factory):
    """A function of a stack, which gives our errors and warnings, and the probe's exit status and output."""
    need_root()
    session = tmp_path_factory.getbasetemp()
    cache = Path(os.environ.get("CUDALOCK_TEST_CACHE") or session / "large-cache").absolute()
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(cache))
    # Hard links stay on one file system. With one path for all stacks, torch is compiled only once.
    environment, bytecode = cache / f"environment-{os.getpid()}", str(session / "bytecode")

    def verdict_and_truth(stack):
        project.manifest(manifest_of(stack)).resolve()
        wheels = project.stage().wheels
        parallel_map(fetched, wheels)
        result = project.run("verify", "r", "--contents", "--offline", "--strict", "--json", status=None)
        found = [finding for finding in result.json["findings"] if finding["severity"] != "note"]
        assert result.status == int(bool(found)), result.out
        install(project, wheels, environment, cache / "installed")
        driver = stub_driver(wheels, cache, environment / "driver")
        done = run(
            *(program("unshare"), "--net", environment / "bin/python", "-c"),
            f"{STACKS['prelude']}\n{stack['probe']}",
            env={"LD_LIBRARY_PATH": str(driver), "HOME": str(environment), "PYTHONPYCACHEPREFIX": bytecode},
            status=None,
        )
        output = done.stdout + done.stderr
        print(*(f"{f['severity']}: {f['message']} [{f['code']}]\n  {f['hint']}" for f in found), sep="\n")
        print(f"{len(wheels)} wheels; the probe's exit status is {done.returncode}\n{output[-1500:]}")
        return {f"{finding['severity']} {finding['code']}" for finding in found}, done.returncode, output

    yield verdict_and_truth
    shutil.rmtree(environment, ignore_errors=True)


def manifest_of(stack):
    target = {"python": PYTHON, "glibc": platform.libc_ver()[1], "cuda": stack.get("cuda", "13.0")}
    stage = {key: stack[key] for key in ("wheels", "overrides", "omit-wheels") if key in stack}
    own = {re.split(r"[=<>\[]", line)[0] for line in (*stack["wheels"], *stack.get("overrides", ()))}
    pinned = {name for name in own if name not in stack["wheels"]}
    stage["constraints"] = [line for line in STACKS["constraints"] if line.split("==")[0] not in pinned]
    tables = {"target": target, "stages.s": stage | {"allow": ALLOWED}}
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


@pytest.mark.parametrize("name", STACKS["good"])
def test_a_stack_that_loads_gets_no_error(judge, name):
    found, status, output = judge(stack := STACKS["good"][name])
    assert status == 0
    assert not LOADER_COMPLAINT.search(output)
    assert re.search(stack.get("shows", ""), output)
    assert not [finding for finding in found if finding.startswith("error")]


@pytest.mark.parametrize("name", STACKS["broken"])
def test_a_stack_that_does_not_load_fails(judge, name):
    found, status, output = judge(stack := STACKS["broken"][name])
    assert status != 0 or LOADER_COMPLAINT.search(output)
    assert re.search(stack["shows"], output)
    assert stack["finding"] in found
