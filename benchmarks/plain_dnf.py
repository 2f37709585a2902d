"""What `dnf install` would install, through dnf 4's API: its command line needs root, and starts slower.

Run by the system's Python: plain_dnf.py FOLDER SPEC...   FOLDER holds repos/, and gets the cache.
"""

import sys

import dnf

folder, *specs = sys.argv[1:]
base = dnf.Base()
base.conf.installroot = f"{folder}/root"
base.conf.cachedir = f"{folder}/cache"
base.conf.persistdir = base.conf.logdir = folder
base.conf.reposdir = [f"{folder}/repos"]
base.conf.substitutions.update(releasever="9", arch="x86_64", basearch="x86_64")
base.conf.module_platform_id = "platform:el9"
base.conf.best, base.conf.install_weak_deps, base.conf.skip_if_unavailable = True, False, False
base.read_all_repos()
base.fill_sack(load_system_repo=False)
base.install_specs(specs)
base.resolve()
print("\n".join(map(str, base.transaction.install_set)))
