"""pip leaves a base image's Python packages alone where they fit, and so does the first lock."""

import pytest

from cudalock.model.lock_format import read_lock
from support.base_images import python
from support.images import base_layer, publish_statically
from support.repos import wheel

OWN = "2.9.0a0+abcdef"
VISION = wheel("vision", "1.0", ["torch==2.8.0"])


@pytest.fixture
def on_base(adopt, server, index):
    index.add(wheel("torch", "2.8.0"), wheel("trainer", "1.0", ["torch"]))
    index.add(wheel("server", "1.0", ["torch"]), wheel("server", "2.0", ["torch>=2.14"]))

    def run(arguments, *others, torch="2.8.0", status=0):
        layers = [base_layer("bash-5-1"), python(wheel("torch", torch), *others, version="3.11")]
        publish_statically(server, "base:1", layers)
        return adopt(f"FROM BASE\nRUN pip install {arguments}\n", status=status)

    return run


def versions(adopt, key):
    """What the lock's last stage installs, or keeps of the base."""
    stage = read_lock(adopt.project.locks / "r.lock.toml").stages[-1]
    return {one.name: one.version for one in getattr(stage, key)}


@pytest.mark.parametrize(
    ("arguments", "torch"),
    [
        ("trainer", OWN),
        ("trainer", "2.8.0"),
        ("torch==2.8.0", "2.8.0+own"),
        ("-U trainer", OWN),
        ("-U 'torch<2.10'", OWN),
    ],
)
def test_the_bases_torch_stays_where_pip_would_leave_it(adopt, on_base, arguments, torch):
    assert on_base(arguments, torch=torch).codes("warning") == []
    assert versions(adopt, "kept") == {"torch": torch}
    assert "torch" not in versions(adopt, "wheels")


@pytest.mark.parametrize(
    "arguments",
    ["-U torch", "--ignore-installed trainer", "-U --upgrade-strategy eager trainer"],
)
def test_a_line_that_asks_for_another_torch_gets_it(adopt, on_base, arguments):
    assert on_base(arguments, torch=OWN).codes("warning") == []
    assert adopt.project.wheels()["torch"] == "2.14.0"
    assert adopt.manifest["stages"]["base"]["keep-wheels"] == ["*", "!torch"]


def test_a_version_that_the_line_asks_for_needs_no_word(adopt, on_base):
    assert on_base("'torch>2.9'").codes("warning") == []
    assert adopt.project.wheels()["torch"] == "2.14.0"


def test_an_upgrade_takes_no_older_release(adopt, on_base):
    on_base("-U torch", torch="2.15.0a0+abcdef")
    assert versions(adopt, "wheels") == {}


def test_a_reinstall_moves_only_what_its_line_needs(adopt, on_base):
    on_base("trainer && pip install --force-reinstall other", wheel("other", "0.9"), torch=OWN)
    assert versions(adopt, "wheels") == {"other": "1.0", "trainer": "1.0"}


def test_what_an_earlier_line_uninstalls_is_locked(adopt, on_base):
    on_base("other\nRUN pip uninstall -y torch\nRUN pip install trainer", torch=OWN)
    assert versions(adopt, "wheels") == {"dep": "1.0", "torch": "2.14.0", "trainer": "1.0"}


def test_a_requirement_that_rules_it_out_moves_it(adopt, on_base):
    finding = on_base("server").finding("base-wheel-replaced")
    assert finding["severity"] == "warning" and "torch 2.8.0 -> 2.14.0" in finding["message"]


def test_a_package_that_needs_the_bases_torch_is_no_obstacle(adopt, on_base):
    on_base("trainer", VISION)
    assert adopt.project.wheels() == {"trainer": "1.0"}
    assert "allow" not in adopt.manifest["stages"]["base"]


def test_a_package_that_no_index_has_stays_with_what_it_lacks_locked(adopt, on_base):
    on_base("'apex[more]'", wheel("apex", "0.1", ["torch", "dep", "other; extra == 'more'"]))
    assert versions(adopt, "kept") == {"apex": "0.1", "torch": "2.8.0"}
    assert versions(adopt, "wheels") == {"dep": "1.0", "other": "1.0"}


def test_a_base_that_gives_nothing_gets_no_key(adopt, on_base):
    on_base("other")
    assert "keep-wheels" not in adopt.manifest["stages"]["base"]


def test_a_venv_gets_its_own_torch(adopt, on_base):
    on_base("other\nRUN python3 -m venv /v\nENV PATH=/v/bin:$PATH\nRUN pip install trainer", torch=OWN)
    assert versions(adopt, "wheels")["torch"] == "2.14.0"


def test_a_hold_binds_what_stays(adopt, on_base):
    adopt.write("pip install torch\n", "setup.sh")
    on_base("trainer\nCOPY setup.sh /\nRUN sh /setup.sh", torch=OWN)
    plans = "".join(path.read_text() for path in adopt.project.folder.glob("cudalock/*/plan.txt"))
    assert f"  torch=={OWN}\n" in plans
