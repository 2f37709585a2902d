"""Which versions of the toolkit's wheels belong to which CUDA minor, going by the `cuda-toolkit` wheels."""

from packaging.version import InvalidVersion, Version

from cudalock.cuda.naming import CudaBuild, is_toolkit_wheel
from cudalock.model.requirements import project_name
from cudalock.net.parallel import Memo
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.offers import Offers
from cudalock.wheels.pages import Link

TOOLKIT_PROJECT = "cuda-toolkit"


class ToolkitWheels:
    """A component's version need not tell its CUDA: cuBLAS 13.1.1.3 is a part of CUDA 13.0."""

    def __init__(self, offers: Offers, metadata: Memo[Link, Metadata]) -> None:
        self._offers, self._metadata = offers, metadata
        self._components: Memo[str, dict[str, Version]] = Memo(self._read_components)
        self._around: Memo[CudaBuild, tuple[str, str]] = Memo(self._updates_around)

    def is_after(self, project: str, version: str, cuda: CudaBuild) -> bool:
        """Whether a component's version came with a later minor. A patch between two minors did not."""
        last, following = self._around(cuda) if is_toolkit_wheel(project) else ("", "")
        first_later = self._components(following).get(project) if following else None
        if first_later is None or Version(version) < first_later:
            return False
        own = self._components(last).get(project) if last else None
        return own is None or Version(version).release > own.release

    def _updates_around(self, cuda: CudaBuild) -> tuple[str, str]:
        """The major's last update up to this minor, and its first one after. Either may be empty."""
        versions = sorted(map(Version, self._offers(TOOLKIT_PROJECT)))
        updates = [v for v in versions if v.major == cuda.major and not v.is_prerelease]
        up_to = [str(v) for v in updates if v.minor <= (cuda.minor or 0)]
        return "".join(up_to[-1:]), "".join(map(str, updates[len(up_to) :][:1]))

    def _read_components(self, update: str) -> dict[str, Version]:
        components = {}
        for requirement in self._metadata(self._offers(TOOLKIT_PROJECT)[update]).requires:
            for clause in (c for c in requirement.specifier if c.operator in ("==", ">=", "~=")):
                try:
                    components[project_name(requirement.name)] = Version(clause.version.removesuffix(".*"))
                except InvalidVersion:
                    continue
        return components
