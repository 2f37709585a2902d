"""Plain dnf 4 as a judge, with its own spec matching, groups and modules. It shares no code with cudalock.

Run by the system's Python in a folder of its own, which is also its HOME. It reads a JSON list of systems,
each {"repos", "rpmdb", "platform", "modules", "requests"}, and prints for each request what dnf would
install and remove, or null for no solution. A request with no specs lists the packages that dnf can see.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import dnf
import dnf.module.module_base
from libdnf.module import ModulePackageContainer


def load(system):
    conf = dnf.conf.Conf()
    conf.installroot = tempfile.mkdtemp(dir=Path.cwd())
    conf.cachedir, conf.logdir = str(Path("cache").resolve()), conf.installroot
    conf.persistdir = f"{conf.installroot}/state"
    conf.substitutions.update(arch="x86_64", basearch="x86_64", releasever="9")
    # As EL9 sets them.
    conf.module_platform_id, conf.best, conf.skip_if_unavailable = system["platform"], True, False
    conf.protected_packages = ["dnf", "setup", "sudo", "systemd", "systemd-udev", "yum"]
    if system["rpmdb"]:
        Path(conf.installroot, "rpmdb").mkdir()
        shutil.copyfile(system["rpmdb"], Path(conf.installroot, "rpmdb", "rpmdb.sqlite"))
    base = dnf.Base(conf)
    for name, (url, options) in sorted(system["repos"].items()):
        base.repos.add_new_repo(name, conf, [url], **options)
    base.fill_sack()
    base.read_comps(arch_filter=True)
    if system["modules"]:
        try:
            dnf.module.module_base.ModuleBase(base).enable(system["modules"])
        except dnf.exceptions.MarkingErrors as error:
            # `dnf module enable` only warns where the default stream of another module no longer fits.
            if ModulePackageContainer.ModuleErrorType_ERROR_IN_DEFAULTS not in error.module_depsolv_errors:
                return None
        base._moduleContainer.save()
    return base


def solve(base, request):
    if not request["specs"]:
        return sorted(map(str, base.sack.query().available()))
    base.reset(goal=True)
    base.conf.install_weak_deps = request["weak_deps"]
    try:
        base.install_specs(request["specs"])
        base.resolve(allow_erasing=request["allow_erasing"])
    except (dnf.exceptions.MarkingErrors, dnf.exceptions.DepsolveError):
        return None
    return [sorted(map(str, base.transaction.install_set)), sorted(map(str, base.transaction.remove_set))]


Path(".rpmmacros").write_text("%_dbpath /rpmdb\n")
answers = []
for system in json.load(sys.stdin):
    base = load(system)
    answers += [base and solve(base, request) for request in system["requests"]]
json.dump(answers, sys.stdout)
