"""Replaces a compound statement by one of its blocks."""

from __future__ import annotations

import ast
import csv
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile

from rewrite_code import Unfit, assignment, dotted, is_constant, require
from rewrite_expressions import value_of, written
from rewrite_guards import Failure, holds_lock
from rewrite_names import MAIN_TEST, Index
from rewrite_slice import JUMPS
from rewrite_tree import Body, Change, Node, Program, Role, edited, walk

# Trying more items than this is left to the changes that shorten the list.
MOST_ITEMS = 5
OPPOSITES = {
    ast.In: "not in",
    ast.NotIn: "in",
    ast.Is: "is not",
    ast.IsNot: "is",
    ast.Eq: "!=",
    ast.NotEq: "==",
}


def replace_by(index: Index, node: Node, body: Body) -> Program:
    kept = set(walk(body))
    require(not node.role & Role.ANCHORED)
    require(not any(n.role & ~Role.FEEDS for n in walk(node.body + node.clauses) if n not in kept))
    return edited(index.program, {node.id: body})


def unwrap_certain(index: Index, failure: Failure) -> Iterator[Change]:
    """Conditions whose value is known, and loops that run once."""
    for node in index.nodes:
        tree = node.code.tree
        if MAIN_TEST.fullmatch(node.code.text):
            taken = not index.file[node]
        elif node.role & Role.DECIDES:
            continue
        elif node.code.kind == "with" and only_yields(index, node):
            yield Change(("with", node.id), partial(unwrap_with, index, node))
            continue
        elif isinstance(tree, ast.If) and node.code.kind == "if" and not node.body + node.clauses:
            if isinstance(tree.test, ast.Call):
                yield Change(("test", node.id), partial(keep_test, index, node, tree.test))
            continue
        elif node.code.kind == "if" and isinstance(tree, ast.If) and known_truth(tree.test) is not None:
            taken = bool(known_truth(tree.test))
        else:
            if len(items_of(index, node)) == 1:
                yield Change(("item", node.id, 0), partial(unwrap_for, index, node, 0))
            continue
        yield Change(("branch", node.id, taken), partial(unwrap_if, index, node, taken))


def only_yields(index: Index, node: Node) -> bool:
    """Whether `node` is a `with` of the program's own context manager, of which nothing is left."""
    calls = node.code.calls
    binders = index.binders.get(index.resolve(node, dotted(calls[0].func)), []) if len(calls) == 1 else []
    return len(binders) == 1 and [inner.code.text for inner in binders[0].body] == ["yield"]


def keep_test(index: Index, node: Node, test: ast.expr) -> Program:
    return edited(index.program, {node.id: [node.retext(node.code.source(test))]})


def early_exits(index: Index) -> list[Node]:
    """The conditions that do nothing but leave, which most runs never meet."""
    exits = (ast.Return, ast.Raise, ast.Continue)
    found = [n for n in index.nodes if n.code.kind == "if" and n.body and not n.clauses]
    return [n for n in found if isinstance(n.body[-1].code.tree, exits) and not any(i.role for i in n.walk())]


