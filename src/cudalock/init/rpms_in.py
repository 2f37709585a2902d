"""Konflux's rpms.in.yaml, the input of rpm-lockfile-prototype."""

import re
from pathlib import Path

import yaml

from cudalock.dockerfile.actions import Gap, quoted
from cudalock.dockerfile.stages import read_dockerfile
from cudalock.dockerfile.words import Word
from cudalock.errors import InputError
from cudalock.init.clues import note_rpm
from cudalock.init.docker_import import set_base
from cudalock.init.draft import Draft, DraftStage
from cudalock.init.repo_file import FETCH_HINT, import_repo, import_repo_file, import_repo_url
from cudalock.model.manifest import normal_arch
from cudalock.plumbing.files import TextFile, read_text, shown
from cudalock.plumbing.urls import is_url

MAX_YAML_BYTES = 1 << 20
MAX_YAML_NESTING = 32

_LISTS = {
    "packages": "rpms",
    "reinstallPackages": "rpms",
    "upgradePackages": "rpms",
    "moduleEnable": "modules",
}
_OTHER_KEYS = ("arches", "contentOrigin", "context", "allowerasing", "installWeakDeps", "noSources")


class RpmsIn:
    """Works on YAML's nodes, which know their lines and leave versions such as 3.10 as text."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, shown(path)
        text = read_text(path, MAX_YAML_BYTES)
        try:
            self._check_nesting(text)
            self.keys = self._mapping(yaml.compose(text, yaml.SafeLoader))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{self.name}:{mark.line + 1}" if mark else self.name
            problem = getattr(error, "problem", "bad character")
            raise InputError(f"{place}: not valid YAML: {problem}") from None
        if not self.keys.keys() & {*_LISTS, "contentOrigin"}:
            hint = "give the rpms.in.yaml" if "lockfileVersion" in self.keys else "is it an rpms.in.yaml?"
            raise InputError(f"{self.name} has neither `packages` nor `contentOrigin`", hint=hint)

    def _check_nesting(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_NESTING:
                raise InputError(f"{self.name} is nested too deeply", code="too-large")

    def _place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def _mapping(self, node: yaml.Node | None) -> dict[str, yaml.Node]:
        if node is None or node.value == "":
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self._place(node)}: `key: value` pairs are expected here")
        return {self._word(key).text: value for key, value in node.value}

    def _items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node is None or node.tag.endswith(":null"):
            return []
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def _word(self, node: yaml.Node) -> Word:
        if not isinstance(node, yaml.ScalarNode):
            raise InputError(f"{self._place(node)}: a string is expected here")
        return Word(node.value.strip(), self._place(node))

    def _texts(self, node: yaml.Node | None) -> list[str]:
        return [self._word(item).text for item in self._items(node)]

    def _flag(self, key: str, default: bool) -> bool:
        texts = self._texts(self.keys.get(key))
        return texts[0].lower() in ("true", "yes", "on") if texts else default

    @property
    def arches(self) -> tuple[str, ...]:
        return tuple(map(normal_arch, self._texts(self.keys.get("arches"))))

    def import_into(self, draft: Draft) -> None:
        stage = draft.last_stage(self.name)
        self._repos(draft, self._mapping(self.keys.get("contentOrigin")))
        for arch, table in stage.tables.items():
            if not table.keys() & {"image", "parent"}:
                self._context(draft, stage, arch)
            if self._flag("installWeakDeps", True):
                table["weak-deps"] = True
            if self._flag("allowerasing", False):
                table["allow-erasing"] = True
        for key, node in self.keys.items():
            if key in _LISTS:
                for item in self._items(node):
                    self._package(draft, stage, _LISTS[key], item)
            elif key not in _OTHER_KEYS:
                draft.gap(Gap("unread", self._place(node), f"a manifest has nothing like {quoted(key)}"))

    def _package(self, draft: Draft, stage: DraftStage, key: str, item: yaml.Node) -> None:
        entry = self._mapping(item) if isinstance(item, yaml.MappingNode) else {"name": item}
        spec = self._word(entry.get("name", item))
        limits = self._mapping(entry.get("arches"))
        only, never = ([*map(normal_arch, self._texts(limits.get(name)))] for name in ("only", "not"))
        if spec.text.endswith(".rpm") or is_url(spec.text):
            draft.gap(Gap("foreign", spec.place, f"{quoted(spec.text)} is a file", "put it in a repository"))
            return
        note_rpm(draft, spec)
        for arch in draft.arches:
            if arch in (only or draft.arches) and arch not in never:
                stage.add(arch, key, spec.text)

    def _file(self, draft: Draft, name: Word) -> Path | None:
        if (path := self.path.parent / name.text).is_file():
            return path
        hint = f"put it beside {self.name}, and run init again with --force"
        draft.gap(Gap("missing", name.place, f"{quoted(name.text)} was not found", hint))
        return None

    def _repos(self, draft: Draft, origin: dict[str, yaml.Node]) -> None:
        warnings = sum(finding.severity == "warning" for finding in draft.findings)
        for item in self._items(origin.pop("repos", None)):
            keys = {key: " ".join(self._texts(value)) for key, value in self._mapping(item).items()}
            if "repoid" not in keys:
                raise InputError(f"{self._place(item)}: the repository has no `repoid`")
            import_repo(draft, Word(keys["repoid"], self._place(item)), keys, lambda _: None)
        for item in self._items(origin.pop("repofiles", None)):
            node = self._mapping(item).get("location") if isinstance(item, yaml.MappingNode) else item
            if node is None:
                draft.gap(
                    Gap("missing", self._place(item), "this repository file is not a local file", FETCH_HINT)
                )
            elif is_url((location := self._word(node)).text):
                import_repo_url(draft, "", location)
            elif path := self._file(draft, location):
                import_repo_file(draft, TextFile.read(path))
        for key, node in origin.items():
            draft.gap(Gap("unread", self._place(node), f"a manifest has nothing like {quoted(key)}"))
        all_read = warnings == sum(finding.severity == "warning" for finding in draft.findings)
        draft.has_every_repo = all_read and bool(draft.repos)

    def _context(self, draft: Draft, stage: DraftStage, arch: str) -> None:
        context = self._mapping(self.keys.get("context"))
        if "image" in context:
            set_base(draft, stage, arch, self._word(context["image"]))
        elif node := context.get("containerfile"):
            keys = self._mapping(node) if isinstance(node, yaml.MappingNode) else {"file": node}
            if path := self._file(draft, self._word(keys.get("file", node))):
                wish = {key: self._word(value).text for key, value in keys.items()}
                if image := _base_image(draft, path, arch, wish):
                    set_base(draft, stage, arch, image)
                else:
                    draft.gap(Gap("unknown", self._place(node), f"{shown(path)} has no such stage"))
        elif "localSystem" in context:
            message, hint = "the packages go on top of this host's", "set the stage's `image` or `rpmdb`"
            draft.gap(Gap("unknown", self._place(context["localSystem"]), message, hint))


def _base_image(draft: Draft, path: Path, arch: str, wish: dict[str, str]) -> Word | None:
    """The base image of the stage that `wish`, the keys of `containerfile`, selects; by default the last."""
    try:
        pattern = re.compile(wish.get("imagePattern", ""))
    except re.error:
        return None
    stages = [
        stage
        for number, stage in enumerate(read_dockerfile(path, arch, draft.options.build_args).stages, 1)
        if wish.get("stageNum", str(number)) == str(number)
        and wish.get("stageName", stage.name).lower() == stage.name
        and pattern.search(stage.base.text)
    ]
    if not stages:
        return None
    stage = stages[0] if len(wish) > 1 else stages[-1]
    while stage.parent:
        stage = stage.parent
    return stage.base
