"""The three solver engines, and one resolve through each of them."""

from functools import cache

import pytest

from support.judges import SYSTEM_PYTHON, lacking, program, run

DNF_ENGINES = ("dnf4", "libdnf5")


@cache
def dnf_python(engine):
    if engine == "libdnf5":
        return program("dnf5-python")
    only_dnf4 = "from importlib.util import find_spec; assert find_spec('dnf') and not find_spec('libdnf5')"
    if run(program(SYSTEM_PYTHON), "-I", "-c", only_dnf4, status=None).returncode:
        lacking("a system Python with dnf 4 and without libdnf5")
    return SYSTEM_PYTHON


def resolve_with(project, engine, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDALOCK_DNF_PYTHON", dnf_python(engine))
        return project.resolve("--solver", "dnf", *arguments, **options)


def resolve_with_each(project, *arguments, release="r", status=0):
    """From the same old lock, all must write the same bytes and report the same. Gives libsolv's result."""
    path = project.lock_path(release)

    def lock():
        return path.read_text() if path.exists() else None

    old = lock()
    expected = project.resolve("--json", *arguments, release=release, status=status)
    new = lock()
    for engine in DNF_ENGINES:
        path.write_text(old) if old else path.unlink(missing_ok=True)
        result = resolve_with(project, engine, "--json", *arguments, release=release, status=expected.status)
        assert lock() == new, engine
        assert result.json["findings"] == expected.json["findings"], engine
    return expected
