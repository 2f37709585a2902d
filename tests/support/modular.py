"""A database with a modular package, whose label only rpmbuild writes."""

from support.images import rpm_database
from support.judges import program, run

_SPEC = """\
Name: modular
Version: 1
Release: {release}
Summary: A stand-in
License: MIT
BuildArch: noarch
ModularityLabel: {label}
Requires(pre): only-to-install
Requires(post,postun): also-to-erase
%description
%files
"""


def modular_rpm(folder, label, release="1"):
    folder.mkdir()
    (folder / "m.spec").write_text(_SPEC.format(label=label, release=release))
    places = ("--define", f"_topdir {folder}", "--dbpath", folder / "db")
    run(program("rpmbuild"), *places, "-bb", folder / "m.spec")
    return next(folder.rglob("*.rpm"))


def modular_database(folder, label):
    return rpm_database(modular_rpm(folder, label))
