"""A solved stage as lock entries, and what the user should hear about them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cudalock.cuda.rules import RULES
from cudalock.findings import Finding
from cudalock.model.lock import LockedRpm
from cudalock.model.nevra import Nevra, version_key
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.plumbing.urls import has_control_characters, is_remote, join, problem_with, stays_inside
from cudalock.resolve.rpms.dropped import moves_for_dropped_pins
from cudalock.resolve.rpms.edges import needed_by
from cudalock.resolve.rpms.repositories import FetchedRepo
from cudalock.resolve.rpms.stage import StageSolve
from cudalock.resolve.upstream_findings import missing_pins_finding, republished_finding
from cudalock.rpm.repo.repomd import bad_metadata
from cudalock.rpm.solve.catalog import Catalog, Package, PackageFile
from cudalock.rpm.solve.solver import Solution
from cudalock.rpm.solve.specs import match_spec


def locked_rpms(client: Client, solve: StageSolve, solution: Solution) -> tuple[LockedRpm, ...]:
    catalog, new = solve.universe.catalog, solve.packages(solution)
    # A package of the base needs a new one only in place of one that goes.
    kept = (
        [catalog.package(key) for key in catalog.installed if key not in solution.remove]
        if solution.remove
        else []
    )
    edges = needed_by(catalog, new, kept, weak_deps=solve.stage.weak_deps)
    requested = _requested(solve, new)
    files = {package: _checked_file(catalog, package) for package in new}
    unhashed = [
        p
        for p, file in files.items()
        if not file.checksum or file.checksum.algorithm != "sha256" or not file.size
    ]

    def download(package: Package) -> tuple[str, int]:
        file = files[package]
        url = join(file.baseurl or catalog.sources[package.source].data.baseurl, file.path)
        path = client.download([url], file.checksum, file.size or None)
        return path.name, path.stat().st_size

    measured = dict(zip(unhashed, parallel_map(download, unhashed), strict=True))
    previous = {rpm.nevra: rpm for rpm in solve.holding.old_rpms}
    entries = []
    for package, file in files.items():
        repo = catalog.sources[package.source].data.repo
        sha256, size = measured.get(package) or (file.checksum.value if file.checksum else "", file.size)
        before = previous.get(package.nevra)
        place = (
            before if before and package.source != repo.id else file
        )  # an archive's own layout isn't the lock's
        baseurl = client.settings.mirrors.canonical(place.baseurl) if place.baseurl else ""
        entries.append(
            LockedRpm(
                nevra=package.nevra,
                repo=repo.id,
                path=place.path,
                sha256=sha256,
                size=size,
                baseurl="" if baseurl == repo.baseurl else baseurl,
                sourcerpm="" if has_control_characters(file.sourcerpm) else file.sourcerpm,
                license=" ".join("".join(c if c.isprintable() else " " for c in file.license).split()),
                module=solve.module_state.streams.get(package.id, ""),
                requested=tuple(sorted(requested[package])),
                needed_by=tuple(sorted(edges[package] - {package.name})),
                rule=_rule(solve, package, before),
            )
        )
    return tuple(entries)


def _checked_file(catalog: Catalog, package: Package) -> PackageFile:
    file, name = catalog.file(package), catalog.sources[package.source].data.name("primary")
    try:
        Nevra.parse(str(package.nevra))
    except ValueError as error:
        raise bad_metadata(name, f"lists a package that rpm could not have built: {error}") from None
    if not stays_inside(file.path) or (
        file.baseurl and (not is_remote(file.baseurl) or problem_with(file.baseurl))
    ):
        raise bad_metadata(name, f"puts {package.nevra} outside the repository")
    return file


def _requested(solve: StageSolve, new: Sequence[Package]) -> dict[Package, set[str]]:
    catalog, is_new = solve.universe.catalog, set(new)
    requested = defaultdict(set)
    for spec, origin in solve.origins.items():
        match = match_spec(catalog, spec, solve.excluded)
        matched = match.packages if match else ()
        answers = is_new.intersection(matched)
        if match and match.form == "name" and not answers:
            answers = is_new.intersection(
                other for package in matched for other in catalog.obsoleters(package)
            )
        for package in answers:
            requested[package].add(origin)
    return requested


def _rule(solve: StageSolve, package: Package, before: LockedRpm | None) -> str:
    """A pin that stays keeps the rule that first chose it, so that a relock changes no line of it."""
    rule = solve.families.rule(package) if solve.families else ""
    return before.rule if rule == "lock" and before and before.rule not in ("", "manifest") else rule


def rpm_findings(
    solve: StageSolve, rpms: Sequence[LockedRpm], repos: Mapping[str, FetchedRepo]
) -> Iterator[Finding]:
    options = solve.universe.options
    previous = {(rpm.nevra, rpm.repo): rpm for rpm in solve.holding.old_rpms}
    for rpm in rpms:
        before, fetched = previous.get((rpm.nevra, rpm.repo)), repos[rpm.repo]
        # A new key means that every file was signed anew. That is one finding, about the key.
        is_same_repo = fetched.previous is not None and not fetched.key_changed
        if before and before.sha256 != rpm.sha256 and is_same_repo and not options.names_rpm(rpm.name):
            yield republished_finding(rpm.name, str(rpm.nevra), before.sha256, rpm.sha256)
        if ".module" in rpm.nevra.release and not rpm.module and not fetched.repo.module_hotfixes:
            yield Finding(
                "module-metadata-missing",
                "error",
                f"{rpm.nevra} belongs to a module, but {rpm.repo} has no module metadata for it",
                f"dnf refuses it; add modules.yaml, or set repos.{rpm.repo}.module_hotfixes = true",
                package=rpm.name,
            )
        if options.names_rpm(rpm.name):
            yield from _held_back(solve, rpm)
    if moves := moves_for_dropped_pins(
        solve, rpms, [name for name, fetched in repos.items() if fetched.previous]
    ):
        yield missing_pins_finding(moves, replaced=options.replace_missing)


def _held_back(solve: StageSolve, rpm: LockedRpm) -> Iterator[Finding]:
    offered = (p.nevra for p in solve.universe.catalog.named(rpm.name) if p.id not in solve.excluded)
    newest = max(offered, key=lambda nevra: version_key(nevra.evr), default=rpm.nevra)
    if version_key(newest.evr) <= version_key(rpm.nevra.evr):
        return
    pin = next((spec for spec in rpm.requested if spec != rpm.name and not spec.startswith("@")), None)
    holder = (
        f"`{pin}` in the manifest"
        if pin
        else RULES.get(rpm.rule, "another package's requirement or a priority")
    )
    line = f'"{newest.name}-{newest.evr}"'
    yield Finding(
        "upgrade-blocked",
        "warning",
        f"{rpm.name} is held at {rpm.nevra.evr} by {holder}, though {newest.evr} exists",
        f"to take it, {f'replace `{pin}` with' if pin else 'add'} {line} in stages.{solve.stage.name}.rpms",
        package=rpm.name,
    )
