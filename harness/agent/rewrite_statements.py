"""Makes single statements shorter."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from outline_effects import FUNCTIONS
from rewrite_blocks import known_truth
from rewrite_code import (
    DISPLAYS,
    WIDTH,
    Code,
    Unfit,
    assignment,
    bracket,
    callee,
    code_of,
    defaults,
    dotted,
    require,
    statement_call,
)
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_slice import OUTPUT, calls_local
from rewrite_tree import Change, Edits, Node, Program, Role, edited

# A list that is shorter than this many characters is not worth the runs that shortening it takes.
LONG_DISPLAY = 40
# Up to this many items, each is also dropped on its own.
FEW_ITEMS = 8
# Without these, the call would no longer run the program's own code.
VITAL_KEYWORDS = ("target", "args")
# Calls that give much the same items as their argument.
COPIES = ("sorted", "list", "tuple", "reversed")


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
        if isinstance(tree, ast.Assign) and isinstance(tree.targets[0], ast.Tuple) and len(tree.targets) == 1:
            yield Change(("unpack", node.id), partial(drop_targets, index, node, tree.targets[0], tree.value))
        if (
            isinstance(tree, ast.For)
            and isinstance(tree.iter, ast.Call)
            and dotted(tree.iter.func) == "enumerate"
        ):
            yield Change(("counter", node.id), partial(drop_counter, index, node, tree.target, tree.iter))
        if isinstance(tree, ast.For) and node.body and isinstance(tree.target, ast.Name):
            yield Change(
                ("loop target", node.id), partial(merge_target, index, node, tree.target.id, tree.iter)
            )
        if found and isinstance(found[1], (ast.List, ast.Tuple)) and len(found[1].elts) == 1:
            yield Change(("only item", node.id), partial(unbox, index, node, found[0], found[1].elts[0]))
        if found and isinstance(found[1], ast.List) and not found[1].elts:
            yield Change(("append", node.id), partial(merge_append, index, node, found[0]))
        for part in code.parents:
            if isinstance(part, ast.IfExp) and known_truth(part.test) is not None:
                branch = part.body if known_truth(part.test) else part.orelse
                yield Change(("choice", node.id), partial(keep_part, index, node, part, branch))


def is_unread(index: Index, node: Node, target: ast.expr) -> bool:
    return isinstance(target, ast.Name) and not index.readers.get(index.resolve(node, target.id))


def acts(index: Index, node: Node, value: ast.expr) -> bool:
    """Whether `value` calls anything but an empty class of the program's own."""
    calls = (part for part in ast.walk(value) if isinstance(part, ast.Call))
    found = (index.binders.get(index.resolve(node, dotted(call.func)), []) for call in calls)
    return any(
        [(b.code.kind, b.body, getattr(b.code.tree, "bases", [])) for b in f] != [("class", (), [])]
        for f in found
    )


def drop_targets(index: Index, node: Node, targets: ast.Tuple, values: ast.expr) -> Program:
    """Take the unread names out of `a, b = x, y`."""
    items: list[ast.expr] = values.elts if isinstance(values, (ast.Tuple, ast.List)) else []
    require(len(items) == len(targets.elts))
    pairs = zip(targets.elts, items)
    kept = [
        (name, item) for name, item in pairs if not is_unread(index, node, name) or acts(index, node, item)
    ]
    require(0 < len(kept) < len(items))
    left, right = (", ".join(node.code.source(pair[side]) for pair in kept) for side in (0, 1))
    return reword(index, node, f"{left} = {right}")


def drop_counter(index: Index, node: Node, target: ast.expr, call: ast.Call) -> Program:
    names: list[ast.expr] = getattr(target, "elts", [])
    require(len(names) == 2 and call.args and is_unread(index, node, names[0]))
    return reword(index, node, f"for {node.code.source(names[1])} in {node.code.source(call.args[0])}:")


def merge_target(index: Index, node: Node, name: str, items: ast.expr) -> Program:
    """Turn `for row in rows` and a first statement `a, b = row` into `for a, b in rows`."""
    first = node.body[0]
    tree = first.code.tree
    if not isinstance(tree, ast.Assign) or dotted(tree.value) != name or len(tree.targets) != 1:
        raise Unfit
    require(index.readers[index.resolve(node, name)] == [first] and not first.role & Role.ANCHORED)
    start, end = first.code.span(tree.targets[0])
    header = node.retext(f"for {first.code.text[start:end]} in {node.code.source(items)}:")
    return edited(index.program, {node.id: [header], first.id: ()})


