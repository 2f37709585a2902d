"""An archive with too many members is refused without reading each as a member."""

import gzip
import tarfile

import pytest

from cudalock.errors import UnavailableError
from cudalock.wheels.sdists.archive import MAX_MEMBERS, describing_files


def archive(path, members):
    setup, long_name = tarfile.TarInfo("lib-1/setup.py"), tarfile.TarInfo("lib-1/" + "x" * 200)
    setup.size = 1
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(setup.tobuf() + b"#".ljust(512, b"\0") + long_name.tobuf())
        file.write(tarfile.TarInfo("lib-1/a").tobuf() * (members - 2) + bytes(1024))
    return path


@pytest.mark.slow
def test_too_many_members_are_counted_and_not_parsed(tmp_path, monkeypatch):
    parsed, step = [], tarfile.TarFile.next
    monkeypatch.setattr(tarfile.TarFile, "next", lambda self: parsed.append(1) or step(self))
    with pytest.raises(UnavailableError, match="more than 500,000 files"):
        describing_files(archive(tmp_path / "a.tar.gz", MAX_MEMBERS + 1), "a.tar.gz", "")
    assert len(parsed) < MAX_MEMBERS / 20


def test_an_archive_at_the_limit_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("cudalock.wheels.sdists.archive.MAX_MEMBERS", 10_001)
    assert describing_files(archive(tmp_path / "a.tar.gz", 10_001), "a.tar.gz", "") == {"setup.py": "#"}
