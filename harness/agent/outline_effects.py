"""What running one statement may do: the names it touches, and whether imports may move across it.

The tables of calls are short on purpose. A dependency that they miss is learned when a
trial fails on it, but an order that they needlessly forbid is never tried.
"""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)

# Each pattern matches a whole dotted name, after aliases are resolved.
PREPARING_CALL = re.compile(
    r"""(sys\.(path|meta_path|path_hooks|path_importer_cache|argv)|os\.environb?)
        \.(append|insert|extend|remove|pop\w*|clear|update|setdefault|sort|reverse
          |__setitem__|__delitem__)
    | sys\.set(dlopenflags|recursionlimit|_lazy_imports\w*) | site\.add\w+ | resource\.setrlimit
    | importlib\.(invalidate_caches|reload) | runpy\..+ | .+\.patch\.(dict|object)
    | warnings\.(filterwarnings|simplefilter|resetwarnings)
    | os\.(putenv|unsetenv|f?chdir|chroot|add_dll_directory|system|popen|fork|write
          |(posix_)?spawn\w+|exec\w+|makedirs|remove|replace|link|symlink)
    | shutil\.(copy\w*|move|rmtree|unpack_archive)
    | (subprocess|pip|py_compile|compileall|pyximport|(gevent|eventlet)\.monkey)\..+
    | matplotlib\.use | gi\.require_versions? | django\.setup | .+\.settings\.configure
    | (.*\.)?(load_dotenv|monkey_patch|urlretrieve|write_text|write_bytes|extractall
             |mkdir|touch|rename|unlink|symlink_to)
    | (zipfile|tarfile)\..+ | exec | eval | globals""",
    re.VERBOSE,
)
NAMESPACE = re.compile(r"sys\.modules(\..+)?|__main__(\..+)?|__builtins__(\..+)?|__lazy_modules__")
EXIT = re.compile(r"(sys\.)?exit|quit|os\.(_exit|abort)|pytest\.(importor)?skip")
PLATFORM = re.compile(r"(sys|os|platform)\..+")
OPEN = re.compile(r"(.*\.)?(fd)?open")
WRITE_MODE = re.compile(r"[rbt]*[wax+][bt+]*")
IMPORT_CALL = re.compile(r"importlib\.import_module|(importlib\.)?__import__")
INERT_DECORATOR = re.compile(
    r"(static|class)method|property|.+\.[sg]etter"
    r"|(abc|contextlib|dataclasses|functools|typing)\..+"
)


class Hazard(enum.IntEnum):
    """Why no import may cross a statement. Each level reaches further than the last."""

    NONE = 0
    LOCAL = 1  # matters only in its own scope: `return`, `locals()`
    GUARD = 2  # may end the program, so calling a function that has one is a guard too
    PREPARES = 3  # changes what imports do, as may its result: an open file, a process


class Aliases:
    """The modules and module attributes that each name may stand for, in any scope."""

    def __init__(self, tree: ast.Module) -> None:
        self.targets: dict[str, set[str]] = {}
        assignments = []
        for node in statements(tree.body):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for name, target in bindings(node):
                    self.targets.setdefault(name, set()).add(target)
            elif isinstance(node, ast.Assign):
                assignments.append(node)
        for node in assignments:
            found = self._imported(node.value)
            for left in node.targets:
                if found and isinstance(left, ast.Name):
                    known = self.targets.setdefault(left.id, set())
                    # Lines such as `x = x.a` would double the set each time, so it needs a bound.
                    if len(known) < 8:
                        known.update(found)

    def _imported(self, value: ast.expr) -> list[str]:
        if isinstance(value, ast.Call):
            return self.module_loaded(value)
        return self.resolve(value) if root(value) in self.targets else []

    def module_loaded(self, call: ast.Call) -> list[str]:
        """The module that `import_module("m")` names, if the call is of that form."""
        name = text_of(call.args[0]) if call.args else ""
        valid = all(part.isidentifier() for part in name.split("."))
        return [name] if valid and self.matches(IMPORT_CALL, call.func) else []

    def resolve(self, node: ast.AST) -> list[str]:
        """The dotted names that `node` may mean. An unknown receiver is left empty."""
        suffix = ""
        while isinstance(node, ast.Attribute):
            suffix = f".{node.attr}{suffix}"
            node = node.value
        if not isinstance(node, ast.Name):
            return [suffix]
        found = sorted(self.targets.get(node.id, [node.id]))
        if node.id not in self.targets:
            stars = sorted(self.targets.get("*", ()))
            found += [star[:-1] + node.id for star in stars]
        return [name + suffix for name in found]

    def matches(self, pattern: re.Pattern[str], node: ast.AST) -> bool:
        return any(pattern.fullmatch(name) for name in self.resolve(node))