def unbox(index: Index, node: Node, name: str, item: ast.expr) -> Program:
    """Bind a name to the only item of its list, if that item is all that is ever read."""
    variable = index.resolve(node, name)
    require(len(index.binders[variable]) == 1 and not node.role & Role.ANCHORED and dotted(item))
    edits: Edits = {node.id: [node.retext(f"{name} = {dotted(item)}")]}
    for reader, use in index.uses(variable):
        place = reader.code.parents[use]
        if not isinstance(place, ast.Subscript) or reader.code.source(place) != f"{name}[0]":
            raise Unfit
        require(reader.id not in edits)
        edits[reader.id] = [reader.edit([(place, name)])]
    return edited(index.program, edits)


def merge_append(index: Index, node: Node, name: str) -> Program:
    """Turn an empty list and the `append` that is its first use into a list of one item."""
    siblings = index.siblings(node)
    variable = index.resolve(node, name)
    readers = list(index.readers.get(variable, ()))
    require(
        readers and readers[0] in siblings[siblings.index(node) + 1 :] and len(index.binders[variable]) == 1
    )
    user, call = readers[0], statement_call(readers[0].code)
    if not call or dotted(call.func) != f"{name}.append" or len(call.args) != 1:
        raise Unfit
    require(all(index.scope[reader] is index.scope[node] for reader in readers))
    require(not (node.role | user.role) & Role.ANCHORED)
    merged = user.retext(f"{name} = [{user.code.source(call.args[0])}]")
    return edited(index.program, {node.id: (), user.id: [merged]})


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
            tree = node.code.tree
            stores = isinstance(tree, ast.Assign) and isinstance(tree.targets[0], ast.Subscript)
            # A wrong value is a bug of its own, so this needs a passing side to be checked against.
            checked = failure.check_is_guarded and failure.exception and not node.role
            if isinstance(tree, ast.Assign) and stores and checked and node.code.calls:
                yield Change(("value", node.id), partial(drop_value, index, node, tree.value))


def drop_value(index: Index, node: Node, value: ast.expr) -> Program:
    """Store `None`, and delete the assignments that served only to compute the value."""
    edits: Edits = {node.id: [node.edit([(value, "None")])]}
    kept = edits[node.id][0].code.reads
    gone = [node]
    for user in gone:
        for variable in index.reads[user]:
            if (
                variable[0] is not None
                and variable[1] not in kept
                and set(gone) >= set(index.readers[variable])
            ):
                binders = index.binders.get(variable, ())
                gone += [b for b in binders if assignment(b.code) and not b.role and b not in gone]
    require(gone[1:])
    return edited(index.program, {**{other.id: () for other in gone}, **edits})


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
        if dotted(call.func) in COPIES and call.args and not node.role & Role.STACK:
            yield Change(
                ("copy", node.id, dotted(call.func)), partial(keep_part, index, node, call, call.args[0])
            )
        for keyword in () if code.name else call.keywords:
            if keyword.arg not in VITAL_KEYWORDS:
                yield Change(
                    ("keyword", node.id, keyword.arg), partial(drop_keyword, index, node, call, keyword)
                )
        inside = call is not statement_call(code) and not code.name and not isinstance(tree, ast.Return)
        unread = not any(index.readers.get(variable) for variable in index.writes[node])
        outermost = sum(isinstance(n, ast.Call) for n in code.above(call)) <= 1
        # Where a call stands alone, it is far likelier to be what fails than its arguments are.
        outermost &= not (node.role & Role.FAILS and statement_call(code)) or only_reports(index, node)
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
    if calls_local(index, node, call):
        definitions = [n.code.tree for n in index.nodes if n.code.name == callee(call)]
        require(any(isinstance(d, FUNCTIONS) and keyword.arg in defaults(d.args) for d in definitions))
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
    # The lines of a short text often refer to each other, so that its halves seldom go.
    for run in (
        portions(len(inner)) if len(inner) > FEW_ITEMS else (range(n, n + 1) for n in range(len(inner)))
    ):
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
