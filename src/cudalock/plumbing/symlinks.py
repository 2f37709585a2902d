"""Following symbolic links in a tree of files that is not on this machine's disk."""

from collections.abc import Callable

MAX_SYMLINKS = 40  # as in Linux


def follow_symlinks(path: str, target_of: Callable[[str], str | None]) -> str:
    """The real path, with a leading slash. `..` never leaves the root, and a loop ends on a symbolic link."""
    parts, done, followed = path.split("/")[::-1], "", 0
    while parts:
        part = parts.pop()
        if part == "..":
            done = done.rpartition("/")[0]
        elif (target := target_of(f"{done}/{part}")) and followed < MAX_SYMLINKS:
            followed += 1
            parts += target.split("/")[::-1]
            done = "" if target.startswith("/") else done
        elif part not in ("", "."):
            done += f"/{part}"
    return done
