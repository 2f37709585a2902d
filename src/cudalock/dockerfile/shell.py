"""The commands that a shell script would run, found without running it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from cudalock.dockerfile.conditions import both, either, negated, outcome_of_test
from cudalock.dockerfile.words import Variables, Word, heredoc_value, shell_value, shell_words
from cudalock.errors import InputError

MAX_SHELL_STEPS = 50_000

_PROBES = ("command", "which", "type", "hash", "grep")
_NO_GAP = re.compile(rb"(\\\s)*")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[Word, ...]  # never empty
    variables: Variables
    folder: str
    certain: bool  # False under a condition that only a build can decide
    stdin: Word | None = None
    output: Word | None = None  # the file after > or >>
    appends: bool = False


def commands_of(
    script: str, place_of: Callable[[int], str], variables: Variables, folder: str
) -> list[Command]:
    """The script's commands, in order. `place_of` gives the file and line of a byte offset in the script."""
    # `# like this` is how people comment inside a long command, and the grammar stumbles on it.
    source = re.sub(
        rb"(?<=\s)`\s*#[^`\n]*`", lambda match: b" " * len(match[0]), script.encode(errors="replace")
    )
    walk = _Walk(source, place_of, dict(variables), folder)
    try:
        walk.visit(_parser().parse(walk.source).root_node, required=True)
    except RecursionError:
        raise InputError(f"{place_of(0)}: the script is nested too deeply", code="too-large") from None
    return walk.commands


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def printed_by(command: Command) -> Word | None:
    """What `echo`, `printf`, `cat` or `tee` prints. None for other programs."""
    name, *words = command.words
    if name.text == "tee" or (name.text == "cat" and not words):
        return command.stdin
    if name.text not in ("echo", "printf"):
        return None
    texts = [word.text for word in words]
    if name.text == "echo":
        flags = texts.pop(0) if texts and re.fullmatch(r"-[en]+", texts[0]) else ""
        text = " ".join(texts) + ("" if "n" in flags else "\n")
        text = text.replace("\\n", "\n") if "e" in flags else text
    else:
        form, *values = texts or [""]
        parts = form.replace("\\n", "\n").split("%s")
        text = "" if values and len(parts) > 1 else "".join(parts)
        while values and len(parts) > 1:
            text += parts[0] + "".join((values.pop(0) if values else "") + part for part in parts[1:])
    return Word(text, name.place, all(word.known for word in words))


