"""Simplifies the way in which a thread is given its work."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from rewrite_code import Unfit, bracket, is_constant, require, statement_call
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_parameters import calls_of
from rewrite_tree import Change, Node, Program, Role, edited
from rewrite_variables import LONGEST_REPEATED, fresh, substitute, taken_names


def simplify_threads(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        bases: list[ast.expr] = getattr(node.code.tree, "bases", [])
        if [index.full_name(node, base) for base in bases] == ["threading.Thread"]:
            yield Change(("thread", node.id), partial(replace_subclass, index, node, bases[0]))
        for call in node.code.calls:
            options = {keyword.arg: keyword.value for keyword in call.keywords}
            target, given = options.get("target"), options.get("args")
            if isinstance(target, ast.Name) and isinstance(given, ast.Tuple):
                for function in index.binders.get(index.resolve(node, target.id), ()):
                    for name in function.code.parameters:
                        change = partial(drop_argument, index, function, name, node, given)
                        yield Change(("argument", function.id, name), change)


def replace_subclass(index: Index, owner: Node, base: ast.expr) -> Program:
    """Turn a subclass of `Thread` that has no state left into a function and a plain thread."""
    methods = {member.code.name: member for member in owner.body}
    run, starter = methods.pop("run", None), methods.pop("__init__", None)
    if not run or methods or len(run.code.parameters) != 1:
        raise Unfit
    require(not index.readers.get((run, run.code.parameters[0])) and not index.readers.get((None, "run")))
    name = fresh(taken_names(index, index.scope[owner]), "run")
    (site, call), *others = calls_of(index, owner)
    require(not others and not (site.role | run.role | owner.role) & Role.FIXED)
    source, options = site, call
    if starter:
        inner = statement_call(starter.body[0].code) if len(starter.body) == 1 else None
        if not inner or not starter.body[0].code.text.startswith("super().__init__("):
            raise Unfit
        source, options = starter.body[0], inner
        require(len(starter.code.parameters) == 1)
        require(all(index.resolve(site, n) == index.resolve(source, n) for n in source.code.reads))
    require(not options.args)
    arguments = [f"target={name}", *(text for _, text in source.code.arguments(options))]
    made = site.edit([(call, bracket(owner.code.source(base) + "(", arguments, ")"))])
    return edited(index.program, {owner.id: [run.retext(f"def {name}():")], site.id: [made]})


def drop_argument(index: Index, function: Node, name: str, site: Node, given: ast.Tuple) -> Program:
    """Drop a parameter of a thread's function that is never read, or is always the same variable."""
    require(len(index.uses(index.variable(function))) == 1 == len(index.binders[function, name]))
    parameters = function.code.parameters
    require(len(given.elts) == len(parameters) and not site.role & Role.FIXED)
    value, readers = given.elts[parameters.index(name)], index.readers.get((function, name), [])
    text = site.code.source(value)
    require(isinstance(value, ast.Name) or (is_constant(value) and len(text) <= LONGEST_REPEATED))
    if readers and isinstance(value, ast.Name):
        variable = index.resolve(site, text)
        binders = index.binders.get(variable, [])
        require(len(binders) == 1 and not binders[0].body and not index.in_loop(binders[0]))
        require(index.resolve(function, text) == variable)
    rest = [site.code.source(item) for item in given.elts if item is not value]
    edits = substitute(index, readers, {(function, name): text})
    edits[site.id] = [site.edit([(given, "(" + ", ".join(rest) + "," * (len(rest) == 1) + ")")])]
    return edited(index.program, {**edits, function.id: [function.retext(function.code.signature(name))]})
