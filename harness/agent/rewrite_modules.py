"""Moves what is left of a local module into the script, so that the repro is one file."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from rewrite_code import Unfit, require
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_tree import Change, Edits, Node, Program, Role, edited, walk
from rewrite_variables import fresh, substitute, taken_names

# These mean something else in another file.
BOUND_TO_FILE = {"*", "__file__", "__spec__", "__package__", "__getattr__"}


def fold_modules(index: Index, failure: Failure) -> Iterator[Change]:
    for file, importers in index.importers.items():
        at_top = all(not index.file[node] and not index.parent[node] and not node.role for node in importers)
        # A module that is imported only for its effect reads best as that import.
        used = any(index.readers.get(variable) for node in importers for variable in index.writes[node])
        if at_top and used:
            yield Change(("module", file), partial(fold_module, index, file))


def fold_module(index: Index, file: str) -> Program:
    inner, importers = list(walk(index.program[file])), index.importers[file]
    require(not index.reflects_variables and BOUND_TO_FILE.isdisjoint(index.names_in([*inner, *importers])))
    require(not any(node.role & Role.FIXED or "__future__" in node.code.text for node in inner))
    require(not any(node.code.is_header and "__name__" in node.code.reads for node in inner))
    # A global of the script must not hide a builtin that the module uses.
    require(index.locals[""].isdisjoint(taken_names(index, file) - index.locals[file]))
    # An import that both files have is kept where it runs first.
    script = index.program[""]
    start = script.index(importers[0])
    edits: Edits = {node.id: () for node in importers}
    seen: set[str] = set()
    shared: set[str] = set()
    for node in (*script[:start], *index.program[file], *script[start:]):
        if node.code.is_import and node.code.text in seen and not node.role:
            edits[node.id] = ()
            shared |= node.code.writes
        seen.add(node.code.text)
    own = {name for node in importers for name in node.code.writes}
    require(all(set(importers).issuperset(index.binders["", name]) for name in own))
    taken = index.names_in(walk(script)) - own - shared
    clashes = sorted(taken & index.locals[file])
    taken |= index.names_in(inner)
    names = {name: fresh(taken, name) for name in clashes}
    edits.update(substitute(index, inner, {(file, old): new for old, new in names.items()}))
    pairs: dict[Node, list[tuple[ast.expr, str]]] = {}
    for reader, place, member in mentions(index, importers):
        require(member in index.locals[file])
        pairs.setdefault(reader, []).append((place, names.get(member, member)))
    edits.update((reader.id, [reader.edit(found)]) for reader, found in pairs.items())
    folded = {**index.program, "": (*script[:start], *index.program[file], *script[start:])}
    del folded[file]
    return edited(folded, edits)


def mentions(index: Index, importers: list[Node]) -> Iterator[tuple[Node, ast.expr, str]]:
    """Each expression of the script that reads a member of the module, with that member's name."""
    for importer in importers:
        tree = importer.code.tree
        for reader, use in index.uses(index.writes[importer][0]):
            outer = reader.code.parents[use]
            if isinstance(tree, ast.ImportFrom):
                yield reader, use, tree.names[0].name
            elif isinstance(outer, ast.Attribute) and isinstance(outer.ctx, ast.Load):
                yield reader, outer, outer.attr
            else:
                raise Unfit
