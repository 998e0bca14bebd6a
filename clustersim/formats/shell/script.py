"""Follows a script's statements in order. Builtins take effect, and other commands are only listed."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from tree_sitter import Node

from clustersim.formats.shell.control import Branching, Conditions, Jump, Way, either, matches, negated
from clustersim.formats.shell.expansion import Expander, field, parse, parts, text_of
from clustersim.formats.shell.variables import ARGUMENTS, MARK, Scope, Truth, array_of, marks
from clustersim.spec.errors import InputError

_SHELLS = ("bash", "sh", "zsh")
_HARMLESS = ("true", ":", "echo", "printf")


class Command(NamedTuple):
    words: tuple[str, ...]
    line: int


class Script:
    """`supplied` variables are in the environment, and replace any value of theirs that is unknown."""

    def __init__(self, text: str, environment: Mapping[str, str], supplied: Mapping[str, str]) -> None:
        self.commands: list[Command] = []
        self.exit_line: int | None = None
        self.scope = Scope(text, environment, {name: _plain(value) for name, value in supplied.items()})
        self._expander = Expander(self.scope)
        self._conditions = Conditions(self.scope, self._expander)
        self._branching = Branching(self.scope)
        self._functions: dict[str, Node] = {}
        self._locals: set[str] = set()
        self._wrapper: tuple[str, ...] = ()  # the srun of `srun bash -c "..."`
        try:
            self._run(parse(_plain(text)))
        except Jump as jump:
            self.exit_line = jump.line

    def _call(self, words: list[str]) -> Truth:
        scope = self.scope
        match words:
            case [name, *arguments] if name in self._functions:
                return self._function(name, arguments)
            case [name, *_] if name in _HARMLESS or name == "false":
                return name != "false"
            case [name, *_] if name.startswith("--"):
                raise InputError(
                    f"line {scope.line}",
                    f"{name[:60]} starts a new command; end the line before it with a backslash, and put no "
                    "space, comment or empty line after that",
                )
            case ["exit" | "return" | "break" | "continue" as kind, *status]:
                raise Jump(kind, scope.line, marks(*status) or status in ([], ["0"]))
            case ["test", *test]:
                return self._conditions.of_words(test)
            case ["eval", *text]:
                return self._evaluate(" ".join(text))
            case ["let", *expressions]:
                return self._evaluate("\n".join(f"(({each}))" for each in expressions))
            case ["shift", *count] if re.fullmatch("[0-9]{0,9}", "".join(count)):
                arguments = [*(scope.read(ARGUMENTS) or {}).values()]
                scope.write(ARGUMENTS, array_of(arguments[int("".join(count) or 1) :], first=1))
                return True
            case ["set", "--", *arguments]:
                scope.write(ARGUMENTS, array_of(arguments, first=1))
                return True
            case ["read" | "mapfile" | "readarray" | "getopts" as reader, *names]:
                for name in filter(str.isidentifier, names):
                    scope.write(name, {"0": scope.unknown(f"${name} comes from {reader}", name)})
            case _ if (start := _shell_text_at(words)) is not None:
                outer, self._wrapper = self._wrapper, (*self._wrapper, *words[:start])
                succeeds = self._evaluate(words[start], subshell=True)
                self._wrapper = outer
                return succeeds
            case _:
                self.commands.append(Command((*self._wrapper, *words), scope.line))
        return scope.unknown("a command's success is known only as the script runs")

    def _function(self, name: str, arguments: list[str]) -> Truth:
        outer = dict(self.scope.variables)
        outer_locals, self._locals = self._locals, {ARGUMENTS}
        self.scope.variables[ARGUMENTS] = array_of(arguments, first=1)
        try:
            with self._branching.catching("return") as statuses:
                statuses.append(self._run(self._functions[name]))
        finally:
            for local in self._locals:
                self.scope.restore(local, outer.get(local))
            self._locals = outer_locals
        return marks(*map(str, statuses)) or statuses[0]

    def _evaluate(self, text: str, *, subshell: bool = False) -> Truth:
        expander = self._expander
        self.scope.spend(len(text) * 16)  # parsing costs more than copying
        follows_lines, expander.follows_lines = expander.follows_lines, False
        try:
            return (self._subshell if subshell else self._run)(parse(text, self.scope.line))
        finally:
            expander.follows_lines = follows_lines

    def _run(self, *nodes: Node) -> Truth:
        status: Truth = True
        for node in nodes:
            self._expander.move_to(node)
            with self.scope.nested():
                status = self._statement(node)
        return status

    def _subshell(self, *nodes: Node) -> Truth:
        """A subshell neither changes the script's variables nor ends it."""
        variables = dict(self.scope.variables)
        try:
            return self._run(*nodes)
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
                return self._subshell(*parts(node))
            case "pipeline":
                return [self._subshell(each) for each in parts(node)][-1]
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
                for each in parts(node):
                    self.scope.variables.pop(text_of(each), None)
            case "function_definition":
                self._functions[field(node, "name")] = node.children_by_field_name("body")[0]
        return True

    def _command(self, node: Node) -> Truth:
        written = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = self._expander.words(written + _after_redirects(node))
        own = [each for each in parts(node) if each.type == "variable_assignment"]  # as in A=1 command
        before = {field(each, "name"): self.scope.variables.get(field(each, "name")) for each in own}
        self._run(*own)
        self._expander.move_to(node)
        status = self._call(words) if words else True
        for name, value in before.items():
            self.scope.restore(name, value)
        return status

    def _assign(self, node: Node) -> None:
        target, value = parts(node)[0], node.child_by_field_name("value")
        name = field(target, "name") or text_of(target)
        appends = any(child.type == "+=" for child in node.children)
        if value is not None and value.type == "array":
            array = dict(self.scope.read(name) or {}) if appends else {}
            for element in parts(value):
                keyed = text_of(element).startswith("[") and self._expander.text(element)
                if pair := re.fullmatch(r"\[(.*?)\]=(.*)", keyed or "", re.DOTALL):
                    array[pair[1]] = pair[2]
                    continue
                for word in self._expander.words([element]):
                    array[str(len(array))] = word
        else:
            text = self._expander.text(value) if value else ""
            index = "0"
            if target.type == "subscript":
                index = self._expander.index(name, self._expander.text(parts(target)[-1]))
            array = dict((self.scope.read(name) if appends else self.scope.variables.get(name)) or {})
            array[index] = array.get(index, "") + text if appends else text
        self.scope.write(name, array)

    def _declare(self, node: Node) -> None:
        for each in parts(node):
            if node.children[0].type in ("local", "declare"):
                self._locals.add(field(each, "name") or text_of(each))
            if each.type == "variable_assignment":
                self._assign(each)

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

    def _case(self, subject: str, items: list[Node]) -> Truth:
        for number, item in enumerate(items):
            patterns = item.children_by_field_name("value")
            truth = either(*(matches(subject, self._expander.pattern(p)) for p in patterns))
            if truth:
                body = partial(self._run, *(each for each in parts(item) if each not in patterns))
                with self.scope.nested():
                    otherwise = partial(self._case, subject, items[number + 1 :])
                    return self._branching.choose(partial(either, truth), body, otherwise)
        return True

    def _for(self, node: Node) -> None:
        if any(child.type == "in" for child in node.children):
            values = self._expander.words(node.children_by_field_name("value"))
        else:
            values = [*(self.scope.read(ARGUMENTS) or {}).values()]
        with self._branching.catching("break"):
            for value in values:
                self.scope.write(field(node, "variable"), {"0": value})
                self._iterate(node, marks(value) or True)

    def _while(self, node: Node) -> None:
        conditions = [each for each in node.children_by_field_name("condition") if each.is_named]
        test: Way = partial(self._is_not_zero if node.children[0].type == "for" else self._run, *conditions)
        self._is_not_zero(*node.children_by_field_name("initializer"))
        with self._branching.catching("break"):
            while truth := negated(test()) if node.children[0].type == "until" else test():
                before = dict(self.scope.variables)
                self._iterate(node, truth)
                self._is_not_zero(*node.children_by_field_name("update"))
                # One iteration is enough for a loop that only retries a launch.
                is_stuck = before == self.scope.variables
                if truth is not True or is_stuck or self._branching.may_have_left_loop():
                    break

    def _iterate(self, loop: Node, happens: Truth) -> None:
        body = partial(self._run, *loop.children_by_field_name("body"))
        with self._branching.catching("continue"):
            self._branching.choose(lambda: happens, body, lambda: True)

    def _is_not_zero(self, *expressions: Node) -> Truth:
        values = [1, *(self._expander.calculate(each) for each in expressions if each.is_named)]
        return values[-1] if isinstance(values[-1], str) else values[-1] != 0


def _after_redirects(command: Node) -> list[Node]:
    """In `a > log --flag`, the grammar takes the flag for a second destination."""
    node = command
    while node.parent is not None and node.parent.end_byte == command.end_byte:
        node = node.parent
    if node.parent is None or node.parent.type != "redirected_statement":
        return []
    redirects = node.parent.children_by_field_name("redirect")
    return [word for each in redirects for word in each.children_by_field_name("destination")[1:]]


def _shell_text_at(words: list[str]) -> int | None:
    """Where the text of `bash -c TEXT` is, whatever launches the shell."""
    in_shell = False
    for number, word in enumerate(words[:-1]):
        if in_shell and re.fullmatch("-[a-z]*c[a-z]*", word):
            return number + 1
        in_shell = PurePosixPath(word).name in _SHELLS or (in_shell and word.startswith("-"))
    return None


def _plain(text: str) -> str:
    """Without the characters that serve as marks and word separators."""
    return MARK.sub("\ufffd", re.sub("[\0\1]", "\ufffd", text))