class Effects:
    """What running some nodes may do to the scope that they are in."""

    def __init__(self, aliases: Aliases, nodes: Iterable[ast.AST]) -> None:
        self.aliases = aliases
        # The name "a.b" stands for the attribute that importing a.b sets on a, and ".a.b"
        # for that module being loaded.
        self.reads: set[str] = set()
        # For an import, what it binds: two that bind the same thing commute.
        self.writes: dict[str, str | None] = {}
        self.hazard = Hazard.NONE
        self.modules: list[str] = []
        # Code that does not run until its name is read.
        self.defined: list[tuple[str, Effects]] = []
        # Names used by code that escapes here, and so may run at any later time.
        self.escaped: set[str] = set()
        # Names that are assigned a value, or whose value is handed one.
        self.holders: set[str] = set()
        # Names declared `global` or `nonlocal`, here or in a scope within.
        self.outer: set[str] = set()
        # A stack, because a long sum or `elif` chain is deeper than Python recurses.
        stack = list(nodes)[::-1]
        while stack:
            stack.extend(reversed(list(self._visit(stack.pop()))))

    def _visit(self, node: ast.AST) -> Iterable[ast.AST]:
        """Record what `node` itself does, and return the children still to visit."""
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                self.reads.add(node.id)
            if not isinstance(node.ctx, ast.Load):
                self._write(node.id)
            self._flag(Hazard.PREPARES, self.aliases.matches(NAMESPACE, node))
            return ()
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            return self._define(node)
        if isinstance(node, ast.Lambda):
            self._escape(self._function(node.args, [node.body]))
            return [node.args]
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node)
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            self._import(node)
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            self._access(node)
        elif isinstance(node, ast.Call):
            self._call(node)
        elif isinstance(node, ast.Assign):
            left, value = node.targets[0], node.value
            self.holders.update(map(root, node.targets))
            plain = len(node.targets) == 1
            if plain and isinstance(left, ast.Name) and isinstance(value, ast.Lambda):
                self.defined.append((left.id, self._function(value.args, [value.body])))
                return [left, value.args]
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)):
            self.holders.add(root(node.target))
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self.holders.add(root(node.optional_vars))
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.reads.add(node.target.id)
            self._flag(Hazard.PREPARES, node.target.id in self.aliases.targets)
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            self.outer.update(node.names)
            self._flag(Hazard.LOCAL)
        elif isinstance(node, JUMPS):
            self._flag(Hazard.LOCAL)
        elif isinstance(node, ast.Raise):
            self._flag(Hazard.GUARD)
        elif isinstance(node, ast.Assert):
            # Most assertions check a result. Only one about the platform is a guard.
            tested = (self.aliases.matches(PLATFORM, n) for n in ast.walk(node.test))
            self._flag(Hazard.GUARD, any(tested))
        elif type(node).__name__.startswith(("ExceptHandler", "Match")):
            captured = getattr(node, "name", None) or getattr(node, "rest", None)
            if captured:
                self._write(captured)
        return ast.iter_child_nodes(node)

    def _flag(self, hazard: Hazard, applies: bool = True) -> None:
        if applies:
            self.hazard = max(self.hazard, hazard)

    def _write(self, name: str, value: str | None = None) -> None:
        self.writes[name] = value if self.writes.get(name, value) == value else None

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for name, target in bindings(node):
            self._write(name, target)
            self._flag(Hazard.GUARD, name == "*")
        if isinstance(node, ast.Import):
            loaded = [alias.name for alias in node.names]
            self.modules += loaded
        elif node.module and not node.level:
            loaded = [f"{node.module}.{alias.name}" for alias in node.names]
            self.modules.append(node.module)
        else:
            return
        self._load(loaded)

    def _load(self, modules: list[str]) -> None:
        for module in modules:
            parts = module.split(".")
            names = [".".join(["", *parts[: end + 1]]) for end in range(len(parts))]
            if len(parts) > 1:
                names.append(".".join(parts[:2]))
            for name in names:
                self._write(name, name)

    def _access(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._flag(Hazard.PREPARES, root(node) in self.aliases.targets)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            self._flag(Hazard.PREPARES, self.aliases.matches(NAMESPACE, node))
            for package in self.aliases.targets.get(node.value.id, ()):
                if "." not in package:
                    self.reads.add(f"{package}.{node.attr}")

    def _call(self, node: ast.Call) -> None:
        aliases, callee = self.aliases, node.func
        self._flag(Hazard.PREPARES, aliases.matches(PREPARING_CALL, callee))
        self._flag(Hazard.GUARD, aliases.matches(EXIT, callee))
        if aliases.matches(OPEN, callee):
            modes = [*node.args[:2], *(k.value for k in node.keywords)]
            writes = any(WRITE_MODE.fullmatch(text_of(mode)) for mode in modes)
            self._flag(Hazard.PREPARES, writes)
        if not isinstance(callee, ast.Name):
            self.holders.add(root(callee))
        elif callee.id in ("locals", "vars", "dir"):
            self._flag(Hazard.LOCAL, not node.args)
        elif callee.id in ("setattr", "delattr") and node.args:
            self._flag(Hazard.PREPARES, root(node.args[0]) in aliases.targets)
        loaded = aliases.module_loaded(node)
        self.modules += loaded
        self._load(loaded)

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Iterable[ast.AST]:
        self._write(node.name)
        callees = (getattr(d, "func", d) for d in node.decorator_list)
        escapes = not all(self.aliases.matches(INERT_DECORATOR, d) for d in callees)
        if isinstance(node, ast.ClassDef):
            inner = Effects(self.aliases, node.body)
            bodies = [body for _, body in inner.defined]
            # A metaclass or the class body itself may call the methods.
            escapes |= bool(node.keywords)
            escapes |= any(name in inner.reads for name, _ in inner.defined)
            inner.writes = {n: None for n in inner.writes if n in inner.outer}
            self._merge(inner)
            self.modules += inner.modules
            # The class inherits whatever its bases and attributes can run.
            inherited = Effects(self.aliases, node.bases)
            inherited.reads |= inner.reads
            inherited._flag(Hazard.PREPARES, inner.hazard == Hazard.PREPARES)
            bodies.append(inherited)
        else:
            bodies = [self._function(node.args, node.body)]
        for body in bodies:
            self.defined.append((node.name, body))
            if escapes:
                self._escape(body)
        skipped = set(node.body)
        return [child for child in ast.iter_child_nodes(node) if child not in skipped]

    def _function(self, args: ast.arguments, code: Iterable[ast.AST]) -> Effects:
        """What a call may do outside the function, the functions within it included."""
        body = Effects(self.aliases, code)
        local = {a.arg for a in ast.iter_child_nodes(args) if isinstance(a, ast.arg)}
        local.update(name for name in body.writes if "." not in name)
        for _, inner in body.defined:
            body._merge(inner)
        # A default may be a function, which the call then reaches by another name.
        defaults = {n.id for n in ast.walk(args) if isinstance(n, ast.Name)}
        body.reads = (body.reads - (local - body.outer)) | defaults
        # Loading a module ahead of time is how programs keep its import away from threads and forks.
        body.reads.update(f".{module}" for module in body.modules)
        body.writes = {name: None for name in body.writes if name in body.outer}
        body.escaped = set()
        if body.hazard == Hazard.LOCAL:
            body.hazard = Hazard.NONE
        return body

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> Iterable[ast.AST]:
        first = node.generators[0]
        rest = [child for child in ast.iter_child_nodes(node) if child is not first]
        inner = Effects(self.aliases, rest + first.ifs)
        for name in Effects(self.aliases, (g.target for g in node.generators)).writes:
            inner.reads.discard(name)
            inner.escaped.discard(name)
            inner.writes.pop(name, None)
        if isinstance(node, ast.GeneratorExp):
            self._escape(inner)
        else:
            self._merge(inner)
        # The first iterable is evaluated outside, where the targets hide nothing.
        return [first.iter]

    def _merge(self, other: Effects) -> None:
        self.reads |= other.reads
        self.escaped |= other.escaped
        self.outer |= other.outer
        self._flag(other.hazard)
        for name in other.writes:
            self._write(name)

    def _escape(self, body: Effects) -> None:
        self._merge(body)
        self.escaped.update(body.reads, body.writes)


def statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every statement and clause in `body`, at any depth, in source order."""
    stack = list(body)[::-1]
    while stack:
        node = stack.pop()
        yield node
        for field in ("finalbody", "orelse", "handlers", "cases", "body"):
            stack.extend(reversed(getattr(node, field, ())))


def bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the dotted name of its value."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, f"{module}.{alias.name}"
        elif alias.asname:
            yield alias.asname, alias.name
        else:
            package = alias.name.partition(".")[0]
            yield package, package


def root(node: ast.AST) -> str:
    """The name that `a.b[c].d` starts with, or "" if it starts with something else."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def text_of(node: ast.AST) -> str:
    """The value of a string literal, or "" for any other node."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""
