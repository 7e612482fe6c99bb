"""Drops the parameters of functions, and the fields of records, that do no work."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from outline_effects import FUNCTIONS
from rewrite_code import callee, defaults, expression, is_constant, require
from rewrite_expressions import METHODS
from rewrite_functions import COMMON_METHODS, call_at, decorators, match_arguments
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_tree import Change, Edits, Node, Program, Role, edited
from rewrite_variables import LONGEST_REPEATED, substitute


def fields(index: Index, owner: Node) -> list[Node]:
    """The fields of a dataclass or a named tuple that has no other base."""
    bases = [index.full_name(owner, base) for base in getattr(owner.code.tree, "bases", ())]
    record = (decorators(index, owner), bases) in (
        (["dataclasses.dataclass"], []),
        ([], ["typing.NamedTuple"]),
    )
    return [m for m in owner.body if record and isinstance(m.code.tree, ast.AnnAssign)]


def drop_parameters(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        for name in node.code.parameters[index.in_class(node) :]:
            if len(index.binders[node, name]) == 1:
                yield Change(("parameter", node.id, name), partial(drop_parameter, index, node, name))
        if node.code.kind == "class":
            for member in fields(index, node):
                if not any(index.readers.get(variable) for variable in index.writes[member]):
                    yield Change(("field", member.id), partial(drop_field, index, node, member))


def calls_of(index: Index, definition: Node) -> list[tuple[Node, ast.Call]]:
    """Every use of `definition`, provided that each is a call in its own file."""
    variable = index.variable(definition)
    require(len(index.binders[variable]) == 1 and not index.is_exported(definition))
    calls = [(site, call_at(site, use)) for site, use in index.uses(variable)]
    require(calls)
    return calls


def without_argument(
    calls: list[tuple[Node, ast.Call]], name: str, positional: list[str], named: list[str]
) -> tuple[Edits, list[tuple[Node, ast.expr | None]]]:
    """Edits that take one argument out of each call, and the arguments that they take out."""
    pairs: dict[Node, list[tuple[ast.expr, str]]] = {}
    values = []
    for site, call in calls:
        value = match_arguments(call, positional, named).get(name)
        values.append((site, value))
        if value:
            inner = (n for n in ast.walk(value) if isinstance(n, ast.Call))
            require(not site.role & Role.FIXED and all(callee(n) in METHODS for n in inner))
            require(not any(outer is other for _, other in calls for outer in site.code.above(call)))
            dropped = (value, site.code.parents[value])
            pairs.setdefault(site, []).append((call, site.code.call_without(call, dropped)))
    return {site.id: [site.edit(found)] for site, found in pairs.items()}, values


def drop_parameter(index: Index, function: Node, name: str) -> Program:
    """Drop a parameter that is never read, or that is the same constant or global in every call."""
    tree, owner = function.code.tree, index.scope[function]
    assert isinstance(tree, FUNCTIONS)
    require(not tree.decorator_list and not tree.args.vararg and not tree.args.kwarg)
    require(function.code.name not in COMMON_METHODS - {"__init__"} or not index.in_class(function))
    spare = not index.readers.get((function, name)) and name == function.code.parameters[-1]
    if spare and name in defaults(tree.args) and not index.is_exported(function):
        # The function may be handed to a thread or a callback, which seldom passes an optional argument.
        uses = index.uses(index.variable(function))
        if any(getattr(site.code.parents[use], "func", None) is not use for site, use in uses):
            return edited(index.program, {function.id: [function.retext(function.code.signature(name))]})
    calls = calls_of(
        index, owner if function.code.name == "__init__" and isinstance(owner, Node) else function
    )
    positional = [a.arg for a in tree.args.posonlyargs + tree.args.args][index.in_class(function) :]
    edits, given = without_argument(calls, name, positional, [a.arg for a in tree.args.kwonlyargs])
    readers = index.readers.get((function, name), [])
    if readers:
        default = defaults(tree.args).get(name)
        sources = [(site, value) if value else (function, default) for site, value in given]
        texts = {node.code.source(value) if value else "" for node, value in sources}
        text = texts.pop()
        require(text and not texts and edits.keys().isdisjoint(reader.id for reader in readers))
        if isinstance(expression(text), ast.Name):
            variable = (index.file[function], text)
            require(not any(map(index.in_loop, index.binders.get(variable, ()))))
            require(all(index.resolve(node, text) == variable for node, _ in [*sources, (function, None)]))
            require(len(index.binders.get(variable, ())) <= 1 and text not in index.locals[function] - {name})
        else:
            require(is_constant(expression(text)) and len(text) <= LONGEST_REPEATED)
        edits.update(substitute(index, readers, {(function, name): text}))
    return edited(index.program, {**edits, function.id: [function.retext(function.code.signature(name))]})


def drop_field(index: Index, owner: Node, member: Node) -> Program:
    # The fields of a tuple may be read by position.
    require(not member.role & Role.FIXED and (decorators(index, owner) or not member.role))
    names = [min(field.code.writes) for field in fields(index, owner)]
    edits, _ = without_argument(calls_of(index, owner), min(member.code.writes), names, [])
    return edited(index.program, {**edits, member.id: ()})
