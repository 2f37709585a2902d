"""The script's last step imports the stage's modules. Real Python judges stand-in wheels."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import uv

from cudalock.installer.python.import_program import import_program
from support.binaries import gcc
from support.installing import PYTHON, TARGET, new_python
from support.judges import JUDGES, lacking, run
from support.manifests import stage
from support.repos import wheel

BROKEN = "raise RuntimeError('imported')"


def package(name, code="", version="1.0", requires=(), files=None):
    files = files or {f"{name}/__init__.py": code}
    content = {path: text if isinstance(text, bytes) else text.encode() for path, text in files.items()}
    return wheel(name, version, requires=list(requires), files=content)


class Build:
    """Locks wheels, and runs a stage's script on a venv that uv fills."""

    def __init__(self, project, index, folder):
        self.project, self.index, self.folder = project, index, folder
        self.python, self.site = (
            new_python(folder / "venv"),
            folder / f"venv/lib/python{PYTHON}/site-packages",
        )
        (self.site / "pip").unlink()
        for name in ("home", "scratch", "start"):
            (folder / name).mkdir()

    def lock(self, *wheels, stages=(), **keys):
        keys.setdefault("wheels", [one.name for one in wheels])
        self.project.manifest(TARGET, self.index.add(*wheels).toml(), *(stages or [stage(**keys)])).resolve()
        return self

    def run(self, *arguments, status=0, **variables):
        self.project.run("emit", "script", "r", "-o", self.folder / "install.sh", *arguments)
        variables.update(
            CUDALOCK_PYTHON=self.python, HOME=self.folder / "home", TMPDIR=self.folder / "scratch"
        )
        variables["PATH"] = f"{Path(uv.find_uv_bin()).parent}:{os.environ['PATH']}"
        variables = {name: str(value) for name, value in variables.items()}
        done = run("sh", self.folder / "install.sh", env=variables, status=status, cwd=self.folder / "start")
        assert not list((self.folder / "scratch").iterdir())
        return done.stderr.partition("as locked\n")[2]


@pytest.fixture
def build(project, index, tmp_path):
    return Build(project, index, tmp_path)


@pytest.mark.slow
def test_a_name_that_a_dependency_has_dropped_is_one_error_with_both_packages(build):
    hub = package("hub", "", "2.0")
    users = [package(name, "from hub import download", requires=["hub"]) for name in ("painter", "writer")]
    told = build.lock(hub, *users, wheels=["painter", "writer"]).run(status=1)
    assert told.splitlines() == [
        "cudalock: error: `import painter`, `import writer` fail: "
        "painter 1.0 needs hub.download, which hub 2.0 lacks [import-fails]",
        "  painter/__init__.py:1: ImportError: cannot import name 'download' from 'hub' (hub/__init__.py)",
        "  writer/__init__.py:1: ImportError: cannot import name 'download' from 'hub' (hub/__init__.py)",
        "  hint: set `as-of` in [target] to a day soon after painter 1.0 came out, "
        "or pin another version of it or of hub",
        '  hint: if that import doesn\'t matter: allow = ["import-fails:painter", "import-fails:writer"]',
    ]
    allow = json.loads(told.rpartition("allow = ")[2])
    assert "which the manifest allows" in build.lock(wheels=["painter", "writer"], allow=allow).run()
    build.lock(package("hub", "download = 1"), wheels=["painter", "writer"], constraints="hub<2")
    assert build.run() == "cudalock: imported painter, writer\n"


