"""Solver scenarios: a few packages, a request, and what dnf makes of it."""

from dataclasses import dataclass, field

from support.repos import default_yaml, module_yaml, rpm


@dataclass(frozen=True)
class Scenario:
    packages: list
    specs: list
    locks: str = ""  # NEVRAs, with `.x86_64` left off
    fails: str = ""  # or words of the explanation
    installed: list = ()  # the specs of a parent stage
    removes: str = ""
    stage: str = ""  # more lines for the stage, the repository and the target
    repo: str = ""
    target: str = ""
    second: list = ()  # the packages of a second repository
    second_repo: str = ""
    extra: dict = field(default_factory=dict)  # modules and groups
    earlier: list = ()  # the specs of an old lock, made before `later` was published
    later: list = ()
    arguments: tuple = ()


def needs(nevra, *requires, **fields):
    return rpm(nevra, requires=requires, **fields)


WEAK, ERASING = "weak-deps = true", "allow-erasing = true"
VERSIONS = ["a-1-1", "a-1-2", "a-2-1", "a-10-1", "a-11~rc1-1", "a-11-1"]
SUGGESTIVE = [rpm("a-1-1", recommends=["b", "absent"]), "b-1-1", rpm("c-1-1", supplements=["a"])]
RENAMED = ["old-1-1", rpm("new-2-1", obsoletes=["old < 2"], provides=["old = 2"])]
RIVALS = [rpm("a-1-1", conflicts=["b", "sudo"]), "b-1-1", "sudo-1-1"]
KERNELS = [rpm(f"kernel-core-{version}-1", provides=["installonlypkg(kernel)"]) for version in (1, 2)]
STREAMS = ["node-10-1", "node-18-1.module", "node-20-1.module"]
MODULES = {
    "modules": module_yaml("node", "18", ["node-0:18-1.module.x86_64"])
    + module_yaml("node", "20", ["node-0:20-1.module.x86_64"])
    + default_yaml("node", "18")
}
GROUPS = {
    "group": """<comps><group><id>tools</id><name>Build Tools</name><packagelist>
    <packagereq type="mandatory">a</packagereq><packagereq type="default">b</packagereq>
    <packagereq type="optional">c</packagereq><packagereq type="mandatory">absent</packagereq>
    <packagereq type="conditional" requires="a">d</packagereq>
    <packagereq type="conditional" requires="c">e</packagereq>
    </packagelist></group></comps>"""
}
NCCL = [
    package
    for build in ("2.30.7-1+cuda12.9", "2.32.3-1+cuda13.4")
    for package in (f"libnccl-{build}", needs(f"libnccl-devel-{build}", f"libnccl >= {build}"))
]

