"""The security advisories in a repository's updateinfo.xml."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from xml.parsers import expat

from cudalock.findings import Finding
from cudalock.model.nevra import Nevra, version_key
from cudalock.net.compression import decompressed_chunks
from cudalock.rpm.repo.repodata import RepoData
from cudalock.rpm.repo.repomd import bad_metadata

MAX_UPDATEINFO_BYTES = 2 << 30
MAX_FIELD_LENGTH = 1000
MAX_XML_NESTING = 32

_TEXT_FIELDS = ("id", "title", "severity")


@dataclass(frozen=True, slots=True)
class Fix:
    nevra: Nevra  # the first build that has the fix
    module: str = ""  # name:stream, if the fix is for one stream only

    def is_for(self, nevra: Nevra, streams: Container[str]) -> bool:
        """Whether the fix is for this package. A fix for a module stream counts only for that stream."""
        arches = {self.nevra.arch, nevra.arch}
        if self.nevra.name != nevra.name or "src" in arches or len(arches - {"noarch"}) > 1:
            return False
        if self.module:
            return self.module in streams
        return (".module" in self.nevra.release) == (".module" in nevra.release)


@dataclass(frozen=True, slots=True)
class Advisory:
    id: str
    title: str
    severity: str
    cves: tuple[str, ...]
    fixes: tuple[Fix, ...]

    def fix_for(self, nevra: Nevra, streams: Container[str]) -> Nevra | None:
        """The first build with the fix, if the package lacks it."""
        builds = (fix.nevra for fix in self.fixes if fix.is_for(nevra, streams))
        first = min(builds, key=lambda build: version_key(build.evr), default=None)
        return first if first and version_key(nevra.evr) < version_key(first.evr) else None


def security_advisories(repos: Iterable[RepoData], names: Container[str]) -> list[Advisory]:
    """The security advisories that fix a package with one of these names."""
    return [advisory for data in repos if "updateinfo" in data.records for advisory in _read(data, names)]


def unchecked(repos: Sequence[RepoData]) -> list[Finding]:
    """The finding for repositories that publish no advisories. It is a warning if none does."""
    if not repos:
        message = "the manifest has no repository, so the base image's RPMs were not checked for advisories"
        return [Finding("no-advisories", "warning", message, "set target.distro, or add a [repos.ID] table")]
    silent = [data.repo.id for data in repos if "updateinfo" not in data.records]
    message = f"no advisories are published for {', '.join(silent)}, so those packages were not checked"
    if silent and len(silent) == len(repos):
        return [Finding("no-advisories", "warning", message, "--upgrade and upgrade-base take every update")]
    return [Finding("no-advisories", "note", message)] if silent else []


def _read(data: RepoData, names: Container[str]) -> list[Advisory]:
    name = data.name("updateinfo")
    chunks = decompressed_chunks(data.file("updateinfo"), name, MAX_UPDATEINFO_BYTES)
    return parse_updateinfo(chunks, name, names)


def parse_updateinfo(chunks: Iterable[bytes], name: str, names: Container[str]) -> list[Advisory]:
    """The advisories for `names`. The XML is streamed, since it unpacks to hundreds of megabytes."""
    reader = _Reader(name, names)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = reader.text, reader.refuse_entities
    try:
        for chunk in chunks:
            parser.Parse(chunk)
        parser.Parse(b"", True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise bad_metadata(name, f"is not valid XML: {error}") from None
    return reader.advisories


@dataclass(slots=True)
class _Update:
    is_security: bool = False
    module: str = ""
    texts: dict[str, str] = field(default_factory=lambda: dict.fromkeys(_TEXT_FIELDS, ""))
    cves: set[str] = field(default_factory=set)
    fixes: list[Fix] = field(default_factory=list)


class _Reader:
    def __init__(self, name: str, names: Container[str]) -> None:
        self.name, self.names = name, names
        self.path: list[str] = []
        self.update = _Update()
        self.advisories: list[Advisory] = []

    def refuse_entities(self, *_: object) -> None:
        raise bad_metadata(self.name, "declares XML entities")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.path.append(tag)
        if self.path[0] != "updates" or len(self.path) > MAX_XML_NESTING:
            raise bad_metadata(self.name, "is not an updateinfo document")
        update, get = self.update, attributes.get
        if tag == "update":
            self.update = _Update(get("type") == "security")
        elif tag == "collection":
            update.module = ""
        elif tag == "module":
            update.module = f"{get('name')}:{get('stream')}"
        elif tag == "reference" and get("id", "").startswith("CVE-"):
            update.cves.add(attributes["id"])
        elif tag == "package" and update.is_security and get("name", "") in self.names:
            epoch = get("epoch", "")
            number = int(epoch) if epoch.isdecimal() else 0
            nevra = Nevra(get("name", ""), number, get("version", ""), get("release", ""), get("arch", ""))
            update.fixes.append(Fix(nevra, update.module))

    def text(self, text: str) -> None:
        if len(self.path) == 3 and (tag := self.path[-1]) in _TEXT_FIELDS:
            self.update.texts[tag] = (self.update.texts[tag] + text)[:MAX_FIELD_LENGTH]

    def end(self, tag: str) -> None:
        self.path.pop()
        if tag == "update" and (update := self.update).fixes:
            name, title, severity = (" ".join(update.texts[key].split()) for key in _TEXT_FIELDS)
            cves, fixes = tuple(sorted(update.cves)), tuple(update.fixes)
            self.advisories.append(Advisory(name, title, severity.lower(), cves, fixes))
