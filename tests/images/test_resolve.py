"""Base images through the real command."""

from support.images import base_layer
from support.repos import rpm


def test_a_moved_tag_changes_the_lock_only_on_an_upgrade(project, repo, registry):
    repo.add(rpm("app-1-1", requires=["library"]), "library-3-1", "other-1-1")
    image, mirror = "quay.io/stand-in/base:1", ("--mirror", registry.mirror("quay.io"))

    def resolve(rpms, *options):
        project.manifest(repo.toml(), f'[stages.s]\nimage = "{image}"\nrpms = {rpms}')
        project.resolve(*mirror, *options)
        return project.stage().digest, list(map(str, project.stage().base)), project.rpms()

    first = registry.push("stand-in/base:1", [base_layer("library-1-1")])["x86_64"]
    assert resolve(["app"]) == (first, ["library-1-1.x86_64"], ["app-1-1"])
    second = registry.push("stand-in/base:1", [base_layer("library-2-1")])["x86_64"]
    assert resolve(["app", "other"]) == (first, ["library-1-1.x86_64"], ["app-1-1", "other-1-1"])
    assert resolve(["app"], "--upgrade-package", image) == (second, ["library-2-1.x86_64"], ["app-1-1"])


def test_a_wrong_image_is_bad_input_and_writes_no_lock(project, repo, registry):
    registry.push("arm:1", {"aarch64": [{}]})
    for tag, code in (("1", "image-arch"), ("2", "image-missing")):
        project.manifest(
            repo.add("app-1-1").toml(), f'[stages.s]\nimage = "{registry.host}/arm:{tag}"\nrpms = "app"'
        )
        assert project.resolve("--json", status=2).codes("error") == [code]
    assert not project.lock_path().exists()
