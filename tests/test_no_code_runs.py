"""Nothing that is downloaded runs while locking or verifying."""

import io
import tarfile

import rpm_rs

from cudalock.rpm.repo.createrepo import RepoEntry
from support.manifests import PYTHON, stage, target
from support.repos import wheel


def test_no_scriptlet_build_backend_or_module_runs(project, server, repo, index, tmp_path):
    python = f"open({str(tmp_path / 'ran')!r}, 'w')\n".encode()
    builder = rpm_rs.PackageBuilder("a", "1", "MIT", "noarch")
    builder.using_config(rpm_rs.BuildConfig(format=rpm_rs.RpmFormat.V4))
    for add in (builder.pre_install_script, builder.post_install_script, builder.verify_script):
        add(f"touch {tmp_path / 'ran'}")
    (repo.folder / "a.rpm").write_bytes(builder.build_and_sign(repo.key.signer).to_bytes())
    repo.entries["a"] = RepoEntry(repo.folder / "a.rpm", "a.rpm")
    index.add(wheel("w", "1", files=dict.fromkeys(("w.pth", "sitecustomize.py", "w/__init__.py"), python)))
    with tarfile.open(index.folder / "files/w-2.tar.gz", "w:gz") as sdist:
        member = tarfile.TarInfo("w-2/setup.py")
        member.size = len(python)
        sdist.addfile(member, io.BytesIO(python))
    index.link("w", "w-2.tar.gz", "../files/w-2.tar.gz")
    project.manifest(
        target(PYTHON), repo.publish().toml(), index.toml(), stage(rpms="a", wheels="w", provided="/bin/sh")
    ).resolve()
    project.run("verify", "--contents")
    project.run("snapshot", "r", "saved")
    project.run("audit", "saved/files", status=None)
    assert (project.wheels(), server.paths("tar.gz")) == ({"w": "1"}, [])
    assert not (tmp_path / "ran").exists()
