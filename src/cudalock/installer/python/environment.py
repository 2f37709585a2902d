"""What this Python has installed, or what it would find below an install root."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Set

from cudalock.installer.python.copies import Copy, size_of
from cudalock.installer.python.plan import Row, rows


class Environment:
    """A picture of one moment. Make a new one after an install."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._path = [] if root else _path()
        invalidate_caches()
        self.copies: Dict[str, List[Copy]] = {}  # by project, in the order of Python's path
        for folder in self.folders():
            for metadata in sorted(folder.glob("*-info")):
                if metadata.suffix in (".dist-info", ".egg-info"):
                    copy = Copy(metadata)
                    self.copies.setdefault(copy.name, []).append(copy)

    def folders(self) -> List[Path]:
        paths = (
            [self.root + path for path in (*_scheme(), *site.getsitepackages())] if self.root else self._path
        )
        found = [Path(path).resolve() for path in paths if Path(path).is_dir()]
        return sorted(set(found), key=found.index)

    def in_use(self, name: str) -> Optional[Copy]:
        """The copy that Python finds first. None also where one folder has two, which are a mix of both."""
        copies = self.copies.get(name, [])
        is_mixed = len(copies) > 1 and copies[0].folder == copies[1].folder
        return copies[0] if copies and not is_mixed and not self.hidden_by(copies[0]) else None

    def hidden_by(self, copy: Copy) -> str:
        """The module with the project's name that `import` finds first, as in an egg or a source tree."""
        module = copy.name.replace("-", "_")
        earlier = list(takewhile(lambda entry: Path(entry).resolve() != copy.folder, self._path))
        # A backport such as `dataclasses` is meant to stand behind the standard library.
        standard = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED"))
        found = PathFinder.find_spec(module, [entry for entry in earlier if entry not in standard])
        is_hidden = found and found.has_location and PathFinder.find_spec(module, [str(copy.folder)])
        return str(found.origin) if found and is_hidden else ""

    def has(self, row: Row) -> bool:
        copy = self.in_use(row.name)
        return copy is not None and copy.is_marked_as(row) and not self.changed_files(copy)

    def changed_files(self, copy: Copy) -> List[str]:
        """The files that are gone or have another size, unless a locked wheel has written over them."""
        changed = {
            path: size_of(path) for path, size in copy.sizes().items() if size and size_of(path) != size
        }
        if not changed:
            return []
        others = filter(None, (self.in_use(row.name) for row in rows("wheels") + rows("sdists")))
        explained = {entry for other in others for entry in other.sizes().items()}
        return sorted(path for path, size in changed.items() if not size or (path, size) not in explained)

    def owns(self, copy: Copy) -> bool:
        """Whether pip would install where the copy is. The distribution's folders are not ours to change."""
        places = [*_scheme(), *site.getsitepackages()]
        places = [place for place in places if place.startswith(sys.prefix + "/")]
        places = [place for place in places if not place.startswith(("/usr/lib/", "/usr/lib64/"))]
        if site.ENABLE_USER_SITE and not self.root:
            places.append(site.getusersitepackages())
        is_ours = any(copy.folder == Path(self.root + place).resolve() for place in places)
        return is_ours and os.access(copy.folder, os.W_OK)

    def remove(self, names: Iterable[str]) -> None:
        """Unlike pip, this works below an install root and without a RECORD, and keeps shared files."""
        leaving = [copy for name in names for copy in self.copies.get(name, []) if self.owns(copy)]
        if not leaving:
            return
        staying = [copy for copies in self.copies.values() for copy in copies if copy not in leaving]
        kept = {path for copy in staying for path in _files_of(copy)}
        for copy in leaving:
            _delete([Path(path) for path in _files_of(copy) - kept], copy)


def _path() -> List[str]:
    """From a new Python, since the path has only the folders that exist at the start, and pip makes some."""
    code = "import sys; print(*filter(None, sys.path), sep=chr(10))"
    return os.fsdecode(subprocess.check_output([sys.executable, "-B", "-c", code])).splitlines()


def _scheme() -> List[str]:
    return [sysconfig.get_path(kind) for kind in ("purelib", "platlib")]


def _files_of(copy: Copy) -> Set[str]:
    listed = copy.files()
    if listed:
        return listed
    found: List[Path] = []
    for name in copy.modules():
        package = copy.folder / name
        # A link may lead to someone's source tree, which is not ours to delete.
        found += [package] if package.is_symlink() else package.glob("**/*")
        found += [*copy.folder.glob(f"{name}.py"), *copy.folder.glob(f"{name}.*so")]
    return set(map(str, found))


def _delete(paths: List[Path], copy: Copy) -> None:
    """The metadata goes last, so that the next run can finish what a killed one began."""
    paths = [path for path in paths if copy.metadata not in path.parents]
    sources = (path for path in paths if path.suffix == ".py")
    paths += [code for path in sources for code in path.parent.glob(f"__pycache__/{path.stem}.*.pyc")]
    for path in paths:
        if path.is_symlink() or path.is_file():
            path.unlink()
    # An empty folder would still import, as a namespace package.
    folders = {folder for path in paths for folder in (path, *path.parents) if copy.folder in folder.parents}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
    if copy.metadata.is_dir() and not copy.metadata.is_symlink():
        shutil.rmtree(copy.metadata)
    else:
        copy.metadata.unlink()
