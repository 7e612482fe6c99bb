"""Replaces a command-line parser by the values that it gives.

The declarations are replayed on a real parser. Only literals are evaluated: any other
default, and any conversion but the built-in ones, is carried through as source text.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from rewrite_code import Unfit, assignment, bracket, callee, dotted, require, statement_call
from rewrite_expressions import written
from rewrite_guards import Failure
from rewrite_names import Index, Variable
from rewrite_tree import Change, Edits, Node, Program, Role, edited

DECLARATIONS = {
    *("add_argument", "add_argument_group", "add_mutually_exclusive_group"),
    *("add_subparsers", "add_parser", "set_defaults"),
}
# Options that change only the help, or which command lines are refused.
IGNORED = {
    "help",
    "description",
    "epilog",
    "prog",
    "usage",
    "metavar",
    "choices",
    "formatter_class",
    "version",
}
CONVERSIONS = {"int": int, "float": float, "str": str}


class Source:
    """An expression that is left for the program to evaluate."""

    def __init__(self, text: str) -> None:
        self.text = text


def source_of(value: object) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(source_of, value)) + "]"
    return value.text if isinstance(value, Source) else written(value)


def evaluate(node: Node, value: ast.expr, option: str | None = None) -> object:
    text = node.code.source(value)
    if option == "type":
        function = text if dotted(value) or isinstance(value, ast.Call) else f"({text})"
        return CONVERSIONS.get(text, lambda word: Source(f"{function}({written(word)})"))
    if option == "action" and text.endswith("BooleanOptionalAction"):
        return getattr(argparse, "BooleanOptionalAction", None)
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        require("SUPPRESS" not in text)
        return Source(text)


def replace_parsers(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        for call in node.code.calls:
            if callee(call) == "parse_args" and isinstance(call.func, ast.Attribute):
                yield Change(("parser", node.id), partial(replace_parser, index, node, call, failure.argv))


def replace_parser(index: Index, site: Node, parse: ast.Call, argv: tuple[str, ...]) -> Program:
    assert isinstance(parse.func, ast.Attribute)
    require(not site.role & Role.ANCHORED and not parse.keywords)
    words = evaluate(site, parse.args[0]) if parse.args else None
    if isinstance(words, Source):
        require("argv" in words.text or dotted(parse.args[0]))
    try:
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            objects, edits, constructor = declare(index, site)
            parser = objects[index.resolve(site, dotted(parse.func.value))]
            values = vars(parser.parse_args(words if isinstance(words, list) else list(argv)))
    except (Exception, SystemExit) as error:
        # Declarations that are not literal can upset the parser in any way.
        raise Unfit from error
    require(all(r is site or r.id in edits for variable in objects for r in index.readers.get(variable, ())))
    read = [f"{name}={source_of(value)}" for name, value in values.items() if index.readers.get((None, name))]
    edits[site.id] = [site.edit([(parse, bracket(constructor + "(", read, ")"))])]
    if "." not in constructor:
        edits[site.id] = [site.derive("from argparse import Namespace"), *edits[site.id]]
    return edited(index.program, edits)


def declare(index: Index, site: Node) -> tuple[dict[Variable, Any], Edits, str]:
    """The parser objects by variable, edits that delete their declarations, and how to spell `Namespace`."""
    objects: dict[Variable, Any] = {}
    edits: Edits = {}
    constructor = ""
    for node in index.siblings(site):
        found = assignment(node.code)
        call = found[1] if found else statement_call(node.code)
        if not isinstance(call, ast.Call):
            continue
        owner = index.resolve(node, dotted(getattr(call.func, "value", None)))
        if index.full_name(node, call.func) == "argparse.ArgumentParser":
            function = argparse.ArgumentParser
            constructor = dotted(call.func).replace("ArgumentParser", "Namespace")
        elif owner in objects and callee(call) in DECLARATIONS:
            function = getattr(objects[owner], callee(call))
        else:
            continue
        require(not node.role & (Role.ANCHORED | Role.STACK))
        ignored = () if callee(call) == "set_defaults" else IGNORED
        keywords = [k for k in call.keywords if k.arg not in ignored]
        options: dict[str, Any] = {k.arg or "": evaluate(node, k.value, k.arg) for k in keywords}
        require("fromfile_prefix_chars" not in options)
        positional: list[Any] = [evaluate(node, value) for value in call.args]
        result = function(*positional, **options)
        if found:
            objects[index.resolve(node, found[0])] = result
        edits[node.id] = ()
    return objects, edits, constructor
