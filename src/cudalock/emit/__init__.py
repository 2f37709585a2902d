"""Lock to text, one module a format. No I/O."""

import importlib

from cudalock.emit.request import EmitRequest
from cudalock.errors import InputError
from cudalock.plumbing.words import suggest

FORMATS = (
    *("dnf", "urls", "repo", "script", "dockerfile", "requirements", "pylock"),
    *("versionlock", "hermeto", "cyclonedx", "markdown"),
)


def render(format_name: str, request: EmitRequest) -> str:
    if format_name not in FORMATS:
        raise InputError(f"{format_name!r} is not a format", hint=suggest(format_name, FORMATS))
    if request.others and format_name != "markdown":
        raise InputError(f"`emit {format_name}` takes one release")
    text: str = importlib.import_module(f"cudalock.emit.formats.{format_name}").render(request)
    return text
