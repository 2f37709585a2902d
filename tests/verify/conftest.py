import shutil

import pytest

from support.real_wheels import cache_of_kept_wheels

TARGET = '[target]\npython = "3.12"\nglibc = "2.39"\ncuda = "13.0"\n'


@pytest.fixture
def check(project, repo, index):
    """Lock the wheels and RPMs, and verify their contents. NCCL's wheel comes only if another needs it."""

    def lock_and_verify(wheels, rpms=(), stage="", status=0, target=TARGET):
        index.add(*wheels)
        repo.add(*rpms)
        projects = [wheel.name for wheel in wheels if wheel.name != "nvidia-nccl-cu13"]
        lines = f"[stages.s]\nwheels = {projects}\nrpms = {[package.nevra for package in rpms]}\n{stage}"
        project.manifest(target, repo.toml(), index.toml(), lines).resolve()
        return project.run("verify", "r", "--contents", "--json", status=status)

    return lock_and_verify


@pytest.fixture
def kept_wheels(_loopback_only, tmp_path, tmp_path_factory):
    with cache_of_kept_wheels(tmp_path / "cache", tmp_path_factory.getbasetemp()):
        yield


@pytest.fixture
def scratch(tmp_path):
    """A folder for gigabytes, which pytest would otherwise keep."""
    (folder := tmp_path / "scratch").mkdir()
    yield folder
    shutil.rmtree(folder)
