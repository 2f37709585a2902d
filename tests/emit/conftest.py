import pytest

from support.installing import Root


@pytest.fixture
def root(project, tmp_path):
    return Root(project, tmp_path)