def test_each_kind_of_failure_names_its_cause_and_the_rest_is_still_checked(build):
    wrapped = (
        "try:\n    import base.gone\nexcept ImportError as error:\n    raise RuntimeError('no') from error"
    )
    told = build.lock(
        package("base", "def old(): raise TypeError('generate it again')", "7"),
        package("other", "def old(): raise TypeError('generate it again')", "8"),
        package("calls", "import other; other.old()"),
        package("crashes", "import ctypes; ctypes.string_at(0)"),
        package("exits", "import os; os._exit(0)"),
        package("hangs", "import time; time.sleep(600)"),
        package("links", "import ctypes; ctypes.CDLL('libgone.so.1')"),
        package("undeclared", "import yaml"),
        package("wraps", wrapped),
    ).run(status=1, CUDALOCK_IMPORT_TIMEOUT=3)
    assert re.findall(r"error: `import (\w+)` fails: (.*) \[", told) == [
        ("calls", "calls 1.0 doesn't work with other 8"),
        ("crashes", "Python was ended by SIGSEGV, in crashes 1.0"),
        ("exits", "Python ended with status 0, in exits 1.0"),
        ("hangs", "it had not ended after 3 s, in hangs 1.0"),
        ("links", "links 1.0 needs libgone.so.1, which the image lacks"),
        ("undeclared", "undeclared 1.0 needs the module yaml, which no installed package has"),
        ("wraps", "wraps 1.0 needs base.gone, which base 7 lacks"),
    ]
    assert "Traceback" not in told


def test_the_modules_are_those_that_a_user_would_import(build):
    strays = dict.fromkeys(["tests/__init__.py", "examples/__init__.py", "docs/conf.py", "setup.py"], BROKEN)
    told = build.lock(
        package(
            "scikit-thing", files={"skthing/__init__.py": "", "single.py": "", "_own.py": BROKEN} | strays
        ),
        package("named-gpu", files={"named/__init__.py": "", "helper.py": BROKEN}),
        package("protobuf", files={"google/protobuf/__init__.py": ""}),
        package("nvidia-dali-cuda130", files={"nvidia/__init__.py": "", "nvidia/dali/__init__.py": ""}),
        package("data-only", files={"nvidia/data/table.txt": ""}),
        package("meta", requires=["core"], files={"meta.txt": ""}),
        package("core", requires=["unasked"]),
        package("unasked", BROKEN),
        wheels=["scikit-thing", "named-gpu", "protobuf", "nvidia-dali-cuda130", "data-only", "meta"],
    ).run()
    assert told == "cudalock: imported named, nvidia.dali, google.protobuf, single, skthing, core\n"


def test_an_empty_package_is_judged_by_its_modules_but_only_for_what_it_requires(build):
    files = {
        "tool/__init__.py": "# no code",
        "tool/plugin.py": "import optional",
        "tool/run.py": "import dep.a",
    }
    build.lock(package("dep"), package("tool", requires=["dep"], files=files), wheels=["tool"])
    assert re.findall("error: (.*):", build.run(status=1)) == ["`import tool.run` fails"]


def test_a_frozen_list_checks_what_nothing_else_needs(build):
    wheels = [package("app", requires=["lazy"]), package("lazy", BROKEN)]
    wheels += [package("hen", requires=["egg"]), package("egg", requires=["hen"])]
    build.lock(*wheels, wheels=[f"{one.name}==1.0" for one in wheels])
    assert build.run() == "cudalock: imported app, egg\n"
    assert "`import lazy` fails" in build.lock(wheels=["app", "lazy"]).run(status=1)


def test_a_child_that_breaks_its_parents_module_fails(build):
    wheels = package("app", "from dep import old", requires=["dep"]), package("dep", "old = 1")
    stages = stage("base", wheels=["app", "dep<2"]), stage("top", parent="base", wheels="dep==2")
    build.lock(*wheels, package("dep", "", "2"), stages=stages).run("--stage", "base")
    assert "app 1.0 needs dep.old, which dep 2 lacks" in build.run("--stage", "top", status=1)


@pytest.mark.slow
def test_imports_replaces_the_choice_and_keeps_its_order(build):
    (build.folder / "start/mine.py").write_text("import sys; assert 'zeta' in sys.modules")
    build.lock(package("app", BROKEN), package("zeta"), imports=["zeta", "mine"])
    assert build.run() == "cudalock: imported zeta, mine\n"
    assert "\nlock-version = 3\n" in build.project.lock_path().read_text()
    told = build.lock(wheels=["app", "zeta"], imports=["mine", "zeta", "zeta.typo"]).run(status=1)
    assert "`import mine` fails" in told
    assert "`import zeta.typo` fails: zeta 1.0 has no such module" in told
    assert not build.lock(wheels=["app", "zeta"], imports=[]).run()


