"""A path is met by a package's file or by its Provides, whichever way the pool finds that out."""

import pytest

from cudalock.rpm.solve import pool_index
from support.repos import rpm

STAGES = (
    '[stages.base]\nrpms = ["shell-1-1"]',
    '[stages.top]\nparent = "base"\nrpms = ["app"]',
)


@pytest.mark.parametrize("large_pool", [pool_index.LARGE_POOL, 0])
def test_a_cold_and_a_warm_cache_find_the_same_owners(large_pool, project, repo, monkeypatch):
    monkeypatch.setattr(pool_index, "LARGE_POOL", large_pool)
    shells = [rpm(f"shell-{n}-1", provides=["/bin/sh"], files={"/usr/bin/sh": b""}) for n in (1, 2)]
    repo.add(
        *shells,
        rpm("app-1-1", requires=["/bin/sh", "/usr/bin/tool", "(absent or /usr/sbin/helper)"]),
        rpm("tool-1-1", files={"/usr/bin/tool": b""}),
        rpm("helper-1-1", files={"/usr/sbin/helper": b""}),
        rpm("bystander-1-1", files={"/usr/sbin/tool": b""}),
    )
    project.manifest(repo.toml("main"), *STAGES)

    for _ in ("cold", "warm"):
        project.resolve()
        assert sorted(project.rpms("top")) == ["app-1-1", "helper-1-1", "tool-1-1"]
        project.lock_path().unlink()
