"""A database with a modular package, whose label only rpmbuild writes."""

from support.images import rpm_database
from support.judges import program, run

_SPEC = """\
Name: modular
Version: 1
Release: 1
Summary: A stand-in
License: MIT
BuildArch: noarch
ModularityLabel: {label}
Requires(pre): only-to-install
Requires(post,postun): also-to-erase
%description
%files
"""


def modular_database(folder, label):
    folder.mkdir()
    (folder / "m.spec").write_text(_SPEC.format(label=label))
    places = ("--define", f"_topdir {folder}", "--dbpath", folder / "db")
    run(program("rpmbuild"), *places, "-bb", folder / "m.spec")
    return rpm_database(*folder.rglob("*.rpm"))
