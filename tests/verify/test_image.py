import hashlib
import sys
from dataclasses import replace

import pytest

from cudalock.errors import UnavailableError
from cudalock.images.image import offered_arches, source_of
from cudalock.images.named import named_image
from cudalock.model.lock import Lock, LockedRepo, LockedRpm, LockedStage, LockedWheel
from cudalock.model.manifest import Manifest, Stage, Target
from cudalock.model.nevra import Nevra
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.verify.image.check import check_image
from support.images import Link, base_layer, write_layout
from support.judges import run
from support.repos import rpm, signing_key, wheel

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"opt/venv/lib/python{PYTHON}/site-packages"
SYSTEM_SITE = f"usr/local/lib64/python{PYTHON}/site-packages"
LIBRARY = rpm("library-1:2-1", files={"/usr/lib64/library.so": b"locked"})
TORCH = wheel(
    "Stand.In_torch",
    "2.0+cu132",
    files={
        "torch/__init__.py": b"locked",
        "torch/__pycache__/__init__.cpython-311.pyc": b"as in NumPy's wheels",
        "torch/sourceless.pyc": b"locked",
        "stand_in_torch-2.0+cu132.data/platlib/native.so": b"native",
        "stand_in_torch-2.0+cu132.data/data/share/notes": b"notes",
        "stand_in_torch-2.0+cu132.data/scripts/tool": b"#!python\n",
    },
)
SYSTEM_PYTHON = {f"usr/bin/python{PYTHON}": b"", "usr/bin/python3": Link(f"python{PYTHON}")}
VENV = {
    "opt/venv/pyvenv.cfg": b"home = /usr/bin\ninclude-system-site-packages = false\n",
    "opt/venv/bin/python3": Link("/usr/bin/python3"),
    "opt/venv/lib64": Link("lib"),
}


def recorded(site, name, version):
    return {f"{site}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n".encode()}