@pytest.mark.parametrize("name", ["scikit-learn", "os; print(1)", "--all", "a..b", ""])
def test_imports_takes_only_names_of_modules(project, name):
    assert "imports" in project.manifest(TARGET, stage(imports=[name])).run("resolve", "r", status=2).err


def test_modules_share_one_process_but_our_order_is_no_fault(build):
    hates = "import sys; assert '{}' not in sys.modules".format
    assert build.lock(package("first"), package("second", hates("first"))).run().endswith("first, second\n")
    told = build.lock(package("cat", hates("dog")), package("dog", hates("cat"))).run(status=1)
    assert "`import dog` fails: it imports alone, and in no order beside cat" in told


def test_a_missing_driver_is_no_fault_and_hides_none(build, tmp_path):
    gcc(tmp_path / "libcuda.so.1", "int cuLaunchKernel(void) { return 0; }")
    source = "int cuLaunchKernel(void); int launch(void) { return cuLaunchKernel(); }"
    gcc(tmp_path / "kernels.so", source, f"-L{tmp_path}", "-l:libcuda.so.1")
    load = "import ctypes, os; assert ctypes.CDLL(__path__[0] + '/kernels.so', os.RTLD_NOW).launch() == 100\n"

    def linked(name, code):
        library = (tmp_path / "kernels.so").read_bytes()
        return package(name, files={f"{name}/__init__.py": load + code, f"{name}/kernels.so": library})

    asks = package("asks", "raise RuntimeError('Found no NVIDIA driver on your system.')")
    told = build.lock(asks, linked("sound", "raise OSError('the launch failed')")).run()
    assert "only a machine with a GPU driver can import asks, sound" in told
    told = build.lock(linked("faulty", "from asks_not import x")).run(status=1)
    assert "faulty 1.0 needs the module asks_not" in told


def test_an_import_has_no_network_and_no_login(build, server):
    port = server.url.rpartition(":")[2]
    fetches = package("fetches", f"import socket; socket.create_connection(('127.0.0.1', {port}))")
    reads = package("reads", "import os; assert not {'NETRC', 'CUDALOCK_MIRRORS'} & set(os.environ)")
    told = build.lock(fetches, reads).run(status=1, NETRC=os.devnull, CUDALOCK_MIRRORS="")
    assert re.findall("error: (.*?):", told) == ["`import fetches` fails"]


def test_the_check_leaves_no_byte(build):
    writes = f"""
import os, pathlib, subprocess
here = pathlib.Path(__path__[0])
assert (pathlib.Path.home() / ".settings").read_text() == "mine"
(pathlib.Path.home() / ".settings").write_text("changed")
(here / "cache/deep").mkdir(parents=True)
(here / "cache/deep/new").write_text("table")
os.replace(here / "cache/deep/new", here / "table.txt")
open("{build.folder}/fixed.log", "a").write("line")
subprocess.run("mkdir -p ~/.cache/a ~/.nv; touch log; mktemp", shell=True, check=True)
"""
    (build.folder / "home/.settings").write_text("mine")
    writer = package("writer", files={"writer/__init__.py": writes, "writer/table.txt": "old"})
    build.lock(writer).run()

    def picture():
        paths = [path for name in ("venv/lib", "home", "start") for path in (build.folder / name).rglob("*")]
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}

    assert sorted(path.name for path in (build.site / "writer").iterdir()) == ["__init__.py", "table.txt"]
    assert [(build.site / "writer/table.txt").read_text(), (build.folder / "home/.settings").read_text()] == [
        "old",
        "mine",
    ]
    before = picture()
    assert build.run() == "cudalock: imported writer\n"
    assert picture() == before
    assert not (build.folder / "fixed.log").exists()
    assert [path.name for name in ("home", "start") for path in (build.folder / name).iterdir()] == [
        ".settings"
    ]


