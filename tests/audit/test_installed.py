"""`audit` of what is installed: images and roots on a real Debian, and Python environments."""

import os
import sys
import tarfile
import venv
from functools import cache

import pytest

from cudalock.demo.fat_binaries import fat_binary
from support.binaries import gcc, library, module
from support.builders import BASE_FILES, BuildKit
from support.images import Link, write_layout
from support.installed import SITE, VENV, conda_package, debs, installed_wheel, unpack
from support.installing import PYTHON
from support.judges import lacking, need_root, program, run

LIB = "usr/lib/x86_64-linux-gnu"
LOADER = "lib64/ld-linux-x86-64.so.2"
PATH = "PATH=/opt/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin"


@cache
def debian_files():
    """The real base's C library and Python, which is all that most tests need."""
    if not BASE_FILES.exists():
        lacking("the base image with dnf")
    names = ("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libz.so.1", "libexpat.so.1")
    paths = [*(f"{LIB}/{name}" for name in names), "usr/bin/python3.11", "usr/lib/os-release"]
    with tarfile.open(BASE_FILES) as base:
        files = {path: base.extractfile(f"./{path}").read() for path in paths}
    links = {"usr/bin/python3": "python3.11", "lib": "usr/lib", LOADER: f"/{LIB}/ld-linux-x86-64.so.2"}
    return files | {path: Link(target) for path, target in links.items()}


