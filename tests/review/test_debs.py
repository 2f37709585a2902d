"""`why`, `diff`, `outdated` and the SBOM, on a lock with debs."""

import shutil

import pytest

from support.deb_locks import DebProject
from support.debs import AptRepo, deb


@pytest.fixture
def debs(project, apt_repo):
    apt_repo.add(deb("a=1", depends="lib"), deb("lib=1.0~rc1-1+b1", source="libsrc (1.0~rc1-1)"))
    locking = DebProject(project, apt_repo).base(deb("libc6=2.39", source="glibc"), repos=[apt_repo])
    locking.lock("a")
    return locking


def test_why_follows_a_deb_to_the_manifest(debs, project):
    assert "`a` -> a 1 -> lib" in project.run("why", "r", "lib").out
    assert "base" in project.run("why", "r", "libc6").out


def test_diff_orders_versions_as_dpkg_does(debs, project):
    old = shutil.copy(project.lock_path(), project.folder / "old.lock.toml")
    debs.repo.add("lib=1.0~rc1-1.1")  # rpm would call it older
    debs.lock("a", "--upgrade")
    (change,) = project.run("diff", old, "r", "--json").json["changes"]
    assert (change["name"], change["kind"], change["action"]) == ("lib", "deb", "upgraded")


def test_the_sbom_has_deb_purls_with_their_source_packages(debs, project):
    purls = [one.get("purl", "") for one in project.run("emit", "cyclonedx", "r").json["components"]]
    assert sorted(purl for purl in purls if purl.startswith("pkg:deb")) == [
        "pkg:deb/ubuntu/a@1?arch=amd64&distro=ubuntu-24.04",
        "pkg:deb/ubuntu/lib@1.0~rc1-1%2Bb1?arch=amd64&distro=ubuntu-24.04&upstream=libsrc%401.0~rc1-1",
        "pkg:deb/ubuntu/libc6@2.39?arch=amd64&distro=ubuntu-24.04&upstream=glibc",
    ]


def test_outdated_tells_what_would_move_and_what_a_pin_holds(debs, project):
    debs.lock("a=1")
    debs.repo.add("a=2", "lib=2", suite="noble-updates")
    report = project.run("outdated", "r", "--json").json
    assert [(one["name"], one["new"]) for one in report["changes"]] == [("lib", "2")]
    assert [(one["name"], one["newest"], one["cause"]) for one in report["held"]] == [("a", "2", "pin")]


def test_an_unrated_fix_in_the_security_pocket_fails_any_gate_until_it_is_taken(debs, project):
    project.run("outdated", "r", "--fail-on", "critical")
    debs.repo.add("libc6=2.39.1", suite="noble-security").add("a=2", suite="noble-updates")
    failure = project.run("outdated", "r", "--fail-on", "critical", "--json", status=1)
    assert "resolve r --security" in failure.finding("open-advisory")["hint"]
    debs.lock("a", "--security")
    assert debs.debs() == ["a=1", "lib=1.0~rc1-1+b1", "libc6=2.39.1"]
    project.run("outdated", "r", "--fail-on", "critical")


@pytest.mark.parametrize(
    ("specs", "held", "depends", "cause"),
    [
        ("a libc6=2.39", (), "", "the manifest asks for `libc6=2.39`; drop that version"),
        ("a", ["libc6"], "", "the base image holds it; resolve with --upgrade-package libc6"),
        ("a", (), "absent", "it can't be installed with the rest; add a repository"),
        ("a absent", (), "", "`cudalock resolve r --security` fails, since "),
    ],
)
def test_the_gate_names_what_keeps_a_fix_out(debs, project, specs, held, depends, cause):
    is_refused = "absent" in specs
    debs.base("libc6=2.39", repos=[debs.repo], held=held).lock(specs, "--upgrade", status=int(is_refused))
    debs.repo.add(deb("libc6=2.39.1", depends=depends), suite="noble-security")
    result = project.run("outdated", "r", "--fail-on", "any", status=1)
    assert cause in " ".join(result.err.split())
    assert ("nothing: --security fails" if is_refused else "nothing: it is held back") in result.out


def test_a_base_with_no_security_pocket_cannot_be_checked(debs, project, server):
    debs.base("libc6=2.39", repos=[AptRepo(server, "plain").add("a=1")]).lock("a", "--upgrade")
    assert project.run("outdated", "r", "--fail-on", "any", "--json", status=3).codes("error") == [
        "no-advisories"
    ]
    assert debs.lock("a", "--security", status=3).codes("error") == ["no-advisories"]
