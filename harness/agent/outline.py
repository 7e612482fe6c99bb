"""Splits a script into steps, without running it.

Reads the script's bytes on stdin and writes one JSON object to stdout: the outline, or
why there is none. `src/target/outline.rs` documents the fields.
"""

from __future__ import annotations

import ast
import copy
import io
import json
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator

from outline_effects import FUNCTIONS, statements
from outline_order import Binders, Order, Script

KEEP = re.compile(r"#\s*stressrun:\s*keep\b")
HEADER = re.compile(r"^# /// script\n(?:#(?: .*)?\n)*# ///$", re.MULTILINE)
LINE_END = re.compile(rb"\s*;?\s*(#.*)?")
SWALLOWS_ERRORS = re.compile(r".*(suppress|[rR]aises\w*)")


class Source:
    """The script's text, addressed as `ast` does: by line and UTF-8 byte column."""

    def __init__(self, text: str) -> None:
        self._lines = [b"", *text.encode().split(b"\n")]
        self._keep: set[int] = set()
        if KEEP.search(text):
            for token in tokenize.generate_tokens(io.StringIO(text).readline):
                if token.type == tokenize.COMMENT and KEEP.search(token.string):
                    line = token.start[0]
                    alone = self._lines[line].lstrip().startswith(b"#")
                    self._keep.add(line + 1 if alone else line)

    def start(self, node: ast.stmt) -> tuple[int, int]:
        decorators = getattr(node, "decorator_list", None)
        if not decorators:
            return node.lineno, node.col_offset
        # A decorator in parentheses may start on a later line than its `@`.
        line = decorators[0].lineno
        while not self._lines[line].lstrip().startswith(b"@"):
            line -= 1
        return line, self._lines[line].index(b"@")

    def text(self, node: ast.stmt) -> str:
        first, column = self.start(node)
        lines = self._lines[first : last_line(node) + 1]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][column:]
        return b"\n".join(lines).decode()

    def keeps(self, node: ast.stmt) -> bool:
        return not self._keep.isdisjoint(range(self.start(node)[0], last_line(node) + 1))

    def owns_lines(self, node: ast.stmt) -> bool:
        first, column = self.start(node)
        above = self._lines[first - 1]
        continued = above.endswith(b"\\") and not above.lstrip().startswith(b"#")
        rest = self._lines[last_line(node)][node.end_col_offset :]
        shared = self._lines[first][:column].strip() or not LINE_END.fullmatch(rest)
        return not (continued or shared)

    def clauses(self, node: ast.stmt) -> tuple[list[ast.AST], list[list[ast.stmt]]]:
        """A compound statement's headers and statement lists, `elif`s flattened."""
        headers: list[ast.AST] = []
        bodies: list[list[ast.stmt]] = []
        stack: list[ast.AST] = [node] if hasattr(node, "body") or hasattr(node, "cases") else []
        while stack:
            clause = stack.pop()
            for _, value in ast.iter_fields(clause):
                items = value if isinstance(value, list) else [value]
                if items and isinstance(items[0], ast.stmt) and not self._is_elif(items[0]):
                    bodies.append(items)
                    continue
                for item in items:
                    if isinstance(item, (ast.If, ast.ExceptHandler)) or type(item).__name__ == "match_case":
                        stack.append(item)
                    elif isinstance(item, ast.AST):
                        headers.append(item)
        return headers, sorted(bodies, key=lambda body: body[0].lineno)

    def _is_elif(self, node: ast.stmt) -> bool:
        # Early 3.8 releases start an `elif` at its test, so look at the whole line.
        return isinstance(node, ast.If) and self._lines[node.lineno].lstrip().startswith(b"elif")


