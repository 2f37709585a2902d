"""A private project's name never brings a stranger's package. `index` stands in for the default index."""

import re

import pytest

from cudalock.wheels import shadowed
from cudalock.wheels.uv import default_index_url
from support.installing import TARGET
from support.repos import Index, wheel
from support.server import status

APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["corp-core"]\n'
STAGE = '[stages.s]\nwheels = ["corp-app"]'


@pytest.fixture
def own(server, index):
    index.add(wheel("corp-core", "99.0"), wheel("helper", "99.0"), wheel("public", "1.0"))
    return Index(server, "own").add(
        wheel("corp-core", "5.0"), wheel("corp-app", "1.0", ["corp-core", "public"])
    )


@pytest.fixture
def lock(project, index, own):
    def resolve(files, *more, status=0):
        for name, text in files.items():
            (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (project.folder / name).write_text(text.replace("URL", own.url))
        project.manifest(TARGET, index.toml(), f'[stages.s]\nrequirements = "../{next(iter(files))}"', *more)
        return project.resolve("--json", status=status)

    return resolve


def pyproject(text):
    return {"pyproject.toml": APP + text}


NAMING_FILES = {
    "index-url": {"r.txt": "--index-url URL\ncorp-core"},
    "extra-index-url": {"r.txt": "corp-core\n--extra-index-url=URL/"},
    "second option": {"r.txt": "--trusted-host corp -i URL\ncorp-core"},
    "find-links": {"r.txt": "-f URL/corp-core\ncorp-core"},
    "included": {"r.txt": "-r more/b.txt\ncorp-core", "more/b.txt": "--extra-index-url URL"},
    "constraints": {"r.txt": "-c c.txt\ncorp-core", "c.txt": "--extra-index-url URL"},
    "uv index": pyproject('[[tool.uv.index]]\nurl = "URL"'),
    "uv index-url": pyproject('[tool.uv]\nindex-url = "URL"'),
    "uv find-links": pyproject('[tool.uv]\nfind-links = ["URL/corp-core"]'),
    "uv pip": pyproject('[tool.uv.pip]\nextra-index-url = ["URL"]'),
    "uv.toml": pyproject("") | {"uv.toml": '[[index]]\nurl = "URL"'},
    "uv source": pyproject(
        '[tool.uv]\nsources.Corp_Core.index = "c"\nindex = [{ name = "c", url = "URL", explicit = true }]'
    ),
    "workspace root": {
        "app/pyproject.toml": APP,
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["*"]\nsources.corp-core.index = "c"\n'
        'index = [{ name = "c", url = "URL", explicit = true }]',
    },
    "poetry": pyproject('[[tool.poetry.source]]\nname = "c"\nurl = "URL"\npriority = "supplemental"'),
    "poetry explicit": pyproject(
        '[tool.poetry]\ndependencies.corp-core.source = "c"\n'
        'source = [{ name = "c", url = "URL", priority = "explicit" }]'
    ),
    "pdm": pyproject('[[tool.pdm.source]]\nname = "c"\nurl = "URL"'),
    "rye": pyproject('[[tool.rye.sources]]\nname = "c"\nurl = "URL"'),
    "pixi": pyproject('[tool.pixi.pypi-options]\nextra-index-urls = ["URL"]'),
}


@pytest.mark.parametrize("files", NAMING_FILES.values(), ids=NAMING_FILES)
def test_a_files_index_is_refused_before_any_name_is_sent_and_its_table_mends_that(
    project, lock, server, files
):
    table = lock(files, status=1).finding("unlisted-index")["details"]
    assert (server.paths("^/simple"), project.lock_path().exists()) == ([], False)
    assert lock(files, *table).codes("warning") == []
    assert (project.wheels(), server.paths("^/simple")) == ({"corp-core": "5.0"}, [])


PYLOCK = 'lock-version = "1.0"\ncreated-by = "a test"\n[[packages]]\nname = "corp-core"\nversion = "5.0"\n'
FILE = f'hashes.sha256 = "{"0" * 64}", name = "corp_core-5.0-py3-none-any.whl"'


@pytest.mark.parametrize(
    "files",
    [
        {"r.txt": "--extra-index-url ${CORP}\ncorp-core"},
        {"r.txt": "--no-index -f house\ncorp-core"},
        pyproject('[tool.uv.sources]\ncorp-core.index = "in-the-users-settings"'),
        {"pylock.toml": f'{PYLOCK}index = "URL"\nwheels = [{{ url = "URL/a.whl", {FILE} }}]'},
        {"pylock.toml": f'{PYLOCK}wheels = [{{ url = "https://corp.example/a.whl", {FILE} }}]'},
        {"pylock.toml": f'{PYLOCK}wheels = [{{ path = "house/a.whl", {FILE} }}]'},
    ],
)
def test_other_ways_to_name_a_place_are_refused_too(project, own, server, files):
    for name, text in files.items():
        (project.folder / name).write_text(text.replace("URL", own.url))
    project.manifest(TARGET, f'[stages.s]\nrequirements = "../{next(iter(files))}"')
    mirror = f"{default_index_url()}={server.url}/simple"
    assert project.resolve("--json", "--mirror", mirror, status=1).codes() == ["unlisted-index"]
    assert server.paths("^/simple") == []


def test_pytorchs_and_nvidias_indexes_matter_only_for_pytorchs_builds(project, lock, index):
    index.add(wheel("torch", "2.0"), wheel("needs-torch", "1.0", ["torch"]))
    indexes = "--extra-index-url https://download.pytorch.org/whl/cu128\n--extra-index-url https://pypi.nvidia.com\n"
    assert lock({"r.txt": f"{indexes}public"}).codes() == []
    refusal = lock({"r.txt": f"{indexes}needs-torch"}, status=1).finding("unlisted-index")
    assert refusal["details"][::2] == ["[indexes.pytorch]", 'packages = ["torch"]']


@pytest.mark.parametrize("table", ["tool.uv", "tool.uv.pip"])
def test_uvs_torch_backend_must_be_the_manifests(project, lock, index, server, table):
    index.add(wheel("torch", "2.0"))
    files = {"pyproject.toml": f'[project]\ndependencies = ["torch"]\n[{table}]\ntorch-backend = "cu128"'}
    assert "whl/cu128" in lock(files, status=1).finding("unlisted-index")["details"][1]
    lock(files, Index(server, "whl/cu126").add(wheel("torch", "2.0+cu126")).toml("t", ["torch"]), status=1)
    lock(files, Index(server, "whl/cu128").add(wheel("torch", "2.0+cu128")).toml("t", ["torch"]))
    assert project.wheels() == {"torch": "2.0+cu128"}


def test_a_private_dependency_is_refused_with_the_line_that_binds_it(project, index, own, server):
    own.add(wheel("corp-core", "5.1", ["corp-util"]), wheel("corp-util", "1.0"))
    result = project.manifest(TARGET, index.toml(), own.toml("own", ["corp-app"]), STAGE).resolve(status=1)
    (line,) = set(re.findall(r"packages = .*", result.err))
    assert (server.paths("^/simple/corp"), project.lock_path().exists()) == ([], False)
    project.manifest(TARGET, index.toml(), own.toml("own") + line, STAGE).resolve()
    assert project.wheels() == {"corp-app": "1.0", "corp-core": "5.1", "corp-util": "1.0", "public": "1.0"}


@pytest.mark.parametrize(
    ("hashes", "files"),
    [
        (True, [wheel("helper", "1.0")]),
        (True, [wheel("helper", "1.0"), wheel("helper", "99.0")]),  # it merges both
        (True, [wheel("helper", "99.0", files={"own.py": b""})]),
        (False, [wheel("helper", "99.0", files={"own.py": b""})]),
    ],
)
def test_other_files_of_any_name_are_refused_unless_allowed(project, index, own, hashes, files):
    own.hashes = hashes
    parts = TARGET, index.toml(), own.add(*files).toml("own", ["corp-*"]), '[stages.s]\nwheels = ["helper"]'
    assert project.manifest(*parts).resolve("--json", status=1).codes() == ["also-on-index"]
    project.manifest(*parts, 'allow = ["also-on-index:helper"]').resolve()
    assert project.stage().wheels[0].index == "default"


@pytest.mark.parametrize("code", [401, 403, 503])
def test_an_index_that_does_not_tell_stops_the_run(project, index, own, server, code):
    server.on("^/own/corp-core", status(code))
    project.manifest(TARGET, index.toml(), own.toml("own", ["corp-app"]), STAGE)
    assert "cannot tell whether the index `own` has corp-core" in project.resolve(status=3).err
    assert server.paths("^/simple/corp") == []


@pytest.mark.parametrize("code", [404, 410])
def test_a_project_that_an_index_lists_and_hides_is_not_taken_elsewhere(project, index, own, server, code):
    (own.folder / "index.html").write_text('<html><a href="Corp_Core/">Corp_Core</a></html>')
    server.on("^/own/corp-core", status(code))
    tables = TARGET, index.toml(), own.toml("own", ["corp-app"]), STAGE
    assert "the index `own` lists corp-core" in project.manifest(*tables).resolve(status=3).err
    assert server.paths("^/simple/corp") == []
    project.manifest(*tables, 'allow = ["also-on-index:corp-core"]').resolve()
    project.run("verify", "--strict")


@pytest.mark.parametrize("code", [401, 403, 404, 503])
def test_no_name_goes_to_the_default_index_while_an_index_hides_all(project, index, own, server, code):
    server.on("^/own/", status(code))
    project.manifest(TARGET, index.toml(), own.toml("own", ["corp-app"]), '[stages.s]\nwheels = "corp-core"')
    assert "cannot tell whether the index `own` has corp-core" in project.resolve(status=3).err
    assert server.paths("^/simple/") == []


def test_an_object_store_may_forbid_what_it_lacks_and_offline_remembers(project, index, own, server):
    server.on("^/own/(?!corp-|files)", status(403))
    project.manifest(TARGET, index.toml(), own.toml("own", ["corp-app", "corp-core"]), STAGE).resolve()
    project.lock_path().unlink()
    project.resolve("--offline")
    assert project.wheels()["public"] == "1.0"


@pytest.mark.parametrize(
    ("path", "packages"), [("typo", []), ("own/files", []), ("", []), ("forbidden", ["corp-app-*"])]
)
def test_an_index_that_shows_no_project_has_not_told(project, index, own, server, path, packages):
    server.on("^/forbidden", status(403))
    (server.root / "index.html").write_text('<html><a href="own/">own</a></html>')
    table = f'[indexes.own]\nurl = "{server.url}/{path}"\npackages = {packages}'
    project.manifest(TARGET, index.toml(), table, '[stages.s]\nwheels = ["corp-core"]')
    assert "shows no project at all" in project.resolve(status=3).err
    assert not project.lock_path().exists()


def test_a_bound_project_is_not_taken_along_a_redirect_to_the_default_index(project, index, own, server):
    server.on("^/own/corp-core/", status(302, Location=f"{index.url}/corp-core/"))
    server.on("^/own/public/", status(302, Location=f"{index.url}/public/"))
    tables = TARGET, index.toml(), own.toml("own", ["corp-*"]), STAGE
    finding = project.manifest(*tables).resolve("--json", status=1).finding("also-on-index")
    assert (finding["package"], project.lock_path().exists()) == ("corp-core", False)
    project.manifest(*tables, re.search("allow = .*", finding["hint"])[0]).resolve()
    project.run("verify", "--strict")


def test_an_index_may_redirect_to_its_own_new_place(project, index, own, server):
    server.on("^/old/corp-core/", status(302, Location=f"{own.url}/corp-core/"))
    table = f'[indexes.own]\nurl = "{server.url}/old"\npackages = ["corp-*"]'
    project.manifest(TARGET, index.toml(), table, '[stages.s]\nwheels = ["corp-core"]').resolve()
    assert project.wheels() == {"corp-core": "5.0"}


@pytest.mark.parametrize("has_page", [True, False])
def test_any_project_shows_that_an_index_answers(project, index, own, has_page):
    stages = '[stages.public]\nwheels = ["public"]\n'
    if has_page:
        (own.folder / "index.html").write_text('<html><a href="/own/corp-app/">corp-app</a></html>')
    project.manifest(TARGET, index.toml(), own.toml("own", ["corp-*"]), stages, "" if has_page else STAGE)
    project.resolve()
    project.run("verify", "--strict", "--stage", "public")
    project.lock_path().unlink()
    project.resolve("--offline")


@pytest.mark.parametrize(("path", "bound"), [("whl/corp", "torch"), ("nvidia-team", "customer-app")])
def test_a_private_index_is_not_taken_for_a_mirror_by_a_few_letters(project, index, own, server, path, bound):
    private = Index(server, path).add(wheel(bound, "1.0", ["corp-core"]), wheel("corp-core", "5.0"))
    project.manifest(TARGET, index.toml(), private.toml("own", [bound]), f'[stages.s]\nwheels = "{bound}"')
    assert project.resolve("--json", status=1).codes("error") == ["also-on-index"]


@pytest.mark.parametrize("hashes", [True, False])
def test_a_proxy_is_no_error_even_if_it_lags(project, index, server, hashes):
    copies = wheel("pip", "1.0"), wheel("public", "1.0"), wheel("corp-sdk", "1.0")
    index.add(*copies, wheel("public", "2.0"))
    proxy = Index(server, "proxy", hashes=hashes).add(
        *copies, wheel("corp-app", "1.0", ["public", "corp-sdk"])
    )
    project.manifest(TARGET, index.toml(), proxy.toml("proxy", ["corp-app"]), STAGE).resolve()
    assert project.wheels() == {"corp-app": "1.0", "corp-sdk": "1.0", "public": "2.0"}
    project.run("verify", "--strict")


def test_a_mirror_of_pytorchs_index_may_have_other_copies(project, index, own, server):
    def resolve(path, status):
        other = Index(server, path).add(wheel("torch", "2.0", ["helper"]), wheel("helper", "1.0"))
        project.manifest(
            TARGET, index.toml(), other.toml("pytorch", ["torch"]), '[stages.s]\nwheels = "torch"'
        )
        return project.resolve("--json", status=status)

    assert resolve("team", status=1).codes("error") == ["also-on-index"]  # whatever the manifest calls it
    resolve("pytorch-remote", status=0)
    assert project.wheels()["helper"] == "99.0"


def test_a_lock_that_already_has_the_strangers_package_fails_and_is_mended(project, index, own, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(shadowed, "_is_private", lambda index: False)
        project.manifest(TARGET, index.toml(), own.toml("own", ["corp-app"]), STAGE).resolve()
    assert project.wheels()["corp-core"] == "99.0"
    assert project.run("verify", "--json", status=1).codes("error") == ["also-on-index"]
    assert project.resolve("--json", "--recheck", status=1).codes("error") == ["also-on-index"]
    project.manifest(TARGET, index.toml(), own.toml("own", ["corp-*"]), STAGE).resolve()
    assert project.wheels()["corp-core"] == "5.0"


CORE = '[project]\nname = "Corp_Core"\nversion = "5"\ndependencies = ["plugin"]\n'
CORE += 'optional-dependencies.x = ["public"]'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["libs/*"]\n'


@pytest.mark.parametrize(
    "files",
    [
        pyproject(f"{WORKSPACE}[tool.uv.sources]\ncorp-core.workspace = true"),
        pyproject(WORKSPACE),
        pyproject('[tool.uv.sources]\ncorp-core.path = "libs/core"'),
        pyproject('[tool.poetry.dependencies]\ncorp-core.path = "libs/core"'),
        {"libs/app/pyproject.toml": APP, "pyproject.toml": WORKSPACE},
    ],
)
def test_a_local_project_is_never_looked_up_and_its_needs_are_locked(project, lock, index, server, files):
    index.add(
        wheel("plugin", "1.0", ["corp-core", "app"]),
        wheel("plugin", "2.0", ["corp-core", "app"], tag="py3-none-win32"),
    )
    files = {name: text.replace('["corp-core"]', '["corp-core[x]"]') for name, text in files.items()}
    assert "local-project" in lock(files | {"libs/core/pyproject.toml": CORE}).codes("note")
    project.run("verify", "--strict")
    assert (project.wheels(), server.paths("^/simple/(corp|app)")) == ({"plugin": "1.0", "public": "1.0"}, [])


def test_a_local_project_whose_needs_cannot_be_read_is_an_error(project, lock, server):
    files = {
        "pyproject.toml": APP.replace('["', '["public", "') + '[tool.uv.sources]\ncorp-core.path = "core"'
    }
    assert lock(files, status=1).codes() == ["local-project"]
    lock(files, 'allow = ["local-project:corp-core"]')
    assert (project.wheels(), server.paths("^/simple/corp")) == ({"public": "1.0"}, [])


def test_another_stage_still_gets_the_published_project(project, lock, index):
    index.add(wheel("plugin", "1.0", ["app"]), wheel("app", "1.0"))
    lock({"pyproject.toml": APP.replace("corp-core", "plugin")}, '[stages.other]\nwheels = ["plugin"]')
    assert (list(project.wheels("s")), list(project.wheels("other"))) == (["plugin"], ["app", "plugin"])


@pytest.mark.parametrize(
    ("before", "option", "expected"),
    [
        ("", "--extra-index-url URL", "also-on-index"),
        ("", "-f URL/corp-core", "also-on-index"),
        ("", "-i $FROM_THE_BASE", "cannot tell"),
        ("", "-f /wheels", "cannot tell"),
        ("pip config set global.index-url URL &&", "", "cannot tell"),
        ("echo 'index-url = URL' >/etc/pip.conf &&", "", "cannot tell"),
    ],
)
def test_what_init_drafts_takes_no_strangers_package(project, own, server, before, option, expected):
    line = f"RUN {before} pip install {option} corp-core".replace("URL", own.url)
    (project.folder / "Dockerfile").write_text(f"FROM scratch\n{line}\n")
    project.run("init", "r", "--from", "Dockerfile", "--distro", "none")
    server.on("^/nowhere", status(502))
    mirrors = (
        f"{default_index_url()}={server.url}/simple",
        f"https://placeholder.invalid={server.url}/nowhere",
    )
    result = project.resolve("--mirror", mirrors[0], "--mirror", mirrors[1], status=None)
    assert (result.status in (1, 3), expected in result.err, server.paths("^/simple")) == (True, True, [])


def test_a_local_wheel_is_an_error_until_the_manifest_names_it(project, lock, server):
    item = wheel("corp-core", "5.0")
    (project.folder / item.file_name).write_bytes(item.build())
    files = {"pyproject.toml": APP + f'[tool.uv.sources]\ncorp-core.path = "{item.file_name}"'}
    assert item.file_name in lock(files, status=1).finding("local-project")["hint"]
    assert lock(files, f'wheels = ["corp-core @ ../{item.file_name}"]').codes() == []
    assert (project.wheels(), server.paths("^/simple")) == ({"corp-core": "5.0"}, [])
