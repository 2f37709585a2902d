"""The folders that a system's loader searches.

glibc's loader reads ld.so.cache, and never ld.so.conf. So a folder of ld.so.conf counts as a whole only where
ldconfig is still to run: in an install, or when NVIDIA's container runtime starts an image.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from cudalock.system.loader_cache import ARCH_FLAGS, cached_paths
from cudalock.system.system import DEFAULT_FOLDERS, LoaderCache

_LINE = re.compile(r"^\s*(include\s+)?([^\s#]+)", re.MULTILINE)
_CACHED = re.compile(r"\0(/[^\0]*)/[^\0/]+\.so[^\0/]*(?=\0)")
_DEEPEST_INCLUDE = 4
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}


def loader_folders(
    read: Callable[[str], str], matching: Callable[[str], Iterable[str]], arch: str
) -> tuple[str, ...]:
    """`read` gives a file's text or "", and `matching` the paths that fit a glob."""

    def listed(path: str, depth: int) -> Iterator[str]:
        for is_include, name in _LINE.findall(read(path)):
            if is_include and depth < _DEEPEST_INCLUDE:
                for included in sorted(matching(posixpath.join(posixpath.dirname(path), name))):
                    yield from listed(included, depth + 1)
            elif name.startswith("/"):
                yield name.rstrip("/")

    # `ldconfig FOLDER` adds to the cache alone. Debian builds its multiarch folders into the loader.
    folders = [*listed("/etc/ld.so.conf", 0), *_CACHED.findall(read("/etc/ld.so.cache"))]
    folders += multiarch_folders(arch)
    folders += musl_folders(read, matching, arch)
    return tuple(dict.fromkeys(folders))


def musl_folders(
    read: Callable[[str], str], matching: Callable[[str], Iterable[str]], arch: str
) -> list[str]:
    if not any(matching("/lib/ld-musl-*")):
        return []
    return read(f"/etc/ld-musl-{arch}.path").replace(":", "\n").split() or ["/lib", "/usr/local/lib"]


def loader_cache(
    cache: bytes, has: Callable[[str], bool], musl: Iterable[str], arch: str
) -> LoaderCache | None:
    """None without glibc. Its place tells which folders are built into its loader: Debian's has no lib64."""
    multiarch = multiarch_folders(arch)
    if arch not in ARCH_FLAGS:
        return None
    if any(has(f"{folder}/libc.so.6") for folder in multiarch):
        built_in: Iterable[str] = (*multiarch, "/lib", "/usr/lib")
    elif any(has(f"{folder}/libc.so.6") for folder in DEFAULT_FOLDERS):
        built_in = DEFAULT_FOLDERS
    else:
        return None
    paths = cached_paths(cache, arch)
    if has(_LOADERS[arch]):  # libc names it, and it is in every process without a search
        paths[posixpath.basename(_LOADERS[arch])] = _LOADERS[arch]
    return LoaderCache(paths, (*built_in, *musl))


def multiarch_folders(arch: str) -> list[str]:
    return [f"{prefix}/lib/{arch}-linux-gnu" for prefix in ("", "/usr")]
