"""Seeded packages whose dependencies are far more tangled than a distribution's."""

from support.dnf_judge import Request
from support.repos import rpm

LETTERS = "abcdef"


def some_dependency(chance, world, rich=True):
    name, kind = world + chance.choice(LETTERS), chance.random()
    if kind < 0.15 and rich:
        other = some_dependency(chance, world, rich=False)
        return f"({name} {chance.choice(['or', 'if', 'and'])} {other})"
    if kind < 0.3:
        return chance.choice([f"cap({world})", f"/usr/share/{name}"])
    return name if kind < 0.7 else f"{name} {chance.choice(['<', '>=', '='])} {chance.randint(2, 3)}"


def some_packages(chance, world):
    def maybe(odds, make):
        return [make()] if chance.random() < odds else []

    for letter in LETTERS:
        name, arch = world + letter, chance.choice(["x86_64", "x86_64", "noarch"])
        others = [world + other for other in LETTERS if other != letter]
        for version in chance.sample(["1", "2", "3", "1:0"], chance.randint(1, 3)):
            fields = {
                "requires": [some_dependency(chance, world) for _ in range(chance.randint(0, 2))],
                "provides": maybe(0.3, lambda: f"cap({world})"),
                "conflicts": maybe(0.12, lambda: f"{chance.choice(others)} >= 2"),  # noqa: B023
                "obsoletes": maybe(0.08, lambda: f"{chance.choice(others)} < 3"),  # noqa: B023
                "recommends": maybe(0.3, lambda: some_dependency(chance, world)),
                "supplements": maybe(0.1, lambda: some_dependency(chance, world, rich=False)),
                "files": {f"/usr/share/{name}": b""},
            }
            yield rpm(f"{name}-{version}-1.{arch}", **fields)
            if arch == "x86_64" and chance.random() < 0.15:
                yield rpm(f"{name}-{version}-1.i686", **fields)


def some_request(chance, packages):
    def some_spec():
        nevra = chance.choice(packages).nevra
        name, version, _ = nevra.split("-")
        forms = [nevra, f"{name}-{version}", f"{name} <= {version}", f"{name}.{nevra.split('.')[1]}"]
        forms += [f"{name[:-1]}[ab]", f"cap({name[:-1]})", f"/usr/share/{name}"]
        return name if chance.random() < 0.5 else chance.choice(forms)

    specs = tuple(sorted({some_spec() for _ in range(chance.randint(1, 2))}))
    return Request(specs, weak_deps=chance.random() < 0.5, allow_erasing=chance.random() < 0.3)
