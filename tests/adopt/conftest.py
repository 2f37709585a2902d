import re
import tomllib
from textwrap import dedent

import pytest

from support.images import base_layer, publish_statically
from support.repos import wheel

BLOCK = re.compile(r"(?ms)^# cudalock:begin release=r (.*?)$.*?^# cudalock:end$")


class Adopter:
    """A project with a base image, a repository and an index. `BASE` in a Dockerfile names that image."""

    def __init__(self, project, server, repo, index):
        self.project, self.server, self.repo, self.index = project, server, repo, index
        # `adopt` fetches nothing from a loopback address. curl and git take this name for one.
        self.origin = server.url.replace("127.0.0.1", "downloads.localhost")
        self.path = project.folder / "Dockerfile"
        repo.add("tool-1-1", "lib-1-1", "extra-1-1", "python3-dnf-plugin-versionlock-1-1")
        index.add(wheel("torch", "2.14.0", requires=["dep"]), wheel("dep", "1.0"), wheel("other", "1.0"))
        self.base = self.publish("base")
        self.settings = f'[target]\npython = "3.11"\nglibc = "2.28"\n{repo.toml()}\n{index.toml()}\n'
        self.options = ["--distro=none", f"--mirror={self.origin}={server.url}"]
        project.manifest(self.settings)

    def publish(self, name, arches=("x86_64",)):
        publish_statically(self.server, f"{name}:1", {one: [base_layer(f"bash-5-1.{one}")] for one in arches})
        return f"{self.server.url.removeprefix('http://')}/{name}:1"

    def write(self, text, name="Dockerfile"):
        path = self.project.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n").replace("BASE", self.base).replace("ORIGIN", self.origin))

    def run(self, *arguments, status=0):
        return self.project.run("adopt", "r", *arguments, *self.options, status=status)

    def __call__(self, text, *arguments, status=0):
        """Adopts the Dockerfile, and checks that `verify` agrees and a second run changes nothing."""
        self.write(text)
        result = self.run("Dockerfile", *arguments, "--json", status=status)
        if result.json.get("written"):
            given = [one for one in arguments if one.startswith(("--build-arg", "--target"))]
            self.project.run(
                "verify", "r", "--offline", "--dockerfile=Dockerfile", *given, status=result.status
            )
            assert self.run("Dockerfile", *arguments, "--json", status=result.status).json["written"] == []
        return result

    def outline(self, name="Dockerfile"):
        """The file with one line for each block, and no digests."""
        text = (self.project.folder / name).read_text()
        text = BLOCK.sub(lambda match: f"[{re.sub(' (part=steps|env=no)|stage=', '', match[1])}]", text)
        return re.sub(r"@sha256:\w+", "@PIN", text).replace(self.base, "BASE")

    def expect(self, text):
        assert self.outline() == dedent(text).lstrip("\n")

    @property
    def manifest(self):
        return tomllib.loads((self.project.locks / "r.in.toml").read_text())

    def files(self):
        return {path: path.read_bytes() for path in self.project.folder.rglob("*") if path.is_file()}


@pytest.fixture
def adopt(project, server, repo, index):
    return Adopter(project, server, repo, index)
