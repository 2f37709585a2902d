import shutil

import pytest

from support.real_wheels import cache_of_kept_wheels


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
