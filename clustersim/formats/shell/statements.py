"""Follows a script's statements in order: assignments, conditions and loops."""

import re
from collections.abc import Callable
from functools import partial

from tree_sitter import Node

from clustersim.formats.shell.branching import Branching, Jump, Way
from clustersim.formats.shell.conditions import Conditions, either, negated
from clustersim.formats.shell.expansion import Expander
from clustersim.formats.shell.scope import ARGUMENTS, Scope
from clustersim.formats.shell.syntax import field, parts, text_of
from clustersim.formats.shell.unknowns import Truth, marks


class Statements:
    """`call` is given each simple command's words, and returns whether it succeeds."""

    def __init__(self, scope: Scope, call: Callable[[list[str]], Truth]) -> None:
        self._scope = scope
        self._call = call
        self.expander = Expander(scope)
        self.conditions = Conditions(scope, self.expander)
        self.branching = Branching(scope)
        self.functions: dict[str, Node] = {}
        self.locals: set[str] = set()

    def run(self, *nodes: Node) -> Truth:
        status: Truth = True
        for node in nodes:
            self.expander.move_to(node)
            with self._scope.nested():
                status = self._statement(node)
        return status

    def run_apart(self, *nodes: Node) -> Truth:
        """In a subshell, which neither changes the script's variables nor ends it."""
        variables = dict(self._scope.variables)
        try:
            return self.run(*nodes)
        except Jump as jump:
            return jump.status
        finally:
            self._scope.variables = variables

    def _statement(self, node: Node) -> Truth:
        match node.type:
            case "compound_statement" | "test_command" if node.children[0].type == "((":
                return self._is_not_zero(*parts(node))
            case "program" | "compound_statement" | "do_group" | "else_clause" | "variable_assignments":
                return self.run(*parts(node))
            case "subshell":
                return self.run_apart(*parts(node))
            case "pipeline":
                return [self.run_apart(each) for each in parts(node)][-1]
            case "command":
                return self._command(node)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self.run(body)
            case "negated_command":
                return negated(self.run(*parts(node)))
            case "test_command":
                return self.conditions.of_brackets(node)
            case "list":
                first, second = (partial(self.run, each) for each in parts(node))
                if any(child.type == "&&" for child in node.children):
                    return self.branching.choose(first, second, lambda: False)
                return self.branching.choose(first, lambda: True, second)
            case "if_statement":
                others = [each for each in parts(node) if each.type in ("elif_clause", "else_clause")]
                return self._if([node, *others])
            case "case_statement":
                subject, *items = parts(node)
                return self._case(self.expander.text(subject), items)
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
                    self._scope.variables.pop(text_of(each), None)
            case "function_definition":
                self.functions[field(node, "name")] = node.children_by_field_name("body")[0]
        return True

    def _command(self, node: Node) -> Truth:
        written = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = self.expander.words(written + _after_redirects(node))
        own = [each for each in parts(node) if each.type == "variable_assignment"]  # as in A=1 command
        before = {field(each, "name"): self._scope.variables.get(field(each, "name")) for each in own}
        self.run(*own)
        self.expander.move_to(node)
        status = self._call(words) if words else True
        for name, value in before.items():
            self._scope.variables.pop(name, None)
            self._scope.variables |= {} if value is None else {name: value}
        return status

    def _assign(self, node: Node) -> None:
        target, value = parts(node)[0], node.child_by_field_name("value")
        name = field(target, "name") or text_of(target)
        appends = any(child.type == "+=" for child in node.children)
        if value is not None and value.type == "array":
            array = dict(self._scope.read(name) or {}) if appends else {}
            for element in parts(value):
                keyed = text_of(element).startswith("[") and self.expander.text(element)
                if pair := re.fullmatch(r"\[(.*?)\]=(.*)", keyed or "", re.DOTALL):
                    array[pair[1]] = pair[2]
                    continue
                for word in self.expander.words([element]):
                    array[str(len(array))] = word
        else:
            text = self.expander.text(value) if value else ""
            index = "0"
            if target.type == "subscript":
                index = self.expander.index(name, self.expander.text(parts(target)[-1]))
            array = dict((self._scope.read(name) if appends else self._scope.variables.get(name)) or {})
            array[index] = array.get(index, "") + text if appends else text
        self._scope.write(name, array)

    def _declare(self, node: Node) -> None:
        for each in parts(node):
            if node.children[0].type in ("local", "declare"):
                self.locals.add(field(each, "name") or text_of(each))
            if each.type == "variable_assignment":
                self._assign(each)

    def _if(self, clauses: list[Node]) -> Truth:
        if not clauses or clauses[0].type == "else_clause":
            return self.run(*clauses)
        clause = clauses[0]
        then = next((child.start_byte for child in clause.children if child.type == "then"), 0)
        test = [each for each in parts(clause) if each.start_byte < then]
        body = [each for each in parts(clause) if each.start_byte > then and each not in clauses]
        with self._scope.nested():
            otherwise = partial(self._if, clauses[1:])
            return self.branching.choose(partial(self.run, *test), partial(self.run, *body), otherwise)

    def _case(self, subject: str, items: list[Node]) -> Truth:
        for number, item in enumerate(items):
            patterns = item.children_by_field_name("value")
            truth = either(*(self.conditions.matches(subject, self.expander.pattern(p)) for p in patterns))
            if truth:
                body = partial(self.run, *(each for each in parts(item) if each not in patterns))
                with self._scope.nested():
                    otherwise = partial(self._case, subject, items[number + 1 :])
                    return self.branching.choose(partial(either, truth), body, otherwise)
        return True

    def _for(self, node: Node) -> None:
        if any(child.type == "in" for child in node.children):
            values = self.expander.words(node.children_by_field_name("value"))
        else:
            values = [*(self._scope.read(ARGUMENTS) or {}).values()]
        with self.branching.landing("break"):
            for value in values:
                self._scope.write(field(node, "variable"), {"0": value})
                self._turn(node, marks(value) or True)

    def _while(self, node: Node) -> None:
        conditions = [each for each in node.children_by_field_name("condition") if each.is_named]
        test: Way = partial(self._is_not_zero if node.children[0].type == "for" else self.run, *conditions)
        self._is_not_zero(*node.children_by_field_name("initializer"))
        with self.branching.landing("break"):
            while truth := negated(test()) if node.children[0].type == "until" else test():
                before = dict(self._scope.variables)
                self._turn(node, truth)
                self._is_not_zero(*node.children_by_field_name("update"))
                # A loop that retries a launch has shown all that it does in one turn.
                if (
                    truth is not True
                    or before == self._scope.variables
                    or self.branching.may_have_left_loop()
                ):
                    break

    def _turn(self, loop: Node, happens: Truth) -> None:
        body = partial(self.run, *loop.children_by_field_name("body"))
        with self.branching.landing("continue"):
            self.branching.choose(lambda: happens, body, lambda: True)

    def _is_not_zero(self, *expressions: Node) -> Truth:
        values = [1, *(self.expander.arithmetic.value(each) for each in expressions if each.is_named)]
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
