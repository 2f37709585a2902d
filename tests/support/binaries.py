"""Real binaries for the tests: compiled, packed by rpmbuild, and described by readelf and ldd."""

import re
import shlex

from cudalock.demo.elf import StandInLibrary
from support.judges import program, run
from support.repos import wheel

TAG = "py3-none-manylinux_2_28_x86_64"


def library(soname, needed=(), imports=(), exports=(), **more):
    return StandInLibrary(soname, needed, imports, exports, **more).build()


def module(needed=(), imports=(), **more):
    """A Python extension module."""
    return library("", needed, [*imports, "PyModule_Create2"], ["PyInit_m"], **more)


def compiled_wheel(name, files, version="1.0", tag=TAG, **more):
    return wheel(name, version, tag=tag, files=files, **more)


def save(folder, stand_in):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stand_in.file_name).write_bytes(stand_in.build())
    return folder / stand_in.file_name


def gcc(output, source, *flags, compiler="gcc", shared=True):
    output.parent.mkdir(parents=True, exist_ok=True)
    language = "c++" if compiler == "g++" else "c"
    kind = ["-shared", "-fPIC"] if shared else []
    run(program(compiler), *kind, "-o", output, "-x", language, "-", "-x", "none", *flags, input=source)
    return output


def without_section_headers(data):
    """As sstrip leaves a 64-bit file."""
    start = int.from_bytes(data[40:48], "little")
    return data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:start]


def rpmbuild(folder, nevr, install, files, payload="w1.gzdio", tags=""):
    """An unsigned RPM by the real tool. `install` is shell, run in the build root."""
    name, version, release = nevr.rsplit("-", 2)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spec").write_text(
        f"Name: {name}\nVersion: {version}\nRelease: {release}\nSummary: s\nLicense: MIT\nAutoReqProv: no\n"
        f"%global __os_install_post %{{nil}}\n%global _build_id_links none\n"
        f"%global _binary_payload {payload}\n{tags}\n"
        f"%description\nd\n%install\nmkdir -p %{{buildroot}}\ncd %{{buildroot}}\n{install}\n%files\n{files}\n"
    )
    run(program("rpmbuild"), "-bb", "-D", f"_topdir {folder}", "-D", f"_dbpath {folder}/db", folder / "spec")
    return next(folder.glob("RPMS/*/*.rpm"))


def install_command(source, destination):
    return f"install -D {shlex.quote(str(source))} {destination.lstrip('/')}"


def as_readelf_has_it(path):
    text = run(program("readelf"), "-W", "-d", "--dyn-syms", "-V", path).stdout
    named = re.findall(r"\((NEEDED|SONAME|RPATH|RUNPATH)\).*?\[(.*)\]", text)
    needs, needed_indexes, file = set(), set(), ""
    pattern = r"File: (\S+)|Name: (\S+)  Flags: (\S+)  Version: (\d+)"
    for owner, name, flags, index in re.findall(pattern, text):
        file = owner or file
        needed_indexes.add(index)
        needs.update([(file, name)] if name and flags != "WEAK" else [])
    defined = set(re.findall(r"Flags: (?!BASE)\S+  Index: \d+  Cnt: \d+  Name: (\S+)", text))
    imports, exports = set(), set()
    row = r"^ *\d+: \w+ +\w+ (?:<.*?>: \d+|\w+) +(<.*?>: \d+|\w+) +(\w+) +(\w+) (\S+)(?: \((\d+)\))?$"
    for binding, visibility, section, name, index in re.findall(row, text, re.MULTILINE):
        name = name.replace("@@", "@")
        if section == "UND" or index:
            imports.update([name] if binding not in ("WEAK", "LOCAL") else [])
        elif binding != "LOCAL" and visibility in ("DEFAULT", "PROTECTED"):
            exports.add(f"{name}@{name}" if name in defined else name)  # readelf abbreviates these
    return {
        "needed": [value for tag, value in named if tag == "NEEDED"],
        "names": [dict(named).get(tag, "") for tag in ("SONAME", "RPATH", "RUNPATH")],
        "needs": needs,
        "defined": defined,
        "imports": imports,
        "exports": exports,
    }


def as_we_have_it(file):
    symbols = file.symbols()
    return {
        "needed": list(file.needed),
        "names": [file.soname, file.rpath, file.runpath or ""],
        "needs": {(need.library, need.version) for need in file.version_needs},
        "defined": set(file.versions),
        "imports": {f"{item.name}@{item.version}".rstrip("@") for item in symbols.imports},
        "exports": set(symbols.exports),
    }


def ldd(path, system_folder=""):
    """Each library's file or None, and the undefined symbols less Python's own."""
    done = run(program("ldd"), "-r", path, env={"LD_LIBRARY_PATH": str(system_folder)}, status=None)
    text = done.stdout + done.stderr
    found = {
        name: place if place != "not" else None for name, place in re.findall(r"(\S+) => (\S+)", text)[::-1]
    }
    undefined = set(re.findall(r"undefined symbol: ([^\s,]+)", text))
    return found, sorted(name for name in undefined if not name.startswith(("Py", "_Py")))
