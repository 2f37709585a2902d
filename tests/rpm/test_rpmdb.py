import io
import sqlite3
import struct
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudalock.errors import InputError
from cudalock.rpm.file.berkeley import berkeley_records
from cudalock.rpm.file.header import Header, HeaderError, Tag, read_file_headers
from cudalock.rpm.file.rpmdb import header_sha256, read_database
from support.images import rpm_database
from support.judges import program, real_data, run
from support.modular import modular_database
from support.repos import rpm, signing_key

RICH = rpm(
    "rich-2:1.0~rc1^git+1-3.el9",
    requires=["a >= 1:2-3", "(b or c)", "/bin/sh"],
    provides=["thing = 4"],
    conflicts=["d < 2"],
    obsoletes=["e <= 1"],
    recommends=["f"],
    files={f"/usr/share/rich/é {number}": b"" for number in range(100)},
)
RELATIONS = ("provide", "require", "conflict", "obsolete", "recommend")
DAMAGE = st.lists(st.tuples(st.integers(0, 1 << 20), st.integers(0, 255)), min_size=1, max_size=6)


def read(path):
    with tempfile.TemporaryDirectory() as scratch:
        return read_database(path, path.name, Path(scratch))


def assert_read_as_rpm_reads(path, copy):
    """rpm gets a copy, since it writes beside a database."""
    copy.mkdir()
    for file in path.parent.glob(f"{path.name}*"):
        (copy / file.name).write_bytes(file.read_bytes())
    lists = "".join(f"[{name}\t%{{{name}nevrs}}\t%{{{name}flags:deptype}}\n]" for name in RELATIONS)
    query = (
        f"\f%{{nevra}}\t%{{sha256header}}\t%{{sourcerpm}}\t%{{license}}\n{lists}[file\t%{{filenames}}\t\n]"
    )
    backend = f"_db_backend {'bdb_ro' if path.name == 'Packages' else 'sqlite'}"
    listed = run(program("rpm"), "--dbpath", copy, "--define", backend, "-qa", "--qf", query).stdout
    expected = {}
    for head, *lines in (block.splitlines() for block in listed.split("\f")[1:]):
        rows = [line.split("\t") for line in lines]
        spent = ("pre", "post", "pre,post", "pre,interp", "post,interp")
        if not head.startswith("gpg-pubkey-"):
            expected[head] = {
                (kind, text) for kind, text, use in rows if use not in spent and "rpmlib" not in use
            }
    ours = {}
    for entry in read(path):
        package = entry.package
        head = f"{package.nevra}\t{entry.header_sha256}\t{package.sourcerpm}\t{package.license}"
        ours[head] = {(kind, text) for kind in (*RELATIONS, "file") for text in getattr(package, f"{kind}s")}
    assert ours == expected
    return len(ours)


def blobs_of(path):
    with closing(sqlite3.connect(path)) as database:
        return [blob for (blob,) in database.execute("SELECT blob FROM Packages")]


def write_berkeley(path, blobs, *settings):
    """Written by Berkeley DB's own loader, with rpm's keys."""
    records = enumerate([struct.pack("<I", len(blobs)), *blobs])
    lines = "".join(f" {struct.pack('<I', key).hex()}\n {value.hex()}\n" for key, value in records)
    dump = "\n".join(
        ["VERSION=3", "format=bytevalue", "type=hash", *settings, "HEADER=END", f"{lines}DATA=END\n"]
    )
    run(program("db_load"), path, input=dump)
    return path


def damaged(data, changes):
    data = bytearray(data)
    for position, value in changes:
        data[position % len(data)] = value
    return bytes(data)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("rpmdb") / "rpmdb.sqlite"
    path.write_bytes(rpm_database(RICH, "kernel-1-1", "kernel-2-1", *(f"p{n}-1-1.noarch" for n in range(40))))
    return path


@pytest.fixture(scope="module")
def small_berkeley(database):
    return write_berkeley(database.with_name("small"), blobs_of(database)[:2], "db_pagesize=512").read_bytes()


@pytest.mark.parametrize(
    ("name", "count"), [("amazonlinux2023/rpmdb.sqlite", 102), ("bdb-libuuid/Packages", 1)]
)
def test_real_databases_read_as_rpm_reads_them(tmp_path, name, count):
    assert assert_read_as_rpm_reads(real_data(f"rpmdb/{name}"), tmp_path / "copy") == count


def test_sqlite_reads_as_rpm_reads_it(database, tmp_path):
    assert assert_read_as_rpm_reads(database, tmp_path / "copy") == 43


