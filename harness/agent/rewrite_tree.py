"""A file as an immutable tree of statements: reading it, editing it and writing it out.

Comments, blank lines, semicolons and `pass` are gone from the tree. An import of several
names is one node for each name, so that each can be cut like any other statement.
"""

from __future__ import annotations

import ast
import enum
import itertools
import tokenize
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Callable, Dict, NamedTuple, Tuple

from outline import KEEP
from rewrite_code import WIDTH, Code, code_of, string_lines, tokens

COMPOUND = {"if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class", "async"}
CONTINUATIONS = ("elif", "else", "except", "finally")
LAYOUT = (tokenize.NL, tokenize.COMMENT, tokenize.ENDMARKER)
IDS = itertools.count()


class Role(enum.IntFlag):
    """What is known about a statement, and limits what may be done to it."""

    NONE = 0
    STACK = 1  # It is on the failing stack.
    FAILS = 2  # It is the innermost local statement of that stack.
    PINNED = 4  # The plan pauses a thread here.
    KEEP = 8  # The user asked for it to stay.
    DECIDES = 16  # It decides whether a failing check is reached.
    FEEDS = 32  # What the failing statement finds may depend on it.
    FIXED = PINNED | KEEP
    ANCHORED = FAILS | PINNED | KEEP
    GUARDED = DECIDES | FEEDS


@dataclass(frozen=True, eq=False)
class Node:
    """A simple statement, or a clause with its body. The first clause holds the later ones."""

    code: Code
    origins: tuple[int, ...]  # One for each line of `code`.
    role: Role = Role.NONE
    body: tuple[Node, ...] = ()
    clauses: tuple[Node, ...] = ()
    # The line that gave the statement its role, which stays among its origins.
    focus: int = 0
    # Survives edits, so that a rejected change is recognised in a later program.
    id: int = field(default_factory=lambda: next(IDS))

    def walk(self) -> Iterator[Node]:
        yield self
        yield from walk(self.body + self.clauses)

    def own(self) -> Iterator[Node]:
        """The nodes below this one, but for the bodies of nested functions and classes."""
        for child in self.body + self.clauses:
            yield child
            if not child.code.name:
                yield from child.own()

    def retext(self, text: str) -> Node:
        """The same statement in other words. Lines that it still has keep their origins."""
        lines = text.split("\n")
        if len(lines) == len(self.origins):
            return replace(self, code=code_of(text))
        known = dict(zip(self.code.text.split("\n")[::-1], self.origins[::-1]))
        rest = [known.get(line, self.origins[0]) for line in lines[1:]]
        first = self.focus if self.focus and self.focus not in rest else self.origins[0]
        return replace(self, code=code_of(text), origins=(first, *rest))

    def edit(self, edits: Iterable[tuple[ast.expr, str]]) -> Node:
        """Replace expressions that do not overlap."""
        text = self.code.text
        spans = [(self.code.span(old), self.code.fitted(old, new)) for old, new in edits]
        for (start, end), new in sorted(spans, reverse=True):
            text = text[:start] + new + text[end:]
        return self.retext(text) if spans else self

    def derive(self, text: str) -> Node:
        """A new statement that does part of the work of this one."""
        return Node(code_of(text), self.origins[:1] * (text.count("\n") + 1), self.role & Role.FEEDS)


Body = Tuple[Node, ...]
# Each file's statements by the file's name, which is "" for the script.
Program = Dict[str, Body]
Edits = Dict[int, "Sequence[Node]"]


class Change(NamedTuple):
    """One way to make a program smaller."""

    # Says what it changes, in terms that hold for later programs too.
    key: Hashable
    # Raises `Unfit` if it turns out not to apply.
    make: Callable[[], Program]


def walk(body: Iterable[Node]) -> Iterator[Node]:
    stack = list(body)[::-1]
    while stack:
        node = stack.pop()
        yield node
        stack += (node.body + node.clauses)[::-1]


def rebuild(body: Body, edits: Edits) -> Body:
    """Put nodes in the place of those with the given ids. Edits apply within the new nodes too."""
    result: list[Node] = []
    for old in body:
        for node in edits.get(old.id, (old,)):
            if node.id != old.id and node.id in edits:
                result += rebuild((node,), edits)
                continue
            if node.body or node.clauses:
                inner, clauses = rebuild(node.body, edits), rebuild(node.clauses, edits)
                clauses = tuple(c for c in clauses if c.body or c.code.kind not in ("else", "finally"))
                if node.code.kind == "try" and all(c.code.kind == "else" for c in clauses):
                    result += inner + (clauses[0].body if clauses else ())
                    continue
                if inner != node.body or clauses != node.clauses:
                    node = replace(node, body=inner, clauses=clauses)
            result.append(node)
    return tuple(result)


def edited(program: Program, edits: Edits) -> Program:
    return {file: rebuild(body, edits) for file, body in program.items()}


def without(program: Program, nodes: Iterable[Node]) -> Program:
    return edited(program, {node.id: () for node in nodes})


