"""The commands inside other commands: after `sudo` and its like, and in a script given to a shell."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from cudalock.dockerfile.shell import Command, commands_of
from cudalock.dockerfile.words import Word
from cudalock.errors import InputError

MAX_SCRIPT_NESTING = 8
SHELLS = ("sh", "bash", "dash")

_WRAPPERS = ("sudo", "env", "time", "nice", "nohup", "exec", "timeout", "retry")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def unwrapped(commands: Iterable[Command], depth: int = 0) -> Iterator[Command]:
    """The commands without wrappers such as `sudo`. A `sh -c` is replaced by its script's commands."""
    for command in commands:
        words, variables = list(command.words), dict(command.variables)
        while len(words) > 1 and posixpath.basename(words[0].text) in _WRAPPERS:
            del words[0]
            while len(words) > 1 and re.match(r"-|\d|\w+=", words[0].text):
                word = words.pop(0)
                if assigned := _ASSIGNMENT.fullmatch(word.text):
                    variables[assigned[1]] = assigned[2] if word.known else None
                elif word.text in ("-u", "--user") and len(words) > 1:
                    del words[0]
        command = replace(command, words=tuple(words), variables=variables)
        script = _script_given_to_shell(command)
        if script is None:
            yield command
            continue
        if depth == MAX_SCRIPT_NESTING:
            raise InputError(f"{script.place}: shells are nested over {depth} deep", code="too-large")
        for inner in unwrapped(_commands_in(script, command), depth + 1):
            yield replace(inner, certain=inner.certain and command.certain)


def _script_given_to_shell(command: Command) -> Word | None:
    program, *words = command.words
    if program.text == "eval" and len(words) == 1:
        return words[0] if words[0].known else None
    if posixpath.basename(program.text) not in SHELLS:
        return None
    for flag, script in pairwise(words):
        if re.fullmatch(r"-[a-z]*c[a-z]*", flag.text):
            return script if script.known else replace(script, text=script.text.strip('"'))
    return command.stdin


def _commands_in(script: Word, shell: Command) -> list[Command]:
    name, _, first = script.place.rpartition(":")
    source = script.text.encode()

    def place_of(offset: int) -> str:
        line = int(first) + source.count(b"\n", 0, offset)
        return f"{name}:{line}"

    return commands_of(script.text, place_of, shell.variables, shell.folder)