class Blocks:
    """Lists the statement lists that are nested in one step."""

    def __init__(self, source: Source, order: Order, step: ast.stmt) -> None:
        self._source = source
        self._script = order.script
        self._origin = source.start(step)[0]
        self._found: list[tuple[int, list[dict[str, object]]]] = []
        self._visit(step, order, 0)

    def outer_first(self) -> list[dict[str, object]]:
        found = sorted(self._found, key=lambda block: block[0])
        return [{"statements": listed} for _, listed in found if listed]

    def _visit(self, node: ast.stmt, outer: Order | None, depth: int) -> None:
        """Add the lists in `node`. With no `outer`, they keep their written order."""
        headers, bodies = self._source.clauses(node)
        if not bodies:
            return
        script = self._script
        nested = statements(s for body in bodies for s in body)
        if not any(isinstance(s, ast.stmt) and script.moves(s) for s in nested):
            outer = None
        if outer:
            private = isinstance(node, FUNCTIONS) and not any(
                isinstance(s, (ast.Global, ast.Nonlocal)) for s in statements([node])
            )
            outer = outer.within(new_scope=private)
            outer.run(node, script.effects(*headers))
        for body in bodies:
            # Where an error is expected, the order decides what has run by then.
            caught = body is bodies[0] and self._catches(node)
            self._list(body, outer.within() if outer and not caught else None, depth)
            if outer and body is not bodies[-1] and not isinstance(node, ast.If):
                outer.run(node, script.effects(*body))

    def _catches(self, node: ast.stmt) -> bool:
        managers = (item.context_expr for item in getattr(node, "items", ()))
        return bool(getattr(node, "handlers", None)) or any(
            self._script.aliases.matches(SWALLOWS_ERRORS, getattr(m, "func", m)) for m in managers
        )

    def _list(self, body: list[ast.stmt], order: Order | None, depth: int) -> None:
        source, script = self._source, self._script
        listed: list[dict[str, object]] = []
        self._found.append((depth, listed))
        effects = [script.effects(node) for node in body] if order else []
        for index, node in enumerate(body):
            self._visit(node, order, depth + 1)
            if not source.owns_lines(node):
                # A statement that shares a line is not listed, so nothing may move across it.
                if order:
                    order.run(node, effects[index])
                    order.fence()
                continue
            moves, keep = script.moves(node), source.keeps(node)
            after = [len(listed) - 1] if listed else []
            if order:
                pin = keep or (index == 0 and is_string(node))
                after = order.add(node, effects[index], moves=moves, pin=pin)
            listed.append(
                {
                    "first": source.start(node)[0] - self._origin,
                    "last": last_line(node) - self._origin,
                    "import": moves,
                    "keep": keep,
                    "after": after,
                }
            )


def last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def is_string(node: ast.stmt) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def split(tree: ast.Module, source: Source) -> Iterator[tuple[ast.stmt, str]]:
    """Each step's statement and text. `import a, b` becomes two steps, so that they can swap."""
    for node in tree.body:
        if isinstance(node, ast.Import) and len(node.names) > 1:
            for alias in node.names:
                rename = f" as {alias.asname}" if alias.asname else ""
                single = copy.copy(node)
                single.names = [alias]
                lazy = "lazy " if getattr(node, "is_lazy", False) else ""
                yield single, f"{lazy}import {alias.name}{rename}"
        else:
            yield node, source.text(node)


def kind_of(node: ast.stmt, index: int, script: Script) -> str:
    if index == 0 and is_string(node):
        return "docstring"
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return "future"
    return "import" if script.moves(node) else "statement"


def outline(text: str, most_steps: int) -> dict[str, object]:
    tree, source = ast.parse(text), Source(text)
    parts = list(split(tree, source))
    if len(parts) > most_steps:
        return {"too_many_steps": len(parts)}
    script = Script(tree)
    # All functions are known first, since one may call another that is defined later.
    all_effects = [script.effects(node) for node, _ in parts]
    order, binders = Order(script), Binders(script)
    steps = []
    for index, ((node, code), effects) in enumerate(zip(parts, all_effects)):
        kind, keep = kind_of(node, index, script), source.keeps(node)
        pin = keep or kind in ("docstring", "future")
        blocks = Blocks(source, order, node).outer_first()
        steps.append(
            {
                "line": source.start(node)[0],
                "source": code,
                "kind": kind,
                "after": order.add(node, effects, moves=kind == "import", pin=pin),
                "uses": binders.add(node, effects),
                "keep": keep,
                "modules": list(dict.fromkeys(effects.modules)),
                "blocks": blocks,
            }
        )
    header = HEADER.search(text)
    return {
        "outline": {
            # As bytes, because a path need not be valid Unicode.
            "executable": list(os.fsencode(sys.executable)),
            "version": ".".join(map(str, sys.version_info[:3])),
            "build": " ".join([*sys.version.split(), *sys.abiflags.split()]),
            "header": header.group() if header else "",
            "steps": steps,
        }
    }


def syntax_error(data: bytes, line: int, message: str, text: str = "") -> dict[str, object]:
    lines = data.split(b"\n")
    if not text and 0 < line <= len(lines):
        text = lines[line - 1].decode(errors="replace")
    shown = text.strip()[:200].replace("\0", "\\0").encode(errors="replace").decode()
    return {"syntax": {"line": max(line, 1), "message": message, "text": shown}}


def reply(data: bytes, most_steps: int) -> dict[str, object]:
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        return syntax_error(data, line, "source code cannot contain null bytes")
    try:
        # The parser alone accepts a stray `return` or a late `__future__` import.
        # The name is one that cannot be opened, or errors would quote that file.
        compile(data, "", "exec", dont_inherit=True)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return outline(data.decode(encoding), most_steps)
    except SyntaxError as error:
        return syntax_error(data, error.lineno or 1, error.msg, error.text or "")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return syntax_error(data, line, str(error))
    except (RecursionError, MemoryError):
        return syntax_error(data, 0, "too deeply nested to compile")


def main() -> None:
    warnings.simplefilter("ignore")
    sys.stdout.write(json.dumps(reply(sys.stdin.buffer.read(), int(sys.argv[1]))))


if __name__ == "__main__":
    main()
