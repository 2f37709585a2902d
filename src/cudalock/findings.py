"""What a check reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Literal

import tomli

Severity = Literal["error", "warning", "note"]

_HOST = r"[\w.-]+\.[A-Za-z]{2,}|\d+(?:\.\d+){3}|[\w-]+:\d+"
_USERINFO = (
    r"(?:(?<=://)|(?<=http:/)(?!/)|(?<=https:/)(?!/))"  # a URL that was taken for a path has one slash
    r"(?:[^\s/:@\[]*:(?!\d+(?:/|\s|$))\S*"  # a password with a slash in it: what follows the colon is no port
    rf"|[^\s/:@.\[]*:\d+/\S*(?<!/)(?=@(?:{_HOST})(?::\d+)?/)"  # or it could be one, but a host follows
    r"|[^\s/]*)@(?!sha256:)"
)
# What mirror lists, key servers and code hosts take in a query.
_PLAIN_PARAMETERS = (
    *("", "arch", "basearch", "cc", "content", "country", "distro", "infra", "protocol", "release", "repo"),
    *("releasever", "stream", "op", "options", "search", "download", "file", "format", "inline", "job"),
    *("path", "raw", "ref", "ref_type", "version"),
)
# A path has no names to go by, so these are the hosts that take a token there, and tokens with a known start.
_PATH_TOKEN = (
    r"(?<=://dl\.cloudsmith\.io/)(?!(?:public|basic|signed)\b)[\w.-]+(?=/)|(?<=://packagecloud\.io/priv/)\w+"
    r"|(?<=\.anaconda\.org/t/)[\w-]+(?=/)|(?<=/t/)\w\w-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<=/)(?:gh[pousr]_\w{36}|github_pat_\w{20}|glpat-[\w-]{20}|eyJ[\w-]+\.eyJ[\w-]+\.)[\w-]*"
)
_FRAGMENT_TOKEN = r"(?i)([#&][\w-]*(?:token|signature|password|secret|credential|key)=)[^&`'\"]+"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

TOKEN_MARK = "***"  # stands for a token in a URL's path, also in a manifest and a lock
_given_tokens: list[str] = []  # for the whole process, since any layer may quote a URL that has one


@cache
def finding_codes() -> dict[str, bool]:
    """Each code in data/findings.toml, and whether a stage's `allow` can excuse it."""
    groups = tomli.loads((Path(__file__).parent / "data/findings.toml").read_text(encoding="utf-8"))
    rows = (row for group in groups.values() for row in group)
    return {row.removesuffix("*"): row.endswith("*") for row in rows}


def allowable_codes() -> list[str]:
    return [code for code, can_be_allowed in finding_codes().items() if can_be_allowed]


def without_login(text: str) -> str:
    """Drop the user and password of every URL in `text`, and defuse terminal control characters."""
    return _CONTROL.sub("?", re.sub(_USERINFO, "", text) if "@" in text else text)


def is_plain_parameter(parameter: str) -> bool:
    """Whether a query's `name=value` is known to be no secret. Servers call their tokens by any name."""
    name, _, value = parameter.lower().partition("=")
    return name in _PLAIN_PARAMETERS or value in ("true", "false", "0", "1")


def hide_token(token: str) -> None:
    """Mask a value that the user gave as a secret from now on, whatever its shape."""
    if token != TOKEN_MARK and token not in _given_tokens:
        _given_tokens.append(token)


def _without_given_tokens(text: str) -> str:
    for token in _given_tokens:
        if token in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(token)}(?![^\W_])", TOKEN_MARK, text)
    return text


def redact(text: str) -> str:
    """`text` as a message may show it: its URLs have no login, and no value that may be a token."""
    text = _without_given_tokens(without_login(text))
    if "://" in text:
        text = re.sub(r"://\S+", lambda url: with_masked_tokens(url[0]), text)
    return re.sub(r"\S+", _with_masked_query, text) if "?" in text and ":/" in text else text


def with_masked_path(url: str) -> str:
    return re.sub(_PATH_TOKEN, TOKEN_MARK, _without_given_tokens(url))


def with_masked_tokens(url: str) -> str:
    """The URL with `***` for each token that can be told in its path or its fragment."""
    address, mark, fragment = url.partition("#")
    return with_masked_path(address) + re.sub(_FRAGMENT_TOKEN, r"\1***", mark + fragment)


def _with_masked_query(word: re.Match[str]) -> str:
    def masked(parameter: str) -> str:
        if is_plain_parameter(parameter):
            return parameter
        name, equals, value = parameter.partition("=")
        return f"{name}=***" if equals and value.strip("=") else "***"

    before, scheme_end, rest = word[0].partition(":/")
    address, mark, rest = rest.partition("?")
    query = rest.partition("#")[0].rstrip("`'\",.:;)")
    shown = "&".join(map(masked, query.split("&"))) if query else ""
    return before + scheme_end + address + mark + shown + rest[len(query) :]


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    message: str
    hint: str = ""
    details: tuple[str, ...] = ()
    package: str = ""
    stage: str = ""
    arch: str = ""
    release: str = ""
    switch: str = ""  # the stage's key that the hint asks to set to true

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))
        object.__setattr__(self, "hint", redact(self.hint))
        object.__setattr__(self, "details", tuple(map(redact, self.details)))

    def as_json(self) -> dict[str, Any]:
        places = {"package": self.package, "release": self.release, "stage": self.stage, "arch": self.arch}
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "hint": self.hint,
            "details": list(self.details),
        } | {key: value for key, value in places.items() if value}


def has_errors(findings: Iterable[Finding], *, strict: bool = False) -> bool:
    failing = ("error", "warning") if strict else ("error",)
    return any(finding.severity in failing for finding in findings)


def is_allowed(code: str, package: str, allowed: Iterable[str]) -> bool:
    """Whether a stage's `allow` list has `code:package`. The package may be a glob."""
    entries = (entry.partition(":") for entry in allowed)
    matches = any(code == name and fnmatchcase(package, pattern) for name, _, pattern in entries)
    return matches and code in allowable_codes()


def apply_allow(
    findings: Iterable[Finding], allowed: Sequence[str], by: str = "the manifest"
) -> list[Finding]:
    """Turn the findings that are allowed into notes."""
    return [
        replace(finding, severity="note", message=f"{finding.message}, which {by} allows", hint="")
        if finding.severity != "note" and is_allowed(finding.code, finding.package, allowed)
        else finding
        for finding in findings
    ]
