"""Wheels as of a day."""

import pytest
from uv import find_uv_bin

from support.installing import TARGET
from support.judges import run
from support.repos import Index, wheel
from support.sdists import backend, publish

DAY, LATER = "2024-01-01", "2025-01-01"
IN_TIME, TOO_LATE = f"{DAY}T23:59:59.5Z", "2024-01-01T19:00:00-05:00"


@pytest.fixture
def lock(project, index):
    index.add(wheel("app", "1", requires=["lib"]), wheel("lib", "1"), wheel("tool", "1"), uploaded=IN_TIME)
    index.add(wheel("app", "2", requires=["lib>=2", "tool"]), wheel("lib", "2"), uploaded=TOO_LATE)
    index.add(wheel("lib", "3"), wheel("tool", "2"), wheel("young", "1"), uploaded="2026-01-01T00:00:00Z")

    def resolve(wheels, *options, day=DAY, more="", status=0):
        as_of = f"as-of = {day}" if day else ""
        project.manifest(TARGET, as_of, index.toml(), f"[stages.s]\nwheels = {wheels.split()}", more)
        return project.resolve("--json", *options, status=status)

    return resolve


def versions(project):
    return " ".join(f"{one.name}{one.version}" for one in project.stage().wheels)


def test_setting_the_day_makes_the_lock_stale_and_moves_what_is_past_it(project, lock):
    lock("app", day="")
    assert versions(project) == "app2 lib3 tool2"
    lock("app", "--dry-run", status=None)
    assert "target.as-of" in str(project.run("verify", "--json", status=1).finding("stale-lock"))
    assert lock("app", day=LATER).codes() == []
    assert versions(project) == "app2 lib2 tool1"
    lock("app")
    assert versions(project) == "app1 lib1"
    assert "lock-version = 3" in project.lock_path().read_text()
    project.run("verify", "--strict")


def test_a_later_day_moves_nothing_until_an_upgrade(project, lock):
    lock("app")
    lock("app", day=LATER)
    assert versions(project) == "app1 lib1"
    lock("app", "--upgrade", day=LATER)
    assert versions(project) == "app2 lib2 tool1"


def test_an_exact_pin_goes_past_the_day_with_the_least_that_it_needs(project, lock):
    lock("app==2")
    assert versions(project) == "app2 lib2 tool1"
    assert "past target.as-of (2024-01-01): the manifest pins it" in project.run("why", "r", "app").out
    assert "no build of that day fits the rest" in project.run("why", "r", "lib").out
    assert "as of 2024-01-01 (target.as-of)" in project.run("why", "r", "tool").out
    lock("app")
    assert versions(project) == "app1 lib1"


def test_an_upgraded_package_stays_past_the_day_until_the_day_goes_back(project, index, lock):
    index.add(wheel("tool", "0.1"), uploaded="2020-01-01T00:00:00Z")
    lock("app tool")
    lock("app tool", "--upgrade-package", "tool")
    assert versions(project) == "app1 lib1 tool2"
    index.add(wheel("tool", "3"), uploaded="2026-02-01T00:00:00Z")
    for options in ([], ["--upgrade"]):
        lock("lib tool", *options)
        assert versions(project) == "lib1 tool2"
    assert "--upgrade-package took it" in project.run("why", "r", "tool").out
    lock("tool", day="2023-01-01")
    assert versions(project) == "tool0.1"


def test_an_upgrade_takes_along_the_pins_that_must_move(project, lock):
    lock("app")
    assert lock("app", "--upgrade-package", "app").codes() == []
    assert versions(project) == "app2 lib3 tool1"


@pytest.mark.parametrize(("asked", "pin"), [("lib>1", "lib==2"), ("young", "young==1")])
def test_a_request_that_the_day_cannot_meet_gets_the_pin_to_paste(lock, asked, pin):
    finding = lock(asked, status=1).finding("unsolvable")
    assert finding["hint"].endswith(f'"{pin}"')
    assert "target.as-of = 2024-01-01 hides" in str(finding["details"])
    lock(f"{asked} {pin}")


