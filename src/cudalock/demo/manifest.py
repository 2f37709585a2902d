"""The `demo` release: a manifest, and the stand-in repositories that it points at."""

from cudalock.plumbing.files import write_atomically
from cudalock.release import Release

FOLDER = "demo-stand-ins"

MANIFEST = f"""\
# A demo that needs no network. Every package is a small stand-in that cudalock made in {FOLDER}/:
# real, signed RPMs and real wheels, with names like NVIDIA's and PyTorch's, and libraries that do nothing.

[target]
arch = "x86_64"
cuda = "13.4.1"
python = "3.12"
glibc = "2.34"
gpus = ["A100", "H100", "B200"]
driver = "580"

[repos.os]
baseurl = "{FOLDER}/os"
gpgkey = "{FOLDER}/os/RPM-GPG-KEY"

[repos.cuda]
baseurl = "{FOLDER}/cuda"
gpgkey = "{FOLDER}/cuda/RPM-GPG-KEY"

[indexes.default]
url = "{FOLDER}/simple"

[stages.base]
rpms = ["cuda-libraries-13-4", "libcudnn9-cuda-13-9.25.1.1", "libpng"]

# NCCL and cuSPARSELt have no version here. dnf would take the newest; cudalock follows torch's pins.
[stages.runtime]
parent = "base"
rpms = ["libnccl", "libcusparselt0-cuda-13"]
wheels = ["torch==2.14.0"]
omit-wheels = ["nvidia-*"]
"""


def provide_demo(release: Release) -> bool:
    """Write the manifest and the stand-ins if missing. False if `demo` is the user's own release."""
    if not release.manifest_path.exists():
        write_atomically(release.manifest_path, MANIFEST)
    if not any(repo.baseurl.startswith(FOLDER) for repo in release.read_manifest().repos.values()):
        return False
    folder = release.folder / FOLDER
    if not folder.exists():
        import tempfile
        from pathlib import Path

        from cudalock.demo.packages import write_stand_ins

        # New stand-ins have a new key, which the old lock would refuse as a changed key.
        release.lock_path.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=release.folder, prefix=".demo") as scratch:
            write_stand_ins(Path(scratch) / FOLDER)
            (Path(scratch) / FOLDER).rename(folder)
    return True
