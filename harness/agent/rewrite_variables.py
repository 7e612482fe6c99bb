"""Renames variables, and replaces them by their values."""

from __future__ import annotations

import ast
import keyword
from collections.abc import Iterable, Iterator
from functools import partial

from rewrite_code import DISPLAYS, WIDTH, assignment, code_of, dotted, is_constant, require, statement_call
from rewrite_guards import Failure
from rewrite_names import Index, Scope, Variable
from rewrite_tree import Change, Edits, Node, Program, Role, edited, walk

# A literal that is longer than this reads better under a name than repeated.
LONGEST_REPEATED = 16
# Calls that nest deeper than this are harder to read than two lines.
DEEPEST_CALLS = 3


def nodes_in(index: Index, scope: Scope) -> Iterator[Node]:
    return walk(scope.body if isinstance(scope, Node) else index.program[scope])


def taken_names(index: Index, scope: Scope) -> set[str]:
    """The names that a new variable of `scope` would hide or overwrite."""
    nodes = set(nodes_in(index, scope))
    used = {name for node in nodes for name in node.code.reads if index.resolve(node, name)[0] not in nodes}
    return used | index.locals[scope]


def fresh(taken: set[str], *wishes: str) -> str:
    """The first of `wishes` that is free, or else a numbered one. It is then taken."""
    numbered = (f"{wishes[0]}{number}" for number in range(2, len(taken) + 3))
    name = next(n for n in (*wishes, *numbered) if n not in taken and not keyword.iskeyword(n))
    taken.add(name)
    return name


def substitute(index: Index, nodes: Iterable[Node], values: dict[Variable, str]) -> Edits:
    """Write other text for each mention of some variables in `nodes`."""
    edits: Edits = {}
    values = {variable: text for variable, text in values.items() if text != variable[1]}
    for node in nodes:
        code = node.code
        found = {n: values.get(index.resolve(node, n), "") for n in code.reads | code.writes}
        pairs: list[tuple[ast.expr, str]] = [(n, found[n.id]) for n in code.names if found[n.id]]
        stored = {n.id for n in code.names if not isinstance(n.ctx, ast.Load)}
        require(not any(found[name] for name in code.writes - stored))
        for name, text in found.items():
            if text:
                home, scope = index.resolve(node, name)[0], index.scope[node]
                hidden = set(code.inner)
                while isinstance(scope, Node) and scope is not home:
                    require((scope, name) not in index.declared)
                    hidden |= index.locals[scope]
                    scope = index.scope[scope]
                require(hidden.isdisjoint(code_of(text).reads))
        if pairs:
            edits[node.id] = [node.edit(pairs)]
    return edits


