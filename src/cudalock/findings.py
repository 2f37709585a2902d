"""What a check reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from cudalock.plumbing.data import packaged_table

Severity = Literal["error", "warning", "note"]

_HOST = r"[\w.-]+\.[A-Za-z]{2,}|\d+(?:\.\d+){3}|[\w-]+:\d+"
_USERINFO = (
    r"(?:(?<=://)|(?<=http:/)(?!/)|(?<=https:/)(?!/))"  # a URL that was taken for a path has one slash
    r"(?:[^\s/:@\[]*:(?!\d+(?:/|\s|$))\S*"  # a password with a slash in it: what follows the colon is no port
    rf"|[^\s/:@.\[]*:\d+/\S*(?<!/)(?=@(?:{_HOST})(?::\d+)?/)"  # or it could be one, but a host follows
    r"|[^\s/]*)@(?!sha256:)"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@cache
def finding_codes() -> dict[str, bool]:
    """Each code in data/findings.toml, and whether a stage's `allow` can excuse it."""
    rows = (row for group in packaged_table("findings").values() for row in group)
    return {row.removesuffix("*"): row.endswith("*") for row in rows}


def allowable_codes() -> list[str]:
    return [code for code, can_be_allowed in finding_codes().items() if can_be_allowed]


def redact(text: str) -> str:
    """Drop the credentials of every URL in `text`, and defuse terminal control characters."""
    return _CONTROL.sub("?", re.sub(_USERINFO, "", text) if "@" in text else text)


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


def apply_allow(findings: Iterable[Finding], allowed: Sequence[str]) -> list[Finding]:
    """Turn the findings that the manifest allows into notes."""
    return [
        replace(finding, severity="note", message=f"{finding.message}, which the manifest allows", hint="")
        if finding.severity != "note" and is_allowed(finding.code, finding.package, allowed)
        else finding
        for finding in findings
    ]
