"""The suites that a stage's debs come from: its base image's sources, with the manifest's repositories."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from cudalock.deb.repository import Suite
from cudalock.deb.sources import AptFiles, SourceLine
from cudalock.findings import Finding, with_masked_path, without_login
from cudalock.model.debs import DEB_ARCHES
from cudalock.model.lock import LockedKey, LockedRepo
from cudalock.model.manifest import Manifest, Repo
from cudalock.model.manifest_format import manifest_as_table
from cudalock.net.keys import parse_keys
from cudalock.plumbing.urls import is_remote, problem_with

_NVIDIAS = re.compile(r"/compute/cuda/repos/\w+/\w+$")
_FINGERPRINT = re.compile(r"(?<![^\s,])([0-9A-Fa-f]{40}|[0-9A-Fa-f]{64})!?(?![^\s,])")


@dataclass(frozen=True, slots=True)
class Sources:
    suites: Mapping[str, Sequence[Suite]]  # by image. A stage with none has the empty name
    ids: frozenset[str]  # of the images' sources, disabled ones too
    findings: tuple[Finding, ...]


def sources_for(manifest: Manifest, arch: str, bases: Sequence[AptFiles]) -> Sources:
    """A table with a `baseurl` replaces the base's source of that id. One without it adjusts that source."""
    lines = {base.image: base.sources(DEB_ARCHES[arch]) for base in bases}
    ids = _ids(bases, lines)
    tables = {**manifest.repos, **{repo.id: repo for repo in manifest.repos_for(arch)}}
    written = manifest_as_table(manifest).get("repos", {})
    suites: dict[str, list[Suite]] = {}
    findings = []
    for base in bases:
        own: dict[tuple[str, str], Suite] = {}
        for line in lines[base.image]:
            repo_id = ids[line.repository]
            table = tables.get(repo_id, Repo(repo_id))
            if repo_id not in written:  # the preset's table yields to the base's own source
                table = Repo(repo_id)
            if table.baseurl or not table.enabled:
                continue
            if not is_remote(line.url) or problem_with(without_login(line.url)):
                findings.append(_skipped(base, line, repo_id))
                continue
            for suite in _of_base(base, line, table):
                own[repo_id, suite.name] = _merged(own.get((repo_id, suite.name)), suite)
        in_base = {repo_id for repo_id, _ in own}
        added = (repo for repo in manifest.repos_for(arch) if repo.baseurl and repo.id not in in_base)
        suites[base.image] = [*own.values(), *(one for repo in added for one in _each_suite(repo))]
    return Sources(suites, frozenset(ids.values()), tuple(findings))


def locked_suites(repo: LockedRepo) -> list[Suite]:
    """Where a locked repository's indexes are, with the keys that the lock trusts."""
    settings = Repo(
        repo.id,
        repo.baseurl,
        gpgcheck=repo.gpgcheck,
        suites=repo.suites,
        components=repo.components,
        check_valid_until=repo.check_valid_until,
    )
    return [replace(suite, keys=repo.keys, in_base=repo.in_base) for suite in _each_suite(settings)]


def _each_suite(repo: Repo) -> list[Suite]:
    return [Suite(repo, name) for name in repo.suites or [""]]


def _ids(bases: Sequence[AptFiles], lines: Mapping[str, Sequence[SourceLine]]) -> dict[tuple[str, bool], str]:
    """A name for each repository: that of the first file which has it, such as `debian`."""
    ids: dict[tuple[str, bool], str] = {}
    for base in bases:
        for line in (line for line in lines[base.image] if line.repository not in ids):
            stem = PurePosixPath(line.file).stem
            name = re.sub(
                r"[^\w.-]", "-", base.distro[0] or "base" if stem == "sources" else stem, flags=re.ASCII
            )
            name = name.lstrip("._-") or "base"
            same = (other for other in lines[base.image] if other.repository == line.repository)
            if all(other.suite.endswith("-security") for other in same) and "security" not in name:
                name += "-security"
            if _NVIDIAS.search(line.url):
                name = "cuda"
            numbered = (name if number == 1 else f"{name}-{number}" for number in range(1, len(ids) + 2))
            ids[line.repository] = next(one for one in numbered if one not in ids.values())
    return ids


def _of_base(base: AptFiles, line: SourceLine, table: Repo) -> Iterator[Suite]:
    repo = replace(
        table,
        baseurl=with_masked_path(line.url),
        components=(table.components or line.components) if line.components else (),
        archives=table.archives or tuple(filter(None, [line.snapshots])),
        check_valid_until=table.check_valid_until and line.check_valid_until,
    )
    own = line.suite if line.components or line.suite.strip("./") else ""
    keys = () if table.gpgkey else _keys(base, line)
    return (Suite(repo, name, keys, in_base=True) for name in table.suites or [own])


def _merged(earlier: Suite | None, suite: Suite) -> Suite:
    """One-line sources often have a line for each component."""
    if earlier is None:
        return suite
    components = tuple(dict.fromkeys((*earlier.repo.components, *suite.repo.components)))
    return replace(earlier, repo=replace(earlier.repo, components=components))


def _keys(base: AptFiles, line: SourceLine) -> tuple[LockedKey, ...]:
    if "-----BEGIN" in line.signed_by:
        return tuple(parse_keys(line.signed_by.encode(), f"/{line.file}"))
    keys = (key for path in base.keyrings(line) for key in parse_keys(base.files.get(path, b""), f"/{path}"))
    named = {fingerprint.upper() for fingerprint in _FINGERPRINT.findall(line.signed_by)}
    return tuple(key for key in keys if key.fingerprint in named or not named)


def _skipped(base: AptFiles, line: SourceLine, repo_id: str) -> Finding:
    return Finding(
        "source-skipped",
        "warning",
        f"/{line.file} of {base.image} names {without_login(line.url)}, which is not on the web",
        f"under [repos.{repo_id}], give a baseurl for it, or set enabled = false",
    )
