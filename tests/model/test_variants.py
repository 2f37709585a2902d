"""Releases that share a manifest: `extends`, variables, and several releases in one `resolve`."""

import subprocess
import threading
import time

import pytest

from cudalock.errors import InputError
from cudalock.model.manifest_format import manifest_as_table, read_manifest
from support.images import base_layer, write_layout
from support.project import PROGRAM
from support.repos import Repo, wheel

STAGE = """
[stages.app]
interpreter = "/opt/python/cp$python_nodot-cp${python_nodot}/bin/python"
rpms = ["cuda-cudart-$cuda_dashed", "libcudnn9-cuda-$cuda_major"]
wheels = ["kernels-cu$cuda_nodot"]
"""


@pytest.fixture
def common(project, repo, index):
    repo.add("cuda-cudart-12-9-12.9.79-1", "cuda-cudart-13-0-13.0.96-1", "tool-1-1")
    repo.add("libcudnn9-cuda-12-9.1.0.1-1", "libcudnn9-cuda-13-9.1.0.1-1")
    index.add(wheel("kernels-cu129", "1.0"), wheel("kernels-cu130", "1.0"))
    path = project.locks / "common.toml"
    path.write_text(f'[target]\nglibc = "2.28"\npython = "3.11"\n{repo.toml()}{index.toml()}{STAGE}')
    project.manifest('extends = "common.toml"\n[target]\ncuda = "12.9"', release="a")
    project.manifest('extends = "common.toml"\ntarget = { cuda = "13.0", python = "3.12" }', release="b")
    return path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_each_variant_has_its_own_lock_and_they_share_what_is_fetched(project, common, server):
    project.manifest('extends = "b.in.toml"\n[stages.app]\nrpms = ["nothing"]', release="c")
    answer = project.spawn("resolve", "a", "b", "c", "--json", status=1).json
    assert answer["releases"].pop() == {"release": "c", "ok": False}
    assert [(one["release"], one["ok"], one["written"]) for one in answer["releases"]] == [
        ("a", True, True),
        ("b", True, True),
    ]
    assert project.rpms(release="a") == ["cuda-cudart-12-9-12.9.79-1", "libcudnn9-cuda-12-9.1.0.1-1"]
    assert project.wheels(release="b") == {"kernels-cu130": "1.0"}
    assert project.lock("b").manifest.interpreter("app") == "/opt/python/cp312-cp312/bin/python"
    assert "extends" not in project.lock_path("a").read_text()
    assert len(server.paths("repomd.xml$")) == len(server.paths("primary")) == 1
    together = project.lock_path("b").read_text()
    project.lock_path("b").unlink()
    project.resolve(release="b")
    assert project.lock_path("b").read_text() == together


def test_a_list_replaces_the_shared_one_and_a_table_merges(project, common):
    project.manifest('extends = "a.in.toml"\n[stages.app]\nrpms = ["tool"]').resolve()
    assert (project.rpms(), project.wheels()) == (["tool-1-1"], {"kernels-cu129": "1.0"})


def test_a_change_to_the_shared_file_makes_its_releases_stale(project, common):
    project.run("resolve", "a", "b")
    edit(common, "rpms = [", 'rpms = ["tool", ')
    found = project.run("verify", "--offline", "--json", status=1).json["findings"]
    assert [one["release"] for one in found if one["code"] == "stale-lock"] == ["a", "b"]


def test_a_release_that_fails_stops_no_other(project, common):
    edit(project.locks / "a.in.toml", '"12.9"', '"12.9"\n[stages.app]\nrpms = ["nothing"]')
    result = project.run("resolve", "a", "b", status=1)
    assert "(a, stage app, x86_64) [no-match]" in result.err
    assert (project.lock_path("a").exists(), project.lock_path("b").exists()) == (False, True)


def test_the_others_get_a_page_that_the_first_was_still_fetching_when_it_failed(project, common, server):
    project.manifest(
        'extends = "a.in.toml"\n[stages.app]\nimage = "oci:missing"\nwheels = []', release="first"
    )
    server.on("repomd.xml$", lambda handler: (time.sleep(2), handler.serve_file()), times=1)
    answer = project.spawn("resolve", "first", "a", "b", "--json", status=2).json
    assert [one["ok"] for one in answer["releases"]] == [False, True, True]


def test_no_lock_is_written_after_the_command_is_stopped(project, common, server):
    project.manifest('extends = "a.in.toml"', release="c")
    asked, stopped = threading.Event(), threading.Event()
    server.on("/kernels-cu130/", lambda handler: (asked.set(), stopped.wait(60), handler.serve_file()))
    command = [*PROGRAM, "resolve", "a", "b", "c"]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(60)
        process.terminate()
        process.wait(60)
        stopped.set()
        assert "Traceback" not in process.stderr.read()  # this ends when the last worker does
    assert not project.lock_path("b").exists()


