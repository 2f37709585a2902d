"""A release: a name, and the manifest and lock files that carry that name."""

from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import InputError
from cudalock.model.lock import Lock
from cudalock.model.lock_format import read_lock
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import read_manifest
from cudalock.plumbing.data import DATA
from cudalock.plumbing.files import shown
from cudalock.plumbing.toml_tables import is_name
from cudalock.plumbing.words import nearest

MANIFEST_SUFFIX = ".in.toml"
LOCK_SUFFIX = ".lock.toml"
DEMO = "demo"
BUILT_IN = ("26.05", "26.08", "vllm-cu129")


@dataclass(frozen=True, slots=True)
class Release:
    name: str
    folder: Path  # relative locations start here

    @property
    def manifest_path(self) -> Path:
        return self.folder / (self.name + MANIFEST_SUFFIX)

    @property
    def lock_path(self) -> Path:
        return self.folder / (self.name + LOCK_SUFFIX)

    def read_manifest(self) -> Manifest:
        if not self.manifest_path.exists():
            command = "resolve" if self.name in (DEMO, *BUILT_IN) else "init"
            raise self._missing(self.manifest_path, f"start one with `cudalock {command} {self.name}`")
        return read_manifest(self.manifest_path)

    def read_lock(self) -> Lock:
        if not self.lock_path.exists():
            raise self._missing(self.lock_path, f"run `cudalock resolve {self.name}` first")
        return read_lock(self.lock_path)

    def _missing(self, path: Path, hint: str) -> InputError:
        known = {release.name for release in all_releases(self.folder)} | {DEMO, *BUILT_IN}
        if self.name not in known and (close := nearest(self.name, known)):
            hint = f"did you mean `{close}`? If not, {hint}"
        return InputError(f"{shown(path)} does not exist", hint=hint)


def find_release(argument: str | Path, locks_dir: str | Path = "locks") -> Release:
    """`argument` is a release's name, or the path of its manifest or lock."""
    name, folder = str(argument), Path(locks_dir)
    for suffix in (MANIFEST_SUFFIX, LOCK_SUFFIX):
        if name.endswith(suffix):
            name, folder = Path(name).name.removesuffix(suffix), Path(name).parent
    if not is_name(name) or name.endswith(".toml"):
        hint = f"give a name such as 26.08, or a path that ends in {MANIFEST_SUFFIX} or {LOCK_SUFFIX}"
        raise InputError(f"{argument} is not a release", hint=hint)
    return Release(name, folder)


def all_releases(folder: Path) -> list[Release]:
    names = {
        path.name.removesuffix(suffix)
        for suffix in (MANIFEST_SUFFIX, LOCK_SUFFIX)
        for path in folder.glob(f"*{suffix}")
    }
    return [Release(name, folder) for name in sorted(names) if is_name(name)]


def built_in_manifest(name: str) -> str | None:
    """The text of a manifest that ships with cudalock."""
    if name not in BUILT_IN:
        return None
    packaged = DATA / "releases" / (name + MANIFEST_SUFFIX)
    in_checkout = DATA.parents[2] / "locks" / packaged.name
    return (packaged if packaged.exists() else in_checkout).read_text(encoding="utf-8")