def render(body: Body, indent: str = "") -> list[tuple[str, int]]:
    """Each line with its origin."""
    lines: list[tuple[str, int]] = []
    joinable = None
    for node in body:
        code = node.code
        group = None
        if isinstance(code.tree, ast.ImportFrom) and not node.role & Role.KEEP:
            start, _, name = code.text.partition(" import ")
            group = (start, node.origins)
            if group == joinable and len(lines[-1][0]) + len(name) + 2 <= WIDTH:
                lines[-1] = (f"{lines[-1][0]}, {name}", lines[-1][1])
                continue
        joinable = group
        for number, pair in enumerate(zip(code.text.split("\n"), node.origins)):
            lines.append(pair if number in code.verbatim else (indent + pair[0], pair[1]))
        if node.role and node.role & Role.KEEP:
            lines[-1] = (lines[-1][0] + "  # stressrun: keep", lines[-1][1])
        if code.is_header:
            lines += render(node.body, indent + "    ") or [(indent + "    pass", 0)]
            lines += render(node.clauses, indent)
    return lines


def size(program: Program) -> tuple[int, int, int]:
    """What every change must lower: lines, then compound statements, then characters."""
    lines = [line for body in program.values() for line, _ in render(body)]
    headers = sum(node.code.is_header for body in program.values() for node in walk(body))
    return len(lines), headers, sum(map(len, lines))


class Reader:
    """Builds the tree of one file from its tokens."""

    def __init__(self, text: str, roles: Mapping[int, Role], base: int) -> None:
        """`base` is added to every line number, which keeps the origins of different files apart."""
        self._base = base
        found = tokens(text if text.endswith("\n") else text + "\n")
        self._lines = ["", *text.split("\n")]
        self._verbatim = {line + 1 for line in string_lines(found)}
        self._roles = dict(roles)
        self._comments: dict[int, int] = {}
        self._tokens: list[tokenize.TokenInfo] = []
        keep_next = False
        for token in found:
            line, column = token.start
            keeps = False
            if token.type == tokenize.COMMENT:
                self._comments[line] = column
                keeps = bool(KEEP.search(token.string))
                if not self._lines[line][:column].strip():
                    keep_next, keeps = keep_next or keeps, False
            elif token.type not in LAYOUT:
                self._tokens.append(token)
                keep_next, keeps = False, keep_next
            if keeps:
                self._roles[line] = self._roles.get(line, Role.NONE) | Role.KEEP
        self._tokens.reverse()

    def block(self, parent: str = "") -> Body:
        nodes: list[Node] = []
        while self._tokens and self._tokens[-1].type != tokenize.DEDENT:
            for node in self._statement(parent):
                if node.code.kind in CONTINUATIONS:
                    nodes[-1] = replace(nodes[-1], clauses=(*nodes[-1].clauses, node))
                else:
                    nodes.append(node)
        del self._tokens[-1:]
        return tuple(nodes)

    def _statement(self, parent: str) -> list[Node]:
        """Read one logical line, with its decorators and the block that it opens."""
        first = self._tokens[-1]
        while self._tokens[-1].string == "@":
            while self._tokens.pop().type != tokenize.NEWLINE:
                pass
        opens = self._tokens[-1].string in COMPOUND or parent == "match"
        header, simple = None, []
        start: tokenize.TokenInfo | None = first
        last, depth, lambdas = first, 0, 0
        while True:
            token = self._tokens.pop()
            word = token.string if token.type in (tokenize.OP, tokenize.NAME) else ""
            ends = token.type == tokenize.NEWLINE
            if ends or word == ";":
                if start:
                    simple += self._nodes(start, last)
                start = None
                if ends:
                    break
                continue
            start, last = start or token, token
            depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
            if depth == 0 and word == "lambda":
                lambdas += 1
            elif depth == 0 and word == ":":
                if lambdas:
                    lambdas -= 1
                elif not header and (opens or self._tokens[-1].type == tokenize.NEWLINE):
                    header, start = self._nodes(start, token)[0], None
        if not header:
            return simple
        if self._tokens and self._tokens[-1].type == tokenize.INDENT:
            self._tokens.pop()
            return [replace(header, body=self.block(header.code.kind))]
        return [replace(header, body=tuple(simple))]

    def _nodes(self, first: tokenize.TokenInfo, last: tokenize.TokenInfo) -> list[Node]:
        top, bottom = first.start[0], last.end[0]
        indent = len(self._lines[top]) - len(self._lines[top].lstrip())
        lines, origins, role = [], [], Role.NONE
        for number in range(top, bottom + 1):
            role |= self._roles.get(number, Role.NONE)
            line = self._lines[number][: last.end[1] if number == bottom else self._comments.get(number)]
            if number == top:
                line = line[first.start[1] :]
            elif number not in self._verbatim:
                line = line[min(indent, len(line) - len(line.lstrip())) :]
            if number + 1 not in self._verbatim:
                line = line.rstrip()
            if line or number in self._verbatim:
                lines.append(line)
                origins.append(number)
        code = code_of("\n".join(lines))
        focus = max(
            (n for n in origins if n in self._roles), key=lambda n: self._roles[n] & Role.FAILS, default=0
        )
        origins, focus = [self._base + n for n in origins], focus and self._base + focus
        tree = code.tree
        if isinstance(tree, (ast.Import, ast.ImportFrom)):
            start = f"from {'.' * tree.level}{tree.module or ''} " if isinstance(tree, ast.ImportFrom) else ""
            names = [a.name + (f" as {a.asname}" if a.asname else "") for a in tree.names]
            return [
                Node(code_of(f"{start}import {name}"), (origins[0],), role, focus=focus) for name in names
            ]
        return [Node(code, tuple(origins), role, focus=focus)] if role or code.text != "pass" else []
