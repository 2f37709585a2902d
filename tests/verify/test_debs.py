"""`verify --contents`, `--image` and `--dockerfile`, `diff` and `init --from` for stages with debs."""

import tomllib

import pytest

from support.binaries import compiled_wheel, library, module
from support.deb_images import deb_base, with_debs
from support.deb_locks import DebProject
from support.debs import AptRepo, deb
from support.images import Link, Text
from support.installed import unpack
from support.judges import program, run
from support.plain_images import saved

LIB = "/usr/lib/x86_64-linux-gnu"
LIBC = deb("libc6=2.39", libraries=["libc.so.6"])
TOOL = deb(
    "tool=1:1.0-1",
    depends="libtool1 | other",
    files={"/usr/bin/tool": b"1", "/etc/tool": b"1", "/usr/share/doc/tool/README": b"1"},
    conffiles=["/etc/tool"],
)
LIBTOOL = deb("libtool1=1.0", libraries=["libtool.so.1"])
BLAS = {f"{LIB}/blas/libblas.so.3": library("libblas.so.3")}
ALTERNATIVE = f"update-alternatives --install {LIB}/libblas.so.3 libblas.so.3 \\\n {LIB}/blas/libblas.so.3 10"


@pytest.fixture
def debs(project, apt_repo):
    return DebProject(project, apt_repo).base(LIBC, repos=[apt_repo])


@pytest.fixture
def contents(debs, project, index):
    """Lock the debs and a wheel that links the sonames, and verify their contents."""

    def check(packages, needed=(), status=0):
        debs.repo.add(*packages)
        index.add(compiled_wheel("app", {"app.so": module(needed)}))
        specs = " ".join(package.name for package in packages)
        debs.lock(specs, wheels=["app"], settings='python = "3.12"', more=index.toml())
        return project.run("verify", "r", "--contents", "--json", status=status)

    return check


@pytest.mark.parametrize(
    "package",
    [
        deb("libblas3=1", files=BLAS, postinst=ALTERNATIVE),
        deb("libblas3=1", files=BLAS | {"/etc/ld.so.conf.d/b.conf": f"{LIB}/blas\n".encode()}),
        deb("libblas3=1", files={f"{LIB}/libblas.so.3.12": library("libblas.so.3")}),
    ],
    ids=["update-alternatives", "ld.so.conf", "ldconfig"],
)
def test_a_library_is_found_through_what_the_install_makes(contents, package):
    assert contents([package], ["libblas.so.3"]).codes("error", "warning") == []


def test_a_library_off_the_path_or_in_no_deb_is_an_error(contents):
    result = contents([deb("libblas3=1", files=BLAS)], ["libblas.so.3", "libGL.so.1", "libz.so.1"], status=1)
    off_path, lacking = (one["hint"] for one in result.json["findings"] if one["code"] == "missing-library")
    assert "where the loader doesn't look" in off_path
    assert lacking.startswith('add debs = ["libgl1", "zlib1g"] to stage main, or the debs that')


def test_an_upgrade_takes_the_bases_library_away(debs, contents):
    debs.base(LIBC, deb("libs=1", libraries=["libs.so.1"]), repos=[debs.repo])
    packages = [deb("libs=2", libraries=["libs.so.2"]), deb("a=1", depends="libs (>= 2)")]
    assert contents(packages, ["libs.so.1"], status=1).codes("error") == ["missing-library"]


@pytest.mark.parametrize(
    ("keys", "status"),
    [({}, 1), ({"replaces": "tool (<< 9)"}, 0), ({"preinst": "dpkg-divert --add /usr/bin/tool"}, 0)],
)
def test_two_debs_with_one_file(contents, keys, status):
    result = contents([TOOL, LIBTOOL, deb("zed=1", files={"/usr/bin/tool": b"1"}, **keys)], status=status)
    assert result.codes("error") == ["path-clash"] * status


@pytest.fixture
def image(debs, project):
    """Lock `tool`, and verify an image that has the packages, and the files on top of them."""
    debs.repo.add(TOOL, LIBTOOL)
    debs.lock("tool")

    def check(packages=(TOOL, LIBTOOL), files=None, status=0):
        name = saved(project, "image", with_debs(LIBC, *packages), files or {})
        return project.run("verify", "r", "--image", name, "--contents", "--json", status=status)

    return check


