"""Debian's real packages: the real loader judges `--contents`, and a real install judges `--image`."""

import re
import tomllib
from contextlib import closing

import pytest

from cudalock.elf.debs import read_deb
from cudalock.loading import missing_libraries
from support.apt_root import AptRoot
from support.binaries import compiled_wheel, module
from support.deb_images import real_apt_base
from support.images import Text, write_layout
from support.island import Island
from support.judges import run
from support.manifests import stage, target

pytestmark = [pytest.mark.large, pytest.mark.debian]

# They have alternatives, diversions, private folders and hard links.
DEBS = (
    *("python3-pip", "libopenblas0-pthread", "libblas3", "liblapack3", "libopenmpi-dev", "libcudart12"),
    *("libgl1", "libsndfile1", "libpulse0", "ibverbs-providers", "vim", "git", "libfakeroot"),
)


@pytest.mark.parametrize(("release", "suite", "python"), [(12, "bookworm", "3.11"), (13, "trixie", "3.13")])
def test_real_debs(
    project, debian_mirror, apt_repo, index, scratch, tmp_path, monkeypatch, release, suite, python
):
    base = [real_apt_base(release).read_bytes(), debian_mirror.sources(suite)]
    write_layout(project.locks / "base", base, compression="")
    specs = [spec.replace("cudart12", "cudart11.0") if release == 12 else spec for spec in DEBS]
    keys = {"image": "oci:base:latest", "debs": specs}
    start = target(distro=f"debian-{release}", python=python)
    project.manifest(start, stage(**keys)).resolve()
    assert project.run("verify", "r", "--contents", "--json").codes("error", "warning") == []

    files = {deb.nevra.file_name: tmp_path / "cache/objects" / deb.sha256 for deb in project.stage().debs}
    found = (file for path in files.values() for file in read_deb(path, lambda _: None).files)
    sonames = sorted({file.soname for file in found if file.soname and file.arch == "x86_64"})
    probe = module(sonames)
    with closing(Island()) as island:
        root = AptRoot(project, scratch / "root", island, apt_repo, release)
        project.run("emit", "script", "r", "-o", root.path / "install.sh")
        root.run("sh", "/install.sh")
        (root.path / "probe.so").write_bytes(probe)
        lacking = set(re.findall(r"(\S+) => not found", root.run("ldd", "/probe.so").stdout))
    (root.path / "probe.so").unlink()
    (root.path / f"etc/apt/sources.list.d/{apt_repo.folder.name}.sources").unlink()
    run("tar", "--create", "--file", scratch / "root.tar", "--directory", root.path, ".")
    write_layout(scratch / "image", [*base, (scratch / "root.tar").read_bytes()], compression="")
    image = f"oci:{scratch}/image"
    assert (
        project.run("verify", "r", "--image", image, "--contents", "--json").codes("error", "warning") == []
    )
    changes = project.run("diff", "r", image, "--json", status=None).json["changes"]
    assert [change["name"] for change in changes] == []

    git = Text((root.path / "usr/bin/git").read_bytes())
    damage = {"usr/bin/git": git, "usr/bin/.wh.awk": b"", "etc/alternatives/.wh.mpicxx": b""}
    write_layout(scratch / "image", [*base, (scratch / "root.tar").read_bytes(), damage], compression="")
    findings = project.run("verify", "r", "--image", image, "--contents", "--json", status=1).json["findings"]
    assert [line for one in findings if one["severity"] == "error" for line in one["details"]] == [
        "/usr/bin/git is not executable",
        "/usr/bin/awk is missing",
        "/usr/bin/mpicxx leads nowhere",
    ]

    index.add(compiled_wheel("probe", {"probe.so": probe}))
    project.manifest(start, index.toml(), stage(**keys, wheels=["probe"])).resolve()
    monkeypatch.setattr(missing_libraries, "as_details", tuple)
    findings = project.run("verify", "r", "--contents", "--json", status=1).json["findings"]
    errors = [finding for finding in findings if finding["severity"] == "error"]
    print(len(files), "debs,", len(sonames), "sonames,", len(lacking), "off the path")
    told = [line.split()[0] for finding in errors for line in finding["details"] if " is needed by " in line]
    assert {finding["code"] for finding in errors} == {"missing-library"}
    assert set(told) == lacking and "libblas.so.3" in set(sonames) - lacking

    imported = project.run("init", "again", "--from", image, "--base", "oci:locks/base:latest", "--json")
    assert set(tomllib.loads(imported.json["manifest"])["stages"]["base"]["debs"]) == set(specs)
