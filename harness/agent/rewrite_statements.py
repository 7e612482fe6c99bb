"""Makes single statements shorter."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from outline_effects import FUNCTIONS
from rewrite_blocks import known_truth
from rewrite_code import DISPLAYS, WIDTH, Code, Unfit, assignment, bracket, code_of, require, statement_call
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_slice import OUTPUT, calls_local
from rewrite_tree import Change, Node, Program, Role, edited

# A list that is shorter than this many characters is not worth the runs that shortening it takes.
LONG_DISPLAY = 40
# Up to this many items, each is also dropped on its own.
FEW_ITEMS = 6
# Without these, the call would no longer run the program's own code.
VITAL_KEYWORDS = ("target", "args")


def reword(index: Index, node: Node, text: str) -> Program:
    return edited(index.program, {node.id: [node.retext(text)]})


def put(index: Index, node: Node, place: ast.expr, text: str) -> Program:
    return edited(index.program, {node.id: [node.edit([(place, text)])]})


def tidy_statements(index: Index, failure: Failure) -> Iterator[Change]:
    """Changes that are all but sure to keep the failure."""
    for node in index.nodes:
        code, tree = node.code, node.code.tree
        if node.role & Role.FIXED:
            continue
        found = assignment(code)
        annotated = isinstance(tree, FUNCTIONS) and (
            tree.returns or any(getattr(part, "annotation", None) for part in code.parents)
        )
        if annotated or (isinstance(tree, ast.AnnAssign) and not index.in_class(node)):
            yield Change(("annotations", node.id), partial(drop_annotations, index, node))
        if "\n" in code.text and not code.verbatim:
            yield Change(("collapse", node.id), partial(collapse, index, node))
        # An object that is bound to a name stays alive, which only a crash can depend on.
        unread = found and not index.readers.get(index.resolve(node, found[0])) and not index.in_class(node)
        if found and unread and (node.role & Role.STACK or failure.exception):
            yield Change(("target", node.id), partial(keep_only, index, node, found[1]))
        if node.role & Role.STACK and not node.role & Role.FAILS:
            own = [call for call in code.calls if calls_local(index, node, call)]
            if len(own) == 1 and only_reports(index, node) and own[0] is not statement_call(code):
                yield Change(("call", node.id), partial(keep_only, index, node, own[0]))
        for part in code.parents:
            if isinstance(part, ast.IfExp) and known_truth(part.test) is not None:
                branch = part.body if known_truth(part.test) else part.orelse
                yield Change(("choice", node.id), partial(keep_part, index, node, part, branch))


def only_reports(index: Index, node: Node) -> bool:
    """Whether `node` prints a value or exits with it."""
    call = statement_call(node.code)
    name = index.full_name(node, call.func) if call else ""
    return name in ("sys.exit", "exit") or bool(OUTPUT.fullmatch(name)) or "SystemExit" in node.code.reads


def drop_annotations(index: Index, node: Node) -> Program:
    code, tree = node.code, node.code.tree
    if not isinstance(tree, ast.AnnAssign):
        require("singledispatch" not in code.text and ".register" not in code.text)
        return reword(index, node, code.signature())
    if not tree.value:
        return edited(index.program, {node.id: ()})
    return reword(index, node, f"{code.source(tree.target)} = {code.source(tree.value)}")


def collapse(index: Index, node: Node) -> Program:
    text = re.sub(r"([(\[{])\n\s*", r"\1", node.code.text)
    room = WIDTH - 4 * len(list(index.ancestors(node)))
    # The last comma is needed only in a tuple of one item.
    for comma in (",?", ""):
        line = re.sub(r" *\\?\n\s*", " ", re.sub(comma + r"\n\s*([)\]}])", r"\1", text))
        if len(line) <= room and ast.dump(code_of(line).tree) == ast.dump(node.code.tree):
            return reword(index, node, line)
    raise Unfit


def keep_only(index: Index, node: Node, value: ast.expr) -> Program:
    """Reduce a statement to one of its expressions."""
    outer = node.code.parents[value]
    value = outer if isinstance(outer, ast.Await) else value
    require(not any(isinstance(n, ast.Lambda) for n in node.code.above(value)))
    require(not any(inner.role & (Role.ANCHORED | Role.STACK) for inner in node.own()))
    text = node.code.source(value)
    require(code_of(text).reads.isdisjoint(node.code.inner - node.code.reads))
    return edited(index.program, {node.id: [replace(node.retext(text), body=(), clauses=())]})


def keep_part(index: Index, node: Node, whole: ast.expr, part: ast.expr) -> Program:
    return put(index, node, whole, node.code.source(part))


def simplify_statements(index: Index, failure: Failure) -> Iterator[Change]:
    """Changes that alter what a statement does."""
    for node in index.nodes:
        if not node.role & (Role.FIXED | Role.GUARDED):
            yield from shorten_data(index, node)
            yield from shorten_code(index, node)


def shorten_code(index: Index, node: Node) -> Iterator[Change]:
    code, tree = node.code, node.code.tree
    for number, decorator in enumerate(getattr(tree, "decorator_list", ())):
        if not re.search("dataclass|property|method|contextmanager|setter", ast.dump(decorator)):
            yield Change(("decorator", node.id, number), partial(drop_decorator, index, node, decorator))
    if isinstance(tree, ast.ClassDef) and (tree.bases or tree.keywords):
        header = code.text[: code.text.rindex(f"class {tree.name}")] + f"class {tree.name}:"
        yield Change(("bases", node.id), partial(reword, index, node, header))
    for call in code.calls:
        if code.in_fstring(call):
            continue
        for keyword in call.keywords:
            if keyword.arg not in VITAL_KEYWORDS and not calls_local(index, node, call):
                yield Change(
                    ("keyword", node.id, keyword.arg), partial(drop_keyword, index, node, call, keyword)
                )
        inside = call is not statement_call(code) and not code.name and not isinstance(tree, ast.Return)
        unread = not any(index.readers.get(variable) for variable in index.writes[node])
        outermost = sum(isinstance(n, ast.Call) for n in code.above(call)) <= 1
        if inside and outermost and (node.role & Role.STACK or (unread and calls_local(index, node, call))):
            yield Change(("call", node.id, ast.dump(call.func)), partial(keep_only, index, node, call))
    for part in code.parents:
        if isinstance(part, (ast.IfExp, ast.BoolOp)) and not code.is_header:
            options = part.values if isinstance(part, ast.BoolOp) else [part.body, part.orelse]
            for option in options:
                yield Change(
                    ("choice", node.id, ast.dump(option)), partial(keep_part, index, node, part, option)
                )


def drop_decorator(index: Index, node: Node, decorator: ast.expr) -> Program:
    lines = node.code.text.split("\n")
    del lines[decorator.lineno - 1 : decorator.end_lineno]
    origins = node.origins[: decorator.lineno - 1] + node.origins[decorator.end_lineno :]
    return edited(index.program, {node.id: [replace(node, code=code_of("\n".join(lines)), origins=origins)]})


def drop_keyword(index: Index, node: Node, call: ast.Call, keyword: ast.keyword) -> Program:
    return put(index, node, call, node.code.call_without(call, [keyword]))


def portions(count: int) -> Iterator[range]:
    """The runs of items to drop from a list: each half, and then smaller ones."""
    width = count
    while width > (1 if count <= FEW_ITEMS else count // 4):
        width = (width + 1) // 2
        yield from (range(start, min(start + width, count)) for start in reversed(range(0, count, width)))


def shorten_data(index: Index, node: Node) -> Iterator[Change]:
    code = node.code
    for part in code.parents:
        if isinstance(part, DISPLAYS) and is_table(code, part):
            items = [ast.dump(item) for item in (part.values if isinstance(part, ast.Dict) else part.elts)]
            for run in portions(len(items)):
                key = ("items", node.id, tuple(items[run.start : run.stop]))
                yield Change(key, partial(drop_items, index, node, part, run))
    lines = code.text.split("\n")
    inner = [number for number in sorted(code.verbatim) if number + 1 in code.verbatim]
    for run in portions(len(inner)):
        gone = {inner[number] for number in run}
        text = "\n".join(line for number, line in enumerate(lines) if number not in gone)
        yield Change(
            ("lines", node.id, tuple(lines[n] for n in sorted(gone))), partial(reword, index, node, text)
        )


def is_table(code: Code, part: ast.expr) -> bool:
    if not isinstance(getattr(part, "ctx", ast.Load()), ast.Load) or code.in_fstring(part):
        return False
    parent = code.parents[part]
    if isinstance(part, ast.Tuple) and isinstance(parent, (*DISPLAYS, ast.keyword, ast.Return)):
        return False
    start, end = code.span(part)
    return isinstance(parent, ast.For) or (end - start > LONG_DISPLAY and "\n" in code.text)


def drop_items(index: Index, node: Node, part: ast.expr, run: range) -> Program:
    code = node.code
    if isinstance(part, ast.Dict):
        pairs = zip(part.keys, part.values)
        items = [(f"{code.source(key)}: " if key else "**") + code.source(value) for key, value in pairs]
    else:
        items = [code.source(item) for item in getattr(part, "elts", ())]
    del items[run.start : run.stop]
    opening, closing = "[]" if isinstance(part, ast.List) else "()" if isinstance(part, ast.Tuple) else "{}"
    comma = "," * (isinstance(part, ast.Tuple) and len(items) == 1)
    return put(index, node, part, bracket(opening, items, comma + closing))