@pytest.fixture
def audit(project):
    def write_and_audit(layer, *options, status=0, env=()):
        write_layout(project.folder / "image", [debian_files(), layer], env=[PATH, *env], compression="")
        return project.run("audit", "oci:image", "--json", *options, status=status)

    return write_and_audit


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A program, the library that it needs, and a build of that without its function."""
    folder = tmp_path_factory.mktemp("built")
    new = gcc(folder / "libfoo.so.1", "int foo(void) { return 0; }", "-Wl,-soname,libfoo.so.1")
    old = gcc(folder / "old.so", "int bar(void) { return 0; }", "-Wl,-soname,libfoo.so.1")
    tool = gcc(folder / "tool", "int foo(void); int main(void) { return foo(); }", new, shared=False)
    return {"tool": tool.read_bytes(), "new": new.read_bytes(), "old": old.read_bytes()}


def errors(result):
    return [
        f"{one['code']}: {one['message']}" for one in result.json["findings"] if one["severity"] != "note"
    ]


def kernels(name, entries, **more):
    return library(name, fat_binaries=[fat_binary(entries)], **more)


def test_an_unpacked_debian_passes_on_one_screen_and_fails_where_its_loader_does(project, tmp_path):
    need_root()
    debian_files()
    (root := tmp_path / "root").mkdir()
    run("tar", "-C", root, "-xf", BASE_FILES, "--exclude=./dev/*")
    result = project.run("audit", root, "--strict")
    assert len((result.out + result.err).splitlines()) < 10
    assert "debian-" in result.out

    for name, command in (("libtinfo.so.6", "bash"), ("libcurl.so.4", "curl")):
        # The first loses only its symbolic link, and the second only its file.
        path = root / LIB / name
        (path if command == "bash" else path.resolve()).unlink()
        assert name in run(program("chroot"), root, command, "--version", status=127).stderr
        assert any(name in line for line in errors(project.run("audit", root, "--json", status=1)))


def test_a_program_that_nothing_owns_must_find_its_libraries_and_symbols(audit, built):
    tool = {"usr/local/bin/tool": built["tool"]}
    assert errors(audit(tool, status=1)) == [
        "missing-library: /usr/local/bin needs libfoo.so.1, which nothing supplies"
    ]
    audit(tool | {f"{LIB}/libfoo.so.1": built["new"]}, "--strict")
    assert errors(audit(tool | {f"{LIB}/libfoo.so.1": built["old"]}, status=1)) == [
        f"missing-symbol: /{LIB}/libfoo.so.1 lacks 1 symbol needed by /usr/local/bin/tool"
    ]
    assert audit({"srv/unused/tool": built["tool"]}, "--strict").codes() == ["optional-library"]


def test_the_images_own_loader_paths_and_alternatives_apply(audit, built):
    layer = {"usr/local/bin/tool": built["tool"], "opt/foo/libfoo.so.1": built["new"]}
    assert "off its search path" in errors(audit(layer, status=1))[0]
    audit(layer, env=["LD_LIBRARY_PATH=/nowhere:/opt/foo"])
    listed = {"etc/ld.so.conf": b"include ld.so.conf.d/*.conf\n", "etc/ld.so.conf.d/a.conf": b"/opt/foo/\n"}
    for_gpus = ["NVIDIA_VISIBLE_DEVICES=all"]
    audit(layer | listed, env=for_gpus)
    audit(layer | listed, status=1)  # nothing has made a cache of it, or will
    audit(layer | listed | {"etc/ld.so.conf": b""}, env=for_gpus, status=1)
    choice = {f"{LIB}/libfoo.so.1": Link("/etc/alternatives/foo")}
    audit(layer | choice | {"etc/alternatives/foo": Link("/opt/foo/libfoo.so.1")})
    audit(layer | choice, status=1)


def test_a_packages_program_may_lack_what_is_only_recommended(audit, built):
    tool = {"Package": "tool", "files": {"usr/bin/tool": built["tool"]}}
    audit(debs(tool | {"Recommends": "libfoo1"}), "--strict")
    assert errors(audit(debs(tool | {"Depends": "libfoo1 (>= 1)"}), status=1)) == [
        "missing-library: tool 1 needs libfoo.so.1, which nothing supplies"
    ]


def test_a_deleted_library_fails_the_programs_that_need_its_soname(audit, built):
    files = {f"{LIB}/libfoo.so.1.2": built["new"], f"{LIB}/libfoo.so.1": Link("libfoo.so.1.2")}
    layer = debs(
        {"Package": "libfoo1", "files": files}, {"Package": "tool", "files": {"usr/bin/tool": built["tool"]}}
    )
    for path in files:
        result = audit({name: data for name, data in layer.items() if name != path}, status=1)
        assert errors(result) == ["missing-library: tool 1 needs libfoo.so.1, which was deleted"]


def test_a_library_that_is_only_opened_by_name_fails_if_it_is_half_deleted(audit):
    files = {
        f"{LIB}/libcurand.so.10.3": library("libcurand.so.10"),
        f"{LIB}/libcurand.so.10": Link("libcurand.so.10.3"),
    }
    layer = debs({"Package": "libcurand10", "files": files})
    del layer[f"{LIB}/libcurand.so.10.3"]
    assert audit(layer, status=1).codes("error") == ["deleted-library"]
    allowed = audit(layer, "--allow", "deleted-library:libcurand*").finding("deleted-library")
    assert allowed["message"].endswith("which --allow allows")
    del layer[f"{LIB}/libcurand.so.10"]
    assert audit(layer).codes("note") == ["deleted-library"]


def test_without_its_c_library_nothing_is_assumed(audit):
    assert "libc.so.6" in errors(audit({f"{LIB}/.wh.libc.so.6": b""}, status=1))[0]


def test_the_table_has_a_row_for_each_package_of_any_kind(audit):
    layer = (
        VENV
        | installed_wheel("a", {"a/liba.so": kernels("liba.so", "80 90")})
        | debs({"Package": "libb1", "files": {f"{LIB}/libb.so.1": kernels("libb.so.1", "80 100")}})
        | conda_package("c", {"lib/libc1.so": kernels("libc1.so", "90 100")})
        | {
            "srv/d/libd.so": kernels("libd.so", "80 80:8.0"),
            "root/.cache/x/libe.so": kernels("libe.so", "80"),
        }
    )
    result = audit(layer, "--gpu", "B200", status=1)
    assert [row["name"] for row in result.json["gpu_code"][0]["packages"]] == ["/srv/d", "a", "c", "libb1"]
    assert errors(result) == ["no-gpu-code: a 1.0 has no code for B200 (sm_100)"]
    audit(layer, "--gpu", "B200", "--allow", "no-gpu-code:a", "--strict")


def test_an_image_without_gpu_code_is_not_fine_for_a_gpu(audit):
    assert audit(VENV | installed_wheel("torch"), "--gpu", "B200", status=1).codes("error") == ["no-gpu-code"]


def test_a_release_gives_its_gpus_and_its_allow_list(audit, project):
    layer = VENV | installed_wheel("a", {"a/liba.so": kernels("liba.so", "80 90")})
    project.manifest('[target]\ngpus = ["B200"]\n[stages.s]').resolve()
    assert audit(layer, "--release", "r", status=1).codes("error") == ["no-gpu-code"]
    project.manifest('[target]\ngpus = ["B200"]\n[stages.s]\nallow = ["no-gpu-code:a"]').resolve()
    audit(layer, "--release", "r", "--strict")


def test_each_python_has_only_its_own_wheels(audit):
    needs = installed_wheel("a", {"a/m.so": module(["libb.so"])})
    supplies = {"b/libb.so": library("libb.so")}
    audit(VENV | needs | installed_wheel("b", supplies))
    elsewhere = installed_wheel("b", supplies, site="usr/local/lib/python3.11/dist-packages")
    assert audit(VENV | needs | elsewhere, status=1).codes("error") == ["missing-library"]


def test_a_wheel_in_conda_finds_condas_libraries_through_the_interpreter(audit, tmp_path):
    flags = ("-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib",)
    python = gcc(tmp_path / "python", "int main(void) {}", *flags, shared=False).read_bytes()
    layer = conda_package("python", {"bin/python3.11": python})
    layer |= installed_wheel(
        "a", {"a/m.so": module(["libgomp.so.1"])}, site="opt/conda/lib/python3.11/site-packages"
    )
    audit(layer, status=1)
    audit(layer | conda_package("libgomp", {"lib/libgomp.so.1": library("libgomp.so.1")}), "--strict")


def test_a_venv_that_was_copied_without_its_python_fails(audit):
    layer = (
        VENV | installed_wheel("a") | {"opt/venv/bin/python": Link("/root/.local/share/uv/bin/python3.11")}
    )
    assert audit(layer, status=1).codes("error") == ["no-interpreter"]


def test_a_venv_whose_link_leads_to_another_python_version_fails(audit):
    other = {
        "usr/bin/python3.12": debian_files()["usr/bin/python3.11"],
        "usr/bin/python3": Link("python3.12"),
    }
    layer = VENV | installed_wheel("a") | other | {"opt/venv/bin/python": Link("/usr/bin/python3")}
    assert errors(audit(layer, status=1)) == [
        "no-interpreter: the venv /opt/venv links to /usr/bin/python3.12, "
        "but its packages are for Python 3.11"
    ]
    audit(layer | installed_wheel("a", site=SITE.replace("3.11", "3.12")))


def for_aarch64(elf):
    return elf[:18] + (183).to_bytes(2, "little") + elf[20:]


def test_code_for_another_machine_fails_where_it_would_be_run(audit, built):
    tool = for_aarch64(built["tool"])
    assert audit({"usr/local/bin/tool": tool}, status=1).codes("error") == ["wrong-architecture"]
    audit({"opt/targets/arm/tool": tool}, "--strict")
    layer = VENV | installed_wheel("a", {"a/m.so": for_aarch64(module())})
    assert errors(audit(layer, status=1)) == ["wrong-architecture: a 1.0 has 1 file that can't run on x86_64"]
    audit(VENV | installed_wheel("a", {"a/arm/m.so": for_aarch64(module()), "a/m.so": module()}), "--strict")


def test_an_image_with_the_wrong_platform_fails(project):
    write_layout(project.folder / "image", {"aarch64": [debian_files()]}, compression="")
    assert errors(project.run("audit", "oci:image", "--arch", "aarch64", "--json", status=1)) == [
        "wrong-architecture: it is for aarch64, but its code is for x86_64"
    ]


def test_a_record_whose_modules_were_deleted_meets_no_requirement(audit):
    layer = VENV | installed_wheel("a", requires=["b"]) | installed_wheel("b", {"b/__init__.py": b"#"})
    del layer[f"{SITE}/b/__init__.py"]
    assert errors(audit(layer, status=1)) == [
        "unmet-requirement: a 1.0 requires b, and its modules were deleted"
    ]
    audit(layer | {f"{SITE}/b/__init__.pyc": b""}, "--strict")


def test_bytecode_clashes_only_where_it_has_no_source(audit):
    def sharing(path):
        a, b = ({f"{n}/__init__.py": b"", "shared.py": b"", path: n.encode()} for n in "ab")
        return VENV | installed_wheel("a", a) | installed_wheel("b", b)

    assert "path-clash" not in audit(sharing("__pycache__/shared.cpython-311.pyc")).codes()
    assert "path-clash" in audit(sharing("a/closed.pyc"), status=1).codes("error")


def test_of_two_records_the_one_that_fits_the_files_counts(audit):
    user = VENV | installed_wheel("a", requires=["b>=2"])
    old, new = installed_wheel("b", {"b.py": b"#"}), installed_wheel("b", {"b.py": b"##"}, version="2.0")
    audit(user | old | new, "--strict")
    assert audit(user | new | old, status=1).codes("error") == ["unmet-requirement"]


@pytest.fixture
def after_ldconfig(tmp_path_factory):
    """The layer with an ld.so.conf, and the cache that the real ldconfig makes of it."""

    def with_cache(layer, form="new"):
        need_root()
        layer = layer | {"etc/ld.so.conf": b"/usr/local/lib\n/opt/lib\n"}
        root = unpack(layer, tmp_path_factory.mktemp("root"))
        run(program("/sbin/ldconfig"), "-r", root, "-c", form)
        return layer | {"etc/ld.so.cache": (root / "etc/ld.so.cache").read_bytes()}

    return with_cache


@pytest.mark.parametrize("form", ["new", "compat"])
def test_a_library_that_ldconfig_has_not_seen_counts_only_under_nvidias_runtime(
    audit, built, after_ldconfig, form
):
    before = after_ldconfig({"usr/local/lib/libbar.so.1": library("libbar.so.1")}, form)
    layer = before | {"usr/local/bin/tool": built["tool"], "usr/local/lib/libfoo.so.1": built["new"]}
    hint = audit(layer, status=1).finding("missing-library")["hint"]
    assert hint.startswith("/etc/ld.so.cache doesn't list /usr/local/lib/libfoo.so.1: run ldconfig")
    audit(layer, env=["NVIDIA_VISIBLE_DEVICES=all"])
    audit(after_ldconfig(layer, form), "--strict")


def test_a_wheel_misses_a_library_that_ldconfig_has_not_seen(audit, after_ldconfig):
    layer = VENV | installed_wheel("a", {"a/m.so": module(["libb.so"])})
    copied = {"opt/lib/libb.so": library("libb.so")}
    result = audit(layer | after_ldconfig({}) | copied, status=1)
    assert "doesn't list /opt/lib/libb.so" in result.finding("missing-library")["hint"]
    audit(layer | after_ldconfig(copied), "--strict")


def test_a_debs_program_misses_a_library_that_ldconfig_has_not_seen(audit, built, after_ldconfig):
    files = {"usr/bin/tool": built["tool"], "opt/lib/libfoo.so.1": built["new"]}
    layer = after_ldconfig({}) | debs({"Package": "tool", "files": files})
    assert audit(layer, status=1).codes("error") == ["missing-library"]


def test_the_cached_copy_wins_over_a_later_one_in_an_earlier_folder(audit, built, after_ldconfig):
    layer = after_ldconfig({"opt/lib/libfoo.so.1": built["old"]})
    layer |= {"usr/local/bin/tool": built["tool"], "usr/local/lib/libfoo.so.1": built["new"]}
    assert audit(layer, status=1).codes("error") == ["missing-symbol"]


@pytest.mark.parametrize(("folder", "status"), [(LIB, 0), ("usr/lib", 0), ("usr/lib64", 1)])
def test_the_loaders_own_folders_need_no_ldconfig(audit, built, after_ldconfig, folder, status):
    layer = after_ldconfig({}) | {"usr/local/bin/tool": built["tool"], f"{folder}/libfoo.so.1": built["new"]}
    audit(layer, status=status)


@pytest.mark.parametrize("kept", [0, 30, 50])
def test_a_cache_that_is_cut_off_lists_nothing(audit, built, after_ldconfig, kept):
    layer = after_ldconfig({"usr/local/bin/tool": built["tool"], "opt/lib/libfoo.so.1": built["new"]})
    layer["etc/ld.so.cache"] = layer["etc/ld.so.cache"][:kept]
    assert audit(layer, status=1).codes("error") == ["missing-library"]


@pytest.mark.parametrize("owner", ["nothing", "a deb", "a wheel"])
def test_a_program_fails_without_its_loader(audit, tmp_path, owner):
    loader = "opt/glibc/ld.so"
    tool = gcc(tmp_path / "tool", "int main(void) {}", f"-Wl,-I/{loader}", shared=False).read_bytes()
    layer = {
        "nothing": {"usr/bin/tool": tool},
        "a deb": debs({"Package": "tool", "files": {"usr/bin/tool": tool}}),
        "a wheel": VENV | installed_wheel("tool", {"tool/bin/tool": tool}),
    }[owner]
    result = audit(layer, status=1)
    assert result.codes("error") == ["missing-library"]
    assert f"needs /{loader}, which nothing supplies" in errors(result)[0]
    assert "can't start without its loader" in result.finding("missing-library")["hint"]
    audit(layer | {loader: Link(f"/{LOADER}")}, "--strict")


def test_a_program_that_nothing_starts_may_lack_its_loader(audit, tmp_path):
    tool = gcc(tmp_path / "tool", "int main(void) {}", "-Wl,-I/lib/ld-musl-x86_64.so.1", shared=False)
    assert audit({"srv/builds/tool": tool.read_bytes()}, "--strict").codes("note") == ["optional-library"]


def test_a_venv_that_shares_the_distributions_packages_is_not_blamed_for_them(project):
    options = ("--without-pip", "--system-site-packages")
    run(program("/usr/bin/python3"), "-m", "venv", *options, project.folder / "v")
    site = next(project.folder.glob("v/lib/*/site-packages")).relative_to(project.folder)
    unpack(installed_wheel("a", site=site), project.folder)
    assert project.run("audit", "v").out.startswith("v: ")


@pytest.mark.parametrize(
    ("requirement", "severity", "words"),
    [
        ("b>=2", "error", "a 1.0 requires b>=2, and 1.0 is installed"),
        ("c", "error", "a 1.0 requires c, and it is not installed"),
        ("B[more]", "error", "b 1.0 requires d, and it is not installed"),
        ("nvidia-nccl-cu13", "note", "a 1.0 requires nvidia-nccl-cu13, and it is not installed"),
        ("c; python_version < '3.11'", "", ""),
        ("c; extra == 'x'", "", ""),
    ],
)
def test_unmet_requirements_are_reported(audit, requirement, severity, words):
    layer = (
        VENV
        | installed_wheel("a", requires=[requirement])
        | installed_wheel("b", requires=["d; extra == 'more'"])
    )
    found = audit(layer, status=int(severity == "error")).json["findings"]
    assert [(one["severity"], one["message"]) for one in found] == [(severity, words)] * bool(words)


@pytest.fixture
def make_venv(project):
    def make(layer):
        unpack(VENV | layer, project.folder)
        return "opt/venv"

    return make


def test_a_venv_fails_if_a_library_was_deleted_or_a_symbol_is_missing(project, make_venv):
    blas = "numpy.libs/libopenblas.so"
    files = {
        "numpy/core.so": module(["libopenblas.so"], rpath="$ORIGIN/../numpy.libs"),
        blas: library("libopenblas.so"),
    }
    path = make_venv(installed_wheel("numpy", files))
    project.run("audit", path, "--strict")
    (project.folder / SITE / blas).unlink()
    result = project.run("audit", path, "--json", status=1)
    assert errors(result) == ["missing-library: numpy 1.0 needs libopenblas.so, which nothing supplies"]
    assert result.finding("missing-library")["hint"] == "it was deleted: install numpy 1.0 again"

    (project.folder / SITE / blas).write_bytes(files[blas])
    torch = installed_wheel(
        "torch", {"torch/lib/libtorch.so": library("libtorch.so", exports=["_ZN5torch3newEv"])}
    )
    text = installed_wheel("torchtext", {"torchtext/m.so": module(["libtorch.so"], ["_ZN5torch3oldEv"])})
    unpack(torch | text, project.folder)
    assert project.run("audit", path, "--json", status=1).codes("error") == ["missing-symbol"]


def test_a_venv_has_a_row_for_each_package_and_fails_on_a_gpu_that_one_lacks(project, make_venv):
    layer = installed_wheel("torch", {"torch/lib/libtorch_cuda.so": kernels("libtorch_cuda.so", "80 90")})
    layer |= installed_wheel("old", {"old/libold.so": kernels("libold.so", "70 80")})
    result = project.run("audit", make_venv(layer), "--gpu", "V100", "--json", status=1)
    assert [row["name"] for row in result.json["gpu_code"][0]["packages"]] == ["old", "torch"]
    assert errors(result) == ["no-gpu-code: torch 1.0 has no code for V100 (sm_70)"]


@pytest.mark.skipif(sys.platform != "linux", reason="the host's loader is modelled")
def test_a_venv_takes_this_machines_libraries_unless_it_has_a_target(project, make_venv, built, monkeypatch):
    path = make_venv(installed_wheel("a", {"a/m.so": module(["libfoo.so.1"], ["foo"])}))
    project.run("audit", path, status=1)
    host = unpack({"new/libfoo.so.1": built["new"], "old/libfoo.so.1": built["old"]}, project.folder / "host")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(host / "new"))
    project.run("audit", path, "--strict")
    project.run("audit", path, "--target", "rocky-9", status=1)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(host / "old"))
    assert project.run("audit", path, "--json", status=1).codes("error") == ["missing-symbol"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["oci:image", "oci:image"], "audit it by itself"),
        (["oci:nowhere"], "not an OCI layout"),
        (["oci:image", "--arch", "aarch64"], "is for x86_64, not aarch64"),
        (["oci:image", "--allow", "missing-library"], "CODE:PACKAGE"),
        (["oci:image", "--allow", "bad-image:x"], "not a finding that can be allowed"),
        (["image", "--imports"], "needs an image, a root or a venv"),
        (["docker-daemon:--help"], "not an image's name"),
    ],
)
def test_bad_usage_is_explained(project, arguments, words):
    write_layout(project.folder / "image", [{"a": b""}])
    assert words in project.run("audit", *arguments, status=2).err


def test_an_image_with_nothing_to_check_does_not_pass(project):
    write_layout(project.folder / "image", [{"a": b""}])
    assert project.run("audit", "oci:image", "--json", status=1).codes() == ["nothing-to-audit"]


def test_a_local_store_needs_docker_or_podman(project, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    assert "neither answers" in project.run("audit", "docker-daemon:app", status=3).err


@pytest.mark.parametrize("builder", [BuildKit], indirect=True)
def test_an_image_in_dockers_store_is_audited(project, builder, monkeypatch):
    unpack(debian_files() | VENV | installed_wheel("a", requires=["b"]), project.folder / "root")
    (project.folder / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
    builder.build(project.folder, "audited")
    monkeypatch.setenv("PATH", f"{builder.on_path(project.folder / 'bin')}:{os.environ['PATH']}")
    result = project.run("audit", "docker-daemon:audited", "--json", status=1)
    assert result.codes("error") == ["unmet-requirement"]
    assert "not in the local store" in project.run("audit", "docker-daemon:absent", status=2).err


SHOWS_NETWORK = b"""
import socket
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
"""
IMPORTABLE = installed_wheel("good", {"good/__init__.py": SHOWS_NETWORK})
BROKEN = installed_wheel("bad", {"bad/__init__.py": b"from good import gone"})


def test_a_venvs_code_runs_only_with_imports(project):
    need_root()
    venv.create(project.folder / "opt/venv", symlinks=True)
    site = f"opt/venv/lib/python{PYTHON}/site-packages"
    marker = project.folder / "ran"
    layer = {path.replace(SITE, site): data for path, data in (IMPORTABLE | BROKEN).items()}
    unpack(layer | {f"{site}/a.pth": f"import os; open('{marker}', 'w')".encode()}, project.folder)
    project.run("audit", "opt/venv", "--strict")
    assert not marker.exists()
    result = project.run("audit", "opt/venv", "--imports", "--json", status=1)
    assert errors(result) == [
        "import-fails: `import bad` fails: bad 1.0 needs good.gone, which good 1.0 lacks"
    ]
    assert marker.exists()
    project.run("audit", "opt/venv", "--imports", "--allow", "import-fails:bad")


def test_imports_that_cannot_be_run_are_no_pass(audit, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    assert audit(VENV | IMPORTABLE, "--imports", status=3).codes() == ["missing-program"]


@pytest.mark.parametrize("builder", [BuildKit], indirect=True)
@pytest.mark.parametrize("name", ["oci:image", pytest.param("root", marks=pytest.mark.large)])
def test_an_images_imports_run_in_a_container_that_leaves_nothing(project, builder, monkeypatch, name):
    layer = VENV | IMPORTABLE | BROKEN
    if name == "root":
        run("tar", "-C", unpack(layer, project.folder / "root"), "-xf", BASE_FILES, "--exclude=./dev/*")
    else:
        write_layout(project.folder / "image", [BASE_FILES.read_bytes(), layer], compression="")
    monkeypatch.setenv("PATH", f"{builder.on_path(project.folder / 'bin')}:{os.environ['PATH']}")
    before = builder("images", "--all", "--quiet").stdout
    result = project.run("audit", name, "--imports", "--json", status=1)
    assert [one["package"] for one in result.json["findings"] if one["severity"] == "error"] == ["bad"]
    assert builder("images", "--all", "--quiet").stdout == before
