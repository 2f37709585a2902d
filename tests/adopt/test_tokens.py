"""A token that a build argument or the environment gives stays out of all that `init` and `adopt` write."""

import pytest

from support.repos import Index, wheel

DOCKERFILE = """
FROM BASE
ARG REPO_TOKEN
RUN pip install --index-url ORIGIN/t/${REPO_TOKEN}/simple app
RUN curl -o /opt/model.bin ORIGIN/t/$REPO_TOKEN/model.bin
RUN curl -H "Authorization: Bearer $REPO_TOKEN" -o /opt/other.bin ORIGIN/other.bin
RUN pip install --no-such-option=$REPO_TOKEN ./$REPO_TOKEN
"""


def everything(project, *results):
    files = (path for path in project.folder.rglob("*") if path.is_file())
    texts = (path.read_text(errors="replace") for path in files)
    return "".join((*texts, *(result.out + result.err for result in results)))


@pytest.mark.parametrize("command", [["init", "new", "--from=Dockerfile"], ["adopt", "new", "Dockerfile"]])
def test_a_build_arguments_token_is_masked(adopt, project, server, command):
    token = f"HUSH0123456789{command[0]}"
    Index(server, f"t/{token}/simple").add(wheel("app", "1.0"))
    (server.root / f"t/{token}/model.bin").write_text("weights")
    adopt.write(DOCKERFILE)
    options = [f"--build-arg=REPO_TOKEN={token}", "--distro=none", "--python=3.11"]
    mirrors = [
        f"--mirror={adopt.origin}={server.url}",
        f"--mirror={adopt.origin}/t/***={server.url}/t/{token}",
    ]
    result = project.run(*command, *options, *mirrors, "--verbose", status=None)
    assert "/t/***/simple" in (project.locks / "new.in.toml").read_text()
    assert "HUSH" not in everything(project, result)


def test_the_environment_is_not_expanded(adopt, project, monkeypatch):
    monkeypatch.setenv("REPO_TOKEN", "HUSH0123456789env")
    adopt.write("--index-url ORIGIN/t/${REPO_TOKEN}/simple\napp\n", "requirements.txt")
    adopt.write(DOCKERFILE)
    results = [
        project.run("init", name, f"--from={file}", *adopt.options)
        for name, file in (("a", "Dockerfile"), ("b", "requirements.txt"))
    ]
    assert "HUSH" not in everything(project, *results)