class _Walk:
    """Collects the commands. A visit returns True (success), False, or None if only a build can tell."""

    def __init__(
        self, source: bytes, place_of: Callable[[int], str], variables: dict[str, str | None], folder: str
    ) -> None:
        self.source, self.place_of, self.variables, self.folder = source, place_of, variables, folder
        self.commands: list[Command] = []
        self.certain, self.steps = True, 0
        self.may_have_left = False  # an earlier `exit 0` may have ended the script
        self.piped: Word | None = None

    def visit(self, node: Node, redirects: Sequence[Node] = (), *, required: bool = False) -> bool | None:
        """A `required` statement fails the build if it fails, so what follows may count on its success."""
        self.steps += 1
        if self.steps > MAX_SHELL_STEPS:
            place = self.place_of(node.start_byte)
            raise InputError(f"{place}: the script has over {MAX_SHELL_STEPS} steps", code="too-large")
        match node.type:
            case "ERROR":
                self._not_understood(node)
            case "command":
                return self._command(node, redirects)
            case "redirected_statement":
                return self._redirected(node, redirects, required)
            case "list":
                return self._list(node, redirects, required)
            case "pipeline":
                self._pipeline(node.named_children, redirects)
            case "test_command":
                operands = self._words(_operands(node.children[1:-1]))
                return outcome_of_test(operands, patterns=node.children[0].type == "[[")
            case "negated_command":
                return negated(self.visit(node.named_children[-1], redirects))
            case "variable_assignment":
                self._assign(node)
            case "unset_command":
                for name in self._words(node.named_children):
                    self._set(name.text, "")
            case "if_statement":
                self._if(node.children)
            case "case_statement":
                self._case(node)
            case "for_statement":
                self._for(node)
            case "function_definition" | "while_statement" | "c_style_for_statement":
                with self._under(None):
                    self._sequence(node.named_children)
            case "subshell" | "command_substitution" | "process_substitution":
                saved = self.variables, self.folder
                self._sequence(node.named_children, required)
                self.variables, self.folder = saved
            case _:
                return self._sequence(node.named_children, required)
        return None

    def _text(self, first: Node, last: Node | None = None) -> str:
        return self.source[first.start_byte : (last or first).end_byte].decode(errors="replace")

    @contextmanager
    def _under(self, condition: bool | None) -> Iterator[None]:
        before = self.certain
        self.certain = before and condition is True
        yield
        self.certain = before

    def _set(self, name: str, value: str | None) -> None:
        self.variables = self.variables | {name: value if self.certain else None}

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
            with self._under(runs):
                result = self.visit(member, redirects if member is members[-1][1] else (), required=required)
            hoped = True if result is None and (required or not self._is_question(member)) else result
            combine = both if sign == "&&" else either
            outcome, expected = combine(outcome, result), combine(expected, hoped)
        return outcome

    def _is_question(self, node: Node) -> bool:
        return re.match(rf"[\[!]|(test|rpm -q\w*|{'|'.join(_PROBES)})\s", self._text(node)) is not None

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
        value = shell_value(self._text(subject), self.variables) if subject else None
        for item in (child for child in node.children if child.type == "case_item"):
            nodes = item.children_by_field_name("value")
            patterns = [shell_value(self._text(pattern), self.variables) for pattern in nodes]
            if None in patterns:
                value = None
            matches = None if value is None else any(fnmatchcase(value, text or "") for text in patterns)
            if matches is not False:
                with self._under(matches):
                    self._sequence([child for child in item.children if child not in nodes])
            if matches:
                return

    def _for(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if name and body:
            for word in self._words(node.children_by_field_name("value")):
                self._set(self._text(name), word.text if word.known else None)
                self.visit(body)

    def _assign(self, node: Node) -> None:
        name, _, source = self._text(node).partition("=")
        self._substitutions([node])
        if name.endswith("+"):
            name = name[:-1]
            source = f"${{{name}}}{source}"
        self._set(name, None if "(" in source[:1] else shell_value(source, self.variables))

    def _substitutions(self, nodes: Iterable[Node]) -> None:
        """Visits each `$(...)`. Its value is unknown, but its commands may install something."""
        for node in nodes:
            if node.type in _SUBSTITUTIONS:
                self.visit(node)
            else:
                self._substitutions(node.named_children)

    def _words(self, nodes: Iterable[Node]) -> list[Word]:
        # The grammar splits some words, such as $a/b-$c/d, so touching nodes are joined again.
        spans: list[list[Node]] = []
        for node in nodes:
            if spans and _NO_GAP.fullmatch(self.source, spans[-1][-1].end_byte, node.start_byte):
                spans[-1].append(node)
            else:
                spans.append([node])
        return [
            word
            for span in spans
            for word in shell_words(
                self._text(span[0], span[-1]), self.variables, self.place_of(span[0].start_byte)
            )
        ]

    def _pipeline(self, members: Sequence[Node], redirects: Sequence[Node] = ()) -> None:
        for member in members:
            count = len(self.commands)
            self.visit(member, redirects if member is members[-1] else ())
            self.piped = printed_by(self.commands[-1]) if len(self.commands) > count else None
        self.piped = None

    def _redirected(self, node: Node, outer: Sequence[Node], required: bool) -> bool | None:
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child.type.endswith("_redirect")]
        outcome = self.visit(body, [*redirects, *outer], required=required) if body else None
        # The grammar files the rest of a heredoc's line under the heredoc.
        for heredoc in (redirect for redirect in redirects if redirect.type == "heredoc_redirect"):
            for pipeline in (child for child in heredoc.children if child.type == "pipeline"):
                self.piped = printed_by(self.commands[-1]) if self.commands else None
                self._pipeline(pipeline.named_children)
            if rest := heredoc.child_by_field_name("right"):
                with self._under(any(child.type == "&&" for child in heredoc.children) or None):
                    outcome = self.visit(rest, required=required)
        return outcome

    def _heredoc(self, node: Node) -> Word | None:
        parts = {child.type: child for child in node.children}
        if "heredoc_body" not in parts or "heredoc_start" not in parts:
            return None
        text = self._text(parts["heredoc_body"])
        text = re.sub(r"(?m)^\t+", "", text) if "<<-" in parts else text
        quoted = re.search(r"""['"\\]""", self._text(parts["heredoc_start"]))
        value = text if quoted else heredoc_value(text, self.variables)
        return Word(value or text, self.place_of(parts["heredoc_body"].start_byte), value is not None)

    def _command(self, node: Node, redirects: Sequence[Node]) -> bool | None:
        if node.has_error:
            self._not_understood(node)
            return None
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        stdin, output, appends = self.piped, None, False
        pending = [*node.children_by_field_name("redirect"), *redirects]
        for redirect in pending:
            if redirect.type == "heredoc_redirect":
                stdin = self._heredoc(redirect)
                nodes += redirect.children_by_field_name("argument")
                pending += redirect.children_by_field_name("redirect")
            elif targets := redirect.children_by_field_name("destination"):
                nodes += targets[1:]  # arguments that follow a redirection
                if re.match(r"1?>(?!&)", self._text(redirect)):
                    output = next(iter(self._words(targets[:1])), None)
                    appends = ">>" in self._text(redirect)[:3]
        self._substitutions(nodes)
        words, before = self._words(nodes), self.variables
        for assignment in (child for child in node.children if child.type == "variable_assignment"):
            self._assign(assignment)
        if words:
            self._add(words)
            self.commands[-1] = replace(self.commands[-1], stdin=stdin, output=output, appends=appends)
        self.variables = before
        return self._built_in(words)

    def _add(self, words: Sequence[Word]) -> None:
        certain = self.certain and not self.may_have_left
        self.commands.append(Command(tuple(words), self.variables, self.folder, certain))

    def _not_understood(self, node: Node) -> None:
        """Records text that the grammar can't parse, from its line's start, to keep the program's name."""
        text = self.source[self.source.rfind(b"\n", 0, node.start_byte) + 1 : node.end_byte]
        self._add([Word(text.decode(errors="replace"), self.place_of(node.start_byte), known=False)])

    def _built_in(self, words: Sequence[Word]) -> bool | None:
        match [word.text for word in words]:
            case ["true" | ":" | "false" as name, *_]:
                return name != "false"
            case ["test", *_]:
                return outcome_of_test(words[1:], patterns=False)
            case ["exit"] | ["exit", "0"]:
                self.may_have_left = True
            case ["read" | "mapfile" | "readarray", *names]:
                self.variables = self.variables | dict.fromkeys(names)
            case ["cd" | "pushd", folder]:
                self.folder = posixpath.join(self.folder, folder)
            case ["." | "source", script] if script.endswith("/bin/activate") and words[1].known:
                self._set("VIRTUAL_ENV", posixpath.join(self.folder, script.removesuffix("/bin/activate")))
        return None


def _operands(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in ("binary_expression", "unary_expression"):
            yield from _operands(node.children)
        else:
            yield node
