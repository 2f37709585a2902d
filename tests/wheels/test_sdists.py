"""Locking source archives, and what the other commands make of them."""

import gzip
import io
import json
import tarfile
import tomllib

import pytest
from packaging.pylock import Pylock

from support.manifests import PYTHON, stage, target, text_of
from support.repos import wheel
from support.sdists import archive, backend, project_files, publish

OLD_INFO = "Metadata-Version: 1.0\nName: lib\nVersion: 1\n"
NEW_INFO = "Metadata-Version: 2.4\nName: lib\nVersion: 1\n"
COMPUTED = "from setuptools import setup\nsetup(install_requires=open('requirements.txt').readlines())"


@pytest.fixture
def lock(project, index):
    index.add(backend(), *(wheel(name, "1") for name in ("a", "b", "c", "setuptools", "wheel", "ninja")))
    index.add(wheel("setuptools", "70"))

    def resolve(*arguments, status=0, more="", **keys):
        keys = {"wheels": "lib", "sdists": "lib"} | keys
        project.manifest(target(PYTHON), index.toml(), stage(**keys), more)
        return project.resolve("--json", *arguments, status=status)

    return resolve


def tools(project):
    return {tool.name: tool.version for tool in project.stage().build_wheels}


@pytest.mark.parametrize(
    "files",
    [
        {"PKG-INFO": NEW_INFO + 'Requires-Dist: a\nProvides-Extra: x\nRequires-Dist: b; extra == "x"\n'},
        {
            "PKG-INFO": NEW_INFO + "Dynamic: Requires-Dist\n",
            "src/lib.egg-info/PKG-INFO": OLD_INFO,
            "src/lib.egg-info/requires.txt": 'a\n\n[:os_name == "nt"]\nc\n[x]\nb\n[x:os_name == "nt"]\nc',
        },
        {"pyproject.toml": '[project]\nname="lib"\ndependencies=["a"]\noptional-dependencies.x=["b"]'},
        {"setup.py": "NEEDS = ['a']\nsetup(install_requires=NEEDS, extras_require={'x': 'b', 'y': ['c']})"},
        {
            "setup.py": "import setuptools; setuptools.setup()",
            "setup.cfg": "\ufeff[options]\r\ninstall_requires=\r\n a\r\n[options.extras_require]\r\nx=b\r\n",
        },
    ],
    ids=["PKG-INFO", "egg-info", "pyproject", "setup.py", "setup.cfg"],
)
def test_dependencies_come_from_what_the_archive_says_outright(project, index, lock, files):
    publish(index, "lib", "1", {"setup.py": COMPUTED} | files)
    assert lock(wheels="lib[x]").codes("warning") == []
    assert project.wheels() == {"a": "1", "b": "1", "lib": "1"}


@pytest.mark.parametrize(
    "files",
    [
        {"PKG-INFO": OLD_INFO, "setup.py": COMPUTED},
        {"setup.py": "NEEDS = []\nNEEDS.append('a')\nsetup(install_requires=NEEDS)"},
        {"setup.py": "setup(**settings)"},
        {"setup.py": "print 'old'"},
        {"setup.py": COMPUTED, "vendored/other.egg-info/PKG-INFO": "Name: other\n"},
        {"pyproject.toml": '[project]\nname = "lib"\ndynamic = ["dependencies"]'},
    ],
)
def test_dependencies_that_only_code_knows_are_stated_in_the_manifest(project, index, lock, files):
    publish(index, "lib", "1", files, ".zip")
    assert "[builds.lib]" in lock(status=1).finding("sdist-metadata")["hint"]
    lock(more='[builds.Lib]\ndependencies = ["c"]')
    assert project.wheels() == {"c": "1", "lib": "1"}
    lock(more="[builds.lib]\ndependencies = []")
    assert project.wheels() == {"lib": "1"}
    project.run("verify", "--strict")


def test_only_a_lock_with_an_sdist_is_version_2_and_a_fitting_wheel_comes_first(project, index, lock):
    publish(index, "lib", "1")
    index.add(wheel("lib", "1"))
    lock()
    assert tomllib.loads(project.lock_path().read_text())["lock-version"] == 1
    publish(index, "lib", "2")
    index.add(wheel("lib", "2", tag="cp39-cp39-manylinux_2_17_x86_64"))
    lock("--upgrade")
    document = tomllib.loads(project.lock_path().read_text())
    assert (document["lock-version"], document["stage"][0]["sdist"][0]["version"]) == (2, "2")
    lock(sdists=[])
    assert (project.wheels(), project.stage().sdists) == ({"lib": "1"}, ())


