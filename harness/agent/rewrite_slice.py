"""Which statements a failure is likely to need, which are only noise, and which are dead."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from outline import is_string
from outline_effects import INERT_DECORATOR
from rewrite_code import assignment, callee, dotted, statement_call
from rewrite_names import CONTEXT_METHODS, Index, Scope, Variable, imported_file, prototype_of
from rewrite_tree import Node, Role, without

OUTPUT = re.compile(
    r"""print|pprint\.pp\w*|logging\.\w+|sys\.std(out|err)\.(write|flush)|traceback\.print_\w+|warnings\.warn
    | (.*\.)?_*(\w+_)?(log|logger|LOG|LOGGER)
      \.(debug|info|warn|warning|error|exception|critical|log|setLevel|addHandler)""",
    re.VERBOSE,
)
PURE = re.compile(
    r"""len|str|int|float|bool|bytes|list|dict|set|frozenset|tuple|range|object|min|max|sum|repr|isinstance
    | logging\.(getLogger|Formatter)|re\.compile|pathlib\.Path|collections\.\w+|typing\.\w+|os\.path\.\w+
    | dataclasses\.field|threading\.(R?Lock|Event)|time\.(time|monotonic|perf_counter)|os\.(environ\.get|getenv)
    | argparse\.Namespace|types\.SimpleNamespace""",
    re.VERBOSE,
)
# Modules whose import alone is not a plausible trigger. Dropping any other is a change of its own.
INERT_MODULE = re.compile(
    r"""(abc|argparse|collections|contextlib|copy|csv|dataclasses|datetime|enum|functools|heapq|io|itertools
    |json|logging|math|operator|os|pathlib|pprint|queue|re|shutil|string|struct|sys|tempfile|textwrap|time
    |traceback|types|typing|warnings|base64|configparser|decimal|glob|hashlib|random)(\..+)?\.py""",
    re.VERBOSE,
)
WAITS = {"join", "result", "wait", "shutdown", "wait_for", "gather"}
SYNCHRONISES = {"acquire", "release", "wait", "wait_for", "notify", "notify_all"}
# Calls that set another thread going, or that it may be waiting for.
SIGNALS = {
    *("start", "submit", "apply_async", "start_new_thread", "create_task"),
    *("set", "set_result", "put", "put_nowait", "task_done"),
}
JUMPS = (ast.Return, ast.Break, ast.Continue)


def is_noise(index: Index, node: Node) -> bool:
    """Whether `node` is a docstring, or prints or logs without running any of the program's own code."""
    tree, call = node.code.tree, statement_call(node.code)
    if isinstance(tree, ast.Expr) and is_string(tree):
        return True
    if not call or not OUTPUT.fullmatch(index.full_name(node, call.func)):
        return False
    if any(k.arg == "file" and not dotted(k.value).startswith("sys.") for k in call.keywords):
        return False
    return not any(calls_local(index, node, inner) for inner in node.code.calls if inner is not call)


def calls_local(index: Index, node: Node, call: ast.Call) -> bool:
    name = callee(call)
    variable = (None, name) if isinstance(call.func, ast.Attribute) else index.resolve(node, name)
    return any(b.code.name or imported_file(b) in index.importers for b in index.binders.get(variable, ()))


def is_pure(index: Index, node: Node) -> bool:
    """Whether evaluating the expressions of `node` changes nothing."""
    if node.code.yields or any(isinstance(n, ast.Await) for n in node.code.parents):
        return False
    return all(PURE.fullmatch(index.full_name(node, call.func)) for call in node.code.calls)


def is_implicit(index: Index, member: Node) -> bool:
    """Whether a member of a class may be used without being named, by Python or by a base class."""
    owner = index.scope[member]
    assert isinstance(owner, Node) and isinstance(owner.code.tree, ast.ClassDef)
    if member.code.name in CONTEXT_METHODS:
        return has_foreign_base(index, owner, set())
    if isinstance(member.code.tree, ast.AnnAssign) or any(
        re.fullmatch("_.+_", n) for n in member.code.writes
    ):
        return True
    return bool(member.code.writes) and has_foreign_base(index, owner, set())


def has_foreign_base(index: Index, owner: Node, seen: set[Node]) -> bool:
    seen.add(owner)
    for base in getattr(owner.code.tree, "bases", ()):
        local = [b for b in index.binders.get(index.resolve(owner, dotted(base)), ()) if b.code.name]
        if not local and index.full_name(owner, base) not in ("object", "abc.ABC", "Exception"):
            return True
        if any(has_foreign_base(index, b, seen) for b in local if b not in seen):
            return True
    return False


def registers(index: Index, node: Node) -> bool:
    """Whether a decorator may hand the definition to something that calls it later."""
    decorators = (getattr(d, "func", d) for d in getattr(node.code.tree, "decorator_list", ()))
    return not all(INERT_DECORATOR.fullmatch(index.full_name(node, d)) for d in decorators)


