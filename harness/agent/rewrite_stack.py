"""Shortens the way to the failure, going by the calls that the failing stack is known to have made."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rewrite_code import Unfit, callee, code_of, require
from rewrite_guards import Failure
from rewrite_names import Index, Variable
from rewrite_statements import keep_only
from rewrite_tree import Change, Node, Program, Role, edited


def straighten(index: Index) -> Index:
    """Make each frame do nothing but call the next one by name."""
    for step in (drop_wrappers, call_directly, keep_calls):
        with contextlib.suppress(Unfit):
            index = Index(step(index))
    return index


def shorten_stack(index: Index, failure: Failure) -> Iterator[Change]:
    yield Change("wrappers", partial(drop_wrappers, index))
    yield Change("dispatch", partial(call_directly, index))


def entered_functions(index: Index) -> set[Node]:
    scopes = (index.scope[node] for node in index.nodes if node.role & Role.STACK)
    return {scope for scope in scopes if isinstance(scope, Node) and scope.code.kind == "def"}


def undecorated(function: Node) -> Node:
    require(not function.role)
    header = function.code.tree
    assert isinstance(header, ast.stmt)
    text = "\n".join(function.code.text.split("\n")[header.lineno - 1 :])
    return replace(function, code=code_of(text), origins=function.origins[header.lineno - 1 :])


def drop_wrappers(index: Index) -> Program:
    """Take off the decorators through whose wrappers the failing stack has passed."""
    entered = entered_functions(index)
    outer = {other.code.name for function in entered for other in index.ancestors(function)}
    bare = []
    for function in entered:
        decorators = [getattr(d, "func", d) for d in getattr(function.code.tree, "decorator_list", ())]
        if decorators and all(getattr(decorator, "id", None) in outer for decorator in decorators):
            bare.append(undecorated(function))
    require(bare)
    return edited(index.program, {function.id: [function] for function in bare})


def call_directly(index: Index) -> Program:
    """Name the function that a frame reached through a table, a callback or a command-line option."""
    frames = [node for node in index.nodes if node.role & Role.STACK and not node.role & Role.FAILS]
    entered = entered_functions(index)
    names = {function.code.name for function in entered}
    called = {callee(call) for node in frames for call in node.code.calls}
    unnamed = [function for function in entered if function.code.name not in called]
    indirect = [node for node in frames if names.isdisjoint(map(callee, node.code.calls))]
    require(len(unnamed) == 1 == len(indirect))
    function, site = unnamed[0], indirect[0]
    require(site.role == Role.STACK and index.resolve(site, function.code.name) == index.variable(function))
    count = len(function.code.parameters)
    calls = [call for call in site.code.calls if len(call.args) + len(call.keywords) == count]
    require(calls)
    direct = site.edit([(calls[0].func, function.code.name)])
    return edited(index.program, {site.id: [direct], function.id: [undecorated(function)]})


def keep_calls(index: Index) -> Program:
    """Reduce each outer statement of the failing stack to the call that never returned."""
    frames = [node for node in index.nodes if node.role & Role.STACK]
    entered = {outer.code.name for node in frames for outer in index.ancestors(node)} - {""}
    for frame in frames:
        node = index.by_id[frame.id]
        calls = [call for call in node.code.calls if callee(call) in entered]
        if len(calls) == 1 and node.role == Role.STACK and not node.code.is_header:
            # A generator or a coroutine runs only when something consumes it.
            definitions = (n for n in index.nodes if n.code.name == callee(calls[0]))
            lazy = any(
                d.code.text.startswith("async") or any(n.code.yields for n in d.own()) for d in definitions
            )
            consumed = isinstance(node.code.parents[calls[0]], ast.Await)
            unread = not any(is_read_earlier(index, node, variable) for variable in index.writes[node])
            if (consumed or not lazy) and unread:
                with contextlib.suppress(Unfit):
                    index = Index(keep_only(index, node, calls[0]))
    return index.program


def is_read_earlier(index: Index, node: Node, variable: Variable) -> bool:
    readers = index.readers.get(variable, ())
    return any(
        index.position[r] <= index.position[node] or index.scope[r] is not index.scope[node] for r in readers
    )
