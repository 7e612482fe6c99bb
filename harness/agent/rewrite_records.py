"""Replaces a class that only wraps one value by that value."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from rewrite_code import Unfit, dotted, require
from rewrite_functions import decorators, match_arguments
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_parameters import calls_of, fields
from rewrite_tree import Change, Edits, Node, Program, Role, edited
from rewrite_variables import substitute


def unwrap_records(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        if node.code.kind == "class" and len(node.body) == 1:
            yield Change(("record", node.id), partial(unwrap_record, index, node))


def unwrap_record(index: Index, owner: Node) -> Program:
    require(not index.reflects and not any(node.role & (Role.ANCHORED | Role.STACK) for node in owner.walk()))
    store = owner.body[0] if fields(index, owner) else only_store(index, owner)
    name = next(name for scope, name in index.writes[store] if scope is None)
    # An attribute that is assigned again is shared through the object, which a plain value cannot be.
    require(index.binders[None, name] == [store])
    pairs: dict[Node, list[tuple[ast.expr, str]]] = {}
    for site, call in calls_of(index, owner):
        pairs.setdefault(site, []).append((call, wrapped(index, owner, store, site, call)))
    makers = set(pairs)
    for reader, place in index.uses((None, name)):
        assert isinstance(place, ast.Attribute)
        require(reader not in makers and name not in reader.code.source(place.value).split("."))
        pairs.setdefault(reader, []).append((place, reader.code.source(place.value)))
    edits: Edits = {node.id: [node.edit(found)] for node, found in pairs.items()}
    return edited(index.program, {**edits, owner.id: ()})


def only_store(index: Index, owner: Node) -> Node:
    """The `self.name = value` that is all of a plain class's `__init__`."""
    method = owner.body[0]
    require(not getattr(owner.code.tree, "bases", ()) and not decorators(index, owner))
    require(method.code.name == "__init__" and len(method.body) == 1)
    targets: list[ast.expr] = getattr(method.body[0].code.tree, "targets", [])
    require(len(targets) == 1 and dotted(getattr(targets[0], "value", None)) == "self")
    require(isinstance(targets[0], ast.Attribute))
    return method.body[0]


def wrapped(index: Index, owner: Node, store: Node, site: Node, call: ast.Call) -> str:
    """The value that the instance which `call` makes would hold."""
    method = owner.body[0]
    parameters = list(store.code.writes) if store is method else method.code.parameters[1:]
    given = {name: site.code.source(value) for name, value in match_arguments(call, parameters, []).items()}
    require(len(given) == len(parameters) <= 1)
    if store is method:
        return given[parameters[0]]
    names = [name.id for name in store.code.names]
    require(names.count("self") == 1 and all(names.count(name) == 1 for name in parameters))
    free = store.code.reads - {"self", *parameters}
    require(all(index.resolve(site, name) == index.resolve(store, name) for name in free))
    require(free.isdisjoint(site.code.inner))
    edits = substitute(index, [store], {(method, name): text for name, text in given.items()})
    code = edits.get(store.id, [store])[0].code
    if not isinstance(code.tree, ast.Assign):
        raise Unfit
    return code.source(code.tree.value)