def runs_once(index: Index, scope: Scope) -> bool:
    """Whether `scope` is a file, or a function that the failing stack has entered for the first time."""
    seen = set()
    while isinstance(scope, Node) and scope not in seen:
        seen.add(scope)
        callers = index.readers.get(index.variable(scope), [])
        if len(callers) != 1 or index.in_loop(callers[0]) or callers[0].code.inner:
            return False
        scope = index.scope[callers[0]]
    return not isinstance(scope, Node)


def after_failure(index: Index, *, surely: bool = True) -> set[Node]:
    """The statements that follow the failing stack's. With `surely`, only those that cannot have run."""
    late: set[Node] = set()
    for node in index.nodes:
        if node.role & Role.STACK and (not surely or runs_once(index, index.scope[node])):
            path = [node, *index.enclosing(node)]
            loops = [n for n, outer in enumerate(path) if outer.code.kind in ("for", "while")]
            for outer in path[loops[-1] if loops else 0 :]:
                siblings = index.siblings(outer)
                late.update(n for s in siblings[siblings.index(outer) + 1 :] for n in s.walk())
    return late


def changed_by(index: Index, node: Node, *, arguments: bool) -> Iterator[Variable]:
    """The variables whose values `node` may change in place."""
    code = node.code
    if prototype_of(code):
        return
    places: list[ast.AST] = [n for n in code.parents if isinstance(n, (ast.Attribute, ast.Subscript))]
    places = [n for n in places if not isinstance(getattr(n, "ctx", None), ast.Load)]
    for call in code.calls if arguments else filter(None, [statement_call(code)]):
        if isinstance(call.func, ast.Attribute):
            places.append(call.func.value)
        if arguments and not PURE.fullmatch(index.full_name(node, call.func)):
            places += [n for a in [*call.args, *call.keywords] for n in ast.walk(a)]
    for place in places:
        named = False
        while isinstance(place, (ast.Attribute, ast.Subscript, ast.Call)):
            if isinstance(place, ast.Attribute):
                named = True
                yield None, place.attr
            place = place.func if isinstance(place, ast.Call) else place.value
        if isinstance(place, ast.Name) and not (named and place.id == "self"):
            variable = index.resolve(node, place.id)
            imported = any(b.code.is_import for b in index.binders.get(variable, ()))
            if not (imported and code.calls and not named):
                yield variable


class Slice:
    """The statements that some roots use by name, at any remove.

    A narrow slice follows bindings, stores and method calls that stand alone. A wide one
    also takes any call to change its arguments, and follows changes back to their callers.
    """

    def __init__(self, index: Index, roots: Iterable[Node], *, wide: bool, skipped: set[Node]) -> None:
        self.nodes: set[Node] = set()
        self._index, self._wide, self._skipped = index, wide, skipped
        self._needed: set[Variable] = set()
        self._called: set[Node] = set()
        self._waiting: dict[Node, list[Node]] = defaultdict(list)
        self._changers: dict[Variable, list[Node]] = defaultdict(list)
        for node in index.nodes:
            for variable in changed_by(index, node, arguments=wide):
                self._changers[variable].append(node)
        self._work: list[Node] = []
        for node in roots:
            self._work.append(node)
            if wide or node.role & Role.FIXED or not node.role:
                self._reach(node)
        while self._work:
            self._add(self._work.pop())

    def _reach(self, node: Node) -> None:
        """Add `node`, and whatever makes its function run."""
        index, stack = self._index, [node]
        while stack:
            node = stack.pop()
            self._work.append(node)
            scope = index.scope[node]
            if isinstance(scope, Node) and scope not in self._called:
                self._called.add(scope)
                owner = index.scope[scope]
                implicit = isinstance(owner, Node) and index.in_class(scope) and is_implicit(index, scope)
                if isinstance(owner, Node) and implicit:
                    scope = owner
                stack += [n for n in index.readers.get(index.variable(scope), ()) if n not in self._skipped]

    def _want(self, nodes: Iterable[Node]) -> None:
        """Add `nodes` if their functions and classes turn out to be needed."""
        for node in nodes:
            scope = self._index.scope[node]
            if node not in self._skipped:
                unused = isinstance(scope, Node) and scope not in self.nodes
                (self._waiting[scope] if isinstance(scope, Node) and unused else self._work).append(node)

    def _add(self, node: Node) -> None:
        if node in self.nodes:
            return
        self.nodes.add(node)
        index, code = self._index, node.code
        parent = index.parent[node]
        self._work += [parent] if parent else index.importers.get(index.file[node], [])[:1]
        self._work += self._waiting.pop(node, [])
        for variable in index.reads[node]:
            self._need(variable)
        self._want(filter(None, (index.declared.get((index.scope[node], name)) for name in code.writes)))
        if code.kind == "class":
            members = (m for m in node.body if self._wide or m.code.name not in ("__str__", "__repr__"))
            self._want(m for m in members if is_implicit(index, m) or (index.reflects and m.code.name))
        elif code.kind == "def":
            self._want(n for n in node.own() if n.code.yields or isinstance(n.code.tree, ast.Return))
            self._want(n for n in node.own() if "super" in n.code.reads)
            if self._wide:
                self._want(n for n in node.own() if isinstance(n.code.tree, ast.Raise))
                for name in code.parameters[index.in_class(node) :]:
                    self._need((node, name))
        elif code.kind in ("for", "while"):
            self._want(n for n in node.own() if isinstance(n.code.tree, JUMPS))
            if code.kind == "while" and code.reads:
                self._want(node.own())
        elif code.kind in ("if", "try", "match"):
            self._want(node.body if code.kind == "match" else node.clauses)
        elif code.kind == "with" and self._wide:
            # What the block does with a file outlasts the name that it has there.
            for variable in index.writes[node]:
                self._need(variable)
        if self._wide and code.name:
            self._want(n for n in index.readers.get(index.variable(node), ()) if registers(index, n))

    def _need(self, variable: Variable) -> None:
        if variable in self._needed:
            return
        self._needed.add(variable)
        index = self._index
        binders = index.binders.get(variable, [])
        self._want([*binders, *index.prototypes.get(variable, ())])
        for node in [*binders, *self._changers.get(variable, ())] if binders else ():
            outlives = variable[0] is not index.scope[node] or variable[1] in getattr(
                getattr(variable[0], "code", None), "parameters", ()
            )
            if self._wide and outlives and not node.code.name and node not in self._skipped:
                self._reach(node)
            else:
                self._want([node])


