"""A stage's downloads, each with the commands that check, unpack and delete it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from cudalock.dockerfile.command import Command
from cudalock.dockerfile.fetch import PIPED_FOLDER, Fetch
from cudalock.dockerfile.hash_checks import HashCheck, hash_checks
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.transfers import Transfer, transfers_of
from cudalock.dockerfile.unpacking import Unpacking, unpacking_of
from cudalock.dockerfile.words import Word, last_part

# These name repositories, and what is installed from those is judged by itself.
_REPO_FILE = re.compile(r".*\.repo|/etc/apt/sources\.list\.d/.*")
# Programs that can neither run their input nor save it, except by a redirection.
_LOOKS_AT_INPUT = re.compile(r"[ef]?grep|jq|head|tail|wc|cut|tr|cat|cmp|diff|python[\d.]* -m json\.tool")
_LOOKS_AT_WORDS = ("[", "test", "echo", "printf")


def downloads_in(steps: Sequence[Step]) -> Iterator[Fetch]:
    checks: dict[str, HashCheck] = {}  # the next one of each path
    found = []
    for index in reversed(range(len(steps))):
        checks |= {check.path: check for check in hash_checks(steps, index)}
        command = steps[index].command
        if command.name == "mv":
            checks |= _before_move(command, checks)
        if command.name == "ADD":
            found += [_added(steps[index], checks)] if not is_git_source(command.words[1].text) else []
        transfers = [one for one in transfers_of(command) if not _is_probe(one, steps, index)]
        for transfer in reversed(transfers):
            fetch = _fetched(steps, index, transfer, checks)
            if len(transfers) > 1:
                fetch = replace(fetch, problem=fetch.problem or "the command has several URLs")
            found.append(fetch)
    for fetch in reversed(found):
        if not _REPO_FILE.fullmatch(fetch.to):
            yield fetch


def _is_probe(transfer: Transfer, steps: Sequence[Step], index: int) -> bool:
    """Whether it asks a service of the build itself, and the answer is only tested or printed."""
    if not transfer.is_from_loopback or transfer.path:
        return False
    last = steps[index].command
    for command in (step.command for step in _rest_of_run(steps, index)):
        if not last.pipe_out:
            break
        if command.pipe_in is last.pipe_out:
            texts = " ".join([command.name, *(word.text for word in command.words[1:])])
            only_looks = bool(_LOOKS_AT_INPUT.fullmatch(command.name) or _LOOKS_AT_INPUT.fullmatch(texts))
        elif not command.is_inner and last.span.start in command.span:  # it has the `$(...)`
            only_looks = command.name in _LOOKS_AT_WORDS
        else:
            continue
        if not only_looks or (command.output and command.output.text != "/dev/null"):
            return False
        last = command
    return not last.pipe_out


def _before_move(command: Command, checks: dict[str, HashCheck]) -> dict[str, HashCheck]:
    """Takes the later checks of the files that `mv` moves, and returns them under the files' old paths."""
    paths = [command.path(word.text) for word in command.words[1:] if word.text not in ("-f", "-v", "--")]
    moved = {}
    for source in paths[:-1]:
        inside = posixpath.join(paths[-1], posixpath.basename(source))
        if check := checks.pop(paths[-1], None) or checks.pop(inside, None):
            moved[source] = replace(check, path=source, steps=(), certain=check.certain and command.certain)
    return moved


def is_git_source(source: str) -> bool:
    """Whether ADD takes it for a repository."""
    return bool(re.match(r"git@|git://|ssh://|[^?#]*\.git($|[?#])", source))


def flags_of_add(command: Command) -> dict[str, str]:
    """ADD's words are the source, the target and the flags."""
    return dict(word.text.partition("=")[::2] for word in command.words[3:])


def _added(step: Step, checks: dict[str, HashCheck]) -> Fetch:
    url, target = step.command.words[1:3]
    flags = flags_of_add(step.command)
    unpack = flags.get("--unpack", "false") != "false"
    to = step.command.path(target.text)
    if unpack:
        to = _as_folder(to)
    elif target.text.endswith("/"):
        to = posixpath.join(to, last_part(url.text))
    given = re.fullmatch(r"sha(256|384|512):([0-9a-f]{64,128})", flags.get("--checksum", ""))
    mode = "" if unpack else flags.get("--chmod", "600").removeprefix("0")
    fetch = Fetch(
        url, (step,), to, mode=mode, owner=flags.get("--chown", ""), unpack=unpack, same_owner=unpack
    )
    if "--chmod" in flags and not re.fullmatch(r"[0-7]{3}", mode):
        fetch = replace(fetch, problem="a lock has nothing like this --chmod")
    if given:
        return replace(fetch, fixed=True, sha256=given[2] if given[1] == "256" else "")
    return _checked(fetch, checks.pop(to, None))


