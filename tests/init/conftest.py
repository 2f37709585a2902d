import tomllib
from textwrap import dedent

import pytest


class Imported:
    def __init__(self, project, result):
        self.result = result
        self.text = (project.locks / "r.in.toml").read_text()
        self.toml = tomllib.loads(self.text)
        self.stages, self.target = self.toml["stages"], self.toml["target"]
        # Every stage gets this key, whatever was imported.
        self.layers = [stage.pop("layers", False) for stage in self.stages.values()]
        self.last = list(self.stages.values())[-1]

    def messages(self, code):
        return [finding["message"] for finding in self.result.json["findings"] if finding["code"] == code]


@pytest.fixture
def init(project):
    """Write files, and import the first of them."""

    def run(files, *arguments, status=0):
        for name, content in files.items():
            (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            (project.folder / name).write_bytes(data)
        first = ["--from", next(iter(files))] if files else []
        result = project.run("init", "r", *first, *arguments, "--force", "--json", status=status)
        return Imported(project, result) if result.status == 0 else result

    return run
