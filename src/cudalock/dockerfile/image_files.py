"""Which file of the build context, or which text of the Dockerfile, a path in the image holds."""

import posixpath
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from cudalock.dockerfile.words import Word
from cudalock.plumbing.files import TextFile


@dataclass(frozen=True, slots=True)
class ImageFiles:
    """The files that a stage's instructions have put in the image. A later entry hides an earlier one."""

    contexts: tuple[Path, ...]  # the folders that may be the build context
    entries: tuple[tuple[str, Path | Word], ...] = ()

    def in_context(self, source: str) -> list[Path]:
        """The files and folders that a COPY source matches. As in Docker, none is outside the context."""
        parts = [part for part in posixpath.normpath(f"/{source}").split("/") if part]
        for context in self.contexts:
            found = [context]
            for part in parts:
                folders = (folder for folder in found if folder.is_dir())
                found = [p for folder in folders for p in folder.iterdir() if fnmatchcase(p.name, part)]
            if inside := [path for path in found if path.resolve().is_relative_to(context.resolve())]:
                return sorted(inside)
        return []

    def adding(self, path: str, content: Path | Word) -> Self:
        return replace(self, entries=(*self.entries, (posixpath.normpath(path), content)))

    def find(self, path: str) -> Path | Word | None:
        path = posixpath.normpath(path)
        for target, content in reversed(self.entries):
            if path == target:
                return content
            if isinstance(content, Path) and path.startswith(folder := target.rstrip("/") + "/"):
                file = content / path.removeprefix(folder)
                if file.is_file() and file.resolve().is_relative_to(content.resolve()):
                    return file
        return None

    def read(self, path: str) -> TextFile | None:
        content = self.find(path)
        if isinstance(content, Word):
            name, _, line = content.place.rpartition(":")
            return TextFile(content.text, name, int(line)) if content.known else None
        return TextFile.read(content) if content and content.is_file() else None
