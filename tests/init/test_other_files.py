import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudalock.model.manifest_format import read_manifest
from support.judges import real_data

OWN_REPO = """
    [own]
    name = Ours, 100%
    baseurl = https://example.org/el$releasever/$basearch/
              https://old.example.org/$basearch
    gpgkey = file:///etc/pki/rpm-gpg/KEY
    exclude = a*, b
    priority = 10
    module_hotfixes = True
"""


def repos_of(project):
    return {repo.id: repo for repo in read_manifest(project.locks / "r.in.toml").repos_for("x86_64")}


def test_nvidias_real_repo_file_becomes_the_presets_repository(init, project):
    imported = init({}, "--from", real_data("repofiles/cuda-container.repo"))
    cuda = repos_of(project)["cuda"]
    assert cuda.baseurl == "https://developer.download.nvidia.com/compute/cuda/repos/rhel9/x86_64"
    assert cuda.gpgcheck
    assert cuda.gpgkey == (f"{cuda.baseurl}/D42D0685.pub",)
    assert "/etc/pki/rpm-gpg/RPM-GPG-KEY-NVIDIA" in imported.messages("import-missing-file")[0]


def test_epels_real_repo_file_gets_a_baseurl_and_loses_its_disabled_repositories(init, project):
    imported = init({}, "--from", real_data("repofiles/epel.repo"))
    assert [name for name in repos_of(project) if "epel" in name] == ["epel"]
    assert repos_of(project)["epel"].baseurl.endswith("/epel/9/Everything/x86_64")
    assert sum("is disabled" in message for message in imported.messages("import-left-out")) == 2
    assert "RPM-GPG-KEY-EPEL-9" in imported.messages("import-missing-file")[0]


@pytest.mark.parametrize(
    ("name", "missing", "cuda"),
    [
        ("rhds-cuda128", ["ubi.repo", "Dockerfile"], "12.8"),
        ("lightspeed-2026-01", ["./ubi.repo", "./cuda.repo"], None),
    ],
)
def test_real_konflux_requests_import_and_name_their_missing_files(init, name, missing, cuda):
    import yaml

    path = real_data(f"konflux/{name}.rpms.in.yaml")
    imported = init({}, "--from", path)
    assert imported.last["rpms"] == yaml.safe_load(path.read_text())["packages"]
    assert [message.split("`")[1] for message in imported.messages("import-missing-file")] == missing
    assert imported.target.get("cuda") == cuda


def test_a_repository_keeps_its_settings_and_finds_its_key_beside_the_file(init):
    assert init({"etc/own.repo": OWN_REPO}).result.finding("import-missing-file")["severity"] == "warning"
    assert init({"etc/own.repo": OWN_REPO, "etc/KEY": "key"}).toml["repos"]["own"] == {
        "baseurl": "https://example.org/el$releasever/$basearch",
        "archives": ["https://old.example.org/$basearch"],
        "gpgkey": ["../etc/KEY"],
        "excludepkgs": ["a*", "b"],
        "priority": 10,
        "module_hotfixes": True,
    }


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("metalink=https://example.org/m\ngpgcheck=0", "has no baseurl"),
        ("baseurl=https://example.org/$stream\ngpgcheck=0", "uses $stream"),
        ("baseurl=https://example.org", "names no signing key"),
    ],
)
def test_a_repository_that_a_manifest_cannot_hold_is_reported(init, keys, cause):
    imported = init({"a.repo": f"[a]\n{keys}"})
    assert "repos" not in imported.toml
    assert imported.messages("import-unknown")[0].startswith(f"a.repo:1: a {cause}")


