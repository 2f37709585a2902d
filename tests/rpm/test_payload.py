import struct
from functools import cache

import pytest
import rpm_rs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudalock.elf import window
from cudalock.elf.members import read_rpm
from cudalock.model.lock import LockedKey
from cudalock.rpm.file.header import read_file_headers
from cudalock.rpm.file.payload import RpmFile
from cudalock.rpm.file.signatures import header_signature_problem
from support.binaries import install_command, library, rpmbuild
from support.judges import real_data
from support.repos import rpm, signing_key

LIBRARY = library("liba.so.1", imports=["f@GLIBC_2.30"])


def contents(path):
    return read_rpm(path, lambda done: None)


def locked(key):
    return [LockedKey(key.fingerprint, "", key.public)]


@cache
def package(compression="Gzip"):
    return rpm("a-1-1", files={"/usr/lib64/liba.so.1": LIBRARY, "/b": b"text"}).build(
        signing_key(), compression
    )


@pytest.mark.parametrize("payload", ["w1.gzdio", "w1.xzdio", "w1.zstdio", "w1.bzdio", "w.ufdio"])
def test_reads_what_rpmbuild_packs(tmp_path, payload):
    (tmp_path / "lib").write_bytes(LIBRARY)
    install = f"""{install_command(tmp_path / "lib", "/opt/a/liba.so.1.2")}
        ln opt/a/liba.so.1.2 opt/a/twin; ln -s liba.so.1.2 opt/a/liba.so.1; touch opt/a/empty opt/ghost
        mkdir -p etc/ld.so.conf.d; printf '# comment\\n/opt/a\\n' > etc/ld.so.conf.d/a.conf"""
    found = contents(
        rpmbuild(tmp_path, "a-1-1", install, "/opt/a\n/etc/ld.so.conf.d/*\n%ghost /opt/ghost", payload)
    )
    assert not found.problems
    assert {file.path: file.soname for file in found.files} == dict.fromkeys(
        ["/opt/a/liba.so.1.2", "/opt/a/twin"], "liba.so.1"
    )
    assert (found.symlinks, found.loader_folders) == ({"/opt/a/liba.so.1": "liba.so.1.2"}, ("/opt/a",))


def test_reads_the_payload_format_for_large_files(tmp_path):
    builder = rpm_rs.PackageBuilder("a", "1", "MIT", "x86_64", "s")
    builder.using_config(
        rpm_rs.BuildConfig(format=rpm_rs.RpmFormat.V6, compression=rpm_rs.CompressionType.NONE)
    )
    builder.with_file_contents(b"odd", rpm_rs.FileOptions.new("/a"))
    builder.with_symlink(rpm_rs.FileOptions.symlink("/b", "a"))
    builder.with_file_contents(LIBRARY, rpm_rs.FileOptions.new("/c"))
    (path := tmp_path / "a.rpm").write_bytes(data := bytes(builder.build().to_bytes()))
    assert b"07070X" in data
    assert [(member.path, b"".join(member.chunks)) for member in RpmFile(path).members()] == [
        ("/a", b"odd"),
        ("/c", LIBRARY),
    ]


def test_a_member_is_opened_again_for_tables_that_have_passed(tmp_path, monkeypatch):
    monkeypatch.setattr("cudalock.rpm.file.payload._CHUNK_BYTES", 64)
    monkeypatch.setattr(window, "HEAD_BYTES", 64)
    monkeypatch.setattr(window, "TAIL_BYTES", 64)
    (path := tmp_path / "a.rpm").write_bytes(package("Zstd"))
    assert contents(path).files[0].version_needs == (("libc.so.6", "GLIBC_2.30", "f"),)


def test_an_old_rpm_with_no_payload_digest_is_held_to_its_file_digests(tmp_path):
    data = package("NONE")
    for tag, kind in ((5092, 8), (273, 6), (269, 6)):  # the payload's digest, and the header's own two
        data = data.replace(struct.pack(">II", tag, kind), struct.pack(">II", tag + 9000, kind))
    (path := tmp_path / "a.rpm").write_bytes(data)
    assert not contents(path).problems
    path.write_bytes(data.replace(b"text", b"test"))
    assert contents(path).problems == {"": "/b doesn't match its digest"}


@pytest.mark.parametrize("compression", ["Gzip", "Xz", "Zstd"])
def test_every_truncation_is_damage(tmp_path, compression):
    data = package(compression)
    for length in [*range(0, len(data), 97), len(data) - 1]:
        (path := tmp_path / "a.rpm").write_bytes(data[:length])
        assert "" in contents(path).problems, length


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_no_changed_byte_of_the_header_or_payload_passes(tmp_path, place, flip):
    (path := tmp_path / "a.rpm").write_bytes(data := bytearray(package()))
    with path.open("rb") as file:
        start = read_file_headers(file).main_offset
    data[offset := int(place * len(data))] ^= flip
    path.write_bytes(data)
    problems, unsigned = contents(path).problems, header_signature_problem(path, locked(signing_key()))
    assert problems or unsigned or offset < start


def test_only_a_locked_key_vouches_for_a_package(tmp_path):
    (path := tmp_path / "a.rpm").write_bytes(package())
    other = locked(signing_key("other"))
    assert header_signature_problem(path, other + locked(signing_key())) is None
    assert f"signed by {signing_key().fingerprint}, which is not" in header_signature_problem(path, other)
    assert "not a locked key" in header_signature_problem(path, [])
    path.write_bytes(rpm("a-1-1").build(None))
    assert header_signature_problem(path, other) == "it is not signed"


def test_a_signature_from_another_package_is_refused(tmp_path):
    (path := tmp_path / "a.rpm").write_bytes(package())
    signature = rpm_rs.PackageMetadata.open(str(path)).raw_signatures()[0]
    forged = rpm_rs.Package.from_bytes(rpm("b-1-1").build(None))
    forged.apply_signature(signature)
    path.write_bytes(bytes(forged.to_bytes()))
    assert "was changed after" in header_signature_problem(path, locked(signing_key()))


def test_a_real_rocky_package_passes_under_rockys_key_and_not_nvidias():
    path = real_data("rpms/rocky-basesystem-11-13.el9.noarch.rpm")
    rocky, nvidia = (
        LockedKey("", "", real_data(f"keys/{name}").read_text())
        for name in ("RPM-GPG-KEY-Rocky-9", "D42D0685.pub")
    )
    assert contents(path).nevra == "basesystem-11-13.el9.noarch"
    assert header_signature_problem(path, [nvidia, rocky]) is None
    assert "not a locked key" in header_signature_problem(path, [nvidia])