@pytest.mark.parametrize(
    ("packages", "code"),
    [
        ([TOOL], "image-deb-missing"),
        ([TOOL, "libtool1=1.1"], "image-deb-differs"),
        ([TOOL, LIBTOOL, "vim=9"], "image-deb-extra"),
        ([TOOL, deb("libtool1=1.0", files={f"{LIB}/libtool.so.1": b"rebuilt"})], "image-deb-contents"),
    ],
)
def test_an_image_with_other_debs_fails(image, packages, code):
    assert image(packages, status=1).codes("error") == [code]


def test_a_deb_that_was_only_unpacked_is_missing(image):
    status = with_debs(LIBC, TOOL, LIBTOOL)["var/lib/dpkg/status"].replace(b"ok installed", b"ok unpacked", 2)
    assert image(files={"var/lib/dpkg/status": status}, status=1).codes("error") == ["image-deb-missing"] * 2


def test_changed_and_deleted_files_are_named(image):
    files = {"usr/bin/tool": b"2", "usr/share/.wh.doc": b""}
    details = image(files=files, status=1).finding("image-deb-contents")["details"]
    assert details == ["/usr/bin/tool differs", "/usr/share/doc/tool/README is missing"]


def test_a_deleted_or_redirected_link_is_named(debs, project):
    links = {f"{LIB}/{name}": "liba.so.1.2" for name in ("liba.so", "liba.so.1", "libalias.so", "libold.so")}
    package = deb("liba=1", files={f"{LIB}/liba.so.1.2": b"1"}, symlinks=links | {"/usr/doc": "share/doc"})
    debs.repo.add(package)
    debs.lock("liba")
    changes = {f"{LIB[1:]}/.wh.liba.so.1": b"", f"{LIB[1:]}/liba.so": Link("libc.so.6")}
    harmless = {f"{LIB[1:]}/libalias.so": Link(f"{LIB}/liba.so.1.2")}
    name = saved(project, "image", with_debs(LIBC, package), changes | harmless)
    result = project.run("verify", "r", "--image", name, "--contents", "--json", status=1)
    details = result.finding("image-deb-contents")["details"]
    assert details == [f"{LIB}/liba.so differs", f"{LIB}/liba.so.1 is missing"]


def test_a_file_must_keep_its_execute_bit_unless_dpkg_was_told_otherwise(image):
    files = {"usr/bin/tool": Text(b"1")}
    details = image(files=files, status=1).finding("image-deb-contents")["details"]
    assert details == ["/usr/bin/tool is not executable"]
    image(files=files | {"var/lib/dpkg/statoverride": b"root root 644 /usr/bin/tool\n"})


@pytest.fixture
def with_alternative(tmp_path):
    """The layer that the real update-alternatives makes. The target of `late` comes after it has run."""
    root, manual = tmp_path / "root", "usr/share/man/t.1"
    unpack(
        {"usr/bin/tool": b"1", "usr/share/doc/tool/README": b"1", "opt/t.1": b"", "usr/share/man/x": b""},
        root,
    )
    arguments = f"""--install /usr/bin/t t /usr/bin/tool 1 --slave /usr/bin/u u /usr/share/doc/tool/README
        --slave /{manual} t.1 /opt/t.1 --slave /usr/bin/late late /opt/late"""
    run(program("update-alternatives"), "--root", root, *arguments.split())
    paths = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {"opt/late": b""} | {
        str(path.relative_to(root)): Link(str(path.readlink())) if path.is_symlink() else path.read_bytes()
        for path in paths
    }


@pytest.mark.parametrize(
    ("deleted", "details"),
    [
        (["usr/bin/t"], ["/usr/bin/t is missing"]),
        (["etc/alternatives/t"], ["/usr/bin/t leads nowhere"]),
        (["etc/alternatives/u"], ["/usr/bin/u leads nowhere"]),
        (["usr/bin/u", "etc/alternatives/u"], ["/usr/bin/u is missing"]),
    ],
)
def test_a_deleted_link_of_an_alternative_is_named(image, with_alternative, deleted, details):
    files = {path: content for path, content in with_alternative.items() if path not in deleted}
    assert image(files=files, status=1).finding("image-deb-contents")["details"] == details


def test_an_alternative_may_be_redirected_or_lose_its_manual(image, with_alternative):
    image(files=with_alternative)
    del with_alternative["usr/share/man/t.1"]
    image(files=with_alternative | {"usr/bin/t": Link("/opt/late"), "var/lib/dpkg/alternatives/cut": b"auto"})