SCENARIOS = {
    "newest": Scenario(VERSIONS, ["a"], "a-11-1"),
    "epoch": Scenario(["a-9-1", "a-1:1-1", needs("b-1-1", "a >= 5")], ["b"], "a-1:1-1 b-1-1"),
    "partial-nevras": Scenario(
        [*VERSIONS, "b-1:1-1", "b-1:1-2", "c-1-1.noarch", "c-2-1.noarch"],
        ["a-1", "b-1:1-1", "c-1-1.noarch"],
        "a-1-2 b-1:1-1 c-1-1.noarch",
    ),
    "comparison": Scenario(VERSIONS, ["a < 11"], "a-11~rc1-1"),
    "globs": Scenario(
        [*VERSIONS, "lib-x-1-1", "lib-x-2-1", "lib-y-1-1", "libz-1-1"],
        ["lib-*", "a-1-*"],
        "a-1-2 lib-x-2-1 lib-y-1-1",
    ),
    "provides": Scenario(
        [rpm("a-1-1", provides=["cap(x) = 1"]), rpm("b-1-1", provides=["cap(x) = 2", "c"]), "c-1-1"],
        ["cap(x) < 2", "c"],
        "a-1-1 c-1-1",
    ),
    "no-match": Scenario([rpm("a-1-1", files={"/usr/bin/tool": b""})], ["tool"], fails="tool"),
    "files": Scenario(
        [
            needs("a-1-1", "/usr/bin/sh", "/usr/share/b/data"),
            rpm("b-1-1", files={"/usr/share/b/data": b""}),
            rpm("c-1-1", files={"/opt/c/data": b""}),
            rpm("shell-1-1", files={"/usr/bin/sh": b""}),
        ],
        ["a", "/opt/c/data"],
        "a-1-1 b-1-1 c-1-1 shell-1-1",
    ),
    "rich": Scenario(
        [
            needs("a-1-1", "(absent or b)", "(c if b)", "(d if absent)", "(e >= 1 with e < 2)"),
            *("b-1-1", "c-1-1", "d-1-1", "e-1-1", "e-2-1"),
        ],
        ["a"],
        "a-1-1 b-1-1 c-1-1 e-1-1",
    ),
    "the-newest-dependency-conflicts-with-another-request": Scenario(
        [
            needs("dcgm-1-1", "dep", "(cuda12 or cuda13)", "/usr/lib64/libx.so.1"),
            *("dep-1-1", "dep-2-1", "dep-3-1", "cuda12-1-1", "cuda13-1-1"),
            rpm("other-1-1", conflicts=["dep >= 3", "cuda12"]),
            rpm("x-1-1", files={"/usr/lib64/libx.so.1": b""}),
        ],
        ["dcgm", "other"],
        "cuda13-1-1 dcgm-1-1 dep-2-1 other-1-1 x-1-1",
    ),
    "unprovided": Scenario([needs("a-1-1", "b"), needs("b-1-1", "kmod")], ["a"], fails="kmod"),
    "provided": Scenario([needs("a-1-1", "kmod >= 2")], ["a"], "a-1-1", stage='provided = ["kmod = 3"]'),
    "the-newest-is-broken": Scenario(["a-1-1", needs("a-2-1", "absent")], ["a"], fails="absent"),
    "conflict": Scenario(RIVALS, ["a", "b"], fails="conflicts"),
    "a-name-gets-its-obsoleter": Scenario(RENAMED, ["old"], "new-2-1"),
    "a-version-does-not": Scenario(RENAMED, ["old-1"], "old-1-1"),
    "multilib": Scenario(
        ["a-1-1", "a-1-1.i686", "b-1-1", "b-1-1.i686", "b-2-1.aarch64"],
        ["a", "a.i686", "b"],
        "a-1-1 a-1-1.i686 b-1-1",
    ),
    "another-architecture": Scenario(
        ["a-2-1", "a-1-1.aarch64", "b-1-1.noarch"],
        ["a", "b"],
        "a-1-1.aarch64 b-1-1.noarch",
        target='arch = "aarch64"',
    ),
    "priority": Scenario(
        ["a-2-1", needs("b-1-1", "c"), "c-2-1"],
        ["a", "b"],
        "a-1-1 b-1-1 c-1-1",
        second=["a-1-1", "c-1-1"],
        second_repo="priority = 10",
    ),
    "one-package-in-two-repositories": Scenario(["a-1-1"], ["a"], "a-1-1", second=["a-1-1"]),
    "excludes": Scenario(
        [*VERSIONS, "b-2-1"],
        ["a", "b"],
        "a-2-1 b-1-1",
        repo='excludepkgs = ["a-1?*", "b"]',
        second=["a-3-1", "b-1-1"],
        second_repo='includepkgs = ["b"]',
    ),
    "excluded-dependency": Scenario(
        [needs("a-1-1", "b"), "b-1-1"], ["a"], fails="excludepkgs", repo='excludepkgs = ["b"]'
    ),
    "group": Scenario(
        [f"{name}-1-1" for name in "abcde"], ["@Build Tools"], "a-1-1 b-1-1 d-1-1", extra=GROUPS
    ),
    "default-stream": Scenario(STREAMS, ["node"], "node-18-1.module", extra=MODULES),
    "chosen-stream": Scenario(
        STREAMS, ["node"], "node-20-1.module", extra=MODULES, stage='modules = ["node:20"]'
    ),
    "hidden-by-a-stream": Scenario(STREAMS, ["node-20"], fails="node:20", extra=MODULES),
    "hotfix": Scenario(
        STREAMS,
        ["node"],
        "node-19-1",
        extra=MODULES,
        second=["node-19-1"],
        second_repo="module_hotfixes = true",
    ),
    "weak-off": Scenario(SUGGESTIVE, ["a"], "a-1-1"),
    "weak-on": Scenario(SUGGESTIVE, ["a"], "a-1-1 b-1-1 c-1-1", stage=WEAK),
    "weak-dependencies-that-were-left-out-stay-out": Scenario(
        [*SUGGESTIVE, rpm("a-2-1", recommends=["b", "d"]), "d-1-1"],
        ["a-2"],
        "a-2-1 d-1-1",
        installed=["a-1"],
        removes="a-1-1",
        stage=WEAK,
    ),
    "installed-packages-serve": Scenario(
        [needs("a-1-1", "b", "/usr/share/c"), "b-1-1", "b-2-1", rpm("c-1-1", files={"/usr/share/c": b""})],
        ["a"],
        "a-1-1",
        installed=["b-1", "c"],
    ),
    "upgrade-with-its-dependant": Scenario(
        [needs("a-1-1", "b >= 2"), "b-1-1", "b-2-1", needs("c-1-1", "b = 1"), needs("c-2-1", "b = 2")],
        ["a"],
        "a-1-1 b-2-1 c-2-1",
        installed=["c-1"],
        removes="b-1-1 c-1-1",
    ),
    "installed-packages-outrank-newer-dependencies": Scenario(
        [
            *(needs("gcc-1-1", "glibc-devel"), "glibc-1-1", "glibc-2-1"),
            *(needs("glibc-devel-1-1", "glibc = 1"), needs("glibc-devel-2-1", "glibc = 2")),
        ],
        ["gcc"],
        "gcc-1-1 glibc-devel-1-1",
        installed=["glibc-1"],
    ),
    "downgrade": Scenario(VERSIONS, ["a-2-1"], "a-2-1", installed=["a"], removes="a-11-1"),
    "obsoleted": Scenario(RENAMED, ["new"], "new-2-1", installed=["old-1"], removes="old-1-1"),
    "no-erasing": Scenario(RIVALS, ["a"], fails="conflicts", installed=["b"]),
    "erasing": Scenario(RIVALS, ["a"], "a-1-1", installed=["b"], removes="b-1-1", stage=ERASING),
    "protected": Scenario(RIVALS, ["a"], fails="sudo", installed=["sudo"], stage=ERASING),
    "protected-and-obsoleted": Scenario(
        ["sudo-1-1", rpm("doas-1-1", obsoletes=["sudo"])], ["doas"], fails="sudo", installed=["sudo-1"]
    ),
    "install-only": Scenario(KERNELS, ["kernel-core-2"], "kernel-core-2-1", installed=["kernel-core-1"]),
    "old-pins-stay": Scenario(
        [needs("a-1-1", "b"), "b-1-1"],
        ["a", "c"],
        "a-1-1 b-1-1 c-1-1",
        earlier=["a"],
        later=["a-2-1", "b-2-1", "c-1-1"],
    ),
    "an-old-pin-gives-way": Scenario(
        [needs("a-1-1", "b", "d"), "b-1-1", "d-1-1"],
        ["a", "c"],
        "a-1-1 b-2-1 c-1-1 d-1-1",
        earlier=["a"],
        later=["a-2-1", "b-2-1", needs("c-1-1", "b >= 2"), "d-2-1"],
    ),
    "upgrade-package": Scenario(
        ["a-1-1", "b-1-1"],
        ["a", "b"],
        "a-1-1 b-2-1",
        earlier=["a", "b"],
        later=["a-2-1", "b-2-1"],
        arguments=("--upgrade-package", "b"),
    ),
    "one-cuda-major": Scenario(
        NCCL,
        ["libnccl-devel"],
        "libnccl-2.30.7-1+cuda12.9 libnccl-devel-2.30.7-1+cuda12.9",
        target='cuda = "12.9"',
    ),
    "an-obsoleter-of-another-cuda": Scenario(
        [
            "cuda-cccl-12-9-12.9.27-1",
            rpm("cccl-13-3-13.3.1-1", obsoletes=["cuda-cccl-12-9"]),
            needs("cuda-cudart-devel-12-9-12.9.79-1", "cuda-cccl-12-9"),
        ],
        ["cuda-cccl-12-9", "cuda-cudart-devel-12-9"],
        "cuda-cccl-12-9-12.9.27-1 cuda-cudart-devel-12-9-12.9.79-1",
        target='cuda = "12.9"',
    ),
}
