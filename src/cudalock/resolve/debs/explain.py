"""Why a stage's debs have no solution."""

from dataclasses import replace

from cudalock.deb.catalog import DebCatalog
from cudalock.deb.relations import alternatives
from cudalock.findings import Finding
from cudalock.model.debs import DebSpec
from cudalock.model.reasons import Exclusion
from cudalock.model.solving import Failure, PackageId
from cudalock.plumbing.words import listed, nearest
from cudalock.resolve.choosing.explain import Excluded, excluded_spec, remedy, stem, unsolvable, versions


def explain_debs(catalog: DebCatalog, failure: Failure, excluded: Excluded) -> list[Finding]:
    unmatched = [cause.dependency for cause in failure.causes if cause.kind == "no-match"]
    if unmatched:
        return [_no_match(catalog, spec, excluded) for spec in unmatched]
    kept_out = [cause.package for cause in failure.causes if cause.kind == "excluded"]
    reasons = {key: excluded.get(key) or _unusable(catalog, key) for key in kept_out if key is not None}
    hint, switch = _hint(catalog, failure, reasons)
    return [replace(unsolvable(catalog, failure, {**excluded, **reasons}, hint, "debs"), switch=switch)]


def _unusable(catalog: DebCatalog, key: PackageId) -> Exclusion:
    """Why the solver itself passed a build over."""
    deb = catalog.deb(key)
    installed = catalog.installed_by_name.get(deb.name)
    if installed and deb.order <= installed.order:
        return Exclusion("older" if deb.order < installed.order else "installed", installed.nevra.evr)
    return Exclusion("priority", str(deb.priority))


def _no_match(catalog: DebCatalog, spec: str, excluded: Excluded) -> Finding:
    parsed = DebSpec.parse(spec) or DebSpec(spec)
    message, details = f"nothing matches `{spec}`", tuple(versions(catalog.named(parsed.name), excluded))
    if match := catalog.match(spec):
        names = sorted({package.name for package in match.packages if package.id not in excluded})
        if match.form == "provides" and len(names) > 1:
            hint = f"ask for one of {listed(names, 12)}"
            return Finding("no-match", "error", f"`{spec}` is a virtual name of several packages", hint)
        reasons = {p.id: excluded.get(p.id) or _unusable(catalog, p.id) for p in match.packages}
        start = stem(parsed.name)
        kin = [p for name in sorted(catalog.names()) if name.startswith(start) for p in catalog.named(name)]
        return excluded_spec(catalog, spec, match, kin, {**excluded, **reasons})
    if parsed.arch not in ("", "any", "native", "all", catalog.arch):
        hint = f"only debs for {catalog.arch} can be locked in this stage"
    elif details and parsed.suite:
        indexes = (index for deb in catalog.builds(parsed.name) for index in deb.indexes if index.repo)
        suites = sorted({suite for index in indexes for suite in index.suites})
        hint = f"add that suite to [repos]; {parsed.name} is in {listed(suites, 12) or 'no suite'}"
    elif details:
        hint = "ask for a version that exists"
    else:
        message += f" in {', '.join(dict.fromkeys(index.repo for index in catalog.indexes)) or 'any source'}"
        similar = (name for name in catalog.names() if name[:3] == spec[:3].lower() or name[-4:] == spec[-4:])
        close = nearest(parsed.name, similar)
        hint = f"did you mean `{close}`?" if close else "check the name, or add the repository that has it"
    return Finding("no-match", "error", message, hint, details, parsed.name if details else "")


def _hint(catalog: DebCatalog, failure: Failure, reasons: Excluded) -> tuple[str, str]:
    """The hint, and the key that it asks to switch on."""
    has_conflict = any("conflicts" in cause.text for cause in failure.causes)
    may_erase = has_conflict and not failure.involved.isdisjoint(catalog.installed)
    for key, reason in reasons.items():
        # An older build of what is in the way seldom ends a conflict.
        if reason.kind != "installed" and not (may_erase and reason.kind == "older"):
            return remedy(reason, catalog.package(key)), ""
    for cause in failure.causes:
        if cause.kind == "unprovided" and not catalog.providers(alternatives(cause.dependency)[0].name):
            return "add the repository or the component that has it", ""
    if may_erase:
        hint = "if a package of the base image is in the way, set allow-erasing = true for the stage"
        return hint, "allow-erasing"
    return "ask for versions that fit together, or add the repository that has them", ""