def test_what_dpkg_was_told_to_do_is_no_difference(image):
    files = {
        "etc/tool": b"edited",
        "usr/share/.wh.doc": b"",
        "etc/dpkg/dpkg.cfg.d/docker": b"path-exclude /usr/share/doc/*\n",
        "var/lib/dpkg/diversions": b"/usr/bin/tool\n/usr/bin/tool.real\n:\n",
        "usr/bin/tool": b"a wrapper",
        "usr/bin/tool.real": b"1",
    }
    assert image([TOOL, LIBTOOL, "cudalock-provided:all=1"], files).codes("error", "warning") == []


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("apt-get update && apt-get clean", ""),
        ("apt-get install -y tool", "unlocked-install"),
        ("apt-get install -y tool=1:1.0-1", "unhashed-install"),
        ("apt-get -y dist-upgrade", "unlocked-upgrade"),
        ("apt-get purge -y 'libtool*'", "unlocked-removal"),
        ("dpkg -i /a.deb", "unlockable-install"),
    ],
)
def test_apt_lines_beside_the_lock(image, project, line, code):
    (project.folder / "Dockerfile").write_text(f"FROM scratch\nRUN {line}\n")
    result = project.run("verify", "r", "--dockerfile", "Dockerfile", "--json", status=int(bool(code)))
    assert result.codes("error") == [code] * bool(code)


def test_diff_compares_a_lock_with_an_image(image, project):
    def changes(*packages):
        name = saved(project, "other", with_debs(LIBC, *packages))
        found = project.run("diff", "r", name, "--json", status=None).json["changes"]
        return [(change["kind"], change["name"], change["action"]) for change in found]

    assert changes(TOOL, LIBTOOL, "cudalock-provided:all=1") == []
    rebuilt = deb("libtool1=1.0", files={f"{LIB}/libtool.so.1": b"rebuilt"})
    assert changes("tool=1:1.0~rc1-1", rebuilt) == [
        ("deb", "libtool1", "rebuilt"),
        ("deb", "tool", "downgraded"),
    ]


def test_an_image_is_imported_with_its_versions_and_its_sources(project, apt_repo, server):
    upgraded = deb("libc6=2.39.1", libraries=["libc.so.6"])
    apt_repo.add(TOOL, LIBTOOL, upgraded, "libc6=2.39.2", "tool=1:2.0-1", "libtool1=2.0")
    ppa = AptRepo(server, "ppa", suites=("noble",))
    (server.root / "key").write_text('"' + ppa.key.public.replace("\n", "\\n") + '"')
    ppa.add("python3.13=3.13.1-1")
    url = "https://ppa.launchpadcontent.net/deadsnakes/ppa/ubuntu"
    below = deb_base(LIBC, repos=[apt_repo])
    top = with_debs(upgraded, TOOL, LIBTOOL, "python3.13=3.13.1-1", automatic=["libtool1"])
    name = saved(project, "image", below, top | ppa.sources("deadsnakes", url=url))
    result = project.run("init", "r", "--from", name, "--base", saved(project, "base", below), "--json")
    manifest = tomllib.loads(result.json["manifest"])
    assert manifest["target"]["distro"] == "ubuntu-24.04" and result.codes("warning") == []
    assert manifest["stages"]["base"]["debs"] == ["python3.13", "tool"]
    key = "https://api.launchpad.net/devel/~deadsnakes/+archive/ubuntu/ppa"
    mirrors = ("--mirror", f"{url}={ppa.url}", "--mirror", f"{key}={server.url}/key")
    assert "the very build of 3" in project.resolve("--json", *mirrors).finding("image-compared")["message"]
    locked = [one.nevra.spec for one in project.stage().debs]
    assert locked == ["libc6=2.39.1", "libtool1=1.0", "python3.13=3.13.1-1", "tool=1:1.0-1"]
    project.run("verify", "r", "--image", name, "--contents", *mirrors)


def test_an_imported_deb_that_left_the_pool_is_an_error(project, apt_repo):
    apt_repo.add("a=2")
    below = deb_base(LIBC, repos=[apt_repo])
    name = saved(project, "image", below, with_debs(LIBC, "a=1"))
    project.run("init", "r", "--from", name, "--base", saved(project, "base", below))
    differs, unfound = project.resolve("--json", status=1).json["findings"]
    assert differs["details"] == ["a:amd64=1 -> 2"] and "target.as-of" in unfound["details"][0]
