"""Solves with the host's dnf: libdnf5 where Python can import it, and dnf 4 otherwise.

A stand-alone script for the system's Python, which is 3.6 on EL8. It works in the current folder, which is
also its HOME, reads no configuration of dnf's, and uses no network. It speaks one JSON object a line:

    at its start                                    {"engine": "libdnf5"}, or "dnf 4", or null for none
    {"load": {"arch", "repos", "headers", ...}}     {}
    {"solve": {"choices", "excludes", ...}}         {"install", "remove"} or {"problems"}

One package of each choice is to be installed. A package is written "REPO NAME-[EPOCH:]VERSION-RELEASE.ARCH".
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Optional, Set, Type, Union

Message = Dict[str, Any]

# Distributions keep rpm's database in different places, and Debian's place depends on the user.
_DBPATH = "/rpmdb"


def _new_root(headers: str) -> str:
    """An install root whose rpm database holds these headers. Importing them needs no privileges."""
    root = tempfile.mkdtemp(dir=str(Path.cwd()))
    with Path(headers).open("rb") as file:
        subprocess.check_call(["rpmdb", "--dbpath", root + _DBPATH, "--importdb"], stdin=file)
    return root


def _options(setup: Message) -> Message:
    """dnf's settings, which the two engines name alike."""
    cache = str(Path("cache").resolve())
    return {
        "installroot": _new_root(setup["headers"]),
        "cachedir": cache,
        "system_cachedir": cache,
        "logdir": str(Path.cwd()),
        "plugins": False,
        "skip_if_unavailable": False,
        "allow_vendor_change": True,
        "installonlypkgs": setup["install_only"],
        "installonly_limit": 0,
        "protected_packages": setup["protected"],
        "protect_running_kernel": False,
    }


def _by_key(packages: Iterable[Any], key: Callable[[Any], str]) -> Dict[str, List[Any]]:
    """The packages under each key. A key may have two, since a repository may list one NEVRA twice."""
    found: Dict[str, List[Any]] = defaultdict(list)
    for package in packages:
        found[key(package)].append(package)
    return found


def _name(key: str) -> str:
    return key.partition(" ")[2].rsplit("-", 2)[0]


class Dnf4:
    NAME = "dnf 4"

    def __init__(self, setup: Message) -> None:
        import dnf

        conf = dnf.conf.Conf()
        for option, value in _options(setup).items():
            setattr(conf, option, value)
        conf.persistdir = conf.installroot + "/state"
        conf.substitutions.update(arch=setup["arch"], basearch=setup["arch"], releasever="0")
        self._base = dnf.Base(conf)
        for repo in setup["repos"]:
            self._base.repos.add_new_repo(repo["id"], conf, [repo["url"]], **repo["options"])
        self._base.fill_sack()
        self._packages = _by_key(self._base.sack.query(), self._key)

    @staticmethod
    def _key(package: Any) -> str:
        return f"{package.reponame} {package}"

    def _query(self, keys: List[str]) -> Any:
        return self._base.sack.query().filter(pkg=[found for key in keys for found in self._packages[key]])

    def solve(self, request: Message) -> Message:
        import dnf

        base = self._base
        base.reset(goal=True)
        base.conf.best, base.conf.install_weak_deps = request["best"], request["weak_deps"]
        base.sack.reset_excludes()
        base.sack.add_excludes(self._query(request["excludes"]))
        for choice in request["choices"]:
            base.goal.install(select=dnf.selector.Selector(base.sack).set(pkg=self._query(choice)))
        for condition in request["conditions"]:
            base.goal.install(select=dnf.selector.Selector(base.sack).set(provides=condition))
        try:
            base.resolve(allow_erasing=request["allow_erasing"])
        except dnf.exceptions.DepsolveError as error:
            return {"problems": str(error).splitlines()}
        return {
            "install": list(map(self._key, base.transaction.install_set)),
            "remove": list(map(self._key, base.transaction.remove_set)),
        }


class Dnf5:
    NAME = "libdnf5"

    def __init__(self, setup: Message) -> None:
        import libdnf5

        self._base = base = libdnf5.base.Base()
        options = dict(_options(setup), varsdir=[], optional_metadata_types=["filelists"])
        for option, value in options.items():
            setattr(base.get_config(), option, value)
        for variable, value in (("arch", setup["arch"]), ("basearch", setup["arch"]), ("releasever", "0")):
            base.get_vars().set(variable, value)
        base.setup()
        for repo in setup["repos"]:
            config = base.get_repo_sack().create_repo(repo["id"]).get_config()
            for option, value in dict(repo["options"], baseurl=[repo["url"]]).items():
                setattr(config, option, value)
        base.get_repo_sack().load_repos()
        self._packages = _by_key(libdnf5.rpm.PackageQuery(base), self._key)
        self._installed = [key for key in self._packages if key.startswith("@System ")]

    @staticmethod
    def _key(package: Any) -> str:
        return f"{package.get_repo_id()} {package.get_nevra()}"

    def _set(self, keys: List[str]) -> Any:
        import libdnf5

        packages = libdnf5.rpm.PackageSet(self._base)
        for key in keys:
            for package in self._packages[key]:
                packages.add(package)
        return packages

    def solve(self, request: Message) -> Message:
        import libdnf5

        base, config = self._base, self._base.get_config()
        config.best, config.install_weak_deps = request["best"], request["weak_deps"]
        base.get_rpm_package_sack().set_user_excludes(self._set(request["excludes"]))
        goal = libdnf5.base.Goal(base)
        goal.set_allow_erasing(request["allow_erasing"])
        for choice in request["choices"]:
            goal.add_rpm_install(self._set(choice))
        for condition in request["conditions"]:
            goal.add_provide_install(condition)
        self._keep_installed(goal, {_name(key) for choice in request["choices"] for key in choice})
        transaction = goal.resolve()
        if transaction.get_problems() != libdnf5.base.GoalProblem_NO_PROBLEM:
            return {"problems": "\n".join(transaction.get_resolve_logs_as_strings()).splitlines()}
        reply: Message = {"install": [], "remove": []}
        for item in transaction.get_transaction_packages():
            if libdnf5.transaction.transaction_item_action_is_inbound(item.get_action()):
                reply["install"].append(self._key(item.get_package()))
            elif libdnf5.transaction.transaction_item_action_is_outbound(item.get_action()):
                reply["remove"].append(self._key(item.get_package()))
        return reply

    def _keep_installed(self, goal: Any, asked: Set[str]) -> None:
        """Ask to keep installed packages, as dnf 4 does. libdnf5 would change them for newer dependencies."""
        import libdnf5

        if_possible = libdnf5.base.GoalJobSettings()
        if_possible.set_skip_broken(True)
        if_possible.set_best(False)
        for key in self._installed:
            if _name(key) not in asked:
                goal.add_rpm_install(self._set([key]), if_possible)


def _engine() -> Optional[Type[Union[Dnf4, Dnf5]]]:
    if importlib.util.find_spec("libdnf5"):
        return Dnf5
    return Dnf4 if importlib.util.find_spec("dnf") else None


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the libraries print must not mix with the replies
    engine = _engine()
    print(json.dumps({"engine": engine and engine.NAME}), file=replies, flush=True)
    if engine is None:
        return
    with Path(".rpmmacros").open("x") as macros:
        macros.write(f"%_dbpath {_DBPATH}\n")
    for line in sys.stdin:
        message = json.loads(line)
        if "load" in message:
            loaded, reply = engine(message["load"]), {}
        else:
            reply = loaded.solve(message["solve"])
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
