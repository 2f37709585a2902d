"""The manual's commands run, its examples parse, and its links lead somewhere."""

import html
import re
import shlex
import sys
import tomllib

import pytest

from cudalock.findings import finding_codes
from cudalock.model.manifest_format import parse_manifest
from cudalock.plumbing.toml_tables import Table
from support.judges import CHECKOUT, run
from support.manual import PAGES, blocks, documented_codes

README = CHECKOUT / "README.md"


def demo_commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    commands = (
        shlex.split(line, comments=True)
        for line in lines
        if line.startswith("cudalock ") and "\\" not in line
    )
    return [words[1:] for words in commands if "demo" in words]


@pytest.mark.parametrize("page", [page for page in PAGES if demo_commands(page)], ids=lambda page: page.name)
def test_every_command_on_the_demo_runs(project, page):
    project.resolve(release="demo")
    for arguments in demo_commands(page):
        result = project.run(*arguments)
        assert result.out or result.err


def test_the_readme_and_the_tutorial_show_the_demo():
    assert len(demo_commands(README)) >= 5
    assert len(demo_commands(CHECKOUT / "docs/tutorial.md")) >= 3


def test_ci_calls_the_readmes_test_command():
    (command,) = (block.strip() for block in blocks(README, "sh") if "pytest" in block)
    assert command in (CHECKOUT / ".ci/run").read_text()


def test_the_readmes_manifest_parses():
    (text,) = blocks(README, "toml")
    assert list(parse_manifest(Table(tomllib.loads(text), "README"), None).stages) == ["runtime"]


def test_the_readmes_picture_shows_todays_output(project):
    picture = (CHECKOUT / "docs/resolve-demo.svg").read_text().replace("&#160;", " ").replace("&#x27;", "'")
    rows = [line for line in project.resolve(release="demo").out.splitlines() if " rpm " in line]
    assert rows
    assert all(row in picture for row in rows)


def test_the_readmes_gpu_picture_shows_todays_table(project):
    picture = html.unescape(re.sub(r"<[^>]*>", "", (CHECKOUT / "docs/gpus-demo.svg").read_text()))
    project.resolve(release="demo")
    table = project.run("verify", "demo", "--contents").out
    assert "sm_90" in table
    assert "".join(table.split()) in "".join(picture.split())


def test_the_python_example_runs(project):
    project.resolve(release="demo")
    (example,) = blocks(CHECKOUT / "docs/commands.md", "python")
    locked, line, verdict = (
        run(sys.executable, "-c", example, cwd=project.folder).stdout.replace("\n\n", "\n").splitlines()
    )
    assert ("libnccl-2.30.7" in locked, line.split()[0], verdict[0]) == (True, "dnf", "0")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_documented_findings_exist_and_say_which_can_be_allowed():
    source = "".join(path.read_text() for path in (CHECKOUT / "src").rglob("*.py"))
    codes = documented_codes()
    assert [code for code in codes if f'"{code}"' not in source] == []
    assert codes == finding_codes()
