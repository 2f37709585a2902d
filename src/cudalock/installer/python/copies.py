"""One installed copy of a project: its metadata, its files, and the mark that says where it came from."""

import base64
import csv
import email
import hashlib
import os
import re
import zipfile
from pathlib import Path
from typing import IO, Dict, Iterable, List, Set

from cudalock.installer.python.plan import Row, project

MARK = "cudalock-origin"  # holds the file's saved name and its sha256


class Copy:
    def __init__(self, metadata: Path) -> None:
        """`metadata` is a dist-info or an egg-info. An install that was killed may have left it empty."""
        self.metadata, self.folder = metadata, metadata.parent
        text = next(filter(None, map(_text, (metadata / "METADATA", metadata / "PKG-INFO", metadata))), "")
        fields = email.message_from_string(text.partition("\n\n")[0])
        self.name = project(fields.get("Name") or metadata.stem.split("-")[0])
        self.version = fields.get("Version", "")

    def is_version(self, version: str) -> bool:
        return _version_parts(self.version) == _version_parts(version)

    def sizes(self) -> Dict[str, str]:
        """The size that RECORD gives for each file, by the file's whole path. Cached bytecode has none."""
        sizes = {self._path(name): size for name, _, size in self._record()}
        kept = _without_cached_bytecode(sizes)
        return {path: size if path in kept else "" for path, size in sizes.items()}

    def files(self) -> Set[str]:
        """The files that an installer has listed. Empty for what a distribution or distutils installed."""
        listed = _text(self.metadata / "installed-files.txt").splitlines()
        return {*self.sizes(), *(os.path.normpath(self.metadata / name) for name in listed)}

    def modules(self) -> List[str]:
        names = _text(self.metadata / "top_level.txt").split() or [self.name.replace("-", "_")]
        return [name for name in names if name.isidentifier()]

    def is_marked_as(self, row: Row) -> bool:
        # An install over this one leaves the mark, but takes it out of RECORD.
        return _text(self.metadata / MARK) == _mark(row) and self._path(self._own(MARK)) in self.sizes()

    def mark_as(self, row: Row) -> None:
        """Only a finished install gets the mark. RECORD lists it, so that it goes when the project does."""
        mark = _mark(row).encode()
        (self.metadata / MARK).write_bytes(mark)
        digest = base64.urlsafe_b64encode(hashlib.sha256(mark).digest()).decode().rstrip("=")
        record = []
        for name, checksum, size in self._record():
            # Some wheels were changed after their RECORD was written, and would look damaged ever after.
            # Their hashes stay, as they do under pip, since `diff` tells builds apart by them.
            actual = size_of(self._path(name))
            if name != self._own(MARK) and (actual or checksum):
                record.append([name, checksum, actual if size else ""])
        record.append([self._own(MARK), f"sha256={digest}", str(len(mark))])
        with (self.metadata / "RECORD").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(record)

    def has_files_of(self, wheel: Path) -> bool:
        """Whether another installer has finished installing these very bytes."""
        names = _without_cached_bytecode(name for name, _, _ in self._record())
        if self._own("INSTALLER") not in names or not all(size_of(self._path(name)) for name in names):
            return False
        with zipfile.ZipFile(wheel) as packed:
            listed = (name for name in packed.namelist() if not name.endswith(("/", ".dist-info/RECORD")))
            members = _without_cached_bytecode(listed)
            generated = re.compile(r"\.\./|[^/]+\.dist-info/")
            if not members <= names or not all(map(generated.match, names - members)):
                return False
            for name in members:
                with packed.open(name) as locked, (self.folder / name).open("rb") as installed:
                    if sha256_of(locked) != sha256_of(installed):
                        return False
        return True

    def _record(self) -> List[List[str]]:
        return [
            entry for entry in csv.reader(_text(self.metadata / "RECORD").splitlines()) if len(entry) == 3
        ]

    def _own(self, name: str) -> str:
        return f"{self.metadata.name}/{name}"

    def _path(self, name: str) -> str:
        return os.path.normpath(f"{self.folder}/{name}")


def size_of(path: str) -> str:
    """A file's size as RECORD writes it. Empty if there is no such file."""
    try:
        return str(Path(path).stat().st_size)
    except OSError:
        return ""


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in iter(lambda: file.read(1 << 20), b""):
        digest.update(block)
    return digest.hexdigest()


def _without_cached_bytecode(paths: Iterable[str]) -> Set[str]:
    """pip writes it anew, even over what a wheel ships, as NumPy's do. Images often delete it."""
    found, cached = set(paths), re.compile(r"__pycache__/([^/]+?)\.[^./]+(\.opt-\d)?\.pyc$")
    sources = {path: cached.sub(r"\1.py", path) for path in found if path.endswith(".pyc")}
    return found - {path for path, source in sources.items() if source != path and source in found}


def _mark(row: Row) -> str:
    return f"{row.saved_as} {row.sha256}\n"


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _version_parts(text: str) -> List[str]:
    text = re.sub(r"^([\d!.]+?)(\.0+)+(?![.\d]*\d)", r"\1", text.strip().lower())
    return [part.lstrip("0") for part in re.findall(r"\d+|[a-z]+|\+", text)]
