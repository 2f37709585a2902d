"""`verify --image`: the links that the records of update-alternatives promise, and that lead nowhere.

An alternative is a link to /etc/alternatives/NAME, which leads to the chosen target. Its followers, which
dpkg calls slaves, are switched with it. A link that was pointed at something else is the user's choice.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from cudalock.findings import Finding
from cudalock.images.filesystem import Filesystem
from cudalock.images.packages import ALTERNATIVES
from cudalock.model.nevra import Nevra
from cudalock.plumbing.words import abridged, counted

_SWITCHES = "/etc/alternatives"
_DOCUMENTATION = ("/usr/share/man/", "/usr/share/doc/", "/usr/share/info/")  # which slim images remove
_LINKS_SHOWN = 10


def check_alternatives(files: Filesystem, installed: Mapping[Nevra, Sequence[str]]) -> Iterator[Finding]:
    for name in files.names_in(ALTERNATIVES):
        node = files.file(f"{ALTERNATIVES}/{name}")
        if not node or name.endswith(".dpkg-tmp"):
            continue
        links, choices = _parse(name, files.extract(node).read_text(errors="replace"))
        broken = list(_broken(files, links, choices, installed))
        if broken:
            message = f"the image's alternative {name} has {counted(len(broken), 'broken link')}"
            hint = f'rebuild the image; if its own lines do that, allow "image-deb-contents:{name}"'
            yield Finding("image-deb-contents", "error", message, hint, abridged(broken, _LINKS_SHOWN), name)


def _parse(name: str, record: str) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """Each link's name and path, the leader's first; and for each choice, the links' targets or ""."""
    lines = iter(record.split("\n")[1:])  # the first says auto or manual
    head = [name, *takewhile(bool, lines)]
    links = list(zip(head[::2], head[1::2], strict=False))
    rows = zip(*[lines] * (len(links) + 1), strict=False)  # a target, its priority, and its followers
    return links, [[row[0], *row[2:]] for row in rows if row[0]]


def _broken(
    files: Filesystem,
    links: Sequence[tuple[str, str]],
    choices: Sequence[Sequence[str]],
    installed: Mapping[Nevra, Sequence[str]],
) -> Iterator[str]:
    """A link whose target is gone is left out: the deb's own files are compared."""
    if not (links and choices):
        return

    def exists(path: str) -> bool:
        return bool(path) and files.resolve(path) in files.nodes

    def is_listed(path: str) -> bool:
        folder, name = posixpath.split(path)
        return posixpath.join(files.resolve(folder), name) in files.nodes

    switch = files.nodes.get(f"{files.resolve(_SWITCHES)}/{links[0][0]}")
    chosen = next((one for one in choices if switch and one[0] == switch.target), None)
    targets = chosen or [next((one[0] for one in choices if exists(one[0])), "")]
    for (name, link), target in zip(links, targets, strict=False):
        if exists(link) or not exists(target) or link.startswith(_DOCUMENTATION):
            continue
        # A follower gets no links if its target comes later, with another deb.
        came_together = any(target in paths and targets[0] in paths for paths in installed.values())
        if target == targets[0] or came_together or is_listed(link) or is_listed(f"{_SWITCHES}/{name}"):
            yield f"{link} leads nowhere" if is_listed(link) else f"{link} is missing"
