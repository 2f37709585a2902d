"""Building stand-in wheels, and an index of them."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from cudalock.model.requirements import project_name


@dataclass(frozen=True, slots=True)
class StandInWheel:
    name: str
    version: str
    requires: Sequence[str] = ()
    tag: str = "py3-none-any"
    files: Mapping[str, bytes] = field(default_factory=dict)
    requires_python: str = ""
    extras: Sequence[str] = ()

    @property
    def stem(self) -> str:
        return f"{project_name(self.name).replace('-', '_')}-{self.version}"

    @property
    def file_name(self) -> str:
        return f"{self.stem}-{self.tag}.whl"

    @property
    def metadata(self) -> bytes:
        lines = [
            "Metadata-Version: 2.4",
            f"Name: {self.name}",
            f"Version: {self.version}",
            "Summary: A stand-in made by cudalock, not the real project",
            "License-Expression: MIT",
            *([f"Requires-Python: {self.requires_python}"] if self.requires_python else []),
            *(f"Provides-Extra: {extra}" for extra in self.extras),
            *(f"Requires-Dist: {requirement}" for requirement in self.requires),
        ]
        return "\n".join([*lines, ""]).encode()

    def build(self) -> bytes:
        info = f"{self.stem}.dist-info"
        pure = str(self.tag.endswith("-any")).lower()
        wheel = f"Wheel-Version: 1.0\nGenerator: cudalock\nRoot-Is-Purelib: {pure}\nTag: {self.tag}\n"
        members = {**self.files, f"{info}/METADATA": self.metadata, f"{info}/WHEEL": wheel.encode()}
        record = "".join(
            f"{path},sha256={_record_hash(data)},{len(data)}\n" for path, data in members.items()
        )
        members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, data in members.items():
                member = zipfile.ZipInfo(path)
                member.external_attr = 0o100644 << 16
                archive.writestr(member, data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def _record_hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def write_index(folder: Path, wheels: Iterable[StandInWheel]) -> None:
    """A PEP 503 index, with each project's files beside its page."""
    links: dict[Path, list[str]] = {}
    for wheel in wheels:
        project = folder / project_name(wheel.name)
        project.mkdir(parents=True, exist_ok=True)
        (project / wheel.file_name).write_bytes(data := wheel.build())
        href = f"{quote(wheel.file_name)}#sha256={hashlib.sha256(data).hexdigest()}"
        links.setdefault(project, []).append(f'<a href="{href}">{wheel.file_name}</a><br>\n')
    for project, lines in links.items():
        (project / "index.html").write_text("<!DOCTYPE html>\n" + "".join(lines), encoding="utf-8")
