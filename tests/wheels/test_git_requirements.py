"""`name @ git+URL@ref`. Real git serves it, and real pip, uv and both builders install it."""

import shutil
import tomllib

import pytest
from packaging.pylock import Pylock

from support.files import GitRepo
from support.installing import TARGET, new_python
from support.judges import run
from support.manifests import stage, text_of
from support.repos import wheel
from support.sdists import backend, build_from_snapshot, project_files


@pytest.fixture
def origin(server, index):
    index.add(backend(), wheel("dep", "1"))
    return GitRepo(server, "lib.git")


@pytest.fixture
def lock(project, index):
    def resolve(wheels, *options, status=0, sdists="lib", **keys):
        project.manifest(TARGET, index.toml(), stage(wheels=wheels, sdists=sdists, **keys))
        return project.resolve("--json", *options, status=status)

    return resolve


def lib(value, version="1", name="lib", folder=""):
    files = project_files(name, version, ["dep"], build=f"module = 'VALUE = {value}'")
    return {folder + path: text.encode() for path, text in files.items()}


def commits(project):
    return {sdist.name: sdist.git.commit for sdist in project.stage().sdists}


@pytest.mark.slow
def test_a_moved_ref_moves_only_on_an_upgrade(project, server, origin, lock, tmp_path):
    ran = tmp_path / "ran"
    first = origin.commit(lib(1) | {"setup.py": f"open({str(ran)!r}, 'w')".encode()})
    wanted = f"lib @ git+{origin.url}@main"
    assert 'sdists = ["lib"]' in lock(wanted, sdists="other", status=2).finding("bad-input")["hint"]
    lock(wanted)
    assert (project.wheels(), commits(project)) == ({"dep": "1", "lib": "1"}, {"lib": first})
    assert "lock-version = 3" in project.lock_path().read_text()
    shutil.copy(project.lock_path(), project.lock_path("old"))

    second = origin.commit(lib(2))
    lock([wanted, "dep"], "--cache-dir", tmp_path / "cold")
    assert commits(project) == {"lib": first}
    project.run("verify", "r", "--strict", "--contents", "--cache-dir", tmp_path / "colder")
    assert [one["name"] for one in project.run("outdated", "r", "--json").json["changes"]] == ["lib"]
    server.requests.clear()
    lock([wanted, "dep"], "--upgrade-package", "dep")
    assert (commits(project), server.paths(r"\.git")) == ({"lib": first}, [])

    lock(wanted, "--upgrade-package", "lib")
    assert commits(project) == {"lib": second}
    assert "lib" in project.run("diff", "old", "r").out
    assert second[:12] in project.run("why", "r", "lib").out
    assert f"%40{second}" in project.run("emit", "cyclonedx", "r").out
    origin.git("tag", "v1")
    assert lock(wanted, "--upgrade").codes("error") == []
    assert not ran.exists()

    shutil.rmtree(origin.folder / ".git")
    origin.git("init", "--quiet", "--initial-branch=main")
    origin.commit(lib(3))
    assert project.run("verify", "r", "--json", status=1).codes("error") == ["gone"]


def test_projects_of_one_repository_share_its_commit(project, origin, lock):
    first = origin.commit(lib(1, folder="a/") | lib(1, "2", "other", "b/"))
    one = f"lib @ git+{origin.url}#subdirectory=a"
    lock(one)
    origin.commit(lib(2, folder="a/"))
    both = [one, f"other @ git+{origin.url}#egg=other&subdirectory=b"]
    lock(both, sdists="*", allow="unlocked-build:*")
    assert commits(project) == {"lib": first, "other": first}
    project.run("verify", "r", "--strict")
    packages = Pylock.from_dict(tomllib.loads(project.run("emit", "pylock", "r").out)).packages
    assert [(p.vcs.commit_id, p.vcs.subdirectory) for p in packages if p.vcs] == [(first, "a"), (first, "b")]
    assert "emit pylock" in project.run("emit", "requirements", "r", status=2).err


def test_a_version_that_only_code_gives_comes_from_a_tag(project, origin, lock):
    dynamic = '[project]\nname = "lib"\ndynamic = ["version"]\n'
    dynamic += '[build-system]\nrequires = ["forge"]\nbuild-backend = "forge"'
    origin.commit({"pyproject.toml": dynamic.encode()})
    origin.git("tag", "v2.5")
    origin.git("branch", "release-2.0")
    lock(f"lib @ git+{origin.url}@v2.5")
    assert project.wheels() == {"lib": "2.5"}
    assert "[builds.lib]" in text_of(
        lock(f"lib @ git+{origin.url}@release-2.0", status=1).finding("sdist-metadata")
    )