def inline_variables(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        found = assignment(node.code)
        if found and not node.role & (Role.ANCHORED | Role.STACK) and not index.in_class(node):
            variable = index.resolve(node, found[0])
            if len(index.binders[variable]) == 1 and index.readers.get(variable):
                yield Change(("variable", node.id), partial(inline_variable, index, node, failure))


def inline_variable(index: Index, node: Node, failure: Failure) -> Program:
    found = assignment(node.code)
    assert found
    variable, value = index.resolve(node, found[0]), found[1]
    uses, text = index.uses(variable), node.code.source(value)
    require(variable[0] is index.scope[node])
    for reader, _ in uses:
        require(all(index.resolve(reader, n) == index.resolve(node, n) for n in node.code.reads - {found[0]}))
    if is_constant(value):
        require(len(uses) == 1 or len(text) <= LONGEST_REPEATED)
    elif isinstance(value, ast.Name):
        require(len(index.binders.get(index.resolve(node, value.id), ())) <= 1)
        require(not index.in_loop(node) or all(index.scope[n] is index.scope[node] for n, _ in uses))
    else:
        require(len(uses) == 1 and can_move(index, node, value, *uses[0], failure))
    edits = substitute(index, {reader for reader, _ in uses}, {variable: text})
    require("\n" not in text)
    for changed, *_ in edits.values():
        before = max(map(len, index.by_id[changed.id].code.text.split("\n")))
        room = WIDTH - 4 * len(list(index.ancestors(index.by_id[changed.id])))
        require(max(map(len, changed.code.text.split("\n"))) <= max(room, before))
    return edited(index.program, {**edits, node.id: ()})


def can_move(index: Index, node: Node, value: ast.expr, user: Node, use: ast.expr, failure: Failure) -> bool:
    """Whether `value` means the same, and lives as long, when it is evaluated at its only use."""
    code, parent = user.code, user.code.parents[use]
    if user.role & (Role.FIXED | Role.DECIDES) or isinstance(value, ast.Lambda):
        return False
    if isinstance(parent, (ast.Attribute, ast.Subscript)) and not isinstance(parent.ctx, ast.Load):
        return False
    literal = isinstance(value, DISPLAYS) and not node.code.reads
    if literal and (code.kind == "for" and parent is code.tree):
        return True
    if code.kind == "for" and parent is code.tree and makes_generator(index, node, value):
        return index.scope[user] is index.scope[node] and not index.in_loop(user)
    siblings = index.siblings(node)
    if user not in siblings or not code.runs_first(use):
        return False
    between = siblings[siblings.index(node) + 1 : siblings.index(user)]
    if siblings.index(user) < siblings.index(node):
        return False
    plain = not node.code.calls
    if not literal and any(
        not assignment(n.code) or (n.code.calls if plain else n.code.reads) for n in between
    ):
        return False
    if any(n.code.writes & node.code.reads for n in between):
        return False
    # Two lines of a thread may be the very window of a race, unless the plan names another place.
    pinned = any(other.role & Role.PINNED for other in index.anchored)
    if failure.concurrent and isinstance(index.scope[node], Node) and not literal and not (pinned and plain):
        return False
    if nesting(value) + sum(isinstance(n, ast.Call) for n in code.above(use)) > DEEPEST_CALLS:
        return False
    if isinstance(parent, ast.Attribute) and isinstance(value, DISPLAYS):
        return False
    if (
        failure.exception
        or dotted(value)
        or isinstance(value, ast.Subscript)
        or isinstance(parent, ast.stmt)
        or dotted(parent).endswith(".start")
    ):
        return True
    # Without its name an object is freed sooner, which could leave a pointer into it dangling.
    return parent is statement_call(code) and bool(user.role & Role.FAILS)


def makes_generator(index: Index, node: Node, value: ast.expr) -> bool:
    """Whether `value` is a call without arguments that runs nothing until it is iterated."""
    if not isinstance(value, ast.Call) or value.args or value.keywords:
        return False
    binders = index.binders.get(index.resolve(node, dotted(value.func)), [])
    return len(binders) == 1 and any(inner.code.yields for inner in binders[0].own())


def inline_attributes(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        tree, scope = node.code.tree, index.scope[node]
        if isinstance(tree, ast.Assign) and isinstance(scope, Node) and scope.code.name == "__init__":
            target = tree.targets[0]
            plain = len(tree.targets) == 1 and index.parent[node] is scope and not node.role & Role.ANCHORED
            if plain and isinstance(target, ast.Attribute) and dotted(target.value) == "self":
                yield Change(
                    ("attribute", node.id), partial(inline_attribute, index, node, target.attr, tree.value)
                )


def inline_attribute(index: Index, node: Node, name: str, value: ast.expr) -> Program:
    """Write out an attribute that is the same constant or global in every instance."""
    require(index.binders[None, name] == [node] and not index.reflects)
    text = node.code.source(value)
    variable = (index.file[node], text)
    if is_constant(value):
        require(len(text) <= LONGEST_REPEATED)
    else:
        binders = index.binders.get(variable, [])
        require(len(binders) == 1 and index.resolve(node, text) == variable and not index.in_loop(binders[0]))
    pairs: dict[Node, list[tuple[ast.expr, str]]] = {}
    for reader, place in index.uses((None, name)):
        require(dotted(place) == f"self.{name}" and index.resolve(reader, text) == variable)
        require(text not in reader.code.inner)
        pairs.setdefault(reader, []).append((place, text))
    require(pairs)
    edits: Edits = {reader.id: [reader.edit(found)] for reader, found in pairs.items()}
    return edited(index.program, {**edits, node.id: ()})


def restore_names(index: Index, failure: Failure) -> Iterator[Change]:
    """Shorten a name that was made up to avoid one which has since gone."""
    for (scope, name), binders in index.binders.items():
        if scope is not None and name not in failure.words:
            stem = name.rstrip("0123456789") if name[-1].isdigit() else name.partition("_")[2]
            if stem in failure.words and stem.isidentifier():
                yield Change(("name", binders[0].id, name), partial(rename, index, scope, name, stem))


def rename(index: Index, scope: Scope, old: str, new: str) -> Program:
    require(new not in taken_names(index, scope) and not keyword.iskeyword(new))
    return edited(index.program, substitute(index, nodes_in(index, scope), {(scope, old): new}))


def nesting(node: ast.AST) -> int:
    return isinstance(node, ast.Call) + max(map(nesting, ast.iter_child_nodes(node)), default=0)
