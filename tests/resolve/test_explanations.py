"""An unsolvable request shows the chain to the cause, and the versions that exist."""

import pytest

from cudalock.rpm.repo.createrepo import RepoEntry
from support.installing import Root
from support.manifests import stage, text_of
from support.modular import modular_rpm
from support.repos import default_yaml, module_yaml, rpm


def test_the_chain_to_a_missing_version(project, repo):
    repo.add(rpm("app-1-1", requires=["mid"]), rpm("mid-1-1", requires=["lib >= 3"]), "lib-1-1", "lib-2-1")
    assert project.manifest(repo.toml(), stage(rpms=["app"])).resolve("-q", status=1).err == (
        "error: the RPMs have no solution (stage main, x86_64) [unsolvable]\n"
        "  app-1-1.x86_64 requires mid\n"
        "  mid-1-1.x86_64 requires lib >= 3, which nothing provides\n"
        "  lib in main: 2-1, 1-1\n"
        "  hint: ask for versions that fit together, or add the repository that has them\n"
    )
    assert not project.lock_path().exists()


def test_every_bad_spec_of_every_stage_is_reported_at_once(project, repo):
    repo.add("openssl-3.1-1", "openssl-3.5-1")
    project.manifest(repo.toml(), stage("a", rpms=["opensl", "openssl-4"]), stage("b", rpms=["@tools"]))
    typo, version, group = project.resolve("--json", status=1).json["findings"]
    assert typo["hint"] == "did you mean `openssl`?"
    assert version["details"] == ["openssl in main: 3.5-1, 3.1-1"]
    assert (group["stage"], group["message"]) == ("b", "no repository has the group @tools")


def test_a_capability_from_outside_rpm_can_be_declared(project, repo):
    repo.add(rpm("driver-1-1", requires=["kmod-nvidia >= 610", "/opt/runfile/marker"]))
    result = project.manifest(repo.toml(), stage(rpms=["driver"])).resolve("--json", status=1)
    assert "provided = [" in result.finding("unsolvable")["hint"]
    provided = ["/opt/runfile/marker", "kmod-nvidia = 610.43"]
    project.manifest(repo.toml(), stage(rpms=["driver"], provided=provided)).resolve()
    assert project.rpms() == ["driver-1-1"]
    assert list(project.lock().settings(project.stage()).provided) == provided


def test_a_package_of_an_inactive_stream_names_the_stream(project, repo):
    streams = [("latest-dkms", "610"), ("615-open", "615")]
    modules = "".join(module_yaml("nvidia-driver", s, [f"driver-libs-3:{v}-1.x86_64"]) for s, v in streams)
    repo.add("driver-libs-3:610-1", "driver-libs-3:615-1")
    repo.publish(modules=modules + default_yaml("nvidia-driver", "latest-dkms"))
    project.manifest(repo.toml(), stage(rpms=["driver-libs"])).resolve()
    assert project.rpms() == ["driver-libs-3:610-1"]
    result = project.manifest(repo.toml(), stage(rpms=["driver-libs-615"])).resolve("--json", status=1)
    assert result.finding("no-match")["hint"] == 'add modules = ["nvidia-driver:615-open"] to the stage'
    project.manifest(
        repo.toml(), stage(rpms=["driver-libs-615"], modules=["nvidia-driver:615-open"])
    ).resolve()
    assert project.stage().modules == ("nvidia-driver:615-open",)
    assert "nvidia-driver:615-open" in project.run("emit", "dnf", "r").out


def test_a_modular_package_without_its_metadata_is_refused(project, repo, tmp_path):
    built = modular_rpm(tmp_path / "build", "llvm:17:1:abc", "1.module+el8.10+1+abc")
    repo.entries["modular"] = RepoEntry(built.rename(repo.folder / built.name), built.name)
    repo.add(rpm("scripts-1-1", provides=["only-to-install", "also-to-erase"]))
    result = project.manifest(repo.toml(), stage(rpms=["modular"])).resolve("--json", status=1)
    assert result.codes() == ["module-metadata-missing"]
    project.manifest(repo.toml(more="module_hotfixes = true"), stage(rpms=["modular"])).resolve()


def test_a_package_that_is_only_named_like_a_modular_one_installs(project, repo, tmp_path):
    repo.add("llvm-17-1.module+el8.10+1+abc")
    assert project.manifest(repo.toml(), stage(rpms=["llvm"])).resolve("--json").codes() == []
    (root := Root(project, tmp_path)).install()
    assert root.rpms() == ["llvm-17-1.module+el8.10+1+abc"]


def test_an_excluded_package_names_the_setting(project, repo):
    repo.add(rpm("app-1-1", requires=["lib"]), "lib-1-1")
    project.manifest(repo.toml(more='excludepkgs = "li*"'), stage(rpms=["app"]))
    finding = project.resolve("--json", status=1).finding("unsolvable")
    assert "lib-1-1.x86_64 is excluded by repos.main.excludepkgs" in text_of(finding)


@pytest.mark.parametrize("name", ["CUDA-deps", "modules"])
def test_the_name_of_a_repository_does_not_change_why_a_package_is_excluded(project, repo, name):
    repo.add("tool-1-1")
    project.manifest(repo.toml(name, 'excludepkgs = ["tool"]'), stage(rpms=["tool"]))
    [finding] = project.resolve("--json", status=1).json["findings"]
    assert (finding["code"], finding["message"], finding["hint"]) == (
        "no-match",
        f"`tool` is excluded by repos.{name}.excludepkgs",
        "change that repository's settings, or ask for another version",
    )


def test_the_cause_is_not_one_that_an_older_build_would_get_round(project, repo):
    repo.add(*(f"libnccl-2.{minor}.1-1+cuda12.9" for minor in (1, 2)), "lib-1-1", "lib-2-1")
    repo.add(rpm("old-1-1", requires=["libnccl < 2.2", "lib = 1"]), rpm("new-1-1", requires=["lib = 2"]))
    project.manifest('[target]\ncuda = "12.9"\n', repo.toml(), stage(rpms=["libnccl", "old", "new"]))
    details = "\n".join(project.resolve("--json", status=1).finding("unsolvable")["details"])
    assert "requires lib = 2" in details
    assert "libnccl" not in details
