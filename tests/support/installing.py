"""Running what cudalock emits: the script in an install root, and Dockerfiles through buildah."""

import json
import shlex
import sys
import venv

import pip

from cudalock.net.cache import file_digest
from support.images import digest
from support.judges import JUDGES, installed_rpms, lacking, need_root, program, run
from support.server import status as answer

BASE_FILES = JUDGES / "dnf-base.tar"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
TARGET = f'[target]\npython = "{PYTHON}"\nglibc = "2.28"\n'


class Root:
    """An install root, with a scratch folder that each run must leave empty."""

    def __init__(self, project, folder):
        need_root()
        program("dnf")
        self.project, self.path, self.scratch = project, folder / "root", folder / "scratch"
        self.scratch.mkdir(parents=True)

    def script(self, *arguments, release="r"):
        path = self.scratch.with_name("install.sh")
        self.project.run("emit", "script", release, "-o", path, *arguments)
        return path

    def install(self, *arguments, status=0, release="r", prefix=(), **variables):
        env = {"CUDALOCK_INSTALLROOT": self.path, "TMPDIR": self.scratch, **variables}
        script = self.script(*arguments, release=release)
        # EL's sh is bash. The image builds run the script under dash.
        done = run(
            *prefix,
            "bash",
            "--posix",
            script,
            status=status,
            env={key: str(value) for key, value in env.items()},
        )
        assert not list(self.scratch.iterdir())
        return done

    def dnf_options(self):
        # Debian turns on a plugin that keeps each package in a repository on the host.
        return [f"--installroot={self.path}", "--releasever=9", "--setopt=best=True", "--disableplugin=local"]

    def dnf(self, *arguments, status=0):
        return run(program("dnf"), "-y", *self.dnf_options(), *arguments, status=status)

    def run_line(self, line):
        """Run a shell line whose `dnf` is the real one, aimed at this root."""
        dnf = shlex.join([program("dnf"), *self.dnf_options()])
        return run("sh", "-c", f'dnf() {{ {dnf} "$@"; }}; {line}')

    def add_repo_file(self, text):
        (self.path / "etc/yum.repos.d").mkdir(parents=True, exist_ok=True)
        (self.path / "etc/yum.repos.d/test.repo").write_text(text)

    def rpms(self, prefix=()):
        return [nevra.removesuffix(".x86_64") for nevra in installed_rpms(self.path, prefix)]

    def is_untouched(self):
        """No package, and no key either."""
        return not run(program("rpm"), "--root", self.path, "-qa").stdout


def new_python(folder):
    """A venv that borrows this environment's pip, which is much quicker than installing one."""
    venv.create(folder, symlinks=True)
    (folder / f"lib/python{PYTHON}/site-packages/pip").symlink_to(pip.__path__[0])
    return folder / "bin/python"


def wheels_in(folder):
    return sorted(path.stem for path in folder.rglob("*.dist-info"))


class Buildah:
    """Real buildah with a store of its own, and a Debian image with dnf that stands in for an EL one."""

    def __init__(self, folder):
        need_root()
        if not BASE_FILES.exists():
            lacking("the base image with dnf")
        self.folder = folder
        (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        # Unless it is volatile, each unmount of an overlay waits for the whole disk.
        storage = ("--storage-driver", "overlay", "--storage-opt", "overlay.mountopt=volatile")
        self._command = (
            program("buildah"),
            "--root",
            folder / "store",
            "--runroot",
            folder / "run",
            *storage,
        )
        self._policy = ("--signature-policy", folder / "policy.json")
        self._limits = ("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096")
        self._layer = f"sha256:{file_digest(BASE_FILES)}"

    def __call__(self, *arguments, status=0, **options):
        return run(*self._command, *arguments, status=status, **options)

    def build(self, context, tag, *arguments, status=0):
        options = ("--isolation", "chroot", "--tls-verify=false", *self._limits, *self._policy, "--tag", tag)
        return self("build", *options, *arguments, ".", status=status, cwd=context)

    def export(self, tag):
        """An OCI layout that has the base's layer from the start, which saves copying it."""
        layout = self.folder / "layout"
        self._link_layer(layout / "blobs" / self._layer.replace(":", "/"))
        self("push", *self._policy, "--quiet", "--disable-compression", tag, f"oci:{layout}:{tag}")
        return f"oci:{layout}:{tag}"

    def publish_base(self, server):
        """Serve the base image as a registry would, and return its name."""
        kind, blobs = "application/vnd.oci.image", server.root / "v2/base/blobs"
        layers = {"type": "layers", "diff_ids": [self._layer]}
        settings = {"Env": ["PATH=/usr/sbin:/usr/bin"]}
        config = json.dumps({"os": "linux", "architecture": "amd64", "config": settings, "rootfs": layers})
        self._link_layer(blobs / self._layer)
        (blobs / digest(config.encode())).write_text(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{kind}.manifest.v1+json",
            "config": {
                "mediaType": f"{kind}.config.v1+json",
                "digest": digest(config.encode()),
                "size": len(config),
            },
            "layers": [
                {
                    "mediaType": f"{kind}.layer.v1.tar",
                    "digest": self._layer,
                    "size": BASE_FILES.stat().st_size,
                }
            ],
        }
        server.on("^/v2/$", answer(200))
        server.on(
            "^/v2/base/manifests/",
            answer(200, json.dumps(manifest).encode(), Content_Type=manifest["mediaType"]),
        )
        return f"{server.url.removeprefix('http://')}/base:1"

    def _link_layer(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.symlink_to(BASE_FILES)
