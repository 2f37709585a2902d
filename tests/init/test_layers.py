"""A new release has layers, and one that is copied keeps its own choice."""

DOCKERFILE = "FROM rockylinux:9 AS a\nRUN dnf install -y a\nFROM a\nRUN dnf install -y b\n"


def test_blank_and_imported_stages_have_layers(init):
    assert init({}).layers == [True]
    assert init({"Dockerfile": DOCKERFILE}).layers == [True, True]


def test_a_copied_release_gets_none(init, project):
    project.manifest('[target]\ndistro = "almalinux-9"\n[stages.s]\nrpms = ["a"]', release="old")
    assert init({}, "--from", "old").layers == [False]
