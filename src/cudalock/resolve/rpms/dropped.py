"""What moves only because upstream dropped an RPM. A move that the manifest forces is no surprise."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from cudalock.model.lock import LockedRpm
from cudalock.resolve.rpms.stage import StageSolve
from cudalock.rpm.solve.specs import rules_out


def moves_for_dropped_pins(
    solve: StageSolve, rpms: Sequence[LockedRpm], unmoved_repos: Collection[str]
) -> list[str]:
    holding = solve.holding
    before, now = {rpm.name: rpm for rpm in holding.old_rpms}, {rpm.name: rpm for rpm in rpms}
    unasked = [
        line
        for lost in holding.pins.missing
        if lost.repo in unmoved_repos
        for line in _successors(solve, lost, before, now)
    ]
    along = [
        f"{rpm.nevra} -> {now[rpm.name].nevra.evr}, along with it"
        for rpm in holding.pins.found.values()
        if rpm.name in now and now[rpm.name].nevra != rpm.nevra
    ]
    return unasked + along if unasked else []


def _successors(
    solve: StageSolve, lost: LockedRpm, before: Mapping[str, LockedRpm], now: Mapping[str, LockedRpm]
) -> Iterator[str]:
    if successor := now.get(lost.name):
        if not _is_forced(solve, lost, successor, before, now):
            yield f"{lost.nevra} -> {successor.nevra.evr}"
    elif solve.holding.previous and lost in solve.holding.previous.rpms:
        # Another name may have taken its place, as an obsoleter or as another provider.
        unmoved = {name for name in lost.needed_by if name in now and now[name].nevra == before[name].nevra}
        for heir in (rpm for rpm in now.values() if rpm.name not in before):
            if set(heir.requested) & set(lost.requested) or unmoved.intersection(heir.needed_by):
                yield f"{lost.nevra} -> {heir.nevra}"


def _is_forced(
    solve: StageSolve,
    lost: LockedRpm,
    successor: LockedRpm,
    before: Mapping[str, LockedRpm],
    now: Mapping[str, LockedRpm],
) -> bool:
    """Whether the manifest, or a package that was asked to move, rules the old build out."""
    catalog, options, previous = solve.universe.catalog, solve.universe.options, solve.holding.previous
    if any(rules_out(spec, lost.nevra) for spec in successor.requested) or successor.module != lost.module:
        return True
    if solve.families and previous and solve.families.update != previous.cuda and successor.rule:
        return True
    for name in (name for name in successor.needed_by if name in now):
        if name not in before or options.names_rpm(name) or now[name].requested != before[name].requested:
            needers = (package for package in catalog.named(name) if package.nevra == now[name].nevra)
            if any(
                rules_out(text, lost.nevra)
                for needer in needers
                for text in catalog.relations(needer, "requires")
            ):
                return True
    return False
