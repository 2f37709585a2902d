"""The commands that a shell script would run, found without running it."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile

from tree_sitter import Node

from cudalock.dockerfile.built_ins import scope_after, with_options
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.conditions import outcome_of_test
from cudalock.dockerfile.control_flow import ControlFlow, Jump
from cudalock.dockerfile.image_files import ImageFiles
from cudalock.dockerfile.machine import Machine
from cudalock.dockerfile.printing import content_of, printed_by
from cudalock.dockerfile.scope import ARGUMENTS, Scope
from cudalock.dockerfile.syntax import ParsedScript
from cudalock.dockerfile.variables import ShellVariables
from cudalock.dockerfile.words import Variables, Word
from cudalock.dockerfile.wrappers import SHELLS, Script, script_of, unwrapped
from cudalock.errors import InputError

MAX_CALL_DEPTH = 16


def commands_of(
    script: str,
    place_of: Callable[[int], str],
    variables: Variables,
    folder: str,
    machine: Machine | None = None,
    shell: Sequence[str] = (),
) -> list[Command]:
    """The script's commands in order, with those of the functions and scripts that it runs.

    `place_of` gives the file and line of a byte offset in the script. `machine` gets the files it writes.
    `shell` has the words of a SHELL instruction.
    """
    scope = Scope(ShellVariables(variables), folder).with_array(ARGUMENTS, ())
    scope = with_options(scope, [*shell, *_first_line_flags(script)])
    walk = _Walk(ParsedScript(script, place_of), scope, machine or Machine("", ImageFiles(())))
    try:
        with walk.until("exit", "return", "break", "continue"):
            walk.visit(walk.source.root, required=True)
    except RecursionError:
        raise InputError(f"{place_of(0)}: the script is nested too deeply", code="too-large") from None
    return walk.commands


def _first_line_flags(script: str) -> list[str]:
    return script.partition("\n")[0].split() if script.startswith("#!") else []


class _Walk(ControlFlow):
    """Collects the commands, and goes into the functions and scripts that they run."""

    def __init__(self, source: ParsedScript, scope: Scope, machine: Machine) -> None:
        super().__init__(source, scope, machine)
        self.commands: list[Command] = []
        self.follows_files = True
        self.went_too_deep = False
        self.called: set[str] = set()
        self.calls: list[object] = []  # the functions and scripts that are running, with their arguments
        self.open_spans: list[range] = []  # of the commands that are being visited, the outermost first

    def _unparsed(self, node: Node) -> None:
        self.commands.append(self._new_command([self.source.unparsed(node)]))

    def _tested(self, node: Node, operands: Sequence[Word]) -> None:
        """A test counts as a command if its hash may fix a download or a clone, or if it probes a server."""
        is_probe = re.search(r"(\$\(|`) ?(curl|wget) ", self.source.text(node))
        if is_probe or any(word.known and re.match(r"[0-9a-fA-F]{40}", word.text) for word in operands):
            command = self._new_command([Word("[", self.source.place(node)), *operands])
            self.commands.append(replace(command, span=command.span or range(node.start_byte, node.end_byte)))

    def _new_command(self, words: Sequence[Word]) -> Command:
        certain = self.certain and not self.possible_jumps and words[0].certain
        scope, files = self.scope, self.machine.files
        return Command(
            tuple(words),
            scope.variables,
            scope.folder,
            files,
            certain,
            chosen=self.chosen,
            span=next(iter(self.open_spans), range(0)),
            is_inner=len(self.open_spans) > 1,
            pipe_in=self.pipes[0],
            pipe_out=self.pipes[1],
            may_fail=not self.stopping.on_failure(scope.stops_on_error),
            must_fail=self.stopping.success,
        )

    def _command(self, node: Node, redirects: Sequence[Node]) -> bool | None:
        self.open_spans.append(range(node.start_byte, node.end_byte))
        try:
            return self._simple_command(node, redirects)
        finally:
            self.open_spans.pop()

    def _simple_command(self, node: Node, redirects: Sequence[Node]) -> bool | None:
        if node.has_error:
            self._unparsed(node)
            self.stdout.append(None)
            return None
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        stdin, output, appends = self.stdin, None, False
        pending = [*node.children_by_field_name("redirect"), *redirects]
        for redirect in pending:
            sign = self.source.text(redirect)[:3]
            if redirect.type == "heredoc_redirect":
                stdin = self.source.heredoc(redirect, self.scope.variables)
                nodes += redirect.children_by_field_name("argument")
                pending += redirect.children_by_field_name("redirect")
            elif redirect.type == "herestring_redirect":
                stdin = next(iter(self._words(redirect.named_children[-1:])), None)
            elif targets := redirect.children_by_field_name("destination"):
                nodes += targets[1:]  # arguments that follow a redirection
                target = next(iter(self._words(targets[:1])), None)
                if re.match(r"[1&]?>(?!&)", sign):
                    output, appends = target, ">>" in sign
                elif target and sign.startswith("<"):
                    stdin = content_of(self.machine.files, posixpath.join(self.scope.folder, target.text))
        words = self._words(nodes)
        before = self.scope = self.scope.after_defaults_in(self.source.text(node))
        names = [self._assign(child) for child in node.children if child.type == "variable_assignment"]
        self.scope, outcome = self.scope.exporting(*names), None
        if words:
            whole = replace(self._new_command(words), stdin=stdin, output=output, appends=appends)
            if any(self.source.text(redirect).startswith("<") for redirect in pending):
                whole = replace(whole, pipe_in=object())
            for command in [whole] if words[0].text in self.functions else unwrapped(whole):
                self._count_step(node)
                # `command dnf` and `sudo dnf` run the program, even inside a function named dnf.
                is_call = command.words[0].text in self.functions and (
                    command is whole or whole.name == "time"
                )
                outcome = self._call(command.words[0].text, command) if is_call else self._run(command)
        self.scope = self.scope.restoring(names, before)
        return outcome

    def _run(self, command: Command) -> bool | None:
        program, *arguments = command.words
        if script := script_of(command):
            if self._follow(script, command):
                return None
            command = replace(command, too_deep=self.went_too_deep)
        printed = printed_by(command, self.machine.arch, self.machine.vendor)
        self.machine.note_writes(command, printed)
        self.commands.append(command)
        self.stdout += [] if command.output else [printed]
        # `trap cleanup EXIT` and `install_$KIND` may call functions that nothing else calls.
        for name in [name for name in self.functions if name not in self.called]:
            is_trap = program.text == "trap" and any(name in word.text for word in arguments)
            start = program.text.strip('"').partition("$")[0]
            if is_trap or (not program.known and "/" not in program.text and name.startswith(start)):
                with self._under(None):
                    self._call(name, command)
        return self._built_in(command)

    @contextmanager
    def _inside(self, source: ParsedScript, command: Command, call: object) -> Iterator[None]:
        """For the commands of a function or script that `command` runs."""
        if len(self.calls) == MAX_CALL_DEPTH:
            self.went_too_deep = True
            message = f"{command.words[0].place}: scripts and functions are nested over {MAX_CALL_DEPTH} deep"
            raise InputError(message, code="too-large")
        outer = self.source, self.stdin, self.stdout
        self.source, self.stdin, self.stdout = source, command.stdin, [] if command.output else self.stdout
        self.calls.append(call)
        try:
            with self.until("return"):
                yield
        finally:
            self.calls.pop()
            self.source, self.stdin, self.stdout = outer
        if command.output:
            self.machine.note_writes(command, None)

    def _call(self, name: str, command: Command) -> bool | None:
        source, body = self.functions[name]
        if (call := (name, [word.text for word in command.words])) in self.calls:
            return None
        self.called.add(name)
        before, outer, outcome = self.scope, self.locals, None
        self.scope, self.locals = before.with_array(ARGUMENTS, command.words[1:]), [ARGUMENTS]
        with self._inside(source, command, call), self._stopped(self.stopping.called(before.stops_on_error)):
            outcome = self.visit(body)
            outcome = None if "return" in self.possible_jumps else outcome
        self.scope, self.locals = self.scope.restoring(self.locals, before), outer
        return outcome

    def _follow(self, script: Script, command: Command) -> bool:
        """Visits the script. False if it is a file that is too long to follow, such as a `configure`."""
        call = script.text.text, [word.text for word in script.arguments]
        if script.path and not self.follows_files:
            return False
        if call in self.calls:
            return True
        before, count, stdout = self.scope, len(self.commands), self.stdout
        scope = replace(before, variables=command.variables)
        if not script.sourced:
            given = (word.text for word in command.words[1:] if command.name in SHELLS)
            own = takewhile(re.compile(r"[-+]\S*|pipefail|errexit|nounset|xtrace").fullmatch, given)
            scope = with_options(scope.of_child(), [*own, *_first_line_flags(script.text.text)])
            scope = scope.setting("0", script.path or command.name)
        names = ["BASH_SOURCE"] if script.path else []
        scope = scope.with_array("BASH_SOURCE", [Word(script.path, script.text.place)]) if names else scope
        if script.arguments or not script.sourced:
            scope, names = scope.with_array(ARGUMENTS, script.arguments), [*names, ARGUMENTS]
        inner = replace(command, stdin=None) if script.text is command.stdin else command
        source = ParsedScript.of(script.text)
        try:
            with nullcontext() if script.sourced else self._subshell(), self._inside(source, inner, call):
                self.scope = scope
                with self._stopped(
                    replace(self.stopping, is_tested=script.sourced and self.stopping.is_tested)
                ):
                    self.visit(source.root)
        except (InputError, RecursionError):
            if not script.path or self.calls:
                raise
            del self.commands[count:]
            self.scope, self.stdout, self.steps, self.follows_files = before, stdout, 0, False
            return False
        self.scope = self.scope.restoring(names, before)
        return True

    def _built_in(self, command: Command) -> bool | None:
        words, self.scope = command.words, scope_after(command, self.scope)
        match [word.text for word in words]:
            case ["true" | ":" | "false" as name, *_]:
                return name != "false"
            case ["test", *_]:
                return outcome_of_test(words[1:], self.machine.release_files, patterns=False)
            case ["exit"] | ["exit", "0"] | ["return" | "break" | "continue", *_]:
                raise Jump(words[0].text)
        return None
