"""The packages of the stand-in servers. See `standin`."""

from dataclasses import replace

from cudalock.model.distros import presets
from cudalock.model.nevra import Nevra
from support.repos import rpm, wheel
from support.standin_toolkit import GLIBC, NEWER_UPDATES, UPDATES, components, toolkits


def nccl(*builds):
    for build in builds:
        yield rpm(f"libnccl-{build}", requires=GLIBC, provides=["libnccl.so.2()(64bit)"])
        yield rpm(f"libnccl-devel-{build}", requires=[f"libnccl >= {build.split('-')[0]}"])


def cudnn(*versions, majors=(12, 13)):
    for version in versions:
        for major in majors:
            parts = [f"libcudnn9-cuda-{major}", f"libcudnn9-headers-cuda-{major}"]
            yield rpm(
                f"{parts[0]}-{version}-1", requires=GLIBC, provides=["libcudnn9", "libcudnn.so.9()(64bit)"]
            )
            yield rpm(f"{parts[1]}-{version}-1")
            yield rpm(
                f"libcudnn9-devel-cuda-{major}-{version}-1", requires=[f"{p} = {version}" for p in parts]
            )


def per_major(name, *versions):
    return [
        rpm(f"{name}-cuda-{major}-{version}-1", requires=GLIBC) for major in (12, 13) for version in versions
    ]


def tensorrt(*builds, with_release=False):
    """By default members require each other's version with no release, which any CUDA's build satisfies."""
    for build in builds:
        bound, number = build if with_release else build.split("-")[0], build.split(".")[0]
        runtimes = ("", "-lean", "-dispatch", "-plugin", "-vc-plugin")
        stems = (*(f"libnvinfer{runtime}" for runtime in runtimes), "libnvonnxparsers")
        for stem in stems:
            yield rpm(f"{stem}{number}-{build}", requires=GLIBC)
            yield rpm(
                f"{stem}-devel-{build}",
                requires=[f"{stem}{number} = {bound}", f"libnvinfer-headers-devel = {bound}"],
            )
        yield rpm(f"libnvinfer-headers-devel-{build}")
        yield rpm(f"tensorrt-devel-{build}", requires=[f"{stem}-devel = {bound}" for stem in stems])


def dcgm(*versions):
    for version in versions:
        core = "datacenter-gpu-manager-4-core"
        needs = ["glibc >= 2.27", "lshw", "(shadow or shadow-utils)", "(/usr/sbin/nologin or /sbin/nologin)"]
        yield rpm(f"{core}-1:{version}-1", requires=needs, conflicts=["datacenter-gpu-manager"])
        yield rpm(f"datacenter-gpu-manager-4-devel-1:{version}-1", requires=[f"{core} = 1:{version}-1"])


def nvidia():
    return [
        *toolkits(*UPDATES),
        *nccl("2.28.9-1+cuda13.0", "2.29.7-1+cuda13.2", "2.30.4-1+cuda12.9", "2.30.4-1+cuda13.2"),
        *nccl("2.30.7-1+cuda12.9", "2.30.7-1+cuda13.3", "2.31.2-1+cuda13.4", "2.32.3-1+cuda13.4"),
        *cudnn("9.20.0.48", "9.24.0.43", "9.25.1.1", "9.26.0.51"),
        rpm("libcusparselt0-0.7.1.0-1"),
        *per_major("libcusparselt0", "0.8.1.1", "0.9.1.1"),
        *per_major("libnvshmem3", "3.4.5", "3.5.19", "3.7.2"),
        *tensorrt("10.16.1.11-1.cuda12.9", "10.16.1.11-1.cuda13.2", with_release=True),
        *tensorrt("11.2.1.2-1.cuda12.9", "11.2.1.2-1.cuda13.3", "11.2.1.2-1.cuda13.4", "11.3.0.1-1.cuda13.4"),
        *dcgm("4.5.3", "4.6.1", "4.7.0"),
        *(rpm(f"nvidia-driver-cuda-libs-3:{version}-1.el9") for version in ("610.43.02", "615.71.10")),
    ]


def plain(names, el, **fields):
    return [rpm(f"{name}-1.0-1.el{el}", **({"requires": GLIBC} | fields)) for name in names.split()]