def test_a_konflux_request_brings_its_repositories_base_image_and_architectures(init):
    request = """
        contentOrigin:
          repofiles: ubi.repo
          repos:
            - {repoid: own, baseurl: "https://example.org/$basearch", gpgcheck: 0}
        packages:
          - a
          - {name: b, arches: {only: aarch64}}
          - {name: c, arches: {not: [arm64]}}
        moduleEnable: ["nodejs:20"]
        moduleDisable: [php]
        arches: [x86_64, aarch64]
        installWeakDeps: false
        context: {containerfile: {file: Containerfile, stageName: build}}
    """
    ubi = "[ubi-8]\nbaseurl=https://cdn-ubi.redhat.com/content/public/ubi/dist/ubi8/8/$basearch/baseos/os"
    stages = "FROM example.org/one AS build\nRUN dnf install z\nFROM example.org/two"
    imported = init({"k/rpms.in.yaml": request, "k/ubi.repo": ubi, "k/Containerfile": stages})
    assert imported.target == {"distro": "ubi-8", "arch": ["x86_64", "aarch64"]}
    assert list(imported.toml["repos"]) == ["own"]
    assert imported.last == {
        "image": "example.org/one",
        "modules": ["nodejs:20"],
        "rpms": ["a"],
        "arch": {"x86_64": {"rpms": ["c"]}, "aarch64": {"rpms": ["b"]}},
    }
    assert "moduleDisable" in imported.messages("import-left-out")[0]


def test_several_sources_make_one_manifest(init):
    files = {"needs.txt": "a==1", "build": "FROM rockylinux:9\nRUN dnf install b", "own.repo": OWN_REPO}
    imported = init(files, "--from", "build", "--from", "own.repo", "--python", "3.13")
    assert (imported.last["rpms"], imported.last["requirements"]) == (["b"], ["../needs.txt"])
    assert (imported.target["distro"], imported.target["python"]) == ("rocky-9", "3.13")
    assert list(imported.toml["repos"]) == ["own"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.repo", "baseurl=https://me:hunter2@example.org", "a.repo:1: "),
        ("a.repo", "[a]\nwhat", "a.repo:2: "),
        ("a.repo", "[a]\nenabled=maybe", "enabled must be 0 or 1"),
        ("a.yaml", "packages: [a", "not valid YAML"),
        ("a.yaml", "packages: [[a]]", "a.yaml:1: a string is expected"),
        ("a.yaml", "lockfileVersion: 1", "has only pins"),
        ("a.yaml", "packages: " + "[" * 100, "nested too deeply"),
        ("a.yaml", "packages: [a]\narches: [vax]", "'vax' is not an architecture"),
        ("a.txt", "a\n<<<<<<< HEAD\nb", "merge conflict"),
        ("notes", "hello there", "not a kind of file that init reads"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_its_cause(init, name, text, cause):
    result = init({name: text}, status=2)
    assert cause in result.json["findings"][0]["message"]
    assert "hunter2" not in result.out


_LINES = (
    *(
        "[a]",
        "[b c]",
        "baseurl=https://e.org/$x",
        "baseurl=http://[",
        "gpgkey=file:///k",
        "gpgcheck=0",
        "=",
        " x",
    ),
    *(
        "packages:",
        "- a",
        "- {name: [a]}",
        "- &x [*x]",
        "contentOrigin:",
        "  repos: [{}]",
        "context: a",
        "-r a.txt",
    ),
    *("a==1", "a @ b", "--index-url", "gpgkey=file://[", "context: {containerfile: {}}", "\\", '"'),
)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["a.repo", "a.yaml", "a.txt"]), st.lists(st.sampled_from(_LINES), max_size=5))
def test_any_text_gives_a_manifest_or_a_refusal(init, name, lines):
    outcome = init({name: "\n".join(lines).encode()}, status=None)
    assert getattr(outcome, "result", outcome).status in (0, 2)


def test_tensorrts_parts_come_from_the_index_of_its_shell_wheel(init):
    text = "--extra-index-url https://pypi.nvidia.com\ntensorrt-cu13\ntensorrt-llm\nnumpy"
    bound = init({"requirements.txt": text}).toml["indexes"]["nvidia"]["packages"]
    assert bound == ["tensorrt-cu13", "tensorrt-llm", "tensorrt-cu13-libs", "tensorrt-cu13-bindings"]


def test_an_include_in_a_constraints_file_gives_requirements_as_with_pip(init):
    files = {"Dockerfile": "FROM scratch\nCOPY . .\nRUN pip install a -c c.txt", "c.txt": "b<2\n-r r.txt"}
    stage = init(files | {"r.txt": "d"}).last
    assert (sorted(stage["wheels"]), stage["constraints"]) == (["a", "d"], ["b<2"])