@pytest.mark.parametrize(
    ("requirement", "status", "words"),
    [
        ("lib @ git+URL@mian", 1, "did you mean `main`"),
        ("lib @ git+URL@--upload-pack=x", 2, "no branch, tag or commit"),
        ("lib @ git+URL#subdirectory=../x", 2, "not a plain path"),
        ("lib @ git+URL#subdirectory=x", 3, "x has no pyproject.toml"),
        ("lib @ git+URL#token=s3cret", 2, "only `subdirectory=`"),
        ("lib @ git+https://me:s3cret@example.invalid/lib", 2, "has credentials"),
        ("lib @ git+ssh://git@example.invalid/lib", 2, "git+https://"),
        ("git+URL@main", 2, "NAME @ git+URL@REF"),
        ("other @ git+URL", 2, "of lib, not of other"),
    ],
)
def test_a_wrong_requirement_is_named(project, origin, lock, requirement, status, words):
    origin.commit(lib(1))
    said = lock(requirement.replace("URL", origin.url), sdists="*", status=status).out
    assert (words in said, "s3cret" in said, project.lock_path().exists()) == (True, False, False), said


@pytest.mark.parametrize("line", ["lib @ git+URL@main", "git+URL@main#egg=lib", "-r requirements.txt"])
def test_init_carries_it_over(project, origin, index, line):
    commit = origin.commit(lib(1))
    requirements = f"\ufeffLib@git+{origin.url}@main  # ours\r\n"
    (project.folder / "requirements.txt").write_bytes(requirements.encode())
    words = line if line.startswith("-r") else repr(line.replace("URL", origin.url))
    text = f"FROM scratch AS s\nCOPY requirements.txt .\nRUN pip install -i {index.url} {words}\n"
    (project.folder / "Dockerfile").write_text(text)
    project.run("init", "r", "--from", "Dockerfile", "--python", "3.11")
    project.resolve()
    assert commits(project) == {"lib": commit}
    found = project.run("verify", "r", "--offline", "--json", "--dockerfile", "Dockerfile", status=1)
    assert "allow" in found.finding("unlockable-install")["hint"]


@pytest.mark.slow
def test_the_script_builds_it_from_git_and_from_a_snapshot(project, server, origin, lock, tmp_path):
    inner = GitRepo(server, "inner")
    files = lib(0, folder="a/") | lib(5, name="other", folder="b/")
    files["a/build.py"] = b"module = 'VALUE = ' + open('inner/value').read()"
    origin.commit(files, {"a/inner": (inner.url, inner.commit({"value": b"7"}))})
    lock(
        [f"{name} @ git+{origin.url}@main#subdirectory={at}" for name, at in (("lib", "a"), ("other", "b"))],
        sdists="*",
    )
    origin.commit(lib(9, folder="a/"))

    def installed(venv, *options):
        python = new_python(tmp_path / venv)
        project.run("emit", "script", "r", "-o", "install.sh", *options)
        run("sh", project.folder / "install.sh", env={"CUDALOCK_PYTHON": str(python)})
        return run(python, "-c", "import lib, other; print(lib.VALUE, other.VALUE)").stdout.split()

    assert installed("from-git") == ["7", "5"]
    project.run("snapshot", "r", tmp_path / "saved", "--cache-dir", tmp_path / "cold")
    server.stop()
    assert installed("from-snapshot", "--snapshot", tmp_path / "saved") == ["7", "5"]


def test_a_block_builds_it_with_the_git_server_stopped(builder, project, server, serve, origin, lock):
    origin.commit(lib(1))
    keys = {"image": builder.publish_base(server), "interpreter": "/opt/venv/bin/python"}
    lock(f"lib @ git+{origin.url}@main", **keys)
    shutil.copy(project.lock_path(), project.lock_path("old"))
    origin.commit(lib(2))
    lock(f"lib @ git+{origin.url}@main", "--upgrade-package", "lib", **keys)
    options = ("--image", build_from_snapshot(builder, project, server, serve), "--offline", "--json")
    assert builder.run("app", keys["interpreter"], "-c", "import lib; print(lib.VALUE)").stdout == "2\n"
    project.run("verify", "r", *options, "--contents", "--strict")
    errors = project.run("verify", "old", *options, status=1).codes("error")
    assert sorted(errors) == ["image-other-lock", "image-wheel-differs"]