def test_a_named_upgrade_may_be_in_only_some_releases(project, common, index):
    project.run("resolve", "a", "b")
    index.add(wheel("kernels-cu130", "2.0"))
    project.run("resolve", "a", "b", "-P", "kernels-cu130")
    assert project.wheels(release="b") == {"kernels-cu130": "2.0"}
    project.run("resolve", "a", "b", "-P", "nothing", status=2)


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("common.toml", "wheels =", "wheel =", "common.toml: stages.app.wheel is not a known key"),
        ("common.toml", 'cu$cuda_nodot"', '>>1"', "common.toml: stages.app.wheels[0] is not valid"),
        ("common.toml", "$cuda_major", "$cuda_majr", "common.toml: stages.app.rpms uses $cuda_majr"),
        ("common.toml", "cp$python_nodot", "$python_x", "common.toml: stages.app.interpreter uses $python_x"),
        ("common.toml", "gpgkey", "# gpgkey", "common.toml: repos.main.gpgkey is missing"),
        ("common.toml", "[target]", 'extends = "a.in.toml"\n[target]', "makes a loop"),
        ("a.in.toml", '"12.9"', "12.9", "a.in.toml: target.cuda must be quoted"),
        ("a.in.toml", 'cuda = "12.9"', "", "common.toml: stages.app.rpms uses $cuda_dashed"),
        ("a.in.toml", "common", "comon", "a.in.toml: extends names locks/comon.toml, which is missing"),
    ],
)
def test_an_error_names_the_file_that_has_the_key(project, common, file, old, new, said):
    edit(project.locks / file, old, new)
    assert said in project.resolve(release="a", status=2).err


def test_a_shared_files_paths_start_from_its_own_folder(project):
    shared, item = project.folder / "shared", wheel("own", "1.0")
    (shared / "house").mkdir(parents=True)
    (shared / "house" / item.file_name).write_bytes(item.build())
    (shared / "requirements.txt").write_text("own\n")
    (shared / "base.toml").write_text(
        '[indexes.default]\nurl = "house"\nflat = true\n[stages.s]\nrequirements = "requirements.txt"'
    )
    project.manifest('extends = "../shared/base.toml"\n[target]\npython = "3.12"\nglibc = "2.28"').resolve()
    assert project.stage().wheels[0].url == f"../shared/house/{item.file_name}"


def test_a_shared_files_override_by_path_starts_there_too(project, index):
    shared, item = project.folder / "shared", wheel("dep", "2.0")
    shared.mkdir()
    (shared / item.file_name).write_bytes(item.build())
    (shared / "base.toml").write_text(f'[stages.s]\nwheels = ["app"]\noverrides = ["dep @ {item.file_name}"]')
    index.add(wheel("app", "1.0", requires=["dep<2"]))
    start = 'extends = "../shared/base.toml"\n[target]\npython = "3.12"\nglibc = "2.28"'
    project.manifest(start, index.toml()).resolve()
    assert project.wheels() == {"app": "1.0", "dep": "2.0"}


def read_stage(project, text):
    start = '[target]\npython = "3.12"\nglibc = "2.28"\n[repos.r]\nbaseurl = "r"\ngpgcheck = false\n'
    (path := project.folder / "m.toml").write_text(f"{start}[stages.s]\n{text}")
    return read_manifest(path)


@pytest.mark.parametrize("name", ["$python_x", "${cuda_x}", "$cuda_major"])
@pytest.mark.parametrize(
    "text",
    [
        *('interpreter = "/opt/V/bin/python"', 'rpmdb = "db/V"', 'image = "oci:V"', 'allow = "cuda-major:V"'),
        *('rpms = "/opt/V"', 'rpms = "a(V)"', 'rpms = "a-V"\nprovided = "a-V"', 'arch.x86_64.rpmdb = "V"'),
        *('wheels = "a @ V/a-1-py3-none-any.whl"', "wheels = \"a; os_name != 'V'\""),
        '[indexes.default]\nurl = "https://wheels.invalid/V"',
        '[repos.q]\nbaseurl = "q"\ngpgcheck = false\nexcludepkgs = "V"\nkoji = "V"',
    ],
)
def test_a_name_with_no_value_stays_as_written_where_it_may_be_plain_text(project, text, name):
    assert str(manifest_as_table(read_stage(project, text.replace("V", name)))).count(name) == text.count("V")


@pytest.mark.parametrize(
    "text",
    [
        *('rpms = "a-V"', 'wheels = "a-V"', 'image = "a/V"', 'from = "a/V"', 'must-load = "V"'),
        '[repos.q]\nbaseurl = "V"',
    ],
)
def test_a_misspelt_variable_is_refused_where_it_cannot_be_plain_text(project, text):
    with pytest.raises(InputError, match=r"uses \$python_nodt, which is no variable") as caught:
        read_stage(project, text.replace("V", "$python_nodt"))
    assert "did you mean `python_nodot`?" in caught.value.findings[0].hint


def test_a_lock_keeps_text_that_looks_like_a_variable(project, repo):
    repo.add("tool-1-1")
    project.manifest(repo.toml(), '[stages.s]\nrpms = "tool"\ninterpreter = "/opt/$python_x"').resolve()
    assert project.lock().manifest.interpreter("s") == "/opt/$python_x"
    project.run("verify", "--offline")


def test_a_variant_with_other_repositories_or_another_base_is_solved_as_if_alone(project, common, server):
    more = Repo(server, "more").add("libcudnn9-cuda-13-9.2.0.1-1").toml("more")
    project.manifest(f'extends = "b.in.toml"\n{more}', release="c")
    write_layout(project.locks / "image", [base_layer("cuda-cudart-12-9-12.9.79-1")])
    project.manifest('extends = "a.in.toml"\n[stages.app]\nimage = "oci:image"', release="d")
    for release in "abcd":
        project.resolve(release=release)
    alone = {release: project.lock_path(release).read_text() for release in "abcd"}
    for pair in ("da", "bc", "cb"):
        for release in pair:
            project.lock_path(release).unlink()
        project.run("resolve", *pair)
        assert {release: project.lock_path(release).read_text() for release in "abcd"} == alone
