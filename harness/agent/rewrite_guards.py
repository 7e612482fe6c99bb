"""Keeps a cut from making a bug of its own.

A check fails just as well when the work that it checks is gone, and a program races just
as well without its locks. A wait hangs just as well when whatever would end it is gone.
Such a repro would go on failing after the real bug is fixed.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from rewrite_code import callee, dotted, statement_call
from rewrite_names import MAIN_TEST, Index
from rewrite_slice import JUMPS, SIGNALS, SYNCHRONISES, WAITS, Slice, after_failure, is_noise
from rewrite_tree import Node, Program, Role, edited

STOPS = re.compile(r"(sys\.)?exit|quit|os\.(_exit|abort|kill)|signal\.raise_signal|.*\.(fail|assert\w+)")
# Errors that the lack of a deleted statement causes just as well as the bug does.
WANT_OF_DATA = re.compile(
    r"(.*\.)?((Key|Index|Lookup|Attribute|Name|UnboundLocal|FileNotFound|ZeroDivision|Statistics|EOF)Error"
    r"|Stop(Async)?Iteration|Empty)"
)
LOCK_LIKE = re.compile(r"lock|mutex|sem|cond|guard|\b_?(cv|mu)\b", re.IGNORECASE)
LOCK_TYPES = {"Lock", "RLock", "Condition", "Semaphore", "BoundedSemaphore", "allocate_lock"}
# Leaving the `with` block of one of these waits for its workers.
POOL_LIKE = re.compile(r"Executor|Pool|TaskGroup")


@dataclass(frozen=True)
class Failure:
    """What the caller knows about how the program fails."""

    exception: str
    check_is_guarded: bool
    concurrent: bool
    hangs: bool
    argv: tuple[str, ...]
    # Every word of the program as it was written.
    words: frozenset[str]


def stops(index: Index, node: Node) -> bool:
    call = statement_call(node.code)
    return call is not None and bool(STOPS.fullmatch(index.full_name(node, call.func)))


def is_check(index: Index, node: Node) -> bool:
    return isinstance(node.code.tree, (ast.Assert, ast.Raise)) or stops(index, node)


def deciders(index: Index, node: Node) -> Iterator[Node]:
    """The conditions, loops, handlers and earlier jumps that decide whether `node` is reached."""
    path = [node, *index.enclosing(node)]
    for inner, outer in zip(path, path[1:]):
        kind = outer.code.kind
        transparent = kind == "with" or (kind == "try" and inner in outer.body)
        if not transparent and not MAIN_TEST.fullmatch(outer.code.text):
            yield outer
    for inner in path:
        siblings = index.siblings(inner)
        for earlier in siblings[: siblings.index(inner)]:
            if earlier.code.kind in ("elif", "except", "case"):
                yield earlier
            for jump in () if earlier.code.name else (earlier, *earlier.own()):
                if isinstance(jump.code.tree, JUMPS) or stops(index, jump):
                    yield jump
                    yield from (outer for outer in index.enclosing(jump) if outer not in path)


def with_role(program: Program, nodes: Iterable[Node], role: Role) -> Program:
    return edited(program, {node.id: [replace(node, role=node.role | role)] for node in nodes})


def protect(program: Program, failure: Failure) -> Program:
    """Mark the statements that the failing statement's meaning depends on."""
    index = Index(program)
    checks = any(node.role & Role.FAILS and is_check(index, node) for node in index.nodes)
    if checks:
        found = [d for node in index.nodes if node.role & Role.STACK for d in deciders(index, node)]
        found += [node for node in index.nodes if node.role & Role.FAILS]
        # A check that runs before the threads have finished fails without any race.
        for node in waits(index) if failure.concurrent else ():
            found += [
                node,
                *(outer for outer in index.enclosing(node) if outer.code.kind in ("for", "while")),
            ]
        index = Index(with_role(index.program, found, Role.DECIDES))
    if failure.check_is_guarded or not (checks or failure.hangs or WANT_OF_DATA.fullmatch(failure.exception)):
        return index.program
    roots = [node for node in index.nodes if node.role & (Role.FAILS | Role.DECIDES)]
    if failure.concurrent:
        roots += waits(index)
    skipped = after_failure(index) | {node for node in index.nodes if is_noise(index, node)}
    # Threads wait for each other's signals, so only what leads to a signal or a wait can end their hang.
    blocked = failure.hangs and failure.concurrent and not any(n.code.kind == "while" for n in roots)
    if blocked:
        acts = [n for n in index.nodes if signals(n) or synchronises(n) or holds_lock(index, n)]
        acts += [n for n in index.nodes if isinstance(n.code.tree, ast.Raise)]
        roots += [n for act in acts if act not in skipped for n in (act, *deciders(index, act))]
    feeding = Slice(index, roots, wide=not blocked, skipped=skipped).nodes
    return with_role(index.program, (node for node in feeding if not node.code.is_import), Role.FEEDS)


def waits(index: Index) -> list[Node]:
    """The statements before the failing one that wait for other threads."""
    late = after_failure(index)
    return [n for n in index.nodes if n not in late and any(map(is_wait, n.code.calls))]