def test_an_sdist_and_its_build_wheels_stay_until_upgraded_and_diff_shows_them(project, index, lock):
    publish(index, "lib", "1")
    lock(sdists="l*")
    index.add(backend("2"), wheel("lib", "1"))
    publish(index, "lib", "2")
    assert not lock(sdists="l*").json["changed"]

    def changes(name):
        found = lock("--upgrade-package", name, sdists="l*").json["changes"]
        return [(change["kind"], change["name"], change["new"]) for change in found]

    assert changes("forge") == [("build-wheel", "forge (lib)", "2")]
    assert changes("lib") == [("sdist", "lib", "2")]


def test_a_republished_build_wheel_is_refused(index, lock):
    publish(index, "lib", "1")
    lock()
    index.add(wheel("forge", "1", files={"other.py": b""}))
    assert lock(status=1, wheels=["lib", "a"]).codes("error") == ["republished"]


def test_a_build_wheel_that_its_index_dropped_moves_only_when_asked(project, index, lock):
    publish(index, "lib", "1")
    lock()
    index.add(backend("2")).remove(backend())
    assert lock(status=1, wheels=["lib", "a"]).codes("error") == ["pin-missing"]
    lock("--replace-missing", wheels=["lib", "a"])
    assert tools(project) == {"forge": "2"}


def test_outdated_tells_of_a_newer_sdist_that_a_pin_holds_back(project, index, lock):
    publish(index, "lib", "1")
    publish(index, "lib", "2")
    lock(wheels="lib==1")
    (line,) = (line for line in project.run("outdated", "r", "--all").out.splitlines() if "lib" in line)
    assert ("2" in line.split(), "lib==1" in line) == (True, True)


def test_a_setup_py_that_imports_torch_is_built_against_the_stages(project, index, lock):
    script = "import torch\nsetup(install_requires=['torch'], setup_requires=['ninja'])"
    publish(index, "lib", "1", {"setup.py": script})
    index.add(wheel("torch", "2.8"), wheel("torch", "2.9"))
    lock(wheels=["lib", "torch==2.8"])
    assert project.stage().sdists[0].against == ("torch",)
    assert tools(project) == {"ninja": "1", "setuptools": "70", "wheel": "1"}
    assert (
        "built with: ninja 1, setuptools 70, wheel 1, the stage's torch" in project.run("why", "r", "lib").out
    )
    assert "a wheel that builds lib 1, and is not installed" in project.run("why", "r", "ninja").out


@pytest.mark.parametrize(
    ("needs", "words", "mend"),
    [
        ("torch>=2.9", "the stage has torch 2.8", "torch"),
        ("a>=2", "have no solution in wheels", "a"),
        ("a @ https://example.invalid/a.zip", "can't be locked", "a"),
    ],
)
def test_a_build_requirement_that_fails_can_be_replaced(index, lock, needs, words, mend):
    publish(index, "lib", "1", build_requires=[needs])
    index.add(wheel("torch", "2.8"))
    assert words in text_of(lock(wheels=["lib", "torch"], status=1).finding("sdist-build"))
    lock(wheels=["lib", "torch"], more=f'[builds.lib]\nbuild-requires = ["{mend}"]')


@pytest.mark.parametrize(("needs", "words"), [("wheel-stub", "downloads a wheel"), ("torch", "has none")])
def test_a_build_that_cannot_work_is_refused(index, lock, needs, words):
    publish(index, "lib", "1", build_requires=[needs])
    assert words in lock(status=1).finding("sdist-build")["message"]


def test_each_stage_allows_its_own_sdists(index, lock):
    publish(index, "lib", "1")
    refusal = lock(more=stage("other", wheels="lib"), status=1).finding("sdist-build")
    assert 'sdists = ["lib"] to stages.other' in refusal["hint"]
    lock(more=stage("other", wheels="lib", parent="main"))


def test_an_archive_at_a_url_has_the_version_that_it_or_the_manifest_gives(project, server, lock):
    files = {f"python/{path}": text for path, text in project_files("lib", "3.1", ["a"]).items()}
    (server.root / "0f3a.tar.gz").write_bytes(archive(files | {"setup.py": "setup(version=find())"}))
    inner, outer = (f"lib @ {server.url}/0f3a.tar.gz{end}" for end in ("#subdirectory=python", ""))
    assert 'sdists = ["lib"]' in lock(wheels=inner, sdists=[], status=2).finding("bad-input")["hint"]
    lock(wheels=inner, allow="unlocked-build:lib")
    assert project.wheels() == {"a": "1", "lib": "3.1"}
    package = Pylock.from_dict(tomllib.loads(project.run("emit", "pylock", "r").out)).packages[1]
    assert package.archive.subdirectory == "python"
    project.run("verify", "--contents", "--strict")
    assert "version" in lock(wheels=outer, status=1).finding("sdist-metadata")["message"]
    lock(wheels=outer, more='[builds.lib]\nversion = "4"')
    assert project.wheels() == {"lib": "4"}
    assert lock(wheels=f"{outer}#sha256={'0' * 64}", status=1).codes("error") == ["hash-mismatch"]


