"""Which file of the build context, or which text of the Dockerfile, a path in the image holds."""

import os
import posixpath
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from cudalock.dockerfile.words import Word
from cudalock.plumbing.files import TextFile


def is_folder(content: Path | Word) -> bool:
    return isinstance(content, Path) and content.is_dir()


@dataclass(frozen=True, slots=True)
class ImageFiles:
    """The files that a stage's instructions have put in the image. A later entry hides an earlier one."""

    contexts: tuple[Path, ...]  # the folders that may be the build context
    entries: tuple[tuple[str, Path | Word], ...] = ()

    def in_context(self, source: str) -> list[Path]:
        """The files and folders that a COPY source matches. As in Docker, none is outside the context."""
        parts = [part for part in posixpath.normpath(f"/{source}").split("/") if part]
        if not parts:  # `COPY . DIR` doesn't show which folder is the context
            return list(reversed(self.contexts))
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
                exists = os.path.exists(file)  # noqa: PTH110 - Path.exists raises for a name that is too long
                if exists and file.resolve().is_relative_to(content.resolve()):
                    return file
        return None

    def moved(self, source: str, target: str) -> list[tuple[str, Path | Word]]:
        """The entries for a file or folder of the image, as a mount shows them at `target`."""
        source = posixpath.normpath(posixpath.join("/", source))
        folder, whole = source.rstrip("/") + "/", self.find(source)
        inside = ((path.removeprefix(folder), c) for path, c in self.entries if path.startswith(folder))
        return [*([(target, whole)] if whole else []), *((posixpath.join(target, p), c) for p, c in inside)]

    def matching(self, pattern: str) -> list[tuple[str, Path | Word]]:
        """The named files and folders that a copy from the image takes. `Machine.copy` places them."""
        whole, name = posixpath.normpath(posixpath.join("/", pattern)), posixpath.basename(pattern)
        found = [
            (f"./{path}/" if is_folder(c) else f"./{path}", c) if path else (name, c)
            for path, c in self.moved(whole, "")
        ]
        others = ((path, c) for path, c in self.entries if path != whole and fnmatchcase(path, whole))
        return found + [(posixpath.basename(path), content) for path, content in others]

    def read(self, path: str) -> TextFile | None:
        content = self.find(path)
        if isinstance(content, Word):
            name, _, line = content.place.rpartition(":")
            return TextFile(content.text, name, int(line)) if content.known else None
        return TextFile.read(content) if content and content.is_file() else None
