"""The text of one simple statement or one clause header, and what can be read off it.

Edits replace spans of the text, so whatever they do not touch stays as the user wrote it.
"""

from __future__ import annotations

import ast
import functools
import io
import re
import tokenize
from collections.abc import Iterable, Iterator

from outline_effects import COMPREHENSIONS, FUNCTIONS, bindings

# The longest line that a rewrite may make, which is the default of the common formatters.
WIDTH = 88
DISPLAYS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
BRACKETED = (ast.Call, ast.Subscript, ast.List, ast.Set, ast.Dict, *COMPREHENSIONS)
# What must stand before and after a header for it to parse alone.
WRAPPERS = {
    "except": ("try: pass\n", " pass"),
    "match": ("", "\n case _: pass"),
    "case": ("match _:\n ", " pass"),
}


class Unfit(Exception):
    """The change does not apply here."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


class Code:
    """A parsed statement or header. Instances are shared, and never changed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.is_header = text.endswith(":")
        # The keyword of a header, without `async`, or "" for a simple statement.
        self.kind = re.split(r"\W", re.sub(r"^async\s+", "", text))[0] if self.is_header else ""
        before, after = WRAPPERS.get(self.kind, ("", " pass" if self.is_header else ""))
        parsed = "if  " + text[4:] if self.kind == "elif" else text
        parsed = "pass" if self.kind in ("try", "else", "finally") else before + parsed + after
        self._shift = len(before)
        self._lines = parsed.split("\n")
        tree: ast.AST = ast.parse(parsed).body[0]
        if self.kind in ("except", "case"):
            tree = getattr(tree, "handlers" if self.kind == "except" else "cases")[0]
        if isinstance(tree, (*FUNCTIONS, ast.ClassDef)):
            self.kind = "class" if isinstance(tree, ast.ClassDef) else "def"
        self.tree = tree
        self.name: str = getattr(tree, "name", "") if self.kind in ("def", "class") else ""
        self.parents: dict[ast.AST, ast.AST] = {}
        # The names that belong to the statement's scope, and those of its lambdas and comprehensions.
        self.names: list[ast.Name] = []
        self.inner: set[str] = set()
        self.writes: set[str] = {self.name} - {""}
        self._visit()
        self.reads = {n.id for n in self.names if not isinstance(n.ctx, ast.Store)}
        self.writes.update(n.id for n in self.names if not isinstance(n.ctx, ast.Load))
        if isinstance(tree, ast.AugAssign) and isinstance(tree.target, ast.Name):
            self.reads.add(tree.target.id)
        self.is_import = isinstance(tree, (ast.Import, ast.ImportFrom))
        self.calls = [n for n in self.parents if isinstance(n, ast.Call)]
        self.attributes = [n for n in self.parents if isinstance(n, ast.Attribute)]
        self.yields = any(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in self.parents)
        self.parameters: list[str] = []
        if isinstance(tree, FUNCTIONS):
            self.parameters = parameters(tree.args)
        self.verbatim = string_lines(tokens(text)) if "\n" in text else set()

    def _visit(self) -> None:
        stack: list[tuple[ast.AST, frozenset[str]]] = [(self.tree, frozenset())]
        while stack:
            node, hidden = stack.pop()
            own: list[str] = []
            if isinstance(node, ast.Name) and node.id not in hidden:
                self.names.append(node)
            elif isinstance(node, ast.Lambda):
                own = parameters(node.args)
            elif isinstance(node, COMPREHENSIONS):
                own = [n.id for g in node.generators for n in ast.walk(g.target) if isinstance(n, ast.Name)]
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                self.writes.update(name for name, _ in bindings(node))
            elif type(node).__name__.startswith(("ExceptHandler", "Match")):
                self.writes.update(filter(None, [getattr(node, "name", ""), getattr(node, "rest", "")]))
            self.inner.update(own)
            for child in ast.iter_child_nodes(node):
                self.parents[child] = node
                if isinstance(node, COMPREHENSIONS) and child is node.generators[0]:
                    # The first iterable is evaluated outside, where the targets hide nothing.
                    for part in ast.iter_child_nodes(child):
                        self.parents[part] = child
                        stack.append((part, hidden if part is node.generators[0].iter else hidden.union(own)))
                else:
                    stack.append((child, hidden if isinstance(child, ast.arguments) else hidden.union(own)))

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def in_fstring(self, node: ast.AST) -> bool:
        return any(isinstance(outer, ast.JoinedStr) for outer in self.above(node))

    def _offset(self, line: int, column: int) -> int:
        earlier = sum(map(len, self._lines[: line - 1])) + line - 1
        return earlier + len(self._lines[line - 1].encode()[:column].decode()) - self._shift

    def span(self, node: ast.expr) -> tuple[int, int]:
        strings = [outer for outer in self.above(node) if isinstance(outer, ast.JoinedStr)]
        if strings:
            return self._search(node, strings[-1])
        end = self._offset(node.end_lineno or 0, node.end_col_offset or 0)
        return self._offset(node.lineno, node.col_offset), end

    def _search(self, node: ast.expr, string: ast.JoinedStr) -> tuple[int, int]:
        """Find a dotted name in an f-string, where positions are wrong before Python 3.12."""
        name = dotted(node)
        require(name)
        start, end = self.span(string)
        pattern = re.compile(rf"(?<![\w.'\"!]){re.escape(name)}\b(?=[^{{}}]*(\{{[^{{}}]*\}}[^{{}}]*)*\}})")
        found = [match.span() for match in pattern.finditer(self.text, start, end)]
        found = [s for s in found if self.text.count("{", start, s[0]) > self.text.count("}", start, s[0])]
        same = [n for n in ast.walk(string) if dotted(n) == name]
        require(len(found) == len(same))
        return found[same.index(node)]

    def source(self, node: ast.expr) -> str:
        """The text of `node`, fit to stand as an argument or as an assigned value."""
        start, end = self.span(node)
        text = self.text[start:end]
        loose = isinstance(node, (ast.NamedExpr, ast.Yield, ast.YieldFrom))
        if isinstance(node, ast.Tuple):
            loose = bool(node.elts) and (self.span(node.elts[0])[0] == start or not text.endswith(")"))
        elif "\n" in text and not loose:
            try:
                ast.parse(text if not isinstance(node, ast.Starred) else text[1:], mode="eval")
            except SyntaxError:
                loose = True
        return f"({text})" if loose else text

    def fitted(self, place: ast.expr, text: str) -> str:
        """`text`, in parentheses if it needs them to take the place of `place`."""
        value, parent = expression(text), self.parents[place]
        if self.in_fstring(place):
            require(dotted(value) or text.isdigit())
        if isinstance(value, ast.Constant):
            bare = not (isinstance(parent, ast.Attribute) and text[0].isdigit())
        else:
            bare = isinstance(value, (ast.Name, ast.Attribute, ast.JoinedStr, ast.Tuple, *BRACKETED))
        bare |= isinstance(parent, (ast.stmt, ast.keyword, ast.withitem, *DISPLAYS))
        bare |= isinstance(parent, ast.Call) and place is not parent.func
        return text if bare else f"({text})"

    def runs_first(self, node: ast.expr) -> bool:
        """Whether `node` is evaluated exactly once, and before any call that is not part of it."""
        if self.kind not in ("", "if", "for", "with", "match") or self.in_fstring(node):
            return False
        if any(isinstance(n, (ast.Lambda, ast.IfExp, ast.BoolOp)) for n in self.above(node)):
            return False
        inside = {node, *self.above(node)}
        if any(isinstance(n, COMPREHENSIONS) and n.generators[0].iter not in inside for n in inside):
            return False
        start = (node.lineno, node.col_offset)
        return all(call in inside or (call.lineno, call.col_offset) >= start for call in self.calls)

    def arguments(self, call: ast.Call) -> list[tuple[ast.AST, str]]:
        found: list[tuple[ast.AST, str]] = [(a, self.source(a)) for a in call.args]
        return found + [(k, (f"{k.arg}=" if k.arg else "**") + self.source(k.value)) for k in call.keywords]

    def call_without(self, call: ast.Call, dropped: Iterable[ast.AST]) -> str:
        gone = set(dropped)
        kept = [text for node, text in self.arguments(call) if node not in gone]
        callee = self.fitted(call.func, self.source(call.func))
        return bracket(callee + "(", kept, ")")

    def signature(self, without: str = "") -> str:
        """The header of this function, with no annotations and no parameter `without`."""
        tree = self.tree
        assert isinstance(tree, FUNCTIONS)
        args, values = tree.args, defaults(tree.args)
        names = [a.arg for a in args.posonlyargs + args.args]
        named = [a.arg for a in args.kwonlyargs if a.arg != without]
        names += [f"*{args.vararg.arg}"] if args.vararg else ["*"] * bool(named)
        names += named + ([f"**{args.kwarg.arg}"] if args.kwarg else [])
        parts = [f"{n}={self.source(values[n])}" if n in values else n for n in names if n != without]
        keyword = "async def" if isinstance(tree, ast.AsyncFunctionDef) else "def"
        decorators = "".join(f"@{self.source(d)}\n" for d in tree.decorator_list)
        return decorators + bracket(f"{keyword} {tree.name}(", parts, "):")


