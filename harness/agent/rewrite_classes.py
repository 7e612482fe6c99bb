"""Dissolves objects of which there is only one into variables and functions, and merges base classes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rewrite_code import Unfit, assignment, callee, dotted, is_constant, require
from rewrite_functions import Inlining, call_at, decorators, match_arguments
from rewrite_guards import Failure
from rewrite_names import Index
from rewrite_parameters import fields
from rewrite_tree import Change, Edits, Node, Program, Role, edited, rebuild, walk
from rewrite_variables import fresh, taken_names

NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
EMPTY = {"list": "[]", "dict": "{}"}


def dissolve_objects(index: Index, failure: Failure) -> Iterator[Change]:
    for node in index.nodes:
        found = assignment(node.code)
        if node.code.kind == "class" and len(index.readers.get(index.variable(node), ())) == 1:
            yield Change(("class", node.id), partial(dissolve_class, index, node))
            yield Change(("base", node.id), partial(merge_base, index, node))
        elif found and isinstance(found[1], ast.Call) and index.full_name(node, found[1].func) in NAMESPACES:
            yield Change(("namespace", node.id), partial(dissolve_namespace, index, node, found[1]))
            for keyword in found[1].keywords:
                change = partial(inline_option, index, node, found[1], keyword)
                yield Change(("option", node.id, keyword.arg), change)


def instance_name(index: Index, site: Node, call: ast.Call) -> str:
    found = assignment(site.code)
    if not found or found[1] is not call or site.role & Role.ANCHORED or index.in_class(site):
        raise Unfit
    require(len(index.binders[index.resolve(site, found[0])]) == 1)
    return found[0]


def dissolve_namespace(index: Index, site: Node, call: ast.Call) -> Program:
    name = instance_name(index, site, call)
    require(not call.args and all(k.arg for k in call.keywords))
    stores = [site.derive(f"{name}.{k.arg} = {site.code.source(k.value)}") for k in call.keywords]
    return scatter(edited(index.program, {site.id: [site, *stores]}), site.id, None)


def inline_option(index: Index, site: Node, call: ast.Call, keyword: ast.keyword) -> Program:
    """Write out one value of a namespace that cannot be dissolved, since it is passed around."""
    variable = index.resolve(site, instance_name(index, site, call))
    require(keyword.arg and not index.binders.get((None, keyword.arg)) and not index.reflects)
    edits: Edits = {site.id: [site.edit([(call, site.code.call_without(call, [keyword]))])]}
    for reader, place in index.uses((None, keyword.arg or "")):
        require(index.resolve(reader, dotted(getattr(place, "value", None))) == variable)
        require(reader.id not in edits and (is_constant(keyword.value) or dotted(keyword.value)))
        first = dotted(keyword.value).partition(".")[0]
        require(index.resolve(reader, first) == index.resolve(site, first))
        edits[reader.id] = [reader.edit([(place, site.code.source(keyword.value))])]
    return edited(index.program, edits)


def dissolve_class(index: Index, owner: Node) -> Program:
    uses = index.uses(index.variable(owner))
    require(len(uses) == 1 and not owner.role & Role.ANCHORED)
    site, call = uses[0][0], call_at(*uses[0])
    members = fields(index, owner)
    require(members or not (getattr(owner.code.tree, "bases", ()) or decorators(index, owner)))
    comprehension = site.code.parents[call]
    if isinstance(comprehension, (ast.ListComp, ast.GeneratorExp)):
        return dissolve_in_loop(index, owner, site, comprehension)
    if not assignment(site.code) or site.code.parents[call] is not site.code.tree:
        return dissolve_temporary(index, owner, site, call)
    name = instance_name(index, site, call)
    edits: Edits = {}
    setup = []
    for member in owner.body:
        found = assignment(member.code)
        require(member.code.kind == "def" or found or isinstance(member.code.tree, ast.AnnAssign))
        if member.code.kind != "def":
            edits[member.id] = ()
            require(
                not member.role & Role.ANCHORED
                and member.code.reads.isdisjoint(index.locals[owner] - member.code.writes)
            )
            if found and member not in members and found[0] != "__slots__":
                setup.append(member.retext(f"{name}.{found[0]} = {member.code.source(found[1])}"))
    if members and [type(argument) for argument in call.args] == [ast.Starred] and not call.keywords:
        targets = ", ".join(f"{name}.{min(member.code.writes)}" for member in members)
        setup.append(site.derive(f"{targets} = {site.code.source(call.args[0])[1:]}"))
    elif members:
        given = match_arguments(call, [min(member.code.writes) for member in members], [])
        setup += [site.derive(f"{name}.{key} = {site.code.source(value)}") for key, value in given.items()]
        setup += [default_store(name, m) for m in members if m.code.writes.isdisjoint(given)]
    starter = next(
        (m for m in owner.body if m.code.name == ("__post_init__" if members else "__init__")), None
    )
    if starter:
        bare = ast.copy_location(ast.Call(call.func, [], []), call) if members else call
        setup += Inlining(index, starter, site, call, name, arguments=bare).statements(discard=True)
        edits[starter.id] = ()
    else:
        require(members or not (call.args or call.keywords))
    program = edited(index.program, edits)
    return scatter(edited(program, {site.id: [site, *setup]}), site.id, owner.id)


def dissolve_temporary(index: Index, owner: Node, site: Node, call: ast.Call) -> Program:
    """Give the instance a name first, as in `Job(path).run()`."""
    require(isinstance(site.code.parents[call], ast.Attribute) and site.code.runs_first(call))
    require(not site.role & Role.FIXED)
    name = fresh(taken_names(index, index.scope[site]), owner.code.name.lower())
    named = [site.derive(f"{name} = {site.code.source(call)}"), site.edit([(call, name)])]
    index = Index(edited(index.program, {site.id: named}))
    return dissolve_class(index, index.by_id[owner.id])


def dissolve_in_loop(
    index: Index, owner: Node, site: Node, items: ast.ListComp | ast.GeneratorExp
) -> Program:
    """Make one instance in each round of `for x in [Record(row) for row in rows]`."""
    code, source = site.code, items.generators[0]
    if not isinstance(code.tree, ast.For) or code.tree.iter is not items or site.role & Role.ANCHORED:
        raise Unfit
    require(len(items.generators) == 1 and not source.ifs)
    require(code.inner.isdisjoint(taken_names(index, index.scope[site])))
    start, end = code.span(source.target)
    loop = site.retext(f"for {code.text[start:end]} in {code.source(source.iter)}:")
    made = site.derive(f"{code.source(code.tree.target)} = {code.source(items.elt)}")
    index = Index(edited(index.program, {site.id: [replace(loop, body=(made, *site.body))]}))
    return dissolve_class(index, index.by_id[owner.id])


def default_store(instance: str, member: Node) -> Node:
    found = assignment(member.code)
    if not found:
        raise Unfit
    name, value = found
    text = member.code.source(value)
    if isinstance(value, ast.Call) and callee(value) == "field":
        options = {k.arg: k.value for k in value.keywords}
        factory = options.get("default_factory")
        if isinstance(factory, ast.Lambda):
            text = member.code.source(factory.body)
        elif factory:
            text = EMPTY.get(dotted(factory), member.code.source(factory) + "()")
        else:
            text = member.code.source(options["default"]) if "default" in options else "None"
    return member.retext(f"{instance}.{name} = {text}")


def scatter(program: Program, site_id: int, owner_id: int | None) -> Program:
    """Turn the attributes of the instance that a statement makes into variables of that scope."""
    index = Index(program)
    site, owner = index.by_id[site_id], index.by_id[owner_id] if owner_id is not None else None
    instance, scope = min(site.code.writes), index.scope[site]
    methods = owner.body if owner else ()
    uses = index.uses(index.resolve(site, instance))
    for method in methods:
        require(method.code.parameters and not method.code.name.endswith("__"))
        require(decorators(index, method) in ([], ["property"]) and site not in method.walk())
        uses += index.uses((method, method.code.parameters[0]))
        homes = set(method.walk())
        for node in walk(method.body):
            outer = (n for n in node.code.reads if index.resolve(node, n)[0] not in homes)
            require(all(index.resolve(node, name) == index.resolve(site, name) for name in outer))
    places: dict[str, list[tuple[Node, ast.Attribute]]] = defaultdict(list)
    for node, use in uses:
        place = node.code.parents[use]
        if not isinstance(place, ast.Attribute):
            raise Unfit
        places[place.attr].append((node, place))
    bound = {a for a, found in places.items() if any(isinstance(p.ctx, ast.Store) for _, p in found)}
    require(bound.union(m.code.name for m in methods).issuperset(places))
    names = variable_names(index, site, places)
    properties = {m.code.name for m in methods if decorators(index, m)}
    pairs: dict[Node, list[tuple[ast.expr, str]]] = defaultdict(list)
    assigned: dict[Node, set[str]] = defaultdict(set)
    for attribute, found in places.items():
        for node, place in found:
            pairs[node].append((place, names[attribute] + "()" * (attribute in properties)))
            home = index.scope[node]
            if isinstance(home, Node) and home is not scope and not isinstance(place.ctx, ast.Load):
                assigned[home].add(names[attribute])
    changed = {node: node.edit(found) for node, found in pairs.items()}
    for method in methods:
        header = method.code.signature(method.code.parameters[0]).replace("@property\n", "")
        name = method.code.name
        changed[method] = method.retext(header.replace(f"def {name}(", f"def {names.get(name, name)}(", 1))
    for home, written in assigned.items():
        keyword = "global" if isinstance(scope, str) else "nonlocal"
        declaration = Node(site.derive(f"{keyword} {', '.join(sorted(written))}").code, (0,))
        changed[home] = replace(changed.get(home, home), body=(declaration, *home.body))
    edits: Edits = {node.id: [new] for node, new in changed.items()}
    edits.update((n.id, ()) for n, new in changed.items() if is_idle(new))
    used = tuple(m for m in methods if m.code.name in places or any(n.role & Role.ANCHORED for n in m.walk()))
    edits[site.id] = used
    if owner:
        edits[owner.id] = ()
    return edited(index.program, edits)


def is_idle(node: Node) -> bool:
    found = assignment(node.code)
    return bool(found and found[0] == dotted(found[1]) and not node.role & Role.ANCHORED)


def variable_names(
    index: Index, site: Node, places: dict[str, list[tuple[Node, ast.Attribute]]]
) -> dict[str, str]:
    scope, instance = index.scope[site], min(site.code.writes)
    taken = taken_names(index, scope)
    names = {}
    for attribute, found in places.items():
        hidden: set[str] = set()
        for node, _ in found:
            hidden |= node.code.inner
            for outer in index.ancestors(node):
                if outer is scope:
                    break
                hidden |= index.locals[outer] if outer.code.kind == "def" else set()
        plain = attribute.strip("_")
        plain = plain if plain.isidentifier() else attribute
        names[attribute] = fresh(taken | hidden, plain, f"{instance}_{plain}")
        taken.add(names[attribute])
    return names


def merge_base(index: Index, base: Node) -> Program:
    """Move the members of a class into the only class that derives from it."""
    uses = index.uses(index.variable(base))
    derived, use = uses[0]
    require(len(uses) == 1 and getattr(derived.code.tree, "bases", None) == [use])
    require(index.scope[base] == index.scope[derived] and not base.role & Role.ANCHORED)
    require(not decorators(index, base) and not decorators(index, derived))
    members = {member.code.name: member for member in base.body}
    edits: Edits = {}
    for method in derived.body:
        for site in walk(method.body):
            for call in site.code.calls:
                func = call.func
                inner = func.value if isinstance(func, ast.Attribute) else None
                if isinstance(inner, ast.Call) and callee(inner) == "super" and callee(call) in members:
                    require(callee(call) == method.code.name and method.code.parameters)
                    inlining = Inlining(
                        index, members.pop(callee(call)), site, call, method.code.parameters[0]
                    )
                    edits[site.id] = inlining.statements()
    inherited = tuple(m for m in base.body if m.code.writes.isdisjoint(index.locals[derived]))
    require(not any(n.role & Role.ANCHORED for m in members.values() if m not in inherited for n in m.walk()))
    header = base.code.text.replace(base.code.name, derived.code.name, 1) if base.code.reads else ""
    merged = derived.retext(header or f"class {derived.code.name}:")
    merged = replace(merged, body=inherited + rebuild(derived.body, edits))
    return edited(index.program, {base.id: (), derived.id: [merged]})