@pytest.fixture(scope="module")
def base():
    return base_layer("glibc-1-1", "old-1-1") | SYSTEM_PYTHON | recorded(SYSTEM_SITE, "from-base", "1")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The layer that a correct build adds, with the wheel installed by uv."""
    root = tmp_path_factory.mktemp("built")
    (file := root / TORCH.file_name).write_bytes(TORCH.build())
    options = ("--offline", "--no-cache", "--no-config", "--python", sys.executable)
    run(sys.executable, "-m", "uv", "pip", "install", *options, "--prefix", root / "opt/venv", file)
    files = {
        str(path.relative_to(root)): path.read_bytes() for path in root.glob("opt/**/*") if path.is_file()
    }
    return files | VENV | base_layer("glibc-1-1", LIBRARY)


@pytest.fixture
def check(tmp_path, base, monkeypatch):
    def saved(name, data):
        (tmp_path / name).write_bytes(data)
        return name, hashlib.sha256(data).hexdigest(), len(data)

    stage = LockedStage(
        "s",
        "x86_64",
        "oci:base",
        write_layout(tmp_path / "base", [base])["x86_64"],
        base=(Nevra.parse("glibc-1-1.x86_64"), Nevra.parse("old-1-1.x86_64")),
        erases=(Nevra.parse("old-1-1.x86_64"),),
        rpms=(LockedRpm(Nevra.parse(LIBRARY.nevra), "r", *saved("a.rpm", LIBRARY.build(signing_key()))),),
        wheels=(LockedWheel("stand-in-torch", TORCH.version, *saved(TORCH.file_name, TORCH.build())),),
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def check(
        *layers,
        contents=False,
        interpreter="",
        path="/opt/venv/bin:/usr/bin",
        allow=(),
        squashed=False,
        **changes,
    ):
        write_layout(
            tmp_path / "elsewhere/built", [*layers] if squashed else [base, *layers], env=[f"PATH={path}"]
        )
        manifest = Manifest(
            Target(python=PYTHON), {}, {}, {"s": Stage("s", interpreter=interpreter, allow=allow)}
        )
        lock = Lock(manifest, (LockedRepo("r", "x86_64", "."),), (replace(stage, **changes),))
        client = Client(Settings(cache_dir=tmp_path / "cache"), tmp_path)
        with named_image(client, "oci:built") as image:
            return {
                f.code: f for f in check_image(client, "r", lock, lock.stages[0], image, contents=contents)
            }

    return check


def problems(findings):
    return sorted(code for code, finding in findings.items() if finding.severity != "note")


def test_a_correct_image_passes_and_the_note_says_what_was_compared(check, built):
    findings = check(built)
    assert sorted(findings) == ["image-compared", "image-python"]
    assert findings["image-compared"].message.startswith("compared the versions of 2 RPMs and 1 wheel")
    assert findings["image-python"].details == (f"/{SITE}",)
    assert sorted(check(built, contents=True)) == ["image-compared", "image-files-skipped", "image-python"]


def test_swapped_missing_and_extra_rpms_are_named(check, built):
    findings = check(built, base_layer("library-1:3-1", "old-1-1", "extra-1-1"))
    assert problems(findings) == ["image-rpm-differs", "image-rpm-extra", "image-rpm-missing"]
    swapped = findings["image-rpm-differs"]
    assert swapped.message == "the image has library-1:3-1.x86_64, and the lock has library-1:2-1.x86_64"
    assert (swapped.severity, swapped.package, swapped.stage) == ("error", "library", "s")
    assert "glibc-1-1.x86_64, which the locked base image has" in findings["image-rpm-missing"].message
    assert findings["image-rpm-extra"].details == ("extra-1-1.x86_64", "old-1-1.x86_64")


def test_an_image_without_a_database_fails(check, built):
    assert problems(check(built, {"var/lib/.wh.rpm": b""})) == ["image-rpm-missing"]


def test_only_contents_tells_a_rebuilt_rpm_of_the_same_version(check, built):
    rebuilt = base_layer("glibc-1-1", replace(LIBRARY, files={"/usr/lib64/library.so": b"other"}))
    assert problems(check(built, rebuilt)) == []
    assert check(built, rebuilt, contents=True)["image-rpm-contents"].package == "library"


def test_a_wheel_that_a_later_layer_swapped_or_removed_is_named(check, built):
    removed, other = {f"{SITE}/.wh.{TORCH.stem}.dist-info": b""}, recorded(SITE, "stand_in_torch", "2.0+cpu")
    assert problems(check(built, removed)) == ["image-wheel-missing"]
    for layer in (removed | other, other):
        message = check(built, layer)["image-wheel-differs"].message
        assert message == "the image has stand-in-torch 2.0+cpu, and the lock has 2.0+cu132"


def test_only_contents_tells_changed_and_missing_files(check, built):
    changes = {f"{SITE}/torch/__init__.py": b"LOCKED", f"{SITE}/native.so": b"", "opt/venv/.wh.share": b""}
    assert problems(check(built, changes)) == []
    assert check(built, changes, contents=True)["image-wheel-contents"].details == (
        f"/{SITE}/torch/__init__.py differs",
        f"/{SITE}/native.so differs",
        "/opt/venv/share/notes is missing",
    )


def test_bytecode_is_compared_only_where_the_wheel_lacks_its_source(check, built):
    compiled = {f"{SITE}/torch/__pycache__/__init__.cpython-311.pyc": b"as pip wrote it"}
    for layer in (compiled, {f"{SITE}/torch/.wh.__pycache__": b""}):
        assert problems(check(built, layer, contents=True)) == []
    found = check(built, {f"{SITE}/torch/sourceless.pyc": b"LOCKED"}, contents=True)
    assert found["image-wheel-contents"].details == (f"/{SITE}/torch/sourceless.pyc differs",)


def test_files_that_are_hard_links_into_an_installers_cache_are_compared(check, built):
    installed = {path: data for path, data in built.items() if path.startswith(SITE)}
    cached = {f"cache/{number}": data for number, data in enumerate(installed.values())}
    links = {path: Link(target, hard=True) for path, target in zip(installed, cached, strict=True)}
    assert problems(check(cached | built | links, contents=True)) == []


def test_extra_wheels_leave_out_those_of_the_base_and_of_rpms(check, built):
    packaged = recorded(f"usr/lib/python{PYTHON}/site-packages", "packaged", "1")
    owner = rpm("python3-packaged-1-1", files={f"/{path}": data for path, data in packaged.items()})
    layer = packaged | base_layer("glibc-1-1", LIBRARY, owner) | recorded(SITE, "extra", "3")
    extra = check(built, layer)["image-wheel-extra"]
    assert (extra.severity, extra.details) == ("error", (f"extra 3 in /{SITE}",))
    assert check(built, recorded(SITE, "pip", "26"))["image-wheel-extra"].severity == "note"


def test_the_images_own_application_can_be_allowed_by_name(check, built):
    own = recorded(SITE, "My_App", "3") | base_layer("glibc-1-1", LIBRARY, "agent-1-1")
    findings = check(built, own)
    assert [findings[code].severity for code in problems(findings)] == ["error", "error"]
    assert 'allow = ["image-wheel-extra:my-app"]' in findings["image-wheel-extra"].hint
    allow = ("image-wheel-extra:my-app", "image-rpm-extra:agent")
    assert problems(check(built, own, allow=allow)) == []
    stranger = check(built, own, recorded(SITE, "stranger", "1"), allow=allow)["image-wheel-extra"]
    assert (stranger.severity, stranger.details) == ("error", (f"stranger 1 in /{SITE}",))


def test_a_wheel_of_the_base_is_no_extra_in_a_higher_layer_or_a_squashed_image(check, base, built):
    assert problems(check(built, recorded(SYSTEM_SITE, "from-base", "1"))) == []
    assert problems(check(base | built, squashed=True)) == []
    assert problems(check(built, recorded(SYSTEM_SITE, "from-base", "2"))) == ["image-wheel-extra"]


def test_without_the_base_image_the_question_of_extra_wheels_stays_open(check, built):
    with pytest.raises(UnavailableError, match="from those of its base"):
        check(built, digest=f"sha256:{'0' * 64}")


def test_wheels_in_another_python_than_the_stages_do_not_count(check, built):
    missing = check(built, interpreter="/usr/bin/python3")["image-wheel-missing"]
    assert missing.details == (f"another Python has stand-in-torch 2.0+cu132 in /{SITE}",)
    assert problems(check(built, interpreter="/opt/venv/bin/python3", path="/usr/bin")) == []


def test_a_venv_off_the_path_is_an_error_that_can_be_allowed(check, built):
    assert problems(check(built, path="/usr/bin")) == ["image-python-guessed"]
    assert problems(check(built, path="/usr/bin", allow=("image-python-guessed:python3",))) == []


def test_a_venv_sees_the_systems_wheels_only_if_it_says_so(check):
    layer = VENV | {SITE: None} | base_layer("glibc-1-1", LIBRARY)
    layer |= recorded(SYSTEM_SITE, "stand_in_torch", TORCH.version)
    sharing = {"opt/venv/pyvenv.cfg": b"home = /usr/bin\r\ninclude-system-site-packages = true\r\n"}
    assert "image-wheel-missing" in check(layer, interpreter="python3")
    assert problems(check(layer | sharing, interpreter="python3")) == []


def test_an_interpreter_behind_a_linked_prefix_as_in_manylinux(check):
    layer = {"opt/python/cp3": Link("/opt/_internal/cpython"), "opt/_internal/cpython/bin/python": b""}
    layer |= recorded(
        f"opt/_internal/cpython/lib/python{PYTHON}/site-packages", "stand_in_torch", TORCH.version
    )
    assert (
        problems(check(layer | base_layer("glibc-1-1", LIBRARY), interpreter="/opt/python/cp3/bin/python"))
        == []
    )


def test_the_architectures_come_from_an_index_or_a_single_image(tmp_path):
    client = Client(Settings(cache_dir=tmp_path / "cache"))
    write_layout(tmp_path / "image", {"x86_64": [{}], "aarch64": [{}]}, tag="both")
    write_layout(tmp_path / "image", [{}], tag="one")
    assert offered_arches(client, source_of(client, "oci:image:both", tmp_path)) == ("aarch64", "x86_64")
    assert offered_arches(client, source_of(client, "oci:image:one", tmp_path)) == ("x86_64",)