@functools.lru_cache(maxsize=1 << 16)
def code_of(text: str) -> Code:
    try:
        return Code(text)
    except (SyntaxError, tokenize.TokenError) as error:
        raise Unfit from error


def expression(text: str) -> ast.expr:
    tree = code_of(text).tree
    if not isinstance(tree, ast.Expr):
        raise Unfit
    return tree.value


def bracket(opening: str, items: list[str], closing: str) -> str:
    """The items on one line if they fit, and otherwise on one line each."""
    line = opening + ", ".join(items) + closing
    if len(line) <= WIDTH or len(items) < 2 or "\n" in line:
        return line
    return opening + "\n" + "".join(f"    {item},\n" for item in items) + closing.lstrip(",")


def tokens(text: str) -> list[tokenize.TokenInfo]:
    return list(tokenize.generate_tokens(io.StringIO(text).readline))


def string_lines(found: list[tokenize.TokenInfo]) -> set[int]:
    """The lines, counted from 0, that begin inside a string and so must not be indented."""
    lines: set[int] = set()
    opened = []
    for token in found:
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            opened.append(token.start[0])
        elif kind.endswith("STRING_END"):
            lines.update(range(opened.pop(), token.end[0]))
        elif kind == "STRING":
            lines.update(range(token.start[0], token.end[0]))
    return lines


