"""Turn XML metadata into a .solv file. libsolv holds the GIL, so large files get a process each.

As a program: solv_worker.py OUTPUT [PRIMARY.solv] < XML. With PRIMARY.solv, the XML is its filelists.
"""

import os
import sys

import solv


def convert(descriptor: int, output: str, primary: str | None = None) -> str | None:
    """Write the .solv file. Returns what was wrong with the XML, if anything."""
    pool = solv.Pool()
    pool.setdisttype(solv.Pool.DISTTYPE_RPM)
    repo = pool.add_repo("converted")
    if primary:
        repo.add_solv(solv.xfopen(primary))
    xml = solv.xfopen_fd("", descriptor)
    # On truncated XML this returns False and keeps half of the packages.
    if not repo.add_rpmmd(xml, None, solv.Repo.REPO_EXTEND_SOLVABLES if primary else 0):
        return str(pool.errstr)
    file = solv.xfopen(output, "w")
    if not (file and repo.write(file) and file.close()):
        raise OSError(f"cannot write {output}")
    return None


if __name__ == "__main__":
    try:
        print(convert(0, *sys.argv[1:]) or "", flush=True)
    except OSError as error:
        sys.exit(str(error))
    os._exit(0)
