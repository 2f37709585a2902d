"""The commands that a shell script would run, found without running it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce

from tree_sitter import Node

from cudalock.dockerfile.built_ins import scope_after
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.conditions import both, either, matches, negated, outcome_of_test
from cudalock.dockerfile.image_files import ImageFiles
from cudalock.dockerfile.machine import Machine
from cudalock.dockerfile.printing import content_of, printed_by
from cudalock.dockerfile.scope import ARGUMENTS, Scope
from cudalock.dockerfile.syntax import Source, operands_of
from cudalock.dockerfile.words import MAX_WORD_LENGTH, Variables, Word
from cudalock.dockerfile.wrappers import Script, script_of, unwrapped
from cudalock.errors import InputError

MAX_SHELL_STEPS = 50_000
MAX_CALL_DEPTH = 16

_QUESTION = re.compile(r"[\[!]|\(\(|(test|rpm -q\w*|command|which|type|hash|grep)\s")


def commands_of(
    script: str,
    place_of: Callable[[int], str],
    variables: Variables,
    folder: str,
    machine: Machine | None = None,
) -> list[Command]:
    """The script's commands in order, with those of the functions and scripts that it runs.

    `place_of` gives the file and line of a byte offset in the script. `machine` gets the files it writes.
    """
    scope = Scope(dict(variables), folder).with_array(ARGUMENTS, ())
    walk = _Walk(Source(script, place_of), scope, machine or Machine("", ImageFiles(())))
    try:
        with walk.until("exit", "return", "break", "continue"):
            walk.visit(walk.source.root, required=True)
    except RecursionError:
        raise InputError(f"{place_of(0)}: the script is nested too deeply", code="too-large") from None
    return walk.commands


class _Jump(Exception):
    """Raised for `exit`, `return`, `break` and `continue`, with that word as its argument."""


class _Walk:
    """Collects the commands. A visit returns True (success), False, or None if only a build can tell."""

    def __init__(self, source: Source, scope: Scope, machine: Machine) -> None:
        self.source, self.scope, self.machine = source, scope, machine
        self.commands: list[Command] = []
        self.certain, self.steps, self.follows_files = True, 0, True
        self.possible_jumps: set[str] = set()  # what follows one of these may not run
        self.functions: dict[str, tuple[Source, Node]] = {}
        self.called: set[str] = set()
        self.calls: list[object] = []  # the functions and scripts that are running, with their arguments
        self.locals: list[str] = []
        self.stdin: Word | None = None
        self.stdout: list[Word | None] = []

    def visit(self, node: Node, redirects: Sequence[Node] = (), *, required: bool = False) -> bool | None:
        """A `required` statement fails the build if it fails, so what follows may count on its success."""
        self._count_step(self.source.place_of, node.start_byte)
        match node.type:
            case "ERROR":
                self.commands.append(self._new_command([self.source.unparsed(node)]))
            case "command":
                return self._command(node, redirects)
            case "redirected_statement":
                return self._redirected(node, redirects, required)
            case "list":
                return self._list(node, redirects, required)
            case "pipeline":
                self._pipeline(node.named_children, redirects)
            case "test_command":
                operands = self._words(operands_of(node.children[1:-1]))
                return outcome_of_test(operands, patterns=node.children[0].type == "[[")
            case "negated_command":
                return negated(self.visit(node.named_children[-1], redirects))
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "if_statement":
                self._if(node.children)
            case "case_statement":
                self._case(node)
            case "for_statement":
                self._for(node)
            case "while_statement":
                self._while(node)
            case "function_definition":
                if (name := node.child_by_field_name("name")) and (body := node.child_by_field_name("body")):
                    self.functions[self.source.text(name)] = self.source, body
            case "c_style_for_statement":
                with self.until("break", "continue"), self._under(None):
                    self._sequence(node.named_children)
            case "compound_statement" if node.children[0].type == "((":
                for counter in re.findall(r"(\w+)\s*(?:\+\+|--|[-+*/]?=(?!=))", self.source.text(node)):
                    self._set(counter, None)
            case "subshell" | "command_substitution" | "process_substitution":
                with self._subshell():
                    return self._sequence(node.named_children, required)
            case _:
                return self._sequence(node.named_children, required)
        return None

    def _count_step(self, place_of: Callable[[int], str], offset: int) -> None:
        self.steps += 1
        if self.steps > MAX_SHELL_STEPS:
            message = f"{place_of(offset)}: the script has over {MAX_SHELL_STEPS} steps"
            raise InputError(message, code="too-large")

    @contextmanager
    def _under(self, condition: bool | None, *, hoped: bool = False) -> Iterator[None]:
        """For commands that run if `condition` holds. A `hoped` one holds unless earlier work failed."""
        certain, scope, printed = self.certain, self.scope, len(self.stdout)
        self.certain = certain and condition is True
        try:
            yield
        except _Jump as jump:
            if condition and not hoped:
                raise
            self.possible_jumps.add(jump.args[0])
        finally:
            self.certain = certain
        if not condition:
            self.scope = self.scope.perhaps_after(scope)
            self.stdout += [None] * (len(self.stdout) > printed)

    @contextmanager
    def until(self, *jumps: str) -> Iterator[None]:
        """For the commands that one of `jumps` ends."""
        before = set(self.possible_jumps)
        try:
            yield
        except _Jump as jump:
            if jump.args[0] not in jumps:
                raise
        finally:
            self.possible_jumps = before | self.possible_jumps.difference(jumps)

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        scope, functions = self.scope, dict(self.functions)
        with self.until("exit", "return", "break", "continue"):
            yield
        self.scope, self.functions = scope, functions

    def _captured(self, node: Node, redirects: Sequence[Node] = ()) -> Word | None:
        """Visits the node, and returns what it prints."""
        outer, self.stdout = self.stdout, []
        with self._subshell():
            self.visit(node, redirects)
        printed, self.stdout = self.stdout, outer
        parts = [part for part in printed if part]
        if not parts or len(parts) < len(printed) or sum(len(p.text) for p in parts) > MAX_WORD_LENGTH:
            return None
        return Word("".join(part.text for part in parts), parts[0].place, all(part.known for part in parts))

    def _substitute(self, node: Node) -> str | None:
        printed = self._captured(node)
        is_text = printed and printed.known and node.type == "command_substitution"
        return printed.text.rstrip("\n") if printed and is_text else None

    def _words(self, nodes: Iterable[Node]) -> list[Word]:
        return self.source.words(nodes, self.scope, self._substitute)

    def _value(self, node: Node) -> str | None:
        return self.source.value(node, self.scope, self._substitute)

    def _set(self, name: str, value: str | None) -> None:
        self.scope = self.scope.setting(name, value)

    def _sequence(self, nodes: Sequence[Node], required: bool = False) -> bool | None:
        statements = [node for node in nodes if node.is_named and node.type != "comment"]
        outcomes = [self.visit(node, required=required and node is statements[-1]) for node in statements]
        return outcomes[-1] if outcomes else None

    def _list(self, node: Node, redirects: Sequence[Node], required: bool) -> bool | None:
        members = []
        while node.type == "list":
            sign = next(child.type for child in node.children if child.type in ("&&", "||"))
            members.append((sign, node.named_children[-1]))
            node = node.named_children[0]
        members = [("&&", node), *reversed(members)]
        required = required and all(sign == "&&" for sign, _ in members)
        outcome: bool | None = True
        expected: bool | None = True  # the outcome if the commands that do the work succeed
        for sign, member in members:
            runs = expected if sign == "&&" else negated(outcome)
            if runs is False:
                continue
            result = None
            with self._under(runs, hoped=outcome is None):
                result = self.visit(member, redirects if member is members[-1][1] else (), required=required)
            is_work = required or not _QUESTION.match(self.source.text(member))
            combine = both if sign == "&&" else either
            outcome = combine(outcome, result)
            expected = combine(expected, True if result is None and is_work else result)
        return outcome

    def _if(self, children: Sequence[Node]) -> None:
        kinds = [child.type for child in children]
        then = kinds.index("then") if "then" in kinds else 0
        clauses = [child for child in children if child.type in ("elif_clause", "else_clause")]
        outcome = self._sequence(children[:then])
        if outcome is not False:
            with self._under(outcome):
                self._sequence([child for child in children[then:] if child not in clauses])
        if outcome is not True and clauses:
            with self._under(negated(outcome)):
                if clauses[0].type == "else_clause":
                    self._sequence(clauses[0].children)
                else:
                    self._if([*clauses[0].children, *clauses[1:]])

    def _case(self, node: Node) -> None:
        subject = node.child_by_field_name("value")
        value = self._value(subject) if subject else None
        for item in (child for child in node.children if child.type == "case_item"):
            nodes = item.children_by_field_name("value")
            runs = reduce(either, [matches(value, self._value(pattern)) for pattern in nodes] or [False])
            if runs is not False:
                with self._under(runs):
                    self._sequence([child for child in item.children if child not in nodes])
            if runs is None or (runs and item.child_by_field_name("fallthrough")):
                value = None
            elif runs:
                return

    def _for(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if not name or not body:
            return
        values = node.children_by_field_name("value")
        words = self._words(values) if values else self.scope.arrays[ARGUMENTS]
        with self.until("break"):
            for word in (one for w in words for one in self.machine.files.expanded(w, self.scope.folder)):
                if not word.known:
                    self.scope = self.scope.in_any_round_of(self.source.text(body))
                with self.until("continue"), self._under(word.certain or None):
                    self._set(self.source.text(name), word.text if word.known else None)
                    self.visit(body)

    def _while(self, node: Node) -> None:
        """Repeats the body while the condition is known and each round changes something."""
        body, before = node.child_by_field_name("body"), None
        with self.until("break"):
            while body and self.scope != before:
                outcome = self._sequence(node.children_by_field_name("condition"))
                runs, before = negated(outcome) if node.children[0].type == "until" else outcome, self.scope
                if runs is None:
                    self.scope = self.scope.in_any_round_of(self.source.text(body))
                if runs is not False:
                    with self.until("continue"), self._under(runs):
                        self.visit(body)
                if not runs or "break" in self.possible_jumps:
                    return

    def _assign(self, node: Node) -> str:
        """Returns the variable's name."""
        left, value = self.source.text(node).partition("=")[0], node.child_by_field_name("value")
        name, appends = left.removesuffix("+").partition("[")[0], left.endswith("+")
        unknown = (Word(f"${{{name}[@]}}", self.source.place(node), known=False),)
        if value and value.type == "array":
            old = self.scope.arrays.get(name, unknown) if appends else ()
            words = self._words(value.named_children)
            self.scope = self.scope.with_array(name, (*old, *words))
        else:
            whole, start = self._value(node), self.scope.variables.get(name) if appends else ""
            is_known = whole is not None and start is not None and "[" not in left
            self._set(name, f"{start}{(whole or '').partition('=')[2]}" if is_known else None)
        return name

    def _declare(self, node: Node) -> None:
        keyword = node.children[0].type
        for child in node.named_children:
            name = self._assign(child) if child.type == "variable_assignment" else self.source.text(child)
            if child.type == "variable_name" and keyword in ("local", "unset"):
                self.scope = self.scope.with_array(name, ())
            if keyword == "export":
                self.scope = self.scope.exporting(name)
            elif keyword == "local":
                self.locals.append(name)

    def _pipeline(self, members: Sequence[Node], redirects: Sequence[Node] = ()) -> None:
        outer = self.stdin
        for member in members:
            self.stdin = self._captured(member, redirects if member is members[-1] else ())
        self.stdout.append(self.stdin)
        self.stdin = outer

    def _redirected(self, node: Node, outer: Sequence[Node], required: bool) -> bool | None:
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child.type.endswith("_redirect")]
        printed = len(self.stdout)
        outcome = self.visit(body, [*redirects, *outer], required=required) if body else None
        if body and body.type not in ("command", "list", "pipeline"):  # we don't follow these redirections
            self.stdout.append(None)
        # The grammar files the rest of a heredoc's line under the heredoc.
        for heredoc in (redirect for redirect in redirects if redirect.type == "heredoc_redirect"):
            for pipeline in (child for child in heredoc.children if child.type == "pipeline"):
                stdin, self.stdin = self.stdin, self.stdout.pop() if len(self.stdout) > printed else None
                self._pipeline(pipeline.named_children)
                self.stdin = stdin
            if rest := heredoc.child_by_field_name("right"):
                with self._under(any(child.type == "&&" for child in heredoc.children) or None, hoped=True):
                    outcome = self.visit(rest, required=required)
        return outcome

    def _new_command(self, words: Sequence[Word]) -> Command:
        certain = self.certain and not self.possible_jumps and words[0].certain
        return Command(tuple(words), self.scope.variables, self.scope.folder, self.machine.files, certain)

    def _command(self, node: Node, redirects: Sequence[Node]) -> bool | None:
        if node.has_error:
            self.commands.append(self._new_command([self.source.unparsed(node)]))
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
            for command in [whole] if words[0].text in self.functions else unwrapped(whole):
                self._count_step(self.source.place_of, node.start_byte)
                # `command dnf` and `sudo dnf` run the program, even inside a function named dnf.
                is_call = command.words[0].text in self.functions and (
                    command is whole or whole.name == "time"
                )
                outcome = self._call(command.words[0].text, command) if is_call else self._run(command)
        self.scope = self.scope.restoring(names, before)
        return outcome

    def _run(self, command: Command) -> bool | None:
        program, *arguments = command.words
        if (script := script_of(command)) and self._follow(script, command):
            return None
        printed = printed_by(command, self.machine.arch)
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
    def _inside(self, source: Source, command: Command, call: object) -> Iterator[None]:
        """For the commands of a function or script that `command` runs."""
        if len(self.calls) == MAX_CALL_DEPTH:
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
        with self._inside(source, command, call):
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
        scope = scope if script.sourced else scope.of_child().setting("0", script.path or command.name)
        names = ["BASH_SOURCE"] if script.path else []
        scope = scope.with_array("BASH_SOURCE", [Word(script.path, script.text.place)]) if names else scope
        if script.arguments or not script.sourced:
            scope, names = scope.with_array(ARGUMENTS, script.arguments), [*names, ARGUMENTS]
        inner = replace(command, stdin=None) if script.text is command.stdin else command
        source = Source.of(script.text)
        try:
            with nullcontext() if script.sourced else self._subshell(), self._inside(source, inner, call):
                self.scope = scope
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
                return outcome_of_test(words[1:], patterns=False)
            case ["exit"] | ["exit", "0"] | ["return" | "break" | "continue", *_]:
                raise _Jump(words[0].text)
        return None