def parameters(args: ast.arguments) -> list[str]:
    return [a.arg for a in ast.iter_child_nodes(args) if isinstance(a, ast.arg)]


def defaults(args: ast.arguments) -> dict[str, ast.expr]:
    pairs = [*zip((args.posonlyargs + args.args)[::-1], args.defaults[::-1])]
    return {a.arg: value for a, value in [*pairs, *zip(args.kwonlyargs, args.kw_defaults)] if value}


def dotted(node: ast.AST | None) -> str:
    """The text of `a.b.c`, or "" for any other kind of expression."""
    if isinstance(node, ast.Attribute):
        base = dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def callee(call: ast.Call) -> str:
    """The last word of what `call` calls."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else dotted(call.func)


def is_constant(node: ast.AST) -> bool:
    """Whether `node` is an immutable value that is made of literals alone."""
    allowed = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.operator, ast.unaryop, ast.Load)
    return all(isinstance(n, allowed) for n in ast.walk(node))


def assignment(code: Code) -> tuple[str, ast.expr] | None:
    """The name and the value of `name = value`."""
    tree = code.tree
    if isinstance(tree, ast.Assign) and len(tree.targets) == 1 and isinstance(tree.targets[0], ast.Name):
        return tree.targets[0].id, tree.value
    if isinstance(tree, ast.AnnAssign) and tree.value and isinstance(tree.target, ast.Name):
        return tree.target.id, tree.value
    return None


def statement_call(code: Code) -> ast.Call | None:
    """The call, if the statement is nothing but a call, awaited or not."""
    value = code.tree.value if isinstance(code.tree, ast.Expr) else None
    value = value.value if isinstance(value, ast.Await) else value
    return value if isinstance(value, ast.Call) else None
