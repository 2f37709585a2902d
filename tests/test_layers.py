"""Imports point one way, only the command line prints, and the quick commands stay light."""

import ast
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter

import pytest

from support.judges import CHECKOUT, run
from support.stored import copy_version_1, resolve_version_1

SOURCE = CHECKOUT / "src/cudalock"
LAYERS = [
    "findings",
    "errors",
    "plumbing",
    "model installer",
    "release",
    "net",
    "rpm deb wheels",
    "cuda elf images dockerfile",
    "emit system",
    "loading",
    "verify",
    "resolve snapshot",
    "audit review init demo",
    "adopt",
    "cli",
]


def layer(name):
    return next((index for index, names in enumerate(LAYERS) if name in names.split()), 0)


@cache
def modules():
    paths = (path for path in SOURCE.rglob("*.py") if path.parent != SOURCE or not path.name.startswith("__"))
    return [(path.relative_to(SOURCE), ast.parse(path.read_text())) for path in sorted(paths)]


def package_of(path):
    return path.parts[0].removesuffix(".py")


@cache
def imported(tree):
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names += (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
    return names


def test_every_package_has_a_layer():
    assert {package_of(path) for path, _ in modules()} == set(" ".join(LAYERS).split())


def test_imports_point_one_way():
    upwards = [
        f"{path} imports {name}"
        for path, tree in modules()
        for name in imported(tree)
        if name.startswith("cudalock.") and layer(name.split(".")[1]) > layer(package_of(path))
    ]
    assert upwards == []


def test_no_packages_import_each_other_even_late_or_only_for_types():
    needs = defaultdict(set)
    for path, tree in modules():
        ours = {name.split(".")[1] for name in imported(tree) if name.startswith("cudalock.")}
        needs[package_of(path)] |= ours - {package_of(path)}
    assert "verify" in needs["cli"]
    TopologicalSorter(needs).prepare()  # its error names the cycle


def test_loading_reaches_neither_the_lock_nor_the_network_through_any_import():
    trees = {".".join(("cudalock", *path.with_suffix("").parts)): tree for path, tree in modules()}
    reached = [name for name in trees if name.startswith("cudalock.loading.")]
    for module in reached:  # which grows
        for name in imported(trees[module]):
            parent = name.rpartition(".")[0]
            found = (name, parent, f"{parent}.__init__")
            reached += [one for one in found if one in trees and one not in reached]
    assert "cudalock.cuda.fleet" in reached
    allowed = [f"cudalock.model.{name}" for name in ("gpus", "nevra", "debs", "deb_versions", "__init__")]
    assert [name for name in reached if name.split(".")[1] in ("model", "net") and name not in allowed] == []


def test_only_the_command_line_prints():
    programs = ("bridge.py", "solv_worker.py")  # they answer their parent on stdout
    printing = [
        str(path)
        for path, tree in modules()
        if path.parts[0] not in ("cli", "installer") and path.name not in programs
        if {"click", "rich"} & {name.partition(".")[0] for name in imported(tree)}
        or any(isinstance(node, ast.Name) and node.id == "print" for node in ast.walk(tree))
    ]
    assert printing == []


@pytest.mark.parametrize("command", ["resolve stored", "verify --offline", "emit script stored --stage base"])
def test_the_quick_commands_load_no_heavy_library(project, server, command):
    copy_version_1(project)
    resolve_version_1(project, server)
    script = "import sys, cudalock.cli as cli; status = cli.main(sys.argv[1:]); print(status, *sys.modules)"
    status, *loaded = (
        run(sys.executable, "-c", script, *command.split(), cwd=project.folder)
        .stdout.splitlines()[-1]
        .split()
    )
    heavy = {"solv", "createrepo_c", "requests", "rich", "yaml", "pysequoia", "tomlkit"}
    assert (status, heavy & set(loaded)) == ("0", set())


@pytest.mark.parametrize("command", ["resolve r", "verify --offline", "emit script r"])
def test_a_release_without_wheels_needs_no_packaging(project, repo, command):
    project.manifest(repo.add("a-1-1").toml(), '[stages.s]\nrpms = ["a"]').resolve()
    script = "import sys; sys.modules['packaging'] = None; import cudalock.cli as cli; cli.run()"
    run(sys.executable, "-c", script, *command.split(), cwd=project.folder)


@pytest.mark.parametrize("command", ["resolve demo --recheck", "emit dockerfile demo --stage base"])
def test_a_release_of_rpms_and_wheels_loads_no_code_for_debs_git_or_files(project, command):
    project.run("resolve", "demo")
    script = "import sys, cudalock.cli as cli; status = cli.main(sys.argv[1:]); print(status, *sys.modules)"
    printed = run(sys.executable, "-c", script, *command.split(), cwd=project.folder).stdout
    status, *loaded = printed.splitlines()[-1].split()
    unused = ("deb", "net.git", "net.unpacking", "resolve.debs", "resolve.files", "emit.deb_tables")
    assert (status, {f"cudalock.{name}" for name in unused} & set(loaded)) == ("0", set())