@pytest.mark.parametrize(
    "settings",
    [("db_pagesize=512", "h_ffactor=2"), ("db_pagesize=4096",), ("db_pagesize=16384", "db_lorder=4321")],
)
def test_berkeley_db_with_buckets_and_overflow_pages_reads_as_rpm_reads_it(database, tmp_path, settings):
    path = write_berkeley(tmp_path / "Packages", blobs_of(database), *settings)
    assert assert_read_as_rpm_reads(path, tmp_path / "copy") == 43


def test_changes_that_are_only_in_the_log_count_and_the_files_stay_untouched(database, tmp_path):
    (live := tmp_path / "live.sqlite").write_bytes(database.read_bytes())
    (folder := tmp_path / "saved").mkdir()
    with closing(sqlite3.connect(live, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; DELETE FROM Packages WHERE hnum > 3")
        saved = {folder / f"rpmdb.sqlite{end}": Path(f"{live}{end}").read_bytes() for end in ("", "-wal")}
    for path, data in saved.items():
        path.write_bytes(data)
    assert assert_read_as_rpm_reads(folder / "rpmdb.sqlite", tmp_path / "copy") == 3
    assert {path: path.read_bytes() for path in folder.iterdir()} == saved


def test_what_only_install_scripts_needed_is_left_out(tmp_path):
    (path := tmp_path / "rpmdb.sqlite").write_bytes(modular_database(tmp_path / "build", "perl:5.26:1:abc"))
    (entry,) = read(path)
    assert (entry.package.requires, entry.module) == (("also-to-erase",), "perl")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "format is unknown"),
        (b"RpmP" + bytes(60), "ndb"),
        (b"SQLite format 3\0" + bytes(200), "not a database"),
    ],
)
def test_other_files_are_refused(tmp_path, content, reason):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read(tmp_path / "file")


def test_a_view_is_never_run(tmp_path):
    with closing(sqlite3.connect(tmp_path / "file")) as connection:
        connection.execute("CREATE VIEW Packages AS SELECT 1 AS blob")
    with pytest.raises(InputError, match="no table of packages"):
        read(tmp_path / "file")


@pytest.mark.parametrize("limit", ["MAX_DATABASE_BYTES", "MAX_PACKAGES", "MAX_PATH_BYTES"])
def test_limits_refuse_a_database(database, monkeypatch, limit):
    monkeypatch.setattr(f"cudalock.rpm.file.rpmdb.{limit}", 10)
    with pytest.raises(InputError, match="over 10 "):
        read(database)


def test_a_cut_off_or_looping_berkeley_db_is_refused(small_berkeley):
    looping = small_berkeley[: 512 + 16] + struct.pack("<I", 1) + small_berkeley[512 + 20 :]
    for data, reason in ((small_berkeley[:-1024], "cut off"), (looping, "loop")):
        with pytest.raises(ValueError, match=reason):
            list(berkeley_records(io.BytesIO(data)))


@given(DAMAGE)
def test_any_damage_to_a_berkeley_db_is_a_clear_error_or_harmless(small_berkeley, changes):
    with tempfile.NamedTemporaryFile() as file, suppress(InputError):
        Path(file.name).write_bytes(damaged(small_berkeley, changes))
        assert len(read(Path(file.name))) <= 2


def test_a_files_headers_end_where_its_payload_starts(database):
    data = RICH.build(signing_key())
    headers = read_file_headers(io.BytesIO(data))
    assert data[headers.main_offset : headers.payload_offset] == headers.main.as_built()
    assert data[headers.payload_offset :].startswith(b"\x1f\x8b")
    installed = next(entry for entry in read(database) if entry.package.nevra.name == "rich")
    assert headers.signature.text(Tag.SHA256) == header_sha256(headers.main) == installed.header_sha256
    for length in (0, 100, headers.main_offset + 10, headers.payload_offset - 1):
        with pytest.raises(HeaderError):
            read_file_headers(io.BytesIO(data[:length]))


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), max_size=8))
def test_any_damage_to_a_header_raises_only_header_errors(database, changes):
    blob = damaged(blobs_of(database)[0], changes)
    for tag in Tag:
        for reader in (Header.texts, Header.numbers, Header.binary):
            with suppress(HeaderError):
                assert len(reader(Header(blob), tag)) <= len(blob)
    with suppress(HeaderError):
        assert len(Header(blob).as_built()) <= len(blob) + 8
