"""Where each statement of a program stands, and which statements bind and read each name.

Values are not tracked. All attributes of one name count as one variable, whatever their object.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Tuple, Union

from outline_effects import bindings, text_of
from rewrite_code import Code, Unfit, callee, dotted
from rewrite_tree import Body, Node, Program, Role

# A function or class, or a file by its name.
Scope = Union[Node, str]
# A scope and a name in it. Attributes have no scope.
Variable = Tuple[Union[Scope, None], str]
CONTEXT_METHODS = ("__enter__", "__exit__")
MAIN_TEST = re.compile(r"if __name__ == (['\"])__main__\1:")


def imported_file(node: Node) -> str:
    """The file that `node` would load if it were an import of a local module, or ""."""
    tree = node.code.tree
    if isinstance(tree, ast.Import):
        return tree.names[0].name + ".py"
    return f"{tree.module}.py" if isinstance(tree, ast.ImportFrom) and not tree.level else ""


def prototype_of(code: Code) -> ast.expr | None:
    """The `f` of `f.restype = ...` or `f.argtypes = ...`."""
    target = code.tree.targets[0] if isinstance(code.tree, ast.Assign) else None
    declares = isinstance(target, ast.Attribute) and target.attr in ("restype", "argtypes")
    return getattr(target, "value", None) if declares else None


class Index:
    """The facts about one program. Modules that nothing imports any more are left out of it."""

    def __init__(self, program: Program) -> None:
        self.program: Program = {}
        self.nodes: list[Node] = []
        self.file: dict[Node, str] = {}
        # The clause whose body holds a node. For a later clause it is the first one.
        self.parent: dict[Node, Node | None] = {}
        self.scope: dict[Node, Scope] = {}
        self.importers: dict[str, list[Node]] = defaultdict(list)
        self.locals: dict[Scope, set[str]] = defaultdict(set)
        self.declared: dict[Variable, Node] = {}
        self._files = [""]
        self._known = program
        for file in self._files:
            self.program[file] = program[file]
            self._place(program[file], file, None, file)
        self.anchored = [node for node in self.nodes if node.role and node.role & Role.ANCHORED]
        self.by_id = {node.id: node for node in self.nodes}
        self.position = {node: number for number, node in enumerate(self.nodes)}
        self.binders: dict[Variable, list[Node]] = defaultdict(list)
        self.readers: dict[Variable, list[Node]] = defaultdict(list)
        self.reads: dict[Node, list[Variable]] = {}
        self.writes: dict[Node, list[Variable]] = {}
        # The statements that declare a foreign function's types, by the variable that it is called through.
        self.prototypes: dict[Variable, list[Node]] = defaultdict(list)
        # Whether attributes, and variables too, are looked up by computed names, so that any may be in use.
        self.reflects = False
        self.reflects_variables = False
        for node in self.nodes:
            self._bind(node)
        for node in self.nodes:
            self._read(node)

    def _place(self, body: Body, file: str, parent: Node | None, scope: Scope) -> None:
        for node in body:
            code = node.code
            self.nodes.append(node)
            self.file[node], self.parent[node], self.scope[node] = file, parent, scope
            self.locals[scope] |= code.writes
            if code.is_header:
                if code.name:
                    self.locals[node].update(code.parameters)
                self._place(node.body + node.clauses, file, node, node if code.name else scope)
            elif isinstance(code.tree, (ast.Global, ast.Nonlocal)):
                self.declared.update(((scope, name), node) for name in code.tree.names)
            elif code.is_import:
                module = imported_file(node)
                if module and module in self._known:
                    self.importers[module].append(node)
                    if module not in self._files:
                        self._files.append(module)

    def _bind(self, node: Node) -> None:
        code, scope = node.code, self.scope[node]
        writes = [self.resolve(node, name) for name in code.writes]
        writes += [(None, a.attr) for a in code.attributes if isinstance(a.ctx, ast.Store)]
        if self.in_class(node):
            writes += [(None, name) for name in code.writes]
        self.writes[node] = writes
        for variable in writes + [(node, name) for name in code.parameters]:
            self.binders[variable].append(node)
        if self.declared:
            declarations = (self.declared.get((scope, name)) for name in code.writes)
            for declaration in filter(None, declarations):
                self.readers[declaration, ""].append(node)

    def _read(self, node: Node) -> None:
        code, tree = node.code, node.code.tree
        reads = [self.resolve(node, name) for name in code.reads]
        updated = tree.target if isinstance(tree, ast.AugAssign) else None
        reads += [(None, a.attr) for a in code.attributes if not isinstance(a.ctx, ast.Store) or a is updated]
        for call in code.calls:
            if callee(call) == "enter_context":
                reads += [(None, name) for name in CONTEXT_METHODS]
            elif callee(call) in ("getattr", "hasattr") and len(call.args) > 1 and text_of(call.args[1]):
                reads.append((None, text_of(call.args[1])))
            elif dotted(call.func) in ("getattr", "globals", "locals", "vars", "eval", "exec"):
                self.reflects = True
                self.reflects_variables |= callee(call) not in ("getattr", "vars") or not call.args
        if any(self._may_be_local(node, item.context_expr) for item in getattr(tree, "items", ())):
            reads += [(None, name) for name in CONTEXT_METHODS]
        function = prototype_of(code)
        if function:
            named = (None, function.attr) if isinstance(function, ast.Attribute) else None
            variable = named or self.resolve(node, dotted(function))
            self.prototypes[variable].append(node)
            reads = [other for other in reads if other != named]
        if self.importers:
            reads += self._foreign_reads(node)
        self.reads[node] = list(dict.fromkeys(reads))
        for variable in self.reads[node]:
            self.readers[variable].append(node)

    def _may_be_local(self, node: Node, value: ast.expr) -> bool:
        """Whether `value` is anything but a call of a builtin or of a library's function."""
        first = dotted(getattr(value, "func", None)).partition(".")[0]
        binders = self.binders.get(self.resolve(node, first), ())
        return not first or any(not b.code.is_import or imported_file(b) in self.program for b in binders)

    def _foreign_reads(self, node: Node) -> Iterator[Variable]:
        """The variables of other files that `node` reads."""
        code = node.code
        wanted = []
        if isinstance(code.tree, ast.ImportFrom):
            wanted.append((imported_file(node), code.tree.names[0].name))
        for name in code.names:
            for binder in self.binders.get(self.resolve(node, name.id), ())[:2]:
                if isinstance(binder.code.tree, ast.Import):
                    wanted.append((imported_file(binder), getattr(code.parents[name], "attr", "*")))
        for file, member in wanted:
            if file and file in self.program:
                yield from ((file, n) for n in (sorted(self.locals[file]) if member == "*" else [member]))

    def resolve(self, node: Node, name: str) -> Variable:
        """The variable that `name` means in `node`. Builtins count as globals that nobody binds."""
        scope = first = self.scope[node]
        while isinstance(scope, Node):
            declaration = self.declared.get((scope, name))
            if declaration and isinstance(declaration.code.tree, ast.Global):
                break
            visible = scope is first or scope.code.kind == "def"
            if visible and not declaration and name in self.locals[scope]:
                return scope, name
            scope = self.scope[scope]
        return self.file[node], name

    def full_name(self, node: Node, value: ast.AST) -> str:
        """The dotted name of `value`, with an imported name spelled out."""
        first, dot, rest = dotted(value).partition(".")
        for binder in self.binders.get(self.resolve(node, first), ())[:1]:
            if isinstance(binder.code.tree, (ast.Import, ast.ImportFrom)):
                first = next(bindings(binder.code.tree))[1]
        return first + dot + rest

    def ancestors(self, node: Node) -> Iterator[Node]:
        parent = self.parent[node]
        while parent:
            yield parent
            parent = self.parent[parent]

    def enclosing(self, node: Node) -> Iterator[Node]:
        """The clauses around `node` within its own scope, innermost first."""
        for outer in self.ancestors(node):
            if outer.code.name:
                return
            yield outer

    def siblings(self, node: Node) -> Body:
        parent = self.parent[node]
        if not parent:
            return self.program[self.file[node]]
        return parent.clauses if node in parent.clauses else parent.body

    def in_class(self, node: Node) -> bool:
        scope = self.scope[node]
        return isinstance(scope, Node) and scope.code.kind == "class"

    def in_loop(self, node: Node) -> bool:
        return any(outer.code.kind in ("for", "while") for outer in self.enclosing(node))

    def variable(self, definition: Node) -> Variable:
        """The variable by which a function, method or class is reached."""
        name = definition.code.name
        return (None, name) if self.in_class(definition) else self.resolve(definition, name)

    def uses(self, variable: Variable) -> list[tuple[Node, ast.expr]]:
        """Every expression that reads `variable`. Raises `Unfit` if it is also read in another way."""
        scope, name = variable
        found: list[tuple[Node, ast.expr]] = []
        for node in self.readers.get(variable, ()):
            places: list[ast.expr] = [a for a in node.code.attributes if a.attr == name]
            if scope is not None:
                places = [n for n in node.code.names if n.id == name]
            if not places or (scope is not None and self.resolve(node, name) != variable):
                raise Unfit
            found += [(node, place) for place in places]
        return found

    def is_exported(self, definition: Node) -> bool:
        """Whether another file may refer to what `definition` binds."""
        readers = (r for variable in self.writes[definition] for r in self.readers.get(variable, ()))
        return any(self.file[reader] != self.file[definition] for reader in readers)

    def names_in(self, nodes: Iterable[Node]) -> set[str]:
        """Every name that occurs in `nodes`, in any scope."""
        found: set[str] = set()
        for node in nodes:
            found.update(node.code.reads, node.code.writes, node.code.inner, node.code.parameters)
        return found

    def unbound(self) -> set[tuple[str, str]]:
        """The names that are read and never bound, builtins included, each with its file."""
        missing = (v for v in self.readers if v[0] is not None and v[1] and not self.binders.get(v))
        return {(scope if isinstance(scope, str) else "?", name) for scope, name in missing}
