"""The chain from a key, through the Release file and an index, to each deb's hash."""

import gzip

import pytest

from cudalock.deb import repository
from support.deb_locks import DebProject
from support.debs import AptRepo, apt_key
from support.manifests import text_of

PAST = "Sat, 01 Jan 2022 00:00:00 UTC"


@pytest.fixture
def debs(project, server):
    return DebProject(project, AptRepo(server, "main").add("a=1"))


def changed(repo, **settings):
    vars(repo).update(settings)
    return repo.publish()


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    "settings",
    [{"signed": "detached"}, {"compressions": (".xz",)}, {"compressions": (".zst",)}, {"compressions": ()}],
)
def test_each_form_of_publication_is_read(debs, settings):
    changed(debs.repo, **settings)
    debs.lock("a")
    assert debs.debs() == ["a=1"]


def test_an_index_is_fetched_by_its_hash_where_that_is_offered(debs):
    changed(debs.repo, by_hash=True)
    (debs.repo.folder / "dists/stable/main/binary-amd64/Packages.gz").write_bytes(b"the next publication")
    (debs.repo.folder / "dists/stable/main/binary-amd64/Packages").unlink()
    debs.lock("a")
    assert debs.debs() == ["a=1"]


@pytest.mark.parametrize(
    "settings", [{"signed": ""}, {"key": apt_key("other")}, {"key": apt_key("other"), "signed": "detached"}]
)
def test_a_release_file_that_the_key_did_not_sign_is_refused(debs, project, settings):
    changed(debs.repo, **settings)
    assert debs.lock("a", status=1).codes() == ["metadata-signature"]
    assert not project.lock_path().exists()
    debs.lock("a", more="[repos.main]\ngpgcheck = false")
    assert not project.lock().repos[0].gpgcheck


def test_an_edited_release_file_is_refused(debs):
    edit(debs.repo.folder / "dists/stable/InRelease", b"Label: Stand-in", b"Label: Edited")
    assert debs.lock("a", status=1).codes() == ["metadata-signature"]


def test_text_around_the_signed_block_counts_for_nothing(debs):
    path = debs.repo.folder / "dists/stable/InRelease"
    path.write_bytes(
        f"Valid-Until: {PAST}\n\n".encode() + path.read_bytes() + f"Valid-Until: {PAST}\n".encode()
    )
    assert debs.lock("a").codes() == []


def test_an_expired_release_file_is_refused_unless_the_base_or_the_manifest_allows_it(debs, project):
    changed(debs.repo, release={"Valid-Until": PAST})
    assert "expired on 2022-01-01" in debs.lock("a", status=1).finding("metadata-expired")["message"]
    debs.lock("a", more="[repos.main]\ncheck-valid-until = false")
    debs.base(repos=[debs.repo], files={"etc/apt/apt.conf.d/old": b'Acquire::Check-Valid-Until "false";\n'})
    debs.lock("a", "--upgrade")
    project.run("verify", "r", "--strict")


def test_an_index_with_another_hash_is_refused(debs):
    folder = debs.repo.folder / "dists/stable/main/binary-amd64"
    edit(folder / "Packages", b"Version: 1", b"Version: 2")
    (folder / "Packages.gz").write_bytes(gzip.compress((folder / "Packages").read_bytes()))
    assert "has another checksum" in debs.lock("a", status=3).finding("bad-metadata")["message"]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("Filename: pool", "Filename: ../../pool", "outside the repository"),
        ("SHA256: ", "MD5sum: ", "neither SHA256 nor SHA512"),
        ("\nSize: ", "\nSize: many", "gives no size"),
    ],
)
def test_a_damaged_entry_is_named(debs, old, new, told):
    debs.repo.entries = {key: (deb, text.replace(old, new)) for key, (deb, text) in debs.repo.entries.items()}
    debs.repo.publish()
    assert told in debs.lock("a", status=3).finding("bad-metadata")["message"]


@pytest.mark.parametrize("limit", ["MAX_RELEASE_BYTES", "MAX_INDEX_BYTES"])
def test_each_reader_has_a_limit(debs, monkeypatch, limit):
    monkeypatch.setattr(repository, limit, 100)
    assert debs.lock("a", status=None).codes() == ["too-large"]


def test_a_suite_that_is_gone_is_named_with_the_way_round_it(debs):
    for name in ("InRelease", "Release"):
        (debs.repo.folder / "dists/stable" / name).unlink()
    assert "[repos.main] with enabled = false" in text_of(debs.lock("a", status=3).json["findings"][0])


def test_a_changed_key_is_an_error_until_the_manifest_names_it(debs, project, server):
    ppa = AptRepo(server, "ppa", key=apt_key("ppa")).add("b=1")
    debs.lock("b", more=ppa.toml("ppa"))
    changed(ppa, key=apt_key("other"))
    assert project.run("verify", "r", "--json", status=1).codes("error") == ["key-changed"]
    assert debs.lock("a b", more=ppa.toml("ppa"), status=1).codes() == ["key-changed"]
    named = ppa.toml("ppa", f'fingerprints = ["{ppa.key.fingerprint}"]')
    assert debs.lock("a b", more=named).codes("note") == ["key-changed"]


@pytest.mark.parametrize("was_on_host", [False, True])
def test_a_keyring_on_the_host_is_not_the_one_at_that_path_in_the_base(debs, server, tmp_path, was_on_host):
    (keyring := tmp_path / "keyring.gpg").write_bytes(debs.repo.key.binary)
    source = f"deb [signed-by={keyring}] {debs.repo.url} stable main\n"
    debs.base(
        files={"etc/apt/sources.list.d/main.list": source.encode(), str(keyring)[1:]: keyring.read_bytes()}
    )
    gpgkey = f'gpgkey = "{keyring}"\n'
    debs.lock("a", more=f"[repos.main]\n{gpgkey}" if was_on_host else "")
    security = AptRepo(server, "security", key=apt_key("other")).add("b=1")
    keyring.write_bytes(debs.repo.key.binary + security.key.binary)
    added = (
        f'[repos.security]\nbaseurl = "{security.url}"\nsuites = ["stable"]\ncomponents = ["main"]\n{gpgkey}'
    )
    assert debs.lock("a b", more=added, status=int(was_on_host)).codes() == ["key-changed"] * was_on_host


def test_another_name_does_not_hide_a_changed_key(debs, server):
    ppa = AptRepo(server, "ppa", key=apt_key("ppa")).add("b=1")
    debs.lock("b", more=ppa.toml("ppa"))
    changed(ppa, key=apt_key("other"))
    assert debs.lock("a b", more=ppa.toml("renamed"), status=1).codes() == ["key-changed"]


def test_a_new_base_may_bring_a_new_key(debs, project):
    debs.lock("a")
    debs.base(repos=[changed(debs.repo, key=apt_key("other"))])
    assert project.run("verify", "r", "--json", status=1).codes("error") == ["metadata-signature"]
    assert debs.lock("a", "--upgrade").codes("note") == ["key-changed"]
    project.run("verify", "r", "--strict")
