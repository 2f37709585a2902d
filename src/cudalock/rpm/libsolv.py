"""The default solver: libsolv, driven as dnf drives it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from solv import Job, Solver

from cudalock.rpm.catalog import Catalog, FilelistsNeeded, Package, PackageId
from cudalock.rpm.solver import INSTALL_ONLY, PROTECTED, Cause, Failure, Solution, SolveRequest
from cudalock.rpm.specs import Match, is_glob, match_spec

_FLAGS = (
    Solver.SOLVER_FLAG_ALLOW_VENDORCHANGE,
    Solver.SOLVER_FLAG_DUP_ALLOW_VENDORCHANGE,
    Solver.SOLVER_FLAG_KEEP_ORPHANS,
    Solver.SOLVER_FLAG_BEST_OBEY_POLICY,
    Solver.SOLVER_FLAG_YUM_OBSOLETES,
    Solver.SOLVER_FLAG_ALLOW_DOWNGRADE,
)
_INSTALL_ONE_OF = Job.SOLVER_INSTALL | Job.SOLVER_SOLVABLE_ONE_OF | Job.SOLVER_SETARCH | Job.SOLVER_SETEVR
_BOOKKEEPING_RULES = (Solver.SOLVER_RULE_JOB, Solver.SOLVER_RULE_UPDATE, Solver.SOLVER_RULE_FEATURE)


class LibsolvSolver:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def close(self) -> None:
        pass

    def solve(self, request: SolveRequest) -> Solution | Failure:
        matches = {spec: match_spec(self._catalog, spec, request.excludes) for spec in request.specs}
        if unmatched := [spec for spec, match in matches.items() if match is None]:
            return no_match(self._catalog, unmatched)
        pool = self._catalog.pool
        how = _INSTALL_ONE_OF | (Job.SOLVER_FORCEBEST if request.best else 0)
        jobs = [
            pool.Job(how, pool.towhatprovides(sorted({package.id for package in choice})))
            for spec, match in matches.items()
            if match
            for choice in self._choices(spec, match, request)
        ]
        solver = pool.Solver()
        for flag in _FLAGS:
            solver.set_flag(flag, 1)
        solver.set_flag(Solver.SOLVER_FLAG_IGNORE_RECOMMENDED, not request.weak_deps)
        jobs += self._policy_jobs(request)
        pool.set_disabled_list(list(request.excludes))
        try:
            if problems := solver.solve(jobs):
                return self._failure(problems, request)
            transaction = solver.transaction()
            install = frozenset(solvable.id for solvable in transaction.newsolvables())
            return Solution(install, frozenset(step.id for step in transaction.steps()) - install)
        finally:
            pool.set_disabled_list([])

    def _choices(self, spec: str, match: Match, request: SolveRequest) -> Iterator[Sequence[Package]]:
        """The sets of which one package each is to be installed."""
        if match.form in ("nevra", "na"):
            groups = _grouped(match.packages, with_arch=True)
        elif is_glob(spec) and match.form != "file":
            groups = _grouped(match.packages, with_arch=False)
        else:
            groups = [list(match.packages)]
        for group in groups:
            if match.form == "name":
                obsoleters = (other for package in group for other in self._catalog.obsoleters(package))
                group += [other for other in obsoleters if other.id not in request.excludes]
            yield group

    def _policy_jobs(self, request: SolveRequest) -> list[Any]:
        catalog = self._catalog
        multiversion = Job.SOLVER_MULTIVERSION | Job.SOLVER_SOLVABLE_PROVIDES
        jobs = [catalog.pool.Job(multiversion, catalog.dependency(name)) for name in INSTALL_ONLY]
        if request.allow_erasing:
            jobs += [
                catalog.pool.Job(Job.SOLVER_ALLOWUNINSTALL | Job.SOLVER_SOLVABLE, package_id)
                for package_id, package in catalog.installed.items()
                if package.nevra.name not in PROTECTED
            ]
        return jobs

    def _failure(self, problems: Sequence[Any], request: SolveRequest) -> Failure:
        causes: list[Cause] = []
        involved: set[PackageId] = set()
        for problem in problems:
            for rule in problem.findallproblemrules(1):
                info = rule.info()
                if info.type == Solver.SOLVER_RULE_JOB:
                    involved.update(self._job_packages(info))
                else:
                    involved.update(s.id for s in (info.solvable, info.othersolvable) if s)
                if info.type not in _BOOKKEEPING_RULES:
                    causes.append(_cause(info, request))
        if self._catalog.guess in involved:
            raise FilelistsNeeded
        known = self._catalog.installed.keys() | self._catalog.available_ids()
        return Failure(tuple(dict.fromkeys(causes)), frozenset(involved & known))

    def _job_packages(self, info: Any) -> list[PackageId]:
        # A job rule's "solvables" are really the job's index and flags, and its dependency is the job's set.
        job = self._catalog.pool.Job(_INSTALL_ONE_OF, info.dep_id)
        return [solvable.id for solvable in job.solvables()]


def no_match(catalog: Catalog, specs: Sequence[str]) -> Failure:
    hidden = filter(None, (match_spec(catalog, spec) for spec in specs))
    return Failure(
        tuple(Cause("no-match", dependency=spec) for spec in specs),
        frozenset(package.id for match in hidden for package in match.packages),
    )


def _grouped(packages: Sequence[Package], *, with_arch: bool) -> list[list[Package]]:
    def key(package: Package) -> tuple[str, str]:
        return package.name, package.nevra.arch if with_arch else ""

    return [list(group) for _, group in groupby(sorted(packages, key=key), key)]


def _cause(info: Any, request: SolveRequest) -> Cause:
    text = info.problemstr()
    if info.type == Solver.SOLVER_RULE_PKG_REQUIRES:
        return Cause("requires", text, info.solvable.id, str(info.dep))
    if info.type == Solver.SOLVER_RULE_PKG_NOTHING_PROVIDES_DEP:
        return Cause("unprovided", text, info.solvable.id, str(info.dep))
    if info.type == Solver.SOLVER_RULE_PKG_NOT_INSTALLABLE and info.solvable.id in request.excludes:
        return Cause("excluded", text, info.solvable.id)
    return Cause("other", text)