def invert_conditions(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        tree, kinds = node.code.tree, [clause.code.kind for clause in node.clauses]
        if isinstance(tree, ast.If) and not node.body and kinds == ["else"] and not node.role & Role.ANCHORED:
            yield Change(("invert", node.id), partial(invert, index, node, tree.test))


def invert(index: Index, node: Node, test: ast.expr) -> Program:
    """Turn an `if` that has only an `else` block into one with the opposite test."""
    source = node.code.source
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        text = source(test.operand)
    elif isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in OPPOSITES:
        left, right = (node.code.fitted(side, source(side)) for side in (test.left, test.comparators[0]))
        text = f"{left} {OPPOSITES[type(test.ops[0])]} {right}"
    else:
        text = f"not ({source(test)})" if isinstance(test, (ast.BoolOp, ast.IfExp)) else f"not {source(test)}"
    inverted = replace(node.retext(f"if {text}:"), body=node.clauses[0].body, clauses=())
    return edited(index.program, {node.id: [inverted]})


def replace_raises(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        if node.code.kind == "try" and [clause.code.kind for clause in node.clauses] == ["except"]:
            yield Change(("raise", node.id), partial(replace_raise, index, node, node.clauses[0]))


def replace_raise(index: Index, node: Node, handler: Node) -> Program:
    """Put a handler that ends in a jump in the place of the only `raise` of the program's own exception."""
    variable = index.resolve(handler, dotted(getattr(handler.code.tree, "type", None)))
    require([binder.code.kind for binder in index.binders.get(variable, ())] == ["class"])
    thrower, *others = index.readers[variable]
    require(others == [handler] and isinstance(thrower.code.tree, ast.Raise) and thrower in node.own())
    require(
        all(outer.code.kind == "if" for outer in takewhile(lambda n: n is not node, index.enclosing(thrower)))
    )
    require(handler.body and isinstance(handler.body[-1].code.tree, JUMPS))
    require(not any(index.readers.get(name) for name in index.writes[handler]))
    require(not any(n.role & ~Role.FEEDS for n in (node, handler, thrower)))
    return edited(index.program, {node.id: node.body, thrower.id: handler.body})


def only_gives_up(index: Index, node: Node) -> bool:
    """Whether `node` is a `try` whose handlers end the way to the failure, so that they supply it nothing."""
    on_the_way = any(other.role & Role.STACK for other in walk(index.siblings(node)))
    endings = (ast.Raise, ast.Return) if on_the_way and not index.in_loop(node) else (ast.Raise,)
    handlers = [c for c in node.clauses if c.code.kind == "except"]
    gives_up = all(c.body and isinstance(c.body[-1].code.tree, endings) for c in handlers)
    return node.code.kind == "try" and gives_up and not node.role & Role.DECIDES


def known_truth(test: ast.expr) -> bool | None:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = known_truth(test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        first = known_truth(test.values[0])
        return first if first is isinstance(test.op, ast.Or) else None
    if isinstance(test, ast.Compare) and [type(op) for op in test.ops] in ([ast.Is], [ast.IsNot]):
        values = [side.value for side in (test.left, *test.comparators) if isinstance(side, ast.Constant)]
        if len(values) == 2 and None in values:
            return (values[0] is values[1]) == isinstance(test.ops[0], ast.Is)
    return bool(test.value) if isinstance(test, ast.Constant) else None


def unwrap_likely(index: Index, failure: Failure) -> Iterator[Change]:
    """The branches and `try` blocks that the failing stack is known to have entered."""
    for node in index.nodes:
        if only_gives_up(index, node):
            yield Change(("branch", node.id, True), partial(unwrap_if, index, node, True))
        elif node.code.kind in ("if", "try") and not node.role & (Role.DECIDES | Role.STACK):
            entered = any(inner.role & Role.STACK for inner in walk(node.body))
            # In a loop, earlier rounds may have gone another way.
            if entered and ((node.code.kind == "try" and not node.role) or not index.in_loop(node)):
                yield Change(("branch", node.id, True), partial(unwrap_if, index, node, True))
        elif node.code.kind == "with" and not node.role and enters_as_itself(index, node):
            # The block was never left, so that only entering it can matter.
            entered = any(inner.role & Role.STACK for inner in walk(node.body))
            if entered and not index.in_loop(node):
                yield Change(("with", node.id), partial(unwrap_with, index, node))


def enters_as_itself(index: Index, node: Node) -> bool:
    """Whether `node` is a `with` of one of the program's classes, whose `__enter__` only returns `self`."""
    calls = node.code.calls
    binders = index.binders.get(index.resolve(node, dotted(calls[0].func)), []) if calls else []
    methods = [member for owner in binders for member in owner.body if member.code.name == "__enter__"]
    return bool(node.code.writes) and [n.code.text for m in methods for n in m.body] == ["return self"]


def unwrap_unused(index: Index, failure: Failure) -> Iterator[Change]:
    """The `with` blocks whose variable is no longer read."""
    for node in index.nodes:
        if node.code.kind == "with" and node.code.writes and not node.role:
            unread = not any(index.readers.get(variable) for variable in index.writes[node])
            if unread and not (failure.concurrent and holds_lock(index, node)):
                yield Change(("with", node.id), partial(unwrap_with, index, node))


def items_of(index: Index, node: Node) -> list[str]:
    """The text of each item that a `for` loop goes through, where that is known."""
    items = getattr(node.code.tree, "iter", None)
    if not isinstance(items, ast.expr) or node.code.kind != "for":
        return []
    try:
        if isinstance(items, (ast.List, ast.Tuple)):
            require(not any(isinstance(item, ast.Starred) for item in items.elts))
            return [node.code.source(item) for item in items.elts]
        value = value_of(index, node, items)
        # The order of a set is not the same in every run.
        require(not isinstance(value, set))
        return [written(item) for item in islice(value, MOST_ITEMS)]
    except (Unfit, TypeError, ValueError, csv.Error):
        return []


def unwrap(index: Index, failure: Failure) -> Iterator[Change]:
    # A loop often needs several rounds only to meet a condition, so conditions go first.
    for node in sorted(index.nodes, key=lambda node: node.code.kind == "for"):
        kind = node.code.kind
        if node.role & (Role.GUARDED | Role.STACK) and not only_gives_up(index, node):
            continue
        # A block that only leaves would cut off all that follows it.
        leaves = kind == "if" and node.body and isinstance(node.body[-1].code.tree, (*JUMPS, ast.Raise))
        if kind in ("if", "try", "while") and node.body and (not leaves or any(n.role for n in node.walk())):
            yield Change(("branch", node.id, True), partial(unwrap_if, index, node, True))
        if kind == "if" and node.clauses:
            yield Change(("branch", node.id, False), partial(unwrap_if, index, node, False))
        elif kind == "with" and not (failure.concurrent and holds_lock(index, node)):
            yield Change(("with", node.id), partial(unwrap_with, index, node))
        elif kind == "for":
            counts = "range" in node.code.reads
            for number in range(1 if counts else min(len(items_of(index, node)) or 1, MOST_ITEMS)):
                yield Change(("item", node.id, number), partial(unwrap_for, index, node, number))
        elif kind == "match":
            for case in node.body:
                yield Change(("case", case.id), partial(replace_by, index, node, case.body))


def without_jumps(node: Node) -> Body:
    """The body of a loop that is to run once. Any other jump in it is refused by the compiler."""
    body = node.body
    ends = body and isinstance(body[-1].code.tree, (ast.Break, ast.Continue))
    return body[:-1] if ends and node.code.kind in ("for", "while") else body


def unwrap_if(index: Index, node: Node, taken: bool) -> Program:
    if taken:
        later = [c for c in node.clauses if node.code.kind == "try" and c.code.kind != "except"]
        return replace_by(index, node, without_jumps(node) + tuple(n for c in later for n in c.body))
    if not node.clauses or node.clauses[0].code.kind == "else":
        return replace_by(index, node, node.clauses[0].body if node.clauses else ())
    first = node.clauses[0]
    promoted = replace(first.retext(first.code.text[len("el") :]), clauses=node.clauses[1:])
    require(not node.role & Role.ANCHORED and not any(inner.role for inner in walk(node.body)))
    return edited(index.program, {node.id: [promoted]})


def binding(node: Node, target: ast.expr, value: str) -> Node:
    start, end = node.code.span(target)
    return node.derive(f"{node.code.text[start:end]} = {value}")


def unwrap_with(index: Index, node: Node) -> Program:
    head = []
    for item in getattr(node.code.tree, "items", ()):
        if item.optional_vars and any(index.readers.get(variable) for variable in index.writes[node]):
            # Entering these gives something other than the object itself.
            require(not any(word in node.code.text for word in ("TemporaryDirectory", "closing", "patch")))
            head.append(binding(node, item.optional_vars, node.code.source(item.context_expr)))
    return replace_by(index, node, (*head, *node.body))


def unwrap_for(index: Index, node: Node, number: int) -> Program:
    tree, code = node.code.tree, node.code
    if not isinstance(tree, ast.For):
        raise Unfit
    body, items = without_jumps(node), tree.iter
    if not any(index.readers.get(variable) for variable in index.writes[node]):
        require(number == 0)
        return replace_by(index, node, body)
    known = items_of(index, node)
    if known:
        value = known[number]
    elif isinstance(items, ast.Call) and dotted(items.func) == "range":
        value = code.source(items.args[0]) if len(items.args) > 1 else "0"
    else:
        # `next(iter(items))` is no shorter than the loop, so only a list is worth indexing.
        binders = index.binders.get(index.resolve(node, dotted(items)), [])
        found = assignment(binders[0].code) if len(binders) == 1 else None
        require(found and (isinstance(found[1], (ast.List, ast.ListComp)) or is_constant(found[1])))
        value = f"{dotted(items)}[0]"
    return replace_by(index, node, (binding(node, tree.target, value), *body))
