"""Follows statements in order: assignments, conditions and loops. `script` adds the simple commands."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tree_sitter import Node

from clustersim.formats.shell import builtins
from clustersim.formats.shell.control import Branching, Conditions, Jump, Way, either, negated
from clustersim.formats.shell.expansion import Expander, field, parts, text_of
from clustersim.formats.shell.variables import (
    ARGUMENTS,
    REFERS_TO,
    Scope,
    Truth,
    marks,
)
from clustersim.spec.errors import InputError

# What surrounds the file's name in `export $(grep -v '^#' .env | xargs)` and its kin.
_DOTENV_IDIOM = re.compile(r"""^\$\(|\)$|[|<]|(?<![^(|\s])(cat|xargs|e?grep -v ['"]?\^?#['"]?)(?=[\s|)])""")


class Statements(ABC):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._expander = Expander(scope, self._output_of)
        self._conditions = Conditions(scope, self._expander, lambda name: bool(self._file(name)))
        self._branching = Branching(scope)
        self._functions: dict[str, tuple[Node, bool]] = {}  # the body, and whether it is in the script itself
        self._locals: set[str] = set()
        self._attributes: dict[str, str] = {}  # the option letters of each `declare`, and x if exported
        self._written = ""  # the command that is being followed, before expansion

    @abstractmethod
    def _call(self, words: list[str], stdin: str | None) -> Truth:
        """Whether a simple command succeeds."""

    @abstractmethod
    def _file(self, name: str) -> Path | None:
        """The file of this name, if it can be sourced."""

    @abstractmethod
    def _export_file(self, name: str) -> None:
        """Export the NAME=VALUE lines of a file."""

    def _run(self, *nodes: Node) -> Truth:
        status: Truth = True
        for node in nodes:
            self._expander.move_to(node)
            with self.scope.nested():
                in_background = node.next_sibling is not None and node.next_sibling.type == "&"
                status = (
                    self._subshell(partial(self._statement, node)) if in_background else self._statement(node)
                )
        return status

    def _subshell(self, run: Way) -> Truth:
        """A subshell neither changes the script's variables nor ends it."""
        variables = dict(self.scope.variables)
        try:
            return run()
        except Jump as jump:
            return jump.status
        finally:
            self.scope.variables = variables

    def _statement(self, node: Node) -> Truth:
        match node.type:
            case "compound_statement" | "test_command" if node.children[0].type == "((":
                return self._is_not_zero(*parts(node))
            case "program" | "compound_statement" | "do_group" | "else_clause" | "variable_assignments":
                return self._run(*parts(node))
            case "subshell":
                return self._subshell(partial(self._run, *parts(node)))
            case "pipeline":
                return [self._subshell(partial(self._run, each)) for each in parts(node)][-1]
            case "command":
                return self._command(node)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self._run(body)
            case "negated_command":
                return negated(self._run(*parts(node)))
            case "test_command":
                return self._conditions.of_brackets(node)
            case "list":
                first, second = (partial(self._run, each) for each in parts(node))
                if any(child.type == "&&" for child in node.children):
                    return self._branching.choose(first, second, lambda: False)
                return self._branching.choose(first, lambda: True, second)
            case "if_statement":
                others = [each for each in parts(node) if each.type in ("elif_clause", "else_clause")]
                return self._if([node, *others])
            case "case_statement":
                subject, *items = parts(node)
                return self._case(self._expander.text(subject), items)
            case "for_statement":
                self._for(node)
            case "while_statement" | "c_style_for_statement":
                self._while(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command":
                self._declare(node)
            case "unset_command":
                self._unset([word for each in _operands(node) for word in self._operand_words(*each)])
            case "function_definition":
                self._functions[field(node, "name")] = (
                    node.children_by_field_name("body")[0],
                    self._expander.follows_lines,
                )
        return True

    def _command(self, node: Node) -> Truth:
        own = [each for each in parts(node) if each.type == "variable_assignment"]  # as in A=1 command
        if not field(node, "name"):
            return self._run(*own)
        # The grammar may join a line of several assignments to the command on the next line.
        lasting = sum(_is_on_an_earlier_line(each, node) for each in own)
        self._run(*own[:lasting])
        own = own[lasting:]
        words, stdin = self._words(node), self._stdin(node)
        before = {field(each, "name"): self.scope.variables.get(field(each, "name")) for each in own}
        self._run(*own)
        self._attributes |= dict.fromkeys(before, "x")
        self._expander.move_to(node)
        self._written = text_of(node)
        status = self._call(words, stdin) if words else True
        for name, value in before.items():
            self.scope.restore(name, value)
        return status

    def _assign(self, node: Node) -> None:
        target, value = parts(node)[0], node.child_by_field_name("value")
        name = self.scope.referent(field(target, "name") or text_of(target))
        appends = any(child.type == "+=" for child in node.children)
        if value is not None and value.type == "array":
            array = dict(self.scope.read(name) or {}) if appends else {}
            for element in parts(value):
                keyed = text_of(element).startswith("[") and self._expander.text(element)
                if pair := re.fullmatch(r"\[(.*?)\]=(.*)", keyed or "", re.DOTALL):
                    array[pair[1]] = pair[2]
                    continue
                for word in self._expander.words([element]):
                    array[
                        str(int(last) + 1 if (last := next(reversed(array), "")).isdigit() else len(array))
                    ] = word
        else:
            text = self._expander.text(value) if value else ""
            index = "0"
            if target.type == "subscript":
                index = self._expander.index(name, self._expander.text(parts(target)[-1]))
            array = dict((self.scope.read(name) if appends else self.scope.variables.get(name)) or {})
            text = self._as_declared(name, text, array.get(index, "") if appends else "")
            array[index] = text
        with self.scope.preferring_supplied(bool(re.search(r"\$\([^(]|`", text_of(value)))):
            self.scope.write(name, array, is_list=value is not None and value.type == "array")

    def _as_declared(self, name: str, text: str, before: str) -> str:
        attributes = self._attributes.get(name, "")
        if "i" in attributes:
            return str(self._expander.arithmetic(f"{before or 0} + ({text or 0})"))
        text = before + text
        return text.lower() if "l" in attributes else text.upper() if "u" in attributes else text

    def _declare(self, node: Node) -> None:
        command = node.children[0].type
        letters = "".join(text_of(each)[1:] for each in parts(node) if text_of(each).startswith("-"))
        if {"f", "F", "p"} & {*letters}:
            return
        is_local = command in ("local", "declare", "typeset") and "g" not in letters
        for start, each in _operands(node):
            if text_of(each).startswith("-"):
                continue
            file = _DOTENV_IDIOM.sub("", text_of(each)).strip() if each.type == "command_substitution" else ""
            if command == "export" and re.fullmatch(r"[\w./~-]*[./][\w-]+", file):
                self._written = text_of(node)
                self._export_file(file)
                continue
            if each.type == "variable_assignment":
                words = [field(parts(each)[0], "name") or field(each, "name")]
            else:
                words = self._operand_words(start, each)
            for name in [builtins.assign(word, self.scope) for word in words]:
                if command == "local" and [name] == [text_of(each)]:
                    self.scope.write(name, {})
                self._locals |= {name} if is_local else set()
                exported = "x" * (command == "export" or "x" in self._attributes.get(name, ""))
                self._attributes[name] = "" if command == "export" and "n" in letters else letters + exported
            if each.type == "variable_assignment" and "n" in letters and command != "export":
                target = builtins.assign(self._expander.text(parts(each)[-1]), self.scope)
                self.scope.variables[words[0]] = {REFERS_TO: target}
            elif each.type == "variable_assignment":
                self._assign(each)

    def _operand_words(self, start: str, rest: Node) -> list[str]:
        is_one_word = start or "=" in text_of(rest)
        return [start + self._expander.text(rest)] if is_one_word else self._expander.words([rest])

    def _unset(self, names: list[str]) -> None:
        for name, _, index in (word.rstrip("]").partition("[") for word in names if "-f" not in names):
            if marks(name):  # as when a launcher's variables are cleared
                self.scope.pass_over("a variable is unset by a name that is not known")
            elif not name.startswith("-"):
                array = self.scope.variables.get(name, {}) if index else {}
                self.scope.variables[name] = {key: value for key, value in array.items() if key != index}

    def _if(self, clauses: list[Node]) -> Truth:
        if not clauses or clauses[0].type == "else_clause":
            return self._run(*clauses)
        clause = clauses[0]
        then = next((child.start_byte for child in clause.children if child.type == "then"), 0)
        test = [each for each in parts(clause) if each.start_byte < then]
        body = [each for each in parts(clause) if each.start_byte > then and each not in clauses]
        with self.scope.nested():
            otherwise = partial(self._if, clauses[1:])
            return self._branching.choose(partial(self._run, *test), partial(self._run, *body), otherwise)

    def _case(self, subject: str, items: list[Node], falls_through: bool = False) -> Truth:
        for number, item in enumerate(items):
            patterns = item.children_by_field_name("value")
            matches = (self._conditions.matches(subject, self._expander.pattern(each)) for each in patterns)
            if truth := falls_through or either(*matches):
                rest = partial(self._case, subject, items[number + 1 :])
                with self.scope.nested():
                    return self._branching.choose(
                        partial(either, truth), partial(self._case_item, item, rest), rest
                    )
        return True

    def _case_item(self, item: Node, rest: Callable[[bool], Truth]) -> Truth:
        status = self._run(
            *(each for each in parts(item) if each not in item.children_by_field_name("value"))
        )
        end = item.children[-1].type
        return rest(end == ";&") if end in (";&", ";;&") else status

    def _for(self, node: Node) -> None:
        if any(child.type == "in" for child in node.children):
            values = self._expander.words(node.children_by_field_name("value"))
        else:
            values = [*(self.scope.read(ARGUMENTS) or {}).values()]
        if node.children[0].type == "select":
            values = [self.scope.unknown("select asks as the script runs")]
        with self._branching.catching("break"):
            for value in values:
                self.scope.write(field(node, "variable"), {"0": value})
                self._iterate(node, marks(value) or True)

    def _while(self, node: Node) -> None:
        conditions = [each for each in node.children_by_field_name("condition") if each.is_named]
        test: Way = partial(self._is_not_zero if node.children[0].type == "for" else self._run, *conditions)
        self._is_not_zero(*node.children_by_field_name("initializer"))
        with self._branching.catching("break"):
            while True:
                before = dict(self.scope.variables)
                if not (truth := negated(test()) if node.children[0].type == "until" else test()):
                    break
                self._iterate(node, truth)
                self._is_not_zero(*node.children_by_field_name("update"))
                if before == self.scope.variables:  # as in a loop that only retries a launch
                    break
                if unknown := marks(str(truth), self._branching.condition_of_break()):
                    self.scope.merge(before, unknown)  # whatever changes does so an unknown number of times
                    break

    def _iterate(self, loop: Node, happens: Truth) -> None:
        body = partial(self._run, *loop.children_by_field_name("body"))
        with self._branching.catching("continue"):
            self._branching.choose(lambda: happens, body, lambda: True)

    def _is_not_zero(self, *expressions: Node) -> Truth:
        values = [1, *(self._expander.calculate(each) for each in expressions if each.is_named)]
        return values[-1] if isinstance(values[-1], str) else values[-1] != 0

    def _output_of(self, substitution: Node) -> str | None:
        """Of one simple command, or of `cd FOLDER && pwd`, by which a script finds its own folder."""
        commands = _simple_commands(substitution)
        names = [field(each, "name") for each in commands]
        if names == ["cd", "pwd"]:
            folder = "".join(self._words(commands[0])[1:][-1:])
            return None if marks(folder) else posixpath.join(self.scope.text("PWD"), folder)
        is_redirected = re.search(r"(?<!2)>", text_of(substitution).partition("\n")[0])
        if len(commands) != 1 or names[0] in self._functions or is_redirected:
            return None
        words = self._words(commands[0])
        if words[:1] == ["expr"] and _is_arithmetic(words[1:]):
            return str(self._expander.arithmetic(" ".join(words[1:])))
        return builtins.output_of(words, self._stdin(commands[0]), self.scope)

    def _words(self, command: Node) -> list[str]:
        written = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
        # In `a > log --flag`, the grammar takes the flag for a second destination.
        written += (
            word for each in _redirects(command) for word in each.children_by_field_name("destination")[1:]
        )
        return self._expander.words(written)

    def _stdin(self, command: Node) -> str | None:
        """Only if the command may read it, since another program's input need not be Bash."""
        texts = [each for each in (*command.children, *_redirects(command)) if each.type.startswith("here")]
        if not texts or not re.search(r"\b(cat|read|bash|sh|sbatch)\b", text_of(command)):
            return None
        with suppress(InputError):
            return self._expander.here_text(texts[-1])
        return None


def _operands(command: Node) -> list[tuple[str, Node]]:
    """Of `export` or `unset`, each with its start. The grammar takes SIZE_$KEY for two words."""
    operands: list[tuple[str, Node]] = []
    for each in parts(command):
        last = operands[-1][1] if operands else None
        is_joined = last is not None and last.type == "variable_name" and last.end_byte == each.start_byte
        operands.append((text_of(operands.pop()[1]) if is_joined else "", each))
    return operands


def _is_on_an_earlier_line(assignment: Node, command: Node) -> bool:
    start, end = assignment.end_byte, command.children_by_field_name("name")[0].start_byte
    return bool(
        re.search(rb"(?<!\\)\n", (command.text or b"")[start - command.start_byte : end - command.start_byte])
    )


def _redirects(command: Node) -> list[Node]:
    """The grammar puts those that follow a command above the whole list that it ends."""
    node = command
    while node.parent is not None and node.parent.end_byte == command.end_byte:
        node = node.parent
    if node.parent is None or node.parent.type != "redirected_statement":
        return []
    return [each for each in parts(node.parent) if each.type.endswith("_redirect")]


def _simple_commands(node: Node) -> list[Node]:
    """The commands of a short list, in order. Empty if it holds anything else, such as a pipe."""
    commands: list[Node] = []
    waiting = parts(node)
    while waiting and len(commands) < 3:
        each = waiting.pop(0)
        if each.type == "command":
            commands.append(each)
        elif each.type in ("list", "redirected_statement", "heredoc_redirect"):
            waiting[:0] = parts(each)
        elif not each.type.startswith(("heredoc_", "file_")):
            return []
    return commands


def _is_arithmetic(words: list[str]) -> bool:
    return bool(re.fullmatch(r"\d{1,18}( [-+*/%] \d{1,18})+", " ".join(words)))