def claiming(size):
    member = tarfile.TarInfo("lib-1/data")
    member.size = size
    return gzip.compress(member.tobuf())


def with_a_linked_setup_py():
    buffer, member = io.BytesIO(), tarfile.TarInfo("lib-1/setup.py")
    member.type, member.linkname = tarfile.SYMTYPE, "elsewhere"
    with tarfile.open(fileobj=buffer, mode="w:gz") as packed:
        packed.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (b"not an archive", "bad-metadata", "not a valid source archive"),
        (archive(project_files("lib", "1"))[:100], "bad-metadata", "not a valid source archive"),
        ({"README": ""}, "bad-metadata", "no pyproject.toml or setup.py"),
        (with_a_linked_setup_py(), "bad-metadata", "no pyproject.toml or setup.py"),
        ({"setup.py": "#" * (3 << 20)}, "too-large", "more than 2 MiB"),
        (claiming(9 << 30), "too-large", "more than 8 GiB"),
    ],
    ids=["text", "cut", "empty", "link", "large-file", "large-archive"],
)
def test_a_bad_archive_is_named(index, lock, content, code, words):
    publish(index, "lib", "1", content)
    message = lock(status=3).finding(code)["message"]
    assert message.startswith("lib-1.tar.gz")
    assert words in message


def test_every_command_covers_an_sdist_and_none_runs_its_code(project, server, index, lock, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    file = publish(index, "lib", "1", project_files("lib", "1", ["a"], build=code) | {"setup.py": code})
    lock()
    assert "lib 1" in project.run("verify", "--contents", "--json").finding("sdist-unseen")["message"]
    assert project.run("emit", "urls", "r").out.count("\n") == 3
    components = json.loads(project.run("emit", "cyclonedx", "r").out)["components"]
    assert {c["name"]: c.get("scope") for c in components} == {"a": None, "lib": None, "forge": "excluded"}
    for name in ("requirements", "pylock"):
        lock()
        assert project.run("emit", name, "r", "--json", status=1).codes() == ["unlocked-build"]
        lock(allow="unlocked-build:lib")
        assert "lib-1.tar.gz" in project.run("emit", name, "r").out
    project.run("snapshot", "r", "saved")
    pages = project.folder / "saved/releases/r/simple"
    assert ("lib-1.tar.gz" in (pages / "lib/index.html").read_text(), (pages / "forge").is_dir()) == (
        True,
        True,
    )
    file.write_bytes(file.read_bytes()[::-1])
    index.file(backend()).unlink()
    fresh = project.run("verify", "--contents", "--json", "--cache-dir", tmp_path / "fresh", status=1)
    assert fresh.codes("error") == ["gone", "hash-mismatch"]
    server.stop()
    project.run("verify", "--contents", "--offline", "--snapshot", "saved", "--cache-dir", tmp_path / "other")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[builds.lib]\nenvironment = ["MAX JOBS"]', "NAME=value"),
        ('[builds.lib]\nenvironment = ["A=1", "A=2"]', "two values"),
        ('[builds.lib]\nversion = "latest"', "not a version"),
        ("[builds.lib]\nbuild_requires = []", "build-requires"),
        ("[builds.lib]\n[builds.LIB]", "second table"),
        (stage("other", sdists="lib==1"), "go in `wheels`"),
    ],
)
def test_a_mistake_in_the_manifest_is_named(lock, text, words):
    assert words in text_of(lock(more=text, status=2).finding("bad-input"))


@pytest.mark.pypi
@pytest.mark.slow
def test_real_archives_of_each_age_lock(project):
    pins = ["docopt==0.6.2", "wget==3.2", "flash-attn==2.8.3", "fairscale==0.4.13"]
    names = [pin.partition("=")[0] for pin in pins]
    project.manifest(target(PYTHON), stage(wheels=pins, sdists=names)).resolve()
    sdists = {sdist.name: sdist for sdist in project.stage().sdists}
    assert {name: sdists[name].against for name in names} == dict.fromkeys(names, ()) | {
        "flash-attn": ("torch",)
    }
    assert {"ninja", "packaging", "psutil"} < {tool.name for tool in sdists["flash-attn"].build_wheels}
    assert {"einops", "numpy", "torch"} < project.wheels().keys()