def is_wait(call: ast.Call) -> bool:
    if callee(call) == "join" and call.args:
        # Strings and paths are joined too, but never with a number.
        return isinstance(getattr(call.args[0], "value", None), (int, float))
    return callee(call) in WAITS


def signals(node: Node) -> bool:
    # The builtin `set` is not the method of an event.
    return any(callee(call) in SIGNALS and dotted(call.func) != "set" for call in node.code.calls)


def synchronises(node: Node) -> bool:
    return any(callee(call) in SYNCHRONISES for call in node.code.calls)


def holds_lock(index: Index, node: Node) -> bool:
    """Whether `node` is a `with` that takes a lock or waits for workers."""
    if node.code.kind != "with":
        return False
    if LOCK_LIKE.search(node.code.text) or POOL_LIKE.search(node.code.text):
        return True
    binders = (b for variable in index.reads[node] for b in index.binders.get(variable, ()))
    inner = (n for binder in binders for n in binder.walk())
    named = all(not isinstance(item.context_expr, ast.Call) for item in getattr(node.code.tree, "items", ()))
    return named or any(
        synchronises(n) or n.code.kind == "with" or any(callee(c) in LOCK_TYPES for c in n.code.calls)
        for n in inner
    )


def is_bystander(index: Index, node: Node, failure: Failure) -> bool:
    """Whether `node` is on the stack only because its thread was waiting for the one that failed."""
    return node.role == Role.STACK and not failure.exception and any(map(is_wait, node.code.calls))


def orders_threads(index: Index, node: Node, gone: set[Node]) -> bool:
    """Whether the statements that remain could race or block for want of `node`."""
    if synchronises(node):
        return True
    if not signals(node) and not any(map(is_wait, node.code.calls)):
        return False
    path = [node, *index.enclosing(node)]
    later = (n for inner in path for n in index.siblings(inner)[index.siblings(inner).index(inner) + 1 :])
    is_last = not isinstance(index.scope[node], Node) and gone.issuperset(later)
    if is_last and not signals(node):
        return False
    # It may go together with every other mention of what it acts on.
    loops = (outer for outer in path if outer is node or outer.code.kind == "for")
    subjects = {
        v
        for n in loops
        for v in index.reads[n]
        if any(not b.code.is_import for b in index.binders.get(v, ()))
    }
    return not all(gone.issuperset(index.readers[v]) for v in subjects)


def gives_value(index: Index, node: Node) -> bool:
    """Whether `node` is the last `return` or the only `yield` of a function whose result is used."""
    function = index.scope[node]
    if not isinstance(function, Node) or function.code.kind != "def":
        return False
    if node.code.yields:
        return sum(other.code.yields for other in function.own()) == 1
    if node is not function.body[-1] or not isinstance(node.code.tree, ast.Return):
        return False
    callers = index.readers.get(index.variable(function), ())
    calls = (statement_call(caller.code) for caller in callers)
    return any(not call or callee(call) != function.code.name for call in calls)


def deletable(index: Index, wanted: list[Node], failure: Failure, *, attributes: bool = True) -> list[Node]:
    """The parts of `wanted` that can go, given the roles and what the remaining statements read.

    With `attributes`, the last binder of an attribute stays while one of that name is read.
    """
    gone = {inner for node in wanted for inner in node.walk()}
    work = [node for node in index.nodes if node not in gone]

    def restore(node: Node) -> None:
        for outer in (node, *index.ancestors(node)):
            # A definition that must stay is kept whole, since its body is cut on its own later.
            back = list(outer.walk()) if outer.code.name and outer in gone else [outer]
            work.extend(gone.intersection(back))
            gone.difference_update(back)

    for node in index.nodes:
        if node in gone and node.role and not is_bystander(index, node, failure):
            restore(node)
    for node in index.nodes:
        if node in gone and index.scope[node] not in gone:
            orders = failure.concurrent and orders_threads(index, node, gone)
            if orders or (attributes and gives_value(index, node)):
                restore(node)
    while work:
        node = work.pop()
        for variable in index.reads[node]:
            binders = [b for b in index.binders.get(variable, ()) if b is not node]
            binders = [b for b in binders if not isinstance(b.code.tree, (ast.AugAssign, ast.Delete))]
            if variable[0] == index.scope[node]:
                binders = [b for b in binders if index.position[b] < index.position[node]] or binders
            if binders and (attributes or variable[0] is not None) and gone.issuperset(binders):
                restore(binders[0])
        # A foreign function that has lost its types crashes by itself, on a truncated pointer.
        for variable in index.reads[node]:
            for prototype in index.prototypes.get(variable, ()):
                restore(prototype)
        for name in node.code.writes:
            declaration = index.declared.get((index.scope[node], name))
            if declaration:
                restore(declaration)
        importers = index.importers.get(index.file[node])
        if importers and node.role & (Role.ANCHORED | Role.STACK) and gone.issuperset(importers):
            restore(importers[0])
    return [node for node in index.nodes if node in gone and index.parent[node] not in gone]
