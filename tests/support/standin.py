"""A loopback stand-in for NVIDIA's, the distributions', Docker's and PyTorch's servers and the registries.

Names, versions, dependencies and index quirks follow the real ones; contents and keys are made up. Beside
each right build it offers newer ones, and ones for another CUDA major.
"""

import re
from dataclasses import replace

from cudalock.model.distros import presets
from cudalock.model.manifest import substitute
from cudalock.release import built_in_manifest
from cudalock.wheels.uv import default_index_url
from support import standin_packages as packages
from support.images import Registry, base_layer, module_state, publish_statically
from support.repos import Index, Repo, default_yaml, module_yaml, rpm, signing_key
from support.server import status

HOSTS = (
    *(
        "developer.download.nvidia.com",
        "download.docker.com",
        "dl.fedoraproject.org",
        "kojipkgs.fedoraproject.org",
    ),
    *("repo.almalinux.org", "vault.almalinux.org", "dl.rockylinux.org", "cdn-ubi.redhat.com"),
    *("mirror.stream.centos.org", "vault.centos.org", "www.centos.org", "kojihub.stream.centos.org"),
    *("security.access.redhat.com", "download.pytorch.org", "download-r2.pytorch.org"),
)
_TARGETS = {
    "26.08": ("almalinux-9", ("x86_64",), "cu132"),
    "26.05": ("rocky-8", ("x86_64",), "cu132"),
    "vllm-cu129": ("almalinux-8", ("x86_64", "aarch64"), "cu129"),
}


class StandIn:
    """Everything that one shipped release reads.

    Give a project `standin.manifest()`, and pass `*standin.options` to each command.
    Images are plain files on `server`, unless `registry` is a real one.
    """

    def __init__(self, server, release="26.08", registry: Registry | None = None, python="cp312"):
        self.server, self.release, self.registry = server, release, registry
        self.distro, self.arches, cuda = _TARGETS[release]
        self.repos = {}
        self.pypi = Index(server, "pypi/simple").add(*packages.default_index_wheels(self.arches))
        self.pytorch = self._pytorch_index(cuda, python)
        for arch in self.arches:
            self.publish_distro(self.distro, arch)
        self._images()

    @property
    def mirrors(self):
        registry = self.registry.url if self.registry else self.server.url
        return [
            *(f"https://{host}={self.server.url}/{host.replace('-r2', '')}" for host in HOSTS),
            *(f"https://{host}={registry}" for host in ("quay.io", "docker.io")),
            f"{default_index_url()}={self.pypi.url}",
        ]

    @property
    def options(self):
        return [f"--mirror={mirror}" for mirror in self.mirrors]

    def overrides(self, distro=None, cuda=True):
        """The one thing that a manifest must change: the stand-in's keys are not the real ones."""
        ids = [repo_id for repo_id in presets()[distro or self.distro].repos if cuda or repo_id != "cuda"]
        return "".join(f'\n[repos.{i}]\nfingerprints = ["{_key_of(i).fingerprint}"]\n' for i in ids)

    def manifest(self):
        text = built_in_manifest(self.release)
        return text + self.overrides(cuda="[repos.cuda]" not in text)

    def repo(self, repo_id, arch="x86_64"):
        return self.repos[repo_id, arch]

    def publish_distro(self, distro, arch):
        preset = presets()[distro]
        docker = "https://download.docker.com/linux/rhel"
        settings = preset.repos | {
            "docker": {"baseurl": f"{docker}/$releasever/$basearch/stable", "gpgkey": f"{docker}/gpg"}
        }
        values = {
            "basearch": arch,
            "cuda_arch": arch.replace("aarch64", "sbsa"),
            "releasever": preset.releasever,
        }
        contents = packages.repositories(preset)
        for repo_id, entry in settings.items():
            baseurl, key_url = (
                substitute(entry[key], values).removeprefix("https://") for key in ("baseurl", "gpgkey")
            )
            repo = Repo(self.server, baseurl, _key_of(repo_id), "" if repo_id == "cuda" else "Packages/")
            (self.server.root / key_url).parent.mkdir(parents=True, exist_ok=True)
            (self.server.root / key_url).write_text(repo.key.public)
            if repo_id == "cuda":
                repo.extra["modules"] = _driver_modules(arch)
            if repo_id != "cuda" or self.release != "vllm-cu129":
                repo.add(
                    *(_for_arch(package, arch) for package in contents[repo_id.replace("powertools", "crb")])
                )
            self.repos[repo_id, arch] = repo

    def publish_newer(self):
        """A newer build of every RPM name and every wheel, as months of updates bring."""
        for (repo_id, arch), repo in self.repos.items():
            contents = packages.newer_repositories(presets()[self.distro])[
                repo_id.replace("powertools", "crb")
            ]
            repo.add(*(_for_arch(package, arch) for package in contents))
        self.pypi.add(*packages.newer_default_index_wheels(self.arches))

    def _pytorch_index(self, cuda, python):
        """Static HTML with links to a second host, no sizes, some missing hashes, and 403 for the rest."""
        path = f"download.pytorch.org/whl/{cuda}"
        index = Index(self.server, path, link_base=f"https://download-r2.pytorch.org/whl/{cuda}/files")
        for wheel in packages.pytorch_wheels(cuda, self.arches):
            index.hashes = not wheel.version.startswith("2.13")
            index.link_base = f"/whl/{cuda}/files" if wheel.name == "filelock" else index.link_base
            index.add(replace(wheel, tag=wheel.tag.replace("cp312", python)))
        self.server.on(rf"^/{re.escape(path)}/(?!files/|{'/|'.join(index.links)}/)", status(403))
        return index

    def push(self, name, layers):
        if self.registry:
            return self.registry.push(name, layers)
        return publish_statically(self.server, name, layers)

    def _images(self):
        for name, (arch, installed) in packages.images(self.release).items():
            layer = base_layer(*(_for_arch(package, arch) for package in installed))
            self.push(
                name, {arch: [layer | module_state("perl", "5.32", "disabled"), {"opt/readme": b"stand-in"}]}
            )


def _key_of(repo_id):
    return signing_key(repo_id if repo_id in ("cuda", "epel", "docker") else "distro")


def _for_arch(package, arch):
    package = rpm(package) if isinstance(package, str) else package
    return replace(package, nevra=re.sub(r"\.x86_64$", f".{arch}", package.nevra))


def _driver_modules(arch):
    return (
        module_yaml(
            "nvidia-driver", "latest-dkms", [f"nvidia-driver-cuda-libs-3:610.43.02-1.el9.{arch}"], arch=arch
        )
        + module_yaml(
            "nvidia-driver", "615-open", [f"nvidia-driver-cuda-libs-3:615.71.10-1.el9.{arch}"], arch=arch
        )
        + default_yaml("nvidia-driver", "latest-dkms")
    )
