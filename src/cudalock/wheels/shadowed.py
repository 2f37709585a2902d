"""Projects that came from the default index although a private index has that name too."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from cudalock.errors import UnavailableError
from cudalock.findings import Finding
from cudalock.model.lock import LockedWheel
from cudalock.model.manifest import DEFAULT_INDEX, Index, Manifest
from cudalock.net.parallel import parallel_map
from cudalock.wheels.indexes import Indexes

# PyTorch's and NVIDIA's indexes, and their mirrors, list copies of public projects, often stale ones.
_PUBLIC_HOSTS = ("download.pytorch.org", "pypi.nvidia.com")
_PUBLIC_PROJECTS = ("torch", "triton", "nvidia-", "tensorrt", "cuda-")


def shadowed_projects(indexes: Indexes, manifest: Manifest, wheels: Sequence[LockedWheel]) -> list[Finding]:
    """A warning for each. Anyone can publish a private package's name on the public index."""

    def check(pair: tuple[Index, LockedWheel]) -> Finding | None:
        index, wheel = pair
        try:
            links = indexes.links_on(
                index, wheel.name, lambda name: name.endswith((".whl", ".tar.gz", ".zip"))
            )
        except UnavailableError:  # many indexes refuse a name that they lack
            return None
        # An index that has the very same file is a proxy of the public one.
        if not links or any(
            link.file_name == wheel.file_name and link.sha256 in ("", wheel.sha256) for link in links
        ):
            return None
        message = (
            f"{wheel.name} {wheel.version} is from the default index, and `{index.name}` has {wheel.name} too"
        )
        hint = f'if it is yours, add "{wheel.name}" to indexes.{index.name}.packages'
        return Finding("also-on-index", "warning", message, hint, package=wheel.name)

    private = list(filter(_is_private, manifest.indexes.values()))
    pairs = [(index, wheel) for index in private for wheel in wheels if wheel.index == DEFAULT_INDEX]
    return list(filter(None, parallel_map(check, pairs)))


def _is_private(index: Index) -> bool:
    is_public = index.name == DEFAULT_INDEX or urlsplit(index.url).hostname in _PUBLIC_HOSTS
    return not is_public and not all(name.startswith(_PUBLIC_PROJECTS) for name in index.packages)