def test_an_install_root_whose_python_does_not_run_says_so(project, index, root):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    project.manifest(TARGET, index.add(package("app", BROKEN)).toml(), stage(wheels="app")).resolve()
    assert "note: no import was checked" in root.install(PATH=path).stderr
    project.manifest(TARGET, index.toml(), stage(wheels="app", imports="app")).resolve()
    assert "`imports` can't be checked" in root.install(PATH=path, status=3).stderr


def test_the_checker_runs_alone_under_the_oldest_python(tmp_path):
    oldest = JUDGES / "python3.6/bin/python"
    text = import_program()
    done = run(
        oldest if oldest.exists() else lacking("Python 3.6"), "-c", text, "json", "tomllib", cwd=tmp_path
    )
    report = json.loads(done.stdout)
    assert [(one["module"], one["outcome"]) for one in report["modules"]] == [
        ("json", "imported"),
        ("tomllib", "failed"),
    ]


def test_an_inner_module_that_only_wants_to_be_set_up_is_no_fault(build):
    frame = package("frame", "def setting(): raise LookupError('set up first')\ndef old(): raise TypeError")

    def plugin(name, call):
        files = {f"{name}/__init__.py": "", f"{name}/models.py": f"import frame; frame.{call}()"}
        return package(name, requires=["frame"], files=files)

    build.lock(frame, plugin("sound", "setting"), plugin("stale", "old"), wheels=["sound", "stale"])
    assert re.findall("error: (.*?):", build.run(status=1)) == ["`import stale.models` fails"]


def test_a_meta_packages_extras_and_a_folder_that_a_pth_file_adds_are_checked(build):
    meta = package("meta", requires=["core; extra == 'gpu'", "absent; extra == 'all'"], files={"m.txt": ""})
    moved = package("view-sdk", files={"view_sdk.pth": "view_sdk\n", "view_sdk/view/__init__.py": BROKEN})
    told = build.lock(meta, package("core", "import gone"), moved, wheels=["meta[gpu]", "view-sdk"])
    assert sorted(re.findall(r"error: `import (\w+)`", told.run(status=1))) == ["core", "view"]


def test_advice_about_the_driver_hides_no_fault(build):
    caught = "import ctypes, subprocess\ntry:\n    {}\nexcept Exception as error:\n    {}".format
    advice = "raise ImportError(f'{error}. Does nvidia-smi work?')"
    wheels = [
        package("advises", caught("ctypes.CDLL('libcudart.so.1')", advice)),
        package("chats", "print('No GPU found, using the CPU', flush=True)"),
        package("crashes", "import ctypes; ctypes.string_at(0)"),
        package("falls_back", caught("subprocess.run('/absent/nvidia-smi')", "import for_cpus")),
        package("wraps", caught("from os import gone", "raise OSError('this needs a GPU') from error")),
    ]
    told = build.lock(*wheels, imports=["advises", "chats", "crashes", "falls_back", "wraps"]).run(status=1)
    assert re.findall(r"error: `import (\w+)`", told) == ["advises", "crashes", "wraps"]
    assert "GPU driver can import falls_back [" in told


def test_what_an_import_moves_or_deletes_comes_back(build):
    cache = build.folder / "home/.cache"
    before = {f"{name}/deep/weights": name for name in ("old", "stale", "kept")}
    for path, text in before.items():
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_text(text)
    migrates = """
import os, shutil, subprocess
cache = os.path.expanduser("~/.cache")
shutil.move(f"{cache}/old/deep", f"{cache}/old/new")
shutil.rmtree(f"{cache}/stale/deep")
os.remove(f"{cache}/kept/deep/weights")
subprocess.run(["touch", f"{cache}/kept/lock"], check=True)
os.remove(f"{cache}/kept/lock")
"""
    assert build.lock(package("migrates", migrates)).run() == "cudalock: imported migrates\n"
    files = (path for path in cache.rglob("*") if path.is_file())
    assert {str(path.relative_to(cache)): path.read_text() for path in files} == before