def in_image(preset):
    """What the base images have installed. The repositories have a newer build of some."""
    el = preset.releasever
    return [
        rpm(f"glibc-{preset.glibc}-100.el{el}"),
        rpm(f"{preset.release_package or 'system-release'}-{el}.7-1.el{el}.noarch"),
        *plain("ca-certificates curl autoconf automake unzip make patch which file diffutils zlib-devel", el),
        *plain("dnf dnf-plugins-core openssl-libs", el),
        *plain("gnupg2", el, provides=["gnupg"]),
        *plain("util-linux", el, files={"/usr/sbin/nologin": b""}),
    ]


def repositories(preset):
    el = preset.releasever
    devel = "bzip2 libarchive libcurl libxml2 ncurses numactl readline xz libffi"
    baseos = [
        *in_image(preset),
        rpm(f"glibc-{preset.glibc}-120.el{el}"),
        rpm(f"{preset.release_package or 'system-release'}-{el}.8-1.el{el}.noarch"),
        rpm(f"openssl-libs-1:3.5.1-4.el{el}", requires=GLIBC),
        rpm(f"libpng-2:1.6.37-12.el{el}", requires=GLIBC),
        *plain("lshw shadow-utils sudo yum-utils tree jq zip python3-setuptools", el),
        *plain("pkgconf-pkg-config", el, provides=["pkg-config"]),
        *plain("python3-dnf-plugin-versionlock", el, provides=["dnf-command(versionlock)"]),
    ]
    appstream = [
        *plain("git-core gcc-toolset-13-gcc gcc-toolset-14 libjpeg-turbo libtool wget rdma-core-devel", el),
        *plain("python3.12 python3.12-devel python3.12-pip python3-pip", el),
        *plain(" ".join(f"{name}-devel" for name in devel.split()), el),
        *plain("git", el, requires=["git-core"]),
        *plain("gcc-toolset-13", el, requires=["gcc-toolset-13-gcc"]),
        rpm(f"openssl-devel-1:3.5.1-4.el{el}", requires=[f"openssl-libs = 1:3.5.1-4.el{el}", "pkg-config"]),
    ]
    docker = "docker-ce docker-ce-cli containerd.io docker-buildx-plugin docker-compose-plugin"
    return {
        "baseos": baseos,
        "appstream": appstream,
        "crb": plain("gperf python3-scons", el),
        "epel": plain("ccache epel-release re2-devel libb64-devel rapidjson-devel gperftools-devel", el),
        "docker": plain(docker, el),
        "cuda": nvidia(),
    }


def newer_repositories(preset):
    def rebuilt(package):
        nevra = Nevra.parse(package.nevra)
        requires = [text + ".1" if " = " in text else text for text in package.requires]
        return replace(package, nevra=str(nevra._replace(release=nevra.release + ".1")), requires=requires)

    published = toolkits(*UPDATES)
    return {repo_id: list(map(rebuilt, rpms)) for repo_id, rpms in repositories(preset).items()} | {
        "cuda": [
            *(package for package in toolkits(*NEWER_UPDATES) if package not in published),
            *nccl("2.32.6-1+cuda13.5"),
            *cudnn("9.27.0.42", "9.28.1.4"),
            # The rest is made up.
            *nccl("2.33.1-1+cuda13.4", "2.33.1-1+cuda13.5", "2.34.0-1+cuda14.0"),
            *cudnn("9.29.0.1", majors=(13, 14)),
            *per_major("libcusparselt0", "0.10.0.1"),
            *per_major("libnvshmem3", "3.8.0"),
            *tensorrt("11.2.1.2-1.cuda13.5", "11.4.0.1-1.cuda13.5"),
            *dcgm("4.8.0"),
        ]
    }


def images(release):
    alma8, alma9 = in_image(presets()["almalinux-8"]), in_image(presets()["almalinux-9"])
    cuda = [
        *toolkits("13.2.1"),
        *cudnn("9.20.0.48", majors=(13,)),
        *nccl("2.29.7-1+cuda13.2"),
    ]
    return {
        "26.08": {"pypa/manylinux_2_34_x86_64:2026.09.05-1": ("x86_64", alma9)},
        "26.05": {
            "nvidia/cuda:13.2.1-cudnn-devel-rockylinux8": ("x86_64", in_image(presets()["rocky-8"]) + cuda),
            "pypa/manylinux_2_28_x86_64:latest": ("x86_64", alma8),
        },
        "vllm-cu129": {
            "pytorch/manylinux2_28-builder:cuda12.9": ("x86_64", alma8),
            "pytorch/manylinuxaarch64-builder:cuda12.9": ("aarch64", alma8),
        },
    }[release]