def test_a_file_with_no_date_needs_an_exact_pin_of_the_manifests_or_of_a_dependents(project, server, lock):
    other = Index(server, "undated").add(wheel("gpu", "1", requires=["blas==1"]))
    other.add(wheel("blas", "1"), wheel("blas", "2"))
    table = other.toml("vendor", ["gpu", "blas"])
    assert lock("gpu", more=table, status=1).finding("undated")["hint"].endswith('"gpu==1"')
    lock("gpu", more=f'constraints = ["gpu==1"]\n{table}')
    assert versions(project) == "blas1 gpu1"


def test_outdated_says_what_the_day_holds(project, lock):
    lock("app")
    assert "target.as-of, which is 2024-01-01" in project.run("outdated", "r").out


@pytest.mark.parametrize(
    "typed", ['"2024-01-01"', '" 2024/1/1"', "20240101", '"1 January 2024"', '"Jan 1, 2024"']
)
def test_the_day_may_be_typed_as_text(project, lock, typed):
    lock("app", day=typed)
    assert project.lock().manifest.target.as_of == DAY


@pytest.mark.parametrize("typed", ['"01/02/2024"', '"2024-02-30"', '"2024-01"', '""', "true", '"24-01-01"'])
def test_anything_else_is_refused(lock, typed):
    assert "target.as-of is not a day" in lock("app", day=typed, status=2).finding("bad-input")["message"]


def test_a_time_is_refused_with_the_day_to_write(lock):
    hint = lock("app", day="2024-01-02T00:00:00Z", status=2).finding("bad-input")["hint"]
    assert hint.endswith(f"as-of = {DAY}")


@pytest.mark.parametrize("cutoff", [f'"{DAY}"', '"2024-01-02T00:00:00Z"', f'"{DAY}T23:59:59Z"'])
def test_uvs_exclude_newer_sets_the_day_and_a_later_one_is_refused(project, lock, cutoff):
    text = (
        f'[project]\nname = "p"\nversion = "1"\ndependencies = ["app"]\n[tool.uv]\nexclude-newer = {cutoff}'
    )
    (project.folder / "pyproject.toml").write_text(text)
    files = 'requirements = ["../pyproject.toml"]'
    lock("", day="", more=files)
    assert (versions(project), project.lock().manifest.target.as_of) == ("app1 lib1", DAY)
    project.run("verify", "--strict")
    assert lock("", day=LATER, more=files, status=1).codes() == ["unfollowed-setting"]


def test_build_requirements_are_as_of_the_day_too(project, index, lock):
    index.add(backend("1"), uploaded=IN_TIME).add(backend("2"), uploaded=TOO_LATE)
    publish(index, "native", "1")

    def tools(*options, day=DAY):
        lock("native==1", *options, day=day, more='sdists = ["native"]')
        return [wheel.version for wheel in project.stage().build_wheels]

    assert [tools(day=""), tools()] == [["2"], ["1"]]
    assert [tools("--upgrade-package", "forge"), tools("--upgrade")] == [["2"], ["2"]]


@pytest.mark.pypi
@pytest.mark.slow
def test_real_projects_get_the_versions_that_uv_gives_for_that_day(project):
    asked = ["datasets", "tensorboardx", "diffusers"]
    target = f'[target]\npython = "3.11"\nglibc = "2.28"\nas-of = {DAY}'
    project.manifest(target, f"[stages.s]\nwheels = {asked}").resolve()
    (project.folder / "in.txt").write_text("\n".join(asked))
    platform = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_28", "--only-binary=:all:")
    options = ("--no-config", "--no-annotate", "--no-header", "--exclude-newer=2024-01-02T00:00:00Z")
    compiled = run(find_uv_bin(), "pip", "compile", project.folder / "in.txt", *platform, *options)
    assert project.wheels() == dict(line.split("==") for line in compiled.stdout.split())
