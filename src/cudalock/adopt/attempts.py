"""Laying out, drafting and locking, again and again until the stages end as their lines do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cudalock.adopt.archived_wheels import ArchivedWheels
from cudalock.adopt.from_image import fill_in, lock_of_image, python_of, read_built_image
from cudalock.adopt.layout import lay_out
from cudalock.adopt.locking import Locked, lock_manifest, parsed
from cudalock.adopt.manifest import manifest_text
from cudalock.adopt.parts import Amendment, Layout, Part
from cudalock.adopt.pip_replay import wheel_amendments
from cudalock.adopt.source import Source
from cudalock.adopt.system_upgrades import cuts_above_upgrades, system_amendments
from cudalock.errors import CudalockError, RefusedError
from cudalock.findings import Finding
from cudalock.init.draft import ImportOptions
from cudalock.init.image import Subject
from cudalock.model.lock import Lock
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown
from cudalock.plumbing.toml_tables import parse_toml
from cudalock.release import Release


@dataclass(frozen=True, slots=True)
class AdoptOptions:
    imports: ImportOptions
    target: str = ""
    image: str = ""
    context: Path | None = None


@dataclass(frozen=True, slots=True)
class _Draft:
    layouts: list[Layout]
    manifest: str
    findings: list[Finding]
    last: Part  # the one that the target ends with
    images: Mapping[str, Subject]  # what --image has, by architecture

    @property
    def parts(self) -> list[Part]:
        return [part for layout in self.layouts for part in layout.parts]


@dataclass(frozen=True)
class Attempts:
    release: Release
    sources: Sequence[Source]
    own: str  # the user's manifest
    old: Lock | None
    options: AdoptOptions
    settings: Settings
    takes_wheels: bool
    amendments: list[Amendment] = field(default_factory=list)

    def settled(self) -> tuple[list[Layout], Locked, list[Finding]]:
        while True:
            draft = self._drafted(self.amendments)
            try:
                locked = self._attempt(draft)
            except CudalockError as error:
                raise error.of([*draft.findings, *error.findings, self._how_to_go_on()]) from None
            if locked:
                return draft.layouts, locked, draft.findings

    def _attempt(self, draft: _Draft) -> Locked | None:
        """None if there are new amendments to try."""
        try:
            locked = self._locked(draft)
        except RefusedError:
            # A bound that pip would have forgotten may be what clashes.
            if self._takes([*cuts_above_upgrades(draft.parts)]):
                return None
            with suppress(CudalockError):
                if self._takes(self._for_wheels(Lock(parsed(self.release, draft.manifest)), draft)):
                    return None
            raise
        if self.options.image:  # its versions are what the lines gave
            return locked
        lock = locked.resolution.lock
        wanted = self._for_wheels(lock, draft)
        wanted += system_amendments(lock, draft.parts, self._lock_with)
        if self._takes(wanted):
            return None
        if wanted:
            _, place, *_ = wanted[0].line
            message = f"{place}: this upgrades to {', '.join(wanted[0].adds)}, but no stage can follow it"
            hint = "ask for the version that you want where the package is first installed"
            raise RefusedError.of([Finding("import-conflict", "error", message, hint)])
        return locked

    def _takes(self, amendments: Sequence[Amendment]) -> bool:
        new = [one for one in dict.fromkeys(amendments) if one not in self.amendments]
        self.amendments.extend(new)
        return bool(new)

    def _for_wheels(self, lock: Lock, draft: _Draft) -> list[Amendment]:
        client = Client(self.settings, self.release.folder, lock.manifest.tls_settings())
        return list(wheel_amendments(lock, draft.parts, client))

    def _lock_with(self, more: Sequence[Amendment]) -> Lock:
        return self._locked(self._drafted([*self.amendments, *more])).resolution.lock

    def _locked(self, draft: _Draft) -> Locked:
        old = self.old
        if draft.images:
            old = lock_of_image(self.release, parsed(self.release, draft.manifest), draft.last, draft.images)
        return lock_manifest(self.release, draft.manifest, old, draft.layouts, self.settings)

    @cached_property
    def _archived(self) -> ArchivedWheels:
        return ArchivedWheels(Client(self.settings, self.release.folder))

    def _drafted(self, amendments: Sequence[Amendment]) -> _Draft:
        options = self.options
        names = set(parse_toml(self.own, shown(self.release.manifest_path)).get("files", ()))
        how = {"has_image": bool(options.image), "takes_wheels": self.takes_wheels}
        layouts = [
            lay_out(one, options.target, names, self._archived, amendments, **how) for one in self.sources
        ]
        imports, images, last = options.imports, {}, self.sources[0].number_of(options.target)
        part = layouts[0].last_part(last) or layouts[0].parts[-1]
        if options.image:
            images = read_built_image(layouts[0], last, options.image, self.settings)
            fill_in(part, images)
            python = python_of(images)
            imports = replace(imports, target={**({"python": python} if python else {}), **imports.target})
        text, findings = manifest_text(self.release, layouts, imports, self.own, self.settings)
        return _Draft(layouts, text, findings, part, images)

    def _how_to_go_on(self) -> Finding:
        hint = f"put just the keys that are needed in {shown(self.release.manifest_path)}, and run this again"
        return Finding("not-adopted", "error", "there is no lock, so nothing was written", hint)
