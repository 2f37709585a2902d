"""What a check reports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

_USERINFO = re.compile(r"(?<=://)[^\s/]*@(?!sha256:)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def redact(text: str) -> str:
    """Drop the credentials of every URL in `text`, and defuse terminal control characters."""
    return _CONTROL.sub("?", _USERINFO.sub("", text))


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