def is_removable(index: Index, node: Node, *, imports: bool) -> bool:
    """Whether `node` does nothing but bind names."""
    code, tree = node.code, node.code.tree
    if node.role and node.role & (Role.ANCHORED | Role.STACK):
        return False
    if isinstance(tree, ast.ImportFrom) and tree.module == "__future__":
        annotated = (n for n in index.nodes if index.file[n] == index.file[node])
        return not any(
            getattr(part, "annotation", None) or getattr(part, "returns", None)
            for n in annotated
            for part in (n.code.tree, *n.code.parents)
        )
    if code.is_import:
        if "*" in code.writes:
            return False
        module = imported_file(node)
        twins = (n for n in index.siblings(node) if n.code.is_import and imported_file(n) == module)
        in_use = any(index.readers.get(variable) for twin in twins for variable in index.writes[twin])
        return imports or in_use or bool(INERT_MODULE.fullmatch(module))
    if index.in_class(node) and is_implicit(index, node):
        return False
    if index.reflects_variables or (index.reflects and index.in_class(node)):
        return False
    if code.name:
        return not registers(index, node)
    if isinstance(tree, (ast.Global, ast.Nonlocal)):
        return not index.readers.get((node, ""))
    if code.kind in ("if", "for", "try"):
        clauses = (node, *node.clauses)
        return not any(c.body for c in clauses) and all(is_pure(index, c) for c in clauses)
    if prototype_of(code):
        return isinstance(prototype_of(code), ast.Attribute)
    if isinstance(tree, ast.AugAssign):
        # A counter that nothing else reads is dead. A list may be extended in place, under another name.
        counts = isinstance(getattr(tree.value, "value", None), (int, float)) and not code.calls
        return counts and isinstance(tree.target, (ast.Name, ast.Attribute))
    if isinstance(tree, (ast.Assign, ast.AnnAssign)):
        target = tree.targets[0] if isinstance(tree, ast.Assign) else tree.target
        # An attribute that is never read may exist to keep its value alive.
        own = isinstance(target, ast.Attribute) and dotted(target.value) == "self" and code.reads <= {"self"}
        owner = next((n for n in index.ancestors(node) if n.code.kind == "class"), None)
        bases = (
            [index.full_name(owner, base) for base in getattr(owner.code.tree, "bases", ())] if owner else []
        )
        ignored = bases == ["threading.Thread"] and dotted(target) not in ("self.daemon", "self.name")
        own = own and owner is not None and (ignored or not has_foreign_base(index, owner, set()))
        return ((own and not index.reflects) or bool(assignment(code))) and is_pure(index, node)
    return False


def dead(index: Index, *, imports: bool = False, spared: frozenset[int] = frozenset()) -> list[Node]:
    """The statements that only bind names which nothing that can run reads."""
    live: set[Node] = set()
    needed: set[Variable] = set()
    wanted = {n for node in index.anchored for n in (node, *index.ancestors(node))}
    work = [node for body in index.program.values() for node in body]
    seen = set(work)
    while work:
        node = work.pop()
        if node in live:
            continue
        if node in wanted or node.id in spared or not is_removable(index, node, imports=imports):
            live.add(node)
            seen.update(node.body + node.clauses)
            work += node.body + node.clauses
            for variable in set(index.reads[node]) - needed:
                needed.add(variable)
                binders = [*index.binders.get(variable, ()), *index.prototypes.get(variable, ())]
                wanted.update(binders)
                work += [binder for binder in binders if binder in seen]
    return [node for node in index.nodes if node in seen and node not in live]


def sweep(index: Index, *, imports: bool = False, spared: frozenset[int] = frozenset()) -> Index:
    while True:
        found = dead(index, imports=imports, spared=spared)
        if not found:
            return index
        index = Index(without(index.program, found))
