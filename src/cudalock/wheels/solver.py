"""Solving wheels for one platform, and keeping as many wanted versions as can stay."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import UnavailableError
from cudalock.net.parallel import Memo
from cudalock.wheels.loopback import LoopbackIndex
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.offers import Offers
from cudalock.wheels.pages import Link
from cudalock.wheels.uv import NoSolution, UvRequest, compile_versions

Versions = dict[str, str]


@dataclass(frozen=True, slots=True)
class Demand:
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()

    def __or__(self, other: "Demand") -> "Demand":
        return Demand(
            tuple(sorted({*self.requirements, *other.requirements})),
            tuple(sorted({*self.constraints, *other.constraints})),
        )


class WheelSolver:
    def __init__(self, offers: Offers, metadata: Memo[Link, Metadata], scratch: Path) -> None:
        self._offers, self._scratch, self.releases_after = offers, scratch, offers.releases_after
        self._only: Mapping[str, str] = {}
        self._asked: set[str] = set()
        self._index = LoopbackIndex(self._narrowed, lambda link: metadata(link).text)

    def close(self) -> None:
        self._index.close()

    def _narrowed(self, project: str) -> Mapping[str, Link]:
        self._asked.add(project)
        offered, version = self._offers(project), self._only.get(project, "")
        return {version: offered[version]} if version in offered else offered

    def solve(
        self, demand: Demand, only: Mapping[str, str], prefer: Mapping[str, str]
    ) -> Versions | NoSolution:
        """Each project's version. `only` hides a project's other versions, if the one it names exists."""
        self._only = only
        platform = self._offers.platform
        request = UvRequest(demand.requirements, demand.constraints, prefer, platform.python, platform.arch)
        try:
            result = compile_versions(request, self._index.url, self._scratch)
        except UnavailableError:
            self._raise_index_failure()
            raise
        if isinstance(result, NoSolution):
            self._raise_index_failure()
        return result

    def _raise_index_failure(self) -> None:
        """Raise any error of our loopback index, since that is the real cause of uv's failure."""
        if self._index.failures:
            raise min(self._index.failures, key=str) from None

    def settle(
        self, demand: Demand, wanted: Mapping[str, Sequence[str]], required: Mapping[str, str]
    ) -> Versions | NoSolution:
        """A solution that keeps as many `wanted` versions as it can: all at once, or else one by one."""
        first = {project: versions[0] for project, versions in wanted.items()}
        result = self.solve(demand, {**first, **required}, {})
        if not isinstance(result, NoSolution) or not first:
            return result
        result = self.solve(demand, required, first)
        if isinstance(result, NoSolution):
            return result
        kept = {
            project: version for project, version in first.items() if result.get(project, version) == version
        }
        for project in sorted(wanted.keys() - kept.keys() - required.keys()):
            for version in (version for version in wanted[project] if version in self._offers(project)):
                attempt = self.solve(demand, {**kept, project: version, **required}, result)
                if not isinstance(attempt, NoSolution):
                    result, kept[project] = attempt, version
                    break
        return result

    def mentioned(self, failure: NoSolution) -> list[str]:
        """The projects that an explanation speaks of."""
        words = set(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", " ".join(failure.explanation)))
        return sorted(self._asked & words)