# torch: its toolkit, cuDNN, NCCL, cuSPARSELt and NVSHMEM.
_TORCH = {
    "cu132": {
        "2.13.0": ("13.2.1", "9.20.0.48", "2.29.7", "0.8.1", "3.4.5"),
        "2.14.0": ("13.2.1", "9.24.0.43", "2.30.7", "0.8.1", "3.4.5"),
        "2.15.0": ("13.2.1", "9.26.0.51", "2.30.7", "0.8.1", "3.7.2"),
    },
    "cu129": {"2.11.0": ("12.9.1", "9.20.0.48", "2.29.7", "0.8.1", "3.4.5")},
}
_LIBRARIES = ("cudnn", "nccl", "cusparselt", "nvshmem")
_TOOLS = "pip build wheel docker virtualenv auditwheel scons filelock packaging pytest"
# What Triton pins, or gets from the default index beside those pins.
_PINNED = """
    setuptools==75.3.0 setuptools==84.2.1 wheel==0.44.0 mypy==1.11.0 cupy-cuda13x==13.6.0 pydantic==2.10.6
    fastapi==0.121.2 httpx==0.27.2 openai==1.107.3 partial-json-parser==0.2.1.1.post7 scipy==1.16.3
    starlette==0.49.3
"""


def binary(name, version, arch, requires=(), python="py3-none"):
    return wheel(name, version, requires, f"{python}-manylinux_2_28_{arch}")


def torch(version, pins, arch):
    toolkit_version, *libraries = pins
    needs = [
        f"nvidia-{name}-cu{toolkit_version[:2]}=={pin}"
        for name, pin in zip(_LIBRARIES, libraries, strict=True)
    ]
    linux = [
        f'{text}; platform_system == "Linux"'
        for text in (f"cuda-toolkit[cublas,cudart]=={toolkit_version}", *needs)
    ]
    return binary("torch", version, arch, ["filelock>=3.10", *linux], "cp312-cp312")


def pytorch_wheels(cuda, arches):
    for arch in arches:
        yield from (torch(f"{version}+{cuda}", pins, arch) for version, pins in _TORCH[cuda].items())
        yield binary("torchvision", f"0.26.0+{cuda}", arch, ["torch"], "cp312-cp312")
        yield binary("torchaudio", f"2.11.0+{cuda}", arch, ["torch"], "cp312-cp312")
    yield wheel("filelock", "3.9.0")  # an old copy, which must not shadow the default index's


def default_index_wheels(arches):
    yield from (wheel(name, "25.0") for name in _TOOLS.split())
    yield from (wheel(*pin.split("==")) for pin in _PINNED.split())
    for update in UPDATES:
        versions = components(update)
        suffix = "-cu12" if update.startswith("12") else ""
        parts = {
            "cudart": (f"nvidia-cuda-runtime{suffix}", versions["cuda-cudart"]),
            "cublas": (f"nvidia-cublas{suffix}", versions["libcublas"]),
        }
        needs = [f'{name}=={version}.*; extra == "{extra}"' for extra, (name, version) in parts.items()]
        yield wheel("cuda-toolkit", update, needs, extras=list(parts))
        yield from (binary(name, version, arch) for name, version in parts.values() for arch in arches)
    for arch in arches:
        yield torch("2.14.0", _TORCH["cu132"]["2.14.0"], arch)  # not the one that the manifests bind
        yield from (binary("numpy", version, arch) for version in ("1.26.4", "2.3.0"))
        yield from (binary("patchelf", version, arch) for version in ("0.17.2", "0.18.0"))
        yield from (binary("cmake", version, arch) for version in ("4.0.3", "4.2.0"))
        for pins in (pins for builds in _TORCH.values() for pins in builds.values()):
            for name, version in zip(_LIBRARIES, pins[1:], strict=True):
                yield binary(f"nvidia-{name}-cu{pins[0][:2]}", version, arch)


def newer_default_index_wheels(arches):
    yield from (wheel(name, "26.0") for name in _TOOLS.split())
    yield from (wheel(name, "99.0") for name in ("setuptools", "starlette"))
    for arch in arches:
        yield binary("numpy", "1.26.5", arch)
        yield from (binary(f"nvidia-{name}-cu13", "99.0", arch) for name in _LIBRARIES)
