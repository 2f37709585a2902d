"""dnf's .repo files, and the repositories that `dnf config-manager` adds."""

import configparser
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cudalock.dockerfile.actions import Gap, quoted
from cudalock.dockerfile.words import Word, last_part
from cudalock.errors import InputError
from cudalock.init.draft import LOGIN_HINT, Draft, DraftRepo
from cudalock.init.repo_tables import add_repo, known_repo
from cudalock.plumbing.files import TextFile
from cudalock.plumbing.urls import is_remote, to_path

FETCH_HINT = "init fetches nothing: download it, and give it as another --from"

_FLAGS = ("enabled", "gpgcheck", "repo_gpgcheck", "module_hotfixes", "sslverify")
_PATHS = ("sslcacert", "sslclientcert", "sslclientkey")
_READ = (
    *(*_FLAGS, *_PATHS, "name", "baseurl", "metalink", "mirrorlist", "gpgkey", "priority"),
    *("excludepkgs", "exclude", "includepkgs", "username", "password"),
)
# These say how dnf fetches and caches, and don't change what it chooses.
_HARMLESS = re.compile(
    r"metadata_expire|countme|skip_if_unavailable|enabled_metadata|type|failovermethod|fastestmirror|timeout"
    r"|retries|deltarpm|sslverifystatus|ui_repoid_vars"
)
_QUOTED = re.compile(r"""\A(["'])(.*)\1\Z""", re.DOTALL)  # dnf takes the quotes off
_DOCKER_REPO_FILE = re.compile(r"(https://download\.docker\.com/linux/\w+)/docker-ce\.repo")

# Given a key's path in the image, returns the file on this host that it was copied from.
KeyFinder = Callable[[str], Path | None]


def import_repo_file(draft: Draft, file: TextFile, find_key: KeyFinder | None = None) -> None:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters="=", default_section="main"
    )
    # Indented keys would read as one long value.
    text = re.sub(r"(?m)^[ \t]+(?=\[|\w+\s*=)", "", file.text)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1, "")])[0][0]
        hint = "a .repo file has [id] lines, each followed by key=value lines"
        raise InputError(f"{file.place(line)}: this is not a line of a .repo file", hint=hint) from None
    if not parser.sections():
        raise InputError(f"{file.name} has no repository in it", hint="a repository starts with an [id] line")

    def beside_the_file(path: str) -> Path | None:
        candidate = file.path.parent / last_part(path) if file.path else None
        return (find_key and find_key(path)) or (candidate if candidate and candidate.is_file() else None)

    for section in parser.sections():
        line = text.count("\n", 0, text.find(f"[{section}]")) + 1
        keys = {key: _QUOTED.sub(r"\2", value) for key, value in parser[section].items()}
        import_repo(draft, Word(section, file.place(line)), keys, beside_the_file)


def import_repo(draft: Draft, name: Word, keys: Mapping[str, str], find_key: KeyFinder) -> None:
    """Adds one repository to the draft. `keys` are its dnf settings, as text."""
    place = name.place
    table: dict[str, Any] = {key: _flag(keys[key], key, place) for key in _FLAGS if keys.get(key)}
    if not table.pop("enabled", True):
        draft.note("import-left-out", f"{place}: {name.text} is disabled, and was left out")
        return

    def listed(*names: str) -> list[str]:
        return [item for key in names for item in keys.get(key, "").replace(",", " ").split()]

    def urls(key: str) -> list[str]:
        # The $releasever of a manifest that init writes is the major version.
        texts = (re.sub(r"(\$\{?releasever)_major\b", r"\1", text) for text in listed(key))
        return [url for text in texts if (url := draft.usable_url(Word(text, place)))]

    baseurls = urls("baseurl")
    table |= {
        "baseurl": baseurls[0].rstrip("/") if baseurls else "",
        "archives": baseurls[1:],
        "metalink": "".join(urls("metalink")[:1]),
        "mirrorlist": "".join(urls("mirrorlist")[:1]),
        "gpgkey": [_key_location(draft, url, find_key) for url in urls("gpgkey")],
        "excludepkgs": listed("excludepkgs", "exclude"),
        "includepkgs": listed("includepkgs"),
    } | {key: keys.get(key, "") for key in _PATHS}
    if priority := keys.get("priority"):
        if not re.fullmatch(r"[0-9]{1,6}", priority):
            raise InputError(f"{place}: priority must be a whole number")
        table["priority"] = int(priority)
    if keys.get("username") or keys.get("password"):
        draft.warn("import-credentials", f"{place}: the login was left out", LOGIN_HINT)
    unread = [key for key in keys if key not in _READ]
    if harmless := [key for key in unread if _HARMLESS.fullmatch(key)]:
        draft.note("import-left-out", f"{place}: a lock has no use for {', '.join(harmless)}")
    draft.gap(
        *(
            Gap("unread", place, f"a manifest has nothing like {quoted(key)}")
            for key in unread
            if key not in harmless
        )
    )
    add_repo(draft, DraftRepo(name.text, place, {key: v for key, v in table.items() if v not in ("", [])}))


def _flag(text: str, key: str, place: str) -> bool:
    if (value := configparser.ConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
        raise InputError(f"{place}: {key} must be 0 or 1")
    return value


def _key_location(draft: Draft, url: str, find_key: KeyFinder) -> str:
    found = None if is_remote(url) else find_key(str(to_path(url)))
    return draft.location(found) if found else url


def import_repo_url(draft: Draft, repo_id: str, location: Word, keys: Sequence[Word] = ()) -> None:
    """Adds a repository by its base URL or its .repo file's URL. `keys` are from `rpm --import` lines."""
    url, place = draft.usable_url(location), location.place
    if docker := _DOCKER_REPO_FILE.fullmatch(url):
        table = {"baseurl": f"{docker[1]}/$releasever/$basearch/stable", "gpgkey": [f"{docker[1]}/gpg"]}
        add_repo(draft, DraftRepo("docker", place, table))
    elif url.endswith(".repo") and not known_repo(url):
        draft.gap(Gap("missing", place, f"the repository file {quoted(url)} is not a local file", FETCH_HINT))
    elif url:
        table = {"baseurl": url.rstrip("/")}
        if gpgkey := [draft.usable_url(key) for key in keys if is_remote(key.text)]:
            table["gpgkey"] = list(filter(None, gpgkey))
        add_repo(draft, DraftRepo(repo_id or url.partition("://")[2] or url, place, table))