def _checked(fetch: Fetch, check: HashCheck | None) -> Fetch:
    """A check that only some builds make counts if the download is as uncertain, as in the same branch."""
    if not check or (fetch.step.command.certain and not check.certain):
        return fetch
    return replace(fetch, fixed=True, sha256=check.sha256)


def _fetched(steps: Sequence[Step], index: int, transfer: Transfer, checks: dict[str, HashCheck]) -> Fetch:
    step = steps[index]
    problem = f"a lock has nothing like {transfer.option}" if transfer.option else ""
    if transfer.is_from_loopback:
        problem = "only the build can reach its own loopback address"
    fetch = Fetch(transfer.url, (step,), "", problem=problem)
    rest = _rest_of_run(steps, index)
    if not transfer.path:
        return _piped(fetch, rest, checks)
    check = checks.pop(transfer.path.text, None)
    if check and check.certain and not step.command.certain:  # a retry: the check also covers the try before
        checks[check.path] = check
    fetch = _checked(replace(fetch, to=transfer.path.text), check)
    if step.command.appends or not transfer.path.known:
        return replace(fetch, problem=problem or "only a build can tell what file it writes")
    return _with_unpacking(fetch, rest, check.steps if check and fetch.sha256 else ())


def _rest_of_run(steps: Sequence[Step], index: int) -> list[Step]:
    end = index + 1
    while end < len(steps) and steps[end].line == steps[index].line:
        end += 1
    return list(steps[index + 1 : end])


def _piped(fetch: Fetch, rest: list[Step], checks: dict[str, HashCheck]) -> Fetch:
    readers, pipe = [], fetch.step.command.pipe_out
    for step in rest:
        if pipe and step.command.pipe_in is pipe:
            readers.append(step)
            pipe = step.command.pipe_out
    unpacking = unpacking_of(readers[0].command) if len(readers) == 1 else None
    if unpacking and not unpacking.archive:
        return _unpacked(fetch, unpacking, readers)
    fetch = replace(fetch, to=f"{PIPED_FOLDER}/{fetch.name}", piped=True)
    for path in (path for reader in readers for path in _written_by(reader.command)):
        if _REPO_FILE.fullmatch(path):
            return replace(fetch, to=path)
        if path in checks:  # the hash is that of what the filters leave
            return replace(_checked(fetch, checks.pop(path)), sha256="")
    return fetch


def _written_by(command: Command) -> list[str]:
    words = [*(command.words[1:] if command.name == "tee" else ()), *filter(None, [command.output])]
    return [command.path(word.text) for word in words]


def _with_unpacking(fetch: Fetch, rest: list[Step], check: tuple[Step, ...]) -> Fetch:
    """The download as an unpacked entry, if its RUN does no more with the file than unpack and delete it."""
    checking = set(map(id, check))
    rest = [step for step in rest if id(step) not in checking]
    users = [step for step in rest if _names(step.command, fetch.to)]
    unpacking = unpacking_of(users[0].command) if len(users) > 1 else None
    if not unpacking or not fnmatchcase(fetch.to, unpacking.archive) or not users[0].command.certain:
        return fetch
    # The files appear where the download stood, so nothing in between may mind that.
    between = rest[: next(number for number, step in enumerate(rest) if step is users[0])]
    if not all(_is_idle(step.command) for step in between):
        return fetch
    removal = users[1].command
    is_same_run = all(step.line == fetch.step.line for step in check)
    if removal.name != "rm" or not removal.certain or not is_same_run:
        return fetch
    options = [word.text for word in removal.words[1:] if word.text.startswith("-")]
    paths = [removal.path(word.text) for word in removal.words[1:] if not word.text.startswith("-")]
    if paths == [fetch.to]:
        return _unpacked(fetch, unpacking, [*check, *users[:2]])
    is_forced = any(re.fullmatch(r"-\w*f\w*|--force", option) for option in options)
    return _unpacked(fetch, unpacking, [*check, users[0]]) if is_forced else fetch


def _unpacked(fetch: Fetch, unpacking: Unpacking, steps: list[Step]) -> Fetch:
    fetch = replace(fetch, steps=(fetch.step, *steps), to=_as_folder(unpacking.folder), unpack=True)
    return replace(fetch, strip=unpacking.strip, members=unpacking.members, same_owner=unpacking.same_owner)


def _names(command: Command, path: str) -> bool:
    """Whether the command may use the file, or deletes a folder that holds it."""

    def is_about(word: Word) -> bool:
        named = command.path(word.text.rpartition("=")[2])
        is_above = command.name == "rm" and fnmatchcase(path, f"{named}/*")
        return is_above or fnmatchcase(path, named) or posixpath.basename(path) in word.text

    return any(map(is_about, command.words))


def _is_idle(command: Command) -> bool:
    is_quiet = command.name in ("cd", "pushd", "echo", "set") and not command.output
    return is_quiet or (command.name == "mkdir" and any(word.text == "-p" for word in command.words))


def _as_folder(path: str) -> str:
    return path.rstrip("/") + "/"
